"""Forks a worker into each episode's jail, at the builder's request.

The server itself never loads a program and never sees a call, so every worker starts clean. Its
standard input is the builder's socket. The first packet brings a socket to the supervisor, which
says what to preload, and the machine code that forks. Every later one asks for a worker.

A request lists the system calls that confine the worker, and that code makes them: the jail crate's
`fork_worker.rs` describes both. The supervisor checks their effect from outside.

A worker copies each page that it writes to, and Python writes to every object that it uses. So
whatever can be done once is done in the server.
"""

# ruff: noqa: E402
from __future__ import annotations

import sys

_STARTUP_MODULES = set(sys.modules) - {__name__}

import _socket
import ctypes
import fcntl
import gc
import json
import os

TYPE_CHECKING = False  # Importing `typing` would cost every run milliseconds.
if TYPE_CHECKING:
    from collections.abc import Callable

import preload
import script_runner
import worker

_BUILDER = 3
# A release puts its descriptors below this number.
_FIRST_SPARE_FD = 10
_MAX_PACKET = 64 << 10
_CONTROL_BYTES = _socket.CMSG_SPACE(4 * 64)
_PAGE_BYTES = 4096
_PROT_READ_EXEC, _MAP_PRIVATE = 5, 2
# The first words of a request.
_PID, _RESULT, _STEP, _JOIN, _CONFINE, _POINTERS, _DESCRIPTORS, _STEPS = range(8)

_libc = ctypes.PyDLL(None, use_errno=True)


class _Forker:
    """The jail crate's code, and the request that it reads."""

    def __init__(self, code: int) -> None:
        pointer, length = ctypes.c_void_p, ctypes.c_size_t
        _libc.mmap.restype = pointer
        start = _libc.mmap(None, length(_PAGE_BYTES), _PROT_READ_EXEC, _MAP_PRIVATE, code, length())
        os.close(code)
        if start == pointer(-1).value:
            raise OSError(ctypes.get_errno(), "cannot map the code that forks a worker")
        self._code = pointer(start), length(_PAGE_BYTES)
        self._function = ctypes.CFUNCTYPE(ctypes.c_long, pointer, pointer, use_errno=True)(start)
        self._fork = ctypes.cast(_libc.fork, pointer)
        self._buffer = bytearray(_MAX_PACKET)
        self._words = memoryview(self._buffer).cast("l")
        self._address = ctypes.addressof(ctypes.c_char.from_buffer(self._buffer))
        self._after_fork = _libc.munmap, _libc.PyOS_BeforeFork, _libc.PyOS_AfterFork_Child

    def receive(self, builder: _socket.socket) -> list[int]:
        """Reads a request. Gives its descriptors: the pid's socket, the barrier, and the rest."""
        self._length, control, _, _ = builder.recvmsg_into([self._buffer], _CONTROL_BYTES)
        if not self._length:
            os._exit(0)
        words, fds = self._words, _descriptors(control)
        for at in words[words[_POINTERS] : words[_DESCRIPTORS]]:
            words[at] += self._address
        for at in words[words[_DESCRIPTORS] : words[_STEPS]]:
            words[at] = fds[words[at]]
        return fds

    def fork(self, pid_socket: int, barrier: int) -> bool:
        """Says whether this is the worker, which is then confined."""
        intermediate = self._function(self._address, self._fork)
        if intermediate != 0:
            _send(pid_socket, self._answer(intermediate))
            return False
        if self._words[_RESULT]:
            _send(barrier, self._failed_step())
            # The builder must not reap us before it has learned our pid.
            os.read(barrier, 1)
            os._exit(1)
        # What `os.fork` does. With one thread, nothing can tell that the first half comes late.
        unmap, before_fork, after_fork = self._after_fork
        unmap(*self._code)
        before_fork()
        after_fork()
        return True

    def _answer(self, intermediate: int) -> bytes:
        if intermediate < 0:
            return _failure("process", "start the worker", -intermediate)
        # It had our memory, so its death may have left a lock held.
        if os.waitpid(intermediate, 0)[1]:
            os._exit(1)
        if self._words[_RESULT]:
            return self._failed_step()
        if self._words[_PID] < 0:
            return _failure("process", "start the worker", ctypes.get_errno())
        return b'{"Ok":%d}' % self._words[_PID]

    def _failed_step(self) -> bytes:
        steps = json.loads(self._buffer[self._words[_STEPS] * self._words.itemsize : self._length])
        layer, name = steps[self._words[_STEP]]
        return _failure(layer, name, -self._words[_RESULT])


def _failure(layer: str, step: str, errno: int) -> bytes:
    """In the form of the jail crate's error."""
    report = {"layer": layer, "step": step, "cause": os.strerror(errno), "errno": errno}
    return json.dumps({"Err": report}).encode()


def serve() -> list[str]:
    """Serves the builder until it exits. Returns only in a worker, once that has been released.

    Gives the arguments that Python would have had in a cold start.
    """
    # The builder's socket moves away from whatever reads input.
    builder = _socket.socket(fileno=os.dup2(0, _BUILDER, inheritable=False))
    null = os.open(os.devnull, os.O_RDONLY)
    os.dup2(null, 0)
    os.close(null)
    supervisor, code = _receive(builder)[1]
    forker = _Forker(code)
    # A program may have modules of these names.
    for name in (__name__, "preload", "script_runner", "worker"):
        del sys.modules[name]
    printed = preload.import_requested(supervisor)
    # A directory of the path that is missing here may be part of a program.
    for path, finder in list(sys.path_importer_cache.items()):
        if finder is None:
            del sys.path_importer_cache[path]
    _open_worker_streams()
    # Whatever is set up on first use is set up here, and not in every worker.
    warm_ups = [worker.warm_up, *_warm_ups_of_libraries()]
    for warm_up in warm_ups:
        warm_up()
    # A collection in a worker would otherwise copy every page that holds an object.
    gc.freeze()
    while True:
        pid_socket, barrier, *rest = forker.receive(builder)
        is_worker = forker.fork(pid_socket, barrier)
        for fd in (pid_socket, *rest):
            os.close(fd)
        if is_worker:
            break
        os.close(barrier)
    builder.close()
    arguments = _wait_for_release(_socket.socket(fileno=barrier), warm_ups)
    # As it would have been printed by a cold start.
    if printed:
        os.write(2, printed)
    return arguments


def _warm_ups_of_libraries() -> list[Callable[[], None]]:
    """A preloaded module of ours may have a `warm_up`, which must leave no state behind."""
    here = os.path.dirname(__file__)
    modules = [sys.modules.get(name.removesuffix(".py")) for name in sorted(os.listdir(here))]
    ours = [it for it in modules if it and os.path.dirname(vars(it).get("__file__") or "") == here]
    return [it.warm_up for it in ours if hasattr(it, "warm_up")]


def _open_worker_streams() -> None:
    """A stream remembers what kind of file it was opened on, and a worker prints into a pipe."""
    saved, (reader, writer) = os.dup(2), os.pipe()
    preload.print_to(writer)
    script_runner.open_streams(buffered=False)
    preload.print_to(saved)
    for fd in (saved, reader, writer):
        os.close(fd)


def _receive(peer: _socket.socket) -> tuple[bytes, list[int]]:
    packet, control, _, _ = peer.recvmsg(_MAX_PACKET, _CONTROL_BYTES)
    if not packet:
        os._exit(0)
    return packet, _descriptors(control)


def _descriptors(control: list[tuple[int, int, bytes]]) -> list[int]:
    return memoryview(control[0][2]).cast("i").tolist() if control else []


def _wait_for_release(barrier: _socket.socket, warm_ups: list[Callable[[], None]]) -> list[str]:
    _send(barrier.fileno(), b'{"Ok":{"executes":false}}')
    preload.reseed()
    while True:
        packet, fds = _receive(barrier)
        if release := json.loads(packet.decode())["Ok"]:
            break
        for warm_up in warm_ups:
            warm_up()
    barrier.close()
    # They arrive under the lowest free numbers, which may be the ones that others are to get.
    moved = [fcntl.fcntl(fd, fcntl.F_DUPFD, _FIRST_SPARE_FD) for fd in fds]
    for fd in fds:
        os.close(fd)
    for fd, number in zip(moved, release["numbers"], strict=True):
        os.dup2(fd, number)
        os.close(fd)
    return list(release["arguments"])


def _send(fd: int, packet: bytes) -> None:
    try:
        os.write(fd, packet)
    except BrokenPipeError:
        pass  # The receiver has exited, which ends the jail too.


def main() -> None:
    match serve():
        case ["-u", _, entrypoint]:
            worker.serve(entrypoint)
        case arguments:
            script_runner.run(arguments, _STARTUP_MODULES)
