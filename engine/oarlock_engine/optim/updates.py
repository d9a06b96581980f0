"""Applying an update rule to many weights, which may be parts of one flat buffer or lie anywhere."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from oarlock_engine.backends.backend import Backend
from oarlock_engine.backends.comparing import relative_error
from oarlock_engine.backends.lookup import backend_for
from oarlock_engine.ir.arrays import FLOAT32, Array
from oarlock_engine.ir.devices import Device
from oarlock_engine.ir.expression import Term, Trace
from oarlock_engine.operators.math.update_rules import Rule, adam, sgd

_SAMPLES = (
    Rule(sgd, 1, {"momentum": 0.9, "nesterov": True}, clip=0.7),
    Rule(adam, 2, {"beta1": 0.9, "beta2": 0.999, "epsilon": 1e-8}),
)


class Buffers(NamedTuple):
    arrays: Sequence[Array]
    """The weights, their gradients, and each of their states."""
    parts: Sequence[slice] = (slice(None),)
    """Where each weight lies, if the arrays are flat and hold several."""

    def bounds(self) -> list[tuple[int, int]]:
        return [part.indices(self.arrays[0].size)[:2] for part in self.parts]


class Rates(NamedTuple):
    rate: float
    factors: Sequence[float]
    """On the learning rate, for each weight."""
    decays: Sequence[float]


class PortableUpdate:
    """One weight after another, on NumPy or CuPy. It is the reference for the tuned updates."""

    name = "portable"

    def __init__(self, device: Device, buffers: Sequence[Buffers]) -> None:
        self.device = device
        self.buffers = buffers

    @classmethod
    def takes(cls, device: Device, array: Array) -> bool:
        """Whether a tuned update can work on it."""
        return isinstance(array, device.xp.ndarray) and array.dtype == FLOAT32 and array.flags.c_contiguous

    def apply(self, rule: Rule, rates: Rates, verdict: Array | None = None) -> None:
        """`verdict` is a `LossScaler`'s."""
        if verdict is not None:
            factor, skipped = self.device.to_host(verdict).tolist()
            if not factor:
                return
            rule = rule._replace(rescale=rule.rescale * factor, number=rule.number - int(skipped))
        with self.device.active():
            self._run(rule, [rates.rate * factor for factor in rates.factors], rates.decays)

    def _run(self, rule: Rule, rates: Sequence[float], decays: Sequence[float]) -> None:
        rows = (
            [array[part if array.ndim else None] for array in arrays]
            for arrays, parts in self.buffers
            for part in parts
        )
        for (weight, grad, *states), rate, decay in zip(rows, rates, decays, strict=True):
            updated = rule(self.device.xp, weight, grad, states, rate, decay)
            # The weight last, since a new state may be the old weight.
            for array, values in reversed([*zip((weight, *states), updated, strict=True)]):
                array[...] = values


def traced(rule: Rule, trace: Trace) -> list[tuple[int, str]]:
    """The code reads `lr`, `wd`, and x0, x1 and so on from the arrays. This gives what to write to which."""
    weight, grad, *states = (Term(trace, f"x{column}") for column in range(2 + rule.state_count))
    updated = rule(trace, weight, grad, states, Term(trace, "lr"), Term(trace, "wd"))
    return list(zip((0, *range(2, 2 + len(states))), map(trace.name_of, updated), strict=True))


def tuned_update(backend: Backend) -> type[PortableUpdate]:
    """Each is imported at its first use, since one needs Numba and the other CuPy."""
    if backend.name == "cpu":
        from oarlock_engine.optim.cpu_update import CompiledUpdate

        return CompiledUpdate
    if backend.name == "cuda":
        from oarlock_engine.optim.cuda_update import CudaUpdate

        return CudaUpdate
    return PortableUpdate


def best_update(device: Device, rule: Rule, buffers: Sequence[Buffers]) -> PortableUpdate:
    """For these arrays, and for rules with this one's formula and number of states."""
    tuned = tuned_update(backend := backend_for(device))
    is_usable = (
        rule.is_elementwise
        and all(len(arrays) == 2 + rule.state_count for arrays, _ in buffers)
        and all(tuned.takes(device, each) and each.shape == arrays[0].shape for arrays, _ in buffers for each in arrays)
        and backend.trusts(f"The {rule.formula.__name__} update", lambda: update_complaint(device, tuned, [rule]))
    )
    return (tuned if is_usable else PortableUpdate)(device, buffers)


def update_complaint(device: Device, tuned: type[PortableUpdate], rules: Sequence[Rule] = _SAMPLES) -> str | None:
    """What is wrong with a tuned update, if anything, found by running the rules beside the portable one."""
    rng, rates = np.random.default_rng(0), Rates(0.1, (1.0, 0.0, 2.0, 0.5), (0.1, 0.2, 0.0, 0.3))
    starts = [rng.normal(size=(2, *shape)).astype(FLOAT32) for shape in ((5000,), (70, 3))]
    parts = [(slice(0, 70), slice(128, 129), slice(192, 4993)), (slice(None),)]
    verdicts = [None, *(device.array(np.array(verdict, FLOAT32)) for verdict in ([0, 1], [0.5, 1]))]
    for rule in rules:
        pair, blanks = [], range(rule.state_count)
        for kind in (tuned, PortableUpdate):
            rows = [[*map(device.array, two), *(device.zeros(two[0].shape, FLOAT32) for _ in blanks)] for two in starts]
            buffers = [*map(Buffers, rows, parts)]
            for number, verdict in enumerate(verdicts, 3):
                kind(device, buffers).apply(rule._replace(rescale=0.5, number=number), rates, verdict)
            pair.append([row[0] for row in rows])
        for own, expected in zip(*pair):
            if not (error := relative_error(device, own, expected)) <= 1e-5:
                return f"its weights differ from the portable update's by {error:.2g} of their size"
    return None
