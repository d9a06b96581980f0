"""Showing a callback the arrays inside a hybridized block."""

from collections.abc import Callable, Mapping
from typing import Any

from oarlock_engine.ir.graph import Entry, Graph, Node
from oarlock_engine.operators.shape.views import BlockGrad
from oarlock_mx._compiled import CompiledGraph
from oarlock_mx._graph_parts import runnable
from oarlock_mx.context import Context
from oarlock_mx.ndarray.ndarray import NDArray


class HookedGraph(CompiledGraph):
    """After each forward it calls `callback(name, operator, array)`. Keeping every result undoes fusion."""

    def __init__(self, graph: Graph, callback: Callable[[str, str, NDArray], Any], inputs_too: bool) -> None:
        self._callback, self._own_outputs = callback, len(graph.outputs)
        self._shown: list[tuple[str, str, Entry]] = []
        for node in graph.nodes:
            if node.op is not None:
                operands = zip(node.op.monitored_input_names(), node.inputs if inputs_too else ())
                self._shown += [(f"{node.name}_{name}", node.op.name, entry) for name, entry in operands]
                self._shown += [(entry.name, node.op.name, entry) for entry in node.visible_entries()]
        blocked = (Entry(Node(name, BlockGrad(), (entry,))) for name, _, entry in self._shown)
        super().__init__(graph)
        self._with_shown = runnable(Graph([*graph.outputs, *blocked]))

    def __call__(self, inputs: Mapping[str, NDArray], weights: Mapping[str, NDArray], ctx: Context) -> list[NDArray]:
        results = self._with_shown(inputs, weights, ctx)
        for (name, operator, _), array in zip(self._shown, results[self._own_outputs :]):
            self._callback(name, operator, array.detach())
        return results[: self._own_outputs]
