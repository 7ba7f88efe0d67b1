"""Stops an evaluator that would have found a source file which is hidden from it.

Such a file may be a program, so it cannot be shown. It may also be a helper, without which the
evaluator would go on to a score that it would not give natively.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import wraps
from types import FrameType
from typing import Any

import wrap_notes as notes

_TASK = "/task/"
# These look at a path that their caller names.
_READERS = {*"os posixpath genericpath pathlib glob shutil pkgutil subprocess".split(), __name__}
_MAX_NAMED = 5

_hidden: set[str] = set()


def watch(names: Iterable[str]) -> None:
    """`names` are relative to the task."""
    _hidden.update(_TASK + name for name in names)
    sys.addaudithook(_audit)
    sys.meta_path.append(_LastFinder)
    # These have no audit event.
    for name in ("stat", "lstat", "access"):
        setattr(os, name, _watched(getattr(os, name)))


def _watched(function: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(function)
    def watched(path: Any, *args: Any, **kwargs: Any) -> Any:
        _stop_for(_hidden & {_absolute(path)})
        return function(path, *args, **kwargs)

    for group in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
        if function in group:
            group.add(watched)
    return watched


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open":
        _stop_for(_hidden & {_absolute(arguments[0])})
    elif event == "subprocess.Popen":
        _stop_for(_hidden & {_absolute(it, arguments[2]) for it in arguments[1]})
    elif event == "glob.glob/2":
        _check_pattern(_absolute(arguments[0], arguments[2]))
    elif event == "pathlib.Path.glob":
        _check_pattern(_absolute(arguments[1], arguments[0]))
    elif event == "pathlib.Path.rglob":
        _check_pattern(_absolute(f"**/{arguments[1]}", arguments[0]))
    elif event in ("os.listdir", "os.scandir"):
        directory = _absolute(arguments[0] or ".")
        if f"{directory}/".startswith(_TASK) and _is_own_listing(sys._getframe(1)):
            _stop_for({it for it in _hidden if os.path.dirname(it) == directory})


def _absolute(path: Any, start: Any = None) -> str:
    """Empty for a descriptor."""
    with suppress(TypeError, OSError):
        return os.path.abspath(os.path.join(os.fsdecode(start or ""), os.fsdecode(path)))
    return ""


def _check_pattern(pattern: str) -> None:
    found = {it for it in _hidden if fnmatchcase(it, pattern.replace("**/", "*"))}
    _stop_for({it for it in found if "**" in pattern or it.count("/") == pattern.count("/")})


def _is_own_listing(frame: FrameType | None) -> bool:
    """Not that of a glob, whose pattern is checked, or of a library that searches `sys.path`."""
    while frame and (package := str(frame.f_globals.get("__name__")).split(".")[0]) in _READERS:
        if package == "glob" or frame.f_code.co_name in ("glob", "rglob"):
            return False
        frame = frame.f_back
    return frame is not None and _absolute(frame.f_code.co_filename).startswith(_TASK)


class _LastFinder:
    @staticmethod
    def find_spec(name: str, path: Iterable[str] | None = None, target: object = None) -> None:
        stems = [_absolute(name.rpartition(".")[2], it) for it in path or sys.path]
        _stop_for(_hidden & {f"{it}.py" for it in stems})


def _stop_for(paths: set[str]) -> None:
    if paths:
        names = sorted(it.removeprefix(_TASK) for it in paths)
        more = f" and {len(names) - _MAX_NAMED} more" if len(names) > _MAX_NAMED else ""
        notes.fail(
            "stop",
            f"the evaluator would find {', '.join(names[:_MAX_NAMED])}{more}, which it is not "
            "shown; list its helpers' paths in evaluate.py, and move programs out of the task",
            RuntimeError,
        )
