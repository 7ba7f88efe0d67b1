"""Reports the program's use of what it would have had in the evaluator's process, and has not here.

A report only stops the evaluation, so a program that forges one gains nothing. A script imports
this module too, so it imports little.
"""

from __future__ import annotations

import builtins
import io
import os
import sys

from wrap_imports import replace_in_os

TYPE_CHECKING = False  # Importing `typing` would cost every run milliseconds.
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any

_MAX_DUE = 200

# For the next reply: each is what was lacked, and its name.
due: list[list[str]] = []
# The directories of the program's own files, and its first working directory.
_own: tuple[str, ...] = ()
_home = ""
# Where a script leaves its reports.
_log = -1
# The variables that the evaluator has set, with the value that each had here.
_variables: dict[str, str | None] = {}
_get_variable: Any = type(os.environ).__getitem__


def lack(what: str, name: str = "") -> None:
    # There is always room for the first of a kind.
    has_room = len(due) < _MAX_DUE or all(it[0] != what for it in due)
    if has_room and [what, name] not in due:
        due.append([what, name])
        if _log >= 0:
            os.write(_log, os.fsencode(f"{what}\0{name}\0"))


def is_programs(frame: FrameType) -> bool:
    path = frame.f_code.co_filename
    return path == "<string>" or path.startswith(_own)


def is_for_program(frame: FrameType | None) -> bool:
    """Whether the program runs this frame, or a library does for it. An import does not count."""
    while frame is not None and not is_programs(frame):
        if frame.f_code.co_filename.startswith(("<frozen importlib", "/broker-code/", "/helper-")):
            return False
        frame = frame.f_back
    return frame is not None


def start(own: list[str], home: str) -> None:
    """From now on, each file that the program seeks in vain is reported, and each listing."""
    global _own, _home
    if _own:
        return
    _own, _home = tuple(f"{it}/" for it in own), home
    builtins.open = io.open = _Seeker(io.open)
    for name in ("open", "stat", "lstat", "access", "listdir", "scandir"):
        replace_in_os(name, _Seeker(getattr(os, name)))


def start_script(own: list[str], home: str, variables: list[str], log: str) -> None:
    global _log
    _log = os.open(log, os.O_WRONLY | os.O_APPEND)
    start(own, home)
    set_variables(variables)


class _Seeker:
    """Not a function, so that a class can have it as an attribute."""

    def __init__(self, function: Any) -> None:
        self.__wrapped__, self.__name__ = function, function.__name__
        self.__module__ = "io" if function is io.open else "os"

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        try:
            result = self.__wrapped__(*args, **kwargs)
        except FileNotFoundError as error:
            _sought("file", error.filename, kwargs)
            raise
        if result is False:
            _sought("file", args[0] if args else kwargs.get("path"), kwargs)
        elif self.__name__ in ("listdir", "scandir"):
            _sought("listing", (args[0] if args else kwargs.get("path")) or ".", kwargs)
        return result

    def __reduce__(self) -> Any:
        return self.__name__


def _sought(what: str, path: Any, options: dict[str, Any]) -> None:
    if not isinstance(path, str | bytes | os.PathLike) or options.get("dir_fd") is not None:
        return
    if is_for_program(sys._getframe(2)):
        path = os.path.abspath(os.fsdecode(path))
        if f"{path}/".startswith(f"{_home}/"):
            lack(what, f".{path[len(_home) :]}")
        elif what == "file" or f"{path}/".startswith("/tmp/"):
            lack(what, path)


def set_variables(names: list[str]) -> None:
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
