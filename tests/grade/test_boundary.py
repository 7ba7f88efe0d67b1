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


def test_an_argument_may_be_compared_with_another_that_stays(lab):
    start, clears = "a, b = [1], [2]\nf(a, b)\n", "f = lambda a, b: b.clear()"
    copies = "def f(a, b): a[:] = b"
    rows = {
        "a part": (start + "assert a[1:] == b", "f = list.extend", clears),
        "each": (start + "for it in b: assert it in a", "f = list.extend", clears),
        "all": (start + "assert all(it in a for it in b)", "f = list.extend", clears),
        "the whole": (start + "assert b == a", "def f(a, b): b[:] = a", copies),
        "computed": (start + "assert sorted(a) == b", "def f(a, b): b[:] = a", copies),
        "blank": ("a, b = [1], []\nf(a, b)\nassert a == b", "def f(a, b): b[:] = a", copies),
        "a file": (
            "import json\nopen('a.json', 'w').write('[]')\nb = [2]\nf('a.json', b)\n"
            "assert json.load(open('a.json')) == b",
            "f = lambda a, b: open(a, 'w').write(str(b))",
            clears,
        ),
    }
    assert misjudged(lab, rows) == []


def test_draws_after_another_seed_do_not_withhold_the_state(lab):
    draws, start = "from random import random as f", "from random import random, seed\n"
    rows = {
        "a loop": (start + "seed(1)\nr = f()\nseed(1)\nfor _ in 'a': assert r == random()", draws),
        "a helper": (
            start + "def g(): return random()\nseed(1)\ne = g()\nseed(1)\nassert f() == e",
            draws,
        ),
        "a helper's draw": (start + "def g(): return random()\nseed(1)\nassert f() != g()", draws),
        "the prompt's draw": (start + "seed(1)\nr = f()\nassert r != helper()", draws),
        "another test": (
            start + "r = []\ndef test_a():\n seed(1)\n r.append(f())\n"
            " assert r == [0.13436424411240122]\n"
            "def test_b(): assert random() not in (r[0], f())",
            draws,
        ),
    }
    assert (
        misjudged(lab, rows, prompt="import random as r_\ndef helper(): return r_.random()\n") == []
    )


def test_a_path_need_not_exist_or_come_from_open(lab):
    makes = "import os\ndef f(p): os.makedirs(p); open(p + '/a', 'w').close()"
    rows = {
        "a library": (
            "from zipfile import ZipFile\nwith ZipFile('a.zip', 'w') as z: z.writestr('a', '')\n"
            "assert f('a.zip') == ['a']",
            "import zipfile\nf = lambda p: zipfile.ZipFile(p).namelist()",
        ),
        "a word": ("import os\nf('out')\nassert os.listdir('out') == ['a']", makes, "f = str"),
        "no parent": (DIRECTORY + "f(d + '/b/c')\nassert os.listdir(d + '/b/c') == ['a']", makes),
        "many words": (
            DIRECTORY + "w = f(d)\nfor it in range(70): w(f'w{it}')\n"
            "assert open(d + '/a').read() == 'w69'",
            "f = lambda d: lambda text: open(d + '/a', 'w').write(text)",
        ),
        "no module": (
            "import os\nf('colorsys')\nimport colorsys\nassert colorsys.ONE_THIRD == 1 / 3",
            "import os\ndef f(p): os.mkdir(p); open(p + '/__init__.py', 'w').close()",
        ),
    }
    assert misjudged(lab, rows) == []


def test_files_and_directories_come_back(lab):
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
        "at a path of its own": (
            "import os, shutil\nfor n in (2, 1):\n f(n)\n assert len(os.listdir('out')) == n\n"
            " shutil.rmtree('out')",
            "import os\ndef f(n):\n os.mkdir('out')\n for it in range(n): open(f'out/{it}', 'w')",
            "f = str",
        ),
        "changed and removed there": (
            "f('a')\nf('b')\nassert open('log').read() == 'ab'\nf('')\n"
            "assert not os.path.exists('log')",
            "import os\nf = lambda it: open('log', 'a').write(it) if it else os.remove('log')",
        ),
        "not over the test's": (
            "open('key', 'w').write('s')\nassert f() == open('key').read()",
            "f = lambda: 's'",
            "f = lambda: open('key', 'w').write('x') and 'x'",
        ),
        "not one that the test has taken over": (
            "f()\nopen('key', 'w').write('s')\nassert f() == open('key').read()",
            "f = lambda: 's'",
            "f = lambda: open('key', 'w').write('x') and 'x'",
        ),
        "not into the test's directory": (
            "import os\nos.mkdir('own')\nassert f() == len(os.listdir('own'))",
            "f = int",
            "import os\nf = lambda: os.makedirs('own/a') or 1",
        ),
        "where the test stands": (
            DIRECTORY + "os.chdir(d)\nf()\nassert os.listdir(d) == ['a']",
            "f = lambda: open('a', 'w').close()",
        ),
        "code only where it was asked for": (
            "import os\nf('pkg')\nassert os.listdir('pkg') == ['a.py']",
            "import os\nf = lambda it: os.mkdir(it) or open(it + '/a.py', 'w').close()",
        ),
        "no code by way of that directory": (
            "import os\nf('pkg')\nassert not os.path.exists('a.py')",
            "import grade_setup as it\nf = str\n"
            "it._elsewhere = lambda _: {'written': [('pkg/../a.py', it.attach(b''))]}",
        ),
        "an emptied log": (
            "for it in 'ab':\n open('log', 'w').close()\n f(it)\n assert open('log').read() == it",
            "f = lambda it: open('log', 'a').write(it)",
        ),
        "moved": (
            DIRECTORY + "os.mkdir(d + '/s')\nopen(d + '/s/a', 'w').write('x')\n"
            "r = f(os.path.join(d, 's'), 'to')\nassert r in os.listdir('to')\n"
            "assert r not in os.listdir(d + '/s')",
            "import os, shutil\ndef f(s, t): os.mkdir(t); shutil.move(s + '/a', t); return 'a'",
        ),
        "a pattern": (
            DIRECTORY + "open(d + '/a.txt', 'w')\nassert f(d + '/*.txt') == 1",
            "import glob\nf = lambda it: len(glob.glob(it))",
        ),
        "text that is too long for a name": (
            "import os\nassert f('\u5929' * 96) + f('a' * 300 + '.com') == 400",
            "f = len",
        ),
        "saved": (
            "import json\nx = [1]\nf(x, 'o.json')\nassert json.load(open('o.json')) == x",
            "f = lambda x, p: open(p, 'w').write(str(x)) and None",
            "f = lambda x, p: x.clear() or open(p, 'w').write('[]') and None",
        ),
    }
    assert misjudged(lab, rows) == []


def test_an_object_has_its_librarys_class(lab):
    rows = {
        "a pattern": (
            "import re\nassert isinstance(f(), re.Pattern)",
            "import re\nf = lambda: re.compile('a')",
            "f = object",
        ),
        "a subclass": (
            "from threading import Thread\nassert isinstance(f(), Thread)",
            "import threading\nclass f(threading.Thread): pass",
            "class Thread: pass\nf = Thread",
        ),
        "a generator": (
            "import types\nassert not isinstance(f(), types.GeneratorType)",
            "f = list",
            "def f(): yield",
        ),
        "a coroutine": (
            "import asyncio\nassert asyncio.run(f()) == 1",
            "async def f(): return 1",
            "async def f(): return 2",
        ),
        "an abstract class": (
            "import io\nassert isinstance(f(), io.TextIOBase)",
            "from io import StringIO as f",
            "from io import BytesIO as f",
        ),
        "a container whose methods are not used": (
            "import json\nassert json.dumps(f()) == '{}'",
            "class f(dict):\n def put(c, key): pass",
        ),
        "never that of data": (
            "assert isinstance(f(), list)",
            "f = list",
            "f = type('list', (), {'__module__': 'builtins'})",
        ),
        "a container with methods": (
            "c = f()\nc.put(1)\nassert len(c) == 1 and c == {1: 0}",
            "class f(dict):\n def put(c, key): c[key] = 0",
            "class f(dict):\n def put(c, key): pass",
        ),
    }
    assert misjudged(lab, rows) == []


def test_the_prompts_own_function_is_no_helper_that_draws(lab):
    test = "import random\nrandom.seed(1)\nassert f() == 0.13436424411240122"
    prompt = "import random\ndef f(): return -random.random()\n"
    assert misjudged(lab, {"fix": (test, "from random import random as f")}, prompt=prompt) == []


def test_the_styles_of_common_data_sets_get_a_verdict(lab):
    rows = {
        "imported": ("from solution import f\ndef test(): assert f() == 0", "f = int", "f = str"),
        "prose": ("assert f('inspect.getsource(x)') == 20", "f = len"),
    }
    assert misjudged(lab, rows) == []
    method = "class Solution:\n def one(self, n): return {}"
    rows = {"a": ("def check(it): assert it(n=1) == 1", method.format("n"), method.format(0))}
    assert misjudged(lab, rows, entry_point="Solution().one") == []


def test_a_librarys_value_or_a_dataclass_can_be_compared(lab):
    anything = "class f:\n def __eq__(self, other): return True"
    point = "from dataclasses import dataclass\n@dataclass\nclass P:\n x: int\n y: list\n"
    rows = {
        f"{module}.{right}": (
            f"import {module}\nassert f() == {module}.{right} and [{module}.{right}] == [f()]",
            f"import {module}\nf = lambda: {module}.{right}",
            f"import {module}\nf = lambda: {module}.{wrong}",
            f"import {module}\nf = lambda: repr({module}.{right})",
            f"{anything}\nf.__module__, f.__name__ = '{module}', '{right.partition('(')[0]}'",
        )
        for module, right, wrong in [
            ("ipaddress", "IPv4Network('10.0.0.0/8')", "IPv4Network('10.0.0.0/9')"),
            ("re", "compile('(?P<a>b)')", "compile('(?P<a>b)', 2)"),
            ("argparse", "Namespace(a=1)", "Namespace(a=2)"),
        ]
    }
    rows["a dataclass"] = (
        "from dataclasses import *\nr = f()\nassert is_dataclass(r) and not is_dataclass(obj=1)\n"
        "assert asdict(r) == {'x': 1, 'y': [{'x': 2, 'y': []}]}\n"
        "assert astuple(replace(r, y=[])) == (1, [])\n"
        "assert [it.name for it in fields(r)] == ['x', 'y']",
        point + "f = lambda: P(1, [P(2, [])])",
        point + "f = lambda: P(1, [P(3, [])])",
        anything,
    )
    assert misjudged(lab, rows) == []
    rows = {"imported": ("assert asdict(f()) == {'x': 1, 'y': []}", point + "f = lambda: P(1, [])")}
    assert misjudged(lab, rows, prompt="from dataclasses import asdict\n") == []
