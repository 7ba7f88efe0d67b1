"""Keeps an object of the program from giving two answers between one call and the next.

An evaluator checks a result and then scores it, and both must see the same data.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import count, tee
from typing import Any, NoReturn

from wrap_session import Call

# Their first answers are kept.
_KEPT = frozenset(
    "getattr getitem len bool int float index complex round neg pos abs invert array str repr "
    "format".split()
)
_READS = _KEPT | {"iter", "reversed", "next", "dir", "bases", "instancecheck", "signature"}


class _Object:
    def __init__(self) -> None:
        self.answers: dict[str, tuple[Any, Exception | None]] = {}
        self.items: Iterator[Any] | None = None
        # What `len` has said, how many items have been seen, and whether those were all.
        self.length: int | None = None
        self.seen, self.has_ended = 0, False


class Reads:
    def __init__(self, perform: Callable[[Call], Any], fault: Callable[[str], NoReturn]) -> None:
        self.forward, self.fault = perform, fault
        self.objects: dict[int, _Object] = {}

    def perform(self, call: Call) -> Any:
        if call.op not in _READS:
            self.objects.clear()
            try:
                return self.forward(call)
            finally:
                self.objects.clear()
        remote = call.args[0]
        state = self.objects.setdefault(remote.__number__, _Object())
        if call.op == "iter" or (call.op == "reversed" and _has(remote, "iter")):
            items = self._iterate(remote, state)
            return items if call.op == "iter" else reversed(list(items))
        if call.op not in _KEPT or not _is_plain(call.args[1:]):
            return self.forward(call)
        if (key := repr((call.op, call.args[1:]))) not in state.answers:
            try:
                state.answers[key] = self.forward(call), None
            except (AttributeError, LookupError) as raised:
                state.answers[key] = None, raised
        value, error = state.answers[key]
        if call.op == "len" and error is None:
            state.length = value
        # Without `__iter__`, Python iterates by index.
        elif call.op == "getitem" and not _has(remote, "iter") and call.args[1] == state.seen:
            state.seen += error is None
            state.has_ended = isinstance(error, IndexError)
        self._compare(state)
        if error is not None:
            raise error
        return value

    def _iterate(self, remote: Any, state: _Object) -> Iterator[Any]:
        if state.items is None:
            state.items = self._fetch(self.forward(Call("iter", (remote,), {})), state)
            if _has(remote, "next"):
                # No copy is kept, since it may be endless.
                items, state.items = state.items, iter(())
                return items
        elif _has(remote, "next"):
            why = "the program returned an iterator, which the evaluator reads twice"
            self.fault(f"{why}. Return a list, or call list() or iter() on it once")
        state.items, items = tee(state.items)
        return items

    def _fetch(self, iterator: Any, state: _Object) -> Iterator[Any]:
        for seen in count(1):
            try:
                item = next(iterator)
            except StopIteration:
                break
            state.seen = seen
            self._compare(state)
            yield item
        state.has_ended = True
        self._compare(state)

    def _compare(self, state: _Object) -> None:
        if type(length := state.length) is int:
            if state.seen > length or (state.has_ended and state.seen < length):
                self.fault("the program returned an object whose len() is not its number of items")


def _has(remote: object, op: str) -> bool:
    return f"__{op}__" in vars(type(remote))


def _is_plain(key: object) -> bool:
    """Whether its `repr` tells it from any other."""
    if type(key) is tuple:
        return all(map(_is_plain, key))
    return key is None or type(key) in (str, bytes, int, float, bool, slice)
