"""The evaluator's clocks, which leave out the time that it takes to reach the program.

A call takes as long as the supervisor says that the program took. The program says how much of that
its own function ran. Its figure can cause a stop or lengthen a call, and never shortens one.
"""

from __future__ import annotations

import json
import os
import sys
import time
from _thread import RLock, _local  # type: ignore[attr-defined,unused-ignore]

import wrap_frames as frames
import wrap_meters
import wrap_notes as notes
from wrap_codec import Codec
from wrap_imports import when_imported

TYPE_CHECKING = False  # Importing `typing` would cost every run milliseconds.
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import CodeType, FrameType
    from typing import Any

    # A call in the evaluator's code, by the `id` of that code and the instruction's offset.
    Site = tuple[int, int]

now, _thread_time, _process_time = time.monotonic, time.thread_time, time.process_time
_WALL, _CPU = ("perf_counter", "monotonic", "time"), ("process_time", "thread_time")
# What a byte of the note "overhead" stands for.
_UNIT_SECONDS = 0.00002
_MAX_READINGS = 32
# The program's process takes one to three times as long over many items as this one does. So its
# part is judged from ours, which the program cannot make smaller.
_MANY_ITEMS, _MAX_SHARE = 2000, 0.25


class _State:
    def __init__(self) -> None:
        # How far the clocks are behind, and how much of that the last call added.
        self.behind = self.cpu_behind = self.last_deduction = 0.0
        # No time before this is left out any more, or a clock could go back.
        self.settled = 0.0
        self.is_read = self.is_read_since_call = False
        self.under_way = self.begun = 0
        # The overhead that the clocks could not leave out, and a worker's that is not yet noted.
        self.left_in = self.owed = 0.0
        self.is_worker = False
        # Whether the program has slowed the evaluator's own work, which spoils every timing.
        self.is_slowed = False
        # For each site: when it last read a clock, and how much overhead there had been.
        self.readings: dict[Site, tuple[float, float]] = {}
        self.first_readings: dict[Site, float] = {}
        self.intervals: dict[tuple[Site, Site], _Interval] = {}
        # When the evaluator's own code last read a clock, and the CPU time spent on items since.
        self.own_reading: float | None = None
        self.spent_on_items = 0.0
        self.lock = RLock()


_state = _State()
_here = _local()
_codes: dict[int, CodeType] = {}


class _Interval:
    """The timings from one site to another that had calls of the program in them."""

    def __init__(self) -> None:
        self.count = self.inexact = 0
        self.least_overhead = self.shortest = float("inf")
        # The longest of the inexact ones, and the bound on it that the driver has been told.
        self.longest = self.noted = 0.0

    def add(self, seconds: float, overhead: float) -> None:
        self.count += 1
        self.least_overhead = min(self.least_overhead, overhead)
        self.shortest = min(self.shortest, seconds)
        if overhead > _MAX_SHARE * seconds or _state.is_slowed:
            self.inexact += 1
            self.longest = max(self.longest, seconds)

    def is_inexact(self) -> bool:
        """A stall does not count. A call that is too short even without one does."""
        is_short = self.least_overhead > _MAX_SHARE * self.shortest
        return 2 * self.inexact >= self.count or is_short or _state.is_slowed


class _Clock:
    """Its methods are bound, so that a class can have one as an attribute."""

    def __init__(self, name: str) -> None:
        self.seconds, self.nanoseconds = getattr(time, name), getattr(time, f"{name}_ns")
        self.name = name

    def read(self) -> float:
        return -_behind(self.name) + self.seconds()  # type: ignore[no-any-return]

    def read_ns(self) -> int:
        return -int(1e9 * _behind(self.name)) + self.nanoseconds()  # type: ignore[no-any-return]


class _NumberedClock:
    """`clock_gettime`."""

    def __init__(self) -> None:
        self.seconds, self.nanoseconds = time.clock_gettime, time.clock_gettime_ns
        self.names = {time.CLOCK_PROCESS_CPUTIME_ID: _CPU[0], time.CLOCK_THREAD_CPUTIME_ID: _CPU[1]}

    def read(self, number: int, /) -> float:
        return -_behind(self.names.get(number, "time")) + self.seconds(number)

    def read_ns(self, number: int, /) -> int:
        return -int(1e9 * _behind(self.names.get(number, "time"))) + self.nanoseconds(number)


def _behind(name: str) -> float:
    _state.is_read = _state.is_read_since_call = True
    reader = sys._getframe(2)
    if frames.is_own(reader) or frames.package(reader) == "timeit":
        _check_interval(reader)
    if name in _WALL:
        _state.settled = now()
        return _state.behind
    return getattr(_here, "cpu_behind", 0.0) if name[0] == "t" else _state.cpu_behind


class Transport:
    """Surrounds one exchange with the program."""

    def __enter__(self) -> None:
        self.wall = self.cpu = self.ran = self.nested = 0.0
        self.outer, _here.transport = getattr(_here, "transport", None), self
        with _state.lock:
            _state.under_way += 1
            _state.begun += 1
            self.alone_as = _state.begun if _state.under_way == 1 else 0
        self.start, self.start_cpu, self.items = now(), _thread_time(), Codec.items

    def __exit__(self, *_: object) -> None:
        _here.transport = self.outer
        with _state.lock:
            _state.under_way -= 1
            if not self.wall:
                _state.left_in += now() - self.start
                return
            cpu = _thread_time() - self.start_cpu - self.cpu
            on_items = cpu + self.cpu if Codec.items - self.items >= _MANY_ITEMS else 0.0
            _state.spent_on_items += on_items
            _state.cpu_behind += cpu
            _here.cpu_behind = getattr(_here, "cpu_behind", 0.0) + cpu
            if _state.is_read_since_call:
                _state.is_read_since_call = False
                notes.mark("timed")
            # While another call is under way, the time is the program's after all.
            before = _state.behind
            # The supervisor leaves out waits for a busy host, which the evaluator's baseline has.
            self.wall = max(self.wall, min(self.ran, now() - self.start))
            if self.alone_as == _state.begun:
                deduct(now() - self.start - self.wall)
            elapsed = now() - self.start
            _state.left_in += max(elapsed - (_state.behind - before) - self.ran - self.nested, 0)
            if self.outer:
                self.outer.nested += elapsed
            if _state.is_worker:
                _owe(max(elapsed - self.ran - self.nested, 0))


def is_read() -> bool:
    return _state.is_read


def note_slowed() -> None:
    _state.is_slowed = True
    notes.mark("slowed")


def count_work(nanoseconds: object, is_worker: bool) -> None:
    """The program says that its own code ran for this much of the current exchange."""
    _state.is_worker = is_worker
    if type(nanoseconds) is int and 0 < nanoseconds < 1 << 63:
        _here.transport.ran += nanoseconds / 1e9


def _owe(seconds: float) -> None:
    """A parent that times its workers can leave out none of their overhead."""
    units, _state.owed = divmod(_state.owed + seconds, _UNIT_SECONDS)
    notes.write("overhead", " " * int(units), os.O_APPEND)


def charge(wall: float, cpu: float) -> None:
    """This much of the current exchange was the program's."""
    if transport := getattr(_here, "transport", None):
        transport.wall += wall
        transport.cpu += cpu


def deduct(seconds: float) -> None:
    """Less than nothing means that the program worked while the last deduction was earned."""
    moment = now()
    seconds = max(min(seconds, moment - _state.settled), -_state.last_deduction)
    _state.behind += seconds
    _state.last_deduction, _state.settled = max(seconds, 0.0), moment


def leave_to_parent(seconds: float) -> None:
    """The process that waits for this one leaves that much out too."""
    os.symlink(repr(seconds), f"{notes.DIRECTORY}/clock-{os.getpid()}")


def age() -> float:
    """Nearly how long this process has lived, if it has only just started."""
    return _process_time()


def install() -> None:
    for name in (*_WALL, *_CPU):
        clock = _Clock(name)
        setattr(time, name, clock.read)
        setattr(time, f"{name}_ns", clock.read_ns)
    numbered = _NumberedClock()
    time.clock_gettime, time.clock_gettime_ns = numbered.read, numbered.read_ns
    when_imported("datetime", _patch_datetime)
    # They read a clock all the while that they wait, and only for their deadlines.
    for module in ("threading", "subprocess"):
        when_imported(module, lambda it: setattr(it, "_time", now))
    when_imported("queue", lambda it: setattr(it, "time", now))
    when_imported("subprocess", _patch_subprocess)
    when_imported("timeit", lambda it: setattr(it, "default_timer", time.perf_counter))
    os.waitpid = _Waiter(os.waitpid)
    os.register_at_fork(after_in_child=_forget_threads)


def behind() -> float:
    return _state.behind


class _Waiter:
    def __init__(self, waitpid: Callable[[int, int], tuple[int, int]]) -> None:
        self.waitpid = waitpid

    def __call__(self, pid: int, options: int, /) -> tuple[int, int]:
        ended = self.waitpid(pid, options)
        try:
            if ended[0] and not sys.is_finalizing():
                seconds = os.readlink(path := f"{notes.DIRECTORY}/clock-{ended[0]}")
                os.unlink(path)
                deduct(float(seconds))
        except FileNotFoundError:
            pass
        return ended


def _patch_subprocess(module: Any) -> None:
    """It keeps the function that it found at its import."""
    if hasattr(module, "_del_safe"):
        module._del_safe.waitpid = os.waitpid


def _patch_datetime(module: Any) -> None:
    """A subclass would not be the type that libraries expect, so the class itself is changed."""
    [members] = __import__("gc").get_referents(vars(module.datetime))
    for name in ("now", "utcnow"):

        def read(cls: Any, /, *args: Any, _real: Any = members[name], **kwargs: Any) -> Any:
            return -module.timedelta(seconds=_behind("time")) + _real(cls, *args, **kwargs)

        members[name] = classmethod(read)
    (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()


def _check_interval(reader: FrameType) -> None:
    since, spent = _state.own_reading, _state.spent_on_items
    _state.own_reading, _state.spent_on_items = (moment := now() - _state.behind), 0.0
    if spent and since is not None and spent > _MAX_SHARE * (moment - since):
        why = "the evaluator times calls that spend much of their time on copying long lists"
        wrap_meters.stop(f"{why} between the jails; pass numpy arrays, or more work for each item")
    while reader.f_back and (reader.f_code.co_filename[0] == "<" or not frames.is_own(reader)):
        reader = reader.f_back
    # A code object is slow to hash.
    _codes[id(reader.f_code)] = reader.f_code
    site, readings = (id(reader.f_code), reader.f_lasti), _state.readings
    _state.first_readings.setdefault(site, moment)
    left_in = _state.left_in + (0 if _state.is_worker else _UNIT_SECONDS * notes.size("overhead"))
    for start, (then, earlier) in [*readings.items()]:
        if left_in > earlier:
            interval = _state.intervals.setdefault((start, site), _Interval())
            interval.add(moment - then, left_in - earlier)
            if start == site:
                # A helper that reads the clock may be asked for any two of its readings.
                interval.longest = moment - _state.first_readings[site]
            _note(start, site, interval)
    readings.pop(site, None)
    readings[site] = moment, left_in
    if len(readings) > _MAX_READINGS:
        readings.pop(next(iter([*readings])), None)


def _note(start: Site, end: Site, interval: _Interval) -> None:
    """Of a process's lines for one interval, the last holds. A bound of 0 withdraws the others."""
    longest = interval.longest if interval.is_inexact() else 0.0
    if longest > interval.noted or (interval.noted and not longest):
        interval.noted = 1.25 * longest
        is_forward = _state.first_readings[start] <= _state.first_readings[end]
        line = json.dumps([os.getpid(), _place(*start), _place(*end), interval.noted, is_forward])
        notes.write("inexact", f"{line}\n", os.O_APPEND)


def _place(number: int, offset: int) -> tuple[str, int | None, int | None]:
    """The file, and the line and column where the call ends. Python 3.10 has only a line."""
    code = _codes[number]
    if not hasattr(code, "co_positions"):
        return code.co_filename, next(it for _, end, it in code.co_lines() if offset < end), None
    _, line, _, column = [*code.co_positions()][offset // 2]
    return code.co_filename, line, column


def _forget_threads() -> None:
    _state.intervals = {}
    _state.lock, _state.under_way = RLock(), 0
