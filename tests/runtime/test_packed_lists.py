"""Long lists of numbers cross raw, and nobody can tell."""

import enum
import json
import math
import random
import struct

import numpy as np
import parlatory_wire as wire
import pytest

FLOATS, INTEGERS = [n / 7 for n in range(600)], list(range(-300, 300))
ROW = [0.5, -0.0]


def cross(value):
    """How many attachments it takes. What arrives must be what JSON would give."""
    text, attachments = wire.dumps(value)
    arrived = wire.loads(text, 0, wire.object_hook(attachments) if attachments else None)
    assert repr(arrived) == repr(json.loads(json.dumps(value)))
    return len(attachments)


@pytest.mark.parametrize(
    ("value", "attached"),
    [
        (FLOATS, 1),
        (tuple(INTEGERS), 1),
        ({"a": {"b": [None, (FLOATS, "c")]}, 1: INTEGERS}, 2),
        ([*INTEGERS, -(2**63)], 1),
        ([ROW] * 100, 1),
        ([[tuple(ROW), ROW]] * 50, 1),
        ([FLOATS, FLOATS[1:], INTEGERS], 3),
        ([{"x": FLOATS[:200]}] * 1100, 1024),
        (list(np.array(FLOATS)), 1),
        ({"names": ["a"] * 1000, "x": FLOATS}, 1),
        ([*INTEGERS, 2**63], 0),
        ([*INTEGERS, True], 0),
        ([*INTEGERS, 0.0], 0),
        ([*INTEGERS, enum.IntEnum("E", "a").a], 0),
        ([*FLOATS, 1], 0),
        ([*FLOATS, None], 0),
        ([*FLOATS, 1e308], 0),
        ([*[ROW] * 100, [0.5], [0.5] * 3], 0),
        ([*[ROW] * 100, "ab"], 0),
        ([*[ROW] * 100, {0.5: 0, 1.5: 0}], 0),
        ([[]] * 1000, 0),
        ([FLOATS, {"$attachment": [0, "float64", 600]}], 0),
    ],
    ids=lambda it: "" if type(it) is not int else str(it),
)
def test_a_value_arrives_as_json_would_give_it(value, attached):
    before = repr(value)
    assert cross(value) == attached
    assert repr(value) == before


def test_what_json_refuses_is_refused():
    cycle = [*FLOATS]
    cycle += [cycle, cycle]
    for value in ([*FLOATS, math.nan], [*[ROW] * 100, [0.0, -math.inf]], cycle, [cycle] * 9):
        with pytest.raises(ValueError):
            wire.dumps({"x": value})
    with pytest.raises(TypeError):
        wire.dumps([*FLOATS, np.float32(1)])


def test_a_list_whose_text_might_not_fit_a_frame_goes_as_text():
    half = [0.0] * 1_400_000
    assert len(wire.dumps([half, 0])[1]) == 1
    text, attachments = wire.dumps([half, 0, half])
    assert not attachments and len(text) > 8 * len(half)


def numbers():
    generator = random.Random(0)
    floats = [struct.unpack("d", generator.randbytes(8))[0] for _ in range(2000)]
    floats += [2.0**power for power in range(-1074, 1000)]
    floats += [it * 10.0**power for power in range(-9, 24) for it in (1, -1.5, generator.random())]
    return {"f": [it for it in floats if abs(it) < 1e300], "i": [[n, -(n**7)] for n in range(300)]}


def test_every_audit_has_the_text_that_python_writes(lab):
    def script(candidate):
        import json

        request = json.load(open("/task/numbers.json"))
        candidate.reset()
        return repr(candidate.call(**request)) == repr({"op": "call", **request})

    files = {"numbers.json": json.dumps(numbers())}
    text = json.dumps(numbers(), separators=(",", ":"))[1:]
    assert lab.run(script, files=files).value is True
    exported = lab("audit", "export", "last")
    assert exported.stdout.count(text) == 2
    assert [len(exported.records[1][f"{it}_attachments"]) for it in ("request", "reply")] == [2, 2]
    assert lab("audit", "pack", "last", "--out", "run.pack").status == 0
    for command in (["verify"], ["replay", "run.pack"], ["replay", "last", "--evaluator"]):
        assert lab("audit", *command).status == 0, command
    assert lab("audit", "report", "last", "--out", "report.html").status == 0
    assert f"{len(numbers()['f'])} numbers from" in (lab.path / "report.html").read_text()
    private = lab.write("private.csv", "\n".join(map(repr, numbers()["f"][100:140])))
    found = lab("audit", "lint", "last", "--private", private)
    assert found.status == 1 and "$.f" in found.stdout
