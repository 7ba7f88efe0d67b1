import array
import collections
import datetime
import importlib.util
import json
import pathlib
import pickle
import random
import types
import uuid
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, sparse, stats
from wrap_codec import MAX_DEPTH, Codec, NonFinite, Seen

from support.lab import need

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
    *(np.float32, np.dtype("i2"), float, np.ones((2, 2)).view(np.matrix), np.ma.array([1, 2])),
    *([0.5, -0.0] * 200, tuple(range(300)), [2**63] * 200, ["a"] * 200, set(range(200))),
    dict.fromkeys(range(200), 0.5),
    *(Decimal("0.30"), uuid.UUID(int=5), pathlib.Path("a/b"), pathlib.PureWindowsPath("c:/a")),
    *(datetime.date(2024, 1, 2), datetime.time(1, 2, fold=1), datetime.timedelta(-1, 2, 3)),
    datetime.datetime(2024, 1, 2, 3, tzinfo=datetime.timezone(datetime.timedelta(hours=2), "X")),
    *(collections.Counter("aab"), collections.OrderedDict(b=1, a=2), collections.deque([1], 5)),
    *(collections.defaultdict(list, a=[1]), collections.ChainMap({1: 2}), array.array("d", [1])),
    *({1: 2}.keys(), {1: [2]}.values(), {1: [2]}.items(), types.SimpleNamespace(a=1)),
    types.MappingProxyType({1: 2}),
    *(pd.Timestamp("2024-01-02 03:04:05.000000006", tz="UTC"), pd.Timedelta(5), pd.Period("2024")),
    pd.Interval(1, 2),
]
DAYS = pd.date_range("2024-01-01", periods=3)
COLUMNS = {
    "n": [1, 2, 3],
    "x": np.float32([0.1, 0.2, 0.3]),
    "s": ["a", "b", "c"],
    "o": pd.Series(["a", "b", "c"], dtype=object),
    "mixed": [1, "a", (2,)],
    "day": DAYS.date,
    "at": DAYS,
    "zoned": DAYS.tz_localize("UTC"),
    "span": DAYS - DAYS[0],
    "period": DAYS.to_period("D"),
    "bin": pd.cut([1, 2, 3], 2),
    "count": pd.array([1, 2, 3], "Int32"),
    "text": pd.array(["a", "b", "c"], "string"),
}
TABLES = [
    pd.DataFrame(COLUMNS),
    pd.DataFrame(COLUMNS).set_index(["s", "n"]),
    pd.DataFrame([[1, 2.0], [3, 4.0]], index=[7, 7], columns=["a", "a"]),
    pd.DataFrame(index=DAYS),
    pd.Series([1.0, 2.0, 3.0], DAYS, name=("a", 1)),
]
MATRICES = [
    getattr(sparse, f"{name}_{kind}")(np.array([[0, 1.5], [2, 0], [0, 0]]))
    for name in ("csr", "csc", "coo", "bsr", "dia", "lil", "dok")
    for kind in ("matrix", "array")
]
RESULTS = [stats.linregress([1, 2, 3], [1, 2, 4]), optimize.minimize(lambda x: x @ x, [1.0])]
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
    *(Decimal("NaN"), array.array("f", [np.inf]), [0.5] * 200 + [np.nan], pd.NA, pd.NaT),
    *(np.ma.array([1.0, 2.0], mask=[0, 1]), np.ma.array(np.ones(2, "i4,f8"), mask=[0, 1])),
    *(pd.Series([1, None], dtype=kind) for kind in ("f8", "Int8", "category", "string")),
]


def wire(value):
    return json.loads(json.dumps(lenient.encode(value), allow_nan=False))


def exact(value):
    """Tells types, dtypes, layouts and the signs of zeros apart."""
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.flags.f_contiguous, repr(value.tolist())
    is_short = isinstance(value, list) and len(value) < 100
    return pickle.dumps(value) if is_short else (type(value), repr(value))


@pytest.mark.parametrize("index", range(len(FINITE)))
def test_a_value_arrives_as_it_left(index):
    assert exact(strict.decode(wire(FINITE[index]))) == exact(FINITE[index])


@pytest.mark.parametrize("value", NOT_FINITE, ids=lambda it: type(it).__name__)
def test_a_non_finite_number_arrives_only_if_it_may(value):
    assert exact(lenient.decode(wire(value))) == exact(value)
    with pytest.raises(NonFinite):
        strict.decode(wire(value))


@pytest.mark.parametrize("index", range(len(TABLES)))
def test_a_table_keeps_its_dtypes_and_its_index(index):
    table = TABLES[index]
    same = pd.testing.assert_frame_equal if table.ndim == 2 else pd.testing.assert_series_equal
    same(strict.decode(wire(table)), table, check_exact=True, check_index_type=True)


def test_scipys_matrices_and_results_keep_their_classes():
    for matrix in MATRICES:
        back = strict.decode(wire(matrix))
        assert type(back) is type(matrix) and (back.toarray() == matrix.toarray()).all()
    line, least = strict.decode(wire(RESULTS))
    assert line == RESULTS[0] and line.intercept_stderr == RESULTS[0].intercept_stderr
    assert isinstance(least, optimize.OptimizeResult) and least.x == least["x"] == RESULTS[1].x


@pytest.mark.parametrize("library", ["torch", "jax.numpy"])
def test_a_tensor_arrives_as_one(library):
    package = library.partition(".")[0]
    need(package, importlib.util.find_spec(package))
    module = importlib.import_module(library)
    ones = module.ones(3)
    for value in (ones / 3, ones.sum(), ones > 0, module.ones(2, dtype=module.bfloat16) / 3):
        back = strict.decode(wire(value))
        assert (type(back), back.dtype, back.shape) == (type(value), value.dtype, value.shape)
        assert (back == value).all()
    with pytest.raises(NonFinite):
        strict.decode(wire(ones / 0))


def test_a_subclass_arrives_as_its_base():
    equal = {"__eq__": lambda *_: True, "__hash__": lambda _: 0}
    values = [type("Own", (kind,), equal)("1") for kind in (str, Decimal, collections.Counter)]
    back = strict.decode(wire(values))
    assert list(map(type, back)) == [str, Decimal, collections.Counter] and 2 not in back


def test_an_object_that_occurs_twice_arrives_as_one():
    row, queue = [0] * 200, collections.deque([np.zeros(2)])
    form = lenient.but(seen=Seen()).encode([pd.Series([1]), row, {1: row}, queue, queue[0]])
    back = strict.but(seen=Seen()).decode(json.loads(json.dumps(form)))
    assert back[1] is back[2][1] and back[3][0] is back[4] and back[1] == row


@pytest.mark.parametrize("row", [list, tuple])
def test_a_matrix_goes_as_one_attachment_and_its_rows_keep_their_identity(row):
    def cross(value):
        sender, receiver = (Codec(id, id).but(seen=Seen()) for _ in range(2))
        text = json.dumps(sender.encode(value))
        arrived = receiver.decode(json.loads(text))
        assert repr(arrived) == repr(value)
        assert repr(receiver.seen.objects) == repr(sender.seen.objects)
        return arrived, text.count("base64")

    rows = [row([n / 3, -0.0]) for n in range(100)]
    (matrix, last), attached = cross([rows, rows[-1]])
    assert attached == 1 and (last is matrix[-1]) == (row is list)
    assert cross([*rows, row([0.5, 1])])[1] == cross([*rows, row([0.5])])[1] == 0
    repeated, _ = cross([rows[0]] * 100)
    assert (repeated[0] is repeated[1]) == (row is list)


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
        {"standard.Fraction": ["1e999999999"]},
        {"standard.path": ["os", "a"]},
        {"standard.namespace": ["__array_interface__", 1]},
        {"standard.ZoneInfo": ["../../etc/passwd"]},
        {"codec.exactly": []},
        {"type": "eval"},
        {"same": 0},
        {"packed": ["P", wire(bytes(8))["bytes"]]},
        {"numpy.dtype": ["|O"]},
        wire(pd.Series([1], ["__array_interface__"])),
        wire(optimize.OptimizeResult(__array_interface__=1)),
        {"scipy.result": ["subprocess.x", "Popen", False, wire({})]},
        {"scipy.result": ["scipy.optimize", "minimize", False, wire({})]},
        *(
            {"scipy.sparse": wire(["csr", True, (2, 2), np.ones(1), *map(np.array, places)])}
            for places in (([9], [0, 1, 1]), ([-1], [0, 1, 1]), ([0], [0, 9, 0]))
        ),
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
    forms = [wire(value) for value in FINITE + TABLES + MATRICES + RESULTS]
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
