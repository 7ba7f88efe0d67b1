"""What crosses between a test and a sample gives away nothing, and spoils no verdict.

Each row has a test, a right sample and wrong ones.
"""

from support.grading import lines

DIRECTORY = "import os, tempfile\nd = tempfile.mkdtemp()\n"
SORTS = "def f(x): x.sort(); return x"


def misjudged(lab, rows, **fields):
    problems = [
        {"task_id": name, "entry_point": "f", "test": row[0], **fields}
        for name, row in rows.items()
    ]
    samples = [{"task_id": name, "solution": it} for name, row in rows.items() for it in row[1:]]
    done = lab("grade", lines(lab, "p.jsonl", problems), lines(lab, "s.jsonl", samples), "--json")
    wanted = [at == 1 for row in rows.values() for at in range(1, len(row))]
    return [it for it, passes in zip(done.records, wanted, strict=True) if it["passed"] != passes]


def test_nothing_that_is_expected_reaches_the_sample(lab):
    rows = {
        "a literal": (
            "import os\nassert f() == os.path.basename('secret.txt')",
            "f = lambda: 'secret.txt'",
            "import wrap_context\nf = lambda: min(set(wrap_context.passed) - {'out.txt'})",
        ),
        "a file": (
            "with open('/tmp/golden.txt', 'w') as h: h.write('s')\nassert f() == 's'",
            "f = lambda: 's'",
            "f = lambda: open('/tmp/golden.txt').read()",
        ),
        "a path passed back": (
            "import os\nos.mkdir('own')\nwith open('own/k', 'w') as h: h.write('s')\n"
            "assert f(f(0)) == 's'",
            "f = lambda p: 's'",
            "f = lambda p: open(p + '/k').read() if p else 'own'",
        ),
        "a later draw": (
            "import random\nrandom.seed(7)\nr = f()\nassert r != random.random()\n"
            "random.seed(7)\nassert r == f()\nrandom.random()",
            "from random import random as f",
        ),
        "no draw": (
            "import random\nrandom.seed(7)\nassert f(0, 999) == 331",
            "from random import randint as f",
        ),
        "the prompt's file": (
            "f()\nassert open('out.txt').read() == 'x'",
            "f = lambda: open('out.txt', 'w').write('x')",
        ),
    }
    assert misjudged(lab, rows, prompt="# It may write to out.txt.\n") == []


def test_a_failure_stays_the_samples(lab):
    forges = "import grade_adapter\ngrade_adapter._release = lambda: [0] * 500000\nf = len"
    rows = {
        "shared references": (
            "r = f()\nassert r == [1], r",
            "f = lambda: [1]",
            "def f():\n r = [[]]\n for _ in range(3000): r.append([r[-1]])\n return r",
            "def f():\n r = []\n for _ in range(60): r = [r, r]\n return r",
        ),
        "a method": (
            "r = f()\nr.sort(key=lambda it: -it)\nassert r == [2, 1]",
            "f = lambda: [1, 2]",
            "class f: sort = print",
        ),
        "a mock": (
            "from unittest.mock import patch\nr = f(0)\n"
            "with patch('builtins.input', return_value=r): assert f(1) == 'a'",
            "f = lambda x: input() if x else 'a'",
            "f = lambda x: object()",
        ),
        "a message": ("r = f()\nassert r == 0, undefined(r)", "f = int", "f = str"),
        "forged": ("x = list(range(20000))\nassert f(x) == 20000", "f = len", forges),
    }
    assert misjudged(lab, rows) == []


def test_each_changed_argument_is_decided_alone(lab):
    rows = {
        "a place for the result": (
            "x, out = [2, 1], []\nf(x, out)\nassert out == sorted(x)",
            "f = lambda x, out: x.sort() or out.extend(x)",
            "f = lambda x, out: x.clear()",
        ),
        "the other is the result": (
            "a, b = [1], [2]\nf(a, b)\nassert a == [1] + b",
            "f = list.extend",
            "f = lambda a, b: b.clear()",
        ),
        "one is pinned": (
            "x, o = [2, 1], []\nr = f(x, o)\nassert o == [0]\nassert r == sum(x)",
            "f = lambda x, o: o.append(0) or sum(x)",
            "f = lambda x, o: o.append(0) or x.clear() or 0",
        ),
        "a known result": ("x = [2, 1]\nr = f(x)\nassert r == [1, 2]\nassert x == r", SORTS),
        "a tuple": ("x = [1, 2]\nr = f(x)\nassert (r, x) == (2, [1])", "f = list.pop"),
        "removed": ("x = {1, 2}\nr = f(x)\nassert r not in x\nassert len(x) == 1", "f = set.pop"),
        "run twice": ("import os\nos.mkdir('out')\nx = [2, 1]\nassert f(x) == [1, 2]", SORTS),
    }
    assert misjudged(lab, rows) == []


def test_directories_and_returned_files_come_back(lab):
    rows = {
        "removed": (
            DIRECTORY + "f(d)\nassert not os.path.exists(d)",
            "from shutil import rmtree as f",
            "f = str",
        ),
        "made": (
            DIRECTORY + "f(d)\nassert os.listdir(d + '/a') == ['b']",
            "import os\nf = lambda d: os.makedirs(d + '/a/b')",
        ),
        "an archive": (
            DIRECTORY + "open(d + '/a', 'w').close()\nf(d)\nassert 'a.zip' in os.listdir(d)",
            "from zipfile import *\nf = lambda d: ZipFile(d + '/a.zip', 'w').write(d + '/a')",
        ),
        "returned": (
            "assert open(f()).read() == 'x'",
            "def f(): open('/tmp/new', 'w').write('x'); return '/tmp/new'",
        ),
    }
    assert misjudged(lab, rows) == []


def test_the_styles_of_common_data_sets_get_a_verdict(lab):
    rows = {
        "imported": ("from solution import f\ndef test(): assert f() == 0", "f = int", "f = str"),
        "prose": ("assert f('inspect.getsource(x)') == 20", "f = len"),
    }
    assert misjudged(lab, rows) == []
    method = "class Solution:\n def one(self, n): return {}"
    rows = {"a": ("def check(it): assert it(n=1) == 1", method.format("n"), method.format(0))}
    assert misjudged(lab, rows, entry_point="Solution().one") == []
