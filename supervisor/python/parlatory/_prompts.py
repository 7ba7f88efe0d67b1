"""Finds a problem's own code in a prompt that may be prose, or a list of messages."""

from __future__ import annotations

import ast
import builtins
import functools
import re
import textwrap
from collections.abc import Iterable, Iterator, Mapping

_KEYWORD = r"(?:async )?def \w+ ?\(|class \w+[:(]|from [\w.]+ import |import \w"
_STATEMENT = re.compile(rf"([ \t]*)(?:{_KEYWORD}|@\w|\w+(?:: [^=]+)? ?= ?\S)")
# Code may start on the line of the sentence that announces it.
_SENTENCE = re.compile(rf"^\w[^\n#]*?(?:[:.?] |```\w* )(?={_KEYWORD})", re.MULTILINE)
# So many lines at a statement's own margin may continue it, as those of a docstring can.
_MAX_CONTINUED = 200


def text_of(value: object) -> str:
    """Of a text, a message, or a list of messages or of their parts."""
    if isinstance(value, Mapping):
        return text_of(value.get("content") or value.get("text"))
    if isinstance(value, list | tuple):
        return "\n".join(map(text_of, value))
    return value if isinstance(value, str) else ""


@functools.lru_cache(maxsize=256)
def code_of(text: str, entry: str) -> str:
    """Its imports, constants and helpers, and last the start of the function that it asks for."""
    if _parse(text) is not None:
        return text
    parts, asked, known = [], "", set(vars(builtins)) - {"input", "open"}
    for code, node in _statements(_SENTENCE.sub("", text.replace("\r\n", "\n"))):
        if isinstance(node, ast.FunctionDef) and node.name == entry:
            asked = max(asked, code, key=len)
            continue
        names = [it for it in ast.walk(node) if isinstance(it, ast.Name)]
        bound = {it.id for it in names if isinstance(it.ctx, ast.Store)}
        if isinstance(node, ast.Import | ast.ImportFrom):
            known |= {(it.asname or it.name).partition(".")[0] for it in node.names}
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            known.add(node.name)
        elif bound and {it.id for it in names} <= known | bound:
            known |= bound
        else:
            continue  # It is an example, or a formula in prose.
        parts.append(code)
    return "".join([*parts, asked])


def _statements(text: str) -> Iterator[tuple[str, ast.stmt]]:
    lines, start = text.replace("```", "\n```").split("\n"), 0
    while start < len(lines):
        following = start + 1
        if found := _STATEMENT.match(lines[start]):
            for _, end in zip(range(_MAX_CONTINUED), _ends(lines, start, found[1]), strict=False):
                code = textwrap.dedent("\n".join(lines[start:end])).rstrip() + "\n"
                # The function that is asked for may have no body yet.
                if tree := _parse(code) or _parse(code + " pass"):
                    yield code, tree.body[0]
                    following = end
                    break
        start = following


def _ends(lines: list[str], start: int, margin: str) -> Iterable[int]:
    for at in range(start + 1, len(lines)):
        if lines[at].strip() and not lines[at].startswith((margin + " ", margin + "\t", "#")):
            yield at
    yield len(lines)


def _parse(code: str) -> ast.Module | None:
    try:
        return ast.parse(code)
    except (SyntaxError, ValueError):
        return None
