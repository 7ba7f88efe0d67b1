"""Finds whether an inexact timing can reach the score, or is only reported.

It is a taint analysis with points-to sets. It runs the evaluator's source on sets of possible
values, without regard to order, until they stop growing. Each call of a function has variables of
its own. What it has no model for passes on all that it is given, or raises `Unknown`.
"""

from __future__ import annotations

import ast
import os
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from io import FileIO
from typing import Any

# A file, and the line and column where a call ends.
Site = tuple[str, int, int | None]
Values = set[Any]
Keywords = dict[str | None, Values]

_SCORE = "combined_score"
_MAX_STEPS, _MAX_DEPTH = 1_000_000, 3
# A value that holds no timing, and one that depends on an inexact timing in some way.
_PLAIN, _INEXACT = object(), object()
# Fields: one whose key is not known, and what decides which keys there are.
_ANY, _SIZE = object(), object()
_CLOCKS = """time perf_counter monotonic process_time thread_time clock_gettime now utcnow
    default_timer""".split()
_REPORTS = "print pprint debug info warning warn error exception critical log sleep".split()
_SAME = "float round abs copy deepcopy asdict _asdict vars total_seconds tqdm as_completed".split()
_SEQUENCES = "list tuple reversed iter sorted deque".split()
_USUAL_METHODS = "__init__ __post_init__ __enter__ __exit__ __call__ __repr__ __str__".split()
_RECORDS = {"dict": (), "SimpleNamespace": (), "EvaluationResult": ("metrics", "artifacts")}


class Unknown(Exception):
    """Names the construct through which a timing cannot be followed."""


@dataclass(frozen=True)
class _Constant:
    value: Any


@dataclass(frozen=True)
class _Library:
    name: str


@dataclass(frozen=True)
class _Reading:
    site: Site
    # What was added to make a deadline. None if anything else was done to it.
    offset: float | None = 0


@dataclass(frozen=True)
class _Duration:
    """An inexact timing as it was measured, and a bound on its seconds."""

    longest: float


@dataclass(eq=False)
class _Object:
    """All that one expression makes. An "opaque" one comes from a library or from the program."""

    kind: str
    fields: dict[object, Values] = field(default_factory=lambda: defaultdict(set))
    # A class's bases, an instance's class, or what an opaque object was made from.
    sources: Values = field(default_factory=set)
    names: list[str] = field(default_factory=list)
    depth: int = 0


@dataclass(eq=False)
class _Scope:
    file: str
    parent: _Scope | None
    variables: _Object
    # The targets of a loop have a scope for each key, which holds nothing else.
    is_loop: bool = False
    outer_names: set[str] = field(default_factory=set)
    result: Values = field(default_factory=set)
    # What decides whether it returns early.
    control: Values = field(default_factory=set)


@dataclass(frozen=True)
class _Function:
    node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
    scope: _Scope
    owner: _Object | None = None

    def has(self, *decorators: str) -> bool:
        return any(_name(it) in decorators for it in getattr(self.node, "decorator_list", ()))


class Flow:
    """An interval has two sites, a bound on its seconds, and whether its start was read first."""

    def __init__(self, evaluator: str, intervals: Iterable[tuple[Any, ...]]) -> None:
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
        self.running: dict[ast.AST, _Scope] = {}
        self.scope = _Scope(evaluator, None, _Object("module"))

    def reaches_score(self, function: str | None, keywords: dict[str, Any], is_mean: bool) -> bool:
        """Without `function`, the evaluator is a script."""
        self.keys = (_SCORE,) if function else (_SCORE, "correct")
        growth = -1
        try:
            while growth != (growth := self.growth):
                self.imported: set[str] = set()
                module = self._module(self.evaluator)
                if function:
                    self._enter(module, function, keywords, is_mean)
        except Unknown:
            raise
        except Exception as error:
            raise Unknown("the evaluator's source") from error
        if self.unseen:
            file, line, _ = min(self.unseen, key=str)
            raise Unknown(f"line {line} of {os.path.basename(file)}")
        if not self.score:
            raise Unknown("the code that makes the score")
        return bool(self._taint(self.score))

    def _enter(self, module: _Object, function: str, given: dict[str, Any], is_mean: bool) -> None:
        keywords: Keywords = {
            key: {_Constant(it) if type(it) in (int, float) else _PLAIN}
            for key, it in given.items()
        }
        call = self._once("entry", lambda: ast.Call(ast.Name(function), [], []))
        result = self._apply(call, self._get({module}, function), [{_PLAIN}], keywords)
        holders = {it for it in result if isinstance(it, _Object) and it.kind != "dict"}
        records = {it for it in holders if "metrics" in it.fields}
        metrics = (result - records) | self._get(records, "metrics")
        self._grow(self.score, metrics if is_mean else self._get(metrics, _SCORE))

    def _unknown(self, node: Any) -> Unknown:
        return Unknown(f"line {getattr(node, 'lineno', 1)} of {os.path.basename(self.scope.file)}")

    # Objects

    def _once(self, key: object, make: Any) -> Any:
        if key not in self.made:
            self.made[key] = make()
        return self.made[key]

    def _grow(self, values: Values, more: Values) -> None:
        self.growth += len(more - values)
        values |= more

    def _new(self, node: object, kind: str, items: Values | None = None) -> _Object:
        made: _Object = self._once((node, kind, self.scope), lambda: _Object(kind))
        if items:
            self._grow(made.fields[_ANY], items)
        return made

    def _tuple(self, node: object, items: Iterable[Values], kind: str = "tuple") -> _Object:
        made = self._new(node, kind)
        for at, values in enumerate(items):
            self._grow(made.fields[at], values)
        return made

    def _get(self, values: Values, key: object) -> Values:
        found = Values()
        for it in values:
            if not isinstance(it, _Object):
                is_named = isinstance(it, _Library) and isinstance(key, str)
                if _is_timing(it):
                    found.add(_blur(it) if isinstance(key, str) else it)
                else:
                    found.add(_Library(str(key)) if is_named else _PLAIN)
                continue
            if it.kind == "opaque" and (key, it) not in self.made:
                part = _Object("opaque", sources=it.sources, depth=it.depth + 1)
                self.made[key, it] = part = part if it.depth < _MAX_DEPTH else it
                self._grow(it.fields[key], {part})
            is_any = key is _ANY or it.kind in ("list", "unusual")
            for name in [*it.fields] if is_any else (key, _ANY):
                found |= it.fields.get(name, set())
        return found

    def _put(self, targets: Values, key: object, values: Values) -> None:
        # A timing may have chosen the target.
        control = self.control | (targets & {_INEXACT})
        values = values | control
        if key in self.keys:
            self._grow(self.score, values)
        for it in targets:
            if isinstance(it, _Object):
                self._grow(it.fields[key], values)
                self._grow(it.fields[_SIZE], control)
                # A library may have returned a part of what it was given.
                for source in _objects(it.sources) if it.kind == "opaque" else ():
                    self._grow(source.fields[_ANY], self._timings(values))
            elif isinstance(it, _Library | _Function) and self._taint(values):
                raise Unknown("a library's or a function's attribute")

    def _items(self, values: Values) -> Values:
        """What a loop over them gets."""
        mappings = {it for it in _objects(values) if it.kind in ("dict", "instance")}
        keys = {_key_value(key) for it in mappings for key in it.fields if key is not _SIZE}
        others = {it for it in values if it not in mappings or it.kind == "instance"}
        return keys | self._get(others, _ANY) | self._shape(mappings)

    def _timings(self, values: Values) -> Values:
        """All the timings in them, at any depth."""
        seen, due = set(values), _objects(values)
        while due:
            for held in due.pop().fields.values():
                due += _objects(held - seen)
                seen |= held
        return {_blur(it) for it in seen if _is_timing(it)}

    def _taint(self, values: Values) -> Values:
        found = self._timings(values)
        sites = {it.site for it in found if it is not _INEXACT}
        is_timed = _INEXACT in found or any({*pair} <= sites for pair in self.longest)
        return {_INEXACT} if is_timed else set()

    def _shape(self, values: Values) -> Values:
        """The taint of their truth and their length, which a container's items do not decide."""
        found = {it for it in values if it is _INEXACT}
        for it in _objects(values):
            found |= it.fields.get(_SIZE, set())
            found |= it.fields.get(_ANY, set()) if it.kind in ("opaque", "unusual") else set()
        return self._taint(found)

    # Statements

    def _module(self, path: str) -> _Object:
        scope: _Scope = self._once(path, lambda: _Scope(path, None, _Object("module")))
        if path not in self.imported:
            self.imported.add(path)
            self._run(scope, self._once((path, "tree"), lambda: _parse(path)).body)
        return scope.variables

    def _import(self, name: str, level: int = 0) -> Values:
        here = os.path.dirname(self.scope.file)
        roots = [here + "/.." * (level - 1)] if level else [os.path.dirname(self.evaluator), here]
        stem = name.replace(".", "/")
        paths = [f"{root}/{stem}{end}" for root in roots for end in (".py", "/__init__.py")]
        paths += [] if level else [it for it, _, _ in self.sites if it.endswith(f"/{stem}.py")]
        path = next(filter(os.path.isfile, paths), None)
        return {self._module(os.path.normpath(path)) if path else _Library(name)}

    def _run(self, scope: _Scope, body: Iterable[ast.AST], control: Iterable[object] = ()) -> None:
        outer = self.scope, self.control
        self.scope, self.control = scope, {*self.control, *scope.control, *control}
        for node in body:
            self._statement(node)
        self.scope, self.control = outer

    def _function_scope(self) -> _Scope:
        scope = self.scope
        while scope.is_loop and scope.parent:
            scope = scope.parent
        return scope

    def _statement(self, node: ast.AST) -> None:
        match node:
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name):
                values: Values = {_Function(node, self.scope)}
                for it in node.decorator_list[::-1]:
                    if own := {it for it in self._value(it) if isinstance(it, _Function)}:
                        values = self._apply(it, own, [values], {})
                self._assign(name, values)
            case ast.ClassDef(name, bases):
                made = self._new(node, "class")
                self._grow(made.sources, self._union(bases))
                made.names = [_name(it.target) for it in node.body if isinstance(it, ast.AnnAssign)]
                scope = self._once(made, lambda: _Scope(self.scope.file, self.scope, made))
                self._run(scope, node.body)
                self._assign(name, {made})
            case ast.Import(aliases):
                for alias in aliases:
                    name = alias.name if alias.asname else alias.name.partition(".")[0]
                    self._assign(alias.asname or name, self._import(name))
            case ast.ImportFrom(module, aliases, level):
                source = self._import(module or "", level)
                for alias in aliases:
                    names = [key for it in _objects(source) for key in it.fields]
                    for name in map(str, names) if alias.name == "*" else [alias.name]:
                        inner = self._import(f"{module or ''}.{name}", level)
                        found = set(_objects(inner)) or self._get(source, name)
                        self._assign(alias.asname or name, found)
            case ast.Global(names) | ast.Nonlocal(names):
                self._function_scope().outer_names.update(names)
            case ast.Return(value):
                self._grow(self._function_scope().result, self._value(value) | self.control)
                self._grow(self._function_scope().control, self.control)
            case ast.Assign(targets, value):
                values = self._value(value)
                for target in targets:
                    self._bind(target, values)
            case ast.AnnAssign(target, _, value):
                self._bind(target, self._value(value) if value else set())
            case ast.AugAssign(target, operator, value):
                old, values = self._value(target), self._value(value)
                if _objects(old):
                    self._merge(old, values)
                    self._put(set(_objects(old)), _SIZE, self._shape(values))
                self._bind(target, self._arithmetic(node, operator, old, values))
            case ast.If(test, body, orelse):
                self._run(self.scope, [*body, *orelse], self._shape(self._value(test)))
            case ast.While() | ast.For() | ast.AsyncFor():
                outer, self.loop = self.loop, self._once((node, self.scope), set)
                if isinstance(node, ast.While):
                    scopes, control = [self.scope], self._shape(self._value(node.test))
                else:
                    scopes, control = self._iterate(node, is_visible=True)
                for scope in scopes:
                    self._run(scope, [*node.body, *node.orelse], control | self.loop)
                self.loop = outer
            case ast.Break() | ast.Continue():
                self._grow(self.loop, self.control)
            case ast.With(items, body) | ast.AsyncWith(items, body):
                for item in items:
                    values = self._value(item.context_expr)
                    entered = self._methods(item, values, "__enter__")
                    self._methods(item, values, "__exit__")
                    generators = {it for it in _objects(values) if it.kind == "list"}
                    if item.optional_vars:
                        self._bind(item.optional_vars, values | entered | self._items(generators))
                self._run(self.scope, body)
            case ast.Raise(value) | ast.Assert(_, value):
                self._grow(self.raised, self._timings(self._value(value)))
                if self.control or self._shape(self._value(getattr(node, "test", None))):
                    raise self._unknown(node)
            case ast.ExceptHandler(_, name, body):
                self._assign(name or "", {_PLAIN, *self.raised})
                self._run(self.scope, body)
            case ast.Try():
                self._run(self.scope, ast.iter_child_nodes(node))
            case ast.Expr(ast.Call() as value):
                self._call(value, is_statement=True)
            case ast.Expr(value):
                self._value(value)
            case ast.Delete(targets):
                for target in targets:
                    self._bind(target, set())
            case ast.Match(subject, cases):
                values = self._value(subject)
                whole = {self._new(node, "opaque", self._timings(values))}
                for part in (it for case in cases for it in ast.walk(case.pattern)):
                    self._assign(getattr(part, "name", getattr(part, "rest", "")) or "", whole)
                control = self._taint(values | self._union(it.guard for it in cases))
                self._run(self.scope, [it for case in cases for it in case.body], control)
            case ast.Pass():
                pass
            case _:
                raise self._unknown(node)

    def _iterate(self, node: Any, is_visible: bool) -> tuple[list[_Scope], Values]:
        """A scope for each key of a dict, and one for the other items. And what counts them."""
        values = self._value(node.iter)
        items, outer, scopes = self._items(values), self.scope, []
        keyed = {it for it in items if _is_keyed(it)}
        groups = {it: {it, *filter(_is_timing, items)} for it in keyed}
        if items - keyed or not keyed:
            groups[None] = items - keyed
        if is_visible:
            self._bind(node.target, items)
        for key, group in groups.items():
            self.scope = self._once(
                (node, outer, key), lambda: _Scope(outer.file, outer, _Object("module"), True)
            )
            for it in ast.walk(node.target):
                if isinstance(it, ast.Name) and isinstance(it.ctx, ast.Store):
                    self.scope.variables.fields.setdefault(it.id, set())
            self._bind(node.target, group, is_local=True)
            scopes.append(self.scope)
        self.scope = outer
        return scopes, self._shape(values)

    def _holders(self, name: str) -> list[_Object]:
        scopes = [self.scope]
        while parent := scopes[-1].parent:
            scopes += [parent]
        visible = [it for it in scopes if it.variables.kind != "class" or it is self.scope]
        return [it.variables for it in visible if name in it.variables.fields]

    def _assign(self, name: str, values: Values, is_local: bool = False) -> None:
        scope, holders = self._function_scope(), self._holders(name)
        if is_local:
            holders = [self.scope.variables]
        elif name in scope.outer_names:
            holders = holders or [self.made[scope.file].variables]
        else:
            is_target = self.scope.is_loop and holders
            loops = [it for it in holders[:1] if is_target and it is self._loop_of(name)]
            holders = [scope.variables, *loops]
        for it in holders:
            self._grow(it.fields[name], values | self.control)

    def _loop_of(self, name: str) -> _Object | None:
        scope = self.scope
        while scope.is_loop and scope.parent and name not in scope.variables.fields:
            scope = scope.parent
        return scope.variables if scope.is_loop else None

    def _bind(self, target: ast.expr, values: Values, is_local: bool = False) -> None:
        match target:
            case ast.Name(name):
                self._assign(name, values, is_local)
            case ast.Attribute(owner, name):
                self._put(self._value(owner), name, values)
            case ast.Subscript(owner, ast.Slice() as key):
                self._store(self._value(owner), self._value(key), self._items(values))
            case ast.Subscript(owner, key):
                self._store(self._value(owner), self._value(key), values)
            case ast.Starred(inner):
                self._bind(inner, {self._new(target, "list", values)}, is_local)
            case ast.Tuple(parts) | ast.List(parts):
                is_exact = not any(isinstance(it, ast.Starred) for it in parts)
                tuples = {it for it in _objects(values) if is_exact and 0 in it.fields}
                for at, part in enumerate(parts):
                    found = self._get(tuples, at) | self._items(values - tuples)
                    self._bind(part, found, is_local)

    def _store(self, targets: Values, keys: Values, values: Values) -> None:
        for key in _keys(keys):
            self._put(targets, key, values | self._taint(keys))
        if taint := self._taint(keys):
            self._put(targets, _SIZE, taint)

    def _merge(self, targets: Values, sources: Values) -> None:
        """As `update` and `extend` do."""
        mappings = {it for it in _objects(sources) if it.kind in ("dict", "instance")}
        for it in mappings:
            for key, values in [*it.fields.items()]:
                self._put(targets, key, values)
        if items := self._items(sources - mappings):
            self._put(targets, _ANY, items)
            self._put(
                {it for it in _objects(targets) if it.kind == "dict"}, _ANY, self._get(items, 1)
            )

    # Expressions

    def _union(self, nodes: Iterable[ast.AST | None]) -> Values:
        return Values().union(*map(self._value, nodes))

    def _value(self, node: ast.AST | None) -> Values:
        self.steps += 1
        if self.steps > _MAX_STEPS:
            raise Unknown("so much source")
        match node:
            case None:
                return {_PLAIN}
            case ast.Constant(value):
                return {_Constant(value)}
            case ast.Name(name):
                holders = self._holders(name)
                return set(holders[0].fields[name]) if holders else {_Library(name)}
            case ast.Attribute(owner, name):
                return self._attribute(node, self._value(owner), name)
            case ast.Subscript(owner, ast.Slice() as key):
                items = self._items(self._value(owner))
                return {self._new(node, "list", items), *self._taint(self._value(key))}
            case ast.Subscript(owner, key):
                return self._index(self._value(owner), self._value(key))
            case ast.Tuple(parts) if not any(isinstance(it, ast.Starred) for it in parts):
                return {self._tuple(node, map(self._value, parts))}
            case ast.List(parts) | ast.Tuple(parts):
                return {self._new(node, "list", self._union(parts))}
            case ast.Starred(value):
                return self._items(self._value(value))
            case ast.Dict(keys, parts):
                made = {self._new(node, "dict")}
                for label, part in zip(keys, parts, strict=True):
                    if label is None:
                        self._merge(made, self._value(part))
                    else:
                        self._store(made, self._value(label), self._value(part))
                return made
            case ast.ListComp() | ast.GeneratorExp() | ast.SetComp() | ast.DictComp():
                result = self._new(node, "dict" if isinstance(node, ast.DictComp) else "list")
                self._comprehend(node, node.generators, {result})
                return {result, *(self._taint({result}) if type(node) is ast.SetComp else ())}
            case ast.Lambda():
                return {_Function(node, self.scope)}
            case ast.NamedExpr(target, value):
                self._bind(target, values := self._value(value))
                return values
            case ast.Yield(value) | ast.YieldFrom(value):
                scope, values = self._function_scope(), self._value(value)
                made = {self._once((scope, "yield"), lambda: _Object("list"))}
                self._put(made, _ANY, values if type(node) is ast.Yield else self._items(values))
                self._grow(scope.result, made)
                return self._get(made, _ANY)
            case ast.Await(value):
                return self._value(value)
            case ast.IfExp(test, body, orelse):
                return self._guarded(self._value(test), [body, orelse])
            case ast.BoolOp(_, [first, *parts]):
                values = self._value(first)
                for part in parts:
                    values |= self._guarded(values, [part])
                return values
            case ast.UnaryOp(ast.Not(), value):
                return {_PLAIN, *self._shape(self._value(value))}
            case ast.BinOp(ast.Constant(int(a) | float(a)), ast.Mult(), ast.Constant(int(b))):
                return {_Constant(a * b)}
            case ast.BinOp(left, operator, right):
                return self._arithmetic(node, operator, self._value(left), self._value(right))
            case ast.Compare(left, operators, parts):
                sides = list(map(self._value, [left, *parts]))
                return {_PLAIN}.union(*map(self._compare, operators, sides, sides[1:]))
            case ast.Call():
                return self._call(node)
        inner = (it for it in ast.iter_child_nodes(node) if isinstance(it, ast.expr))
        return {self._new(node, "opaque", self._timings(self._union(inner)))}

    def _guarded(self, test: Values, nodes: list[ast.expr]) -> Values:
        outer, self.control = self.control, self.control | self._shape(test)
        values = self._union(nodes) | self.control
        self.control = outer
        return values

    def _index(self, values: Values, keys: Values) -> Values:
        return self._taint(keys).union(*(self._get(values, it) for it in _keys(keys)))

    def _comprehend(self, node: Any, loops: list[ast.comprehension], made: Values) -> None:
        if not loops and isinstance(node, ast.DictComp):
            self._store(made, self._value(node.key), self._value(node.value))
        elif not loops:
            self._put(made, _ANY, self._value(node.elt))
        else:
            outer = self.scope, self.control
            scopes, control = self._iterate(loops[0], is_visible=False)
            for self.scope in scopes:  # noqa: B020
                self.control = outer[1] | control | self._shape(self._union(loops[0].ifs))
                self._comprehend(node, loops[1:], made)
            self.scope, self.control = outer

    def _between(self, starts: Values, ends: Values) -> list[tuple[Any, Any, float]]:
        """The pairs of readings that make an inexact timing, with the bound on it."""
        ones, others = ([it for it in side if isinstance(it, _Reading)] for side in (starts, ends))
        pairs = [(a, b, self.longest.get((a.site, b.site), 0)) for a in ones for b in others]
        self.is_measured |= any(it[2] for it in pairs)
        return [it for it in pairs if it[2]]

    def _arithmetic(self, node: ast.AST, operator: ast.AST, left: Values, right: Values) -> Values:
        both, limit = left | right, _least(right)
        readings = [{it for it in side if isinstance(it, _Reading)} for side in (left, right)]
        if all(readings) and isinstance(operator, ast.Sub):
            found = {_PLAIN, *self._timings(both - readings[0] - readings[1])}
            for start, end, seconds in self._between(right, left):
                found.add(_Duration(seconds) if start.offset == end.offset == 0 else _INEXACT)
            return found
        if left and left == readings[0] and isinstance(operator, ast.Add) and limit:
            return {_Reading(it.site, limit if it.offset == 0 else None) for it in left}
        containers = {it for it in _objects(both) if it.kind in ("list", "tuple", "dict")}
        found = {_PLAIN, *self._timings(both - containers)}
        if set(_objects(both)) - containers:
            found.add(self._new(node, "opaque"))
        if containers:
            is_dict = any(it.kind == "dict" for it in containers)
            found.add(made := self._new(node, "dict" if is_dict else "list"))
            self._merge({made}, containers)
            # With an array or a string, its items are worked on.
            if not isinstance(operator, ast.Add | ast.Mult | ast.BitOr) or len(found) > 2:
                found |= self._timings(containers)
        return found

    def _compare(self, operator: ast.AST, left: Values, right: Values) -> Values:
        """A limit that no inexact timing has reached would not be reached natively either."""
        if isinstance(operator, ast.Is | ast.IsNot):
            return self._shape(left | right)
        if isinstance(operator, ast.In | ast.NotIn):
            return self._taint(left | self._items(right))
        found = Values()
        for ones, others in ((left, right), (right, left)):
            limit = _least(others)
            for start, end, seconds in self._between(ones, others):
                offsets = start.offset, end.offset
                if None in offsets or abs(start.offset - end.offset) <= seconds:
                    found.add(_INEXACT)
            for it in ones:
                is_below = isinstance(it, _Duration) and limit is not None
                if is_below and (it.longest < limit or others == {_Constant(0)}):
                    continue
                found |= set() if isinstance(it, _Reading) else self._timings({it})
        readings = {it for it in left | right if isinstance(it, _Reading)}
        return self._taint(found | readings) if found else found

    def _attribute(self, node: ast.AST, values: Values, name: str) -> Values:
        if name == "__dict__":
            return values
        found = self._get(values, name)
        for owner in _objects(values):
            if owner.kind in ("dict", "list", "opaque"):
                # It may be a method, or a view of the whole.
                found.add(view := self._new(node, "opaque", self._timings({owner})))
                self._grow(view.sources, {owner} if owner.kind != "opaque" else set())
            classes = _ancestry(owner)
            found -= {it for it in found if owner.kind == "class" and isinstance(it, _Function)}
            for it in Values().union(*(kind.fields.get(name, ()) for kind in classes)):
                if not isinstance(it, _Function) or it.has("staticmethod"):
                    found.add(it)
                elif it.has("classmethod"):
                    found.add(_Function(it.node, it.scope, classes[0]))
                elif it.has("property", "cached_property"):
                    found |= self._invoke(node, _Function(it.node, it.scope, owner), [], {})
                else:
                    found.add(it if owner.kind == "class" else _Function(it.node, it.scope, owner))
        return found

    # Calls

    def _methods(self, node: Any, values: Values, name: str, *given: Any) -> Values:
        instances = {it for it in _objects(values) if it.kind in ("instance", "unusual")}
        methods = {it for it in self._attribute(node, instances, name) if isinstance(it, _Function)}
        return self._apply(node, methods, *(given or ([], {})))

    def _call(self, node: ast.Call, is_statement: bool = False) -> Values:
        arguments: list[Values] = []
        # The key None holds what may go to any parameter.
        keywords: Keywords = defaultdict(set)
        for it in node.args:
            if isinstance(it, ast.Starred) or keywords:
                keywords[None] |= self._value(it)
            else:
                arguments.append(self._value(it))
        for keyword in node.keywords:
            values = self._value(keyword.value)
            if keyword.arg:
                keywords[keyword.arg] |= values
            else:
                self._spread(values, keywords)
        name, owners = _name(node.func), Values()
        if isinstance(node.func, ast.Attribute):
            owners = self._value(node.func.value)
            scopes = {it for it in owners if isinstance(it, _Library) or _has_members(it)}
            callees = self._attribute(node, scopes, name)
            owners = {it for it in owners if it not in scopes or _inherits(it, name)}
        else:
            callees = self._value(node.func)
        if reading := self._reading(node, callees, name):
            return reading
        found = self._apply(node, callees, arguments, keywords, is_statement)
        return found | self._method(node, owners, name, arguments, keywords) if owners else found

    def _spread(self, values: Values, keywords: Keywords) -> None:
        dicts = {it for it in _objects(values) if it.kind == "dict"}
        for key, held in (it for made in dicts for it in made.fields.items() if it[1]):
            keywords[key if isinstance(key, str) else None] |= held
        if values - dicts:
            keywords[None] |= self._get(values - dicts, _ANY)

    def _reading(self, node: ast.Call, callees: Values, name: str) -> Values:
        file, end = self.scope.file, node.end_lineno or 0
        names = {name, *(it.name for it in callees if isinstance(it, _Library))}
        is_own = any(isinstance(it, _Function) for it in callees)
        is_clock = not is_own and any(it.removesuffix("_ns") in _CLOCKS for it in names)
        is_timer = not is_own and not names.isdisjoint(("timeit", "repeat", "autorange"))
        sites = self.sites & {(file, end, node.end_col_offset)}
        if is_clock or is_timer:
            sites |= self.sites & {(file, it, None) for it in range(node.lineno, end + 1)}
        if is_timer and sites:
            self.unseen -= sites
            self.is_measured = True
            for function in _functions(
                self._union([*node.args, *(it.value for it in node.keywords)])
            ):
                self._invoke(node, function, [], {})
            bounds = (self.longest.get((it, it)) for it in sites)
            return {_Duration(it) if it else _PLAIN for it in bounds}
        if is_clock or (sites and not node.args and not is_own):
            self.unseen -= sites
            offset = 0 if is_clock and not any(it.endswith("_ns") for it in names) else None
            return {_Reading(it, offset) for it in sites or [(file, end, node.end_col_offset)]}
        return set()

    def _apply(
        self,
        node: Any,
        callees: Values,
        arguments: list[Values],
        keywords: Keywords,
        is_statement: bool = False,
    ) -> Values:
        found = Values()
        for it in callees:
            if isinstance(it, _Function):
                found |= self._invoke(node, it, arguments, keywords)
            elif isinstance(it, _Library):
                found |= self._library(node, it.name, arguments, keywords, is_statement)
            elif isinstance(it, _Object) and it.kind == "class":
                found.add(self._construct(node, it, arguments, keywords))
            elif isinstance(it, _Object) and it.kind == "instance":
                found |= self._methods(node, {it}, "__call__", arguments, keywords)
            else:
                held = _functions(getattr(it, "sources", set()))
                found |= self._method(node, {it}, "", [*arguments, held], keywords)
        return found

    def _invoke(
        self, node: object, function: _Function, arguments: list[Values], keywords: Keywords
    ) -> Values:
        definition, outer, signature = function.node, self.scope, function.node.args
        is_running = definition in self.running
        self.scope = scope = self.running.get(definition) or self._once(
            (node, outer, function),
            lambda: _Scope(function.scope.file, function.scope, _Object("module")),
        )
        arguments = [{function.owner}, *arguments] if function.owner else arguments
        names = [it.arg for it in (*signature.posonlyargs, *signature.args)]
        defaults = dict(zip(names[::-1], signature.defaults[::-1], strict=False))
        given, rest = dict(zip(names, arguments, strict=False)), keywords.get(None, set())
        if signature.vararg:
            extra = self._tuple(signature, arguments[len(names) :])
            self._grow(extra.fields[_ANY], rest)
            self._assign(signature.vararg.arg, {extra}, is_local=True)
        for it, default in zip(signature.kwonlyargs, signature.kw_defaults, strict=True):
            names.append(it.arg)
            defaults |= {it.arg: default} if default else {}
        if signature.kwarg:
            extra = self._new(signature, "dict")
            for key in keywords.keys() - {*names}:
                self._put({extra}, key or _ANY, keywords[key])
            self._assign(signature.kwarg.arg, {extra}, is_local=True)
        for name in names:
            values = given.get(name, keywords.get(name))
            if values is None:
                self.scope = function.scope
                values, self.scope = rest | self._value(defaults.get(name)), scope
            self._assign(name, values, is_local=True)
        if not is_running:
            self.running[definition] = scope
            if isinstance(definition, ast.Lambda):
                self._grow(scope.result, self._value(definition.body))
            else:
                self._run(scope, definition.body)
            del self.running[definition]
        self.scope = outer
        return set(scope.result) or {_Constant(None)}

    def _construct(
        self, node: object, kind: _Object, arguments: list[Values], keywords: Keywords
    ) -> _Object:
        classes = _ancestry(kind)
        members = {str(name) for it in classes for name in it.fields}
        special = {it for it in members if it[:2] == "__" and it != "__slots__"} - {*_USUAL_METHODS}
        bases = {base for it in classes for base in it.sources} - {*classes}
        is_unusual = special or bases - {*map(_Library, ("object", "NamedTuple", "ABC"))}
        made = self._new((node, kind), "unusual" if is_unusual else "instance")
        made.sources.add(kind)
        if is_unusual or "__init__" not in members:
            names = [name for it in classes[::-1] for name in it.names]
            self._fill(made, names, arguments, keywords, is_tuple=bool(bases))
        self._methods(node, {made}, "__init__", arguments, keywords)
        self._methods(node, {made}, "__post_init__")
        # Python or a library may call any of its methods, with anything that it holds.
        for name in members if is_unusual else ():
            held = {None: self._timings({made}) | {made}}
            self._grow(
                made.fields[_ANY], self._timings(self._methods(node, {made}, name, [], held))
            )
        return made

    def _fill(
        self,
        made: _Object,
        names: Iterable[str],
        arguments: list[Values],
        keywords: Keywords,
        is_tuple: bool = False,
    ) -> None:
        names = list(names)
        labels = [*names, *[None] * len(arguments)]
        for name, values in [*zip(labels, arguments, strict=False), *keywords.items()]:
            self._put({made}, name or _ANY, values)
        for at, name in enumerate(names) if is_tuple else ():
            self._put({made}, at, made.fields[name])

    def _opaque(self, node: object, given: Values) -> Values:
        """Its result may hold anything that it is given, and it may call any function there."""
        made, items = self._new(node, "opaque"), self._get(set(_objects(given)), _ANY)
        for function in _functions(given | items):
            values = (given | items | self._get(items, _ANY)) - _functions(given | items)
            given = given | self._invoke(node, function, [], {None: values})
        own = {it for it in _objects(given) if it.kind in ("dict", "instance", "unusual")}
        own |= {it for it in _objects(items) if it.kind != "opaque"}
        self._grow(made.sources, own | _functions(given))
        self._grow(made.fields[_ANY], self._timings(given))
        return {made}

    def _hand_over(
        self, node: Any, name: str, arguments: list[Values], keywords: Keywords
    ) -> Values | None:
        """For the calls of threads and pools, which call a function with some arguments."""
        first, second, third, *_ = *arguments, Values(), Values(), Values()
        if name == "submit":
            return {self._new(node, "future", self._apply(node, first, arguments[1:], keywords))}
        if name in ("map", "imap", "imap_unordered") and second:
            results = self._apply(node, first, list(map(self._items, arguments[1:])), {})
            return {self._new(node, "list", results), *self._shape(second)}
        if name in ("Thread", "Process") and "target" in keywords:
            packed, named = keywords.get("args", set()), defaultdict[str | None, Values](set)
            self._spread(keywords.get("kwargs", third), named)
            count = max((len(it.fields) for it in _objects(packed)), default=0)
            if any(it.kind != "tuple" or _ANY in it.fields for it in _objects(packed)):
                named[None], count = named[None] | self._items(packed), 0
            self._apply(
                node, keywords["target"], [self._get(packed, it) for it in range(count)], named
            )
            return {self._new(node, "opaque")}
        return None

    def _library(
        self, node: Any, name: str, arguments: list[Values], keywords: Keywords, is_statement: bool
    ) -> Values:
        given = Values().union(*arguments, *keywords.values())
        first, second, third, *_ = *arguments, Values(), Values(), Values()
        if (found := self._hand_over(node, name, arguments, keywords)) is not None:
            return found
        match name:
            case _ if name in _REPORTS and is_statement:
                if "file" in keywords and not all(
                    isinstance(it, _Library) for it in keywords["file"]
                ):
                    self._write(keywords["file"], given)
                return {_PLAIN}
            case _ if name in _SAME and first:
                return first | self._taint(given - first)
            case "len" | "bool" | "isinstance" | "hasattr" | "callable" | "type":
                return {_PLAIN, *self._shape(first)}
            case _ if name in (*_SEQUENCES, "max", "min", "next") and None not in keywords:
                items = self._items(first) if len(arguments) < 2 else given | self._items(first)
                order = self._shape(first)
                if "key" in keywords:
                    order |= self._taint(self._apply(node, keywords["key"], [items], {}))
                elif name in ("sorted", "max", "min"):
                    order |= self._taint(set(_objects(items)))
                if name in _SEQUENCES:
                    return {self._new(node, "list", items), *order}
                return items | order | keywords.get("default", set())
            case "zip" | "enumerate" if None not in keywords:
                parts = list(map(self._items, arguments))
                pair = self._tuple(node, parts if name == "zip" else [{_PLAIN}, *parts])
                return {self._new(node, "list", {pair}), *self._shape(given)}
            case "dict" | "OrderedDict" | "defaultdict":
                made = self._new(node, "dict")
                self._fill(made, (), [], keywords)
                if name == "defaultdict":
                    made.kind = "opaque"
                    self._put({made}, _ANY, self._apply((node, name), _functions(first), [], {}))
                self._merge({made}, second if name == "defaultdict" else first)
                return {made}
            case _ if name in _RECORDS:
                self._fill(made := self._new(node, "instance"), _RECORDS[name], arguments, keywords)
                return {made}
            case "namedtuple" if names := _field_names(node):
                made = self._new(node, "class")
                made.names, made.sources = names, {_Library("NamedTuple")}
                return {made}
            case "Queue" | "SimpleQueue":
                return {self._new(node, "list")}
            case "super":
                running = [it.args.args for it in self.running if hasattr(it, "args")]
                return self._value(ast.Name(running[-1][0].arg)) if running[-1:] != [[]] else given
            case "getattr":
                names = [it for it in _keys(second) if isinstance(it, str)]
                members = (self._attribute(node, first, it) for it in names)
                return self._index(first, second).union(third, *members)
            case "setattr":
                self._store(first, second, third)
                return {_PLAIN}
            case "globals" | "locals" | "vars" | "eval" | "exec" if len(arguments) < 2:
                if name != "eval":
                    raise self._unknown(node)
                given |= {self._function_scope().variables, self.made[self.scope.file].variables}
            case "dump" | "dumps":
                # The metrics are a script's result, and not its own input.
                if any(_SCORE in it.fields for it in _objects(first)):
                    self._grow(self.score, self._get(first, _SCORE))
                    if name == "dump":
                        return {_PLAIN}
                elif self.keys != (_SCORE,):
                    self._grow(self.score, self._timings(self._get(first, _SCORE)))
                if name == "dump":
                    self._write(second, given)
                    return {_PLAIN}
            case "run" | "check_output" | "Popen" if _Library("__file__") in self._items(first):
                raise self._unknown(node)
            case "save_json_results":
                # ShinkaEvolve's, which takes the metrics and the verdict.
                metrics = second | keywords.get("metrics", set())
                self._grow(self.score, self._get(metrics, _SCORE) | third)
                self._grow(self.score, keywords.get("correct", set()))
            case _ if name.startswith(("write", "save")):
                self._write(set(), given)
            case _ if name.startswith(("open", "load", "read")):
                given |= self.written
            case _ if is_statement and (self.control or self._taint(given)):
                raise self._unknown(node)
        return self._opaque(node, given)

    def _write(self, files: Values, values: Values) -> None:
        self._grow(self.written, self._timings(values | self.control))
        self._put(set(_objects(files)), _ANY, self._timings(values))

    def _method(
        self, node: Any, owners: Values, name: str, arguments: list[Values], keywords: Keywords
    ) -> Values:
        """A method that is not the evaluator's own."""
        given, objects = Values().union(*arguments, *keywords.values()), set(_objects(owners))
        first, second, *_ = *arguments, Values(), Values()
        if (found := self._hand_over(node, name, arguments, keywords)) is not None:
            return found
        match name:
            case "append" | "add" | "put" | "appendleft" | "insert":
                self._put(owners, _ANY, given)
                return self._opaque(node, given | owners)
            case "extend" | "update":
                self._merge(owners, first)
                for it in objects:
                    self._fill(it, (), [], keywords)
                return {_PLAIN}
            case "get" | "pop" | "setdefault" | "result" | "get_nowait":
                if name == "setdefault":
                    self._store(owners, first, second)
                elif name == "pop":
                    self._put(owners, _SIZE, self._taint(first))
                return self._index(owners, first) | second
            case "keys":
                return {self._new(node, "list", self._items(owners))}
            case "values":
                return {self._new(node, "list", self._get(owners, _ANY))}
            case "items":
                keys = {key for it in objects for key in it.fields if key is not _SIZE}
                keys |= {_ANY} if any(getattr(it, "kind", "") != "dict" for it in owners) else set()
                pairs = {
                    self._tuple((node, key), [{_key_value(key)}, self._get(owners, key)], "entry")
                    for key in keys
                }
                return {self._new(node, "list", pairs), *self._shape(owners)}
            case _ if name in _SAME:
                return owners
            case _ if name.startswith(("write", "save", "to_", "dump")):
                self._write(owners, given | owners)
            case _ if name.startswith(("open", "load", "read")):
                given |= self.written
        if name == "sort":
            items, key = self._items(owners), keywords.get("key")
            given |= self._apply(node, key, [items], {}) if key else set(_objects(items))
        if (changes := self._timings(given)) or self.control:
            self._put(objects, _ANY, changes)
        return self._opaque(node, given | owners)


def _parse(path: str) -> ast.Module:
    with FileIO(path) as file:
        return ast.parse(file.read())


def _name(node: ast.AST) -> str:
    return str(getattr(node, "attr", getattr(node, "id", "")))


def _field_names(call: ast.Call) -> list[str]:
    try:
        names = ast.literal_eval(call.args[1])
    except (ValueError, IndexError, AttributeError):
        return []
    return names.replace(",", " ").split() if isinstance(names, str) else list(names)


def _objects(values: Values) -> list[_Object]:
    return [it for it in values if type(it) is _Object]


def _functions(values: Values) -> Values:
    return {it for it in values if type(it) is _Function}


def _is_timing(value: object) -> bool:
    return value is _INEXACT or type(value) in (_Reading, _Duration)


def _blur(timing: object) -> object:
    """What is known of a timing once something has been computed from it."""
    return _Reading(timing.site, None) if isinstance(timing, _Reading) else _INEXACT


def _least(values: Values) -> Any:
    """The least of them, if they are all known numbers."""
    numbers: list[Any] = [getattr(it, "value", "") for it in values if it != _Constant(None)]
    return min(numbers, default=None) if all(type(it) in (int, float) for it in numbers) else None


def _keys(values: Values) -> Values:
    return {it.value if isinstance(it, _Constant) else _ANY for it in values} or {_ANY}


def _key_value(key: object) -> object:
    return _PLAIN if key is _ANY else _Constant(key)


def _is_keyed(value: object) -> bool:
    return type(getattr(value, "value", 0)) is str or getattr(value, "kind", "") == "entry"


def _has_members(value: object) -> bool:
    return getattr(value, "kind", "") in ("module", "class", "instance", "unusual")


def _ancestry(value: _Object) -> list[_Object]:
    found = [value] if _has_members(value) else []
    for it in found:
        found += [
            base for base in _objects(it.sources) if base.kind == "class" and base not in found
        ]
    return [it for it in found if it.kind == "class"]


def _inherits(value: object, name: str) -> bool:
    """Whether the member can only be a library's."""
    return isinstance(value, _Object) and all(
        name not in it.fields for it in (value, *_ancestry(value))
    )
