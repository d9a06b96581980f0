"""NDArray beside MXNet's. Each row is Python that runs on the fresh arrays of `run`."""

import pytest


def run(mx, statements, expression):
    import copy
    import pickle

    import numpy as np

    nd = mx.nd
    scope = {"mx": mx, "nd": nd, "np": np, "copy": copy, "pickle": pickle}
    scope["grid"] = nd.array(np.arange(12).reshape(3, 4) - 4.5)
    scope["row"] = nd.array([1, -2, 3, 0.5])
    scope["labels"] = nd.array([3, 0, 1])
    scope["whole"] = nd.array([-7, -2, 1, 3], dtype="int32")
    scope["pixels"] = nd.array([0, 3, 200], dtype="uint8")

    def plain(value):
        if isinstance(value, (list, tuple)):
            return [plain(item) for item in value]
        return value.asnumpy() if isinstance(value, nd.NDArray) else value

    exec(statements, scope)
    return plain(eval(expression, scope))


def rows(text):
    return [line.strip() for line in text.strip().splitlines()]


@pytest.mark.parametrize("operator", ["+", "-", "*", "/", "%", "**", "==", "!=", "<", "<=", ">", ">="])
@pytest.mark.parametrize(
    "operands",
    ["grid ? 3", "3 ? row", "row ? 0.5", "np.float32(2) ? row", "row ? np.int64(3)", "grid ? row", "whole ? 2.0"],
)
def test_python_operators(agree, operator, operands):
    agree(run, "", operands.replace("?", operator))


@pytest.mark.parametrize(
    "expression",
    rows("""
        -grid, abs(grid), -whole, abs(whole), -pixels
        whole / 2, 10 / whole, whole % -3, whole / whole[::-1], whole ** -1
        pixels + 100, pixels - 5, pixels * 300, pixels / 2
        grid + True, row % 0, row / 0
        row.astype('float16') * 0.25, nd.full(2, 0.1, dtype='float16') == 0.1
        row.astype('float64') / 3, whole.astype('int64') * 2**40, row.astype('bool') + 1
        nd.maximum(0, grid), nd.minimum(grid, row), nd.divide(1, row), nd.power(2, row), nd.logical_and(row, 0)
        nd.maximum(2, 3), nd.power(2, 3), nd.power(2, -1), nd.divide(1, 2), nd.equal(1, 1)
        grid.sum(), grid.sum(1), grid.max(axis=0, keepdims=True), grid.clip(-1, 2), grid.norm(), grid.argmax(1)
        grid.reshape(4, -1), grid.reshape(3, -1, 2), grid.reshape([2, 6]), grid.reshape(12), grid.reshape(0, -2, 1)
        grid.reshape(shape=(6, 2)), grid.reshape((-1, 1, 0), reverse=True), grid.reshape(np.int64(2), 6)
        grid.flatten(), row.expand_dims(0), grid[:1].squeeze(), row.broadcast_to((2, 4))
        grid.astype('int32'), grid.astype(np.float16), whole.astype(float), pixels.astype(int)
        grid.copyto(nd.zeros((3, 4), dtype='int32')), whole.copyto(row), nd.array(whole), nd.array(grid, dtype='int8')
        nd.array(np.arange(3)), nd.array(range(3)), nd.array([[1], [2]]), nd.array([2**40 + 1], dtype='int64')
        nd.zeros(2), nd.ones([2, 1], mx.cpu(), 'int32'), nd.full((2,), 7), nd.eye(2, 3, 1), nd.linspace(0, 1, 3)
        nd.arange(3), nd.arange(1, 3, 0.5, repeat=2), nd.arange(4, dtype='int64')
        len(grid), grid.size, grid.ndim, list(grid), row[2].asscalar(), bool(row[0]), 3 in row, repr(grid)
        pickle.loads(pickle.dumps(whole)), pickle.loads(pickle.dumps(grid[1]))
    """),
)
def test_expressions(agree, expression):
    agree(run, "", expression)


INDICES = rows("""
    1
    -1
    np.int64(2)
    1, 2
    :
    1:
    ::-1
    :, 1
    :, 1:3
    1, 1:
    ::2, ::-2
    ..., 1
    [2, 0]
    [2, 0], [1, 3]
    (0, 1), (1, 2)
    :, labels
    :, [[3, 0], [1, 2]]
    np.arange(3), labels
    labels[1:], 2
    labels[1:].astype('int32')
""")


# Writing through these, MXNet fills the wrong rows or corrupts its memory.
READ_ONLY_INDICES = ["True", "[-1]"]


@pytest.mark.parametrize("index", [*INDICES, *READ_ONLY_INDICES, "None", ":, None, 2"])
def test_reading_and_whether_it_is_a_view(agree, index):
    agree(run, f"part = grid[{index}]; read = part.copy(); part[:] = 99", "read, grid")


@pytest.mark.parametrize("index", INDICES)
@pytest.mark.parametrize("write", ["grid[?] = 99", "grid[?] -= 1", "grid[?] = grid[?].asnumpy() * 2"])
def test_writing(agree, index, write):
    agree(run, write.replace("?", index), "grid")


@pytest.mark.parametrize(
    "statements",
    rows("""
        grid[:] = row
        grid[:] = [1, 2, 3, 4]
        grid[:] = np.ones((3, 1))
        grid[:] = nd.ones((1, 3, 4))
        grid[0] = whole
        grid[0, 0] = row[2]
        grid[[0, 2]] = [[1], [2]]
        grid[1:1] = 3
        whole[:] = 2.7
        alias = grid; alias += row; alias -= 1; alias *= row; alias /= 2; alias %= 5
        alias = grid; alias **= 2
        alias = whole; alias += 1.0; alias /= 2
        view = grid[1]; view *= 2
        view = grid.reshape(2, 6); view[1] = 0
        view = grid[1:].reshape(-1)[2:5]; view += 10
        view = grid.detach(); view[:] = 0
        view = grid.astype('float32', copy=False); view[:] = 0
        view = grid.as_in_context(mx.cpu()); view[:] = 0
        view = grid.expand_dims(0, inplace=True); view[:] = 0
        for each in grid: each[:] = row
        for other in grid.copy(), grid.flatten(), grid.astype('float32'), nd.array(grid), grid.asnumpy(): other[:] = 0
        for other in copy.copy(grid), copy.deepcopy(grid), grid.as_in_context(mx.cpu(1)): other[:] = 0
        row.copyto(grid[2])
        assert nd.relu(grid, out=grid) is grid
        nd.sum(grid, axis=0, out=row)
        nd.add_n(row, row, row, out=grid[1])
        nd.topk(grid, k=1, ret_typ='both', out=[labels.reshape(3, 1), row[:3].reshape(3, 1)])
        nd.full((3, 4), 5, out=grid)
        nd.random.randint(4, 5, out=whole)
        nd.random.uniform(2, 2, out=grid)
    """),
)
def test_what_changes_in_place(agree, statements):
    agree(run, statements, "grid, row, labels, whole")
