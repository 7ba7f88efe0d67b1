"""numpy's arrays, scalars and dtypes, for `wrap_codec`."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any

import numpy as np
import parlatory_arrays
from parlatory_attachments import content, lend
from wrap_codec import Codec, attach_bytes, exactly

if TYPE_CHECKING:
    from wrap_codec import Parts

# Text, bytes and times: the dtypes beyond plain numbers whose elements hold no pointer.
_RAW_DTYPE = re.compile(r"<U[1-9]\d{0,8}|\|S[1-9]\d{0,8}|<[Mm]8\[[A-Za-z]{1,2}\]")
# Numbers that travel as another dtype: those of the other byte order, and long doubles.
_CAST_DTYPE = re.compile(r">[iufc]\d{1,2}|<f16")
_NUMBER_DTYPE = re.compile(r"[<>|][biufc]\d{1,2}")


def encode(codec: Codec, value: Any, depth: int) -> object:
    if not issubclass(type(value), np.ndarray | np.generic):
        return None
    # Without its mask it would be other data, and a matrix multiplies in its own way.
    if type(value) is not np.ndarray and take_apart(value) is not None:
        return None
    array = np.asarray(value)
    if array.dtype == object:
        return {"objects": [list(array.shape), codec.encode_all(list(array.flat), depth)]}
    # The order in memory decides the last bits of a sum.
    layout = "scalar" if isinstance(value, np.generic) else "F" if np.isfortran(array) else "C"
    if _RAW_DTYPE.fullmatch(array.dtype.str):
        return {
            "raw_array": [layout, array.dtype.str, list(array.shape), attach_bytes(array.tobytes())]
        }
    if array.dtype.names:
        fields = {name: array[name] for name in array.dtype.names}
        return {"records": [layout, list(array.shape), codec.encode(fields, depth)]}
    if _CAST_DTYPE.fullmatch(array.dtype.str):
        carried = codec.encode(array.astype(_carrier(array.dtype)), depth)
        return {"cast": [layout, array.dtype.str, carried]}
    if not _NUMBER_DTYPE.fullmatch(array.dtype.str) or array.dtype.char == "G":
        return None
    # Transposed, it needs no copy in another order.
    array = array.T if layout == "F" else array
    form = _lent(codec, array) or parlatory_arrays.encode(array, allow_non_finite=True)
    return {"array": [layout, form]}


def _lent(codec: Codec, array: Any) -> object:
    name = parlatory_arrays.NAMES.get(array.dtype)
    if name and codec.borrows and array.flags.c_contiguous and array.size:
        return lend(memoryview(array).cast("B"), dtype=name, shape=list(array.shape))
    return None


def _encode_plain(codec: Codec, array: Any) -> object:
    return (form := _lent(codec, array)) and {"array": ["C", form]}


Codec.shortcuts[np.ndarray] = _encode_plain


def decode_numbers(codec: Codec, layout: object, form: object) -> Any:
    array = _finite(codec, parlatory_arrays.decode(form, allow_non_finite=True))
    return array.T if layout == "F" else _laid_out(array, layout)


def decode(codec: Codec, kind: str, body: object, depth: int) -> Any:
    match kind, body:
        case "raw_array", [layout, str(dtype), list(shape), data] if _RAW_DTYPE.fullmatch(dtype):
            return _laid_out(_raw_array(codec, dtype, shape, content(data)), layout)
        case "records", [layout, list(shape), {"dict": named} as form] if named:
            return _laid_out(_records(tuple(shape), codec.decode_at(form, depth)), layout)
        case "cast", [layout, str(dtype), form] if _CAST_DTYPE.fullmatch(dtype):
            [array] = exactly(np.ndarray, codec.decode_at(form, depth))
            if array.dtype != _carrier(np.dtype(dtype)):
                raise ValueError("not how that dtype travels")
            return _laid_out(_finite(codec, array.astype(dtype, "C")), layout)
        case "objects", [list(shape), items]:
            return _objects(shape, codec.decode_all(items, depth))
    raise ValueError("unknown kind")


def take_apart(value: Any) -> Parts:
    kind = type(value)
    if kind is type and issubclass(value, np.number | np.bool_):
        return ("type", [value.__name__]) if _scalar_type(value.__name__) is value else None
    if issubclass(kind, np.dtype) and _NUMBER_DTYPE.fullmatch(value.str):
        return "dtype", [value.str]
    if issubclass(kind, np.matrix):
        return "matrix", [np.asarray(value)]
    if hasattr(kind, "mask") and np.ma.isMaskedArray(value):
        return "masked", [np.asarray(value), np.ma.getmaskarray(value)]
    return None


def is_finite(value: Any) -> bool:
    """A masked element passes a comparison as NaN does."""
    return not (hasattr(type(value), "mask") and any(value.mask.tobytes()))


def _scalar_type(name: str) -> Any:
    return next((it for it in np.sctypeDict.values() if it.__name__ == name), None)


def _dtype(text: str) -> Any:
    if not _NUMBER_DTYPE.fullmatch(text):
        raise ValueError("not a number's dtype")
    return np.dtype(text)


BUILDERS: dict[str, Any] = {
    "type": lambda name: exactly(type, _scalar_type(*exactly(str, name)))[0],
    "dtype": _dtype,
    "matrix": lambda array: exactly(np.ndarray, array)[0].view(np.matrix),
    "masked": lambda *parts: np.ma.MaskedArray(*exactly(np.ndarray, *parts[:2])),
}


def _finite(codec: Codec, array: Any) -> Any:
    codec.require(codec.accepts_non_finite or bool(np.isfinite(array).all()))
    return array


def _raw_array(codec: Codec, dtype: str, shape: list[Any], data: bytes) -> Any:
    array = np.frombuffer(data, dtype).reshape(shape).copy()
    if array.dtype.kind == "U":
        data.decode("utf-32-le", "surrogatepass")  # numpy would not check the code points.
    elif array.dtype.kind in "Mm":
        codec.require(not np.isnat(array).any())
    return array


def _carrier(dtype: Any) -> Any:
    # A long double's bytes include padding, which holds whatever was in memory before.
    return "<U48" if dtype.char == "g" else dtype.newbyteorder("<")


def _laid_out(array: Any, layout: object) -> object:
    return array[()] if layout == "scalar" else array.copy("F") if layout == "F" else array


def _records(shape: tuple[Any, ...], fields: dict[str, Any]) -> object:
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
    return np.fromiter(items, object, len(items)).reshape(shape)
