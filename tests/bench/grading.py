"""Grading beside graders with no jail, under load, and at scale. Each side has two workers."""

from __future__ import annotations

import gzip
import http.client
import json
import os
import sqlite3
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from measure import Row, duration
from workbench import BINARY, ROOT, Timed, Workbench

_PEERS = ROOT / ".venv/peers"
_PROBLEMS = _PEERS / "human_eval/data/HumanEval.jsonl.gz"
# Divides the sizes of `at_scale`, for trying it out.
_DIVISOR = int(os.environ.get("PARLATORY_BENCH_DIVISOR", "1"))
_TIME_GROWTH, _MEMORY_GROWTH_MIB, _STORE_BYTES = 12.5, 8, 8000

_HUMAN_EVAL = """
import sys
from human_eval.evaluation import evaluate_functional_correctness as evaluate
assert evaluate(sys.argv[1], [1], 2)["pass@1"] == 1
"""


def _problems() -> list[dict[str, Any]]:
    return [json.loads(line) for line in gzip.open(_PROBLEMS)]


def _samples(bench: Workbench, count: int) -> Path:
    """HumanEval's solutions in turn, no two of them the same text."""
    path, problems = bench.fresh(".jsonl"), _problems()
    with path.open("w") as file:
        for number in range(count):
            problem = problems[number % len(problems)]
            code = f"{problem['canonical_solution']}\n# {path.stem} {number}\n"
            print(json.dumps({"task_id": problem["task_id"], "completion": code}), file=file)
    return path


def _grade(bench: Workbench, samples: Path, store: Path, watch: bool = False) -> Timed:
    timed = bench("grade", _PROBLEMS, samples, "--jobs", 2, store=store, watch=watch)
    if not all(line["passed"] for line in timed.records()):
        raise RuntimeError("a solution failed")
    return timed


def _seconds(command: list[Any], **options: Any) -> float:
    began = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True, **options)
    return time.perf_counter() - began


def rows(bench: Workbench) -> Iterator[Row]:
    samples = _samples(bench, 5 * 164)
    environment = {**os.environ, "PYTHONPATH": str(_PEERS)}
    yield Row(
        "HumanEval's solutions, five times each",
        lambda: _grade(bench, samples, bench.fresh()).seconds,
        "human-eval",
        lambda: _seconds([bench.python, "-c", _HUMAN_EVAL, samples], env=environment),
        1 / 1.5,
        2,
    )

    problem = _problems()[0]
    code = problem["prompt"] + problem["canonical_solution"]
    whole = f"{code}\n{problem['test']}\ncheck({problem['entry_point']})"
    with bench.pool(2) as pool:

        def ours() -> float:
            time.sleep(0.05)
            began = time.perf_counter()
            if not pool.grade(f"{code}# {began}", problem).passed:
                raise RuntimeError("a solution failed")
            return time.perf_counter() - began

        def plain() -> float:
            time.sleep(0.05)
            return _seconds([bench.python, "-c", whole])

        yield Row("one Pool.grade when idle", ours, "subprocess.run", plain, 1, 50)


def at_scale(bench: Workbench) -> bool:
    """Prints each result, and says whether all hold."""
    return all([_under_load(bench, 8192 // _DIVISOR), _many(bench, 100_000 // _DIVISOR)])


def _under_load(bench: Workbench, count: int) -> bool:
    flags = ["--listen", "127.0.0.1:0", "--jobs", "2", "--python", bench.python]
    command = [str(BINARY), "serve", *flags, "--store", str(bench.fresh())]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        assert server.stdout
        url = urlsplit(server.stdout.readline().strip())

        def is_right(number: int) -> bool:
            """As verl asks: on a new connection, and with 30 s to wait."""
            request = {"code": "print(2 * int(input()))", "language": "python"}
            connection = http.client.HTTPConnection(url.netloc, timeout=30)
            try:
                body = json.dumps({**request, "stdin": str(number)})
                connection.request("POST", f"{url.path}/run_code", body)
                reply = json.load(connection.getresponse())
                return bool(reply["run_result"]["stdout"] == f"{2 * number}\n")
            except (OSError, KeyError, TypeError):
                return False
            finally:
                connection.close()

        began = time.perf_counter()
        with ThreadPoolExecutor(64) as threads:
            wrong = count - sum(threads.map(is_right, range(count)))
        seconds = time.perf_counter() - began
        server.terminate()
    verdict = "  MISSED" if wrong else ""
    print(f"\n{count} through /run_code from 64 connections: {duration(seconds)},", end=" ")
    print(f"{wrong} lost or timed out{verdict}", flush=True)
    return not wrong


def _many(bench: Workbench, count: int) -> bool:
    small = _grade(bench, _samples(bench, count // 10), bench.fresh(), watch=True)
    large = _grade(bench, _samples(bench, count), store := bench.fresh(), watch=True)
    database = sqlite3.connect(store / "audit.sqlite")
    [(payloads,)] = database.execute("SELECT payload_bytes FROM totals")
    database.close()
    each = (sum(it.stat().st_blocks * 512 for it in store.rglob("*")) - payloads) / count
    growth = large.seconds / small.seconds
    before, after = (timed.peak_bytes / (1 << 20) for timed in (small, large))
    met = growth <= _TIME_GROWTH and after - before <= _MEMORY_GROWTH_MIB and each <= _STORE_BYTES
    print(
        f"{count} samples: {duration(large.seconds)}, which is {growth:.1f}x a tenth of them;",
        f"peaks of {before:.1f} and {after:.1f} MiB; {each / 1000:.1f} KB of store a sample",
        f"beyond code and payloads{'' if met else '  MISSED'}",
        flush=True,
    )
    return met
