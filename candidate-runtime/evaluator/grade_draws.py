"""Reads from a test's text whether the state of a generator would give away what the test draws."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from functools import cache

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
_REPEATED = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.For, ast.While)


def may_share(module: str, text: str, prompt: str) -> bool:
    """Whether the test draws nothing between its last seed and its next, around this call."""
    if (uses := _uses(module, text, prompt)) is None:
        return False
    for line in (it.f_lineno for it in stack() if it.f_code.co_filename == FILE):
        before = [is_seed for at, is_seed in uses if at < line][-1:]
        after = [is_seed for at, is_seed in uses if at > line][:1]
        if not all([*before, *(is_seed for at, is_seed in uses if at == line), *after]):
            return False
    return True


@cache
def _uses(module: str, text: str, prompt: str) -> list[tuple[int, bool]] | None:
    """The line of each, and whether it seeds. None if the order of the text is not their order."""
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

    def walk(node: ast.AST, scope: ast.AST) -> Iterator[tuple[int, bool, ast.AST]]:
        if isinstance(node, ast.Name | ast.Attribute):
            first, dot, rest = ast.unparse(node).partition(".")
            if _USES[module].fullmatch(name := names.get(first, first) + dot + rest):
                yield node.lineno, name.endswith("seed"), scope
        for it in ast.iter_child_nodes(node):
            yield from walk(it, node if isinstance(node, _REPEATED) else scope)

    if not all(is_seed for _, is_seed, _ in walk(helpers, helpers)):
        return None
    uses, seeded = sorted(walk(parse(text), helpers), key=lambda it: it[0]), set()
    for _, is_seed, scope in uses:
        if not is_seed and scope not in seeded:
            return None
        seeded.add(scope)
    return [it[:2] for it in uses]
