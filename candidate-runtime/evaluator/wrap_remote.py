"""The program's objects, as a wrapped evaluator holds them, and the calls that reach them."""

from __future__ import annotations

import builtins
import functools
import inspect
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn
from weakref import WeakValueDictionary

import candidate_proxy
import wrap_notes as notes
from wrap_codec import Codec, NonFinite

# An evaluator may give its subprocess an empty environment.
os.environ.setdefault("AGENTIC_CANDIDATE_SOCKET", "/broker/candidate.sock")

_QUOTED_CHARACTERS = 500
# No other special name is ever looked up in the program. numpy would take its
# `__array_interface__`, for one, as an address in this process.
_DESCRIPTIONS = ("__name__", "__qualname__", "__version__")


class Remote:
    """An object in the program's jail. It equals only itself, and has no order or arithmetic."""

    __slots__ = ("__reference__", "__weakref__")
    __reference__: tuple[int, list[str]]

    def __getattr__(self, name: str) -> Any:
        if is_special(name) and name not in _DESCRIPTIONS:
            raise AttributeError(f"{name} is not forwarded to the program")
        return ask("getattr", self, name)

    def __setattr__(self, name: str, value: object) -> None:
        ask("setattr", self, name, value)

    def __dir__(self) -> Any:
        return ask("dir", self)

    def __repr__(self) -> str:
        return f"<object {self.__reference__[0]} of the program>"

    def __str__(self) -> Any:
        return ask("str", self)

    def __copy__(self) -> Any:
        return ask("copy", self)

    def __deepcopy__(self, memo: object) -> Any:
        return ask("deepcopy", self)

    def __reduce__(self) -> Any:
        """The evaluator's own processes all speak to one program, and can pass its objects on."""
        return _resolve, (self.__reference__,)

    @property
    def __signature__(self) -> inspect.Signature:
        """A default value shows as `...`."""
        parameter: Any = inspect.Parameter
        return inspect.Signature(
            [
                parameter(name, kind, default=... if has_default else parameter.empty)
                for name, kind, has_default in ask("signature", self)
            ]
        )


def is_special(name: str) -> bool:
    return name.startswith("__") and name.endswith("__")


def _forward(op: str) -> Callable[..., Any]:
    return lambda self, /, *args, **kwargs: ask(op, self, *args, **kwargs)


def _exit(self: Remote, *_: object) -> None:
    """The program learns nothing of the evaluator's exception, and cannot swallow it."""
    ask("exit", self)


def _array(self: Remote, dtype: object = None, copy: object = None) -> Any:
    return ask("array", self)


def _instancecheck(self: Remote, value: object) -> bool:
    return isinstance(value, Remote) and ask("instancecheck", self, value) is True


# A remote object has those of these that the real one has. `in` falls back on iteration, and so
# compares on this side.
_PROTOCOLS: dict[str, Callable[..., Any]] = {
    **{op: _forward(op) for op in ("call", "len", "iter", "next", "enter")},
    **{op: _forward(op) for op in ("getitem", "setitem", "delitem")},
    **{op: _forward(op) for op in ("bool", "int", "float")},
    "exit": _exit,
    "array": _array,
    "instancecheck": _instancecheck,
}
_remotes: WeakValueDictionary[int, Remote] = WeakValueDictionary()


@functools.cache
def _class_with(protocols: frozenset[str]) -> type[Remote]:
    methods = {f"__{op}__": _PROTOCOLS[op] for op in protocols}
    return type("Remote", (Remote,), {"__slots__": (), **methods})


def _resolve(reference: object) -> Remote:
    match reference:
        case [int(number), list(claimed)]:
            protocols = frozenset(_PROTOCOLS.keys() & claimed)
        case _:
            raise ValueError("not a reference")
    remote = _class_with(protocols)()
    object.__setattr__(remote, "__reference__", (number, sorted(protocols)))
    return _remotes.setdefault(number, remote)


def _refer(value: object) -> object:
    if isinstance(value, Remote):
        return value.__reference__[0]
    if callable(value):
        why = (
            "a callback cannot be passed to the program: it would run the evaluator's code at the "
            "program's command, and calls go only one way. Pass data, or put the function in a "
            "module that the program imports, and name that with --share"
        )
    else:
        why = (
            f"an instance of {type(value).__name__} cannot be passed to the program: only data "
            "crosses. An enum, dataclass or named tuple does if --share names its module"
        )
    notes.write("refused", why)
    raise TypeError(why)


_codec = Codec(_refer, _resolve, notes.SETTINGS["shared"], notes.SETTINGS["allow_non_finite"])
# What this process has last put in two of the notes, to spare each call a file.
_has_told = _has_raised = False


def ask(op: str, /, *args: object, **kwargs: object) -> Any:
    """Has the adapter do `op`, and returns or raises what that did."""
    try:
        return ask_leniently(op, *args, **kwargs)
    except NonFinite as error:
        _fault(f"{error}, which would pass a check that only compares")


def ask_leniently(op: str, /, *args: object, **kwargs: object) -> Any:
    """The same, but a non-finite number only raises NonFinite."""
    global _has_told, _has_raised
    caller = threading.get_native_id()
    forms = {"args": _codec.encode(list(args)), "kwargs": _codec.encode(kwargs)}
    if not _has_told and _holds_data(op, args, kwargs):
        notes.write("told")
        _has_told = True
    try:
        reply = candidate_proxy.handle({"op": op, "caller": caller, **forms})
    except RuntimeError:
        reply = candidate_proxy.handle({"op": "raised", "caller": caller})
    match reply:
        case {"value": form}:
            if _has_raised:
                notes.erase("raised")
                _has_raised = False
            return _decode(form)
        case {"raised": [list(classes), list(arguments), str(text), int(line)]}:
            error = _exception(op, classes, _decode(arguments), text)
            if op not in ("next", "getitem") or not isinstance(error, StopIteration | IndexError):
                notes.write("raised", _public(error, text, line))
                _has_raised = True
            raise error
    _fault("the program sent a malformed reply")


def _holds_data(op: str, args: tuple[object, ...], kwargs: dict[str, object]) -> bool:
    """The name of an attribute is no secret."""
    return op != "getattr" and (bool(kwargs) or any(not isinstance(it, Remote) for it in args))


def _decode(form: object) -> Any:
    try:
        return _codec.decode(form)
    except NonFinite:
        raise
    except ValueError:
        _fault("the program sent a malformed value")


def _fault(why: str) -> NoReturn:
    notes.write("fault", why)
    raise ValueError(why)


def _exception(op: str, classes: list[object], arguments: list[object], text: str) -> Exception:
    """An instance of the first built-in class that can be had. None can end the evaluator."""
    if not all(type(it) in (str, bytes, int) for it in arguments):
        arguments = [text]
    for name in classes:
        kind = vars(builtins).get(name) if isinstance(name, str) else None
        if not (isinstance(kind, type) and issubclass(kind, Exception)):
            continue
        # It would quietly cut short the evaluator's `map(function, cases)`.
        if kind is StopIteration and op != "next":
            return RuntimeError("the program raised StopIteration")
        with suppress(Exception):
            # A SyntaxError's further arguments name a file, which a traceback would quote.
            return kind(text) if issubclass(kind, SyntaxError) else kind(*arguments)
    return RuntimeError(text)


def _public(error: Exception, text: str, line: int) -> str:
    """Once the program has had data, its own words could carry that to the model."""
    where = f" at line {line}" if 0 < line < 100_000 else ""
    words = f": {text[:_QUOTED_CHARACTERS]}" if text and notes.read("told") is None else ""
    return f"the program raised {type(error).__name__}{where}{words}"
