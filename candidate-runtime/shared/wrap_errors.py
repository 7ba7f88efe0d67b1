"""Describes an exception as data, and makes one like it on the other side.

A class is described by its ancestry, nearest first. Each entry is `[module, name]` for a class that
both sides have, or `[number, name]` for one of the sender's own.
"""

from __future__ import annotations

import sys

TYPE_CHECKING = False  # Importing `typing` would cost every run milliseconds.
if TYPE_CHECKING:
    from collections.abc import Callable, Collection
    from typing import Any

# Their exceptions mean that a computation failed, and steer no evaluator.
_LIBRARIES = ("numpy", "scipy", "pandas", "sklearn", "torch", "json", "decimal", "statistics", "re")
_MAX_ANCESTORS = 20


def ancestry(
    kind: type, shared: Collection[str], number: Callable[[type], int] | None = None
) -> list[list[object]]:
    """Without `number`, the sender's own classes are left out."""
    entries: list[list[object]] = []
    for it in kind.__mro__:
        if _known(it.__module__, it.__name__, shared) is it:
            entries.append([it.__module__, it.__name__])
        elif number is not None and issubclass(it, Exception):
            entries.append([number(it), it.__name__])
    return entries


class Classes:
    """The other side's exception classes. None of them can end this process."""

    def __init__(self, shared: Collection[str]) -> None:
        self.shared = shared
        self.made: dict[object, type[Exception]] = {}

    def of(self, entries: list[Any]) -> type[Exception]:
        own: list[tuple[int, str]] = []
        kind: type[Exception] = RuntimeError
        for entry in entries[:_MAX_ANCESTORS]:
            match entry:
                case [int(number), str(name)] if name.isidentifier():
                    own.append((number, name))
                case [str(module), str(name)] if known := _known(module, name, self.shared):
                    kind = known
                    break
        for number, name in reversed(own):
            kind = self._subclass((number, kind), name, kind)
        return kind

    def instance(
        self, entries: list[Any], arguments: list[Any], text: str, *bases: type
    ) -> Exception:
        """Only a built-in constructor is called. The instance is one of `bases` too."""
        kind = self.of(entries)
        if not all(type(it) in (str, bytes, int) for it in arguments):
            arguments = [text]
        # A SyntaxError's further arguments name a file, which a traceback would quote.
        arguments = [text] if issubclass(kind, SyntaxError) else arguments
        if kind.__module__ == "builtins" and not bases:
            for it in kind.__mro__[:-2]:
                try:
                    return it(*arguments)  # type: ignore[no-any-return]
                except Exception:
                    continue
        if bases or kind not in self.made.values():
            kind = self._subclass((kind, *bases), kind.__name__, kind, *bases)
        try:
            error = kind.__new__(kind)
        except TypeError:
            return self.instance([], [text], text, *bases)
        error.args, vars(error)["_text"] = tuple(arguments), text
        return error

    def _subclass(self, key: object, name: str, *bases: type) -> type[Exception]:
        if key not in self.made:
            members = {"__str__": _text, "__reduce__": _reduce, "__module__": "candidate"}
            self.made[key] = type(name, bases, members)
        return self.made[key]


def built_in(error: BaseException) -> type:
    """The nearest built-in class, whose name the other side cannot choose."""
    return next(it for it in type(error).__mro__ if it.__module__ == "builtins")


def _text(error: Exception) -> str:
    return str(vars(error).get("_text", Exception.__str__(error)))


def _reduce(error: Exception) -> object:
    return built_in(error), (str(error),)


def _known(module: str, name: str, shared: Collection[str]) -> type[Exception] | None:
    if module.partition(".")[0] not in ("builtins", *_LIBRARIES, *shared):
        return None
    kind = getattr(sys.modules.get(module), "__dict__", {}).get(name)
    is_known = isinstance(kind, type) and issubclass(kind, Exception) and kind.__module__ == module
    return kind if is_known else None
