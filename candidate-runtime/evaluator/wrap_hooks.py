"""Prepares a process of a wrapped evaluator, before any of its own code runs."""

from __future__ import annotations

import sys

import wrap_clock
import wrap_compiling
import wrap_meters
import wrap_missing
import wrap_notes as notes
import wrap_patches
import wrap_returned
import wrap_seeds
import wrap_source
import wrap_state
import wrap_subprocess
from parlatory_tracebacks import is_users
from wrap_imports import when_imported

TYPE_CHECKING = False  # Importing `typing` would cost every run milliseconds.
if TYPE_CHECKING:
    from typing import Any

_AUDITORS = {
    **dict.fromkeys(("open", "os.listdir", "os.scandir", "os.mkdir"), wrap_missing.audit),
    **dict.fromkeys(("os.system", "os.exec", "os.posix_spawn"), wrap_subprocess.audit),
    **dict.fromkeys(("exec", "function.__new__", "import"), wrap_compiling.audit),
    **dict.fromkeys(("pickle.find_class", "ctypes.dlopen"), wrap_compiling.audit),
    **dict.fromkeys(("glob.glob", "pathlib.Path.glob", "pathlib.Path.rglob"), wrap_missing.glob),
    "os.putenv": wrap_state.audit,
    "sys.addaudithook": wrap_meters.audit,
}
_is_installed = False


def install() -> None:
    global _is_installed
    if _is_installed:
        return
    _is_installed = True
    for module in (wrap_clock, wrap_seeds, wrap_source, wrap_compiling, wrap_subprocess):
        module.install()
    for module in (wrap_missing, wrap_meters, wrap_returned, wrap_state, wrap_patches):
        module.install()
    when_imported("traceback", _hide_our_frames)
    sys.addaudithook(_audit)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if (auditor := _AUDITORS.get(event)) is not None:
        if event == "open":
            if type(arguments[0]) is str and arguments[0].startswith(notes.DIRECTORY):
                return
            wrap_source.audit_open(arguments[0])
        auditor(event, arguments)


def _hide_our_frames(traceback: Any) -> None:
    """An evaluator puts its tracebacks into its feedback."""
    ordinary = traceback.StackSummary.format

    def format(self: Any, *args: object, **kwargs: object) -> object:
        shown = [it for it in self if is_users(it.filename) and it.filename != wrap_source.STAND_IN]
        return ordinary(type(self)(shown), *args, **kwargs)

    traceback.StackSummary.format = format
