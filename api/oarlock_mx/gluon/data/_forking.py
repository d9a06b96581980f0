"""Starting a process that has its parent's objects, and shares nothing else with it."""

import contextlib
import contextvars
import ctypes
import dataclasses
import fcntl
import gc
import multiprocessing
import os
import signal
import stat
import sys
import threading
import time
from collections.abc import Callable, Iterator
from multiprocessing.process import BaseProcess

import psutil
import threadpoolctl

from oarlock_mx._launch import current_launch, start_as

_DESCRIPTORS = "/proc/self/fd"
_PR_SET_PDEATHSIG = 1
_SECONDS_TO_SETTLE = 5.0


@contextlib.contextmanager
def ready_to_fork() -> Iterator[None]:
    """Around `fork`. The new processes fill the cores between them, so each inherits one thread for BLAS."""
    if multiprocessing.current_process().daemon:
        raise RuntimeError("A daemon process cannot start workers. Pass thread_pool=True, or num_workers=0.")
    collects = gc.isenabled()
    gc.disable()
    try:
        with threadpoolctl.threadpool_limits(1):
            _wait_for_native_threads()
            yield
    finally:
        if collects:
            gc.enable()


def fork(work: Callable[[], None], name: str) -> BaseProcess:
    """Run `work` in a process that ends with this one. It must keep off the GPU if this one has used it."""
    on_main_thread = threading.current_thread() is threading.main_thread()
    # The positions are read here, since this process may move them before the new one looks.
    arguments = (work, os.getpid(), on_main_thread, _file_positions())
    process = multiprocessing.get_context("fork").Process(target=_run, args=arguments, name=name, daemon=True)
    process.start()
    return process


def _wait_for_native_threads() -> None:
    """OpenBLAS stops its threads at a fork, and hangs if they are in the middle of another thread's product."""
    ours = {thread.native_id for thread in threading.enumerate()}
    if len(ours) == 1 or sys.platform != "linux":
        return

    def is_running(thread: int) -> bool:
        with contextlib.suppress(psutil.NoSuchProcess):
            return psutil.Process(thread).status() == psutil.STATUS_RUNNING
        return False

    native = [thread.id for thread in psutil.Process().threads() if thread.id not in ours]
    deadline = time.monotonic() + _SECONDS_TO_SETTLE
    # Each needs to be seen at rest only once, since no new product is given to it.
    while (native := list(filter(is_running, native))) and time.monotonic() < deadline:
        time.sleep(0.005)


def _run(work: Callable[[], None], parent: int, on_main_thread: bool, positions: dict[int, int]) -> None:
    # The parent's garbage may hold GPU memory or Ray's objects, whose destructors cannot run here.
    gc.freeze()
    gc.enable()
    # Ctrl-C reaches the whole group, and is the parent's to handle. So is saving a checkpoint at SIGTERM.
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    _end_with(parent, on_main_thread)
    for descriptor, position in positions.items():
        _reopen(descriptor, position)
    os.environ["OMP_NUM_THREADS"] = "1"
    start_as(dataclasses.replace(current_launch(), team=None, peers=None))
    # Outside the parent's `with mx.gpu():` and `autograd.record()`.
    contextvars.Context().run(work)


def _end_with(parent: int, on_main_thread: bool) -> None:
    # The kernel's signal also ends code that never lets go of the GIL, but it comes when the forking thread ends.
    if on_main_thread and sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, name="parent-watch", daemon=True).start()


def _file_positions() -> dict[int, int]:
    """Of the open files that can be read. A fork shares each position, so its seeks would move the others' reads."""
    positions, logs = {}, list[os.stat_result]()
    for descriptor in sorted(map(int, os.listdir(_DESCRIPTORS))) if os.path.isdir(_DESCRIPTORS) else ():
        # The listing's own descriptor is closed by now, and other threads may close theirs.
        with contextlib.suppress(OSError):
            status, flags = os.fstat(descriptor), fcntl.fcntl(descriptor, fcntl.F_GETFL)
            is_log = flags & os.O_ACCMODE == os.O_WRONLY or any(os.path.samestat(status, log) for log in logs)
            if descriptor in (1, 2):
                logs.append(status)
            elif stat.S_ISREG(status.st_mode) and not is_log:
                positions[descriptor] = os.lseek(descriptor, 0, os.SEEK_CUR)
    return positions


def _reopen(descriptor: int, position: int) -> None:
    # One that was closed meanwhile, or that this user may no longer open, stays as it is.
    with contextlib.suppress(OSError):
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            return
        flags = fcntl.fcntl(descriptor, fcntl.F_GETFL) & (os.O_ACCMODE | os.O_APPEND)
        own = os.open(f"{_DESCRIPTORS}/{descriptor}", flags)
        os.lseek(own, position, os.SEEK_SET)
        os.dup2(own, descriptor, os.get_inheritable(descriptor))
        os.close(own)
