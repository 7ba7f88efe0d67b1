"""Decides whose failure an evaluator's uncaught exception is. The proxy runs this as it dies."""

from __future__ import annotations

import dis
import linecache
import re
from collections.abc import Iterator
from types import CodeType, TracebackType

# What a value of the wrong type, size or keys raises where it is used.
_SHAPE_ERRORS = (TypeError, LookupError, AttributeError, ValueError)
_MAX_PARTS = 100_000


def is_candidates(error: BaseException, reply: object, callers: list[tuple[CodeType, int]]) -> bool:
    """`reply` is the last one, and `callers` are the lines that asked for it, if it came."""
    if _is_fault(error):
        return True
    steps = list(_steps(error.__traceback__))
    if not steps:
        return False
    last = steps[-1]
    if dis.opname[last.tb_frame.f_code.co_code[last.tb_lasti]] == "RAISE_VARARGS":
        if _is_fault(error.__context__):
            return True
    own = [step for step in steps if not _is_library(step.tb_frame.f_code.co_filename)]
    if not own or not callers or not isinstance(error, _SHAPE_ERRORS):
        return False
    return _uses(own[-1], reply, callers)


def _is_fault(error: BaseException | None) -> bool:
    seen = set()
    while error is not None and id(error) not in seen:
        if getattr(error, "is_candidate_fault", False):
            return True
        seen.add(id(error))
        error = error.__cause__
    return False


def _steps(step: TracebackType | None) -> Iterator[TracebackType]:
    while step is not None:
        yield step
        step = step.tb_next


def _is_library(path: str) -> bool:
    return (
        path.startswith("<")
        or re.search(r"/lib(64)?/python3|/(site|dist)-packages/", path) is not None
    )


def _uses(step: TracebackType, reply: object, callers: list[tuple[CodeType, int]]) -> bool:
    """Whether the line made the call, or names a variable that holds the reply or a part of it."""
    frame, line = step.tb_frame, step.tb_lineno
    if (frame.f_code, line) in callers:
        return True
    variables = {**frame.f_globals, **frame.f_locals}
    names = re.findall(
        r"(?<![.\w\"'])[^\W\d]\w*", linecache.getline(frame.f_code.co_filename, line)
    )
    named = {id(variables[name]) for name in names if name in variables}
    parts = [reply]
    for part in parts:
        # Python has one object for each small value, so only a whole reply is known by one.
        if id(part) in named and (part is reply or isinstance(part, list | dict)):
            return True
        if isinstance(part, list | dict) and len(parts) < _MAX_PARTS:
            parts.extend(part.values() if isinstance(part, dict) else part)
    return False
