"""A wrapped evaluator's session with the program. Each of its processes has one."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import _thread
import os
import time
from contextlib import suppress

import candidate_proxy
import wrap_clock as clock
import wrap_errors
import wrap_frames as frames
import wrap_meters
import wrap_notes as notes
import wrap_patches
import wrap_returned
import wrap_seeds
from wrap_codec import Fields
from wrap_copies import Copies
from wrap_files import Files
from wrap_notes import SETTINGS
from wrap_remote import Remote, is_remote
from wrap_session import Call, Session
from wrap_state import State
from wrap_streams import Streams

TYPE_CHECKING = False  # Importing `typing` would cost every run milliseconds.
if TYPE_CHECKING:
    from typing import Any, NoReturn

    from wrap_codec import Codec
    from wrap_session import Message

# An evaluator may give its subprocess an empty environment.
os.environ.setdefault("AGENTIC_CANDIDATE_SOCKET", "/broker/candidate.sock")

_QUOTED_CHARACTERS = 500
_UNSUPPORTED = {
    "process": "used a callback outside the process or the call that it was handed to",
    "attribute": "looked for an attribute of a callback, which it can only call",
    "state": "reached for the state of a random generator, of which only draws cross",
    "message": "examined the message of a callback's exception, of which only the class crosses",
}
# What the program may have gone on without, and the host's name for that.
_SOUGHT = {
    "file": "optional_file",
    "library's test": "optional_file",
    "module": "optional_module",
    "remade": "remade_file",
    "pattern": "pattern",
    "entries": "listing",
}
# They take a function's StopIteration for the end of their items.
_LAZY_CALLERS = "map filter iter starmap takewhile dropwhile filterfalse accumulate groupby".split()
# They run none of the program's code in this session.
_OWN_OPERATIONS = "wrap_"


class _Transport(clock.Transport):
    def __enter__(self) -> None:
        super().__enter__()
        self.aside = wrap_patches.Aside()
        self.aside.__enter__()

    def __exit__(self, *_: object) -> None:
        try:
            super().__exit__()
        finally:
            self.aside.__exit__()


class WrapSession(Session):
    non_finite_setting = "--allow-non-finite"

    def __init__(self) -> None:
        super().__init__(SETTINGS["shared"], SETTINGS["allow_non_finite"])
        self.files, self.copies = Files(), Copies()
        self.state, self.codec.notice = State(), wrap_returned.notice
        # What starts the names of this process's threads, if it has no process of its own.
        self.prefix = ""
        self.has_raised = False
        # The evaluator's variables that some text has used, and was not given.
        self.withheld: set[str] = set()
        # For each thread that is about to fork, the process that its child gets.
        self.forked: dict[int, str] = {}

    def begin(self) -> None:
        self.streams = Streams(self)
        # The program's process that serves this one. The first has an empty name.
        self.process: str | None = "" if notes.is_first_process() else None
        self.main_thread = _thread.get_ident() if self.process == "" else None
        os.register_at_fork(before=self.before_fork, after_in_child=self.after_fork)

    def fault(self, why: str, kind: type[Exception] = ValueError) -> NoReturn:
        notes.fail("fault", why, kind)

    def stop(self, why: str) -> NoReturn:
        notes.fail("stop", why)

    def refuse_special(self, remote: Remote, name: str) -> None:
        if self.ask("hasattr", remote, name):
            why = f"the evaluator, or a library that it calls, uses {name} of one of the program's"
            self.stop(f"{why} objects, which cannot cross between the jails. {notes.ONE_JAIL}")

    def refuse_value(self, error: Exception) -> None:
        why = f"the evaluator passes a value that cannot cross ({type(error).__name__})"
        self.stop(f"{why}, such as one that is nested too deeply. {notes.ONE_JAIL}")

    def refuse_stop_iteration(self) -> None:
        """The other exception fails one case as that would, unless something waits for it."""
        callers = [it for it, _ in __import__("traceback").walk_stack(None) if frames.is_own(it)]
        names = {name for it in callers for name in it.f_code.co_names}
        why = "a call of the program raised StopIteration, which"
        if not names.isdisjoint(("StopIteration", "StopAsyncIteration")):
            self.stop(f"{why} the evaluator cannot catch across the jails. {notes.ONE_JAIL}")
        if not names.isdisjoint(_LAZY_CALLERS):
            self.fault(f"{why} could cut short a loop over the cases", RuntimeError)

    def exchange(self, request: Message) -> Any:
        try:
            return super().exchange(request)
        except ValueError as error:
            if "request exceeds" in str(error):
                self.stop(f"the evaluator passes more than 64 MiB in one call. {notes.ONE_JAIL}")
            raise

    def reduce(self, remote: Remote) -> object:
        """Only the program's processes ever unpickle these bytes."""
        wrap_returned.expect(True)
        try:
            return _unpickle, (bytes(memoryview(self.ask("pickle", remote))),)
        finally:
            wrap_returned.expect(False)

    def transport(self) -> clock.Transport:
        return _Transport()

    def prepare(self, call: Call) -> Message:
        members: Message = {}
        if call.op in ("call", "load", "run", "wrap_script.start"):
            wrap_meters.before_call()
        if call.op in ("call", "wrap_script.start"):
            call.args, call.kwargs, offers = self.files.offer(call.args, call.kwargs)
            members |= {"files": offers} if offers else {}
        if call.op == "call":
            members["hands_back"] = "always" if SETTINGS["allow_in_place"] else "with None"
        if not call.op.startswith(_OWN_OPERATIONS):
            members |= self.copies.before(call)
            members |= {"state": state} if (state := self.state.changes()) else {}
            members |= {"seeds": seeds} if (seeds := wrap_seeds.take()) else {}
            members |= {"streams": streams} if (streams := self.streams.changes()) else {}
        elif call.op == "wrap_script.start":
            members["state"] = {"reports": ["made"]}
        members |= {"timed": True} if clock.is_read() or self.process != "" else {}
        if "streams" in members or _holds_data(call):
            notes.mark("told")
        return members

    def absorb(self, call: Call, reply: Message) -> None:
        if "ended" in reply:
            self.fault("the program crashed or exited in the middle of a call")
        clock.count_work(reply.get("ran"), is_worker=bool(self.process))
        call.is_held = "held" in reply
        if "changed" in reply:
            notes.mark("changed")
        if "callback" in reply:
            notes.mark("told")
        if self.has_raised and "value" in reply:
            notes.erase("raised")
            self.has_raised = False
        try:
            self.streams.write(reply.get("printed", {}))
            self.files.take(reply)
            self.copies.take(call, reply)
            self._check_lacks(reply)
            events = reply.get("relayed", ())
            actions = [__import__("wrap_listeners").action(it, self.errors) for it in events]
        except (TypeError, ValueError, LookupError, AttributeError):
            if notes.read("stop") or notes.read("fault"):
                raise
            self.fault("the program sent a malformed reply")
        for action in actions:
            action()

    def _check_lacks(self, reply: Message) -> None:
        """The program may have caught the error, and gone on as it would not natively."""
        for what, name in reply.get("lacked", ()):
            self.state.check_lack(what, name)
            if what in _SOUGHT:
                notes.miss(_SOUGHT[what], _from_here(name), "sought")
            if what in ("file", "library's test", "remade", "listing"):
                self.files.check_sought(name, what == "listing")
            elif what == "method":
                why = "the program uses a method or a property of the evaluator's named tuple"
                self.stop(f"{why}. Define the class in a module that both sides share")
            elif what == "message":
                self.fault(f"the program {_UNSUPPORTED[what]}")
        self.state.check(reply)
        for number, name in reply.get("probed", ()):
            if name in dir(self.handed.objects[number][0]):
                self.fault(f"the program {_UNSUPPORTED['attribute']}")

    def calls_back(self, call: Call, sent: Codec) -> None:
        self.copies.calls_back(call, sent)

    def called_back(self, call: Call) -> Message:
        return self.copies.called_back(call)

    def returned(self, call: Call, value: object, sent: Codec, received: Codec) -> None:
        self.copies.returned(call, value)
        if call.op in ("load", "namespace") and is_remote(value):
            self.copies.modules.add(value.__number__)  # type: ignore[attr-defined]
        elif call.op == "getattr":
            if call.is_held:
                self.copies.watch(received, *call.args)
        # The dict of keywords is always among them.
        elif sent.seen and len(sent.seen.objects) > 1:
            if call.op == "setattr":
                self.copies.watch(sent, *call.args[:2])
            elif call.op == "call":
                self.copies.called(call, sent, value)

    def raised(self, call: Call, error: Exception, line: int, reply: Message) -> None:
        """Once the program has had data, its own words could carry that to the model."""
        where = f" at line {line}" if 0 < line < 100_000 else ""
        text = "" if notes.is_marked("told") else str(error)[:_QUOTED_CHARACTERS]
        name = wrap_errors.built_in(error).__name__
        notes.write("raised", f"the program raised {name}{where}{': ' if text else ''}{text}")
        self.has_raised = True
        if (what := _UNSUPPORTED.get(str(reply.get("unsupported")))) is not None:
            self.fault(f"the program {what}")
        if "unsent" in reply and not call.is_lenient:
            self.fault(f"the program returned a value that cannot cross. {notes.ONE_JAIL}")
        if type(missing := reply.get("missing")) is str:
            self.state.check_missing(error, missing)
            if isinstance(error, NameError) and missing in self.withheld:
                self.stop(
                    f"text that must run in the program's jail uses the evaluator's variable "
                    f"{missing}; to pass it, give exec or eval a dict that holds it"
                )
            if isinstance(error, ModuleNotFoundError):
                notes.miss("program_module", missing.partition(".")[0], "sought")
            elif isinstance(error, FileNotFoundError):
                notes.miss("program_file", os.path.normpath(missing), "sought")

    def send(self, request: Message) -> Any:
        request["caller"] = caller = self._caller()
        # The program could use any call that is not measured to work for nothing.
        if request["op"] == "raised":
            return _measure(request)
        if not self._may_overlap():
            if not clock.is_read():
                return candidate_proxy.handle(request)
            return _measure(request)
        notes.mark("overlapped")
        if _signal.getitimer(_signal.ITIMER_REAL)[0]:
            request["alarm"] = True
        try:
            return self._wait(_measure({**request, "overlaps": True}), caller)
        except BaseException as error:
            # The evaluator's own timeout, which would have been raised in the program's code.
            if not getattr(error, "is_candidate_fault", False):
                with suppress(OSError, RuntimeError):
                    _measure({"op": "interrupt", "caller": caller, "overlaps": True})
            raise

    def before_fork(self) -> None:
        if self.process is not None and not self.prefix:
            self.ask("wrap_dispatcher.fork", name := new_name())
            self.forked[_thread.get_ident()] = name

    def after_fork(self) -> None:
        self.process, self.main_thread = self.forked.get(thread := _thread.get_ident()), thread
        self.forked = {}
        if self.process is not None:
            notes.register(self.process)

    def _wait(self, reply: Any, caller: object) -> Any:
        """Asks again until the call has ended. All the time until the last request is its own."""
        since, charged = clock.now(), 0.0
        while type(reply) is dict and "pending" in reply:
            waited = clock.now() - since
            if waited > (SETTINGS["call_timeout_seconds"] or float("inf")):
                self.fault("the program took too long over a call", TimeoutError)
            if reply["pending"] is True:
                time.sleep(min(waited / 50, 0.01))
            waited = clock.now() - since
            clock.charge(waited - charged, 0)
            request = {"op": "wait", "caller": caller, "overlaps": True}
            reply, usage = _measured(request)
            charged = waited + usage.wall_seconds
        return reply

    def _caller(self) -> list[object]:
        if self.process is None:
            self.process = new_name()
            notes.register(self.process)
        thread = _thread.get_ident()
        if self.prefix:
            return [self.process, f"{self.prefix}:{thread}"]
        if self.main_thread is None and _thread.get_native_id() == os.getpid():
            self.main_thread = thread
        return [self.process, 0 if thread == self.main_thread else thread]

    def _may_overlap(self) -> bool:
        """Whether the evaluator could give up on a call, or make another before it has ended."""
        if self.process or self.prefix or _thread._count():
            return True
        if _signal.getitimer(_signal.ITIMER_REAL)[0]:
            return True
        try:
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        except ChildProcessError:
            return False
        return True


def new_name() -> str:
    return os.urandom(6).hex()


def _from_here(name: str) -> str:
    """In one process, the program's working directory would be the evaluator's."""
    with suppress(FileNotFoundError):
        name = os.getcwd() + name[1:] if f"{name}/".startswith("./") else name
    return os.path.normpath(name)


def _measure(request: Message) -> Any:
    return _measured(request)[0]


def _measured(request: Message) -> tuple[Any, Any]:
    try:
        reply, usage = candidate_proxy.measure(request)
    except RuntimeError as error:
        if spent := getattr(error, "usage", None):
            clock.charge(spent.wall_seconds, spent.cpu_seconds)
        raise
    clock.charge(usage.wall_seconds, usage.cpu_seconds)
    return reply, usage


def _holds_data(call: Call) -> bool:
    """The name of an attribute is no secret, and nor is the program's own text."""
    if call.op in ("getattr", "namespace", "wrap_dispatcher.fork"):
        return False
    return bool(call.kwargs) or any(not is_remote(it) and it is not None for it in call.args)


def _unpickle(data: bytes) -> object:
    return session.ask("unpickle", data)


session = WrapSession()
setattr(Fields, "_refuse", session.stop)  # noqa: B010
notes.when_running(session.begin)
