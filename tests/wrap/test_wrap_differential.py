"""One evaluator, natively and wrapped, over generated values and calls. Each seed is a scenario."""

import pytest

from support.lab import sizes
from support.wrapping import agrees

# Both sides make values, and describe them down to their types and which of them are one object.
VALUES = """
import array, collections as c, datetime as d, decimal, fractions, pathlib, types
import numpy as np, pandas as pd
from scipy import sparse

def key(r):
    return r.choice([
        None, r.random() < 0.5, r.randrange(-9, 9), r.getrandbits(80), r.gauss(0, 1e9), -0.0,
        "é\\0\\ud800x"[: r.randrange(5)], r.randbytes(r.choice([1, 2000])), (1, "a"), 2j,
        decimal.Decimal(r.randrange(99)) / 7, fractions.Fraction(r.randrange(9), 7),
        d.date(2024, 1, r.randint(1, 31)), d.datetime(2024, 2, 3, 4, tzinfo=d.timezone.utc),
        d.timedelta(r.random()), pathlib.PurePosixPath("a/b"), np.float32(r.random()), range(3),
    ])

def make(r, depth=0):
    if depth > 2 or r.random() < 0.2:
        return key(r)
    items = [make(r, depth + 1) for _ in range(r.randrange(4))]
    pairs = [(key(r), it) for it in items]
    numbers = [r.random() for _ in range(r.choice([6, 300]))]
    grid = np.array(numbers).reshape(2, -1)
    return r.choice([
        lambda: items, lambda: items * 2, lambda: tuple(items), lambda: dict(pairs),
        lambda: c.deque(items, 5), lambda: c.OrderedDict(pairs), lambda: c.defaultdict(list, pairs),
        lambda: c.Counter(r.choices("abc", k=5)), lambda: set(range(r.randrange(200))),
        lambda: types.SimpleNamespace(items=items), lambda: numbers, lambda: bytearray(b"abc"),
        lambda: array.array("d", numbers), lambda: (grid * 9).astype(r.choice(["i8", ">f4"])),
        lambda: grid.T, lambda: sparse.csr_array(grid.round()), lambda: pd.Series(numbers[:3]),
        lambda: pd.DataFrame({"x": numbers[:2], "s": ["a", "b"]}, index=[5, 3]),
    ])()

def parts(value):
    if isinstance(value, types.SimpleNamespace):
        value = vars(value)
    if isinstance(value, dict):
        return list(value.values())
    return list(value) if isinstance(value, list | tuple | c.deque) else None

def show(value, seen=None):
    seen = {} if seen is None else seen
    if not isinstance(value, tuple) and value.__hash__ is None:
        if id(value) in seen:
            return seen[id(value)]
        seen[id(value)] = len(seen)
    if isinstance(value, np.ndarray):
        shown = value.dtype.str, value.flags.f_contiguous, value.tolist()
    elif isinstance(value, pd.Series | pd.DataFrame):
        shown = value.to_dict(), str(value.dtypes)
    elif sparse.issparse(value):
        shown = value.toarray().tolist()
    elif parts(value) is not None:
        shown = isinstance(value, dict) and list(value), [show(it, seen) for it in parts(value)]
    else:
        shown = sorted(value) if isinstance(value, set) else value
    return f"{type(value).__name__} {ascii(shown)}".replace("\\\\", "")

def change(value, r):
    for part in parts(value) or ():
        r.random() < 0.5 and not isinstance(part, float) and change(part, r)
    if isinstance(value, list | c.deque | bytearray | array.array):
        value.reverse() if r.random() < 0.5 else value.append(7)
    elif isinstance(value, dict):
        value.popitem() if value and r.random() < 0.5 else value.setdefault("new", [1])
    elif isinstance(value, set):
        value.add(-1)
    elif isinstance(value, np.ndarray | pd.Series):
        value *= 2
    elif isinstance(value, pd.DataFrame):
        value["y"] = value["x"] + 1
"""
PROGRAM = """
import random
from values import change, make, show

def echo(value): return value
def look(*args, **kwargs): return show((args, kwargs))
def made(seed): return make(random.Random(seed))
def alter(value, seed): change(value, random.Random(seed))
def call(function, seed): return show(function(made(seed), more=made(seed + 1)))
def lend(function, seed):
    function(value := made(seed))
    return show(value)
def fail(value, seed): raise random.Random(seed).choice([KeyError, ValueError, OSError])(seed)
def stream(seed): yield from map(made, range(seed, seed + 3))
class Box:
    def __init__(self, value): self.value = value
"""
EVALUATOR = """
import random
from values import change, make, show

def evaluate(path):
    program, r, log = load(path), random.Random(SEED), []
    calls = [
        lambda: program.echo(value),
        lambda: program.look(value, value, other=make(r)),
        lambda: program.made(seed),
        lambda: (program.alter(value, seed), value),
        lambda: program.call(lambda *args, **kwargs: (args, kwargs, value), seed),
        lambda: program.lend(lambda it: change(it, r), seed),
        lambda: program.fail(value, seed),
        lambda: list(program.stream(seed)),
        lambda: program.Box(value).value,
    ]
    for _ in range(CALLS):
        value, seed, index = make(r), r.randrange(10**6), r.randrange(len(calls))
        try:
            log.append(f"{index} {show(calls[index]())}"[:20_000])
        except (KeyError, ValueError, OSError) as error:
            log.append(f"{index} {error!r}")
    return {"combined_score": len(set(log)), "log": log}
"""


@pytest.mark.slow
@sizes("calls", 600, 3000)
def test_generated_calls_give_what_they_give_natively(own_lab, calls):
    shared = own_lab.write("task/values.py", VALUES)
    evaluator = f"SEED, CALLS = {calls}, {calls}\n{EVALUATOR}"
    assert agrees(own_lab, evaluator, PROGRAM, "--share", shared)["combined_score"] > calls / 2
