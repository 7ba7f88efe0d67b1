"""A simple task: one `evaluate.py`, and no contract."""

import json
import shutil

import pytest

from support.lab import need, source

FIRST_FIT = """
def solve(items, capacity):
    bins = []
    for size in sorted(items, reverse=True):
        fits = [it for it in bins if sum(it) + size <= capacity]
        fits[0].append(size) if fits else bins.append([size])
    return bins
"""


def run(lab, evaluate, program, *flags, name="main.py"):
    lab.write("task/evaluate.py", source(evaluate))
    lab.write("task/resources/search/answer.txt", "42")
    lab.write("task/resources/final/answer.txt", "43")
    ran = lab("run", "task", lab.write(name, program), "--json", "--follow", *flags)
    ran.metrics = ran.record["metrics"] if ran.stdout else None
    return ran


@pytest.mark.slow
def test_the_template_goes_from_init_to_its_final_attempt(own_lab):
    lab = own_lab
    assert lab("init", "task", "--simple").status == 0
    files = [it for it in lab.path.glob("task/**/*") if it.is_file()]
    assert sum(len(it.read_text().splitlines()) for it in files) <= 30
    baseline = lab("run", "task", "--json").record["metrics"]["combined_score"]
    # A program that appears beside the evaluator changes no conditions.
    better = lab.write("task/better.py", FIRST_FIT)
    lab.write("task/not_yet_run.py", "def solve(): pass")
    assert lab("run", "task", better, lab.write("junk.py", "solve = max")).status == 0
    ranked = [it["metrics"]["combined_score"] for it in lab("rank", "task", "--json").records]
    assert ranked[0] > ranked[1] == baseline > ranked[2] == 0
    assert lab("rank", "task", "--csv").stdout.splitlines()[0].endswith(",combined_score")
    for command in (["check"], ["sync"], ["prepare"], ["run", "--qualify"], ["freeze"]):
        done = lab(*command, "task")
        assert done.status == 0 and "warning  " not in done.stdout, done.stdout + done.stderr
    final = lab("final", "task", "--json").record
    assert final["publication"]["eligible"] and final["program"].endswith("better.py")
    assert final["metrics"]["combined_score"] != ranked[0]
    assert lab("final", "task", "--json").record["run_id"] == final["run_id"]
    for command in (["verify"], ["replay", "last"], ["replay", "last", "--evaluator"]):
        done = lab("audit", *command)
        assert done.status == 0, done.stdout + done.stderr
    assert lab("audit", "lint", "last").status == 0


def test_each_fault_costs_its_episode(lab):
    def evaluate(candidate, data):
        assert [it.name for it in data.parent.iterdir()] == ["search"]
        failed = 0
        for name in ("raises", "crashes", "hangs", "nan", "equals", "lacking", "snoops"):
            try:
                with candidate.episode(timeout=0.3 if name == "hangs" else 60) as program:
                    assert getattr(program, name)() == 42
            except candidate.Fault:
                failed += 1
        with candidate.episode() as program:
            items = [2, 1]
            assert program.sort(items) is None and items == [1, 2]
            assert program.apply(lambda x: x + 1) == 2 and not hasattr(program, "lacking")
            assert program.Counter().add() == 1 and candidate.usage.wall_seconds > 0
        with candidate.episode() as program:
            return {"combined_score": program.Counter().add(), "failed": failed, "note": "text"}

    program = """
import os, time
def raises(): raise KeyError
def crashes(): os.abort()
def hangs(): time.sleep(600)
def nan(): return float("nan")
def equals(): return type("Anything", (), {"__eq__": lambda *_: True})()
def snoops(): return int(open("/task/resources/search/answer.txt").read())
def sort(items): items.sort()
def apply(function): return function(1)
class Counter:
    total = 0
    def add(self):
        Counter.total += 1
        return Counter.total
"""
    ran = run(lab, evaluate, program)
    assert ran.metrics == {"combined_score": 1, "failed": 7}, ran.stderr


def test_a_result_cannot_answer_differently_twice(own_lab):
    def evaluate(candidate, data):
        found = {}
        for name in ("iterator", "short", "indexed", "drifting", "honest"):
            try:
                with candidate.episode() as program:
                    result = getattr(program, name)()
                    first = [it for it in result]
                    found[name] = int(first == [it for it in result] and len(result) == len(first))
            except candidate.Fault:
                found[name] = -1
        with candidate.episode() as program:
            box = program.drifting()
            assert box.total == box.total and list(program.iterator()) == [1, 2]
            box = program.honest()
            assert len(box) == 2 and box.add() is None and list(box) == [1, 2, 3]
        return {"combined_score": 1, **found}

    program = """
import itertools
numbers = itertools.count()
def iterator(): return iter([1, 2])
class honest:
    def __init__(self): self.items = [1, 2]
    def __iter__(self): return iter(self.items)
    def __len__(self): return len(self.items)
    def add(self): self.items.append(3)
class short(honest):
    def __len__(self): return 1
class indexed:
    def __getitem__(self, at): return [1, 2][at]
    def __len__(self): return 1
class drifting(honest):
    def __iter__(self): return iter([next(numbers), 0])
    total = property(lambda _: next(numbers))
"""
    ran = run(own_lab, evaluate, program)
    right = {"iterator": -1, "short": -1, "indexed": -1, "drifting": 1, "honest": 1}
    assert ran.metrics == {"combined_score": 1, **right}, ran.stderr


def judges_a_process(candidate, data):
    done = candidate.execute("20\n", args=["22"], timeout=60)
    assert done.cpu_seconds >= 0 and "22" not in candidate.source
    with candidate.episode(timeout=60) as program:
        return int(done.stdout) + done.returncode + program.add(1, 2)


@pytest.mark.parametrize(
    "name, program",
    [
        (
            "main.py",
            "import sys\ndef add(a, b): return a + b\nif __name__ == '__main__':\n"
            "    print(int(input()) + int(sys.argv[1]))\n",
        ),
        (
            "main.sh",
            'while read -r line; do case $line in *\'"add","args":[1,2]\'*) echo 3;;\n'
            "*reset*) echo null;; *) echo $((line + $1));; esac; done\n",
        ),
    ],
    ids=["python", "shell"],
)
def test_a_program_in_any_language_can_be_executed_and_called(own_lab, name, program):
    need("sh", shutil.which("sh"))
    own_lab.write("task/judging.py", source(judges_a_process))

    def evaluate(candidate, data):
        from judging import judges_a_process

        return judges_a_process(candidate, data)

    ran = run(own_lab, evaluate, program, name=name)
    assert ran.metrics == {"combined_score": 45}, ran.stderr
    assert own_lab("audit", "replay", "last", "--evaluator").status == 0


def test_blame_falls_on_whoever_failed_and_the_traceback_is_the_users(own_lab):
    def evaluate(candidate, data):
        if "trick" in candidate.source:
            exec(candidate.source)
        if "banned" in candidate.source:
            return {"combined_score": 0, "correct": False}
        with candidate.episode() as program:
            return program.solve()["x"] / 0

    for program, blame in [
        ("def solve(): raise KeyError", "candidate"),
        ("def solve(): return None", "candidate"),
        ("def solve(): return {'x': 1}", "evaluator"),
        ("print('a trick', 'that ran')", "evaluator"),
        ("# banned", None),
    ]:
        ran = run(own_lab, evaluate, program)
        assert ran.record["blame"] == blame, ran.stderr
        assert "-code/" not in ran.stderr and "trick that ran" not in ran.stderr
    assert ran.record["correct"] is False


def test_task_toml_sets_limits_and_says_what_is_wrong_with_it(own_lab):
    def evaluate(candidate, data):
        with candidate.episode() as program:
            return float(program.BEST > 0)

    lab, program = own_lab, "BEST = float('inf')"
    assert "allow_non_finite = true" in run(lab, evaluate, program).record["reason"]
    settings = "\ufeffallow_non_finite = true\r\nmemory_gb = 2\r\n[search]\r\nmax_rpc_calls = 9\r\n"
    lab.write("task/task.toml", settings)
    record = run(lab, evaluate, program).record
    assert (record["metrics"], record["limits"]["max_rpc_calls"]) == ({"combined_score": 1}, 9)
    assert record["enforced"]["candidate"]["memory_bytes"] == 2 << 30
    for text, words in [("memory = 2", "memory_gb"), ("cpu_cores = 0", "from 1"), ("=", "line 1")]:
        lab.write("task/task.toml", text)
        ran = lab("run", "task", "main.py")
        assert ran.status == 2 and "task.toml" in ran.stderr and words in ran.stderr


def test_data_that_were_searched_are_not_held_out(own_lab):
    lab = own_lab
    lab("init", "task", "--simple")
    assert lab("run", "task").status == 0
    search, final = (lab.path / f"task/resources/{it}/cases.json" for it in ("search", "final"))
    final.unlink()
    assert "resources/final" in lab("freeze", "task").stderr
    search.rename(final)
    search.write_text(json.dumps([{"capacity": 2, "items": [1]}]))
    ran = lab("final", "task", "task/program_0", "--json")
    assert ran.record["publication"]["eligible"] is False


def test_changes_in_place_come_back_as_under_wrap(own_lab):
    def evaluate(candidate, data):
        quiet, loud = [2, 1], [2, 1]
        with candidate.episode() as program:
            program.sort(quiet)
            program.sort(loud, loud)
        return {"combined_score": quiet[0], "loud": loud[0]}

    program = "def sort(items, result=None):\n    items.sort()\n    return result\n"
    ran = run(own_lab, evaluate, program)
    assert ran.metrics == {"combined_score": 1, "loud": 2} and "allow_in_place" in ran.stderr
    own_lab.write("task/task.toml", "allow_in_place = true")
    ran = run(own_lab, evaluate, program)
    assert ran.metrics == {"combined_score": 1, "loud": 1} and "allow_in_place" not in ran.stderr


def test_a_change_that_the_program_would_miss_stops_the_run(own_lab):
    def evaluate(candidate, data):
        with candidate.episode() as program:
            weights = program.W
            weights.append(5)
            if "assigned" in candidate.source:
                program.W = weights
            try:
                return program.total()
            except Exception:
                return 0

    program = "W = [1]\ndef total(): return sum(W)\n"
    record = run(own_lab, evaluate, program).record
    assert record["blame"] == "evaluator" and "assign the attribute again)" in record["reason"]
    assert run(own_lab, evaluate, program + "# assigned").metrics == {"combined_score": 6}


@pytest.mark.parametrize(
    "search, found",
    [
        ("[it.read_text() for it in here.rglob('pen*.py')]", "checks/penalty.py"),
        ("importlib.import_module('rule_' + 'a')", "rule_a.py"),
        ("importlib.import_module('pack' + 'age')", "package/__init__.py"),
        ("os.system('cat /task/rule_*.py')", "rule_a.py"),
        (
            "mp.get_context('spawn').Pool(1).map(pathlib.Path.read_text, here.glob('ru*'))",
            "rule_a.py",
        ),
        ("assert [it.is_file() for it in here.glob('rule_*.py')] == [True]", None),
        ("list(os.walk(here)), list(pkgutil.iter_modules([str(here)]))", None),
        ("assert importlib.import_module('color' + 'sys').ONE_THIRD", None),
    ],
)
def test_reading_a_hidden_helper_stops_the_run(own_lab, search, found):
    own_lab.write("task/package/__init__.py", "C = 1")
    own_lab.write("task/colorsys.py", "D = 1")
    own_lab.write("task/rule_a.py", "A = 1")
    own_lab.write("task/checks/penalty.py", "B = 1")
    own_lab.write("task/resources/search/answer.txt", "42")
    text = f"""
import contextlib, importlib, multiprocessing as mp, os, pathlib, pkgutil
def evaluate(candidate, data):
    here = pathlib.Path(__file__).parent
    with contextlib.suppress({"Exception" if found else ""}):
        {search}
    return 1
"""
    own_lab.write("task/evaluate.py", text)
    command = ["run", "task", own_lab.write("task/main.py", "x = 1"), "--json"]
    record = own_lab(*command).record
    if found:
        assert record["blame"] == "evaluator" and f"read {found}, which" in record["reason"]
        own_lab.write("task/evaluate.py", text + f"HELPERS = [{found!r}]")
        record = own_lab(*command).record
    assert record["metrics"] == {"combined_score": 1}


def test_a_new_source_file_changes_neither_the_attempt_nor_a_replay(own_lab):
    lab = own_lab
    text = """
import pathlib
def evaluate(candidate, data):
    here = pathlib.Path(__file__).parent
    return len([it.read_text() for it in here.glob("*.py")]) + len(list(here.glob("tests/*")))
"""
    lab.write("task/evaluate.py", text)
    lab.write("task/tests/test_it.py", "")
    lab.write("task/resources/search/answer.txt", "1")
    lab.write("task/resources/final/answer.txt", "2")
    command = ["run", "task", lab.write("main.py", "x = 1"), "--json"]
    search = lab(*command).record
    assert search["metrics"] == {"combined_score": 2} and lab("freeze", "task").status == 0
    lab.write("task/plot.py", "print()")
    final = lab("final", "task", "--json").record
    assert final["metrics"] == search["metrics"]
    for record in (search, final):
        assert lab("audit", "replay", "--evaluator", record["run_id"]).status == 0
    assert "read plot.py" in lab(*command).record["reason"]
    for number in range(100):
        lab.write(f"task/many/{number}.py", "")
    assert "read a source file" in lab(*command).record["reason"]
