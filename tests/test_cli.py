import re
import subprocess
import sys

import jax
import pytest

import jaxbandit as jb
from jaxbandit import cli, studies
from jaxbandit.execution import workers
from jaxbandit.studies import best_arm, building
from jaxbandit.studies.study import Study
from tests.helpers import ROOT, python_command

STUDY = """\
runs = 1e2
steps = 20

[[agents]]
type = "EpsilonGreedy"
label = "ε = {epsilon}"
epsilon = [0, 0.1]

[[agents]]
type = "UCB"

[[envs]]
type = "Bernoulli"
means = [0.3, 0.7]
"""


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Run the command in an empty folder; return what it printed, or its error message."""
    monkeypatch.chdir(tmp_path)

    def run(*args):
        monkeypatch.setattr(sys, "argv", ["jaxbandit", *args])
        with pytest.raises(SystemExit) as ended:
            cli.main()
        return ended.value.code or capsys.readouterr().out

    return run


def test_run_writes_everything_from_a_windows_file_and_resumes(command, tmp_path, monkeypatch):
    (tmp_path / "mine.toml").write_text(STUDY, encoding="utf-8-sig", newline="\r\n")
    printed = command("run", "mine.toml", "--out", "out")
    assert {path.suffix for path in (tmp_path / "out").glob("mine.*")} == {
        ".nc",
        ".csv",
        ".md",
        ".tex",
        ".png",
    }
    result = jb.load("out/mine.nc")
    assert result.agent.values.tolist() == ["ε = 0", "ε = 0.1", "UCB()"] and result.run.size == 100
    monkeypatch.setattr(workers, "compute", None)
    assert command("run", "mine.toml", "--out", "out") == printed
    assert command("show", "out/mine.nc").startswith(printed.split("Wrote")[0])
    assert (tmp_path / "out" / "mine-curves.png").exists()


@pytest.mark.parametrize(
    "old, new, message",
    [
        ("steps = 20", "step = 20", "line 2 (step): unknown key 'step'. Did you mean 'steps'?"),
        ("steps = 20", "", "needs a line such as steps = 1000"),
        (
            "epsilon = [",
            "epsilom = [",
            "line 7 (agents[1].epsilom): unknown key 'epsilom'. Did you mean 'epsilon'?",
        ),
        ('"UCB"', '"ucb"', "line 10 (agents[2].type): unknown type 'ucb'. Did you mean 'UCB'?"),
        ('"UCB"', "\"__import__('os')\"", "unknown type"),
        ('"UCB"', "UCB", "line 10"),
        ('"UCB"', '"GradientBandit"\noptimizer = "adma"', "unknown optimizer 'adma'"),
        ("[0, 0.1]", "10", "line 4 (agents[1]): EpsilonGreedy.epsilon must be between 0 and 1"),
        ("{epsilon}", "{epsilon.__class__}", "appears twice"),
        (
            "[0.3, 0.7]",
            '{ type = "UniformMeans", arm = 2 }',
            "line 14 (envs[1].means.arm): unknown key 'arm'",
        ),
        ("1e2", "1e2\nkeep = 3", "line 2 (keep): keep has no option 3"),
        ('"UCB"', '"BetaThompson"\nalpha = [1, 2]', "alpha = [[1, 2]] for the first"),
        ('"Bernoulli"', '"Gaussian"\nsd = [1, 2]', "sd = { grid = [1, 2] } for the second"),
        ("1e2", "0", "runs must be at least 1"),
        ("0.7]\n", '0.7]\n[[plots]]\ntype = "heatmap"\nx = "c"\n', "needs the key 'y'"),
        (
            "0.7]\n",
            '0.7]\n[[plots]]\ntype = "curves"\nvariable = "regert"\n',
            "line 15 (plots[1]): The result has no 'regert'",
        ),
    ],
)
def test_a_mistake_gives_its_place_before_any_run(
    command, tmp_path, monkeypatch, old, new, message
):
    monkeypatch.setattr(workers, "compute", None)
    (tmp_path / "s.toml").write_text(STUDY.replace(old, new), encoding="utf-8")
    assert message in command("run", "s.toml")


def test_a_study_file_names_a_recorder(command, tmp_path):
    text = """runs = 400
        steps = 50
        keep = ["arms", { type = "OffPolicy", policy = [0.25, 0.75] }]
        agents = { type = "Uniform" }
        envs = { type = "Bernoulli", means = [0.2, 0.6] }
        plots = { type = "histogram", variable = "ips" }"""
    (tmp_path / "logged.toml").write_text(text)
    command("run", "logged.toml")
    result = jb.load("results/logged.nc")
    assert result.policy_value.values == pytest.approx(0.5) and "pulls" in result
    assert result.ips.mean().item() == pytest.approx(0.5, abs=0.02)
    (tmp_path / "logged.toml").write_text(text.replace("0.75", "0.5"))
    assert "line 3 (keep): A policy's chances must" in command("run", "logged.toml")


def test_nested_grids_schedules_and_lists_of_means(tmp_path):
    (path := tmp_path / "s.toml").write_text("""
        runs = 1
        steps = 1
        stop = { type = "PosteriorStop", threshold = 0.9 }
        [[agents]]
        type = "Batched"
        size = [1, 1e1]
        agent.type = "GradientBandit"
        agent.optimizer = ["sgd", "adam"]
        agent.step_size = { type = "Schedule", name = "constant_schedule", value = 1 }
        [envs]
        type = "Gaussian"
        means = [[0, 1], [0, 1, 2], { type = "Piecewise", means = [[0], [1]], changes = [5] }]
    """)
    study = Study.read(path)
    assert len(study.agents) == 4 and [env.arms for env in study.envs.values()] == [2, 3, 1]
    assert study.stops == [jb.PosteriorStop(0.9)]


@pytest.mark.slow
def test_an_array_of_jobs_over_horizons_is_combined(command, tmp_path):
    plots = '[[plots]]\ntype = "curves"\n[[plots]]\ntype = "distribution"\nhorizon = 20\n'
    (tmp_path / "s.toml").write_text(
        STUDY.replace("= 20", "= [10, 20]\nquantiles = [0.5]") + plots, encoding="utf-8"
    )
    for seed in "12":
        command("run", "s.toml", "--seed", seed)
    assert "runs: 200" in command("combine", "results/s-1.nc", "results/s-2.nc", "--out", "all.nc")
    assert jb.load("all.nc").regret.shape == (3, 1, 2)
    assert "seed of its own" in command("combine", "all.nc", "results/s-2.nc")


def test_the_version_names_jax_and_the_device(command):
    assert f"jax {jax.__version__}\n" in command("--version") and "Device: " in command("--version")


def test_list_and_copy(command, tmp_path):
    docs = "".join(page.read_text("utf-8") for page in (ROOT / "docs").glob("*.md"))
    headings = re.findall(r"^\w.*", command("list"), re.M)
    assert [heading for heading in headings if f"## {heading}\n" not in docs] == ["Studies"]
    assert "UCB(c=1.4142135623731, step_size=None)\n      Upper confidence bound" in command("list")
    command("copy", "figure-2.2")
    assert len(Study.read(tmp_path / "figure-2.2.toml").agents) == 3
    assert "exists" in command("copy", "figure-2.2")


@pytest.mark.slow
def test_reproduce_all(command, tmp_path, monkeypatch):
    simulate, read = Study.simulate, building.read

    def first_problem(path):
        document, place = read(path)
        for problem in document.get("problems", [])[1:]:
            for case in problem["cases"]:
                assert len(building.build(case["agent"], place, jb.Agent)) == 1
            document["problems"].remove(problem)
        return document, place

    # Short horizons and one published problem keep the compiling down.
    monkeypatch.setattr(
        Study, "simulate", lambda study, **options: simulate(study, steps=40, **options)
    )
    monkeypatch.setattr(building, "read", first_problem)
    monkeypatch.setattr(best_arm, "_THEIRS", dict([next(iter(best_arm._THEIRS.items()))]))
    printed = command("reproduce", "all", "--runs", "100", "--out", "here")
    assert {path.stem for path in (tmp_path / "here").glob("*.png")} == set(studies.names())
    assert (
        len(studies.names()) == 15
        and " 38.5623 " in printed
        and " 27.8 " in printed
        and " 8437 " in printed.replace(",", "")
    )


def test_an_error_is_one_line_without_a_traceback(tmp_path):
    done = subprocess.run(
        **python_command("-m", "jaxbandit", "reproduce", "figure-2.7"),
        cwd=tmp_path,
        capture_output=True,
    )
    assert (
        done.returncode == 1
        and done.stderr.count("\n") == 1
        and "Did you mean 'figure-2." in done.stderr
    )


@pytest.mark.skipif(sys.platform == "win32", reason="a shell script stands for the driver's tool")
@pytest.mark.parametrize(
    "listed, notes", [("GPU 0: NVIDIA T4 (UUID: GPU-1)", 1), ("NVIDIA-SMI has failed", 0)]
)
def test_an_unused_card_is_mentioned_once(tmp_path, monkeypatch, capsys, listed, notes):
    (tool := tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{listed}'\n")
    tool.chmod(0o700)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(cli, "_run_study", lambda *args, **options: None)
    monkeypatch.setattr(cli, "_TABLES", ())
    with jax.default_device("cpu"):
        cli.reproduce("all")
    assert capsys.readouterr().err.count("on the CPU, though there is a GPU (NVIDIA T4)") == notes


def test_a_csv_beside_the_file_and_values_for_each_arm(command, tmp_path):
    (folder := tmp_path / "mine").mkdir()
    command("copy", "from-a-table", "mine")
    assert Study.read(folder / "from-a-table.toml").envs["customers"].features.shape == (120, 7)
    (folder / "d.csv").write_text("item ; click\r\nNone; 1\r\nb; 0\r\n;\r\n", encoding="utf-8-sig")
    (folder / "s.toml").write_text("""
        runs = 1
        steps = 1
        agents = [{ type = "BetaThompson", alpha = [[1, 2]], beta = { grid = [1, 2] } }]
        envs = [{ type = "Empirical", arm = "item", reward = "click", data = "d.csv" }]
    """)
    study = Study.read(folder / "s.toml")
    assert len(study.agents) == 2 and next(iter(study.envs.values())).arm_names == ("None", "b")
    (folder / "d.csv").unlink()
    assert "(envs[1].data): cannot read" in command("run", "mine/s.toml")


@pytest.mark.slow
@pytest.mark.parametrize(
    "top, plots",
    [
        (
            'stop = { type = "ChernoffStop", delta = [0.1, 0.2] }',
            ['"stopping_times"', '"error_rate"', '"panels"\nplot = "stopping_times"\nlogx = false'],
        ),
        pytest.param(
            "",
            ['"estimates"\nagent = "UCB()"', '"power"', '"power_against_reward"'],
            marks=pytest.mark.slow,
        ),
    ],
)
def test_every_plot_and_a_grid_of_stop_rules(command, tmp_path, top, plots):
    study = STUDY.replace("steps = 20", f"steps = 2000\n{top}").replace("[0, 0.1]", "[0.5, 1]")
    tables = "".join(f"[[plots]]\ntype = {plot}\n" for plot in plots)
    (tmp_path / "s.toml").write_text(study + tables, encoding="utf-8")
    assert "s.png" in command("run", "s.toml")
    assert jb.load("results/s.nc").agent.size == (6 if top else 3)
