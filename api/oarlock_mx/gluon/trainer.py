"""`mx.gluon.Trainer`: sums the parameters' gradients over contexts and workers, and applies an optimizer."""

import os
from collections.abc import Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any

from oarlock_engine.ir.devices import Device
from oarlock_engine.runtime import probes
from oarlock_engine.support.atomic import replacing
from oarlock_mx import _placing, _tape
from oarlock_mx import kvstore as kvstores
from oarlock_mx import optimizer as optimizers
from oarlock_mx._progress import progress
from oarlock_mx._summing import nearest
from oarlock_mx.gluon._parameter import Parameter
from oarlock_mx.ndarray.ndarray import NDArray
from oarlock_mx.optimizer._updater import update_all

__all__ = ["Trainer"]


class Trainer:
    """A step updates a parameter once, with the sum of its gradients, and leaves each context's gradient as it was.

    With `update_on_kvstore=False` the sum replaces the gradients, and without a kvstore there is no sum. In both cases
    each context updates its own copy, with optimizer states of its own.
    """

    _updates_once = True
    _is_dist = _has_custom_store = False
    _amp_loss_scaler: Any = None
    _amp_original_scale = 1.0
    """Both are set by `amp.init_trainer`."""

    def __init__(
        self,
        params: Any,
        optimizer: Any,
        optimizer_params: Mapping[str, Any] | None = None,
        kvstore: Any = "device",
        compression_params: Any = None,
        update_on_kvstore: bool | None = None,
    ) -> None:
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
        self._kvstore_params = {"kvstore": kvstore, "update_on_kvstore": bool(update_on_kvstore)}
        """GluonNLP's scripts ask it whether they may sum and update in two calls."""
        self._kvstore = kvstores.create(kvstore) if isinstance(kvstore, str) else kvstore
        if compression_params and self._kvstore is not None:
            self._kvstore.set_gradient_compression(compression_params)
        built_in = isinstance(self._kvstore, kvstores.KVStore)
        self._has_custom_store = self._kvstore is not None and not built_in
        if (
            self._has_custom_store
            and update_on_kvstore
            and not self._kvstore.is_capable(kvstores.KVStoreBase.OPTIMIZER)
        ):
            raise ValueError(f"A {type(self._kvstore).__name__} cannot run an optimizer. Pass update_on_kvstore=False.")
        self._distributed = built_in and self._kvstore.num_workers > 1
        self._is_dist = self._distributed or (built_in and "dist" in self._kvstore.type)
        self._in_kvstore: set[int] = set()
        if update_on_kvstore is None and not self._is_dist:
            # As in MXNet. Each context then updates its own copy of a table, and only gradients travel.
            has_sparse_grads = any(each._grad_stype != "default" for each in self._params)
            if has_sparse_grads and all(each._stype == "default" for each in self._params):
                update_on_kvstore = False
        if update_on_kvstore is None:
            update_on_kvstore = os.environ.get("MXNET_UPDATE_ON_KVSTORE", "1") != "0"
        self._updates_once = bool(update_on_kvstore) and built_in
        if self._updates_once and isinstance(kvstore, str):
            # Programs reach the optimizer and its states through the store.
            self._kvstore._set_updater(self._updater)
        self._other_updaters: dict[int, optimizers.Updater] = {}
        """By the position of each context after the first."""

    # Sockeye saves the states itself, by these. The store never holds them here, and needs no starting.
    _kv_initialized, _params_to_init, _update_on_kvstore = True, (), False

    @property
    def _updaters(self) -> list[optimizers.Updater]:
        return [self._updater, *self._other_updaters.values()]

    @property
    def optimizer(self) -> Any:
        return self._optimizer

    @property
    def learning_rate(self) -> float:
        return self._optimizer.learning_rate

    def set_learning_rate(self, lr: float) -> None:
        self._optimizer.set_learning_rate(lr)

    def step(self, batch_size: float, ignore_stale_grad: bool = False) -> None:
        """Update the parameters with the sums of their gradients, divided by `batch_size`."""
        self._check_update(batch_size, ignore_stale_grad)
        if not self._updates_once:
            self.allreduce_grads()
            self.update(batch_size, ignore_stale_grad)
            return
        with _tape.modes(records=False):
            progress.spend_on("exchange")
            self._start_from_first_worker()
            self._apply(batch_size, self._totals())

    def allreduce_grads(self) -> None:
        """Replace each gradient with its sum over the contexts and workers."""
        progress.spend_on("exchange")
        with _tape.modes(records=False):
            self._allreduce_grads()

    def _allreduce_grads(self) -> None:
        """Subclasses that sum in a way of their own override this."""
        if self._has_custom_store:
            self._sum_in_custom_store()
            return
        self._start_from_first_worker()
        for parameter, totals in () if self._kvstore is None else self._totals().items():
            for grad in parameter.list_grad():
                if (total := nearest(totals, grad)) is not grad:
                    total.copyto(grad)

    def _sum_in_custom_store(self) -> None:
        for index, parameter in enumerate(self._params):
            if index not in self._in_kvstore and not parameter._pending:
                self._kvstore.broadcast(index, parameter._all_copies()[0], parameter._all_copies())
                self._in_kvstore.add(index)
        for index, parameter in self._trained():
            self._kvstore.pushpull(index, parameter.list_grad(), priority=-index)

    def update(self, batch_size: float, ignore_stale_grad: bool = False) -> None:
        """Apply the optimizer to the gradients divided by `batch_size`."""
        self._check_update(batch_size, ignore_stale_grad)
        with _tape.modes(records=False):
            self._apply(batch_size, {parameter: parameter.list_grad()[:1] for _, parameter in self._trained()})

    def _totals(self) -> dict[Parameter, list[NDArray]]:
        """Each on one or more workers. Every copy of the script takes part, so one with no new gradient gives zeros."""
        totals, parts, homes = {}, {}, {}
        for index, parameter in self._trained():
            variables = _variables(parameter)
            grads = [variable.grad for variable in variables]
            if len(grads) == 1 and not self._is_dist:
                totals[parameter] = grads
                continue
            fresh = [variable.grad for variable in variables if variable.fresh]
            parts[index] = fresh or ([grads[0].zeros_like()] if self._distributed else grads)
            homes[index] = grads[0].context
        sums = self._kvstore._sums(parts, homes) if parts else {}
        return totals | {self._params[index]: total for index, total in sums.items()}

    def _apply(self, batch_size: float, totals: Mapping[Parameter, list[NDArray]]) -> None:
        """The `totals` are for a trainer that updates once. Another takes each context's own gradient."""
        progress.spend_on("update")
        self._optimizer.rescale_grad = self._scale / batch_size
        if self._amp_loss_scaler is not None and self._overflows(totals):
            for _, parameter in self._trained():
                for variable in _variables(parameter):
                    variable.fresh = False
            progress.updated()
            return
        once, single, updated = [], [], []
        for index, parameter in self._trained():
            variables, copies = _variables(parameter), parameter._all_copies()
            if not (self._distributed or any(variable.fresh for variable in variables)):
                continue
            updated.append((variables, copies))
            if self._updates_once:
                once.append((index, totals[parameter], copies))
                continue
            due = [at for at in range(len(copies)) if self._kvstore is not None or variables[at].fresh]
            if due == [0]:
                single.append((index, variables[0].grad, copies[0]))
            else:
                self._update_copies(index, {at: (variables[at].grad, copies[at]) for at in due})
        for device in {copy._device for _, copies in updated for copy in copies} if probes.active else ():
            device.run(_end_step)
        update_all(self._updater, single)
        self._updater.update_copies(once)
        for variables, _ in updated:
            for variable in variables:
                variable.fresh = False
        _placing.catch_up()
        progress.updated()

    def _overflows(self, totals: Mapping[Parameter, list[NDArray]]) -> bool:
        """It judges what would be applied, so copies of the script agree, and a stale gradient does not count."""
        gradients = []
        for _, parameter in self._trained():
            fresh = [variable.grad for variable in _variables(parameter) if variable.fresh]
            if fresh or self._distributed:
                gradients += totals[parameter][:1] if self._updates_once or not fresh else fresh
        return self._amp_loss_scaler.judge(gradients)

    def _update_copies(self, index: int, due: Mapping[int, tuple[NDArray, NDArray]]) -> None:
        """The contexts take the same step, which counts once."""
        counts, updaters = self._optimizer._index_update_count, [self._updater_at(at) for at in due]
        before = counts.get(index, self._optimizer.begin_num_update)
        for number, (updater, (grad, weight)) in enumerate(zip(updaters, due.values())):
            if number:
                counts[index] = before
            updater(index, grad, weight)

    def _updater_at(self, position: int) -> optimizers.Updater:
        """A further context starts from the first one's states, which may have been loaded."""
        if not position:
            return self._updater
        if position not in self._other_updaters:
            updater = self._other_updaters[position] = optimizers.get_updater(self._optimizer)
            updater.states = deepcopy(self._updater.states)
        return self._other_updaters[position]

    def save_states(self, fname: str | os.PathLike[str]) -> None:
        """Write the optimizer's states, settings and counts of updates."""
        with replacing(fname) as file:
            file.write(self._updater.get_states(dump_optimizer=True))

    def load_states(self, fname: str | os.PathLike[str]) -> None:
        self._updater.set_states(Path(fname).read_bytes())
        self._other_updaters = {}
        self._optimizer.param_dict = dict(enumerate(self._params))

    def _trained(self) -> list[tuple[int, Parameter]]:
        """A parameter that still waits for its shape has been in no forward, so there is nothing to do for it."""
        return [
            (index, item) for index, item in enumerate(self._params) if item.grad_req != "null" and not item._pending
        ]

    def _check_update(self, batch_size: float, ignore_stale_grad: bool) -> None:
        # Loss scalers pass an array, which is NaN after an overflow, and the optimizer then skips the step.
        if not isinstance(batch_size, NDArray) and not batch_size > 0:
            raise ValueError(f"batch_size must be positive, not {batch_size}.")
        for parameter in () if ignore_stale_grad else self._params:
            if parameter.grad_req != "null" and not all(variable.fresh for variable in _variables(parameter)):
                raise UserWarning(
                    f"No backward has reached {parameter.name!r} on every context since the last step. "
                    "If only part of the model was used on purpose, pass ignore_stale_grad=True."
                )

    def _start_from_first_worker(self) -> None:
        for index, parameter in enumerate(self._params if self._distributed else ()):
            if index not in self._in_kvstore and not parameter._pending:
                self._kvstore.init(parameter.name, parameter._all_copies()[0])
                self._kvstore.pull(parameter.name, out=parameter._all_copies(), ignore_sparse=False)
                self._in_kvstore.add(index)


def _variables(parameter: Parameter) -> list[_tape.Variable]:
    return [copy._source for copy in parameter._all_copies() if isinstance(copy._source, _tape.Variable)]


def _end_step(device: Device) -> None:
    probes.end_step()
