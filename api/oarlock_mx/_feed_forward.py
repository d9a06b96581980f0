"""FeedForward: the forerunner of Module, and here a thin layer over it. Programs know it from `mx.model`."""

import inspect
import logging
from typing import Any

import numpy as np

from oarlock_mx import model
from oarlock_mx.context import cpu
from oarlock_mx.io import NDArrayIter, ResizeIter
from oarlock_mx.module.base_module import DEFAULT_INITIALIZER, _as_list
from oarlock_mx.module.module import Module


class FeedForward:
    """Other keywords are the optimizer's. Data is an iterator, or an array `X` with its labels `y`."""

    def __init__(
        self,
        symbol: Any,
        ctx: Any = None,
        num_epoch: int | None = None,
        epoch_size: int | None = None,
        optimizer: Any = "sgd",
        initializer: Any = DEFAULT_INITIALIZER,
        numpy_batch_size: int = 128,
        arg_params: Any = None,
        aux_params: Any = None,
        allow_extra_params: bool = False,
        begin_epoch: int = 0,
        **kwargs: Any,
    ) -> None:
        """Parameters that the symbol lacks are left out, whatever `allow_extra_params` is."""
        if not hasattr(symbol, "list_arguments"):
            raise TypeError("FeedForward takes one symbol. Use a BucketingModule for a function that makes them.")
        self.symbol, self.ctx = symbol, _as_list(ctx) or [cpu()]
        self.begin_epoch, self.num_epoch, self.epoch_size = begin_epoch, num_epoch, epoch_size
        self.optimizer, self.initializer, self.kwargs = optimizer, initializer, kwargs
        self.numpy_batch_size = numpy_batch_size
        self.arg_params, self.aux_params = arg_params, aux_params

    def fit(
        self,
        X: Any,
        y: Any = None,
        eval_data: Any = None,
        eval_metric: Any = "acc",
        epoch_end_callback: Any = None,
        batch_end_callback: Any = None,
        kvstore: Any = "local",
        logger: Any = None,
        work_load_list: Any = None,
        monitor: Any = None,
        eval_end_callback: Any = None,
        eval_batch_end_callback: Any = None,
    ) -> None:
        if y is None and hasattr(X, "shape"):
            raise ValueError("Training on an array X needs its labels y.")
        data = self._batches(X, y, trains=True)
        if isinstance(eval_data, tuple | list):
            if eval_data[1] is None and hasattr(eval_data[0], "shape"):
                raise ValueError("eval_data needs its labels, as in (X, y).")
            eval_data = self._batches(eval_data[0], eval_data[1], trains=False)
        module = self._module(data, self.ctx, logger=logger or logging, work_load_list=work_load_list)
        module.fit(
            data if self.epoch_size is None else ResizeIter(data, self.epoch_size, reset_internal=False),
            eval_data,
            eval_metric,
            epoch_end_callback,
            batch_end_callback,
            kvstore,
            self.optimizer,
            self.kwargs,
            eval_end_callback,
            eval_batch_end_callback,
            self.initializer,
            self.arg_params,
            self.aux_params,
            allow_missing=True,
            begin_epoch=self.begin_epoch,
            num_epoch=self.num_epoch,
            monitor=monitor,
        )
        self.arg_params, self.aux_params = module.get_params()

    def predict(self, X: Any, num_batch: int | None = None, return_data: bool = False, reset: bool = True) -> Any:
        """NumPy arrays: the outputs and, with `return_data`, the data and the labels. One array comes bare."""
        data = self._batches(X, None, trains=False)
        collected: tuple[list[Any], ...] = ([], [], [])
        for outputs, _, batch in self._predictor(data).iter_predict(data, num_batch, reset):
            collected[0].append([output.asnumpy() for output in outputs])
            for batches, arrays in zip(collected[1:], (batch.data, batch.label) if return_data else ()):
                batches.append([array.asnumpy()[: len(array) - (batch.pad or 0)] for array in arrays or ()])
        joined = [[np.concatenate(parts) for parts in zip(*batches)] for batches in collected]
        results = tuple(arrays[0] if len(arrays) == 1 else arrays for arrays in joined)
        return results if return_data else results[0]

    def score(
        self,
        X: Any,
        eval_metric: Any = "acc",
        num_batch: int | None = None,
        batch_end_callback: Any = None,
        reset: bool = True,
    ) -> Any:
        """The metric's value over an iterator, or a list if it has several."""
        if hasattr(X, "shape"):
            raise TypeError("score needs labels, so it takes an iterator and not an array.")
        scores = self._predictor(X).score(X, eval_metric, num_batch, batch_end_callback, reset=reset)
        values = [value for _, value in scores]
        return values[0] if len(values) == 1 else values

    def save(self, prefix: str, epoch: int | None = None, remove_amp_cast: bool = True) -> None:
        epoch = self.num_epoch if epoch is None else epoch
        if epoch is None:
            raise ValueError("save needs an epoch, since the model has no num_epoch.")
        model.save_checkpoint(prefix, epoch, self.symbol, *self._params())

    @staticmethod
    def load(prefix: str, epoch: int, ctx: Any = None, **kwargs: Any) -> "FeedForward":
        symbol, arg_params, aux_params = model.load_checkpoint(prefix, epoch)
        return FeedForward(symbol, ctx, arg_params=arg_params, aux_params=aux_params, begin_epoch=epoch, **kwargs)

    @staticmethod
    def create(
        symbol: Any,
        X: Any,
        y: Any = None,
        ctx: Any = None,
        num_epoch: int | None = None,
        epoch_size: int | None = None,
        optimizer: Any = "sgd",
        initializer: Any = DEFAULT_INITIALIZER,
        **kwargs: Any,
    ) -> "FeedForward":
        """Make a model and train it. It takes the keywords of the constructor and of `fit`."""
        of_fit = {name: kwargs.pop(name) for name in inspect.signature(FeedForward.fit).parameters if name in kwargs}
        created = FeedForward(symbol, ctx, num_epoch, epoch_size, optimizer, initializer, **kwargs)
        created.fit(X, y, **of_fit)
        return created

    def _params(self) -> tuple[Any, Any]:
        if self.arg_params is None:
            raise ValueError("The model has no parameters yet: call fit, or pass arg_params.")
        return self.arg_params, self.aux_params or {}

    def _batches(self, X: Any, y: Any, trains: bool) -> Any:
        if not hasattr(X, "shape"):
            return X
        labels = np.zeros(len(X)) if y is None else y.reshape(-1) if y.shape[1:] == (1,) else y
        ending = "roll_over" if trains else "pad"
        return NDArrayIter(X, labels, min(len(X), self.numpy_batch_size), shuffle=trains, last_batch_handle=ending)

    def _module(self, data: Any, contexts: Any, **options: Any) -> Module:
        data_names, label_names = ([each[0] for each in role or ()] for role in (data.provide_data, data.provide_label))
        return Module(self.symbol, data_names, label_names, context=contexts, **options)

    def _predictor(self, data: Any) -> Module:
        module = self._module(data, self.ctx[:1])
        module.bind(data.provide_data, data.provide_label, for_training=False)
        module.set_params(*self._params())
        return module


FeedForward.__module__ = "oarlock_mx.model"
