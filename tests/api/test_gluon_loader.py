"""DataLoader's workers."""

import contextlib
import multiprocessing
import os
import pickle
import random
import signal
import subprocess
import sys
import threading

import numpy as np
import psutil
import pytest

import oarlock_mx as mx
from oarlock_mx.gluon.data import ArrayDataset, DataLoader, SimpleDataset

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")


def rows_of(function, count=8):
    return SimpleDataset(range(count)).transform(function)


def read(loader):
    return [row for batch in loader for row in batch.asnumpy().tolist()]


def test_workers_change_neither_the_order_nor_the_draws_of_mx_random():
    passes = []
    for options in ({}, {"num_workers": 3}, {"num_workers": 3, "thread_pool": True}, {"num_workers": 1, "prefetch": 0}):
        mx.random.seed(0)
        passes.append(read(DataLoader(rows_of(lambda row: row + mx.nd.random.uniform(), 10), 3, **options)))
    assert passes == [passes[0]] * 4
    assert [int(value) for (value,) in passes[0]] == list(range(10))


@pytest.mark.parametrize("opened_before", [False, True])
def test_each_worker_has_its_own_position_in_a_file(tmp_path, opened_before):
    (tmp_path / "rows").write_bytes(bytes(range(8)))
    both_have_moved = multiprocessing.get_context("fork").Barrier(2)
    files = []

    def sample(row):
        if not files:
            files.append((tmp_path / "rows").open("rb", buffering=0))
        files[0].seek(row)
        both_have_moved.wait(30)
        return files[0].read(1)[0]

    with (tmp_path / "rows").open("rb", buffering=0) as file:
        files += [file] * opened_before
        assert read(DataLoader(rows_of(sample), 1, num_workers=2)) == list(range(8))
        assert file.tell() == 0


def test_a_dataset_may_seed_numpy_for_each_sample():
    both_have_seeded = multiprocessing.get_context("fork").Barrier(2)

    def sample(row):
        np.random.seed(row)
        both_have_seeded.wait(30)
        return np.random.rand()

    expected = [np.random.RandomState(row).rand() for row in range(8)]
    assert read(DataLoader(rows_of(sample), 1, num_workers=2)) == expected


def draws(workers):
    dataset = rows_of(lambda row: [np.random.rand(), random.random(), float(mx.nd.random.uniform().asscalar())])
    loader = DataLoader(dataset, 2, num_workers=workers)
    return np.array([read(loader), read(loader), read(DataLoader(dataset, 2, num_workers=workers))])


def test_random_draws_are_new_in_each_batch_and_pass_and_follow_the_seeds():
    def seeded(for_numpy, for_mx, workers):
        np.random.seed(for_numpy)
        mx.random.seed(for_mx)
        return draws(workers)

    first = seeded(0, 0, 2)
    assert len(np.unique(first)) == first.size
    assert (seeded(0, 0, 3) == first).all()
    assert (seeded(0, 1, 2) == first).mean(axis=(0, 1)).tolist() == [1, 1, 0]
    assert (seeded(1, 0, 2) == first).mean(axis=(0, 1)).tolist() == [0, 0, 1]


def test_a_program_that_never_seeds_numpy_is_repeatable_by_mx_random():
    before, results = np.random.get_bit_generator(), []
    try:
        for _ in range(2):
            np.random.set_bit_generator(np.random.MT19937())
            mx.random.seed(0)
            results.append(draws(2))
    finally:
        np.random.set_bit_generator(before)
    assert (results[0] == results[1]).all() and len(np.unique(results[0])) == results[0].size


def test_workers_leave_the_programs_own_shuffles_and_draws_as_they_are():
    def after(workers):
        np.random.seed(0)
        loader = DataLoader(range(300), 100, shuffle=True, num_workers=workers)
        return [read(loader) for _ in range(3)], np.random.rand(1000).tolist()

    assert after(2) == after(0)


def test_batches_of_any_structure_arrive_writable_and_hold_no_descriptor():
    def batchify(rows):
        large = mx.nd.full((2**16, 2), rows[0], ctx=mx.Context("cpu_shared"))
        return {"large": large, "parts": (np.full((2**9, 2**8), rows[0]).T, mx.nd.ones(1, dtype="float16"), "text")}

    loader, process = DataLoader(range(20), 1, batchify_fn=batchify, num_workers=2), psutil.Process()
    descriptors = process.num_fds()
    batches = list(loader)
    assert process.num_fds() <= descriptors
    assert any("oarlock-batch" in mapping.path for mapping in process.memory_maps())
    del loader
    for row, batch in enumerate(batches):
        turned, half, text = batch["parts"]
        batch["large"] += 1
        assert batch["large"].context == mx.cpu() and (batch["large"].asnumpy() == row + 1).all()
        assert turned.shape == (2**8, 2**9) and (turned == row).all() and (half.dtype, text) == (np.float16, "text")
    del batches, batch, turned
    assert not any("oarlock-batch" in mapping.path for mapping in process.memory_maps())


class Scaling:
    factor = 1

    def __call__(self, rows):
        return mx.nd.array(rows) * self.factor


def test_workers_keep_the_dataset_that_they_started_with_and_follow_the_batchify_fn():
    rows, batchify = [1, 2], Scaling()
    loader = DataLoader(rows, 1, batchify_fn=batchify, num_workers=2)
    rows[0], batchify.factor = 5, 10
    assert read(loader) == [10, 20]


def test_a_thread_pool_shares_the_process():
    assert (
        read(DataLoader(rows_of(lambda row: os.getpid(), 2), 1, num_workers=2, thread_pool=True)) == [os.getpid()] * 2
    )


def test_passes_may_overlap_or_be_left_early_and_a_loader_can_be_pickled():
    loader = DataLoader(ArrayDataset(np.arange(9)), 2, num_workers=2, prefetch=1000)
    for _ in range(100):
        assert next(iter(loader)).asnumpy().tolist() == [0, 1]
    assert len(iter(loader)) == 5
    assert read(one + other for one, other in zip(loader, loader)) == list(range(0, 18, 2))
    assert read(pickle.loads(pickle.dumps(loader))) == list(range(9))


def test_workers_compute_outside_the_scopes_of_a_parent_whose_threads_have_started():
    def sample(row):
        assert mx.current_context() == mx.cpu() and not mx.autograd.is_recording()
        return product() + row

    def product():
        return layer(mx.nd.dot(square, square)).mean().asscalar()

    layer, square = mx.gluon.nn.Activation("relu"), mx.nd.ones((700, 700))
    layer.hybridize()
    assert product() == 700
    with mx.cpu(1), mx.autograd.record():
        loader = DataLoader(rows_of(sample, 2), 1, num_workers=2)
    assert read(loader) == [700, 701]


class NeedsTwo(Exception):
    def __init__(self, first, second):
        super().__init__(f"{first} and {second}")


def throw(error):
    raise error


@pytest.mark.parametrize(
    ("fault", "error", "words"),
    [
        (lambda: 1 / 0, ZeroDivisionError, "In a DataLoader's worker(.|\n)*1 / 0"),
        (lambda: throw(NeedsTwo("one", "other")), RuntimeError, "NeedsTwo: one and other"),
        (lambda: throw(StopIteration()), RuntimeError, "StopIteration"),
        (threading.Lock, TypeError, "cannot pickle"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), RuntimeError, "signal 9.*memory"),
        (lambda: sys.exit(3), RuntimeError, "exited with 3"),
    ],
)
def test_a_failed_sample_or_a_dead_worker_is_an_error(fault, error, words):
    loader = DataLoader(rows_of(lambda row: fault() if row == 3 else row), 1, batchify_fn=list, num_workers=2)
    for _ in range(2):
        with pytest.raises(error, match=words):
            list(loader)


def test_a_dead_worker_is_noticed_while_another_is_waited_for():
    dataset = rows_of(lambda row: os._exit(3) if row else signal.pause(), 2)
    with pytest.raises(RuntimeError, match="exited with 3"):
        list(DataLoader(dataset, 1, num_workers=2))


@pytest.mark.parametrize("thread_pool", [False, True])
def test_a_stuck_worker_is_an_error_and_is_ended(thread_pool):
    release, before = threading.Event(), multiprocessing.active_children()
    loader = DataLoader(rows_of(lambda row: release.wait(60)), 2, num_workers=1, timeout=0.05, thread_pool=thread_pool)
    with pytest.raises(TimeoutError, match="timeout"):
        list(loader)
    release.set()
    assert set(multiprocessing.active_children()) <= set(before)


def test_workers_outlast_the_thread_that_made_them_and_end_with_their_loader():
    made = []
    thread = threading.Thread(target=lambda: made.append(DataLoader(rows_of(lambda _: os.getpid()), 1, num_workers=2)))
    thread.start()
    thread.join(60)
    workers = set(read(made[0]))
    assert len(workers) == 2 and all(map(psutil.pid_exists, workers))
    made.clear()
    assert not any(map(psutil.pid_exists, workers))


PARENT = """
import ctypes, os, sys
import oarlock_mx as mx

def stuck_with_the_gil(row):
    print(os.getpid(), flush=True)
    ctypes.PyDLL(None).sleep(100)

data = mx.gluon.data
batches = iter(data.DataLoader(data.SimpleDataset([0]).transform(stuck_with_the_gil), 1, num_workers=1))
sys.stdin.read()
"""


@pytest.mark.parametrize("killed", [False, True])
def test_a_busy_worker_ends_with_its_parent(killed):
    with subprocess.Popen([sys.executable, "-c", PARENT], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        worker = psutil.Process(int(parent.stdout.readline()))
        try:
            if killed:
                parent.kill()
            # The output ends only when the worker, which shares it, has gone too.
            parent.communicate(timeout=30)
        finally:
            with contextlib.suppress(psutil.NoSuchProcess):
                worker.kill()
    assert parent.returncode == (-signal.SIGKILL if killed else 0)


MULTIPLYING = """
import threading
import numpy as np
import oarlock_mx as mx

square, done = np.ones((300, 300)), threading.Event()

def multiply():
    while not done.is_set():
        square @ square

thread = threading.Thread(target=multiply)
thread.start()
for _ in range(5):
    rows = mx.gluon.data.SimpleDataset([1, 2]).transform(lambda row: (square @ square)[0, 0] * row)
    print(*[int(batch.asscalar()) for batch in mx.gluon.data.DataLoader(rows, 1, num_workers=2)])
done.set()
thread.join()
"""


def test_workers_start_while_another_thread_is_in_blas():
    done = subprocess.run([sys.executable, "-c", MULTIPLYING], capture_output=True, text=True, timeout=100)
    assert done.stdout.split() == ["300", "600"] * 5, done.stderr
