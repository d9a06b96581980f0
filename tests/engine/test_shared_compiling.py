"""Processes that compile the same loops, with a cache of their own."""

import fcntl
import functools
import importlib.util
import sys
from pathlib import Path

import pytest

from oarlock_engine.backends.cpu import shared_compiling
from oarlock_engine.backends.cpu.compiling import together

SOURCE = "from oarlock_engine.backends.cpu.compiling import compiled\n" + "".join(
    f"@compiled\ndef add_{number}(x):\n    return x + {number}\n" for number in range(5)
)


@pytest.fixture
def imported(tmp_path, monkeypatch):
    """Gives the loops as a new process has them."""
    (path := tmp_path / "some_loops.py").write_text(SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setattr(shared_compiling, "_expected", {})
    monkeypatch.setattr(shared_compiling, "_delay", shared_compiling._Delay())

    def load():
        spec = importlib.util.spec_from_file_location("some_loops", path)
        monkeypatch.setitem(sys.modules, "some_loops", module := importlib.util.module_from_spec(spec))
        spec.loader.exec_module(module)
        return [getattr(module, f"add_{number}") for number in range(5)]

    return load


def locked(loop):
    file = Path(loop.stats.cache_path, f"some_loops.{loop.__name__}.lock").open("ab")  # noqa: SIM115
    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    return file


def test_a_process_compiles_other_loops_while_one_is_taken_and_then_loads_that(imported, monkeypatch):
    theirs, ours = imported(), imported()
    first, *_ = (together([functools.partial(loop, 1)]) for loop in ours[:3])
    lock, done_meanwhile = locked(theirs[0]), []

    def other_process_finishes(seconds):
        done_meanwhile.extend(bool(loop.signatures) for loop in ours)
        lock.close()
        theirs[0](1)

    monkeypatch.setattr(shared_compiling.time, "sleep", other_process_finishes)
    assert first() == 1
    assert done_meanwhile == [False, True, True, False, False]
    assert len(ours[0].stats.cache_hits) == 1
    locked(ours[1]).close()


def test_a_lock_that_is_never_released_is_given_up_on(imported, monkeypatch):
    monkeypatch.setattr(shared_compiling, "_MOST_SECONDS_WAITING", 0.1)
    with locked(loop := imported()[2]):
        assert loop(1) == 3


def test_a_loop_that_cannot_be_compiled_raises_and_frees_its_lock(imported):
    with pytest.raises(Exception, match="No implementation"):
        (loop := imported()[0])(None)
    locked(loop).close()


def test_a_helper_compiles_the_bound_loops_on_a_spare_core(imported, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    monkeypatch.setattr(shared_compiling, "_helpers", helpers := shared_compiling._Helpers())
    loops = imported()
    first, *others = (together([functools.partial(loop, 1)]) for loop in loops)
    first()
    assert [process.wait(120) for process in helpers._running] == [0]
    assert [work() for work in others] == [2, 3, 4, 5]
    assert [len(loop.stats.cache_hits) for loop in loops] == [0, 1, 1, 1, 1]


def test_the_user_is_told_once_and_only_of_noticeable_compiling(imported, monkeypatch, capsys):
    monkeypatch.setattr(shared_compiling, "_NOTICEABLE_SECONDS", 1e9)
    imported()[0](1)
    monkeypatch.setattr(shared_compiling, "_NOTICEABLE_SECONDS", 0)
    imported()[0](1)
    assert not capsys.readouterr().err
    assert [loop(1) for loop in imported()[1:3]] == [2, 3]
    assert capsys.readouterr().err == f"Oarlock: {shared_compiling.NOTICE}\n"
