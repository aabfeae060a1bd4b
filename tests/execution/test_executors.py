"""Real worker processes, with the agent defined in the user's script."""

import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor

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


@pytest.mark.slow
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

                def fails_once(state, step):
                    if os.path.exists("broken") and os.getpid() != CLIENT:
                        raise OSError("a passing failure")
                    return step.t

                CLIENT, env = os.getpid(), jb.envs.Gaussian([0, 1])
                again = dict(runs=1, steps=1, metrics={"t": fails_once})
                again["executor"] = client.get_executor()
                os.mkdir("broken")
                try:
                    jb.simulate(Mine(), env, **again)
                except OSError:
                    os.rmdir("broken")
                    jb.simulate(Mine(), env, **again)
                assert not os.path.exists("broken")
            print(len(os.listdir("work")))
            xarray.testing.assert_identical(remote, study())
    """
    at_kill, at_end = map(int, run_script(tmp_path, STUDY + main).split())
    assert at_kill < at_end


@pytest.mark.slow
def test_a_process_pool_gives_the_local_result_and_sees_an_edit(tmp_path):
    main = """
        if __name__ == "__main__":
            import concurrent.futures, multiprocessing, numpy, pickle

            context = multiprocessing.get_context("spawn")
            with concurrent.futures.ProcessPoolExecutor(1, context) as pool:
                for BONUS in (2.0, 3.0):
                    xarray.testing.assert_identical(remote := study(executor=pool), study())
                    print(remote.run_regret.sum().item())

                sent, submit = [], pool.submit
                pool.submit = lambda *args: sent.append(len(pickle.dumps(args))) or submit(*args)
                table = jb.envs.Table(numpy.random.default_rng(0).random((100_000, 2)))
                problem = jb.grid(jb.agents.UCB, c=range(1, 11)), table
                remote = jb.simulate(*problem, runs=3000, steps=500, executor=pool)
                xarray.testing.assert_identical(remote, jb.simulate(*problem, runs=3000, steps=500))
                print(sum(sent) / table.rewards.nbytes, len(sent))
    """
    before, after, copies, calls = map(float, run_script(tmp_path, STUDY + main).split())
    assert before != after
    assert 1 < copies < 1.5 and calls > 20


def test_a_client_is_not_an_executor():
    with pytest.raises(TypeError, match=r"client\.get_executor\(\)"):
        jb.simulate(jb.agents.UCB(), TESTBED, runs=1, steps=1, executor=object())


@pytest.mark.skipif(sys.platform == "win32", reason="cannot fork")
def test_a_forking_pool_is_refused():
    pool = ProcessPoolExecutor(1, multiprocessing.get_context("fork"))
    with pool, pytest.raises(ValueError, match=r'get_context\("spawn"\)'):
        jb.simulate(jb.agents.UCB(), TESTBED, runs=1, steps=1, executor=pool)
