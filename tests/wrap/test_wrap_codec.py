import collections
import json
import pickle
import random
from fractions import Fraction

import numpy as np
import pytest
from wrap_codec import MAX_DEPTH, Codec, NonFinite

from support.lab import ROOT

RUNTIME = ROOT / "candidate-runtime"

lenient = Codec(refer=lambda value: 0, resolve=lambda reference: ...)
strict = Codec(lenient.refer, lenient.resolve, shared=["fractions"], accepts_non_finite=False)

FINITE = [
    [None, True, 0, -0.0, 5e-324, "é\ud800", -(2**63), 2**63, 10**5000],
    (b"\xff", bytearray(b"a"), 1 - 2j, Fraction(1, 3), range(1, 9, 2), slice(None, 3)),
    {"dict": {"tuple": [1]}, "": ()},
    {1: {2}, "1": frozenset([(3,)]), (4, None): [], 1.5: {}},
    *(np.arange(6).astype(kind).reshape(2, 3) for kind in ["?", "i1", "u8", "f2", "f8", "c8"]),
    *(np.array([1, 22]).astype(kind) for kind in ["U2", "S2", "M8[s]", "m8[D]"]),
    *(np.float32(0.1), np.float64(0.1), np.bool_(True), np.uint8(7), np.str_("a")),
    *(np.array(3), np.empty((0, 2)), np.arange(6.0).reshape(2, 3).T),
    np.array([[1, "a"], [None, (2, 3)]], object),
    *(np.arange(6).astype(kind).reshape(2, 3).T for kind in [">i2", ">f8", ">c8"]),
    np.array([1, -1e300, 1e-300], np.longdouble) / 3,
    np.longdouble(1) / 3,
    np.array([(1, "ab", (2, 3))], [("n", ">u2"), ("s", "U2"), ("at", [("x", "f4"), ("y", "i1")])]),
    np.ones((2, 3), [("xy", "f4", (2,))]).T,
    np.ones(1, "i4,f8")[0],
]
NOT_FINITE = [
    float("nan"),
    {float("inf"): 1},
    complex(0, float("-inf")),
    np.float32("nan"),
    np.array([0, np.inf]),
    np.array([float("nan")], object),
    np.datetime64("NaT", "s"),
    np.array([np.inf], ">f4"),
    np.longdouble("nan"),
    np.array([(1, np.nan)], "i4,f8"),
]


def wire(value):
    return json.loads(json.dumps(lenient.encode(value), allow_nan=False))


def exact(value):
    """Tells types, dtypes, layouts and the signs of zeros apart."""
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.flags.f_contiguous, repr(value.tolist())
    return pickle.dumps(value) if isinstance(value, list) else (type(value), repr(value))


@pytest.mark.parametrize("index", range(len(FINITE)))
def test_a_value_arrives_as_it_left(index):
    assert exact(strict.decode(wire(FINITE[index]))) == exact(FINITE[index])


@pytest.mark.parametrize("value", NOT_FINITE, ids=repr)
def test_a_non_finite_number_arrives_only_if_it_may(value):
    assert exact(lenient.decode(wire(value))) == exact(value)
    with pytest.raises(NonFinite):
        strict.decode(wire(value))


def test_a_subclass_arrives_as_its_base():
    back = strict.decode(wire([collections.Counter("aa"), type("Text", (str,), {})("a")]))
    assert back == [{"a": 2}, "a"] and list(map(type, back)) == [dict, str]


def test_an_array_with_masked_elements_is_not_taken_for_its_data():
    for data in ([1.0, 2.0], ["a", "b"], np.ones(2, "i4,f8")):
        assert strict.decode(wire(np.ma.array(data, mask=[0, 1]))) is ...
        assert exact(strict.decode(wire(np.ma.array(data)))) == exact(np.array(data))


def test_the_deepest_value_fits_a_frame_and_a_cycle_is_refused():
    value = 0
    for _ in range(MAX_DEPTH):
        value = {1: value}
    assert strict.decode(wire(value)) == value
    cycle = []
    cycle += [cycle, cycle]
    with pytest.raises(ValueError, match="holds itself"):
        lenient.encode(cycle)


@pytest.mark.parametrize(
    "form",
    [
        {},
        {"eval": "1"},
        {"float": "1e999"},
        {"complex": ["nan", 0.0]},
        {"fraction": ["1e999999999", None]},
        {"raw_array": ["C", "|O", [1], "AAAAAAAAAAA="]},
        {"raw_array": ["C", "<U1", [1], "/////w=="]},
        {"raw_array": ["C", "<U999999999", [10**9], ""]},
        {"objects": [[10**12], []]},
        {"records": ["C", [10**12], {"dict": {}}]},
        {"records": ["C", [10**12], {"dict": {"x": wire(np.zeros(1))}}]},
        {"cast": ["C", "|O", wire(np.zeros(1))]},
        {"cast": ["C", ">f8", wire(np.array(["nan"], object))]},
        {"cast": ["C", ">f8", wire(np.array([1j]))]},
        {"shared": ["os", "system", "true"]},
        {"shared": ["fractions", "Decimal", []]},
        {"shared": ["fractions", "Fraction", []]},
        json.loads("[" * 500 + "]" * 500),
    ],
    ids=lambda form: str(form)[:50],
)
def test_a_malformed_form_is_refused(form):
    with pytest.raises(ValueError, match="malformed"):
        strict.decode(form)


def test_a_field_cannot_pose_as_a_special_attribute():
    fields = strict.decode({"fields": [["__array_interface__", "x"], [1, 2]]})
    assert fields.x == 2 and not hasattr(fields, "__array_interface__")


def test_a_damaged_form_is_decoded_or_refused_and_nothing_else():
    generator = random.Random(0)
    forms = [wire(value) for value in FINITE]
    scraps = [None, -1, 10**30, 0.5, "", "nan", [], {}, *forms]

    def damage(form):
        if generator.random() < 0.1:
            return generator.choice(scraps)
        if isinstance(form, dict):
            return {key: damage(item) for key, item in form.items()}
        return [damage(item) for item in form] if isinstance(form, list) else form

    refused = 0
    for _ in range(3000):
        try:
            strict.decode(damage(generator.choice(forms)))
        except ValueError:
            refused += 1
    assert 500 < refused < 2500
