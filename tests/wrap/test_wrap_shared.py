"""What one process and one folder would share: files, kept values, settings and listeners."""

import importlib.util

import pytest

from support.lab import need
from support.wrapping import SQUARE, agrees, caught, load, read, stops, wrap

SCORES = "def evaluate(path):\n    return {'combined_score': load(path).f()}\n"
RUNS = """
    import subprocess, sys
    def evaluate(path):
        return {"combined_score": int(subprocess.check_output([sys.executable, path]))}
"""
OPTIONAL = "try:\n    from fast import V\nexcept ImportError:\n    V = 0\nf = lambda: V\n"
BESIDE = "import pathlib\nhere = pathlib.Path(__file__).parent\n"
PROBES = "import os\nf = lambda: 7 * os.path.exists('weights.txt')\n"
# The evaluator, a program that gives 7 if it finds something, what that is, and what to share.
FALLBACKS = {
    "file": (SCORES, PROBES, "weights.txt", "weights.txt"),
    "module": (SCORES, OPTIONAL, "task/fast.py", "task/fast.py"),
    "script": (RUNS, PROBES + "print(f())", "weights.txt", "weights.txt"),
    "beside": (
        SCORES,
        BESIDE + "f = lambda: 7 * (here / 'data/a.txt').is_file()",
        "gen_1/data/a.txt",
        "gen_1/data",
    ),
    "own path": (
        SCORES,
        BESIDE + "__import__('sys').path.append(str(here / 'lib'))\n" + OPTIONAL,
        "gen_1/lib/fast.py",
        "gen_1/lib",
    ),
    "glob": (SCORES, "import glob\nf = lambda: 7 * len(glob.glob('*.npy'))", "a.npy", "a.npy"),
}


@pytest.mark.parametrize("name", FALLBACKS)
def test_a_program_that_goes_on_without_a_file_is_stopped(own_lab, name):
    evaluator, program, file, shared = FALLBACKS[name]
    assert wrap(own_lab, evaluator, program).metrics == {"combined_score": 0}
    own_lab.write(file, "V = 7")
    ran = wrap(own_lab, evaluator, program, "--json")
    stops(ran, "--share", "candidate")
    assert (f"--share {shared}" in ran.record["reason"]) == (name != "glob")
    assert wrap(own_lab, evaluator, program, "--share", shared).score == 7


def test_a_program_cannot_learn_which_of_many_names_exist(own_lab):
    program = "import os\nf = lambda: sum(map(os.path.exists, NAMES))"
    own_lab.write("task/answers.txt", "")
    ran = wrap(own_lab, SCORES, program.replace("NAMES", "['a', 'task/answers.txt']"))
    assert not ran.correct and "--share" in ran.feedback
    assert "answers" not in ran.stdout + ran.stderr + ran.feedback
    assert "task/answers.txt" in own_lab("audit", "show", "last").stdout
    # Nothing depends on what the rest of the host has.
    names = [str(own_lab.path.parent), f"{own_lab.path.parent}/..", str(own_lab.store)]
    assert wrap(own_lab, SCORES, program.replace("NAMES", repr(names))).score == 0


def test_the_feedback_names_no_computed_or_hidden_file(own_lab):
    for name in ("tours/secret.tour", "secret.py", ".env"):
        own_lab.write(name, "")
    for body, shown in [
        ("os.path.exists(os.path.join('tours', 'secret.tour'))", True),
        ("os.path.exists(f'tours/{name}.tour')", False),
        ("__import__(name)", False),
        ("os.path.exists('.env')", False),
    ]:
        ran = wrap(
            own_lab, SCORES.replace("f()", "f('secret')"), f"import os\nf = lambda name: {body}"
        )
        told = ran.stdout + ran.stderr + ran.feedback
        assert not ran.correct and "--share" in ran.feedback
        assert ("secret" in told or ".env" in told) == shown, told


@pytest.mark.parametrize(
    "body",
    [
        "glob.glob('checkpoint_*.json')",
        "os.listdir('.')",
        "os.path.exists('old.json') and os.remove('old.json'); open('old.json', 'w')",
        "open('old.json', 'w')\nos.path.exists('old.json')",
    ],
)
def test_a_file_that_the_program_may_not_want_is_a_warning(own_lab, body):
    own_lab.write("old.json", "")
    program = f"import glob, os\ndef g(): {body}\ndef f(): g(); return 1"
    ran = wrap(own_lab, SCORES, program)
    assert ran.metrics == {"combined_score": 1} and "--share" in ran.stderr
    assert "old" not in ran.stderr


def test_what_a_program_makes_for_itself_is_no_lack(own_lab):
    program = """
        import glob, importlib.metadata, os, pathlib, shutil
        try: import plots
        except ImportError: pass
        def f():
            if not os.path.exists("plots"): os.mkdir("plots")
            pathlib.Path("a.txt").resolve().write_text("")
            shutil.copy("a.txt", "b.txt")
            importlib.metadata.entry_points()
            os.path.realpath("c.txt"), pathlib.Path("c.txt").resolve()
            return 1 + len(glob.glob("*.npy"))
    """
    for name in ("plots/old.png", "a.txt", "b.txt", "c.txt", "gen_1/notes.txt"):
        own_lab.write(name, "")
    assert wrap(own_lab, SCORES, program).metrics == {"combined_score": 1}


KEEPS = """
def f(x=None):
    global kept
    if x is None:
        return len(kept)
    kept = KEPT
"""
HOLDER = "class f:\n    def set(self, x): self.x = x\n    size = property(lambda it: len(it.x))"
KEPT = {
    "list": ("f(x := []); x.append(1); f()", "x"),
    "part": ("f(x := {'a': [1]}); x['a'].pop(); f()", "x['a']"),
    "view": ("f(x := np.ones((2, 2))); x += 1; f()", "x[0]"),
    "one of many elements": ("f(x := np.ones(20_000)); f(); f(); x[7] = 5; f()", "x"),
    "late": ("f(x := [0] * 5000); [f() for _ in range(300)]; x[0] = 5; f()", "x"),
    "passed before": ("f(x := [1, 2]); x.pop(); f(x); x.pop(); f()", "x"),
    "in a generator": ("f(x := []); x.append(1); f()", "[(it for it in x)]"),
    "property": ("(it := f()).set(x := []); x.append(1); it.size", HOLDER),
    "a method that was taken earlier": (
        "size = (it := f()).size; it.set(x := []); f(); x.append(1); size()",
        "class f:\n    def set(it, x): it.x = x; return 0\n    def size(it): return len(it.x)",
    ),
    "in a tuple": ("f(x := ([], 1)); x[0].append(1); f()", "def f(x=0): f.x = x or len(f.x[0])"),
    "read and then replaced": (
        "f(x := [1]); x.pop(); f([2])",
        "last = []\ndef f(x):\n    global last\n    size, last = len(last), x\n    return size",
    ),
    "returned": ("f(x := []); x.append(1); f()", "def f(x=None, k=[]): return k.append(x) or k"),
    "in a fork": (
        "f(x := []); x.append(1); f()",
        "import os\ndef f(x=None, k=[]):\n    k.append(x)\n    if x is None:\n"
        "        return os.wait()[1] if os.fork() else os._exit(len(k[0]))",
    ),
    "by native code": (
        "f(x := [1]); x.append(1); f()",
        "import heapq\ndef f(x=None): f.x = x or heapq.heappop(f.x)",
    ),
    "by its type": (
        "f(x := [1]); x.append(1); f()",
        "def f(x=None): f.x = x or type(f.x) == list and len(f.x)",
    ),
    "in a callback": (
        "f(x := [1]); f(lambda: x.append(1))",
        "def f(x): f.x = x() or len(f.x) if callable(x) else x",
    ),
    "in the call's own callback": ("f(x := [], lambda: x.append(1))", "def f(x, g): g(); len(x)"),
    "among many": (
        "f(x := [])\nfor _ in range(20): f.add([])\nx.append(1); f()",
        KEEPS.replace("KEPT", "x") + "f.add = [].append",
    ),
}


@pytest.mark.parametrize("name", KEPT)
def test_reading_a_kept_value_that_the_evaluator_has_changed_is_a_stop(own_lab, name):
    body, program = KEPT[name]
    program = program if "def " in program else KEEPS.replace("KEPT", program)
    evaluator = caught("import numpy as np\n" * ("np." in body) + body)
    stops(wrap(own_lab, evaluator, program, "--json"), "its copy")


def test_a_kept_value_that_the_program_does_not_read_may_change(own_lab):
    def evaluate(path):
        import numpy as np

        program, found = load(path), []
        for kind in (program.Agent, program.Slotted):
            agent = kind()
            for turn in range(12):
                found.append(agent.act(step := {"seen": [turn]}, grid := np.ones((2, 2))))
                step["seen"].append("reward")
                grid += 1
                found.append((agent.count(), agent.turns))
        options = {"weights": [1, 2], "table": np.eye(2), "name": ["a"]}
        program.configure(options, heap := [3, 4], log := [])
        log.append(1)
        options["name"].pop()
        found.append(program.weigh())
        heap.append(5)
        found.append(program.weigh.__name__)
        heap.pop()
        found.append(program.weigh())
        options["weights"].append(3)
        found.append(program.weigh(options))
        return {"combined_score": 1, "found": found}

    program = """
        import collections, heapq, json
        import numpy as np
        class Slotted:
            __slots__ = ("history", "last", "row", "turns")
            def __init__(self): self.history, self.turns = collections.deque(), 0
            def act(self, step, grid):
                self.history.append((step, self.turns))
                self.last, self.row, type(self).grid = lambda: step, grid[0], grid
                self.turns += 1
                return len(self.last()) + float(self.row.sum())
            def count(self): return sum(turn for _, turn in self.history)
        class Agent(Slotted):
            def act(self, step, grid):
                self.steps = {"last": step}
                return super().act(step, grid)
        def configure(options, *others):
            global weights, table, heap, log
            heap, log = others
            weights, table = options["weights"], options["table"]
        def weigh(_=None):
            return [heapq.nsmallest(1, heap), json.dumps(weights), (np.ones(2) @ table).tolist()]
    """
    agrees(own_lab, evaluate, program)
    assert own_lab("audit", "replay", "last").status == 0


def test_a_program_is_not_told_which_part_has_changed(own_lab):
    evaluator = caught("f(x := [{}, {}]); x[AT]['is_right'] = True; f()")
    program = """
        import wrap_kept
        update, told = wrap_kept.update, []
        wrap_kept.update = lambda it: told.append(it.get("stale")) or update(it)
        def f(x=None):
            f.x = x or print(told)
    """
    for at in "01":
        ran = wrap(own_lab, evaluator.replace("AT", at), program, "--follow")
        assert ran.score == 1 and "None, [[0, [2], []]]]" in ran.stdout + ran.stderr


@pytest.mark.slow
def test_a_change_between_two_comparisons_of_a_huge_value_is_a_stop(own_lab):
    body = "f(x := [0] * 2_000_000); [f() for _ in range(70)]; x[0] = CHANGED; f()"
    program = KEEPS.replace("KEPT", "x")
    assert wrap(own_lab, caught(body.replace("CHANGED", "0")), program).score == 1
    stops(wrap(own_lab, caught(body.replace("CHANGED", "1")), program, "--json"), "too large")


def test_a_large_value_that_is_passed_again_is_compared_in_full(own_lab):
    def evaluate(path):
        import numpy as np

        found = []
        for grid in ([0] * 300, np.zeros(40_000)):
            agent = load(path).Agent(grid)
            for turn in range(12):
                grid[turn] = turn * (turn % 3 == 2)
                found.append(agent.step({"grid": grid}))
        return {"combined_score": sum(found), "found": found}

    program = """
        class Agent:
            def __init__(self, grid): self.grid = grid
            def step(self, state): return float(sum(self.grid[:20]))
    """
    agrees(own_lab, evaluate, program)


def test_a_value_that_is_passed_again_or_not_kept_may_change(own_lab):
    def evaluate(path):
        import numpy as np

        program, found = load(path), []
        agent, board, grid, notes = program.Agent(), [[0], [0]], np.zeros(3), []
        for turn in range(12):
            found.append(agent.move(board, grid, notes))
            board[turn % 2].append(turn)
            grid += 1
            notes.append(turn)
        found.append(agent.name)
        for function in (program.depth, program.same, program.Copy):
            function(items := [1, 2]), function(grid)
            items.pop(), grid.fill(len(found))
            found.append(program.depth([1]))
        program.configure(options := {"a": 1}, items)
        items.pop()
        return {"combined_score": program.depth([]) + len(options), "found": found}

    program = """
        class Agent:
            name, last = "a", ([], [0])
            def move(self, board, grid, notes):
                before, self.last = self.last, (board, grid)
                return [sum(map(len, before[0])), float(before[1][0]), len(notes)]
        def depth(x):
            def inner(at): return at < len(x) and 1 + inner(at + 1)
            return int(inner(0))
        def same(x): return x
        class Copy:
            def __init__(self, x): self.x = list(x)
        def configure(options, items): configure.options = options
    """
    agrees(own_lab, evaluate, program)
    assert own_lab("audit", "replay", "last").status == 0


def test_a_later_change_by_the_program_is_like_any_other_to_an_argument(own_lab):
    def evaluate(path):
        (program := load(path)).attach(log := [])
        program.run(), program.run()
        return {"combined_score": len(log)}

    program = "def attach(x): run.log = x\ndef run(): run.log.append(1)"
    ran = wrap(own_lab, evaluate, program)
    assert ran.score == 0 and "--allow-in-place" in ran.feedback
    assert agrees(own_lab, evaluate, program, "--allow-in-place")["combined_score"] == 2
    forges = "import wrap_kept as k\nown = k.report\n"
    forges += "k.report = lambda it: own({**it, 'hands_back': 'always'})\n"
    stops(wrap(own_lab, evaluate, forges + program, "--json"), "malformed", "candidate")


def test_a_librarys_settings_hold_on_both_sides(own_lab):
    need("sympy", importlib.util.find_spec("mpmath"))

    def evaluate(path):
        import decimal
        import sys

        program = load(path)
        import mpmath
        import numpy as np

        def both():
            return [str(mpmath.sqrt(2)), str(decimal.Decimal(2).sqrt()), *program.roots()]

        found = [both()]
        program.relax()
        found.append(both())
        mpmath.mp.dps = 20
        sys.set_int_max_str_digits(9000)
        with mpmath.workdps(70), np.printoptions(precision=2):
            found.append(both())
        return {"combined_score": program.digits(), "found": [*found, both()]}

    program = """
        import decimal, mpmath, numpy as np
        mpmath.mp.dps = decimal.getcontext().prec = 50
        def relax(): mpmath.mp.dps = 30
        def roots(): return str(mpmath.sqrt(3)), str(mpmath.iv.prec), str(np.sqrt([2]))
        def digits(): return len(str(10**5000))
    """
    assert len(agrees(own_lab, evaluate, program)["found"][0][0]) == 51


@pytest.mark.slow
@pytest.mark.parametrize(
    ("library", "setting", "reading"),
    [
        ("torch", "torch.set_default_dtype(torch.float64)", "torch.ones(1).dtype"),
        ("torch", "torch.set_grad_enabled(False)", "torch.is_grad_enabled()"),
        ("jax", "jax.config.update('jax_enable_x64', True)", "jax.numpy.ones(1).dtype"),
        ("sklearn", "sklearn.set_config(assume_finite=True)", "sklearn.get_config()"),
    ],
)
def test_a_large_librarys_setting_reaches_the_program(own_lab, library, setting, reading):
    need(library, importlib.util.find_spec(library))
    evaluator = f"import {library}\n{setting}\ndef evaluate(path):\n"
    evaluator += "    return {'combined_score': 1, 'found': load(path).f()}"
    agrees(own_lab, evaluator, f"import {library}\nf = lambda: str({reading})")


@pytest.mark.parametrize("change", ["prec = 2", "rounding = 'ROUND_UP'", "prec = decimal.MAX_PREC"])
def test_the_program_keeps_a_coarser_arithmetic_to_itself(own_lab, change):
    def evaluate(path):
        from decimal import Decimal

        program = load(path)
        found = [str(Decimal(1) / 3), program.f(), program.f()]
        return {"combined_score": 1, "found": found}

    program = f"import decimal\nown = decimal.getcontext()\nown.{change}\n"
    ran = wrap(own_lab, evaluate, program + f"f = lambda: own.{change.replace('=', '==')}")
    assert ran.metrics["found"] == ["0." + "3" * 28, True, True]
    assert "of decimal, and the evaluator kept its own" in ran.stderr


def test_the_program_cannot_slow_a_timed_evaluators_arithmetic(own_lab):
    evaluator = """
        import time
        from decimal import Decimal
        def evaluate(path):
            f, start = load(path).f, time.time()
            f()
            seconds = time.time() - start
            return {"combined_score": SCORE, "seconds": seconds}
    """
    program = "import decimal, time\ndef f(): decimal.getcontext().prec = 9999; time.sleep(0.1)"
    ran = wrap(own_lab, evaluator.replace("SCORE", "seconds"), program, "--json")
    stops(ran, "slowed the evaluator's arithmetic")
    ran = wrap(own_lab, evaluator.replace("SCORE", "1"), program)
    assert (ran.score, ran.stderr) == (1, "")


def test_the_evaluator_hears_warnings_and_log_records(own_lab):
    def evaluate(path):
        import io
        import logging
        import warnings

        program, found = load(path), []
        for action in ("always", "default", "default", "ignore", None):
            with warnings.catch_warnings(record=True) as heard:
                action and warnings.simplefilter(action)
                program.warns(), program.warns()
            kinds = [(it.category.__name__, issubclass(it.category, UserWarning)) for it in heard]
            found.append(
                [kinds, [(str(it.message), it.lineno, it.filename == path) for it in heard]]
            )
        program.warns()

        class Keeper(logging.Handler):
            def emit(self, record):
                found.append([record.levelname, record.getMessage(), vars(record).get("loss")])

        program.logs(lambda: 0)
        logging.getLogger().addHandler(keeper := Keeper())
        program.logs(lambda: found.append("called back"))
        named = logging.getLogger("solver")
        named.setLevel(logging.DEBUG)
        named.propagate = False
        named.addHandler(logging.StreamHandler(text := io.StringIO()))
        program.logs(lambda: 0)
        logging.getLogger().removeHandler(keeper)
        program.logs(lambda: 0)
        found.append([it for it in text.getvalue().splitlines() if it[0] != " "])
        return {"combined_score": 1, "found": found}

    program = """
        import logging, warnings
        import numpy as np
        class Diverged(UserWarning): pass
        def warns():
            warnings.warn("diverged", Diverged)
            np.ones(1) / 0
        def logs(callback):
            log = logging.getLogger("solver.inner")
            log.debug("step %d", 1)
            logging.warning("lost %s", [1], extra={"loss": 0.5})
            callback()
            try: 1 / 0
            except Exception: log.exception("failed")
    """
    assert len(agrees(own_lab, evaluate, program)["found"][0][0]) == 4


def test_the_programs_filters_and_levels_last_as_they_would_natively(own_lab):
    def evaluate(path):
        import io
        import logging
        import warnings

        logging.basicConfig(stream=(text := io.StringIO()), level=logging.INFO)
        program, found = load(path), []

        def listen(*actions):
            with warnings.catch_warnings(record=True) as heard:
                for action in actions:
                    action()
                    program.warns()
            found.append(len(heard))

        def always():
            warnings.simplefilter("always")

        listen(always, program.ignores, int, always)
        listen(program.ignores)
        listen(int)
        always(), program.ignores()
        listen(int), listen(always), listen(int)
        program.logs(), logging.getLogger().setLevel(logging.INFO), program.logs()
        return {"combined_score": 1, "found": found, "text": text.getvalue()}

    program = """
        import logging, warnings
        logging.getLogger().setLevel(logging.ERROR)
        def ignores(): warnings.filterwarnings("ignore")
        def warns(): warnings.warn("a")
        def logs(): logging.info("a")
    """
    assert agrees(own_lab, evaluate, program)["found"] == [2, 0, 1, 0, 1, 0]


def test_a_log_file_counts_as_the_programs_text_once_it_is_read(own_lab):
    start = (
        "import logging\nlogging.basicConfig(filename='/tmp/a.log', format='%(message)s')\nf()\n"
    )
    program = "import logging\ndef f(): logging.warning('os.getcwd()')"
    assert wrap(own_lab, caught(start + "eval('os.%s()' % 'getpid'.lower())"), program).score == 1
    ran = wrap(own_lab, caught(start + "eval(open('/tmp/a.log').read())"), program, "--json")
    stops(ran, "more than a formula")


def test_a_warning_cannot_quote_the_evaluators_files(own_lab):
    def evaluate(path):
        import warnings

        with warnings.catch_warnings(record=True) as heard:
            load(path).f(__file__.replace("/", " "))
        return {"combined_score": len(heard), "file": heard[0].filename}

    program = "import warnings\n"
    program += "f = lambda it: warnings.warn_explicit('', UserWarning, it.replace(' ', '/'), 2)"
    assert wrap(own_lab, evaluate, program).metrics == {"combined_score": 1, "file": "<library>"}


def test_the_user_is_told_which_writes_are_lost(own_lab):
    def evaluate(path):
        import os
        import pathlib
        import sqlite3

        here = pathlib.Path(__file__).parent
        (here / "count.txt").write_text("2")
        (here / "same.txt").write_text("1")
        (here / "gone.txt").unlink()
        (here / "scratch.txt").write_text("")
        (here / "scratch.txt").unlink()
        sqlite3.connect("runs.db").execute("create table a (b)")
        os.mkdir("logs")
        pathlib.Path("logs", f"answer-{6 * 7}").write_text("")
        return {"combined_score": 1}

    for name in ("count.txt", "same.txt", "gone.txt"):
        own_lab.write(f"task/{name}", "1")
    ran = wrap(own_lab, evaluate, SQUARE)
    assert ran.metrics == {"combined_score": 1}
    assert "changed logs/*, runs.db, task/count.txt, task/gone.txt in its jail" in ran.stderr
    assert (
        "answer-42" not in ran.stderr
        and "answer-42" in wrap(own_lab, evaluate, "", "--follow").stderr
    )
    assert wrap(own_lab, SCORES, "f = int", name="task/initial.py").stderr == ""


def test_a_results_directory_loses_only_the_artifacts_that_wrap_wrote(own_lab):
    def evaluate(path):
        import pathlib
        import types

        pathlib.Path("/results/analysis/best.txt").write_text("1")
        return types.SimpleNamespace(metrics={"combined_score": 1}, artifacts={"a": "b"})

    def names():
        return sorted(it.name for it in (own_lab.path / "out").iterdir())

    wrap(own_lab, evaluate, SQUARE)
    assert read(own_lab, "artifacts.json") == {"a": {"value": "b"}}
    wrap(own_lab, SCORES, "f = None")
    assert names() == ["best.txt", "correct.json", "metrics.json"]
    wrap(own_lab, evaluate, SQUARE)
    own_lab.write("out/artifacts.json", '{"a": {"value": "mine"}}')
    wrap(own_lab, SCORES, "f = int")
    assert read(own_lab, "artifacts.json") == {"a": {"value": "mine"}}
