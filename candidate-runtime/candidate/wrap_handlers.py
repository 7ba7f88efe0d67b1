"""Finds whether the program examines the exception that a callback is about to raise in it.

Only its class crosses, and no use of a string can be watched in general. So the handler's source is
read. It may print the exception, keep it, return it or raise it.
"""

from __future__ import annotations

import ast
from functools import lru_cache
from types import FrameType

import wrap_lacks

_CARRIERS = """str repr format print append add put set_exception write with_traceback debug info
    warn warning error exception critical log print_exception format_exception""".split()
_OF_THE_CLASS = ("type", "isinstance", "__class__", "__traceback__")
_WHOLES = ast.JoinedStr | ast.FormattedValue | ast.BinOp | ast.Tuple | ast.List | ast.Dict


def examines(error: Exception, frame: FrameType | None) -> bool:
    while frame is not None:
        if wrap_lacks.is_programs(frame) and frame.f_code.co_filename != "<string>":
            for start, end, caught, is_examined in _handlers(frame.f_code.co_filename):
                if start <= frame.f_lineno <= end and _catches(caught, error, frame):
                    return is_examined
        frame = frame.f_back
    return False


def _catches(caught: str, error: Exception, frame: FrameType) -> bool:
    try:
        return isinstance(error, eval(caught, frame.f_globals, frame.f_locals))
    except Exception:
        return False


@lru_cache
def _handlers(path: str) -> list[tuple[int, int, str, bool]]:
    """Innermost first: the lines that each covers, what it catches, and if it examines that."""
    with open(path, "rb") as file:
        tree = ast.parse(file.read())
    parents = {child: node for node in ast.walk(tree) for child in ast.iter_child_nodes(node)}
    found = []
    for node in reversed(list(ast.walk(tree))):
        for it in node.handlers if isinstance(node, ast.Try) else ():
            caught = ast.unparse(it.type) if it.type else "Exception"
            is_examined = bool(it.name and _is_examined(it.name, it, parents, set()))
            found.append((node.lineno, node.body[-1].end_lineno or 0, caught, is_examined))  # type: ignore[attr-defined]
    return found


def _is_examined(
    name: str, scope: ast.AST, parents: dict[ast.AST, ast.AST], seen: set[str]
) -> bool:
    seen.add(name)
    for node in ast.walk(scope):
        if not (isinstance(node, ast.Name) and node.id == name and isinstance(node.ctx, ast.Load)):
            continue
        while _carries(parents[node], node):
            node = parents[node]
        match parents[node]:
            case ast.Assign([ast.Name(other)]):
                while not isinstance(node, ast.FunctionDef | ast.Module):
                    node = parents[node]
                if other not in seen and _is_examined(other, node, parents, seen):
                    return True
            case ast.Call(ast.Name(asked)) | ast.Attribute(_, asked) if asked in _OF_THE_CLASS:
                pass
            case ast.Compare(_, [ast.Is() | ast.IsNot()]) | ast.If():
                pass
            case ast.Expr() | ast.Raise() | ast.Return() | ast.Assign():
                pass
            case _:
                return True
    return False


def _carries(parent: ast.AST, node: ast.AST) -> bool:
    match parent:
        case ast.Call(function) if function is not node:
            name = getattr(function, "attr", None) or getattr(function, "id", "")
            return name in _CARRIERS or name.endswith(("Error", "Exception"))
        case ast.Subscript(_, ast.Slice()) | ast.keyword():
            return True
    return isinstance(parent, _WHOLES)
