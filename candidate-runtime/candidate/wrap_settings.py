"""Takes on what the evaluator has set in its interpreter, and watches what cannot cross."""

from __future__ import annotations

import os
import sys

import wrap_lacks as lacks
import wrap_operations as operations
from wrap_imports import when_imported
from wrap_watch import Watch

TYPE_CHECKING = False  # Importing `typing` would cost every run milliseconds.
if TYPE_CHECKING:
    from collections.abc import Collection
    from typing import Any

# How the names of our own files in /tmp start.
OURS = ".parlatory"
_MAX_FILTERS = 100

# The members of the next reply.
due: dict[str, Any] = {}
# What was here before the evaluator's setting took its place.
_modules: dict[str, Any] = {}
# The warning filters whose places the evaluator knows, and its number for what listens to them.
_filters: list[object] = []
_listener = 0
# The program's own filters, by number, and those that it has put first since the last reply.
_own_filters: list[object] = []
_new_filters: list[object] = []
# The settings of libraries whose changes the evaluator is told of.
_followed: set[str] = set()
# The places that the evaluator has patched. Once one is watched: its owner, name and value.
_patches: dict[str, tuple[Any, str, Any] | None] = {}
# The working directory, and what the evaluator need not be told of again.
home = ""
_known: dict[str, set[str]] = {}
_stamps: dict[str, object] = {}
# The variables of the shared modules.
_shared = Watch()
_listdir, _stat = os.listdir, os.stat


def apply(changes: dict[str, Any]) -> None:
    for name, value in changes.items():
        _SETTERS[name](value)


def report(passed: Collection[str]) -> dict[str, Any]:
    members = {name: due.pop(name) for name in list(due)}
    if lacks.due and (lacked := lacks.take()):
        members["lacked"] = lacked
    if _followed and (changed := sys.modules["wrap_libraries"].changes([*_followed])):
        members["libraries"] = changed
    if _new_filters and (numbers := _take_filters()):
        members["filters"] = numbers
    if _shared.first:
        rebound = [[it, _shared.is_setting(it)] for it in _shared.replaced()]
        if rebound := rebound + [[it, False] for it in _shared.refilled()]:
            members["rebound"] = rebound
    for kind, known in list(_known.items()):
        if _stamps.get(kind) != (stamp := _stamp(kind)):
            _stamps[kind], new = stamp, set(_names(kind)) - known
            known |= new
            if kind == "made":
                paths = [f"{os.path.normpath(it)}/" for it in passed]
                new = {it for it in new if not any(path.startswith(f"{it}/") for path in paths)}
            members |= {kind: [it for it in new if it.isprintable()][:2000]} if new else {}
    return members


def _stamp(kind: str) -> object:
    """It changes when the names do, and is cheaper. A tmpfs directory's size counts its entries."""
    if kind == "imported":
        return len(sys.modules)
    try:
        return [(it.st_size, it.st_mtime_ns) for it in map(_stat, (home, "/tmp"))]
    except OSError:
        return None


def _names(kind: str) -> list[str]:
    if kind == "imported":
        return list(sys.modules)
    try:
        return _listdir(home) + [f"/tmp/{it}" for it in _listdir("/tmp") if OURS not in it]
    except OSError:
        return []


def _set_reports(kinds: list[str]) -> None:
    global home
    if not home:
        home = os.getcwd()
        lacks.start([os.path.dirname(operations.entrypoint)], home)
        for module in operations.shared:
            when_imported(module, _watch_shared)
    for kind in kinds:
        _known.setdefault(kind, set(_names(kind)))


def _watch_shared(module: Any) -> None:
    for name, value in vars(module).items():
        if name[:2] != "__" and not callable(value):
            _shared.add(f"{module.__name__}:{name}", vars(module), name, content=True)


def _set_patches(places: list[str]) -> None:
    for place in [it for it in _patches if it not in places]:
        if watched := _patches.pop(place):
            setattr(*watched)
    for place in [it for it in places if it not in _patches]:
        _patches[place] = None
        when_imported(place.partition(":")[0], lambda it, at=place: _watch_patch(it, at))  # type: ignore[misc]


def _watch_patch(owner: Any, place: str) -> None:
    if _patches.get(place, True):
        return
    module, _, path = place.partition(":")
    *classes, name = path.split(".")
    owner = getattr(owner, classes[0], sys) if classes else owner
    value = vars(owner).get(name)
    if (callable(value) and not isinstance(value, type)) or hasattr(type(value), "__get__"):
        _patches[place] = owner, name, value
        setattr(owner, name, (_WatchedMember if classes else _Watched)(place, value))
    # Nothing shows the use of a class or a constant. A shared module has its definition too.
    elif _mentions(name) > (module.partition(".")[0] in operations.shared):
        lacks.lack("patch", place)


def _mentions(name: str) -> int:
    count = 0
    for top, _, files in os.walk(os.path.dirname(operations.entrypoint)):
        for it in (it for it in files if it.endswith(".py")):
            with open(f"{top}/{it}", errors="replace") as file:
                count += __import__("re").findall(r"\w+", file.read()).count(name)
    return count


class _Watched:
    def __init__(self, place: str, value: Any) -> None:
        self._place, self.__wrapped__ = place, value

    def __call__(self, /, *args: object, **kwargs: object) -> Any:
        self._note()
        return self.__wrapped__(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        self._note()
        return getattr(self.__wrapped__, name)

    def _note(self) -> None:
        if not (members := self.__dict__).get("_is_noting"):
            # Noting may use the very function.
            members["_is_noting"] = True
            try:
                if lacks.is_for_program(sys._getframe(2)):
                    lacks.lack("patch", self._place)
            finally:
                members["_is_noting"] = False


class _WatchedMember(_Watched):
    def __get__(self, instance: object, owner: type | None = None) -> Any:
        self._note()
        get = getattr(type(self.__wrapped__), "__get__", None)
        return get(self.__wrapped__, instance, owner) if get else self.__wrapped__


def new_limits(limits: dict[str, int]) -> dict[str, int]:
    """Those of the evaluator's soft limits that this process does not have, as far as it may."""
    import resource

    found = {}
    for name, wanted in limits.items():
        soft, hard = resource.getrlimit(getattr(resource, name))
        if (wanted := min(wanted, hard, key=lambda it: it % (1 << 64))) != soft:
            found[name] = wanted
    return found


def set_limits(limits: dict[str, int]) -> None:
    resource = sys.modules["resource"]
    for name, soft in limits.items():
        number = getattr(resource, name)
        resource.setrlimit(number, (soft, resource.getrlimit(number)[1]))


def _set_banned(names: list[str]) -> None:
    modules: dict[str, Any] = sys.modules
    for name, module in _modules.items():
        modules.pop(name, None)
        modules.update({name: module} if module else {})
    _modules.clear()
    for name in names:
        _modules[name], modules[name] = modules.get(name), None


def _follow_filters(_: object) -> None:
    warnings: Any = __import__("warnings")
    add = warnings._add_filter

    def _add_filter(*item: object, append: bool) -> None:
        add(*item, append=append)
        caller = sys._getframe(1).f_back
        if not append and caller and lacks.is_programs(caller):
            _new_filters[:] = [it for it in _new_filters if it != item] + warnings.filters[:1]

    warnings._add_filter = _add_filter


def _take_filters() -> list[int]:
    """Without those that have ended with a `with` block of the program's."""
    new = [it for it in sys.modules["warnings"].filters if any(it is one for one in _new_filters)]
    _new_filters.clear()
    _own_filters.extend([it for it in new if it not in _own_filters])
    del _own_filters[_MAX_FILTERS:]
    _filters.extend(new := [it for it in new if it in _own_filters])
    return [_own_filters.index(it) for it in new]


def _set_warnings(state: list[Any]) -> None:
    """The first part numbers the evaluator's `catch_warnings`, if it is listening."""
    global _listener
    listener, filters = state
    warnings: Any = __import__("warnings")
    if listener or "wrap_relays" in sys.modules:
        __import__("wrap_relays").relay_warnings(bool(listener))
    others = [it for it in warnings.filters if not any(it is given for given in _filters)]
    _filters.clear()
    for action, message, source, name, module, line in filters:
        if name == "_ProgramsFilter":
            _filters.extend(_own_filters[line : line + 1])
        elif category := getattr(sys.modules.get(source), name, None):
            re = __import__("re")
            text = re.compile(message, re.IGNORECASE) if message else None
            _filters.append((action, text, category, re.compile(module) if module else None, line))
    # This also forgets which warnings have been shown.
    if listener != _listener or _filters + others != warnings.filters:
        warnings.resetwarnings()
    _listener, warnings.filters[:] = listener, _filters + others


def _set_libraries(values: dict[str, object]) -> None:
    import wrap_libraries as libraries

    for name, value in values.items():
        if libraries.SETTINGS[name].most is not None:
            _followed.add(name)
        if value is not None or name in _followed:
            libraries.put(name, value)


_SETTERS: dict[str, Any] = {
    "reports": _set_reports,
    "recursion": sys.setrecursionlimit,
    "variables": lacks.set_variables,
    "patches": _set_patches,
    "limits": lambda it: set_limits(new_limits(it)),
    "banned": _set_banned,
    "own filters": _follow_filters,
    "warnings": _set_warnings,
    "logging": lambda it: __import__("wrap_relays").relay_logging(*it),
    "libraries": _set_libraries,
    "numpy": lambda modes: when_imported("numpy", lambda it: it.seterr(**modes)),
}
