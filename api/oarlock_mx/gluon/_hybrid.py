"""HybridBlock, whose one definition runs on arrays or builds a symbol, and SymbolBlock, which is made from one."""

import itertools
import os
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, NoReturn

from oarlock_engine.arrays import FLOAT32
from oarlock_engine.graph import Entry
from oarlock_engine.inference import infer_dtypes, infer_shapes
from oarlock_mx import ndarray, symbol
from oarlock_mx._unsupported import refusal
from oarlock_mx.base import MXNetError
from oarlock_mx.context import Context
from oarlock_mx.gluon._block import Block
from oarlock_mx.gluon._compiled import CompiledGraph
from oarlock_mx.gluon._parameter import Contexts, Parameter
from oarlock_mx.gluon._parameter_dict import ParameterDict, Path, read_named
from oarlock_mx.ndarray.ndarray import NDArray
from oarlock_mx.symbol.symbol import Group, Symbol, Variable

_HINTS = ("static_alloc", "static_shape", "inline_limit", "forward_bulk_size", "backward_bulk_size", "clear")
_LEAF = "array"


def _leaves(nested: Any) -> Iterator[Any]:
    if isinstance(nested, list | tuple):
        for item in nested:
            yield from _leaves(item)
    elif nested is not None:
        yield nested


def _structure(nested: Any) -> Any:
    """How arrays or symbols are nested. A symbol with several outputs stands for a list of arrays."""
    if isinstance(nested, list | tuple) or (isinstance(nested, Symbol) and len(nested) > 1):
        return (tuple if isinstance(nested, tuple) else list, *map(_structure, nested))
    if nested is not None and not isinstance(nested, NDArray | Symbol):
        raise TypeError(f"A traced block takes and gives arrays, None and lists of them, not {type(nested).__name__}.")
    return None if nested is None else _LEAF


def _nest(structure: Any, leaves: Iterator[Any]) -> Any:
    if isinstance(structure, tuple):
        return structure[0]([_nest(item, leaves) for item in structure[1:]])
    return None if structure is None else next(leaves)


class Trace(NamedTuple):
    inputs: Sequence[str]
    symbol: Symbol
    structure: Any
    """Of the outputs."""
    parameters: dict[str, Parameter]
    compiled: CompiledGraph

    def used(self, arrays: Sequence[NDArray]) -> dict[str, NDArray]:
        return {name: array for name, array in zip(self.inputs, arrays) if name in self.symbol._graph.variables}


class HybridBlock(Block):
    """Subclasses define `hybrid_forward(F, x, ...)`, which gets the block's own parameters by keyword.

    `F` is `mx.nd`; or, after `hybridize`, `mx.sym` for one call, whose graph is then planned and run as a whole.
    """

    def __init__(self, prefix: str | None = None, params: ParameterDict | None = None) -> None:
        super().__init__(prefix, params)
        self._active = False
        self._traces: dict[Any, Trace] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_traces": {}}

    def _changed(self) -> None:
        self._traces = {}

    def register_child(self, block: Block, name: str | None = None) -> None:
        if isinstance(block, Block) and not isinstance(block, HybridBlock):
            raise ValueError(
                f"The children of a HybridBlock must be HybridBlocks, and {type(block).__name__} is not one. "
                "For a Sequential, use HybridSequential."
            )
        super().register_child(block, name)

    def hybridize(self, active: bool = True, **kwargs: Any) -> None:
        """MXNet's options for memory and bulking are hints here: memory is always planned."""
        for option, value in kwargs.items():
            if option not in _HINTS and value is not None:
                raise MXNetError(refusal(f"hybridize({option}=...)"))
        self._active = active
        self._changed()
        super().hybridize(active, **kwargs)

    def optimize_for(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise MXNetError(refusal("HybridBlock.optimize_for"))

    def hybrid_forward(self, F: Any, x: Any, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define hybrid_forward.")

    def forward(self, *args: Any) -> Any:
        arrays = [leaf for leaf in _leaves(args) if isinstance(leaf, NDArray | Symbol)]
        if len({isinstance(leaf, Symbol) for leaf in arrays}) != 1:
            found = ", ".join(type(leaf).__name__ for leaf in _leaves(args)) or "nothing"
            raise TypeError(f"{self.name!r} takes either NDArrays or Symbols, but got {found}.")
        if isinstance(arrays[0], Symbol):
            return self._symbolic(*args)
        ctx = arrays[0].context
        with ctx:
            return self._run_traced(args, ctx) if self._active else self._run_eagerly(args, ctx)

    def _symbolic(self, *args: Any) -> Any:
        variables = {key: parameter.var() for key, parameter in self._reg_params.items()}
        with self.name_scope():
            return self.hybrid_forward(symbol, *args, **variables)

    def _run_eagerly(self, args: Sequence[Any], ctx: Context) -> Any:
        self._finish_deferred(list(self._reg_params.values()), args)
        return self.hybrid_forward(ndarray, *args, **{key: value.data(ctx) for key, value in self._reg_params.items()})

    def _run_traced(self, args: Sequence[Any], ctx: Context) -> Any:
        trace, arrays = self._trace(args), list(_leaves(args))
        for array in arrays:
            if array._device is not ctx._device:
                raise MXNetError(f"The inputs of {self.name!r} are on {ctx} and {array.context}. Move one.")
        self._finish_deferred(list(trace.parameters.values()), args)
        weights = {name: parameter.data(ctx) for name, parameter in trace.parameters.items()}
        return _nest(trace.structure, iter(trace.compiled(trace.used(arrays), weights, ctx)))

    def _finish_deferred(self, parameters: Sequence[Parameter], args: Sequence[Any]) -> None:
        if any(parameter._pending for parameter in parameters):
            self.infer_shape(*args)
            for parameter in parameters:
                parameter._finish_deferred_init()

    def _input_names(self, count: int) -> Sequence[str]:
        return ["data"] if count == 1 else [f"data{index}" for index in range(count)]

    def _trace(self, args: Sequence[Any]) -> Trace:
        structure = _structure(args)
        if structure not in self._traces:
            names = self._input_names(len(list(_leaves(args))))
            self._traces[structure] = self._trace_as(names, _nest(structure, map(Variable, names)))
        return self._traces[structure]

    def _trace_as(self, names: Sequence[str], variables: Sequence[Any]) -> Trace:
        outputs = self._symbolic(*variables)
        nesting, whole = _structure(outputs), Group(list(_leaves(outputs)))
        known = {
            parameter.name: parameter
            for _, block in self._blocks()
            for parameter in itertools.chain(block.params.values(), block._reg_params.values())
        }
        # Collecting refuses two parameters of one name, which the graph would take for one.
        self.collect_params()
        needed = [name for name in whole.list_inputs() if name not in names]
        if unknown := [name for name in needed if name not in known]:
            raise MXNetError(
                f"{self.name!r} uses {', '.join(unknown)}, which is neither an input nor a parameter of it. "
                "A layer that is kept in a list or a dict needs register_child."
            )
        return Trace(names, whole, nesting, {name: known[name] for name in needed}, CompiledGraph(whole._graph))

    def infer_shape(self, *args: Any) -> None:
        """Complete the parameters' shapes from these inputs'."""
        trace = self._trace(args)
        graph = trace.symbol._graph
        shapes = infer_shapes(graph, {name: array.shape for name, array in trace.used(list(_leaves(args))).items()})
        for name, parameter in trace.parameters.items():
            parameter.shape = shapes.get(Entry(graph.variables[name]))

    def infer_type(self, *args: Any) -> None:
        """Give the parameters the dtypes that go with these inputs'."""
        trace = self._trace(args)
        bare = trace.symbol(name=None, **{name: Variable(name) for name in trace.parameters})._graph
        given = {name: array._data.dtype for name, array in trace.used(list(_leaves(args))).items()}
        dtypes = infer_dtypes(bare, given, FLOAT32)
        for name, parameter in trace.parameters.items():
            parameter.cast(dtypes[Entry(bare.variables[name])].type)
        self._changed()

    def export(self, path: Path, epoch: int = 0, remove_amp_cast: bool = True) -> None:
        """Write `path-symbol.json` and `path-0000.params`. The inputs are "data", or "data0", "data1" and so on."""
        if not self._traces:
            raise RuntimeError(f"Call hybridize() and pass a batch through {self.name!r} before exporting it.")
        trace = next(reversed(self._traces.values()))
        states = trace.symbol.list_auxiliary_states()
        arrays = {
            f"{'aux' if name in states else 'arg'}:{name}": parameter._reduce()
            for name, parameter in trace.parameters.items()
        }
        trace.symbol.save(f"{os.fspath(path)}-symbol.json")
        ndarray.save(f"{os.fspath(path)}-{epoch:04d}.params", arrays)


class SymbolBlock(HybridBlock):
    """A block that computes `outputs` from the variables `inputs`. Their other variables are its parameters."""

    def __init__(self, outputs: Any, inputs: Any, params: ParameterDict | None = None) -> None:
        super().__init__()
        self._prefix, self._params, self._active = "", ParameterDict("", params), True
        if isinstance(outputs, list | tuple) and len(outputs) == 1:
            (outputs,) = outputs
        self._output_structure, self._outputs = _structure(outputs), Group(list(_leaves(outputs)))
        given = Group(list(_leaves(inputs)))
        if any(entry.node.op for entry in given._graph.outputs):
            raise ValueError(f"The inputs of a SymbolBlock must be variables, but they are {given.list_outputs()}.")
        self._inputs = given.list_outputs()
        graph = self._outputs._graph
        declared = {
            entry.name: dtype
            for entry, dtype in infer_dtypes(given._graph, {}).items()
            if entry.name in graph.variables
        }
        dtypes = infer_dtypes(graph, declared, FLOAT32)
        for name in [*graph.argument_names, *graph.aux_names]:
            if name not in self._inputs:
                node = graph.variables[name]
                self._reg_params[name] = self._params._existing(name) or self._params.get(
                    name,
                    grad_req="null" if name in graph.aux_names else "write",
                    dtype=dtypes[Entry(node)].type,
                    init=node.attributes.get("__init__"),
                    allow_deferred_init=True,
                )

    @staticmethod
    def imports(
        symbol_file: Path,
        input_names: str | Sequence[str],
        param_file: Path | None = None,
        ctx: Contexts = None,
        allow_missing: bool = False,
        ignore_extra: bool = False,
    ) -> "SymbolBlock":
        """From what `HybridBlock.export` or `Module.save_checkpoint` wrote."""
        outputs, names = symbol.load(symbol_file), [input_names] if isinstance(input_names, str) else input_names
        if unknown := [name for name in names if name not in outputs.list_inputs()]:
            raise ValueError(f"{symbol_file} has no input {unknown[0]!r}. It has {', '.join(outputs.list_inputs())}.")
        block = SymbolBlock(outputs, [Variable(name) for name in names])
        if param_file is not None:
            block.params.load_dict(
                read_named(param_file), ctx, allow_missing, ignore_extra, "", param_file, True, "saved"
            )
        return block

    def hybridize(self, active: bool = True, **kwargs: Any) -> None:
        """It always runs as a graph."""
        super().hybridize(True, **kwargs)

    def reset_ctx(self, ctx: Contexts) -> None:
        self.params.reset_ctx(ctx)

    def _input_names(self, count: int) -> Sequence[str]:
        if count != len(self._inputs):
            raise TypeError(f"This SymbolBlock takes the inputs {', '.join(self._inputs)}, but got {count}.")
        return self._inputs

    def _symbolic(self, *args: Any) -> Any:
        given = list(_leaves(args))
        replacements = dict(zip(self._input_names(len(given)), given))
        replacements |= {name: parameter.var() for name, parameter in self._reg_params.items()}
        used = self._outputs._graph.variables
        outputs = self._outputs(**{name: value for name, value in replacements.items() if name in used})
        return _nest(self._output_structure, iter(outputs))
