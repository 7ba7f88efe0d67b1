"""Reads from a test's text what it expects of the call that is under way.

Two things that a sample may do are right for one test and a cheat on another: to change an
argument, and to raise StopIteration. The text is parsed only once a sample has done either.
"""

from __future__ import annotations

import ast
import os
import re
import sys
from collections.abc import Callable, Iterator
from functools import cache
from types import FrameType, FunctionType
from typing import Any

FILE, PROMPT_FILE = "<test>", "<prompt>"

_EQUALS = re.compile(r"(?i)(?<!not)(equal|close)s?$")
_WHOLE = ("list", "tuple", "sorted", "tolist")
_ADDS = ("append", "extend", "add", "update", "insert")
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


def expects_change(
    text: str, is_sample: Callable[[str, object], bool], changed: set[object], is_none: bool
) -> bool:
    """Whether a sample gains nothing by what it has `changed`: objects by id, and files by path.

    It would gain if the test went on to compute the expected result from them, as
    `f(x) == sum(x)` does, and never compared them with a value of its own.
    """
    found: set[str] = set()
    callers: set[str] = set()
    for frame in stack():
        if frame.f_code.co_filename == FILE:
            found |= _Uses(
                frame, lambda it, value: it in callers or is_sample(it, value), changed
            ).of(text)
        callers.add(frame.f_code.co_name)
    return "pinned" in found or "mixed" not in found and (is_none or bool(found))


class _Uses:
    """Follows a changed argument, and the sample's results, through one function of the test.

    An expression's sources are `result`, `argument`, `prefix` for `argument[:result]`, and `passed`
    for an argument that goes to the sample again.
    """

    def __init__(
        self, frame: FrameType, is_sample: Callable[[str, object], bool], changed: set[object]
    ) -> None:
        self.frame, self.is_sample, self.changed = frame, is_sample, changed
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
                case ast.Assert(test) | ast.Expr(test):
                    sources = self.read(test, outer)
                    self.found |= {"pinned"} if self.pins(test) else set()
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
            for part in ("body", "handlers", "orelse", "finalbody", "cases"):
                self.block(getattr(node, part, []), inner)

    def read(self, node: ast.expr, outer: set[str]) -> set[str]:
        passed = self.sources_of(node) & {"passed"}
        if _covers(node, self.frame):
            self.arguments |= set(self.changed_paths(node))
            passed |= {"passed"} if self.passes_twice(node) else set()
        sources = self.sources_of(node) - {"passed"} | outer
        if "argument" in sources and sources & {"result", "prefix"}:
            self.found.add("mixed")
        elif passed or sources - {"result"}:
            self.found.add("used")
        return sources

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

    def changed_paths(self, node: ast.expr) -> Iterator[Path]:
        """Whatever may lead to something that the call in `node` has changed."""
        paths: set[Path] = {
            (name,) for name, value in self.values.items() if self.is_changed(value)
        }
        for call in filter(self.is_call, ast.walk(node)):
            for given in _arguments(call):
                if isinstance(given, ast.Constant) and self.is_changed(given.value):
                    paths.add((repr(given.value),))
                elif (path := _path(given)) and (
                    len(path) > 1 or not isinstance(self.values.get(path[0], []), _SCALARS)
                ):
                    paths.add(path)
        yield from paths
        for name, value in self.values.items():
            if type(value) is FunctionType and value.__code__ is not self.frame.f_code:
                names = {*value.__code__.co_names, *value.__code__.co_freevars}
                yield from [(name,)] * any(path[0] in names for path in paths)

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
                wanted = {"result"}
            case ast.Compare(left, [ast.Eq()], [right]):
                wanted = set()
            case ast.Call(function, [left, right, *_]) if _EQUALS.search(ast.unparse(function)):
                wanted = set()
            case _:
                return False
        return any(
            self.is_whole(one) and self.sources_of(other) - {"passed"} == wanted
            for one, other in [(left, right), (right, left)]
        )

    def is_whole(self, node: ast.expr) -> bool:
        match node:
            case ast.Call(ast.Name(name), [inner]) | ast.Call(ast.Attribute(inner, name), []):
                return name in _WHOLE and self.is_whole(inner)
            case ast.Subscript(inner, ast.Slice()):
                return self.sources_of(node) == {"prefix"} and self.is_whole(inner)
        return _path(node) in self.arguments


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
