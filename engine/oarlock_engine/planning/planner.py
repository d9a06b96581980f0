"""Making, and remembering, the plans of one graph on one device."""

import functools
from collections.abc import Mapping
from typing import NamedTuple

from oarlock_engine.arrays import DType, Shape, Spec
from oarlock_engine.devices import Device
from oarlock_engine.graph import Graph
from oarlock_engine.inference import infer_specs
from oarlock_engine.kernels.choice import KernelTable, tuned_kernels
from oarlock_engine.planning.fusion import fuse
from oarlock_engine.planning.memory import place_values
from oarlock_engine.planning.plan import Plan
from oarlock_engine.planning.schedule import schedule
from oarlock_engine.planning.tasks import lower

PLANS_KEPT = 32


class Request(NamedTuple):
    """All that a plan depends on, besides its graph and device."""

    bound: tuple[tuple[str, Spec], ...]
    """The variables that live in the owner's arrays."""
    fed: tuple[tuple[str, Shape], ...]
    grad_req: tuple[tuple[str, str], ...]
    """"write" or "add", for each variable that gets a gradient."""
    is_train: bool
    repeatable_backward: bool


class Planner:
    def __init__(
        self, graph: Graph, device: Device, dtypes: Mapping[str, DType], kernels: KernelTable | None = None
    ) -> None:
        """`dtypes` are those that the graph computes in, for enough variables to decide the rest."""
        self.graph = graph
        self.device = device
        self._dtypes = dict(dtypes)
        self._kernels = tuned_kernels(device) if kernels is None else kernels
        self.plan = functools.lru_cache(PLANS_KEPT)(self._make_plan)

    def _make_plan(self, request: Request) -> Plan:
        shapes = {name: spec.shape for name, spec in request.bound} | dict(request.fed)
        specs = infer_specs(self.graph, shapes, self._dtypes)
        lowered = lower(self.graph, specs, {name: spec.dtype for name, spec in request.bound})
        fuse(lowered, self._kernels)
        with self.device.active():
            plan = schedule(
                lowered, self.device, self._kernels, dict(request.fed), dict(request.grad_req), request.is_train
            )
        place_values(plan, request.repeatable_backward)
        return plan
