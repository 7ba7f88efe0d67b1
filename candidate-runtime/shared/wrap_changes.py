"""Finds what a call has changed in its arguments, and makes the same changes to the originals.

A change is the number of an object in the call's `Seen`, and its new content. A container's content
names the objects that it already held, so each keeps its identity.
"""

from __future__ import annotations

import sys
from array import array
from collections import deque
from operator import is_
from types import SimpleNamespace

from wrap_codec import Codec, NonFinite, field_names

TYPE_CHECKING = False  # Importing `typing` would cost every run milliseconds.
if TYPE_CHECKING:
    from collections.abc import Container, Iterable
    from typing import Any

_SAMPLED = 128
# So many values that both sides hold are watched, each of at most so many objects.
MAX_WATCHED, MAX_OBJECTS = 8, 10_000
SCALARS = frozenset((int, float, str, bool, type(None)))


class Overlap(ValueError):
    """An array has changed that shares memory with another argument, as their copies did not."""


class Snapshot:
    """The arguments that `codec` has just decoded. A `quick` one looks only at a sample."""

    # Of an array with more elements, a timed call pays for comparing only `_SAMPLED`.
    large = 16_384

    def __init__(self, codec: Codec, quick: bool = False) -> None:
        assert codec.seen is not None
        self.codec, self.quick = codec, quick
        self.states = [(it, self._state(it)) for it in codec.seen.objects]

    def has_changed(self) -> bool:
        return any(not _is_same(before, self._state(it)) for it, before in self.states)

    def changes(self, only: Container[int] | None = None) -> list[object]:
        changes: list[object] = []
        for number, (value, before) in enumerate(self.states):
            if only is not None and number not in only:
                continue
            now = self._state(value)
            if type(now) is list and not _is_same(before, now):
                changes.append([number, self.codec.encode(tuple(now))])
            elif type(now) is tuple and (now[0] == "sample" or now != before):
                changes.append([number, self.codec.but(seen=None).encode(value)])
        return changes

    def _state(self, value: Any) -> list[Any] | tuple[str, object] | None:
        is_array = type(value) is getattr(sys.modules.get("numpy"), "ndarray", None)
        if is_array and not value.dtype.hasobject:
            if self.quick and value.size > self.large:
                flat = value.ravel() if value.flags.c_contiguous else value.flat
                return "sample", flat[:: value.size // _SAMPLED].tobytes()
            return "whole", (value.shape, value.tobytes())
        if (items := _items(value)) is not None:
            return items
        if isinstance(value, bytearray | array):
            return "whole", bytes(value)
        package = type(value).__module__.partition(".")[0]
        if package in ("numpy", "pandas", "scipy", "torch") and hasattr(value, "__setitem__"):
            if self.quick and package == "torch" and not value.is_inference():
                return "whole", value._version
            return "whole", self.codec.but(seen=None, borrows=False).encode(value)
        return None


class Watched(Snapshot):
    """A value of which each side holds a copy from one call to the next."""

    # The cost that any use may have, and that all of them may have together.
    always, budget = 300, 0

    def __init__(self, codec: Codec) -> None:
        super().__init__(codec, quick=True)
        self.uses, self.size = 0, sum(_cost(*it) for it in self.states)
        # Whether a use has passed with no comparison.
        self.is_late = False

    def is_due(self) -> bool:
        """Past the budget, a large one is compared only at uses 1, 2, 4 and so on."""
        self.uses += 1
        is_cheap = self.size <= self.always or self.uses * self.size <= self.budget
        is_due = is_cheap or not self.uses & (self.uses - 1)
        self.is_late |= not is_due
        return is_due

    def changed(self) -> set[int]:
        states = enumerate(self.states)
        return {at for at, (it, before) in states if not _is_same(before, self._state(it))}


def reachable(values: Iterable[object]) -> set[int]:
    """The `id` of each of these values, and of each container or array inside them."""
    found, due = set[int](), list(values)
    for it in due:
        if type(it) not in SCALARS and id(it) not in found:
            found.add(id(it))
            items: Any = it if issubclass(type(it), tuple) else _items(it) or ()
            due += () if SCALARS.issuperset(map(type, items)) else items
    return found


class Kept(Watched):
    """The evaluator's copy. Its score depends on each change being found, so none is sampled."""

    large, always, budget = sys.maxsize, 10_000, 100_000_000

    def __init__(self, codec: Codec) -> None:
        super().__init__(codec)
        self.numbers = {id(it): at for at, (it, _) in enumerate(self.states)}

    def renew(self, numbers: Iterable[int]) -> None:
        """Both sides have the changes to these, and any new objects in them."""
        assert self.codec.seen is not None
        objects = self.codec.seen.objects
        new = range(len(self.states), len(objects))
        self.states += [(objects[at], None) for at in new]
        for at in (*numbers, *new):
            self.states[at] = objects[at], self._state(objects[at])
            self.numbers[id(objects[at])] = at
        self.size = sum(_cost(*it) for it in self.states)


def _cost(value: Any, state: Any) -> int:
    """Of comparing it, in items of a list. One of those takes about 20 ns."""
    if type(state) is list:
        return 50 + len(state)
    if type(value).__module__.startswith(("pandas", "scipy")) and state is not None:
        return 10_000 + int(value.size)
    is_whole = state is not None and state[0] == "whole"
    return 50 + (getattr(value, "nbytes", 0) // 128 if is_whole else 0)


def apply(codec: Codec, changes: Any) -> None:
    """`codec` encoded the arguments. The changes may be hostile: any fault raises ValueError."""
    assert codec.seen is not None
    originals, plain = list(codec.seen.objects), codec.but(seen=None, borrows=False)
    # The arrays among them, by the owner of their memory.
    arrays: dict[int, list[Any]] = {}
    numpy: Any = sys.modules.get("numpy")
    for it in originals if numpy and changes else ():
        if issubclass(type(it), numpy.ndarray):
            arrays.setdefault(_owner(it), []).append(it)
    try:
        for number, form in changes:
            original = originals[number]
            if _items(original) is not None:
                _refill(original, list(tuple.__iter__(codec.decode(form))))
            # What is unchanged may well hold NaN.
            elif form != plain.encode(original):
                others = arrays.get(_owner(original), ()) if arrays else ()
                if any(it is not original and numpy.shares_memory(it, original) for it in others):
                    raise Overlap("the program changed an array that overlaps another argument")
                _overwrite(original, plain.decode(form))
    except (NonFinite, Overlap):
        raise
    except Exception as error:
        raise ValueError("an argument cannot be changed in that way") from error


def _owner(value: Any) -> int:
    is_view = type(value).__module__ == "numpy" and getattr(value, "base", None) is not None
    return _owner(value.base) if is_view else id(value)


def _items(value: Any) -> list[Any] | None:
    """What a container holds. A mapping's keys come before its values."""
    kind = type(value)
    if issubclass(kind, list | set | deque):
        return list(value)
    if issubclass(kind, dict | SimpleNamespace):
        mapping = value if issubclass(kind, dict) else vars(value)
        return [*mapping, *mapping.values()]
    if hasattr(kind, "__dataclass_fields__") and not kind.__dataclass_params__.frozen:
        return [getattr(value, name) for name in field_names(kind)]
    return None


def _is_same(before: Any, now: Any) -> bool:
    if type(now) is not list:
        return bool(before == now)
    if len(before) != len(now):
        return False
    return all(map(is_, before, now)) or all(map(_is_same_item, before, now))


def _is_same_item(before: object, now: object) -> bool:
    is_plain = type(before) is type(now) and type(now) in (int, float, str)
    return before is now or (is_plain and before == now and (now != 0 or str(before) == str(now)))


def _refill(target: Any, items: list[Any]) -> None:
    if isinstance(target, list | deque):
        target.clear()
        target.extend(items)
    elif isinstance(target, set):
        target.clear()
        target.update(items)
    elif isinstance(target, dict | SimpleNamespace):
        mapping = target if isinstance(target, dict) else vars(target)
        pairs = dict(zip(items[: len(items) // 2], items[len(items) // 2 :], strict=True))
        if mapping is not target and any(name.startswith("__") for name in pairs):
            raise ValueError("a name is reserved")
        mapping.clear()
        for key, item in pairs.items():
            mapping[key] = item
    else:
        for name, item in zip(field_names(type(target)), items, strict=True):
            object.__setattr__(target, name, item)


def _overwrite(target: Any, new: Any) -> None:
    if not issubclass(type(target), type(new)):
        raise ValueError("another type")
    package = type(new).__module__.partition(".")[0]
    if isinstance(target, bytearray | array):
        target[:] = new
    elif package == "pandas" and hasattr(type(new), "_update_inplace"):
        target._update_inplace(new)
    elif package == "scipy" and sys.modules["scipy.sparse"].issparse(new):
        vars(target).update(vars(new))
    elif (target.shape, target.dtype) != (new.shape, new.dtype):
        raise ValueError("another shape")
    elif package == "torch":
        target.detach().copy_(new.detach())
    else:
        target[...] = new
