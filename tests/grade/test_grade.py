"""`parlatory grade`: shapes of problems, verdicts, output and records."""

import gzip
import json
import sqlite3

import pytest

from support.grading import ADD, DOUBLE, DOUBLER, grade, lines, verdicts

RIGHT, WRONG = "    return a + b\n", "    return 3\n"


def test_each_failure_of_a_function_has_its_verdict(lab, start):
    codes = {
        RIGHT: "accepted",
        f"Here it is:\n```python\ndef add(a, b):\n{RIGHT}```\nDone.": "accepted",
        WRONG: "wrong_answer",
        "    while True: pass\n": "time_limit",
        "    return len(b'x' * (300 << 20))\n": "memory_limit",
        "    return 1 / 0\n": "runtime_error",
        "    return (\n": "build_error",
    }
    done = grade(lab, ADD, codes, "--time-limit", 0.5, "--memory-mib", 100)
    assert verdicts(done) == list(codes.values())
    assert [line["sample"] for line in done.records] == list(range(len(codes)))
    assert done.records[2]["failure"] == {
        "case": "test",
        "detail": "AssertionError",
        "test": "assert candidate(40, 2) == 42",
        "input": "40, 2",
        "got": "3",
    }
    assert "pass@1 = 0.2857" in done.stderr


def test_each_failure_of_a_program_has_its_verdict_and_its_share(lab):
    codes = {
        DOUBLER: ("accepted", 1),
        "print(reduce(add, [int(stdin.readline())] * 2), end=' ')": ("accepted", 1),
        "print(2)": ("wrong_answer", 0.5),
        DOUBLER + "exit(3)": ("runtime_error", 0),
        "if input() == '1': time = __import__('time').sleep(9)\nprint(42)": ("time_limit", 0.5),
        "while True: print('x' * 9999)": ("output_limit", 0),
        "print(": ("build_error", 0),
    }
    done = grade(lab, DOUBLE, codes, "--time-limit", 0.7)
    assert [(it["verdict"], it["score"]) for it in done.records] == list(codes.values())
    assert done.records[0]["compare"] == "livecodebench"
    early = grade(lab, DOUBLE, ["print(2)"], "--stop-early").record
    assert (early["score"], early["failure"]["expected"]) == (0, "42\n")


def test_assert_lists_use_the_samples_classes_exceptions_and_changes(lab):
    problem = {
        "test_setup_code": "root = Node(1)\nroot.next = Node(2)",
        "test_list": [
            "assert total(root) == 3",
            "items = [2, 1]\norder(items)\nassert items == [1, 2]",
            "try:\n    total(None)\n    assert False\nexcept AttributeError:\n    pass",
            "assert math.isnan(odd()[0]) and odd()[1:] == (-math.inf, {1}, 2**99, b'x')",
            "assert list(count_to(2)) == [0, 1]",
            "assert total(root) == 4",
        ],
    }
    code = """
class Node:
    def __init__(self, value): self.value, self.next = value, None
def total(node): return node.value + (total(node.next) if node.next else 0)
def order(items): items.sort()
def odd(): return float("nan"), float("-inf"), {1}, 2**99, b"x"
def count_to(end): yield from range(end)
"""
    line = grade(lab, problem, [code]).record
    assert (line["cases_passed"], line["failure"]["case"]) == (5, "6")


def test_calls_take_json_lines_or_decoded_lists(lab):
    huge = 10**400
    text = {"fn_name": "merge", "inputs": ["[1]\n[2]", f"[{huge}]\n[NaN]"]}
    text["outputs"] = ["[1, 2]", f"[{huge}, NaN]"]
    method = "class Solution:\n    def merge(self, a: List[int], b): return (*a, *b)"
    crashes = "def merge(a, b): return a + b if a == [1] else sys.exit(0)"
    done = grade(lab, {"input_output": json.dumps(text)}, [method, crashes])
    assert [(it["verdict"], it["score"]) for it in done.records] == [
        ("accepted", 1),
        ("runtime_error", 0.5),
    ]
    apps = {"fn_name": "f", "inputs": [[{"1": huge}], [{"1": float("inf")}]]}
    apps["outputs"] = [[huge], [float("inf")]]
    assert verdicts(grade(lab, apps, ["def f(table): return table[1]"])) == ["accepted"]


def test_a_reference_gives_the_expected_values_with_evalplus_tolerance(lab):
    problem = {**ADD, "canonical_solution": RIGHT, "atol": 0}
    problem |= {"base_input": [[0.1, 0.2]], "plus_input": [[1e9, 1.0], [float("inf"), 1.0], [1, 2]]}
    codes = ["    return a + b + 1e-9 * (a < 1)\n", "    return min(a + b, 9e9)\n", WRONG]
    done = grade(lab, problem, codes)
    assert [(it["score"], it["base_passed"]) for it in done.records] == [
        (1, True),
        (0.75, True),
        (0.25, False),
    ]


def test_a_broken_problem_is_an_error_and_no_verdict(lab):
    for test in ["def check(:", "import no_such_module", "METADATA = {}"]:
        done = grade(lab, {**ADD, "test": test}, [RIGHT], "--out", "results.jsonl")
        assert (done.status, done.record["verdict"], done.record["score"]) == (2, None, None)
        assert "add: gives no verdict" in done.stderr and "pass@1" not in done.stderr
        assert not (lab.path / "results.jsonl").exists()


def test_malformed_lines_are_named_and_the_rest_are_graded(lab):
    problems = lab.write("p.jsonl.gz", gzip.compress(f"{json.dumps(ADD)}\n".encode()))
    good = json.dumps({"task_id": "add", "completion": RIGHT, "seed": 7})
    rows = ["\ufeff" + good, "", "{oops", '{"task_id": "sub", "completion": ""}', "{}", good]
    samples = lab.write("s.jsonl", "\r\n".join(rows))
    done = lab("grade", problems, samples, "--json", "--out", "results.jsonl")
    assert (done.status, [it["sample"] for it in done.records]) == (2, [0, 4])
    for message in ["line 3: is not JSON", "line 4: is for sub", "line 5: has no `completion`"]:
        assert message in done.stderr
    assert "pass@1" not in done.stderr and "no pass@k" in done.stderr
    results = (lab.path / "results.jsonl").read_text().splitlines()
    assert [json.loads(it) for it in results] == 2 * [
        {**json.loads(good), "result": "passed", "passed": True}
    ]
    assert lab("grade", problems, samples, "--out", samples).status == 2
    assert samples.read_text().count("\n") == 5


def test_a_failed_generation_counts_and_a_line_of_a_log_does_not(lab):
    rows = [{"completion": it} for it in (RIGHT, WRONG + "# \ud83d", None, float("nan"))]
    text = "".join(json.dumps(it) + "\n" for it in [*rows, {"error": "timeout"}])
    files = lines(lab, "p.jsonl", [ADD]), lab.write("s.jsonl", "[INFO] started\n" + text)
    done = lab("grade", *files, "--json", "--out", "results.jsonl")
    assert "line 1: is not a JSON object" in done.stderr and "pass@1 = 0.2" in done.stderr
    results = (lab.path / "results.jsonl").read_text().splitlines()
    assert [json.loads(it)["passed"] for it in results] == [True] + 4 * [False]


def test_people_get_a_table_in_which_a_samples_text_stays_text(lab):
    problems = lines(lab, "problems.jsonl", [ADD, DOUBLE])
    program = lab.write("escape.py", r"print('\x1b[2J')")
    done = lab("grade", problems, program, "--task-id", "double")
    assert "wrong_answer   1" in done.stdout and "over 1 of the 2 problems" in done.stdout
    assert r"got      \u{1b}[2J\n" in done.stdout
    assert "--task-id" in lab("grade", problems, program).stderr


def test_resume_grades_only_what_is_new_or_has_other_conditions(lab):
    def ids(codes, *flags):
        return [line["run_id"] for line in grade(lab, ADD, codes, "--resume", *flags).records]

    first = ids([RIGHT, WRONG])
    second = ids([RIGHT, WRONG, RIGHT])
    assert second[:2] == first and len(set(second)) == 3
    assert ids([RIGHT], "--time-limit", 9)[0] not in second


@pytest.mark.parametrize(("problem", "code"), [(ADD, RIGHT), (DOUBLE, DOUBLER)])
def test_a_record_verifies_packs_merges_and_replays(lab, problem, code):
    chatty = "import sys; print('said', file=sys.stderr)\n"
    codes = [code, code + chatty, code + chatty]
    run = grade(lab, problem, codes, "--jobs", 1).records[-1]["run_id"]
    assert not (lab.store / "runs").exists() and not (lab.store / "programs").exists()
    for flags in [(), ("--evaluator",)]:
        assert lab("audit", "replay", run, *flags).status == 0
    assert lab("audit", "pack", run, "--out", "run.pack").status == 0
    key = lab.key_of(lab.store)
    assert lab("audit", "merge", "run.pack", "--store", "other", "--key", key).status == 0
    assert lab("audit", "replay", run, "--store", "other").status == 0
    assert lab("audit", "report", run, "--out", "report.html").status == 0
    assert lab("audit", "prune", "--older-than", "0s").status == 0
    for store in [lab.store, "other"]:
        assert lab("audit", "verify", "--store", store).status == 0

    with sqlite3.connect(lab.store / "audit.sqlite") as database:
        forge = (
            "UPDATE entries SET entry = replace(entry, 'line 3', 'line 4') WHERE entry GLOB '=*'"
        )
        assert database.execute(forge).rowcount > 0
    database.close()
    assert lab("audit", "verify", run).status != 0


def test_past_the_budget_payloads_are_dropped_and_chains_stay(lab):
    done = grade(lab, ADD, [RIGHT], "--policy", lab.policy("[payloads]\nstore_mib = 0"))
    assert verdicts(done) == ["accepted"]
    assert "keeps only the digests" in done.stderr and "an hour at this pace" in done.stderr
    assert lab("audit", "verify").status == 0
