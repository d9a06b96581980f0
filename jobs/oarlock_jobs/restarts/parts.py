"""What each kind of object holds, and how that is put back into the same object of a program that has started again."""

import argparse
import collections
import contextlib
import functools
import io
import os
import random
import sys
import types
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from oarlock_engine.data.read_ahead import PendingRead
from oarlock_engine.ir.devices import HOST
from oarlock_engine.optim.loss_scaling import LossScaler
from oarlock_engine.runtime.randomness import current_stream
from oarlock_engine.runtime.sparse import Sparse
from oarlock_jobs.shipping.users_code import is_users_class
from oarlock_mx import _tape
from oarlock_mx._snapshots import NotThereError, generator_state, set_generator_state
from oarlock_mx.executor import Executor
from oarlock_mx.gluon import Block, Parameter
from oarlock_mx.gluon.contrib.estimator import Estimator, StoppingHandler
from oarlock_mx.gluon.data import DataLoader
from oarlock_mx.gluon.data.dataloader import _MultiWorkerIter, _Pass
from oarlock_mx.io import NDArrayIter, PrefetchingIter
from oarlock_mx.io._files import MXDataIter
from oarlock_mx.io._records import RecordIter
from oarlock_mx.kvstore import KVStore
from oarlock_mx.module import BaseModule, BucketingModule, Module
from oarlock_mx.module._inspection import UpdaterView
from oarlock_mx.module._weights import Weights
from oarlock_mx.monitor import Monitor
from oarlock_mx.ndarray._sparse_array import wrapped
from oarlock_mx.ndarray.ndarray import NDArray
from oarlock_mx.optimizer import Updater
from oarlock_mx.recordio import MXRecordIO
from oarlock_mx.symbol import Symbol

Values = Mapping[str, Any]
_LEFT_OUT: dict[type, str] = {
    BaseModule: "logger binded for_training inputs_need_grad params_initialized optimizer_initialized",
    Module: "_binding _arg_params _aux_params _preload_opt_states _grad_req",
    BucketingModule: "_buckets _curr_module _monitor",
    Block: "_traces _name_counts _opens_scope",
    Updater: "_mirrors",
    UpdaterView: "_weights",
    KVStore: "_peers _flat_sums",
    DataLoader: "_workers _timeout",
    MXDataIter: "_batches",
    RecordIter: "_pid",
    MXRecordIO: "_reader _writer _index_writer _locks pid",
    PrefetchingIter: "_pool _readings",
    # A resumed job may ask for more.
    Estimator: "max_epoch",
    StoppingHandler: "max_epoch stop_training",
}
"""Caches, threads and processes, which are made again when they are needed."""


class Part:
    """One object. This kind is not looked into, and is only ever referred to."""

    gives_copies = False
    """What it holds is read into new objects, which are not the program's."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def read(self) -> Values:
        """What may change."""
        return {}

    def write(self, name: str, value: Any) -> None:
        raise NotThereError(name)

    def settle(self) -> None:
        """Before any part is read."""

    def description(self) -> Values:
        """What tells it from another object of its class."""
        return self.read()

    def is_unused(self, held: Any) -> bool:
        """Whether that entry of its description counts as absent."""
        return False


class _Described(Part):
    def __init__(self, value: Any, describe: Callable[[], Values]) -> None:
        super().__init__(value)
        self.description = describe  # type: ignore[method-assign]


class _Whole(Part):
    def __init__(self, value: Any, get: Callable[[], Any], put: Callable[[Any], object], copies: bool = True) -> None:
        super().__init__(value)
        self._get, self._put, self.gives_copies = get, put, copies

    def read(self) -> Values:
        return {"": self._get()}

    def write(self, name: str, value: Any) -> None:
        self._put(value)


class Attributes(Part):
    def __init__(self, value: Any) -> None:
        super().__init__(value)
        self._left_out = _left_out_of(type(value))  # type: ignore[arg-type]

    def read(self) -> Values:
        slots = {name: getattr(self.value, name) for name in _slots_of(type(self.value)) if hasattr(self.value, name)}  # type: ignore[arg-type]
        attributes = getattr(self.value, "__dict__", {}) | slots
        return {name: value for name, value in attributes.items() if name not in self._left_out}

    def write(self, name: str, value: Any) -> None:
        if name in _slots_of(type(self.value)):  # type: ignore[arg-type]
            object.__setattr__(self.value, name, value)
        else:
            vars(self.value)[name] = value

    def is_unused(self, held: Any) -> bool:
        # A later release gives the API's classes more attributes, and must still know an earlier one's checkpoints.
        return _is_the_apis(type(self.value)) and type(held) in (type(None), bool, list, dict, set, tuple) and not held


@functools.cache
def _left_out_of(kind: type) -> Collection[str]:
    return {name for base in kind.__mro__ for name in _LEFT_OUT.get(base, "").split()}


@functools.cache
def _slots_of(kind: type) -> Collection[str]:
    members = (pair for base in kind.__mro__ if "__slots__" in vars(base) for pair in vars(base).items())
    return [name for name, member in members if isinstance(member, types.MemberDescriptorType)]


class _Module(Attributes):
    def read(self) -> Values:
        binding = self.value._binding
        states = {"_states": binding.states} if hasattr(binding, "states") else {}
        return {**super().read(), **states, "params_initialized": self.value.params_initialized}

    def write(self, name: str, value: Any) -> None:
        if self.value._binding is None:
            raise NotThereError(name)
        if name != "_states":
            super().write(name, value)

    def description(self) -> Values:
        if (binding := self.value._binding) is None:
            return self.read()
        weights = binding.weights
        if not isinstance(weights, Weights):
            weights = binding.group.param_arrays, binding.group.aux_arrays, getattr(weights, "store", None)
        return {**self.read(), "weights": weights}


class _Weights(Part):
    """The first worker's, which all have; and each shard's auxiliary states."""

    gives_copies = True

    def read(self) -> Values:
        weights: Weights = self.value
        shards = {shard: state for of_worker in weights.call("shard_states") for shard, state in of_worker.items()}
        return {
            "parameters": weights.first.ask("host_parameters", tuple(weights.arg_params))(),
            "aux": dict(sorted(shards.items())),
            **({"optimizer_states": weights.updater.states()} if weights._updater else {}),
            "calls": weights._calls,
        }

    def write(self, name: str, value: Any) -> None:
        weights: Weights = self.value
        if name == "calls":
            weights._calls = value
        elif name != "optimizer_states":
            weights.call("take_parameters" if name == "parameters" else "load_shard_states", value)
            weights.is_stale, weights.unset = True, set()
        elif weights._updater:
            weights.call("load_optimizer_states", weights.updater.take_states(value))
        else:
            raise NotThereError(name)
        if name == "aux":
            # `download` takes only the states of shards that have trained since all were last alike.
            weights._take(value[0].aux)
        weights.download()


class Unshared:
    """Part of a description that is not looked into for further objects."""

    def __init__(self, value: Any) -> None:
        self.value = value


class _Parameter(Part):
    def read(self) -> Values:
        parameter: Parameter = self.value
        adds = parameter.grad_req == "add" and parameter._copies
        return {
            **{name: getattr(parameter, name) for name in ("lr_mult", "wd_mult", "grad_req")},
            "values": [copy.asnumpy() for copy in parameter._copies.values()],
            "gradients": [gradient.asnumpy() for gradient in parameter.list_grad()] if adds else [],
        }

    def write(self, name: str, value: Any) -> None:
        parameter: Parameter = self.value
        if name not in ("values", "gradients"):
            setattr(parameter, name, value)
        elif value:
            if name == "values":
                if not (parameter._copies or parameter._pending):
                    raise NotThereError(name)
                if np.dtype(parameter.dtype) != value[0].dtype:
                    parameter.cast(value[0].dtype)
                parameter.set_data(value[0])
            for array, values in zip(parameter.list_data() if name == "values" else parameter.list_grad(), value):
                _fill(array, values)

    def description(self) -> Values:
        parameter: Parameter = self.value
        # These decide the values that the first forward will give it.
        pending = parameter._pending and {**vars(parameter._pending), "stream": current_stream().state()}
        contexts = [*map(str, parameter._copies)]
        return {"own": Unshared([parameter.name, parameter.shape, contexts, self.read()]), **(pending or {})}


class _ShuffledArrays(Attributes):
    """Each shuffle makes new arrays, but only their order need be saved."""

    def read(self) -> Values:
        attributes = super().read()
        return {name: value for name, value in attributes.items() if name not in ("data", "label", "_ordered")}

    def write(self, name: str, value: Any) -> None:
        if name == "_order":
            self.value._put_in_order(value)
        else:
            super().write(name, value)

    def description(self) -> Values:
        first = np.argsort(self.value._order)
        arrays = [Unshared((name, array.asnumpy()[first])) for name, array in self.value.data + self.value.label]
        return {
            **self.read(),
            "idx": Order(self.value.idx),
            "_order": Order(self.value._order),
            "arrays": tuple(arrays),
        }


class Order(Unshared):
    """Part of a description that follows from random numbers, which a checkpoint's own will replace."""


class _Files(Attributes):
    def write(self, name: str, value: Any) -> None:
        super().write(name, value)
        self.value._batches = None


class _Prefetcher(Attributes):
    def settle(self) -> None:
        self.value._wait()

    def read(self) -> Values:
        return {**super().read(), "_readings": tuple(reading.result() for reading in self.value._readings)}

    def write(self, name: str, value: Any) -> None:
        super().write(name, [*map(PendingRead.ended_with, value)] if name == "_readings" else value)


def _fill(array: NDArray, values: np.ndarray) -> None:
    with _tape.modes(records=False):
        NDArray(values).copyto(array)


def _entries(array: Any) -> tuple[np.ndarray, np.ndarray]:
    parts = array._stored.copy(HOST)
    return parts.keys, parts.values


def _fill_entries(array: NDArray, entries: tuple[np.ndarray, np.ndarray]) -> None:
    with _tape.modes(records=False):
        wrapped(Sparse(array.stype, array.shape, *entries, HOST)).copyto(array)


def _items(container: Any) -> tuple[Any, ...]:
    if isinstance(container, set) and all(isinstance(item, int | str) for item in container):
        return tuple(sorted(container, key=repr))
    return tuple(container.items() if isinstance(container, dict) else container)


def _refill(container: Any, items: tuple[Any, ...]) -> None:
    container.clear()
    if isinstance(container, dict):
        for key, item in items:
            container[key] = item
    else:
        (container.update if isinstance(container, set) else container.extend)(items)


def _is_the_apis(kind: type) -> bool:
    return any(base.__module__.partition(".")[0] in ("oarlock_mx", "mxnet") for base in kind.__mro__)


def is_users(value: Any) -> bool:
    return is_users_class(type(value))  # type: ignore[arg-type]


def part_for(value: Any, is_given: bool) -> Part:
    """Another library's object is looked into only if it `is_given` to the loop, or extends a class of MXNet's."""
    match value:
        case np.memmap():
            return _Described(value, lambda: {"file": (value.filename, value.offset, value.shape)})
        case np.ndarray() if not value.flags.writeable:
            return _Described(value, lambda: {"": Unshared(value.view())})
        case np.ndarray():
            return _Whole(value, lambda: value.view(), lambda values: np.copyto(value, values))
        case NDArray() if value._is_sparse:
            return _Whole(value, functools.partial(_entries, value), functools.partial(_fill_entries, value))
        case NDArray():
            return _Whole(value, value.asnumpy, functools.partial(_fill, value))
        case list() | dict() | set() | collections.deque():
            return _Whole(value, lambda: _items(value), functools.partial(_refill, value), copies=False)
        case np.random.Generator() | np.random.RandomState() | random.Random() if generator_state(value) is not None:
            return _Whole(value, lambda: generator_state(value), functools.partial(set_generator_state, value))
        case io.IOBase() if _is_being_read(value):
            return _Whole(value, lambda: None if value.closed else value.tell(), lambda at: at and value.seek(at))
        case LossScaler():
            return _Whole(value, lambda: tuple(value.state()), value.load)
        case Weights():
            return _Weights(value)
        case Parameter():
            return _Parameter(value)
        case Module():
            return _Module(value)
        case NDArrayIter() if value.shuffle and value._ordered is value.data and type(value).reset is NDArrayIter.reset:
            return _ShuffledArrays(value)
        case MXDataIter():
            return _Files(value)
        case PrefetchingIter():
            return _Prefetcher(value)
        case Symbol():
            return _Described(value, lambda: {"graph": value.tojson()})
        case Executor():
            return _Described(value, lambda: {"arrays": (*value.arg_arrays, *value.aux_arrays)})
        case types.MethodType():
            return _Described(value, lambda: {"of": value.__self__, "function": value.__func__})
        case functools.partial():
            return _Described(value, lambda: {"function": value.func, "given": (value.args, value.keywords)})
        case types.FunctionType() | type():
            return _Described(value, lambda: {"name": value.__qualname__})
        case Monitor() | _Pass() | _MultiWorkerIter() | types.ModuleType() | io.IOBase():
            return Part(value)
    package = type(value).__module__.partition(".")[0]
    if package in ("pandas", "scipy"):
        return _Described(value, lambda: {"contents": Unshared(value.__reduce_ex__(5)[1:3])})
    is_plain = isinstance(value, types.SimpleNamespace | argparse.Namespace) or is_users(value)
    is_a_librarys = package not in sys.stdlib_module_names and not package.startswith("oarlock")
    if is_plain or _is_the_apis(type(value)) or (is_given and is_a_librarys):
        return Attributes(value)
    path = vars(value).get("path") if package == "oarlock_engine" and hasattr(value, "__dict__") else None
    return _Described(value, lambda: {"path": os.fspath(path)}) if isinstance(path, str | os.PathLike) else Part(value)


def _is_being_read(file: io.IOBase) -> bool:
    with contextlib.suppress(OSError, ValueError):
        return file.readable() and not file.writable() and file.seekable() and file.tell() >= 0
    return False
