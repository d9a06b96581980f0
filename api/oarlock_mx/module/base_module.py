"""BaseModule: the loops that train, score and predict, over the few steps that a subclass defines."""

import inspect
import itertools
import logging
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from oarlock_engine.support import figures
from oarlock_engine.support.errors import did_you_mean
from oarlock_mx import metric as metrics
from oarlock_mx._loops import LoopParts, checkpointed
from oarlock_mx._progress import progress
from oarlock_mx.initializer import Uniform
from oarlock_mx.io import DataBatch, DataDesc
from oarlock_mx.metric._composite import global_values_as_of_now
from oarlock_mx.model import BatchEndParam
from oarlock_mx.module._batches import descriptions
from oarlock_mx.ndarray.creation import array, concatenate, load, save
from oarlock_mx.ndarray.ndarray import NDArray

__all__ = ["BaseModule"]

DEFAULT_INITIALIZER = Uniform(0.01)
DEFAULT_OPTIMIZER_PARAMS = (("learning_rate", 0.01),)


def _as_list(value: Any) -> list[Any]:
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]


def _check_input_names(symbol: Any, names: Sequence[str], typename: str, throw: bool) -> None:
    """Without `throw`, a name that the symbol lacks is only warned of."""
    arguments = symbol.list_arguments()
    for name in (name for name in names if name not in arguments):
        message = f"The module's {typename}_names has {name!r}, but the symbol has no such input. "
        message += did_you_mean(name, arguments)
        if throw:
            raise ValueError(message)
        warnings.warn(message, stacklevel=2)


def _parse_data_desc(
    data_names: Sequence[str], label_names: Sequence[str] | None, data_shapes: Any, label_shapes: Any
) -> tuple[list[DataDesc], list[DataDesc] | None]:
    """Pairs of a name and a shape, as `DataDesc`s. The labels need not all be there."""
    data = descriptions(data_shapes)
    if sorted(found := [each.name for each in data]) != sorted(data_names):
        raise ValueError(f"The data has {found}, but the module's data_names are {list(data_names)}.")
    return data, None if label_shapes is None else descriptions(label_shapes)


def _call_with_what_it_takes(method: Any, *args: Any, **options: Any) -> Any:
    """Subclasses were written against older signatures, which lack keywords that a caller then has no use for."""
    known = inspect.signature(method).parameters
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in known.values())
    for name in [name for name in options if name not in known and not takes_any]:
        if options.pop(name):
            raise TypeError(f"{method.__qualname__} does not take {name}.")
    return method(*args, **options)


def _without_filler(output: NDArray, batch: Any, iterator: Any) -> NDArray:
    """An output may have several rows for each of the batch's. One that has none, like a loss, stays whole."""
    if not (pad := batch.pad or 0):
        return output
    described = descriptions(getattr(batch, "provide_data", None) or getattr(iterator, "provide_data", None))
    if described and DataDesc.get_batch_axis(described[0].layout) != 0:
        return output[: len(output) - pad]
    each, odd = divmod(len(output), len(batch.data[0]))
    return output if odd else output[: len(output) - pad * each]


def _rows(batch: Any, iterator: Any) -> int:
    """0 for a batch of a user's own form."""
    try:
        described = descriptions(getattr(batch, "provide_data", None) or iterator.provide_data)
        return int(batch.data[0].shape[DataDesc.get_batch_axis(described[0].layout)])
    except (AttributeError, LookupError, TypeError, ValueError):
        return 0


class BaseModule:
    """A subclass defines `bind`, `init_params`, `init_optimizer`, `forward`, `backward`, `update` and the getters."""

    def __init__(self, logger: Any = logging) -> None:
        self.logger = logger
        self.binded = self.for_training = self.inputs_need_grad = False
        self.params_initialized = self.optimizer_initialized = False
        self._symbol: Any = None

    @property
    def symbol(self) -> Any:
        return self._symbol

    def fit(
        self,
        train_data: Any,
        eval_data: Any = None,
        eval_metric: Any = "acc",
        epoch_end_callback: Any = None,
        batch_end_callback: Any = None,
        kvstore: Any = "local",
        optimizer: Any = "sgd",
        optimizer_params: Any = DEFAULT_OPTIMIZER_PARAMS,
        eval_end_callback: Any = None,
        eval_batch_end_callback: Any = None,
        initializer: Any = DEFAULT_INITIALIZER,
        arg_params: Any = None,
        aux_params: Any = None,
        allow_missing: bool = False,
        force_rebind: bool = False,
        force_init: bool = False,
        begin_epoch: int = 0,
        num_epoch: int | None = None,
        validation_metric: Any = None,
        monitor: Any = None,
        sparse_row_id_fn: Any = None,
    ) -> None:
        """Train from `begin_epoch` up to `num_epoch`. A batch callback's `locals` are this method's."""
        if num_epoch is None:
            raise ValueError("fit needs num_epoch.")
        self.bind(
            data_shapes=train_data.provide_data,
            label_shapes=train_data.provide_label,
            for_training=True,
            force_rebind=force_rebind,
        )
        if monitor is not None:
            self.install_monitor(monitor)
        start = {"initializer": initializer, "arg_params": arg_params, "aux_params": aux_params}
        _call_with_what_it_takes(self.init_params, **start, allow_missing=allow_missing, force_init=force_init)
        self.init_optimizer(kvstore=kvstore, optimizer=optimizer, optimizer_params=optimizer_params)
        eval_metric = metrics.create(eval_metric)

        latest: Callable[[], list[Any]] = list
        callbacks = epoch_end_callback, batch_end_callback, eval_end_callback, eval_batch_end_callback
        parts = LoopParts(
            model={"module": self},
            data={"train_data": train_data},
            others={"eval_data": eval_data, "metrics": (eval_metric, validation_metric), "callbacks": callbacks},
            after_restoring=lambda: train_data.reset(),
        )
        with (
            progress.fitting(begin_epoch, num_epoch, lambda: latest()),
            checkpointed(begin_epoch, num_epoch, parts) as loop,
        ):
            for epoch in range(loop.first, num_epoch):
                began = time.monotonic()
                eval_metric.reset()
                self._begin_epoch(epoch - begin_epoch, train_data)
                progress.begin_epoch(epoch)
                nbatch = None
                for nbatch, data_batch in enumerate(train_data):
                    if monitor is not None:
                        monitor.tic()
                    self._prepare(data_batch, sparse_row_id_fn)
                    self.forward_backward(data_batch)
                    self.update()
                    self._score_batch(eval_metric, data_batch)
                    if monitor is not None:
                        monitor.toc_print()
                    # Taken before the callbacks, since a progress log resets a metric that keeps no global totals.
                    latest = global_values_as_of_now(eval_metric)
                    progress.end_step(_rows(data_batch, train_data) if figures.are_wanted() else 0)
                    for callback in _as_list(batch_end_callback):
                        callback(BatchEndParam(epoch=epoch, nbatch=nbatch, eval_metric=eval_metric, locals=locals()))
                if nbatch is None:
                    advice = (
                        "It may be empty, have fewer rows than a batch, or be used up and need a reset()."
                        if epoch == begin_epoch
                        else "Its reset() must make it start again."
                    )
                    raise ValueError(f"train_data gave no batches in epoch {epoch}. {advice}")
                trained = latest()
                seconds = time.monotonic() - began
                progress.tell_pace()
                self._log_scores(epoch, "Train", trained)
                self.logger.info("Epoch[%d] Time cost=%.3f", epoch, seconds)

                # Every context goes on from the mean of the auxiliary states.
                params = self.get_params()
                self.set_params(*params)
                for callback in _as_list(epoch_end_callback):
                    callback(epoch, self.symbol, *params)
                validated = []
                if eval_data:
                    of_score = {"batch_end_callback": eval_batch_end_callback, "score_end_callback": eval_end_callback}
                    validated = self.score(eval_data, validation_metric or eval_metric, epoch=epoch, **of_score)
                    self._log_scores(epoch, "Validation", validated)
                progress.end_epoch(seconds, trained, validated)
                # Before the reset, which may start a generator or a thread.
                loop.end_epoch(epoch)
                train_data.reset()

    def score(
        self,
        eval_data: Any,
        eval_metric: Any,
        num_batch: int | None = None,
        batch_end_callback: Any = None,
        score_end_callback: Any = None,
        reset: bool = True,
        epoch: int = 0,
        sparse_row_id_fn: Any = None,
    ) -> list[tuple[str, Any]]:
        """The metric's names and values over the data. Filler rows do not count."""
        eval_metric = metrics.create(eval_metric)
        eval_metric.reset()
        count = 0
        for count, eval_batch in enumerate(self._forward_each(eval_data, num_batch, reset, sparse_row_id_fn), 1):
            self._score_batch(eval_metric, eval_batch)
            for callback in _as_list(batch_end_callback):
                callback(BatchEndParam(epoch=epoch, nbatch=count - 1, eval_metric=eval_metric, locals=locals()))
        for callback in _as_list(score_end_callback):
            callback(BatchEndParam(epoch=epoch, nbatch=count, eval_metric=eval_metric, locals=locals()))
        return eval_metric.get_name_value()

    def iter_predict(
        self, eval_data: Any, num_batch: int | None = None, reset: bool = True, sparse_row_id_fn: Any = None
    ) -> Iterator[tuple[list[NDArray], int, Any]]:
        """For each batch: its outputs without filler rows, its number, and the batch."""
        for number, batch in enumerate(self._forward_each(eval_data, num_batch, reset, sparse_row_id_fn)):
            yield [_without_filler(output, batch, eval_data).copy() for output in self.get_outputs()], number, batch

    def predict(
        self,
        eval_data: Any,
        num_batch: int | None = None,
        merge_batches: bool = True,
        reset: bool = True,
        always_output_list: bool = False,
        sparse_row_id_fn: Any = None,
    ) -> Any:
        """The outputs for an iterator, or the first output for one array."""
        if hasattr(eval_data, "shape"):
            self.forward(DataBatch([array(eval_data)]), is_train=False)
            return self.get_outputs()[0].copy()
        batches = self.iter_predict(eval_data, num_batch, reset, sparse_row_id_fn)
        collected = [outputs for outputs, _, _ in batches]
        if not merge_batches or not collected:
            return collected
        merged = [concatenate(parts) for parts in zip(*collected, strict=True)]
        return merged if always_output_list or len(merged) > 1 else merged[0]

    def forward_backward(self, data_batch: Any) -> None:
        self.forward(data_batch, is_train=True)
        self.backward()

    def set_params(
        self,
        arg_params: Any,
        aux_params: Any,
        allow_missing: bool = False,
        force_init: bool = True,
        allow_extra: bool = False,
    ) -> None:
        given = {"initializer": None, "arg_params": arg_params, "aux_params": aux_params}
        _call_with_what_it_takes(
            self.init_params, **given, allow_missing=allow_missing, force_init=force_init, allow_extra=allow_extra
        )

    def save_params(self, fname: str) -> None:
        groups = zip(("arg", "aux"), self.get_params())
        save(fname, {f"{role}:{name}": values for role, group in groups for name, values in group.items()})

    def load_params(self, fname: str) -> None:
        groups: dict[str, dict[str, NDArray]] = {"arg": {}, "aux": {}}
        for key, values in load(fname).items():
            role, _, name = key.partition(":")
            if role not in groups:
                raise ValueError(
                    f"{fname} is not a module's parameter file: {key!r} starts with neither arg: nor aux:."
                )
            groups[role][name] = values
        self.set_params(groups["arg"], groups["aux"])

    def get_states(self, merge_multi_context: bool = True) -> list[Any]:
        return []

    def set_states(self, states: Any = None, value: Any = None) -> None:
        if states or value:
            raise ValueError(f"{type(self).__name__} has no states.")

    def prepare(self, data_batch: Any, sparse_row_id_fn: Any = None) -> None:
        """Called with each batch before it is run. The function gives the rows it needs of each row_sparse weight."""

    def _prepare(self, data_batch: Any, sparse_row_id_fn: Any) -> None:
        """An older subclass's `prepare` takes only the batch."""
        self.prepare(data_batch, **({} if sparse_row_id_fn is None else {"sparse_row_id_fn": sparse_row_id_fn}))

    def _begin_epoch(self, finished: int, train_data: Any) -> None:
        """Called by `fit`, with the number of epochs that this call of it has finished."""

    def _forward_each(self, data: Any, count: int | None, reset: bool, sparse_row_id_fn: Any) -> Iterator[Any]:
        if reset:
            # Rows that an earlier pass carried over belong to that pass.
            if hasattr(data, "_forget_rollover"):
                data._forget_rollover()
            data.reset()
        for batch in itertools.islice(data, count):
            self._prepare(batch, sparse_row_id_fn)
            self.forward(batch, is_train=False)
            yield batch

    def _score_batch(self, metric: Any, batch: Any) -> None:
        if isinstance(batch, list):
            self.update_metric(metric, [part.label for part in batch], pre_sliced=True)
        else:
            self.update_metric(metric, batch.label)

    def _log_scores(self, epoch: int, role: str, scores: Any) -> None:
        for name, value in scores:
            self.logger.info("Epoch[%d] %s-%s=%f", epoch, role, name, value)

    def _left_to_subclasses(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not define the method or property that was used.")

    bind: Any = _left_to_subclasses
    init_params: Any = _left_to_subclasses
    get_params: Any = _left_to_subclasses
    init_optimizer: Any = _left_to_subclasses
    forward: Any = _left_to_subclasses
    backward: Any = _left_to_subclasses
    update: Any = _left_to_subclasses
    update_metric: Any = _left_to_subclasses
    get_outputs: Any = _left_to_subclasses
    get_input_grads: Any = _left_to_subclasses
    install_monitor: Any = _left_to_subclasses
