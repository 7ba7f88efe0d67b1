"""What the evaluator does in the rows of `wire.py`. Each function gives the seconds of one call."""

from __future__ import annotations

import statistics
import time
from typing import Any

ARRAY_BYTES = 4_000_000


def work(x: Any) -> Any:
    """Reads all of `x`, and returns as much, in 5 ms on any host."""
    end = time.perf_counter() + 0.005
    y = x + 1
    while time.perf_counter() < end:
        pass
    return y


def arrays(candidate: Any, count: int) -> float:
    import numpy as np
    from parlatory_arrays import decode, encode

    return _echo_arrays(candidate, count, np.arange(ARRAY_BYTES / 8), encode, decode)


def base64_arrays(candidate: Any, count: int) -> float:
    from base64 import b64decode, b64encode

    import numpy as np

    def encode(x: Any) -> object:
        return {"shape": x.shape, "data": b64encode(x.tobytes()).decode()}

    def decode(form: Any) -> Any:
        return np.frombuffer(b64decode(form["data"])).copy()

    return _echo_arrays(candidate, count, np.arange(ARRAY_BYTES / 8), encode, decode)


def _echo_arrays(candidate: Any, count: int, x: Any, encode: Any, decode: Any) -> float:
    """Each array is new to the store."""
    candidate.handle({"op": "reset", "seed": 0})
    began = time.perf_counter()
    for number in range(count):
        x[0] = number + 1
        y = decode(candidate.handle({"op": "echo", "x": encode(x)})["x"])
    seconds = time.perf_counter() - began
    if (y != x).any():
        raise RuntimeError("the echo is not what was sent")
    return seconds / count


def executions(candidate: Any, count: int) -> float:
    candidate.execute("0\n")
    began = time.perf_counter()
    for number in range(count):
        if (done := candidate.execute(f"{number}\n")).stdout != f"{number}\n":
            raise RuntimeError(f"the program failed: {done}")
    return (time.perf_counter() - began) / count


def trusted_time(candidate: Any, count: int) -> float:
    """The time that is reported for `work`."""
    import numpy as np
    from parlatory_arrays import encode

    candidate.handle({"op": "reset", "seed": 0})
    times = []
    for number in range(count):
        x = np.arange(ARRAY_BYTES / 8) + number
        times.append(candidate.measure({"op": "work", "x": encode(x)})[1].wall_seconds)
    return float(statistics.median(times))
