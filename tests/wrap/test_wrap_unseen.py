"""What one side does that the other cannot see. The stops have controls with a native score."""

import ast
import runpy
import textwrap
from pathlib import Path

import pytest

from support.lab import need
from support.wrapping import agrees, caught, load, stops, wrap

NOTHING = "def f(*_): pass"
SORTS = "import numpy as np\ndef f(): np.sort([1])"
WRITES = "def f(): open('out.txt', 'w').close()"
RUN = "__import__('subprocess').run"
FILLED = "open((d := tempfile.mkdtemp()) + '/a', 'w').close()\n"
SCRIPT = "import os\nf = 1\nif __name__ == '__main__': "
ENCODED = "def f(): return b'open(\"answers\").read()'.hex()"
HANDLER = "import re\ndef f(g):\n    try: g()\n    except Exception as e:\n        "
SHARED = "LIMIT, calls, SIZES = 1, 0, [1]\ndef cost():\n    global calls\n    calls += LIMIT\n"
USES_SHARED = "import rules\ndef f(): rules.cost(); rules.SIZES"
BLOCKER = """class Blocker:
    def find_spec(self, name, *_):
        if name == 'colorsys': raise ImportError
sys.meta_path.insert(0, Blocker()); f()"""

# By name: the evaluator, the program, and words of the reason.
STOPS = {
    "mock": ("with mock.patch('numpy.sort'): f()", SORTS, "numpy.sort"),
    "assignment": ("import numpy as np; np.sort = None; f()", SORTS, "numpy.sort"),
    "sweep": (
        "import heapq\nfor it in dir(heapq)[-5:]: setattr(heapq, it, None)\nf()",
        "import heapq\ndef f(): heapq.nsmallest(1, [])",
        "heapq.nsmallest",
    ),
    "through a library": (
        "with mock.patch('builtins.sorted'): f()",
        "import statistics\ndef f(): statistics.median([1])",
        "the built-in sorted",
    ),
    "method": (
        "import fractions; fractions.Fraction.limit_denominator = None; f()",
        "from fractions import Fraction\ndef f(): Fraction(1).limit_denominator()",
        "Fraction.limit_denominator",
    ),
    "constant": ("import math; math.tau = 6; f()", "import math\nf = lambda: math.tau", "math.tau"),
    "added": ("import builtins; builtins.helper = 1; f()", "f = lambda: helper", "helper"),
    "module": (
        "sys.modules['colorsys'] = mock.Mock(); f()",
        "def f(): import colorsys",
        "colorsys",
    ),
    "finder": (BLOCKER, "def f(): import colorsys", "the import of colorsys"),
    "audit hook": ("sys.addaudithook(lambda *_: None); f()", NOTHING, "an audit hook"),
    "shared setting": ("import rules; rules.LIMIT = 2; f()", USES_SHARED, "rules.LIMIT"),
    "shared content": ("import rules; rules.SIZES.pop(); f()", USES_SHARED, "rules.SIZES"),
    "shared counter": ("import rules; f(); rules.calls", USES_SHARED, "rules.calls"),
    "attribute": ("p = load(path); p.W.append(2); p.f()", "W = [1]\n" + NOTHING, "its copy"),
    "constructor": (
        "it = f(items := [1]); items.pop(); it.size()",
        "class f:\n    def __init__(self, x): self.size = x.__len__",
        "its copy",
    ),
    "proc": ("f(); open('/proc/self/status').read()", NOTHING, "--ignore-meters"),
    "probed file": ("os.path.exists('elsewhere/a.txt')", NOTHING, "--mount"),
    "probed variable": ("'SIZE' in os.environ", NOTHING, "--env SIZE"),
    "exists": (FILLED + "f(d)", "import os\nf = lambda d: os.path.exists(d + '/a')", "--share"),
    "user's file": (
        "f('task/data.txt')",
        "import os\nf = lambda p: os.path.isfile(p)",
        "--share",
    ),
    "unpassed": (
        "open('in.txt', 'w').close(); f()",
        "import os\nf = lambda: os.access('in.txt', os.R_OK)",
        "that the evaluator wrote",
    ),
    "listing": ("f(); os.listdir()", WRITES, "lists a directory"),
    "glob": ("f(); __import__('glob').glob('*.txt')", WRITES, "lists a directory"),
    "tmp": ("f(); os.path.exists('/tmp/out.txt')", WRITES.replace("'o", "'/tmp/o"), "/tmp"),
    "grep": (f"{RUN}(['grep', '-r', 'x', os.path.dirname(path)])", NOTHING, "grep find"),
    "grep here": (f"{RUN}(['grep', '-r', 'x'], cwd=os.path.dirname(path))", NOTHING, "grep find"),
    "pattern": ("os.system(f'cat {os.path.dirname(path)}/*.py')", NOTHING, "cat find"),
    "script's variable": (
        f"os.environ['N'] = '7'; {RUN}([sys.executable, path])",
        SCRIPT + "os.getenv('N')",
        "the variable N",
    ),
    "script's input": (
        f"{FILLED}{RUN}([sys.executable, path], cwd=d)",
        SCRIPT + "open('a')",
        "pass each file's path",
    ),
    "script's output": (
        f"{RUN}([sys.executable, path]); open('out.txt')",
        SCRIPT + "open('out.txt', 'w')",
        "its own working directory",
    ),
    "decoded": ("eval(bytes.fromhex(f()).decode())", ENCODED, "more than a formula"),
    "variable": ("answer = 1; eval(f().lower())", "f = lambda: 'ANSWER'", "more than a formula"),
    "redefined": ("exec(f()[::-1], globals())", "f = lambda: 'xam=sba'", "more than a formula"),
    "printed": (
        f"eval({RUN}([sys.executable, path], capture_output=True).stdout)",
        SCRIPT + "print('os.getcwd()')",
        "more than a formula",
    ),
    "pickle": (
        "pickle.loads(bytes.fromhex(f()))",
        "def f(): return b'cos\\ngetcwd\\n(tR.'.hex()",
        "unpickles",
    ),
    "library's name": ("import numpy as np; eval(f())", "f = lambda: 'np.load'", "the name load"),
    "special attribute": ("f().__tags__", "class f: __tags__ = 1", "uses __tags__"),
    "deep argument": ("(x := []).append(x); f(x)", NOTHING, "nested too deeply"),
    "deep answer": ("(x := []).append(x); f(lambda: x)", "f = lambda g: g()", "nested too deeply"),
    "large argument": ("f(bytes(65 << 20))", NOTHING, "64 MiB"),
    "coroutine": (
        "try: f().send(None)\nexcept StopIteration: pass",
        "def f(): yield from ()",
        "raised StopIteration",
    ),
    "regex": ("f(lambda: 1 / 0)", HANDLER + "re.search('zero', f'{e}')", "message of a callback"),
    "args": ("f(lambda: 1 / 0)", HANDLER + "m = repr(e); m.split()", "message of a callback"),
}


def surround(lab):
    lab.write("elsewhere/a.txt", "4")
    lab.write("task/data.txt", "[it.upper() for it in program.words()]\n")
    lab.write("task/rules.py", SHARED)
    lab.environment["SIZE"] = "3"
    return "--share", "task/rules.py"


@pytest.mark.slow
@pytest.mark.parametrize("name", STOPS)
def test_it_is_a_stop_that_names_the_cause(own_lab, name):
    body, program, words = STOPS[name]
    ran = wrap(own_lab, caught(body), program, "--json", *surround(own_lab))
    stops(ran, words, "candidate" if "callback" in words else "evaluator")


@pytest.mark.parametrize(
    ("body", "program", "words"),
    [
        ("f()", "def f(): (x := []).append(x); return x", "a value that cannot cross"),
        ("list(map(f, [1]))", "def f(_): raise StopIteration", "cut short"),
    ],
)
def test_a_failure_that_only_the_split_causes_cannot_be_caught(own_lab, body, program, words):
    stops(wrap(own_lab, caught(body), program, "--json"), words, "candidate")


def test_what_the_other_side_does_not_depend_on_is_no_stop(own_lab):
    def evaluate(path):
        import collections
        import dataclasses
        import glob
        import math
        import os
        import pickle
        import subprocess
        import tempfile
        from unittest import mock

        import numpy as np
        import rules

        program, here = load(path), os.path.dirname(__file__)
        # Our own calls are neither counted nor forbidden.
        with mock.patch("builtins.len", wraps=len) as counted, mock.patch("numpy.sort"):
            with mock.patch("builtins.max", side_effect=RuntimeError):
                math.tau, before = 6, counted.call_count
                found = [program.total([1, 2]), counted.call_count - before]
        found += [program.least([2, 1]), rules.LIMIT]

        solver = program.Solver(items := [2, 1])
        solver.copy.pop()
        found.append(solver.size())
        items.pop()
        found.append(program.Solver(items).size())

        directory = tempfile.mkdtemp()
        open(f"{directory}/old", "w").close()
        found += [program.probe(directory), glob.glob("*.json"), os.path.exists("absent")]
        found += [subprocess.call(["grep", "-rq", "old", directory]), "ABSENT" in os.environ]
        with os.scandir(os.path.dirname(path)) as entries:
            found += [it.stat().st_size for it in entries if it.path == path]

        found += [program.words(), program.logs(lambda: 1 / 0), eval(program.formula().lower())]
        with open(f"{here}/data.txt") as file:
            found += [eval(file.read()), eval(f"os.path.basename({directory[:4]!r})")]
        found += [hasattr(solver, "__tags__"), hasattr(program, "__path__")]
        found += [eval(program.numeric(), {"np": np, "x": np.arange(3.0)}).tolist()]
        pair = collections.namedtuple("Pair", "a b")(1, dataclasses.make_dataclass("P", ["x"])(2).x)
        found += [list(pair), pickle.loads(pickle.dumps(np.ones(1))).tolist()]
        return {"combined_score": 1, "found": found}

    program = """
        import logging, os
        import numpy as np
        def total(x): return sum(x)
        def least(x): return int(np.sort(x)[0])
        class Solver:
            def __init__(self, items): self.items = items
            copy = property(lambda self: list(self.items))
            def size(self): return len(self.items)
        def probe(directory):
            open("log.txt", "w").close()
            return os.path.exists(directory + "/absent")
        def words(): return ["a"]
        def formula(): return "MATH.SQRT(4) + SUM(I * I FOR I IN RANGE(3))"
        def numeric(): return "np.polyval([1, 2], x) + np.sinc(x) * np.linalg.norm(np.ones_like(x))"
        def logs(f):
            try: f()
            except KeyError as error: return error.args
            except Exception as error:
                text = f"failed: {error}"
                logging.debug(text[:80])
                return type(error).__name__
    """
    assert agrees(own_lab, evaluate, program, *surround(own_lab))["found"][:2] == [3, 0]


@pytest.mark.slow
def test_sympy_evaluates_a_formula_and_no_more(own_lab):
    need("sympy", __import__("importlib.util").util.find_spec("sympy"))

    def evaluate(path):
        text = load(path).formula().replace("^", "**")
        import sympy

        function = sympy.lambdify("x", sympy.sympify(text))
        return {"combined_score": float(function(2.0))}

    agrees(own_lab, evaluate, "formula = lambda: 'Max(sin(x), 1/3) + (x^3).diff(x) * pi'")
    ran = wrap(own_lab, evaluate, "formula = lambda: 'len(open(\"evaluate.py\").read())'", "--json")
    stops(ran, "more than a formula")


@pytest.mark.slow
def test_psutil_cannot_measure_a_call(own_lab):
    need("psutil", __import__("importlib.util").util.find_spec("psutil"))
    body = "f(); __import__('psutil').Process()"
    assert wrap(own_lab, caught(body + ".children()"), NOTHING).score == 1
    stops(
        wrap(own_lab, caught(body + ".as_dict(['memory_info'])"), NOTHING, "--json"),
        "--ignore-meters",
    )


TIMED = """
    import multiprocessing, time, timeit
    def trial(f):
        start = time.perf_counter()
        value = [f() for _ in range(2)][0]
        return value, time.perf_counter() - start
    def in_pool(f):
        with multiprocessing.get_context("fork").Pool(1) as pool:
            times = []
            for _ in range(5):
                start = time.time()
                pool.apply(f)
                times.append(time.time() - start)
            return min(times)
    def evaluate(path):
        program, results = load(path), []
        for _ in range(3):
            program.reset()
            value, seconds = trial(program.f)
            if seconds > 60:
                value = 0
            results.append(dict(value=value, seconds=seconds))
        values, times = ([it[key] for it in results] for key in ("value", "seconds"))
        quality = sum(it["value"] for it in results) / len(results)
        return {"combined_score": float(SCORE), "time": max(times)}
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "score",
    [
        "quality / min(times)",
        "-min(timeit.repeat(program.f, number=1, repeat=5))",
        "1 / in_pool(program.f)",
    ],
)
def test_a_score_may_not_come_from_a_timing_that_is_largely_ours(own_lab, score):
    evaluator = textwrap.dedent(TIMED).replace("SCORE", score)
    stops(wrap(own_lab, evaluator, "def f(): return 1\nreset = f", "--json"), "--ignore-meters")
    slow = "import time\ndef f(): return time.sleep(0.25) or 1\ndef reset(): pass"
    assert wrap(own_lab, evaluator, slow).correct


def test_the_overhead_is_measured_and_one_stall_is_passed_over(own_lab):
    evaluator = """
        import time
        def evaluate(path):
            f, times = load(path).f, []
            for at in range(5):
                began = time.perf_counter()
                f(at)
                times.append(time.perf_counter() - began)
            return {"combined_score": min(times)}
    """
    # It delays the reply, as a busy host would.
    program = """
        import time, wrap_context
        leave, due = wrap_context.leave, []
        def delayed():
            time.sleep(due.pop() if due else 0)
            return leave()
        wrap_context.leave = delayed
        def f(at):
            time.sleep(0.1)
            due.append(0.2 if STALLS else 0)
    """
    assert wrap(own_lab, evaluator, program.replace("STALLS", "at == 2")).correct
    ran = wrap(own_lab, evaluator, program.replace("STALLS", "True"), "--json")
    stops(ran, "--ignore-meters")
    # To overstate its own time avoids the stop, and leaves all the delay in the score.
    lie = "    wrap_adapter = __import__('wrap_adapter')\n"
    lie += "        wrap_adapter.Caller.ran = lambda _: {'ran': 10**12}"
    assert wrap(own_lab, evaluator, program.replace("STALLS", "True") + lie).score > 0.2


def test_such_a_timing_may_be_reported(own_lab):
    ran = wrap(own_lab, TIMED.replace("SCORE", "quality"), "def f(): return 1\nreset = f")
    assert (ran.correct, ran.score) == (True, 1) and "too long" in ran.stderr


FLOW = Path(__file__).parents[2] / "candidate-runtime/evaluator/wrap_flow.py"
FOLLOWED = """
import collections, dataclasses, heapq, json, logging, threading, time
import numpy as np, scoring
from concurrent.futures import ThreadPoolExecutor
LIMIT, TIMEOUT = 1e-4, 5 * 60
Row = collections.namedtuple("Row", "value seconds")
@dataclasses.dataclass
class Record:
    value: float
    seconds: float = 0
class Speed:
    def __init__(self, seconds): self.held = seconds
    @property
    def score(self): return 1 / self.held
def safe(x):
    try: return float(x)
    except Exception: return 0.0
def keep(items, it): items.append(it)
def evaluate(path):
    f, values, times, score = load(path), [], [], 0
    for at in range(9):
        start = time.time()
        values.append(f(at))
        end = time.time()
        times.append(seconds := end - start)
BODY
    return {"combined_score": score, "time": safe(np.mean(times))}
"""
DEPENDS = [
    "score = 1 / np.mean(times)",
    "return scoring.metrics(values, times)",
    "score = Speed(seconds).score",
    "score = np.mean([it < LIMIT for it in times])",
    "score = len([it for it in times if it < f.limit])",
    "score = seconds * 1e6 < TIMEOUT",
    "d = {}; d.setdefault('t', []).append(seconds); score = sum(d['t'])",
    "d = collections.defaultdict(list); d[path].append(seconds); score = sum(d['t'])",
    "d = {True: [], False: []}; d[seconds < LIMIT].append(1); score = len(d[True])",
    "d = {'a': seconds}; score = max(d, key=d.get)",
    "while True:\n    score += 1\n    if end > start + 0.001: break",
    "keep(kept := [], seconds); score = kept[0]",
    "kept = []; add = kept.append; add(seconds); score = kept[0]",
    "heapq.heappush(values, seconds); score = values[0]",
    "score = float(f'{seconds}')",
    "json.dump(times, open('t', 'w')); score = json.load(open('t'))[0]",
    "score = min(map(Row, values, times), key=lambda it: it.seconds).value",
    "score = sorted(zip(times, values))[0][1]",
    "table = f.table(); table['t'] = times; score = table.loc[0]",
    "score = f.series(times).map(lambda it: 1)",
    "score = np.diff([start, end])",
    "try:\n    assert seconds < LIMIT\n    score = 1\nexcept Exception: pass",
    "threading.Thread(target=keep, args=(values, seconds)).start(); score = values[-1]",
    "score = locals()['seconds']",
    "match seconds < LIMIT:\n    case True: score = 1",
]
REPORTS = [
    "score = safe(np.mean(values))",
    "return scoring.metrics(times, values)",
    "score = sum(it.value for it in [Row(a, b) for a, b in zip(values, times)])",
    "score = dataclasses.asdict(Record(values[0], seconds=seconds))['value']",
    "score = {k: np.mean(it) for k, it in {'v': values, 't': times}.items()}['v']",
    "row = dict(v=1, t=seconds); score = {k: safe(row[k]) for k in ('v', 't')}['v']",
    "score = Speed(values[0]).score; print(Speed(seconds).score)",
    "if seconds > TIMEOUT or end > start + 60: raise TimeoutError",
    "score = len(times); logging.getLogger().info(f'{seconds}')",
    "score, _ = ThreadPoolExecutor().submit(lambda a, b: (a, b), 1, seconds).result(5)",
    "out = f(values); out['t'] = seconds; score = out['v']",
    "score = max(map(Row, values, times), key=lambda it: it.value).value",
    "return EvaluationResult(metrics={'combined_score': 1}, artifacts={'t': seconds})",
]


@pytest.mark.parametrize("body", DEPENDS + REPORTS)
def test_a_timing_is_followed_through_the_source(tmp_path, monkeypatch, body):
    monkeypatch.syspath_prepend(FLOW.parent)
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    module = runpy.run_path(str(FLOW))
    text = FOLLOWED.replace("BODY", textwrap.indent(body, "    "))
    (path := tmp_path / "evaluate.py").write_text(text)
    helper = "def metrics(a, b): return {'combined_score': sum(b), 'other': sum(a)}"
    (tmp_path / "scoring.py").write_text(helper)
    calls = [it for it in ast.walk(ast.parse(text)) if isinstance(it, ast.Call)]
    clocks = [it for it in calls if ast.unparse(it) == "time.time()"]
    sites = [(str(path), it.end_lineno, it.end_col_offset) for it in clocks]
    flow = module["Flow"](str(path), [(*sites, 0.002, True)])
    try:
        may_depend = flow.reaches_score("evaluate", {}, False)
    except module["Unknown"] as error:
        assert error.__cause__ is None
        may_depend = True
    assert may_depend == (body in DEPENDS)
