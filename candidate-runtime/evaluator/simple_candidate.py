"""The `candidate` that a simple task's `evaluate` is given."""

from __future__ import annotations

import fcntl
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

import candidate_proxy
import wrap_notes as notes
from simple_reads import Reads
from wrap_copies import Copies
from wrap_remote import is_remote
from wrap_session import Call, Session

if TYPE_CHECKING:
    from parlatory_process import Execution, Files
    from wrap_codec import Codec
    from wrap_session import Message

_SOURCE = "/run-files/.program"
_LOCK = "/dev/shm/.episode"
# After this many timeouts, `check` need not wait for more from a program that it made to hang.
_KNOWN_TO_HANG = 2

_T = TypeVar("_T")


class Fault(Exception):
    """The program raised, crashed, hung, ran out of memory, or sent what it may not."""

    is_candidate_fault = True


class _TypeFault(Fault, TypeError):
    pass


class Candidate:
    Fault = Fault

    def __init__(self, allow_non_finite: bool, allow_in_place: bool) -> None:
        self.language = os.environ["PARLATORY_LANGUAGE"]
        # The last call's `cpu_seconds` and `wall_seconds`, as the supervisor measured them.
        self.usage = SimpleNamespace(cpu_seconds=0.0, wall_seconds=0.0)
        self._allow_non_finite, self._allow_in_place = allow_non_finite, allow_in_place
        self._timeouts = 0
        # The process and the thread whose episode is open.
        self._owner: tuple[int, int] | None = None

    @cached_property
    def source(self) -> str:
        """The text of the program's entrypoint. It must not be run here."""
        text = Path(_SOURCE).read_text("utf-8-sig", "replace")
        _refuse_to_run(text)
        return text

    @contextmanager
    def episode(self, timeout: float | None = None) -> Iterator[Any]:
        """Loads the program in a new jail. `timeout` is for that, and for each call."""
        if self._owner == (owner := (os.getpid(), threading.get_ident())):
            raise RuntimeError("an episode cannot begin inside another")
        # Threads and processes take turns, since a reset ends the episode before it.
        with open(_LOCK, "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            self._owner, episode = owner, _Episode(self, timeout)
            try:
                yield episode.begin()
            finally:
                self._owner, episode.is_over = None, True
                fcntl.flock(lock, fcntl.LOCK_UN)
                episode.copies.finish()

    def execute(
        self,
        stdin: str | bytes = "",
        args: Iterable[str] = (),
        files: Files = None,
        timeout: float | None = None,
        **options: Any,
    ) -> Execution:
        """Runs the program as a process in a new jail. Passing a limit is a fault."""
        done = self._guard(
            lambda: candidate_proxy.execute(stdin, args, files, timeout_seconds=timeout, **options)
        )
        self.usage = SimpleNamespace(cpu_seconds=done.cpu_seconds, wall_seconds=done.wall_seconds)
        if done.status not in ("exited", "signal"):
            self._timeouts += done.status == "timeout"
            raise Fault(f"the program was stopped: {done.status}")
        return done

    def __reduce__(self) -> tuple[Any, ...]:
        return Candidate, (self._allow_non_finite, self._allow_in_place)

    def _guard(self, call: Callable[[], _T]) -> _T:
        if self._timeouts >= _KNOWN_TO_HANG and "PARLATORY_CHECK_FAULTS" in os.environ:
            raise Fault("the program hangs")
        try:
            return call()
        except (RuntimeError, TimeoutError) as error:
            if not getattr(error, "is_candidate_fault", False):
                raise
            self.usage = getattr(error, "usage", self.usage)
            self._timeouts += isinstance(error, TimeoutError)
            # A Python program's exception has more to say, and `Session` asks for that.
            if self.language == "python" and getattr(error, "kind", None) == "exception":
                raise
            is_late = isinstance(error, TimeoutError)
            raise Fault("the program ran out of time" if is_late else str(error)) from None


class _Episode(Session):
    non_finite_setting = "allow_non_finite = true in task.toml"
    error_bases = (Fault,)

    def __init__(self, candidate: Candidate, timeout: float | None) -> None:
        super().__init__((), candidate._allow_non_finite)
        self.candidate, self.timeout = candidate, timeout
        self.is_over, self.pid = False, os.getpid()
        self.lock = threading.RLock()
        self.reads, self.copies = Reads(super().perform, self.fault), Copies()

    def begin(self) -> object:
        is_python = self.candidate.language == "python"
        reset = {**({"$adapter": {"shared": []}} if is_python else {}), "op": "reset", "seed": 0}
        self.candidate._guard(lambda: candidate_proxy.handle(reset))
        return self.ask("load") if is_python else _Functions(self)

    def fault(self, why: str, kind: type[Exception] = ValueError) -> NoReturn:
        raise (_TypeFault if kind is TypeError else Fault)(why)

    def stop(self, why: str) -> NoReturn:
        notes.fail("stop", why)

    def perform(self, call: Call) -> Any:
        with self.lock:
            if self.is_over:
                return super().perform(call)
            self.copies.before(call)
            return self.reads.perform(call)

    def prepare(self, call: Call) -> Message:
        when = "always" if self.candidate._allow_in_place else "with None"
        return {"hands_back": when} if call.op == "call" else {}

    def absorb(self, call: Call, reply: Message) -> None:
        call.is_held = "held" in reply
        if "changed" in reply and not notes.is_marked("changed"):
            notes.mark("changed")
            print(
                "parlatory: the program changed an argument in a call that did not return None, so "
                "the evaluator kept its own copy; see allow_in_place in task.toml",
                file=sys.stderr,
            )

    def returned(self, call: Call, value: Any, sent: Codec, received: Codec) -> None:
        self.copies.returned(call, value)
        if call.op == "load" and is_remote(value):
            self.copies.modules.add(value.__number__)
        elif call.op == "getattr" and call.is_held:
            self.copies.watch(received, *call.args)
        # The dict of keywords is always among them.
        elif sent.seen and len(sent.seen.objects) > 1:
            if call.op == "setattr":
                self.copies.watch(sent, *call.args[:2])
            elif call.op == "call" and is_remote(value):
                self.copies.watch(sent, value)

    def exchange(self, request: Message) -> Any:
        try:
            return super().exchange(request)
        except RuntimeError as error:
            if getattr(error, "is_candidate_fault", False):
                self.fault("the program sent a malformed reply")
            raise

    def send(self, request: Message) -> Any:
        if self.is_over or os.getpid() != self.pid:
            raise RuntimeError("the program can be used only within its episode, in one process")
        goes_on = request["op"] in ("raised", "resume")
        spent = self.candidate.usage if goes_on else None
        # The parts of one call share its limit.
        left = self.timeout and max(self.timeout - (spent.wall_seconds if spent else 0), 0.001)
        try:
            reply, self.candidate.usage = self.candidate._guard(
                lambda: candidate_proxy.measure(request, timeout_seconds=left)
            )
        finally:
            if spent is not None and spent is not (usage := self.candidate.usage):
                usage.cpu_seconds += spent.cpu_seconds
                usage.wall_seconds += spent.wall_seconds
        if spent and self.timeout and self.candidate.usage.wall_seconds > self.timeout:
            raise Fault("the program ran out of time")
        return reply


class _Functions:
    """A program in another language. A call is a line of JSON, and so is its value."""

    def __init__(self, episode: _Episode) -> None:
        self.__episode = episode

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_") or name == "reset":
            raise AttributeError(f"a program in another language has no function {name}")

        def call(*args: object, **kwargs: object) -> Any:
            return self.__episode.send({"op": name, "args": _plain(args), "kwargs": _plain(kwargs)})

        return call


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [it if type(it) in (int, float, str) else _plain(it) for it in value]
    if isinstance(value, dict):
        return {key: _plain(it) for key, it in value.items()}
    return value.tolist() if hasattr(value, "tolist") else value


def _refuse_to_run(text: str) -> None:
    """Catches the plain mistake of `exec(candidate.source)`. Parsing the text does no harm."""
    is_compiled = False

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        nonlocal is_compiled
        if event == "compile" and isinstance(given := arguments[0], bytes):
            is_compiled = len(text.strip()) > 8 and text.strip().encode() in given
        elif event == "exec" and is_compiled:
            is_compiled, file = False, arguments[0].co_filename
            if not file.startswith("<frozen") and not os.path.exists(file):
                raise PermissionError("candidate.source must not run here; use an episode")

    sys.addaudithook(audit)
