"""The image operators whose kernels write into their results."""

import numpy as np

from oarlock_engine.ir.operator import Call
from oarlock_engine.ir.recording.values import Value
from oarlock_engine.ir.recording.walking import translates
from oarlock_engine.operators.image.images import NormalizeOp


@translates(NormalizeOp)
def _normalize(op: NormalizeOp, call: Call, inputs: list[Value]) -> list[Value]:
    dtype = np.promote_types(inputs[0].dtype, np.float32)
    mean, std = (np.array(each, dtype).reshape(-1, 1, 1) for each in (op.mean, op.std))
    return [(inputs[0].astype(dtype) - mean) / std]
