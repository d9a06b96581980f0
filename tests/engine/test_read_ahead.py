import multiprocessing
import threading

import pytest

from oarlock_engine.data.read_ahead import ReadAhead, ReaderPool, prefetched
from oarlock_engine.support.errors import EngineError


def test_so_many_items_are_started_beyond_those_that_were_taken():
    started = []
    items = ReadAhead((started.append(number) or number for number in range(4)), 2)
    assert [len(started), *((item, len(started)) for item in items)] == [2, (0, 3), (1, 4), (2, 4), (3, 4)]


def test_the_next_item_is_made_unasked_and_its_error_comes_in_its_turn():
    reached = threading.Event()

    def source():
        yield 0
        reached.set()
        raise KeyError("second")

    items = prefetched(source(), 10)
    assert next(items) == 0
    assert reached.wait(10)
    with pytest.raises(KeyError, match="second"):
        next(items)


def test_an_item_that_never_comes_is_an_error_that_says_where_the_reader_is():
    freed, began = threading.Event(), threading.Event()

    def source():
        yield 0
        began.set()
        yield freed.wait(20)

    items = prefetched(source(), 1)
    assert next(items) == 0 and began.wait(10)
    with pytest.raises(TimeoutError, match=r"(?s)No batch was read within 1 s.*freed.wait"):
        next(items)
    freed.set()


def test_closing_waits_for_no_stuck_read_and_fails_those_behind_it():
    pool, began, freed = ReaderPool(1), threading.Event(), threading.Event()
    stuck, queued = pool.start(lambda: began.set() or freed.wait(10)), pool.start(int)
    assert began.wait(10)
    pool.close()
    assert not stuck.wait(0)
    assert "freed.wait" in stuck.stack()
    freed.set()
    for reading in (queued, pool.start(int)):
        assert reading.wait(10)
        with pytest.raises(EngineError, match="stopped"):
            reading.result()


def test_the_threads_of_a_dropped_pool_end():
    before = set(threading.enumerate())
    pool = ReaderPool(3)
    threads = set(threading.enumerate()) - before
    del pool
    for thread in threads:
        thread.join(10)
    assert [thread.is_alive() for thread in threads] == [False] * 3


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_does_not_wait_for_threads_that_it_lacks():
    pool, freed = ReaderPool(1), threading.Event()
    reading = pool.start(freed.wait, 20)

    def in_child():
        assert not pool.running and reading.wait(5)
        with pytest.raises(EngineError, match="fork"):
            reading.result()

    child = multiprocessing.get_context("fork").Process(target=in_child)
    child.start()
    child.join(10)
    freed.set()
    assert child.exitcode == 0
