"""Follows plain data into what they hold."""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any

from wrap_codec import MAX_DEPTH

_NUMBERS = {int, float, bool, type(None)}
_MAX_REPEATED = 10_000_000


def ids(value: object) -> set[int]:
    """Of itself and of all that it holds, except numbers."""
    found, values = set(), [value]
    for it in values:
        if type(it) not in _NUMBERS and id(it) not in found:
            found.add(id(it))
            values += _items(it)
    return found


def is_blank(value: Any) -> bool:
    """Whether it is empty or all zeros, as a place for a result is."""
    is_array = type(value) is getattr(sys.modules.get("numpy"), "ndarray", None)
    if is_array and value.dtype.kind in "biufc":
        return not value.any()
    if issubclass(type(value), list | set | dict | deque):
        return all(not it if type(it) in _NUMBERS else is_blank(it) for it in _items(value))
    return False


def require_bounded(values: Iterable[object]) -> None:
    """Objects that hold one another could take any time to compare or to print."""
    known: dict[int, tuple[int, int]] = {}
    repeated = 0

    def measure(value: Any, depth: int) -> tuple[int, int]:
        """Its size and its height."""
        nonlocal repeated
        if type(value) in _NUMBERS or type(value) in (str, bytes):
            return 1 if type(value) in _NUMBERS else 1 + len(value) // 16, 0
        size, height = known.get(id(value), (0, 0))
        if depth + height > MAX_DEPTH:
            raise ValueError(f"a value holds itself, or is more than {MAX_DEPTH} levels deep")
        if size:
            repeated += size if depth else 0
            if repeated > _MAX_REPEATED:
                raise ValueError(f"a value repeats more than {_MAX_REPEATED:,} items")
            return size, height
        size = 1 + len(items := _items(value))
        if not _NUMBERS.issuperset(map(type, items)):
            sizes, heights = zip(*[measure(it, depth + 1) for it in items], strict=True)
            size, height = 1 + sum(sizes), 1 + max(heights)
        known[id(value)] = size, height
        return size, height

    # A container comes after its items, which must not count as repeated for that.
    for it in reversed(list(values)):
        measure(it, 0)


def _items(value: Any) -> Any:
    kind = type(value)
    if issubclass(kind, dict | SimpleNamespace):
        mapping = value if issubclass(kind, dict) else vars(value)
        return [*mapping, *mapping.values()]
    if kind is slice:
        return value.start, value.stop, value.step
    return value if issubclass(kind, list | tuple | set | frozenset | deque) else ()
