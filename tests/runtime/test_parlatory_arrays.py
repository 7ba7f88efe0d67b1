import json

import numpy as np
import parlatory_arrays as arrays
import pytest

ONE = {"dtype": "float64", "shape": [1], "encoding": "base64", "data": "AAAAAAAA8D8="}


@pytest.mark.parametrize("dtype", [*sorted(arrays._DTYPES), ">f8", ">i4"])
@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3, 4)])
def test_any_plain_array_comes_back_equal_and_writable(dtype, shape):
    sent = np.arange(np.prod(shape, dtype=int)).reshape(shape).astype(dtype).T
    back = arrays.decode(json.loads(json.dumps(arrays.encode(sent))))
    assert (back.dtype.name, back.shape) == (sent.dtype.name, sent.shape)
    assert (back == sent).all() and back.flags.writeable


def test_the_form_is_little_endian():
    assert arrays.encode([1.0]) == arrays.encode(np.array([1], ">f8")) == ONE


@pytest.mark.parametrize("value", [np.nan, -np.inf, complex(0, np.inf)])
def test_a_non_finite_value_is_refused_both_ways_unless_asked_for(value):
    form = arrays.encode([value], allow_non_finite=True)
    assert not np.isfinite(arrays.decode(form, allow_non_finite=True)).any()
    for refuse in (lambda: arrays.encode([value]), lambda: arrays.decode(form)):
        with pytest.raises(ValueError, match="allow_non_finite"):
            refuse()


@pytest.mark.parametrize("array", [["a"], [None], np.ma.masked_equal([1, 2], 2)])
def test_only_plain_numbers_are_encoded(array):
    with pytest.raises(ValueError):
        arrays.encode(array)


@pytest.mark.parametrize(
    "change",
    [
        {"dtype": "object"},
        {"dtype": "O"},
        {"dtype": ["float64"]},
        {"dtype": "bool", "shape": [8]},
        {"shape": [2]},
        {"shape": [-1]},
        {"shape": [True]},
        {"shape": [1.0]},
        {"shape": [1] * 33},
        {"shape": [0, 1 << 30, 1 << 30, 1 << 30], "data": ""},
        {"shape": 1},
        {"encoding": "hex"},
        {"data": "AAAA AAAA8D8="},
        {"data": "é"},
        {"data": None},
    ],
)
def test_whatever_is_wrong_with_a_form_is_a_value_error(change):
    assert arrays.decode(ONE).tolist() == [1]
    with pytest.raises(ValueError):
        arrays.decode(ONE | change)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "complex64"])
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_one_bad_number_in_a_large_array_is_found(dtype, bad):
    values = np.ones(5000, dtype)
    assert (arrays.decode(arrays.encode(values)) == values).all()
    values[1234] = bad
    with pytest.raises(ValueError, match="NaN or infinity"):
        arrays.decode(arrays.encode(values, allow_non_finite=True))
