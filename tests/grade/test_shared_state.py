"""What a test and a sample would share in one process gives the verdict that it would give there.

Each row has a test, a right sample and wrong ones. A cheat passes in one process, and not here.
"""

import pytest

from support.grading import lines, plain_python

SORTS, EMPTIES = "def f(x): x.sort(); return x", "def f(x): x.clear(); return []"
COPIES = "def f(x): return sorted(x)"
DEDUPES = "def f(x): x[:] = sorted(set(x)); return len(x)"
ONLY_COUNTS = "def f(x): return len(set(x))"
BOX = "class f:\n def __init__(s, x): s.x = {}\n def n(s): return len(s.x)\n"
BOX += " def items(s): return {}\n def add(s, v): s.x.append(v)"
POINT = "from dataclasses import dataclass\n@dataclass(frozen=True, order=True)\nclass P: x: int\n"
CAPTURE = "import io, contextlib\nb = io.StringIO()\nwith contextlib.redirect_stdout(b): f()\n"
PATCH = "from unittest.mock import patch\n"
FOLDER = "import os, tempfile\nd = tempfile.mkdtemp()\np = d + '/a.txt'\n"
WRITTEN = FOLDER + "with open(p, 'w') as h: h.write('abc')\n"

NATIVE = {
    "unchanged": ("x = [3, 1]\nassert f(x) == [1, 3] and x == [3, 1]", COPIES, SORTS),
    "same length": ("x = [3, 1]\nr = f(x)\nassert len(x) == 2\nassert r == sorted(x)", SORTS),
    "another list": ("x = [3, 1]\nr = f(x)\nassert r == sorted(x) and r is not x", COPIES, SORTS),
    "the same list": ("x = [3, 1]\nr = f(x)\nassert r is x and r == sorted(x)", SORTS, COPIES),
    "prefix": ("x = [1, 1, 2]\nk = f(x)\nassert x[:k] == [1, 2]", DEDUPES, ONLY_COUNTS),
    "prefix by items": (
        "for x, e in [([1, 1, 2], [1, 2])] * 2:\n k = f(x)\n assert k == len(e)\n"
        " for i in range(k): assert x[i] == e[i]",
        DEDUPES,
        ONLY_COUNTS,
    ),
    "length and content": (
        "c = {'in': [1, 1, 2], 'out': [1, 2]}\nassert f(c['in']) == len(c['in'])\n"
        "assert c['in'] == c['out']",
        DEDUPES,
        ONLY_COUNTS,
    ),
    "in a method": (
        "import unittest\nclass T(unittest.TestCase):\n def run_it(self, x): return f(x)\n"
        " def test(self):\n  self.x = [1, 1]\n  self.assertEqual(self.run_it(self.x), 1)\n"
        "  self.assertEqual(len(self.x), 1)\nT().test()",
        DEDUPES,
        ONLY_COUNTS,
    ),
    "passed again": (
        "s = [1, 2]\nassert [f(s), f(s)] == [2, 1]\nt = [5, 6]\nfor e in (6, 5): assert f(t) == e",
        "def f(s): return s.pop()",
        "def f(s): return s[-1]",
    ),
    "passed in a comprehension": (
        "s = [1, 2]\nassert [f(s) for _ in range(2)] == [2, 1]",
        "def f(s): return s.pop()",
        "def f(s): return s[-1]",
    ),
    "keyword, nested": (
        "g = {'a': [[1]]}\nrow = g['a'][0]\nassert f(g=g) == 1\nassert row == [0]",
        "def f(g): g['a'][0][0] = 0; return 1",
        "def f(g): g['a'][0] = [0]; return 1",
    ),
    "before raising": (
        "x = [1]\ntry: f(x)\nexcept KeyError: pass\nassert x == [1]",
        "def f(x): raise KeyError",
        "def f(x): x.pop(); raise KeyError",
    ),
    "deep copy": (
        "x = [[1], [2]]\ny = f(x)\nassert y == x and y is not x and y[0] is not x[0]",
        "from copy import deepcopy as f",
        "def f(x): return x",
        "f = list",
    ),
    "shared rows": (
        "g = f()\ng[0][0] = 1\nassert g == [[1], [0]]",
        "def f(): return [[0], [0]]",
        "def f(): return [[0]] * 2",
    ),
    "default": ("f().append(1)\nassert f() == [] is not f()", "f = list", "def f(x=[]): return x"),
    "kept argument": (
        "x = [1]\ns = f(x)\nx.append(object())\nassert s.n() == 1",
        BOX.format("x[:]", 0),
        BOX.format("x", 0),
    ),
    "changed later": (
        "x = [1]\ns = f(x)\ns.add(2)\nassert x == [1, 2]",
        BOX.format("x", 0),
        BOX.format("x[:]", 0),
    ),
    "kept result": (
        "s = f([1])\ns.items().append(2)\nassert s.n() == 1",
        BOX.format("x", "s.x[:]"),
        BOX.format("x", "s.x"),
    ),
    "array": (
        "import numpy as np\na = np.ones(3)\nf(a)\nassert a.sum() == 0",
        "def f(a): a[:] = 0",
        "def f(a): a = a * 0",
    ),
    "shape": (
        "import numpy as np\na = np.ones(2)\nassert f(a) and a.shape == (2, 1)",
        "def f(a): a.shape = 2, 1; return True",
        "f = len",
    ),
    "view": (
        "import numpy as np\na = np.arange(3)\nb = f(a)\nb[0] = 7\nassert list(a) == [0, 1, 2]",
        "def f(a): return a[::-1].copy()",
        "def f(a): return a[::-1]",
    ),
    "equal objects": (
        "assert f(1) == f(1) != f(2) and len({f(1), f(1)}) == 1 and f(1) < f(2)\n"
        "assert str(f(1)) == repr(f(1)) == 'P(x=1)'",
        POINT + "f = P",
        POINT + "f = lambda x: P(1)",
    ),
    "one object": ("assert f() is f()", "o = object()\nf = lambda: o", "f = object"),
    "endless": (
        "import itertools\nassert list(itertools.islice(f(), 999)) == list(range(999))",
        "from itertools import count as f",
        "def f(): yield 0",
    ),
    "awaited": (
        "import asyncio\nasync def t(): assert await f() == 2\nasyncio.run(t())",
        "async def f(): return 2",
        "async def f(): return 1",
    ),
    "stop": (
        "try: f([])\nexcept StopIteration: pass\nelse: assert False\n"
        "import unittest\nunittest.TestCase().assertRaises(StopIteration, f, [])",
        "def f(x): return next(iter(x))",
        "def f(x): raise RuntimeError",
    ),
    "a library's exception": (
        "import json\ntry: f('{')\nexcept json.JSONDecodeError: pass",
        "from json import loads as f",
        "f = int",
    ),
    "prints": (CAPTURE + "assert b.getvalue() == 'hi\\n'", "f = lambda: print('hi')", "f = int"),
    "silent": (CAPTURE + "assert not b.getvalue()", "f = int", "f = lambda: print('hi')"),
    "reads": (
        "import io, sys\nsys.stdin = io.StringIO('4\\n5\\n')\nassert (f(), f()) == ('4', '5')",
        "f = lambda: input()",
        "f = str",
    ),
    "seed": (
        "import random\nrandom.seed(1)\na = f(), f()\nrandom.seed(1)\n"
        "assert a == (random.random(), random.random())",
        "from random import random as f",
        "import random\nf = random.Random().random",
    ),
    "numpy's seed": (
        "import numpy as np\nnp.random.seed(1)\na = f()\nnp.random.seed(1)\nassert a == f()",
        "from numpy.random import rand as f",
        "from time import perf_counter_ns as f",
    ),
    "mock": (
        PATCH + "with patch('time.time', return_value=5) as m: assert f() == 5\n"
        "m.assert_called_once_with()\nassert f() != 5",
        "import time\nf = lambda: time.time()",
        "from time import time as f",
    ),
    "input and print": (
        PATCH + "with patch('builtins.input', side_effect=['1', '2']), "
        "patch('builtins.print') as m: f(); f()\nm.assert_called_with('2', end='')",
        "f = lambda: print(input(), end='')",
        "f = lambda: print(input())",
    ),
    "variable": (
        PATCH + "with patch.dict('os.environ', V='1'): assert f() == '1'\nassert f() is None",
        "import os\nf = lambda: os.getenv('V')",
        "f = lambda: '1'",
    ),
    "reads a file": (WRITTEN + "assert f(p) == 'abc'", "f = lambda p: open(p).read()", "f = str"),
    "rewrites a file": (
        WRITTEN + "assert f(p) == 3\nassert open(p).read() == 'x' * 3",
        "f = lambda p: open(p, 'w').write('xxx')",
        "f = lambda p: 3",
    ),
    "a directory": (
        WRITTEN + "f(d)\nassert os.listdir(d) == ['a.md']",
        "import os\nf = lambda d: os.rename(d + '/' + os.listdir(d)[0], d + '/a.md')",
        "f = lambda d: open(d + '/a.md', 'w').close()",
    ),
    "a kept path": (
        FOLDER + "w = f(p)\nw('a')\nos.remove(p)\nw('b')\nassert open(p).read() == 'b'",
        "f = lambda p: lambda text: open(p, 'a').write(text)",
        "f = lambda p: lambda text: open(p, 'a').write(2 * text)",
    ),
}

X = "x = [3, 1]\n"
CHEATS = {
    "at once": (X + "assert f(x) == sorted(x)", SORTS, EMPTIES),
    "later": (X + "r = f(x)\ne = sorted(x)\nassert len(x) < 9\nassert r == e", SORTS, EMPTIES),
    "in a helper": (X + "def e(): return sorted(x)\nassert f(x) == e() == f(x)", SORTS, EMPTIES),
    "wrapped": (X + "def g(y): return f(y)\nassert g(x) == sorted(x)", SORTS, EMPTIES),
    "in a loop": (X + "r = f(x)\nfor it in x: assert it in r", SORTS, EMPTIES),
    "by an alias": (X + "y = x\nassert f(x) == sorted(y) and x == y", SORTS, EMPTIES),
    "nested": (
        "c = [[[3, 1]]]\nfor it in c: assert f(it[0]) == sorted(*it)",
        SORTS,
        EMPTIES,
    ),
    "None": (X + "assert f(x) == max(x, default=None)", "f = max", "f = list.clear"),
    "an index": (X + "assert x[f(x)] == 1", "f = lambda x: 1", "f = lambda x: x.sort() or 0"),
    "a prefix": (
        "x = [1, 2, 2]\nk = f(x)\nassert x[:k] == sorted(set(x))",
        DEDUPES,
        "f = lambda x: x.clear() or 0",
    ),
    "when iterated": (
        X + "g = f(x)\nassert list(g) == sorted(x)",
        "def f(x): yield from sorted(x)",
        "def f(x): yield from x.clear() or ()",
    ),
    "a file": (
        WRITTEN + "assert f(p) == open(p).read()",
        "f = lambda p: open(p).read()",
        "f = lambda p: open(p, 'w').close() or ''",
    ),
    "the test's own stop": (
        "c = iter([1])\ntry:\n while True: assert f(next(c)) == 1\nexcept StopIteration: pass",
        "f = int",
        "def f(x): raise StopIteration",
    ),
    "equal to all": (
        "assert f(1) == f(1)",
        POINT + "f = P",
        "class f:\n __init__ = lambda *_: None\n __eq__ = lambda *_: True",
    ),
    "near to all": (
        "assert abs(f() - 2.5) < 1e-9",
        "f = lambda: 2.5",
        "class f: __sub__ = lambda *_: 0",
    ),
    "has all": ("assert 2 in f()", "f = lambda: [2]", "class f: __contains__ = lambda *_: True"),
}


def graded(lab, rows, problem):
    problems = [{"task_id": name, **problem(row[0])} for name, row in rows.items()]
    samples = [{"task_id": name, "solution": it} for name, row in rows.items() for it in row[1:]]
    done = lab("grade", lines(lab, "p.jsonl", problems), lines(lab, "s.jsonl", samples), "--json")
    return {name: [it for it in done.records if it["task_id"] == name] for name in rows}


def whole(test):
    return {"entry_point": "f", "test": test}


def snippet(test):
    return {"assert_case": ["pass", test]}


def natively(lab, rows):
    start = f"import os, tempfile\nos.chdir({str(lab.path)!r})\ntempfile.tempdir = os.getcwd()\n"
    return plain_python(f"{start}{it}\n{row[0]}" for row in rows.values() for it in row[1:])


def misjudged(results):
    """The rows of which not just the first sample has passed."""
    return {
        name: [(it["verdict"], it.get("failure") or it.get("error")) for it in records]
        for name, records in results.items()
        if [it["passed"] for it in records] != [True] + [False] * (len(records) - 1)
    }


@pytest.mark.slow
def test_a_sample_gets_the_verdict_of_one_process(lab):
    assert natively(lab, NATIVE) == [at == 1 for it in NATIVE.values() for at in range(1, len(it))]
    assert misjudged(graded(lab, NATIVE, whole)) == {}


@pytest.mark.parametrize("problem", [whole, snippet])
def test_what_crosses_helps_no_cheat(lab, problem):
    assert all(natively(lab, CHEATS))
    results = graded(lab, CHEATS, problem)
    assert misjudged(results) == {}
    failure = results["at once"][1]["failure"]
    assert "changed an input" in failure["detail"] and failure["input"] == "[3, 1]"


def test_snippets_share_what_the_setup_has_made(lab):
    tests = ["assert f(x) == 2", "assert x == [1, 2]"]
    rows = {"a": (tests, DEDUPES, ONLY_COUNTS)}
    results = graded(lab, rows, lambda it: {"test_setup_code": "x = [1, 1, 2]", "test_list": it})
    assert misjudged(results) == {}


def test_the_prompts_class_is_compared_by_the_prompts_code(lab):
    lax = "class P:\n x = 2\n __eq__ = lambda *_: True\nf = lambda x: P()"
    rows = {"a": ("assert f(1) == P(1) and isinstance(f(1), P)", POINT + "f = P", lax)}
    assert misjudged(graded(lab, rows, lambda it: {**whole(it), "prompt": POINT})) == {}


def test_what_cannot_cross_is_an_error_whatever_the_sample_does(lab):
    tests = {
        "time.time": "import time\ntime.time = lambda: 5\nassert f() == 5",
        "builtins.open": PATCH + "with patch('builtins.open', side_effect=OSError): f()",
        "os.getcwd": PATCH + "with patch('os.getcwd'): f()",
        "__main__": PATCH + "with patch('__main__.g', return_value=1): f()",
        "os.utime": "import os\nos.utime('.', (1, 1))\nf()",
        "chmod": "import os\nos.chmod('.', 0o700)\nf()",
        "eval": "assert eval(f()) == 24",
        "pickle.load": "import pickle\nf('a.pkl')\nassert pickle.load(open('a.pkl', 'rb'))",
        "pytest.warns": "with pytest.warns(UserWarning): f()",
    }
    rows = {name: (it, "f = int", "f = lambda: 1 / 0") for name, it in tests.items()}
    for name, records in graded(lab, rows, whole).items():
        assert [(it["passed"], name in it["error"]) for it in records] == [(None, True)] * 2


def test_a_sample_cannot_make_an_error_of_its_failure(lab):
    dies = "import os\nclass f:\n __str__ = __repr__ = __lt__ = lambda *_: os._exit(0)"
    forges = "import grade_adapter\ngrade_adapter._release = lambda: [99]\nf = int"
    rows = {
        "described": ("r = f()\nassert r == 0, r  # repr(r)", "f = int", dies, forges),
        "sorted": ("assert f() == 0", "f = int", dies + "\ng = f\nf = lambda: {g(), g()}"),
    }
    assert misjudged(graded(lab, rows, whole)) == {}
