"""scipy's sparse matrices and result objects, for `wrap_codec`."""

from __future__ import annotations

import importlib
import sys
from typing import TYPE_CHECKING, Any

import numpy as np
from wrap_codec import attribute_names, exactly

if TYPE_CHECKING:
    from wrap_codec import Parts

_RESULT_PACKAGES = ("optimize", "stats", "integrate", "sparse", "spatial")
# How each format travels. A list of lists has a row for each row, and so must its form.
_CARRIERS = {"lil": "csr", "dok": "coo"} | {it: it for it in ("csr", "csc", "bsr", "coo", "dia")}


def take_apart(value: Any) -> Parts:
    sparse = sys.modules.get("scipy.sparse")
    if sparse is not None and sparse.issparse(value):
        carried = value.asformat(_CARRIERS[value.format])
        if carried.format == "coo":
            places = getattr(carried, "coords", None) or (carried.row, carried.col)
        elif carried.format == "dia":
            places = (carried.offsets,)
        else:
            places = (carried.indices, carried.indptr)
        is_matrix, shape = isinstance(value, sparse.spmatrix), tuple(map(int, value.shape))
        return "sparse", [value.format, is_matrix, shape, carried.data, *places]
    kind = type(value)
    if not _is_result(kind):
        return None
    items = dict(value) if isinstance(value, dict) else isinstance(value, tuple) and tuple(value)
    # A module of the array API has no form, and the result can do without.
    members = getattr(value, "__dict__", {}).items()
    state = {name: None if type(it) is type(sys) else it for name, it in members}
    return "result", [kind.__module__, kind.__name__, items, state]


def is_finite(value: Any) -> bool:
    """Entries at the same place are summed, and the sum can overflow."""
    if getattr(type(value), "_format", None) not in _CARRIERS:
        return True
    entries = value.tocoo(copy=True)
    entries.sum_duplicates()
    return bool(np.isfinite(entries.data).all())


def _is_result(kind: type) -> bool:
    package, part, *_ = f"{kind.__module__}.".split(".")
    is_named = kind.__name__.endswith(("Result", "Results", "ConfidenceInterval"))
    return package == "scipy" and part in _RESULT_PACKAGES and is_named


def _sparse(name: str, is_matrix: object, shape: tuple[int, ...], data: Any, *places: Any) -> Any:
    """scipy's routines trust the indices, and would write wherever those point."""
    sparse, carrier = importlib.import_module("scipy.sparse"), _CARRIERS[name]
    exactly(int, *exactly(tuple, shape)[0])
    exactly(np.ndarray, data, *places)
    if data.dtype.kind not in "biufc" or any(it.dtype.kind != "i" or it.ndim != 1 for it in places):
        raise ValueError("not a matrix's parts")
    kind = getattr(sparse, f"{carrier}_{'matrix' if is_matrix is True else 'array'}")
    matrix = kind((data, places) if carrier == "coo" else (data, *places), shape=shape)
    if carrier in ("csr", "csc", "bsr"):
        if (matrix.indptr[1:] < matrix.indptr[:-1]).any():
            raise ValueError("the pointers go back")
        matrix.check_format(full_check=True)
    elif carrier == "dia" and any(abs(int(it)) > max(shape) for it in places[0]):
        raise ValueError("a diagonal is outside")
    return matrix.asformat(name)


def _result(module: str, name: str, items: Any, state: dict[str, Any]) -> object:
    """Fills an instance in, and never calls its class's own constructor."""
    exactly(str, module, name, *exactly(dict, state)[0])
    if (part := module.split(".")[1]) in _RESULT_PACKAGES:
        importlib.import_module(f"scipy.{part}")
    kind = vars(sys.modules[module])[name]
    if not _is_result(kind) or any(callable(getattr(kind, it, None)) for it in state):
        raise ValueError("not a result")
    attribute_names(state)
    if issubclass(kind, dict):
        attribute_names(*exactly(dict, items))
        result = dict.__new__(kind)
        dict.update(result, items)
    elif issubclass(kind, tuple):
        result = tuple.__new__(kind, *exactly(tuple, items))
    else:
        result = object.__new__(kind)
    if state:
        vars(result).update(state)
    return result


BUILDERS: dict[str, Any] = {"sparse": _sparse, "result": _result}
