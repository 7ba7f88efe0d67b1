"""Grades the samples beside this file in the usual way: program and test in one process.

It has no jail, so give it nothing else.
"""

import json
from pathlib import Path
from typing import Any


def read(name: str) -> list[Any]:
    return [json.loads(line) for line in Path(__file__).with_name(name).read_text().splitlines()]


problems = {problem["task_id"]: problem for problem in read("problems.jsonl")}
samples, passed = read("samples.jsonl"), 0
for sample in samples:
    problem = problems[sample["task_id"]]
    program = problem["prompt"] + sample["completion"] + problem["test"]
    try:
        exec(f"{program}\ncheck({problem['entry_point']})", {})
        passed += 1
    except Exception:
        pass
print(
    f"A plain grader passes {passed} of the {len(samples)} samples. This is parlatory's verdict:\n"
)
