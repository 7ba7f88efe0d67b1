"""A sample's functions, as tests see them. Only plain data come back to be compared."""

from __future__ import annotations

import builtins
from collections.abc import Iterator
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

from grade_link import TEST_MODULES, Case, Fault, Link, ProblemError, clip, show
from wrap_codec import Codec

# Raised in a test's `map` or generator, these would end its loop as if all had passed.
_NOT_RAISED = (StopIteration, StopAsyncIteration)
_MAX_BASES = 32


class Sample:
    """One process of the sample at a time."""

    def __init__(self, link: Link, seconds: float) -> None:
        self._link = link
        self.codec = Codec(self._refer, self._resolve)
        # What is left of the time limit, which all calls share until this is set again.
        self.seconds = seconds
        self.fault: Fault | None = None
        self.calls = 0
        self.last_call: tuple[tuple[Any, ...], object] | None = None
        # Whether the test may hold something that the sample has chosen.
        self.has_answered = False
        # What stands for each of the sample's exception classes, by its id there.
        self._exceptions: dict[int, type] = {}
        # Of each result that arrived as its base, by its id: itself, and the sample's class.
        self.classes: dict[int, tuple[object, object]] = {}

    def load(self, name: str) -> Case:
        """Starts a new process, and imports the program there."""
        self.fault, self.classes = None, {}
        try:
            self.unpack(self.ask({"op": "reset", "seed": 0}))
        except (Fault, Exception) as error:
            case = failure(name, error)
            if isinstance(error, SyntaxError):
                case.verdict = "build_error"
            return case
        self.has_answered = False
        return Case(name)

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
            case {"value": form, "class": kind}:
                value = self.decode(form)
                self.classes[id(value)] = value, self.decode(kind)
                return value
            case {"value": form}:
                return self.decode(form)
            case {"raised": str(base), "name": str(name), "text": str(text), "at": line, **rest}:
                where = f" (line {line})" if type(line) is int and line < 10**9 else ""
                description = clip(f"{name}: {text}".removesuffix(": ")) + where
                raise _exception(base, self._bases(rest.get("classes")), text, description)
        raise self.refuse()

    def decode(self, form: object) -> Any:
        try:
            return self.codec.decode(form)
        except Exception:
            raise self.refuse() from None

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
        request = {"op": "call", "target": target, "arguments": self.codec.encode(list(arguments))}
        if keywords:
            request["keywords"] = self.codec.encode(keywords)
        self.calls += 1
        self.last_call = None
        reply = self.ask(request)
        result = self.unpack(reply)
        self.last_call = arguments, result
        # A function that returns a value cannot change the input of a reference that runs second.
        if result is None and isinstance(changed := self.decode(reply.get("arguments")), list):
            for ours, theirs in zip(arguments, changed, strict=False):
                _update(ours, theirs)
        return result

    def use(self, target: str | int, how: str, *arguments: object) -> Any:
        self.calls += 1
        form = self.codec.encode(list(arguments))
        return self.unpack(self.ask({"op": "use", "target": target, "how": how, "with": form}))

    def notes(self) -> dict[str, str]:
        if self.last_call is None:
            return {}
        arguments, result = self.last_call
        return {"input": show(list(arguments))[1:-1], "got": show(result)}

    def _refer(self, value: object) -> object:
        if type(value) is Remote and type(target := vars(value)["_target"]) is int:
            return target
        if type(value) is Remote:
            return self._refer(self.use(target, "itself"))
        kind = type(value).__name__
        message = f"its test passes a {kind} to the program, and only plain data cross"
        if not self.has_answered or _is_the_tests(value):
            raise ProblemError(message)
        # The test may have made this of a wrong result, which must not void the verdict.
        self.fault = Fault("wrong_answer", message)
        raise self.fault

    def _resolve(self, form: object) -> object:
        match form:
            case [int(number), str(kind)]:
                return Remote(self, number, f"{kind[:40]} object")
            case {"exception": int(key)}:
                return self._exception_class(key)
        raise ValueError("not a reference")


class Remote:
    """Something of the sample's that is not plain data. It equals only itself."""

    _sample: Sample
    _target: str | int
    _label: str

    def __init__(self, sample: Sample, target: str | int, label: str) -> None:
        vars(self).update(_sample=sample, _target=target, _label=label, __name__=label)

    def __call__(self, /, *arguments: object, **keywords: object) -> Any:
        return self._sample.call(self._target, arguments, keywords)

    def __getattr__(self, name: str) -> Any:
        # Libraries look for such names to compare, convert or copy an object.
        if name.startswith("_"):
            raise AttributeError(name)
        return self._sample.use(self._target, "getattr", name)

    def __setattr__(self, name: str, value: object) -> None:
        self._sample.use(self._target, "setattr", name, value)

    def __getitem__(self, key: object) -> Any:
        return self._sample.use(self._target, "getitem", key)

    def __instancecheck__(self, value: object) -> bool:
        if known := self._sample.classes.get(id(value)):
            return self.__subclasscheck__(known[1])
        if _is_the_tests(value):
            return False
        return self._sample.use(self._target, "isinstance", value) is True

    def __subclasscheck__(self, kind: object) -> bool:
        return self._sample.use(self._target, "issubclass", kind) is True

    def __bool__(self) -> bool:
        return self._sample.use(self._target, "bool") is True

    def __len__(self) -> int:
        return int(self._sample.use(self._target, "len"))

    def __iter__(self) -> Iterator[Any]:
        return iter(list.copy(self._sample.use(self._target, "list")))

    def __next__(self) -> Any:
        return next(iter(list.copy(self._sample.use(self._target, "next"))))

    def __repr__(self) -> str:
        return f"<{self._label}>"


def failure(name: str, error: BaseException) -> Case:
    """The case that this has ended."""
    if isinstance(error, Fault):
        return Case(name, error.verdict, clip(error.message))
    if raised := getattr(error, "in_sample", None):
        verdict = "memory_limit" if isinstance(error, MemoryError) else "runtime_error"
        return Case(name, verdict, raised)
    return Case(name, "wrong_answer", clip(f"{type(error).__name__}: {error}".removesuffix(": ")))


def _is_the_tests(value: object) -> bool:
    """Whether nothing that a sample returns could have become this."""
    if isinstance(value, BuiltinFunctionType):
        return isinstance(value.__self__, ModuleType)
    owner = value if isinstance(value, type | FunctionType) else type(value)
    return owner.__module__ in TEST_MODULES or isinstance(value, ModuleType)


def _exception(base: str, own: list[type], text: str, description: str) -> Exception:
    """One of Python's classes, and of the sample's `own`, so that a test can expect it."""
    kind: Any = vars(builtins).get(base)
    is_plain = isinstance(kind, type) and issubclass(kind, Exception)
    kind = kind if is_plain and not issubclass(kind, _NOT_RAISED) else RuntimeError
    try:
        if own:
            kind = type(kind.__name__, tuple(own) if kind is Exception else (kind, *own), {})
        error: Exception = kind(text)
    except TypeError:
        plain = "UnicodeError" if issubclass(kind, UnicodeError) else "RuntimeError"
        return _exception(plain, own, text, description)
    vars(error)["in_sample"] = description
    return error


def _update(ours: Any, theirs: Any) -> None:
    """Makes an argument what a function that works in place has left of it."""
    if type(ours) is type(theirs) and type(ours) in (list, bytearray):
        ours[:] = theirs
    elif type(ours) is type(theirs) and type(ours) in (dict, set):
        ours.clear()
        ours.update(theirs)
