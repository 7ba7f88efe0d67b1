"""Decides whose failure an evaluator's uncaught exception is. The proxy runs this at exit."""

from __future__ import annotations

import ast
import dis
import linecache
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from types import TracebackType

# What a value of the wrong type, size or keys raises where it is used.
_SHAPE_ERRORS = (TypeError, LookupError, AttributeError, ValueError)
_LIBRARY = re.compile(r"^<|^/(broker|helper)-code/|/lib(64)?/python3|/(site|dist)-packages/")
_MAX_PARTS = 100_000


def is_candidates(error: BaseException, replies: list[object], calls: set[tuple[str, int]]) -> bool:
    """`replies` has the last reply, if any, and `calls` each file and line that asked for one."""
    if _is_fault(error):
        return True
    steps = list(_steps(error.__traceback__))
    own = [step for step in steps if not _LIBRARY.search(step.tb_frame.f_code.co_filename)]
    if not own:
        return False
    step = own[-1]
    operation = dis.opname[step.tb_frame.f_code.co_code[step.tb_lasti]]
    if operation == "RAISE_VARARGS" and _is_fault(error.__context__):
        return True
    return isinstance(error, _SHAPE_ERRORS) and _uses_reply(step, replies, calls)


def _is_fault(error: BaseException | None) -> bool:
    seen = set()
    while error is not None and id(error) not in seen:
        if getattr(error, "is_candidate_fault", False):
            return True
        seen.add(id(error))
        error = error.__cause__
    return False


def _steps(step: TracebackType | None) -> Iterator[TracebackType]:
    while step is not None:
        yield step
        step = step.tb_next


def _uses_reply(step: TracebackType, replies: list[object], calls: set[tuple[str, int]]) -> bool:
    path = step.tb_frame.f_code.co_filename
    module = ast.parse("".join(linecache.getlines(path)))
    around = [
        node
        for node in ast.walk(module)
        if isinstance(node, ast.stmt) and node.lineno <= step.tb_lineno <= (node.end_lineno or 0)
    ]
    scope = [module, *(node for node in around if isinstance(node, ast.FunctionDef))][-1]
    tainted = _TaintedNames(
        {line for file, line in calls if file == path}, _reply_variables(step, replies)
    )
    tainted.propagate(scope)
    return tainted.is_in(_failed(step, around[-1]))


def _failed(step: TracebackType, statement: ast.stmt) -> list[ast.AST]:
    """The expression that raised. Before Python 3.11, or in unpacking, all of its statement's."""
    expressions = [it for it in ast.iter_child_nodes(statement) if not isinstance(it, ast.stmt)]
    positions: Iterable[object] = getattr(step.tb_frame.f_code, "co_positions", list)()
    for position in islice(positions, step.tb_lasti // 2, step.tb_lasti // 2 + 1):
        for node in (node for it in expressions for node in ast.walk(it)):
            if isinstance(node, ast.Subscript | ast.Attribute | ast.Call | ast.BinOp | ast.Compare):
                if (node.lineno, node.end_lineno, node.col_offset, node.end_col_offset) == position:
                    return [node]
    return expressions


def _reply_variables(step: TracebackType, replies: list[object]) -> set[str]:
    """The variables that hold the last reply or a list or dict in it, however they came by it."""
    parts = list(replies)
    for part in parts:
        if isinstance(part, list | dict) and len(parts) < _MAX_PARTS:
            parts.extend(part.values() if isinstance(part, dict) else part)
    containers = {id(part) for part in parts if isinstance(part, list | dict)}
    frame = step.tb_frame
    # Python has one object for each small value, so being that object proves little.
    parameters = frame.f_code.co_varnames[: frame.f_code.co_argcount]
    return {
        name
        for name, value in {**frame.f_globals, **frame.f_locals}.items()
        if id(value) in containers or (name in parameters and any(value is it for it in replies))
    }


class _TaintedNames:
    """The names whose values come from a reply, by the text of one function."""

    def __init__(self, call_lines: set[int], names: set[str]) -> None:
        self.call_lines, self.names = call_lines, names

    def is_in(self, expressions: Iterable[ast.AST]) -> bool:
        return any(self._is(node) for it in expressions for node in ast.walk(it))

    def _is(self, node: ast.AST) -> bool:
        if isinstance(node, ast.Call):
            return not self.call_lines.isdisjoint([node.lineno, node.func.end_lineno])
        return isinstance(node, ast.Name | ast.Attribute) and ast.unparse(node) in self.names

    def propagate(self, scope: ast.AST) -> None:
        flows = [flow for node in ast.walk(scope) for flow in _assignments(node)]
        count = -1
        while count < len(self.names):
            count = len(self.names)
            for target, sources in flows:
                if self.is_in(sources):
                    self.names.update(_names(target))


def _assignments(node: ast.AST) -> list[tuple[ast.expr, list[ast.expr]]]:
    """What `node` stores into, each with what it stores."""
    match node:
        case ast.Assign():
            return [(target, [node.value]) for target in node.targets]
        case ast.AnnAssign() | ast.NamedExpr() if node.value is not None:
            return [(node.target, [node.value])]
        case ast.For() | ast.comprehension():
            return [(node.target, [node.iter])]
        case ast.Call(func=ast.Attribute(attr="append" | "extend", value=target)):
            return [(target, node.args)]
    return []


def _names(target: ast.expr) -> list[str]:
    match target:
        case ast.Tuple() | ast.List():
            return [name for it in target.elts for name in _names(it)]
        case ast.Subscript() | ast.Starred():
            return _names(target.value)
    return [ast.unparse(target)]
