"""Carries Python values between an evaluator and its program, as JSON and without pickle.

None, bools, text, lists, small integers and finite floats are their own forms. Any other form is an
object with one key, which names its kind. Both sides have this file. What the evaluator decodes is
hostile: decoding builds only the types named here, in memory that is proportional to the form.

A library's types are in a module of their own, which is imported when one of them is first met.
It has `take_apart(value)`, which gives a kind and its parts, `BUILDERS`, which puts them together
again, and `is_finite(value)`.
"""

from __future__ import annotations

import enum
import math
import sys
from array import array
from itertools import chain, count

from parlatory_attachments import attach, content

TYPE_CHECKING = False  # Importing `typing` would cost every run milliseconds.
if TYPE_CHECKING:
    from collections.abc import Callable, Collection
    from typing import Any

    Parts = tuple[str, list[Any]] | None

# The program's name as a module.
PROGRAM = "candidate"
PROGRAM_NAMES = (PROGRAM, "frozen_candidate")
# A level takes up to four of the broker's 510.
MAX_DEPTH = 100

_SETS_AND_TUPLES: dict[str, type] = {"tuple": tuple, "set": set, "frozenset": frozenset}
_TYPES = {
    kind.__name__: kind
    for kind in (bool, int, float, complex, str, bytes, list, dict, *_SETS_AND_TUPLES.values())
}
# This many numbers of one type go as raw bytes, which is ten times as fast.
_MIN_PACKED = 128
# A container of fewer items is not examined for that.
_MIN_ROWS = 8
# By the package of a value's class or of a base class. The first that applies is asked first.
_LIBRARIES = {
    "pandas": "pandas",
    "scipy": "scipy",
    **dict.fromkeys(("torch", "jax", "jaxlib"), "tensors"),
    "numpy": "numpy",
    **dict.fromkeys(("array", "collections", "datetime", "decimal", "fractions"), "standard"),
    **dict.fromkeys(("pathlib", "types", "uuid", "zoneinfo", "builtins"), "standard"),
}
_NUMPY_KINDS = ("raw_array", "records", "cast", "objects")
_IMMUTABLE_KINDS = frozenset(
    "float int bytes complex range slice tuple frozenset fields type object same".split()
)
# What any class statement puts into a class.
_CLASS_MEMBERS = frozenset(
    "__module__ __doc__ __dict__ __weakref__ __slots__ __init__ __firstlineno__ "
    "__static_attributes__ __annotations__ __orig_bases__ __parameters__".split()
)
# An evaluator that finds an object to be one of these takes it for data, which cannot change.
DATA_CLASSES = frozenset(
    "list tuple dict set frozenset deque int float str bytes ndarray generic PandasObject Tensor"
    " Array _spbase date time".split()
)


class NonFinite(ValueError):
    """A form holds NaN or infinity, and may not."""


class Fields(tuple):  # type: ignore[type-arg]
    """A named tuple whose class is on the other side."""

    _fields: tuple[str, ...] = ()
    # The methods and properties of that class.
    _lacks: tuple[str, ...] = ()

    @staticmethod
    def _refuse(why: str) -> object:
        """Each side says what that costs."""
        raise TypeError(why)

    def __getattribute__(self, name: str) -> Any:
        # A field may be called `count`. numpy would take an `__array_interface__` for an address.
        if not name.startswith("_") and name in self._fields:
            return self[self._fields.index(name)]
        if not name.startswith("_") and name in self._lacks:
            why = "a named tuple has crossed without the methods and properties of its class"
            return Fields._refuse(f"{why}. Define the class in a module that both sides share")
        return super().__getattribute__(name)

    def _asdict(self) -> dict[str, Any]:
        return dict(zip(self._fields, self, strict=True))

    def _replace(self, /, **changes: object) -> Fields:
        return _fields(self._fields, {**self._asdict(), **changes}.values(), self._lacks)


class Seen:
    """The objects that have crossed and can be changed, in an order on which both sides agree."""

    def __init__(self) -> None:
        self.objects: list[Any] = []
        self.numbers: dict[int, int] = {}

    def add(self, value: object, form: object) -> None:
        if not isinstance(form, dict) or _IMMUTABLE_KINDS.isdisjoint(form):
            self.numbers[id(value)] = len(self.objects)
            self.objects.append(value)

    def are_new(self, lists: Any) -> bool:
        ids = set(map(id, lists))
        return len(ids) == len(lists) and self.numbers.keys().isdisjoint(ids)

    def add_all(self, lists: Any) -> None:
        self.numbers.update(zip(map(id, lists), count(len(self.objects))))
        self.objects += lists


class Codec:
    # How many items of containers this process has carried, either way.
    items = 0
    # A library may add a short way for its commonest type, since the long one counts in a timing.
    shortcuts: dict[type, Callable[[Codec, Any], object]] = {}  # noqa: RUF012

    def __init__(
        self,
        refer: Callable[[object], object],
        resolve: Callable[[object], object],
        shared: Collection[str] = (),
        accepts_non_finite: bool = True,
    ) -> None:
        # These two deal with an object that is not data, and stays where it is.
        self.refer, self.resolve = refer, resolve
        # Modules that both sides have. Their enums, dataclasses and named tuples are data.
        self.shared = shared
        self.accepts_non_finite = accepts_non_finite
        # With it, an object that occurs twice arrives as one object.
        self.seen: Seen | None = None
        # Whether a form may point into an array's own memory, since it will be sent at once.
        self.borrows = False
        # It is shown each bytes object that is decoded.
        self.notice: Callable[[bytes], None] = lambda _: None

    def but(self, **changes: object) -> Codec:
        """A codec with other attributes."""
        other = object.__new__(Codec)
        vars(other).update(vars(self), **changes)
        return other

    def encode(self, value: Any, depth: int = 0) -> object:
        kind = type(value)
        if value is None or kind is bool or kind is str:
            return value
        if kind is float:
            return value if math.isfinite(value) else {"float": repr(value)}
        if kind is int:
            return value if value.bit_length() < 64 else {"int": hex(value)}
        if self.seen is not None and (number := self.seen.numbers.get(id(value))) is not None:
            return {"same": number}
        if depth >= MAX_DEPTH:
            raise ValueError(f"a value holds itself, or is more than {MAX_DEPTH} levels deep")
        form = self._encode_data(value, depth + 1)
        if form is None:
            return {"object": self.refer(value)}
        if self.seen is not None and not isinstance(form, str | int | float):
            self.seen.add(value, form)
        return form

    def encode_all(self, values: Any, depth: int) -> object:
        Codec.items += len(values)
        if len(values) >= _MIN_ROWS:
            kinds = set(map(type, values))
            if kinds == {str}:
                return list(values)
            if kinds == {list} or kinds == {tuple}:
                packed = self._pack_rows(values, depth)
            else:
                packed = _pack(values, kinds, [len(values)])
            if packed:
                return {"packed": packed}
        return [self.encode(value, depth) for value in values]

    def _pack_rows(self, rows: Any, depth: int) -> list[object] | None:
        """A matrix, unless a row occurs twice and must arrive as one object."""
        first = next(iter(rows))
        if not first or type(first[0]) not in (int, float) or depth >= MAX_DEPTH:
            return None
        seen = self.seen if type(first) is list else None
        if set(map(len, rows)) != {len(first)} or (seen and not seen.are_new(rows)):
            return None
        numbers = list(chain.from_iterable(rows))
        if not (packed := _pack(numbers, set(map(type, numbers)), [len(rows), len(first)])):
            return None
        Codec.items += len(numbers)
        if seen:
            seen.add_all(rows)
        return [*packed, type(first).__name__, len(first)]

    def _encode_data(self, value: Any, depth: int) -> object:
        kind = type(value)
        if kind is list:
            return self.encode_all(value, depth)
        if kind is not dict and kind is not tuple:
            if kind in self.shortcuts and (form := self.shortcuts[kind](self, value)) is not None:
                return form
            if (form := self._encode_shared(value, depth)) is not None:
                return form
            if _has_own_behaviour(kind):
                return None
            if (form := self._encode_library(value, depth)) is not None:
                return form
        return self._encode_built_in(value, depth)

    def _encode_shared(self, value: Any, depth: int) -> object:
        kind = type(value)
        module, name = kind.__module__, kind.__qualname__
        if module.partition(".")[0] not in self.shared or "." in name:
            return None
        if isinstance(value, enum.Enum):
            state = [value.value if isinstance(value, enum.Flag) else value.name]
        elif hasattr(kind, "__dataclass_fields__"):
            state = [getattr(value, field) for field in field_names(kind)]
        elif _is_named_tuple(kind):
            state = list(value)
        else:
            return None
        return {"shared": [module, name, self.encode_all(state, depth)]}

    def _encode_library(self, value: Any, depth: int) -> object:
        classes = value.__mro__ if type(value) is type else type(value).__mro__[:-1]
        packages = {str(it.__module__).partition(".")[0] for it in classes}
        for name in dict.fromkeys(it for key, it in _LIBRARIES.items() if key in packages):
            module, codec = _library(name), self._for_parts(name)
            if name == "numpy" and (form := module.encode(codec, value, depth)) is not None:
                return form
            if (taken := module.take_apart(value)) is not None:
                return {f"{name}.{taken[0]}": codec.encode_all(taken[1], depth)}
        return None

    def _for_parts(self, library: str) -> Codec:
        """Only a standard container's parts are objects that its owner can hold too."""
        return self if self.seen is None or library == "standard" else self.but(seen=None)

    def _encode_built_in(self, value: Any, depth: int) -> object:
        """A subclass goes as its base. `isinstance` is not asked, since an object can lie to it."""
        kind = type(value)
        if issubclass(kind, dict):
            if all(type(key) is str for key in value):
                Codec.items += len(value)
                return {"dict": {key: self.encode(item, depth) for key, item in value.items()}}
            parts = list(value), list(value.values())
            return {"pairs": [self.encode_all(part, depth) for part in parts]}
        if _is_named_tuple(kind):
            own = [name for it in kind.__mro__[:-2] for name in vars(it) if name[0] != "_"]
            lacks = [it for it in (*own, *getattr(value, "_lacks", ())) if it not in value._fields]
            return {"fields": [list(value._fields), self.encode_all(value, depth), *lacks]}
        for name, base in _SETS_AND_TUPLES.items():
            if issubclass(kind, base):
                return {name: self.encode_all(value, depth)}
        if issubclass(kind, list):
            return self.encode_all(value, depth)
        if issubclass(kind, float):
            return self.encode(float.__float__(value))
        if issubclass(kind, int):
            return self.encode(int.__int__(value))
        if issubclass(kind, str):
            return str.__str__(value)
        if issubclass(kind, bytes | bytearray):
            return {"bytes" if issubclass(kind, bytes) else "bytearray": attach_bytes(bytes(value))}
        if issubclass(kind, complex):
            return {"complex": self.encode_all([value.real, value.imag], depth)}
        if kind is range or kind is slice:
            return {kind.__name__: self.encode_all([value.start, value.stop, value.step], depth)}
        if kind is type and _TYPES.get(name := value.__name__) is value:
            return {"type": name}
        return None

    def decode(self, form: object) -> Any:
        """Whatever is wrong with `form` raises ValueError."""
        try:
            return self.decode_at(form, 0)
        except NonFinite:
            raise
        except Exception as error:
            raise ValueError("a value is malformed") from error

    def decode_at(self, form: object, depth: int) -> Any:
        if isinstance(form, float):
            return self._checked(form)
        if not isinstance(form, list | dict):
            return form
        if depth > 2 * MAX_DEPTH:
            raise ValueError("too deep")
        if isinstance(form, list) or "packed" in form:
            value = self.decode_all(form, depth + 1)
        else:
            [(kind, body)] = form.items()
            value = self._decode_kind(kind, body, depth + 1)
        if self.seen is not None:
            self.seen.add(value, form)
        return value

    def decode_all(self, form: object, depth: int) -> list[Any]:
        Codec.items += len(form) if type(form) is list else 0
        match form:
            case list() if len(form) >= _MIN_PACKED and set(map(type, form)) == {str}:
                return list(form)
            case list():
                return [self.decode_at(item, depth) for item in form]
            case {"packed": [("d" | "q") as code, data, *rows]}:
                numbers = memoryview(content(data)).cast(code).tolist()
                Codec.items += len(numbers)
                if code == "d" and not self.accepts_non_finite:
                    self.require(all(map(math.isfinite, numbers)))
                return self._rows(numbers, *rows) if rows else numbers
        raise ValueError("not a list")

    def _rows(self, numbers: list[Any], kind: str, width: int) -> list[Any]:
        if kind not in ("list", "tuple") or not 0 < width <= len(numbers):
            raise ValueError("not a matrix")
        rows: list[Any] = list(zip(*[iter(numbers)] * width, strict=True))
        if kind == "list":
            rows = list(map(list, rows))
            if self.seen is not None:
                self.seen.add_all(rows)
        return rows

    def _decode_kind(self, kind: str, body: Any, depth: int) -> Any:
        if kind == "array":
            return _library("numpy").decode_numbers(self, *body)
        match kind, body:
            case "tuple" | "set" | "frozenset", _:
                return _SETS_AND_TUPLES[kind](self.decode_all(body, depth))
            case "dict", dict():
                Codec.items += len(body)
                return {key: self.decode_at(item, depth) for key, item in body.items()}
            case "object", _:
                return self.resolve(body)
            case "same", int() if self.seen is not None:
                return self.seen.objects[body]
            case "float", "nan" | "inf" | "-inf":
                return self._checked(float(body))
            case "int", str():
                return int(body, 16)
            case "bytes" | "bytearray", _:
                self.notice(data := content(body))
                return data if kind == "bytes" else bytearray(data)
            case "complex", [_, _]:
                return complex(*exactly(float, *self.decode_all(body, depth)))
            case "range", [_, _, _]:
                return range(*exactly(int, *self.decode_all(body, depth)))
            case "slice", [_, _, _]:
                return slice(*self.decode_all(body, depth))
            case "pairs", [keys, items]:
                parts = self.decode_all(keys, depth), self.decode_all(items, depth)
                return dict(zip(*parts, strict=True))
            case "fields", [list(names), items, *lacks]:
                values = self.decode_all(items, depth)
                return _fields(tuple(map(str, names)), values, exactly(str, *lacks))
            case "type", str():
                return _TYPES[body]
            case "shared", [str(module), str(name), state]:
                return _instance(self._shared_class(module, name), self.decode_all(state, depth))
        if kind in _NUMPY_KINDS:
            return _library("numpy").decode(self._for_parts("numpy"), kind, body, depth)
        name, _, kind = kind.partition(".")
        library = _library(name)
        value = library.BUILDERS[kind](*self._for_parts(name).decode_all(body, depth))
        self.require(self.accepts_non_finite or library.is_finite(value))
        return value

    def require(self, is_finite: bool) -> None:
        if not (is_finite or self.accepts_non_finite):
            raise NonFinite("the program returned NaN or infinity")

    def _checked(self, number: float) -> float:
        self.require(math.isfinite(number))
        return number

    def _shared_class(self, module: str, name: str) -> Any:
        if module in self.shared:
            __import__(module)
        # A submodule must have been imported already: the sender may not choose code to run.
        kind = vars(sys.modules[module])[name]
        if module.partition(".")[0] not in self.shared or kind.__module__ != module:
            raise ValueError("not shared")
        return kind


def _pack(numbers: Any, kinds: set[type], shape: list[int]) -> list[object] | None:
    if len(numbers) < _MIN_PACKED or kinds not in ({float}, {int}):
        return None
    code, dtype = ("d", "float64") if float in kinds else ("q", "int64")
    try:
        return [code, attach(array(code, numbers).tobytes(), dtype=dtype, shape=shape)]
    except OverflowError:
        return None


def attach_bytes(data: bytes) -> object:
    """With a dtype and a shape, `audit lint` can read them."""
    return attach(data, dtype="uint8", shape=[len(data)])


def exactly(kind: type | tuple[type, ...], *parts: Any) -> tuple[Any, ...]:
    """A library's constructor must get no remote object, and no type that it would interpret."""
    kinds = kind if isinstance(kind, tuple) else (kind,)
    if any(type(part) not in kinds for part in parts):
        raise ValueError("a part has the wrong type")
    return parts


def attribute_names(names: Any) -> None:
    """numpy would take an attribute `__array_interface__` for an address in memory."""
    if any(type(name) is str and name.startswith(("__array", "__cuda")) for name in names):
        raise ValueError("a name is reserved")


def field_names(kind: Any) -> list[str]:
    from dataclasses import fields

    return [field.name for field in fields(kind)]


def _library(name: str) -> Any:
    if name not in _LIBRARIES.values():
        raise ValueError("unknown kind")
    return sys.modules.get(f"wrap_{name}") or __import__(f"wrap_{name}")


def _has_own_behaviour(kind: type) -> bool:
    """Whether it is a container that the program has given methods, which a copy would lack."""
    if not hasattr(kind, "__len__") or issubclass(kind, str | bytes) or _is_named_tuple(kind):
        return False
    own = [it for it in kind.__mro__ if it.__module__ in PROGRAM_NAMES]
    return not hasattr(kind, "__array__") and any(vars(it).keys() - _CLASS_MEMBERS for it in own)


def _is_named_tuple(kind: type) -> bool:
    return issubclass(kind, tuple) and hasattr(kind, "_fields")


def _fields(names: tuple[str, ...], items: Any, lacks: tuple[str, ...]) -> Fields:
    fields = Fields(items)
    if len(fields) != len(names):
        raise ValueError("the tuple has other fields")
    fields._fields, fields._lacks = names, lacks
    return fields


def _instance(kind: Any, state: list[Any]) -> object:
    """Fills an instance in, and never calls its class's own constructor."""
    if issubclass(kind, enum.Flag):
        return kind(*exactly(int, *state))
    if issubclass(kind, enum.Enum):
        return kind[state[0]]
    if _is_named_tuple(kind) and len(state) == len(kind._fields):
        return tuple.__new__(kind, state)
    instance = object.__new__(kind)
    for field, value in zip(field_names(kind), state, strict=True):
        object.__setattr__(instance, field, value)
    return instance


def warm_up() -> None:
    """Takes the page faults of carrying the commonest values, before any call waits for them."""
    import parlatory_wire as wire

    numpy, codec = sys.modules.get("numpy"), Codec(repr, repr).but(seen=Seen())
    arrays = [numpy.ones(200), numpy.ones(2).sum()] if numpy else []
    value = (1, "text", *arrays), {"x": [0.5]}
    text, attachments = wire.dumps(codec.encode(value))
    codec.decode(wire.loads(text, 0, wire.object_hook(list(map(bytearray, attachments)))))
