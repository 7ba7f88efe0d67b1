"""The abstract values of `wrap_flow`, and the objects that hold them."""

from __future__ import annotations

import ast
import os
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

_MAX_DEPTH = 3
# A file, and the line and column where a call ends.
Site = tuple[str, int, int | None]
Values = set[Any]
Keywords = dict[str | None, Values]

SCORE = "combined_score"
# A value that holds no timing, and one that depends on an inexact timing in some way.
PLAIN, INEXACT = object(), object()
# Fields: one whose key is not known, and what decides which keys there are.
ANY, SIZE = object(), object()


class Unknown(Exception):
    """Names the construct through which a timing cannot be followed."""


@dataclass(frozen=True)
class Constant:
    value: Any


@dataclass(frozen=True)
class Library:
    name: str


@dataclass(frozen=True)
class Reading:
    site: Site
    # What was added to make a deadline. None if anything else was done to it.
    offset: float | None = 0


@dataclass(frozen=True)
class Duration:
    """An inexact timing as it was measured, and a bound on its seconds."""

    longest: float


@dataclass(eq=False)
class Object:
    """All that one expression makes. An "opaque" one comes from a library or from the program."""

    kind: str
    fields: dict[object, Values] = field(default_factory=lambda: defaultdict(set))
    # A class's bases, an instance's class, or what an opaque object was made from.
    sources: Values = field(default_factory=set)
    names: list[str] = field(default_factory=list)
    depth: int = 0


@dataclass(eq=False)
class Scope:
    file: str
    parent: Scope | None
    variables: Object
    # The targets of a loop have a scope for each key, which holds nothing else.
    is_loop: bool = False
    outer_names: set[str] = field(default_factory=set)
    result: Values = field(default_factory=set)
    # What decides whether it returns early.
    control: Values = field(default_factory=set)


@dataclass(frozen=True)
class Function:
    node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
    scope: Scope
    owner: Object | None = None

    def has(self, *decorators: str) -> bool:
        return any(name_of(it) in decorators for it in getattr(self.node, "decorator_list", ()))


class Heap:
    """An interval has two sites, a bound on its seconds, and whether its start was read first."""

    def __init__(self, evaluator: str, intervals: Iterable[tuple[Any, ...]]) -> None:
        self.keys: tuple[str, ...] = ()
        self.imported: set[str] = set()
        self.evaluator, self.is_measured = evaluator, False
        self.longest: dict[tuple[Site, Site], float] = defaultdict(float)
        for start, end, seconds, is_forward in intervals:
            for pair in [(start, end), (end, start)][: 1 + is_forward]:
                if pair == (start, end) or pair not in self.longest:
                    self.longest[pair] = max(self.longest[pair], seconds)
        self.sites = {it for pair in self.longest for it in pair}
        self.unseen = set(self.sites)
        self.made: dict[object, Any] = {}
        self.growth = self.steps = 0
        # What may be the score, and what has been written to files, or raised.
        self.score, self.written, self.raised = Values(), Values(), Values()
        self.control, self.loop = Values(), Values()
        self.running: dict[ast.AST, Scope] = {}
        self.scope = Scope(evaluator, None, Object("module"))

    def _unknown(self, node: Any) -> Unknown:
        return Unknown(f"line {getattr(node, 'lineno', 1)} of {os.path.basename(self.scope.file)}")

    def _once(self, key: object, make: Any) -> Any:
        if key not in self.made:
            self.made[key] = make()
        return self.made[key]

    def _grow(self, values: Values, more: Values) -> None:
        self.growth += len(more - values)
        values |= more

    def _new(self, node: object, kind: str, items: Values | None = None) -> Object:
        made: Object = self._once((node, kind, self.scope), lambda: Object(kind))
        if items:
            self._grow(made.fields[ANY], items)
        return made

    def _tuple(self, node: object, items: Iterable[Values], kind: str = "tuple") -> Object:
        made = self._new(node, kind)
        for at, values in enumerate(items):
            self._grow(made.fields[at], values)
        return made

    def _get(self, values: Values, key: object) -> Values:
        found = Values()
        for it in values:
            if not isinstance(it, Object):
                is_named = isinstance(it, Library) and isinstance(key, str)
                if is_timing(it):
                    found.add(blur(it) if isinstance(key, str) else it)
                else:
                    found.add(Library(str(key)) if is_named else PLAIN)
                continue
            if it.kind == "opaque" and (key, it) not in self.made:
                part = Object("opaque", sources=it.sources, depth=it.depth + 1)
                self.made[key, it] = part = part if it.depth < _MAX_DEPTH else it
                self._grow(it.fields[key], {part})
            is_any = key is ANY or it.kind in ("list", "unusual")
            for name in [*it.fields] if is_any else (key, ANY):
                found |= it.fields.get(name, set())
        return found

    def _put(self, targets: Values, key: object, values: Values) -> None:
        # A timing may have chosen the target.
        control = self.control | (targets & {INEXACT})
        values = values | control
        if key in self.keys:
            self._grow(self.score, values)
        for it in targets:
            if isinstance(it, Object):
                self._grow(it.fields[key], values)
                self._grow(it.fields[SIZE], control)
                # A library may have returned a part of what it was given.
                for source in objects_in(it.sources) if it.kind == "opaque" else ():
                    self._grow(source.fields[ANY], self._timings(values))
            elif isinstance(it, Library | Function) and self._taint(values):
                raise Unknown("a library's or a function's attribute")

    def _items(self, values: Values) -> Values:
        """What a loop over them gets."""
        mappings = {it for it in objects_in(values) if it.kind in ("dict", "instance")}
        keys = {key_value(key) for it in mappings for key in it.fields if key is not SIZE}
        others = {it for it in values if it not in mappings or it.kind == "instance"}
        return keys | self._get(others, ANY) | self._shape(mappings)

    def _timings(self, values: Values) -> Values:
        """All the timings in them, at any depth."""
        seen, due = set(values), objects_in(values)
        while due:
            for held in due.pop().fields.values():
                due += objects_in(held - seen)
                seen |= held
        return {blur(it) for it in seen if is_timing(it)}

    def _taint(self, values: Values) -> Values:
        found = self._timings(values)
        sites = {it.site for it in found if it is not INEXACT}
        is_timed = INEXACT in found or any({*pair} <= sites for pair in self.longest)
        return {INEXACT} if is_timed else set()

    def _shape(self, values: Values) -> Values:
        """The taint of their truth and their length, which a container's items do not decide."""
        found = {it for it in values if it is INEXACT}
        for it in objects_in(values):
            found |= it.fields.get(SIZE, set())
            found |= it.fields.get(ANY, set()) if it.kind in ("opaque", "unusual") else set()
        return self._taint(found)


def name_of(node: ast.AST) -> str:
    return str(getattr(node, "attr", getattr(node, "id", "")))


def field_names(call: ast.Call) -> list[str]:
    try:
        names = ast.literal_eval(call.args[1])
    except (ValueError, IndexError, AttributeError):
        return []
    return names.replace(",", " ").split() if isinstance(names, str) else list(names)


def objects_in(values: Values) -> list[Object]:
    return [it for it in values if type(it) is Object]


def functions_in(values: Values) -> Values:
    return {it for it in values if type(it) is Function}


def is_timing(value: object) -> bool:
    return value is INEXACT or type(value) in (Reading, Duration)


def blur(timing: object) -> object:
    """What is known of a timing once something has been computed from it."""
    return Reading(timing.site, None) if isinstance(timing, Reading) else INEXACT


def least_of(values: Values) -> Any:
    """The least of them, if they are all known numbers."""
    numbers: list[Any] = [getattr(it, "value", "") for it in values if it != Constant(None)]
    return min(numbers, default=None) if all(type(it) in (int, float) for it in numbers) else None


def keys_of(values: Values) -> Values:
    return {it.value if isinstance(it, Constant) else ANY for it in values} or {ANY}


def key_value(key: object) -> object:
    return PLAIN if key is ANY else Constant(key)


def is_keyed(value: object) -> bool:
    return type(getattr(value, "value", 0)) is str or getattr(value, "kind", "") == "entry"


def has_members(value: object) -> bool:
    return getattr(value, "kind", "") in ("module", "class", "instance", "unusual")


def ancestry(value: Object) -> list[Object]:
    found = [value] if has_members(value) else []
    for it in found:
        found += [
            base for base in objects_in(it.sources) if base.kind == "class" and base not in found
        ]
    return [it for it in found if it.kind == "class"]


def inherits(value: object, name: str) -> bool:
    """Whether the member can only be a library's."""
    return isinstance(value, Object) and all(
        name not in it.fields for it in (value, *ancestry(value))
    )
