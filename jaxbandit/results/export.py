"""Tables as CSV, Markdown, LaTeX and terminal text, with labels kept as text in each."""

import math
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

from jaxbandit.core.files import write_whole
from jaxbandit.results.tables import summary

# What pdfLaTeX cannot take as it stands.
_GREEK = """α alpha β beta γ gamma δ delta ε varepsilon ϵ epsilon ζ zeta η eta θ theta ι iota
    κ kappa λ lambda μ mu ν nu ξ xi π pi ρ rho σ sigma τ tau υ upsilon φ varphi ϕ phi χ chi ψ psi
    ω omega Γ Gamma Δ Delta Θ Theta Λ Lambda Ξ Xi Π Pi Σ Sigma Υ Upsilon Φ Phi Ψ Psi Ω Omega"""
_SYMBOLS = "± pm √ surd ≤ le ≥ ge ≠ ne ≈ approx ∞ infty ∈ in ∝ propto ∼ sim ′ prime"
_MATHEMATICS = {
    **{symbol: f"\\{name}" for symbol, name in re.findall(r"(\S) (\w+)", f"{_GREEK} {_SYMBOLS}")},
    **{small: f"_{{{plain}}}" for small, plain in zip("₀₁₂₃₄₅₆₇₈₉", "0123456789", strict=True)},
    **{small: f"^{{{plain}}}" for small, plain in zip("⁰¹²³⁴⁵⁶⁷⁸⁹⁻", "0123456789-", strict=True)},
    "−": "-",
}
_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "[]*"},  # else options of a preceding \\
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    **{symbol: f"${command}$" for symbol, command in _MATHEMATICS.items()},
}


def _with_error(value: float, error: float) -> str:
    """The value rounded to the two digits of its error that mean anything."""
    if not (math.isfinite(error) and error > 0):
        return f"{value:.6g}"
    places = max(1 - math.floor(math.log10(error)), 0)
    return (
        f"{value:.{places}f} ± {error:.{places}f}" if places <= 10 else f"{value:.6g} ± {error:.2g}"
    )


def _flat(table: pd.DataFrame) -> pd.DataFrame:
    return table.reset_index() if any(table.index.names) else table


def readable(table: pd.DataFrame) -> pd.DataFrame:
    """All cells as text, with each standard error joined to its figure."""
    table = _flat(table)
    errors = {
        name[:-3]: name for name in map(str, table) if name.endswith("_se") and name[:-3] in table
    }
    if "se" in table:
        errors[table.columns[table.columns.get_loc("se") - 1]] = "se"
    cells = {}
    for name, column in table.drop(columns=list(errors.values())).items():
        if name in errors:
            cells[str(name)] = list(map(_with_error, column, table[errors[name]]))
        else:
            cells[str(name)] = [
                f"{x:.6g}" if isinstance(x, float) else " ".join(str(x).split()) for x in column
            ]
    return pd.DataFrame(cells)


def _rows(table: pd.DataFrame, escape: Callable[[str], str]) -> list[list[str]]:
    text = readable(table)
    return [
        [escape(cell) for cell in row] for row in [list(text.columns), *text.to_numpy().tolist()]
    ]


def to_markdown(table: pd.DataFrame) -> str:
    header, *rows = _rows(table, lambda cell: re.sub(r"([\\`*_|$<>\[\]&~])", r"\\\1", cell))
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, ["---"] * len(header), *rows])


def to_latex(table: pd.DataFrame) -> str:
    header, *rows = _rows(table, lambda cell: cell.translate(str.maketrans(_LATEX)))
    lines = [rf"{' & '.join(row)} \\" for row in [header, *rows]]
    opening = rf"\begin{{tabular}}{{{'l' * len(header)}}}"
    return "\n".join(
        [opening, r"\hline", lines[0], r"\hline", *lines[1:], r"\hline", "\\end{tabular}\n"]
    )


def to_csv(table: pd.DataFrame) -> str:
    def as_text(cell: Any) -> Any:
        """A spreadsheet would run a cell that starts like a formula."""
        return f"'{cell}" if isinstance(cell, str) and re.match(r"\s*[=+\-@]", cell) else cell

    # The byte order mark tells Excel that this is UTF-8.
    return "\ufeff" + _flat(table).map(as_text).rename(columns=as_text).to_csv(index=False)


def to_terminal(table: pd.DataFrame) -> str:
    """Columns that are the same in every row go above the table."""
    text = readable(table).map(lambda cell: "".join(filter(str.isprintable, cell)))
    same = [name for name in ("env", "runs", "steps") if name in text and text[name].nunique() == 1]
    heading = ", ".join(f"{name}: {text[name].iloc[0]}" for name in same)
    text = text.drop(columns=same)
    columns = [[str(name), *text[name]] for name in text]
    padded = [
        [cell.ljust(width) for cell in column]
        for column in columns
        for width in [max(map(len, column))]
    ]
    return "\n".join(
        filter(None, [heading, *("  ".join(row).rstrip() for row in zip(*padded, strict=True))])
    )


FORMATS = {".csv": to_csv, ".md": to_markdown, ".tex": to_latex}


def export(table: pd.DataFrame | xr.Dataset, path: str | os.PathLike[str]) -> None:
    """Write a table, or a result's summary, as .csv, .md or .tex.

    CSV keeps every digit; the others round each figure to its standard error.
    """
    path = Path(path)
    if path.suffix.lower() not in FORMATS:
        raise ValueError(f"export writes {', '.join(FORMATS)} files, got {path.name!r}.")
    text = FORMATS[path.suffix.lower()](summary(table) if isinstance(table, xr.Dataset) else table)
    write_whole(path, text.encode("utf-8"))
