"""Turns a numpy array into JSON and back. An evaluator and a candidate can both import this.

The form is `{"dtype": "float64", "shape": [2, 3], "encoding": "base64", "data": "..."}`, with the
elements little-endian and in C order. Between the jails, the data go as raw bytes.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np
from parlatory_attachments import attach, view

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

__all__ = ["decode", "encode"]

_DTYPES = frozenset(
    "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 "
    "float16 float32 float64 complex64 complex128".split()
)
# The least that any version of numpy allows.
_MAX_DIMENSIONS = 32


def encode(array: ArrayLike, *, allow_non_finite: bool = False) -> dict[str, Any]:
    """The JSON form of `array`. Raises ValueError unless it holds plain, finite numbers."""
    if hasattr(array, "mask") and np.ma.is_masked(array):
        raise ValueError("the array has masked elements; fill them first")
    values = np.asarray(array)
    values = values.astype(_dtype(values.dtype.name), copy=False)
    _check_finite(values, allow_non_finite)
    return attach(values.tobytes(), dtype=values.dtype.name, shape=list(values.shape))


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
    raw = view(form)
    if len(raw) != (expected := math.prod(shape) * dtype.itemsize):
        raise ValueError(f"{name} of shape {shape} takes {expected} bytes, not {len(raw)}")
    if name == "bool" and np.frombuffer(raw, np.uint8).max(initial=0) > 1:
        raise ValueError("a bool must be the byte 0 or 1")
    values = np.frombuffer(raw, dtype).reshape(shape)
    # A bytearray was made for this form alone.
    values = values if type(raw) is bytearray else values.copy()
    _check_finite(values, allow_non_finite)
    return values


def _dtype(name: str) -> np.dtype[Any]:
    if name not in _DTYPES:
        raise ValueError(f"an array cannot hold {name[:40]!r}; use bools or plain numbers")
    return np.dtype(name).newbyteorder("<")


def _check_finite(values: NDArray[Any], waived: bool) -> None:
    if waived or values.dtype.kind not in "fc":
        return
    if values.dtype.char in "fd" and values.size > 4096:
        # NaN spreads to both. Unlike a flag for each element, this writes nothing.
        values = np.array([values.min(), values.max()])
    if not np.isfinite(values).all():
        raise ValueError("the array holds NaN or infinity; pass allow_non_finite=True if it may")
