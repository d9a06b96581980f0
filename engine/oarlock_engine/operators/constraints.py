"""An operator that checks its input's values."""

import dataclasses

from oarlock_engine.ir.devices import CudaDevice
from oarlock_engine.ir.operator import Arrays, Call, Operator, Shapes
from oarlock_engine.operators.nn.labels import check_indices
from oarlock_engine.support.errors import ConstraintError


@dataclasses.dataclass(frozen=True, kw_only=True)
class Constraint(Operator):
    """True if all of its input is. If not it fails: on the host at once, and on a GPU when the host next reads."""

    name = "constraint_check"

    message: str

    def output_shapes(self, shapes: Shapes) -> Shapes:
        return [()]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        holds = call.xp.asarray(inputs[0].all())
        if isinstance(call.device, CudaDevice):
            check_indices(call, self.name, (~holds).astype("int32").reshape(1), 1, f"{self.message!r} failed: its flag")
        elif not holds:
            raise ConstraintError(self.message)
        return [holds]
