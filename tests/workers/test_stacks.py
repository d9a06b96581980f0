"""Reading the stacks of another process, whatever it is doing."""

import contextlib
import subprocess
import sys

import psutil
import pytest

from oarlock_workers.actors.stacks import read_stacks

PROGRAM = """
import ctypes, pathlib, resource, sys, threading
from oarlock_workers.actors.stacks import offer_stacks

def down(depth):
    return aside(depth - 1, [depth]) if depth else 0

def aside(depth, *rest, unused=None):
    return down(depth)

def busy():
    print(flush=True)
    while True:
        for depth in range(9):
            down(depth)
            aside(depth)

def holding():
    library = ctypes.PyDLL(None)
    library.write(1, b"\\n", 1)
    while True:
        library.sleep(600)

def crashing():
    ctypes.string_at(0)

resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
offer_stacks(pathlib.Path(sys.argv[1]))
threading.Thread(target=globals()[sys.argv[2]]).start()
"""


@contextlib.contextmanager
def doing(what, path):
    with psutil.Popen([sys.executable, "-c", PROGRAM, path, what], stdout=subprocess.PIPE) as process:
        try:
            began = process.create_time()
            process.stdout.readline()
            yield process, began
        finally:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()


@pytest.mark.parametrize("is_stopped", [False, True])
@pytest.mark.parametrize(("what", "tries"), [("busy", 5), ("holding", 1)])
def test_a_process_tells_where_it_is_and_lives(what, tries, is_stopped, tmp_path):
    for number in range(tries):
        with doing(what, path := tmp_path / f"{number}.stacks") as (process, began):
            if is_stopped:
                process.suspend()
            stacks = read_stacks(path, process.pid, began)
            assert f" in {what}\n" in stacks.text
            assert not stacks.has_crashed
            assert process.poll() is None


def test_a_crash_has_left_its_stacks(tmp_path):
    with doing("crashing", path := tmp_path / "0.stacks") as (process, began):
        process.wait(20)
        stacks = read_stacks(path, process.pid, began)
    assert " in crashing\n" in stacks.text
    assert stacks.has_crashed
