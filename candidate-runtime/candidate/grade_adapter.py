"""Lets a problem's tests call a sample's functions. It shares their process, so it is not trusted.

A reply has `value`, or `raised`. What is not plain data stays here, and is known by a number.
"""

from __future__ import annotations

import builtins
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from wrap_codec import Codec

_PATH = "/program/src/program.py"
_MAX_MESSAGE = 2000

_objects: list[Any] = []
_module = ModuleType("solution")


def _refer(value: object) -> object:
    if isinstance(value, type) and issubclass(value, Exception):
        return {"exception": id(value)}
    _objects.append(value)
    return [len(_objects) - 1, type(value).__name__]


def _resolve(number: Any) -> object:
    return _objects[number]


_codec = Codec(_refer, _resolve)


def handle(request: dict[str, Any]) -> object:
    if request["op"] == "map":
        name, method = request["name"], request["method"]
        return [_attempt(_apply, name, method, form) for form in request["inputs"]]
    return _attempt(_OPERATIONS[request["op"]], request)


def _attempt(operation: Callable[..., object], *arguments: object) -> object:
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
        return {**reply, "classes": own}


def _value(value: object) -> dict[str, object]:
    reply = {"value": _codec.encode(value)}
    # A subclass of plain data arrives as its base, and a test may still ask for its class.
    if type(value).__module__ == _module.__name__:
        reply["class"] = _codec.encode(type(value))
    return reply


def _load(_: object) -> object:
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


def _apply(name: str, may_be_method: bool, form: object) -> object:
    owner = vars(_module).get("Solution") if may_be_method else None
    function = getattr(owner(), name) if owner and hasattr(owner, name) else _find(name)
    return _value(function(*_codec.decode(form)))


def _in_order(built: set[object], order: list[object]) -> set[object]:
    """A set's order depends on the size of its table, which differs for a literal."""
    literal = set(frozenset(order))
    return literal if list(built) != order == list(literal) else built


def _call(request: dict[str, Any]) -> object:
    arguments = _codec.decode(request["arguments"])
    for at, value in enumerate(arguments):
        if type(value) is set:
            arguments[at] = _in_order(value, _codec.decode(request["arguments"][at]["set"]))
    keywords = _codec.decode(request["keywords"]) if "keywords" in request else {}
    result = _find(request["target"])(*arguments, **keywords)
    reply = _value(result)
    if result is None:
        reply["arguments"] = _codec.encode(arguments)
    return reply


def _use(request: dict[str, Any]) -> object:
    return _value(_USES[request["how"]](_find(request["target"]), *_codec.decode(request["with"])))


_USES: dict[str, Callable[..., object]] = {
    "itself": lambda target: target,
    "getattr": getattr,
    "setattr": setattr,
    "getitem": lambda target, key: target[key],
    "isinstance": lambda target, value: isinstance(value, target),
    "issubclass": lambda target, kind: issubclass(kind, target),
    "bool": bool,
    "len": len,
    "next": lambda target: [it for _, it in zip(range(1), target, strict=False)],
    "list": list,
}
_OPERATIONS = {"reset": _load, "call": _call, "use": _use}
