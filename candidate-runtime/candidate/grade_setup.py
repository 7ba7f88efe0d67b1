"""Puts in place, for one call, what `grade_context.py` has found that a test has set up."""

from __future__ import annotations

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import reduce
from importlib import import_module
from itertools import count, repeat
from pathlib import Path
from typing import Any

import wrap_context
from parlatory_attachments import attach
from wrap_codec import Codec

# More than this, outside the paths that a call was passed, is taken for its own temporary files.
_MAX_ENTRIES, _MAX_BYTES = 1000, 16 << 20
_HOME = os.getcwd()


class _Mock:
    """Not a function, since a mock in a class gets no `self`."""

    def __init__(self, place: str, values: Iterator[object], calls: list[object]) -> None:
        self.place, self.values, self.calls = place, values, calls

    def __call__(self, /, *arguments: object, **keywords: object) -> object:
        self.calls.append((self.place, arguments, keywords))
        return next(self.values)


def _existing() -> list[str]:
    """Much of what a test passes only looks like a path, and a search costs the sample time."""
    return [it for it in wrap_context.passed if os.access(it, os.F_OK)]


def _files(tops: list[str]) -> set[tuple[Path, int]]:
    """Those at or beneath a path that the test has passed, with their inodes."""
    paths = (it for top in map(Path, tops) for it in (top, *top.rglob("*")))
    return {(it, it.stat().st_ino) for it in paths if os.path.isfile(it)}


def _directories(tops: list[str]) -> set[tuple[str, str]]:
    """Each with the path that the test has passed, and relative to that."""
    return {(top, os.path.relpath(it, top)) for top in tops for it, _, _ in os.walk(top)}


def _entries() -> dict[str, tuple[int, int] | None]:
    """Each directory in scratch space, and each file with its time and size."""
    found: dict[str, tuple[int, int] | None] = {}
    tops = [_HOME, "/tmp"]
    for top in tops:
        with suppress(OSError), os.scandir(top) as entries:
            for it in entries:
                if it.name[0] == "." and top in tops[:2] or len(found) > 10 * _MAX_ENTRIES:
                    continue
                name = it.path.removeprefix(f"{_HOME}/")
                if it.is_dir(follow_symlinks=False):
                    found[name] = None
                    tops.append(it.path)
                elif it.is_file(follow_symlinks=False):
                    found[name] = it.stat().st_mtime_ns, it.stat().st_size
    return found


def _elsewhere(before: dict[str, tuple[int, int] | None]) -> dict[str, object]:
    """What the call has made and removed. A file that the test already has is dated 1970."""
    now = _entries()
    made = {name: it for name, it in now.items() - before.items() if it is None or it[0]}
    if len(made) > _MAX_ENTRIES or sum(it[1] for it in made.values() if it) > _MAX_BYTES:
        made = {}
    files = []
    for name in sorted(made):
        with suppress(OSError):
            files.append((name, made[name] and attach(Path(_HOME, name).read_bytes())))
    return {"written": files, "gone": sorted(before.keys() - now.keys())}


def _remove(path: Path) -> None:
    with suppress(OSError):
        shutil.rmtree(path) if path.is_dir() else path.unlink()


@contextmanager
def entered(context: dict[str, Any], codec: Codec, report: dict[str, object]) -> Iterator[None]:
    for name in context["gone"]:
        _remove(Path(_HOME, name))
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
    before, directories = _files(tops := _existing()), _directories(tops)
    # Between calls, the files that the test has are dated 1970, which a ZIP archive cannot store.
    dates = dict(
        zip((it for it, _ in before if not it.stat().st_mtime), count(time.time_ns() - 10**9))
    )
    for path, date in dates.items():
        os.utime(path, ns=(date, date))
    entries = _entries() if context["uses_files"] else None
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
        for path, inode in _files(tops := _existing()):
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
            "directories": sorted(_directories(tops) - directories),
            **({} if entries is None else _elsewhere(entries)),
        }
