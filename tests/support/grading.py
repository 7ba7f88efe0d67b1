"""Problems and samples for the tests of `grade`, and graders with no jail to compare with."""

import gzip
import json
import os
import random
import subprocess
import sys

import pytest

from support.lab import ROOT

OUTSIDE = ROOT.parent / "shared/outside"

ADD = {
    "task_id": "add",
    "prompt": 'def add(a, b):\n    """The sum."""\n',
    "entry_point": "add",
    "test": "def check(candidate):\n    assert candidate(1, 2) == 3\n"
    "    assert candidate(40, 2) == 42\n",
}
DOUBLE = {"task_id": "double", "inputs": ["1\n", "21\n"], "outputs": ["2\n", "42\n"]}
DOUBLER = "print(2 * int(input()))\n"


def outside(name):
    """A public problem set, which is read where it lies."""
    if not OUTSIDE.is_dir():
        required = "PARLATORY_REQUIRE_VECTORS" in os.environ
        (pytest.fail if required else pytest.skip)("../shared/outside is absent")
    return OUTSIDE / name


def problem_set(name, count=None):
    """All of its problems, or a seeded choice."""
    problems = [json.loads(line) for line in gzip.open(outside(name))]
    return problems if count is None else random.Random(18).sample(problems, count)


def lines(lab, name, rows):
    return lab.write(name, "".join(json.dumps(row) + "\n" for row in rows))


def grade(lab, problem, codes, *flags):
    """Grades each code, or each whole sample, against one problem."""
    samples = [it if isinstance(it, dict) else {"completion": it} for it in codes]
    files = lines(lab, "problems.jsonl", [problem]), lines(lab, "samples.jsonl", samples)
    return lab("grade", *files, "--json", *flags)


def verdicts(done):
    assert done.status == 0, done.stderr
    return [line["verdict"] for line in done.records]


_PLAIN = """
import json, os, signal, sys
for line in sys.stdin.readlines():
    if not (child := os.fork()):
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        signal.setitimer(signal.ITIMER_VIRTUAL, float(sys.argv[1]))
        try:
            exec(json.loads(line), {})
        except BaseException:
            os._exit(1)
        os._exit(0)
    print(os.waitpid(child, 0)[1] == 0, flush=True)
"""


def plain_python(programs, seconds=3):
    """Whether each program, which ends with its tests, runs to its end as human-eval runs it."""
    done = subprocess.run(
        [sys.executable, "-c", _PLAIN, str(seconds)],
        input="".join(json.dumps(it) + "\n" for it in programs),
        env={"PYTHONHASHSEED": "0"},
        capture_output=True,
        text=True,
        check=True,
    )
    return [word == "True" for word in done.stdout.split()]


def with_test(problem, completion):
    return f"{problem['prompt']}{completion}\n{problem['test']}\ncheck({problem['entry_point']})"
