"""What the tests of `kernel search` share."""

import json

from support.kernels import query
from support.model_server import call

SINE = ("--benchmark", "sine")
GAIN = {"gain": {"type": "float", "scale": "log", "lower": 0.1, "upper": 10}}


def search(lab, *flags):
    return lab("kernel", "search", *flags, "--json")


def warp(name="warp", expression="np.tanh(x)", **fields):
    source = f"import numpy as np\ndef transform_point(x, parameters):\n    return {expression}\n"
    return {"name": name, "contract": "input_transform", "source": source, **fields}


def submit(*arguments, **fields):
    return call("submit_candidate", **warp(*arguments, **fields))


def stage(**fields):
    fields = {"initial_parameters": {"gain": 5}, "parameter_space": GAIN, **fields}
    return call("stage_candidate", **warp("tuned", "parameters['gain'] * x", **fields))


def on_draft(tool, **arguments):
    """A step that calls a tool on the conversation's first draft."""

    def step(results):
        draft = next(result["draft_id"] for result in results if "draft_id" in result)
        return call(tool, draft_id=draft, **arguments)

    return step


def rows(lab, sql):
    [archive] = lab.store.glob("kernels/*/archive.sqlite")
    return query(archive, sql)


def payloads(lab, table):
    return [
        json.loads(text) for (text,) in rows(lab, f"SELECT payload FROM {table} ORDER BY rowid")
    ]


def runs(lab):
    return lab("audit", "list", "--json").records


def stored(lab):
    """Every byte of the store."""
    return b"".join(path.read_bytes() for path in lab.store.rglob("*") if path.is_file())
