"""Forks a worker into each episode's jail, on the builder's order.

The server itself never loads a program and never sees a request, so every worker starts clean.
Its standard input is the builder's socket. Each packet is one JSON result, with descriptors. The
first brings a line to the supervisor, which says what to preload. Every later one is an order.
The steps mirror the jail crate's own worker, and the supervisor checks their effect from outside.
"""

from __future__ import annotations

import _socket
import ctypes
import gc
import io
import json
import os
import resource
import struct
import sys
from collections.abc import Callable
from errno import EINVAL
from functools import partial
from itertools import starmap

TYPE_CHECKING = False  # Importing `typing` would cost every run milliseconds.
if TYPE_CHECKING:
    from typing import Any

# PYTHONSAFEPATH would leave this directory off the path.
sys.path.insert(0, os.path.dirname(__file__))
import preload  # noqa: E402
import worker  # noqa: E402

# From linux/prctl.h, linux/seccomp.h and linux/capability.h.
_PR_SET_SECCOMP, _PR_CAPBSET_DROP, _PR_SET_NO_NEW_PRIVS = 22, 24, 38
_SECCOMP_MODE_FILTER = 2
_CAPABILITY_VERSION_3 = 0x20080522
# The same number on every architecture.
_LANDLOCK_RESTRICT_SELF = 446

_INSTRUCTION = struct.Struct("HBBI")

_CHANNEL = 3
_MAX_PACKET = 64 << 10
_MAX_FDS = 64

_libc = ctypes.PyDLL(None, use_errno=True)


class _Failed(Exception):
    """A step that failed, in the form of the jail crate's error."""

    def __init__(self, layer: str, step: str, error: OSError) -> None:
        report = {"layer": layer, "step": step, "cause": error.strerror, "errno": error.errno}
        self.packet = json.dumps({"Err": report}).encode()


class _Order:
    """What one worker is to join and apply."""

    def __init__(self, packet: bytes, fds: list[int]) -> None:
        order = json.loads(packet)["Ok"]
        self.fds = fds
        self.confinement: dict[str, Any] = order["confinement"]
        self.joined, self.gate, self.output, *rest = fds
        self.channels, self.rulesets, self.namespaces, self.cgroups = (
            [rest.pop(0) for _ in range(order[kind])]
            for kind in ("channels", "rulesets", "namespaces", "cgroups")
        )
        instructions = self.confinement["filter"]
        self.filter = instructions and b"".join(starmap(_INSTRUCTION.pack, instructions))


def serve() -> list[str]:
    """Takes orders until the builder leaves. Returns only in a worker, once it has been let go.

    Gives the arguments of that worker's command.
    """
    # The builder waits where a worker's channel will go, out of the way of whatever reads input.
    builder = _socket.socket(fileno=os.dup2(0, _CHANNEL, inheritable=False))
    null = os.open(os.devnull, os.O_RDONLY)
    os.dup2(null, 0)
    os.close(null)
    [supervisor] = _receive(builder)[1]
    # A program may have modules of these names.
    for name in ("preload", "resource", "worker"):
        del sys.modules[name]
    printed = preload.converse(supervisor)
    # A directory of the path that is missing here may be part of a program.
    for path, finder in list(sys.path_importer_cache.items()):
        if finder is None:
            del sys.path_importer_cache[path]
    # Whatever is set up on first use is set up here, and not in every worker.
    worker.rehearse()
    for function in ("fork", "setns", "prctl", "capset", "syscall"):
        getattr(_libc, function)
    # A collection in a worker would otherwise copy every page that holds an object.
    gc.freeze()
    while True:
        order = _Order(*_receive(builder))
        try:
            # Python's own work after a fork is left to the second one.
            go_between = _step("process", "start the worker", partial(_call, "fork"))
        except _Failed as failure:
            _send(order.joined, failure.packet)
        else:
            if go_between == 0:
                builder.detach()
                _become_worker(order)
                # As it would have been printed by a cold start.
                if printed:
                    os.write(2, printed)
                arguments: list[str] = order.confinement["arguments"]
                return arguments
            os.waitpid(go_between, 0)
        for fd in order.fds:
            os.close(fd)


def _receive(builder: _socket.socket) -> tuple[bytes, list[int]]:
    packet, control, _, _ = builder.recvmsg(_MAX_PACKET, _socket.CMSG_SPACE(4 * _MAX_FDS))
    if not packet:
        os._exit(0)
    return packet, [fd for _, _, data in control for fd in memoryview(data).cast("i")]


def _become_worker(order: _Order) -> None:
    listener = order.joined
    try:
        # Joining a pid namespace affects only children. Exiting leaves the worker to the builder.
        for namespace in order.namespaces:
            _step("namespaces", "join the jail", partial(_call, "setns", namespace, 0))
        if pid := _step("process", "start the worker", os.fork):
            _send(order.joined, b'{"Ok":%d}' % pid)
            os._exit(0)
        listener = order.gate
        _confine(order)
    except _Failed as failure:
        _send(listener, failure.packet)
        os._exit(1)
    _wait_at_gate(order)


def _confine(order: _Order) -> None:
    confinement = order.confinement
    for cgroup in order.cgroups:
        _step("cgroup", "join the jail's cgroup", partial(os.write, cgroup, b"0"))
    _step("process", "set the worker up", partial(_settle, order))
    _step("privileges", "drop capabilities", _drop_privileges)
    for number, value in confinement["rlimits"]:
        _step("process", "set an rlimit", partial(resource.prlimit, 0, number, (value, value)))
    for ruleset in order.rulesets:
        restrict = partial(_call, "syscall", _LANDLOCK_RESTRICT_SELF, ruleset, 0)
        _step("landlock", "apply Landlock", restrict)
    if order.filter:
        try:
            _step("seccomp", "apply the seccomp filter", partial(_filter, order.filter))
        except _Failed:
            if confinement["filter_required"]:
                raise


def _settle(order: _Order) -> None:
    os.setsid()
    os.chdir(order.confinement["working_directory"])
    # The server's own is shared with every other worker, and its flags could carry a message.
    null = os.open(os.devnull, os.O_RDONLY)
    for fd, number in ((null, 0), (order.output, 1), (order.output, 2)):
        os.dup2(fd, number)
    os.close(null)
    # The server's own streams remember what kind of file they were opened on.
    for name, number in (("stdout", 1), ("stderr", 2)):
        raw = io.FileIO(number, "w", closefd=False)
        raw.name = f"<{name}>"
        old = getattr(sys, name)
        stream = io.TextIOWrapper(raw, old.encoding, old.errors, write_through=True)
        setattr(sys, name, stream)
        setattr(sys, f"__{name}__", stream)


def _drop_privileges() -> None:
    # The kernel may know more capabilities than we do, so count until it objects.
    try:
        for capability in range(64):
            _call("prctl", _PR_CAPBSET_DROP, capability, 0, 0, 0)
    except OSError as error:
        if error.errno != EINVAL:
            raise
    _call("capset", struct.pack("Ii", _CAPABILITY_VERSION_3, 0), bytes(24))
    _call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)


def _filter(instructions: bytes) -> None:
    address = ctypes.c_void_p.from_buffer(ctypes.c_char_p(instructions)).value
    program = struct.pack("HP", len(instructions) // _INSTRUCTION.size, address)
    _call("prctl", _PR_SET_SECCOMP, _SECCOMP_MODE_FILTER, program, 0, 0)


def _wait_at_gate(order: _Order) -> None:
    [channel] = order.channels
    os.dup2(channel, _CHANNEL)
    for fd in order.fds:
        if fd != order.gate:
            os.close(fd)
    _send(order.gate, b'{"Ok":{"executes":false}}')
    preload.reseed()
    worker.rehearse()
    # Last, since nothing may be imported from the program before the gate opens.
    worker.prepare(*order.confinement["arguments"])
    if not os.read(order.gate, _MAX_PACKET):
        os._exit(1)
    os.close(order.gate)


def _step(layer: str, step: str, action: Callable[[], Any]) -> Any:
    try:
        return action()
    except OSError as error:
        raise _Failed(layer, step, error) from None


def _call(function: str, *arguments: int | bytes) -> int:
    """Calls the C library. `prctl` and `syscall` are variadic, and read each integer as a long."""
    longs = (ctypes.c_long(a) if isinstance(a, int) else a for a in arguments)
    result: int = getattr(_libc, function)(*longs)
    if result < 0:
        errno = ctypes.get_errno()
        raise OSError(errno, os.strerror(errno))
    return result


def _send(fd: int, packet: bytes) -> None:
    try:
        os.write(fd, packet)
    except BrokenPipeError:
        pass  # Whoever asked has gone, and the jail goes with them.


if __name__ == "__main__":
    worker.serve(_CHANNEL, *serve())
