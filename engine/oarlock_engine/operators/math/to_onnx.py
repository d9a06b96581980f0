"""The functions that ONNX has a node for, where their portable kernels would take several."""

from oarlock_engine.ir.arrays import FLOAT16, FLOAT32, is_float
from oarlock_engine.ir.operator import Call, Operator
from oarlock_engine.ir.recording.indexing import ranked
from oarlock_engine.ir.recording.values import Value, node
from oarlock_engine.ir.recording.walking import translates
from oarlock_engine.ir.registry import OPERATORS
from oarlock_engine.operators.math.ordering import Ranking
from oarlock_engine.operators.math.unary import Clip, HardSigmoid, Relu

Values = list[Value]


@translates(Relu, OPERATORS["sigmoid"], OPERATORS["softsign"])
def _activation(op: Operator, call: Call, inputs: Values) -> Values | None:
    return [node(op.name.title(), inputs, inputs[0].shape)] if inputs[0].dtype in (FLOAT16, FLOAT32) else None


@translates(Clip)
def _clip(op: Clip, call: Call, inputs: Values) -> Values | None:
    bounds = [Value.of(bound, inputs[0].dtype) for bound in (op.a_min, op.a_max)]
    return [node("Clip", [*inputs, *bounds], inputs[0].shape)] if is_float(inputs[0].dtype) else None


@translates(HardSigmoid)
def _hard_sigmoid(op: HardSigmoid, call: Call, inputs: Values) -> Values | None:
    if inputs[0].dtype not in (FLOAT16, FLOAT32):
        return None
    return [node("HardSigmoid", inputs, inputs[0].shape, alpha=float(op.alpha), beta=float(op.beta))]


@translates(Ranking)
def _ranking(op: Ranking, call: Call, inputs: Values) -> Values | None:
    gives = getattr(op, "ret_typ", "indices" if op.name == "argsort" else "both")
    if gives == "mask":
        return None
    data, axis = (inputs[0].ravel(), 0) if op.axis is None else (inputs[0], op.axis)
    values, places = ranked(data, max(getattr(op, "k", 0), 0) or data.shape[axis], axis, op.is_ascend)
    return [places] if gives == "indices" else [values, places]
