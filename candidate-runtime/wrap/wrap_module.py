"""Makes a view of the program out of the module, namespace or script that ran `stand_in.py`."""

from __future__ import annotations

import gc
import sys
from contextlib import suppress
from types import FrameType, ModuleType
from typing import Any

from wrap_codec import NonFinite
from wrap_remote import ask, ask_leniently, is_special


class _StandIn(ModuleType):
    __program__: Any

    def __getattr__(self, name: str) -> Any:
        if name == "__all__":
            return [it for it in ask("names", self.__program__) if not it.startswith("_")]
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
        for name in ask("names", program):
            with suppress(NonFinite):
                if type(name) is str and name.isidentifier() and not is_special(name):
                    _define(frame, name, ask_leniently("getattr", program, name))


def _define(frame: FrameType, name: str, value: object) -> None:
    """Replaces no built-in, nor one of the evaluator's globals if `exec` was given those."""
    assert frame.f_back is not None
    is_taken = frame.f_locals is frame.f_back.f_globals and name in frame.f_locals
    if not is_taken and name not in frame.f_builtins:
        frame.f_locals[name] = value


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
