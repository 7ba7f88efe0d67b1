"""Notices that an attribute of a module or a class is no longer what it was.

A place is written `module:attribute` or `module:Class.attribute`.
"""

from __future__ import annotations

from operator import is_not

TYPE_CHECKING = False  # Importing `typing` would cost every run milliseconds.
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

_MAX_ITEMS = 1000


class Watch:
    def __init__(self) -> None:
        # By place: the namespace, the name in it, and the first value.
        self.first: dict[str, tuple[Any, str, Any]] = {}
        # For a container whose content is watched too: that, and what it first held.
        self.contents: dict[str, tuple[Any, list[object]]] = {}

    def add(self, place: str, space: Mapping[str, Any], name: str, content: bool = False) -> None:
        if place not in self.first:
            value = space[name]
            # Another thread may be looking through them.
            self.first = {**self.first, place: (space, name, value)}
            if content and type(value) in (list, dict, set) and len(value) <= _MAX_ITEMS:
                self.contents = {**self.contents, place: (value, _items(value))}

    def replaced(self) -> list[str]:
        """It uses no built-in, since those may be what has been replaced."""
        entries = self.first.items()
        return [at for at, (space, name, old) in entries if space.get(name, self) is not old]

    def refilled(self) -> list[str]:
        return [at for at, (it, old) in self.contents.items() if _differs(it, old)]

    def is_setting(self, place: str) -> bool:
        """Whether it matters even if only its own module names it, as a cache would not."""
        _, name, value = self.first[place]
        return name[0] != "_" or type(value) in (int, float)


def _items(value: Any) -> list[object]:
    return [*value, *value.values()] if type(value) is dict else [*value]


def _differs(value: Any, old: list[object]) -> bool:
    return len(now := _items(value)) != len(old) or any(map(is_not, now, old))
