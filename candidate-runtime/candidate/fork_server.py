"""Forks a worker into each episode's jail, at the builder's request.

The server itself never loads a program and never sees a call, so every worker starts clean. Its
standard input is the builder's socket. Each packet is one JSON result, with descriptors. The first
brings a socket to the supervisor, which says what to preload. Every later one asks for a worker.

A request lists the system calls that confine the worker (see the jail crate's `confinement.rs`).
This file only makes them, and the supervisor checks their effect from outside.
"""

# ruff: noqa: E402
from __future__ import annotations

import sys

_STARTUP_MODULES = set(sys.modules)

import _socket
import ctypes
import fcntl
import gc
import json
import os
import struct

TYPE_CHECKING = False  # Importing `typing` would cost every run milliseconds.
if TYPE_CHECKING:
    from typing import Any

# PYTHONSAFEPATH would leave this directory off the path.
sys.path.insert(0, os.path.dirname(__file__))
import preload
import script_runner
import worker

_BUILDER = 3
# A release puts its descriptors below this number.
_FIRST_SPARE_FD = 10
_MAX_PACKET = 64 << 10
_MAX_FDS = 64

_libc = ctypes.PyDLL(None, use_errno=True)
_fork, _syscall = _libc.fork, _libc.syscall
_syscall.argtypes = [ctypes.c_long] * 6


class _StepFailed(Exception):
    """A step that failed, in the form of the jail crate's error."""

    def __init__(self, layer: str, step: str, errno: int) -> None:
        report = {"layer": layer, "step": step, "cause": os.strerror(errno), "errno": errno}
        self.packet = json.dumps({"Err": report}).encode()


class _ForkRequest:
    """What one worker is to join and apply."""

    def __init__(self, packet: bytes, fds: list[int]) -> None:
        request = json.loads(packet)["Ok"]
        self.pid_socket, self.barrier = fds[:2]
        # The request names each descriptor by the number that it has in the builder.
        self.fds: dict[int, int] = dict(zip(request["fds"], fds, strict=True))
        self.join, self.confine = request["join"], request["confine"]
        self._buffers: list[ctypes.c_char] = []

    def run(self, steps: list[dict[str, Any]]) -> None:
        """Makes the system calls, up to the first failure of a required step."""
        for step in steps:
            for number, arguments in step["calls"]:
                if _syscall(number, *self._words(arguments)) < 0:
                    if step["required"]:
                        raise _StepFailed(step["layer"], step["name"], ctypes.get_errno())
                    break

    def _words(self, arguments: list[Any]) -> list[int]:
        return [it if type(it) is int else self._resolve(it) for it in arguments]

    def _resolve(self, argument: dict[str, int] | list[Any]) -> int:
        """Our number for a descriptor, or the address of a list of words."""
        if isinstance(argument, dict):
            return self.fds[argument["fd"]]
        data = bytearray(struct.pack(f"{len(argument)}l", *self._words(argument)))
        self._buffers.append(ctypes.c_char.from_buffer(data))
        return ctypes.addressof(self._buffers[-1])


def serve() -> list[str]:
    """Serves the builder until it exits. Returns only in a worker, once that has been released.

    Gives the arguments that Python would have had in a cold start.
    """
    # The builder's socket moves away from whatever reads input.
    builder = _socket.socket(fileno=os.dup2(0, _BUILDER, inheritable=False))
    null = os.open(os.devnull, os.O_RDONLY)
    os.dup2(null, 0)
    os.close(null)
    [supervisor] = _receive(builder)[1]
    # A program may have modules of these names.
    for name in ("preload", "script_runner", "worker"):
        del sys.modules[name]
    printed = preload.import_requested(supervisor)
    # A directory of the path that is missing here may be part of a program.
    for path, finder in list(sys.path_importer_cache.items()):
        if finder is None:
            del sys.path_importer_cache[path]
    # Whatever is set up on first use is set up here, and not in every worker.
    worker.warm_up()
    # A collection in a worker would otherwise copy every page that holds an object.
    gc.freeze()
    while True:
        request = _ForkRequest(*_receive(builder))
        # Python's own work after a fork is left to the second one.
        intermediate = _fork()
        if intermediate == 0:
            builder.close()
            _become_worker(request)
            arguments = _wait_for_release(request)
            # As it would have been printed by a cold start.
            if printed:
                os.write(2, printed)
            return arguments
        if intermediate < 0:
            _send(request.pid_socket, _fork_failed(ctypes.get_errno()).packet)
        else:
            os.waitpid(intermediate, 0)
        for fd in request.fds.values():
            os.close(fd)


def _receive(peer: _socket.socket) -> tuple[bytes, list[int]]:
    packet, control, _, _ = peer.recvmsg(_MAX_PACKET, _socket.CMSG_SPACE(4 * _MAX_FDS))
    if not packet:
        os._exit(0)
    return packet, [fd for _, _, data in control for fd in memoryview(data).cast("i")]


def _fork_failed(errno: int) -> _StepFailed:
    return _StepFailed("process", "start the worker", errno)


def _become_worker(request: _ForkRequest) -> None:
    report_to = request.pid_socket
    try:
        request.run(request.join)
        # Joining a pid namespace affects only children. Exiting leaves the worker to the builder.
        try:
            pid = os.fork()
        except OSError as error:
            raise _fork_failed(error.errno or 0) from None
        if pid:
            _send(request.pid_socket, b'{"Ok":%d}' % pid)
            os._exit(0)
        report_to = request.barrier
        request.run(request.confine)
    except _StepFailed as failure:
        _send(report_to, failure.packet)
        os._exit(1)


def _wait_for_release(request: _ForkRequest) -> list[str]:
    for fd in request.fds.values():
        if fd != request.barrier:
            os.close(fd)
    script_runner.open_streams(buffered=False)
    _send(request.barrier, b'{"Ok":{"executes":false}}')
    preload.reseed()
    worker.warm_up()
    barrier = _socket.socket(fileno=request.barrier)
    packet, fds = _receive(barrier)
    barrier.close()
    release = json.loads(packet)["Ok"]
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


if __name__ == "__main__":
    match serve():
        case ["-u", _, entrypoint]:
            worker.serve(entrypoint)
        case arguments:
            script_runner.run(arguments, _STARTUP_MODULES)
