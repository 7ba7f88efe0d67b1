"""Takes on what the evaluator has set in its interpreter, and reports a use of what cannot cross.

A report only stops the evaluation, so a program that forges one gains nothing.
"""

from __future__ import annotations

import builtins
import os
import sys

import wrap_operations as operations
from wrap_imports import when_imported

TYPE_CHECKING = False  # Importing `typing` would cost every run milliseconds.
if TYPE_CHECKING:
    from collections.abc import Collection
    from types import FrameType
    from typing import Any

# The members of the next reply.
due: dict[str, Any] = {}
# What was here before the evaluator's setting took its place.
_built_ins: dict[str, Any] = {}
_modules: dict[str, Any] = {}
_variables: dict[str, str | None] = {}
_filters: list[object] = []
# The working directory, and what the evaluator need not be told of again.
_home = ""
_known: dict[str, set[str]] = {}
# Passed directories whose files stay with the evaluator.
_unseen: set[str] = set()
_get_variable: Any = type(os.environ).__getitem__


def apply(changes: dict[str, Any]) -> None:
    for name, value in changes.items():
        _SETTERS[name](value)


def lack(what: str, name: str = "") -> None:
    due.setdefault("lacked", [what, name])


def is_programs(frame: FrameType) -> bool:
    path = frame.f_code.co_filename
    return path == "<string>" or path.startswith(f"{os.path.dirname(operations.entrypoint)}/")


def report(passed: Collection[str]) -> dict[str, Any]:
    members = {name: due.pop(name) for name in list(due)}
    for kind, known in _known.items():
        if new := set(_names(kind)) - known:
            known |= new
            if kind == "made":
                new -= {os.path.normpath(it).partition("/")[0] for it in passed}
            members[kind] = [it for it in new if it.isprintable()][:2000]
    return members


def hide_files_of(directory: str) -> None:
    if not _unseen:
        sys.addaudithook(_audit)
    _unseen.add(os.path.abspath(directory))


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in ("open", "os.listdir", "os.scandir"):
        return
    if not isinstance(path := arguments[0], str | os.PathLike):
        return
    path = os.path.abspath(os.fsdecode(path))
    if not any(f"{path}/".startswith(f"{it}/") for it in _unseen):
        return
    if event == "open" and (arguments[2] & os.O_CREAT or os.path.exists(path)):
        return
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and not is_programs(frame):
        if frame.f_globals.get("__name__") == "wrap_context":
            return
        frame = frame.f_back
    lack("directory")


def _names(kind: str) -> list[str]:
    try:
        return os.listdir(_home) if kind == "made" else list(sys.modules)
    except OSError:
        return []


def _set_reports(kinds: list[str]) -> None:
    global _home
    _home = _home or os.getcwd()
    for kind in kinds:
        _known.setdefault(kind, set(_names(kind)))


def _set_variables(names: list[str]) -> None:
    _variables.clear()
    _variables.update({name: os.environ.get(name) for name in names})
    setattr(type(os.environ), "__getitem__", _read_variable)  # noqa: B010


def _read_variable(self: Any, name: Any) -> Any:
    if name in _variables:
        frame = sys._getframe(1)
        while frame.f_code.co_name in ("get", "getenv", "__contains__") and not is_programs(frame):
            frame = frame.f_back or sys._getframe()
        value = self._data.get(os.fsencode(name))
        # The program may have set it since.
        if is_programs(frame) and (value and os.fsdecode(value)) == _variables[name]:
            lack("variable", name)
    return _get_variable(self, name)


def _set_built_ins(names: list[str]) -> None:
    vars(builtins).update(_built_ins)
    _built_ins.clear()
    for name in names:
        if callable(function := vars(builtins).get(name)):
            _built_ins[name] = function
            vars(builtins)[name] = _Watched(name, function)


class _Watched:
    def __init__(self, name: str, function: Any) -> None:
        self.name, self.function = name, function

    def __call__(self, /, *args: object, **kwargs: object) -> Any:
        caller = sys._getframe(1)
        # It may have been passed to a built-in, as `key=` is, and that has no frame.
        if is_programs(caller):
            lack("built_in", self.name)
        return self.function(*args, **kwargs)


def _set_banned(names: list[str]) -> None:
    modules: dict[str, Any] = sys.modules
    for name, module in _modules.items():
        modules.pop(name, None)
        modules.update({name: module} if module else {})
    _modules.clear()
    for name in names:
        _modules[name], modules[name] = modules.get(name), None


def _set_warnings(filters: list[list[Any]]) -> None:
    warnings: Any = __import__("warnings")
    own = [it for it in warnings.filters if not any(it is given for given in _filters)]
    warnings.resetwarnings()
    for action, message, source, name, module, line in filters:
        if category := getattr(sys.modules.get(source), name, None):
            warnings.filterwarnings(action, message, category, module, line, append=True)
    _filters[:] = warnings.filters
    warnings.filters += own


def _set_decimal(settings: list[Any]) -> None:
    context = __import__("decimal").getcontext()
    context.prec, context.rounding, context.Emin, context.Emax, traps = settings
    for signal in context.traps:
        context.traps[signal] = signal.__name__ in traps


_SETTERS: dict[str, Any] = {
    "reports": _set_reports,
    "recursion": sys.setrecursionlimit,
    "variables": _set_variables,
    "built_ins": _set_built_ins,
    "banned": _set_banned,
    "warnings": _set_warnings,
    "decimal": _set_decimal,
    "numpy": lambda modes: when_imported("numpy", lambda it: it.seterr(**modes)),
}
