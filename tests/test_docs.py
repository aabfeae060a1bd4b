"""The documentation's code and the scripts run."""

import re
import runpy
import sys

import pytest

from jaxbandit.studies.study import Study
from tests.helpers import ROOT

PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    found = re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.S)
    return [block for block in found if not block.startswith("# Not run")]


@pytest.mark.sweep(3)
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_code_runs_and_its_links_lead_somewhere(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "page.py").write_text("\n".join(blocks(page, "python")), encoding="utf-8")
    runpy.run_path("page.py", run_name="__main__")
    for block in blocks(page, "toml"):
        (path := tmp_path / "study.toml").write_text(block, encoding="utf-8")
        assert Study.read(path).agents
    for target in re.findall(r"\]\(([^)#]+)", page.read_text("utf-8")):
        assert (page.parent / target).exists()


@pytest.fixture
def script(tmp_path, monkeypatch, capsys):
    def run(name, *args):
        monkeypatch.setattr(sys, "argv", [name, "--out", str(tmp_path / "out.png"), *args])
        runpy.run_path(str(ROOT / "scripts" / name), run_name="__main__")
        assert (tmp_path / "out.png").exists()
        return [
            float(number) for number in re.findall(r": (\d[\d.e-]*\d)", capsys.readouterr().out)
        ]

    return run


@pytest.mark.slow
def test_the_gradient_check(script):
    assert script("check_gradient.py", "--draws", "1000")[0] < 1e-12


@pytest.mark.slow
def test_gradient_ascent_lands_on_the_grids_peak(script):
    learned, peak = script("learn_step_size.py", "--steps", "100", "--runs", "512")
    assert learned == pytest.approx(peak, rel=0.25)


@pytest.mark.slow
def test_every_agent_learns_the_digits(script):
    mistakes = script("digits.py", "--runs", "4")
    assert len(mistakes) == 6 and max(mistakes) < 600  # guessing makes 1,617


@pytest.mark.slow
def test_the_worked_experiment(script):
    uniform_days = script("size_experiment.py", "--runs", "500", "--days", "70")[0]
    assert 38 <= uniform_days <= 58


@pytest.mark.slow
def test_the_paper_example(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["", "--out", str(tmp_path), "--runs", "16"])
    runpy.run_path(str(script := ROOT / "scripts" / "paper_example.py"), run_name="__main__")
    assert (tmp_path / "figure.pdf").exists() and len(script.read_text("utf-8").splitlines()) < 60
    assert (tmp_path / "table.tex").read_text("utf-8").count(r"\pm") == 15


def test_the_reference_is_that_of_the_source():
    script = runpy.run_path(str(ROOT / "scripts" / "write_reference.py"))
    assert script["page"]() == script["PAGE"].read_text("utf-8"), "Run scripts/write_reference.py."
