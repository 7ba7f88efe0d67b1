"""What a call does to the values of `wrap_flow`: of the evaluator's own code, or of a library."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from wrap_flow_syntax import Syntax
from wrap_flow_values import (
    ANY,
    PLAIN,
    SCORE,
    SIZE,
    Constant,
    Duration,
    Function,
    Keywords,
    Library,
    Object,
    Reading,
    Scope,
    Values,
    ancestry,
    field_names,
    functions_in,
    has_members,
    inherits,
    key_value,
    keys_of,
    name_of,
    objects_in,
)

_CLOCKS = """time perf_counter monotonic process_time thread_time clock_gettime now utcnow
    default_timer""".split()
_REPORTS = "print pprint debug info warning warn error exception critical log sleep".split()
_SAME = "float round abs copy deepcopy asdict _asdict vars total_seconds tqdm as_completed".split()
_SEQUENCES = "list tuple reversed iter sorted deque".split()
_USUAL_METHODS = "__init__ __post_init__ __enter__ __exit__ __call__ __repr__ __str__".split()
_RECORDS = {"dict": (), "SimpleNamespace": (), "EvaluationResult": ("metrics", "artifacts")}


class Calls(Syntax):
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
        name, owners = name_of(node.func), Values()
        if isinstance(node.func, ast.Attribute):
            owners = self._value(node.func.value)
            scopes = {it for it in owners if isinstance(it, Library) or has_members(it)}
            callees = self._attribute(node, scopes, name)
            owners = {it for it in owners if it not in scopes or inherits(it, name)}
        else:
            callees = self._value(node.func)
        if reading := self._reading(node, callees, name):
            return reading
        found = self._apply(node, callees, arguments, keywords, is_statement)
        return found | self._method(node, owners, name, arguments, keywords) if owners else found

    def _spread(self, values: Values, keywords: Keywords) -> None:
        dicts = {it for it in objects_in(values) if it.kind == "dict"}
        for key, held in (it for made in dicts for it in made.fields.items() if it[1]):
            keywords[key if isinstance(key, str) else None] |= held
        if values - dicts:
            keywords[None] |= self._get(values - dicts, ANY)

    def _reading(self, node: ast.Call, callees: Values, name: str) -> Values:
        file, end = self.scope.file, node.end_lineno or 0
        names = {name, *(it.name for it in callees if isinstance(it, Library))}
        is_own = any(isinstance(it, Function) for it in callees)
        is_clock = not is_own and any(it.removesuffix("_ns") in _CLOCKS for it in names)
        is_timer = not is_own and not names.isdisjoint(("timeit", "repeat", "autorange"))
        sites = self.sites & {(file, end, node.end_col_offset)}
        if is_clock or is_timer:
            sites |= self.sites & {(file, it, None) for it in range(node.lineno, end + 1)}
        if is_timer and sites:
            self.unseen -= sites
            self.is_measured = True
            for function in functions_in(
                self._union([*node.args, *(it.value for it in node.keywords)])
            ):
                self._invoke(node, function, [], {})
            bounds = (self.longest.get((it, it)) for it in sites)
            return {Duration(it) if it else PLAIN for it in bounds}
        if is_clock or (sites and not node.args and not is_own):
            self.unseen -= sites
            offset = 0 if is_clock and not any(it.endswith("_ns") for it in names) else None
            return {Reading(it, offset) for it in sites or [(file, end, node.end_col_offset)]}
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
            if isinstance(it, Function):
                found |= self._invoke(node, it, arguments, keywords)
            elif isinstance(it, Library):
                found |= self._library(node, it.name, arguments, keywords, is_statement)
            elif isinstance(it, Object) and it.kind == "class":
                found.add(self._construct(node, it, arguments, keywords))
            elif isinstance(it, Object) and it.kind == "instance":
                found |= self._methods(node, {it}, "__call__", arguments, keywords)
            else:
                held = functions_in(getattr(it, "sources", set()))
                found |= self._method(node, {it}, "", [*arguments, held], keywords)
        return found

    def _invoke(
        self, node: object, function: Function, arguments: list[Values], keywords: Keywords
    ) -> Values:
        definition, outer, signature = function.node, self.scope, function.node.args
        is_running = definition in self.running
        self.scope = scope = self.running.get(definition) or self._once(
            (node, outer, function),
            lambda: Scope(function.scope.file, function.scope, Object("module")),
        )
        arguments = [{function.owner}, *arguments] if function.owner else arguments
        names = [it.arg for it in (*signature.posonlyargs, *signature.args)]
        defaults = dict(zip(names[::-1], signature.defaults[::-1], strict=False))
        given, rest = dict(zip(names, arguments, strict=False)), keywords.get(None, set())
        if signature.vararg:
            extra = self._tuple(signature, arguments[len(names) :])
            self._grow(extra.fields[ANY], rest)
            self._assign(signature.vararg.arg, {extra}, is_local=True)
        for it, default in zip(signature.kwonlyargs, signature.kw_defaults, strict=True):
            names.append(it.arg)
            defaults |= {it.arg: default} if default else {}
        if signature.kwarg:
            extra = self._new(signature, "dict")
            for key in keywords.keys() - {*names}:
                self._put({extra}, key or ANY, keywords[key])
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
        return set(scope.result) or {Constant(None)}

    def _construct(
        self, node: object, kind: Object, arguments: list[Values], keywords: Keywords
    ) -> Object:
        classes = ancestry(kind)
        members = {str(name) for it in classes for name in it.fields}
        special = {it for it in members if it[:2] == "__" and it != "__slots__"} - {*_USUAL_METHODS}
        bases = {base for it in classes for base in it.sources} - {*classes}
        is_unusual = special or bases - {*map(Library, ("object", "NamedTuple", "ABC"))}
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
            self._grow(made.fields[ANY], self._timings(self._methods(node, {made}, name, [], held)))
        return made

    def _fill(
        self,
        made: Object,
        names: Iterable[str],
        arguments: list[Values],
        keywords: Keywords,
        is_tuple: bool = False,
    ) -> None:
        names = list(names)
        labels = [*names, *[None] * len(arguments)]
        for name, values in [*zip(labels, arguments, strict=False), *keywords.items()]:
            self._put({made}, name or ANY, values)
        for at, name in enumerate(names) if is_tuple else ():
            self._put({made}, at, made.fields[name])

    def _opaque(self, node: object, given: Values) -> Values:
        """Its result may hold anything that it is given, and it may call any function there."""
        made, items = self._new(node, "opaque"), self._get(set(objects_in(given)), ANY)
        for function in functions_in(given | items):
            values = (given | items | self._get(items, ANY)) - functions_in(given | items)
            given = given | self._invoke(node, function, [], {None: values})
        own = {it for it in objects_in(given) if it.kind in ("dict", "instance", "unusual")}
        own |= {it for it in objects_in(items) if it.kind != "opaque"}
        self._grow(made.sources, own | functions_in(given))
        self._grow(made.fields[ANY], self._timings(given))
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
            count = max((len(it.fields) for it in objects_in(packed)), default=0)
            if any(it.kind != "tuple" or ANY in it.fields for it in objects_in(packed)):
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
                    isinstance(it, Library) for it in keywords["file"]
                ):
                    self._write(keywords["file"], given)
                return {PLAIN}
            case _ if name in _SAME and first:
                return first | self._taint(given - first)
            case "len" | "bool" | "isinstance" | "hasattr" | "callable" | "type":
                return {PLAIN, *self._shape(first)}
            case _ if name in (*_SEQUENCES, "max", "min", "next") and None not in keywords:
                items = self._items(first) if len(arguments) < 2 else given | self._items(first)
                order = self._shape(first)
                if "key" in keywords:
                    order |= self._taint(self._apply(node, keywords["key"], [items], {}))
                elif name in ("sorted", "max", "min"):
                    order |= self._taint(set(objects_in(items)))
                if name in _SEQUENCES:
                    return {self._new(node, "list", items), *order}
                return items | order | keywords.get("default", set())
            case "zip" | "enumerate" if None not in keywords:
                parts = list(map(self._items, arguments))
                pair = self._tuple(node, parts if name == "zip" else [{PLAIN}, *parts])
                return {self._new(node, "list", {pair}), *self._shape(given)}
            case "dict" | "OrderedDict" | "defaultdict":
                made = self._new(node, "dict")
                self._fill(made, (), [], keywords)
                if name == "defaultdict":
                    made.kind = "opaque"
                    self._put({made}, ANY, self._apply((node, name), functions_in(first), [], {}))
                self._merge({made}, second if name == "defaultdict" else first)
                return {made}
            case _ if name in _RECORDS:
                self._fill(made := self._new(node, "instance"), _RECORDS[name], arguments, keywords)
                return {made}
            case "namedtuple" if names := field_names(node):
                made = self._new(node, "class")
                made.names, made.sources = names, {Library("NamedTuple")}
                return {made}
            case "Queue" | "SimpleQueue":
                return {self._new(node, "list")}
            case "super":
                running = [it.args.args for it in self.running if hasattr(it, "args")]
                return self._value(ast.Name(running[-1][0].arg)) if running[-1:] != [[]] else given
            case "getattr":
                names = [it for it in keys_of(second) if isinstance(it, str)]
                members = (self._attribute(node, first, it) for it in names)
                return self._index(first, second).union(third, *members)
            case "setattr":
                self._store(first, second, third)
                return {PLAIN}
            case "globals" | "locals" | "vars" | "eval" | "exec" if len(arguments) < 2:
                if name != "eval":
                    raise self._unknown(node)
                given |= {self._function_scope().variables, self.made[self.scope.file].variables}
            case "dump" | "dumps":
                # The metrics are a script's result, and not its own input.
                if any(SCORE in it.fields for it in objects_in(first)):
                    self._grow(self.score, self._get(first, SCORE))
                    if name == "dump":
                        return {PLAIN}
                elif self.keys != (SCORE,):
                    self._grow(self.score, self._timings(self._get(first, SCORE)))
                if name == "dump":
                    self._write(second, given)
                    return {PLAIN}
            case "run" | "check_output" | "Popen" if Library("__file__") in self._items(first):
                raise self._unknown(node)
            case "save_json_results":
                # ShinkaEvolve's, which takes the metrics and the verdict.
                metrics = second | keywords.get("metrics", set())
                self._grow(self.score, self._get(metrics, SCORE) | third)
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
        self._put(set(objects_in(files)), ANY, self._timings(values))

    def _method(
        self, node: Any, owners: Values, name: str, arguments: list[Values], keywords: Keywords
    ) -> Values:
        """A method that is not the evaluator's own."""
        given, objects = Values().union(*arguments, *keywords.values()), set(objects_in(owners))
        first, second, *_ = *arguments, Values(), Values()
        if (found := self._hand_over(node, name, arguments, keywords)) is not None:
            return found
        match name:
            case "append" | "add" | "put" | "appendleft" | "insert":
                self._put(owners, ANY, given)
                return self._opaque(node, given | owners)
            case "extend" | "update":
                self._merge(owners, first)
                for it in objects:
                    self._fill(it, (), [], keywords)
                return {PLAIN}
            case "get" | "pop" | "setdefault" | "result" | "get_nowait":
                if name == "setdefault":
                    self._store(owners, first, second)
                elif name == "pop":
                    self._put(owners, SIZE, self._taint(first))
                return self._index(owners, first) | second
            case "keys":
                return {self._new(node, "list", self._items(owners))}
            case "values":
                return {self._new(node, "list", self._get(owners, ANY))}
            case "items":
                keys = {key for it in objects for key in it.fields if key is not SIZE}
                keys |= {ANY} if any(getattr(it, "kind", "") != "dict" for it in owners) else set()
                pairs = {
                    self._tuple((node, key), [{key_value(key)}, self._get(owners, key)], "entry")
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
            given |= self._apply(node, key, [items], {}) if key else set(objects_in(items))
        if (changes := self._timings(given)) or self.control:
            self._put(objects, ANY, changes)
        return self._opaque(node, given | owners)
