"""An executor for each context, for programs that write their own module class on top."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from oarlock_engine.ir.arrays import FLOAT32
from oarlock_engine.parallel.replica import mean_of
from oarlock_mx.base import MXNetError
from oarlock_mx.context import Context
from oarlock_mx.executor import Executor, allocate
from oarlock_mx.executor_manager import _split_input_slice
from oarlock_mx.io import DataDesc
from oarlock_mx.module._batches import Cut, descriptions, gradient_requests
from oarlock_mx.module._unfed import refuse_scoring, refuse_training
from oarlock_mx.module.base_module import _as_list
from oarlock_mx.ndarray.creation import concatenate
from oarlock_mx.ndarray.ndarray import NDArray

__all__ = ["DataParallelExecutorGroup"]


class DataParallelExecutorGroup:
    """Each context has its own copy of the weights, and its own gradients. Summing them is the caller's job."""

    def __init__(
        self,
        symbol: Any,
        contexts: Sequence[Context],
        workload: Sequence[float] | None,
        data_shapes: Any,
        label_shapes: Any,
        param_names: Sequence[str],
        for_training: bool,
        inputs_need_grad: bool,
        shared_group: "DataParallelExecutorGroup | None" = None,
        logger: Any = logging,
        fixed_param_names: Sequence[str] | None = None,
        grad_req: Any = "write",
        state_names: Sequence[str] | None = None,
        group2ctxs: Any = None,
    ) -> None:
        self.group2ctxs = _for_each_context(group2ctxs, len(contexts))
        if shared_group is not None and not isinstance(shared_group, DataParallelExecutorGroup):
            raise TypeError("shared_group must be another DataParallelExecutorGroup, and not a Module's.")
        self.symbol, self.contexts, self.logger = symbol, list(contexts), logger
        self.workload = list(workload or [1] * len(contexts))
        self.for_training, self.inputs_need_grad = for_training, inputs_need_grad
        self.arg_names, self.aux_names = symbol.list_arguments(), symbol.list_auxiliary_states()
        self.param_names, self.output_names = list(param_names), symbol.list_outputs()
        self.fixed_param_names, self.state_names = list(fixed_param_names or ()), list(state_names or ())
        self.output_layouts = [
            DataDesc.get_batch_axis(entry.node.attributes.get("__layout__")) for entry in symbol._graph.outputs
        ]
        trained = [name for name in self.param_names if name not in self.fixed_param_names]
        trained += [each.name for each in descriptions(data_shapes) if inputs_need_grad]
        self.grad_req = dict.fromkeys(self.arg_names, "null")
        self.grad_req |= gradient_requests(grad_req, self.arg_names, trained if for_training else ())
        self.execs: list[Executor] = []
        self._given: list[str] | None = None
        """The inputs that the latest batch brought."""
        self._pad = 0
        self._bind(data_shapes, label_shapes, shared_group.execs if shared_group else [])

    @property
    def param_arrays(self) -> list[list[NDArray]]:
        return self._by_context("arg_dict", self.param_names)

    @property
    def grad_arrays(self) -> list[list[Any]] | None:
        return self._by_context("grad_dict", self.param_names) if self.for_training else None

    @property
    def aux_arrays(self) -> list[list[NDArray]]:
        return self._by_context("aux_dict", self.aux_names)

    @property
    def _total_exec_bytes(self) -> int:
        return sum(executor._bound.summary().working_bytes for executor in self.execs)

    def reshape(self, data_shapes: Any, label_shapes: Any) -> None:
        """The weights, their gradients and the working memory carry over."""
        if (descriptions(data_shapes), descriptions(label_shapes) or None) != (self.data_shapes, self.label_shapes):
            self._bind(data_shapes, label_shapes, self.execs)

    def set_params(self, arg_params: Any, aux_params: Any, allow_extra: bool = False) -> None:
        for executor in self.execs:
            executor.copy_params_from(arg_params, aux_params, allow_extra)

    def get_params(self, arg_params: Mapping[str, NDArray], aux_params: Mapping[str, NDArray]) -> None:
        """Fill the given arrays with the means over the contexts."""
        roles = ((arg_params, self.param_names, self.param_arrays), (aux_params, self.aux_names, self.aux_arrays))
        for targets, names, arrays in roles:
            for name, copies in zip(names, arrays):
                # The mean of a table's copies would take several times its memory.
                is_one = copies[0]._is_sparse or len(copies) == 1
                targets[name][:] = copies[0] if is_one else mean_of([{name: copy.asnumpy()} for copy in copies])[name]

    def forward(self, data_batch: Any, is_train: bool | None = None) -> None:
        """A list has a batch for each context."""
        self._pad = getattr(data_batch, "pad", 0) or 0
        for position, executor in enumerate(self.execs):
            batch = data_batch[position] if isinstance(data_batch, list) else data_batch
            fed = [*zip(self.data_shapes, batch.data, strict=True), *zip(self.label_shapes or (), batch.label or ())]
            inputs = {
                each.name: self._part(array, _axis(each), position) if batch is data_batch else array
                for each, array in fed
                if each.name in executor.arg_dict
            }
            self._given = [each.name for each, _ in fed]
            executor.forward(self.for_training if is_train is None else is_train, **inputs)

    def backward(self, out_grads: Any = None) -> None:
        if not self.for_training:
            raise MXNetError("backward needs a group that was made with for_training=True.")
        refuse_training(self._absent(), self._given or ())
        for position, executor in enumerate(self.execs):
            given = zip(_as_list(out_grads), self.output_layouts)
            executor.backward([self._part(gradient, axis, position) for gradient, axis in given])

    def get_output_shapes(self) -> list[tuple[str, tuple[int, ...]]]:
        return [(name, output.shape) for name, output in zip(self.output_names, self.get_outputs())]

    def get_outputs(self, merge_multi_context: bool = True, begin: int = 0, end: int | None = None) -> list[Any]:
        outputs = [list(parts) for parts in zip(*(executor.outputs[begin:end] for executor in self.execs))]
        return _merged(outputs, self.output_layouts[begin:end]) if merge_multi_context else outputs

    def get_input_grads(self, merge_multi_context: bool = True) -> list[Any]:
        if not self.inputs_need_grad:
            raise MXNetError("Inputs have gradients only in a group that was made with inputs_need_grad=True.")
        gradients = self._by_context("grad_dict", self.data_names)
        return _merged(gradients, list(map(_axis, self.data_shapes))) if merge_multi_context else gradients

    def get_states(self, merge_multi_context: bool = True) -> list[Any]:
        states = self._by_context("arg_dict", self.state_names)
        return _merged(states, [0] * len(states)) if merge_multi_context else states

    def set_states(self, states: Any = None, value: float | None = None) -> None:
        """From one number, or from arrays as `get_states` or `get_outputs` gives them."""
        if (states is None) == (value is None):
            raise ValueError("set_states takes either states or a value.")
        for index, targets in enumerate(self.get_states(merge_multi_context=False)):
            for position, target in enumerate(targets):
                if states is None:
                    target[:] = value
                elif isinstance(states[index], NDArray):
                    target[:] = self._part(states[index], 0, position)
                else:
                    target[:] = states[index][position]

    def update_metric(self, eval_metric: Any, labels: Any, pre_sliced: bool = False) -> None:
        """Filler rows do not count."""
        refuse_scoring(self.symbol._graph, eval_metric, self._absent(), self._given or ())
        axes = {*map(_axis, [*self.data_shapes, *(self.label_shapes or ())]), *self.output_layouts} - {-1}
        # Where time comes before the batch and an output has merged the two, its filler cannot be told apart.
        real_rows = self.batch_size - (self._pad if len(axes) == 1 else 0)
        cut = Cut({at: range(rows.start, rows.stop) for at, rows in enumerate(self.slices)}, real_rows)
        for position, executor in enumerate(self.execs):
            if cut.rows[position].start >= real_rows:
                continue
            named = zip(self.label_shapes or (), (labels[position] if pre_sliced else labels) or ())
            own = {
                each.name: cut.without_filler(
                    position, array if pre_sliced else self._part(array, _axis(each), position), _axis(each)
                )
                for each, array in named
            }
            outputs = zip(self.output_names, executor.outputs, self.output_layouts)
            real = {name: cut.without_filler(position, array, axis) for name, array, axis in outputs}
            eval_metric.update_dict(own, real)

    def install_monitor(self, mon: Any) -> None:
        for executor in self.execs:
            mon.install(executor)

    def _absent(self) -> list[str]:
        """The labels that the latest batch lacked, and other inputs that the program has not filled itself."""
        given = [*self.data_names, *self.label_names] if self._given is None else self._given
        known = {*self.param_names, *self.state_names, *given}
        return [
            name
            for name in self.arg_names
            if name not in known
            and (name in self.label_names or not any(each.arg_dict[name].asnumpy().any() for each in self.execs))
        ]

    def _bind(self, data_shapes: Any, label_shapes: Any, earlier: Sequence[Executor]) -> None:
        data, labels = descriptions(data_shapes), descriptions(label_shapes)
        rows = {each.name: each.shape[_axis(each)] for each in (*data, *labels) if _axis(each) >= 0}
        if len(set(rows.values())) != 1:
            raise ValueError(f"A batch is cut among the contexts, so its inputs need equal rows, not {rows}.")
        self.batch_size = max(rows.values())
        self.slices = _split_input_slice(self.batch_size, self.workload)
        self.data_shapes, self.label_shapes = data, labels or None
        self.data_names, self.label_names = [each.name for each in data], [each.name for each in labels]
        self.execs = [
            self._executor(position, [*data, *labels], earlier[position] if earlier else None)
            for position in range(len(self.contexts))
        ]

    def _executor(self, position: int, inputs: Sequence[DataDesc], earlier: Executor | None) -> Executor:
        graph, context, rows = self.symbol._graph, self.contexts[position], self.slices[position]
        inputs = [each for each in inputs if each.name in graph.variables]
        shapes = {
            each.name: tuple(rows.stop - rows.start if at == _axis(each) else n for at, n in enumerate(each.shape))
            for each in inputs
        }
        # Descriptions say float32 unless told otherwise, so that leaves a variable, or its operator, to decide.
        dtypes = {each.name: np.dtype(each.dtype) for each in inputs if each.dtype != FLOAT32}
        shared = [*self.param_names, *self.aux_names]
        return allocate(graph, context, self.grad_req, dtypes, shapes, earlier, shared, self.group2ctxs[position])

    def _by_context(self, role: str, names: Sequence[str]) -> list[list[Any]]:
        return [[getattr(executor, role)[name] for executor in self.execs] for name in names]

    def _part(self, array: NDArray, axis: int, position: int) -> NDArray:
        whole = axis < 0 or len(self.execs) == 1
        return array if whole else array[(slice(None),) * axis + (self.slices[position],)]


def _for_each_context(group2ctxs: Any, count: int) -> list[dict[str, Context] | None]:
    """From a list with a dict for each context; or one dict, with a context or a list of them for each group."""
    if isinstance(group2ctxs, Mapping):
        listed = {group: _as_list(contexts) for group, contexts in group2ctxs.items()}
        if odd := [group for group, contexts in listed.items() if len(contexts) not in (1, count)]:
            raise ValueError(f"Group {odd[0]!r} needs one context, or one for each of the module's {count}.")
        return [{group: contexts[at % len(contexts)] for group, contexts in listed.items()} for at in range(count)]
    if group2ctxs and len(group2ctxs) != count:
        raise ValueError(f"group2ctxs has {len(group2ctxs)} entries, but there are {count} contexts.")
    return list(group2ctxs or [None] * count)


def _axis(description: DataDesc) -> int:
    return DataDesc.get_batch_axis(description.layout)


def _merged(arrays: Sequence[Sequence[NDArray]], axes: Sequence[int]) -> list[NDArray]:
    return [parts[0] if axis < 0 else concatenate(parts, axis) for parts, axis in zip(arrays, axes)]
