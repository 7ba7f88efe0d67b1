"""Finds whether the score comes from a timing that was inexact, or that is only reported.

It follows the evaluator's source, without regard to order. What a value holds is a set of marks. A
mark is a path of keys into the value, and what lies there: a clock's reading, by its file and line,
or an inexact duration.
"""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Collection, Iterable
from io import FileIO

Line = tuple[str, int]
Marks = set[tuple[tuple[object, ...], object]]

_INEXACT, _ANY = "inexact", ...
_MAX_DEPTH = 5
# A timing that is compared with a smaller limit than this is not just a timeout.
_TIMEOUT_SECONDS = 0.1
_NO_NUMBER = ("len", "str", "repr", "format", "isinstance", "type", "print", "keys")
_FUNCTIONS = ast.FunctionDef | ast.AsyncFunctionDef


class Flow:
    """`intervals` are the pairs of readings between which the timing was inexact."""

    def __init__(self, files: Collection[str], intervals: Collection[tuple[Line, Line]]) -> None:
        self.intervals, self.readings = intervals, {it for pair in intervals for it in pair}
        # By scope and name. An attribute has the scope ".", and a function's result "()".
        self.held: dict[tuple[str, str], Marks] = defaultdict(set)
        self.is_measured = self.is_scored = False
        trees = {}
        for path in files:
            with FileIO(path) as file:
                trees[path] = ast.parse(file.read())
        nodes = (it for tree in trees.values() for it in ast.walk(tree))
        self.functions = {it.name: it for it in nodes if isinstance(it, _FUNCTIONS)}
        size = -1
        while size != (size := sum(map(len, self.held.values()))):
            for self.file, tree in trees.items():  # noqa: B020
                self.scopes, self.control = [""], Marks()
                self._visit(tree)

    def returns_timing(self, function: str) -> bool:
        return any(what == _INEXACT for _, what in self.held["()", function])

    def _visit(self, node: ast.AST | None) -> Marks:
        match node:
            case None:
                pass
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name):
                self.scopes.append(name)
                self._visit_all(node.body)
                self.scopes.pop()
            case ast.Return(value) | ast.Yield(value):
                marks = self._visit(value) | self.control
                is_item = isinstance(node, ast.Yield)
                self.held["()", self.scopes[-1]] |= _inside(_ANY, marks) if is_item else marks
            case ast.Assign(targets, value):
                for target in targets:
                    self._bind(target, self._visit(value) | self.control)
            case ast.AugAssign(target, _, value):
                marks = self._combine(self._visit(target), self._visit(value))
                self._bind(target, marks | self.control)
            case ast.AnnAssign(target, _, value) | ast.NamedExpr(target, value):
                self._bind(target, marks := self._visit(value) | self.control)
                return marks
            case ast.For(target, items) | ast.comprehension(target, items):
                self._bind(target, _part(_ANY, self._visit(items)))
                self._visit_all(ast.iter_child_nodes(node))
            case ast.If(test) | ast.While(test):
                # A loop that runs until some time has passed counts the calls that fit.
                is_budget = isinstance(node, ast.While) and isinstance(test, ast.Compare)
                marks = self._compare(test, True) if is_budget else self._visit(test)  # type: ignore[arg-type]
                outer = self.control
                if isinstance(test, ast.Compare):
                    self.control = outer | {it for it in marks if it == ((), _INEXACT)}
                self._visit_all([*node.body, *node.orelse])
                self.control = outer
            case ast.Name(name):
                return Marks().union(*(self.held[it, name] for it in (*self.scopes, "()")))
            case ast.Attribute(value, name):
                return (
                    _part(name, self._visit(value)) | self.held[".", name] | self.held["()", name]
                )
            case ast.Subscript(value, key):
                return _part(_key(key), self._visit(value))
            case ast.Tuple(items):
                return Marks().union(*(_inside(at, self._visit(it)) for at, it in enumerate(items)))
            case ast.List(items) | ast.Set(items):
                return _inside(_ANY, self._visit_all(items))
            case ast.Dict(keys, values):
                return Marks().union(*map(self._entry, keys, values))
            case (
                ast.ListComp(item)
                | ast.SetComp(item)
                | ast.GeneratorExp(item)
                | ast.DictComp(_, item)
            ):
                self._visit_all(node.generators)
                return _inside(_ANY, self._visit(item))
            case ast.BinOp(left, operator, right):
                is_ordered = isinstance(operator, ast.Sub)
                return self._combine(self._visit(left), self._visit(right), is_ordered)
            case ast.Compare():
                return self._compare(node, False)
            case ast.Call():
                return self._call(node)
            case ast.JoinedStr():
                pass
            case _:
                return self._visit_all(ast.iter_child_nodes(node))
        return set()

    def _visit_all(self, nodes: Iterable[ast.AST]) -> Marks:
        return Marks().union(*map(self._visit, nodes))

    def _entry(self, key: ast.expr | str | None, value: ast.expr) -> Marks:
        marks = self._visit(value)
        return marks if key is None else self._store(_key(key), marks | self.control)

    def _store(self, key: object, marks: Marks) -> Marks:
        if key == "combined_score":
            self.is_scored |= any(what == _INEXACT and _is_number(at) for at, what in marks)
        return _inside(key, marks)

    def _bind(self, target: ast.expr, marks: Marks) -> None:
        match target:
            case ast.Name(name):
                scope = next((it for it in self.scopes if self.held[it, name]), self.scopes[-1])
                self.held[scope, name] |= marks
            case ast.Attribute(_, name):
                self.held[".", name] |= marks
            case ast.Subscript(value, key):
                self._bind(value, self._store(_key(key), marks))
            case ast.Tuple(items) | ast.List(items):
                for at, item in enumerate(items):
                    self._bind(item, _part(at, marks))

    def _combine(self, left: Marks, right: Marks, is_ordered: bool = False) -> Marks:
        """Two readings make a duration, which is followed only if it was inexact."""
        ones, others = ({what for _, what in it if what != _INEXACT} for it in (left, right))
        if not ones or not others:
            return left | right
        marks = {it for it in left | right if it[1] == _INEXACT}
        pairs = {(start, end) for start in others for end in ones}
        pairs |= set() if is_ordered else {it[::-1] for it in pairs}
        if not pairs.isdisjoint(self.intervals):
            self.is_measured = True
            marks.add(((), _INEXACT))
        return marks

    def _compare(self, node: ast.Compare, is_budget: bool) -> Marks:
        sides = [node.left, node.comparators[0]]
        left, right = map(self._visit, sides)
        limits = [it.value for it in sides if isinstance(it, ast.Constant)]
        is_fine = any(isinstance(it, float) and 0 < it < _TIMEOUT_SECONDS for it in limits)
        is_race = all(((), _INEXACT) in it for it in (left, right))
        return self._combine(left, right) if is_budget or is_fine or is_race else set()

    def _call(self, node: ast.Call) -> Marks:
        name = getattr(node.func, "attr", None) or getattr(node.func, "id", "")
        owner = node.func.value if isinstance(node.func, ast.Attribute) else None
        arguments, held = list(map(self._visit, node.args)), self._visit(owner)
        if function := self.functions.get(name):
            names = [it.arg for it in function.args.args if it.arg not in ("self", "cls")]
            keywords = [(it.arg or "", self._visit(it.value)) for it in node.keywords]
            for parameter, marks in [*zip(names, arguments, strict=False), *keywords]:
                self.held[name, parameter] |= marks
            return set(self.held["()", name])
        lines = {(self.file, it) for it in range(node.lineno, (node.end_lineno or 0) + 1)}
        if name in ("timeit", "repeat", "autorange") and lines & self.readings:
            self.is_measured = True
            return {((), _INEXACT)}
        marks = Marks().union(*arguments, *(self._entry(it.arg, it.value) for it in node.keywords))
        match name:
            case _ if name in _NO_NUMBER:
                return set()
            case "append" | "add" | "put" | "extend" | "update" if owner:
                self._bind(owner, marks if name in ("extend", "update") else _inside(_ANY, marks))
            case "get" | "pop":
                return _part(_key(node.args[0]) if node.args else _ANY, held) | (
                    set() if node.args else held
                )
            case "values":
                return _inside(_ANY, _part(_ANY, held))
            case "items":
                return _inside(_ANY, _inside(1, _part(_ANY, held)))
            case "zip" | "enumerate":
                numbered = enumerate(arguments, name == "enumerate")
                return _inside(
                    _ANY, Marks().union(*(_inside(at, _part(_ANY, it)) for at, it in numbered))
                )
            case "map" | "imap" | "imap_unordered" | "starmap" | "map_async":
                return _inside(_ANY, marks)
        if not node.args or name in ("now", "clock_gettime", "clock_gettime_ns"):
            marks |= {((), it) for it in lines & self.readings}
        marks |= held | (set() if owner else self._visit(node.func))
        # It may pick an item, as `max` does.
        return marks | {(at[1:], what) for at, what in marks if at == (_ANY,)}


def _key(node: ast.expr | str) -> object:
    return node if isinstance(node, str) else node.value if isinstance(node, ast.Constant) else _ANY


def _inside(key: object, marks: Marks) -> Marks:
    return {((key, *at), what) for at, what in marks if len(at) < _MAX_DEPTH}


def _part(key: object, marks: Marks) -> Marks:
    return {(at[1:], what) for at, what in marks if not at or _ANY in (key, at[0]) or key == at[0]}


def _is_number(path: tuple[object, ...]) -> bool:
    """Whether it leads to a number or into an array, and not to a field that was passed by."""
    return all(it is _ANY for it in path)
