"""Looks at this host from outside a jail, and stands in for others. Nothing here changes it."""

import contextlib
import functools
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from errno import ENOSPC
from pathlib import Path

from support.lab import ROOT, need

# Newer than some distributions' headers. They have these numbers on every architecture.
RECENT_CALLS = {
    "landlock_create_ruleset": 444,
    "landlock_add_rule": 445,
    "landlock_restrict_self": 446,
    "futex_waitv": 449,
    "fchmodat2": 452,
    "map_shadow_stack": 453,
    "futex_wake": 454,
    "futex_wait": 455,
    "futex_requeue": 456,
    "mseal": 462,
}
NEWUSER = 0x1000_0000
# Rules for `refusing`.
NO_USER_NAMESPACES = [(call, ENOSPC, 0, NEWUSER, NEWUSER) for call in ["unshare", "clone"]]


@functools.cache
def syscall_numbers():
    """From the C headers, and so not from the table that the product uses."""

    def preprocess(text, *flags):
        source = f"#include <sys/syscall.h>\n{text}"
        command = ["cc", "-E", *flags, "-"]
        return subprocess.check_output(command, input=source, text=True)

    names = re.findall(r"#define __NR_(\w+) ", preprocess("", "-dM"))
    expanded = preprocess("".join(f'"{name}" __NR_{name}\n' for name in names), "-P")
    found = re.findall(r'^"(\w+)" (\d+)$', expanded, re.MULTILINE)
    return {**RECENT_CALLS, **{name: int(number) for name, number in found}}


def refusing(*rules):
    """A wrapper under which calls fail. A rule is (name, errno[, argument, mask, value])."""
    numbers = {**syscall_numbers(), None: None}
    rows = [[numbers[name], *(test or (0, 0, 0)), errno] for name, errno, *test in rules]
    return [sys.executable, ROOT / "tests/fixtures/under_filter.py", json.dumps(rows)]


def with_mounts(*commands):
    """A wrapper that runs these commands first, in a mount namespace that goes with the process."""
    need("root", os.geteuid() == 0)
    script = " && ".join([*(shlex.join(map(str, command)) for command in commands), 'exec "$@"'])
    return [shutil.which("unshare"), "--mount", "--propagation=private", "sh", "-c", script, "sh"]


@contextlib.contextmanager
def file_system(lab, path, kind, options):
    """Mounts one at `path`, in a namespace that only the lab's commands join. Gives a way in."""
    path.mkdir(parents=True)
    mount = ["mount", "-t", kind, "-o", options, "test", path]
    setup = with_mounts(mount, ["chown", lab.uid or 0, path], ["echo", "ready"])
    with subprocess.Popen([*setup, "cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"ready\n"
        lab.wrapper = ["nsenter", f"--mount=/proc/{holder.pid}/ns/mnt"]
        yield Path(f"/proc/{holder.pid}/root{path}")


def _stat(pid):
    """A live process's parent and start time."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return None
    return (int(fields[1]), int(fields[19])) if fields and fields[0] != b"Z" else None


def descendants(pid):
    """Each as (pid, start time), which no later process can be mistaken for."""
    stats = {int(name): _stat(name) for name in os.listdir("/proc") if name.isdigit()}
    found, parents = set(), {pid}
    while parents:
        children = {
            (child, stat[1]) for child, stat in stats.items() if stat and stat[0] in parents
        }
        found |= children
        parents = {child for child, _ in children}
    return found


def alive(processes):
    return {(pid, start) for pid, start in processes if (_stat(pid) or (0, None))[1] == start}


def command_line(pid):
    try:
        return Path(f"/proc/{pid}/cmdline").read_bytes().decode(errors="replace").split("\0")[:-1]
    except OSError:
        return []


def kill_builder(supervisor, role):
    # A fork server and its workers have one command line, and the builder for a parent.
    pids = sorted(descendants(supervisor), key=lambda process: process[1])
    builders = (_stat(pid)[0] for pid, _ in pids if "fork_server" in "".join(command_line(pid)))
    has_programs = role == "candidate"
    for builder in builders:
        if (" /program " in Path(f"/proc/{builder}/mountinfo").read_text()) == has_programs:
            return os.kill(builder, signal.SIGKILL)
    raise AssertionError(f"the {role} has no fork server")


def cgroups_of(pid):
    """The cgroups that the supervisor with this pid has made beneath ours."""
    found = []
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        found += Path(f"/sys/fs/cgroup/{controllers}/{path}").glob(f"parlatory-*-{pid}-*")
    return found
