"""The graph inside a control-flow operator: what follows from its inputs, and running it once or many times."""

import functools
from collections.abc import Collection, Mapping, Sequence

from oarlock_engine.backends.backend import PLANS_KEPT, Backend
from oarlock_engine.backends.lookup import backend_for
from oarlock_engine.compiler.planner import Mode, Planner
from oarlock_engine.compiler.pruning import trace_gradients
from oarlock_engine.compiler.tasks import lower
from oarlock_engine.ir.arrays import FLOAT32, FLOAT64, HALF_DTYPES, Array, DType, Shape, Spec
from oarlock_engine.ir.devices import Device
from oarlock_engine.ir.graph import Entry, Graph
from oarlock_engine.ir.inference import infer_dtypes, infer_shapes, infer_specs
from oarlock_engine.ir.operator import Arrays, Call, Reach
from oarlock_engine.operators.math.sums import RUN
from oarlock_engine.runtime.executor import GraphExecutor
from oarlock_engine.support.errors import EngineError

RUNNERS_KEPT = 8
"""For each node of each shard. Every one holds the activations of a whole loop."""

_Shapes = tuple[Shape | None, ...]
_DTypes = tuple[DType | None, ...]


class Body:
    """Its inputs are its variables, by position. Answers are kept, since a loop around it asks many times."""

    def __init__(self, outputs: Sequence[Entry]) -> None:
        self.graph = Graph(outputs)
        variables = [node for node in self.graph.nodes if node.op is None]
        # Two inputs may arrive with one name, which a graph would take for one variable.
        taken: set[str] = set()
        for node in variables:
            while node.name in taken:
                node.name += "_"
            taken.add(node.name)
        self.names = [node.name for node in variables]
        self.aux = [at for at, name in enumerate(self.names) if name in self.graph.aux_names]
        used = {entry.node for entry in outputs} | {
            entry.node
            for node in self.graph.nodes
            if node.op
            for name, entry in zip(node.op.input_names(), node.inputs)
            if name not in node.op.unused_inputs()
        }
        self.used = [at for at, node in enumerate(variables) if node in used]
        self._inputs = [Entry(node) for node in variables]
        self.shapes = functools.lru_cache(PLANS_KEPT)(self._shapes)
        self.dtypes = functools.lru_cache(PLANS_KEPT)(self._dtypes)
        self.reach = functools.lru_cache(PLANS_KEPT)(self._reach)
        self.require_exact_outputs = functools.lru_cache(PLANS_KEPT)(self._require_exact_outputs)
        self.planner = functools.lru_cache(PLANS_KEPT)(self._planner)

    def runner(
        self,
        call: Call,
        specs: tuple[Spec, ...],
        wires: Sequence[int],
        varying: Collection[int],
        trained: frozenset[int],
    ) -> "Runner":
        """The one that this call's node keeps for these shapes."""
        kept = call.state.setdefault(self, {})
        key = (specs, trained)
        runner = kept[key] = kept.pop(key, None) or Runner(self, call, specs, wires, varying, trained)
        if len(kept) > RUNNERS_KEPT:
            del kept[next(iter(kept))]
        runner.is_train = call.is_train
        return runner

    def _require_exact_outputs(self, specs: tuple[Spec, ...]) -> None:
        """The operator's dtypes are settled without shapes, so it would round indices that need a wider one."""
        shapes = {name: spec.shape for name, spec in zip(self.names, specs)}
        dtypes = {name: spec.dtype for name, spec in zip(self.names, specs)}
        found = infer_specs(self.graph, shapes, dtypes)
        for entry, dtype in zip(self.graph.outputs, self.dtypes(tuple(dtypes.values()), FLOAT32)[1]):
            if (needed := found[self.graph.canonical(entry)].dtype) != dtype:
                raise EngineError(f"{dtype} cannot hold the indices behind {entry.name!r}. Cast it to {needed}.")

    def _shapes(self, inputs: _Shapes, outputs: _Shapes) -> tuple[_Shapes, _Shapes]:
        found = infer_shapes(
            self.graph, {name: shape for name, shape in zip(self.names, inputs) if shape is not None}, outputs
        )
        return tuple(map(found.get, self._inputs)), tuple(map(found.get, self.graph.outputs))

    def _dtypes(self, inputs: _DTypes, default: DType | None) -> tuple[_DTypes, _DTypes]:
        given = {name: dtype for name, dtype in zip(self.names, inputs) if dtype is not None}
        found = infer_dtypes(self.graph, given, default)
        return tuple(map(found.get, self._inputs)), tuple(map(found.get, self.graph.outputs))

    def _reach(self, specs: tuple[Spec, ...], trained: frozenset[int]) -> Reach:
        shapes = {name: spec.shape for name, spec in zip(self.names, specs)}
        dtypes = {name: spec.dtype for name, spec in zip(self.names, specs)}
        lowered = lower(self.graph, infer_specs(self.graph, shapes, dtypes), {})
        flow = trace_gradients(lowered, [self.names[at] for at in trained])
        return Reach([index in flow.heads for index in range(len(self.graph.outputs))], flow.has_source)

    def _planner(self, device: Device, dtypes: tuple[DType, ...], deterministic: bool, backend: Backend) -> Planner:
        return Planner(self.graph, device, dict(zip(self.names, dtypes)), Mode(deterministic=deterministic), backend)


class Runner:
    """A body bound to memory. It numbers inputs as its operator does; `wires` says which each of the body's is.

    When there are gradients to find, each iteration has an executor of its own, and so its own activations and custom
    operators. All share one plan, one copy of the inputs that do not vary, and the sums of those inputs' gradients.
    """

    def __init__(
        self,
        body: Body,
        call: Call,
        specs: Sequence[Spec],
        wires: Sequence[int],
        varying: Collection[int],
        trained: Collection[int],
    ) -> None:
        body.require_exact_outputs(tuple(specs))
        device = self._device = call.device
        self._planner = body.planner(
            device, tuple(spec.dtype for spec in specs), call.deterministic, backend_for(device)
        )
        self._wires = dict(zip(body.names, wires))
        self._fed = {name: spec.shape for name, spec in zip(body.names, specs) if self._wires[name] in varying}
        self._arrays = {name: device.empty(*spec) for name, spec in zip(body.names, specs) if name not in self._fed}
        self._aux = [name for name in body.graph.aux_names if name in self._arrays]
        names = [body.names[at] for at in sorted(trained)]
        self._gradients = {name: device.empty(*Spec.of(self._arrays[name])) for name in names if name in self._arrays}
        self._grad_req = tuple((name, "write" if name in self._fed else "add") for name in names)
        self._executors: list[GraphExecutor] = []
        self._carried: dict[str, Array] = {}
        """Earlier iterations' sums, in float64. In the gradients' own dtype, a long loop's would drift."""
        self._backwards = 0
        self.is_train = False
        self.iterations = 0

    def load(self, inputs: Arrays) -> None:
        self.iterations = 0
        for name, array in self._arrays.items():
            self._device.copy(array, inputs[self._wires[name]])

    def store(self, inputs: Arrays) -> None:
        """Hand back the auxiliary states."""
        for name in self._aux:
            self._device.copy(inputs[self._wires[name]], self._arrays[name])

    def forward(self, values: Mapping[int, Array]) -> list[Array]:
        """The outputs of one more iteration, which stay valid during the next."""
        # With no backward to come, two executors take turns, so that none overwrites the states that it is fed.
        turn = self.iterations if self._grad_req else self.iterations % 2
        if turn == len(self._executors):
            self._executors.append(
                GraphExecutor(self._planner, self._arrays, self._gradients, repeatable_backward=True)
            )
        self.iterations += 1
        feeds = {name: values[self._wires[name]].reshape(shape) for name, shape in self._fed.items()}
        return self._executors[turn].forward(feeds, self.is_train, self._grad_req)

    def clear_gradients(self) -> None:
        self._carried, self._backwards = {}, 0
        for gradient in self._gradients.values():
            gradient.fill(0)

    def backward(self, iteration: int, grads: Arrays) -> dict[int, Array]:
        """The gradients of one iteration's varying inputs."""
        if not self._grad_req:
            return {}
        program = self._executors[iteration].backward(grads)
        self._backwards += 1
        for name, gradient in self._gradients.items():
            if gradient.dtype in HALF_DTYPES or self._backwards % RUN == 0:
                self._carried[name] = gradient.astype(FLOAT64) + self._carried.get(name, 0)
                gradient.fill(0)
        return {self._wires[name]: program.array(value) for name, value in program.plan.feed_grads.items()}

    def summed_gradients(self) -> dict[int, Array]:
        """Those of the inputs that do not vary, over all the backwards since `clear_gradients`."""
        sums: dict[int, Array] = {}
        for name, gradient in self._gradients.items():
            index = self._wires[name]
            if name in self._carried:
                gradient = gradient.astype(FLOAT64) + self._carried[name]
            sums[index] = sums[index] + gradient if index in sums else gradient
        return sums
