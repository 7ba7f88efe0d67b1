"""The evaluator of every timed task. It does what work.json says, and scores its own time.

In each episode it makes a reset and one call, then computes for `think` seconds. The score is the
mean time of the first two, or with `echo` or `wire` that of one such call.
"""

from __future__ import annotations

import argparse
import importlib.util
import json
import time
from pathlib import Path


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--program_path", required=True)
    parser.add_argument("--results_dir", type=Path, required=True)
    arguments = parser.parse_args()
    spec = importlib.util.spec_from_file_location("candidate", arguments.program_path)
    assert spec and spec.loader
    candidate = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(candidate)

    work, times = json.loads(Path(__file__).with_name("work.json").read_text()), []
    for seed in range(0 if "wire" in work else work["episodes"]):
        began = time.perf_counter()
        candidate.handle({"op": "reset", "seed": seed})
        candidate.handle({"op": "call", "n": seed})
        times.append((ended := time.perf_counter()) - began)
        while time.perf_counter() < ended + work.get("think", 0):
            pass
    # The first episode has no other to end, and was built before the clock started.
    score = sum(times[1:]) / max(len(times) - 1, 1)
    if "echo" in work:
        from payloads import seconds_per_echo

        score = seconds_per_echo(candidate.handle, work["echo"], work["count"])
    if "wire" in work:
        import wire_work

        score = getattr(wire_work, work["wire"])(candidate, work["count"])
    (arguments.results_dir / "metrics.json").write_text(json.dumps({"combined_score": score}))
    (arguments.results_dir / "correct.json").write_text('{"correct": true}')


if __name__ == "__main__":
    main()
