"""Gives the program the streams, `input` and `print` that the evaluator has put in place."""

from __future__ import annotations

import builtins
import io
import os
import sys

import wrap_notes as notes
from parlatory_attachments import content

TYPE_CHECKING = False  # Importing `typing` would cost every run milliseconds.
if TYPE_CHECKING:
    from typing import Any

    from wrap_session import Session

_STREAMS = ("stdin", "stdout", "stderr")


def identity(fd: int) -> str:
    try:
        stat = os.fstat(fd)
    except OSError:
        return ""
    return f"{stat.st_dev}:{stat.st_ino}"


class Streams:
    def __init__(self, session: Session) -> None:
        self.session = session
        # The jail's own streams, and the null device.
        self.ordinary = {"", *(notes.read("streams") or "").split()}
        # What the program was last given for each name.
        self.given: dict[str, object] = dict.fromkeys((*_STREAMS, "input", "print"))

    def changes(self) -> dict[str, object]:
        changes: dict[str, object] = {}
        for fd, name in enumerate(_STREAMS):
            stream = getattr(sys, name)
            if stream is getattr(sys, f"__{name}__") and identity(fd) in self.ordinary:
                stream = None
            if fd:
                self._change(changes, name, stream is not None or None, True)
            elif _is_whole(stream) and (data := _bytes(stream.read())):
                self.given[name], changes[name] = stream, data
            else:
                self._change(changes, name, stream, b"" if _is_whole(stream) else _read_line)
        for name in ("input", "print"):
            function = getattr(builtins, name)
            is_own = getattr(function, "__self__", None) is builtins
            self._change(changes, name, None if is_own else function, function)
        return {name: self.session.codec.encode(it) for name, it in changes.items()}

    def write(self, printed: dict[str, Any]) -> None:
        for name, form in printed.items():
            if name not in _STREAMS[1:]:
                raise ValueError("not a stream")
            if self.given[name] and (stream := getattr(sys, name)) is not None:
                stream.write(str(content(form), "utf-8", "replace"))

    def _change(self, changes: dict[str, object], name: str, now: object, value: object) -> None:
        if now is not self.given[name]:
            self.given[name], changes[name] = now, None if now is None else value


def _is_whole(stream: Any) -> bool:
    """Whether it can be read to its end at once. Any other may answer what the program prints."""
    return isinstance(stream, io.IOBase) and not stream.closed and stream.seekable()


def _bytes(data: str | bytes) -> bytes:
    return data.encode(errors="surrogateescape") if isinstance(data, str) else data


def _read_line() -> bytes:
    sys.stdout.flush()
    return _bytes(sys.stdin.readline())
