"""NDArray on each device. tests/oracle/test_ndarray.py compares far more with MXNet, on the host."""

import pickle

import numpy as np
import pytest

import oarlock_mx as mx
from oarlock_engine.ir.arrays import BFLOAT16
from oarlock_mx import nd

pytestmark = pytest.mark.usefixtures("ctx")


@pytest.fixture
def grid(ctx):
    return nd.arange(6).reshape(2, 3)


def values(array):
    return array.asnumpy().tolist()


def test_numbers_go_on_either_side():
    row = nd.array([1, 2, 4])
    assert [values(result) for result in (row - 1, 1 - row, 8 / row, 2**row, 5 % row, np.float32(2) < row)] == [
        [0, 1, 3],
        [0, -1, -3],
        [8, 4, 2],
        [2, 4, 16],
        [0, 1, 1],
        [0, 0, 1],
    ]


@pytest.mark.parametrize("dtype", ["float16", BFLOAT16, "float64", "uint8", "int8", "int32", "int64"], ids=str)
def test_arithmetic_keeps_the_dtype(dtype):
    row = nd.array([2, 4], dtype=dtype)
    results = [row * 2.0, row / row, row > 3, row.sum(), row / row[0].asscalar()]
    assert [values(result) for result in results] == [[4, 8], [1, 1], [0, 1], [6], [1, 2]]
    assert {np.dtype(result.dtype) for result in results} == {np.dtype(dtype)}


def test_integer_division_is_exact_and_rounds_towards_zero():
    assert values(nd.array([-7, 7, 2**62 + 3], dtype="int64") / 2) == [-3, 3, 2**61 + 1]


def test_numpy_arrays_are_operands(grid):
    assert values(grid + np.arange(3)) == values(np.arange(3) + grid) == [[0, 2, 4], [3, 5, 7]]


def test_in_place_operators_write_through_views(grid):
    row, flat = grid[1], grid.reshape(-1)
    row *= 2
    flat += 1
    grid[0, 1:] /= 2
    assert values(grid) == [[1, 1, 1.5], [7, 9, 11]]


def test_a_selection_with_gaps_is_a_copy(grid):
    for part in (grid[:, 1], grid[[0]], grid[::-1]):
        part[:] = 9
    assert values(grid) == [[0, 1, 2], [3, 4, 5]]


def test_float_labels_index_a_softmax_gradient(grid):
    grid[np.arange(2), nd.array([2, 0])] -= 1
    assert values(grid) == [[0, 1, 1], [2, 4, 5]]


def test_negative_indices_in_a_list_count_from_the_end(grid):
    grid[[-1], [-3]] = 9
    assert values(grid[1]) == [9, 4, 5]


def test_a_boolean_array_is_a_mask(grid):
    assert values(grid[grid.asnumpy() > 3]) == [4, 5]
    grid[(grid < 2).astype("bool")] = 7
    assert values(grid) == [[7, 7, 2], [3, 4, 5]]


def test_assignment_reads_before_it_writes():
    row = nd.arange(4)
    row[1:] = row[:-1]
    assert values(row) == [0, 0, 1, 2]


def test_copies_convert_the_dtype(grid):
    whole = nd.zeros((2, 3), dtype="int32")
    assert (grid / 2).copyto(whole) is whole
    assert values(whole) == [[0, 0, 1], [1, 2, 2]]
    whole[0] = nd.array([7.9, 8, 9], mx.cpu())
    assert values(whole[0]) == [7, 8, 9]


def test_out_may_be_an_input(grid):
    assert nd.broadcast_sub(grid, grid[0], out=grid) is grid
    assert values(grid) == [[0, 0, 0], [3, 3, 3]]


def test_pickling_keeps_values_dtype_and_context_but_not_memory(grid):
    original = grid.astype(BFLOAT16)[1]
    restored = pickle.loads(pickle.dumps(original))
    original[:] = 0
    assert (values(restored), restored.dtype, restored.context) == ([3, 4, 5], original.dtype, original.context)


def test_products_and_norms_have_finite_gradients_at_zero():
    data = nd.array([[2, 0, 3], [0, 0, 3], [0, 0, 0]])

    def gradient(symbol):
        executor = symbol.bind(data.context, [data], [nd.zeros_like(data)])
        executor.forward(is_train=True)
        executor.backward(nd.ones(3))
        return values(executor.grad_arrays[0])

    assert gradient(mx.sym.var("x").prod(axis=1)) == [[0, 6, 0], [0, 0, 0], [0, 0, 0]]
    assert gradient(mx.sym.var("x").norm(axis=1))[1:] == [[0, 0, 1], [0, 0, 0]]


@pytest.mark.parametrize(
    ("statement", "error", "message"),
    [
        ("grid + nd.ones(2)", mx.MXNetError, r"broadcast_add: shapes \(2, 3\) and \(2,\) do not broadcast"),
        ("grid + grid.astype('int32')", mx.MXNetError, "'rhs' is int32, but the other inputs call for float32"),
        ("grid + [1, 2, 3]", TypeError, "unsupported operand"),
        ("nd.maximum(grid, 'x')", TypeError, "maximum cannot combine NDArray with str"),
        ("grid[0] += grid", mx.MXNetError, r"shape \(3,\) cannot be updated in place by one of \(2, 3\)"),
        ("grid[2]", IndexError, "2"),
        ("grid[:, [0, 3]]", IndexError, "Index 3 is out of range for axis 1, of length 3"),
        ("grid[..., nd.array([-4])] = 0", IndexError, "Index -4 is out of range for axis 1"),
        ("grid[1.0]", IndexError, "cannot be indexed with 1.0"),
        ("grid[0] = nd.ones(2)", mx.MXNetError, r"shape \(2,\) cannot be assigned to \(3,\)"),
        ("grid[0] = 'x'", TypeError, "text cannot be assigned"),
        ("grid.reshape(2, 2)", mx.MXNetError, r"\(2, 3\) cannot be reshaped to \(2, 2\)"),
        ("grid.copyto(nd.ones(6))", mx.MXNetError, r"\(2, 3\) cannot be copied into one of shape \(6,\)"),
        ("grid.astype('complex64')", mx.MXNetError, "dtype 'complex64' is not supported"),
        ("nd.sum(grid, out=grid)", mx.MXNetError, r"sum: its outputs have shapes \[\(1,\)\], but out has \[\(2, 3\)\]"),
        ("nd.sum(grid, out=np.ones(1))", TypeError, "out must be an NDArray"),
        ("nd.sum(np.ones(1))", TypeError, "NDArray, not ndarray"),
        ("nd.zeros(2, ctx='cpu')", TypeError, "ctx must be a Context"),
        ("nd.zeros(2, stype='csr')", ValueError, "is a matrix"),
        ("bool(grid)", ValueError, "ambiguous"),
        ("grid.asscalar()", ValueError, r"shape \(2, 3\)"),
        ("nd.no_such_function", AttributeError, "no_such_function is not supported"),
    ],
)
def test_errors_say_what_is_wrong(grid, statement, error, message):
    with pytest.raises(error, match=message):
        exec(statement, {"grid": grid, "nd": nd, "np": np})
