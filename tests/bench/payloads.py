"""The requests of an echo, each unlike any other. Both sides of a row send the same."""

from __future__ import annotations

import random
import time
from collections.abc import Callable

_MIB = 1 << 20


def seconds_per_echo(call: Callable[[object], object], kind: str, count: int) -> float:
    generator = random.Random(0)
    body = {
        "small": "x" * 70,
        "text": generator.randbytes(_MIB // 2).hex(),
        # Each takes 19.3 bytes as JSON.
        "floats": [generator.random() for _ in range(_MIB * 10 // 193)],
    }[kind]
    call({"op": "echo"})
    began = time.perf_counter()
    for number in range(count):
        request = {"op": "echo", "n": number, "x": body}
        reply = call(request)
    seconds = time.perf_counter() - began
    if reply != request:
        raise RuntimeError("the echo is not what was sent")
    return seconds / count
