"""The arrays of torch and jax, for `wrap_codec`. They travel as numpy's, without their history."""

from __future__ import annotations

import importlib
import sys
from typing import TYPE_CHECKING, Any

import numpy as np
from wrap_codec import exactly

if TYPE_CHECKING:
    from wrap_codec import Parts

# numpy lacks it, and float32 holds each of its values.
_BFLOAT = "bfloat16"


def take_apart(value: Any) -> Parts:
    torch, jax = sys.modules.get("torch"), sys.modules.get("jax")
    if torch is not None and type(value) is torch.Size:
        return "Size", list(value)
    if torch is not None and isinstance(value, torch.Tensor) and value.layout == torch.strided:
        is_bfloat = value.dtype == torch.bfloat16
        array = (value.float() if is_bfloat else value).numpy(force=True)
        # A gradient that was asked for through the other jail must fail, and not be zero.
        return "torch", [array, is_bfloat, value.is_cuda, value.requires_grad and value.is_leaf]
    if jax is not None and isinstance(value, jax.Array):
        if jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
            return "key", [np.asarray(jax.random.key_data(value)), str(jax.random.key_impl(value))]
        is_bfloat = value.dtype.name == _BFLOAT
        array = np.asarray(value.astype("float32") if is_bfloat else value)
        return "jax", [array, is_bfloat, bool(value.weak_type) and not value.ndim]
    return None


def is_finite(value: Any) -> bool:
    """A float32 that is finite can be too large for bfloat16."""
    if not str(getattr(value, "dtype", "")).endswith(_BFLOAT):
        return True
    return bool((abs(value) < float("inf")).all())


def _numbers(array: Any) -> Any:
    if exactly(np.ndarray, array)[0].dtype.kind not in "biufc":
        raise ValueError("not numbers")
    return array


def _torch(array: Any, is_bfloat: object, is_cuda: object, requires_grad: object) -> Any:
    torch = importlib.import_module("torch")
    tensor = torch.from_numpy(_numbers(array))
    tensor = tensor.bfloat16() if is_bfloat is True else tensor
    tensor = tensor.cuda() if is_cuda is True and torch.cuda.is_available() else tensor
    return tensor.requires_grad_(requires_grad is True)


def _jax(array: Any, is_bfloat: object, is_weak: object) -> Any:
    jax = importlib.import_module("jax")
    # Only the sender has enabled 64 bits, and jax would round them away.
    if jax.dtypes.canonicalize_dtype(_numbers(array).dtype) != array.dtype:
        return array
    if is_bfloat is True:
        return jax.numpy.asarray(array, _BFLOAT)
    return jax.numpy.asarray(array.item() if is_weak is True else array)


def _key(data: Any, algorithm: str) -> Any:
    wrap = importlib.import_module("jax").random.wrap_key_data
    return wrap(_numbers(data), impl=exactly(str, algorithm)[0])


BUILDERS: dict[str, Any] = {
    "Size": lambda *lengths: importlib.import_module("torch").Size(exactly(int, *lengths)),
    "torch": _torch,
    "jax": _jax,
    "key": _key,
}
