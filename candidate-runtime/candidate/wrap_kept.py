"""Follows the arguments that the program has kept, which in one process the evaluator would share.

An argument is kept if it has more references after its call than before. `wrap_copies` is the other
end.
"""

from __future__ import annotations

import gc
import sys
from itertools import count
from operator import sub

import wrap_changes
from wrap_changes import MAX_OBJECTS, MAX_WATCHED, Watched

TYPE_CHECKING = False  # Importing `typing` would cost every run milliseconds.
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

    from wrap_codec import Codec

# By number. The evaluator gives a new one the place of the last with the same remainder.
_kept: dict[int, Arguments] = {}
# The function that each number was for, oldest first.
_functions: dict[int, str] = {}
_serials = count()


class Arguments:
    """Those of one call, before it runs."""

    snapshot: Watched

    def __init__(self, codec: Codec, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        assert codec.seen is not None
        # The counts include the references from these.
        self.codec, self.args, self.kwargs = codec, args, kwargs
        objects = codec.seen.objects if len(codec.seen.objects) <= MAX_OBJECTS else []
        self.values, self.counted = _countable(objects, args)
        self.counts = self._counts()
        # The `id` of each value that `wrap_stale` has replaced.
        self.replaced: set[int] = set()

    def held(self, ours: Mapping[int, int] = {}) -> list[object]:
        """`ours` counts, by `id`, further references that are not the program's."""
        if (counts := self._counts()) == self.counts:
            return []
        found = zip(self.values, map(id, self.counted), counts, self.counts, strict=True)
        return [it for it, key, now, before in found if now > before + ours.get(key, 0)]

    def renew(self, changes: object = ()) -> None:
        """Takes a snapshot, whose own references do not count."""
        more = list(map(sub, self._counts(), self.counts))
        wrap_changes.apply(self.codec, changes)
        self.snapshot = Watched(self.codec)
        self.counts = list(map(sub, self._counts(), more))

    def _counts(self) -> list[int]:
        return list(map(sys.getrefcount, self.counted))


def _countable(objects: list[Any], args: tuple[Any, ...]) -> tuple[list[Any], list[Any]]:
    """The values, and for each an object that the program would refer to if it kept that."""
    values = objects + [it for it in args if issubclass(type(it), tuple) and it]
    array = getattr(sys.modules.get("numpy"), "ndarray", None)
    views = [it for it in objects if type(it) is array and type(it.base) is array] if array else []
    return values + views, values + [it.base for it in views]


def keep(arguments: Arguments, lent: int) -> dict[str, object]:
    """The call has returned, and only the reply still refers to its value.

    `lent` is the `id` of an array to which the reply has a reference.
    """
    pairs = zip(map(id, arguments.values), map(id, arguments.counted), strict=True)
    ours = {counted: 1 for value, counted in pairs if value == lent} if lent else {}
    if not arguments.held(ours):
        return {}
    # A function that calls itself leaves a cycle, which holds what it has used.
    gc.collect(1)
    if not arguments.held(ours):
        return {}
    arguments.renew()
    place = len(_functions)
    if place >= MAX_WATCHED:
        # A function that keeps something at each call displaces only its own.
        names = list(_functions.values())
        place = list(_functions)[names.index(max(names, key=names.count))]
        del _functions[place]
        _kept.pop(place, None)
    number = next(_serials) * MAX_WATCHED + place % MAX_WATCHED
    _kept[number] = arguments
    _functions[number] = str(getattr(arguments.args[0], "__qualname__", ""))
    return {"kept": number}


def update(request: dict[str, Any]) -> None:
    """The evaluator has changed some. Those that it is passing again are renewed."""
    for number, changes in request.get("renewed", ()):
        if it := _restored(number):
            it.renew(changes)
        else:
            _kept.pop(number, None)
    for number, stale, current in request.get("stale", ()):
        if (it := _restored(number)) and stale is not None:
            __import__("wrap_stale").hide(number, it, stale, set(current))


def _restored(number: int) -> Arguments | None:
    if (it := _kept.get(number)) is None or not it.held():
        return None
    if it.replaced:
        __import__("wrap_stale").restore(number, it)
    return it


def stale_uses(error: type | None = None) -> dict[str, object]:
    """`error` is the class of what the call has raised."""
    return stale.report(error) if (stale := sys.modules.get("wrap_stale")) else {}


def report(request: dict[str, Any]) -> dict[str, object]:
    """What a call has done to the arguments of earlier ones."""
    members: dict[str, Any] = {}
    hands_back = request["hands_back"] == "always"
    for number, it in list(_kept.items()):
        if not it.snapshot.is_due() and not hands_back:
            continue
        if changed := it.snapshot.changed():
            if hands_back:
                members.setdefault("renewed", []).append([number, it.snapshot.changes(changed)])
                it.renew()
            else:
                members["changed"] = True
        if not it.held():
            _kept.pop(number, None)
    # It is said no more often, since it may depend on when the collector ran.
    if released := [it for it, _ in request.get("renewed", ()) if it not in _kept]:
        members["released"] = released
    return members
