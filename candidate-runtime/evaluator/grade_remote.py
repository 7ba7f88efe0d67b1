"""A sample's functions, as tests see them. Only plain data come back to be compared."""

from __future__ import annotations

import builtins
import copy
import re
import sys
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import TYPE_CHECKING, Any

import grade_reach
import grade_usage
import wrap_changes
import wrap_errors
from grade_held import Held
from grade_link import TEST_MODULES, Case, Fault, Link, ProblemError, clip, show
from grade_objects import Remote, forward_dataclass_functions, library_class
from wrap_codec import Codec

if TYPE_CHECKING:
    from grade_context import Context

_MAX_BASES, _MAX_METHODS = 32, 256


class Sample:
    """One process of the sample at a time. `text` has all its tests, if they are code."""

    def __init__(
        self, link: Link, seconds: float, text: str = "", asked_for: str = "", told: str = ""
    ) -> None:
        self._link, self.text = link, text
        forward_dataclass_functions(f"{told}\n{text}")
        # What the problem says about the code that it wants, and the prompt's classes by name.
        self.asked_for = asked_for
        self.prompt_classes: dict[str, type] = {}
        # The part of that which the sample's author has seen.
        self.told = told
        self.codec = Codec(self.refer, self._resolve)
        # What is left of the time limit, which all calls share until this is set again.
        self.seconds = seconds
        self.fault: Fault | None = None
        self.calls = 0
        self.last_call: tuple[tuple[Any, ...], object] | None = None
        # Whether the test may hold something that the sample has chosen.
        self.has_answered = False
        # While a reply is read or a failure is described, its objects are not asked anything.
        self.is_busy = False
        # Only for a test that could tell the difference.
        self.held: Held | None = None
        self.context: Context | None = None
        # Whether it has made a change that the test does not expect, and whether to hide those.
        self.has_surprised = self.hides_surprises = False
        # What a note shows of the arguments of a call that has changed them.
        self._input: str | None = None
        self._expected: dict[object, bool] = {}
        # The name by which the test has got each member of an object, and what it now calls.
        self._members: dict[str | int, str] = {}
        self._is_callee_asked_for = True
        self._remotes: dict[str | int, Remote] = {}
        # What stands for each of the sample's exception classes, by its id there.
        self._exceptions: dict[int, type] = {}
        # Of each result that arrived as its base, by its id: itself, and the sample's class.
        self.classes: dict[int, tuple[object, object]] = {}

    def load(self, name: str) -> Case:
        """Starts a new process, and imports the program there."""
        self.fault, self.classes, self._members = None, {}, {}
        self._remotes = {key: it for key, it in self._remotes.items() if type(key) is str}
        try:
            self.unpack(self.ask({"op": "reset", "seed": 0}))
        except (Fault, Exception) as error:
            case = failure(name, error)
            if isinstance(error, SyntaxError):
                case.verdict = "build_error"
            return case
        self.has_answered = False
        return Case(name)

    def named(self, name: str) -> Remote:
        return self._remotes.setdefault(name, Remote(self, name, name))

    def names(self) -> frozenset[str]:
        """Those that it supplies."""
        return frozenset(it for it in self._remotes if type(it) is str)

    def ask(self, request: dict[str, object]) -> Any:
        if self.fault is None:
            try:
                # A reset has the run's own limit.
                limit = None if request["op"] == "reset" else max(self.seconds, 0.001)
                reply, usage = self._link.call("handle", request, limit)
                self.seconds -= getattr(usage, "wall_seconds", 0)
                if self.seconds >= 0:
                    return reply
                self.fault = Fault("timeout", "")
            except Fault as fault:
                self.fault = fault
        raise self.fault

    def unpack(self, reply: object) -> Any:
        self.has_answered = True
        match reply:
            case {"value": form, "methods": list(names), "object": reference} if any(
                type(it) is str and f".{it}" in self.text for it in names[:_MAX_METHODS]
            ):
                # Both sides number the objects that cross.
                self.decode(form)
                if type(value := self.decode({"object": reference})) is Remote:
                    vars(value)["_is_container"] = True
                return value
            case {"value": form, "class": kind}:
                value = self.decode(form)
                self.classes[id(value)] = value, self.decode(kind)
                return value
            case {"value": form}:
                return self.decode(form)
            case {"raised": str(base), "name": str(name), "text": str(text), "at": line, **rest}:
                where = f" (line {line})" if type(line) is int and line < 10**9 else ""
                description = clip(f"{name}: {text}".removesuffix(": ")) + where
                # In a test's `map` or loop, these would end it as if all had passed.
                is_stop = base in ("StopIteration", "StopAsyncIteration")
                if is_stop and not (
                    base == "StopIteration" and grade_usage.expects_stop(self.text)
                ):
                    base = "RuntimeError"
                own = self._bases(rest.get("classes"))
                error = _library_exception(rest.get("ancestry"), own, text)
                error = error or _exception(base, own, text)
                vars(error)["in_sample"] = description
                raise error
        raise self.refuse()

    def decode(self, form: object) -> Any:
        self.is_busy = True
        try:
            return self.codec.decode(form)
        except Exception:
            raise self.refuse() from None
        finally:
            self.is_busy = False

    def _bases(self, ids: object) -> list[type]:
        if not isinstance(ids, list) or not all(type(it) is int for it in ids):
            raise self.refuse()
        return [self._exception_class(it) for it in dict.fromkeys(ids[:_MAX_BASES])]

    def _exception_class(self, key: int) -> type:
        """It matches only what the sample raises, and so never a test's own AssertionError."""
        if key not in self._exceptions:
            self._exceptions[key] = type("SampleError", (Exception,), {})
        return self._exceptions[key]

    def refuse(self) -> Fault:
        self.fault = Fault("invalid_reply", "it forged a reply")
        return self.fault

    def call(self, target: str | int, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        self.last_call = self._input = None
        result = self._exchange({"op": "call", "target": target}, arguments, keywords)
        self.last_call = arguments, result
        return result

    def use(self, target: str | int, how: str, *arguments: object) -> Any:
        result = self._exchange({"op": "use", "target": target, "how": how}, arguments, {})
        if how == "getattr" and type(result) is Remote:
            self._members[result._target] = str(arguments[0])
        return result

    def _is_asked_for(self, request: dict[str, Any]) -> bool:
        """If not, right code may have returned plain data, whose methods take any argument."""
        target, how = request["target"], request.get("how")
        name = f"__{how}__" if how else self._members.get(target)
        if type(target) is str or name is None or re.search(rf"def {name}\b", self.asked_for):
            return True
        has_class = any(type(it) is str and it[0].isupper() for it in self._remotes)
        is_plain = any(hasattr(it, name) for it in (list, dict, set, str))
        return has_class and (how == "setattr" or not is_plain)

    def _exchange(self, request: dict[str, object], arguments: Any, keywords: Any) -> Any:
        def encode() -> None:
            if self.held:
                request["changes"] = self.held.changes()
            request["arguments"] = self.codec.encode(tuple(arguments))
            if keywords:
                request["keywords"] = self.codec.encode(keywords)

        self._is_callee_asked_for = self._is_asked_for(request)
        if self.context:
            arguments, keywords, request["context"] = self.context.enter(arguments, keywords)
        if self.held:
            self.held.encoded(encode)
            request["kept"] = self.held.release()
        else:
            encode()
        self.calls += 1
        reply = self.ask(request)
        if not self.held:
            return self.unpack(reply)
        given = [*arguments, *keywords.values()]
        is_hidden = self._attempt(self._take_effects, reply, arguments, given, self.held)
        try:
            value = self.unpack(reply)
            self._attempt(lambda _: grade_reach.require_bounded([value]), reply)
        finally:
            self._attempt(self._keep, reply, self.held)
        return value if is_hidden else self._attempt(_within, reply, arguments, value)

    def _attempt(self, step: Any, reply: object, *more: object) -> Any:
        """Whatever is wrong with a reply is the sample's failure."""
        self.is_busy = True
        try:
            return step(reply, *more)
        except Exception as error:
            self.fault = self.fault or Fault("invalid_reply", f"it cannot be followed: {error}")
            raise self.fault from None
        finally:
            self.is_busy = False

    def _take_effects(self, reply: Any, arguments: Any, given: list[Any], held: Held) -> bool:
        """Does here what the call has done there. Says whether it has hidden any of that."""
        changes, report = reply["changes"], reply.get("context")
        _require_ascending([it for it, _ in changes])
        files = self.context.overwritten(report) if self.context and report else set()
        objects = {id(it): it for it in (held.seen.objects[number] for number, _ in changes)}
        written = self.context.written(report) if self.context and report and changes else set()
        is_none = reply.get("value", 0) is None
        surprises = self._surprises({*objects}, files, written, given, is_none)
        self.has_surprised |= bool(surprises)
        if is_hidden := bool(surprises) and self.hides_surprises:
            same = {id(it): it for it in self._remotes.values()}
            same |= {key: it for key, it in objects.items() if key not in surprises}
            held.seen.objects = copy.deepcopy(held.seen.objects, same)
        if changes:
            self._input = self._input or show(list(arguments))
            for number, form in changes:
                match form, held.seen.objects[number]:
                    case {"array": ["C", {"shape": shape}]}, array if list(array.shape) != shape:
                        array.shape = shape
            wrap_changes.apply(self.codec, changes)
            grade_reach.require_bounded(held.seen.objects)
        if self.context and report:
            self.context.leave(reply, files & surprises if is_hidden else set())
        return is_hidden

    def _surprises(
        self, objects: set[int], files: set[str], written: set[str], given: list[Any], is_none: bool
    ) -> set[object]:
        """The changed objects, by id, and files that the test does not expect to change."""
        if not objects and not files:
            return set()
        # Each argument is decided with all that it holds, and each file alone.
        groups: dict[int | str, set[Any]] = {it: {it} for it in files}
        blank = tuple(map(grade_reach.is_blank, given))
        for at, it in enumerate(given if objects else ()):
            groups[at] = objects & grade_reach.ids(it)
            objects = objects - groups[at]
        groups[-1] = objects

        def is_sample(name: str, value: object) -> bool:
            return type(value) is Remote or value is None and name in self._remotes

        place = tuple((it.f_code, it.f_lasti) for it in grade_usage.stack())
        surprises: set[object] = set()
        for name, changed in groups.items():
            if changed and (key := (name, blank, is_none, place)) not in self._expected:
                is_blank = type(name) is int and name >= 0 and blank[name]
                change = grade_usage.Change(changed, is_none, is_blank, any(blank), written)
                self._expected[key] = grade_usage.expects_change(self.text, is_sample, change)
            if changed and not self._expected[key]:
                surprises |= changed
        return surprises

    def _keep(self, reply: Any, held: Held) -> None:
        _require_ascending(reply["kept"])
        held.keep(reply["kept"])
        # An object of the test's own, in a list that the sample holds, is a blank one there.
        held.watch(self.codec.but(refer=lambda it: it._target if type(it) is Remote else None))

    def notes(self) -> dict[str, str]:
        if self.last_call is None:
            return {}
        arguments, result = self.last_call
        try:
            return {"input": (self._input or show(list(arguments)))[1:-1], "got": show(result)}
        except Exception:
            return {}

    @staticmethod
    def is_the_tests(value: Any) -> bool:
        """Whether nothing that a sample returns could have become this."""
        if type(value) is BuiltinFunctionType:
            return isinstance(value.__self__, ModuleType)
        owner = value if issubclass(type(value), type | FunctionType) else type(value)
        return owner.__module__ in (*TEST_MODULES, "unittest.mock") or type(value) is ModuleType

    def refer(self, value: object, why_not: str = "") -> object:
        if type(value) is Remote:
            return value._target
        kind = type(value).__name__
        message = why_not or f"its test passes a {kind} to the program, and only plain data cross"
        is_certain = self.is_the_tests(value) and (bool(why_not) or self._is_callee_asked_for)
        if not self.has_answered or is_certain:
            raise ProblemError(message)
        # The test may have made this of a wrong result, which must not void the verdict.
        self.fault = Fault("wrong_answer", message)
        raise self.fault

    def _resolve(self, form: object) -> object:
        match form:
            case [int(number), [[str(module), str(kind)], *_] as ancestry, *hashed]:
                if number not in self._remotes:
                    self._remotes[number] = new = Remote(self, number, f"{kind[:40]} object")
                    known = self.prompt_classes.get(kind)
                    vars(new)["_class"] = known or library_class(ancestry[:_MAX_BASES], self.text)
                    vars(new)["_class_name"] = module, kind
                    if hashed and type(hashed[0]) is int:
                        vars(new).update(_has_equality=True, _hash=hashed[0])
                return self._remotes[number]
            case {"exception": int(key)}:
                return self._exception_class(key)
        raise ValueError("not a reference")


def failure(name: str, error: BaseException) -> Case:
    """The case that this has ended."""
    if isinstance(error, Fault):
        return Case(name, error.verdict, clip(error.message))
    if raised := getattr(error, "in_sample", None):
        verdict = "memory_limit" if isinstance(error, MemoryError) else "runtime_error"
        return Case(name, verdict, raised)
    try:
        text = str(error)
    except Exception:
        text = ""  # It quotes a value of the sample's that cannot be printed.
    return Case(name, "wrong_answer", clip(f"{type(error).__name__}: {text}".removesuffix(": ")))


def _require_ascending(numbers: list[int]) -> None:
    """A number that is repeated would multiply the work here."""
    if not all(one < other for one, other in zip([-1, *numbers], numbers, strict=False)):
        raise ValueError("its objects are out of order")


def _exception(base: str, own: list[type], text: str) -> Exception:
    """One of Python's classes, and of the sample's `own`, so that a test can expect it."""
    kind: Any = vars(builtins).get(base)
    kind = kind if isinstance(kind, type) and issubclass(kind, Exception) else RuntimeError
    try:
        if own:
            kind = type(kind.__name__, tuple(own) if kind is Exception else (kind, *own), {})
        return kind(text)  # type: ignore[no-any-return]
    except TypeError:
        plain = "UnicodeError" if issubclass(kind, UnicodeError) else "RuntimeError"
        return _exception(plain, own, text)


def _library_exception(ancestry: object, own: list[type], text: str) -> Exception | None:
    """Such as `json.JSONDecodeError`, which a test may expect."""
    match ancestry:
        case [[str(module), str()] as nearest, *_] if module != "builtins":
            classes = wrap_errors.Classes(())
            if classes.of([nearest]) is not RuntimeError:
                return classes.instance([nearest], [text], text, *own)
    return None


def _within(reply: Any, arguments: Any, value: Any) -> Any:
    """The result, if it is an argument that cannot change, or a view of an array among them."""
    match reply.get("within"):
        case [int(at)] if type(arguments[at]) in (str, bytes, tuple, frozenset):
            return arguments[at]
        case [int(at), int(offset), list(strides)]:
            whole, array = arguments[at], sys.modules["numpy"].ndarray
            if type(whole) is type(value) is array and whole.flags.forc:
                # numpy keeps a view within its buffer.
                is_plain = whole.dtype == value.dtype and not whole.dtype.hasobject
                return (
                    array(value.shape, value.dtype, whole, offset, strides) if is_plain else value
                )
    return value
