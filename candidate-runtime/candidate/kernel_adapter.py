"""Serves a kernel run's candidate: it calls a bundle's function and encodes the result.

A request's `op` is the name of the function to call, or one of the operations in `handle`. This is
a library, which the fork server imports once. The program only binds `handle` to its own directory,
which holds the bundle's source and parameters.

The bundle's code shares this process and can replace any of it, so nothing here is a defence. The
checks give honest mistakes a good message; the evaluator checks every reply for itself.
"""

from __future__ import annotations

import itertools
import math
import reprlib
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import kernel_bundle
import kernel_rules
import numpy as np
import parlatory_arrays
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Json = dict[str, Any]

# The last matrix that was too large for one reply. The evaluator fetches it with `rows`.
_held: Floats = np.empty((0, 0))

# numpy only warns as it drops an imaginary part. An exception costs a row of real numbers nothing.
warnings.filterwarnings("error", "Casting complex", RuntimeWarning, __name__)


class ComplexResult(ValueError):
    pass


def handle(directory: str, request: Json) -> object:
    op = request["op"]
    if op == "reset":
        # The source is not loaded yet, so a reset that fails is never the bundle's fault.
        return None
    if op == "check_source":
        rules = request["function"], request["argument"], request["certified"]
        return kernel_rules.violations(kernel_bundle.source(directory), *rules)
    if op == "parameters_read":
        return sorted(kernel_bundle.keys_read)
    if op == "rows":
        return _encode(_held[request["start"] : request["stop"]])
    try:
        return _call(op, kernel_bundle.entry(directory, op), request)
    except Exception as error:
        raise kernel_bundle.with_source_lines(directory, error) from error


def warm_up() -> None:
    """Takes the steps of a call, without a bundle. The fork server and a waiting worker run it."""
    # Each worker would otherwise import them, for a large array and for a small one.
    import base64  # noqa: F401
    import mmap  # noqa: F401

    def function(x: Floats, parameters: Json) -> Floats:
        return np.concatenate([x, np.sin(2.0 * x[:1]) + 1])

    call = kernel_bundle.with_parameters(function, '{"x": [0.5]}')
    for columns in (1, 80):
        x = _encode(np.ones((2, columns)))
        _call("transform_point", call, {"x": x, "max_width": 99, "max_numbers": 999})


def _call(name: str, call: Callable[..., Any], request: Json) -> Json:
    if name == "spectral_components":
        return _spectrum(call(request["input_dimension"]))
    if name == "closure_tree":
        return _tree(call(), request["max_nodes"])

    x = parlatory_arrays.decode(request["x"], allow_non_finite=True)
    if name == "kernel_matrix":
        matrix = _real(call(_read_only(x)))
    elif name == "coordinate_feature":
        # A sum of inner products is one inner product of the columns' features, side by side.
        room = request["max_width"]
        blocks = []
        for column in x.T:
            blocks.append(_stack(name, map(call, column.tolist()), room))
            room -= blocks[-1].shape[1]
        matrix = np.hstack(blocks)
    else:
        matrix = _stack(name, (call(_read_only(row)) for row in x), request["max_width"])
    return _encode(matrix) if matrix.size <= request["max_numbers"] else _hold(matrix)


def _hold(matrix: Floats) -> Json:
    global _held
    _held = matrix
    return {"held": list(matrix.shape)}


def _read_only(values: Floats) -> Floats:
    """A copy, because a view would lead back to the other rows."""
    copy = values.copy()
    copy.setflags(write=False)
    return copy


def _encode(values: Any) -> Json:
    # The evaluator reports a number that is not finite, with its position.
    return parlatory_arrays.encode(_real(values), allow_non_finite=True)


def _real(values: Any) -> Floats:
    try:
        return np.asarray(values, dtype=np.float64)
    except (RuntimeWarning, TypeError):
        numbers = np.asarray(values, dtype=np.complex128)
    if numbers.imag.any():
        raise ComplexResult(
            f"the result has the complex number {numbers[numbers.imag != 0][0]}, and must be real. "
            "For features, return the real and the imaginary parts side by side; if the imaginary "
            "part is only rounding error, return np.real(...)"
        )
    return numbers.real.copy()


def _stack(name: str, results: Iterable[Any], max_width: int) -> Floats:
    """One result for each row, as the rows of a matrix."""
    vectors: list[Floats] = []
    for result in results:
        try:
            # A copy, because the function may fill the same buffer next time.
            vector = np.array(result, dtype=np.float64)
        except (RuntimeWarning, TypeError):
            vector = _real(result)
        if vector.ndim != 1 or vector.size == 0:
            raise ValueError(
                f"{name} must return a flat list of one or more numbers, not {reprlib.repr(result)}"
            )
        if vector.size > max_width:
            raise ValueError(
                f"{name} returned {vector.size} numbers, and there is room for {max_width} "
                "in a row; use fewer features"
            )
        if vectors and vector.size != vectors[0].size:
            raise ValueError(
                f"{name} must return the same length for every row, "
                f"but it returned both {vectors[0].size} and {vector.size}"
            )
        vectors.append(vector)
    return np.array(vectors)


def _spectrum(result: Any) -> Json:
    try:
        frequencies, weights = result
    except (TypeError, ValueError):
        raise TypeError(
            "spectral_components must return the pair (frequencies, weights), "
            f"not {reprlib.repr(result)}"
        ) from None
    return {"frequencies": _encode(frequencies), "weights": _encode(weights)}


def _tree(root: object, max_nodes: int) -> Json:
    # A subtree that is used twice is sent twice, so a small object can be a vast tree.
    count = itertools.count(1)

    def encode(node: object) -> Json:
        if next(count) > max_nodes:
            raise ValueError(f"the tree has more than {max_nodes} nodes; use fewer")
        if not isinstance(node, dict):
            raise TypeError(f"each node of the tree must be a dict, not {reprlib.repr(node)}")
        # The evaluator warns of the keys that mean nothing, for which their names are enough.
        encoded: Json = {key: None for key in node if isinstance(key, str) and key.isidentifier()}
        encoded.update(_settings(node))
        if encoded.get("op") in ("sum", "product") and "children" in node:
            if not isinstance(children := node["children"], list):
                raise TypeError(f"children must be a list, not a {type(children).__name__}")
            encoded["children"] = list(map(encode, children))
        elif encoded.get("op") in ("scale", "pullback") and "child" in node:
            encoded["child"] = encode(node["child"])
        return encoded

    return encode(root)


def _settings(node: dict[Any, Any]) -> Json:
    """The keys that mean something. The others may hold any object, and are left behind."""
    return {key: _convert(node[key], how) for key, how in _SETTINGS.items() if key in node}


def _convert(value: object, how: Callable[[Any], object]) -> object:
    try:
        if isinstance(value, complex | np.generic | np.ndarray) and np.iscomplexobj(value):
            value = _real(value)
        return None if value is None else how(value)
    except ComplexResult:
        return "a complex number"
    except (TypeError, ValueError, OverflowError):
        # It is an error only if this kind of node uses the key, and the evaluator decides that.
        return reprlib.repr(value)


def _number(value: Any) -> float | str:
    number = float(value)
    return number if math.isfinite(number) else str(number)


def _lengthscales(value: object) -> Json:
    return _settings(value) if isinstance(value, dict) else _encode(value)


_SETTINGS: dict[str, Callable[[Any], object]] = {
    **dict.fromkeys(("op", "kind", "mode"), str),
    **dict.fromkeys(("seed", "features"), int),
    **dict.fromkeys(("weight", "variance", "lengthscale", "alpha", "period"), _number),
    **dict.fromkeys(("min", "max"), _number),
    **dict.fromkeys(("matrix", "weights", "means", "scales", "omega", "bias"), _encode),
    "lengthscales": _lengthscales,
}
