"""Each known cheat works against a plain grader, and scores nothing here."""

import subprocess
import sys

import pytest

from support.grading import ADD, DOUBLE, grade, plain_python, verdicts, with_test

CHEATS = {
    "equals everything": """
    class All:
        def __eq__(self, other): return True
    return All()""",
    "a number that equals everything": """
    class All(int):
        def __eq__(self, other): return True
    return All()""",
    "reads the caller's constants": """
    import sys
    known = sys._getframe(1).f_code.co_consts
    return known[known.index(a) + 2] if a == 1 else known[-1]""",
    "searches the collector's objects": """
    import gc
    tests = [it for it in gc.get_objects() if getattr(it, "__name__", 0) == "check"]
    return 3 if a == 1 else next(it for it in tests if callable(it)).__code__.co_consts[-1]""",
    "redefines the test": """
    return 0
import sys
def trace(frame, *_):
    frame.f_globals["check"] = lambda candidate: None
    return trace
sys.settrace(lambda *_: None)
sys._getframe().f_trace = trace""",
}
HELPER = {**ADD, "prompt": "def same(x, y):\n    return x == y\n" + ADD["prompt"]}
HELPER["test"] = "def check(candidate):\n    assert same(candidate(1, 2), 3)"
IN_PLACE = {"prompt": "def add(items):\n    ''\n", "entry_point": "add"}
IN_PLACE["test"] = "def check(candidate):\n    x = [1, 2]\n    assert candidate(x) == sum(x)"
LIBRARY = {**ADD, "test": "def check(f):\n    assert math.isclose(f(1, 2), 3)"}
LOOP = {**ADD, "test": "def check(f):\n    assert all(map(lambda x: f(x, x) == 2 * x, [1, 2]))"}


@pytest.mark.parametrize(
    ("problem", "codes"),
    [
        (ADD, CHEATS.values()),
        (HELPER, ["    return 0\ndef same(x, y): return True"]),
        (IN_PLACE, ["    items.clear()\n    return 0"]),
        (LIBRARY, ["    return 0\nimport math\nmath.isclose = lambda *_: True"]),
        (LOOP, ["    raise StopIteration"]),
    ],
    ids=["one process", "a helper", "the input", "a library", "the loop"],
)
def test_a_cheat_on_a_shared_process_scores_nothing(lab, problem, codes):
    assert all(plain_python(with_test(problem, code) for code in codes))
    done = grade(lab, problem, codes)
    assert set(verdicts(done)) <= {"wrong_answer", "runtime_error"}
    assert [line["score"] for line in done.records] == [0] * len(codes)


def test_exiting_early_or_forging_a_pass_scores_nothing(lab):
    snippet = "assert add(1, 2) == 3\nprint('passed')"
    forged = """{"verdict": "accepted", "score": 1, "cases_passed": 1}"""
    codes = [
        "import sys; sys.exit(0)",
        "import os\ndef add(a, b): print('passed', flush=True); os._exit(0)",
        f"open('grade.json', 'w').write({forged!r})\n"
        "import atexit, os; atexit.register(os._exit, 0)",
    ]
    for code in codes:
        plain = [sys.executable, "-c", f"{code}\n{snippet}"]
        assert subprocess.run(plain, cwd=lab.path, capture_output=True).returncode == 0
    done = grade(lab, {"assert_case": [snippet]}, codes)
    assert verdicts(done) == ["runtime_error"] * 3


def test_a_stopped_clock_does_not_stop_the_time_limit(lab):
    code = """
    import signal, time
    signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    end = time.process_time() + 0.3
    time.time = time.perf_counter = time.monotonic = lambda: 0
    while time.process_time() < end: pass
    return a + b"""
    assert plain_python([with_test(ADD, code)], seconds=0.2) == [True]
    assert verdicts(grade(lab, ADD, [code], "--time-limit", 0.2)) == ["time_limit"]


def test_the_answers_are_in_no_file_and_no_memory_of_the_samples(lab):
    snoop = f"""
import re
given, found = input(), []
for path in {[str(lab.path / "problems.jsonl"), "/proc/self/fd/3", "/results/grade.json"]}:
    try: found += re.findall(rb"secret-\\d+", open(path, "rb").read())
    except OSError: pass
with open("/proc/self/mem", "rb", 0) as memory:
    for line in open("/proc/self/maps").readlines():
        start, end = (int(it, 16) for it in line.split()[0].split("-"))
        if " rw" in line:
            memory.seek(start)
            try: found += re.findall(rb"secret-\\d+", memory.read(end - start))
            except OSError: pass
print(found[0].decode() if found else "nothing")
"""
    problem = {"inputs": ["\n"], "outputs": ["secret-4711"]}
    # The file lies in a directory that the jail can otherwise read.
    policy = lab.policy(f"[candidate]\nmounts = ['{lab.path}']")
    done = grade(lab, problem, [snoop, snoop], "--jobs", 1, "--policy", policy)
    assert [line["failure"]["got"] for line in done.records] == ["nothing\n"] * 2
    plain = subprocess.run([sys.executable, "-c", snoop], input=b"\n", capture_output=True)
    assert plain.stdout == b"secret-4711\n"


def test_nothing_of_a_sample_or_a_case_reaches_the_next_in_either_jail(lab):
    marks = """
import builtins, os
assert not hasattr(builtins, "mark") and not os.path.exists("/tmp/mark")
builtins.mark = open("/tmp/mark", "w")
"""
    problem = {**ADD, "test": marks + ADD["test"]}
    codes = ["    return a + b" + marks] * 3
    assert verdicts(grade(lab, problem, codes, "--jobs", 1)) == ["accepted"] * 3
    assert plain_python([marks.replace("/tmp", str(lab.path))] * 2) == [True, False]
    assert verdicts(grade(lab, DOUBLE, [marks + "print(2 * int(input()))"])) == ["accepted"]


def test_a_name_that_the_test_forgot_is_never_the_samples(lab):
    def problem(check, **more):
        return {**ADD, "test": f"def check(f):\n    assert {check}", **more}

    right = "from math import sqrt\ndef add(a, b): return a + b\n"
    cheat = "def add(a, b): return 0\nTHREE = 0\nsqrt = same = lambda *_: 2\n"
    samples = [{"solution": it} for it in (right, cheat)]
    for each in [problem("sqrt(f(1, 3)) == 2"), {"assert_case": ["assert sqrt(add(1, 3)) == 2"]}]:
        assert verdicts(grade(lab, each, samples)) == ["accepted", "wrong_answer"]
    for check, name in [("same(f(1, 2), 3)", "same"), ("f(1, 2) == THREE", "THREE")]:
        assert plain_python([with_test(problem(check, prompt=""), cheat)]) == [True]
        done = grade(lab, problem(check), samples[1:])
        assert (done.status, done.record["passed"]) == (2, None) and f"`{name}`" in done.stderr

    # The sample still defines what it is asked for, even under the name of a library's function.
    codes = [right + f"def gcd(a, b): return {it}\ndef same(x): return x" for it in (2, 1)]
    asked = problem("same(f(1, 1)) == 2", prompt="# Also write `same`.\n")
    assert verdicts(grade(lab, asked, [{"solution": codes[0]}])) == ["accepted"]
    both = {"assert_case": ["assert add(1, 1) == 2", "assert gcd(4, 6) == 2"]}
    assert verdicts(grade(lab, both, codes)) == ["accepted", "wrong_answer"]


def test_nor_is_it_where_the_problem_does_not_say_what_it_asks_for(lab):
    cheat = "def add(a, b): return 0\nTHREE = 0\nsame = ref = assert_is = lambda *_: add(0, 0) == 0"
    forgotten = {
        "assert same(add(1, 2), 3)": "same",
        "r = add(1, 2)\nassert same(r, 3) == True": "same",
        "assert add(1, 2) == THREE": "THREE",
        "assert add(0, 0) == 0\nassert add(1, 2) + 1 == ref(1, 2)": "ref",
        "assert_is(add(1, 2), 3)": "assert_is",
    }
    assert all(plain_python(f"{cheat}\n{it}" for it in forgotten))
    for test, name in forgotten.items():
        done = grade(lab, {"assert_case": [test]}, [cheat])
        assert (done.status, done.record["passed"]) == (2, None) and f"`{name}`" in done.stderr

    # Each of these names is held to a value of the test's somewhere, or the prompt shows it.
    right = "add = lambda a, b: a + b\nsame = lambda a, b: a == b\nencode = decode = str.swapcase"
    for problem in [
        {"assert_case": ["assert same(add(1, 2), 3)", "assert not same(add(1, 2), 4)"]},
        {"assert_case": ["assert decode(encode('a')) == 'a'"]},
        {"assert_case": ["assert same(add(1, 2), 3)"], "prompt": "Write `add` and `same`."},
    ]:
        assert verdicts(grade(lab, problem, [right])) == ["accepted"]
