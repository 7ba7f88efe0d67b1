"""Runs a wrapped evaluator in a child process, then reports what it left, whatever became of it."""

from __future__ import annotations

import _thread
import importlib.util
import json
import os
import re
import runpy
import signal
import sys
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
# What the child tells the driver. No evaluator has a use for them.
_BEGUN, _FINISHED = signal.SIGRTMAX - 2, signal.SIGRTMAX - 1
_AWAITED = {signal.SIGCHLD, _BEGUN, _FINISHED}
# An evaluator may replace it.
_kill = os.kill


def main() -> None:
    """In a resident pool it starts before the run does, and the reset waits for that."""
    report.OUT.mkdir()
    os.makedirs(notes.PROCESSES)
    function = SETTINGS["function"] or _default_function()
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED)
    driver, is_early = os.getpid(), not os.access(notes.SOURCE, os.F_OK) and SETTINGS["separated"]
    if not (child := os.fork()):
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        if is_early:
            warm_up()
        _begin(driver)
        _evaluate(function, driver)
        return
    if is_early:
        _warm_up_report()
    status = _wait_for(child)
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


def warm_up() -> None:
    """Takes some of an evaluation's page faults early. It leaves no state behind."""
    compile("def evaluate(path):\n    return {'score': path.x(1.0)}", "<warm-up>", "exec")
    for name, _ in list(sys.modules.items()):
        name.rpartition(".")
    __import__("wrap_codec").warm_up()
    _warm_up_report()


def _warm_up_report() -> None:
    json.loads(json.dumps({"score": [1.0]}, ensure_ascii=False).encode(), parse_float=float)
    (report.RESULTS / "report.json").exists()
    notes.lines("missing")


def _begin(driver: int) -> None:
    adapter = {"shared": SETTINGS["shared"], "links": SETTINGS["links"]}
    candidate_proxy.handle({"$adapter": adapter, "op": "reset", "seed": 0})
    _kill(driver, _BEGUN)
    if SETTINGS["copied"]:
        _copy(Path(_COPIES), EVALUATOR.parent)


def _wait_for(child: int) -> int:
    """Gives its status. If it says that it has finished, this does not wait for its teardown."""
    told: signal.struct_siginfo | None = signal.sigwaitinfo(_AWAITED)
    while not (told and told.si_signo == _FINISHED and told.si_pid == child):
        ended, status = os.waitpid(child, os.WNOHANG)
        if ended:
            return os.waitstatus_to_exitcode(status)
        if not (told := signal.sigtimedwait(_AWAITED, _WATCH_SECONDS)):
            _end_orphaned_processes()
    return 0


def _end_orphaned_processes() -> None:
    """When the evaluator kills a worker that has run out of time, the program's must stop too."""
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


def _evaluate(function: str | None, driver: int) -> None:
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
            _call(function, driver)
    except Exception as error:
        __import__("traceback").print_exception(prune(error))
        _die(report.describe(error))
    finally:
        _compare_copies()


def _compare_copies() -> None:
    """A stop is noted, and is reported whatever this process goes on to do."""
    if calls := sys.modules.get("wrap_calls"):
        with suppress(TypeError):
            calls.session.copies.finish()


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


def _call(function: str, driver: int) -> NoReturn:
    """Does what OpenEvolve does, and leaves the files that a script would."""
    spec = importlib.util.spec_from_file_location("evaluation_module", EVALUATOR)
    assert spec is not None and spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    if not hasattr(module, function):
        _die(f"has no function {function}")
    result = getattr(module, function)(SETTINGS["stand_in"], **SETTINGS["keywords"])
    _compare_copies()
    if not report.save(result):
        is_plain = type(result).__module__ == "builtins"
        _die(f"returned {type(result).__name__ if is_plain else 'an object'}, and no metrics")
    if not _thread._count():
        _kill(driver, _FINISHED)
    # A thread that it has given up on may still wait for the program.
    os._exit(0)


def _die(how: str) -> NoReturn:
    notes.write("died", how)
    os._exit(1)


# Before any library is preloaded, since it may keep the functions that it finds.
if SETTINGS["separated"]:
    _install_hooks()
