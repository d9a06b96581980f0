"""A Module that has an executor for each context, and a kvstore between them.

It serves the options under which contexts are not alike enough to be shards of one flat model: `group2ctxs`, an uneven
`work_load_list`, and `compression_params`. It also serves a graph with sparse arrays, which no flat buffer can hold.
"""

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

from oarlock_mx import _tape
from oarlock_mx import kvstore as kvstores
from oarlock_mx._progress import progress
from oarlock_mx._store_updates import _initialize_kvstore
from oarlock_mx.context import cpu
from oarlock_mx.io import DataDesc
from oarlock_mx.module.base_module import _parse_data_desc
from oarlock_mx.module.executor_group import DataParallelExecutorGroup
from oarlock_mx.ndarray._sparse_array import host_indices
from oarlock_mx.ndarray.creation import zeros
from oarlock_mx.optimizer import Updater

if TYPE_CHECKING:
    _Module = Any
else:
    _Module = object


class _HostCopies:
    """Of a group's parameters, as `fill_parameters` takes a Module's `Weights`."""

    def __init__(self, group: DataParallelExecutorGroup) -> None:
        self.group = group
        self.arg_params, self.aux_params = (
            {name: zeros(first.shape, cpu(), first.dtype, first.stype) for name, (first, *_) in zip(names, arrays)}
            for names, arrays in ((group.param_names, group.param_arrays), (group.aux_names, group.aux_arrays))
        )
        self.unset: set[str] = set()

    def download(self, sparing: Collection[str] = ()) -> None:
        roles = self.arg_params, self.aux_params
        self.group.get_params(
            *({name: own[name].copy() if name in sparing else own[name] for name in own} for own in roles)
        )

    def upload(self) -> None:
        self.group.set_params(self.arg_params, self.aux_params)


class _Bound:
    def __init__(self, group: DataParallelExecutorGroup, weights: _HostCopies) -> None:
        self.group, self.weights = group, weights


class OnExecutors(_Module):
    """Methods that take the place of Module's."""

    _binding: Any
    _kvstore: Any
    binded: bool
    _retained: Mapping[str, Any] = {}

    @property
    def _exec_group(self) -> DataParallelExecutorGroup:
        return self._bound().group

    @property
    def data_shapes(self) -> list[DataDesc]:
        return self._exec_group.data_shapes

    @property
    def label_shapes(self) -> list[DataDesc] | None:
        return self._exec_group.label_shapes

    @property
    def output_shapes(self) -> list[tuple[str, tuple[int, ...]]]:
        return self._exec_group.get_output_shapes()

    def bind(
        self,
        data_shapes: Any,
        label_shapes: Any = None,
        for_training: bool = True,
        inputs_need_grad: bool = False,
        force_rebind: bool = False,
        shared_module: Any = None,
        grad_req: Any = "write",
    ) -> None:
        if self.binded and not force_rebind:
            self.logger.warning("The module is already bound. Pass force_rebind=True to bind it again.")
            return
        shared = self._binding if shared_module is None else shared_module._bound(initialized=True)
        if shared is not None and not isinstance(shared, _Bound):
            raise ValueError("shared_module needs the same group2ctxs, work_load_list and compression_params.")
        shapes = _parse_data_desc(self._data_names, self._label_names, data_shapes, label_shapes)
        group = DataParallelExecutorGroup(
            *(self._symbol, self._context, self._work_load_list, *shapes, self._param_names),
            *(for_training, inputs_need_grad, shared.group if shared else None, self.logger, self._fixed_param_names),
            *(grad_req, self._state_names, self._group2ctxs),
        )
        self._binding = _Bound(group, shared.weights if shared else _HostCopies(group))
        self.binded, self.for_training, self.inputs_need_grad = True, for_training, inputs_need_grad
        if shared is None and self.params_initialized:
            group.set_params(self._arg_params, self._aux_params, allow_extra=True)
        self._arg_params: Any = self._binding.weights.arg_params
        self._aux_params: Any = self._binding.weights.aux_params
        if shared_module is not None:
            self.params_initialized: bool = True
            if shared_module.optimizer_initialized:
                self.borrow_optimizer(shared_module)

    def reshape(self, data_shapes: Any, label_shapes: Any = None) -> None:
        self._exec_group.reshape(*_parse_data_desc(self._data_names, self._label_names, data_shapes, label_shapes))

    def forward(self, data_batch: Any, is_train: bool | None = None) -> None:
        group = self._bound(initialized=True).group
        if not isinstance(data_batch, list):
            data = [_reshaped(old, array.shape) for old, array in zip(group.data_shapes, data_batch.data)]
            rows = data[0].shape[DataDesc.get_batch_axis(data[0].layout)]
            given = [*(data_batch.label or ()), *[None] * len(self._label_names)]
            labels = [
                _reshaped(old, (rows, *old.shape[1:]) if array is None else array.shape)
                for old, array in zip(group.label_shapes or (), given)
            ]
            group.reshape(data, labels)
        if self.for_training if is_train is None else is_train:
            progress.spend_on("compute")
        for executor in group.execs if self._retained else ():
            executor._bound.retained = self._retained
        self._retained = {}
        group.forward(data_batch, is_train)

    def backward(self, out_grads: Any = None) -> None:
        self._bound(initialized=True).group.backward(out_grads)

    def forward_backward(self, data_batch: Any) -> None:
        self.forward(data_batch, is_train=True)
        self.backward()

    def update(self) -> None:
        self._optimizing()
        progress.spend_on("update")
        rows = zip(self._keys(), self._exec_group.grad_arrays or (), self._exec_group.param_arrays)
        trained, store = [(key, grads, copies) for key, grads, copies in rows if grads[0] is not None], self._store
        if dense := [row for row in trained if not row[1][0]._is_sparse]:
            store.pushpull(*zip(*dense))
        if tables := [row for row in trained if row[1][0]._is_sparse]:
            # A pull would copy a whole table, so each context's is updated where it lies.
            homes = {key: copies[0].context for key, _, copies in tables}
            with _tape.modes(records=False):
                sums = store._sums({key: grads for key, grads, _ in tables}, homes)
                self._updater.update_copies([(key, sums[key], copies) for key, _, copies in tables])
        progress.updated()

    def prepare(self, data_batch: Any, sparse_row_id_fn: Any = None) -> None:
        """Every context has all rows. Where MXNet would pull some from a kvstore, the next forward sees only those."""
        self._retained = {}
        if sparse_row_id_fn is None or self._kvstore is None:
            return
        wanted, arrays = sparse_row_id_fn(data_batch), self._exec_group.execs[0].arg_dict
        if unknown := wanted.keys() - {*self._param_names}:
            raise ValueError(f"sparse_row_id_fn gave rows for {min(unknown)!r}, which is not a parameter.")
        self._retained = {name: host_indices(rows) for name, rows in wanted.items() if arrays[name]._is_sparse}

    def get_outputs(self, merge_multi_context: bool = True) -> list[Any]:
        return self._exec_group.get_outputs(merge_multi_context)

    def get_input_grads(self, merge_multi_context: bool = True) -> list[Any]:
        return self._exec_group.get_input_grads(merge_multi_context)

    def get_states(self, merge_multi_context: bool = True) -> list[Any]:
        return self._exec_group.get_states(merge_multi_context)

    def set_states(self, states: Any = None, value: float | None = None) -> None:
        self._exec_group.set_states(states, value)

    def update_metric(self, eval_metric: Any, labels: Any, pre_sliced: bool = False) -> None:
        self._exec_group.update_metric(eval_metric, labels, pre_sliced)

    def install_monitor(self, mon: Any) -> None:
        self._exec_group.install_monitor(mon)

    def init_params(self, *args: Any, **kwargs: Any) -> None:
        super().init_params(*args, **kwargs)
        if self.optimizer_initialized:
            # The store has weights of its own, which must not undo these at the next update.
            for key, (first, *_) in zip(self._keys(), self._exec_group.param_arrays):
                self._store._replace(key, first)

    @property
    def _store(self) -> kvstores.KVStore:
        return self._binding.weights.store

    def _batch_size(self) -> int:
        return self._exec_group.batch_size

    def _keys(self) -> list[Any]:
        known = {name: index for index, name in self._optimizer.idx2name.items()}
        return [known.get(name, name) for name in self._param_names]

    def _start_optimizer(self) -> None:
        store = self._binding.weights.store = self._kvstore or kvstores.create("device")
        if self._compression_params and (len(self._context) > 1 or "dist" in store.type):
            store.set_gradient_compression(self._compression_params)
        self._updater, self.optimizer_initialized = Updater(self._optimizer), True
        store._set_updater(self._updater)
        keys, arrays = self._keys(), self._exec_group.param_arrays
        _initialize_kvstore(store, arrays, {key: first for key, (first, *_) in zip(keys, arrays)}, keys, True)
        for key, copies, grads in zip(keys, arrays, self._exec_group.grad_arrays or ()):
            if grads[0] is not None and grads[0]._is_sparse:
                store._values[key] = copies[0]


def _reshaped(old: DataDesc, shape: tuple[int, ...]) -> DataDesc:
    return DataDesc(old.name, shape, old.dtype, old.layout)
