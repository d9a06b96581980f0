"""A symbol bound to a Module's weights: what is fed to it, and what its latest batch gave."""

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np
from cachetools import LRUCache

from oarlock_engine.ir import legacy_shapes
from oarlock_engine.ir.arrays import FLAG_OF_DTYPE, FLOAT32, Array, DType, Shape, Spec
from oarlock_engine.ir.devices import HOST, Device
from oarlock_engine.ir.graph import Entry, Graph
from oarlock_engine.ir.inference import infer_specs
from oarlock_engine.ir.uses import heads_of_labels
from oarlock_engine.parallel.replica import HostArrays
from oarlock_engine.remote.device import QueuedDevice
from oarlock_mx.base import MXNetError
from oarlock_mx.io import DataDesc
from oarlock_mx.module._batches import Cut, as_scored, on_host, part_of, score_shard
from oarlock_mx.module._lent import LentArrays
from oarlock_mx.module._runner import Wiring
from oarlock_mx.module._shares import ByShard, Results
from oarlock_mx.module._unfed import refuse_scoring, refuse_training
from oarlock_mx.module._watching import Watched, watched
from oarlock_mx.module._weights import Weights
from oarlock_mx.ndarray.ndarray import NDArray


class Inputs:
    """The shapes and dtypes that follow from a batch's."""

    def __init__(self, graph: Graph, data: Sequence[DataDesc], labels: Sequence[DataDesc], shards: int) -> None:
        self.graph = graph
        self.data, self.labels, self.shards = list(data), list(labels), shards
        self.axes = {each.name: DataDesc.get_batch_axis(each.layout) for each in (*data, *labels)}
        self.output_axes = [DataDesc.get_batch_axis(entry.node.attributes.get("__layout__")) for entry in graph.outputs]
        self._declared = {each.name: np.dtype(each.dtype) for each in (*data, *labels) if each.name in graph.variables}
        # Descriptions say float32 unless told otherwise, so that leaves a variable, or its operator, to decide.
        self._declared = {
            name: dtype for name, dtype in self._declared.items() if dtype != FLOAT32 and dtype in FLAG_OF_DTYPE
        }
        self.specs = functools.lru_cache(64)(self._infer)

    def follow(self, arrays: HostArrays, rows: int) -> None:
        """Describe this batch from now on. A label that it lacks keeps its other lengths."""

        def reshaped(old: DataDesc) -> DataDesc:
            shape = arrays[old.name].shape if old.name in arrays else self._with_rows(old, rows)
            return DataDesc(old.name, shape, old.dtype, old.layout)

        self.data, self.labels = list(map(reshaped, self.data)), list(map(reshaped, self.labels))

    def cut(self) -> Cut:
        return Cut.of({each.name: each.shape for each in (*self.data, *self.labels)}, self.axes, self.shards)

    def shard_specs(self, rows: range) -> dict[Entry, Spec]:
        """For a shard with these rows of the batch that is described."""
        shapes = {each.name: np.broadcast_to(0, each.shape) for each in (*self.data, *self.labels)}
        return self.specs(
            _shapes(
                {
                    name: array if self.shards == 1 else part_of(array, self.axes[name], rows)
                    for name, array in shapes.items()
                }
            )
        )

    def fed_specs(self, arrays: HostArrays, rows: int) -> dict[Entry, Spec]:
        """For one shard's arrays. A label that is not among them, and does not follow from them, is as described."""
        try:
            return self.specs(_shapes(arrays))
        except MXNetError:
            absent = [(each.name, self._with_rows(each, rows)) for each in self.labels if each.name not in arrays]
            return self.specs((*_shapes(arrays), *absent))

    def blank_outputs(self) -> ByShard:
        graph, specs = self.graph, map(self.shard_specs, self.cut().rows.values())
        return [[np.zeros(*own[graph.canonical(entry)]) for entry in graph.outputs] for own in specs]

    def _with_rows(self, description: DataDesc, rows: int) -> Shape:
        return tuple(rows if axis == self.axes[description.name] else n for axis, n in enumerate(description.shape))

    def _infer(self, shapes: tuple[tuple[str, Shape], ...]) -> dict[Entry, Spec]:
        return infer_specs(
            self.graph,
            {name: legacy_shapes.read(shape) for name, shape in shapes if name in self.graph.variables},
            self._declared,
        )


def _shapes(arrays: Mapping[str, np.ndarray]) -> tuple[tuple[str, Shape], ...]:
    return tuple((name, array.shape) for name, array in arrays.items())


class Binding:
    def __init__(
        self,
        inputs: Inputs,
        weights: Weights,
        dtypes: Mapping[str, DType],
        trained: Sequence[str],
        accumulated: Collection[str],
        watched_inputs: Sequence[str],
        is_sharing: bool,
        state_names: Collection[str],
        lent_outputs: LentArrays,
        lent_input_grads: LentArrays,
    ) -> None:
        self.inputs = inputs
        self.weights = weights
        self.trained = trained
        graph = inputs.graph
        self._wiring = Wiring(graph, dtypes, accumulated, watched_inputs)
        self._wired = weights.bind(self._wiring, reuses=is_sharing)
        self._fed = [name for name in graph.argument_names if name not in weights.arg_params]
        self._monitor: Callable[[str, np.ndarray], None] | None = None
        self._watched = Watched(graph, [], {})
        self.cut = inputs.cut()
        self.states: dict[int, HostArrays] = {}
        """What each shard is fed for inputs that batches do not bring. Those that are not here are zeros."""
        self.first_feeds: HostArrays = {}
        """Those of shard 0, for monitors."""
        self._results: dict[str, Results] = {}
        self._result_specs: LRUCache[Any, Any] = LRUCache(256)
        self._fed_shapes: Any = None
        self.lent_outputs, self.lent_input_grads = lent_outputs, lent_input_grads
        self._label_names = [each.name for each in inputs.labels]
        self._state_names = state_names
        self._given: list[str] = []
        self._absent: list[str] = []
        """The inputs that the latest batch brought, and those for which zeros stood in."""
        self._turn = object()

    @property
    def has_input_grads(self) -> bool:
        return "gradients" in self._results

    def outputs(self) -> Sequence[Sequence[Array]]:
        """Each shard's, where they are. Before the first forward they are zeros."""
        if "outputs" not in self._results:
            return self.inputs.blank_outputs()
        return [own[: len(self.inputs.graph.outputs)] for own in self._results["outputs"].on_devices()]

    def input_grads(self) -> Sequence[Sequence[Array]]:
        return [own[: len(self._wiring.watched_inputs)] for own in self._results["gradients"].on_devices()]

    def watch(self, monitor: Callable[[str, np.ndarray], None], inputs_too: bool) -> None:
        """From now on, show it every operator's results, and the gradients that it gives its operands."""
        inputs, wiring = self.inputs, self._wiring
        specs = inputs.shard_specs(inputs.cut().rows[0])
        self._watched = shown = watched(inputs.graph, specs, [*self.trained, *wiring.watched_inputs], inputs_too)
        dtypes = {**wiring.dtypes, **{name: specs[entry].dtype for name, entry in shown.taps.items()}}
        wiring = Wiring(shown.graph, dtypes, wiring.accumulated, [*wiring.watched_inputs, *shown.taps])
        self._wired, self._monitor = self.weights.bind(wiring, reuses=False), monitor
        self._result_specs = LRUCache(256)

    def forward(self, batch: Any, is_train: bool, keeps_values: bool) -> None:
        self._receive(self._start("forward", self._feeds(batch), is_train, keeps_values))
        self.weights.awaiting_backward = self._turn if keeps_values else None
        self.weights.is_stale |= is_train

    def backward(self, out_grads: Sequence[Any]) -> None:
        if self.weights.awaiting_backward is not self._turn:
            raise MXNetError(
                "backward needs the values of a forward with is_train=True. Call that first, with no other forward "
                "between, of this module or of one that shares its weights."
            )
        refuse_training(self._absent, self._given)
        heads: dict[int, list[Any]] = {shard: [] for shard in self.cut.rows}
        outputs = self.outputs() if out_grads and len(heads) > 1 else ()
        for index, (gradient, axis) in enumerate(zip(out_grads, self.inputs.output_axes)):
            if gradient is None or len(heads) == 1:
                for own in heads.values():
                    own.append(None if gradient is None else self._as_fed(gradient))
                continue
            whole, start = on_host(gradient), 0
            for own, of_shard in zip(heads.values(), outputs):
                own.append(part_of(whole, axis, range(start, start := start + of_shard[index].shape[axis])))
        self.weights.awaiting_backward = None
        self._receive_gradients(self.weights.start("backward", self._wired.number, heads))

    def forward_backward(self, batch: Any) -> None:
        feeds = self._feeds(batch)
        refuse_training(self._absent, self._given)
        answers = self._start("forward_backward", feeds)
        self._receive(answers)
        self._receive_gradients(answers)
        self.weights.is_stale = True

    def states_of(self, names: Sequence[str]) -> dict[int, HostArrays]:
        variables = self.inputs.graph.variables
        for shard, rows in self.cut.rows.items():
            if shard not in self.states:
                specs = self.inputs.shard_specs(rows)
                self.states[shard] = {name: np.zeros(*specs[Entry(variables[name])]) for name in names}
        return self.states

    def set_states(self, names: Sequence[str], states: Any, value: float | None) -> None:
        for position, (shard, own) in enumerate(self.states_of(names).items()):
            for name, given in zip(names, states or [value] * len(own)):
                if isinstance(given, NDArray):
                    own[name][...] = part_of(on_host(given), 0, self.cut.rows[shard])
                else:
                    own[name][...] = on_host(given[position] if states else given)

    def score(self, metric: Any, labels: Any, pre_sliced: bool) -> None:
        inputs, cut, names = self.inputs, self.cut, self._label_names
        refuse_scoring(inputs.graph, metric, self._absent, self._given)
        # Labels that the module was not bound with still reach the metric.
        names = [
            *names,
            *(f"label{index}" for index in range(len(names), len((labels[0] if pre_sliced else labels) or ()))),
        ]
        axes = {name: inputs.axes.get(name, 0) for name in names}
        if pre_sliced:
            parts = {shard: dict(zip(names, map(as_scored, own))) for shard, own in enumerate(labels)}
        else:
            parts = cut.parts(dict(zip(names, map(as_scored, labels or ()))), axes)
        by_head = [label for label, _ in heads_of_labels(inputs.graph, names)]
        # Where time comes before the batch and an output has merged the two, its filler cannot be told apart.
        trims = (
            len({*axes.values(), *inputs.output_axes, inputs.axes[inputs.data[0].name]} - {-1}) == 1
            if inputs.data
            else False
        )
        for (shard, rows), outputs in zip(cut.rows.items(), self._outputs_to_score()):
            if rows.start >= cut.real_rows:
                continue

            def real(array: Any, axis: int, shard: int = shard) -> Any:
                return cut.without_filler(shard, array, axis) if trims else array

            named = zip(inputs.graph.output_names, outputs, inputs.output_axes)
            own_labels = {name: real(array, axes[name]) for name, array in parts[shard].items()}
            score_shard(metric, own_labels, {name: real(array, axis) for name, array, axis in named}, by_head)

    def _outputs_to_score(self) -> Sequence[Sequence[Any]]:
        if not self._results:
            return ()
        if self.weights.first.device.kind != "gpu":
            return self._results["outputs"].on_host
        contexts = [self.weights.contexts[shard] for shard in self.cut.rows]
        return [[NDArray(array, context) for array in own] for own, context in zip(self.outputs(), contexts)]

    def _start(self, method: str, feeds: Mapping[int, HostArrays], *modes: bool) -> list[Any]:
        self.weights.before_forward()
        self._fed_shapes = tuple((shard, _shapes(arrays)) for shard, arrays in feeds.items())
        return self.weights.start(method, self._wired.number, feeds, self.weights.next_seeds(), *modes)

    def _feeds(self, batch: Any) -> dict[int, HostArrays]:
        inputs = self.inputs
        if isinstance(batch, list):
            given = {shard: self._by_name(own) for shard, own in enumerate(batch)}
            first = inputs.data[0].name
            ends = np.cumsum([0, *(own[first].shape[inputs.axes[first]] for own in given.values())]).tolist()
            self.cut = Cut({shard: range(ends[shard], ends[shard + 1]) for shard in given}, ends[-1])
        else:
            arrays = self._by_name(batch)
            self.cut = Cut.of(dict(_shapes(arrays)), inputs.axes, inputs.shards, getattr(batch, "pad", 0) or 0)
            given = self.cut.parts(arrays, inputs.axes)
            inputs.follow(arrays, sum(map(len, self.cut.rows.values())))
        self._given = [name for name in given.get(0, ()) if all(name in arrays for arrays in given.values())]
        self._absent = [name for name in self._fed if name not in self._given and name not in self._state_names]
        self._absent += sorted(self.weights.still_unset() & inputs.graph.variables.keys())
        feeds = {}
        for shard, arrays in given.items():
            own = self.states.get(shard, {}) | arrays
            missing, taps = [name for name in self._fed if name not in own], self._watched.taps
            specs = inputs.fed_specs(arrays, len(self.cut.rows[shard])) if missing or taps else {}
            own |= {name: np.zeros(*specs[Entry(inputs.graph.variables[name])]) for name in missing}
            feeds[shard] = {name: own[name] for name in self._fed}
            if shard == 0:
                self.first_feeds = dict(feeds[0])
            feeds[shard] |= {name: np.zeros(*specs[entry]) for name, entry in taps.items()}
        return feeds

    def _by_name(self, batch: Any) -> HostArrays:
        arrays: HostArrays = {}
        for role, bound in (("data", self.inputs.data), ("label", self.inputs.labels)):
            names, given = [each.name for each in bound], getattr(batch, role, None) or ()
            provided = [each[0] for each in getattr(batch, f"provide_{role}", None) or ()]
            names = provided if sorted(map(str, provided)) == sorted(names) else names
            if role == "data" and len(given) < len(names):
                raise ValueError(f"The module takes {', '.join(names)}, but the batch has {len(given)} array(s).")
            arrays |= dict(zip(names, map(self._as_fed, given)))
            self._label_names = names
        return arrays

    def _as_fed(self, array: Any) -> Any:
        """On the host, to be cut up. With one context, an array that is queued or on its GPU need not be waited for."""
        device = array._device if isinstance(array, NDArray) else HOST
        stays = isinstance(device, QueuedDevice) or (device is not HOST and device is self.weights.first.device)
        return array._stored if stays and self.inputs.shards == 1 else on_host(array)

    def _receive(self, held: Sequence[tuple[Device, Any]]) -> None:
        self._results["outputs"] = Results(held, "outputs", self._result_specs, self._fed_shapes)
        self.lent_outputs.refill(self.outputs)
        self._show(self._watched.inner_names, "outputs", len(self.inputs.graph.outputs))

    def _receive_gradients(self, held: Sequence[tuple[Device, Any]]) -> None:
        self._results["gradients"] = Results(held, "gradients", self._result_specs, self._fed_shapes)
        self.lent_input_grads.refill(self.input_grads)
        self.weights.after_backward()
        self._show(list(self._watched.taps), "gradients", len(self._wiring.watched_inputs))

    def _show(self, names: Sequence[str], role: str, start: int) -> None:
        if self._monitor is not None:
            for arrays in self._results[role].on_host:
                for name, array in zip(names, arrays[start:], strict=True):
                    self._monitor(name, array)
