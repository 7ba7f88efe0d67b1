"""Lets calls overlap, although the broker passes one at a time.

A call that `overlaps` and is not done within a short wait gets the reply `pending`, and the
evaluator asks again with `wait`. Meanwhile it can make other calls, or give this one up. Each of
the evaluator's threads has a thread here, and each of its processes has a process. A thread of the
first process reads the channel, and passes each request to its `caller`, a process and a thread.

As a script, `python wrap_dispatcher.py LISTENER SETTINGS` is one of the further processes.
"""

from __future__ import annotations

import json
import os
import pickle
import queue
import select
import signal
import socket
import sys
import threading
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import parlatory_attachments as attachments
import wrap_adapter as adapter

if TYPE_CHECKING:
    from wrap_adapter import Message

# How long a call holds the channel: alone, and while another caller has used it recently.
_WAIT_SECONDS, _SHARED_WAIT_SECONDS, _RECENT_SECONDS = 0.05, 0.002, 0.1
_CHANNEL, _BUFFER = 3, 4

# This process's callers by their thread, and the sockets that a fork of it must not keep.
_callers: dict[object, adapter.Caller] = {}
_sockets: set[socket.socket] = set()


class _QueueLink:
    def __init__(self, inbox: Any, outbox: Any) -> None:
        self.inbox, self.send = inbox, outbox.put

    def receive(self, seconds: float | None = None) -> Any:
        return self.inbox.get(timeout=seconds)

    def close(self) -> None:
        self.send(None)


class _SocketLink:
    """Both ends are the program's, so pickle does no harm."""

    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        _sockets.add(connection)

    def send(self, reply: Message) -> None:
        text, attached = attachments.dumps(json.dumps, reply)
        head = pickle.dumps((text, list(map(len, attached))))
        with suppress(ConnectionError):
            for part in (len(head).to_bytes(8, "little") + head, *attached):
                self.connection.sendall(part)

    def receive(self, seconds: float | None = None) -> Any:
        poll = select.poll()
        poll.register(self.connection, select.POLLIN)
        if not poll.poll(None if seconds is None else 1000 * seconds):
            raise queue.Empty
        try:
            text, lengths = pickle.loads(self._read(int.from_bytes(self._read(8), "little")))
            attached = [self._read(length) for length in lengths]
        except ConnectionError:
            return None
        return json.loads(text, object_hook=attachments.object_hook(attached) if attached else None)

    def close(self) -> None:
        _sockets.discard(self.connection)
        self.connection.close()

    def _read(self, length: int) -> bytearray:
        rest = memoryview(data := bytearray(length))
        while rest:
            if not (count := self.connection.recv_into(rest)):
                raise ConnectionError
            rest = rest[count:]
        return data


class _Dispatcher:
    def __init__(self, broker: adapter.BrokerLink) -> None:
        self.broker = broker
        self.links: dict[tuple[str, object], _QueueLink | _SocketLink] = {}
        # The number of each caller's last request. A reply to an earlier one is dropped.
        self.serials: dict[tuple[str, object], int] = {}
        self.last_caller: object = None
        self.shared_until = 0.0
        self.started: dict[str, Any] = {}

    def serve(self, request: Message | None) -> None:
        try:
            while request is not None:
                self.broker.reply(self._answer(request))
                request = self.broker.next_request()
        except BaseException as error:
            adapter.end(error)
        adapter.end(SystemExit())

    def _answer(self, request: Message) -> Message:
        op, caller = request["op"], tuple(request.get("caller", ("", 0)))
        if op == "end":
            self._end(request["process"])
            return {}
        if op == "interrupt":
            self._interrupt(*caller)
            return {}
        if self.last_caller not in (None, caller):
            self.shared_until = time.monotonic() + _RECENT_SECONDS
        self.last_caller = caller
        link = self.links.get(caller) or self._open(*caller)
        if op != "wait":
            self.serials[caller] = self.serials.get(caller, 0) + 1
            link.send({**request, "serial": self.serials[caller]})
        # A replay says which calls were pending, since that depends on time.
        if replayed := request.get("$replayed"):
            return replayed  # type: ignore[no-any-return]
        is_shared = time.monotonic() < self.shared_until
        seconds = _SHARED_WAIT_SECONDS if is_shared else _WAIT_SECONDS
        waits = "overlaps" not in request or "$replayed" in request
        try:
            while reply := link.receive(None if waits else seconds):
                if reply["serial"] == self.serials[caller]:
                    return reply  # type: ignore[no-any-return]
        except queue.Empty:
            return {"pending": is_shared}
        return {"ended": True}

    def _open(self, process: str, thread: object) -> _QueueLink | _SocketLink:
        link: _QueueLink | _SocketLink
        if process:
            link = self._connect(process, {"thread": thread})
        else:
            link, theirs = _queue_links()
            _start_caller(thread, theirs)
        self.links[process, thread] = link
        return link

    def _connect(self, process: str, greeting: Message) -> _SocketLink:
        """An evaluator's process that is a new interpreter gets one too."""
        if not os.path.exists(_address(process)):
            import subprocess

            with _listen(process) as listener:
                fd, settings = listener.fileno(), json.dumps(adapter.settings)
                command = [sys.executable, __file__, str(fd), settings]
                child = subprocess.Popen(command, pass_fds=[fd], start_new_session=True)
            self.started[process] = child
        link = _SocketLink(socket.socket(socket.AF_UNIX))
        with suppress(ConnectionError):
            link.connection.connect(_address(process))
            link.send(greeting)
        return link

    def _interrupt(self, process: str, thread: object) -> None:
        serial = self.serials.get((process, thread), 0)
        if process:
            self._connect(process, {"thread": thread, "interrupt": serial}).close()
        else:
            _interrupt(thread, serial)

    def _end(self, process: str) -> None:
        """The evaluator's process of this name is gone. It may have run the program as a script."""
        if scripts := sys.modules.get("wrap_script"):
            scripts.kill(process)
        for caller in list(self.links):
            if caller[0] == process or str(caller[1]).startswith(f"{process}:"):
                self.links.pop(caller).close()
        with suppress(OSError):
            if child := self.started.pop(process, None):
                os.killpg(child.pid, signal.SIGKILL)
                child.wait()
            else:
                os.killpg(int(os.readlink(_address(process) + ".group")), signal.SIGKILL)
        for suffix in ("", ".group"):
            with suppress(OSError):
                os.unlink(_address(process) + suffix)


def start(broker: adapter.BrokerLink, main: adapter.Caller, request: Message) -> _QueueLink:
    """Takes over the channel, from `request` on. Returns the main thread's link."""
    dispatcher = _Dispatcher(broker)
    dispatcher.links["", 0], theirs = _queue_links()
    _callers[0] = main
    threading.Thread(target=dispatcher.serve, args=[request], daemon=True).start()
    return theirs


def fork(process: str) -> None:
    """The evaluator is about to fork, and its child must find the program as it is now."""
    with _listen(process) as listener:
        if child := os.fork():
            os.waitpid(child, 0)
            os.symlink(str(child), _address(process) + ".group")
            return
        # Its own parent is the jail's init, which reaps it.
        os.setsid()
        if os.fork():
            os._exit(0)
        for inherited in _sockets:
            inherited.close()
        if adapter.settings.pop("has_channel", False):
            for fd in (_CHANNEL, _BUFFER):
                os.dup2(0, fd, inheritable=False)
        _sockets.clear()
        _callers.clear()
        _serve_process(listener, adapter.settings)


def _serve_process(listener: socket.socket, settings: dict[str, Any]) -> None:
    main: queue.SimpleQueue[adapter.Caller] = queue.SimpleQueue()

    def accept() -> None:
        while True:
            link = _SocketLink(listener.accept()[0])
            greeting = link.receive()
            if "interrupt" in greeting:
                _interrupt(greeting["thread"], greeting["interrupt"])
                link.close()
            elif greeting["thread"] == 0:
                main.put(_callers.setdefault(0, adapter.Caller(link)))
            else:
                _start_caller(greeting["thread"], link)

    try:
        _sockets.add(listener)
        adapter.prepare({**settings, "has_channel": False})
        threading.Thread(target=accept, daemon=True).start()
        main.get().serve()
    finally:
        adapter.end(SystemExit())


def _queue_links() -> tuple[_QueueLink, _QueueLink]:
    there: Any = queue.SimpleQueue()
    back: Any = queue.SimpleQueue()
    return _QueueLink(back, there), _QueueLink(there, back)


def _start_caller(thread: object, link: Any) -> None:
    _callers[thread] = adapter.Caller(link)
    threading.Thread(target=_callers[thread].serve, daemon=True).start()


def _interrupt(thread: object, serial: int) -> None:
    if (caller := _callers.get(thread)) is None:
        return
    caller.abandoned = serial
    if not caller.is_abandoned():
        return
    if thread == 0:
        signal.pthread_kill(caller.thread, adapter.INTERRUPT)
    else:
        import ctypes

        arguments = ctypes.c_ulong(caller.thread), ctypes.py_object(adapter.Interrupted)
        ctypes.pythonapi.PyThreadState_SetAsyncExc(*arguments)


def _address(process: str) -> str:
    return f"/dev/shm/.process-{process}"


def _listen(process: str) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(_address(process))
    listener.listen(128)
    return listener


if __name__ == "__main__":
    import worker
    import wrap_dispatcher

    given = json.loads(sys.argv[2])
    inherited_listener = socket.socket(fileno=int(sys.argv[1]))
    inherited_listener.set_inheritable(False)
    worker.prepare(given["entrypoint"])
    wrap_dispatcher._serve_process(inherited_listener, given)
