"""`group2ctx`: an executor whose graph is cut into parts, each on the context of its `ctx_group`.

It also serves any graph that is cut for another reason: shapes that values decide, or sparse arrays.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from oarlock_engine.ir.graph import Entry, Graph, Node
from oarlock_engine.runtime.sparse import retained
from oarlock_mx import _tape
from oarlock_mx._bound_graph import BoundArrays, Summary
from oarlock_mx._graph_parts import graph_parts
from oarlock_mx.base import MXNetError
from oarlock_mx.context import Context
from oarlock_mx.ndarray._sparse_array import wrapped
from oarlock_mx.ndarray.ndarray import NDArray


def node_contexts(graph: Graph, default: Context, group2ctx: Mapping[str, Context] | None) -> dict[Node, Context]:
    """A node that is in no group goes with its first input that is, or else with the first node that reads it."""
    if not group2ctx:
        return dict.fromkeys(graph.nodes, default)
    if not all(isinstance(context, Context) for context in group2ctx.values()):
        raise TypeError(f"group2ctx must give a Context for the name of each group, not {group2ctx!r}.")
    found: dict[Node, Context] = {}
    for node in graph.nodes:
        if (group := node.attributes.get("__ctx_group__")) is not None:
            found[node] = group2ctx.get(group, default)
        elif placed := [found[entry.node] for entry in node.inputs if entry.node in found]:
            found[node] = placed[0]
    for node in reversed(graph.nodes):
        for entry in node.inputs if node in found else ():
            found.setdefault(entry.node, found[node])
    return {node: found.get(node if node.op else graph.variables[node.name], default) for node in graph.nodes}


class GroupedGraph:
    """The parts are steps of a tape, as are the copies between them. An output takes the shape that it is given."""

    def __init__(self, graph: Graph, contexts: Mapping[Node, Context], variables: BoundArrays) -> None:
        self._graph = graph
        self._variables = variables
        self._parts = graph_parts(graph, contexts)
        self._heads: list[NDArray] | None = None
        self.retained: dict[str, np.ndarray] = {}
        """The only rows of these row_sparse variables that the next forward sees."""

    def forward(self, is_train: bool, outputs: Sequence[NDArray]) -> list[NDArray]:
        values, gradients, requests = self._variables
        self._heads = None
        # New NDArrays, so that the program's own are not marked as variables.
        own = {
            name: array.detach() if array._is_sparse else NDArray(array._viewed(), array.context)
            for name, array in values.items()
        }
        for name, rows in self.retained.items():
            own[name] = wrapped(retained(own[name]._stored, rows, own[name]._device), own[name].context)
        self.retained = {}
        for name, request in requests:
            _tape.mark(own[name], gradients[name], request)
        known = {Entry(self._graph.variables[name]): array for name, array in own.items()}
        with _tape.modes(bool(requests), is_train):
            for context, compiled, inputs, results, _ in self._parts:
                given = {name: known[entry] for name, entry in inputs.items()}
                in_place = {
                    name: array
                    for name, array in given.items()
                    if name in own and (array.context == context or name in self._graph.aux_names)
                }
                fed = {name: array.as_in_context(context) for name, array in given.items() if name not in in_place}
                known.update(zip(results, compiled(fed, in_place, context)))
        heads = [known[self._graph.canonical(entry)] for entry in self._graph.outputs]
        with _tape.modes(records=False):
            for name in self._graph.aux_names:
                if own[name]._is_sparse:
                    own[name].copyto(values[name])
            for head, output in zip(heads, outputs):
                if head.shape == output.shape:
                    head.copyto(output)
                else:
                    output._data = output._device.array(head._stored)
        self._heads = heads[: len(outputs)]
        return [head.detach() for head in heads[len(outputs) :]]

    def backward(self, heads: Sequence[NDArray | None]) -> None:
        if self._heads is None:
            raise MXNetError("backward needs the values of a forward, and there are none. Call forward first.")
        pairs = []
        for entry, head, grad in zip(self._graph.outputs, self._heads, [*heads, *[None] * len(self._heads)]):
            if _tape.source_of(head) is None:
                continue
            op = entry.node.op
            if grad is None and op and any(op.differentiable_inputs()) and op.backward_reads().gradients:
                raise MXNetError(f"Output {entry.name!r} is not a loss, so backward needs its gradient in out_grads.")
            pairs.append((head, grad))
        _tape.backward([head for head, _ in pairs], [grad for _, grad in pairs], True, True)

    def summary(self) -> Summary:
        """Its parts are planned at their first run, so it knows no sizes."""
        lines = [f"{node}: on {part.place}" for part in self._parts for node in part.nodes]
        return Summary(lines, 0, len(self._parts), len(self._parts))
