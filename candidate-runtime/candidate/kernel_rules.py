"""Kernaut's rules for a bundle's source, checked on its syntax tree without running it.

The rules keep honest kernels pure. They are no sandbox, and no score depends on them.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

BANNED_CALLS = frozenset(
    "__import__ breakpoint compile dir delattr eval exec getattr globals id input locals open "
    "setattr type vars".split()
)
_STATEFUL_ATTRIBUTES = frozenset(
    "random set_string_function setbufsize seterr seterrcall set_printoptions".split()
)


def is_allowed_module(name: str) -> bool:
    return name.partition(".")[0] in ("math", "numpy")


def violations(source: str, function: str, argument: str | None, certified: bool) -> list[str]:
    """Each broken rule with its line, in the order of the source."""
    try:
        module = ast.parse(source)
    except SyntaxError as error:
        return [f"line {error.lineno or 1}: syntax error: {error.msg}"]
    except (ValueError, RecursionError, MemoryError) as error:
        return [f"the source cannot be parsed: {error or type(error).__name__}"]

    arguments = [argument, "parameters"] if argument else ["parameters"]
    found = set(_entry_rules(module, function, arguments))
    if certified:
        found.update(_top_level_rules(module))
    for node in ast.walk(module):
        broken = [*_common_rules(node), *(_purity_rules(node) if certified else ())]
        found.update((getattr(node, "lineno", 0), rule) for rule in broken)
    return [f"line {line}: {rule}" if line else rule for line, rule in sorted(found)]


def _entry_rules(module: ast.Module, name: str, expected: list[str]) -> Iterator[tuple[int, str]]:
    signature = f"def {name}({', '.join(expected)})"
    for node in module.body:
        if isinstance(node, ast.FunctionDef) and node.name == name:
            given = node.args
            names = [argument.arg for argument in given.posonlyargs + given.args]
            extras = given.defaults or given.kwonlyargs or given.vararg or given.kwarg
            if names != expected or extras:
                yield node.lineno, f"the signature must be exactly `{signature}`"
            return
    yield 0, f"the contract needs `{signature}` at the top level"


def _top_level_rules(module: ast.Module) -> Iterator[tuple[int, str]]:
    for node in module.body:
        if not isinstance(node, ast.Import | ast.ImportFrom | ast.FunctionDef):
            is_text = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
            fix = "make the docstring a # comment" if is_text else "move this into a function"
            yield node.lineno, f"only imports and defs may be at the top level; {fix}"


def _modules(node: ast.AST) -> list[str]:
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    if isinstance(node, ast.ImportFrom):
        return ["." * node.level + (node.module or "")]
    return []


def _common_rules(node: ast.AST) -> Iterator[str]:
    for name in _modules(node):
        if not is_allowed_module(name):
            yield f"only math and numpy may be imported, not {name}"
    match node:
        case ast.Call(func=ast.Name(id=name)) if name in BANNED_CALLS:
            yield f"{name}() may not be called"


def _purity_rules(node: ast.AST) -> Iterator[str]:
    match node:
        case ast.Import(names=names) | ast.ImportFrom(names=names):
            paths = _modules(node) + [alias.name for alias in names]
            if any("random" in path.split(".") for path in paths):
                yield "random may not be imported; put drawn numbers in the parameters"
        case ast.Global() | ast.Nonlocal():
            yield "global and nonlocal are not allowed; pass the value as an argument"
        case ast.ClassDef() | ast.AsyncFunctionDef():
            yield "class and async def are not allowed; use plain functions"
        case ast.FunctionDef() if node.decorator_list or node.args.defaults or node.args.kwonlyargs:
            yield "a def may have no decorator, default or keyword-only argument"
        case ast.Attribute(attr=name) if name in _STATEFUL_ATTRIBUTES:
            yield f"the attribute {name} is not allowed, since it has state"
        case ast.Attribute(attr=name) if name.startswith("__"):
            yield f"the attribute {name} is not allowed, since it starts with two underscores"
    if any(isinstance(target, ast.Attribute) for target in _targets(node)):
        yield "an attribute may not be assigned to"


def _targets(node: ast.AST) -> list[ast.expr]:
    if isinstance(node, ast.Assign):
        return node.targets
    return [node.target] if isinstance(node, ast.AnnAssign | ast.AugAssign) else []
