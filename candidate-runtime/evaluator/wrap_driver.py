"""Runs a wrapped evaluator in a child process, then reports what it left, whatever became of it."""

from __future__ import annotations

import importlib.util
import os
import re
import runpy
import signal
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

import candidate_proxy
import wrap_notes as notes
import wrap_report as report
from parlatory_tracebacks import prune
from wrap_notes import SETTINGS
from wrap_streams import identity

EVALUATOR = Path(SETTINGS["evaluator"])
_COPIES = "/evaluator-copies"
# The pid of the process that a jail is started with.
_MAIN_PID = 2
_WATCH_SECONDS = 0.01


def main() -> None:
    adapter = {"shared": SETTINGS["shared"], "links": SETTINGS["links"]}
    candidate_proxy.handle({"$adapter": adapter, "op": "reset", "seed": 0})
    report.OUT.mkdir()
    os.makedirs(notes.PROCESSES)
    if SETTINGS["copied"]:
        _copy(Path(_COPIES), EVALUATOR.parent)
    function = SETTINGS["function"] or _default_function()
    if not (child := os.fork()):
        _evaluate(function)
        return
    done = threading.Event()
    watcher = threading.Thread(target=_watch_processes, args=[done])
    watcher.start()
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    done.set()
    watcher.join()
    # A call that is under way when this process exits would be the program's timeout.
    if notes.is_marked("overlapped") and os.getpid() == _MAIN_PID:
        with suppress(ProcessLookupError):
            os.kill(-1, signal.SIGKILL)
        _end_process("none")
    report.write(status, function)
    # Taking the interpreter apart would copy every page of the fork server.
    os._exit(0)


def _copy(source: Path, target: Path) -> None:
    """The folder's small data files become copies, which the evaluator may change."""
    for path in source.iterdir():
        if (target / path.name).exists():
            continue  # A mount has it.
        if path.is_symlink():
            (target / path.name).symlink_to(path.readlink())
        elif path.is_dir():
            (target / path.name).mkdir()
            _copy(path, target / path.name)
        else:
            (target / path.name).write_bytes(path.read_bytes())
            (target / path.name).chmod(path.stat().st_mode & 0o777 | 0o600)


def _watch_processes(done: threading.Event) -> None:
    """When the evaluator kills a worker that has run out of time, the program's must stop too."""
    while not done.wait(_WATCH_SECONDS):
        for entry in os.listdir(notes.PROCESSES):
            pid, _, name = entry.partition(".")
            with suppress(OSError):
                if Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2][:1] != b"Z":
                    continue
            os.unlink(f"{notes.PROCESSES}/{entry}")
            _end_process(name)


def _end_process(name: str) -> None:
    with suppress(RuntimeError, OSError):
        candidate_proxy.handle({"op": "end", "process": name, "overlaps": True})


def _evaluate(function: str | None) -> None:
    # Its own folder comes first, as it would, and ours last.
    sys.path[:] = [str(EVALUATOR.parent), *sys.path[1:], sys.path[0]]
    os.chdir(SETTINGS["working_directory"])
    with open(os.devnull) as null:
        notes.begin_run(" ".join(map(identity, (0, 1, 2, null.fileno()))))
    # The folder is writable, but should hold only what it would on the host.
    sys.dont_write_bytecode = True
    try:
        if function is None:
            sys.argv[1:] = ["--program_path", SETTINGS["stand_in"]]
            sys.argv += ["--results_dir", str(report.OUT), *SETTINGS["arguments"]]
            runpy.run_path(str(EVALUATOR), run_name="__main__")
        else:
            sys.argv[:] = [str(EVALUATOR), *SETTINGS["arguments"]]
            _call(function)
    except Exception as error:
        __import__("traceback").print_exception(prune(error))
        _die(report.describe(error))


def _install_hooks() -> None:
    os.environ["PYTHONPATH"] = f"/broker-code:{os.environ['PYTHONPATH']}"
    import wrap_hooks
    import wrap_module  # noqa: F401

    wrap_hooks.install()


def _default_function() -> str | None:
    """A script may have a function `evaluate` too, but then it speaks of its results directory."""
    source = EVALUATOR.read_text("utf-8-sig", "replace")
    binds = r"^(def evaluate\b|evaluate\s*[:=]|from \S+ import ([^\n(]*|\([^)]*)\bevaluate\b)"
    is_script = r"--results[_-]dir|^def (evaluate|main)\([^)]*\bresults_dir\b"
    if re.search(binds, source, re.MULTILINE) and not re.search(is_script, source, re.MULTILINE):
        return "evaluate"
    return None


def _call(function: str) -> NoReturn:
    """Does what OpenEvolve does, and leaves the files that a script would."""
    spec = importlib.util.spec_from_file_location("evaluation_module", EVALUATOR)
    assert spec is not None and spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    if not hasattr(module, function):
        _die(f"has no function {function}")
    result = getattr(module, function)(SETTINGS["stand_in"], **SETTINGS["keywords"])
    if not report.save(result):
        is_plain = type(result).__module__ == "builtins"
        _die(f"returned {type(result).__name__ if is_plain else 'an object'}, and no metrics")
    # A thread that it has given up on may still wait for the program.
    os._exit(0)


def _die(how: str) -> NoReturn:
    notes.write("died", how)
    os._exit(1)


# Before any library is preloaded, since it may keep the functions that it finds.
if SETTINGS["separated"]:
    _install_hooks()
