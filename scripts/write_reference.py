"""Write docs/reference.md from the source: every public name, its signature and its docstring."""

import inspect
import re
import textwrap
from pathlib import Path

import jaxbandit as jb
from jaxbandit.api.tune import Tuning
from jaxbandit.core.describe import label
from jaxbandit.core.rollout import Trajectory

PAGE = Path(__file__).parents[1] / "docs" / "reference.md"
HEAD = """# Reference

Every public name, as the source has it. `python scripts/write_reference.py` writes this page, and a
test keeps it current. A base class lists the methods that it declares.
"""


def signature(name, value):
    if isinstance(value, type) and issubclass(value, Exception):
        return name
    shown, starred = [], False
    for p in inspect.signature(value).parameters.values():
        stars = {p.VAR_POSITIONAL: "*", p.VAR_KEYWORD: "**"}.get(p.kind, "")
        shown += ["*"] * (p.kind is p.KEYWORD_ONLY and not starred)
        starred |= p.kind in (p.KEYWORD_ONLY, p.VAR_POSITIONAL)
        shown.append(stars + p.name + ("" if p.default is p.empty else f"={label(p.default)}"))
    return f"{name}({', '.join(x for x in shown if x != 'self')})"


def prose(text):
    """Examples and lists of arguments keep their layout, and other text is not read as markup."""
    for paragraph in inspect.cleandoc(text).split("\n\n"):
        if paragraph.startswith((">>>", "Args:")):
            yield f"```text\n{paragraph}\n```"
        else:
            yield re.sub(r"(`[^`]*`)|([*<])", lambda m: m[1] or "\\" + m[2], paragraph)


def methods(cls):
    """Yield what the class and its bases without a public name declare and document."""
    seen = set()
    for owner in cls.__mro__ if not getattr(cls, "__final__", False) else [cls]:
        if not owner.__module__.startswith("jaxbandit") or (owner is not cls and owner in PUBLIC):
            break
        for name, member in vars(owner).items():
            function = getattr(member, "__func__", getattr(member, "fget", member))
            is_shown = (name == "__call__" or name[0] != "_") and name not in seen
            if is_shown and inspect.isfunction(function) and function.__doc__:
                seen.add(name)
                call = name if isinstance(member, property) else signature(name, getattr(cls, name))
                summary = " ".join(next(prose(function.__doc__)).split())
                yield textwrap.fill(f"- `{call}`: {summary}", 100, subsequent_indent="  ")


def entry(name, value):
    if not callable(value):
        return [f"### {name}", f"Rewards that are {value}." if name.isupper() else "The version."]
    assert value.__doc__ and not value.__doc__.startswith(f"{name}("), f"{name} has no docstring"
    call = textwrap.fill(signature(name, value), 100, subsequent_indent="    ")
    own = "\n".join(methods(value)) if isinstance(value, type) else ""
    return [f"### {name}", f"```text\n{call}\n```", *prose(value.__doc__), *[own] * bool(own)]


def public(module):
    names = sorted(module.__all__, key=str.lower)
    return {x: getattr(module, x) for x in names if not inspect.ismodule(getattr(module, x))}


MODULES = {
    x.__name__: public(x)
    for x in (jb, jb.agents, jb.envs, jb.plot, jb.sampling, jb.support, jb.testing)
}
MODULES["What functions return"] = {"Trajectory": Trajectory, "Tuning": Tuning}
PUBLIC = [value for names in MODULES.values() for value in names.values()]


def page():
    parts, first = [HEAD.strip()], {}
    for module, names in MODULES.items():
        parts.append(f"## {module}")
        for name, value in names.items():
            home = first.setdefault(id(value), module)
            parts += entry(name, value) if home == module else [f"### {name}", f"As in `{home}`."]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
