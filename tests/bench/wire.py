"""The rows of attachments, executions and trusted time."""

from __future__ import annotations

import inspect
import os
import socket
import statistics
import subprocess
import time
from collections.abc import Iterator
from functools import partial

import baselines
import wire_work
from measure import Row
from workbench import ROOT, Workbench

ARRAYS = """from parlatory_arrays import decode, encode
def handle(request):
    if "x" in request:
        return {"x": encode(decode(request["x"]))}
"""
_BASE64 = """from base64 import b64decode, b64encode
import numpy as np
def handle(request):
    if "x" in request:
        x = np.frombuffer(b64decode(request["x"]["data"])).copy()
        return {"x": {"shape": x.shape, "data": b64encode(x.tobytes()).decode()}}
"""
_WORK = f"""from __future__ import annotations
import time
from parlatory_arrays import decode, encode
{inspect.getsource(wire_work.work)}
def handle(request):
    if "x" in request:
        return encode(work(decode(request["x"])))
"""
_C = """#include <stdio.h>
int main(void) {
    char line[99];
    return !fgets(line, sizeof line, stdin) || fputs(line, stdout) < 0;
}
"""


def rows(bench: Workbench) -> Iterator[Row]:
    def side(function: str, count: int, source: str, suffix: str = ".py") -> partial[float]:
        program = bench.fresh(suffix)
        program.write_text(source)
        return partial(bench.inner_seconds, bench.task(wire=function, count=count), program)

    raw = side("arrays", 40, ARRAYS)
    work = "a 4 MB array there and back"
    yield Row(work, raw, "as base64", side("base64_arrays", 10, _BASE64), 1 / 8, 3)
    yield Row("the same", raw, "a raw relay", _raw_relay, None, 3)

    built = bench.fresh()
    subprocess.run(["cc", "-O2", "-xc", "-", "-o", built], input=_C, text=True, check=True)
    plain = partial(_run, [*baselines.bubblewrap_command(), str(built)])
    yield Row("executing a C program", side("executions", 50, _C, ".c"), "bubblewrap", plain, 1, 5)

    script = bench.program("print(input())")
    ours, plain = (
        side("executions", 50, script.read_text()),
        partial(_run, [bench.python, str(script)]),
    )
    yield Row("executing a Python script", ours, "subprocess.run", plain, 1 / 2, 5)

    timed = side("trusted_time", 30, _WORK)
    yield Row("trusted time of 5 ms, 4 MB each way", timed, "native", _native, 1.15, 3)

    wrapped = partial(_wrapped_sort, bench)
    ours, native = partial(wrapped, "program_ms"), partial(wrapped, "baseline_ms")
    yield Row("a wrapped evaluator's timing of a 4 MB sort", ours, "native", native, 1.15, 3)


def _wrapped_sort(bench: Workbench, metric: str) -> float:
    case = ROOT / "tests/fixtures/wrap/timed-score"
    flags = ["--program_path", case / "program.py", "--results_dir", bench.fresh()]
    [record] = bench("wrap", case / "evaluator.py", *flags).records()
    return float(record["metrics"][metric]) / 1000


def _run(command: list[str], count: int = 50) -> float:
    began = time.perf_counter()
    for _ in range(count):
        subprocess.run(command, input=b"1\n", capture_output=True, check=True)
    return (time.perf_counter() - began) / count


def _native() -> float:
    import numpy as np

    def once(x: object) -> float:
        began = time.perf_counter()
        wire_work.work(x)
        return time.perf_counter() - began

    return statistics.median(once(np.arange(wire_work.ARRAY_BYTES / 8)) for _ in range(30))


def _raw_relay(count: int = 40) -> float:
    """The same bytes through two socket pairs, with nothing checked, copied again or stored."""
    buffer = memoryview(bytearray(wire_work.ARRAY_BYTES))

    def receive(source: socket.socket) -> None:
        source.recv_into(buffer, len(buffer), socket.MSG_WAITALL)

    def forward(*hops: tuple[socket.socket, socket.socket]) -> int:
        if not (child := os.fork()):
            for source, target in hops * count:
                receive(source)
                target.sendall(buffer)
            os._exit(0)
        return child

    (near, left), (right, far) = socket.socketpair(), socket.socketpair()
    with near, left, right, far:
        children = [forward((left, right), (right, left)), forward((far, far))]
        began = time.perf_counter()
        for _ in range(count):
            near.sendall(buffer)
            receive(near)
        seconds = time.perf_counter() - began
    for child in children:
        os.waitpid(child, 0)
    return seconds / count
