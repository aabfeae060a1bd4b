"""Type checkers flag a user's mistakes, and accept all that the docs show."""

import importlib
import inspect
import json
import pkgutil
import re
import subprocess

import pytest

import jaxbandit as jb
from jaxbandit.core.spec import Spec
from jaxbandit.studies.catalogue import CLASSES
from tests.helpers import ROOT, python_command
from tests.test_docs import PAGES, blocks

SCRIPT = """\
import jax
import numpy as np

import jaxbandit as jb
from jaxbandit import agents, envs

agent, key = agents.UCB(c=2), jax.random.key(0)
state = agent.init(3, 10)
agent.select(key, state, 1)
envs.Gaussian([0.1, 0.2], sd=[1, 2])
envs.Bernoulli(envs.Piecewise(np.eye(2), [5]))
agents.BetaThompson(alpha=[1, 2])
agents.UCB(cc=2)  # wrong
agents.UCB(c="x")  # wrong
print(agent.stepsize)  # wrong
print(jb.simulat)  # wrong
print(envs.Bernouli)  # wrong
envs.Gaussian(0.1)  # wrong
print(state.values)  # wrong
agent.select(key, agents.Exp3().init(3, 10), 1)  # wrong
"""


def mypy(folder, run):
    printed = run("mypy", "--ignore-missing-imports", "--follow-imports=silent", ".")
    return re.findall(r"^(\w+)\.py:(\d+): error: (.*)", printed, re.M)


def pyright(folder, run):
    (folder / "pyrightconfig.json").write_text(json.dumps({"extraPaths": [str(ROOT)]}))
    printed = run("pyright", "--pythonpath", python_command()["args"][0])
    found = re.findall(r"(\w+)\.py:(\d+):\d+ - error: (.*)", printed)
    return [error for error in found if "could not be resolved" not in error[2]]


@pytest.mark.slow
@pytest.mark.parametrize("checker", [mypy, pyright])
def test_a_users_scripts(checker, tmp_path):
    def run(*args):
        command = python_command(
            "-m", *args, MYPYPATH=str(ROOT), PYRIGHT_PYTHON_IGNORE_WARNINGS="1"
        )
        return subprocess.run(**command, cwd=tmp_path, capture_output=True).stdout

    (tmp_path / "script.py").write_text(SCRIPT, encoding="utf-8")
    for page in PAGES:
        code = "\n".join(blocks(page, "python"))
        (tmp_path / f"{page.stem.replace('-', '_')}_page.py").write_text(code, encoding="utf-8")
    errors = checker(tmp_path, run)
    assert [error for error in errors if error[0] != "script"] == []
    wrong = {i for i, line in enumerate(SCRIPT.splitlines(), 1) if line.endswith("# wrong")}
    assert {int(line) for _, line, _ in errors} == wrong


def test_a_class_is_a_base_or_final_and_the_public_final_ones_are_listed():
    for module in pkgutil.walk_packages(jb.__path__, "jaxbandit."):
        for cls in vars(importlib.import_module(module.name)).values():
            if isinstance(cls, type) and issubclass(cls, Spec) and cls.__module__ == module.name:
                is_final = vars(cls).get("__final__", False)
                own = [
                    sub for sub in cls.__subclasses__() if sub.__module__.startswith("jaxbandit")
                ]
                assert is_final != bool(own or inspect.isabstract(cls) or cls is jb.Schedule), cls
                is_public = cls.__name__ in (*jb.__all__, *jb.agents.__all__, *jb.envs.__all__)
                assert (
                    not (is_final and is_public)
                    or issubclass(cls, jb.Recorder)
                    or cls in CLASSES.values()
                )
