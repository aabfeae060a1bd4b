import csv

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import jaxbandit as jb
from jaxbandit import agents, envs
from tests.helpers import TESTBED, assert_agrees, assert_share

ODD = ["=1+1", "$x_1$ 100% | a\\b", "上置信界"]


@pytest.fixture(scope="module")
def result():
    contenders = dict(zip(ODD, jb.grid(agents.UCB, c=[0.5, 1, 4]), strict=True))
    return jb.simulate(contenders, {"bed": TESTBED}, runs=300, steps=50)


def test_summary(result):
    row, runs = jb.summary(result).loc[ODD[1], "bed"], result.sel(agent=ODD[1], env="bed")
    assert row.regret == pytest.approx(runs.run_regret.mean())
    assert row.reward == pytest.approx(runs.reward.mean())
    assert row.reward_se == pytest.approx(stats.sem(runs.run_reward / 50))
    assert (row.optimal, row.runs, row.steps) == (runs.optimal[-1], 300, 50)


def test_summary_follows_a_slice(result):
    whole = jb.summary(result)
    pd.testing.assert_frame_equal(
        jb.summary(result.sel(agent=ODD[2], env="bed")), whole.iloc[2:], check_index_type=False
    )
    np.testing.assert_allclose(
        jb.summary(result.isel(run=slice(9))).regret, result.run_regret[:, 0, :9].mean("run")
    )
    early = jb.summary(result.sel(step=slice(1, 20)))
    np.testing.assert_allclose(early.regret, result.regret[:, 0, 19])
    np.testing.assert_allclose(early.reward, result.reward[:, 0, :20].mean("step"))
    np.testing.assert_allclose(jb.summary(result.sel(step=20)).regret, early.regret)
    np.testing.assert_allclose(jb.summary(result.isel(run=3)).regret, result.run_regret[:, 0, 3])


def test_compare_is_a_paired_t_test_with_bonferronis_correction(result):
    row = jb.compare(result, baseline=ODD[0]).loc[ODD[1], "bed"]
    expected = stats.ttest_rel(result.run_regret[1, 0].values, result.run_regret[0, 0].values)
    np.testing.assert_allclose([row.low, row.high], expected.confidence_interval(0.975))
    assert row.p_value == pytest.approx(min(2 * expected.pvalue, 1))
    with pytest.raises(ValueError, match="no agent '=1'"):
        jb.compare(result, "=1")


@pytest.mark.slow
def test_compares_intervals_cover_together():
    contenders = jb.grid(agents.UCB, c=[0.5, 1, 1.5, 2, 3, 4])
    big = jb.simulate(contenders, envs.Gaussian([0, 0.5]), runs=100_000, steps=30, record_at=1)
    truth = (big.regret[1:] - big.regret[0]).values.ravel()
    covered = []
    for start in range(0, 100_000, 250):
        table = jb.compare(big.isel(run=slice(start, start + 250)), contenders[0])
        covered.append(((table.low <= truth) & (truth <= table.high)).all())
    assert 0.95 - 4 * np.sqrt(0.95 * 0.05 / 400) <= np.mean(covered) < 1


def test_compares_coverage_is_tight_for_independent_differences():
    values = np.random.default_rng(0).normal(size=(600, 2, 8, 10))
    coordinates = {"agent": ["a", "b"], "env": list("stuvwxyz"), "run": range(10)}
    coordinates |= {"steps": 1, "runs": 10, "seed": 0}
    studies = (
        xr.Dataset({"run_regret": (("agent", "env", "run"), x)}, coordinates) for x in values
    )
    assert_share([jb.compare(study, "a").significant.any() for study in studies], 0.05)


def test_labels_stay_text_in_each_export(result, tmp_path):
    for suffix in ("csv", "md", "tex"):
        jb.export(result, tmp_path / f"table.{suffix}")
    with (tmp_path / "table.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert [row["agent"] for row in rows] == ["'=1+1", *ODD[1:]]
    assert [float(row["regret"]) for row in rows] == jb.summary(result).regret.tolist()
    markdown, latex = (
        (tmp_path / f"table.{suffix}").read_text("utf-8") for suffix in ("md", "tex")
    )
    assert r"| \$x\_1\$ 100% \| a\\b |" in markdown and ODD[2] in markdown
    assert r"\$x\_1\$ 100\% \textbar{} a\textbackslash{}b &" in latex and ODD[2] in latex
    with pytest.raises(ValueError, match=r"\.csv, \.md, \.tex"):
        jb.export(result, tmp_path / "table.xlsx")


def test_latex_spells_out_greek_letters_and_symbols(tmp_path):
    jb.export(pd.DataFrame({"agent": ["γ = 10⁻³, Q₁ ≤ √2, Δ ω"]}), tmp_path / "table.tex")
    expected = r"$\gamma$ = 10$^{-}$$^{3}$, Q$_{1}$ $\le$ $\surd$2, $\Delta$ $\omega$ \\"
    assert expected in (tmp_path / "table.tex").read_text("ascii")


@pytest.mark.slow
def test_tune_finds_a_near_best_point_on_a_fifth_of_the_steps(monkeypatch):
    grid, sizes = jb.grid(agents.UCB, c=np.geomspace(0.01, 20, 1000)), {"runs": 400, "steps": 100}
    calls = []

    def counted(contenders, env, **options):
        calls.append((len(contenders) * options["runs"] * options["steps"], options["seed"]))
        return jb.simulate(contenders, env, **options)

    monkeypatch.setattr("jaxbandit.api.tune.simulate", counted)
    found = jb.tune(grid, TESTBED, **sizes)
    steps, seeds = zip(*calls, strict=True)
    assert found.steps_used == sum(steps) <= 1000 * 400 * 100 / 5
    assert len(set(seeds)) == len(seeds)  # so the score is from fresh runs
    truth = jb.summary(
        jb.simulate(
            {"found": found.best} | {repr(a): a for a in grid[::20]},
            TESTBED,
            runs=10_000,
            steps=100,
            seed=1,
            record_at=1,
        )
    )
    assert truth.regret.iloc[0] - truth.regret.min() < found.regret_se
    assert_agrees(found.regret, found.regret_se, truth.regret.iloc[0], truth.regret_se.iloc[0])


@pytest.mark.parametrize("values", [[0.5], [30, 0.5]])
def test_tune_on_tiny_grids(values):
    assert jb.tune(jb.grid(agents.UCB, c=values), TESTBED, runs=400, steps=100).best == agents.UCB(
        0.5
    )
