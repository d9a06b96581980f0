"""Making, and remembering, the plans of one graph on one device."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import NamedTuple

from cachetools import LRUCache

from oarlock_engine.backends.backend import Backend
from oarlock_engine.backends.lookup import backend_for, portable_backend
from oarlock_engine.compiler import precision
from oarlock_engine.compiler.fusion import fuse
from oarlock_engine.compiler.memory import place_values
from oarlock_engine.compiler.plan import Plan
from oarlock_engine.compiler.pruning import trace_gradients
from oarlock_engine.compiler.schedule import schedule
from oarlock_engine.compiler.steps import Target
from oarlock_engine.compiler.tasks import Slot, lower
from oarlock_engine.ir.arrays import BFLOAT16, FLOAT32, DType, Shape, Spec
from oarlock_engine.ir.composites import expanded, has_composites
from oarlock_engine.ir.devices import Device
from oarlock_engine.ir.graph import Entry, Graph
from oarlock_engine.ir.inference import complete_shapes, infer_dtypes, infer_specs
from oarlock_engine.ir.operator import Operator

LOSS_SCALE = "<loss scale>"
"""Bind an array of one element under this name, and every gradient comes out multiplied by it."""


@dataclasses.dataclass(frozen=True)
class Mode:
    half: DType | None = None
    """The dtype of mixed precision."""
    deterministic: bool = False


class Request(NamedTuple):
    """All that a plan depends on, besides its planner."""

    bound: tuple[tuple[str, Spec], ...]
    """The variables that live in the owner's arrays."""
    fed: tuple[tuple[str, Shape], ...]
    grad_req: tuple[tuple[str, str], ...]
    """"write" or "add", for each variable that gets a gradient."""
    is_train: bool
    repeatable_backward: bool
    aligned: bool
    """Whether the owner's arrays start where tuned kernels need them to."""


class Planner:
    def __init__(
        self,
        graph: Graph,
        device: Device,
        dtypes: Mapping[str, DType],
        mode: Mode = Mode(),
        backend: Backend | None = None,
    ) -> None:
        """`dtypes` are those that the graph computes in, for enough variables to decide the rest."""
        self.graph = graph
        self.device = device
        self._dtypes = dict(dtypes)
        self._mode = mode
        self.backend = backend or backend_for(device)
        self._plans: LRUCache[Request, Plan] = LRUCache(self.backend.plans_kept)

    def for_graph(self, graph: Graph) -> "Planner":
        """With the same settings, for a graph that has the same variables."""
        return self if graph is self.graph else Planner(graph, self.device, self._dtypes, self._mode, self.backend)

    def plan(self, request: Request) -> Plan:
        if (plan := self._plans.get(request)) is None:
            plan = self._plans[request] = self._make_plan(request)
        return plan

    @functools.cached_property
    def _entry_dtypes(self) -> dict[Entry, DType]:
        return infer_dtypes(self.graph, self._dtypes, FLOAT32)

    @functools.cached_property
    def _has_indices(self) -> bool:
        """If so, its dtypes depend on its shapes."""
        return any(node.op and type(node.op).largest_index is not Operator.largest_index for node in self.graph.nodes)

    @functools.cached_property
    def _has_composites(self) -> bool:
        return has_composites(self.graph)

    def _make_plan(self, request: Request) -> Plan:
        bound, grad_req = dict(request.bound), dict(request.grad_req)
        scale = bound.pop(LOSS_SCALE, None)
        shapes = complete_shapes(self.graph, {name: spec.shape for name, spec in bound.items()} | dict(request.fed))
        dtypes = infer_dtypes(self.graph, self._dtypes, FLOAT32, shapes) if self._has_indices else self._entry_dtypes
        specs = {entry: Spec(shapes[entry], dtype) for entry, dtype in dtypes.items()}
        graph = self.graph
        if self._has_composites:
            variables = {name: specs[Entry(node)] for name, node in graph.variables.items()}
            graph = expanded(graph, specs)
            given = {name: spec.shape for name, spec in variables.items()}
            specs = infer_specs(graph, given, {name: spec.dtype for name, spec in variables.items()})
        lowered = lower(graph, specs, {name: spec.dtype for name, spec in bound.items()})
        only_rounds = self._mode.half == BFLOAT16 and not self.backend.stores_bfloat16
        if self._mode.half is not None and not only_rounds:
            precision.narrow(lowered, self._mode.half)
            precision.narrow_feeds(lowered, dict(request.fed).keys() - grad_req.keys(), self._mode.half)
        if scale is not None:
            lowered.variables[LOSS_SCALE] = Slot(scale)
            precision.scale_losses(
                lowered, lowered.variables[LOSS_SCALE], trace_gradients(lowered, grad_req).needs_grad
            )
        if not request.aligned:
            self.backend.warn("An executor", "tuned", "one of its arrays is a slice that starts at an odd address")
        target = Target(
            self.backend if request.aligned else portable_backend(self.device),
            request.is_train,
            self._mode.deterministic,
            only_rounds,
        )
        fuse(lowered, target.backend.kernels)
        with self.device.active():
            plan = schedule(lowered, target, dict(request.fed), grad_req)
        plan.states = self.graph.aux_names
        place_values(plan, request.repeatable_backward)
        return plan
