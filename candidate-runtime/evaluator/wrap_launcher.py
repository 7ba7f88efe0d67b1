"""Stands in for a script's process: it relays the streams and the status of the real one.

    python wrap_launcher.py (SCRIPT | -c TEXT) ARGUMENTS...

That form is for a script that the evaluator has written. The stand-in calls `run` itself.
"""

from __future__ import annotations

import json
import os
import select
import signal
import stat
import subprocess
import sys
import threading
from contextlib import suppress

import wrap_clock as clock
import wrap_notes as notes
import wrap_state
from wrap_calls import new_name, session

TYPE_CHECKING = False  # Importing `typing` would cost every run milliseconds.
if TYPE_CHECKING:
    from typing import NoReturn

# Input that pauses for this long may be waiting for the program's output.
_PAUSE_SECONDS = 0.01
_MAX_INPUT = 32 << 20


def run(text: bytes | None, arguments: list[str]) -> NoReturn:
    """Without `text`, it runs the program."""
    session.process, session.prefix = "", (name := new_name())
    notes.register(name)
    stdin, stdin_is = _read_input()
    passed = json.loads(os.environ.get("PARLATORY_PASSED", "[]"))
    # Any other that the evaluator has set for itself may be a secret.
    withheld = [it for it in notes.lines("variables") if it in os.environ and it not in passed]
    passed += [it for it in withheld if it.startswith("PYTHON") or it.endswith("_NUM_THREADS")]
    variables = {it: os.environ[it] for it in passed if it in os.environ and it != "PYTHONPATH"}
    flags = [it for it in subprocess._args_from_interpreter_flags() if it not in ("-I", "-E", "-S")]  # type: ignore[attr-defined]
    flags += ["-u"] * ("-u" in sys.orig_argv[1 : -len(sys.argv)])
    # A directory of the evaluator's own making is one more path that it has passed.
    here = os.getcwd()
    is_passed = here.startswith("/tmp/") and here not in notes.SETTINGS["writable"]
    directory = here if is_passed and os.access(here, os.W_OK) else None
    # Starting this process has taken as long as starting the real one will.
    overhead = clock.age()
    command = text, flags, arguments
    given = b"" if stdin_is == "open pipe" else stdin, stdin_is
    withheld = [it for it in withheld if it not in passed]
    surroundings = variables, withheld, wrap_state.limits(), directory
    session.ask("wrap_script.start", name, *command, *given, *surroundings)
    if stdin_is == "open pipe":
        threading.Thread(target=_relay_input, args=[name, stdin], daemon=True).start()
    status = None
    while status is None:
        *output, status = session.ask("wrap_script.read", name)
        for fd, data in zip((1, 2), output, strict=True):
            with suppress(BrokenPipeError), open(fd, "wb", closefd=False) as stream:
                stream.write(data)
    clock.leave_to_parent(overhead + clock.behind())
    if (status := int.__int__(status)) < 0:
        with suppress(OSError, ValueError):
            signal.signal(-status, signal.SIG_DFL)
        # One that would stop this process, and not end it, becomes a plain failure.
        if -status not in (signal.SIGSTOP, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU):
            os.kill(os.getpid(), -status)
    os._exit(status & 0xFF)


def _read_input() -> tuple[bytes, str]:
    data, is_file = bytearray(), stat.S_ISREG(os.fstat(0).st_mode)
    while len(data) < _MAX_INPUT and select.select([0], [], [], _PAUSE_SECONDS)[0]:
        if not (chunk := os.read(0, 1 << 20)):
            return bytes(data), "file" if is_file else "pipe"
        data += chunk
    return bytes(data), "open pipe"


def _relay_input(name: str, read: bytes) -> None:
    data = read or os.read(0, 1 << 20)
    while data:
        session.ask("wrap_script.write", name, data, False)
        data = os.read(0, 1 << 20)
    session.ask("wrap_script.write", name, b"", True)


def _main(first: str, *rest: str) -> None:
    if first == "-c":
        text, rest = os.fsencode(rest[0]), rest[1:]
    else:
        with open(first, "rb") as file:
            text = file.read()
    with open(notes.SOURCE, "rb") as file:
        program = file.read()
    places = ["/tmp/", "/results/", notes.SETTINGS["stand_in"], *notes.SETTINGS["writable"]]
    if any(text.count(it) > program.count(it) for it in map(os.fsencode, places)):
        why = "the evaluator holds text from the program, and then runs a script that it wrote"
        why += ". That must run in the program's jail, which lacks the paths that the script names"
        notes.fail("stop", f"{why}; pass them as arguments. {notes.ONE_JAIL}")
    run(None if text == program else text, list(rest))


if __name__ == "__main__":
    _main(*sys.argv[1:])
