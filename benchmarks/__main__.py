"""Check the right answers on this device, time everything, and write a table, a plot and JSON."""

import argparse
import importlib.metadata
import json
import os
import platform
import re
import sys
import tempfile
from pathlib import Path

import jax
from matplotlib.figure import Figure

from benchmarks import (
    against_peers,
    bayesian,
    contextual,
    features,
    identification,
    interfaces,
    large,
    lists,
    scaling,
    waiting,
)
from benchmarks.measuring import HAS_NUMBA, python
from jaxbandit.execution.machine import cores

SECTIONS = {
    section.__name__: section
    for section in (
        against_peers.headline,
        waiting.figure,
        waiting.first_calls,
        waiting.new_values,
        against_peers.two_arms,
        against_peers.few_runs,
        against_peers.many_arms,
        against_peers.awkward_shapes,
        against_peers.arm_counts,
        against_peers.small_call,
        against_peers.users_agents,
        bayesian.bayesian_play,
        contextual.linear,
        contextual.matrix_agents,
        large.large_states,
        large.large_agents,
        lists.lists_and_duels,
        lists.long_lists,
        identification.best_arm,
        identification.long_horizons,
        features.every_agent,
        features.every_environment,
        features.overheads,
        features.measuring,
        features.windows,
        features.slow_agents,
        interfaces.interfaces,
        scaling.by_arms,
        scaling.by_runs,
        scaling.large_studies,
        scaling.tools,
        scaling.start_up,
        scaling.host_work,
        scaling.gpu_census,
    )
}


def hardware():
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    packages = ("jaxbandit", "jax", "jaxlib", "numpy", *["numba"] * HAS_NUMBA)
    return {
        "device": jax.devices()[0].device_kind,
        "devices": jax.device_count(),
        "processor": model[1] if model else platform.processor(),
        "cores": cores(),
        "python": platform.python_version(),
        **{name: importlib.metadata.version(name) for name in packages},
    }


def markdown(title, table):
    def cell(x):
        return "" if x != x else f"{x:,.0f}" if x >= 100 else f"{x:#.3g}"

    rows = [["", *table.columns], ["---", *["---:"] * table.shape[1]]]
    rows += [[str(name), *map(cell, row)] for name, row in table.iterrows()]
    return f"### {title}\n\n" + "".join(f"| {' | '.join(row)} |\n" for row in rows)


def draw(tables, path):
    shown = [name for name in ("headline", "by_arms", "by_runs") if name in tables]
    figure = Figure(figsize=(4.4 * len(shown), 3.8), layout="constrained")
    for ax, name in zip(figure.subplots(1, len(shown), squeeze=False)[0], shown, strict=True):
        if name == "headline":
            ratios = tables[name].filter(like="×").dropna(axis=1).iloc[-2::-1]
            ratios.plot.barh(
                ax=ax,
                logx=True,
                xlim=(1, 8 * ratios.max(axis=None)),
                xlabel="Speed-up of jaxbandit, 10 arms",
                width=0.8,
            )
        else:
            tables[name].plot(
                ax=ax,
                loglog=True,
                marker="o",
                markersize=3,
                xlabel=name[3:].title(),
                ylabel="ns per step of a run",
            )
        ax.legend(frameon=False, fontsize="small")
    figure.savefig(path, dpi=130)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "sections", nargs="*", help=f"any of {', '.join(SECTIONS)}; by default all but the last"
    )
    parser.add_argument("--out", type=Path, default=Path("results"))
    parser.add_argument("--skip-check", action="store_true", help="do not check the right answers")
    options = parser.parse_args()
    if unknown := set(options.sections) - set(SECTIONS):
        parser.error(f"unknown sections {sorted(unknown)}; choose from {', '.join(SECTIONS)}")
    options.skip_check |= options.sections == ["gpu_census"]  # it runs nothing
    options.out.mkdir(parents=True, exist_ok=True)
    report = {"hardware": hardware(), "checked": not options.skip_check, "tables": {}}
    text, tables = (
        [", ".join(f"{name}: {value}" for name, value in report["hardware"].items()) + "\n"],
        {},
    )
    print(text[0])
    if not options.skip_check:
        # In a process of its own, so that the first calls timed here are really cold.
        if wrong := python("-m", "benchmarks.references", JAXBANDIT_CACHE="off").strip():
            sys.exit(f"Wrong answers on this device:\n{wrong}")
        print("The reference values hold.\n")
    for name in options.sections or list(SECTIONS)[:-1]:
        tables[name] = SECTIONS[name]()
        text.append(markdown(SECTIONS[name].__doc__, tables[name]))
        print(text[-1], flush=True)
        report["tables"][name] = json.loads(tables[name].to_json(orient="index"))
        (options.out / "benchmarks.md").write_text("\n".join(text), encoding="utf-8")
        (options.out / "benchmarks.json").write_text(json.dumps(report, indent=1))
    if tables.keys() & {"headline", "by_arms", "by_runs"}:
        draw(tables, options.out / "benchmarks.png")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as empty:  # so that a first call compiles
        os.environ["JAXBANDIT_CACHE"] = empty
        main()
