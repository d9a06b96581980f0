"""A HybridBlock as a job's model: its symbol, its data by input name, and its weights."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from oarlock_engine.ir.operator import starts_gradients
from oarlock_jobs.spec.model import ModelSpecs
from oarlock_mx._storage import GraphStorage
from oarlock_mx.gluon._hybrid import HybridBlock, SymbolBlock
from oarlock_mx.gluon._parameter import Constant
from oarlock_mx.ndarray.ndarray import NDArray
from oarlock_mx.symbol.symbol import Group, Symbol, Variable, compose


class TracedBlock:
    def __init__(self, block: HybridBlock, train: Any) -> None:
        self._block = block
        self._arguments, self._required = _arguments_of(block)
        given = self.by_name(train)
        parts = given if isinstance(given, tuple) else [given]
        names = [name for part in parts if isinstance(part, Mapping) for name in part] or self._required
        if not set(self._required) <= set(names) <= set(self._arguments):
            raise ValueError(
                f"{type(block).__name__} takes {', '.join(self._arguments)}, but the data has {', '.join(names)}."
            )
        last = max(map(self._arguments.index, names))
        args = tuple(Variable(name) if name in names else None for name in self._arguments[: last + 1])
        self._trace = block._trace_as([name for name in self._arguments if name in names], args)
        self.symbol = self._with_loss(self._trace.symbol)
        sparse = [
            name
            for name, each in self._trace.parameters.items()
            if each._grad_stype != "default" and each.grad_req != "null"
        ]
        if odd := sparse and set(sparse) - GraphStorage(self.symbol._graph, {}).sparse_gradients():
            raise ValueError(
                f"{min(odd)!r} has a sparse gradient, which in a model job only Embedding(sparse_grad=True) can give "
                "it. Train it in a script, or give it a dense one."
            )

    def by_name(self, data: Any) -> Any:
        """Arrays that were given by position, under the names of the block's arguments."""
        if hasattr(data, "shape"):
            return {self._arguments[0]: data}
        if not isinstance(data, tuple | list) or len(data) != 2:
            return data
        inputs, labels = data
        if not isinstance(inputs, Mapping):
            inputs = {self._arguments[0]: inputs}
        if labels is not None and not isinstance(labels, Mapping):
            if not (free := [name for name in self._arguments if name not in inputs]):
                raise ValueError(
                    f"{type(self._block).__name__} has no argument for the labels. Submit a block whose "
                    "hybrid_forward(F, data, label) calls the network and returns its loss."
                )
            labels = {free[0]: labels}
        return inputs, labels

    def _with_loss(self, outputs: Symbol) -> Symbol:
        """As in `loss.backward()`, gradients start from the first output only."""
        first, *others = outputs
        op = first._graph.outputs[0].node.op
        if op is None or not starts_gradients(op) or op.backward_reads().gradients:
            first = compose("MakeLoss", [first], {"name": "loss"})
        blocked = [compose("BlockGrad", [output], {"name": f"output{at}"}) for at, output in enumerate(others, 1)]
        variables = {}
        for name, parameter in self._trace.parameters.items():
            variables[name] = parameter.var()()
            if parameter.grad_req == "null":
                variables[name]._set_attr(lr_mult="0")
        return Group([first, *blocked])(name=None, **variables)

    def weights(self, model: ModelSpecs) -> dict[str, NDArray]:
        """Those that are initialized. One that waits for its shape gets it from the job's data."""
        weights = {}
        for name, parameter in self._trace.parameters.items():
            parameter.shape = model.parameters[name].shape
            parameter._finish_deferred_init()
            if parameter._copies:
                weights[name] = parameter._reduce()
            elif isinstance(parameter, Constant):
                weights[name] = parameter.value
        return weights


def _arguments_of(block: HybridBlock) -> tuple[Sequence[str], Sequence[str]]:
    """The names of its inputs, and those of them that have no default."""
    if isinstance(block, SymbolBlock):
        return block._inputs, block._inputs
    inputs = [
        argument
        for argument in list(inspect.signature(block.hybrid_forward).parameters.values())[1:]
        if argument.kind is argument.POSITIONAL_OR_KEYWORD and argument.name not in block._reg_params
    ]
    if not inputs:
        raise ValueError(f"{type(block).__name__}.hybrid_forward must name its inputs, as in (self, F, data, label).")
    return [item.name for item in inputs], [item.name for item in inputs if item.default is item.empty]
