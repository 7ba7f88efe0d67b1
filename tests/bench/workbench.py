"""A directory of tasks and programs, and the release binary to run on them."""

from __future__ import annotations

import hashlib
import itertools
import json
import os
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
BINARY = Path(os.environ.get("PARLATORY_BINARY", ROOT / "target/release/parlatory")).resolve()
RELEASED = Path(os.environ.get("PARLATORY_RELEASED", ROOT / "target/released/parlatory")).resolve()
ECHO = "def handle(request):\n    return request\n"


@dataclass
class Timed:
    seconds: float
    stdout: str
    # The supervisor's own, without its jails.
    peak_bytes: int

    def records(self) -> list[Any]:
        return [json.loads(line) for line in self.stdout.splitlines()]


class Workbench:
    def __init__(self, path: Path, binary: Path = BINARY) -> None:
        self.path, self.binary, self.python = path, binary, sys.executable
        self._numbers = itertools.count()

    def released(self) -> Workbench:
        """Another, for the last release, which cannot open a store of ours."""
        (path := self.fresh()).mkdir()
        return Workbench(path, RELEASED)

    def pool(self, jobs: int) -> Any:
        """A `parlatory.Pool` of this checkout."""
        sys.path.insert(0, str(ROOT / "supervisor/python"))
        os.environ["PATH"] = f"{self.binary.parent}{os.pathsep}{os.environ['PATH']}"
        return __import__("parlatory").Pool(jobs, store=self.fresh(), python=self.python)

    def fresh(self, suffix: str = "") -> Path:
        return self.path / f"{next(self._numbers)}{suffix}"

    def program(self, source: str = ECHO) -> Path:
        """A file that no other has the digest of."""
        path = self.fresh(".py")
        path.write_text(f"{source}\nNUMBER = {path.stem}\n")
        return path

    def task(self, episodes: int = 1, **work: object) -> Path:
        """A task whose evaluator does this `work`. See evaluate.py."""
        path = self.fresh()
        (path / "resources/search").mkdir(parents=True)
        for name in ("evaluate.py", "payloads.py", "wire_work.py"):
            shutil.copy(Path(__file__).with_name(name), path)
        (path / "work.json").write_text(json.dumps({"episodes": episodes, **work}))
        (path / "task.md").touch()
        example = ROOT / "resources/tasks/co2-forecast/task_contract.json"
        contract = json.loads(example.read_text())
        contract["canonical_task"]["sha256"] = hashlib.sha256().hexdigest()
        contract["provenance"]["artifacts"] = []
        del contract["metrics"]["search"][1:]
        protocol = {k: v for k, v in contract["protocol"].items() if "reset_sequence" not in k}
        seeds = {"search_seeds": list(range(episodes)), "final_seeds": [10**9]}
        contract["protocol"] = {**protocol, **seeds, "final_reset_sequence": [10**9]}
        limits = {"max_candidate_rpc_calls": 10**6, "wall_clock_seconds": 600, "memory_gb": 2}
        contract["compute"]["search"].update(limits)
        (path / "task_contract.json").write_text(json.dumps(contract))
        return path

    def __call__(self, *arguments: object, store: Path | None = None, watch: bool = False) -> Timed:
        """Runs `parlatory`. To `watch` its memory costs a little time."""
        options = ["--json", "--python", self.python, "--store", store or self.path / "store"]
        stdout, stderr, peak = self.path / "stdout", self.path / "stderr", 0
        with stdout.open("w") as out, stderr.open("w") as err:
            began = time.perf_counter()
            command = [str(word) for word in (self.binary, *arguments, *options)]
            process = subprocess.Popen(command, stdout=out, stderr=err, cwd=self.path)
            while watch and process.poll() is None:
                status = Path(f"/proc/{process.pid}/status").read_text().partition("VmHWM:")[2]
                peak = int(status.split()[0]) << 10 if status else peak
                time.sleep(0.002 + (time.perf_counter() - began) / 1000)
            failed = process.wait()
            seconds = time.perf_counter() - began
        if failed:
            raise RuntimeError(f"{arguments[:3]}: {stderr.read_text()}{stdout.read_text()[:2000]}")
        return Timed(seconds, stdout.read_text(), peak)

    def inner_seconds(self, task: Path, program: Path) -> float:
        """What the task's evaluator has timed, in a new store that keeps every payload."""
        store = self.fresh()
        [record] = self("run", task, program, store=store).records()
        if record["faults"] or record["dropped_payloads"] or record["start"]["cold_imports"]:
            raise RuntimeError(f"the run was not as it should be: {record}")
        shutil.rmtree(store)
        return float(record["metrics"]["combined_score"])
