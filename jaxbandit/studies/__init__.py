"""Study files, and the bundled ones."""

from pathlib import Path

from jaxbandit.core.suggestions import suggestion

FOLDER = Path(__file__).parent


def names() -> list[str]:
    return sorted(path.stem for path in FOLDER.glob("*.toml"))


def path_of(name: str) -> Path:
    if name not in names():
        raise ValueError(f"There is no bundled study {name!r}. {suggestion(name, names())}")
    return FOLDER / f"{name}.toml"
