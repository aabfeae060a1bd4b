"""Reads a CSV file that a study names."""

from pathlib import Path
from typing import Any

import pandas as pd


def read_table(path: Path) -> pd.DataFrame:
    """Return the table, with its line numbers as the index."""
    try:  # only an empty cell is missing: "None" and "NA" may be names
        options: dict[str, Any] = {
            "keep_default_na": False,
            "na_values": [""],
            "skipinitialspace": True,
        }
        frame = pd.read_csv(path, sep=_separator(path), **options)
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from None
    except (OSError, ValueError) as error:
        raise ValueError(
            f"cannot read {path} as a table with names in its first row: {error}"
        ) from None
    if not isinstance(frame.index, pd.RangeIndex):
        raise ValueError(f"{path} has fewer names in its first row than values in the others.")
    frame = frame.dropna(how="all").rename(columns=str.strip)
    frame = frame.loc[:, frame.notna().any() | ~frame.columns.str.startswith("Unnamed")]
    # An empty line makes floats of whole numbers.
    frame = frame.apply(lambda x: x.convert_dtypes() if x.dtype.kind == "f" else x)
    return frame.set_axis(frame.index + 2)


def _separator(path: Path) -> str:
    with path.open(encoding="utf-8") as file:
        return max(",;\t|", key=next((line for line in file if line.strip()), "").count)
