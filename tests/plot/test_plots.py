import numpy as np
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text

import jaxbandit as jb
from jaxbandit import agents, envs, plot


@pytest.fixture(scope="module")
def sweep():
    contenders = jb.grid(
        agents.EpsilonGreedy, epsilon=[0.4, 0.1, 0.2, 0.05], initial_value=[0, 1, 2]
    )
    problems = jb.grid(envs.Bernoulli, means=[[0.5, 0.6], [0.5, 0.7]])
    return jb.simulate(contenders, problems, runs=100, steps=30, keep="arms", quantiles=[0.1, 0.9])


@pytest.fixture
def one(sweep):
    return sweep.isel(env=0)


def legend_texts(ax):
    ax.figure.draw_without_rendering()
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_curves_draw_the_mean_and_its_band_on_the_given_axes(one):
    ax = Figure().subplots()
    assert plot.curves(one, "regret", ax=ax, logx=True) is ax and ax.get_xscale() == "log"
    np.testing.assert_array_equal(ax.lines[3].get_ydata(), one.regret[3])
    top = ax.collections[3].get_paths()[0].vertices[:, 1].max()
    assert top == pytest.approx((one.regret + 1.96 * one.regret_se).values[3, -1], rel=1e-4)
    assert len({(line.get_color(), str(line._dash_pattern)) for line in ax.lines}) == 12


def test_quantiles_and_the_lower_bound_are_labelled(one):
    texts = legend_texts(
        ax := plot.curves(one.isel(agent=0), "regret", quantiles=True, lower_bound=True)
    )
    assert texts[1:3] == ["95% interval of the mean", "10% to 90% quantiles of single runs"]
    assert ax.lines[-1].get_ydata()[-1] == pytest.approx(
        0.1 / (0.5 * np.log(0.25 / 0.24)) * np.log(30)
    )


def test_too_many_lines_become_one_collection(sweep):
    ax = plot.curves(sweep)
    assert len(ax.collections[0].get_paths()) == 24 and len(legend_texts(ax)) < 12


@pytest.mark.parametrize("draw", [plot.curves, plot.distribution, plot.pulls])
def test_labels_stay_text(one, draw):
    labels = [r"$\broken{$", "_hidden 100%"]
    ax = draw(one.isel(agent=[0, 1]).assign_coords(agent=labels, arm=labels))
    assert set(labels) <= {*legend_texts(ax), *(text.get_text() for text in ax.get_yticklabels())}


def test_a_parameter_study_finds_the_lines(one):
    ax = plot.parameter_study(one)
    assert legend_texts(ax)[:3] == [
        f"EpsilonGreedy: epsilon (initial_value={value})" for value in (0, 1, 2)
    ]
    assert list(ax.lines[0].get_xdata()) == [0.05, 0.1, 0.2, 0.4]
    np.testing.assert_allclose(ax.lines[0].get_ydata(), one.reward.mean("step")[[9, 3, 6, 0]])
    assert len(plot.parameter_study(one, parameter="initial_value").lines) == 4


def test_heat_maps_over_agents_and_environments(sweep, one):
    image = plot.heatmap(one, "epsilon", "initial_value").images[0].get_array()
    np.testing.assert_allclose(image[2], one.regret[[11, 5, 8, 2], -1])
    mixed = sweep.isel(agent=sweep.agent_initial_value == 0)
    np.testing.assert_allclose(
        plot.heatmap(mixed, "epsilon", "gap").images[0].get_array()[1, 3], sweep.regret[0, 1, -1]
    )


def test_regret_against_the_gap(sweep):
    line = plot.against_environment(sweep.isel(agent=4), "gap").lines[0]
    np.testing.assert_allclose(line.get_xydata(), np.c_[[0.1, 0.2], sweep.regret[4, :, -1]])


def test_pulls_and_the_distribution(one):
    np.testing.assert_allclose(
        [bar.get_height() for bar in plot.pulls(one).patches[:2]], one.pulls[0].mean("run")
    )
    box = plot.distribution(one).patches[0]
    np.testing.assert_allclose(
        [box.get_x(), box.get_x() + box.get_width()], np.quantile(one.run_regret[0], [0.25, 0.75])
    )


def test_estimates_beside_the_true_means():
    run = jb.replay(agents.BetaThompson(), envs.Bernoulli([0.25, 0.75]), steps=20)
    lines = plot.estimates(run).lines
    np.testing.assert_allclose(
        lines[2].get_ydata(), (run.state_alpha / (run.state_alpha + run.state_beta))[:, 1]
    )
    assert set(lines[3].get_ydata()) == {0.75}


@pytest.mark.parametrize(
    "draw, message",
    [
        (lambda r: plot.curves(r, "regrets"), "Did you mean 'regret'"),
        (lambda r: plot.curves(r, "optimal", quantiles=True), "quantiles="),
        (lambda r: plot.curves(r, lower_bound=True), "plot of 'regret'"),
        (lambda r: plot.parameter_study(r), "Choose it with env="),
        (lambda r: plot.heatmap(r, "epsilon", "gap"), "one agent and environment for each pair"),
        (lambda r: plot.against_environment(r, "noise"), "no parameter 'noise'"),
    ],
)
def test_bad_requests(sweep, draw, message):
    with pytest.raises(ValueError, match=message):
        draw(sweep)


def test_many_lines_on_a_subfigure(one):
    ax = Figure().subfigures(1, 2)[0].subplots()
    assert len(plot.curves(one, ax=ax).get_legend().get_texts()) == 13


@pytest.mark.parametrize("columns, inches", [(1, 3.3), (2, 6.9)])
def test_panels_have_titles_and_one_legend_outside(sweep, columns, inches):
    figure = plot.panels(sweep.isel(agent=[4, 9]), columns=columns)
    figure.draw_without_rendering()
    (legend,) = figure.legends
    assert figure.get_figwidth() == inches and figure.bbox.contains(*legend.get_window_extent().min)
    for ax, env in zip(figure.axes, sweep.env.values, strict=True):
        assert ax.get_title() == env and ax.get_legend() is None
        assert not legend.get_window_extent().overlaps(ax.get_tightbbox())


def test_an_agent_keeps_its_line_in_a_slice(one):
    whole, part = plot.curves(one).lines[9], plot.curves(one.isel(agent=[9, 2])).lines[0]
    assert (whole.get_color(), whole._dash_pattern) == (part.get_color(), part._dash_pattern)


def test_a_legend_is_below_the_axes_and_within_a_plain_figure(one):
    ax = plot.curves(one.isel(agent=[0, 1, 2]), ax=Figure().subplots())
    ax.figure.draw_without_rendering()
    box = ax.get_legend().get_window_extent()
    assert 0 <= box.y0 < box.y1 < ax.xaxis.label.get_window_extent().y0


def test_a_band_that_reaches_zero_does_not_flood_a_log_axis(one):
    wide = one.isel(agent=0).assign(regret_se=lambda r: 0.6 * r.regret)
    ax = plot.curves(wide, "regret", logy=True)
    assert ax.collections[0].get_paths()[0].vertices[:, 1].min() > wide.regret.min() / 4


@pytest.mark.parametrize("draw", [plot.curves, plot.distribution, plot.panels])
def test_one_switch_makes_labels_mathematics(one, draw):
    result = one.isel(agent=[0]).assign_coords(agent=[r"$\varepsilon$"])
    for math in (False, True):
        texts = draw(result, math=math).findobj(Text)
        assert {t.get_parse_math() for t in texts if "$" in t.get_text()} == {math}


def test_a_parameter_studys_legend_follows_the_labels(one):
    some = one.isel(agent=[0, 3, 6]).assign_coords(
        agent=[f"ε-greedy, ε = {x}" for x in (0.4, 0.1, 0.2)]
    )
    assert legend_texts(plot.parameter_study(some))[0] == "ε-greedy, ε"


@pytest.fixture(scope="module")
def five():
    problems = [
        envs.Bernoulli(envs.Piecewise([[0.3, 0.9], [0.6, 0.1]], [40])),
        *(envs.Bernoulli([0.125, 0.25, best]) for best in (0.5, 0.75)),
    ]
    contenders = jb.grid(agents.UCB, c=[0.25, 0.5, 1, 2, 4])
    return jb.simulate(contenders, problems, runs=200, steps=100, quantiles=[0.1, 0.9])


def test_a_histogram_gives_each_whole_number_the_same_room(five):
    ax = jb.plot.histogram(five.isel(agent=[0], env=[1]), "run_reward", bins=12)
    shares, edges, _ = ax.patches[-1].get_data()
    assert np.all(edges % 1 == 0.5) and len(set(np.diff(edges))) == 1
    assert shares[0] == (five.run_reward[0, 1] < edges[1]).mean() and np.isclose(shares.sum(), 1)


def test_markers_changes_and_the_spread_of_five_agents(five):
    own = five.isel(env=0)
    ax = jb.plot.curves(own, "regret", markers=True, changes=True, quantiles=True, bands=False)
    marked = [step for line in ax.lines[:5] for step in line.get_markevery()]
    assert len(set(marked)) == 30 and not ax.collections
    steps, ends = ax.lines[5].get_data()
    np.testing.assert_array_equal(ends, own.regret_quantile[0].sel(step=steps[0]))
    assert list(ax.lines[-1].get_xdata()) == [40, 40]
    with pytest.raises(ValueError, match="list the steps"):
        jb.plot.curves(five.isel(env=1), changes=True)


def test_a_table_sets_measures_side_by_side_under_short_names(five, tmp_path):
    table = jb.table(five.isel(env=[0, 1]), ["regret", "reward"])
    names = ["Bernoulli, Piecewise", "Bernoulli"]
    assert list(table) == [f"{env}, {x}" for env in names for x in ("regret", "reward")]
    assert table.iloc[:, 3].tolist() == jb.table(five, "reward").iloc[:, 1].tolist()
    assert list(jb.table(five.isel(env=2), ["regret", "optimal"])) == ["regret", "optimal"]
    assert list(jb.table(five.isel(env=[1, 2])))[1] == "Bernoulli, means=[0.125, 0.25, 0.75]"
    with pytest.raises(ValueError, match="a dict"):
        jb.table(five, ["regret", "reward"], maximise=True)


def test_a_plot_may_name_types_that_are_not_imported(sweep):
    def own(result: Dataset, variable, env=None, ax: Axes = None):  # noqa: F821
        return plot.curves(result, variable, env=env, ax=ax)

    assert plot.panels(sweep.isel(agent=[4]), plot=own).axes[0].lines
