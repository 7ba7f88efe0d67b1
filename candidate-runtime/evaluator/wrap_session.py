"""The evaluator's calls to the objects of one program. `wrap_adapter` is the other end.

`wrap` and simple tasks each subclass `Session`, and say what a failure costs.
"""

from __future__ import annotations

from contextlib import nullcontext
from weakref import WeakValueDictionary

import candidate_proxy
import wrap_changes
import wrap_errors
import wrap_remote
from wrap_codec import Codec, NonFinite, Seen
from wrap_handed import Handed
from wrap_remote import Remote, is_remote

TYPE_CHECKING = False  # Importing `typing` would cost every run milliseconds.
if TYPE_CHECKING:
    from collections.abc import Collection
    from contextlib import AbstractContextManager
    from typing import Any, NoReturn

    Message = dict[str, Any]

_ANSWERS = {"next": StopIteration, "getitem": IndexError}


class Call:
    def __init__(self, op: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.op, self.args, self.kwargs = op, args, kwargs
        # Whether a value that is not finite only raises NonFinite.
        self.is_lenient = False
        # Whether the attribute that it has read is stored, and was not computed.
        self.is_held = False
        # The program's number for the arguments, if it has kept some.
        self.kept: int | None = None
        # The arguments as they were when it first called back.
        self.copy: Any = None
        # What its callbacks have raised.
        self.errors: list[BaseException] = []


class Session:
    # How a user allows NaN and infinity, and what else the program's exceptions are instances of.
    non_finite_setting = ""
    error_bases: tuple[type, ...] = ()

    def __init__(self, shared: Collection[str], allow_non_finite: bool) -> None:
        self.codec = Codec(self._refer, self._resolve, shared, allow_non_finite)
        self.codec.borrows = True
        self.handed, self.errors = Handed(), wrap_errors.Classes(shared)
        self._remotes: WeakValueDictionary[int, Remote] = WeakValueDictionary()
        self._classes: dict[str, type[Remote]] = {}

    def fault(self, why: str, kind: type[Exception] = ValueError) -> NoReturn:
        """The program has done what costs it the episode."""
        raise NotImplementedError

    def stop(self, why: str) -> NoReturn:
        """The evaluator has tried what cannot be done across the jails."""
        raise TypeError(why)

    def refuse_special(self, remote: Remote, name: str) -> None:
        """The evaluator is about to be told that the object lacks this, whether or not it does."""

    def refuse_value(self, error: Exception) -> None:
        """A value of the evaluator's could not be encoded, and this is about to be raised."""

    def refuse_stop_iteration(self) -> None:
        """The program's StopIteration is about to become another exception."""

    def reduce(self, remote: Remote) -> object:
        self.stop("an object of the program cannot be pickled")

    def transport(self) -> AbstractContextManager[object]:
        """Surrounds all that a call in one process would not have to do."""
        return nullcontext()

    def send(self, request: Message) -> Any:
        """One call of the broker."""
        raise NotImplementedError

    def prepare(self, call: Call) -> Message:
        """The request's further members."""
        return {}

    def absorb(self, call: Call, reply: Message) -> None:
        """Deals with a reply's further members."""

    def calls_back(self, call: Call, sent: Codec) -> None:
        """One of the evaluator's functions is about to run for the program."""

    def called_back(self, call: Call) -> Message:
        """The further members of the request to resume."""
        return {}

    def returned(self, call: Call, value: object, sent: Codec, received: Codec) -> None:
        """The call is about to return this. The codecs carried its arguments and its value."""

    def raised(self, call: Call, error: Exception, line: int, reply: Message) -> None:
        """The call is about to raise this."""

    def ask(self, op: str, /, *args: object, **kwargs: object) -> Any:
        """Has the adapter do `op`, and returns or raises what that did."""
        return self.perform(Call(op, args, kwargs))

    def perform(self, call: Call) -> Any:
        # For a callback that is due: the codec of its arguments, the function, and those.
        due: tuple[Codec, Any, Any] | None = None
        codec = self.codec.but(seen=Seen())
        while True:
            if due is not None:
                with self.transport():
                    snapshot = wrap_changes.Snapshot(due[0])
                    self.calls_back(call, codec)
                outcome = _run(call, due[1], *due[2])
            with self.transport():
                if due is None:
                    request = {"op": call.op, **self.prepare(call)}
                    request["args"] = self._encode(codec, (call.args, call.kwargs))
                    hands_back = request.get("hands_back")
                else:
                    request = self._resume(call, due[0], snapshot, outcome) | self.called_back(call)
                reply = self.exchange(request)
                if type(reply) is not dict:
                    self.fault("the program sent a malformed reply")
                self.absorb(call, reply)
                if "callback" not in reply:
                    return self._finish(call, codec, reply, hands_back)
                due = self._callback(call, reply["callback"])

    def exchange(self, request: Message) -> Any:
        """An exception passes the broker as a fault, so that the record has it."""
        try:
            return self.send(request)
        except RuntimeError as error:
            if getattr(error, "kind", None) != "exception":
                raise
        return self.send({"op": "raised"})

    def _finish(self, call: Call, codec: Codec, reply: Message, hands_back: object) -> Any:
        sent = codec
        # It is this side that decides, or `f(x) == sorted(x)` could be beaten by emptying `x`.
        if "changes" in reply:
            if not (hands_back == "always" or (hands_back and reply.get("value", 0) is None)):
                self.fault("the program sent a malformed reply")
            self._checked(call, wrap_changes.apply, codec, reply["changes"])
        else:
            codec = self.codec.but(seen=Seen())
        match reply:
            case {"value": form}:
                value = self._checked(call, codec.decode, form)
                candidate_proxy._last[:] = [value]
                self.returned(call, value, sent, codec)
                return value
            case {"token": int(token)} if 0 <= token < len(call.errors):
                raise call.errors[token]
            case {"raised": [list(classes), arguments, str(text), int(line)]}:
                arguments = self._checked(call, self.codec.decode, arguments)
                arguments = arguments if type(arguments) is list else [text]
                kind, bases = self.errors.of(classes), self.error_bases
                if issubclass(kind, _ANSWERS.get(call.op, ())):
                    bases = () if call.op == "next" else bases
                    raise self.errors.instance(classes, arguments, text, *bases)
                # It would quietly cut short the evaluator's `map(function, cases)`.
                if issubclass(kind, StopIteration | StopAsyncIteration):
                    self.refuse_stop_iteration()
                    classes, arguments = [], [text := "the program raised StopIteration"]
                error = self.errors.instance(classes, arguments, text, *bases)
                self.raised(call, error, line, reply)
                raise error
        self.fault("the program sent a malformed reply")

    def _encode(self, codec: Codec, value: object) -> object:
        try:
            return codec.encode(value)
        except (TypeError, ValueError, OverflowError, RecursionError) as error:
            if not _is_from_handler(error):
                self.refuse_value(error)
            raise

    def _checked(self, call: Call, decode: Any, *forms: object) -> Any:
        try:
            return decode(*forms)
        except NonFinite as error:
            if call.is_lenient:
                raise
            why = f"{error}, which would pass a check that only compares"
            why += f"; if it may, set {self.non_finite_setting}"
        except wrap_changes.Overlap as error:
            self.stop(f"{error}, and each crosses as a copy; pass the whole array and an index")
        except ValueError as error:
            # A signal handler of the evaluator's may have raised it.
            if (cause := error.__cause__) is not None and _is_from_handler(cause):
                raise cause from None
            is_change = decode is wrap_changes.apply
            why = "the program sent a malformed value"
            why = "the program changed an argument in a way that cannot cross" if is_change else why
        self.fault(why)

    def _callback(self, call: Call, message: Any) -> tuple[Codec, Any, Any]:
        def resolve(reference: object) -> NoReturn:
            self.fault("the program called back with one of its own objects; only data may cross")

        codec = self.codec.but(seen=Seen(), resolve=resolve)
        match message:
            case [int(number), str(method), form]:
                try:
                    function = self.handed.function(number, method)
                except LookupError:
                    self.fault("the program called back a function that it was not handed")
                match self._checked(call, codec.decode, form):
                    case [tuple(), dict(kwargs)] as given if all(type(it) is str for it in kwargs):
                        return codec.but(resolve=self._resolve), function, given
        self.fault("the program sent a malformed reply")

    def _resume(self, call: Call, codec: Codec, snapshot: Any, outcome: Message) -> Message:
        try:
            changes = snapshot.changes()
            if "value" in outcome:
                outcome = {"value": self._encode(codec, outcome["value"])}
        except Exception as error:
            changes, outcome = [], _failed(call, error)
        if "raised" in outcome:
            outcome["raised"] = wrap_errors.ancestry(outcome["raised"], self.codec.shared)
        return {"op": "resume", "changes": changes, **outcome}

    def _refer(self, value: Any) -> object:
        if is_remote(value):
            if value.__session__ is not self:
                self.stop("an object of an earlier episode cannot be passed to the program")
            return value.__number__
        if (reference := self.handed.refer(value)) is None:
            self.stop(
                f"an instance of {type(value).__name__} cannot be passed to the program: only "
                "data, functions and random generators cross. An enum, dataclass or named tuple "
                "does if both sides share its module, as with --share"
            )
        return reference

    def _resolve(self, reference: object) -> object:
        match reference:
            case {"number": int(number), **description}:
                if (remote := self._remotes.get(number)) is not None:
                    return remote
                if (key := repr(description)) not in self._classes:
                    self._classes[key] = wrap_remote.class_for(self, description)  # type: ignore[arg-type]
                remote = self._classes[key]()
                object.__setattr__(remote, "__number__", number)
                object.__setattr__(remote, "__owners__", ())
                return self._remotes.setdefault(number, remote)
            case {"exception": list(classes)}:
                return self.errors.of(classes)
            case {"handed": int(number)}:
                return self.handed.objects[number][0]
        raise ValueError("not a reference")


def _run(call: Call, function: Any, args: Any, kwargs: Any) -> Message:
    try:
        return {"value": function(*args, **kwargs)}
    except BaseException as error:
        return _failed(call, error)


def _failed(call: Call, error: BaseException) -> Message:
    """The program learns an exception's class. Its words could quote the evaluator's data."""
    call.errors.append(error)
    return {"raised": type(error), "token": len(call.errors) - 1}


def _is_from_handler(error: BaseException) -> bool:
    """Whether it was raised in a function that takes a signal's number and a frame."""
    step = error.__traceback__
    while step is not None:
        frame, step = step.tb_frame, step.tb_next
        values = list(frame.f_locals.values())
        values += [it for value in values if type(value) is tuple for it in value[:2]]
        if any(it is frame.f_back for it in values):
            return True
    return error.__cause__ is not None and _is_from_handler(error.__cause__)
