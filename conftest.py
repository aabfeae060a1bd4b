import collections
import gc
import os
import tempfile

import jax
import matplotlib
import pytest
from hypothesis import settings

from jaxbandit.execution import machine
from jaxbandit.loop import executables, freshness

matplotlib.use("agg")
jax.config.update("jax_numpy_rank_promotion", "raise")
settings.register_profile("quick", max_examples=30, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


def pytest_configure(config):
    if not hasattr(config, "workerinput"):  # the workers inherit it, and so share their programs
        folder = tempfile.TemporaryDirectory()
        config.add_cleanup(folder.cleanup)
        os.environ["JAXBANDIT_CACHE"] = folder.name


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Of a test marked `sweep(n)`, all cases after the first n are slow."""
    seen = collections.Counter()
    for item in items:
        if sweep := item.get_closest_marker("sweep"):
            seen[item.function] += 1
            if seen[item.function] > (*sweep.args, 1)[0]:
                item.add_marker("slow")


@pytest.fixture(autouse=True)
def tidy_up():
    yield
    from matplotlib import pyplot

    pyplot.close("all")
    # Or each collection, and each search for NumPy's generators, would go through JAX's caches.
    gc.collect()
    gc.freeze()


@pytest.fixture
def nothing_compiled(monkeypatch):
    """For a test that alters the engine: it neither finds programs nor leaves any."""
    monkeypatch.setenv("JAXBANDIT_CACHE", "off")
    monkeypatch.setattr(freshness, "_TRACES", collections.OrderedDict())
    monkeypatch.setattr(executables, "_EXECUTABLES", {})


@pytest.fixture
def cpu_plan(monkeypatch):
    """For a test of the CPU's blocks and tasks: it runs there even if there is a card."""
    monkeypatch.setattr(machine, "local_devices", lambda: jax.local_devices(backend="cpu"))


@pytest.fixture
def thawed():
    """For a test that needs older generators to be found."""
    gc.unfreeze()
