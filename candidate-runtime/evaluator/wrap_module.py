"""Makes a view of the program out of the module or the namespace in which its text was to run."""

from __future__ import annotations

import gc
import sys
from contextlib import suppress
from types import CodeType, ModuleType

import wrap_frames as frames
import wrap_notes as notes
from wrap_calls import session
from wrap_remote import is_remote, is_special
from wrap_session import Call

TYPE_CHECKING = False  # Importing `typing` would cost every run milliseconds.
if TYPE_CHECKING:
    from collections.abc import Container
    from types import FrameType
    from typing import Any

_BUILT_INS = vars(sys.modules["builtins"])
_module_dict = vars(ModuleType)["__dict__"].__get__
# By the `id` of each namespace that text has run in: that, the program's module, and what the
# namespace has got from there.
_namespaces: dict[int, tuple[object, Any, dict[str, object]]] = {}


class _StandIn(ModuleType):
    __program__: Any

    def __getattr__(self, name: str) -> Any:
        if name == "__all__":
            # `import *` must not give the program's `abs` or `np` to the evaluator's checks.
            importer = sys._getframe(1)
            names = _definitions(self.__program__, {**importer.f_builtins, **importer.f_globals})
            return [it for it in names if not it.startswith("_")]
        return getattr(self.__program__, name)

    def __setattr__(self, name: str, value: object) -> None:
        if is_special(name):
            super().__setattr__(name, value)
        else:
            setattr(self.__program__, name, value)

    def __delattr__(self, name: str) -> None:
        delattr(self.__program__, name)

    def __dir__(self) -> list[str]:
        return dir(self.__program__)

    @property
    def __dict__(self) -> Any:  # type: ignore[override]
        """A library that looks through all modules must not fetch all of the program."""
        if not frames.is_own(sys._getframe(1)):
            return _module_dict(self)
        return {**_definitions(self.__program__, ()), **_module_dict(self)}

    @property
    def __doc__(self) -> Any:  # type: ignore[override]
        return self.__program__.__doc__


def stand_in(path: str | None = None) -> None:
    """Loads the program, or the file at `path` in its jail, and fills in the caller's namespace."""
    frame, text = sys._getframe(1), None
    if path is not None:
        with open(path, "rb") as file, open(notes.SOURCE, "rb") as program:
            text = None if (text := file.read()) == program.read() else text
    is_main = frame.f_globals.get("__name__") == "__main__"
    if is_main and frame.f_back is None:
        __import__("wrap_launcher").run(text, sys.argv[1:])
    __import__("wrap_hooks").install()
    if is_main or text is not None:
        module = session.ask("namespace", is_main, None)
        _finish(session.ask("run", module, text, **({"argv": sys.argv[1:]} if is_main else {})))
    else:
        module = session.ask("load")
    view: Any = _imported_module(frame)
    if view is not None:
        view.__class__, view.__program__ = _StandIn, module
    else:
        # `runpy` gives a plain dictionary, which cannot fetch a name when it is needed.
        frame.f_locals.update(_definitions(module, ()))


def run_text(
    code: CodeType,
    text: str | bytes,
    mode: str,
    flags: int,
    spaces: list[Any],
    frame: FrameType,
    is_given: bool,
) -> object:
    """Does an `exec` or `eval` of `frame` in the program's jail. `spaces` are its namespaces.

    The program chooses which names its text uses. So it gets the values in a namespace that was
    made for it, but of the evaluator's own variables only what it could import.
    """
    target, given = spaces[-1], {name: it for space in spaces for name, it in space.items()}
    if id(target) not in _namespaces:
        is_main = given.get("__name__") == "__main__"
        module = session.ask("namespace", is_main, _allowed_built_ins(given))
        _namespaces[id(target)] = target, module, {}
    _, module, fetched = _namespaces[id(target)]
    is_private = not is_given or _holds_own_variables(given, frame)
    values, imports, withheld = {}, {}, set()
    if type(built_ins := given.get("__builtins__")) is dict and built_ins is not _BUILT_INS:
        given = {**{k: it for k, it in built_ins.items() if _BUILT_INS.get(k) is not it}, **given}
    for name in frames.names(code) & given.keys():
        if is_special(name) or (name in fetched and fetched[name] is given[name]):
            continue
        if (place := _importable(name, given[name])) is not None:
            imports[name] = place
        elif is_private and not is_remote(given[name]):
            withheld.add(name)
        else:
            values[name] = given[name]
    with open(notes.SOURCE, "rb") as file:
        program = file.read()
    is_program = text in (program, program.decode(errors="replace"))
    options = {"values": values, "imports": imports, "flags": flags}
    options |= {} if mode == "exec" else {"mode": mode}
    session.withheld |= withheld
    value = _finish(
        session.ask(
            "run",
            module,
            None if is_program else text,
            **{name: it for name, it in options.items() if it},
        )
    )
    if mode != "eval":
        # The program must not redefine `abs`, or the evaluator's tolerance.
        is_own = any(target is it for it in (frame.f_globals, frame.f_locals)) or not is_given
        taken = {*frame.f_builtins, *target} - fetched.keys() if is_own else imports.keys()
        fetched.update(defined := _definitions(module, taken))
        target.update(defined)
    return value


def _finish(outcome: Any) -> object:
    value, status = outcome
    if status is not None:
        sys.exit(int.__int__(status))
    return value


def _holds_own_variables(given: dict[str, object], frame: FrameType | None) -> bool:
    """As `globals()` or `locals()` does, or a copy of one."""
    if "__spec__" in given and given.get("__file__") not in (None, notes.SETTINGS["stand_in"]):
        return True
    variables = {} if frame is None else frame.f_locals
    same = [name for name, it in variables.items() if name in given and given[name] is it]
    return bool(same) and len(same) >= len(variables) - 1


def _allowed_built_ins(given: dict[str, Any]) -> list[str] | None:
    built_ins = given.get("__builtins__", _BUILT_INS)
    if built_ins is _BUILT_INS or isinstance(built_ins, ModuleType):
        return None
    if (built_ins or {}).get("__import__", __import__) is not __import__:
        session.stop(f"the evaluator gives the program its own __import__. {notes.ONE_JAIL}")
    return [name for name, it in (built_ins or {}).items() if _BUILT_INS.get(name, 0) is it]


def _importable(name: str, value: Any) -> list[str] | None:
    """Where the program finds the same module, class or function of a library."""
    if is_remote(value):
        return None
    if type(value) is ModuleType:
        module, members = value.__name__, []
    elif callable(value):
        module = str(getattr(value, "__module__", ""))
        found = vars(sys.modules.get(module, sys))
        members = [it for it in (name, getattr(value, "__name__", "")) if found.get(it) is value]
        if not members:
            return None
    else:
        return None
    file = getattr(sys.modules.get(module), "__file__", None) or "<frozen>"
    is_library = module != "__main__" and not frames.is_own_file(file)
    return [module, *members[:1]] if is_library or module in session.codec.shared else None


def _definitions(program: object, taken: Container[str]) -> dict[str, object]:
    """The evaluator may never use a name, so one whose value cannot cross is only left out."""
    values = {}
    for name in session.ask("names", program):
        if type(name) is str and name.isidentifier() and not is_special(name) and name not in taken:
            call = Call("getattr", (program, name), {})
            call.is_lenient = True
            with suppress(ValueError):
                values[name] = session.perform(call)
    return values


def _imported_module(frame: FrameType) -> ModuleType | None:
    namespace = frame.f_locals
    if getattr(namespace.get("__spec__"), "origin", None) != frame.f_code.co_filename:
        return None
    # A module that is loaded by its path is often in no `sys.modules`.
    holders = [sys.modules.get(namespace["__name__"])]
    if getattr(holders[0], "__dict__", None) is not namespace:
        holders = gc.get_referrers(namespace)
    return next((it for it in holders if issubclass(type(it), ModuleType)), None)
