"""Notices when the program reads a kept argument that the evaluator has changed since.

Each of the program's references to it is replaced by a proxy, which reports its first use. The
program is not told which part has changed, since that could give an answer away. So it reports
the parts that it reads, and the evaluator's `wrap_copies` decides.
"""

from __future__ import annotations

import gc
import operator
import os
import sys
from collections import Counter, deque
from contextlib import suppress
from itertools import islice
from types import CellType, FrameType, MemberDescriptorType, MethodType
from weakref import WeakValueDictionary

import wrap_lacks
import wrap_operations as operations
from wrap_changes import SCALARS, reachable
from wrap_codec import Codec
from wrap_kept import Arguments, read

TYPE_CHECKING = False  # Importing `typing` would cost every run milliseconds.
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Swap = Callable[[Any], Any]

# Most references are where the last ones were, or not far down, so the whole heap is searched last.
_DEPTHS = (0, 2, 3, 4, sys.maxsize)
_RECENT = 8
# Each takes a search. A proxy that stays in place still works.
_MAX_RESTORED = 16
_get = object.__getattribute__


class Proxy:
    """`report` is the number of the call, and those of the objects that `value` leads to."""

    __slots__ = ("__weakref__", "report", "value")

    def __getattribute__(self, name: str) -> Any:
        return getattr(_reveal(self), name)


def _forward(name: str, function: Callable[..., object]) -> None:
    setattr(Proxy, f"__{name}__", lambda proxy, *others: function(_reveal(proxy), *others))


def _forward_all() -> None:
    unary = (len, iter, reversed, bool, int, float, complex, repr, str, format, hash)
    for function in (*unary, setattr, delattr):
        _forward(function.__name__, function)
    for (
        name
    ) in "getitem setitem delitem contains index neg pos abs invert eq ne lt le gt ge".split():
        _forward(name, getattr(operator, name))
    for name in "add sub mul matmul truediv floordiv mod pow and or xor lshift rshift".split():
        binary = getattr(operator, f"__{name}__")
        _forward(name, binary)
        _forward(f"i{name}", getattr(operator, f"i{name}"))
        _forward(f"r{name}", lambda value, other, binary=binary: binary(other, value))


# By the number of the call, and the `id` of the value.
_proxies = WeakValueDictionary[tuple[int, int], Proxy]()
# The last few containers and instances in which something was replaced.
_holders = deque[object](maxlen=_RECENT)


def hide(number: int, arguments: Arguments, current: set[int]) -> None:
    """Replaces all but the `current` objects. What cannot be replaced counts as read."""
    assert arguments.codec.seen is not None
    numbers, mine = arguments.codec.seen.numbers, arguments.proxies
    targets = {key for key, at in numbers.items() if at not in current}
    # A view leads to the array whose memory it shares.
    pairs = zip(map(id, arguments.counted), map(id, arguments.values), strict=True)
    bases = {base: key for base, key in pairs if key in targets}
    array = getattr(sys.modules.get("numpy"), "ndarray", ())

    def parts(keys: set[int]) -> list[object]:
        return [number, sorted(numbers[it] for it in keys & targets)]

    def swap(value: Any) -> Any:
        if id(value) in targets:
            keys = None
        elif issubclass(type(value), array) and id(value.base) in bases:
            keys = {bases[id(value.base)]}
        else:
            return value
        if (proxy := _proxies.get((number, id(value)))) is None:
            proxy = _proxies[number, id(value)] = Proxy()
            object.__setattr__(proxy, "value", value)
            object.__setattr__(proxy, "report", parts(keys or reachable([value])))
            mine.add(id(value))
        return proxy

    def exposed() -> set[int]:
        return reachable(arguments.held(_references(number, mine, targets))) & targets

    for depth in _DEPTHS:
        if not exposed():
            return
        _replace(swap, depth)
    gc.collect()
    if keys := exposed():
        read.append(parts(keys))


def restore(number: int, arguments: Arguments) -> None:
    def swap(value: Any) -> Any:
        is_mine = type(value) is Proxy and _get(value, "report")[0] == number
        return _get(value, "value") if is_mine else value

    for depth in _DEPTHS:
        if any((number, key) in _proxies for key in arguments.proxies):
            _replace(swap, depth)


def _references(number: int, keys: set[int], targets: set[int]) -> Counter[int]:
    """Those that come from a proxy, directly or through a view that nothing else holds."""
    found = Counter[int]()
    for key in keys:
        if (proxy := _proxies.get((number, key))) is None:
            continue
        if key in targets:
            found[key] += 1
        # One reference is the proxy's, and one the argument's.
        elif sys.getrefcount(_get(proxy, "value")) == 2:
            found[id(_get(proxy, "value").base)] += 1
    return found


def _reveal(proxy: Proxy) -> Any:
    value, report = _get(proxy, "value"), _get(proxy, "report")
    if not any(it is report for it in read[-_MAX_RESTORED:]):
        read.append(report)
        if len(read) <= _MAX_RESTORED:
            _replace(lambda it: value if it is proxy else it, sys.maxsize)
    return value


def _before_fork() -> None:
    """A process that the program starts has no way to report."""
    if wrap_lacks.is_for_program(sys._getframe(1)):
        read.extend(_get(it, "report") for it in _proxies.values())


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


_forward_all()
Codec.proxies[Proxy] = _reveal
os.register_at_fork(before=_before_fork)
