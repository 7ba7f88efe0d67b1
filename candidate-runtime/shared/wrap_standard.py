"""The standard library's values, for `wrap_codec`. A subclass goes as its base."""

from __future__ import annotations

import array
import collections
import math
import sys
import types

from wrap_codec import attribute_names, exactly

TYPE_CHECKING = False  # Importing `typing` would cost every run milliseconds.
if TYPE_CHECKING:
    from typing import Any

    from wrap_codec import Parts

_NONE = type(None)
_VIEWS: dict[type, str] = {type({}.keys()): "keys", type({}.values()): "values"}
_VIEWS[type({}.items())] = "items"
# The concrete classes first.
_PATHS = ("PosixPath", "PurePosixPath", "PureWindowsPath")


def take_apart(value: Any) -> Parts:
    def is_a(module: str, name: str) -> bool:
        return issubclass(type(value), getattr(sys.modules.get(module), name, ()))

    for name in ("Counter", "OrderedDict"):
        if is_a("collections", name):
            return name, _flat(value)
    if is_a("collections", "defaultdict"):
        return "defaultdict", [_factory(value.default_factory), *_flat(value)]
    if is_a("collections", "deque"):
        return "deque", [value.maxlen, *value]
    if is_a("collections", "ChainMap"):
        return "ChainMap", list(value.maps)
    if is_a("types", "SimpleNamespace"):
        return "namespace", _flat(vars(value))
    if is_a("types", "MappingProxyType"):
        return "proxy", _flat(value)
    for kind, name in _VIEWS.items():
        if issubclass(type(value), kind):
            return name, _flat(dict(value)) if name == "items" else list(value)
    if is_a("array", "array"):
        return "array", [value.typecode, value.tobytes()]
    if type(value) is memoryview and value.ndim == 1 and len(value.format) == 1:
        return "memoryview", [value.format, value.tobytes(), value.readonly]
    if is_a("fractions", "Fraction"):
        return "Fraction", [int(value.numerator), int(value.denominator)]
    if is_a("decimal", "Decimal"):
        return "Decimal", [sys.modules["decimal"].Decimal.__str__(value)]
    if is_a("uuid", "UUID"):
        return "UUID", [value.int]
    for name in _PATHS:
        if is_a("pathlib", name):
            return "path", [name, str(value)]
    if is_a("zoneinfo", "ZoneInfo") and value.key:
        return "ZoneInfo", [value.key]
    if is_a("datetime", "timezone"):
        return "timezone", list(value.__getinitargs__())
    if is_a("datetime", "timedelta"):
        return "timedelta", [value.days, value.seconds, value.microseconds]
    is_date, is_time = is_a("datetime", "date"), is_a("datetime", "time")
    date = [value.year, value.month, value.day] if is_date else []
    if is_time or is_a("datetime", "datetime"):
        if value.tzinfo is not None and take_apart(value.tzinfo) is None:
            return None
        time = [value.hour, value.minute, value.second, value.microsecond]
        return "time" if is_time else "datetime", [value.tzinfo, value.fold, *date, *time]
    return ("date", date) if is_date else None


def is_finite(value: Any) -> bool:
    if type(value) is array.array or type(value) is memoryview:
        code = value.format if isinstance(value, memoryview) else value.typecode
        return code not in "efd" or all(map(math.isfinite, value))
    return type(value).__name__ != "Decimal" or bool(value.is_finite())


def _factory(factory: object) -> object:
    """A function that only gives a constant, as most do, is replaced by a tuple with that."""
    if type(factory) is _Constant:
        return (factory.value,)
    code = getattr(factory, "__code__", None) if type(factory) is types.FunctionType else None
    if code and not code.co_names and not code.co_freevars and not code.co_argcount:
        constant = factory()  # type: ignore[operator]
        if type(constant) in (_NONE, bool, int, float, str):
            return (constant,)
    return factory


def _flat(mapping: Any) -> list[Any]:
    return [*mapping.keys(), *mapping.values()]


def _mapping(*flat: Any) -> dict[Any, Any]:
    return dict(zip(flat[: len(flat) // 2], flat[len(flat) // 2 :], strict=True))


class _Constant:
    def __init__(self, value: object) -> None:
        self.value = value

    def __call__(self) -> object:
        return self.value


def _defaultdict(factory: Any, *flat: Any) -> object:
    if type(factory) is tuple:
        factory = _Constant(*factory)
    return collections.defaultdict(factory if callable(factory) else None, _mapping(*flat))


def _namespace(*flat: Any) -> object:
    members = _mapping(*flat)
    attribute_names(members)
    return types.SimpleNamespace(**members)


def _memoryview(code: Any, data: bytes, readonly: object) -> object:
    exactly(bytes, data)
    return memoryview(data if readonly is True else bytearray(data)).cast(code)


def _path(name: str, text: str) -> object:
    import pathlib

    return getattr(pathlib, _PATHS[_PATHS.index(name)])(*exactly(str, text))


def _new(module: str, name: str, *kinds: type) -> Any:
    """Calls a class of the standard library with parts of these types."""
    return lambda *parts: getattr(__import__(module), name)(*exactly(kinds, *parts))


def _timezone(*parts: Any) -> object:
    import datetime

    return datetime.timezone(*exactly((datetime.timedelta, str), *parts))


def _moment(name: str) -> Any:
    def build(zone: object, fold: int, *numbers: int) -> object:
        exactly(int, fold, *numbers)
        return getattr(__import__("datetime"), name)(*numbers, tzinfo=zone, fold=fold)

    return build


BUILDERS: dict[str, Any] = {
    "Counter": lambda *flat: collections.Counter(_mapping(*flat)),
    "OrderedDict": lambda *flat: collections.OrderedDict(_mapping(*flat)),
    "defaultdict": _defaultdict,
    "deque": lambda most, *items: collections.deque(items, *exactly((int, _NONE), most)),
    "ChainMap": collections.ChainMap,
    "namespace": _namespace,
    "proxy": lambda *flat: types.MappingProxyType(_mapping(*flat)),
    "keys": lambda *keys: dict.fromkeys(keys).keys(),
    "values": lambda *items: dict(enumerate(items)).values(),
    "items": lambda *flat: _mapping(*flat).items(),
    "array": lambda code, data: array.array(*exactly(str, code), *exactly(bytes, data)),
    "memoryview": _memoryview,
    "Fraction": _new("fractions", "Fraction", int),
    "Decimal": _new("decimal", "Decimal", str),
    "UUID": lambda number: __import__("uuid").UUID(int=exactly(int, number)[0]),
    "path": _path,
    "ZoneInfo": _new("zoneinfo", "ZoneInfo", str),
    "timezone": _timezone,
    "timedelta": _new("datetime", "timedelta", int),
    "date": _new("datetime", "date", int),
    "time": _moment("time"),
    "datetime": _moment("datetime"),
}
