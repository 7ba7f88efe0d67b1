"""Imports installed modules into the fork server, and refuses those that are not safe to fork.

The supervisor names them in one JSON line. It gets a line for each, and at the end the names of all
modules. After a refusal this process is unusable, so the supervisor starts another without that
module.
"""

from __future__ import annotations

import ctypes
import gc
import json
import os
import sys
import time
from _weakref import ref

TYPE_CHECKING = False  # Importing `typing` would cost every run milliseconds.
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# Less than a pipe holds.
_MAX_PRINTED = 32 << 10
_MFD_CLOEXEC = 1
_GPU_NODES = ("/dev/nvidia", "/dev/dri/", "/dev/kfd")
# A thread that has been joined may still be listed for a moment.
_THREAD_GRACE_SECONDS = 0.1

# What a worker must call so that each random generator is as a cold start would have it.
_reseeds: list[Callable[[], object]] = []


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
            seeds = _Seeds()
            _import_all(json.loads(request), supervisor)
            _reseeds.extend(seeds.finish())
            print_to(saved)
            os.close(saved)
            return os.pread(printed.fileno(), _MAX_PRINTED, 0)


def reseed() -> None:
    """Gives a worker random numbers of its own."""
    for action in _reseeds:
        action()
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


class _Seeds:
    """Watches the imports, to tell a generator with a constant seed from one with a random seed.

    It is a finder until `random` is loaded, which it must not load itself: that would cost every
    worker a reseed. numpy takes its entropy through that module.
    """

    def __init__(self) -> None:
        self.started = time.time()
        # The system's entropy, in each form that a seed may have it in.
        self.drawn: set[bytes | int] = set()
        # Each `random.Random` with a random seed, and the hash of each state that was taken of one.
        self.random: dict[int, ref[Any]] = {}
        self.states: set[int] = set()
        # An owner, a name, the value to restore, and ours.
        self.originals: list[tuple[object, str, object, object]] = []
        self._after(os, "urandom", self._drew)
        if "random" in sys.modules:
            self._watch(sys.modules["random"])
        else:
            # A wrapped evaluator's finder must see that import too, and asks those after it.
            path_finder = sys.modules["_frozen_importlib_external"].PathFinder
            sys.meta_path.insert(sys.meta_path.index(path_finder), self)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != "random":
            return None
        spec: Any = sys.modules["_frozen_importlib_external"].PathFinder.find_spec(name)
        self._after(spec.loader, "exec_module", lambda _, module: self._watch(module))
        return spec

    def finish(self) -> list[Callable[[], object]]:
        """Stops watching, and says what a worker must call."""
        if self in sys.meta_path:
            sys.meta_path.remove(self)
        for owner, name, original, ours in reversed(self.originals):
            # What has been replaced since stays, as `random.seed` does for a wrapped evaluator.
            if getattr(owner, name) is ours:
                setattr(owner, name, original)
        self.originals.clear()
        actions = self._for_numpy(it) if (it := sys.modules.get("numpy.random")) else []
        if random := sys.modules.get("random"):
            # The module reseeds its own generator in every fork.
            if self.random.pop(id(random._inst), None) is None:
                state = random.getstate()
                actions.append(lambda: random.setstate(state))
            alive = [it for weak in self.random.values() if (it := weak()) is not None]
            actions += [random.Random.seed.__get__(it) for it in alive]
        generator = getattr(sys.modules.get("torch"), "default_generator", None)
        # The seed that torch gives itself has 64 bits.
        if generator and (generator.initial_seed() >> 32 or self._varies(generator.initial_seed())):
            actions.append(generator.seed)
        return actions

    def _for_numpy(self, module: Any) -> list[Callable[[], object]]:
        entropy = [int.from_bytes(it, "big") for it in self.drawn if type(it) is bytes]

        def varies(bits: Any) -> bool:
            if bits._seed_seq is not None or not isinstance(bits, module.MT19937):
                return self._varies(getattr(bits._seed_seq, "entropy", None))
            # A `RandomState` forgets its seed, but the start of its state shows it.
            first, second = bits.state["state"]["key"][:2].tolist()
            seeded = (module.SeedSequence(it).generate_state(2)[1] for it in entropy)
            return self._varies(first) or (first == 1 << 31 and second in seeded)

        own = module.mtrand._rand._bit_generator
        actions = [module.seed] if own._seed_seq is not None or varies(own) else []
        # numpy itself draws once.
        if len(entropy) > 1:
            found = [it for it in gc.get_objects() if issubclass(type(it), module.BitGenerator)]
            actions += [it.__init__ for it in found if it is not own and varies(it)]
        return actions

    def _watch(self, random: Any) -> None:
        def note(generator: Any, varies: bool) -> None:
            self.random.pop(id(generator), None)
            if varies:
                self.random[id(generator)] = ref(generator)

        def seeded(_: None, generator: Any, a: object = None, version: int = 2) -> None:
            note(generator, a is None or self._varies(a))

        def saved(state: object, generator: Any) -> None:
            if id(generator) in self.random:
                self.states.add(hash(state))

        def restored(_: None, generator: Any, state: Any) -> None:
            note(generator, hash(tuple(state)) in self.states)

        note(random._inst, True)
        for name, action in (("seed", seeded), ("getstate", saved), ("setstate", restored)):
            self._after(random.Random, name, action)
            ours = getattr(random._inst, name)
            self.originals.append((random, name, getattr(random, name), ours))
            setattr(random, name, ours)
        self.originals.append((random, "_urandom", sys.modules["posix"].urandom, os.urandom))
        random._urandom = os.urandom

    def _drew(self, data: bytes, size: int) -> None:
        # A constant may well equal a shorter draw.
        if size >= 4:
            self.drawn |= {data, int.from_bytes(data, "big"), int.from_bytes(data, "little")}

    def _varies(self, seed: Any) -> bool:
        """Whether it is from the system's entropy, or from the clock."""
        if type(seed) in (int, float):
            if any(int(self.started) * it <= seed <= time.time() * it for it in (1, 1e3, 1e6, 1e9)):
                return True
        return type(seed) in (int, bytes) and seed in self.drawn

    def _after(self, owner: object, name: str, action: Callable[..., None]) -> None:
        """Until `finish`, gives `action` the result and the arguments of each call."""
        original = getattr(owner, name)

        def watched(*args: Any, **kwargs: Any) -> Any:
            result = original(*args, **kwargs)
            # A library may keep this function.
            if self.originals:
                action(result, *args, **kwargs)
            return result

        self.originals.append((owner, name, original, watched))
        setattr(owner, name, watched)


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
