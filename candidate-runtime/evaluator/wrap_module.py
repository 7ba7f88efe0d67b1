"""Makes a view of the program out of the module, namespace or script that ran `stand_in.py`."""

from __future__ import annotations

import gc
import sys
from collections.abc import Container
from contextlib import suppress
from types import FrameType, ModuleType
from typing import Any

from wrap_remote import ask, ask_leniently, is_special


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

    def __dir__(self) -> list[str]:
        return dir(self.__program__)


def stand_in() -> None:
    """Loads the program, and fills in the caller's namespace."""
    frame = sys._getframe(1)
    if frame.f_globals.get("__name__") == "__main__":
        program = _run_as_script(frame)
    else:
        program = ask("load")
    module: Any = _imported_module(frame)
    if module is not None:
        module.__class__, module.__program__ = _StandIn, program
    elif frame.f_back is not None:
        # `exec` and `runpy` give a plain dictionary, which cannot fetch a name when it is needed.
        own = frame.f_locals if frame.f_locals is frame.f_back.f_globals else {}
        frame.f_locals.update(_definitions(program, {**frame.f_builtins, **own}))


def _definitions(program: object, taken: Container[str]) -> dict[str, object]:
    """The evaluator may never use a name, so one whose value cannot cross is only left out."""
    values = {}
    for name in ask("names", program):
        if type(name) is str and name.isidentifier() and not is_special(name) and name not in taken:
            with suppress(ValueError):
                values[name] = ask_leniently("getattr", program, name)
    return values


def _imported_module(frame: FrameType) -> ModuleType | None:
    namespace = frame.f_locals
    if getattr(namespace.get("__spec__"), "origin", None) != frame.f_code.co_filename:
        return None
    # A module that is loaded by its path is often in no `sys.modules`.
    holders = [sys.modules.get(namespace["__name__"])]
    if getattr(holders[0], "__dict__", None) is not namespace:
        holders = gc.get_referrers(namespace)
    return next((it for it in holders if isinstance(it, ModuleType)), None)


def _run_as_script(frame: FrameType) -> object:
    is_process = frame.f_back is None
    arguments, stdin = (sys.argv[1:], sys.stdin.buffer.read()) if is_process else ([], b"")
    program, output, status = ask("main", arguments, stdin)
    if is_process:
        sys.stdout.buffer.write(output)
    else:
        sys.stdout.write(bytes.decode(output, errors="replace"))
    if status is not None:
        sys.exit(int.__int__(status))
    return program
