"""Turns a numpy array into JSON and back. An evaluator and a candidate can both import this.

The form is `{"dtype": "float64", "shape": [2, 3], "encoding": "base64", "data": "..."}`, with the
elements little-endian and in C order. Between the jails, the data go as raw bytes.
"""

from __future__ import annotations

import math
import sys
from _weakref import getweakrefcount
from typing import TYPE_CHECKING, Any

import numpy as np
from parlatory_attachments import attach, has_finite_doubles, lend, read

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

__all__ = ["decode", "encode"]

_DTYPES = {
    name: np.dtype(name).newbyteorder("<")
    for kinds in (
        ("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
        ("float16", "float32", "float64", "complex64", "complex128"),
    )
    for name in kinds
}
# numpy is slow to work a name out.
NAMES = {dtype: name for name, dtype in _DTYPES.items()}
# The least that any version of numpy allows.
_MAX_DIMENSIONS = 32


def encode(array: ArrayLike, *, allow_non_finite: bool = False) -> dict[str, Any]:
    """The JSON form of `array`. Raises ValueError unless it holds plain, finite numbers."""
    if hasattr(array, "mask") and np.ma.is_masked(array):
        raise ValueError("the array has masked elements; fill them first")
    values = np.asarray(array)
    name = NAMES.get(values.dtype) or values.dtype.name
    values = values.astype(_dtype(name), order="C", copy=False)
    _check_finite(values, allow_non_finite)
    held, shape = [values], list(values.shape)
    del array, values
    # Only an array that something else can still change needs a copy.
    wrap = lend if _is_only_here(held) else attach
    return wrap(
        held[0].data.cast("B") if held[0].size else memoryview(b""), dtype=name, shape=shape
    )


def _is_only_here(held: list[NDArray[Any]]) -> bool:
    alone = [object()]
    is_alone = sys.getrefcount(held[0]) == sys.getrefcount(alone[0])
    return is_alone and held[0].flags.owndata and not getweakrefcount(held[0])


def decode(form: object, *, allow_non_finite: bool = False) -> NDArray[Any]:
    """The array that `form` stands for, as a writable copy.

    `form` may come from a hostile candidate: whatever is wrong with it raises ValueError. Its
    dtype and shape are the sender's choice, so compare them with what you expect.
    """
    match form:
        case {"dtype": str(name), "shape": list(shape), "encoding": "base64"}:
            dtype = _dtype(name)
        case _:
            raise ValueError('an array needs dtype, shape, data and the encoding "base64"')
    is_length = (type(length) is int and 0 <= length < 1 << 31 for length in shape)
    if len(shape) > _MAX_DIMENSIONS or not all(is_length):
        raise ValueError(f"an array's shape must be at most {_MAX_DIMENSIONS} lengths")

    def own(raw: Any) -> NDArray[Any]:
        if len(raw) != (expected := math.prod(shape) * dtype.itemsize):
            raise ValueError(f"{name} of shape {shape} takes {expected} bytes, not {len(raw)}")
        values = np.frombuffer(raw, dtype).reshape(shape)
        # Anything else was made for this reader alone.
        return values.copy() if type(raw) in (bytes, memoryview) else values

    values: NDArray[Any] = read(form, own)
    if name == "bool" and values.view(np.uint8).max(initial=0) > 1:
        raise ValueError("a bool must be the byte 0 or 1")
    is_checked = dtype.char in "dD" and has_finite_doubles(form)
    _check_finite(values, allow_non_finite or is_checked)
    return values


def _dtype(name: str) -> np.dtype[Any]:
    if name not in _DTYPES:
        raise ValueError(f"an array cannot hold {name[:40]!r}; use bools or plain numbers")
    return _DTYPES[name]


def _check_finite(values: NDArray[Any], waived: bool) -> None:
    if waived or values.dtype.kind not in "fc":
        return
    # A finite sum has only finite terms. This one reads them once, and warns of no overflow.
    is_large = values.size > 4096 and values.dtype.char in "fd" and values.flags.c_contiguous
    if is_large and math.isfinite(np.einsum("i->", values.reshape(-1))):
        return
    if not np.isfinite(values).all():
        raise ValueError("the array holds NaN or infinity; pass allow_non_finite=True if it may")
