"""The gradients of a job's tables, for only the rows that a step looked up.

A table is in no flat buffer, and the plan gives it no gradient. Zeros are added to each lookup's result instead, and
the gradient of those, with the indices, is that of the rows.
"""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from oarlock_engine.ir.arrays import INT64, Array, Shape
from oarlock_engine.ir.devices import Device
from oarlock_engine.ir.graph import Entry, Graph, Node
from oarlock_engine.ir.inference import infer_specs
from oarlock_engine.operators.math.binary import ElementwiseAdd
from oarlock_engine.operators.shape.views import BlockGrad
from oarlock_engine.parallel.exchange import Exchange
from oarlock_engine.parallel.group import Keep
from oarlock_engine.runtime.sparse import ROW_SPARSE, Sparse
from oarlock_jobs.spec.model import ModelSpecs

T = TypeVar("T")


class TableGradients:
    def __init__(self, model: ModelSpecs, tables: Mapping[str, Sequence[Node]], device: Device) -> None:
        self._model, self._device, self._tables = model, device, list(tables)
        lookups = [node for nodes in tables.values() for node in nodes]
        self.taps = {f"<{node.name} {at}>": node for at, node in enumerate(lookups)}
        """The inputs of zeros, each with its lookup."""
        self.graph = _tapped(model.graph, self.taps) if lookups else model.graph
        """Its further outputs are the lookups' indices."""
        self.dtypes = {**model.dtypes}
        self.dtypes |= {tap: model.parameters[node.inputs[1].name].dtype for tap, node in self.taps.items()}
        self._indices: dict[int, list[np.ndarray]] = {}
        self._zeros = functools.lru_cache(16)(self._zeros_for)

    def fed(self, feeds: Mapping[str, Array]) -> Mapping[str, Array]:
        if not self.taps:
            return feeds
        return {**feeds, **self._zeros(tuple((name, array.shape) for name, array in feeds.items()))}

    def keeping(self, keep: Keep[T]) -> Keep[T]:
        """For a new step. It notes each shard's indices, and gives `keep` the model's own outputs."""
        count, self._indices = len(self._model.graph.outputs), {}

        def noted(shard: int, outputs: list[Array]) -> T:
            self._indices[shard] = [self._device.to_host(each).astype(INT64).ravel() for each in outputs[count:]]
            return keep(shard, outputs[:count])

        return noted if self.taps else keep

    def summed(self, of_taps: Sequence[Sequence[Array]], exchange: Exchange) -> dict[str, Sparse]:
        """From each shard's gradients. Terms are added in the shards' order, however many workers hold those."""
        if not self.taps:
            return {}
        own: list[Any] = [
            (node.inputs[1].name, indices, self._device.to_host(grad))
            for shard, grads in zip(sorted(self._indices), of_taps, strict=True)
            for node, indices, grad in zip(self.taps.values(), self._indices[shard], grads, strict=True)
        ]
        terms, sums = [term for of_worker in exchange.gather(own) for term in of_worker], {}
        for table in self._tables:
            shape, dtype = self._model.parameters[table]
            keys, values = zip(*((at, grad.reshape(-1, shape[1])) for name, at, grad in terms if name == table))
            rows, grads = np.concatenate(keys).clip(0, shape[0] - 1), np.concatenate(values, dtype=dtype)
            sums[table] = Sparse.of_terms(ROW_SPARSE, shape, rows, self._device.take(grads), self._device)
        return sums

    def _zeros_for(self, shapes: tuple[tuple[str, Shape], ...]) -> dict[str, Array]:
        graph = self._model.graph
        specs = infer_specs(
            graph, {name: shape for name, shape in shapes if name in graph.variables}, self._model.dtypes
        )
        return {tap: self._device.zeros(*specs[Entry(node)]) for tap, node in self.taps.items()}


def _tapped(graph: Graph, taps: Mapping[str, Node]) -> Graph:
    copies: dict[Node, Node] = {}
    tap_of = {node: tap for tap, node in taps.items()}

    def copied(entry: Entry) -> Entry:
        return Entry(copies.get(entry.node, entry.node), entry.output)

    for node in (node for node in graph.nodes if node.op):
        copy = Node(node.name, node.op, tuple(map(copied, node.inputs)), node.attributes)
        if node in tap_of:
            copy = Node(f"{node.name}_tap", ElementwiseAdd(), (Entry(copy), Entry(Node(tap_of[node]))))
        copies[node] = copy
    indices = (Entry(Node(f"{tap}_rows", BlockGrad(), (copied(node.inputs[0]),))) for tap, node in taps.items())
    return Graph([*map(copied, graph.outputs), *indices])
