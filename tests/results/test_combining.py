import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import jaxbandit as jb
from jaxbandit import agents, envs
from jaxbandit.results.paper_table import with_error

COINS = envs.Bernoulli([0.3, 0.5, 0.7])
TWO = {"a": agents.UCB(), "b": agents.UCB(0.5)}


def job(contenders=TWO, env=COINS, runs=100, steps=20, **options):
    return jb.simulate(contenders, env, runs=runs, steps=steps, **options)


def test_pooled_seeds_are_one_large_job(tmp_path):
    sizes = {1: 100, 2**64 - 1: 70, 3: 1}
    jobs = [job(runs=runs, seed=seed) for seed, runs in sizes.items()]
    jb.save(jb.combine([jb.combine(jobs[:2]), jobs[2]]), tmp_path / "all.nc")
    result = jb.load(tmp_path / "all.nc")
    xr.testing.assert_allclose(result, jb.combine(jobs))
    assert result.seed.values.tolist() == [
        seed for seed, runs in sizes.items() for _ in range(runs)
    ]
    assert [one["seed"] for one in json.loads(result.attrs["jobs"])] == list(sizes)
    regrets = np.concatenate([one.run_regret.values for one in jobs], -1)
    np.testing.assert_array_equal(result.run_regret, regrets)
    np.testing.assert_allclose(result.regret[..., -1], regrets.mean(-1))
    np.testing.assert_allclose(result.regret_se[..., -1], stats.sem(regrets, -1))
    np.testing.assert_allclose(result.optimal_se[..., -1], stats.sem(1.0 * result.last_optimal, -1))
    row = jb.compare(result, "a").iloc[0]
    assert row.paired and row.se == pytest.approx(stats.sem(regrets[1, 0] - regrets[0, 0]))
    np.testing.assert_array_equal(jb.plot.curves(result).lines[1].get_ydata(), result.reward[1, 0])


@pytest.mark.slow
def test_agents_and_environments_join_to_the_whole_study():
    contenders = {"a": agents.UCB(), "e": agents.Uniform()}
    problems = {"x": COINS, "y": envs.Gaussian([0, 1])}
    parts = [
        job({a: contenders[a]}, {e: problems[e]}, keep="arms") for a in contenders for e in problems
    ]
    xr.testing.assert_equal(jb.combine(parts), job(contenders, problems, keep="arms"))


def test_horizons_join_to_final_values():
    joined = jb.combine([job(steps=20), job(steps=10), job(steps=20, seed=1)])
    xr.testing.assert_allclose(jb.combine([job(steps=20), job(steps=10)]), job(steps=[10, 20]))
    assert jb.summary(joined).runs.tolist() == [100, 200] * 2


def test_only_paired_runs_are_paired():
    a, b = job({"a": TWO["a"]}), job({"b": TWO["b"]}, runs=70, seed=1)
    row = jb.compare(jb.combine([a, b]), "a").iloc[0]
    expected = stats.ttest_ind(
        b.run_regret.values[0, 0], a.run_regret.values[0, 0], equal_var=False
    )
    assert not row.paired and row.p_value == pytest.approx(expected.pvalue)
    row = jb.compare(jb.combine([a, b, job({"b": TWO["b"]}, runs=70)]), "a").iloc[0]
    assert row.paired and row.runs == 70


@pytest.mark.parametrize(
    "other, message",
    [
        (lambda: job(runs=70), "the same runs of a in Bernoulli.*seed 0"),
        (lambda: job({"a": agents.UCB(3)}, seed=1), "a in Bernoulli.*agent_c differs"),
        (
            lambda: job({"a": agents.UCB(3)}, envs.Bernoulli([0.1, 0.2, 0.3])),
            "'a' stands for two things: agent_c",
        ),
        (lambda: job(seed=1, record_at=2), "recorded different steps"),
        (lambda: job(seed=1, keep="arms"), "only some jobs kept p"),
        (lambda: job(seed=1, stop=jb.PosteriorStop()), "stop_rule differs"),
        (lambda: job(seed=1).isel(run=slice(9)), "cut to some of its runs"),
    ],
)
def test_what_cannot_be_combined_is_named(other, message):
    with pytest.raises(ValueError, match=message):
        jb.combine([job(), other()])


@pytest.mark.slow
def test_quantiles_join_but_do_not_pool():
    parts = [job({"a": TWO["a"]}, quantiles=[0.5]), job({"b": TWO["b"]}, quantiles=[0.5])]
    xr.testing.assert_equal(jb.combine(parts), job(quantiles=[0.5]))
    with pytest.raises(ValueError, match=r"_quantile of a in .* cannot be pooled"):
        jb.combine([parts[0], job({"a": TWO["a"]}, quantiles=[0.5], seed=1)])


def test_the_table_marks_the_best_and_those_not_significantly_worse(tmp_path):
    contenders = {
        r"$\varepsilon$_1": agents.UCB(0.5),
        "near": agents.UCB(0.5001),
        "far": agents.UCB(9),
    }
    result = job(contenders, {"50%": COINS})
    table = jb.table(result)
    assert [entry.best for entry in table["50%"]] == [True, True, False]
    assert [entry.best for entry in jb.table(result, maximise=True)["50%"]] == [False, False, True]
    for suffix in ("tex", "md", "csv"):
        jb.export(table, tmp_path / f"t.{suffix}", math=suffix == "tex")
    first, row = table.iloc[0, 0], jb.summary(result).iloc[0]
    assert (first.mean, first.se) == (row.regret, row.regret_se)
    latex = (tmp_path / "t.tex").read_text().splitlines()
    assert latex[1:3] == [r"\toprule", r"Agent & 50\% \\"] and "textbf" not in latex[6]
    assert (
        latex[4]
        == rf"$\varepsilon$\_1 & \textbf{{{first.text.replace('±', '$' + chr(92) + 'pm$')}}} \\"
    )
    assert rf"| \$\\varepsilon\$\_1 | **{first.text}** |" in (tmp_path / "t.md").read_text("utf-8")
    assert pd.read_csv(tmp_path / "t.csv").iloc[0, 1:].tolist() == pytest.approx(
        [first.mean, first.se, True]
    )


@pytest.mark.parametrize(
    "figure, text",
    [((12.3456, 0.0999), "12.35 ± 0.10"), ((12345.6, 234), "12350 ± 230"), ((2.5, 0), "2.5")],
)
def test_rounding_by_the_error(figure, text):
    assert with_error(*figure) == text
