"""Importing this gives the real cuDNN front end, whose plans are computed on the host instead of run."""

import itertools
import os

import attending
import numpy as np
from convolving import FILLERS, Geometry
from cupy._array import BFLOAT16
from cupy._devices import this_thread
from cupy._mathematics import as_tensor_cores_take
from cupy._memory import view_at
from cupy._streams import require_current, submit
from cupy.simulation import HazardError

from tests.support.cardless import import_cudnn

_DTYPES = {"FLOAT": np.float32, "HALF": np.float16, "BFLOAT16": BFLOAT16, "INT32": np.int32, "INT64": np.int64}
_ALIGNMENT = 16
"""What the front end promises the library of every pointer."""
_first_engines = {}


def _is_wrong(call):
    fault = os.environ.get("SIMULATED_CUDNN")
    product = (call.unknown, *call.tensors["weight"].get_dim())
    return fault == "all-wrong" or (fault == "wrong" and _first_engines.setdefault(product, call.engine) == call.engine)


def _execute(call):
    require_current("cuDNN", call.handle.stream, call.handle._ordinal)
    blocks, arrays = {}, {}
    for role, tensor in call.tensors.items():
        layout = tensor.get_dim(), tensor.get_stride(), _DTYPES[tensor.get_data_type().name]
        blocks[role], arrays[role] = view_at(call.pointers[role], *layout, f"cuDNN's {role}", _ALIGNMENT)
    if call.workspace_bytes:
        layout = [call.workspace_bytes], [1], "B"
        blocks["workspace"], arrays["workspace"] = view_at(call.workspace, *layout, "cuDNN's workspace", _ALIGNMENT)
    if call.unknown in attending.FILLERS:
        submit(lambda: attending.FILLERS[call.unknown](call.settings, arrays), blocks.values())
        return
    for first, second in itertools.combinations(arrays, 2):
        if {first, second} & {call.unknown, "workspace"} and np.may_share_memory(arrays[first], arrays[second]):
            raise HazardError(f"cuDNN's {first} overlaps its {second}.")
    target, geometry = arrays[call.unknown], Geometry(*(call.settings[name] for name in Geometry._fields))

    def convolve():
        known = {role: as_tensor_cores_take(arrays[role]) for role in call.tensors if role != call.unknown}
        result = np.zeros(target.shape, "f")
        FILLERS[call.unknown](geometry, **known, **{call.unknown: result})
        target[...] = result
        if "workspace" in arrays:
            arrays["workspace"].fill(0xFF)

    # A wrong plan is also the fastest, so that it is tried first.
    submit((lambda: target.fill(1)) if _is_wrong(call) else convolve, blocks.values())


_real = import_cudnn(__file__, lambda: this_thread.device, _execute)
_check_support = _real.pygraph.check_support


def _refuse_on_request(graph):
    if os.environ.get("SIMULATED_CUDNN") == "refuse":
        raise _real.cudnnGraphNotSupportedError("No engine proposed a plan, since SIMULATED_CUDNN=refuse.")
    return _check_support(graph)


_real.pygraph.check_support = _refuse_on_request
