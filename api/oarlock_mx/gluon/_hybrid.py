"""HybridBlock, whose one definition runs on arrays or builds a symbol, and SymbolBlock, which is made from one."""

import itertools
import os
import threading
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

from cachetools import LRUCache

from oarlock_engine.ir import legacy_shapes
from oarlock_engine.ir.arrays import FLOAT32, DType, Shape, as_dtype, widened
from oarlock_engine.ir.attributes import parse_attribute
from oarlock_engine.ir.graph import Entry, Graph, Node, blaming
from oarlock_engine.ir.inference import infer_dtypes, infer_shapes
from oarlock_engine.operators.control_flow import ControlFlow
from oarlock_engine.support.errors import refusal
from oarlock_mx import _precision, ndarray, symbol
from oarlock_mx._compiled import CompiledGraph
from oarlock_mx._graph_parts import runnable
from oarlock_mx._nested import format_of, leaves, nest, structure_from, structure_of
from oarlock_mx.base import MXNetError, RefusedTypeError
from oarlock_mx.context import Context
from oarlock_mx.gluon._block import Block
from oarlock_mx.gluon._op_hooks import HookedGraph
from oarlock_mx.gluon._parameter import Contexts, Parameter
from oarlock_mx.gluon._parameter_dict import ParameterDict, Path, read_named
from oarlock_mx.ndarray.ndarray import NDArray
from oarlock_mx.numpy._array import ndarray as NumpyArray
from oarlock_mx.symbol._indexing import standing_for_arrays
from oarlock_mx.symbol.symbol import Group, Symbol, Variable

_HINTS = ("static_alloc", "static_shape", "inline_limit", "forward_bulk_size", "backward_bulk_size", "clear")
_MIXED_GRAPHS_KEPT = 4
_mixing = threading.Lock()


def _require_traceable(value: Any) -> None:
    if value is not None and not isinstance(value, NDArray | Symbol):
        raise RefusedTypeError(
            f"A traced block takes and gives arrays, None and lists of them, not {type(value).__name__}."
        )


class BlockTrace(NamedTuple):
    inputs: Sequence[str]
    symbol: Symbol
    structure: Any
    """Of the outputs."""
    numpy_outputs: Sequence[int]
    """The positions of those that are `mx.np`'s."""
    parameters: dict[str, Parameter]
    compiled: CompiledGraph
    mixed: LRUCache[Any, CompiledGraph]
    """With the casts of mixed precision, which depend on the variables' dtypes."""

    def compiled_for(self, variables: Mapping[str, NDArray], ctx: Context) -> CompiledGraph:
        if (policy := _precision.policy_on(ctx)) is None:
            return self.compiled
        dtypes = {name: array._stored.dtype for name, array in variables.items()}
        scale = _precision.loss_scale() if self.compiled.has_loss else 1
        with _mixing:
            if (key := (policy, scale, *dtypes.items())) not in self.mixed:
                self.mixed[key] = runnable(policy.applied_to(self.symbol._graph, dtypes, scale))
            return self.mixed[key]

    def used(self, arrays: Sequence[NDArray]) -> dict[str, NDArray]:
        return {name: array for name, array in zip(self.inputs, arrays) if name in self.symbol._graph.variables}


class HybridBlock(Block):
    """Subclasses define `hybrid_forward(F, x, ...)`, which gets the block's own parameters by keyword.

    `F` is `mx.nd`; or, after `hybridize`, `mx.sym` for one call, whose graph is then planned and run as a whole.
    """

    _op_hook: tuple[Any, bool] | None = None

    def __init__(self, prefix: str | None = None, params: ParameterDict | None = None) -> None:
        super().__init__(prefix, params)
        self._active = False
        self._traces: dict[Any, BlockTrace] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_traces": {}}

    @property
    def _in_format(self) -> Any:
        return format_of(next(reversed(self._traces))[0]) if self._traces else None

    @_in_format.setter
    def _in_format(self, form: Any) -> None:
        """Each nesting of the inputs gets a trace of its own, so there is nothing to set."""

    @property
    def _out_format(self) -> Any:
        return format_of(next(reversed(self._traces.values())).structure) if self._traces else None

    @_out_format.setter
    def _out_format(self, form: Any) -> None:
        """GluonTS restores the nesting of an imported SymbolBlock's outputs with it."""
        self._output_structure = structure_from(form)
        self._changed()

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

    def register_op_hook(self, callback: Any, monitor_all: bool = False) -> None:
        self._op_hook = callback, monitor_all
        self._changed()
        super().register_op_hook(callback, monitor_all)

    def optimize_for(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise MXNetError(refusal("HybridBlock.optimize_for"))

    def hybrid_forward(self, F: Any, x: Any, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define hybrid_forward.")

    def forward(self, *args: Any) -> Any:
        arrays = [leaf for leaf in leaves(args) if isinstance(leaf, NDArray | Symbol)]
        if len({isinstance(leaf, Symbol) for leaf in arrays}) != 1:
            found = ", ".join(type(leaf).__name__ for leaf in leaves(args)) or "nothing"
            raise RefusedTypeError(f"{self.name!r} takes either NDArrays or Symbols, but got {found}.")
        if isinstance(arrays[0], Symbol):
            return self._symbolic(*args)
        ctx = arrays[0].context
        with ctx:
            return self._run_traced(args, ctx) if self._active else self._run_eagerly(args, ctx)

    def _symbolic(self, *args: Any) -> Any:
        variables = {key: parameter.var() for key, parameter in self._reg_params.items()}
        with self.name_scope(), standing_for_arrays():
            return self.hybrid_forward(symbol, *args, **variables)

    def _run_eagerly(self, args: Sequence[Any], ctx: Context) -> Any:
        self._finish_deferred(list(self._reg_params.values()), args)
        return self.hybrid_forward(ndarray, *args, **{key: value.data(ctx) for key, value in self._reg_params.items()})

    def _run_traced(self, args: Sequence[Any], ctx: Context) -> Any:
        trace, arrays = self._trace(args), leaves(args)
        for array in arrays:
            if array.context._device is not ctx._device:
                raise MXNetError(f"The inputs of {self.name!r} are on {ctx} and {array.context}. Move one.")
        self._finish_deferred(list(trace.parameters.values()), args)
        inputs = trace.used(arrays)
        weights: dict[str, NDArray] = {}
        for name, parameter in trace.parameters.items():
            array = parameter.data(ctx)
            # Weight dropout gives a new array at each call. Binding that would take a new executor, so it is fed.
            is_stored = type(parameter).data is Parameter.data or array is parameter._copy_on(ctx)
            (weights if is_stored else inputs)[name] = array
        outputs = trace.compiled_for(inputs | weights, ctx)(inputs, weights, ctx)
        for position in trace.numpy_outputs:
            # Nothing else holds it yet, and a view would lose its layout.
            outputs[position].__class__ = NumpyArray
        return nest(trace.structure, iter(outputs))

    def _finish_deferred(self, parameters: Sequence[Parameter], args: Sequence[Any]) -> None:
        if any(parameter._pending for parameter in parameters):
            self.infer_shape(*args)
            for parameter in parameters:
                parameter._finish_deferred_init()

    def _input_names(self, count: int) -> Sequence[str]:
        return ["data"] if count == 1 else [f"data{index}" for index in range(count)]

    def _trace(self, args: Sequence[Any]) -> BlockTrace:
        structure = structure_of(args, _require_traceable)
        are_numpy = [leaf._is_numpy for leaf in leaves(args)]
        if (key := (structure, *are_numpy)) not in self._traces:
            names = self._input_names(len(are_numpy))
            variables = (
                each.as_np_ndarray() if is_numpy else each for each, is_numpy in zip(map(Variable, names), are_numpy)
            )
            self._traces[key] = self._trace_as(names, nest(structure, variables))
        return self._traces[key]

    def _trace_as(self, names: Sequence[str], variables: Sequence[Any]) -> BlockTrace:
        outputs = self._symbolic(*variables)
        nesting, whole = structure_of(outputs, _require_traceable), Group(leaves(outputs))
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
        parameters = {name: known[name] for name in needed}
        compiled = HookedGraph(whole._graph, *self._op_hook) if self._op_hook else runnable(whole._graph)
        numpy_outputs = [position for position, output in enumerate(leaves(outputs)) if output._is_numpy]
        return BlockTrace(names, whole, nesting, numpy_outputs, parameters, compiled, LRUCache(_MIXED_GRAPHS_KEPT))

    def infer_shape(self, *args: Any) -> None:
        """Complete the parameters' shapes from these inputs'."""
        trace = self._trace(args)
        graph = trace.symbol._graph
        shapes = infer_shapes(graph, {name: array.shape for name, array in trace.used(leaves(args)).items()})
        for name, parameter in trace.parameters.items():
            found = shapes.get(Entry(graph.variables[name]))
            parameter.shape = None if found is None else legacy_shapes.written(found)

    def infer_type(self, *args: Any) -> None:
        """Give the parameters the dtypes that go with these inputs'."""
        trace = self._trace(args)
        bare = trace.symbol(name=None, **{name: Variable(name) for name in trace.parameters})._graph
        given = {name: array._stored.dtype for name, array in trace.used(leaves(args)).items()}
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
        # Multipliers and dtypes may have been set since the trace. Shapes stay as open as they were then.
        exported = trace.symbol()
        for node in exported._graph.nodes:
            if node.op is None and node.name in trace.parameters:
                current = trace.parameters[node.name].var()._graph.outputs[0].node.attributes
                node.attributes |= {key: value for key, value in current.items() if key != "__shape__"}
        if _precision.started and not remove_amp_cast:
            exported = Symbol(_precision.started.applied_to(exported._graph, {}))
        exported.save(f"{os.fspath(path)}-symbol.json", remove_amp_cast=False)
        ndarray.save(f"{os.fspath(path)}-{epoch:04d}.params", arrays)


class SymbolBlock(HybridBlock):
    """A block that computes `outputs` from the variables `inputs`. Their other variables are its parameters."""

    _name = ""

    def __init__(self, outputs: Any, inputs: Any, params: ParameterDict | None = None) -> None:
        super().__init__()
        self._name = super().name
        self._prefix, self._params, self._active = "", ParameterDict("", params), True
        if isinstance(outputs, list | tuple) and len(outputs) == 1:
            (outputs,) = outputs
        self._output_structure, self._outputs = structure_of(outputs, _require_traceable), Group(leaves(outputs))
        given = Group(leaves(inputs))
        if any(entry.node.op for entry in given._graph.outputs):
            raise ValueError(f"The inputs of a SymbolBlock must be variables, but they are {given.list_outputs()}.")
        self._inputs = given.list_outputs()
        graph = self._outputs._graph
        declared = {
            entry.name: dtype
            for entry, dtype in infer_dtypes(given._graph, {}).items()
            if entry.name in graph.variables
        }
        try:
            dtypes = infer_dtypes(graph, declared, FLOAT32)
        except MXNetError:
            # Its inputs are not float32, and only a call will say what they are.
            dtypes = infer_dtypes(graph, declared)
        names = [name for name in [*graph.argument_names, *graph.aux_names] if name not in self._inputs]
        for key, name in _without_common_start(names).items():
            node = graph.variables[name]
            self._reg_params[key] = self._params._existing(name) or self._params.get(
                name,
                grad_req="null" if name in graph.aux_names else "write",
                dtype=dtypes.get(Entry(node), FLOAT32).type,
                allow_deferred_init=True,
                **_declared_settings(node),
            )

    @property
    def name(self) -> str:
        return self._name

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

    def cast(self, dtype: Any) -> None:
        """What an operator keeps in float32 beside half-precision data, as BatchNorm does, stays in float32."""
        wide = _widened_inputs(self._outputs._graph, self.params, as_dtype(dtype))
        for name, parameter in self.params.items():
            parameter.cast(FLOAT32.type if name in wide else dtype)
        self._changed()

    def _plain_paths(self, path: str, saved: Collection[str]) -> dict[str, Parameter]:
        """Those files have the variables' whole names, whose start differs from one instance to the next.

        Inside a net, the path shows which arrays are meant for it. By itself it has only the names to go by.
        """
        theirs = _without_common_start([name for name in saved if name.startswith(path)])
        if path and theirs.keys() == self._reg_params.keys():
            return {theirs[key]: parameter for key, parameter in self._reg_params.items()}
        return {path + parameter.name: parameter for parameter in self._reg_params.values()}

    def _input_names(self, count: int) -> Sequence[str]:
        if count != len(self._inputs):
            raise TypeError(f"This SymbolBlock takes the inputs {', '.join(self._inputs)}, but got {count}.")
        return self._inputs

    def _symbolic(self, *args: Any) -> Any:
        given = leaves(args)
        replacements = dict(zip(self._input_names(len(given)), given))
        replacements |= {parameter.name: parameter.var() for parameter in self._reg_params.values()}
        used = self._outputs._graph.variables
        outputs = self._outputs(**{name: value for name, value in replacements.items() if name in used})
        return nest(self._output_structure, iter(outputs.as_np_ndarray() if given and given[0]._is_numpy else outputs))


def _without_common_start(names: Sequence[str]) -> dict[str, str]:
    """The names, by what MXNet's files call them. It cuts by letters, so "fc1_bias" and "fc2_bias" lose "fc"."""
    start = len(os.path.commonprefix(names))  # noqa: RUF071
    return {name[start:]: name for name in names}


def _declared_settings(variable: Node) -> dict[str, Any]:
    """A Parameter's arguments, from the attributes of its variable."""
    # GluonCV gives an Initializer itself as the attribute, of which only its repr is left. MXNet never reads it.
    init = variable.attributes.get("__init__")
    settings: dict[str, Any] = {"init": None if init and init.startswith("<") else init}
    for key, kind in (("shape", Shape), ("lr_mult", float), ("wd_mult", float)):
        if (text := variable.attributes.get(f"__{key}__")) is not None:
            with blaming(variable):
                settings[key] = parse_attribute(key, kind, text)
    return settings | {"shape": settings.get("shape") or None}


def _widened_inputs(graph: Graph, parameters: Collection[str], dtype: DType) -> set[str]:
    """The parameters that their operators take in float32 when the data is of `dtype`."""
    found = set()
    for node in graph.nodes if widened(dtype) != dtype else ():
        names = [entry.name if entry.node.op is None and entry.name in parameters else None for entry in node.inputs]
        if isinstance(node.op, ControlFlow):
            for body in node.subgraphs:
                found |= _widened_inputs(body, parameters, dtype)
        elif node.op and any(names) and not node.op.runs_user_code:
            expected = node.op.expected_dtypes([dtype] * len(names))
            found |= {name for name, own in zip(names, expected) if name and own is not None and own == FLOAT32}
    return found
