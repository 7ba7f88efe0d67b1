"""A directory in which a test writes tasks and programs, and runs the real binary on them.

Evaluators and programs are written as plain functions in the test. Only their source reaches a
jail, so each imports what it needs and closes over nothing.
"""

import hashlib
import inspect
import json
import os
import re
import shlex
import shutil
import subprocess
import tempfile
import textwrap
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
EXAMPLE = ROOT / "resources/tasks/co2-forecast"
TIMEOUT = 600 if os.environ.get("PARLATORY_SLOW_HOST") else 120
# Goes before every command. On cgroup v2 each supervisor needs a group to itself.
HOST_WRAPPER = shlex.split(os.environ.get("PARLATORY_WRAPPER", ""))


def need(feature, present):
    """Skips a test that this host cannot run, unless PARLATORY_REQUIRE says that it must."""
    if not present:
        required = feature in os.environ.get("PARLATORY_REQUIRE", "").split(",")
        (pytest.fail if required else pytest.skip)(f"this host lacks {feature}")


def sizes(name, usual, large):
    """Parametrizes a test with one size for `make test`, and one for `make test-large`."""
    return pytest.mark.parametrize(name, [usual, pytest.param(large, marks=pytest.mark.large)])


def wait_for(condition, what):
    deadline = time.monotonic() + TIMEOUT
    while not (found := condition()):
        assert time.monotonic() < deadline, f"still waiting for {what}"
        time.sleep(0.005)
    return found


def source(function):
    return textwrap.dedent(inspect.getsource(function))


def echo(request):
    return request


def one_call(candidate):
    candidate.reset()
    return candidate.attempt()


def results(record):
    """What the scripted evaluator of a run returned."""
    [value] = json.loads(Path(record["directory"], "results/_results.json").read_text())
    return value


@dataclass
class CommandResult:
    """A command that has ended."""

    status: int
    stdout: str
    stderr: str

    @property
    def records(self):
        return [json.loads(line) for line in self.stdout.splitlines()]

    @property
    def record(self):
        assert self.stdout, self.stderr
        [record] = self.records
        return record

    @property
    def verdict(self):
        return self.status, self.record["outcome"], self.record["blame"]

    @property
    def faults(self):
        return [(fault["episode"], fault["kind"]) for fault in self.record["faults"]]

    @property
    def directory(self):
        return Path(self.record["directory"])

    def log(self, role):
        return (self.directory / f"{role}.log").read_text(errors="replace")

    @property
    def value(self):
        """What the scripted evaluator returned."""
        assert self.status == 0, (self.record["reason"], self.log("evaluator"), self.stderr)
        return results(self.record)


class Lab:
    def __init__(self, path, binary, python, uid):
        self.path, self.binary, self.python = path, binary, python
        # None runs commands as whoever runs the tests.
        self.uid = uid
        self.store = path / "store"
        self.environment = {
            "PATH": os.environ["PATH"],
            "HOME": str(path),
            "PARLATORY_STORE": str(self.store),
            # Shared, or every test would compile our Python again.
            "XDG_CACHE_HOME": f"{tempfile.gettempdir()}/parlatory-test-cache-{uid or os.geteuid()}",
        }
        # A command that goes before the binary, such as one that makes a namespace.
        self.wrapper = []
        # Flags for every command.
        self.flags = []
        # Keys that every policy starts with, also where a command names none.
        self.base_policy = ""
        self.started = []
        self._names = 0

    @property
    def is_root(self):
        return self.uid is None and os.geteuid() == 0

    def write(self, name, content):
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def _fresh(self, pattern):
        self._names += 1
        return pattern.format(self._names)

    def program(self, handle=echo, prelude=""):
        """A one-file program. `prelude` runs at import."""
        text = f"{textwrap.dedent(prelude)}\n{source(handle)}\nhandle = {handle.__name__}\n"
        return self.write(self._fresh("program-{}.py"), text)

    def policy(self, text):
        return self.write(self._fresh("policy-{}.toml"), self.base_policy + textwrap.dedent(text))

    def task(self, script=one_call, episodes=1, files=None, edit=None, **compute):
        """A task with seeds 0, 1, 2... `edit` may change its contract, and `files` adds files."""
        name = self._fresh("task-{}")
        files = {
            "task.md": "A scripted task.\n",
            "evaluate.py": (ROOT / "tests/fixtures/evaluate.py").read_text(),
            "evaluate_final.py": "",
            "script.py": f"{source(script)}\nmain = {script.__name__}\n",
            "resources/search/answers.txt": "search answers\n",
            "resources/final/answers.txt": "final answers\n",
            "program_0/src/program.py": f"{source(echo)}\nhandle = echo\n",
            **(files or {}),
        }
        digests = {
            path: hashlib.sha256(self.write(f"{name}/{path}", text).read_bytes()).hexdigest()
            for path, text in files.items()
        }
        contract = json.loads((EXAMPLE / "task_contract.json").read_text())
        contract["canonical_task"]["sha256"] = digests["task.md"]
        contract["provenance"]["artifacts"] = [
            {"role": "data", "path": path, "sha256": digest, "source": "a test"}
            for path, digest in digests.items()
            if path.startswith("resources/")
        ]
        del contract["metrics"]["search"][1:]
        protocol = contract["protocol"]
        protocol = contract["protocol"] = {
            key: value for key, value in protocol.items() if "reset_sequence" not in key
        }
        protocol["search_seeds"] = list(range(episodes))
        protocol["final_seeds"] = protocol["final_reset_sequence"] = [10**9]
        contract["compute"]["search"].update(
            {"max_candidate_rpc_calls": 100_000, "wall_clock_seconds": TIMEOUT, **compute}
        )
        if edit:
            edit(contract)
        return self.write(f"{name}/task_contract.json", json.dumps(contract, indent=1)).parent

    def hand_over(self):
        """Makes everything here the user's own, as it would be in their own directory."""
        if self.uid is not None:
            for directory, _, files in os.walk(self.path):
                for path in [directory, *(os.path.join(directory, name) for name in files)]:
                    try:
                        os.lchown(path, self.uid, self.uid)
                    except FileNotFoundError:
                        pass  # A run in the background has removed it.

    def trust(self, *stores):
        """Makes the lab's store accept the runs of these others."""
        for store in stores:
            assert self("audit", "trust", self.key_of(store)).status == 0

    def key_of(self, store):
        return self("audit", "key", "--store", store).stdout.strip()

    def command(self):
        """What goes before a command's arguments."""
        flags = self.flags + ([] if self.python is None else ["--python", self.python])
        user = []
        if self.uid is not None:
            # After the wrapper, which may need root.
            user = [shutil.which("setpriv"), f"--reuid={self.uid}", f"--regid={self.uid}"]
            user += ["--clear-groups"]
        return [*HOST_WRAPPER, *self.wrapper, *user, self.binary, *flags]

    def start(self, *arguments, **options):
        if self.base_policy and "--policy" not in arguments:
            arguments += ("--policy", self.policy(""))
        self.hand_over()
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
        process = subprocess.Popen(
            [*self.command(), *map(str, arguments)],
            cwd=self.path,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            text=True,
            **options,
        )
        self.started.append(process)
        return process

    def finish(self, process, timeout=2 * TIMEOUT):
        stdout, stderr = process.communicate(timeout=timeout)
        assert "panicked" not in stderr, stderr
        return CommandResult(process.returncode, stdout, stderr)

    def watch(self, process):
        """Finishes a command that prints little, and gives its own peak memory in KiB too.

        That leaves out the pages of the binary itself, of which a debug build has many.
        """
        peak = 0
        while process.poll() is None:
            status = Path(f"/proc/{process.pid}/status").read_text()
            pattern = r"Name:\tparlatory\n.*VmHWM:\s+(\d+).*RssFile:\s+(\d+)"
            if found := re.search(pattern, status, re.DOTALL):
                peak = int(found[1]) - int(found[2])
            time.sleep(0.002)
        return self.finish(process), peak

    def __call__(self, *arguments):
        """Runs `parlatory` with these arguments."""
        return self.finish(self.start(*arguments))

    def run(self, script=one_call, handle=echo, *flags, policy=None, prelude="", **task):
        """Runs one program on a scripted task."""
        flags += () if policy is None else ("--policy", self.policy(policy))
        return self(
            "run", self.task(script, **task), self.program(handle, prelude), "--json", *flags
        )

    def inside(self, role, function, *arguments, **options):
        """What `function` returns when one role calls it with these JSON arguments."""
        call = f"{function.__name__}(*{arguments!r})"
        definition = f"{source(function)}\ndef probe():\n    return {call}\n"
        if role == "evaluator":
            files = {"probe.py": definition, **options.pop("files", {})}
            return self.run(_probe_here, files=files, **options).value
        ran = self.run(one_call, _probe_there, prelude=definition, **options)
        assert not ran.faults, ran.record["faults"]
        return ran.value


def _probe_here(candidate):
    from probe import probe

    candidate.reset()
    return probe()


def _probe_there(request):
    return globals()["probe"]() if request["op"] == "call" else None


def gpu_grant(evaluator, candidate):
    """Keywords for `Lab.task` that give each role so many GPUs."""
    return {
        "accelerator": "gpu",
        "accelerator_model": "any",
        "gpu_count": evaluator + candidate,
        "evaluator_gpu_count": evaluator,
        "candidate_gpu_count": candidate,
    }
