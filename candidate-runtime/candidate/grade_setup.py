"""Puts in place, for one call, what `grade_context.py` has found that a test has set up."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import reduce
from importlib import import_module
from itertools import repeat
from pathlib import Path
from typing import Any

import wrap_context
from wrap_codec import Codec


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


@contextmanager
def entered(context: dict[str, Any], codec: Codec, report: dict[str, object]) -> Iterator[None]:
    wrap_context.enter(context)
    for module, setter, state in codec.decode(context["generators"]):
        getattr(import_module(module), setter)(state)
    for name, value in context["variables"].items():
        os.environ.pop(name, None) if value is None else os.environ.update({name: value})
    calls: list[object] = []
    before = _files()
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
        for path, _ in _files() - before:
            os.utime(path)
        given = [path for path, _, data in context["files"] if data is not None]
        report["context"] = {
            **wrap_context.leave(),
            "mocked": codec.encode(calls),
            "removed": [path for path in given if not os.path.lexists(path)],
            "directories": list(filter(os.path.isdir, wrap_context.passed)),
        }
