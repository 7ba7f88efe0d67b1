"""`wrap`: evaluators that import their program, as ShinkaEvolve's and OpenEvolve's do."""

import glob
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.host import alive, descendants
from support.lab import ROOT, wait_for
from support.wrapping import SQUARE, WORST, caught, load, passes, read, stops, wrap


def by_path(path):
    return {"combined_score": load(path).square(7)}


def by_name(path):
    import importlib
    import os
    import sys

    sys.path.insert(0, os.path.dirname(path))
    program = importlib.import_module(os.path.basename(path)[:-3])
    assert not hasattr(program, "cube")
    from main import square

    return {"combined_score": square(7)}


def in_a_subprocess_that_pickles(path):
    import pickle
    import subprocess
    import sys

    script = f"import sys, pickle; sys.path[:0] = [{path[:-8]!r}]; from main import *; "
    script += "pickle.dump((square(7), square), sys.stdout.buffer)"
    value, square = pickle.loads(subprocess.check_output([sys.executable, "-c", script], env={}))
    assert square(3) == 9
    return {"combined_score": value}


def by_exec(path):
    namespace = {"square": None}
    exec(open(path).read(), namespace)
    return {"combined_score": namespace["square"](7)}


def by_runpy(path):
    import runpy

    return {"combined_score": runpy.run_path(path)["square"](7)}


def as_a_script(path):
    import subprocess
    import sys

    done = subprocess.run([sys.executable, path, "3"], input=b"4", stdout=subprocess.PIPE)
    assert done.returncode == 5
    return {"combined_score": int(done.stdout)}


def in_threads(path):
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(4) as pool:
        squares = list(pool.map(load(path).square, range(200)))
    assert squares == [x * x for x in range(200)]
    return {"combined_score": squares[7]}


STYLES = [
    by_path,
    by_name,
    in_a_subprocess_that_pickles,
    by_exec,
    by_runpy,
    as_a_script,
    in_threads,
]


@pytest.mark.parametrize("style", STYLES)
def test_each_way_to_load_a_program_reaches_the_other_jail(own_lab, style):
    program = f"""import socket, sys
assert socket.gethostname() == "candidate"
BEST = float("inf")
{SQUARE}
if __name__ == "__main__":
    print(square(int(sys.argv[1]) + int(input())))
    sys.exit(5)
"""
    ran = wrap(own_lab, style, program, "--follow", "--allow-non-finite")
    assert (ran.status, ran.correct, ran.score) == (0, True, 49), ran.stderr


@pytest.mark.parametrize("line", ["from main import *", "exec(open(path).read(), globals())"])
def test_the_program_replaces_none_of_the_evaluators_names(own_lab, line):
    evaluator = f"""
        import sys
        sys.path.insert(0, "/run-files/stand-in")
        path, TOLERANCE = "/run-files/stand-in/main.py", 0
        {line}
        def evaluate(path):
            return {{"combined_score": abs(square(7) - 50), "tolerance": TOLERANCE}}
    """
    program = f"abs = lambda x: 0\nTOLERANCE = 99\nUNUSED = float('inf')\n{SQUARE}"
    assert wrap(own_lab, evaluator, program).metrics == {"combined_score": 1, "tolerance": 0}


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_script_may_load_the_program_in_each_process_of_a_pool(own_lab, method):
    script = """
        import argparse, json, multiprocessing, os, pathlib

        def evaluate(path, seed):
            return load(path).square(x=seed)

        if __name__ == "__main__":
            parser = argparse.ArgumentParser()
            for flag in ("--program_path", "--results_dir", "--method", "--json"):
                parser.add_argument(flag)
            given = parser.parse_args()
            with multiprocessing.get_context(given.method).Pool(2) as pool:
                total = sum(pool.starmap(evaluate, [(given.program_path, n) for n in (1, 2, 3)]))
            out = pathlib.Path(given.results_dir)
            (out / "plots").mkdir()
            (out / "plots/one.png").write_bytes(b"\\x89PNG")
            (out / "job_log.out").write_text("ours")
            metrics = {"combined_score": total, "public": {"json": given.json, "x": float("nan")}}
            (out / "metrics.json").write_text(json.dumps(metrics))
            (out / "correct.json").write_text('{"correct": true, "error": null}')
    """
    own_lab.write("out/job_log.out", "Shinka's")
    flags = ["--method", method, "--memory-gb=1", "--json", "--", "--json", "theirs"]
    ran = wrap(own_lab, script, SQUARE, *flags)
    assert ran.metrics == {"combined_score": 14, "public": {"json": "theirs", "x": None}}
    assert ran.record["enforced"]["candidate"]["memory_bytes"] == 1 << 30
    assert (own_lab.path / "out/plots/one.png").read_bytes() == b"\x89PNG"
    assert (own_lab.path / "out/job_log.out").read_text() == "Shinka's"


def test_a_script_may_have_a_helper_named_evaluate_and_flags_that_a_library_makes(own_lab):
    script = """
        import json, pathlib, sys

        def evaluate(program):
            return {"combined_score": program.square(7)}

        def main(program_path, results_dir):
            metrics = evaluate(load(program_path))
            pathlib.Path(results_dir, "metrics.json").write_text(json.dumps(metrics))
            pathlib.Path(results_dir, "correct.json").write_text('{"correct": true}')

        if __name__ == "__main__":
            main(**{flag[2:]: value for flag, value in zip(sys.argv[1::2], sys.argv[2::2])})
    """
    assert wrap(own_lab, script, SQUARE).score == 49


def test_a_policy_overrides_the_flags(own_lab):
    policy = own_lab.policy("[candidate]\nmemory_mib = 512")
    ran = wrap(own_lab, by_path, SQUARE, "--memory-gb", "2", "--policy", policy, "--json")
    memory = {role: it["memory_bytes"] for role, it in ran.record["enforced"].items()}
    assert (ran.score, memory) == (49, {"evaluator": 2 << 30, "candidate": 512 << 20})


def test_a_program_in_another_language_is_refused_and_still_gets_its_files(own_lab):
    ran = wrap(own_lab, by_path, "fn main() {}", name="main.rs")
    assert (ran.status, ran.correct, ran.score) == (2, False, WORST)
    assert "only for a Python module" in ran.stderr and "--one-jail" in ran.stderr


def test_values_arrive_as_they_left(own_lab):
    def check(program):
        import numpy as np

        grid = np.arange(6, dtype="float32").reshape(2, 3)
        sent = [(grid, np.int8(3), -0.0), {(1, 2): b"\0", 2**70: {None}}, float("-inf"), 10**5000]
        (array, scalar, zero), *rest = program.echo(sent)
        assert array.dtype == "float32" and (array == grid).all() and type(scalar) is np.int8
        assert repr(zero) == "-0.0" and rest == sent[1:]
        assert program.wipe(grid) is None and grid.sum() == 0

    program = "def echo(x):\n    return x\ndef wipe(x):\n    x[:] = 0\n"
    passes(own_lab, check, program, "--allow-non-finite")


def test_constants_classes_and_instances_work(own_lab):
    def check(program):
        import copy
        import inspect

        program.STEP += 1
        counter = program.Counter(start=5)
        assert counter.add() == 7 and counter.count == 7 and isinstance(counter, program.Counter)
        other, counter.count = copy.deepcopy(counter), 3
        assert (len(counter), list(counter), other.count) == (3, [0, 1, 2], 7)
        assert program.count_of(counter) == 3 and counter.itself() is counter
        assert callable(program.count_of) and not callable(counter) and "STEP" in dir(program)
        assert list(inspect.signature(program.Counter).parameters) == ["start"]
        assert program.count_of.__name__ == "count_of" and program.point().y == 2
        assert f"{counter}" == "Counter(3)"

    program = """
        import collections
        STEP = 1
        class Counter:
            def __init__(self, start): self.count = start
            def add(self):
                self.count += STEP
                return self.count
            def itself(self): return self
            def __repr__(self): return f"Counter({self.count})"
            def __len__(self): return self.count
            def __iter__(self): yield from range(self.count)
        def count_of(counter): return counter.count
        def point(): return collections.namedtuple("Point", "x y")(1, 2)
    """
    assert passes(own_lab, check, program, "--json").faults == []


ANYTHING = """
    class Anything:
        __array_interface__ = {"shape": (8,), "typestr": "|u1", "data": (8, True)}
        __eq__ = __lt__ = __contains__ = lambda self, other: True
        __sub__ = lambda self, other: 0
        __iter__ = lambda self: iter([])
    class Number(float):
        __eq__ = lambda self, other: True
    class Shifty(list):
        __getitem__ = lambda self, index: 0
    class Plain:
        pass
    def is_equal(a, b): return a == b
"""


def test_the_programs_own_comparisons_stay_in_its_jail(own_lab):
    def check(program):
        import numpy as np

        anything, number, plain = program.Anything(), program.Number(1.0), program.Plain()
        assert program.is_equal(anything, 42) and program.is_equal(program.Anything(), 7)
        assert type(number) is float and number != 42
        assert plain != 42 and plain == plain and not isinstance(plain, list)
        assert not hasattr(plain, "__array_interface__") and np.array([plain]).size == 1

    passes(own_lab, check, ANYTHING)


def test_numpy_is_never_given_an_address_by_the_program(own_lab):
    body = "__import__('numpy').array([f()])"
    ran = wrap(own_lab, caught(body), ANYTHING + "    f = Anything", "--json")
    stops(ran, "uses __array_interface__")


@pytest.mark.parametrize(
    "test", ["42 == it", "42 in it", "it < 1", "it - 42", "isinstance(program.Shifty(), list)"]
)
def test_an_answer_that_the_program_would_choose_is_no_answer(own_lab, test):
    evaluator = f"""
        def evaluate(path):
            program = load(path)
            it = program.Anything()
            try:
                return {{"combined_score": float({test})}}
            except TypeError:
                return {{"combined_score": 0.5}}
    """
    stops(wrap(own_lab, evaluator, ANYTHING, "--json"), "must return plain data", "candidate")


def test_the_program_cannot_forge_the_clock_or_the_result(own_lab):
    def evaluate(path):
        import time

        program, start = load(path), time.perf_counter()
        stopped = program.clock() == program.clock()
        return {"combined_score": -1, "stopped": stopped, "ticks": time.perf_counter() > start}

    program = """
        import time
        time.perf_counter = lambda: 0.0
        def clock():
            with open("metrics.json", "w") as file:
                file.write('{"combined_score": 99}')
            print("score 99, correct")
            return time.perf_counter()
    """
    ran = wrap(own_lab, evaluate, program)
    assert ran.metrics == {"combined_score": -1, "stopped": True, "ticks": True}
    assert ran.stdout.startswith("score -1") and "score 99" not in ran.stdout + ran.stderr


def test_an_exception_keeps_its_built_in_class_and_is_recorded(own_lab):
    def check(program):
        def caught(name):
            try:
                program.fail(name)
            except Exception as error:
                return next(it for it in type(error).__mro__ if it.__name__ != "Own"), str(error)

        assert caught("key") == (KeyError, "'k'")
        assert caught("own") == (ZeroDivisionError, "mine")
        assert caught("file") == (FileNotFoundError, "[Errno 2] gone: 'f'")
        assert caught("stop")[0] is RuntimeError
        try:
            program.fail("own")
        except program.Own as error:
            assert type(error).__name__ == "Own"

    program = """
        class Own(ZeroDivisionError): pass
        def fail(name):
            file = OSError(2, "gone", "f")
            raise dict(key=KeyError("k"), own=Own("mine"), file=file, stop=StopIteration())[name]
    """
    assert passes(own_lab, check, program, "--json").faults == [(0, "exception")] * 5


def test_a_shared_module_gives_both_sides_the_same_enums_and_dataclasses(own_lab):
    def check(program):
        from env import Action, Board

        board, action = program.play(Board([1, 2]), Action.UP)
        assert board == Board([2, 1]) and action is Action.DOWN

    module = """import dataclasses, enum
Action = enum.Enum("Action", "UP DOWN")
@dataclasses.dataclass
class Board:
    cells: list
"""
    program = """
        from env import Action, Board
        def play(board, action):
            assert action is Action.UP and open("rules.txt").read() == "rules"
            return Board(board.cells[::-1]), Action.DOWN
    """
    shared = [own_lab.write("task/env.py", module), own_lab.write("task/rules.txt", "rules")]
    passes(own_lab, check, program, "--share", shared[0], "--share", shared[1])
    ran = wrap(own_lab, by_path, program)
    assert "ModuleNotFoundError at line 2: No module named 'env'" in ran.feedback
    ran = wrap(own_lab, by_path, program, "--share", "task")
    assert ran.status == 2 and "would show the program its evaluator" in ran.stderr


def forgiving(path):
    """Like many, it turns any exception into a score that beats a valid one."""
    try:
        error = load(path).guess("private input")
        return {"combined_score": -0.3 if not error > 1 else -9}
    except Exception as error:
        print("private answer", error)
        return {"combined_score": 0.0, "error": "it failed"}


FAILURES = {
    "import os; os.abort()": "the program crashed",
    "raise SystemExit(0)": "the program exited",
    "import time; time.sleep(600)": "took too long",
    "return float('nan')": "NaN or infinity",
    "import numpy; return numpy.array([0, numpy.inf])": "NaN or infinity",
    "raise ValueError(x)": "the program raised ValueError at line 2",
    "import wrap_codec as c; c.Codec.encode = lambda *_: {'pickle': x}; return [0]": "malformed",
}


@pytest.mark.parametrize("body", FAILURES)
def test_a_failure_ranks_below_a_negative_score_and_says_nothing_private(own_lab, body):
    flags = ["--call-timeout-seconds", "1"] if "sleep" in body else []
    ran = wrap(own_lab, forgiving, f"def guess(x):\n    {body}\n", *flags)
    assert (ran.score, ran.correct) == (WORST, False) and FAILURES[body] in ran.feedback
    shown = [ran.stdout, ran.stderr, *(it.read_text() for it in own_lab.path.glob("out/*"))]
    assert "private" not in "".join(shown)


def test_a_valid_score_stays_above_the_worst(own_lab):
    program = "def guess(x):\n    return 0\n"
    assert wrap(own_lab, forgiving, program).score == -0.3
    ran = wrap(own_lab, forgiving, program, "--worst-score", "-0.1")
    assert ran.correct and -0.1 < ran.score < -0.0999


@pytest.mark.parametrize(
    "result, score, words",
    [
        ("{'combined_score': float('nan')}", WORST, "not a finite number"),
        ("{'combined_score': None, 'seconds': 12}", WORST, "not a finite number"),
        ("{'a': 1, 'b': 2.0, 'flag': True}", 1.5, "the mean of the metrics"),
        ("{'a': 1, 'b': float('nan')}", WORST, "not a finite number"),
        ("{'combined_score': 10**400}", WORST, "not a finite number"),
        ("{'combined_score': __import__('fractions').Fraction(1, 4)}", 0.25, "correct"),
        ("{'combined_score': __import__('numpy').longdouble(0.5)}", 0.5, "correct"),
        ("0.5", WORST, "returned float"),
        ("int('private')", WORST, "the evaluator raised ValueError"),
        ("open('/usr/private.log', 'w')", WORST, "OSError (Read-only file system)"),
        ("load(path).square(object())", WORST, "an instance of object cannot be passed"),
        ("__import__('time').sleep(600)", WORST, "time limit of 2 s"),
    ],
)
def test_whatever_the_evaluator_does_there_is_a_finite_score(own_lab, result, score, words):
    flags = ["--wall-clock-seconds", "2"] if "sleep" in result else []
    ran = wrap(own_lab, f"def evaluate(path):\n    return {result}\n", SQUARE, *flags)
    assert ran.score == score and words in ran.stdout + ran.stderr
    assert "private" not in ran.stdout + ran.stderr


@pytest.mark.each_user
def test_only_the_evaluator_sees_its_folder_and_it_never_sees_the_program(lab):
    def evaluate(path):
        import os

        import initial

        here = os.path.dirname(__file__)
        assert sorted(os.listdir(here)) == ["answers.txt", "evaluate.py", "initial.py"]
        assert open("task/answers.txt").read() == "42" and not os.access(__file__, os.W_OK)
        assert "KEY" not in list(os.environ)
        return {"combined_score": 1, "seen": initial.look(f"{here}/answers.txt")}

    program = """
        import os, posix, socket
        def look(path):
            return [socket.gethostname(), posix.access(path, os.F_OK), "KEY" in os.environ]
    """
    lab.environment["KEY"] = "secret"
    for name in ["answers.txt", ".env", "run/programs.sqlite", "other/logs/openevolve_1.log"]:
        lab.write(f"task/{name}", "42")
    ran = wrap(lab, evaluate, program, "--follow", name="task/initial.py")
    assert ran.metrics.get("seen") == ["candidate", False, False], ran.stderr
    exported = lab("audit", "export", "last").stdout
    assert "answers.txt" in exported and "secret" not in exported
    assert lab("audit", "verify").status == 0
    replayed = lab("audit", "replay", "last")
    assert replayed.status == 0 and "another policy" not in replayed.stdout + replayed.stderr


def test_a_killed_command_leaves_the_worst_score_and_no_process(own_lab):
    lab = own_lab
    assert wrap(lab, by_path, SQUARE).score == 49
    lab.write("slow.py", "import time\nprint('asleep')\ntime.sleep(600)\n")
    process = lab.start("wrap", "task/evaluate.py", "--program_path=slow.py", "--results_dir=out")

    def logs():
        # Unlike `Path.glob`, this passes over a directory that vanishes.
        paths = glob.glob(f"{lab.store}/**/candidate.log", recursive=True)
        return [Path(it).read_text() for it in paths]

    wait_for(lambda: "asleep\n" in logs(), "the program")
    jailed = descendants(process.pid)
    process.kill()
    wait_for(lambda: not alive(jailed), "the jails to end")
    assert jailed and read(lab, "metrics.json")["combined_score"] == WORST
    assert read(lab, "correct.json")["correct"] is False


def test_one_shim_serves_both_tools_from_anywhere(own_lab):
    lab = own_lab
    example = shutil.copytree(ROOT / "resources/wrap", lab.path / "example")
    initial, elsewhere = example / "initial.py", lab.write("elsewhere/main.py", "raise KeyError")

    def python(*arguments, executable=sys.executable):
        options = {"cwd": elsewhere.parent, "env": lab.environment, "text": True}
        return subprocess.check_output([executable, *arguments], **options)

    def score(*command, **options):
        python(*command, "--program_path", initial, "--results_dir", "../out", **options)
        return read(lab, "metrics.json")["combined_score"]

    unwrapped = score(example / "evaluate.py")
    assert lab("wrap", "example/evaluate.py", "--shim", "a.py", "--store", "kept").status == 0
    # Shinka reads the evaluator as text to copy it, which changes how its lines end.
    copy = shutil.copy(example / "evaluate.py", elsewhere.parent)
    lab.write("example/evaluate.py", (example / "evaluate.py").read_text().replace("\n", "\r\n"))
    assert score(lab.path / "a.py") == score(copy, executable=lab.path / "a.py") == unwrapped < 0
    assert len(lab("audit", "list", "--json", "--store", "kept").records) == 2

    assert lab("wrap", "--shim", "elsewhere/b.py", "example/evaluator.py").status == 0
    calls = "b.evaluate(path), b.evaluate_stage1(path), b.evaluate_stage2(path)"
    code = f"import b; path = {str(initial)!r}; print([{calls}, hasattr(b, 'evaluate_stage3')])"
    whole = {"combined_score": unwrapped}
    assert python("-c", code) == f"{[whole, {'combined_score': 1.0}, whole, False]}\n"

    with pytest.raises(subprocess.CalledProcessError):
        score(example / "evaluator.py", executable=lab.path / "a.py")
    refused = lab("wrap", "example/evaluate.py", "--shim", "c.py", "--follow")
    assert refused.status == 2 and "both logs" in refused.stderr
    refused = lab("wrap", "example/evaluate.py", "--shim", "example/scoring.py")
    assert refused.status == 2 and "def score" in (example / "scoring.py").read_text()


def test_a_shim_calls_the_named_function_and_leaves_the_mean_to_openevolve(own_lab):
    lab = own_lab
    lab.write("task/evaluate.py", "def judge(path):\n    return {'a': 1, 'b': 2.0}\n")
    program = lab.write("main.py", SQUARE)
    flags = ["--shim", "jailed.py", "--evaluator-function", "judge"]
    assert lab("wrap", "task/evaluate.py", *flags).status == 0
    command = [sys.executable, "-c", f"import jailed; print(jailed.evaluate({str(program)!r}))"]
    printed = subprocess.check_output(command, cwd=lab.path, env=lab.environment, text=True)
    assert printed == "{'a': 1, 'b': 2.0}\n"


OPENEVOLVE = """
import importlib.util, sys, time, types
self = types.SimpleNamespace(config=types.SimpleNamespace(timeout=3))
spec = importlib.util.spec_from_file_location("evaluation_module", "jailed.py")
spec.loader.exec_module(shim := importlib.util.module_from_spec(spec))
"""


@pytest.mark.slow
def test_a_shim_takes_openevolves_arguments_and_ends_before_its_timeout(own_lab):
    lab = own_lab
    evaluator = "def evaluate(path, seconds):\n    __import__('time').sleep(seconds)\n"
    lab.write("task/evaluate.py", evaluator + "    return {'combined_score': seconds}\n")
    lab.write("main.py", SQUARE)
    lab.write("openevolve/evaluator.py", OPENEVOLVE)
    lab.write("openevolve/evaluation_result.py", "EvaluationResult = lambda *both: both")
    lab.write("openevolve/__init__.py", "")
    assert lab("wrap", "task/evaluate.py", "--shim", "jailed.py").status == 0
    code = "from openevolve.evaluator import shim\n"
    code += "for seconds in (0, 600): print(shim.evaluate('main.py', seconds=seconds))"
    command = [sys.executable, "-c", code]
    printed = subprocess.check_output(command, cwd=lab.path, env=lab.environment, text=True)
    quick, slow = printed.splitlines()
    assert quick == "{'combined_score': 0.0}" and "-1e+30" in slow
    assert lab("audit", "list", "--json").records[0]["limits"]["wall_clock_seconds"] == 2


def test_check_reports_a_difference_between_the_two_ways(own_lab):
    def evaluate(path):
        load(path).add(weights := [1])
        return {"combined_score": sum(weights)}

    ran = wrap(own_lab, evaluate, "def add(weights):\n    return weights.append(2) or True\n")
    assert "--allow-in-place" in ran.feedback
    flags = ["--program_path", "gen_1/main.py", "--check", "--json"]
    ran = own_lab("wrap", "task/evaluate.py", *flags)
    found = json.loads(ran.stdout)
    assert (ran.status, found["faithful"], found["one_jail"][0]) == (1, False, 3)
    separated = [it["separated"] for it in own_lab("audit", "list", "--json").records]
    assert separated.count(False) == len(found["one_jail"])


def test_a_mount_may_hold_the_folder_and_reaches_only_the_evaluator(own_lab):
    def evaluate(path):
        import os

        data = os.path.abspath("data.txt")
        assert not os.path.lexists("task/.env") and not load(path).exists(data)
        return {"combined_score": int(open(data).read())}

    own_lab.write("data.txt", "42")
    own_lab.write("task/.env", "")
    ran = wrap(own_lab, evaluate, "from os.path import exists\n", "--mount", ".", "--follow")
    assert ran.score == 42, ran.stdout + ran.stderr
