"""Runs the program as a real process, for an evaluator that starts it with `subprocess`.

It stays in the episode's jail, so that several can run at once. Each has the name of the
evaluator's process that stands in for it.
"""

from __future__ import annotations

import os
import selectors
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from typing import Any

import wrap_imports
import wrap_lacks
import wrap_operations as operations
import wrap_settings

# A script that has ended by then gives all its output in one reply, however it was written.
_GATHER_SECONDS = 0.2
_MAX_GATHERED = 16 << 20
_OUR_PATHS = [os.path.dirname(it.__file__ or "") for it in (wrap_lacks, wrap_imports)]

# Where each script leaves its reports.
_logs: dict[str, str] = {}
_running: dict[str, subprocess.Popen[bytes]] = {}
# Those that may be waiting for the evaluator's answer to what they have printed.
_interactive: set[str] = set()


def start(
    name: str,
    text: bytes | None,
    flags: list[str],
    arguments: list[str],
    stdin: bytes,
    stdin_is: str,
    variables: dict[str, str],
    withheld: list[str],
    limits: dict[str, int],
    directory: str | None,
) -> None:
    """Without `text`, it runs the program. `stdin_is` a "file", a "pipe" or an "open pipe"."""
    path = operations.entrypoint
    environment = {**os.environ, **variables}
    if "PYTHONUNBUFFERED" not in variables:
        environment.pop("PYTHONUNBUFFERED", None)
    if text is not None:
        environment["PYTHONPATH"] = f"{os.path.dirname(path)}:{environment['PYTHONPATH']}"
        with open(path := os.path.join(_scratch(), "script.py"), "wb") as file:
            file.write(text)
    environment["PYTHONPATH"] = f"{_watch(name, path, withheld)}:{environment['PYTHONPATH']}"
    limits = wrap_settings.new_limits(limits)
    with tempfile.TemporaryFile() as whole:
        whole.write(stdin if stdin_is == "file" else b"")
        whole.seek(0)
        _running[name] = subprocess.Popen(
            [sys.executable, *flags, path, *arguments],
            stdin=whole if stdin_is == "file" else subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=environment,
            cwd=directory,
            start_new_session=True,
            # It makes starting slower.
            preexec_fn=(lambda: wrap_settings.set_limits(limits)) if limits else None,
        )
    if stdin_is == "open pipe":
        _interactive.add(name)
    elif stdin_is == "pipe":
        threading.Thread(target=write, args=(name, stdin, True), daemon=True).start()


def _scratch() -> str:
    return tempfile.mkdtemp(prefix=wrap_settings.OURS)


def _watch(name: str, path: str, variables: list[str]) -> str:
    """A directory whose `sitecustomize` has the script report what it lacks."""
    _logs[name] = log = f"{(directory := _scratch())}/log"
    own = [os.path.dirname(it) for it in (path, operations.entrypoint)]
    with open(log, "w"), open(f"{directory}/sitecustomize.py", "w") as file:
        file.write(
            f"import sys\nsys.path += {_OUR_PATHS!a}\nimport wrap_lacks\ndel sys.path[-2:]\n"
        )
        file.write(f"wrap_lacks.start_script{(own, wrap_settings.home, variables, log)!a}\n")
    return directory


def _collect(name: str) -> None:
    if log := _logs.pop(name, None):
        with open(log, "rb") as file:
            words = os.fsdecode(file.read()).split("\0")
        for what, lacked in zip(words[::2], words[1::2], strict=False):
            wrap_lacks.lack(what, lacked)


def write(name: str, data: bytes, is_last: bool) -> None:
    with suppress(BrokenPipeError, KeyError):
        stdin: Any = _running[name].stdin
        stdin.write(data)
        stdin.flush()
        if is_last:
            _interactive.discard(name)
            stdin.close()


def read(name: str) -> tuple[bytes, bytes, int | None]:
    """What it has printed on each stream since the last time, and its status if it has ended."""
    process = _running[name]
    gathered = {it: bytearray() for it in (process.stdout, process.stderr) if it is not None}
    deadline, status = None, None
    with selectors.PollSelector() as selector:
        for stream in gathered:
            selector.register(stream, selectors.EVENT_READ, stream)
        while selector.get_map() and sum(map(len, gathered.values())) < _MAX_GATHERED:
            if deadline is not None and time.monotonic() >= deadline:
                break
            for key, _ in selector.select(deadline and deadline - time.monotonic()):
                if chunk := os.read(key.fd, 1 << 20):
                    gathered[key.data] += chunk
                    patience = 0 if name in _interactive else _GATHER_SECONDS
                    deadline = deadline or time.monotonic() + patience
                else:
                    selector.unregister(key.fd)
        if not selector.get_map():
            status = process.wait()
            del _running[name]
            _collect(name)
    stdout, stderr = map(bytes, gathered.values())
    return stdout, stderr, status


def kill(name: str) -> None:
    _interactive.discard(name)
    with suppress(KeyError, ProcessLookupError):
        os.killpg(_running[name].pid, signal.SIGKILL)
        _running[name].wait()
        del _running[name]
