"""`DistributedTrainer`."""

import warnings
from collections.abc import Mapping
from typing import Any

from oarlock_mx import _tape
from oarlock_mx.gluon.trainer import Trainer, _variables
from oarlock_mx.horovod._group import ReduceOp, joined
from oarlock_mx.horovod._optimizer import DistributedOptimizer, averaging_factors
from oarlock_mx.horovod._process_sets import global_process_set, group_of
from oarlock_mx.horovod.mxnet.compression import Compression


class DistributedTrainer(Trainer):
    """`step(batch_size)` takes this replica's batch size. It sums the gradients, and divides by the replicas too."""

    def __init__(
        self,
        params: Any,
        optimizer: Any,
        optimizer_params: Mapping[str, Any] | None = None,
        compression: Any = Compression.none,
        gradient_predivide_factor: float = 1.0,
        prefix: str | None = None,
        num_groups: int = 0,
        process_set: object = global_process_set,
    ) -> None:
        self._prescale, rescale = averaging_factors(group_of(process_set), gradient_predivide_factor)
        if isinstance(optimizer, DistributedOptimizer):
            warnings.warn("A DistributedTrainer needs no DistributedOptimizer, and uses the one inside.", stacklevel=2)
            optimizer, rescale = optimizer._optimizer, rescale / optimizer._rescale
        super().__init__(params, optimizer, optimizer_params, kvstore=None)
        self._scale *= rescale
        self._compression = compression
        self._prefix = prefix or ""

    def step(self, batch_size: float, ignore_stale_grad: bool = False) -> None:
        if ignore_stale_grad:
            self._agree_on_what_is_fresh()
        super().step(batch_size, ignore_stale_grad)

    def _allreduce_grads(self) -> None:
        """Over the replicas, and over each one's contexts."""
        group, gradients = joined(), [parameter.list_grad() for _, parameter in self._trained()]
        for first, *others in gradients:
            for other in others:
                first += other.as_in_context(first.context)
        if group.size > 1:
            packed = [self._compression.compress(first) for first, *_ in gradients]
            call = f"{self._prefix}DistributedTrainer.step"
            group.reduce(call, [array for array, _ in packed], ReduceOp.Sum, self._prescale)
            for (first, *_), each in zip(gradients, packed):
                if (total := self._compression.decompress(*each)) is not first:
                    total.copyto(first)
        for first, *others in gradients:
            for other in others:
                first.copyto(other)

    def _agree_on_what_is_fresh(self) -> None:
        """A parameter that only some replicas used must be updated by all, or their weights would drift apart."""
        variables = [_variables(parameter) for _, parameter in self._trained()]
        own = [any(variable.fresh for variable in copies) for copies in variables]
        call = f"{self._prefix}DistributedTrainer.step({len(own)} parameters, ignore_stale_grad=True)"
        for copies, fresh in zip(variables, zip(*joined().gather(call, own))):
            for variable in (variable for variable in copies if any(fresh) and not variable.fresh):
                with _tape.modes(records=False):
                    variable.grad[:] = 0
                variable.fresh = True
