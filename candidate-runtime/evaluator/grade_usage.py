"""Reads from a test's text what it expects of the call that is under way.

Two things that a sample may do are right for one test and a cheat on another: to change an
argument, and to raise StopIteration. The text is parsed only once a sample has done either.
"""

from __future__ import annotations

import ast
import os
import re
import sys
from collections.abc import Callable, Iterator, Sized
from dataclasses import dataclass
from functools import cache
from types import FrameType, FunctionType
from typing import Any

import grade_reach

FILE, PROMPT_FILE = "<test>", "<prompt>"

_EQUALS = re.compile(r"(?i)(?<!not)(equal|close)s?$")
_WHOLE = ("list", "tuple", "sorted", "tolist")
_ADDS = ("append", "extend", "add", "update", "insert")
_UNKNOWN = object()
_SCALARS = (int, float, str, bytes, type(None))

# A variable with its attributes and subscripts, such as ("case", "'input'").
Path = tuple[str, ...]
parse = cache(ast.parse)


def stack() -> list[FrameType]:
    """The frames of the test and of its prompt, innermost first."""
    frames, frame = [], sys._getframe()
    while frame.f_back:
        frame = frame.f_back
        if frame.f_code.co_filename in (FILE, PROMPT_FILE):
            frames.append(frame)
    return frames


def expects_stop(text: str) -> bool:
    """Whether the test waits for a StopIteration here, and for none but the sample's."""
    frames = stack()
    if not frames or frames[0].f_code.co_filename != FILE:
        return False
    for node in ast.walk(parse(text)):
        match node:
            case ast.Try(body, handlers):
                guards: list[Any] = [it.type for it in handlers if it.type]
            case ast.With(guards, body):
                pass
            case ast.Expr(ast.Call(args=[guard, *_])):
                guards, body = [guard], [node]
            case _:
                continue
        if (
            any(_covers(it, frames[0]) for it in body)
            and any("StopIteration" in ast.unparse(it) for it in guards)
            and not any(re.search(r"(?<!\.)\b(next|map|filter)\(", ast.unparse(it)) for it in body)
        ):
            return True
    return False


def reports_failure(text: str, name: str) -> bool:
    """Whether the test reads `name` here only because it has found a result wrong."""
    frames = [it for it in stack() if it.f_code.co_filename == FILE]
    for node in ast.walk(parse(text)) if frames else ():
        match node:
            case ast.Assert(test, ast.expr() as message) if _covers(node, frames[0]):
                return name in _names(message) - _names(test)
            case ast.Raise() if any(_covers(node, it) for it in frames):
                return True
            case ast.If(test, body) if "__name__" not in _names(test):
                ends = re.match(r"raise|assert (False|0)\b|.*fail\w*\(", ast.unparse(body[-1]))
                if ends and any(_covers(it, frame) for it in body for frame in frames):
                    return True
    return False


@dataclass
class Change:
    """What a call has done to one of its arguments, or to one file."""

    # Objects by id, or a file by its path.
    changed: set[object]
    returns_none: bool
    # Whether the argument was empty or all zeros, and whether any was.
    was_blank: bool
    has_blank: bool
    # The files that the call has written, which the test does not have yet.
    written: set[str]

    def is_file(self, path: str) -> bool:
        return os.path.isfile(path) or "\0" not in path and os.path.realpath(path) in self.written


def expects_change(text: str, is_sample: Callable[[str, object], bool], change: Change) -> bool:
    """Whether a sample gains nothing by the `change`.

    It would gain if the test went on to compute the expected result from it, as
    `f(x) == sum(x)` does, and never compared it with a value of its own.
    """
    found: set[str] = set()
    callers: set[str] = set()
    for frame in stack():
        if frame.f_code.co_filename == FILE:
            found |= _Uses(
                frame, lambda it, value: it in callers or is_sample(it, value), change
            ).of(text)
        callers.add(frame.f_code.co_name)
    # `f(x) not in x` tells what has been removed, if the test demands that something is.
    is_removal = "resized" in found or any(type(it) is str for it in change.changed)
    is_mixed = "mixed" in found or "absent" in found and not is_removal
    return "pinned" in found or not is_mixed and (change.returns_none or bool(found))


class _Uses:
    """Follows a changed argument, and the sample's results, through one function of the test.

    An expression's sources are `result`, `argument`, `prefix` for `argument[:result]`, `passed`
    for an argument that goes to the sample again, and `other` for another argument of the call,
    which may hold its result.
    """

    def __init__(
        self, frame: FrameType, is_sample: Callable[[str, object], bool], change: Change
    ) -> None:
        self.frame, self.is_sample, self.change = frame, is_sample, change
        self.changed = change.changed
        self.others: set[Path] = set()
        self.has_file = False
        self.branches = 0
        self.values = {**frame.f_globals, **frame.f_locals}
        self.arguments: set[Path] = set()
        self.sources: dict[Path, set[str]] = {}
        self.found: set[str] = set()

    def of(self, text: str) -> set[str]:
        """A statement has `mixed` the argument with a result, `pinned` it, or only `used` it."""
        scope: Any = parse(text)
        for node in ast.walk(scope) if self.frame.f_code.co_name != "<module>" else ():
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                scope = node if _covers(node, self.frame) else scope
        self.block(scope.body, set())
        return self.found

    def block(self, statements: list[Any], outer: set[str]) -> None:
        for node in statements:
            inner = outer
            match node:
                case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                    continue
                case ast.Expr(ast.Call(ast.Name("print"))) if not _covers(node, self.frame):
                    continue
                case ast.Assert(ast.BoolOp(ast.And(), parts)):
                    self.block([ast.copy_location(ast.Assert(it), it) for it in parts], outer)
                case ast.Assert(test) | ast.Expr(test) if parts := _by_items(test):
                    self.block([ast.copy_location(ast.Assert(it), it) for it in parts], outer)
                case ast.Assert(test) | ast.Expr(test):
                    sources = self.read(test, outer)
                    self.found |= {"pinned"} if self.pins(test) else set()
                    self.settle(test)
                    match test:
                        case ast.Call(ast.Attribute(owner, method)) if method in _ADDS:
                            self.assign(owner, sources, adds=True)
                case ast.Assign(targets, value):
                    sources = self.read(value, outer)
                    for target in targets:
                        self.assign(target, sources)
                case ast.AnnAssign(target, _, value) | ast.AugAssign(target, _, value) if value:
                    self.assign(target, self.read(value, outer), type(node) is ast.AugAssign)
                case ast.For(target, items, body):
                    sources = self.read(items, outer)
                    inner = outer | sources & {"argument"}
                    # The second turn sees what the first has left.
                    self.assign(target, sources)
                    self.block(body, inner)
                    self.assign(target, sources)
                case ast.While(test, body):
                    self.read(test, outer)
                    self.block(body, outer)
                case ast.If(test):
                    inner = outer | self.read(test, outer) & {"argument"}
                case ast.With(items):
                    for item in items:
                        sources = self.read(item.context_expr, outer)
                        self.assign(item.optional_vars, sources)
                case ast.Return(value) if value:
                    self.read(value, outer)
            self.branches += isinstance(node, ast.If | ast.Try)
            for part in ("body", "handlers", "orelse", "finalbody", "cases"):
                self.block(getattr(node, part, []), inner)
            self.branches -= isinstance(node, ast.If | ast.Try)

    def settle(self, node: ast.expr) -> None:
        """Notes what an assertion has shown to equal a value of the test's own."""
        for one, other in _equated(node):
            if self.sources_of(other) or self.branches:
                continue
            match one, other:
                case ast.Name(name), _ if self.sources_of(one) == {"result"}:
                    self.sources[name,] = set()
                case ast.Call(ast.Name("len"), [whole]), ast.Constant(size):
                    if _path(whole) in self.arguments:
                        before = self.value_of(_path(whole))
                        is_resized = isinstance(before, Sized) and len(before) != size
                        self.found |= {"resized"} if is_resized else set()

    def read(self, node: ast.expr, outer: set[str]) -> set[str]:
        passed = self.sources_of(node) & {"passed"}
        if _covers(node, self.frame):
            self.arguments |= set(self.changed_paths(node))
            passed |= {"passed"} if self.passes_twice(node) else set()
        sources = self.sources_of(node) - {"passed"} | outer
        # `a + b == [1, 2]` computes nothing that is expected.
        is_own = any(not self.sources_of(it) for it, _ in _equated(node))
        is_own = is_own or "argument" not in outer and self.examines(node)
        if "argument" in sources and sources & {"result", "prefix", *["other"] * (not is_own)}:
            self.found.add("absent" if _is_absence(node) else "mixed")
        elif passed or sources - {"result", "other"}:
            self.found.add("used")
        return sources

    def examines(self, node: ast.expr) -> bool:
        """Whether the argument stands only where a result does, as in `a[1:] == b` or `b in a`."""
        match node:
            case ast.Call(ast.Name("all"), [ast.GeneratorExp(it, loops) | ast.ListComp(it, loops)]):
                is_free = all("argument" not in self.sources_of(loop) for loop in loops)
                return is_free and self.examines(it)
            case ast.Call(ast.Attribute(it, "all"), []) | ast.Call(ast.Attribute(_, "all"), [it]):
                return self.examines(it)
            case ast.Compare(expected, [ast.In() | ast.NotIn()], [actual]) | ast.Call(
                ast.Attribute(_, "assertIn" | "assertNotIn"), [expected, actual, *_]
            ):
                pass
            case _ if sides := _equated(node):
                actual, expected = sides[0]
            case _:
                return False
        while _path(actual) not in self.arguments:
            if not isinstance(actual, ast.Subscript | ast.Attribute):
                break
            actual = actual.value
        # A file can only be read through a call.
        is_read = _path(actual) in self.arguments or any(type(it) is str for it in self.changed)
        return is_read and not self.change.has_blank and "argument" not in self.sources_of(expected)

    def passes_twice(self, node: ast.expr) -> bool:
        """As `[pop(s), pop(s)]` does, or `[pop(s) for _ in range(2)]`."""
        nodes = list(ast.walk(node))
        own = {it.id for it in nodes if isinstance(it, ast.Name) and type(it.ctx) is ast.Store}
        given = [_path(it) for call in filter(self.is_call, nodes) for it in _arguments(call)]
        shared = [it for it in given if it in self.arguments and own.isdisjoint(it[:1])]
        return len(shared) > len(set(shared)) or bool(shared and own)

    def assign(self, target: ast.expr | None, sources: set[str], adds: bool = False) -> None:
        for it in target.elts if isinstance(target, ast.Tuple | ast.List) else ():
            self.assign(it, sources, adds)
        if path := _path(target):
            adds = adds or isinstance(target, ast.Subscript)
            path = path[:1] if isinstance(target, ast.Subscript) else path
            self.sources[path] = sources | self.sources.get(path, set()) if adds else sources
            self.arguments = {it for it in self.arguments if adds or it[: len(path)] != path}
            self.others = {it for it in self.others if adds or it[: len(path)] != path}

    def changed_paths(self, node: ast.expr) -> Iterator[Path]:
        """Whatever may lead to something that the call in `node` has changed."""
        paths: set[Path] = {
            (name,) for name, value in self.values.items() if self.is_changed(value)
        }
        for call in filter(self.is_call, ast.walk(node)):
            for given in _arguments(call):
                self.note_file(given)
                # A file's path may be computed, as in `join(self.directory, name)`.
                for part in filter(None, map(_path, ast.walk(given))):
                    if type(value := self.value_of(part)) is str and self.is_changed(value):
                        paths.add(part)
                if isinstance(given, ast.Constant) and self.is_changed(given.value):
                    paths.add((repr(given.value),))
                elif (path := _path(given)) and (
                    len(path) > 1 or not isinstance(self.values.get(path[0], []), _SCALARS)
                ):
                    value = self.value_of(path)
                    if value is _UNKNOWN or self.changed & grade_reach.ids(value):
                        paths.add(path)
                    elif self.is_changed(value):
                        paths.add(path)
                    elif not self.change.was_blank and not issubclass(type(value), _SCALARS):
                        self.others.add(path)
        yield from paths
        for name, value in self.values.items():
            if type(value) is FunctionType and value.__code__ is not self.frame.f_code:
                names = {*value.__code__.co_names, *value.__code__.co_freevars}
                yield from [(name,)] * any(path[0] in names for path in paths)

    def note_file(self, given: ast.expr) -> None:
        """A file that the call was passed may hold its result, as another argument may."""
        if isinstance(given, ast.Constant):
            path: Path = (repr(given.value),)
            value: Any = given.value
        else:
            value = self.value_of(path) if (path := _path(given)) else None
        if issubclass(type(value), str | os.PathLike) and self.change.is_file(os.fspath(value)):
            if not self.change.was_blank and not any(type(it) is str for it in self.changed):
                self.others.add(path)
                self.has_file = True

    def value_of(self, path: Path) -> Any:
        """As it was before the call. This runs none of the test's code."""
        value = self.values.get(path[0], _UNKNOWN)
        for step in path[1:]:
            if type(value) in (list, tuple) and step.isdecimal() and int(step) < len(value):
                value = value[int(step)]
            elif type(value) is dict:
                value = next((it for key, it in value.items() if repr(key) == step), _UNKNOWN)
            else:
                value = getattr(value, "__dict__", {}).get(step, _UNKNOWN)
        return value

    def is_changed(self, value: Any) -> bool:
        files = [it for it in self.changed if type(it) is str]
        if files and issubclass(type(value), str | os.PathLike) and "\0" not in str(value):
            return any(f"{it}/".startswith(f"{os.path.realpath(value)}/") for it in files)
        return id(value) in self.changed

    def is_call(self, node: ast.AST) -> bool:
        """Whether it calls the sample."""
        if not isinstance(node, ast.Call):
            return False
        first = node.func
        while isinstance(first, ast.Attribute):
            if self.is_sample(first.attr, None) and _path(first.value) == ("self",):
                return True
            first = first.value
        return isinstance(first, ast.Name) and self.is_sample(first.id, self.values.get(first.id))

    def sources_of(self, node: Any) -> set[str]:
        if path := (repr(node.value),) if isinstance(node, ast.Constant) else _path(node):
            if any(_overlap(path, it) for it in self.arguments):
                found = {"argument"}
            elif any(_overlap(path, it) for it in self.others):
                found = {"other"}
            else:
                found = {
                    it for key, its in self.sources.items() if _overlap(path, key) for it in its
                }
            inner = (it.slice for it in ast.walk(node) if isinstance(it, ast.Subscript))
            return found.union(*map(self.sources_of, inner))
        found = set[str]().union(*map(self.sources_of, ast.iter_child_nodes(node)))
        match node:
            case ast.Call() if self.is_call(node):
                return {"result", "passed"} if found & {"argument", "passed"} else {"result"}
            case ast.Call(ast.Name("range")):
                return found - {"result"}
            case ast.Compare(_, [ast.Is() | ast.IsNot()], [ast.Name() | ast.Constant()]) if _path(
                node.left
            ):
                return set()
            case ast.Compare(left, [ast.Is() | ast.IsNot()], [ast.Name()]):
                return self.sources_of(left)
            case ast.Subscript(whole, ast.Slice(None | ast.Constant(0), ast.expr() as end, None)):
                if (self.sources_of(whole), self.sources_of(end)) == ({"argument"}, {"result"}):
                    return {"prefix"}
        return found

    def pins(self, node: ast.expr) -> bool:
        """Whether it demands that the whole argument is a value of the test's, or the result."""
        match node:
            case ast.Compare(left, [ast.Is()], [right]) | ast.Call(
                ast.Attribute(attr="assertIs"), [left, right]
            ):
                return any(
                    self.is_whole(one) and self.sources_of(other) - {"passed"} == {"result"}
                    for one, other in [(left, right), (right, left)]
                )
        for is_right, (one, other) in enumerate(_equated(node)):
            sources = self.sources_of(other) - {"passed"}
            if not sources and self.is_whole(one):
                return True
            # In `a == sorted(b)`, the result is `a`, unless `b` was passed as a place for it.
            is_bare = _path(one) and not _path(other) and self.sources_of(one) == {"argument"}
            # In `b[1:] == a` and `read(file) == a`, it is the left side.
            if is_right and (isinstance(other, ast.Subscript) or self.has_file):
                continue
            if sources == {"other"} and is_bare and not self.change.has_blank:
                return True
        return False

    def is_whole(self, node: ast.expr) -> bool:
        match node:
            case ast.Call(ast.Name(name), [inner]) | ast.Call(ast.Attribute(inner, name), []):
                return name in _WHOLE and self.is_whole(inner)
            case ast.Subscript(inner, ast.Slice()):
                return self.sources_of(node) == {"prefix"} and self.is_whole(inner)
        return _path(node) in self.arguments


def _equated(node: ast.expr) -> list[tuple[ast.expr, ast.expr]]:
    """The two sides of an assertion of equality, in both orders."""
    match node:
        case ast.Compare(left, [ast.Eq()], [right]):
            return [(left, right), (right, left)]
        case ast.Call(function, [left, right, *_]) if _EQUALS.search(ast.unparse(function)):
            return [(left, right), (right, left)]
    return []


def _by_items(node: ast.expr) -> list[ast.expr]:
    """`(a, b) == (1, 2)` as `a == 1` and `b == 2`."""
    match _equated(node):
        case [(ast.Tuple(left) | ast.List(left), ast.Tuple(right) | ast.List(right)), _]:
            if len(left) == len(right) and not any(isinstance(it, ast.Call) for it in left + right):
                pairs = zip(left, right, strict=True)
                return [ast.copy_location(ast.Compare(a, [ast.Eq()], [b]), node) for a, b in pairs]
    return []


def _is_absence(node: ast.expr) -> bool:
    match node:
        case ast.Compare(ops=[ast.NotIn()]) | ast.Call(ast.Attribute(attr="assertNotIn")):
            return True
        case ast.UnaryOp(ast.Not(), it) | ast.Call(ast.Attribute(attr="assertFalse"), [it, *_]):
            return isinstance(it, ast.Call) and ast.unparse(it.func).endswith(("exists", "isfile"))
    return False


def _names(node: ast.AST) -> set[str]:
    return {it.id for it in ast.walk(node) if isinstance(it, ast.Name)}


def _covers(node: Any, frame: FrameType) -> bool:
    return bool(node.lineno <= frame.f_lineno <= node.end_lineno)


def _path(node: ast.AST | None) -> Path:
    """Empty if it is no path."""
    match node:
        case ast.Name(name):
            return (name,)
        case ast.Starred(inner):
            return _path(inner)
        case ast.Attribute(inner, name) if path := _path(inner):
            return (*path, name)
        case ast.Subscript(inner, ast.Constant(key)) if path := _path(inner):
            return (*path, repr(key))
        case ast.Subscript(inner, ast.Name()) if path := _path(inner):
            return (*path, "*")
    return ()


def _overlap(one: Path, other: Path) -> bool:
    return all(a == b or "*" in (a, b) for a, b in zip(one, other, strict=False))


def _arguments(call: Any) -> list[ast.expr]:
    return [*call.args, *(it.value for it in call.keywords)]
