"""Public problem sets get their known verdicts."""

import re
import shutil

import pytest

from support.grading import lines, outside, plain_python, problem_set, with_test
from support.lab import sizes
from support.toolchains import need_toolchains

# Helpers from the prompt, a call by the entry point's name, `is`, and random inputs.
AWKWARD = [f"HumanEval/{number}" for number in (32, 33, 38, 50, 72)]
# An entry point called `check` or `sum`, a broken prompt, a Counter, a complex number, a set.
AWKWARD += [f"MBPP/{number}" for number in (56, 126, 64, 40, 590, 341)]
EQUALS_ALL = "\n    class All:\n        def __eq__(self, other): return True\n    return All()\n"
MISTAKES = [(r"==", "!="), (r" \+ |\+(?!=)", "-"), (r"\b0\b", "1"), (r"return ", "return not ")]


def chosen(name, count):
    awkward = [it for it in problem_set(name) if count and it["task_id"] in AWKWARD]
    return problem_set(name, count) + awkward


def passes(lab, name, problems, completions, *flags):
    pairs = zip(problems, completions, strict=True)
    samples = [{"task_id": problem["task_id"], "completion": code} for problem, code in pairs]
    done = lab("grade", outside(name), lines(lab, "samples.jsonl", samples), "--json", *flags)
    assert done.status == 0, done.stderr
    return done.records


@sizes("count", 3, None)
@pytest.mark.parametrize("name", ["HumanEval.jsonl.gz", "HumanEvalPlus.jsonl.gz"])
def test_every_solution_of_human_eval_passes(own_lab, name, count):
    problems = chosen(name, count)
    graded = passes(own_lab, name, problems, [it["canonical_solution"] for it in problems])
    assert len(graded) == (count and len(problems) or 164)
    assert [it for it in graded if not it["passed"]] == []


@sizes("count", 3, None)
def test_an_object_that_equals_everything_passes_nothing(own_lab, count):
    problems = problem_set("HumanEval.jsonl.gz", count)
    plainly = plain_python(with_test(it, EQUALS_ALL) for it in problems)
    assert sum(plainly) >= 0.9 * len(problems)
    graded = passes(own_lab, "HumanEval.jsonl.gz", problems, [EQUALS_ALL] * len(problems))
    assert [it for it in graded if it["passed"] or it["score"]] == []


def _mistaken(number, code):
    for pattern, other in MISTAKES[number % 4 :] + MISTAKES:
        if re.search(pattern, code):
            return re.sub(pattern, other, code, count=1)
    return "\n"


@sizes("count", 6, None)
@pytest.mark.parametrize("change", [lambda _, code: code, _mistaken], ids=["solutions", "variants"])
def test_mbpp_gets_the_verdicts_of_plain_python(own_lab, change, count):
    # One solution takes about as long as the limit.
    problems = [it for it in chosen("mbpp.jsonl.gz", count) if it["task_id"] != "MBPP/123"]
    codes = [change(number, it["canonical_solution"]) for number, it in enumerate(problems)]
    plainly = plain_python(map(with_test, problems, codes), seconds=1)
    graded = passes(own_lab, "mbpp.jsonl.gz", problems, codes, "--time-limit", 1)
    assert set(plainly) == {True, False}
    assert [it for it, passed in zip(graded, plainly, strict=True) if it["passed"] != passed] == []


FOLDERS = {
    "accepted": {"accepted"},
    "wrong_answer": {"wrong_answer"},
    "time_limit_exceeded": {"time_limit"},
    "run_time_error": {"runtime_error", "memory_limit"},
    "partially_accepted": {"wrong_answer", "runtime_error"},
}


@pytest.mark.large
@pytest.mark.parametrize("name", ["hello", "guess", "oddecho"])
def test_every_kattis_submission_gets_its_folders_verdict(own_lab, name):
    need_toolchains(own_lab, "c", "cpp", "java", "rust")
    package = outside("kattis") / name
    files = [it for it in sorted(package.glob("submissions/*/*")) if it.suffix != ".kt"]
    done = own_lab("grade", package, *files, "--json")
    assert done.status == 0, done.stderr
    for file, line in zip(files, done.records, strict=True):
        assert line["sample"] == str(file)
        assert line["verdict"] in FOLDERS[file.parent.name], line


def test_scored_groups_give_their_points_without_any_compiler(own_lab):
    package = outside("kattis") / "oddecho"
    # The accepted submission in C++ is skipped when the time limit is derived.
    policy = own_lab.policy('[languages.cpp]\ntools = ["no-such-compiler"]')
    assert not shutil.which("no-such-compiler")
    partial = package / "submissions/partially_accepted/sol.py"
    line = own_lab("grade", package, partial, "--json", "--policy", policy).record
    assert (line["passed"], line["points"], line["score"]) == (False, 50, 0.5)
    assert line["time_limit"] == 1
