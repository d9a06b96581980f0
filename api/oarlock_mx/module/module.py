"""Module: one symbol, with its weights and optimizer."""

import functools
import logging
import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from oarlock_engine.ir.arrays import is_float
from oarlock_engine.ir.graph import Entry, Graph
from oarlock_engine.ir.uses import used_variables
from oarlock_engine.support.atomic import replacing
from oarlock_mx import _tape
from oarlock_mx import kvstore as kvstores
from oarlock_mx import optimizer as optimizers
from oarlock_mx._progress import progress
from oarlock_mx._storage import has_sparse
from oarlock_mx.base import MXNetError
from oarlock_mx.context import Context, cpu
from oarlock_mx.horovod._optimizer import unwrapped_for
from oarlock_mx.io import DataDesc
from oarlock_mx.model import load_checkpoint
from oarlock_mx.module._batches import gradient_requests, merged_outputs
from oarlock_mx.module._binding import Binding, Inputs
from oarlock_mx.module._inspection import GroupView, UpdaterView
from oarlock_mx.module._lent import LentArrays
from oarlock_mx.module._on_executors import OnExecutors
from oarlock_mx.module._parameters import fill_parameters, refuse_extra
from oarlock_mx.module._unfed import unnamed_labels
from oarlock_mx.module._weights import Weights
from oarlock_mx.module.base_module import (
    DEFAULT_INITIALIZER,
    DEFAULT_OPTIMIZER_PARAMS,
    BaseModule,
    _as_list,
    _check_input_names,
    _parse_data_desc,
)
from oarlock_mx.ndarray.creation import concatenate
from oarlock_mx.ndarray.ndarray import NDArray

__all__ = ["Module"]


class Module(BaseModule):
    """Each context is a shard. Under `oarlock run` each runs on its context's worker; otherwise they run in turn."""

    def __init__(
        self,
        symbol: Any,
        data_names: Sequence[str] | None = ("data",),
        label_names: Sequence[str] | None = ("softmax_label",),
        logger: Any = logging,
        context: Any = cpu(),  # noqa: B008
        work_load_list: Sequence[float] | None = None,
        fixed_param_names: Sequence[str] | None = None,
        state_names: Sequence[str] | None = None,
        group2ctxs: Any = None,
        compression_params: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(logger)
        compresses = (compression_params or {}).get("type", "none") != "none"
        self._group2ctxs, self._work_load_list, self._compression_params = (
            group2ctxs,
            work_load_list,
            compression_params,
        )
        if any(_as_list(group2ctxs)) or compresses or len(set(work_load_list or ())) > 1 or has_sparse(symbol._graph):
            self.__class__ = _on_executors(type(self))  # type: ignore[arg-type]
        self._symbol = symbol
        self._context: list[Context] = _as_list(context)
        self._data_names, self._label_names = list(data_names or ()), list(label_names or ())
        self._state_names, self._fixed_param_names = list(state_names or ()), list(fixed_param_names or ())
        arguments = symbol.list_arguments()
        for role in ("data", "state", "fixed_param"):
            _check_input_names(symbol, getattr(self, f"_{role}_names"), role, throw=True)
        fed = {*self._data_names, *self._label_names, *self._state_names}
        fed |= unnamed_labels(symbol._graph) - set(self._fixed_param_names)
        self._param_names = [name for name in arguments if name not in fed]
        self._aux_names = symbol.list_auxiliary_states()
        self._arg_params: Any = None
        self._aux_params: Any = None
        self._binding: Any = None
        self._optimizer: Any = None
        self._kvstore: Any = None
        self._updater: Any = None
        self._update_on_kvstore = False
        self._preload_opt_states: str | None = None

    @staticmethod
    def load(prefix: str, epoch: int, load_optimizer_states: bool = False, **kwargs: Any) -> "Module":
        symbol, arg_params, aux_params = load_checkpoint(prefix, epoch)
        loaded = Module(symbol, **kwargs)
        loaded._arg_params, loaded._aux_params, loaded.params_initialized = arg_params, aux_params, True
        loaded._preload_opt_states = f"{prefix}-{epoch:04d}.states" if load_optimizer_states else None
        return loaded

    def save_checkpoint(
        self, prefix: str, epoch: int, save_optimizer_states: bool = False, remove_amp_cast: bool = True
    ) -> None:
        self._symbol.save(f"{prefix}-symbol.json")
        self.save_params(f"{prefix}-{epoch:04d}.params")
        logging.info('Saved checkpoint to "%s-%04d.params"', prefix, epoch)
        if save_optimizer_states:
            self.save_optimizer_states(f"{prefix}-{epoch:04d}.states")

    @property
    def data_names(self) -> list[str]:
        return self._data_names

    @property
    def label_names(self) -> list[str]:
        return self._label_names

    @property
    def output_names(self) -> list[str]:
        return self._symbol.list_outputs()

    @property
    def data_shapes(self) -> list[DataDesc]:
        return self._bound().inputs.data

    @property
    def label_shapes(self) -> list[DataDesc] | None:
        return self._bound().inputs.labels or None

    @property
    def output_shapes(self) -> list[tuple[str, tuple[int, ...]]]:
        inputs = self._bound().inputs
        merged = merged_outputs(inputs.blank_outputs(), inputs.output_axes)
        return [(name, array.shape) for name, array in zip(self.output_names, merged)]

    @property
    def _exec_group(self) -> GroupView:
        return GroupView(self, Module)

    @property
    def _total_exec_bytes(self) -> int:
        return self._exec_group._total_exec_bytes

    def bind(
        self,
        data_shapes: Any,
        label_shapes: Any = None,
        for_training: bool = True,
        inputs_need_grad: bool = False,
        force_rebind: bool = False,
        shared_module: "Module | None" = None,
        grad_req: Any = "write",
    ) -> None:
        """Later batches may have other shapes. With a `shared_module`, the two have one set of weights."""
        if self.binded and not force_rebind:
            self.logger.warning("The module is already bound. Pass force_rebind=True to bind it again.")
            return
        if inputs_need_grad and not for_training:
            raise ValueError("inputs_need_grad needs for_training=True.")
        if self.binded and self.params_initialized:
            self.get_params()
        unset = self._binding.weights.still_unset() if self.binded else set()
        graph, inputs = self._symbol._graph, self._inputs(data_shapes, label_shapes)
        found = inputs.shard_specs(inputs.cut().rows[0])
        specs = {name: found[Entry(node)] for name, node in graph.variables.items()}
        self._grad_req, requests = grad_req, gradient_requests(grad_req, graph.argument_names, self._param_names)
        used = used_variables(graph) - set(self._fixed_param_names) if for_training else set()
        trained = [
            name for name in requests if name in used and requests[name] != "null" and is_float(specs[name].dtype)
        ]
        specs_of = {"arguments": self._param_names, "aux": self._aux_names}
        wanted = {role: {name: specs[name] for name in names} for role, names in specs_of.items()}
        if shared_module is not None:
            weights = shared_module._bound(initialized=True).weights
            if complaint := weights.cannot_serve(wanted["arguments"] | wanted["aux"], trained):
                raise MXNetError(f"shared_module {complaint}.")
        elif self.binded and not self._binding.weights.cannot_serve(wanted["arguments"] | wanted["aux"], trained):
            # So the optimizer's state outlives the new binding.
            weights = self._binding.weights
        else:
            weights = Weights(self._context, wanted["arguments"], wanted["aux"], trained, meets=_may_meet(graph))
        accumulated = [name for name, request in requests.items() if request == "add"]
        dtypes = {name: spec.dtype for name, spec in specs.items()}
        watched = self._data_names if inputs_need_grad else ()
        of_data = gradient_requests(grad_req, graph.argument_names, watched).values()
        summed = [position for position, request in enumerate(of_data) if request == "add"]
        lent = (LentArrays(self._context, positions) for positions in ((), summed))
        self._binding = Binding(
            inputs, weights, dtypes, trained, accumulated, watched, shared_module is not None, self._state_names, *lent
        )
        self.binded, self.for_training, self.inputs_need_grad = True, for_training, inputs_need_grad
        is_new = shared_module is None and self._arg_params is not weights.arg_params
        earlier = (self._arg_params, self._aux_params) if self.params_initialized and is_new else None
        self._arg_params, self._aux_params = weights.arg_params, weights.aux_params
        if earlier is not None:
            Module.set_params(self, *earlier, allow_extra=True)
            weights.unset |= unset & weights.arg_params.keys()
            if self.optimizer_initialized:
                self._start_optimizer()
        if shared_module is not None:
            self.params_initialized = True
            if shared_module.optimizer_initialized:
                self.borrow_optimizer(shared_module)

    def reshape(self, data_shapes: Any, label_shapes: Any = None) -> None:
        binding, inputs = self._bound(), self._inputs(data_shapes, label_shapes)
        binding.inputs, binding.cut = inputs, inputs.cut()

    def get_params(self) -> tuple[dict[str, NDArray], dict[str, NDArray]]:
        """Host copies, which later calls refill."""
        self._bound(initialized=True).weights.download()
        return self._arg_params, self._aux_params

    def init_params(
        self,
        initializer: Any = DEFAULT_INITIALIZER,
        arg_params: Any = None,
        aux_params: Any = None,
        allow_missing: bool = False,
        force_init: bool = False,
        allow_extra: bool = False,
    ) -> None:
        if self.params_initialized and not force_init:
            warnings.warn("The parameters are already set, and stay so. Pass force_init=True.", stacklevel=2)
            return
        fill_parameters(self._symbol, self._bound().weights, initializer, arg_params, aux_params, allow_missing)
        self.params_initialized = True

    def set_params(
        self,
        arg_params: Any,
        aux_params: Any,
        allow_missing: bool = False,
        force_init: bool = True,
        allow_extra: bool = False,
    ) -> None:
        """With `allow_missing`, parameters that are not given keep their values."""
        if allow_missing and not allow_extra:
            refuse_extra(self._symbol, self._bound().weights, arg_params, aux_params)
        super().set_params(arg_params, aux_params, allow_missing, force_init)

    def init_optimizer(
        self,
        kvstore: Any = "local",
        optimizer: Any = "sgd",
        optimizer_params: Any = DEFAULT_OPTIMIZER_PARAMS,
        force_init: bool = False,
    ) -> None:
        """Gradients are divided by the batch size of all replicas together, unless `rescale_grad` is given."""
        self._bound(initialized=True)
        if self.optimizer_initialized and not force_init:
            self.logger.warning("The optimizer is already set up. Pass force_init=True to replace it.")
            return
        self._kvstore = kvstores.create(kvstore) if isinstance(kvstore, str) else kvstore
        if isinstance(self._kvstore, kvstores.KVStoreBase) and not isinstance(self._kvstore, kvstores.KVStore):
            raise MXNetError(f"A Module cannot sum in a {type(self._kvstore).__name__}. Use 'device' or 'dist_sync'.")
        peers = getattr(self._kvstore, "_peers", None)
        rescale = 1 / (self._batch_size() * (peers.size if peers else 1))
        names = dict(enumerate(self._param_names))
        if isinstance(optimizer, str):
            options = {"rescale_grad": rescale, **dict(optimizer_params or ())}
            optimizer = optimizers.create(optimizer, sym=self._symbol, param_idx2name=names, **options)
        elif optimizer.rescale_grad != rescale:
            message = f"The optimizer's rescale_grad is {optimizer.rescale_grad:g}, not 1 / batch size ({rescale:g})."
            warnings.warn(message, stacklevel=2)
        optimizer.idx2name = optimizer.idx2name or names
        self._optimizer = optimizer
        self._start_optimizer()
        if self._preload_opt_states:
            self.load_optimizer_states(self._preload_opt_states)
            self._preload_opt_states = None

    def borrow_optimizer(self, shared_module: "Module") -> None:
        shared_module._optimizing()
        self._optimizer, self._kvstore = shared_module._optimizer, shared_module._kvstore
        if self._bound().weights is shared_module._bound().weights:
            self._updater, self.optimizer_initialized = shared_module._updater, True
        else:
            self._start_optimizer()

    def save_optimizer_states(self, fname: str | os.PathLike[str]) -> None:
        self._optimizing()
        with replacing(fname) as file:
            file.write(self._updater.get_states())

    def load_optimizer_states(self, fname: str | os.PathLike[str]) -> None:
        self._optimizing()
        self._updater.set_states(Path(fname).read_bytes())

    def forward(self, data_batch: Any, is_train: bool | None = None) -> None:
        is_train = self.for_training if is_train is None else bool(is_train)
        if is_train:
            progress.spend_on("compute")
        self._bound(initialized=True).forward(
            data_batch, is_train, self.for_training and (is_train or self.inputs_need_grad)
        )

    def backward(self, out_grads: Any = None) -> None:
        self._bound(initialized=True).backward(_as_list(out_grads))

    def forward_backward(self, data_batch: Any) -> None:
        if type(self).forward is Module.forward and type(self).backward is Module.backward and self.for_training:
            progress.spend_on("compute")
            self._bound(initialized=True).forward_backward(data_batch)
        else:
            super().forward_backward(data_batch)

    def update(self) -> None:
        weights = self._optimizing()
        progress.spend_on("update")
        if isinstance(self._updater, UpdaterView):
            self._updater.note_start()
        weights.update(self._binding.trained)
        progress.updated()

    def get_outputs(self, merge_multi_context: bool = True) -> list[Any]:
        """The next forward refills them, unless they had to be merged from several contexts."""
        binding = self._bound(initialized=True)
        outputs = binding.lent_outputs.lend(binding.outputs)
        return self._merged(outputs, binding.inputs.output_axes) if merge_multi_context else outputs

    def get_input_grads(self, merge_multi_context: bool = True) -> list[Any]:
        binding = self._bound(initialized=True)
        if not self.inputs_need_grad:
            raise MXNetError("Inputs have gradients only if the module is bound with inputs_need_grad=True.")
        axes = [binding.inputs.axes[name] for name in self._data_names]
        if not binding.has_input_grads:
            raise MXNetError("The module has no gradients before a backward.")
        by_context = binding.lent_input_grads.lend(binding.input_grads)
        grads = self._merged(by_context, axes) if merge_multi_context else by_context
        requests = gradient_requests(self._grad_req, self._symbol._graph.argument_names, self._data_names)
        return [None if request == "null" else grad for grad, request in zip(grads, requests.values())]

    def get_states(self, merge_multi_context: bool = True) -> list[Any]:
        states = [
            [own[name] for name in self._state_names] for own in self._bound().states_of(self._state_names).values()
        ]
        by_context = LentArrays(self._context).lend(lambda: states)
        return self._merged(by_context, [0] * len(by_context)) if merge_multi_context else by_context

    def set_states(self, states: Any = None, value: float | None = None) -> None:
        """From one number, or from arrays as `get_states` or `get_outputs` gives them."""
        self._bound().set_states(self._state_names, states, value)

    def update_metric(self, eval_metric: Any, labels: Any, pre_sliced: bool = False) -> None:
        self._bound(initialized=True).score(eval_metric, labels, pre_sliced)

    def install_monitor(self, mon: Any) -> None:
        mon.install(self._exec_group)

    def _bound(self, initialized: bool = False) -> Any:
        if not self.binded or (initialized and not self.params_initialized):
            raise MXNetError(f"The module is not ready: call {'init_params' if self.binded else 'bind'} first.")
        return self._binding

    def _batch_size(self) -> int:
        return sum(map(len, self._binding.inputs.cut().rows.values()))

    def _start_optimizer(self) -> None:
        weights = self._binding.weights
        optimizer = unwrapped_for(weights.first, self._optimizer)
        weights.set_optimizer(optimizer, getattr(self._kvstore, "_peers", None))
        self._updater, self.optimizer_initialized = UpdaterView(optimizer, weights), True
        if isinstance(self._kvstore, kvstores.KVStore):
            # Programs save and load the states through either.
            self._kvstore._set_updater(self._updater)

    def _optimizing(self) -> Any:
        if not self.optimizer_initialized:
            raise MXNetError("The module has no optimizer: call init_optimizer first.")
        return self._binding.weights

    def _inputs(self, data_shapes: Any, label_shapes: Any) -> Inputs:
        data, labels = _parse_data_desc(self._data_names, self._label_names, data_shapes, label_shapes)
        return Inputs(self._symbol._graph, data, labels or (), len(self._context))

    def _merged(self, arrays: Sequence[Sequence[NDArray]], axes: Sequence[int]) -> list[Any]:
        if len(self._context) == 1:
            return [array for (array,) in arrays]
        with _tape.modes(records=False):
            return [concatenate(parts[:1] if axis < 0 else parts, max(axis, 0)) for parts, axis in zip(arrays, axes)]


@functools.cache
def _on_executors(kind: type[Module]) -> type[Module]:
    """The class with `OnExecutors` just before Module, so that a subclass's own methods still come first."""
    plain = type("Module", (OnExecutors, Module), {"__module__": __name__})
    return plain if kind is Module else type(kind.__name__, (kind, _on_executors(Module)), {})


def _may_meet(graph: Graph) -> bool:
    return any(node.op and node.op.name == "_contrib_SyncBatchNorm" for node in graph.nested_nodes())
