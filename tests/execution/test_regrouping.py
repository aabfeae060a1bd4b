"""Runs that leave their blocks give what they would have given in them."""

import threading

import jax.numpy as jnp
import numpy as np
import pytest

import jaxbandit as jb
from jaxbandit import agents, envs
from jaxbandit.execution import task

ENV, OPTIONS = envs.Gaussian([0.0, 1.0, 0.5]), {"runs": 601, "steps": 400, "quantiles": [0.3, 0.9]}


class Windfall(jb.StopRule):
    """Stop at a reward above `size`."""

    size: float = 3.2

    def init(self, arms, horizon):
        return 0.0

    def update(self, state, pull):
        return pull.reward

    def done(self, state, t):
        return state > self.size


class Rewards(jb.Recorder):
    """Keeps every step of every run."""

    def init(self, arms, horizon):
        return jnp.zeros(2)

    def update(self, record, state, step):
        return jnp.stack([step.reward, step.regret])

    def run_snapshots(self, record, state):
        return {"paid": record[0], "lost": record[1]}

    def final(self, record, state):
        return {}


@pytest.fixture(scope="module")
def unstopped():
    whole = jb.simulate(agents.UCB(), ENV, runs=601, steps=400, keep=Rewards())
    return whole.paid.values[0, 0], whole.lost.values[0, 0]


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("record_at", "size"),
    [(400, 3.2), (400, 1.5), ([3, 32, 33, 250], 3.2), ([3, 32, 33, 250], 1.5)],
)
def test_curves_are_those_of_whole_runs_cut_by_hand(unstopped, record_at, size):
    found = jb.simulate(agents.UCB(), ENV, record_at=record_at, stop=Windfall(size), **OPTIONS)
    found, (paid, lost) = found.isel(agent=0, env=0), unstopped
    ends = np.where((paid > size).any(1), (paid > size).argmax(1) + 1, 400)
    np.testing.assert_array_equal(found.stopped_at, ends)
    paid, lost = (
        np.cumsum(x * (np.arange(400) < ends[:, None]), 1)[:, found.step - 1] for x in (paid, lost)
    )
    by_run = {"reward": np.diff(paid, prepend=0) / found.span.values, "regret": lost}
    for name, values in by_run.items():
        np.testing.assert_allclose(found[name], values.mean(0), atol=1e-9)
        np.testing.assert_allclose(found[f"{name}_se"], values.std(0, ddof=1) / 601**0.5, atol=1e-9)
        np.testing.assert_allclose(
            found[f"{name}_quantile"], np.quantile(values, [0.3, 0.9], 0), atol=1e-9
        )


@pytest.mark.usefixtures("cpu_plan")
def test_pausing_after_every_chunk_changes_nothing(monkeypatch):
    straight = jb.simulate(agents.UCB(), ENV, stop=Windfall(), **OPTIONS)
    run, pauses = task.TaskRunner.run, []

    def haltingly(runner, paused):
        (cancelled := threading.Event()).set()
        runner.control = runner.control._replace(cancelled=cancelled)
        while True:  # a runner keeps no state, so all must come from the paused bytes
            runner.caller.compiled.chunks_per_call = 1
            if not isinstance((paused := run(runner, paused))[0], task.Paused):
                return paused
            pauses.append(paused[0].steps)

    monkeypatch.setattr(task.TaskRunner, "run", haltingly)
    assert jb.simulate(agents.UCB(), ENV, stop=Windfall(), **OPTIONS).equals(straight)
    assert len(pauses) > 20


@pytest.mark.slow
def test_a_fault_names_its_run_after_runs_have_moved(unstopped):
    class Brittle(agents.Wrapper):
        def update(self, state, pull):
            breaks = (pull.t == 200) & (pull.reward > 1)
            return self.agent.update(
                state, pull._replace(reward=jnp.where(breaks, jnp.nan, pull.reward))
            )

    with pytest.raises(jb.SimulationError, match=r"step 200: NaN") as caught:
        jb.simulate(Brittle(agents.UCB()), ENV, runs=601, steps=400, stop=Windfall())
    run = int(str(caught.value).split("run ")[1].split(",")[0])
    assert unstopped[0][run, 199] > 1
