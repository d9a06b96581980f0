"""Stopping at the first NaN or infinity."""

from collections.abc import Callable, Mapping

from oarlock_engine.ir.arrays import Array, is_float, widened
from oarlock_engine.ir.devices import Device
from oarlock_engine.runtime.probes import Probe, Visit
from oarlock_engine.support.errors import NotFiniteError


def describe_not_finite(device: Device, array: Array) -> str | None:
    if not is_float(array.dtype):
        return None
    with device.active():
        values = array.astype(widened(array.dtype), copy=False)
        if device.xp.isfinite(values).all():
            return None
        counts = {"NaN": int(device.xp.isnan(values).sum()), "infinity": int(device.xp.isinf(values).sum())}
    found = " and ".join(f"{kind} in {count}" for kind, count in counts.items() if count)
    return f"{found} of its {array.size} values, shape {tuple(array.shape)}"


class FiniteGuard(Probe):
    def __init__(self, checks_gradients: bool = True, names_steps: bool = True) -> None:
        """Loss scaling finds its scale by overflowing, so its gradients are not to be checked."""
        self._phases = ("forward", "backward") if checks_gradients else ("forward",)
        self._names_steps = names_steps
        self._step = 1

    def before_forward(self, device: Device, variables: Mapping[str, Array]) -> None:
        for name, array in variables.items():
            if found := describe_not_finite(device, array):
                raise self._error(f"{name!r} has {found}, before any node has run")

    def around(self, visit: Visit, work: Callable[[], object]) -> None:
        work()
        for array in visit.results() if visit.phase in self._phases else ():
            if found := describe_not_finite(visit.device, array):
                result = "an output" if visit.phase == "forward" else "a gradient"
                raise self._error(f"{visit.node} gave {result} with {found}, in its {visit.phase}")

    def after_step(self) -> None:
        self._step += 1

    def _error(self, finding: str) -> NotFiniteError:
        when = f"In step {self._step}, " if self._names_steps else ""
        return NotFiniteError(f"{when}{finding}.")
