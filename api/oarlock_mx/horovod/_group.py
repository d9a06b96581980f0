"""The replicas of a script, and what they do together. Every call first shows that all are at the same one."""

import collections
import enum
import functools
import socket
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock_engine.ir.arrays import DType, is_float, widened
from oarlock_engine.ir.devices import HOST, Device
from oarlock_engine.parallel.data_parallel import FlatSums
from oarlock_mx import _tape
from oarlock_mx._launch import Peers, current_launch
from oarlock_mx.base import MXNetError
from oarlock_mx.context import cpu
from oarlock_mx.ndarray.ndarray import NDArray

_MOST_GATHERED = 2**17
"""Up to this many elements, of all replicas together, travel with the name of the call, and need no exchange."""
_MOST_SPELLED_OUT = 3


class ReduceOp(enum.IntEnum):
    Average = 0
    Sum = 1
    Adasum = 2
    Min = 3
    Max = 4
    Product = 5


_COMBINING: dict[ReduceOp, np.ufunc] = {
    ReduceOp.Average: np.add,
    ReduceOp.Sum: np.add,
    ReduceOp.Min: np.minimum,
    ReduceOp.Max: np.maximum,
    ReduceOp.Product: np.multiply,
}


class Group:
    def __init__(self, peers: Peers | None) -> None:
        self.peers = peers
        self.rank, self.size = (0, 1) if peers is None else (peers.rank, peers.size)
        self._flat_sums = None if peers is None else FlatSums(peers.exchange)
        hosts = self.gather("init()", socket.gethostname())
        local_ranks = [hosts[:rank].count(host) for rank, host in enumerate(hosts)]
        self.local_rank, self.local_size = local_ranks[self.rank], hosts.count(hosts[self.rank])
        self.cross_rank = local_ranks[: self.rank].count(self.local_rank)
        self.cross_size = local_ranks.count(self.local_rank)
        self.is_homogeneous = len(set(collections.Counter(hosts).values())) == 1

    def gather(self, call: str, value: Any) -> list[Any]:
        """Every replica's picklable value, in order of rank."""
        if self.peers is None:
            return [value]
        calls, values = zip(*self.peers.gather((call, value)))
        for rank, other in enumerate(calls):
            if other != calls[0]:
                raise MXNetError(
                    f"The replicas are out of step: rank 0 called {calls[0]}, and rank {rank} {other}. "
                    "All must make the same calls in the same order, with arrays of the same shapes and dtypes."
                )
        return list(values)

    def reduce(
        self, call: str, arrays: Sequence[NDArray], op: ReduceOp, prescale: float = 1, postscale: float = 1
    ) -> None:
        """In place. Half-precision arrays are summed in float32."""
        if self.size == 1 and prescale == postscale == 1:
            return
        divisor = self.size if op is ReduceOp.Average else 1
        summed = self._summed_flat(arrays) if _COMBINING[op] is np.add else {}
        gathered = sorted(set(range(len(arrays))).difference(*summed.values()))
        # Which way an array goes depends on its device, so the replicas must agree on that too.
        kinds = " and ".join(device.kind for device, _ in summed)
        call = f"{call}({described(arrays)}{f' on the {kinds}' if kinds else ''}, op={op.name})"
        with HOST.active():
            replicas = self.gather(call, [_scaled(arrays[at].asnumpy(), prescale) for at in gathered])
            for at, parts in zip(gathered, zip(*replicas)):
                fill(arrays[at], _scaled(functools.reduce(_COMBINING[op], parts), postscale, divisor))
        for (device, _), positions in summed.items():
            assert self._flat_sums is not None
            targets = [arrays[at]._data for at in positions]
            device.ask(self._flat_sums.sum_in_place, targets, prescale, postscale / divisor)()

    def broadcast(self, call: str, arrays: Sequence[NDArray], root_rank: int) -> None:
        """In place."""
        is_root = self.is_root(root_rank)
        if self.size == 1:
            return
        own = [array.asnumpy() for array in arrays] if is_root else None
        values = self.gather(f"{call}({described(arrays)}, root_rank={root_rank})", own)[root_rank]
        for array, roots in () if is_root else zip(arrays, values):
            fill(array, roots)

    def is_root(self, root_rank: int) -> bool:
        if root_rank not in range(self.size):
            raise ValueError(f"root_rank must be from 0 to {self.size - 1}, not {root_rank!r}.")
        return bool(self.rank == root_rank)

    def _summed_flat(self, arrays: Sequence[NDArray]) -> dict[tuple[Device, DType], list[int]]:
        """The positions of those that are worth an exchange, by their device and the dtype of their sum."""
        alike = collections.defaultdict(list)
        for at, array in enumerate(arrays if self.size > 1 else ()):
            if is_float(dtype := np.dtype(array.dtype)):
                alike[array._device, widened(dtype)].append(at)
        return {
            key: positions
            for key, positions in alike.items()
            if sum(arrays[at].size for at in positions) * self.size > _MOST_GATHERED
        }


def _scaled(values: np.ndarray, factor: float, divisor: int = 1) -> np.ndarray:
    """In float32 at least, if they are floats. Integers stay so, and are rounded towards zero."""
    values = values.astype(widened(values.dtype), copy=False)
    return values if factor == divisor == 1 else (values * float(factor) / divisor).astype(values.dtype)


def fill(array: NDArray, values: np.ndarray) -> None:
    """No gradient flows through Horovod's calls, so this is not recorded."""
    with _tape.modes(records=False):
        NDArray(values, cpu()).copyto(array)


def described(arrays: Sequence[NDArray], first_axis: int = 0) -> str:
    """Their dtypes, and their shapes from `first_axis` on: all that replicas must agree on."""
    specs = [(array.dtype, array.shape[first_axis:]) for array in arrays]
    if len(specs) > _MOST_SPELLED_OUT:
        return f"{len(specs)} arrays, whose shapes and dtypes have the checksum {zlib.crc32(repr(specs).encode()):x}"
    rows = "rows of " if first_axis else ""
    return ", ".join(f"{np.dtype(dtype)} {rows}{shape}" for dtype, shape in specs)


_joined: Group | None = None


def join() -> Group:
    global _joined
    if _joined is None:
        if (peers := current_launch().peers) is not None:
            # The program may sum its gradients in any way that it likes, such as in an optimizer of its own.
            peers.has_store = True
        _joined = Group(peers)
    return _joined


def leave() -> None:
    global _joined
    _joined = None


def has_joined() -> bool:
    return _joined is not None


def joined() -> Group:
    if _joined is None:
        raise ValueError("Horovod is not initialized. Call hvd.init() first.")
    return _joined
