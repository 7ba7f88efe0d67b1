"""Lets a problem's tests call a sample's functions. It shares their process, so it is not trusted.

A reply has `value`, or `raised`. What is not plain data stays here, and is known by a number.
"""

from __future__ import annotations

import builtins
import operator
import sys
from collections import deque
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cache
from itertools import islice
from types import ModuleType
from typing import Any

import wrap_changes
import wrap_errors
from grade_held import Held
from wrap_codec import Codec

_PATH = "/program/src/program.py"
_MAX_MESSAGE = 2000
# Each call looks through the items of all that both sides hold. More than the first figure counts
# towards the second, after which they are let go, so that many calls stay within the time limit.
_FEW_ITEMS, _MAX_ITEMS = 1000, 5_000_000
_ITEMS_PER_OBJECT = 100

_objects: list[Any] = []
_numbers: dict[int, int] = {}
_items_watched = 0
_module = ModuleType("solution")


def _refer(value: object) -> object:
    if isinstance(value, type) and issubclass(value, Exception):
        return {"exception": id(value)}
    if (number := _numbers.setdefault(id(value), len(_objects))) == len(_objects):
        _objects.append(value)
    kind: Any = type(value)
    reference = [number, [[str(it.__module__), it.__name__] for it in kind.__mro__]]
    if kind.__eq__ is object.__eq__ or callable(value):
        return reference
    with suppress(Exception):
        return [*reference, hash(value)]
    return [*reference, 0]


def _resolve(target: Any) -> object:
    return object() if target is None else _find(target)


_codec = Codec(_refer, _resolve)
# For the tests that say what they have changed.
_holding = _codec.but()
_held = Held(_holding)


def handle(request: dict[str, Any]) -> object:
    if request["op"] == "map":
        name, method = request["name"], request["method"]
        return [_attempt(_apply, name, method, form) for form in request["inputs"]]
    if request["op"] == "reset":
        return _attempt(_load)
    if "changes" not in request:
        return _attempt(_call, request)
    effects: dict[str, object] = {"changes": []}
    return {**_attempt(_call_holding, request, effects), **effects, "kept": _release()}


def _attempt(operation: Callable[..., dict[str, Any]], *arguments: object) -> dict[str, Any]:
    try:
        return operation(*arguments)
    except Exception as error:
        base = next(it for it in type(error).__mro__ if vars(builtins).get(it.__name__) is it)
        trace, line = error.__traceback__, None
        while trace:
            line = trace.tb_lineno if trace.tb_frame.f_code.co_filename == _PATH else line
            trace = trace.tb_next
        message = str(error)[:_MAX_MESSAGE]
        reply = {"raised": base.__name__, "name": type(error).__name__, "text": message, "at": line}
        own = [id(it) for it in type(error).__mro__ if it.__module__ != "builtins"]
        return {**reply, "classes": own, "ancestry": wrap_errors.ancestry(type(error), ())[:1]}


def _value(value: object, codec: Codec = _codec) -> dict[str, object]:
    reply = {"value": codec.encode(value)}
    # A subclass of plain data arrives as its base, and a test may still ask for its class.
    if type(value).__module__ == _module.__name__:
        reply["class"] = _codec.encode(type(value))
        # A copy lacks a container's own methods, so a test that calls one takes the object.
        if isinstance(value, list | dict | set | deque):
            added = {*dir(value)} - {*dir(_library_base(type(value)))}
            reply |= {
                "methods": sorted(it for it in added if it[0] != "_"),
                "object": _refer(value),
            }
    return reply


def _library_base(kind: type) -> type:
    return next(it for it in kind.__mro__ if it.__module__ != _module.__name__)


def _content(container: Any) -> object:
    base = next(it for it in (list, dict, set, deque) if isinstance(container, it))
    return base(container)


def _load() -> dict[str, object]:
    sys.modules[_module.__name__], _module.__file__ = _module, _PATH
    with open(_PATH, "rb") as file:
        exec(compile(file.read(), _PATH, "exec", dont_inherit=True), vars(_module))
    return {"value": None}


def _find(target: str | int) -> Any:
    if isinstance(target, int):
        return _objects[target]
    if target not in vars(_module):
        raise NameError(f"name {target!r} is not defined")
    return vars(_module)[target]


def _apply(name: str, may_be_method: bool, form: object) -> dict[str, object]:
    owner = vars(_module).get("Solution") if may_be_method else None
    function = getattr(owner(), name) if owner and hasattr(owner, name) else _find(name)
    return _value(function(*_codec.decode(form)))


def _restore_order(built: set[object], order: list[object]) -> None:
    """A set's order depends on the size of its table, which differs for a literal."""
    if list(built) != order == list(set(frozenset(order))):
        built.clear()
        built.update(frozenset(order))


def _arguments(request: dict[str, Any], codec: Codec) -> tuple[tuple[Any, ...], dict[str, Any]]:
    arguments = codec.decode(request["arguments"])
    for at, value in enumerate(arguments):
        if type(value) is set:
            # It, or an item, may have crossed before.
            with suppress(KeyError, ValueError):
                _restore_order(value, _codec.decode(request["arguments"]["tuple"][at]["set"]))
    return arguments, codec.decode(request["keywords"]) if "keywords" in request else {}


def _perform(request: dict[str, Any], arguments: Any, keywords: Any) -> object:
    target = _find(request["target"])
    if request["op"] == "use":
        return _USES[request["how"]](target, *arguments)
    return target(*arguments, **keywords)


def _call(request: dict[str, Any]) -> dict[str, object]:
    return _value(_perform(request, *_arguments(request, _codec)))


def _call_holding(request: dict[str, Any], effects: dict[str, Any]) -> dict[str, object]:
    try:
        wrap_changes.apply(_holding, request["changes"])
        arguments, keywords = _arguments(request, _holding)
    except Exception:
        _held.release()
        _held.keep([])
        raise
    _held.keep(request["kept"])
    _held.watch(_holding)
    context: AbstractContextManager[None] = nullcontext()
    if "context" in request:
        context = __import__("grade_setup").entered(request["context"], _codec, effects)
    try:
        with context:
            result = _perform(request, arguments, keywords)
    finally:
        effects["changes"] = _held.encoded(_held.changes)
    return {**_held.encoded(lambda: _value(result, _holding)), **_within(result, arguments)}


def _within(result: Any, arguments: tuple[Any, ...]) -> dict[str, object]:
    """Says if the result is an argument, or a view of one."""
    numpy: Any = sys.modules.get("numpy")
    for at, whole in enumerate(arguments):
        if result is whole:
            return {"within": [at]}
        is_array = numpy and type(result) is type(whole) is numpy.ndarray
        if is_array and numpy.may_share_memory(result, whole):
            return {"within": [at, result.ctypes.data - whole.ctypes.data, list(result.strides)]}
    return {}


def _release() -> list[int]:
    global _items_watched
    kept = _held.release()
    sizes = (getattr(it, "size", 0) or operator.length_hint(it) for it in _held.seen.objects)
    items = sum(it for it in sizes if type(it) is int) + _ITEMS_PER_OBJECT * len(kept)
    _items_watched += items if items > _FEW_ITEMS else 0
    if items > _FEW_ITEMS and _items_watched > _MAX_ITEMS:
        _held.keep(kept := [])
    return kept


def _is_equal(one: object, other: object) -> bool:
    with suppress(Exception):
        if one == object():
            return False
    return bool(one == other)


def _operate(target: object, name: str, other: object) -> object:
    if function := getattr(operator, f"__{name}__", None):
        return function(target, other)
    return getattr(operator, f"__{name[1:]}__")(other, target)


def _exit(target: Any, base: str = "", *_: str) -> None:
    kind = vars(builtins).get(base)
    target.__exit__(kind, kind and kind.__new__(kind), None)


@cache
def _loop() -> Any:
    return __import__("asyncio").new_event_loop()


_USES: dict[str, Callable[..., object]] = {
    **{it: getattr(operator, it) for it in "getitem setitem delitem contains neg abs".split()},
    **{it: vars(builtins)[it] for it in "getattr setattr bool len str repr int float iter".split()},
    "content": _content,
    "itself": lambda target: target,
    "isinstance": lambda target, value: isinstance(value, target),
    "issubclass": lambda target, kind: issubclass(kind, target),
    "dataclasses": lambda it, name, more: getattr(__import__("dataclasses"), name)(it, **more),
    "eq": _is_equal,
    "operate": _operate,
    "take": lambda target, count: list(islice(target, count)),
    "enter": lambda target: target.__enter__(),
    "exit": _exit,
    "await": lambda target: _loop().run_until_complete(target),
}
