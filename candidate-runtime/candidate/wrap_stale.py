"""Notices when the program reads a kept argument that the evaluator has changed since.

Each of the program's references to it is replaced by a marker, any use of which is reported. The
program is not told which part has changed, since that could give an answer away. So it also reports
the parts that it can still reach, and the evaluator's `wrap_copies` decides.
"""

from __future__ import annotations

import gc
import mmap
import operator
import re
import sys
from collections import Counter, deque
from contextlib import suppress
from functools import cache
from itertools import islice
from pathlib import Path
from types import CellType, FrameType, MemberDescriptorType, MethodType
from weakref import WeakValueDictionary

import wrap_lacks
import wrap_operations as operations
from wrap_changes import SCALARS, reachable

TYPE_CHECKING = False  # Importing `typing` would cost every run milliseconds.
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, NoReturn

    from wrap_kept import Arguments

    Swap = Callable[[Any], Any]

# Most references are where the last ones were, or not far down, so the whole heap is searched last.
_DEPTHS = (0, 2, 3, 4, sys.maxsize)
_RECENT = 8
# These would get another answer from a marker, which would not hear of it.
_UNSEEN_USE = re.compile(rb"(?<![\w.])(id\(|type\([^\n]*?\) *(==|!=|is\b|in\b|not\b))")
_OPERATORS = "add sub mul matmul truediv floordiv mod pow and or xor lshift rshift".split()
_METHODS = """getattribute setattr delattr len iter reversed bool int float complex repr str format
    hash getitem setitem delitem contains index neg pos abs invert eq ne lt le gt ge""".split()
_get = object.__getattribute__

# Whether a marker has been used. The program's forks share it.
_was_used = mmap.mmap(-1, 1)
# For the next reply: the number of a call, and those of its objects that are within reach.
_exposed: list[object] = []
# The last few containers and instances in which something was replaced.
_holders = deque[object](maxlen=_RECENT)


class Marker:
    __slots__ = ("__weakref__", "number", "value")


def _refuse(*_: object) -> NoReturn:
    _was_used[0] = True
    raise RuntimeError("the evaluator has changed this value since it passed it")


for _name in _METHODS + [side + it for it in _OPERATORS for side in ("", "r", "i")]:
    setattr(Marker, f"__{_name}__", _refuse)
# By the number of the call, and the `id` of the value.
_markers = WeakValueDictionary[tuple[int, int], Marker]()


def report(error: type | None) -> dict[str, object]:
    """Native code that wants a real list or array raises TypeError, and asks the marker nothing."""
    members: dict[str, object] = {"exposed": _exposed[:]} if _exposed else {}
    if _was_used[0] or error and issubclass(error, TypeError) and _markers:
        members["used_stale"] = True
    _exposed.clear()
    return members


def hide(number: int, arguments: Arguments, stale: list[int], current: set[int]) -> None:
    """Replaces the `stale` objects, which are whole arguments. The `current` ones are passed."""
    seen = arguments.codec.seen
    assert seen is not None
    targets = set() if _could_miss_a_use() else {id(seen.objects[at]) for at in stale}
    # A view leads to the array whose memory it shares.
    pairs = zip(map(id, arguments.counted), map(id, arguments.values), strict=True)
    bases = {base for base, key in pairs if key in targets}
    array = getattr(sys.modules.get("numpy"), "ndarray", ())

    def swap(value: Any) -> Any:
        is_view = issubclass(type(value), array) and id(value.base) in bases
        if id(value) not in targets and not is_view:
            return value
        if (marker := _markers.get((number, id(value)))) is None:
            marker = _markers[number, id(value)] = Marker()
            object.__setattr__(marker, "number", number)
            object.__setattr__(marker, "value", value)
            arguments.replaced.add(id(value))
        return marker

    def exposed() -> set[int]:
        held = arguments.held(_references(number, arguments.replaced, targets))
        return reachable(held) & seen.numbers.keys()

    for depth in _DEPTHS:
        if exposed() & targets:
            _replace(swap, depth)
    if any(seen.numbers[it] not in current for it in exposed()):
        gc.collect()
        _exposed.append([number, sorted(seen.numbers[it] for it in exposed())])


def restore(number: int, arguments: Arguments) -> None:
    def swap(value: Any) -> Any:
        is_mine = type(value) is Marker and _get(value, "number") == number
        return _get(value, "value") if is_mine else value

    for depth in _DEPTHS:
        if any((number, key) in _markers for key in arguments.replaced):
            _replace(swap, depth)


@cache
def _could_miss_a_use() -> bool:
    return bool(_UNSEEN_USE.search(Path(operations.entrypoint).read_bytes()))


def _references(number: int, keys: set[int], targets: set[int]) -> Counter[int]:
    """Those that come from a marker, directly or through a view that nothing else holds."""
    found = Counter[int]()
    for key in keys:
        if (marker := _markers.get((number, key))) is None:
            continue
        if key in targets:
            found[key] += 1
        # One reference is the marker's, and one the argument's.
        elif sys.getrefcount(_get(marker, "value")) == 2:
            found[id(getattr(_get(marker, "value"), "base", None))] += 1
    return found


def _replace(swap: Swap, depth: int) -> None:
    """Searches from the objects that the evaluator holds. It runs none of the program's code."""

    def swap_within(value: Any) -> Any:
        if not issubclass(type(value), tuple):
            return swap(value)
        items = list(map(swap_within, tuple.__iter__(value)))
        is_same = all(map(operator.is_, items, tuple.__iter__(value)))
        return value if is_same else tuple.__new__(type(value), items)

    if not depth:
        for holder in _holders:
            _assign(holder, swap_within, _RECENT)
        return
    # Each call of a method has left one of those, and they seldom lead anywhere new.
    level = [it for it in operations.objects if depth == sys.maxsize or type(it) is not MethodType]
    # It keeps them alive, so that no `id` is used again.
    seen: dict[int, object] = {}
    while level and depth:
        holders, level, depth = level, [], depth - 1
        for holder in holders:
            if id(holder) not in seen and not _is_foreign(seen.setdefault(id(holder), holder)):
                is_class = issubclass(type(holder), type)
                items = list(vars(holder).values()) if is_class else gc.get_referents(holder)
                items = [it for it in items if type(it) not in SCALARS]
                new = list(map(swap_within, items))
                if not all(map(operator.is_, items, new)):
                    _assign(holder, swap_within)
                    _holders.append(holder)
                level += new


def _is_foreign(value: Any) -> bool:
    """Whether it is our own, or a library's module."""
    if type(value) is dict:
        return "__spec__" in value and not wrap_lacks.is_own_path(str(value.get("__file__")))
    return type(value) is FrameType or str(type(value).__module__).startswith("wrap_")


def _assign(holder: Any, swap: Swap, last: int | None = None) -> None:
    """Of a container, only so many of the `last` items."""
    kind = type(holder)
    places: Any
    write: Any
    if issubclass(kind, dict):
        places, write = islice(reversed(dict.items(holder)), last), dict.__setitem__
    elif issubclass(kind, list | deque):
        base: Any = list if issubclass(kind, list) else deque
        indices = range(base.__len__(holder))[::-1][:last]
        places, write = zip(indices, base.__reversed__(holder), strict=False), base.__setitem__
    elif issubclass(kind, type):
        places, write = vars(holder).items(), type.__setattr__
    else:
        with suppress(AttributeError):
            _assign(_get(holder, "__dict__"), swap)
        members = [it for base in kind.__mro__ for it in vars(base).items()]
        places, write = [], object.__setattr__
        for name, it in members:
            if type(it) is MemberDescriptorType or (kind, name) == (CellType, "cell_contents"):
                with suppress(AttributeError):
                    places.append((name, _get(holder, name)))
    for key, old in list(places):
        if (new := swap(old)) is not old:
            with suppress(AttributeError, TypeError):
                write(holder, key, new)
