"""How fixtures/format-1 was made. Every later release must open those files.

    PYTHONPATH=tests .venv/bin/python tests/store/make_format_1.py BINARY store|workspace|wrapped

BINARY is a build of commit 10e5edf, which released format 1. Nothing else may write them.
"""

import importlib.util
import json
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

from support import auditing, kernels, planes
from support.lab import ROOT, Lab, wait_for

FIXTURES = ROOT / "tests/fixtures/format-1"
# Records hold absolute paths and a list of packages. These say nothing of the host.
PLACE = Path("/tmp/parlatory-format-1")
KEY = auditing.key(1)


def fill(lab):
    """Runs of every kind. Returns the id of the last final attempt."""

    def succeed(*arguments):
        ran = lab(*arguments, "--json")
        assert ran.status == 0, ran
        return ran.record

    lab.write("store/signing-key.pem", auditing.pem(KEY))
    lab.run()
    succeed("audit", "prune", "--older-than", "0")
    auditing.run(lab, policy="payloads.run_mib = 0")
    auditing.run(lab)
    lab.run(max_candidate_rpc_calls=1)

    killed = lab.start("run", lab.task(), lab.program(prelude="import time; time.sleep(99)"))
    wait_for(lambda: "running" in lab("audit", "list").stdout, "the run")
    killed.kill()
    killed.communicate()

    task = planes.task(lab)
    succeed("run", task)
    succeed("final", task, "--smoke")
    succeed("freeze", task)
    succeed("final", task)
    (task / "helper.py").write_text("# A changed evaluator may run on the same data.\n")
    return succeed("final", task)["run_id"]


def make_store(lab):
    assert lab("audit", "pack", fill(lab), "--out", FIXTURES / "final.pack").status == 0
    (FIXTURES / "final.pack").chmod(0o644)
    (FIXTURES / "public-key.txt").write_text(lab("audit", "key").stdout)

    keys = ["run_id", "plane", "outcome", "metrics", "rpc_calls", "transcript_head"]
    lists = [lab("audit", "list", "--json", *flag).records for flag in ([], ["--sealed"])]
    runs = [json.dumps({key: it[key] for key in keys}) + "\n" for it in lists[0] + lists[1]]
    (FIXTURES / "runs.jsonl").write_text("".join(runs))
    return ["store"]


def make_workspace(lab):
    """A store with the task, programs, policy and benchmark that its runs were made of."""

    def succeed(*arguments):
        ran = lab(*arguments)
        assert ran.status == 0, ran

    lab.write("store/signing-key.pem", auditing.pem(KEY))
    rows = "".join(f"{row},{row * 7919 % 1009},{row * row % 97}\n" for row in range(40))
    planes.task(lab, files={"resources/final/answers.txt": rows}).rename(PLACE / "task")
    lab.write("roomy.toml", "# Twice the contract's.\ncandidate.memory_mib = 2048\n")
    planes.program(lab, "chosen/src/program.py", 1)
    lab.write("chosen/.env", "TOKEN=not-a-real-one\n")
    planes.program(lab, "greedy.py", 2)
    succeed("run", "task", "task/program_0", "chosen")
    succeed("run", "task", "greedy.py", "--policy", "roomy.toml")
    succeed("final", "task", "--smoke")
    succeed("freeze", "task", "chosen")
    succeed("final", "task")

    files = {"task.md": "Another task.\n", "resources/final/answers.txt": "other answers\n"}
    other = planes.task(lab, files=files)
    lab.write("elsewhere/signing-key.pem", auditing.pem(auditing.key(2)))
    succeed("run", other, "--store", "elsewhere")
    succeed("final", other, other / "program_0", "--store", "elsewhere")
    succeed("audit", "merge", "elsewhere")

    lab.python = PLACE / "numpy/bin/python"
    at = ["--benchmark", kernels.from_csv(lab).name]
    kernels.bundle(lab, "linear")
    succeed("kernel", "score", "linear.json", *at)
    succeed("kernel", "select", *at)
    succeed("kernel", "benchmark", "--split", "test", *at)
    return ["store", "task", "chosen", "greedy.py", "roomy.toml", "visits", "linear.json"]


def make_wrapped(lab):
    """A store with a wrapped run, whose snapshot holds the adapter of that release."""
    lab.write("store/signing-key.pem", auditing.pem(KEY))
    evaluate = "def evaluate(path): return {'combined_score': runpy.run_path(path)['f']((1, 2))}"
    evaluator = lab.write("search/evaluator.py", f"import runpy\n{evaluate}\n")
    program = lab.write("program.py", "def f(pair): return sum(pair)\n")
    assert lab("wrap", evaluator, "--program_path", program, "--results_dir", "out").status == 0
    return ["store"]


def anonymous(member):
    member.uid = member.gid = member.mtime = 0
    member.uname = member.gname = ""
    return member


def main(binary, name):
    PLACE.mkdir()
    try:
        for venv in ("venv", "numpy"):
            command = ["/usr/bin/python3", "-m", "venv", "--without-pip", PLACE / venv]
            subprocess.run(command, check=True)
        [packages] = PLACE.glob("numpy/lib/*/site-packages")
        for part in Path(importlib.util.find_spec("numpy").origin).parents[1].glob("numpy*"):
            shutil.copytree(part, packages / part.name)
        copy = shutil.copy(binary, PLACE / "parlatory")
        lab = Lab(PLACE, copy, PLACE / "venv/bin/python", None)
        lab.environment["PATH"] = "/usr/bin:/bin"
        makers = {"store": make_store, "workspace": make_workspace, "wrapped": make_wrapped}
        members = makers[name](lab)

        # The tests make this key again. A private key in a repository only alarms people.
        (lab.store / "signing-key.pem").unlink()
        with tarfile.open(FIXTURES / f"{name}.tar.gz", "w:gz", format=tarfile.GNU_FORMAT) as tar:
            for member in members:
                tar.add(PLACE / member, member, filter=anonymous)
    finally:
        subprocess.run(["chmod", "-R", "u+w", PLACE], check=True)
        shutil.rmtree(PLACE)


if __name__ == "__main__":
    main(*sys.argv[1:])
