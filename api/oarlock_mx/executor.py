"""Executor: a symbol bound to arrays."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from oarlock_engine.compiler.plan import Plan
from oarlock_engine.compiler.planner import Planner, Request
from oarlock_engine.ir import legacy_shapes
from oarlock_engine.ir.arrays import Spec
from oarlock_engine.ir.graph import Entry, Graph, Node
from oarlock_engine.ir.inference import infer_specs
from oarlock_engine.operators.shape.views import BlockGrad
from oarlock_engine.runtime import executor as engine
from oarlock_engine.runtime.program import Arena
from oarlock_engine.support.errors import refusal
from oarlock_mx.base import MXNetError
from oarlock_mx.context import Context
from oarlock_mx.ndarray.ndarray import NDArray

__all__ = ["Executor"]


class Executor:
    """Made by `Symbol.bind` and `Symbol.simple_bind`. Each forward refills the same `outputs`."""

    def __init__(
        self,
        graph: Graph,
        ctx: Context,
        args: Any,
        args_grad: Any,
        grad_req: Any,
        aux_states: Any,
        shared_exec: "Executor | None",
    ) -> None:
        self._graph = graph
        self._ctx = ctx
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
        for name, array in [*bound.items(), *gradients.items()]:
            if array._device is not ctx._device:
                raise MXNetError(f"An array for {name!r} is on {array.context}, but the executor is on {ctx}.")
            if (array.shape, array.dtype) != (bound[name].shape, bound[name].dtype):
                raise MXNetError(f"The gradient of {name!r} must have its shape {bound[name].shape} and its dtype.")

        dtypes = {name: array._data.dtype for name, array in bound.items()}
        specs = infer_specs(graph, {name: array.shape for name, array in bound.items()}, dtypes)
        self.outputs = [NDArray(ctx._device.zeros(*specs[graph.canonical(entry)]), ctx) for entry in graph.outputs]
        shares = shared_exec is not None and shared_exec._ctx._device is ctx._device
        self._arena: Arena = shared_exec._arena if shared_exec and shares else Arena(ctx._device)
        self._arrays = {name: array._data for name, array in bound.items()}
        self._gradients = {name: array._data for name, array in gradients.items()}
        self._monitor: Callable[[str, NDArray], Any] | None = None
        self._watched: Sequence[str] = ()
        self._bind(graph)

    def _bind(self, graph: Graph) -> None:
        self._planner = Planner(graph, self._ctx._device, {name: array.dtype for name, array in self._arrays.items()})
        self._executor = engine.GraphExecutor(
            self._planner, self._arrays, self._gradients, self._arena, repeatable_backward=True
        )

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
        device, results = self._ctx._device, self._executor.forward({}, bool(is_train), self._grad_req)
        for output, result in zip(self.outputs, results):
            device.copy(output._data, result)
        if self._monitor is not None:
            for name, result in zip(self._watched, results[len(self.outputs) :]):
                self._monitor(name, NDArray(device.array(result), self._ctx))
        return self.outputs

    def backward(self, out_grads: Any = None, is_train: bool = True) -> None:
        """Compute gradients, in the mode of the last forward. Outputs that are losses need no `out_grads`."""
        if isinstance(out_grads, Mapping):
            out_grads = [out_grads.get(name) for name in self._graph.output_names]
        given = [] if out_grads is None else [out_grads] if isinstance(out_grads, NDArray) else out_grads
        if not all(gradient is None or isinstance(gradient, NDArray) for gradient in given):
            raise TypeError("out_grads must be NDArrays.")
        self._executor.backward([None if gradient is None else gradient._data for gradient in given])

    def set_monitor_callback(self, callback: Callable[[str, NDArray], Any], monitor_all: bool = False) -> None:
        """Call `callback(name, array)` after each forward, on every operator's outputs, and its inputs too if asked.

        They must then all be kept and none can be fused away, which costs memory and time.
        """
        if not callable(callback):
            raise TypeError(f"The monitor must be a function of a name and an array, not {type(callback).__name__}.")
        watched = list(_watched_entries(self._graph, monitor_all))
        blocked = (Entry(Node(name, BlockGrad(), (entry,))) for name, entry in watched)
        self._bind(Graph([*self._graph.outputs, *blocked]))
        self._monitor, self._watched = callback, [name for name, _ in watched]

    def debug_str(self) -> str:
        """The kernel that runs each operator, and the working memory that they need."""
        plan = self._plan()
        lines = [f"{task.label}: {kernel} kernel, gives {task.outputs[0].spec.shape}" for task, kernel in plan.kernels]
        # Programs pick this line out by its words and its place, third from the end.
        lines += [f"Total {plan.arena_bytes // 2**20} MB allocated"]
        lines += [f"Total {len(plan.forward)} forward and {len(plan.backward)} backward steps", ""]
        return "\n".join(lines)

    def _plan(self) -> Plan:
        bound = tuple((name, Spec.of(array)) for name, array in self._arrays.items())
        aligned = all(map(self._ctx._device.is_aligned, [*self._arrays.values(), *self._gradients.values()]))
        return self._planner.plan(Request(bound, (), self._grad_req, bool(self._grad_req), True, aligned))

    def get_optimized_symbol(self) -> Any:
        raise NotImplementedError(refusal("Executor.get_optimized_symbol"))

    def reshape(self, partial_shaping: bool = False, allow_up_sizing: bool = False, **shapes: Any) -> "Executor":
        """An executor for other input shapes. Each array shares this one's memory, or is zeros if it outgrows that."""
        bound = self.arg_dict | self.aux_dict
        specs = infer_specs(
            self._graph, legacy_shapes.read_all(shapes), {name: array._data.dtype for name, array in bound.items()}
        )

        def fitted(array: NDArray, spec: Spec) -> NDArray:
            if spec.size > array.size:
                return NDArray(self._ctx._device.zeros(*spec), self._ctx)
            return NDArray(array._data.reshape(-1)[: spec.size].reshape(spec.shape), self._ctx)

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
        reshaped = Executor(self._graph, self._ctx, args, grads, dict(self._grad_req), aux, None)
        reshaped.outputs = [fitted(old, Spec.of(new._data)) for old, new in zip(self.outputs, reshaped.outputs)]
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
) -> Executor:
    # MXNet lets a caller name inputs that the graph lacks, such as the label of a graph cut short.
    shapes, dtypes = ({name: given[name] for name in given if name in graph.variables} for given in (shapes, dtypes))
    specs = infer_specs(graph, legacy_shapes.read_all(shapes), dtypes)

    def zeros(names: Sequence[str]) -> dict[str, NDArray]:
        return {name: NDArray(ctx._device.zeros(*specs[Entry(graph.variables[name])]), ctx) for name in names}

    trained = [name for name, request in _requests(graph, grad_req).items() if request != "null"]
    return Executor(
        graph, ctx, zeros(graph.argument_names), zeros(trained), grad_req, zeros(graph.aux_names), shared_exec
    )


def _watched_entries(graph: Graph, with_inputs: bool) -> Iterator[tuple[str, Entry]]:
    for node in graph.nodes:
        if node.op is None:
            continue
        for input_name, entry in zip(node.op.input_names(), node.inputs if with_inputs else ()):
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
