"""`DistributedOptimizer`, and how a Module updates with one."""

from typing import Any

from oarlock_engine.ir.arrays import Array
from oarlock_engine.ir.devices import Device
from oarlock_engine.parallel.data_parallel import DataParallel
from oarlock_engine.parallel.exchange import Exchange
from oarlock_mx._launch import current_launch
from oarlock_mx.base import _as_list
from oarlock_mx.context import Context
from oarlock_mx.horovod._group import Group, ReduceOp, joined
from oarlock_mx.horovod._process_sets import global_process_set, group_of
from oarlock_mx.ndarray.ndarray import NDArray
from oarlock_mx.optimizer import Optimizer

_UPDATING = ("update", "update_multi_precision", "create_state", "create_state_multi_precision", "_do_allreduce")


def averaging_factors(group: Group, gradient_predivide_factor: float) -> tuple[float, float]:
    """For the gradients before their sum, and for the optimizer's `rescale_grad`. Together they make the mean."""
    if not gradient_predivide_factor > 0:
        raise ValueError(f"gradient_predivide_factor must be positive, not {gradient_predivide_factor!r}.")
    return (1, 1) if group.size == 1 else (1 / gradient_predivide_factor, gradient_predivide_factor / group.size)


class DistributedOptimizer(Optimizer):
    """Updates with the mean of the replicas' gradients: it sums them, and divides `optimizer.rescale_grad`.

    As in Horovod, it shows the attributes of `optimizer`, but one that is set on it does not reach that.
    """

    _takes_lists = True

    def __init__(
        self,
        optimizer: Optimizer,
        gradient_predivide_factor: float = 1.0,
        num_groups: int = 0,
        process_set: object = global_process_set,
    ) -> None:
        if not isinstance(optimizer, Optimizer):
            raise TypeError(f"It takes an Optimizer, such as mx.optimizer.create('sgd'), not {optimizer!r}.")
        self._optimizer = optimizer
        self._prescale, self._rescale = averaging_factors(group_of(process_set), gradient_predivide_factor)
        optimizer.rescale_grad *= self._rescale

    def __getattr__(self, name: str) -> Any:
        # A copy that is being made has none yet.
        if name == "_optimizer":
            raise AttributeError(name)
        return getattr(self._optimizer, name)

    def create_state(self, index: Any, weight: NDArray) -> Any:
        return self._optimizer.create_state(index, weight)

    @property
    def _puts_master_last(self) -> bool:  # type: ignore[override]
        return self._optimizer._puts_master_last

    def _swapped_if_master_last(self, state: Any) -> Any:
        return self._optimizer._swapped_if_master_last(state)

    def create_state_multi_precision(self, index: Any, weight: NDArray) -> Any:
        return self._optimizer.create_state_multi_precision(index, weight)

    def update(self, index: Any, weight: Any, grad: Any, state: Any) -> None:
        """Each argument may be a list instead, and the gradients are then summed together."""
        self._do_allreduce(index, grad)
        for arguments in _one_by_one(index, weight, grad, state):
            self._optimizer.update(*arguments)

    def update_multi_precision(self, index: Any, weight: Any, grad: Any, state: Any) -> None:
        self._do_allreduce(index, grad)
        for arguments in _one_by_one(index, weight, grad, state):
            self._optimizer.update_multi_precision(*arguments)

    def set_learning_rate(self, lr: float) -> None:
        self._optimizer.set_learning_rate(lr)

    def set_lr_mult(self, args_lr_mult: Any) -> None:
        self._optimizer.set_lr_mult(args_lr_mult)

    def set_wd_mult(self, args_wd_mult: Any) -> None:
        self._optimizer.set_wd_mult(args_wd_mult)

    def _do_allreduce(self, index: Any, grad: Any) -> None:
        joined().reduce("DistributedOptimizer.update", _as_list(grad), ReduceOp.Sum, self._prescale)


def _one_by_one(index: Any, *arrays: Any) -> Any:
    return zip(index, *arrays, strict=True) if isinstance(index, list | tuple) else [(index, *arrays)]


class _Replicas(Exchange):
    """Sums a Module's flat gradients where they lie."""

    def __init__(self, parallel: DataParallel, prescale: float) -> None:
        self.rank = joined().rank
        self.gradients = parallel.exchange.gradients
        self._flat = NDArray(self.gradients, Context(parallel.device.kind))
        self._prescale = prescale

    def push(self, bucket: int) -> None:
        """A script may change the gradients until its update."""

    def pull(self, note: Any = None) -> tuple[Array, list[Any]]:
        joined().reduce("Module.update", [self._flat], ReduceOp.Sum, self._prescale)
        return self.gradients, []

    def gather(self, value: Any, to_all: bool = True) -> list[Any]:
        return joined().gather("Module.update()", value)


def unwrapped_for(share: Any, optimizer: Optimizer) -> Optimizer:
    """What the Module with this `Share` is to update with. It does a `DistributedOptimizer`'s sums itself, in one."""
    prescale = None
    if isinstance(optimizer, DistributedOptimizer) and all(
        getattr(getattr(optimizer, hook), "__func__", None) is getattr(DistributedOptimizer, hook) for hook in _UPDATING
    ):
        optimizer._optimizer.idx2name = optimizer.idx2name
        prescale, optimizer = optimizer._prescale, optimizer._optimizer
    if current_launch().peers is not None:
        share.current_device().run(_choose_peers, share.runner, prescale)
    return optimizer


def _choose_peers(device: Device, runner: Any, prescale: float | None) -> None:
    parallel = runner.parallel
    if prescale is not None:
        parallel.peers = _Replicas(parallel, prescale)
    elif isinstance(parallel.peers, _Replicas):
        parallel.peers = None
