"""`mx.gluon.Trainer`: sums the parameters' gradients over contexts and workers, and applies an optimizer."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from oarlock_engine import probes
from oarlock_engine.formats.atomic import replacing
from oarlock_mx import _tape
from oarlock_mx import kvstore as kvstores
from oarlock_mx import optimizer as optimizers
from oarlock_mx._unsupported import refusal
from oarlock_mx.base import MXNetError
from oarlock_mx.gluon._parameter import Parameter
from oarlock_mx.ndarray.ndarray import NDArray

__all__ = ["Trainer"]


class Trainer:
    """A parameter is updated on its first context, and copied to the others. `update_on_kvstore` is only a hint."""

    def __init__(
        self,
        params: Any,
        optimizer: Any,
        optimizer_params: Mapping[str, Any] | None = None,
        kvstore: Any = "device",
        compression_params: Any = None,
        update_on_kvstore: bool | None = None,
    ) -> None:
        if compression_params:
            raise MXNetError(refusal("compression_params"))
        listed = [params[name] for name in sorted(params)] if isinstance(params, Mapping) else params
        if not isinstance(listed, list | tuple) or not all(isinstance(item, Parameter) for item in listed):
            raise TypeError(f"params must be a list or a dict of Parameters, as from collect_params(), not {params!r}.")
        self._params: list[Parameter] = list(dict.fromkeys(listed))
        if isinstance(optimizer, str):
            optimizer = optimizers.create(optimizer, **(optimizer_params or {}))
        elif optimizer_params:
            raise ValueError("optimizer_params go with an optimizer's name. An Optimizer has its options already.")
        self._updater = optimizers.get_updater(optimizer)
        self._optimizer = optimizer
        optimizer.param_dict = dict(enumerate(self._params))
        self._scale = optimizer.rescale_grad
        self._kvstore = kvstores.create(kvstore) if isinstance(kvstore, str) else kvstore
        self._distributed = self._kvstore is not None and self._kvstore.num_workers > 1
        self._in_kvstore: set[int] = set()

    @property
    def optimizer(self) -> Any:
        return self._optimizer

    @property
    def learning_rate(self) -> float:
        return self._optimizer.learning_rate

    def set_learning_rate(self, lr: float) -> None:
        self._optimizer.set_learning_rate(lr)

    def step(self, batch_size: float, ignore_stale_grad: bool = False) -> None:
        """`allreduce_grads`, then `update`."""
        self._check_update(batch_size, ignore_stale_grad)
        self.allreduce_grads()
        self.update(batch_size, ignore_stale_grad)

    def allreduce_grads(self) -> None:
        """Replace each gradient with its sum over the contexts and workers."""
        with _tape.modes(records=False):
            if self._distributed:
                self._start_from_first_worker()
            for _, parameter in self._trained():
                grads = parameter.list_grad()
                if len(grads) == 1 and not self._distributed:
                    continue
                if self._kvstore is None:
                    raise MXNetError(refusal("A Trainer with kvstore=None over several contexts"))
                fresh = [variable.grad for variable in _variables(parameter) if variable.fresh]
                total = _sum(fresh or grads)
                if self._distributed:
                    total = self._sum_over_workers(parameter, total, bool(fresh))
                for grad in grads:
                    total.copyto(grad)

    def update(self, batch_size: float, ignore_stale_grad: bool = False) -> None:
        """Apply the optimizer to the gradients divided by `batch_size`."""
        self._check_update(batch_size, ignore_stale_grad)
        self._optimizer.rescale_grad = self._scale / batch_size
        probes.end_step()
        with _tape.modes(records=False):
            for index, parameter in self._trained():
                variables = _variables(parameter)
                if not (self._distributed or any(variable.fresh for variable in variables)):
                    continue
                first, *others = parameter.list_data()
                self._updater(index, variables[0].grad, first)
                _tape.memory_of(first).writes += 1
                for copy in others:
                    first.copyto(copy)
                for variable in variables:
                    variable.fresh = False

    def save_states(self, fname: str | os.PathLike[str]) -> None:
        """Write the optimizer's states, settings and counts of updates."""
        with replacing(fname) as file:
            file.write(self._updater.get_states(dump_optimizer=True))

    def load_states(self, fname: str | os.PathLike[str]) -> None:
        self._updater.set_states(Path(fname).read_bytes())
        self._optimizer.param_dict = dict(enumerate(self._params))

    def _trained(self) -> list[tuple[int, Parameter]]:
        """A parameter that still waits for its shape has been in no forward, so there is nothing to do for it."""
        return [
            (index, item) for index, item in enumerate(self._params) if item.grad_req != "null" and not item._pending
        ]

    def _check_update(self, batch_size: float, ignore_stale_grad: bool) -> None:
        if not batch_size > 0:
            raise ValueError(f"batch_size must be positive, not {batch_size}.")
        for parameter in () if ignore_stale_grad else self._params:
            if parameter.grad_req != "null" and not all(variable.fresh for variable in _variables(parameter)):
                raise UserWarning(
                    f"No backward has reached {parameter.name!r} on every context since the last step. "
                    "If only part of the model was used on purpose, pass ignore_stale_grad=True."
                )

    def _start_from_first_worker(self) -> None:
        for index, parameter in enumerate(self._params):
            if index not in self._in_kvstore and not parameter._pending:
                self._kvstore.init(parameter.name, parameter.list_data()[0])
                self._kvstore.pull(parameter.name, out=parameter.list_data())
                self._in_kvstore.add(index)

    def _sum_over_workers(self, parameter: Parameter, total: NDArray, is_fresh: bool) -> NDArray:
        """Every worker takes part, so one that has no new gradient adds zeros."""
        self._kvstore.push(parameter.name, total if is_fresh else total.zeros_like())
        self._kvstore.pull(parameter.name, out=total)
        return total


def _variables(parameter: Parameter) -> list[_tape.Variable]:
    return [copy._source for copy in parameter.list_data() if isinstance(copy._source, _tape.Variable)]


def _sum(arrays: list[NDArray]) -> NDArray:
    total = arrays[0].copy()
    for array in arrays[1:]:
        total += array.as_in_context(total.context)
    return total
