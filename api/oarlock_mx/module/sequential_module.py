"""SequentialModule: modules in a row, each fed the outputs of the one before."""

import collections
import copy
import logging
from typing import Any, NamedTuple

from oarlock_mx.base import MXNetError
from oarlock_mx.io import DataDesc
from oarlock_mx.module.base_module import DEFAULT_INITIALIZER, DEFAULT_OPTIMIZER_PARAMS, BaseModule
from oarlock_mx.ndarray.ndarray import NDArray

__all__ = ["SequentialModule"]


class _Stage(NamedTuple):
    module: Any
    take_labels: bool
    auto_wiring: bool


class SequentialModule(BaseModule):
    """Every result between two modules passes through the script's process, so one symbol is faster."""

    META_TAKE_LABELS, META_AUTO_WIRING = "take_labels", "auto_wiring"

    def __init__(self, logger: Any = logging) -> None:
        super().__init__(logger)
        self._stages: list[_Stage] = []

    def add(self, module: Any, take_labels: bool = False, auto_wiring: bool = False) -> "SequentialModule":
        """With `auto_wiring`, its data are the earlier module's outputs by position, whatever their names."""
        self._stages.append(_Stage(module, take_labels, auto_wiring))
        self.binded = self.params_initialized = self.optimizer_initialized = False
        return self

    @property
    def _modules(self) -> list[Any]:
        if not self._stages:
            raise MXNetError("The SequentialModule is empty: add a module first.")
        return [stage.module for stage in self._stages]

    @property
    def data_names(self) -> list[str]:
        return self._modules[0].data_names if self._stages else []

    @property
    def output_names(self) -> list[str]:
        return self._modules[-1].output_names if self._stages else []

    @property
    def data_shapes(self) -> Any:
        return self._modules[0].data_shapes

    @property
    def label_shapes(self) -> Any:
        return next((stage.module.label_shapes for stage in self._stages if stage.take_labels), None)

    @property
    def output_shapes(self) -> Any:
        return self._modules[-1].output_shapes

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
        if shared_module is not None:
            raise ValueError("A SequentialModule takes no shared_module.")
        for position, (module, stage) in enumerate(zip(self._modules, self._stages)):
            if stage.auto_wiring:
                if len(module.data_names) != len(data_shapes):
                    raise ValueError(f"Module {position} takes {module.data_names}, but would be given {data_shapes}.")
                data_shapes = [(name, each[1]) for name, each in zip(module.data_names, data_shapes)]
            module.bind(
                data_shapes=data_shapes,
                label_shapes=label_shapes if stage.take_labels else None,
                for_training=for_training,
                inputs_need_grad=inputs_need_grad or (for_training and position > 0),
                force_rebind=force_rebind,
                grad_req=grad_req,
            )
            data_shapes = module.output_shapes
        self.binded, self.for_training, self.inputs_need_grad = True, for_training, inputs_need_grad

    def get_params(self) -> tuple[dict[str, NDArray], dict[str, NDArray]]:
        arg_params, aux_params = (
            {name: array for own in role for name, array in own.items()}
            for role in zip(*(module.get_params() for module in self._modules))
        )
        return arg_params, aux_params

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
            return
        for module in self._modules:
            module.init_params(initializer, arg_params, aux_params, allow_missing, force_init, allow_extra=True)
        owners = collections.Counter(name for module in self._modules for own in module.get_params() for name in own)
        if repeated := [name for name, count in owners.items() if count > 1]:
            raise ValueError(f"Several of the modules have {', '.join(repeated)}. Each needs names of its own.")
        self.params_initialized = True

    def init_optimizer(
        self,
        kvstore: Any = "local",
        optimizer: Any = "sgd",
        optimizer_params: Any = DEFAULT_OPTIMIZER_PARAMS,
        force_init: bool = False,
    ) -> None:
        for module in self._modules:
            module.init_optimizer(kvstore, optimizer, optimizer_params, force_init)
        self.optimizer_initialized = True

    def forward(self, data_batch: Any, is_train: bool | None = None) -> None:
        first, *others = self._modules
        first.forward(data_batch, is_train)
        for earlier, module in zip(self._modules, others):
            batch = copy.copy(data_batch)
            batch.data = earlier.get_outputs()
            batch.provide_data = [DataDesc(name, array.shape) for name, array in zip(earlier.output_names, batch.data)]
            module.forward(batch, is_train)

    def backward(self, out_grads: Any = None) -> None:
        first, *others = self._modules
        for module in reversed(others):
            module.backward(out_grads)
            out_grads = module.get_input_grads()
        first.backward(out_grads)

    def update(self) -> None:
        for module in self._modules:
            module.update()

    def get_outputs(self, merge_multi_context: bool = True) -> list[Any]:
        return self._modules[-1].get_outputs(merge_multi_context)

    def get_input_grads(self, merge_multi_context: bool = True) -> list[Any]:
        return self._modules[0].get_input_grads(merge_multi_context)

    def update_metric(self, eval_metric: Any, labels: Any, pre_sliced: bool = False) -> None:
        for stage in self._stages:
            if stage.take_labels:
                stage.module.update_metric(eval_metric, labels, pre_sliced)

    def install_monitor(self, mon: Any) -> None:
        for module in self._modules:
            module.install_monitor(mon)
