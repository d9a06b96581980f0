import pickle
import subprocess
import sys

import cupy
import ml_dtypes
import numpy as np
import pytest

REFUSALS = {
    TypeError: [
        "np.asarray(x)",
        "host[...] = x",
        "x + host",
        "host + x",
        "host += x",
        "x * np.array(2.0)",
        "x + [1, 2, 3]",
        "cupy.sum([1, 2])",
        "cupy.concatenate([x, host])",
        "cupy.where(host > 0, x, x)",
        "x.sum(where=x > 0)",
        "x.max(initial=0)",
        "cupy.add(x, x, where=x > 0)",
        "cupy.take(x, [0], mode='clip')",
        "cupy.sort(x, stable=True)",
        "cupy.einsum('i->i', x, out=x)",
        "cupy.add.at(brain, [0], 1)",
        "cupy.maximum.at(x.astype('float16'), [0], 1)",
        "brain.reshape(1, 1, 3) @ brain.reshape(1, 3, 1)",
        "x.set(host.astype('float64'))",
        "cupy.from_dlpack(host)",
        "range(x.argmax())",
    ],
    ValueError: ["x[:] = host", "cupy.copyto(x, host)", "cupy.array(['text'])", "x + elsewhere", "elsewhere.sum()"],
    AttributeError: ["cupy.errstate", "cupy.insert", "x.setflags", "x.flags.writeable", "cupy.maximum.reduce"],
    IndexError: ["x[3]", "x[x]"],
}


@pytest.mark.parametrize("error, statement", [(error, each) for error, listed in REFUSALS.items() for each in listed])
def test_refusal(error, statement):
    host = np.arange(3, dtype="float32")
    with cupy.cuda.Device(1):
        elsewhere = cupy.array(host)
    arrays = {"x": cupy.array(host), "brain": cupy.array(host, ml_dtypes.bfloat16), "elsewhere": elsewhere}
    with pytest.raises(error):
        exec(statement, {"np": np, "cupy": cupy, "host": host, **arrays})


def test_scalars_mix_in_from_either_side():
    x = cupy.arange(3, dtype="float32")
    result = np.float32(2) * x + 1.5 + (np.float32(1) < x)
    assert (result.dtype, result.tolist()) == (np.float32, [1.5, 3.5, 6.5])


def test_array_indices_wrap():
    grid = cupy.arange(6).reshape(2, 3)
    assert grid[..., cupy.array([4])].tolist() == [[1], [4]]
    assert grid.take(cupy.array([7])).tolist() == [1]
    cupy.add.at(grid, (cupy.array([2, 2]), 0), 5)
    assert grid[0].tolist() == [10, 1, 2]


def test_repeated_indices_do_not_pick_numpys_winner():
    x = cupy.zeros(1)
    x[cupy.array([0, 0])] = cupy.array([1, 2])
    assert x.tolist() == [1]


def test_single_values_stay_on_the_device():
    x = cupy.arange(3)
    assert [(type(value), value.shape) for value in (x.sum(), x[1])] == [(cupy.ndarray, ())] * 2


def test_fresh_memory_is_poisoned_aligned_and_contiguous():
    x = cupy.empty((3, 5), "float32")
    assert np.isnan(x.get()).all()
    assert (x.data.ptr % 256, x[1].data.ptr - x.data.ptr) == (0, 20)
    assert (x.T + 1).flags.c_contiguous


def test_halves_are_summed_in_float32():
    assert float(cupy.ones(1000, ml_dtypes.bfloat16).sum()) == 1000


def test_dlpack_shares_and_pickling_copies():
    x = cupy.zeros(2)
    shared, copied = cupy.from_dlpack(x), pickle.loads(pickle.dumps(x))
    x += 1
    assert (shared.tolist(), copied.tolist()) == ([1, 1], [0, 0])
    assert x.__cuda_array_interface__["data"][0] == shared.data.ptr


def test_a_device_runs_out_of_memory(monkeypatch):
    monkeypatch.setenv("SIMULATED_GPU_BYTES", str(cupy.get_default_memory_pool().used_bytes() + 1000))
    first = cupy.empty(600, "uint8")
    with pytest.raises(cupy.cuda.memory.OutOfMemoryError):
        cupy.empty(600, "uint8")
    del first
    assert cupy.empty(600, "uint8").size == 600


COUNTING = """
import os, cupy
def count():
    try:
        print(cupy.cuda.runtime.getDeviceCount(), flush=True)
    except cupy.cuda.runtime.CUDARuntimeError as error:
        print("error", error.status, flush=True)
def show(cards):
    os.environ["CUDA_VISIBLE_DEVICES"] = cards
def in_a_fork():
    os.wait() if os.fork() else (count(), os._exit(0))
"""


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ("show('1'); count(); show('0,1'); count()", ["1", "1"]),
        ("show(''); count()", ["error 100"]),
        ("in_a_fork(); count(); in_a_fork()", ["2", "2", "error 3"]),
    ],
)
def test_cards_are_read_once_and_a_later_fork_has_none(steps, expected):
    done = subprocess.run([sys.executable, "-c", COUNTING + steps], capture_output=True, text=True, check=True)
    assert done.stdout.splitlines() == expected
