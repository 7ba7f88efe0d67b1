"""Does to a program's real objects what the evaluator does to their stand-ins.

The worker hands its channel to this module if the reset has the member `$adapter`. Nothing here is
trusted: it shares a process with the program. A request is an `op` with encoded `args`. Its reply
has a `value`, says what was `raised`, or is a `callback`, which a request to `resume` answers.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import os
import sys
from _thread import RLock, _local, get_ident  # type: ignore[attr-defined,unused-ignore]
from time import monotonic_ns

import wrap_codec
import wrap_context as context
import wrap_errors
import wrap_kept
import wrap_lacks
import wrap_operations as operations
from parlatory_tracebacks import prune
from worker import flush_output
from wrap_changes import Snapshot
from wrap_codec import Codec, Fields, Seen

TYPE_CHECKING = False  # Importing `typing` would cost every run milliseconds.
if TYPE_CHECKING:
    from typing import Any, Protocol

    Message = dict[str, Any]

    class Link(Protocol):
        def receive(self) -> Message | None: ...
        def send(self, reply: Message) -> None: ...


# No program has a use for it.
INTERRUPT = _signal.SIGRTMAX - 1
_TICK_SECONDS = 0.005
# These are answers. Any other exception goes into the run's record.
_ANSWERS = {"getattr": AttributeError, "next": StopIteration, "getitem": IndexError}

# The entrypoint, and the reset's `$adapter`.
settings: dict[str, Any] = {}
_here = _local()
# The callers that have a call under way, in the order of its start.
_active: list[Caller] = []


class Interrupted(BaseException):
    """The evaluator has given up on the call."""


class Unsupported(TypeError):
    """The program has tried what it could do only in the evaluator's own process."""

    def __init__(self, what: str, text: str) -> None:
        super().__init__(text)
        self.what = what


def _resolve(reference: object) -> object:
    if type(reference) is int:
        return operations.objects[reference]
    import wrap_stubs

    return wrap_stubs.of(reference)


def _refuse(why: str) -> None:
    wrap_lacks.lack("method")
    raise TypeError(why)


setattr(Fields, "_refuse", _refuse)  # noqa: B010
codec = Codec(operations.refer, _resolve)
codec.borrows = True


class Caller:
    """One of the evaluator's threads. A thread of the program does its calls."""

    def __init__(self, link: Link) -> None:
        self.link, self.lock = link, RLock()
        self.pid, self.thread = os.getpid(), get_ident()
        # The number of the last request, and of the one that is to be interrupted.
        self.serial, self.abandoned = 0, -1
        # Since when the program's own code has run, if the evaluator has asked for that time.
        self.resumed: int | None = None

    def serve(self) -> None:
        _here.caller, self.thread = self, get_ident()
        while True:
            try:
                if (request := self._receive()) is None:
                    return
                self._answer(request)
            except Interrupted:
                continue

    def call_back(self, message: Message) -> Message:
        """The evaluator's function may itself call the program before it returns."""
        with self.lock:
            if self not in _active or os.getpid() != self.pid:
                raise Unsupported("process", "a callback works only in the process that got it")
            ran = self.ran()
            self.link.send({**message, **ran, **context.printed(), "serial": self.serial})
            while (request := self._receive()) and request["op"] != "resume":
                self._answer(request)
            if request is None:
                raise Interrupted
            wrap_kept.update(request)
            self.resumed = monotonic_ns() if ran else None
            return request

    def ran(self) -> Message:
        return {} if self.resumed is None else {"ran": monotonic_ns() - self.resumed}

    def is_abandoned(self) -> bool:
        return self.abandoned == self.serial and self in _active

    def _receive(self) -> Message | None:
        request = self.link.receive()
        self.serial = request.get("serial", 0) if request else 0
        return request

    def _answer(self, request: Message) -> None:
        # It answers a callback of a call that was interrupted.
        if request["op"] == "resume":
            self.link.send({"token": request.get("token"), "serial": self.serial})
            return
        _active.append(self)
        try:
            _tick(request, _TICK_SECONDS)
            reply = _perform(request, self)
        except Interrupted:
            return
        except BaseException as error:
            end(error)
        finally:
            _tick(request, 0)
            if os.getpid() != self.pid:
                end(SystemExit())
            with self.lock:
                _active.remove(self)
        with self.lock:
            self.link.send({**reply, "serial": self.serial})


class BrokerLink:
    """The worker's channel. From the first call that may overlap another, a dispatcher reads it."""

    def __init__(self, channel: Any) -> None:
        self.channel = channel
        self.queue: Link | None = None
        # What each caller last met, until it asks.
        self.raised: dict[str, Message] = {}
        # A replay says how long the program ran before the recorded reply.
        self.recorded: Message = {}

    def receive(self) -> Message | None:
        if self.queue is None:
            request = self.next_request()
            if request is None or "overlaps" not in request:
                return request
            import wrap_dispatcher

            self.queue = wrap_dispatcher.start(self, _main, request)
        return self.queue.receive()

    def send(self, reply: Message) -> None:
        (self.reply if self.queue is None else self.queue.send)(reply)

    def next_request(self) -> Message | None:
        while request := self.channel.receive():
            self.caller = str(request.get("caller"))
            self.recorded = {"ran": request["$ran"]} if "$ran" in request else {}
            if request["op"] != "raised":
                return request  # type: ignore[no-any-return]
            self.channel.reply(self.raised.pop(self.caller) | self.recorded)
        return None

    def reply(self, reply: Message) -> None:
        reply.pop("serial", None)
        if (failure := reply.pop("failure", None)) is None:
            self.channel.reply(reply | self.recorded)
        else:
            self.raised[self.caller] = reply
            self.channel.fail(*failure)


_main: Caller


def serve(channel: Any, entrypoint: str, options: dict[str, Any]) -> None:
    global _main
    prepare({**options, "entrypoint": entrypoint, "has_channel": True})
    # Programs write where they stand, and open shared files by relative names.
    for name in options.get("links", ()):
        os.symlink(os.path.join(os.path.dirname(entrypoint), name), name)
    channel.reply(None)
    _main = Caller(BrokerLink(channel))
    _main.serve()


def warm_up() -> None:
    wrap_codec.warm_up()


def prepare(given: dict[str, Any]) -> None:
    """Call it on the main thread of each process that runs the program."""
    settings.update(given)
    codec.shared = operations.shared = settings["shared"]
    operations.entrypoint = settings["entrypoint"]
    _active.clear()
    _signal.signal(INTERRUPT, _interrupt)


def call_back(message: Message) -> Message:
    """A thread that the program has started calls back as part of the newest call."""
    caller: Caller | None = getattr(_here, "caller", None) or next(reversed(_active), None)
    if caller is None:
        raise Unsupported("process", "a callback works only while the evaluator waits for a call")
    return caller.call_back(message)


def end(error: BaseException) -> None:
    """Ends the process from any thread, with the status that `error` would give it."""
    code = error.code if isinstance(error, SystemExit) else repr(error)
    if code is not None and not isinstance(code, int):
        print(code, file=sys.__stderr__)
    flush_output()
    os._exit(code & 0xFF if isinstance(code, int) else int(code is not None))


def _interrupt(*_: object) -> None:
    if _here.caller.is_abandoned():
        raise Interrupted


def _tick(request: Message, seconds: float) -> None:
    """Native code such as a regular expression keeps the global lock, but does run signal handlers.

    The evaluator's alarm would end it. Ours lets the thread run that hears of that alarm.
    """
    if "alarm" in request and request["caller"][1] == 0:
        _signal.signal(_signal.SIGVTALRM, lambda *_: None)
        _signal.setitimer(_signal.ITIMER_VIRTUAL, seconds, seconds)


def _perform(request: Message, caller: Caller) -> Message:
    op, own = request["op"], codec.but(seen=Seen())
    snapshot, given, hands_back = None, None, request.get("hands_back")
    reply: Message = {}
    ran: Message = {}
    has_returned, raised = False, None
    try:
        context.enter(request)
        wrap_kept.update(request)
        args, kwargs = own.decode(request["args"])
        # One of them is the dict of keywords.
        if hands_back and own.seen and len(own.seen.objects) > 1:
            given = wrap_kept.Arguments(own, args, kwargs) if wrap_lacks.is_started() else None
            snapshot = Snapshot(own, quick="timed" in request)
        operation = operations.find(op)
        caller.resumed = monotonic_ns() if "timed" in request else None
        try:
            value = operation(*args, **kwargs)
        finally:
            ran = caller.ran()
        has_returned = True
        if op == "getattr" and not callable(value) and _holds(*args):
            reply["held"] = True
        if snapshot and (hands_back == "always" or value is None):
            reply["changes"], snapshot = snapshot.changes(), None
        references = sys.getrefcount(value)
        reply["value"] = (own if "changes" in reply else codec.but(seen=Seen())).encode(value)
    except Exception as error:
        reply = _failure(error, is_answer=isinstance(error, _ANSWERS.get(op, ())))
        raised = type(error)
        reply |= {"unsent": True} if has_returned else {}
        if snapshot and hands_back == "always":
            reply["changes"], snapshot = snapshot.changes(), None
    if snapshot and snapshot.has_changed():
        reply["changed"] = True
    if hands_back:
        reply |= wrap_kept.report(request)
    if given and "value" in reply:
        # A large array is not copied into the reply.
        lent = id(value) if sys.getrefcount(value) > references else 0
        snapshot = value = None
        reply |= wrap_kept.keep(given, lent)
    return {**reply, **ran, **wrap_kept.stale_uses(raised), **context.leave()}


def _holds(owner: object, name: str) -> bool:
    """Whether the attribute is stored, so that the evaluator's changes would reach the program."""
    found = getattr(type(owner), name, None)
    return not hasattr(type(found), "__get__") or type(found).__name__ == "member_descriptor"


def _failure(error: Exception, is_answer: bool) -> Message:
    path, line, step = settings["entrypoint"], 0, error.__traceback__
    while step is not None:
        line = step.tb_lineno if step.tb_frame.f_code.co_filename == path else line
        step = step.tb_next
    if isinstance(error, SyntaxError) and error.filename == path and error.lineno:
        line = error.lineno
    text, file = str(error), getattr(error, "filename", None)
    is_plain = not file and all(type(it) in (str, bytes, int) for it in error.args)
    arguments = codec.encode(list(error.args) if is_plain else [text])
    classes = wrap_errors.ancestry(type(error), codec.shared, operations.number)
    reply: Message = {"raised": [classes, arguments, text, line]}
    if isinstance(error, Unsupported):
        reply["unsupported"] = error.what
    elif isinstance(error, ModuleNotFoundError | NameError):
        reply["missing"] = str(error.name)
    elif isinstance(error, AttributeError) and type(error.obj) is type(sys):
        reply["missing"] = f"{error.obj.__name__}:{error.name}"
    elif isinstance(error, FileNotFoundError):
        reply["missing"] = str(file or text.removesuffix(" not found."))
    if type(token := getattr(error, "_callback_token", None)) is int:
        reply["token"] = token
    if not is_answer:
        from traceback import format_exception

        trace = "".join(format_exception(prune(error)))
        reply["failure"] = [f"{type(error).__name__}: {text}", trace]
    return reply
