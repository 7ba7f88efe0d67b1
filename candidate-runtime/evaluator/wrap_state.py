"""Tells the program what the evaluator has set in its interpreter. `wrap_settings` applies it.

Of a variable or a replaced built-in, only the name crosses, and the program's use of it is a stop.
"""

from __future__ import annotations

import builtins
import os
import re
import sys
from _thread import _local  # type: ignore[attr-defined,unused-ignore]
from io import FileIO

import wrap_notes as notes
from wrap_codec import PROGRAM_NAMES

TYPE_CHECKING = False  # Importing `typing` would cost every run milliseconds.
if TYPE_CHECKING:
    from typing import Any

_DEFAULTS: dict[str, object] = {
    "recursion": 1000,
    "decimal": [
        28, "ROUND_HALF_EVEN", -999999, 999999, ["DivisionByZero", "InvalidOperation", "Overflow"]
    ],
    "numpy": {"divide": "warn", "over": "warn", "under": "ignore", "invalid": "warn"},
    "variables": [], "built_ins": [], "banned": [], "warnings": [],
}  # fmt: skip
_PER_THREAD = ("decimal", "numpy")
# `wrap_streams` carries the first two.
_IGNORED = ("input", "print", "_")

_built_ins: dict[str, object] = {}
_variables: dict[bytes, bytes] = {}


def install() -> None:
    """Call it after our own changes to the built-ins."""
    _built_ins.update(vars(builtins))
    _variables.update(os.environb)


class State:
    def __init__(self) -> None:
        self.given, self.here = dict(_DEFAULTS), _local()
        self.sought: set[str] | None = None

    def changes(self) -> dict[str, object]:
        changes: dict[str, object] = {}
        if self.sought is None:
            self.sought = _sought_modules()
            changes["reports"] = ["made", *(["imported"] if self.sought else [])]
        for name, value in _current().items():
            given = vars(self.here) if name in _PER_THREAD else self.given
            if value != given.get(name, _DEFAULTS[name]):
                given[name] = changes[name] = value
        return changes

    def check(self, reply: dict[str, Any]) -> None:
        """The program's words only pick among the evaluator's own."""
        for name in reply.get("imported", ()):
            if name in (self.sought or ()) and name not in sys.modules:
                why = f"the evaluator looks for {name} in sys.modules, and the program imported it"
                notes.fail("stop", f"{why} in the other jail; check its source instead")
        match reply.get("lacked"):
            case ["variable", str(name)] if os.fsencode(name) in os.environb:
                why = f"the program reads the variable {name}, which the evaluator has set"
                notes.fail("stop", f"{why} and which does not cross; pass it as an argument")
            case ["built_in", str(name)] if name in _built_ins:
                why = f"the program uses the built-in {name}, which the evaluator has replaced"
                notes.fail("stop", f"{why} in its own jail only. {notes.ONE_JAIL}")


def _current() -> dict[str, object]:
    state: dict[str, object] = {"recursion": sys.getrecursionlimit()}
    state["variables"], state["built_ins"], state["banned"] = [], [], []
    if (variables := os.environb._data) != _variables:  # type: ignore[attr-defined]
        state["variables"] = [
            os.fsdecode(k) for k, v in variables.items() if _variables.get(k) != v
        ]
    if (now := vars(builtins)) != _built_ins:
        changed = [name for name, it in _built_ins.items() if now.get(name, now) is not it]
        state["built_ins"] = [name for name in changed if name not in _IGNORED]
        if types := [it for it in changed if isinstance(_built_ins[it], type)]:
            why = f"the evaluator has replaced the built-in {types[0]} in its own jail only"
            notes.fail("stop", f"{why}. {notes.ONE_JAIL}")
    if None in sys.modules.values():
        state["banned"] = [name for name, it in list(sys.modules.items()) if it is None]
    filters = getattr(sys.modules.get("warnings"), "filters", ())
    is_strict = any(it[0] == "error" for it in filters)
    state["warnings"] = [_filter(*it) for it in filters] if is_strict else []
    if getcontext := getattr(sys.modules.get("decimal"), "getcontext", None):
        it = getcontext()
        traps = [signal.__name__ for signal, is_on in it.traps.items() if is_on]
        traps.sort()
        state["decimal"] = [it.prec, it.rounding, it.Emin, it.Emax, traps]
    if geterr := getattr(sys.modules.get("numpy"), "geterr", None):
        state["numpy"] = geterr()
    return state


def _filter(action: str, message: Any, category: type, module: Any, line: int) -> list[object]:
    message, module = (getattr(it, "pattern", it) or "" for it in (message, module))
    return [action, message, category.__module__, category.__name__, module, line]


def _sought_modules() -> set[str]:
    """The names that the evaluator's file may test for with `in sys.modules`."""
    with FileIO(notes.SETTINGS["evaluator"]) as file:
        text = file.read()
    if not re.search(rb"\bin\s+sys\.modules\b", text):
        return set()
    import ast

    nodes, named = list(ast.walk(ast.parse(text))), list[ast.expr]()
    for node in nodes:
        if isinstance(node, ast.Compare) and ast.unparse(node.comparators[-1]) == "sys.modules":
            named.append(node.left)
    if any(not isinstance(it, ast.Constant) for it in named):
        displays = [it for it in nodes if isinstance(it, ast.List | ast.Tuple | ast.Set)]
        named += [item for it in displays for item in it.elts]
    return {str(it.value) for it in named if isinstance(it, ast.Constant)} - {*PROGRAM_NAMES}
