"""A resident `parlatory serve`, and the requests that it has not answered yet."""

from __future__ import annotations

import collections
import contextlib
import itertools
import json
import os
import queue
import socket
import subprocess
import threading
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import Future, InvalidStateError
from dataclasses import dataclass
from typing import Any

from ._command import Error

_HOST_FAILED = 4


@dataclass
class _Pending:
    line: bytes
    future: Future[Any]
    read: Callable[[Any], Any]
    was_resent: bool = False


class Child:
    """Starts the process again when it has died, and anew in a fork of the caller."""

    def __init__(self, command: list[str], capacity: int) -> None:
        self._command, self._capacity = command, capacity
        self._is_closed = False
        self._ids = itertools.count()
        self._process: _Process | None = None
        self._forget()
        _children.add(self)
        self._started().wait_until_ready()

    def _forget(self) -> None:
        """After a fork, the process and the requests are the parent's."""
        if self._process:
            self._process.abandon()
        self._process = None
        self._lock = threading.RLock()
        self._pending: dict[int, _Pending] = {}
        self.room = threading.Semaphore(self._capacity)

    @property
    def pid(self) -> int | None:
        return self._process.popen.pid if self._process else None

    def send(self, method: str, params: str, read: Callable[[Any], Any]) -> Future[Any]:
        """The caller has taken one place of `room`, which the answer gives back."""
        number = next(self._ids)
        line = f'{{"id":{number},"method":"{method}","params":{params}}}\n'
        pending = _Pending(line.encode(errors="replace"), Future(), read)
        with self._lock:
            try:
                self._started().lines.put(pending.line)
            except BaseException:
                self.room.release()
                raise
            self._pending[number] = pending
        pending.future.add_done_callback(
            lambda it: self._cancel(number) if it.cancelled() else None
        )
        return pending.future

    def close(self) -> None:
        with self._lock:
            self._is_closed, process = True, self._process
        if process:
            process.end()

    def _started(self) -> _Process:
        if self._is_closed:
            raise Error("the pool is closed", 2)
        if self._process is None:
            self._process = _Process(self._command, self._answered, self._ended)
        return self._process

    def _cancel(self, number: int) -> None:
        with self._lock:
            if self._process and number in self._pending:
                self._process.lines.put(b'{"id":%d,"method":"cancel"}\n' % number)

    def _answered(self, answer: dict[str, Any]) -> None:
        with self._lock:
            pending = self._pending.pop(answer["id"], None)
        if pending is None:
            return
        self.room.release()
        # The caller may have cancelled it.
        with contextlib.suppress(InvalidStateError):
            try:
                if error := answer.get("error"):
                    raise Error(error["message"], error["status"])
                pending.future.set_result(pending.read(answer["result"]))
            except Exception as error:
                pending.future.set_exception(error)

    def _ended(self, message: str) -> None:
        """Each request gets one more try, so that a crash costs only the one that caused it."""
        lost = []
        with self._lock:
            self._process = None
            for number, pending in self._pending.items():
                if not (pending.was_resent or pending.future.cancelled()):
                    with contextlib.suppress(Error, OSError):
                        self._started().lines.put(pending.line)
                        pending.was_resent = True
                        continue
                lost.append(number)
        message = "the pool was closed" if self._is_closed else message
        for number in lost:
            self._answered({"id": number, "error": {"message": message, "status": _HOST_FAILED}})


class _Process:
    """Its threads use no buffered file, whose lock a fork would inherit as held."""

    def __init__(
        self,
        command: list[str],
        answered: Callable[[dict[str, Any]], None],
        ended: Callable[[str], None],
    ) -> None:
        (self._socket, far), (self._errors, far_errors) = socket.socketpair(), socket.socketpair()
        for end in (self._socket, far, self._errors, far_errors):
            end.settimeout(None)
        with far, far_errors:
            # Ctrl-C is for the caller, which cancels what it was waiting for.
            self.popen = subprocess.Popen(
                command,
                stdin=far.fileno(),
                stdout=far.fileno(),
                stderr=far_errors.fileno(),
                start_new_session=True,
            )
        self.lines: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._ready: Future[None] = Future()
        self._last_words: collections.deque[str] = collections.deque(maxlen=20)
        self._writer, self._relay = _thread(self._write), _thread(self._relay_errors)
        self._reader = _thread(lambda: self._read(answered, ended))

    def wait_until_ready(self) -> None:
        self._ready.result()

    def end(self) -> None:
        """The end of its input makes it cancel what is left, and exit."""
        self.lines.put(b"")
        if threading.current_thread() not in (self._reader, self._writer, self._relay):
            self._reader.join()

    def abandon(self) -> None:
        self._socket.close()
        self._errors.close()
        self.popen.returncode = 0

    def _write(self) -> None:
        with contextlib.suppress(OSError):
            while line := self.lines.get():
                self._socket.sendall(line, socket.MSG_NOSIGNAL)
            self._socket.shutdown(socket.SHUT_WR)

    def _relay_errors(self) -> None:
        for line in _lines(self._errors):
            self._last_words.append(text := line.decode(errors="replace"))
            if not text.startswith("error: "):
                with contextlib.suppress(OSError):
                    os.write(2, f"parlatory: {text}\n".encode())

    def _read(
        self, answered: Callable[[dict[str, Any]], None], ended: Callable[[str], None]
    ) -> None:
        for answer in map(json.loads, _lines(self._socket)):
            if "ready" in answer:
                self._ready.set_result(None)
            else:
                answered(answer)
        status = self.popen.wait()
        self.lines.put(b"")
        self._writer.join()
        self._relay.join()
        self._socket.close()
        self._errors.close()
        message = "\n".join([*self._last_words, f"parlatory serve ended with status {status}"])
        if not self._ready.done():
            self._ready.set_exception(Error(message, status))
        ended(message)


def _thread(target: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=target, name="parlatory-pool", daemon=True)
    thread.start()
    return thread


def _lines(source: socket.socket) -> Iterator[bytes]:
    parts: list[bytes] = []
    with contextlib.suppress(OSError):
        while chunk := source.recv(1 << 16):
            *ends, rest = chunk.split(b"\n")
            for end in ends:
                yield b"".join([*parts, end])
                parts.clear()
            parts.append(rest)


def _after_fork() -> None:
    for child in list(_children):
        child._forget()


_children: weakref.WeakSet[Child] = weakref.WeakSet()
os.register_at_fork(after_in_child=_after_fork)
