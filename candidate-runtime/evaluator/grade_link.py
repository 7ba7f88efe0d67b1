"""The grader's connection to the broker, and what it makes of a sample's failures."""

from __future__ import annotations

import _socket
import errno
import json
import os
import reprlib
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any, NoReturn

import parlatory_attachments

# What the classes and functions of a test, and of its prompt, have for `__module__`.
TEST_MODULES = ("__main__", "prompt")

_SOCKET = "/broker/candidate.sock"
_QUOTED = 400
_SHORTAGES = (errno.EAGAIN, errno.ENOMEM, errno.ENFILE, errno.EIO)
_VERDICTS = {
    "timeout": "time_limit",
    "out_of_memory": "memory_limit",
    "oversize_reply": "output_limit",
    "output_limit": "output_limit",
    "wrong_answer": "wrong_answer",
}
_dumps = json.JSONEncoder(allow_nan=False, separators=(",", ":")).encode
_short = reprlib.Repr()
_short.maxlist = _short.maxtuple = _short.maxset = _short.maxdict = 20
_short.maxstring = _short.maxother = _short.maxlong = 200
_short.maxlevel = 3


class ProblemError(BaseException):
    """The problem or its checker is broken, so there is no verdict. No test may catch this."""


class Fault(BaseException):
    """The sample's process is gone. No test may catch this."""

    def __init__(self, kind: str, message: str) -> None:
        self.verdict = verdict_of(kind)
        self.message = "it ran out of time" if kind == "timeout" else message


@dataclass
class Case:
    """How one case went. `notes` may have its `input`, what was `expected` and what it `got`."""

    name: str
    verdict: str = "accepted"
    detail: str = ""
    notes: dict[str, str] = field(default_factory=dict)
    # What a checker awards: points of its own, or a share of the case's.
    points: float | None = None
    share: float = 1.0
    seconds: float = 0.0

    @property
    def passed(self) -> bool:
        return self.verdict == "accepted"


def host_failed(message: str) -> NoReturn:
    """Ends the grader with the status that the supervisor takes for a failure of the host."""
    os.write(2, f"{message}\n".encode(errors="replace"))
    os._exit(os.EX_TEMPFAIL)


def end_if_hosts(error: BaseException) -> None:
    # A sample's exception has no `errno`.
    if isinstance(error, OSError) and error.errno in _SHORTAGES:
        host_failed(str(error))


def verdict_of(kind: str) -> str:
    """For the kind of a fault, or the status of a process that has failed."""
    return _VERDICTS.get(kind, "runtime_error")


def clip(text: str | bytes) -> str:
    start = text[:_QUOTED]
    start = start.encode(errors="replace") if isinstance(start, str) else start
    return start.decode(errors="replace") + "..." * (len(text) > _QUOTED)


def show(value: object) -> str:
    # Printing a long integer takes quadratic time.
    if isinstance(value, int) and value.bit_length() > 10_000:
        return f"an integer of {value.bit_length()} bits"
    return clip(_short.repr(value))


class Link:
    def __init__(self) -> None:
        self._socket = _socket.socket(_socket.AF_UNIX)
        self._socket.connect(_SOCKET)
        self._unread = bytearray()
        self.was_used = False

    def call(
        self, method: str, request: object, seconds: float | None
    ) -> tuple[Any, SimpleNamespace]:
        """The result, and the time that the supervisor measured."""
        self.was_used = True
        params = {"request": request, "measure": True}
        if seconds is not None:
            params["timeout_seconds"] = seconds
        call = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        text, attachments = parlatory_attachments.dumps(_dumps, call)
        line = f'{text[:-1]},"attachments":{list(map(len, attachments))}}}\n'
        self._socket.sendall(b"".join([line.encode(), *attachments]))
        match self._receive():
            case {"result": result} as reply:
                return result, SimpleNamespace(**reply.get("usage", {}))
            case {"error": {"message": message, "data": {"kind": kind}}}:
                raise Fault(kind, message)
            case reply:
                raise ProblemError(f"the broker refused a call: {reply['error']['message']}")

    def _receive(self) -> Any:
        searched = 0
        while (end := self._unread.find(b"\n", searched)) < 0:
            searched = len(self._unread)
            self._fill()
        line, hook = self._take(end + 1), None
        if line.startswith(start := b'{"jsonrpc":"2.0","id":1,"attachments":'):
            lengths = json.loads(line[len(start) : line.index(b"]") + 1])
            hook = parlatory_attachments.object_hook(list(map(self._take, lengths)))
        return json.loads(line, object_hook=hook)

    def _take(self, length: int) -> bytes:
        while len(self._unread) < length:
            self._fill()
        taken = bytes(self._unread[:length])
        del self._unread[:length]
        return taken

    def _fill(self) -> None:
        if not (chunk := self._socket.recv(1 << 16)):
            host_failed("the broker closed its connection")
        self._unread += chunk
