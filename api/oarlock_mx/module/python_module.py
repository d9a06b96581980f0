"""Modules that compute in Python, as links of a `SequentialModule`."""

import logging
from collections.abc import Callable, Sequence
from typing import Any

from oarlock_mx.base import MXNetError
from oarlock_mx.module.base_module import DEFAULT_INITIALIZER, DEFAULT_OPTIMIZER_PARAMS, BaseModule, _parse_data_desc
from oarlock_mx.ndarray.creation import array
from oarlock_mx.ndarray.ndarray import NDArray

__all__ = ["PythonLossModule", "PythonModule"]


class PythonModule(BaseModule):
    """One with no parameters. A subclass defines `_compute_output_shapes`, `forward`, `backward` and the getters."""

    def __init__(
        self,
        data_names: Sequence[str],
        label_names: Sequence[str] | None,
        output_names: Sequence[str],
        logger: Any = logging,
    ) -> None:
        super().__init__(logger)
        self._data_names, self._output_names = list(data_names), list(output_names)
        self._label_names = None if label_names is None else list(label_names)
        self._data_shapes: Any = None
        self._label_shapes: Any = None
        self._output_shapes: Any = None

    @property
    def data_names(self) -> list[str]:
        return self._data_names

    @property
    def output_names(self) -> list[str]:
        return self._output_names

    @property
    def data_shapes(self) -> Any:
        return self._data_shapes

    @property
    def label_shapes(self) -> Any:
        return self._label_shapes

    @property
    def output_shapes(self) -> Any:
        return self._output_shapes

    def bind(
        self,
        data_shapes: Any,
        label_shapes: Any = None,
        for_training: bool = True,
        inputs_need_grad: bool = False,
        force_rebind: bool = False,
        shared_module: Any = None,
        grad_req: str = "write",
    ) -> None:
        if self.binded and not force_rebind:
            self.logger.warning("The module is already bound. Pass force_rebind=True to bind it again.")
            return
        if grad_req != "write":
            raise ValueError(f"A {type(self).__name__} takes only grad_req='write', not {grad_req!r}.")
        self._data_shapes, self._label_shapes = _parse_data_desc(
            self._data_names, self._label_names, data_shapes, label_shapes
        )
        self._output_shapes = self._compute_output_shapes()
        self.binded, self.for_training, self.inputs_need_grad = True, for_training, inputs_need_grad

    def _compute_output_shapes(self) -> Any:
        """A name and a shape for each output, from `_data_shapes` and `_label_shapes`."""
        raise NotImplementedError(f"{type(self).__name__} must define _compute_output_shapes.")

    def get_params(self) -> tuple[dict[str, NDArray], dict[str, NDArray]]:
        return {}, {}

    def init_params(
        self,
        initializer: Any = DEFAULT_INITIALIZER,
        arg_params: Any = None,
        aux_params: Any = None,
        allow_missing: bool = False,
        force_init: bool = False,
        allow_extra: bool = False,
    ) -> None:
        self.params_initialized = True

    def init_optimizer(
        self,
        kvstore: Any = "local",
        optimizer: Any = "sgd",
        optimizer_params: Any = DEFAULT_OPTIMIZER_PARAMS,
        force_init: bool = False,
    ) -> None:
        self.optimizer_initialized = True

    def update(self) -> None:
        """A subclass that has parameters updates them here."""

    def update_metric(self, eval_metric: Any, labels: Any, pre_sliced: bool = False) -> None:
        """One that was bound without labels adds nothing."""
        if self._label_shapes is None:
            return
        if pre_sliced:
            raise ValueError(f"A {type(self).__name__} has one context, so it takes no pre_sliced labels.")
        eval_metric.update(labels, self.get_outputs())


class PythonLossModule(PythonModule):
    """Its output is its input, the scores. `grad_func(scores, labels)`, or a `_backward_impl`, gives their gradient."""

    def __init__(
        self,
        name: str = "pyloss",
        data_names: Sequence[str] = ("data",),
        label_names: Sequence[str] = ("softmax_label",),
        logger: Any = logging,
        grad_func: Callable[[NDArray, NDArray], Any] | None = None,
    ) -> None:
        if len(data_names) != 1 or len(label_names) != 1:
            raise ValueError(f"A loss module takes one input and one label, not {data_names} and {label_names}.")
        if grad_func is not None and not callable(grad_func):
            raise TypeError(f"grad_func must be a function of the scores and the labels, not {grad_func!r}.")
        super().__init__(data_names, label_names, [f"{name}_output"], logger)
        self._name, self._grad_func = name, grad_func
        self._scores: Any = None
        self._labels: Any = None
        self._scores_grad: Any = None

    def _compute_output_shapes(self) -> Any:
        return [(self._output_names[0], self._data_shapes[0][1])]

    def forward(self, data_batch: Any, is_train: bool | None = None) -> None:
        self._scores = data_batch.data[0]
        if self.for_training if is_train is None else is_train:
            self._labels = data_batch.label[0]

    def get_outputs(self, merge_multi_context: bool = True) -> list[Any]:
        return [self._scores if merge_multi_context else [self._scores]]

    def backward(self, out_grads: Any = None) -> None:
        if out_grads is not None:
            raise ValueError("A loss module makes its own gradient, so it takes no out_grads.")
        if not self.for_training:
            raise MXNetError("backward needs a module that was bound with for_training=True.")
        self._backward_impl()

    def _backward_impl(self) -> None:
        if self._grad_func is None:
            raise NotImplementedError(f"{type(self).__name__} needs a grad_func, or a _backward_impl of its own.")
        gradient = self._grad_func(self._scores, self._labels)
        self._scores_grad = (
            gradient if isinstance(gradient, NDArray) else array(gradient, self._scores.context, self._scores.dtype)
        )

    def get_input_grads(self, merge_multi_context: bool = True) -> list[Any]:
        return [self._scores_grad if merge_multi_context else [self._scores_grad]]
