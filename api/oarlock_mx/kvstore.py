"""Key-value stores, which sum what is pushed from several contexts, or from several copies of a script."""

import collections
import itertools
import numbers
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from oarlock_engine.ir.arrays import FLOAT32, FLOAT64
from oarlock_engine.ir.devices import HOST
from oarlock_engine.parallel.data_parallel import FlatSums
from oarlock_engine.runtime.sparse import ROW_SPARSE, retained, sum_of
from oarlock_engine.support.atomic import replacing
from oarlock_engine.support.errors import refusal
from oarlock_mx import _placing, _tape
from oarlock_mx._calling import missing_attribute
from oarlock_mx._launch import Peers, current_launch
from oarlock_mx._nested import leaves
from oarlock_mx._store_base import KVStoreBase, TestStore, require_capability, stores
from oarlock_mx._summing import TwoBitCompression, nearest, summed
from oarlock_mx.base import MXNetError, _as_list
from oarlock_mx.context import Context
from oarlock_mx.ndarray._sparse_array import host_indices, wrapped
from oarlock_mx.ndarray.creation import zeros
from oarlock_mx.ndarray.ndarray import NDArray
from oarlock_mx.optimizer import Optimizer, Updater
from oarlock_mx.optimizer._updater import as_taken_by, is_replicable, update_all

__all__ = ["KVStore", "KVStoreBase", "TestStore", "create"]

_Key = int | str
_LOCAL = ("local", "device", "nccl", "local_update_cpu", "local_allreduce_cpu", "local_allreduce_device")
_DISTRIBUTED = ("dist_sync", "dist_device_sync", "dist_sync_device", "dist")
_MOST_GATHERED = 2**16
"""Up to this many elements travel in the message that shows the copies to be in step, and need no exchange."""
_MOST_COPIES_IN_BITS = 16
"""Every copy gets every other's bits. Among more, that moves about as much as a sum of the plain gradients does."""


def create(name: str = "local") -> Any:
    """A `dist` store joins the copies that `--replicas` started. Without them it has one worker."""
    if not isinstance(name, str):
        raise TypeError(f"A kvstore's type is a string such as 'local', not {name!r}.")
    kind = name.lower()
    if kind in stores.classes:
        return stores.create(kind)
    if "async" in kind:
        raise MXNetError(f"{refusal(f'The kvstore {name!r}')} There are no servers to run ahead of: use 'dist_sync'.")
    if kind == "horovod":
        # It is a subclass of KVStore.
        from oarlock_mx.horovod._store import HorovodStore

        return HorovodStore()
    if kind == "byteps":
        raise MXNetError(refusal(f"The kvstore {name!r}"))
    if kind not in _LOCAL + _DISTRIBUTED:
        raise MXNetError(
            f"There is no kvstore {name!r}; use one of {', '.join([*_LOCAL, *_DISTRIBUTED, *stores.classes])}."
        )
    peers = current_launch().peers if kind in _DISTRIBUTED else None
    if peers is not None:
        peers.has_store = True
    return KVStore(kind, peers)


class KVStore(KVStoreBase):
    """Made by `create`. A key is an int or a string; a list of keys takes a list with the value of each.

    There are no servers: every copy of the script holds all values and applies the same updates, so all must call
    `init`, `push` and `_barrier` in the same order. Calls take effect in order, so `priority` changes nothing.
    """

    def __init__(self, kind: str, peers: Peers | None = None) -> None:
        self._type = kind
        self._peers = peers
        self._flat_sums = None if peers is None else FlatSums(peers.exchange)
        self._values: dict[_Key, NDArray] = {}
        self._copies: dict[_Key, list[NDArray]] = {}
        """A value, and its equals on other workers."""
        self._pushed: set[_Key] = set()
        self._compression: TwoBitCompression | None = None
        self._updater: Callable[[Any, NDArray, NDArray], Any] | None = None

    @property
    def type(self) -> str:
        return self._type

    @property
    def rank(self) -> int:
        return 0 if self._peers is None else self._peers.rank

    @property
    def num_workers(self) -> int:
        return 1 if self._peers is None else self._peers.size

    def is_capable(self, capability: str) -> bool:
        require_capability(capability)
        return True

    def init(self, key: Any, value: Any) -> None:
        """Give each key its first value, which is rank 0's."""
        given = _by_key(key, value)
        for name, arrays in given.items():
            if name in self._values or len(arrays) > 1:
                raise MXNetError(f"Key {name!r} is initialized twice.")
        values = {name: array.copy() for name, (array,) in given.items()}
        if self.num_workers > 1:
            own = [array.asnumpy() for array in values.values()] if self.rank == 0 else None
            for array, first in zip(values.values(), self._gather("init", values, own)[0]):
                array[:] = first
        self._values |= values

    def push(self, key: Any, value: Any, priority: int = 0) -> None:
        """Sum each key's arrays, over all copies. The sum goes to the updater, or else replaces the value."""
        given = self._matched(key, value)
        with _tape.modes(records=False):
            homes = {name: self._home(name, arrays[0].context) for name, arrays in given.items()}
            sums = self._sums(given, homes)
            if self._updater is None or is_replicable(self._updater):
                with _placing.bucketing():
                    self._update_every_copy(sums)
                return
            updates = []
            for name, totals in sums.items():
                stored = self._values[name]
                self._copies.pop(name, None)
                # An updater may change what it is given.
                total = nearest(totals, stored).copyto(stored.context) if len(totals) > 1 else totals[0]
                updates.append((name, as_taken_by(self._updater, total, stored), stored))
            update_all(self._updater, updates)

    def pull(self, key: Any, out: Any = None, priority: int = 0, ignore_sparse: bool = True) -> None:
        """Copy each key's value into its array or arrays in `out`. With `ignore_sparse`, only into the dense ones."""
        with _placing.bucketing():
            for name, targets in self._matched(key, out).items():
                for target in (each for each in targets if not (ignore_sparse and each._is_sparse)):
                    nearest(self._copies.get(name) or [self._values[name]], target).copyto(target)

    def pushpull(self, key: Any, value: Any, out: Any = None, priority: int = 0) -> None:
        """`push`, and then `pull` into `out`, or into `value` if there is none."""
        self.push(key, value)
        self.pull(key, value if out is None else out, ignore_sparse=False)

    def broadcast(self, key: Any, value: Any, out: Any, priority: int = 0) -> None:
        self.init(key, value)
        self.pull(key, out, ignore_sparse=False)

    def row_sparse_pull(self, key: Any, out: Any = None, priority: int = 0, row_ids: Any = None) -> None:
        """Give each row_sparse array in `out` only the rows that its `row_ids` name, which may repeat."""
        if out is None or row_ids is None:
            raise MXNetError("row_sparse_pull needs out and row_ids.")
        targets = [(name, each) for name, arrays in self._matched(key, out).items() for each in arrays]
        chosen = list(leaves(row_ids))
        if len(chosen) not in (1, len(targets)) or not all(isinstance(rows, NDArray) for rows in chosen):
            raise MXNetError(f"row_ids must be an NDArray, or one for each of the {len(targets)} arrays in out.")
        if odd := [target.stype for _, target in targets if target.stype != ROW_SPARSE]:
            raise MXNetError(f"row_sparse_pull fills row_sparse arrays, not {odd[0]!r} ones. Use pull.")
        with _tape.modes(records=False):
            for (name, target), rows in zip(targets, itertools.cycle(chosen)):
                stored = nearest(self._copies.get(name) or [self._values[name]], target)
                wrapped(retained(stored._stored, host_indices(rows), stored._device), stored.context).copyto(target)

    def set_gradient_compression(self, compression_params: Mapping[str, Any]) -> None:
        """`{"type": "2bit", "threshold": 0.5}`: between the contexts of a `device` store, and between copies."""
        if compression_params.get("type") == "none":
            self._compression = None
        elif "device" in self._type or self._type in _DISTRIBUTED:
            self._compression = TwoBitCompression(compression_params)
        else:
            raise MXNetError(f"A {self._type!r} kvstore does not compress gradients; use 'device' or 'dist_sync'.")

    def set_optimizer(self, optimizer: Optimizer) -> None:
        self._set_updater(Updater(optimizer))

    def save_optimizer_states(self, fname: str | os.PathLike[str], dump_optimizer: bool = False) -> None:
        with replacing(fname) as file:
            file.write(self._optimizer_updater().get_states(dump_optimizer))

    def load_optimizer_states(self, fname: str | os.PathLike[str]) -> None:
        self._optimizer_updater().set_states(Path(fname).read_bytes())

    def _set_updater(self, updater: Callable[[Any, NDArray, NDArray], Any]) -> None:
        """`updater(key, pushed, stored)` changes `stored` in place."""
        self._updater = updater

    def _replace(self, key: _Key, value: NDArray) -> None:
        value.copyto(self._values[key])
        self._copies.pop(key, None)

    def _barrier(self) -> None:
        if self.num_workers > 1:
            self._gather("_barrier", {}, None)

    def _optimizer_updater(self) -> Updater:
        if not isinstance(self._updater, Updater):
            raise MXNetError("This kvstore has no optimizer, and so no states. Call set_optimizer first.")
        return self._updater

    def _matched(self, key: Any, value: Any) -> dict[_Key, list[NDArray]]:
        given = _by_key(key, value)
        for name, arrays in given.items():
            if name not in self._values:
                raise MXNetError(f"Key {name!r} is not in the kvstore. Call init for it first.")
            shape = self._values[name].shape
            if odd := [array.shape for array in arrays if array.shape != shape]:
                raise MXNetError(f"Key {name!r} has shape {shape}, but the array given for it has {odd[0]}.")
        return given

    def _home(self, name: _Key, pushed_from: Context) -> Context:
        """A value moves, once, to where its gradients are: it usually starts on the host, and they on a GPU."""
        if name not in self._pushed:
            self._pushed.add(name)
            self._values[name] = self._values[name].as_in_context(pushed_from)
        return self._values[name].context

    def _sums(self, given: Mapping[Any, list[NDArray]], homes: Mapping[Any, Context]) -> dict[Any, list[NDArray]]:
        """Over contexts and copies of the script. Each is on every worker that has a part of it."""
        compress, sums = self._compression, {}
        for name, arrays in given.items():
            if compress and self._type not in _DISTRIBUTED:
                arrays = [compress((name, position), array) for position, array in enumerate(arrays)]
            sums[name] = summed(arrays, homes[name])
        if self._type in _DISTRIBUTED and (compress or self.num_workers > 1):
            own = {
                name: compress(name, first) if compress else first.copy() if others else first
                for name, (first, *others) in sums.items()
            }
            if self.num_workers > 1:
                self._sum_over_copies(own)
            return {name: [total] for name, total in own.items()}
        return sums

    def _update_every_copy(self, sums: Mapping[_Key, list[NDArray]]) -> None:
        """Each worker that has a sum keeps a copy of the value, so that a pull moves nothing between them."""
        updates = []
        for name, totals in sums.items():
            stored = self._values[name]
            earlier = {copy.context: copy for copy in self._copies.get(name, ())}
            others = [total.context for total in totals if total.context != stored.context]
            copies = [earlier[ctx] if ctx in earlier else zeros(stored.shape, ctx, stored.dtype) for ctx in others]
            self._copies[name] = copies = [stored, *copies]
            updates.append((name, totals, copies))
        if isinstance(self._updater, Updater):
            self._updater.update_copies(updates)
            return
        for _, totals, copies in updates:
            for copy in copies:
                nearest(totals, copy).copyto(copy)

    def _sum_over_copies(self, sums: Mapping[_Key, NDArray]) -> None:
        assert self._flat_sums is not None
        if sparse := {name: total for name, total in sums.items() if total._is_sparse}:
            copies = self._gather("sparse push", sparse, [total._parts.on(HOST) for total in sparse.values()])
            for total, terms in zip(sparse.values(), zip(*copies)):
                wrapped(sum_of(terms, total._device), total.context).copyto(total)
            if not (sums := {name: total for name, total in sums.items() if name not in sparse}):
                return
        if self._compression and self.num_workers <= _MOST_COPIES_IN_BITS:
            self._sum_bits(sums, self._compression.threshold)
            return
        alike = collections.defaultdict(list)
        for total in sums.values():
            alike[total._device, total._stored.dtype].append(total)
        large = {
            (device, dtype): totals
            for (device, dtype), totals in alike.items()
            if dtype in (FLOAT32, FLOAT64) and sum(total.size for total in totals) > _MOST_GATHERED
        }
        small = [total for kind, totals in alike.items() if kind not in large for total in totals]
        copies = self._gather("push", sums, [total.asnumpy() for total in small])
        for total, parts in zip(small, zip(*copies)):
            total[:] = sum(parts[1:], parts[0])
        for (device, _), totals in large.items():
            device.ask(self._flat_sums.sum_in_place, [total._data for total in totals])()

    def _sum_bits(self, sums: Mapping[_Key, NDArray], threshold: float) -> None:
        signs = [np.sign(total.asnumpy()).reshape(-1) for total in sums.values()]
        copies = self._gather("push", sums, [np.packbits([each > 0, each < 0], axis=1) for each in signs])
        for total, parts in zip(sums.values(), zip(*copies)):
            up, down = np.stack([np.unpackbits(part, axis=1, count=total.size) for part in parts]).sum(0, np.int8)
            total[:] = (up - down).reshape(total.shape) * threshold

    def _gather(self, action: str, arrays: Mapping[_Key, NDArray], payload: list[Any] | None) -> list[Any]:
        assert self._peers is not None
        call = f"{action}({', '.join(f'{name!r} of shape {array.shape}' for name, array in arrays.items())})"
        calls, payloads = zip(*self._peers.gather((call, payload)))
        for rank, other in enumerate(calls):
            if other != calls[0]:
                raise MXNetError(f"The copies are out of step: rank 0 called {calls[0]}, and rank {rank} {other}.")
        return list(payloads)


def _by_key(key: Any, value: Any) -> dict[_Key, list[NDArray]]:
    if not isinstance(key, list | tuple):
        key, value = [key], [value]
    elif not isinstance(value, list | tuple) or len(value) != len(key):
        raise MXNetError(f"{len(key)} keys need a list of {len(key)} values.")
    grouped: dict[_Key, list[NDArray]] = {}
    for name, arrays in zip(key, map(_as_list, value)):
        if not isinstance(name, str | numbers.Integral):
            raise TypeError(f"A key is an int or a string, not {name!r}.")
        if not arrays or not all(isinstance(array, NDArray) for array in arrays):
            raise TypeError(f"Key {name!r} needs an NDArray, or a list of them.")
        grouped.setdefault(name if isinstance(name, str) else int(name), []).extend(arrays)
    return grouped


# Only a package can have submodules.
__path__: list[str] = []
__getattr__ = missing_attribute(__name__, also_as="base kvstore")
