"""Executor: a symbol bound to arrays."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from oarlock_engine.ir import legacy_shapes
from oarlock_engine.ir.arrays import FLOAT32, Shape, Spec
from oarlock_engine.ir.graph import Entry, Graph, Node
from oarlock_engine.ir.inference import complete_shapes, infer_dtypes, infer_shapes, infer_specs
from oarlock_engine.operators.shape.views import BlockGrad
from oarlock_mx._bound_graph import BoundArrays, BoundGraph
from oarlock_mx._context_groups import GroupedGraph, node_contexts
from oarlock_mx._placing import place_of
from oarlock_mx._shape_mode import is_np_shape
from oarlock_mx._storage import GraphStorage
from oarlock_mx.base import MXNetError
from oarlock_mx.context import Context
from oarlock_mx.ndarray import sparse
from oarlock_mx.ndarray.ndarray import NDArray

__all__ = ["Executor"]


class Executor:
    """Made by `Symbol.bind` and `Symbol.simple_bind`. Each forward refills the same `outputs`."""

    _has_run = False

    def __init__(
        self,
        graph: Graph,
        ctx: Context,
        args: Any,
        args_grad: Any,
        grad_req: Any,
        aux_states: Any,
        shared_exec: "Executor | None",
        group2ctx: Mapping[str, Context] | None = None,
    ) -> None:
        self._graph = graph
        self._ctx = ctx
        self._group2ctx = group2ctx
        self.arg_dict: dict[str, NDArray] = _by_name("args", graph.argument_names, args, required=True)
        if aux_states is None and isinstance(args, Mapping):
            # MXNet counts the states inside a loop's body as arguments.
            aux_states = args
        self.aux_dict: dict[str, NDArray] = _by_name("aux_states", graph.aux_names, aux_states, required=True)
        self.grad_dict: dict[str, Any] = _by_name("args_grad", graph.argument_names, args_grad, required=False)
        self._grad_req = tuple(
            (name, request)
            for name, request in _requests(graph, grad_req).items()
            if request != "null" and self.grad_dict[name] is not None
        )
        bound = self.arg_dict | self.aux_dict
        gradients = {name: self.grad_dict[name] for name, _ in self._grad_req}
        contexts = node_contexts(graph, ctx, group2ctx)
        for name, array in [*bound.items(), *gradients.items()]:
            if array.context._device is not (own := contexts[graph.variables[name]])._device:
                raise MXNetError(f"An array for {name!r} is on {array.context}, but the executor has it on {own}.")
            if (array.shape, array.dtype) != (bound[name].shape, bound[name].dtype):
                raise MXNetError(f"The gradient of {name!r} must have its shape {bound[name].shape} and its dtype.")
            array._is_bound = True

        dtypes = {name: array._stored.dtype for name, array in bound.items()}
        specs = _specs(graph, {name: array.shape for name, array in bound.items()}, dtypes)
        storage = GraphStorage(graph, {name: array.stype for name, array in bound.items()})
        self._is_sparse = bool(storage.forms) or any(each._is_sparse for each in (*bound.values(), *gradients.values()))
        self.outputs = [
            _zeros(specs[graph.canonical(entry)], contexts[entry.node], storage.of(entry)) for entry in graph.outputs
        ]
        self._variables = BoundArrays(bound, gradients, self._grad_req)
        self._monitor: Callable[[str, NDArray], Any] | None = None
        self._watched: Sequence[str] = ()
        self._bind(graph, shared_exec and shared_exec._bound)

    def _bind(self, graph: Graph, shared: Any) -> None:
        contexts = node_contexts(graph, self._ctx, self._group2ctx)
        self._bound: BoundGraph | GroupedGraph
        if len(used := set(contexts.values())) > 1 or graph.dynamic_nodes or self._is_sparse:
            self._bound = GroupedGraph(graph, contexts, self._variables)
        else:
            self._bound = BoundGraph(graph, used.pop(), self._variables, shared)

    @property
    def arg_arrays(self) -> list[NDArray]:
        return list(self.arg_dict.values())

    @property
    def grad_arrays(self) -> list[NDArray | None]:
        return list(self.grad_dict.values())

    @property
    def aux_arrays(self) -> list[NDArray]:
        return list(self.aux_dict.values())

    @property
    def output_dict(self) -> dict[str, NDArray]:
        return dict(zip(self._graph.output_names, self.outputs))

    def forward(self, is_train: bool = False, **inputs: Any) -> list[NDArray]:
        """Copy `inputs` into the arguments of those names, and compute the outputs."""
        for name, value in inputs.items():
            if name not in self.arg_dict:
                raise TypeError(f"The executor has no argument {name!r}. It has {', '.join(self.arg_dict)}.")
            if not isinstance(value, NDArray | np.ndarray):
                raise TypeError(f"{name!r} must be an NDArray or a NumPy array, not {type(value).__name__}.")
            if tuple(value.shape) != self.arg_dict[name].shape:
                raise ValueError(f"{name!r} was bound with shape {self.arg_dict[name].shape}, not {value.shape}.")
            self.arg_dict[name][:] = value
        inner = self._bound.forward(bool(is_train), self.outputs)
        self._has_run = True
        if self._monitor is not None:
            for name, result in zip(self._watched, inner):
                self._monitor(name, result)
        return self.outputs

    def backward(self, out_grads: Any = None, is_train: bool = True) -> None:
        """Compute gradients, in the mode of the last forward. Outputs that are losses need no `out_grads`."""
        if isinstance(out_grads, Mapping):
            out_grads = [out_grads.get(name) for name in self._graph.output_names]
        given = [] if out_grads is None else [out_grads] if isinstance(out_grads, NDArray) else out_grads
        if not all(gradient is None or isinstance(gradient, NDArray) for gradient in given):
            raise TypeError("out_grads must be NDArrays.")
        if not self._has_run and not any(
            node.op.backward_reads()[1:] != ((), ()) for node in self._graph.nodes if node.op
        ):
            # No gradient depends on a value, so MXNet needs no forward.
            self.forward(is_train)
        self._bound.backward(given)

    def set_monitor_callback(self, callback: Callable[[str, NDArray], Any], monitor_all: bool = False) -> None:
        """Call `callback(name, array)` after each forward, on every operator's outputs, and its inputs too if asked.

        They must then all be kept and none can be fused away, which costs memory and time.
        """
        if not callable(callback):
            raise TypeError(f"The monitor must be a function of a name and an array, not {type(callback).__name__}.")
        watched = list(_watched_entries(self._graph, monitor_all))
        blocked = (Entry(Node(name, BlockGrad(), (entry,))) for name, entry in watched)
        self._bind(Graph([*self._graph.outputs, *blocked]), self._bound)
        self._monitor, self._watched = callback, [name for name, _ in watched]

    def debug_str(self) -> str:
        """The kernel that runs each operator, and the working memory that they need."""
        lines, working_bytes, forward, backward = self._bound.summary()
        # Programs pick this line out by its words and its place, third from the end.
        totals = [
            f"Total {working_bytes // 2**20} MB allocated",
            f"Total {forward} forward and {backward} backward steps",
        ]
        return "\n".join([*lines, *totals, ""])

    def get_optimized_symbol(self) -> Any:
        """The symbol that was bound. Fusion changes only which kernels run, and `debug_str` lists those."""
        from oarlock_mx.symbol.symbol import Symbol

        return Symbol(self._graph)

    def reshape(self, partial_shaping: bool = False, allow_up_sizing: bool = False, **shapes: Any) -> "Executor":
        """An executor for other input shapes. Each array shares this one's memory, or is zeros if it outgrows that."""
        bound = self.arg_dict | self.aux_dict
        specs = _specs(
            self._graph,
            legacy_shapes.read_all(shapes, is_np_shape()),
            {name: array._stored.dtype for name, array in bound.items()},
        )

        def fitted(array: NDArray, spec: Spec) -> NDArray:
            if spec.size > array.size or array._is_sparse:
                return _zeros(spec, array.context, array.stype)
            return array.detach().reshape(-1)[: spec.size].reshape(spec.shape)

        def resized(name: str, array: NDArray | None) -> NDArray | None:
            spec = specs[Entry(self._graph.variables[name])]
            if array is None or array.shape == spec.shape:
                return array
            change = f"{name!r} would change from {array.shape} to {spec.shape}"
            if name not in shapes and not partial_shaping:
                raise MXNetError(f"{change}, and lose its values. Give its shape, or pass partial_shaping=True.")
            if spec.size > array.size and not allow_up_sizing:
                raise MXNetError(f"{change}, which takes more memory. Pass allow_up_sizing=True.")
            return fitted(array, spec)

        args, grads, aux = (
            {name: resized(name, array) for name, array in arrays.items()}
            for arrays in (self.arg_dict, self.grad_dict, self.aux_dict)
        )
        reshaped = Executor(self._graph, self._ctx, args, grads, dict(self._grad_req), aux, None, self._group2ctx)
        reshaped.outputs = [fitted(old, Spec.of(new._stored)) for old, new in zip(self.outputs, reshaped.outputs)]
        return reshaped

    def copy_params_from(
        self,
        arg_params: Mapping[str, NDArray],
        aux_params: Mapping[str, NDArray] | None = None,
        allow_extra_params: bool = False,
    ) -> None:
        for own, given in ((self.arg_dict, arg_params), (self.aux_dict, aux_params or {})):
            for name, array in given.items():
                if name not in own and not allow_extra_params:
                    raise ValueError(
                        f"The executor has no parameter {name!r}. Pass allow_extra_params=True to skip it."
                    )
                if name in own and own[name].shape != array.shape:
                    raise MXNetError(f"{name!r} has shape {own[name].shape}, but the array given has {array.shape}.")
                if name in own:
                    array.copyto(own[name])


def allocate(
    graph: Graph,
    ctx: Context,
    grad_req: Any,
    dtypes: Mapping[str, Any],
    shapes: Mapping[str, Any],
    shared_exec: Executor | None,
    shared_names: Collection[str] = (),
    group2ctx: Mapping[str, Context] | None = None,
    stypes: Mapping[str, str] | None = None,
) -> Executor:
    """The arguments that are `shared_names` are `shared_exec`'s own arrays, with their gradients, as are its states."""
    # MXNet lets a caller name inputs that the graph lacks, such as the label of a graph cut short.
    shapes, dtypes = ({name: given[name] for name in given if name in graph.variables} for given in (shapes, dtypes))
    specs = _specs(graph, legacy_shapes.read_all(shapes, is_np_shape()), dtypes)

    contexts, storage = node_contexts(graph, ctx, group2ctx), GraphStorage(graph, stypes or {})
    of_gradients = dict.fromkeys(storage.sparse_gradients() if storage.forms else (), "row_sparse")

    def arrays(names: Sequence[str], role: str) -> dict[str, NDArray]:
        found = {}
        for name in names:
            node, is_shared = graph.variables[name], name in shared_names or (shared_names and role == "aux_dict")
            spec, shared = specs[Entry(node)], getattr(shared_exec, role, {}).get(name) if is_shared else None
            if shared is not None and shared.shape != spec.shape:
                raise MXNetError(f"{name!r} is shared with shape {shared.shape}, but these inputs need {spec.shape}.")
            stype = of_gradients.get(name, "default") if role == "grad_dict" else storage.variables[name]
            found[name] = _zeros(spec, contexts[node], stype) if shared is None else shared
        return found

    trained = [name for name, request in _requests(graph, grad_req).items() if request != "null"]
    arguments, states = arrays(graph.argument_names, "arg_dict"), arrays(graph.aux_names, "aux_dict")
    return Executor(graph, ctx, arguments, arrays(trained, "grad_dict"), grad_req, states, shared_exec, group2ctx)


def _specs(graph: Graph, shapes: Mapping[str, Shape | None], dtypes: Mapping[str, Any]) -> dict[Entry, Spec]:
    """What only a forward can tell of an output's shape is taken for empty."""
    if not graph.dynamic_nodes:
        return infer_specs(graph, shapes, dtypes)
    found = infer_shapes(graph, shapes)
    variables = Graph(map(Entry, graph.variables.values()))
    complete_shapes(variables, {entry.name: found.get(entry) for entry in variables.outputs})
    return {
        entry: Spec(legacy_shapes.written(found.get(entry, (0,))), dtype)
        for entry, dtype in infer_dtypes(graph, dtypes, FLOAT32).items()
    }


def _zeros(spec: Spec, context: Context, stype: str) -> NDArray:
    if stype != "default":
        return sparse.zeros(stype, spec.shape, context, spec.dtype)
    return NDArray(place_of(context).zeros(*spec), context)


def _watched_entries(graph: Graph, with_inputs: bool) -> Iterator[tuple[str, Entry]]:
    for node in graph.nodes:
        if node.op is None:
            continue
        for input_name, entry in zip(node.op.monitored_input_names(), node.inputs if with_inputs else ()):
            if entry.node.op is None:
                yield entry.name, entry
            yield f"{node.name}_{input_name}", entry
        yield from ((entry.name, entry) for entry in node.visible_entries())


def _by_name(what: str, names: Sequence[str], arrays: Any, required: bool) -> dict[str, Any]:
    if arrays is not None and not isinstance(arrays, Mapping):
        if len(arrays) != len(names):
            raise ValueError(f"{what} has {len(arrays)} arrays, but the symbol has {len(names)}: {', '.join(names)}.")
        arrays = dict(zip(names, arrays))
    found = {name: (arrays or {}).get(name) for name in names}
    if required and (missing := [name for name, array in found.items() if array is None]):
        raise ValueError(f"{what} lacks {', '.join(missing)}.")
    for name, array in found.items():
        if array is not None and not isinstance(array, NDArray):
            raise TypeError(f"{what}[{name!r}] must be an NDArray, not {type(array).__name__}.")
    return found


def _requests(graph: Graph, grad_req: str | Sequence[str] | Mapping[str, str]) -> dict[str, str]:
    names = graph.argument_names
    if isinstance(grad_req, str):
        grad_req = [grad_req] * len(names)
    elif isinstance(grad_req, Mapping):
        grad_req = [grad_req.get(name, "null") for name in names]
    if len(grad_req) != len(names) or not set(grad_req) <= {"write", "add", "null"}:
        raise ValueError(f"grad_req must be 'write', 'add' or 'null', for each of the {len(names)} arguments.")
    return dict(zip(names, grad_req))
