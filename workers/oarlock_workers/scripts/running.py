"""Running a user's script in this process, as `python` would."""

import contextlib
import dataclasses
import json
import os
import runpy
import signal
import sys
import threading
import time
import traceback
import types
from collections.abc import Iterator, Sequence
from pathlib import Path

import psutil

from oarlock_engine.runtime import probes
from oarlock_engine.runtime.probes.finite import FiniteGuard
from oarlock_engine.support.host_memory import keep_freed_memory
from oarlock_mx import _placing, profiler
from oarlock_mx._aliasing import SHIM_FOLDER
from oarlock_mx._launch import DEVICES_VARIABLE, Launch, start_as
from oarlock_mx._legacy import restore_removed_names
from oarlock_mx._visible_cards import show_cards
from oarlock_workers.cluster import processes
from oarlock_workers.scripts.script_order import ScriptOrder

_LONGEST_EXCEPTION = 1000


def run_script(script: str, is_module: bool, arguments: Sequence[str], exception_file: str | None = None) -> int:
    """The exit status. An exception is printed without the launcher's own frames."""
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(SHIM_FOLDER), os.environ.get("PYTHONPATH")]))
    sys.path[:0] = [os.getcwd() if is_module else os.path.dirname(os.path.realpath(script)), str(SHIM_FOLDER)]
    sys.argv = [script, *arguments]
    restore_removed_names()
    try:
        with _finishing_queued_work():
            if is_module:
                runpy.run_module(script, run_name="__main__", alter_sys=True)
            elif script.endswith(".py"):
                _run_source(script)
            else:
                runpy.run_path(script, run_name="__main__")
    except SystemExit as leaving:
        if leaving.code is None or isinstance(leaving.code, int):
            return leaving.code or 0
        print(leaving.code, file=sys.stderr)
        _name_exception(leaving, exception_file)
        return 1
    except BaseException as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename in (__file__, runpy.run_path.__code__.co_filename):
            frames = frames.tb_next
        traceback.print_exception(type(error), error, frames)
        _name_exception(error, exception_file)
        return 130 if isinstance(error, KeyboardInterrupt) else 1
    return 0


def _run_source(script: str) -> None:
    """Python makes `__file__` absolute and leaves `sys.argv[0]` as it was typed, where `runpy` gives both one value."""
    with open(script, "rb") as source:
        code = compile(source.read(), script, "exec", dont_inherit=True)
    sys.modules["__main__"] = main = types.ModuleType("__main__")
    vars(main).update(__file__=os.path.join(os.getcwd(), script), __cached__=None)
    exec(code, vars(main))


@contextlib.contextmanager
def _finishing_queued_work() -> Iterator[None]:
    """A script that ends well has not, if work that it never waited for fails."""
    try:
        yield
    except SystemExit as leaving:
        if not leaving.code:
            _placing.finish()
        raise
    _placing.finish()


def _name_exception(error: BaseException, file: str | None) -> None:
    if file is not None:
        # Its message may be broken, or the disk full. The log has the traceback either way.
        with contextlib.suppress(Exception):
            summary = f"{type(error).__name__}: {error}".strip().removesuffix(":").splitlines()[0]
            Path(file).write_text(summary[:_LONGEST_EXCEPTION], "utf-8", "backslashreplace")


def _launcher_variables(order: ScriptOrder) -> dict[str, str]:
    """Those of MXNet's launcher, by which programs know that they are distributed. Ray stands for its scheduler."""
    host, _, port = (order.ray_address or "").rpartition(":")
    values = {"ROLE": "worker", "NUM_WORKER": order.replicas, "NUM_SERVER": order.replicas}
    values |= {"NUM_ATTEMPT": max(order.attempt - 1, 0)}
    values |= {"TASK_ID": order.replica, "WORKER_ID": order.replica, "PS_ROOT_URI": host, "PS_ROOT_PORT": port}
    return {f"DMLC_{name}": str(value) for name, value in values.items()}


def run_order(order: ScriptOrder) -> int:
    # Scripts count GPUs from `num_gpus()` or from CUDA_VISIBLE_DEVICES, and both give this.
    shown = 0 if order.hides_cards else order.shards
    os.environ[DEVICES_VARIABLE] = f"{order.device}:{shown}"
    show_cards(shown)
    launch = Launch(order.device, shown)
    if order.replicas > 1:
        os.environ.update(_launcher_variables(order))
    if order.ray_address is not None:
        from oarlock_workers.scripts import team

        # Ray takes these over, and the script should find them as Python left them.
        hook, handler = sys.excepthook, signal.getsignal(signal.SIGTERM)
        launch = team.joined(launch, order)
        sys.excepthook = hook
        signal.signal(signal.SIGTERM, handler)
    if order.is_restartable:
        from oarlock_jobs.restarts.loops import Checkpoints
        from oarlock_jobs.restarts.streams import seed_streams

        seed_streams(order.seed, order.replica)
        launch = dataclasses.replace(launch, checkpointed=Checkpoints(order.job_id, order.arguments).loop)
    start_as(launch)
    keep_freed_memory()
    if order.stop_at_nan:
        probes.active.append(FiniteGuard())
    if order.profile is None or order.replica:
        return run_script(order.script, order.is_module, order.arguments, order.exception_file)
    trace = os.path.abspath(order.profile)
    profiler.set_state("run")
    try:
        return run_script(order.script, order.is_module, order.arguments, order.exception_file)
    finally:
        profiler.set_config(filename=trace)
        profiler.dump()
        print(f"{profiler.dumps()}The trace is in {trace}.", file=sys.stderr)


def _end_with_parent(parent: int) -> None:
    """A script must not go on holding a GPU after its job was cancelled, or its launcher killed."""
    while os.getppid() == parent:
        time.sleep(0.5)
    own = psutil.Process()
    # With no handler, SIGTERM would end this thread before it had ended the children.
    if callable(signal.getsignal(signal.SIGTERM)):
        own.terminate()
        time.sleep(processes.GRACE_SECONDS)
    for child in own.children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if not processes.is_tracker(child):
                child.kill()
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=_end_with_parent, args=(os.getppid(),), name="parent-watch", daemon=True).start()
    sys.exit(run_order(ScriptOrder(**json.loads(sys.argv[1]))))
