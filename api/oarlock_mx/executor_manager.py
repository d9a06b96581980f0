"""Splitting a batch among contexts, and the executors of MXNet's first training loops."""

import itertools
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from oarlock_engine.parallel.group import split_evenly
from oarlock_mx._calling import missing_attribute
from oarlock_mx.base import MXNetError
from oarlock_mx.context import Context
from oarlock_mx.io import DataBatch
from oarlock_mx.ndarray.ndarray import NDArray

__all__ = ["DataParallelExecutorGroup", "DataParallelExecutorManager"]


def _split_input_slice(batch_size: int, work_load_list: Sequence[float]) -> list[slice]:
    """Each context's rows, in proportion to its load."""
    if not work_load_list or min(work_load_list) <= 0:
        raise ValueError(f"Every context needs a load above zero, not {list(work_load_list)}.")
    parts = _split_rows(batch_size, work_load_list)
    if not all(parts):
        raise ValueError(f"A batch of {batch_size} leaves no rows for some of the {len(parts)} contexts.")
    return [slice(rows.start, rows.stop) for rows in parts]


def _split_rows(count: int, loads: Sequence[float]) -> list[range]:
    """As MXNet splits, since BatchNorm's results depend on it: each share is rounded, and the last takes the rest.

    Where that leaves a context without rows, which MXNet refuses, equal loads split evenly.
    """
    ends = itertools.accumulate(round(load * count / sum(loads)) for load in loads[:-1])
    parts = [range(start, stop) for start, stop in itertools.pairwise([0, *ends, count])]
    return parts if all(parts) or len(set(loads)) > 1 else split_evenly(count, len(loads))


class DataParallelExecutorGroup:
    """An executor for each context's `slices` of a batch. `train_data` is an iterator or a batch, for its shapes."""

    def __init__(
        self,
        sym: Any,
        arg_names: Sequence[str],
        param_names: Sequence[str],
        ctx: Sequence[Context],
        slices: Sequence[slice],
        train_data: Any,
        shared_group: "DataParallelExecutorGroup | None" = None,
    ) -> None:
        # That module needs this one.
        from oarlock_mx.module import executor_group

        self.param_names = [name for name in arg_names if name in param_names]
        loads, shapes = [rows.stop - rows.start for rows in slices], (train_data.provide_data, train_data.provide_label)
        group = executor_group.DataParallelExecutorGroup(
            sym, ctx, loads, *shapes, self.param_names, True, False, shared_group._group if shared_group else None
        )
        self._group: executor_group.DataParallelExecutorGroup = group
        self.train_execs, self.slices = group.execs, group.slices
        self.data_names, self.label_names, self.aux_names = group.data_names, group.label_names, group.aux_names
        self.param_arrays, self.grad_arrays, self.aux_arrays = group.param_arrays, group.grad_arrays, group.aux_arrays
        self._batch: DataBatch | None = None

    def load_data_batch(self, data_batch: Any) -> None:
        """It is copied, so the iterator may go on at once."""
        data, label = ([array.copy() for array in arrays or ()] for arrays in (data_batch.data, data_batch.label))
        self._batch = DataBatch(data, label, getattr(data_batch, "pad", 0))

    def forward(self, is_train: bool = False) -> None:
        if self._batch is None:
            raise MXNetError("There is no batch to run: call load_data_batch first.")
        self._group.forward(self._batch, is_train)

    def backward(self) -> None:
        self._group.backward()

    def update_metric(self, metric: Any, labels: Any, pre_sliced: bool = False) -> None:
        self._group.update_metric(metric, labels, pre_sliced)


class DataParallelExecutorManager:
    """A group of executors; with `sym_gen`, one for each bucket, all with the same weights and gradients."""

    def __init__(
        self,
        symbol: Any,
        ctx: Sequence[Context],
        train_data: Any,
        arg_names: Sequence[str],
        param_names: Sequence[str],
        aux_names: Sequence[str],
        work_load_list: Sequence[float] | None = None,
        logger: Any = None,
        sym_gen: Callable[[Any], Any] | None = None,
    ) -> None:
        loads = work_load_list or [1] * len(ctx)
        if len(loads) != len(ctx):
            raise ValueError(f"work_load_list has {len(loads)} entries, but there are {len(ctx)} contexts.")
        (logger or logging).info("Start training with %s", ctx)
        self.symbol, self.ctx, self.sym_gen = symbol, ctx, sym_gen
        self.arg_names, self.param_names, self.aux_names = arg_names, param_names, aux_names
        self.slices = _split_input_slice(train_data.batch_size, loads)
        self.execgrp = self.curr_execgrp = self._group_for(symbol, train_data, None)
        self.execgrp_bucket = {train_data.default_bucket_key: self.execgrp} if sym_gen else {}

    @property
    def param_arrays(self) -> list[list[NDArray]]:
        return self.execgrp.param_arrays

    @property
    def grad_arrays(self) -> Any:
        return self.curr_execgrp.grad_arrays

    @property
    def aux_arrays(self) -> list[list[NDArray]]:
        return self.execgrp.aux_arrays

    def install_monitor(self, monitor: Any) -> None:
        if self.sym_gen:
            raise NotImplementedError("A monitor cannot follow the buckets here. Use a BucketingModule.")
        self.execgrp._group.install_monitor(monitor)

    def set_params(self, arg_params: Mapping[str, NDArray], aux_params: Mapping[str, NDArray]) -> None:
        self.execgrp._group.set_params(arg_params, aux_params)

    def copy_to(self, arg_params: Mapping[str, NDArray], aux_params: Mapping[str, NDArray]) -> None:
        """Fill the given arrays with the means over the contexts."""
        self.execgrp._group.get_params(arg_params, aux_params)

    def load_data_batch(self, data_batch: Any) -> None:
        if self.sym_gen:
            if (key := data_batch.bucket_key) not in self.execgrp_bucket:
                self.execgrp_bucket[key] = self._group_for(self.sym_gen(key), data_batch, self.execgrp)
            self.curr_execgrp = self.execgrp_bucket[key]
        self.curr_execgrp.load_data_batch(data_batch)

    def forward(self, is_train: bool = False) -> None:
        self.curr_execgrp.forward(is_train)

    def backward(self) -> None:
        self.curr_execgrp.backward()

    def update_metric(self, metric: Any, labels: Any, pre_sliced: bool = False) -> None:
        self.curr_execgrp.update_metric(metric, labels, pre_sliced)

    def _group_for(self, symbol: Any, data: Any, shared: DataParallelExecutorGroup | None) -> DataParallelExecutorGroup:
        return DataParallelExecutorGroup(symbol, self.arg_names, self.param_names, self.ctx, self.slices, data, shared)


__getattr__ = missing_attribute(__name__)
