"""Fixtures for every area, and the choice of users and starts. See docs/testing.md."""

import importlib.util
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import pytest

from support.lab import ROOT, Lab, need

USERS = os.environ.get("PARLATORY_WHO", "root,user").split(",")
STARTS = os.environ.get("PARLATORY_STARTS", "warm,cold").split(",")
WORKER = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
# No account has it, so nothing else on the host shares its limits. The next one is a spare.
ORDINARY_UID = 60_517 + 2 * WORKER


def pytest_configure():
    # `nohup` and `&` leave these ignored. A child inherits that, but not a handler.
    for number in (signal.SIGHUP, signal.SIGINT):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


def pytest_generate_tests(metafunc):
    test = metafunc.definition
    names_its_user = any(mark.args[0] == "lab" for mark in test.iter_markers("parametrize"))
    if test.get_closest_marker("each_user") and "lab" in test.fixturenames and not names_its_user:
        metafunc.parametrize("lab", USERS, indirect=True)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Marks the `repeat`s: a test again as root, or again with a cold start."""
    kept = []
    for item in items:
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        again_as_root = parameters.get("lab") == "root" and item.get_closest_marker("each_user")
        again_cold = parameters.get("start") == "cold" and "warm" in STARTS
        if again_cold or (again_as_root and "user" in USERS):
            item.add_marker("repeat")
        # `--cold` changes only how the candidate starts.
        if not (again_cold and parameters.get("role") == "evaluator"):
            kept.append(item)
    items[:] = sorted(kept, key=lambda item: not item.get_closest_marker("slow"))


def pytest_terminal_summary(terminalreporter):
    """Gives a line for each reason to skip. `-rs` gives one for each test."""
    reasons = Counter(report.longrepr[2] for report in terminalreporter.stats.get("skipped", []))
    for reason, count in reasons.most_common():
        terminalreporter.line(f"{count} skipped: {reason.removeprefix('Skipped: ')}", yellow=True)


def _runs_as_user(*command):
    user = {"user": ORDINARY_UID, "group": ORDINARY_UID, "extra_groups": []}
    try:
        return subprocess.run(command, cwd="/", capture_output=True, **user).returncode == 0
    except OSError:
        return False


@pytest.fixture(scope="session")
def top():
    """A directory that an ordinary user can reach, as pytest's own and root's home are not."""
    with tempfile.TemporaryDirectory(prefix="parlatory-") as path:
        os.chmod(path, 0o755)
        yield Path(path).resolve()


@pytest.fixture(scope="session")
def binary(top):
    built = os.environ.get("PARLATORY_BINARY", ROOT / "target/debug/parlatory")
    return shutil.copy(built, top / "parlatory")


@pytest.fixture(scope="session")
def users_python(top):
    """The tests' own Python if the user can reach it. Otherwise the closest that they can."""
    if _runs_as_user(sys.executable, "-c", "import numpy"):
        return sys.executable
    base = os.path.realpath(sys.executable)
    if not _runs_as_user(base, "-V"):
        need("user", _runs_as_user("/usr/bin/python3", "-V"))
        return "/usr/bin/python3"
    subprocess.run([base, "-m", "venv", "--without-pip", top / "venv"], check=True)
    [packages] = top.glob("venv/lib/*/site-packages")
    for part in Path(importlib.util.find_spec("numpy").origin).parents[1].glob("numpy*"):
        shutil.copytree(part, packages / part.name)
    return str(top / "venv/bin/python")


def _lab(who, request, top, binary):
    uid, python = None, sys.executable
    if who == "root":
        need("root", os.geteuid() == 0)
    elif who == "user" and os.geteuid() == 0:
        uid, python = ORDINARY_UID, request.getfixturevalue("users_python")
    with tempfile.TemporaryDirectory(dir=top) as path:
        lab = Lab(Path(path), binary, python, uid)
        if "start" in request.fixturenames and request.getfixturevalue("start") == "cold":
            lab.flags.append("--cold")
        yield lab
        for process in lab.started:
            with process:
                process.kill()


@pytest.fixture
def lab(request, top, binary):
    """Runs commands as an ordinary user. A test marked `each_user` runs as root too."""
    who = getattr(request, "param", "user" if "user" in USERS else "root")
    yield from _lab(who, request, top, binary)


@pytest.fixture
def own_lab(request, top, binary):
    """Runs commands as whoever runs the tests, who can also read the checkout."""
    yield from _lab("either", request, top, binary)


@pytest.fixture(params=["evaluator", "candidate"])
def role(request):
    return request.param


@pytest.fixture(params=STARTS)
def start(request):
    """A test that uses this runs with `--cold` too."""
    return request.param
