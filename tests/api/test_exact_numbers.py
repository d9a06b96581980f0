"""Integers, indices and truth values are never rounded or taken for one another."""

import math
import operator

import numpy as np
import pytest

import oarlock_mx as mx
from oarlock_engine.ir.arrays import BFLOAT16
from oarlock_mx import nd

pytestmark = pytest.mark.usefixtures("ctx")

BIG = 2**53 + 1
COMPARISONS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]


def values(array):
    return array.asnumpy().tolist()


def both_ways(function, data):
    """Its values, which must be the same at once and from a symbol's file."""
    eager = function(data)
    (planned,) = mx.sym.load_json(function(mx.sym.var("x")).tojson()).eval(x=data)
    assert (values(planned), planned.dtype) == (values(eager), eager.dtype)
    return values(eager)


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int32", "int64"])
@pytest.mark.parametrize("compare", COMPARISONS)
def test_integers_compare_with_any_number_as_in_python(dtype, compare):
    limits = np.iinfo(dtype)
    items = [limits.min, 0, 1, 2, limits.max - 1, limits.max]
    data = nd.array(items, dtype=dtype)
    for number in (0.25, -0.5, 2.0, -1, 300, limits.max - 1, limits.max + 1, 1e30, -math.inf, math.nan):
        assert both_ways(lambda x, number=number: compare(x, number), data) == [compare(i, number) for i in items]
        assert compare(data, number).dtype == data.dtype


@pytest.mark.parametrize(
    ("function", "dtype", "items", "expected"),
    [
        (lambda x: x * 0.5, "int32", [1, 2**24 + 1], [0.5, 2**23 + 0.5]),
        (lambda x: x - 127.5, "uint8", [0, 255], [-127.5, 127.5]),
        (lambda x: x**0.5, "int32", [4, 9], [2, 3]),
        (lambda x: x / 300, "uint8", [200], [0]),
        (lambda x: x % 300, "uint8", [200], [200]),
        (lambda x: x + BIG, "int64", [0, 2], [BIG, BIG + 2]),
        (lambda x: x % BIG, "int64", [BIG + 5], [5]),
        (lambda x: x**2, "int64", [2**31 + 1], [(2**31 + 1) ** 2]),
        (lambda x: x**-3, "int32", [-1, 1, 2], [-1, 1, 0]),
        (lambda x: x.clip(-math.inf, BIG + 2), "int64", [BIG, 2**62], [BIG, BIG + 2]),
        (lambda x: x.floor().ceil().round().rint().trunc().fix(), "int64", [BIG], [BIG]),
        (lambda x: x.mean(axis=1), "int64", [[2**63 - 1, 2**63 - 3], [-1, -2]], [2**63 - 2, -1]),
        (lambda x: x.norm(ord=1), "int64", [-BIG, 2], [BIG + 2]),
        (lambda x: x.one_hot(2, on_value=BIG, dtype="int64"), "int32", [1], [[0, BIG]]),
    ],
)
def test_arithmetic_on_integers(function, dtype, items, expected):
    assert both_ways(function, nd.array(items, dtype=dtype)) == expected


def test_large_integers_fill_arrays():
    assert values(nd.full(1, BIG, dtype="int64")) == values(mx.sym.full(1, BIG, "int64").eval()[0]) == [BIG]
    assert values(nd.arange(BIG, BIG + 2, dtype="int64")) == [BIG, BIG + 1]


def test_a_numpy_operand_keeps_its_values():
    pixels = nd.array([1, 200], dtype="uint8")
    assert values(pixels * np.array([0.5])) == [0.5, 100]
    assert values(pixels < np.array([1.5, 300])) == values(pixels > np.array([-1])) == [1, 1]
    assert values(nd.array([50000], dtype="float16") / np.array([49984 * 2.0])) == [0.5]


def test_half_precision_compares_with_numbers_that_it_cannot_hold():
    data = nd.array([0, 0.1, math.inf], dtype="float16")
    assert both_ways(lambda x: x < 1e-9, data) == [1, 0, 0]
    assert both_ways(lambda x: x > 1e5, data) == [0, 0, 1]
    assert both_ways(lambda x: x == 0.1, data) == [0, 1, 0]


INDEXED = [
    lambda x: x.argmax(1),
    lambda x: x.argmax(),
    lambda x: (1 - x).argmin(-1),
    lambda x: x.argmax_channel(),
    lambda x: x.topk().reshape(-1),
    lambda x: x.argsort(is_ascend=False).slice_axis(1, 0, 1).reshape(-1),
]


@pytest.mark.parametrize("dtype", ["float16", BFLOAT16, "uint8"], ids=str)
@pytest.mark.parametrize("function", INDEXED)
def test_an_index_is_exact_in_any_dtype(function, dtype):
    assert both_ways(function, nd.array(np.arange(5000)[None] == 4099, dtype=dtype)) == [4099]


def test_a_loop_does_not_round_an_index():
    data = nd.array(np.arange(5000)[None] == 4099, dtype="float16")

    def best(finish):
        rows, _ = mx.sym.contrib.foreach(lambda row, states: (finish(row.argmax(0)), states), mx.sym.var("x"), [])
        return values(rows.eval(x=data)[0])

    assert best(lambda index: index.astype("float32")) == [[4099]]
    with pytest.raises(mx.MXNetError, match="float16 cannot hold the indices"):
        best(lambda index: index)


def test_an_index_that_fits_keeps_the_dtype_of_its_data():
    assert nd.zeros((1, 2049), dtype="float16").argmax(1).dtype == np.float16


def test_positions_are_exact_in_half_precision():
    assert values(nd.contrib.arange_like(nd.zeros(4100, dtype="float16")))[-1] == 4099
    assert values(nd.ravel_multi_index(nd.array([[40], [99]], dtype="float16"), shape=(50, 100))) == [4099]


@pytest.mark.parametrize("shape", [(2,), (6,), (2, 3), (2, 2, 2)])
@pytest.mark.parametrize(
    "key",
    ["x < 0", "(x < 0) * (x > -3)", "(x < -2) + (x > 0)", "1 - (x < 0)", "(x < 0).copy()", "x.T.T < x * 0"],
)
def test_a_comparison_is_a_mask_to_write_through(shape, key):
    expected = np.resize([1.0, -2, 3, -4, -1], shape)
    x = nd.array(expected)
    x[eval(key, {"x": x})] = 9
    expected[eval(key, {"x": expected}).astype(bool)] = 9
    assert values(x) == expected.tolist()


def test_a_comparison_selects_values_rows_and_columns():
    x = nd.array([[1, -2, 3], [-4, 5, math.nan], [7, 8, 9]])
    x[nd.contrib.isnan(x)] = 6
    assert values(x[x < 0]) == [-2, -4]
    assert values(x[x[:, 0] < 0]) == [[-4, 5, 6]]
    assert values(x[:, x[0] < 0]) == values(x[..., x[0] < 0]) == [[-2], [5], [8]]


def test_a_comparison_still_chooses_between_two_rows():
    chosen = nd.array([1, -1, 1]) > 0
    assert values(nd.array([10, 20])[chosen]) == [20, 10, 20]
    assert values(nd.arange(6).reshape(3, 2)[np.arange(3), chosen]) == [1, 2, 5]


def test_indices_that_replace_a_comparison_are_indices():
    x = nd.array([5, 6, 7])
    key = x < 0
    key[:] = nd.array([1, 1, 0])
    assert values(x[key]) == [6, 6, 5]


@pytest.mark.parametrize("statement", ["x[0, :2][x[0, :2] > 0]", "x[x[:, :1] > 0] = 0", "x[x.sign()] = 0"])
def test_an_index_that_could_be_either_is_refused(statement):
    with pytest.raises(IndexError, match=r"astype\('bool'\)"):
        exec(statement, {"x": nd.arange(9).reshape(3, 3)})
