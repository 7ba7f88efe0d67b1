"""Puts in place, for one call, what `grade_context.py` has found that a test has set up."""

from __future__ import annotations

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import reduce
from importlib import import_module
from itertools import count, repeat
from pathlib import Path
from typing import Any

import wrap_context
from parlatory_attachments import attach
from wrap_codec import Codec

_MAX_RETURNED = 64


class _Mock:
    """Not a function, since a mock in a class gets no `self`."""

    def __init__(self, place: str, values: Iterator[object], calls: list[object]) -> None:
        self.place, self.values, self.calls = place, values, calls

    def __call__(self, /, *arguments: object, **keywords: object) -> object:
        self.calls.append((self.place, arguments, keywords))
        return next(self.values)


def _files() -> set[tuple[Path, int]]:
    """Those at or beneath a path that the test has passed, with their inodes."""
    paths = (it for top in map(Path, wrap_context.passed) for it in (top, *top.rglob("*")))
    return {(it, it.stat().st_ino) for it in paths if it.is_file()}


def _directories() -> set[tuple[str, str]]:
    """Each with the path that the test has passed, and relative to that."""
    tops = wrap_context.passed
    return {(top, os.path.relpath(it, top)) for top in tops for it, _, _ in os.walk(top)}


def returned(result: Any) -> list[tuple[str, object]]:
    """The files that a result names, and that the test lacks. One that it has is dated 1970."""
    found: list[tuple[str, object]] = []
    for it in result[:_MAX_RETURNED] if type(result) in (list, tuple) else [result]:
        if isinstance(it, str | Path) and os.path.isfile(it) and os.access(it, os.W_OK):
            if os.path.getmtime(it) and not os.path.realpath(it).startswith(("/proc/", "/dev/")):
                found.append((str(it), attach(Path(it).read_bytes())))
    return found


@contextmanager
def entered(context: dict[str, Any], codec: Codec, report: dict[str, object]) -> Iterator[None]:
    for path, kind, _ in context["files"]:
        # The test has removed this directory.
        if kind == "file" and os.path.isdir(path):
            shutil.rmtree(path, ignore_errors=True)
    wrap_context.enter(context)
    for module, setter, state in codec.decode(context["generators"]):
        getattr(import_module(module), setter)(state)
    for name, value in context["variables"].items():
        os.environ.pop(name, None) if value is None else os.environ.update({name: value})
    calls: list[object] = []
    before, directories = _files(), _directories()
    # Between calls, the files that the test has are dated 1970, which a ZIP archive cannot store.
    dates = dict(
        zip((it for it, _ in before if not it.stat().st_mtime), count(time.time_ns() - 10**9))
    )
    for path, date in dates.items():
        os.utime(path, ns=(date, date))
    try:
        with ExitStack() as undo:
            for place, kind, value in codec.decode(context["patches"]):
                module, _, path = place.partition(":")
                *owners, name = path.split(".")
                owner = reduce(getattr, owners, import_module(module))
                if kind != "value":
                    value = _Mock(place, iter(value) if kind == "each" else repeat(value), calls)
                undo.callback(setattr, owner, name, vars(owner)[name])
                setattr(owner, name, value)
            yield
    finally:
        # A file counts as written by its time, which renaming does not change.
        for path, inode in _files():
            if (path, inode) not in before:
                os.utime(path)
            elif path.stat().st_mtime_ns == dates.get(path):
                os.utime(path, (0, 0))
        given = [
            it for it, kind, data in context["files"] if data is not None or kind == "directory"
        ]
        report["context"] = {
            **wrap_context.leave(),
            "mocked": codec.encode(calls),
            "removed": [path for path in given if not os.path.lexists(path)],
            "directories": sorted(_directories() - directories),
        }
        for path, kind, _ in context["files"]:
            if kind == "guess" and not os.path.lexists(path):
                wrap_context.passed.pop(path, None)
