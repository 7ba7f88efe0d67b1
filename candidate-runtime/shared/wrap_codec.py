"""Carries Python values between a wrapped evaluator and its program, as JSON and without pickle.

None, bools, text, lists, small integers and finite floats are their own forms. Any other form is an
object with one key, which names its kind. Both sides have this file. What the evaluator decodes is
hostile: decoding builds only the types named here, in memory that is proportional to the form.
"""

from __future__ import annotations

import dataclasses
import enum
import importlib
import math
import re
import sys
from collections.abc import Callable, Collection
from fractions import Fraction
from typing import Any

from parlatory_attachments import attach, content

# The program's name as a module.
PROGRAM = "candidate"
# A level takes up to four of the broker's 510.
MAX_DEPTH = 100

_SETS_AND_TUPLES: dict[str, type] = {"tuple": tuple, "set": set, "frozenset": frozenset}
# Text, bytes and times: the dtypes beyond plain numbers whose elements hold no pointer.
_RAW_DTYPE = re.compile(r"<U[1-9]\d{0,8}|\|S[1-9]\d{0,8}|<[Mm]8\[[A-Za-z]{1,2}\]")
# Numbers that travel as another dtype: those of the other byte order, and long doubles.
_CAST_DTYPE = re.compile(r">[iufc]\d{1,2}|<f16")


class NonFinite(ValueError):
    """A form holds NaN or infinity, and may not."""


class Fields(tuple[Any, ...]):
    """A named tuple whose class is on the other side."""

    _fields: tuple[str, ...] = ()

    def __getattr__(self, name: str) -> Any:
        # numpy would take an `__array_interface__` for an address in memory.
        if name.startswith("__") or name not in self._fields:
            raise AttributeError(f"the tuple has no field {name!r}")
        return self[self._fields.index(name)]

    def _asdict(self) -> dict[str, Any]:
        return dict(zip(self._fields, self, strict=True))


@dataclasses.dataclass
class Codec:
    # These two deal with an object that is not data, and stays where it is.
    refer: Callable[[object], object]
    resolve: Callable[[object], object]
    # Modules that both sides have. Their enums, dataclasses and named tuples are data.
    shared: Collection[str] = ()
    accepts_non_finite: bool = True

    def encode(self, value: Any, depth: int = 0) -> object:
        kind = type(value)
        if value is None or kind is bool or kind is str:
            return value
        if kind is float:
            return value if math.isfinite(value) else {"float": repr(value)}
        if kind is int:
            return value if value.bit_length() < 64 else {"int": hex(value)}
        if depth >= MAX_DEPTH:
            raise ValueError(f"a value holds itself, or is more than {MAX_DEPTH} levels deep")
        for encode in (self._encode_shared, self._encode_numpy, self._encode_built_in):
            if (form := encode(value, depth + 1)) is not None:
                return form
        return {"object": self.refer(value)}

    def _encode_all(self, values: Any, depth: int) -> list[object]:
        return [self.encode(value, depth) for value in values]

    def _encode_shared(self, value: Any, depth: int) -> object:
        kind = type(value)
        module, name = kind.__module__, kind.__qualname__
        if module.partition(".")[0] not in self.shared or "." in name:
            return None
        if isinstance(value, enum.Enum):
            state: object = value.value if isinstance(value, enum.Flag) else value.name
        elif dataclasses.is_dataclass(kind):
            state = [getattr(value, field.name) for field in dataclasses.fields(kind)]
        elif _is_named_tuple(kind):
            state = list(value)
        else:
            return None
        return {"shared": [module, name, self.encode(state, depth)]}

    def _encode_numpy(self, value: Any, depth: int) -> object:
        np = sys.modules.get("numpy")
        if np is None or not isinstance(value, np.ndarray | np.generic):
            return None
        # Without its mask, it would be other data.
        if hasattr(value, "mask") and np.ma.isMaskedArray(value) and any(value.mask.tobytes()):
            return None
        import parlatory_arrays

        array = np.asarray(value)
        if array.dtype == object:
            return {"objects": [list(array.shape), self._encode_all(array.flat, depth)]}
        # The order in memory decides the last bits of a sum.
        layout = "scalar" if isinstance(value, np.generic) else "F" if np.isfortran(array) else "C"
        if _RAW_DTYPE.fullmatch(array.dtype.str):
            return {
                "raw_array": [layout, array.dtype.str, list(array.shape), attach(array.tobytes())]
            }
        if array.dtype.names:
            fields = {name: array[name] for name in array.dtype.names}
            return {"records": [layout, list(array.shape), self.encode(fields, depth)]}
        if _CAST_DTYPE.fullmatch(array.dtype.str):
            carried = self.encode(array.astype(_carrier(array.dtype)), depth)
            return {"cast": [layout, array.dtype.str, carried]}
        try:
            return {"array": [layout, parlatory_arrays.encode(array, allow_non_finite=True)]}
        except ValueError:
            return None

    def _encode_built_in(self, value: Any, depth: int) -> object:
        """A subclass goes as its base, but for a container that the program has given methods."""
        match value:
            case float():
                return self.encode(float.__float__(value))
            case int():
                return self.encode(int.__int__(value))
            case str():
                return str.__str__(value)
            case bytes():
                return {"bytes": attach(bytes(value))}
            case bytearray():
                return {"bytearray": attach(bytes(value))}
            case complex():
                return {"complex": self._encode_all([value.real, value.imag], depth)}
            case Fraction():
                return {"fraction": self._encode_all(value.as_integer_ratio(), depth)}
            case range() | slice():
                parts = self._encode_all([value.start, value.stop, value.step], depth)
                return {type(value).__name__: parts}
            case _ if _is_named_tuple(type(value)):
                return {"fields": [list(value._fields), self._encode_all(value, depth)]}
            case _ if type(value).__module__ == PROGRAM:
                return None
            case list():
                return self._encode_all(value, depth)
            case dict() if all(type(key) is str for key in value):
                return {"dict": {key: self.encode(item, depth) for key, item in value.items()}}
            case dict():
                return {"pairs": [self._encode_all(pair, depth) for pair in value.items()]}
        for name, kind in _SETS_AND_TUPLES.items():
            if isinstance(value, kind):
                return {name: self._encode_all(value, depth)}
        return None

    def decode(self, form: object) -> Any:
        """Whatever is wrong with `form` raises ValueError."""
        try:
            return self._decode(form, 0)
        except NonFinite:
            raise
        except Exception as error:
            raise ValueError("a value is malformed") from error

    def _decode(self, form: object, depth: int) -> Any:
        if isinstance(form, float):
            return self._checked(form)
        if not isinstance(form, list | dict):
            return form
        if depth > 2 * MAX_DEPTH:
            raise ValueError("too deep")
        depth += 1
        if isinstance(form, list):
            return [self._decode(item, depth) for item in form]
        [(kind, body)] = form.items()
        match kind, body:
            case "float", "nan" | "inf" | "-inf":
                return self._checked(float(body))
            case "int", str():
                return int(body, 16)
            case "bytes", _:
                return bytes(content(body))
            case "bytearray", _:
                return bytearray(content(body))
            case "complex", [_, _]:
                return complex(*self._numbers(body, float, depth))
            case "fraction", [_, _]:
                return Fraction(*self._numbers(body, int, depth))
            case "range", [_, _, _]:
                return range(*self._numbers(body, int, depth))
            case "slice", [_, _, _]:
                return slice(*self._decode(body, depth))
            case "tuple" | "set" | "frozenset", list():
                return _SETS_AND_TUPLES[kind](self._decode(body, depth))
            case "dict", dict():
                return {key: self._decode(item, depth) for key, item in body.items()}
            case "pairs", list():
                return {self._decode(key, depth): self._decode(item, depth) for key, item in body}
            case "fields", [list(names), list(items)] if len(names) == len(items):
                fields = Fields(self._decode(items, depth))
                fields._fields = tuple(map(str, names))
                return fields
            case "shared", [str(module), str(name), state]:
                return _instance(self._shared_class(module, name), self._decode(state, depth))
            case "array", [layout, array]:
                return _laid_out(self._array(array), layout)
            case "raw_array", [layout, str(dtype), list(shape), data]:
                return _laid_out(self._raw_array(dtype, shape, bytes(content(data))), layout)
            case "records", [layout, list(shape), {"dict": named} as form] if named:
                return _laid_out(_records(tuple(shape), self._decode(form, depth)), layout)
            case "cast", [layout, str(dtype), array] if _CAST_DTYPE.fullmatch(dtype):
                return _laid_out(self._cast(self._decode(array, depth), dtype), layout)
            case "objects", [list(shape), list(items)]:
                return _objects(shape, self._decode(items, depth))
            case "object", _:
                return self.resolve(body)
        raise ValueError("unknown kind")

    def _require(self, is_finite: bool) -> None:
        if not (is_finite or self.accepts_non_finite):
            raise NonFinite("the program returned NaN or infinity")

    def _checked(self, number: float) -> float:
        self._require(math.isfinite(number))
        return number

    def _numbers(self, body: object, kind: type, depth: int) -> Any:
        numbers = self._decode(body, depth)
        if any(type(number) is not kind for number in numbers):
            raise ValueError("not a number")
        return numbers

    def _array(self, form: object) -> Any:
        import numpy as np
        import parlatory_arrays

        array = parlatory_arrays.decode(form, allow_non_finite=True)
        self._require(bool(np.isfinite(array).all()))
        return array

    def _cast(self, array: Any, dtype: str) -> Any:
        import numpy as np

        if type(array) is not np.ndarray or array.dtype != _carrier(np.dtype(dtype)):
            raise ValueError("not how that dtype travels")
        array = array.astype(dtype, "C")
        self._require(bool(np.isfinite(array).all()))
        return array

    def _raw_array(self, dtype: str, shape: list[Any], data: bytes) -> Any:
        import numpy as np

        if not _RAW_DTYPE.fullmatch(dtype):
            raise ValueError("unknown dtype")
        array = np.frombuffer(data, dtype).reshape(shape).copy()
        if array.dtype.kind == "U":
            data.decode("utf-32-le", "surrogatepass")  # numpy would not check the code points.
        elif array.dtype.kind in "Mm":
            self._require(not np.isnat(array).any())
        return array

    def _shared_class(self, module: str, name: str) -> Any:
        if module in self.shared:
            importlib.import_module(module)
        # A submodule must have been imported already: the sender may not choose code to run.
        kind = vars(sys.modules[module])[name]
        if module.partition(".")[0] not in self.shared or kind.__module__ != module:
            raise ValueError("not shared")
        return kind


def _is_named_tuple(kind: type) -> bool:
    return issubclass(kind, tuple) and hasattr(kind, "_fields")


def _instance(kind: Any, state: Any) -> object:
    """Fills an instance in, and never calls its class's own constructor."""
    if issubclass(kind, enum.Flag):
        return kind(int.__int__(state))
    if issubclass(kind, enum.Enum):
        return kind[state]
    if _is_named_tuple(kind) and len(list.copy(state)) == len(kind._fields):
        return tuple.__new__(kind, state)
    instance = object.__new__(kind)
    for field, value in zip(dataclasses.fields(kind), list.copy(state), strict=True):
        object.__setattr__(instance, field.name, value)
    return instance


def _carrier(dtype: Any) -> Any:
    # A long double's bytes include padding, which holds whatever was in memory before.
    return "<U48" if dtype.char == "g" else dtype.newbyteorder("<")


def _laid_out(array: Any, layout: object) -> object:
    return array[()] if layout == "scalar" else array.copy("F") if layout == "F" else array


def _records(shape: tuple[Any, ...], fields: dict[str, Any]) -> object:
    import numpy as np

    kinds = []
    for name, field in fields.items():
        if type(field) is not np.ndarray or field.shape[: len(shape)] != shape:
            raise ValueError("not a field of that shape")
        kinds.append((name, field.dtype, field.shape[len(shape) :]))
    array = np.zeros(shape, kinds)
    for name, field in fields.items():
        array[name] = field
    return array


def _objects(shape: list[Any], items: list[object]) -> object:
    import numpy as np

    array = np.empty(len(items), object)
    for index, item in enumerate(items):
        array[index] = item
    return array.reshape(shape)
