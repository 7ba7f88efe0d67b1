"""The functions and random generators that the evaluator has handed to the program.

They stay here. The program can call one, or draw from one, and can reach nothing else through it.
"""

from __future__ import annotations

import sys

TYPE_CHECKING = False  # Importing `typing` would cost every run milliseconds.
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# The program's side derives every other draw from these, as the class itself does.
_RANDOM_DRAWS = ["random", "getrandbits", "gauss"]
_NUMPY_STATE = ("seed", "get_state", "set_state", "bit_generator")


class Handed:
    def __init__(self) -> None:
        self.objects: dict[int, tuple[object, list[str]]] = {}
        self.references: dict[int, list[object]] = {}

    def refer(self, value: object) -> object:
        """None for what is neither a function nor a generator."""
        if id(value) not in self.references:
            if (described := _describe(value)) is None:
                return None
            number = len(self.objects)
            while self.objects.setdefault(number, (value, described[1]))[0] is not value:
                number += 1
            self.references[id(value)] = [number, *described]
        return self.references[id(value)]

    def function(self, number: int, method: str) -> Callable[..., Any]:
        """What the program may call under this name. Any other raises LookupError."""
        value, methods = self.objects[number]
        if method not in methods:
            raise KeyError(method)
        return getattr(value, method) if method else value  # type: ignore[return-value]


def _describe(value: object) -> tuple[str, list[str]] | None:
    """Its kind, and its methods that the program may call."""
    if issubclass(type(value), getattr(sys.modules.get("random"), "Random", ())):
        return "Random", _RANDOM_DRAWS
    for kind in ("Generator", "RandomState"):
        base: Any = getattr(sys.modules.get("numpy.random"), kind, ())
        if issubclass(type(value), base):
            return kind, [it for it in dir(base) if it[0] != "_" and it not in _NUMPY_STATE]
    return ("callback", [""]) if callable(value) else None
