"""What each statement and expression does to the values of `wrap_flow`."""

from __future__ import annotations

import ast
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable
from io import FileIO
from typing import Any

from wrap_flow_values import (
    ANY,
    INEXACT,
    PLAIN,
    SIZE,
    Constant,
    Duration,
    Function,
    Heap,
    Keywords,
    Library,
    Object,
    Reading,
    Scope,
    Unknown,
    Values,
    ancestry,
    is_keyed,
    is_timing,
    keys_of,
    least_of,
    name_of,
    objects_in,
)

_MAX_STEPS = 1_000_000


class Syntax(Heap, ABC):
    def _module(self, path: str) -> Object:
        scope: Scope = self._once(path, lambda: Scope(path, None, Object("module")))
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
        return {self._module(os.path.normpath(path)) if path else Library(name)}

    def _run(self, scope: Scope, body: Iterable[ast.AST], control: Iterable[object] = ()) -> None:
        outer = self.scope, self.control
        self.scope, self.control = scope, {*self.control, *scope.control, *control}
        for node in body:
            self._statement(node)
        self.scope, self.control = outer

    def _function_scope(self) -> Scope:
        scope = self.scope
        while scope.is_loop and scope.parent:
            scope = scope.parent
        return scope

    def _statement(self, node: ast.AST) -> None:
        match node:
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name):
                values: Values = {Function(node, self.scope)}
                for it in node.decorator_list[::-1]:
                    if own := {it for it in self._value(it) if isinstance(it, Function)}:
                        values = self._apply(it, own, [values], {})
                self._assign(name, values)
            case ast.ClassDef(name, bases):
                made = self._new(node, "class")
                self._grow(made.sources, self._union(bases))
                made.names = [
                    name_of(it.target) for it in node.body if isinstance(it, ast.AnnAssign)
                ]
                scope = self._once(made, lambda: Scope(self.scope.file, self.scope, made))
                self._run(scope, node.body)
                self._assign(name, {made})
            case ast.Import(aliases):
                for alias in aliases:
                    name = alias.name if alias.asname else alias.name.partition(".")[0]
                    self._assign(alias.asname or name, self._import(name))
            case ast.ImportFrom(module, aliases, level):
                source = self._import(module or "", level)
                for alias in aliases:
                    names = [key for it in objects_in(source) for key in it.fields]
                    for name in map(str, names) if alias.name == "*" else [alias.name]:
                        inner = self._import(f"{module or ''}.{name}", level)
                        found = set(objects_in(inner)) or self._get(source, name)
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
                if objects_in(old):
                    self._merge(old, values)
                    self._put(set(objects_in(old)), SIZE, self._shape(values))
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
                    generators = {it for it in objects_in(values) if it.kind == "list"}
                    if item.optional_vars:
                        self._bind(item.optional_vars, values | entered | self._items(generators))
                self._run(self.scope, body)
            case ast.Raise(value) | ast.Assert(_, value):
                self._grow(self.raised, self._timings(self._value(value)))
                if self.control or self._shape(self._value(getattr(node, "test", None))):
                    raise self._unknown(node)
            case ast.ExceptHandler(_, name, body):
                self._assign(name or "", {PLAIN, *self.raised})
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

    def _iterate(self, node: Any, is_visible: bool) -> tuple[list[Scope], Values]:
        """A scope for each key of a dict, and one for the other items. And what counts them."""
        values = self._value(node.iter)
        items, outer, scopes = self._items(values), self.scope, []
        keyed = {it for it in items if is_keyed(it)}
        groups = {it: {it, *filter(is_timing, items)} for it in keyed}
        if items - keyed or not keyed:
            groups[None] = items - keyed
        if is_visible:
            self._bind(node.target, items)
        for key, group in groups.items():
            self.scope = self._once(
                (node, outer, key), lambda: Scope(outer.file, outer, Object("module"), True)
            )
            for it in ast.walk(node.target):
                if isinstance(it, ast.Name) and isinstance(it.ctx, ast.Store):
                    self.scope.variables.fields.setdefault(it.id, set())
            self._bind(node.target, group, is_local=True)
            scopes.append(self.scope)
        self.scope = outer
        return scopes, self._shape(values)

    def _holders(self, name: str) -> list[Object]:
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

    def _loop_of(self, name: str) -> Object | None:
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
                tuples = {it for it in objects_in(values) if is_exact and 0 in it.fields}
                for at, part in enumerate(parts):
                    found = self._get(tuples, at) | self._items(values - tuples)
                    self._bind(part, found, is_local)

    def _store(self, targets: Values, keys: Values, values: Values) -> None:
        for key in keys_of(keys):
            self._put(targets, key, values | self._taint(keys))
        if taint := self._taint(keys):
            self._put(targets, SIZE, taint)

    def _merge(self, targets: Values, sources: Values) -> None:
        """As `update` and `extend` do."""
        mappings = {it for it in objects_in(sources) if it.kind in ("dict", "instance")}
        for it in mappings:
            for key, values in [*it.fields.items()]:
                self._put(targets, key, values)
        if items := self._items(sources - mappings):
            self._put(targets, ANY, items)
            self._put(
                {it for it in objects_in(targets) if it.kind == "dict"}, ANY, self._get(items, 1)
            )

    def _union(self, nodes: Iterable[ast.AST | None]) -> Values:
        return Values().union(*map(self._value, nodes))

    def _value(self, node: ast.AST | None) -> Values:
        self.steps += 1
        if self.steps > _MAX_STEPS:
            raise Unknown("so much source")
        match node:
            case None:
                return {PLAIN}
            case ast.Constant(value):
                return {Constant(value)}
            case ast.Name(name):
                holders = self._holders(name)
                return set(holders[0].fields[name]) if holders else {Library(name)}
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
                return {Function(node, self.scope)}
            case ast.NamedExpr(target, value):
                self._bind(target, values := self._value(value))
                return values
            case ast.Yield(value) | ast.YieldFrom(value):
                scope, values = self._function_scope(), self._value(value)
                made = {self._once((scope, "yield"), lambda: Object("list"))}
                self._put(made, ANY, values if type(node) is ast.Yield else self._items(values))
                self._grow(scope.result, made)
                return self._get(made, ANY)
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
                return {PLAIN, *self._shape(self._value(value))}
            case ast.BinOp(ast.Constant(int(a) | float(a)), ast.Mult(), ast.Constant(int(b))):
                return {Constant(a * b)}
            case ast.BinOp(left, operator, right):
                return self._arithmetic(node, operator, self._value(left), self._value(right))
            case ast.Compare(left, operators, parts):
                sides = list(map(self._value, [left, *parts]))
                return {PLAIN}.union(*map(self._compare, operators, sides, sides[1:]))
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
        return self._taint(keys).union(*(self._get(values, it) for it in keys_of(keys)))

    def _comprehend(self, node: Any, loops: list[ast.comprehension], made: Values) -> None:
        if not loops and isinstance(node, ast.DictComp):
            self._store(made, self._value(node.key), self._value(node.value))
        elif not loops:
            self._put(made, ANY, self._value(node.elt))
        else:
            outer = self.scope, self.control
            scopes, control = self._iterate(loops[0], is_visible=False)
            for self.scope in scopes:  # noqa: B020
                self.control = outer[1] | control | self._shape(self._union(loops[0].ifs))
                self._comprehend(node, loops[1:], made)
            self.scope, self.control = outer

    def _between(self, starts: Values, ends: Values) -> list[tuple[Any, Any, float]]:
        """The pairs of readings that make an inexact timing, with the bound on it."""
        ones, others = ([it for it in side if isinstance(it, Reading)] for side in (starts, ends))
        pairs = [(a, b, self.longest.get((a.site, b.site), 0)) for a in ones for b in others]
        self.is_measured |= any(it[2] for it in pairs)
        return [it for it in pairs if it[2]]

    def _arithmetic(self, node: ast.AST, operator: ast.AST, left: Values, right: Values) -> Values:
        both, limit = left | right, least_of(right)
        readings = [{it for it in side if isinstance(it, Reading)} for side in (left, right)]
        if all(readings) and isinstance(operator, ast.Sub):
            found = {PLAIN, *self._timings(both - readings[0] - readings[1])}
            for start, end, seconds in self._between(right, left):
                found.add(Duration(seconds) if start.offset == end.offset == 0 else INEXACT)
            return found
        if left and left == readings[0] and isinstance(operator, ast.Add) and limit:
            return {Reading(it.site, limit if it.offset == 0 else None) for it in left}
        containers = {it for it in objects_in(both) if it.kind in ("list", "tuple", "dict")}
        found = {PLAIN, *self._timings(both - containers)}
        if set(objects_in(both)) - containers:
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
            limit = least_of(others)
            for start, end, seconds in self._between(ones, others):
                offsets = start.offset, end.offset
                if None in offsets or abs(start.offset - end.offset) <= seconds:
                    found.add(INEXACT)
            for it in ones:
                is_below = isinstance(it, Duration) and limit is not None
                if is_below and (it.longest < limit or others == {Constant(0)}):
                    continue
                found |= set() if isinstance(it, Reading) else self._timings({it})
        readings = {it for it in left | right if isinstance(it, Reading)}
        return self._taint(found | readings) if found else found

    def _attribute(self, node: ast.AST, values: Values, name: str) -> Values:
        if name == "__dict__":
            return values
        found = self._get(values, name)
        for owner in objects_in(values):
            if owner.kind in ("dict", "list", "opaque"):
                # It may be a method, or a view of the whole.
                found.add(view := self._new(node, "opaque", self._timings({owner})))
                self._grow(view.sources, {owner} if owner.kind != "opaque" else set())
            classes = ancestry(owner)
            found -= {it for it in found if owner.kind == "class" and isinstance(it, Function)}
            for it in Values().union(*(kind.fields.get(name, ()) for kind in classes)):
                if not isinstance(it, Function) or it.has("staticmethod"):
                    found.add(it)
                elif it.has("classmethod"):
                    found.add(Function(it.node, it.scope, classes[0]))
                elif it.has("property", "cached_property"):
                    found |= self._invoke(node, Function(it.node, it.scope, owner), [], {})
                else:
                    found.add(it if owner.kind == "class" else Function(it.node, it.scope, owner))
        return found

    def _methods(self, node: Any, values: Values, name: str, *given: Any) -> Values:
        instances = {it for it in objects_in(values) if it.kind in ("instance", "unusual")}
        methods = {it for it in self._attribute(node, instances, name) if isinstance(it, Function)}
        return self._apply(node, methods, *(given or ([], {})))

    @abstractmethod
    def _call(self, node: ast.Call, is_statement: bool = False) -> Values: ...

    @abstractmethod
    def _apply(
        self,
        node: Any,
        callees: Values,
        arguments: list[Values],
        keywords: Keywords,
        is_statement: bool = False,
    ) -> Values: ...

    @abstractmethod
    def _invoke(
        self, node: object, function: Function, arguments: list[Values], keywords: Keywords
    ) -> Values: ...


def _parse(path: str) -> ast.Module:
    with FileIO(path) as file:
        return ast.parse(file.read())
