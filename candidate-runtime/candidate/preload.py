"""Imports installed modules into the fork server, and refuses those that are not safe to fork.

The supervisor names them in one JSON line. It gets a line for each, and at the end the names of all
modules. After a refusal this process is unusable, so the supervisor starts another without that
module.
"""

from __future__ import annotations

import ctypes
import json
import os
import sys
import time

TYPE_CHECKING = False  # Importing `typing` would cost every run milliseconds.
if TYPE_CHECKING:
    from typing import Any

# Less than a pipe holds.
_MAX_PRINTED = 32 << 10
_MFD_CLOEXEC = 1
_GPU_NODES = ("/dev/nvidia", "/dev/dri/", "/dev/kfd")
# A thread that has been joined may still be listed for a moment.
_THREAD_GRACE_SECONDS = 0.1


def import_requested(supervisor: int) -> bytes:
    """Preloads what the supervisor asks for, and closes the socket. Returns what was printed."""
    os.set_inheritable(supervisor, False)
    with open(supervisor, "rb") as stream:
        request = stream.readline()
        if not request:
            return b""
        # conda-forge builds Python for an old glibc, and so without `os.memfd_create`.
        with open(ctypes.CDLL(None).memfd_create(b"printed", _MFD_CLOEXEC), "rb") as printed:
            saved = os.dup(2)
            print_to(printed.fileno())
            _import_all(json.loads(request), supervisor)
            print_to(saved)
            os.close(saved)
            return os.pread(printed.fileno(), _MAX_PRINTED, 0)


def reseed() -> None:
    """Gives a worker global generators of its own. The `random` module does that by itself."""
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()
    if generator := getattr(sys.modules.get("torch"), "default_generator", None):
        generator.seed()
    if process := sys.modules.get("multiprocessing.process"):
        process.current_process().authkey = os.urandom(32)


def print_to(fd: int) -> None:
    for number, stream in ((1, sys.stdout), (2, sys.stderr)):
        stream.flush()
        os.dup2(fd, number)


def _import_all(request: dict[str, Any], supervisor: int) -> None:
    def send(answer: object) -> None:
        with open(supervisor, "wb", closefd=False) as stream:
            stream.write(json.dumps(answer).encode() + b"\n")

    initial = _InitialState(request["scratch"], request["memory_bytes"])
    send({"modules": list(sys.modules)})
    for module in request["modules"]:
        before = len(sys.modules)
        try:
            _import(module["name"], module["lazy"])
            # The check takes a fork. For the standard library, one at the end is enough.
            added = {name.partition(".")[0] for name in list(sys.modules)[before:]}
            is_due = module is request["modules"][-1] or not added <= sys.stdlib_module_names
            refusal = initial.fork_hazard() if is_due else None
        except BaseException as error:
            refusal = f"its import failed: {type(error).__name__}: {error}"
        if refusal:
            send({"refused": refusal.encode(errors="replace")[:1000].decode(errors="ignore")})
            os._exit(0)
        send({"added": len(sys.modules) != before})
    send({"modules": list(sys.modules)})


def _import(name: str, lazy: bool) -> None:
    package, _, last = name.rpartition(".")
    if lazy:
        getattr(sys.modules.get(package), last, None)
    elif package:
        # Unlike `import a.b`, this never replaces what the package calls `b`.
        __import__(package, fromlist=[last])
    else:
        __import__(name)


class _InitialState:
    """This process before any import. Workers would share or lose whatever it gains later."""

    def __init__(self, scratch: list[str], memory_bytes: int) -> None:
        self.scratch, self.memory_bytes = scratch, memory_bytes
        self.files = self._free_inodes()
        self.descriptors = _descriptors()

    def fork_hazard(self) -> str | None:
        """Why no worker may be forked from this process as it is now, if that is so."""
        opened = [path for _, path in sorted(_descriptors() - self.descriptors)]
        shared = _shared_mappings()
        if any(path.startswith(_GPU_NODES) for path in opened + shared):
            return "it opens a GPU at import"
        if _other_processes(os.getpid()):
            return "it starts a process at import"
        if problem := _trial_fork():
            return problem
        if sys.stdout is not sys.__stdout__ or sys.stderr is not sys.__stderr__:
            return "it replaces an output stream, and each episode has its own"
        if opened:
            return f"it keeps {opened[0]} open, which episodes would share"
        if self._free_inodes() != self.files:
            return "it writes files at import, which an episode would not find"
        # Any file that is left is read-only.
        if not all(map(os.path.isfile, shared)):
            return "it maps shared memory, which episodes would share"
        if _private_bytes() > self.memory_bytes:
            return "it takes more than the memory limit"
        return None

    def _free_inodes(self) -> list[int]:
        return [os.statvfs(path).f_ffree for path in self.scratch]


def _descriptors() -> set[tuple[str, str]]:
    paths = [f"/proc/self/fd/{number}" for number in os.listdir("/proc/self/fd")]
    return {(path, os.readlink(path)) for path in paths if os.path.lexists(path)}


def _shared_mappings() -> list[str]:
    with open("/proc/self/maps", errors="replace") as maps:
        rows = [line.split(None, 5) for line in maps if "s " in line]
    return ["".join(row[5:]).strip() for row in rows if row[1].endswith("s")]


def _private_bytes() -> int:
    with open("/proc/self/statm") as statm:
        _, resident, of_files, *_ = map(int, statm.read().split())
    return (resident - of_files) * os.sysconf("SC_PAGE_SIZE")


def _trial_fork() -> str | None:
    """What is wrong on either side of a fork, if anything."""
    server = os.getpid()
    if not (child := os.fork()):
        # A library's fork handlers run before a worker is confined, and so would what they start.
        os._exit(0 if _has_one_thread() and not _other_processes(server) else 1)
    try:
        if os.waitpid(child, 0)[1]:
            return "it starts a thread or a process in each fork"
    except ChildProcessError:
        return "it changes how child processes are reaped"
    # OpenBLAS stops its threads for a fork, and starts them again when it has work.
    deadline = time.monotonic() + _THREAD_GRACE_SECONDS
    while not _has_one_thread() and time.monotonic() < deadline:
        time.sleep(0.001)
    return None if _has_one_thread() else "its threads still run after a fork"


def _has_one_thread() -> bool:
    return len(os.listdir("/proc/self/task")) == 1


def _other_processes(server: int) -> set[int]:
    return {int(name) for name in os.listdir("/proc") if name.isdigit()} - {1, server, os.getpid()}
