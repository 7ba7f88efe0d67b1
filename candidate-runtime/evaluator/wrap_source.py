"""Gives an evaluator that reads the program its real text.

The file on disk stays the stand-in, so whatever this module misses runs none of the program here.
Once the text has been read, `wrap_compiling` and `wrap_subprocess` keep it from running here.
"""

from __future__ import annotations

import builtins
import io
import os
import sys
from importlib.machinery import SourceFileLoader

import wrap_frames as frames
import wrap_missing
import wrap_notes as notes
from wrap_imports import replace_in_os, when_imported

TYPE_CHECKING = False  # Importing `typing` would cost every run milliseconds.
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any

# These open a module's file to run it, or to quote a line in a message.
_LOADERS = ("get_code", "_get_code_from_file", "_read_directory", "_code_for_loader")
_QUOTERS = ("traceback", "warnings", "_py_warnings", "logging", "asyncio")

real_open, _stat, _get_data = io.open, os.stat, SourceFileLoader.get_data
_scandir = os.scandir
# Until the run begins, these match no file.
STAND_IN = "\0"
_identity = _folder = os.stat_result((0,) * 10)


def _find_stand_in() -> None:
    global STAND_IN, _identity, _folder
    STAND_IN = notes.SETTINGS["stand_in"]
    _identity, _folder = _stat(STAND_IN), _stat(os.path.dirname(STAND_IN))


notes.when_running(_find_stand_in)


def text() -> bytes:
    with real_open(notes.SOURCE, "rb") as file:
        return file.read()


def is_stand_in(path: Any) -> bool:
    try:
        return type(path) is not int and os.path.samestat(_stat(path), _identity)
    except (OSError, ValueError, TypeError):
        return False


def install() -> None:
    builtins.open = io.open = _Opener(real_open)
    replace_in_os("open", _Opener(os.open))
    replace_in_os("stat", _Stat())
    replace_in_os("lstat", _LinkStat())
    replace_in_os("scandir", _Scanner())
    setattr(SourceFileLoader, "get_data", _read_for_loader)  # noqa: B010
    when_imported("tokenize", lambda it: setattr(it, "_builtin_open", io.open))
    when_imported("inspect", _patch_inspect)
    when_imported("pathlib", _patch_pathlib)


def audit_open(path: Any) -> None:
    """Only a loader may get the stand-in's text."""
    if not is_stand_in(path):
        return
    frame: FrameType | None = sys._getframe(2)
    for _ in range(4):
        if frame is None or frame.f_code.co_name in _LOADERS:
            return
        frame = frame.f_back
    why = "the evaluator reads the program in a way that would give it the stand-in's text"
    notes.fail("stop", f"{why}; use open()", OSError)


class _Opener:
    """Not a function, so that a class can have it as an attribute."""

    def __init__(self, function: Any) -> None:
        self.__wrapped__, self.__name__ = function, function.__name__

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        key = "file" if "file" in kwargs else "path"
        if not is_stand_in(args[0] if args else kwargs.get(key)):
            return self.__wrapped__(*args, **kwargs)
        reader = frames.caller(sys._getframe(1), ("tokenize", "linecache"))
        if reader is not None and frames.package(reader) in _QUOTERS:
            raise FileNotFoundError("a message does not quote the stand-in")
        notes.mark("text")
        if args:
            return self.__wrapped__(notes.SOURCE, *args[1:], **kwargs)
        return self.__wrapped__(**{**kwargs, key: notes.SOURCE})


class _Stat:
    __name__ = "stat"

    def __call__(self, path: Any, **options: Any) -> os.stat_result:
        try:
            found = _stat(path, **options)
        except FileNotFoundError:
            if options.get("dir_fd") is None:
                wrap_missing.file(path, sys._getframe(1))
            raise
        return _stat(notes.SOURCE) if os.path.samestat(found, _identity) else found


class _LinkStat:
    __name__ = "lstat"

    def __call__(self, path: Any, **options: Any) -> os.stat_result:
        found = _stat(path, follow_symlinks=False, **options)
        return _stat(notes.SOURCE) if os.path.samestat(found, _identity) else found


class _Scanner:
    """An entry has its own way to `stat`."""

    __name__ = "scandir"

    def __call__(self, path: Any = None) -> Any:
        entries = _scandir(path)
        return _Entries(entries) if os.path.samestat(_stat(path or "."), _folder) else entries


class _Entries:
    def __init__(self, entries: Any) -> None:
        self.entries, self.close = entries, entries.close

    def __iter__(self) -> _Entries:
        return self

    __enter__ = __iter__

    def __exit__(self, *_: object) -> None:
        self.close()

    def __next__(self) -> Any:
        entry = next(self.entries)
        return _Entry(entry) if os.fsdecode(entry.name) == os.path.basename(STAND_IN) else entry


class _Entry:
    def __init__(self, entry: Any) -> None:
        self.entry = entry

    def __getattr__(self, name: str) -> Any:
        return getattr(self.entry, name)

    def __fspath__(self) -> Any:
        return self.entry.path

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return _stat(notes.SOURCE)


def _read_for_loader(loader: SourceFileLoader, path: str) -> bytes:
    if sys._getframe(1).f_code.co_name not in _LOADERS and is_stand_in(path):
        notes.mark("text")
        return text()
    return _get_data(loader, path)


def _patch_pathlib(pathlib: Any) -> None:
    """Python 3.10 keeps the functions that it found at its import."""
    if accessor := getattr(pathlib, "_NormalAccessor", None):
        accessor.open, accessor.stat = io.open, os.stat


def _patch_inspect(inspect: Any) -> None:
    ordinary = inspect.getsourcelines

    def getsourcelines(value: Any) -> tuple[list[str], int]:
        if not hasattr(type(value), "__session__"):
            return ordinary(value)  # type: ignore[no-any-return]
        # The program says only where to look, as it could natively.
        start, count = map(int, value.__session__.ask("lines", value))
        with __import__("tokenize").open(STAND_IN) as file:
            return file.readlines()[max(start - 1, 0) :][:count], start

    inspect.getsourcelines = getsourcelines
