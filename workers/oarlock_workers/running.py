"""Running a user's script in this process, as `python` would."""

import os
import runpy
import sys
import traceback
from collections.abc import Sequence

from oarlock_engine.devices import cuda_device
from oarlock_mx._aliasing import SHIM_FOLDER
from oarlock_mx._launch import DEVICES_VARIABLE, launch
from oarlock_mx._legacy import restore_removed_names


def show_devices(kind: str, shards: int) -> None:
    """Scripts count GPUs from `num_gpus()` or from CUDA_VISIBLE_DEVICES, and both then give `shards`."""
    if kind == "gpu":
        # CUDA reads the variable once, when it starts.
        cuda_device(0).synchronize()
    launch.device_kind, launch.shown_gpus = kind, shards
    os.environ[DEVICES_VARIABLE] = f"{kind}:{shards}"
    os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(map(str, range(shards)))


def run_script(script: str, is_module: bool, arguments: Sequence[str]) -> int:
    """The exit status. An exception is printed without the launcher's own frames."""
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(SHIM_FOLDER), os.environ.get("PYTHONPATH")]))
    sys.path[:0] = [os.getcwd() if is_module else os.path.dirname(os.path.realpath(script)), str(SHIM_FOLDER)]
    sys.argv = [script, *arguments]
    restore_removed_names()
    try:
        if is_module:
            runpy.run_module(script, run_name="__main__", alter_sys=True)
        else:
            runpy.run_path(script, run_name="__main__")
    except SystemExit as leaving:
        if leaving.code is None or isinstance(leaving.code, int):
            return leaving.code or 0
        print(leaving.code, file=sys.stderr)
        return 1
    except BaseException as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_globals.get("__name__") in (__name__, "runpy"):
            frames = frames.tb_next
        traceback.print_exception(type(error), error, frames)
        return 130 if isinstance(error, KeyboardInterrupt) else 1
    return 0
