"""What the kernel tests share: bundles, a small dataset, and Kernaut's own figures."""

import json
import os
import sqlite3
from contextlib import closing

import pytest
from lab import ROOT

FIXTURES = ROOT / "tests/fixtures/kernels"
EXAMPLES = ROOT / "resources/kernels"
VECTORS = ROOT.parent / "shared/vectors/kernels"
HONEST = FIXTURES / "honest.py"
IDENTITY = "def feature_point(x, parameters):\n    return x\n"
# The fewest episodes that the benchmark has: five.
BBO = ("--benchmark", "bbo", "--episodes-per-family", 1)


def vectors(name):
    if not VECTORS.is_dir():
        required = "PARLATORY_REQUIRE_VECTORS" in os.environ
        (pytest.fail if required else pytest.skip)("the test vectors are absent")
    return json.loads((VECTORS / name).read_text())


def bundle(lab, name, source=IDENTITY, contract="feature_map", **fields):
    fields = {"name": name, "contract": contract, "source": source, **fields}
    return lab.write(f"{name}.json", json.dumps(fields))


def table(lab, rows=20, name="data.csv"):
    """Two inputs in the unit square, and a smooth target."""
    points = [(row / rows, row * 0.618 % 1) for row in range(rows)]
    return lab.write(name, "a,b,y\n" + "".join(f"{a},{b},{a * a - b}\n" for a, b in points))


def score(lab, *arguments):
    return lab("kernel", "score", *arguments, "--json")


def rejection(evidence):
    """The name of the check that ended an EvidenceRecord, and its tier."""
    last = evidence["checks"][-1]
    assert not evidence["accepted"] and not last["passed"]
    return last["name"], evidence["tier"]


def ranking(stdout):
    """The kernels of a table, from the top."""
    rows = stdout.split("\n\n")[1].splitlines()[1:]
    return [next(word for word in row.split() if not is_id(word)) for row in rows]


def is_id(word):
    return len(word) == 16 and set(word) <= set("0123456789abcdef")


def query(path, sql, *arguments):
    with closing(sqlite3.connect(path)) as database, database:
        return database.execute(sql, arguments).fetchall()
