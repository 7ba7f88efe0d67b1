"""Reads from a test's text whether the state of a generator would give away what the test draws."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

from grade_usage import FILE, parse, stack

# With the module of its generator, each dotted name that seeds it or draws from it.
_USES = {
    "random": re.compile(r"random\.(?!Random|SystemRandom)\w+"),
    "numpy.random": re.compile(
        r"numpy\.random\.(?![A-Z]|default_rng)\w+|(?!random\.).*\.(rvs|sample)"
        r"|(sklearn|scipy\.sparse)\..*(make_|rand|split|shuffle)\w*"
    ),
    "torch": re.compile(r"torch\.(.*seed|rand\w*|normal|multinomial|bernoulli|nn\.[A-Z]\w*)"),
}
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)


class _Use(NamedTuple):
    line: int
    is_seed: bool
    # The function that has it, or the module.
    scope: Any


def draws(module: str, text: str, prompt: str, supplied: frozenset[str]) -> bool:
    """Whether the test has a draw anywhere."""
    found = _uses(module, text, prompt, supplied)
    return found is None or not all(it.is_seed for it in found[0])


def may_share(module: str, text: str, prompt: str, supplied: frozenset[str]) -> bool:
    """Whether the test draws nothing between its last seed and its next, around this call."""
    if (found := _uses(module, text, prompt, supplied)) is None:
        return False
    uses, unseeded = found
    lines = [it.f_lineno for it in stack() if it.f_code.co_filename == FILE]
    # Such a function draws where it is called, and not where it stands.
    uses = [it for it in uses if it.scope not in unseeded or _spans(it.scope, lines)]
    if unseeded and lines:
        # One of them may have run since any seed but the caller's own.
        last = [it for it in uses if it.line < lines[0]][-1:]
        caller = [parse(text), *_around(text, lines[0], _FUNCTIONS)][-1]
        if not any(it.scope is caller for it in last):
            return False
    for line in lines:
        near = [it for it in uses if it.line < line][-1:] + [it for it in uses if it.line == line]
        near += [it for it in uses if it.line > line][:1]
        for loop in _around(text, line, (ast.For, ast.While)):
            # The end of one turn comes before the start of the next.
            inside = [it for it in uses if _spans(loop, [it.line])]
            near += inside[-1:] if inside and inside[0].line > line else []
        if not all(it.is_seed for it in near):
            return False
    return True


def _spans(node: Any, lines: list[int]) -> bool:
    return any(node.lineno <= it <= node.end_lineno for it in lines)


@cache
def _around(text: str, line: int, kinds: tuple[type, ...]) -> list[ast.AST]:
    """Outermost first."""
    return [it for it in ast.walk(parse(text)) if isinstance(it, kinds) and _spans(it, [line])]


@cache
def _uses(
    module: str, text: str, prompt: str, supplied: frozenset[str]
) -> tuple[list[_Use], set[Any]] | None:
    """The test's uses, and the functions that draw without seeding. None if it cannot tell.

    A function that the sample has `supplied` replaces the prompt's.
    """
    try:
        helpers = parse(prompt)
    except (SyntaxError, ValueError):
        helpers = parse("")
    names = {"np": "numpy"}
    for node in (*ast.walk(helpers), *ast.walk(parse(text))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            owner = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            names |= {it.asname or it.name: owner + it.name for it in node.names}
            if names.pop("*", None) == f"{module}.*":
                return None

    # The names of those functions, and of their classes. To mention one counts as a draw.
    drawers: set[str] = set()

    def walk(node: ast.AST, scope: ast.AST) -> Iterator[_Use]:
        if isinstance(node, ast.Name | ast.Attribute):
            first, dot, rest = ast.unparse(node).partition(".")
            if _USES[module].fullmatch(name := names.get(first, first) + dot + rest):
                yield _Use(node.lineno, name.endswith("seed"), scope)
            elif name.rpartition(".")[2] in drawers:
                yield _Use(node.lineno, False, scope)
        for it in ast.iter_child_nodes(node):
            yield from walk(it, node if isinstance(node, _FUNCTIONS) else scope)

    tree = parse(text)
    nodes = [*ast.walk(helpers), *ast.walk(tree)]
    while True:
        uses = sorted(walk(tree, tree), key=lambda it: it.line)
        starts = {it.scope: it.is_seed for it in reversed(uses) if it.scope is not tree}
        unseeded = {scope for scope, is_seed in starts.items() if not is_seed}
        unseeded |= {it.scope for it in walk(helpers, helpers) if not it.is_seed}
        if any(isinstance(it, ast.Lambda) for it in unseeded):
            return None
        classes = (it for it in nodes if isinstance(it, ast.ClassDef) and unseeded & {*it.body})
        found = {it.name for it in (*unseeded, *classes) if it is not helpers} - supplied
        if found <= drawers:
            return uses, unseeded
        drawers |= found
