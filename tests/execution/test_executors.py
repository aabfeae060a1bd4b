"""Real worker processes, with the agent defined in the user's script."""

import pytest

import jaxbandit as jb
from tests.helpers import TESTBED, run_script

STUDY = """
        import os, signal, threading, time
        from typing import ClassVar, NamedTuple
        import jax.numpy as jnp, xarray
        import jaxbandit as jb
        from jaxbandit.core.checks import POSITIVE

        BONUS = 2.0

        class Tallies(NamedTuple):
            total: object
            count: object

        class Mine(jb.Agent):
            c: float = 1.0
            power: int = 1
            kind: ClassVar[str] = "mine"

            def __check_init__(self):
                self.require(c=POSITIVE)

            def init(self, arms, horizon):
                return Tallies(jnp.zeros(arms), jnp.ones(arms))

            def select(self, key, state, t):
                scores = (state.total + BONUS * self.c) / state.count**self.power
                return jb.sampling.random_argmax(key, scores)

            def update(self, state, pull):
                total = state.total.at[pull.arm].add(pull.reward)
                return Tallies(total, state.count.at[pull.arm].add(1))

        def study(**options):
            contenders = jb.grid(jb.agents.BurnIn, agent=jb.grid(Mine, c=range(1, 30)), pulls=5)
            metrics = {"first": lambda state, step: state.inner.count[0]}
            env = jb.envs.Gaussian([0, 1])
            return jb.simulate(contenders, env, runs=3000, steps=500, metrics=metrics, **options)
"""


def test_dask_gives_the_local_result_even_when_a_worker_is_killed(tmp_path):
    main = """
        if __name__ == "__main__":
            from distributed import Client, LocalCluster

            options = dict(threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
            with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
                victim = min(client.run(os.getpid).values())
                os.mkdir("work")

                def kill_midway():
                    while len(os.listdir("work")) < 5:
                        time.sleep(0.005)
                    os.kill(victim, signal.SIGKILL)
                    print(len(os.listdir("work")))

                threading.Thread(target=kill_midway, daemon=True).start()
                remote = study(executor=client.get_executor(), store="work")
            print(len(os.listdir("work")))
            xarray.testing.assert_identical(remote, study())
    """
    at_kill, at_end = map(int, run_script(tmp_path, STUDY + main).split())
    assert at_kill < at_end


def test_a_process_pool_gives_the_local_result_and_sees_an_edit(tmp_path):
    main = """
        if __name__ == "__main__":
            import concurrent.futures, multiprocessing

            context = multiprocessing.get_context("spawn")
            with concurrent.futures.ProcessPoolExecutor(1, context) as pool:
                for BONUS in (2.0, 3.0):
                    xarray.testing.assert_identical(remote := study(executor=pool), study())
                    print(remote.run_regret.sum().item())
    """
    before, after = run_script(tmp_path, STUDY + main).split()
    assert before != after


def test_a_client_is_not_an_executor():
    with pytest.raises(TypeError, match=r"client\.get_executor\(\)"):
        jb.simulate(jb.agents.UCB(), TESTBED, runs=1, steps=1, executor=object())
