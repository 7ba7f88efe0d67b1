"""Decides what a name means that a test uses and does not define.

Tests are written to run below the solution, in its module, so they lean on its imports. But a
helper or an expected value that came from the sample could make any result pass.
"""

from __future__ import annotations

import ast
import builtins
import keyword
import re
import sys
from collections.abc import Iterator
from importlib import import_module
from types import ModuleType
from typing import Any

from grade_link import ProblemError
from grade_remote import Sample
from grade_usage import parse, reports_failure

_CALLED = re.compile(r"(?<![\w.])([^\W\d]\w*)\s*\(")
_CATCHES = r"(?:except[\w ,(]*|[Rr]aises\w*\()\b"
_ASSERTS = re.compile(r"(?i)assert|check|expect|verify|test|equal")
# No problem asks for these.
_LIBRARY_NAMES = {
    **dict.fromkeys(["Counter", "OrderedDict", "defaultdict", "deque"], "collections"),
    **{"isclose": "math", "deepcopy": "copy", "Fraction": "fractions", "Decimal": "decimal"},
}
# A problem may ask for one of their names, such as `gcd`.
_LIBRARIES = (
    "math collections itertools functools typing heapq bisect copy string datetime statistics"
).split()
_PACKAGES = {
    **{it: it for it in "numpy pandas scipy sympy networkx torch pytest".split()},
    **{"np": "numpy", "pd": "pandas", "nx": "networkx"},
}


def described(problem: dict[str, Any]) -> str:
    """All that it says about the code that it wants."""
    return _fields(problem, "prompt", "text", "description", "code", "canonical_solution")


def told(problem: dict[str, Any]) -> str:
    """What it shows to the author of a sample."""
    return _fields(problem, "prompt", "text", "description")


class Names(dict[str, Any]):
    """The builtins of a test, which may use the `problem`'s entry points and more."""

    def __init__(self, sample: Sample, problem: dict[str, Any]) -> None:
        super().__init__(vars(builtins))
        self._sample, self._problem, self._text = sample, problem, sample.text
        self._is_open = not _fields(problem, "entry_point", "code")
        self._taken: set[str] = set()
        if re.search(r"\b(from|import) solution\b", self._text):
            sys.modules["solution"] = self._module()

    def _module(self) -> ModuleType:
        """What a test imports from the sample by name, it asks for."""

        def get(_: object, name: str) -> Any:
            if name.startswith("__"):
                raise AttributeError(name)
            return self._take(name, re.search(rf"\b{name}\s*\(", self._text))

        def refuse(_: object, name: str, value: object) -> None:
            raise ProblemError(f"its test sets `solution.{name}`, which cannot reach the program")

        kind = type("module", (ModuleType,), {"__getattr__": get, "__setattr__": refuse})
        return kind("solution")  # type: ignore[no-any-return]

    def __missing__(self, name: str) -> Any:
        if name in _LIBRARY_NAMES:
            return getattr(import_module(_LIBRARY_NAMES[name]), name)
        is_called = re.search(rf"(?<![\w.]){name}\s*\(", self._text)
        if not is_called and (name in sys.stdlib_module_names or name in _PACKAGES):
            return import_module(_PACKAGES.get(name, name))
        if not self._is_asked_for(name):
            if module := _library_of(name):
                return getattr(module, name)
            if self._sample.calls and reports_failure(self._text, name):
                raise NameError(f"name {name!r} is not defined")
            raise _unknown(name)
        # Most tests take one name from the sample, which is then what they test.
        if self._is_open and len(self._taken) == 1 and name not in self._taken:
            self._refuse_judges()
        self._taken.add(name)
        return self._take(name, is_called)

    def _take(self, name: str, is_called: object) -> Any:
        if is_called and not re.search(rf"{_CATCHES}{name}\b(?!\s*\()", self._text):
            return self._sample.named(name)
        return self._sample.use(name, "itself")

    def _is_asked_for(self, name: str) -> bool:
        if self._is_open:
            return self._stands_alone(name) or not _library_of(name)
        # An object of the test's own could not be passed to the sample, so its classes are used.
        if re.search(rf"\bclass {name}\b", _fields(self._problem, "code", "canonical_solution")):
            return True
        return self._is_shown(name) and not _library_of(name)

    def _is_shown(self, name: str) -> bool:
        as_code = rf"`{name}\b|(?<![\w.]){name}\(|\bclass {name}\b|>>>.*(?<![\w.]){name}\b"
        return bool(re.search(as_code, told(self._problem)))

    def _refuse_judges(self) -> None:
        """A name that only ever judges another's result is a helper that the test has forgotten."""
        nodes = list(ast.walk(parse(self._text)))
        reads = [it for it in nodes if isinstance(it, ast.Name) and isinstance(it.ctx, ast.Load)]
        known = {*self, *sys.stdlib_module_names, *_PACKAGES, *_LIBRARY_NAMES, *_bound(nodes)}
        theirs = {it for it in {it.id for it in reads} - known if self._is_asked_for(it)}
        judging = set(_judging(nodes, theirs))
        others = {it.id for it in reads if it not in judging}
        # In `f(x) == EXPECTED`, the last is the likelier.
        for it in sorted(judging, key=lambda it: (it.lineno, it.col_offset), reverse=True):
            if it.id not in others and not self._is_shown(it.id):
                raise _unknown(it.id)

    def _stands_alone(self, name: str) -> bool:
        """Whether some line of the tests uses it, and calls nothing else that could be tested."""

        def may_be_tested(other: str) -> bool:
            if other == name or other in self or keyword.iskeyword(other):
                return False
            defined = rf"\b(def|class|import\b.*)\s{other}\b|\b{other}\s*=[^=]"
            return not re.search(defined, self._text) and not _library_of(other)

        lines = re.findall(rf"^.*(?<![\w.]){name}\b.*$", self._text, re.MULTILINE)
        return not all(any(map(may_be_tested, _CALLED.findall(line))) for line in lines)


def _bound(nodes: list[ast.AST]) -> Iterator[str]:
    for node in nodes:
        match node:
            case ast.Name(name, ast.Store()) | ast.arg(name) | ast.alias(name, None):
                yield name.partition(".")[0]
            case ast.alias(_, str(name)) | ast.ExceptHandler(name=str(name)):
                yield name
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
                yield name


def _judging(nodes: list[ast.AST], theirs: set[str]) -> Iterator[ast.Name]:
    """Where one of `theirs` is what another's result is compared with, or says that it is right."""
    sources = {name: {name} for name in theirs}

    def used(node: ast.AST) -> set[str]:
        names = (it.id for it in ast.walk(node) if isinstance(it, ast.Name))
        return set[str]().union(*(sources.get(it, ()) for it in names))

    for node in nodes:
        if isinstance(node, ast.Assign):
            for name in _bound([it for target in node.targets for it in ast.walk(target)]):
                sources[name] = sources.get(name, set()) | used(node.value)
    for node in nodes:
        match node:
            case ast.Compare(left, _, [right]) | ast.Call(
                ast.Attribute(attr="assertEqual" | "assertAlmostEqual" | "isclose"), [left, right]
            ) if used(left) and used(right):
                for one, other in [(left, right), (right, left)]:
                    # An object of a class that is tested elsewhere is a fair thing to expect.
                    if not all(it.istitle() or it in used(one) for it in used(other)):
                        names = (it for it in ast.walk(one) if isinstance(it, ast.Name))
                        yield from (it for it in names if it.id in theirs - used(other))
            case (
                ast.Assert(ast.Call(ast.Name() as judge) as call)
                | ast.Assert(
                    ast.Compare(ast.Call(ast.Name() as judge) as call, _, [ast.Constant(True)])
                )
                | ast.Expr(
                    ast.Call(
                        ast.Attribute(attr="assertTrue"), [ast.Call(ast.Name() as judge) as call]
                    )
                )
            ) if judge.id in theirs and used(call) - {judge.id}:
                yield judge
            case ast.Expr(ast.Call(ast.Name() as judge) as call) if judge.id in theirs:
                if _ASSERTS.search(judge.id) and used(call) - {judge.id}:
                    yield judge


def _unknown(name: str) -> ProblemError:
    return ProblemError(
        f"its test uses `{name}`, which a sample could define so as to pass; define it in the "
        "test, or show it in the prompt if samples are to define it"
    )


def _fields(problem: dict[str, Any], *keys: str) -> str:
    return "\n".join(it for it in map(problem.get, keys) if isinstance(it, str))


def _library_of(name: str) -> object:
    for module in map(import_module, _LIBRARIES):
        if name in getattr(module, "__all__", vars(module)):
            return module
    return None
