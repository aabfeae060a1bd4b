"""Digests of users' code and of the values that it reads, which need no source file.

Bytecode differs between versions of Python. So beside the exact digest there is a portable one, of
the constants, names and operators that the code uses, in any order.
"""

import contextlib
import dis
import functools
import hashlib
import re
import sys
import types
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np

from jaxbandit.core.spec import Spec

_LIBRARIES = sys.stdlib_module_names | set(
    """chex distrax equinox flax jax jaxbandit jaxlib ml_dtypes numpy optax pandas scipy sklearn
    typing_extensions""".split()
)
_PURE_MODULES = {"math", "functools", "itertools", "operator", "dataclasses", "typing"}
# Names through which code can reach files, settings or values that no walk follows.
_READS_OUTSIDE = re.compile(
    r"(eval|exec|getattr|globals|input|open|vars|import|memmap|datetime64|config)$"
    r"|load|read|(gen)?from[ft]|__(?!init|call)"
)
_PLAIN = (bool, int, float, complex, str, bytes, range, slice, np.generic, np.dtype, type(None))
_NAMING = {"LOAD_GLOBAL", "LOAD_ATTR", "LOAD_SUPER_ATTR"}
_COMMON = {"True", "False", "-1", "''"}  # Python 3.15 keeps these apart from the other constants


class CodeDigest(NamedTuple):
    portable: str  # empty if there is no code but the libraries'
    exact: str
    complete: bool  # false if the code reads something that could change unseen

    def __str__(self) -> str:
        version = "{}.{}".format(*sys.version_info)
        return self.portable and f"{self.portable[:12]} (Python {version}: {self.exact[:12]})"


def same_code(a: str, b: str) -> bool:
    """Compare two digests as text. The exact parts count only for the same Python."""
    return a == b or (a[:12] == b[:12] and a.split(":")[0] != b.split(":")[0])


def _package(name: Any) -> str:
    return str(name).partition(".")[0]


def _flat(value: Any) -> list[Any]:
    """Take apart the constants that one version of Python folds and another does not."""
    if isinstance(value, slice):
        value = value.start, value.stop, value.step
    return [y for x in value for y in _flat(x)] if isinstance(value, tuple | frozenset) else [value]


@functools.lru_cache(maxsize=4096)
def _read_code(code: types.CodeType) -> tuple[set[str], set[str], bytes]:
    """Return the portable tokens, the global names and the exact form of code and all within it."""
    tokens, names, exact = set[str](), set[str](), hashlib.sha256()
    for op in dis.get_instructions(code):
        value = op.argval
        if isinstance(value, types.CodeType):
            inner = _read_code(value)
            tokens, names, value = tokens | inner[0], names | inner[1], inner[2]
        elif op.opcode in dis.hasconst or op.opname == "LOAD_SMALL_INT":
            tokens |= {repr(x) for x in _flat(value) if x is not None}
            value = sorted(map(repr, value)) if isinstance(value, frozenset) else value
        elif op.opname == "LOAD_COMMON_CONSTANT" and op.argrepr in _COMMON:
            tokens.add(value := op.argrepr)
        elif op.opname in (*_NAMING, "COMPARE_OP", "BINARY_OP", "UNARY_NEGATIVE", "UNARY_INVERT"):
            tokens.add(op.argrepr if op.opname == "BINARY_OP" else value or op.opname)
            names |= {value} if op.opname == "LOAD_GLOBAL" else set()
        elif op.opname == "IMPORT_NAME":
            names.add("import")
        else:
            value = op.arg
        exact.update(repr((op.opname, value)).encode())
    return tokens - {"[]", "super"}, names, exact.digest()


class _Walk:
    def __init__(self) -> None:
        self.portable, self.exact = hashlib.sha256(), hashlib.sha256()
        self.seen: dict[int, Any] = {}
        self.has_code, self.complete, self.depth = False, True, 0  # the depth within code

    def write(self, *items: Any) -> None:
        for digest in (self.portable, self.exact):
            digest.update(repr(items).encode())

    def visit(self, value: Any, attributes: Any = ()) -> None:
        if isinstance(value, _PLAIN):
            return self.write(value.item() if isinstance(value, np.generic) else value)
        if isinstance(value, set | frozenset):
            return self.visit(sorted(value, key=repr))
        if isinstance(value, list | tuple | dict):
            self.write(len(value))
        # Whether two equal tuples are one object is up to Python, so they are always followed.
        if id(value) in self.seen and not isinstance(value, types.ModuleType | tuple):
            return self.write("again", getattr(value, "__name__", None))
        self.seen[id(value)] = value  # held, to keep its id
        if isinstance(value, tuple) and _package(type(value).__module__) not in _LIBRARIES:
            self.visit(type(value))
        if isinstance(value, list | tuple | dict):
            for item in value.items() if isinstance(value, dict) else value:
                self.visit(item)
        elif isinstance(value, types.ModuleType):
            self._module(value, attributes)
        elif isinstance(value, type | types.FunctionType):
            self.depth += 1
            self._class(value) if isinstance(value, type) else self._function(value)
            self.depth -= 1
        else:
            self._instance(value)

    def _module(self, module: types.ModuleType, attributes: Any) -> None:
        if (package := _package(module.__name__)) in _LIBRARIES:
            self.complete &= package in _PURE_MODULES or package not in sys.stdlib_module_names
            return
        self.complete = False  # the module may be handed on, and read under other names
        for name in sorted(vars(module).keys() & set(attributes)):
            self.visit(vars(module)[name], set(attributes) - {name})

    def _class(self, cls: type) -> None:
        if _package(cls.__module__) in _LIBRARIES:
            return self.write(cls.__name__)
        self.has_code = True
        fields = {*getattr(cls, "__dataclass_fields__", ()), *getattr(cls, "_fields", ())}
        for name, value in sorted(vars(cls).items()):
            is_made = name.startswith(("__", "_abc_", "_field")) and name != "__call__"
            if not (is_made or name in fields or name in ("_make", "_replace", "_asdict")):
                self.write(name)
                self.visit(value)
        self.visit([base for base in cls.__bases__ if base is not object])

    def _function(self, function: types.FunctionType) -> None:
        package = _package(function.__globals__.get("__name__"))
        if package not in _LIBRARIES:
            tokens, names, exact = _read_code(function.__code__)
            self.has_code, self.complete = (
                True,
                self.complete and not any(map(_READS_OUTSIDE.match, tokens | names)),
            )
            self.write(sorted(tokens))
            self.exact.update(exact)
            for name in sorted(names & function.__globals__.keys()):
                self.visit(function.__globals__[name], tokens)
        elif not function.__closure__ or self._is_public(function):
            return self.write(function.__name__)
        elif package in ("jax", "equinox") and hasattr(function, "__wrapped__"):  # as from vmap
            self.complete = False
            return self.visit(function.__wrapped__)
        self.has_code = True
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        for _, cell in sorted(cells):
            with contextlib.suppress(ValueError):  # a cell that is still empty
                self.visit(cell.cell_contents, _read_code(function.__code__)[0])
        self.visit([function.__defaults__, function.__kwdefaults__, vars(function)])

    @staticmethod
    def _is_public(value: Any) -> bool:
        module = str(getattr(value, "__module__", None) or type(value).__module__)
        found = getattr(sys.modules.get(module), str(getattr(value, "__name__", "")), None)
        return _package(module) in _LIBRARIES and found is value

    def _instance(self, value: Any) -> None:
        is_users = _package(type(value).__module__) not in _LIBRARIES
        if isinstance(value, Spec) and not self.depth:  # its numbers are recorded by name
            plain = (*_PLAIN, np.ndarray, jax.Array)
            for part in (type(value), *(x for _, x in sorted(vars(value).items()))):
                if not isinstance(part, plain):
                    self.visit(part)
        elif isinstance(value, jax.core.Tracer):
            self.complete = False
        elif hasattr(value, "__array__") and not callable(value):
            is_key = isinstance(value, jax.Array) and jax.dtypes.issubdtype(
                value.dtype, jax.dtypes.prng_key
            )
            array = np.ascontiguousarray(jax.random.key_data(value) if is_key else value)
            data = (
                repr(array.tolist()).encode()
                if array.dtype.hasobject
                else array.view(np.uint8).data
            )
            self.write(array.shape, array.dtype.str, hashlib.sha256(data).digest())
            self.visit([list(axis) for axis in getattr(value, "axes", ())])
        elif self._is_public(value):
            self.write(value.__name__)
        elif isinstance(value, functools.partial):
            self.visit([value.func, value.args, value.keywords])
        elif isinstance(value, types.MethodType):
            self.visit([value.__func__, value.__self__])
        elif found := [
            x
            for name in ("__wrapped__", "fget", "func")
            if not is_users and (x := getattr(value, name, None))
        ]:
            self.visit(found[0])
        elif hasattr(value, "__dict__") and (
            is_users or isinstance(value, eqx.Module | types.SimpleNamespace)
        ):
            self.has_code |= not isinstance(value, Spec)
            self.visit([type(value), sorted(vars(value).items())])
        else:
            self.complete = False
            self.write(getattr(value, "__name__", type(value).__name__))


def code_digest(value: Any) -> CodeDigest:
    """Digest the users' classes and functions in a value, with the globals that they read."""
    (walk := _Walk()).visit(value)
    if not walk.has_code:
        return CodeDigest("", "", walk.complete)
    return CodeDigest(walk.portable.hexdigest(), walk.exact.hexdigest(), walk.complete)
