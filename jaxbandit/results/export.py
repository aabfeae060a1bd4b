"""Tables as CSV, Markdown, LaTeX and terminal text, with labels kept as text in each."""

import operator
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

from jaxbandit.core.files import write_whole
from jaxbandit.results.paper_table import Entry, with_error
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


def _flat(table: pd.DataFrame) -> pd.DataFrame:
    return table.reset_index() if any(table.index.names) else table


def readable(table: pd.DataFrame) -> pd.DataFrame:
    """Turn all cells into text, with each standard error joined to its figure."""
    table = _flat(table)
    errors = {
        name[:-3]: name
        for name in map(str, table)
        if name.endswith("_se") and name[:-3] in table and name not in _entries(table)
    }
    if "se" in table:
        errors[table.columns[table.columns.get_loc("se") - 1]] = "se"
    cells = {}
    for name, column in table.drop(columns=list(errors.values())).items():
        if name in errors:
            cells[str(name)] = list(map(with_error, column, table[errors[name]]))
        else:
            cells[str(name)] = [
                f"{x:.6g}" if isinstance(x, float) else " ".join(str(x).split()) for x in column
            ]
    return pd.DataFrame(cells)


def _rows(
    table: pd.DataFrame, escape: Callable[[str], str], bold: str, math: bool
) -> list[list[str]]:
    """Return the header and the rows.

    `bold` is a template, and `math` leaves $...$ as it stands.
    """

    def written(cell: str) -> str:
        pieces = re.split(r"(\$[^$]+\$)", cell) if math else [cell]
        return "".join(piece if i % 2 else escape(piece) for i, piece in enumerate(pieces))

    text = readable(table)
    rows = [list(map(written, row)) for row in [list(text.columns), *text.to_numpy().tolist()]]
    for name, column in _entries(table).items():
        place, rows[0][0] = list(text.columns).index(name), rows[0][0].capitalize()
        for row, entry in zip(rows[1:], column, strict=True):
            row[place] = bold % escape(entry.text) if entry.best else escape(entry.text)
    if _entries(table) and table.columns.name:
        rows[0][0] += escape(f" ({table.columns.name})")
    return rows


def _entries(table: pd.DataFrame) -> dict[str, pd.Series]:
    """Return the columns that `jb.table` made."""
    return {str(name): x for name, x in table.items() if len(x) and isinstance(x.iloc[0], Entry)}


def to_markdown(table: pd.DataFrame, math: bool = False) -> str:
    def escape(cell: str) -> str:
        return re.sub(r"([\\`*_|$<>\[\]&~])", r"\\\1", cell)

    header, *rows = _rows(table, escape, "**%s**", math)
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, ["---"] * len(header), *rows])


def to_latex(table: pd.DataFrame, math: bool = False) -> str:
    """Write a table as LaTeX. Only the one that `jb.table` makes needs the booktabs package."""
    letters = str.maketrans(_LATEX)
    header, *rows = _rows(table, lambda cell: cell.translate(letters), r"\textbf{%s}", math)
    lines, figures = [rf"{' & '.join(row)} \\" for row in [header, *rows]], len(_entries(table))
    top, middle, bottom = (r"\toprule", r"\midrule", r"\bottomrule") if figures else [r"\hline"] * 3
    opening = rf"\begin{{tabular}}{{{'l' * (len(header) - figures)}{'r' * figures}}}"
    return "\n".join([opening, top, lines[0], middle, *lines[1:], bottom, "\\end{tabular}\n"])


def to_csv(table: pd.DataFrame, math: bool = False) -> str:
    def as_text(cell: Any) -> Any:
        """Guard a cell that starts like a formula, which a spreadsheet would run."""
        return f"'{cell}" if isinstance(cell, str) and re.match(r"\s*[=+\-@]", cell) else cell

    if entries := _entries(table):
        table = pd.DataFrame(
            {
                name + suffix: column.map(operator.attrgetter(part))
                for name, column in entries.items()
                for suffix, part in (
                    ("", "mean"),
                    ("_se", "se"),
                    (f"_{column.iloc[0].mark}", "best"),
                )
            }
        )
    # The byte order mark tells Excel that this is UTF-8.
    return "\ufeff" + _flat(table).map(as_text).rename(columns=as_text).to_csv(index=False)


def to_terminal(table: pd.DataFrame) -> str:
    """Write a table as text, with the columns that are the same in every row above it."""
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


def export(
    table: pd.DataFrame | xr.Dataset, path: str | os.PathLike[str], *, math: bool = False
) -> None:
    """Write a table, or a result's summary, as .csv, .md or .tex.

    CSV keeps every digit; the others round each figure to its standard error. With `math`,
    what stands between dollar signs in a label is mathematics.
    """
    path = Path(path)
    if path.suffix.lower() not in FORMATS:
        raise ValueError(f"export writes {', '.join(FORMATS)} files, got {path.name!r}.")
    text = FORMATS[path.suffix.lower()](
        summary(table) if isinstance(table, xr.Dataset) else table, math
    )
    write_whole(path, text.encode("utf-8"))
