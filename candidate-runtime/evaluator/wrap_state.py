"""Tells the program what the evaluator has set in its interpreter. `wrap_settings` applies it.

Of a variable or a patch, only the name crosses, and the program's use of it is a stop.
"""

from __future__ import annotations

import os
import re
import sys
from _thread import _local, get_ident  # type: ignore[attr-defined,unused-ignore]
from io import FileIO

import wrap_clock
import wrap_frames as frames
import wrap_notes as notes
import wrap_patches as patches
from wrap_codec import PROGRAM_NAMES

TYPE_CHECKING = False  # Importing `typing` would cost every run milliseconds.
if TYPE_CHECKING:
    from typing import Any

_DEFAULTS: dict[str, object] = {
    "recursion": 1000,
    "numpy": {"divide": "warn", "over": "warn", "under": "ignore", "invalid": "warn"},
    "variables": [], "patches": [], "banned": [], "limits": {},
    "warnings": [0, []], "logging": [0, {}],
}  # fmt: skip
_PER_THREAD = ("numpy",)
# Without one of these in the evaluator's code, `wrap_libraries` or `wrap_listeners` is not needed.
_LIBRARY_WORDS = """mpmath torch jax Decimal getcontext setcontext localcontext set_printoptions
    printoptions set_config config_context set_int_max_str_digits""".split()
_LOGGING_WORDS = (
    "addHandler handlers basicConfig dictConfig fileConfig assertLogs assertNoLogs".split()
)
_WARNINGS = ("warnings", "_py_warnings")
_LIMITS = ("RLIMIT_AS", "RLIMIT_DATA", "RLIMIT_CPU", "RLIMIT_STACK", "RLIMIT_FSIZE")

_MAX_FILTERS = 100

_TYPE = type
_variables: dict[bytes, bytes] = {}


class _ProgramsFilter(Warning):
    """The category of a filter that matches nothing, and whose line is the program's number."""


def install() -> None:
    _variables.update(os.environb)
    # One that another of the evaluator's processes has set is not in the program's jail either.
    for name in notes.lines("variables"):
        _variables.pop(os.fsencode(name), None)


def audit(event: str, arguments: tuple[Any, ...]) -> None:
    notes.add("variables", os.fsdecode(arguments[0]))


def set_variables() -> list[str]:
    if (variables := os.environb._data) == _variables:  # type: ignore[attr-defined]
        return []
    return [os.fsdecode(k) for k, v in [*variables.items()] if _variables.get(k) != v]


def limits() -> dict[str, int]:
    import resource

    return {name: resource.getrlimit(getattr(resource, name))[0] for name in _LIMITS}


class State:
    def __init__(self) -> None:
        self.given, self.here = dict(_DEFAULTS), _local()
        self.sought: set[str] | None = None
        # The evaluator's own value for each setting of a library, by `_key`.
        self.chosen: dict[object, Any] = {}
        # Each `catch_warnings` has a list of filters of its own: the last, and how many there were.
        self.filters: tuple[object, int] = None, 0

    def changes(self) -> dict[str, object]:
        changes: dict[str, object] = {}
        if self.sought is None:
            self.sought = _sought_modules()
            is_watching = self.sought or not patches.words.isdisjoint(("meta_path", "modules"))
            changes["reports"] = ["made", *(["imported"] if is_watching else [])]
            changes |= {"own filters": True} if "warnings" in patches.words else {}
        if not patches.words.isdisjoint(_LIBRARY_WORDS):
            import wrap_libraries as libraries

            settings = libraries.SETTINGS.items()
            followed = [name for name, it in settings if not patches.words.isdisjoint(it.words)]
            if values := libraries.changes(followed):
                changes["libraries"] = values
                self.chosen.update({_key(name): it for name, it in values.items()})
        for name, value in {**_current(), "warnings": self._warnings()}.items():
            given = vars(self.here) if name in _PER_THREAD else self.given
            if value != given.get(name, _DEFAULTS[name]):
                given[name] = changes[name] = value
        return changes

    def _warnings(self) -> list[object]:
        """A number for what listens to them, if anything does, and the filters if they matter."""
        warnings: Any = sys.modules.get("warnings")
        filters = getattr(warnings, "filters", ())
        shows = [getattr(warnings, it, None) for it in ("showwarning", "_showwarnmsg_impl")]
        is_listening = any(it and getattr(it, "__module__", "") not in _WARNINGS for it in shows)
        if is_listening and filters is not self.filters[0]:
            self.filters = filters, self.filters[1] + 1
        is_captured = sys.stderr is not sys.__stderr__ and "warnings" in patches.words
        if is_listening or is_captured or any(it[0] == "error" for it in filters):
            return [is_listening and self.filters[1], [_filter(*it) for it in filters]]
        return [0, [_filter(*it) for it in filters if it[2] is _ProgramsFilter]]

    def _place_filters(self, numbers: list[int]) -> None:
        """The program has put these first. Their places end with the evaluator's `with` block."""
        filters = getattr(sys.modules.get("warnings"), "filters", [])
        places = [("default", None, _ProgramsFilter, None, range(_MAX_FILTERS)[n]) for n in numbers]
        filters[:] = [*dict.fromkeys(places), *(it for it in filters if it not in places)]
        self.given["warnings"] = None

    def _take_setting(self, name: str, value: Any) -> None:
        import wrap_libraries as libraries

        def accepts(own: Any) -> bool:
            if (least := self.chosen[key]) is None:
                least = self.chosen[key] = own
            if value in (own, least):
                return True
            if most and type(value) is int and least < value <= most:
                wrap_clock.note_slowed()
                return True
            why = f"the program changed {name}, and the evaluator kept its own"
            notes.add("warnings", f"{why}; natively its arithmetic would have changed too")
            return False

        key, most = _key(name), libraries.SETTINGS[name].most
        if key not in self.chosen or most is None:
            raise ValueError("not followed")
        if value is not None:
            libraries.put(name, value, accepts)

    def check(self, reply: dict[str, Any]) -> None:
        """The program's words only pick among the evaluator's own."""
        if "filters" in reply and "warnings" in patches.words:
            self._place_filters(reply["filters"])
        for name, value in reply.get("libraries", {}).items():
            self._take_setting(name, value)
        for name in reply.get("imported", ()):
            if name in (self.sought or ()) and name not in sys.modules:
                why = f"the evaluator looks for {name} in sys.modules, and the program imported it"
                notes.fail("stop", f"{why} in the other jail; check its source instead")
            if type(name) is str and name not in PROGRAM_NAMES:
                _check_import(name)
        for place, is_setting in reply.get("rebound", ()):
            if place in patches.watch.first and (is_setting or patches.is_named(place)):
                why = f"the program changed {_shown(place)} in its own copy of that module, where"
                notes.fail("stop", f"{why} the evaluator cannot see it; pass a callback instead")

    def check_lack(self, what: str, name: str) -> None:
        if what == "variable" and (name in os.environ or name in notes.lines("variables")):
            why = f"the program reads the variable {name}, which the evaluator has set"
            notes.fail("stop", f"{why} and which does not cross; pass it as an argument")
        if what == "patch" and name in patches.watch.first:
            _stop_for_patch(_shown(name))

    def check_missing(self, error: Exception, name: str) -> None:
        """The program has raised for want of it. The evaluator may have added it on its side."""
        if isinstance(error, ModuleNotFoundError):
            _check_import(name)
        elif isinstance(error, NameError | AttributeError):
            module, _, word = name.rpartition(":")
            space = getattr(sys.modules.get(module or "builtins"), "__dict__", ())
            if (
                word in patches.words
                and word in space
                and f"{module or 'builtins'}:{word}" not in patches.watch.first
            ):
                _stop_for_patch(_shown(name))


def _key(name: str) -> object:
    return name, sys.modules["wrap_libraries"].SETTINGS[name].per_thread and get_ident()


def _shown(place: str) -> str:
    return place.replace("builtins:", "the built-in ").replace(":", ".")


def _stop_for_patch(what: str) -> None:
    why = f"the program uses {what}, which the evaluator has changed in its own jail only"
    notes.fail("stop", f"{why}; pass it as an argument. {notes.ONE_JAIL}")


def _check_import(name: str) -> None:
    """The evaluator may have put a module in the place of this one, or a finder in its way."""
    if name.partition(".")[0] not in patches.words:
        return
    if (module := sys.modules.get(name)) is not None:
        if (
            "." not in name
            and name != "__main__"
            and not hasattr(getattr(module, "__spec__", None), "loader")
        ):
            _stop_for_patch(f"the module {name}")
        return
    for finder in list(sys.meta_path):
        code = getattr(getattr(finder, "find_spec", None), "__code__", None)
        if code is not None and frames.is_own_file(code.co_filename):
            try:
                is_changed = finder.find_spec(name, None, None) is not None
            except Exception:
                is_changed = True
            if is_changed:
                _stop_for_patch(f"the import of {name.partition('.')[0]}")


def _current() -> dict[str, object]:
    state: dict[str, object] = {"recursion": sys.getrecursionlimit(), "banned": []}
    state["variables"], state["patches"] = set_variables(), (places := patches.places())
    for place in places:
        if place.startswith("builtins:") and patches.watch.first[place][2].__class__ is _TYPE:
            why = f"the evaluator has replaced {_shown(place)} in its own jail only"
            notes.fail("stop", f"{why}. {notes.ONE_JAIL}")
    if "setrlimit" in patches.words:
        state["limits"] = limits()
    if None in sys.modules.values():
        state["banned"] = [name for name, it in list(sys.modules.items()) if it is None]
    if "logging" in sys.modules and not patches.words.isdisjoint(_LOGGING_WORDS):
        state["logging"] = __import__("wrap_listeners").logging_state()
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
