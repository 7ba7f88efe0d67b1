"""Tells the evaluator's own code from a library's and from ours."""

from __future__ import annotations

import os
import re
from types import CodeType

TYPE_CHECKING = False  # Importing `typing` would cost every run milliseconds.
if TYPE_CHECKING:
    from collections.abc import Collection
    from types import FrameType

_NOT_OWN = re.compile(r"^<frozen|^/(broker|helper)-code/|/lib(64)?/python3|/(site|dist)-packages/")

# The code of each of the evaluator's own files that has run in this process.
own_code: list[CodeType] = []


def is_own(frame: FrameType) -> bool:
    return is_own_file(frame.f_code.co_filename)


def is_own_file(path: str) -> bool:
    return not _NOT_OWN.search(path)


def package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def caller(frame: FrameType | None, through: Collection[str]) -> FrameType | None:
    """The nearest frame that is in none of these libraries."""
    while frame is not None and package(frame) in through and not is_own(frame):
        frame = frame.f_back
    return frame


def inner(code: CodeType) -> list[CodeType]:
    return [it for it in code.co_consts if type(it) is CodeType]


def names(code: CodeType) -> set[str]:
    """Its global variables, attributes and imports."""
    return set(code.co_names).union(*map(names, inner(code)))


def literals(code: CodeType) -> list[str]:
    values: list[object] = [code]
    for it in values:
        if type(it) is CodeType:
            values += it.co_consts
        elif type(it) is tuple or type(it) is frozenset:
            values += it
    return [it for it in values if type(it) is str]


def is_writable(path: str) -> bool:
    """Whether the file is in scratch space, whatever its mode says."""
    try:
        return not os.statvfs(path).f_flag & os.ST_RDONLY
    except (OSError, ValueError):
        return False
