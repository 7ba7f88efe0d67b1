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
# Through these, it is the program itself that looks for a file, or for a module.
_PATH_MODULES = ("os", "genericpath", "pathlib", "glob")
_IMPORT_MODULES = ("importlib", "_frozen_importlib", "_frozen_importlib_external", "wrap_imports")

# For the next reply: each is what was lacked, and its name.
due: list[list[str]] = []
# The directories of the program's own files, and its first working directory.
_own: tuple[str, ...] = ()
_home = ""
# What `sys.path` held before the program ran.
_first_paths: list[str] = []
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


def take() -> list[list[str]]:
    """To test for a directory before making it is no lack, and nor is a library's like test."""
    tests = {"file": os.path.isdir, "library's test": os.path.lexists}
    taken, due[:] = due[:], []
    return [
        ["remade" if what == "file" and os.path.isfile(os.path.join(_home, name)) else what, name]
        for what, name in taken
        if not (what in tests and tests[what](os.path.join(_home, name)))
    ]


def is_programs(frame: FrameType) -> bool:
    path = frame.f_code.co_filename
    return path == "<string>" or is_own_path(path)


def is_own_path(path: str) -> bool:
    return path.startswith(_own)


def is_for_program(frame: FrameType | None) -> bool:
    """Whether the program runs this frame, or a library does for it. An import does not count."""
    while frame is not None and not is_programs(frame):
        if frame.f_code.co_filename.startswith(("<frozen importlib", "/broker-code/", "/helper-")):
            return False
        frame = frame.f_back
    return frame is not None


def start(own: list[str], home: str) -> None:
    """From now on, each file or module that the program seeks in vain is reported, and listings."""
    global _own, _home
    if _own:
        return
    _own, _home = tuple(f"{it}/" for it in own), home
    builtins.open = io.open = _Seeker(io.open)
    for name in ("open", "stat", "lstat", "access", "listdir", "scandir"):
        replace_in_os(name, _Seeker(getattr(os, name)))
    _first_paths[:] = sys.path
    sys.meta_path.append(_LastFinder)


def is_started() -> bool:
    """Only `wrap` asks for reports."""
    return bool(_own)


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
            _sought("test" if "stat" in self.__name__ else "file", error.filename, kwargs)
            raise
        if result is False:
            _sought("test", args[0] if args else kwargs.get("path"), kwargs)
        elif self.__name__ in ("listdir", "scandir"):
            _sought("listing", (args[0] if args else kwargs.get("path")) or ".", kwargs)
        return result

    def __reduce__(self) -> Any:
        return self.__name__


def _sought(what: str, path: Any, options: dict[str, Any]) -> None:
    if not isinstance(path, str | bytes | os.PathLike) or options.get("dir_fd") is not None:
        return
    if not is_for_program(frame := sys._getframe(2)):
        return
    if frame.f_code.co_name in ("realpath", "_joinrealpath"):
        return
    name, between = _name(path), _between(frame, _PATH_MODULES)
    if any(it.f_code.co_name == "resolve" for it in between or ()):
        return
    is_direct = between is not None
    if what != "listing":
        lack("file" if what == "file" or is_direct else "library's test", name)
    elif f"{name}/".startswith(("./", "/tmp/")):
        lack(what, name)
    if what == "listing" and is_direct:
        given = (it.f_locals.get(key) for it in between or () for key in ("pattern", "pathname"))
        pattern = next((it for it in given if type(it) is str), "").removeprefix("**/")
        # The host is told no more than an extension, or a program could search it for names.
        stem, dot, extension = pattern.rpartition(".")
        files = f"{name}/*.{extension}" if dot and extension.isalnum() else f"{name}/*"
        lack("pattern" if stem == "*" and extension.isalnum() else "entries", files)


def _name(path: Any) -> str:
    path = os.path.abspath(os.fsdecode(path))
    return f".{path[len(_home) :]}" if f"{path}/".startswith(f"{_home}/") else str(path)


def _between(frame: FrameType | None, modules: tuple[str, ...]) -> list[FrameType] | None:
    """The frames from this one to the program's, if they are all of these modules."""
    frames = []
    while frame is not None and not is_programs(frame):
        if str(frame.f_globals.get("__name__")).partition(".")[0] not in modules:
            return None
        frames.append(frame)
        frame = frame.f_back
    return frames if frame else None


class _LastFinder:
    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> None:
        if path is None and _between(sys._getframe(1), _IMPORT_MODULES) is not None:
            lack("module", name)
            for entry in sys.path:
                if type(entry) is str and entry not in _first_paths:
                    lack("module", _name(os.path.join(entry, name)))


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
