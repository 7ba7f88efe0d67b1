"""Finds what the evaluator has changed in its folder or its working directory, which is lost."""

from __future__ import annotations

import os
import posix
import re
import sys
from contextlib import suppress
from io import FileIO

import wrap_notes as notes
from wrap_notes import SETTINGS

_FOLDER, _START = os.path.dirname(SETTINGS["evaluator"]), SETTINGS["working_directory"]
_COPIES = "/evaluator-copies"
_MAX_NAMED = 10


def names() -> list[str]:
    """As a model may be shown them. The evaluator's log gets the real ones."""
    # That note is written just before the evaluator starts.
    if not notes.is_marked("streams"):
        return []
    since = posix.stat(f"{notes.DIRECTORY}/streams").st_ctime_ns
    changed: set[str] = set()
    for top in {*SETTINGS["writable"]} - {"/tmp"}:
        _visit(top, posix.stat(top), since, changed)
    if not changed:
        return []
    print("not kept:", *sorted(changed), sep="\n  ", file=sys.stderr, flush=True)
    sources = _sources()
    public = sorted({_public_name(it, sources) for it in changed})
    return public[:_MAX_NAMED] + ["other files"] * (len(public) > _MAX_NAMED)


def _visit(directory: str, own: os.stat_result, since: int, changed: set[str]) -> None:
    """A file's clock is coarse, so a recent one may still be as it was copied."""
    with suppress(OSError, RecursionError):
        entries = {it.name: it for it in posix.scandir(directory)}
        if own.st_ctime_ns >= since and (original := _original(directory)):
            changed.update(
                f"{directory}/{it}" for it in posix.listdir(original) if it not in entries
            )
        for entry in entries.values():
            # All that is read-only is a mount.
            if (it := entry.stat(follow_symlinks=False)).st_dev != own.st_dev:
                continue
            if entry.is_dir(follow_symlinks=False) and entry.name != "__pycache__":
                _visit(entry.path, it, since, changed)
            elif it.st_ctime_ns >= since and entry.is_file(follow_symlinks=False):
                if not _is_unchanged(entry.path, it.st_size):
                    changed.add(entry.path)


def _original(path: str) -> str | None:
    original = _COPIES + path[len(_FOLDER) :]
    return original if _is_in(path, _FOLDER) and posix.access(original, os.F_OK) else None


def _is_in(path: str, directory: str) -> bool:
    return f"{path}/".startswith(f"{directory}/")


def _is_unchanged(path: str, size: int) -> bool:
    if (original := _original(path)) is None or posix.stat(original).st_size != size:
        return False
    return _read(original) == _read(path)


def _read(path: str) -> bytes:
    with FileIO(path) as file:
        return file.readall()


def _sources() -> bytes:
    """Of the user's modules at the top of the folder, and not of any that were written there."""
    written = posix.stat(_FOLDER).st_dev
    modules = [it for it in posix.scandir(_FOLDER) if it.name.endswith(".py") and it.is_file()]
    return b"".join(_read(it.path) for it in modules if it.stat().st_dev != written)


def _public_name(path: str, sources: bytes) -> str:
    """A name that was made up during the run could hold test data."""
    place = _START if _is_in(path, _START) else _FOLDER
    parts = [] if place == _START else [place]
    for name in path[len(place) + 1 :].split("/"):
        place += f"/{name}"
        is_literal = re.search(b"[\"'/]%s[\"'/]" % re.escape(os.fsencode(name)), sources)
        if not (is_literal or _original(place) or _is_in(_FOLDER, place)):
            return "/".join([*parts, "*"])
        parts.append(name)
    return "/".join(parts)
