"""The `jaxbandit` command. Each subcommand imports what it needs, so that help is instant."""

import atexit
import gc
import importlib.metadata
import itertools
import logging
import platform
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from jaxbandit import studies
from jaxbandit.core.files import user_path
from jaxbandit.core.suggestions import suggestion
from jaxbandit.interrupts import interruptible

app = typer.Typer(
    help="Simulate k-armed bandits.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
Out = Annotated[
    Path, typer.Option(help="The folder to write to.", parser=user_path, metavar="PATH")
]


def _mention_unused_card() -> None:
    from jaxbandit.execution.machine import unused_card

    # JAX would say so too, but not what to do about it.
    logging.getLogger("jax._src.xla_bridge").addFilter(
        lambda record: "CUDA-enabled jaxlib is not installed" not in record.getMessage()
    )
    if card := unused_card():
        advice = 'To use it, install the extra "cuda", and leave JAX_PLATFORMS unset.'
        print(f"JAX runs on the CPU, though there is a GPU ({card}). {advice}", file=sys.stderr)


def _print_versions(wanted: bool) -> None:
    if wanted:
        from jaxbandit.execution.machine import cores, local_devices

        _mention_unused_card()
        packages = "jaxbandit jax jaxlib equinox optax numpy xarray".split()
        print(*(f"{name} {importlib.metadata.version(name)}" for name in packages), sep="\n")
        print(f"Python {platform.python_version()} on {platform.platform()}")
        devices = local_devices()
        print(f"Device: {len(devices)} x {devices[0].device_kind}, with {cores()} CPU cores")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_versions, help="Show the versions and the device."
        ),
    ] = False,
) -> None:
    pass


def _print_table(table: Any) -> None:
    from jaxbandit.results.export import to_terminal

    print(to_terminal(table))


def _run_study(path: Path, out: Path, resume: bool, **options: Any) -> None:
    from jaxbandit.results.tables import summary
    from jaxbandit.studies.study import Study

    study = Study.read(path)
    if resume:  # a user's file; the bundled ones are tested
        study.rehearse()
    out.mkdir(parents=True, exist_ok=True)
    result = study.simulate(**(options := options | {"store": out / "work" if resume else None}))
    _print_table(summary(result))
    name = path.stem + (f"-{options['seed']}" if "seed" in options else "")
    print("Wrote", *study.write(result, out, name, **options), sep="\n  ")


@app.command()
def run(
    study: Annotated[Path, typer.Argument(help="A study file.")],
    out: Out = Path("results"),
    seed: Annotated[
        int | None, typer.Option(help="Use this seed, and add it to the names.")
    ] = None,
) -> None:
    """Run a study file, and write its result, summary and plots. Run it again to resume."""
    _mention_unused_card()
    _run_study(study, out, resume=True, **({} if seed is None else {"seed": seed}))


@app.command("combine")
def combine_(
    files: Annotated[list[Path], typer.Argument(help="Saved results.")],
    out: Annotated[Path, typer.Option(help="The file to write.")] = Path("combined.nc"),
) -> None:
    """Join saved results into one, pooling the runs of different seeds."""
    from jaxbandit.results.combining import combine
    from jaxbandit.results.netcdf import load, save
    from jaxbandit.results.tables import summary

    results = list(map(load, files))
    pairs = [set(itertools.product(x.agent.values.flat, x.env.values.flat)) for x in results]
    if len(set().union(*pairs)) < sum(map(len, pairs)):  # some runs are to be pooled
        unpoolable = ["quantile", "trace_run", "trace_step"]
        if any(dim in x.dims for x in results for dim in unpoolable):
            print("Quantiles and traces cannot be pooled, so they stay in the jobs' own files.")
        results = [x.drop_dims(unpoolable, errors="ignore") for x in results]
    save(result := combine(results), out)
    _print_table(summary(result))
    print(f"Wrote\n  {out}")


_TABLES = ("published", "best-arm", "two-coins")  # our figures beside published or exact ones


@app.command()
def reproduce(
    name: Annotated[
        str, typer.Argument(help=f"{', '.join(studies.names())}, {', '.join(_TABLES)} or all.")
    ],
    out: Out = Path("results"),
    runs: Annotated[int | None, typer.Option(help="Use this many runs instead.")] = None,
) -> None:
    """Run a bundled study."""
    bundled = [*studies.names(), *_TABLES]
    if name not in (*bundled, "all"):
        raise ValueError(
            f"There is no bundled study {name!r}. {suggestion(name, [*bundled, 'all'])}"
        )
    _mention_unused_card()
    options = {} if runs is None else {"runs": runs}
    for chosen in bundled if name == "all" else [name]:
        print(f"== {chosen}")
        if chosen not in _TABLES:
            _run_study(studies.path_of(chosen), out, resume=False, **options)
            continue
        from jaxbandit.results.export import export
        from jaxbandit.studies.best_arm import best_arm_table
        from jaxbandit.studies.published import published_table
        from jaxbandit.studies.two_coins import two_coins_table

        out.mkdir(parents=True, exist_ok=True)
        make: Any = (published_table, best_arm_table, two_coins_table)[_TABLES.index(chosen)]
        _print_table(table := make(**options))
        export(table, path := out / f"{chosen}.csv")
        print(f"Wrote\n  {path}")


@app.command()
def show(
    file: Annotated[Path, typer.Argument(help="A saved result.")],
    out: Annotated[
        Path | None, typer.Option(help="The picture; by default FILE-curves.png.")
    ] = None,
) -> None:
    """Print a saved result's summary, and plot its curves."""
    from jaxbandit.results.netcdf import load
    from jaxbandit.results.tables import summary
    from jaxbandit.studies.drawing import figure_of, write_picture

    result, picture = load(file), out or file.with_name(f"{file.stem}-curves.png")
    _print_table(summary(result))
    write_picture(figure_of(result, []), picture)
    print(f"Wrote\n  {picture}")


@app.command("list")
def list_() -> None:
    """Show the agents and environments with their parameters, and the bundled studies."""
    from jaxbandit.studies.catalogue import described

    print(described())
    print("Studies", *studies.names(), sep="\n  ")


@app.command()
def copy(
    name: Annotated[str, typer.Argument(help="A bundled study.")],
    to: Annotated[Path | None, typer.Argument(help="The new file; by default NAME.toml.")] = None,
) -> None:
    """Copy a bundled study file, as a start for your own."""
    content, target = studies.path_of(name).read_bytes(), to or Path()
    target = target / f"{name}.toml" if target.is_dir() else target
    tables = [path for path in studies.FOLDER.glob("*.csv") if f'"{path.name}"'.encode() in content]
    copies = {target: content} | {target.with_name(x.name): x.read_bytes() for x in tables}
    for path, data in copies.items():
        if path == target or not (path.exists() and path.read_bytes() == data):
            with path.open("xb") as file:
                file.write(data)
        print(f"Wrote {path}")


@interruptible()
def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):  # a console that lacks ε must not end the study
            stream.reconfigure(errors="backslashreplace")
    atexit.register(gc.freeze)  # or Python spends half a second taking JAX apart
    try:
        app()
    except (ValueError, TypeError, OSError, RuntimeError) as error:
        sys.exit(f"Error: {error}")
