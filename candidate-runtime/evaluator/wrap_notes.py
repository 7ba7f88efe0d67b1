"""What all processes in a wrapped evaluator's jail share: the settings, and notes for the driver.

A note is a file, because an evaluator may catch any exception, and in any process.
"""

from __future__ import annotations

import json
import os
from posix import close
from posix import read as read_bytes
from posix import write as write_bytes

TYPE_CHECKING = False  # Importing `typing` would cost every run milliseconds.
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, Literal, NoReturn

    # fault       the program did what it may not
    # stop        the evaluator did what cannot be done across the jails
    # raised      the program's last call ended in an exception
    # told        it has been given data, which its messages could now repeat
    # changed     it has changed an argument, of which the evaluator kept its own copy
    # text        the evaluator holds text of the program's, which must not run here
    # file        a file has come back from the program
    # returned    it has returned a string or bytes
    # pickle      some of those were a pickle
    # pickled     a line for the digest of each pickle that the evaluator has made
    # seeded      the evaluator has seeded a global generator
    # slowed      the program has raised the precision of the evaluator's arithmetic
    # timed       the evaluator has read a clock around a call
    # inexact     lines for each two readings of a clock with too much of our overhead between them
    # overhead    a byte for each unit of that overhead in the evaluator's workers
    # overlapped  a call may still be under way
    # missing     a line for each variable, file or module that was looked for in vain
    # sought      the same for the program's files and modules
    # called      the program has been called
    # made        a line for each path that it has made in its working directory or in /tmp
    # wrote       a line for each file that the evaluator's own code has written
    # variables   a line for each variable that the evaluator has set
    # logged      a line for each log file that has text of the program's
    # warnings    a line for each thing that may have made the score differ
    # artifacts   the evaluator's function has returned some
    # died        the evaluator ended in an exception
    # streams     which files the jail's own standard streams are
    Note = Literal[
        "fault", "stop", "raised", "told", "changed", "text", "file", "seeded", "timed",
        "inexact", "overlapped", "missing", "died", "streams", "called", "made", "returned",
        "pickle", "pickled", "overhead", "wrote", "variables", "sought", "slowed", "logged",
        "warnings", "artifacts",
    ]  # fmt: skip

DIRECTORY = "/dev/shm/.parlatory"
# A file `PID.NAME` for each of the evaluator's processes that has one of the program's.
PROCESSES = f"{DIRECTORY}/processes"
# The program's real text.
SOURCE = "/run-files/.program"
ONE_JAIL = "To run both in one jail, where the score is not protected, use --one-jail"

_MAX_BYTES, _MAX_MISSED = 1 << 20, 200
# Other modules replace these, to watch the evaluator.
_open, _access, _stat = os.open, os.access, os.stat
_known: set[str] = set()
_missed: dict[Note, set[str]] = {"missing": set(), "sought": set()}


def _read(path: str) -> bytes:
    fd = _open(path, os.O_RDONLY)
    try:
        return read_bytes(fd, _MAX_BYTES)
    finally:
        close(fd)


# The fork server has these too, so only `stand_in` may differ from run to run.
SETTINGS: dict[str, Any] = {"stand_in": None, **json.loads(_read("/broker-code/.wrap.json"))}
# A link to the pid of the evaluator's first process.
_FIRST = f"{DIRECTORY}/first"
_before_run: list[Callable[[], object]] = []


def when_running(action: Callable[[], object]) -> None:
    """For what an import cannot do, since it may be the fork server's or the driver's."""
    if _access(f"{DIRECTORY}/streams", os.F_OK):
        action()
    else:
        _before_run.append(action)


def begin_run(streams: str) -> None:
    """Makes this the evaluator's first process."""
    os.symlink(str(os.getpid()), _FIRST)
    write("streams", streams)
    for action in _before_run:
        action()


def is_first_process() -> bool:
    return os.readlink(_FIRST) == str(os.getpid())


when_running(lambda: SETTINGS.update(stand_in=os.fsdecode(_read("/run-files/.stand-in"))))


def write(note: Note, text: str = "", flags: int = os.O_TRUNC) -> None:
    fd = _open(f"{DIRECTORY}/{note}", os.O_WRONLY | os.O_CREAT | flags)
    write_bytes(fd, text.encode(errors="replace"))
    close(fd)


def mark(note: Note) -> None:
    """For a note that has no text, and is never erased."""
    if note not in _known:
        write(note)
        _known.add(note)


def is_marked(note: Note) -> bool:
    if note not in _known and _access(f"{DIRECTORY}/{note}", os.F_OK):
        _known.add(note)
    return note in _known


def read(note: Note) -> str | None:
    try:
        return _read(f"{DIRECTORY}/{note}").decode(errors="replace")
    except FileNotFoundError:
        return None


def add(note: Note, line: str) -> None:
    if (key := f"{note} {line}") not in _known:
        _known.add(key)
        when_running(lambda: write(note, f"{line}\n", os.O_APPEND))


def lines(note: Note) -> list[str]:
    return (read(note) or "").split("\n")[:-1]


def holds(note: Note, line: str) -> bool:
    return f"{note} {line}" in _known or line in lines(note)


def size(note: Note) -> int:
    return _stat(f"{DIRECTORY}/{note}").st_size if is_marked(note) else 0


def erase(note: Note) -> None:
    try:
        os.unlink(f"{DIRECTORY}/{note}")
    except FileNotFoundError:
        pass


def fail(note: Note, why: str, kind: type[Exception] = TypeError) -> NoReturn:
    """Fails the evaluation, even if the evaluator catches the exception. The first cause wins."""
    if read("fault") is None and read("stop") is None:
        write(note, why)
    raise kind(why)


def miss(kind: str, name: str, note: Note = "missing") -> None:
    """The host knows whether it has what the jail lacks."""
    if len(_missed[note]) < _MAX_MISSED:
        _missed[note].add(line := json.dumps([kind, name[:4096]]))
        add(note, line)


def register(name: str) -> None:
    """The driver ends the program's process of this name when this one has ended."""
    close(_open(f"{PROCESSES}/{os.getpid()}.{name}", os.O_WRONLY | os.O_CREAT))
