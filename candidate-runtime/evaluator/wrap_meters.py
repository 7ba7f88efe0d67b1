"""Stops an evaluator whose measurement would be of the stand-in, and not of the program."""

from __future__ import annotations

import os
import re
import sys

import wrap_frames as frames
import wrap_notes as notes
from wrap_imports import when_imported

TYPE_CHECKING = False  # Importing `typing` would cost every run milliseconds.
if TYPE_CHECKING:
    from typing import Any

_USAGE = """memory_info memory_full_info memory_percent memory_maps cpu_times cpu_percent
    io_counters num_ctx_switches""".split()
_FILES = r"/proc/(self|thread-self|\d+)/(task/\d+/)?(stat|smaps|io|sched)"
_FILES += r"|/sys/fs/cgroup/.*(usage|current|peak|stat)"

# Meters that cannot be turned off again.
_used: list[str] = []


def install() -> None:
    _watch(os, "times")
    when_imported("resource", lambda it: _watch(it, "getrusage"))
    when_imported("psutil", _watch_psutil)
    for name in ("wait3", "wait4"):
        _watch(os, name)


def audit(event: str, arguments: tuple[Any, ...]) -> None:
    if frames.is_own(sys._getframe(2)):
        _used.append("an audit hook")


def opened(path: str) -> None:
    """The evaluator's own code reads this file."""
    if (
        path.startswith(("/proc/", "/sys/"))
        and re.match(_FILES, path)
        and notes.is_marked("called")
    ):
        _stop_for("a file in /proc or /sys")


def before_call() -> None:
    notes.mark("called")
    if _used:
        _stop_for(_used[0])
    monitoring = getattr(sys, "monitoring", None)
    if sys.gettrace() or sys.getprofile() or (monitoring and monitoring.get_tool(2)):
        _stop_for("a tracer or a profiler")
    if (tracer := sys.modules.get("_tracemalloc")) and tracer.is_tracing():
        _stop_for("tracemalloc")


def stop(why: str) -> None:
    if not notes.SETTINGS["ignore_meters"]:
        advice = "If the score does not depend on it, add --ignore-meters"
        notes.fail("stop", f"{why}. {advice}. {notes.ONE_JAIL}")


def _stop_for(meter: str) -> None:
    stop(f"the evaluator measures with {meter}, which cannot see the program in the other jail")


def _watch_psutil(psutil: Any) -> None:
    for name in _USAGE:
        _watch(psutil.Process, name)


def _watch(owner: Any, name: str) -> None:
    ordinary = getattr(owner, name)

    def watched(*args: object, **kwargs: object) -> object:
        asker = frames.caller(sys._getframe(1), ["psutil", __name__])
        if asker is not None and frames.is_own(asker) and notes.is_marked("called"):
            _stop_for(name)
        return ordinary(*args, **kwargs)

    vars(watched).update(getattr(ordinary, "__dict__", {}))
    setattr(owner, name, watched)
