"""The program's objects that the evaluator holds, and what it can do to them."""

from __future__ import annotations

import builtins
import operator
import os
import sys
from importlib.machinery import SourceFileLoader
from importlib.util import module_from_spec, spec_from_file_location
from types import ModuleType

import wrap_errors
from wrap_codec import PROGRAM, PROGRAM_NAMES

TYPE_CHECKING = False  # Importing `typing` would cost every run milliseconds.
if TYPE_CHECKING:
    from collections.abc import Callable, Collection
    from typing import Any

entrypoint = ""
shared: Collection[str] = ()
# Every object that the evaluator has been told of, and its place in that list by its `id`.
objects: list[object] = []
_numbers: dict[int, int] = {}
_descriptions: dict[type, dict[str, object]] = {}
# The special methods that the evaluator is told of.
_SPECIAL = frozenset(
    f"__{name}__"
    for name in """call len iter next reversed enter exit getitem setitem delitem bool int float
    index complex round neg pos abs invert array instancecheck subclasscheck repr format contains
    eq ne lt le gt ge await""".split()
    + [
        side + name
        for side in ("", "r", "i")
        for name in "add sub mul matmul truediv floordiv mod pow and or xor lshift rshift".split()
    ]
)


def number(value: object) -> int:
    if id(value) not in _numbers:
        objects.append(value)
        # Another thread may have added one too.
        _numbers[id(value)] = next(at for at in range(len(objects))[::-1] if objects[at] is value)
    return _numbers[id(value)]


def refer(value: object) -> object:
    if handed := vars(type(value)).get("_parlatory_stub") and vars(value)["_handed"]:
        return {"handed": handed[0]}
    if isinstance(value, type) and issubclass(value, Exception):
        return {"exception": wrap_errors.ancestry(value, shared, number)}
    kind = type(value)
    if kind not in _descriptions:
        members = {name: it for base in kind.__mro__[-2::-1] for name, it in vars(base).items()}
        _descriptions[kind] = {
            "name": kind.__name__,
            "has": sorted(it[2:-2] for it in _SPECIAL if members.get(it) is not None),
            "bases": _bases(kind),
            "fields": list(getattr(kind, "__dataclass_fields__", ())),
        }
    return {"number": number(value), **_descriptions[kind]}


def find(op: str) -> Callable[..., object]:
    module, _, name = op.rpartition(".")
    if module in ("wrap_dispatcher", "wrap_script"):
        return getattr(__import__(module), name)  # type: ignore[no-any-return]
    return _OPERATIONS[op]


def _bases(kind: type) -> list[list[str]]:
    """Those that the evaluator may have too."""
    bases = [[str(it.__module__), it.__name__] for it in kind.__mro__[:-1]]
    return [it for it in bases if it[0] not in (*PROGRAM_NAMES, "__main__")]


def _module_name() -> str:
    """One by which a new interpreter can import the program."""
    return PROGRAM if os.path.basename(entrypoint) == f"{PROGRAM}.py" else PROGRAM_NAMES[1]


def _load(name: str = "") -> ModuleType:
    """Runs the program afresh, as each load of a file by its path does."""
    name = name or _module_name()
    loader = SourceFileLoader(name, entrypoint)
    spec = spec_from_file_location(name, entrypoint, loader=loader)
    assert spec is not None
    module = sys.modules[name] = module_from_spec(spec)
    loader.exec_module(module)
    return module


def _namespace(is_main: bool, built_ins: list[str] | None) -> ModuleType:
    """For text that the evaluator has compiled. It may allow only some of the built-ins."""
    module = ModuleType("__main__" if is_main else PROGRAM)
    module.__file__ = entrypoint
    if built_ins is not None:
        vars(module)["__builtins__"] = {name: getattr(builtins, name) for name in built_ins}
    if is_main or PROGRAM not in sys.modules:
        sys.modules[module.__name__] = module
    return module


def _run(
    module: ModuleType,
    text: str | bytes | None,
    mode: str = "exec",
    flags: int = 0,
    values: dict[str, object] | None = None,
    imports: dict[str, list[str]] | None = None,
    argv: list[str] | None = None,
) -> object:
    """Without `text`, it runs the program. Gives the value, and the status if the code exits."""
    for name, (source, *members) in (imports or {}).items():
        __import__(source)
        found = sys.modules[source]
        vars(module)[name] = getattr(found, *members) if members else found
    vars(module).update(values or {})
    if argv is not None:
        sys.argv[:] = [entrypoint, *argv]
    path = entrypoint if text is None else "<string>"
    text = SourceFileLoader("", path).get_data(path) if text is None else text
    try:
        return eval(compile(text, path, mode, flags, dont_inherit=True), vars(module)), None
    except SystemExit as end:
        if module.__name__ != "__main__":
            raise
        return None, end.code if isinstance(end.code, int) else int(end.code is not None)


def _names(module: ModuleType) -> list[str]:
    """What the program defines, or has imported by name."""
    items = vars(module).items()
    return [name for name, it in items if name[:2] != "__" and not isinstance(it, ModuleType)]


def _signature(function: Callable[..., object]) -> object:
    parameters = __import__("inspect").signature(function).parameters.values()
    return [(it.name, int(it.kind), it.default is not it.empty) for it in parameters]


def _lines(value: Any) -> object:
    """Where the program's text defines it."""
    inspect = __import__("inspect")
    lines, start = inspect.getsourcelines(value)
    if inspect.getsourcefile(inspect.unwrap(value)) != entrypoint:
        raise OSError("could not get source code")
    return start, len(lines)


def _unpickle(data: bytes) -> object:
    """What another of the program's processes has pickled."""
    if _module_name() not in sys.modules:
        _load()
    return __import__("pickle").loads(data)


_OPERATIONS: dict[str, Callable[..., object]] = {
    "call": lambda function, /, *args, **kwargs: function(*args, **kwargs),
    "load": _load,
    "namespace": _namespace,
    "run": _run,
    "names": _names,
    "signature": _signature,
    "lines": _lines,
    "bases": _bases,
    "pickle": lambda value: __import__("pickle").dumps(value),
    "unpickle": _unpickle,
    "copy": lambda value: __import__("copy").copy(value),
    "deepcopy": lambda value: __import__("copy").deepcopy(value),
    "array": lambda value: __import__("numpy").asarray(value),
    "instancecheck": lambda kind, value: isinstance(value, kind),
    "subclasscheck": lambda kind, other: issubclass(other, kind),
    "enter": lambda manager: manager.__enter__(),
    "exit": lambda manager: manager.__exit__(None, None, None),
    "nothing": lambda: None,
    **{
        name: getattr(builtins, name)
        for name in """getattr hasattr setattr delattr dir len iter next reversed bool int float
        complex round abs str repr format""".split()
    },
    **{
        name: getattr(operator, name)
        for name in "getitem setitem delitem index neg pos invert".split()
    },
}
