"""What one interpreter would share. Each is carried across, or is a stop that names it."""

import pytest

from support.wrapping import agrees, caught, load, stops, wrap


def test_the_evaluators_settings_hold_for_the_program(own_lab):
    def evaluate(path):
        import decimal
        import os
        import sys
        import timeit
        import warnings
        from unittest import mock

        import numpy as np

        program = load(path)

        def outcomes():
            found = []
            for name in ("deep", "root", "warns", "divides", "imports"):
                try:
                    found.append(str(getattr(program, name)()))
                except Exception as error:
                    found.append(type(error).__name__)
            return found

        before = outcomes()
        sys.setrecursionlimit(5000)
        with decimal.localcontext() as context, warnings.catch_warnings(), np.errstate(all="raise"):
            context.prec = 50
            warnings.simplefilter("error")
            with mock.patch.dict(sys.modules, heapq=None):
                during = outcomes()
        assert all(old != new for old, new in zip(before, during, strict=True))
        # None of these is a cause to stop.
        os.environ["UNUSED"] = "1"
        with mock.patch("builtins.sorted", side_effect=RuntimeError):
            assert program.root()
        assert eval(program.formula(), {"size": 3}) == 4
        assert program.probe(lambda: 1 / 0) == 2
        assert os.lstat(path).st_size == len(open(path).read())
        assert timeit.timeit("program.root()", globals={"program": program}, number=1)
        return {"combined_score": 1, "outcomes": [before, during, outcomes()]}

    program = """
        import decimal, warnings
        import numpy as np
        def deep(n=2000): return n and 1 + deep(n - 1)
        def root(): return decimal.Decimal(2).sqrt()
        def warns(): warnings.warn("careful")
        def divides(): return bool(np.ones(1) / 0)
        def imports(): import heapq
        def formula(): return "max(size, 1) + 1"
        def probe(f):
            try: f()
            except Exception as error: print(error, f"{error}")
            return getattr(f, "dim", 2)
    """
    agrees(own_lab, evaluate, program)


# On a busy host, one timing may be so long that the copying is only a small part of it.
TIMES_A_LIST = "x = [0.5] * 200_000\nfor _ in range(8): time.time(); f(x); time.time()"
EDITED = "text = ast.unparse(ast.parse(open(path).read())).replace('def f', 'def g')\n"
STOPS = {
    "copying long lists": (TIMES_A_LIST, "f = len"),
    "gives text to timeit": (EDITED + "__import__('timeit').timeit(text)", "def f(a,b): pass"),
    "gives text to cProfile": (EDITED + "__import__('cProfile').run(text)", "def f(a,b): pass"),
    "more than a formula": ("eval(f(), {})", "def f(): return 'open(\"answers\").read()'"),
    "unpickles": ("pickle.loads(f())", "def f(): return b'cos\\ngetcwd\\n(tR.'"),
    "the variable N": ("os.environ['N'] = '7'; f()", "import os\nf = lambda: os.getenv('N')"),
    "the built-in sorted": ("with mock.patch('builtins.sorted'): f()", "f = lambda: sorted([])"),
    "colorsys in sys.modules": ("'colorsys' in sys.modules", "import colorsys\nf = 1"),
    "tracemalloc": ("__import__('tracemalloc').start(); f()", "def f(): pass"),
    "getrusage": ("f(); __import__('resource').getrusage(0)", "def f(): pass"),
    "a tracer": ("sys.settrace(lambda *_: None); f()", "def f(): pass"),
    "its own working directory": ("f(); open('out.txt')", "def f(): open('out.txt', 'w').close()"),
    "pass each file's path": (
        "open((d := tempfile.mkdtemp()) + '/a', 'w').close(); f(d)",
        "import os\ndef f(d): return os.listdir(d)",
    ),
    "--mount": ("__import__('numpy').loadtxt('../elsewhere/a.txt')", "f = 1"),
    "a named tuple": (
        "f().area",
        "import typing\nclass f(typing.NamedTuple):\n    w: int = 1\n    area = property(len)",
    ),
    "overlaps another": ("a = __import__('numpy').ones(2); f(a[:1], a)", "def f(a, b): a += 1"),
    "attribute of a callback": ("g = lambda: 0; g.n = 5; f(g)", "f = lambda g: hasattr(g, 'n')"),
    "message of a callback": (
        "f(lambda: 1 / 0)",
        "def f(g):\n    try: g()\n    except Exception as e: return 'zero' in str(e)",
    ),
}


@pytest.mark.parametrize("words", STOPS)
def test_what_cannot_cross_is_a_stop_even_if_it_is_caught(own_lab, words):
    own_lab.write("elsewhere/a.txt", "4")
    body, program = STOPS[words]
    blame = "candidate" if "callback" in words else "evaluator"
    stops(wrap(own_lab, caught(body), program, "--json"), words, blame)


def test_a_score_that_is_not_measured_can_ignore_the_meters(own_lab):
    assert wrap(own_lab, caught(TIMES_A_LIST), "f = len", "--ignore-meters").score == 1
