"""Stops the evaluator from running text, or unpickling bytes, that the program may have chosen.

Rewritten text cannot be recognised. So once the program has returned any, all that is run must be a
formula, apart from the pieces that come from the evaluator's own files. The text is not moved to
the program's jail: a program could then compute the evaluator's own expression by repeating it.
"""

from __future__ import annotations

import os
import sys
from _thread import _local  # type: ignore[attr-defined,unused-ignore]
from io import BytesIO, FileIO

import wrap_frames as frames
import wrap_notes as notes
from wrap_imports import when_imported

TYPE_CHECKING = False  # Importing `typing` would cost every run milliseconds.
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any

# These evaluate the text that they are given. Other libraries run only text of their own making.
_EVALUATORS = ("sympy.parsing.sympy_parser", "sympy.utilities.lambdify")
_MAX_FILES, _MAX_BYTES = 1000, 64 << 20

# The files that the evaluator's own code has opened, and the content of the user's among them.
_opened: dict[str, bytes | None] = {}
_read_names: set[str] = set()
_here = _local()


def install() -> None:
    when_imported("pickle", _patch_pickle)


def notice(data: bytes) -> None:
    """The program has returned these bytes."""
    if not getattr(_here, "is_expected", False):
        notes.mark("returned")
        if data[-1:] == b"." and _names_a_callable(data):
            notes.mark("pickle")


def expect(is_expected: bool) -> None:
    """Whether the bytes that this thread gets next are ours, and never the evaluator's."""
    _here.is_expected = is_expected


def is_checked(frame: FrameType) -> bool:
    """Whether text that this frame runs may be the program's."""
    is_evaluator = frames.is_own(frame) or frame.f_globals.get("__name__") in _EVALUATORS
    return is_evaluator and notes.is_marked("returned")


def may_be_unpickling() -> bool:
    return getattr(_here, "is_doubtful", False) or notes.is_marked("pickle")


def logged(path: str) -> None:
    """The program's text is about to go to this file."""
    notes.add("logged", name := os.path.basename(path))
    if name in _read_names:
        notes.mark("returned")


def reads(path: str) -> None:
    """Only the last name counts, since a directory may have several."""
    _read_names.add(name := os.path.basename(path))
    if notes.is_marked("logged") and notes.holds("logged", name):
        notes.mark("returned")


def opened(path: str) -> None:
    if len(_opened) < _MAX_FILES:
        _opened.setdefault(path, None)


def is_in_data(piece: bytes) -> bool:
    """Whether one of the user's files that the evaluator has read holds it."""
    for path, content in list(_opened.items()):
        if content is None:
            content = _opened[path] = _content(path)
        if piece in content:
            return True
    return False


def _content(path: str) -> bytes:
    is_copy = any(f"{path}/".startswith(f"{it}/") for it in notes.SETTINGS["copied"])
    is_users = not frames.is_writable(path) or (is_copy and path not in notes.lines("wrote"))
    if not is_users or not os.path.isfile(path) or path == notes.SETTINGS["stand_in"]:
        return b""
    with FileIO(path) as file:
        return file.read(_MAX_BYTES)


def _names_a_callable(data: bytes) -> bool:
    try:
        opcodes = __import__("pickletools").genops(data)
        return any(it.name in ("GLOBAL", "STACK_GLOBAL", "INST") for it, _, _ in opcodes)
    except ValueError:
        return False


def _patch_pickle(pickle: Any) -> None:
    for name in ("dump", "dumps", "loads"):
        setattr(pickle, name, _Pickling(getattr(pickle, name)))


def _digest(data: bytes) -> str:
    return str(__import__("_blake2").blake2s(data, digest_size=12).hexdigest())


class _Pickling:
    """Notes what the evaluator pickles, so that any of its processes may unpickle that."""

    __module__ = "pickle"

    def __init__(self, function: Any) -> None:
        self.__wrapped__, self.__name__ = function, function.__name__

    def __reduce__(self) -> Any:
        return self.__name__

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not frames.is_own(sys._getframe(1)):
            return self.__wrapped__(*args, **kwargs)
        if self.__name__ == "dumps":
            notes.add("pickled", _digest(data := self.__wrapped__(*args, **kwargs)))
            return data
        if self.__name__ == "dump" and len(args) > 1:
            self.__wrapped__(args[0], buffer := BytesIO(), *args[2:], **kwargs)
            notes.add("pickled", _digest(data := buffer.getvalue()))
            args[1].write(data)
            return None
        if self.__name__ == "loads" and args and notes.is_marked("returned"):
            is_own = notes.holds("pickled", _digest(data := bytes(args[0])))
            _here.is_doubtful = not is_own and not is_in_data(data)
        try:
            return self.__wrapped__(*args, **kwargs)
        finally:
            _here.is_doubtful = False
