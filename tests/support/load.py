"""Makes the host busy, and runs the programs of `fixtures/limits`."""

import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager

from support.lab import ROOT, TIMEOUT

NO_CGROUP = "layers.cgroup = 'off'\n"
SPIN = "import time\nend = time.monotonic() + {}\nwhile time.monotonic() < end: pass"


@contextmanager
def busy(count, cores=None, seconds=TIMEOUT, stopped=False):
    """`count` processes that spin, each in a session of its own, as other users' would be."""
    command = [sys.executable, "-S", "-c", SPIN.format(seconds)]
    hogs = []
    try:
        for _ in range(count):
            hogs.append(subprocess.Popen(command, start_new_session=True))
            if stopped:
                hogs[-1].send_signal(signal.SIGSTOP)
        for hog in hogs:
            os.sched_setaffinity(hog.pid, cores or os.sched_getaffinity(0))
        yield hogs
    finally:
        for hog in hogs:
            hog.kill()
        for hog in hogs:
            hog.wait()


def on_one_core(lab):
    """Keeps the lab's commands to one core, so that a few processes are a heavy load anywhere."""
    core = min(os.sched_getaffinity(0))
    lab.wrapper += ["taskset", "--cpu-list", str(core)]
    return {core}


def case(lab, name):
    return lab.write(f"{name}.py", (ROOT / f"tests/fixtures/limits/{name}.py").read_text())


def calls(lab, record):
    exported = lab("audit", "export", record["run_id"])
    return [json.loads(line) for line in exported.stdout.splitlines()]
