"""BucketingModule: a Module for each bucket key, all over one set of weights."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from oarlock_mx import symbol as symbols
from oarlock_mx.base import MXNetError
from oarlock_mx.context import cpu
from oarlock_mx.model import load_params
from oarlock_mx.module.base_module import BaseModule
from oarlock_mx.module.module import Module
from oarlock_mx.name import NameManager
from oarlock_mx.ndarray.creation import array, load, save

__all__ = ["BucketingModule"]

_OF_CURRENT_BUCKET = """
    backward get_input_grads get_outputs get_params get_states load_optimizer_states save_optimizer_states set_states
    update update_metric
"""


class BucketingModule(BaseModule):
    """`sym_gen(key)` gives a bucket's symbol, data names and label names. The default bucket has every parameter."""

    def __init__(
        self,
        sym_gen: Callable[[Any], Any],
        default_bucket_key: Any = None,
        logger: Any = logging,
        context: Any = cpu(),  # noqa: B008
        work_load_list: Any = None,
        fixed_param_names: Any = None,
        state_names: Any = None,
        group2ctxs: Any = None,
        compression_params: Any = None,
    ) -> None:
        super().__init__(logger)
        if default_bucket_key is None:
            raise ValueError("BucketingModule needs a default_bucket_key.")
        self._sym_gen = sym_gen
        self._default_bucket_key = default_bucket_key
        self._options = (
            logger,
            context,
            work_load_list,
            fixed_param_names,
            state_names,
            group2ctxs,
            compression_params,
        )
        self._default = self._curr_module = self._new_module(default_bucket_key)
        self._buckets = {default_bucket_key: self._default}
        self._grad_req: Any = "write"
        self._monitor: Any = None

    @property
    def symbol(self) -> Any:
        return self._curr_module.symbol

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
        if shared_module is not None:
            raise ValueError("A BucketingModule shares weights among its buckets, and with no other module.")
        if force_rebind or not self.binded:
            self._buckets, self._curr_module = {self._default_bucket_key: self._default}, self._default
            self.binded, self.for_training, self.inputs_need_grad = True, for_training, inputs_need_grad
            self._grad_req = grad_req
        self._default.bind(data_shapes, label_shapes, for_training, inputs_need_grad, force_rebind, None, grad_req)

    def switch_bucket(self, bucket_key: Any, data_shapes: Any, label_shapes: Any = None) -> None:
        if not self.binded:
            raise MXNetError("The module is not ready: call bind first.")
        if bucket_key not in self._buckets:
            module = self._new_module(bucket_key)
            modes = (self.for_training, self.inputs_need_grad)
            module.bind(data_shapes, label_shapes, *modes, shared_module=self._default, grad_req=self._grad_req)
            if self._monitor is not None:
                module.install_monitor(self._monitor)
            self._buckets[bucket_key] = module
        self._curr_module = self._buckets[bucket_key]

    def init_params(self, *args: Any, **kwargs: Any) -> None:
        self._default.init_params(*args, **kwargs)
        self.params_initialized = True

    def set_params(self, *args: Any, **kwargs: Any) -> None:
        self._default.set_params(*args, **kwargs)
        self.params_initialized = True

    def init_optimizer(self, *args: Any, **kwargs: Any) -> None:
        self._default.init_optimizer(*args, **kwargs)
        for module in self._buckets.values():
            module.borrow_optimizer(self._default)
        self.optimizer_initialized = True

    def forward(self, data_batch: Any, is_train: bool | None = None) -> None:
        self._module_for(data_batch).forward(data_batch, is_train)

    def forward_backward(self, data_batch: Any) -> None:
        if type(self) is BucketingModule:
            self._module_for(data_batch).forward_backward(data_batch)
        else:
            super().forward_backward(data_batch)

    def install_monitor(self, mon: Any) -> None:
        self._monitor = mon
        for module in self._buckets.values():
            module.install_monitor(mon)

    def save_checkpoint(self, prefix: str, epoch: int, remove_amp_cast: bool = False) -> None:
        """The parameters, each bucket's symbol as `prefix-KEY-symbol.json`, and the keys as `prefix.buckets`."""
        self.save_params(f"{prefix}-{epoch:04d}.params")
        for key, module in self._buckets.items():
            module.symbol.save(f"{prefix}-{key}-symbol.json")
        save(f"{prefix}.buckets", array(np.array(list(self._buckets)), cpu(), "int32"))

    @staticmethod
    def load(
        prefix: str, epoch: int, sym_gen: Any = None, default_bucket_key: Any = None, **kwargs: Any
    ) -> "BucketingModule":
        saved = {
            key: symbols.load(Path(f"{prefix}-{key}-symbol.json"))
            for key in load(f"{prefix}.buckets")[0].asnumpy().tolist()
        }
        return BucketingModule.load_dict(saved, sym_gen, default_bucket_key, *load_params(prefix, epoch), **kwargs)

    @staticmethod
    def load_dict(
        sym_dict: Any = None,
        sym_gen: Any = None,
        default_bucket_key: Any = None,
        arg_params: Any = None,
        aux_params: Any = None,
        **kwargs: Any,
    ) -> "BucketingModule":
        """A bucket whose symbol is in `sym_dict` uses that one, with the names that `sym_gen` gives."""

        def generate(key: Any) -> tuple[Any, ...]:
            made, *names = sym_gen(key)
            return ((sym_dict or {}).get(key, made), *names)

        loaded = BucketingModule(generate, default_bucket_key, **kwargs)
        loaded._default._arg_params, loaded._default._aux_params = arg_params, aux_params
        loaded.params_initialized = loaded._default.params_initialized = True
        return loaded

    def _new_module(self, key: Any) -> Module:
        # Counting from zero each time gives unnamed layers the same parameters in every bucket.
        with NameManager():
            symbol, data_names, label_names = self._sym_gen(key)
        return Module(symbol, data_names, label_names, *self._options)

    def _module_for(self, batch: Any) -> Module:
        key = self._default_bucket_key if batch.bucket_key is None else batch.bucket_key
        self.switch_bucket(key, batch.provide_data, batch.provide_label)
        return self._curr_module


def _delegate_to_current_bucket() -> None:
    def method(name: str) -> Callable[..., Any]:
        return lambda self, *args, **kwargs: getattr(self._curr_module, name)(*args, **kwargs)

    def attribute(name: str) -> property:
        return property(lambda self: getattr(self._curr_module, name))

    for name in _OF_CURRENT_BUCKET.split():
        setattr(BucketingModule, name, method(name))
    for name in ("data_names", "output_names", "data_shapes", "label_shapes", "output_shapes"):
        setattr(BucketingModule, name, attribute(name))


_delegate_to_current_bucket()
