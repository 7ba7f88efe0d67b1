"""What the kernel tests share: bundles, a small dataset, and Kernaut's own figures."""

import json
import math
import os
import re
import shutil
import sqlite3
from contextlib import closing

import pytest

from support.lab import ROOT

FIXTURES = ROOT / "tests/fixtures/kernels"
EXAMPLES = ROOT / "resources/kernels"
BENCHMARKS = ROOT / "resources/benchmarks/examples"
STARTER = ROOT / "resources/benchmarks/template/starter.py"
VECTORS = ROOT.parent / "shared/vectors/kernels"
HONEST = FIXTURES / "honest.py"
IDENTITY = "def feature_point(x, parameters):\n    return x\n"
# It fails if it can read the file at `path`.
READS_NOTHING = (
    "import numpy as np\n"
    "def feature_point(x, parameters):\n"
    "    try:\n"
    "        size = np.memmap(parameters['path'], mode='r').size\n"
    "    except (OSError, ValueError):\n"
    "        size = 0\n"
    "    assert size == 0\n"
    "    return x\n"
)
# The fewest episodes that the benchmark has: five.
BBO = ("--benchmark", "bbo", "--episodes-per-family", 1)


def vectors(name):
    if not VECTORS.is_dir():
        required = "PARLATORY_REQUIRE_VECTORS" in os.environ
        (pytest.fail if required else pytest.skip)("../shared/vectors is absent")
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


def edit(path, *changes):
    """Replaces each old text by the new one that follows it."""
    text = path.read_text()
    for old, new in zip(changes[::2], changes[1::2], strict=True):
        assert old in text, old
        text = text.replace(old, new, 1)
    path.write_text(text)


def visits(patients=10, each=10):
    """Inputs that span exactly 0 to 1 in each group, and a target that only `dose` explains."""
    rows = ["patient,dose,age,response"]
    for patient in range(patients):
        for visit in range(each):
            dose = visit / (each - 1)
            age = (visit * 3 + patient) % each / (each - 1)
            noise = 0.05 * math.sin(1000.0 * (patient * each + visit) ** 1.5)
            rows.append(f"p{patient},{dose},{age},{math.sin(7 * dose) + noise}")
    return "\n".join(rows) + "\n"


def from_csv(lab, text=None, flags=("--group", "patient"), name="visits", trials=2):
    """A benchmark of few episodes and trials, so that it is quick."""
    data = lab.write(f"{name}.csv", text or visits())
    ran = lab("kernel", "init", name, "--data", data, *flags)
    assert ran.status == 0, ran.stderr
    manifest = lab.path / name / "benchmark.toml"
    manifest.write_text(re.sub(r"per_group = \d+", "per_group = 1", manifest.read_text()))
    edit(manifest, "tuning_trials = 16", f"tuning_trials = {trials}")
    return lab.path / name


def example(lab, name):
    """A copy of one of the Python benchmarks, made quick in the same way."""
    directory = shutil.copytree(BENCHMARKS / name, lab.path / name)
    manifest = directory / "benchmark.toml"
    manifest.write_text(re.sub(r"(per_group|tuning_trials) = \d+", r"\1 = 1", manifest.read_text()))
    return directory


def verdicts(ran):
    return {finding["name"]: finding["verdict"] for finding in ran.records}
