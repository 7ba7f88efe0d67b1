"""What a call would share with the evaluator in one process: seeds, standard streams and files."""

from __future__ import annotations

import builtins
import io
import os
import sys

import wrap_settings
from parlatory_attachments import attach, content
from worker import flush_output
from wrap_imports import when_imported

TYPE_CHECKING = False  # Importing `typing` would cost every run milliseconds.
if TYPE_CHECKING:
    from typing import Any

_SEEDERS = {"random": "seed", "numpy.random": "seed", "torch": "manual_seed"}
# Each of these is looked at after every call.
_MAX_WATCHED = 64

_BUILT_INS = {name: getattr(builtins, name) for name in ("input", "print")}
# The streams that the evaluator has patched: what each was before, and the bytes it has collected.
_captured: dict[str, tuple[object, io.BytesIO, io.TextIOWrapper]] = {}
# The paths that the evaluator has passed, oldest first.
passed: dict[str, None] = {}
# The warnings and the log records that the evaluator is to hear.
relayed: list[object] = []


def enter(request: dict[str, Any]) -> None:
    wrap_settings.apply(request.get("state", {}))
    for module, seed in request.get("seeds", {}).items():
        when_imported(module, lambda it, seed=seed: getattr(it, _SEEDERS[it.__name__])(seed))  # type: ignore[misc]
    if "streams" in request:
        _patch_streams(request["streams"])
    for path, kind, data in request.get("files", ()):
        _watch(path, kind, data)


def leave() -> dict[str, object]:
    flush_output()
    report = wrap_settings.report(passed)
    if not passed and not _captured and not relayed:
        return report
    existing = [path for path in list(passed) if os.access(path, os.F_OK)]
    files = [[path, *file] for path in existing for file in _written(path)]
    return {**report, **printed(), **({"files": files} if files else {})}


def printed() -> dict[str, object]:
    taken = {}
    for name, (_, buffer, _) in _captured.items():
        if data := buffer.getvalue():
            taken[name] = attach(data)
            buffer.seek(0)
            buffer.truncate()
    members: dict[str, object] = {"printed": taken} if taken else {}
    if count := len(relayed):
        members["relayed"] = relayed[:count]
        del relayed[:count]
    return members


class _Unclosed(io.BytesIO):
    def close(self) -> None:
        """A program may wrap its stream anew, and drop the wrapper."""


class _Lines(io.RawIOBase):
    """Reads from a function of the evaluator's, which gives a line at a time."""

    def __init__(self, readline: Any) -> None:
        self.source, self.rest = readline, b""

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self.rest = self.rest or self.source()
        count = min(len(buffer), len(self.rest))
        buffer[:count], self.rest = self.rest[:count], self.rest[count:]
        return count


def _patch_streams(changes: dict[str, Any]) -> None:
    """Has a member for each thing that has been patched or restored since the last call."""
    from wrap_adapter import codec

    for name, form in changes.items():
        value = codec.decode(form)
        if name in _BUILT_INS:
            setattr(builtins, name, value or _BUILT_INS[name])
        elif name == "stdin" and value is None:
            sys.stdin = sys.__stdin__
        elif name == "stdin":
            raw = io.BytesIO(value) if type(value) is bytes else io.BufferedReader(_Lines(value))
            sys.stdin = io.TextIOWrapper(raw, "utf-8", "surrogateescape", "\n")
        elif value:
            buffer = _Unclosed()
            stream = io.TextIOWrapper(buffer, "utf-8", "surrogateescape", write_through=True)
            _captured[name] = getattr(sys, name), buffer, stream
            setattr(sys, name, stream)
        else:
            setattr(sys, name, _captured.pop(name)[0])


def _watch(path: str, kind: str, data: object) -> None:
    passed.pop(path, None)
    passed[path] = None
    if len(passed) > _MAX_WATCHED:
        del passed[next(iter(passed))]
    os.makedirs(path if kind == "directory" else os.path.dirname(path) or ".", exist_ok=True)
    if kind == "file" and not os.path.islink(path):
        if data is not None:
            with open(path, "wb") as file:
                file.write(content(data))
            os.utime(path, (0, 0))
        elif os.path.isfile(path):
            os.unlink(path)


def _written(path: str) -> list[tuple[str, object]]:
    """The files at or beneath `path` that the evaluator lacks. One that it has is dated 1970."""
    beneath = (os.path.join(top, name) for top, _, names in os.walk(path) for name in names)
    found: list[tuple[str, object]] = []
    for it in sorted(beneath) if os.path.isdir(path) else [path]:
        if os.path.isfile(it) and not os.path.islink(it) and os.path.getmtime(it):
            os.utime(it, (0, 0))
            with open(it, "rb") as file:
                found.append((os.path.relpath(it, path), attach(file.read())))
    return found
