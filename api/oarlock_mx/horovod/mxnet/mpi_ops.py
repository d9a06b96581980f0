"""Ranks, and collective calls on arrays. Each finishes before it returns, so `priority` changes nothing."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock_engine.parallel.group import split_evenly
from oarlock_engine.support.errors import refusal
from oarlock_mx import _tape
from oarlock_mx._launch import current_launch
from oarlock_mx._refused import refused
from oarlock_mx.base import MXNetError
from oarlock_mx.context import cpu, num_gpus
from oarlock_mx.horovod import _group
from oarlock_mx.horovod._group import ReduceOp, described, joined
from oarlock_mx.horovod._process_sets import global_process_set, group_of
from oarlock_mx.ndarray.creation import array
from oarlock_mx.ndarray.ndarray import NDArray

Average, Sum, Adasum, Min, Max, Product = ReduceOp

_REFUSED = refused("hvd", "ProcessSet add_process_set remove_process_set start_timeline stop_timeline")
ProcessSet, add_process_set, remove_process_set, start_timeline, stop_timeline = _REFUSED.values()


def init(comm: Any = None, process_sets: Any = None) -> None:
    """Join the script's other replicas. Without `--replicas`, it is a group of one."""
    if process_sets:
        raise MXNetError(refusal("hvd.init with process_sets"))
    peers = current_launch().peers
    if comm is not None and comm not in ([], list(range(peers.size if peers else 1))):
        raise MXNetError(refusal("hvd.init with a comm that is not the list of all ranks"))
    _group.join()


def shutdown() -> None:
    _group.leave()


def is_initialized() -> bool:
    return _group.has_joined()


def rank() -> int:
    return joined().rank


def size() -> int:
    return joined().size


def local_rank() -> int:
    """Among the replicas on this host."""
    return joined().local_rank


def local_size() -> int:
    return joined().local_size


def cross_rank() -> int:
    """Among the replicas that have this local rank."""
    return joined().cross_rank


def cross_size() -> int:
    return joined().cross_size


def is_homogeneous() -> bool:
    """Whether every host has as many replicas."""
    return joined().is_homogeneous


def cuda_built() -> bool:
    kind = current_launch().device_kind
    return kind == "gpu" if kind else num_gpus() > 0


def _not_used() -> bool:
    """The calls go over Oarlock's own collective, and through none of the libraries that Horovod is built with."""
    return False


mpi_built = mpi_enabled = mpi_threads_supported = gloo_built = gloo_enabled = _not_used
nccl_built = ddl_built = ccl_built = rocm_built = _not_used


def allreduce(
    tensor: NDArray,
    average: bool | None = None,
    name: str | None = None,
    priority: int = 0,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    process_set: object = global_process_set,
    op: int | None = None,
) -> NDArray:
    """The replicas' mean, or what `op` says, as a new array."""
    return grouped_allreduce([tensor], average, name, priority, prescale_factor, postscale_factor, process_set, op)[0]


def allreduce_(
    tensor: NDArray,
    average: bool | None = None,
    name: str | None = None,
    priority: int = 0,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    process_set: object = global_process_set,
    op: int | None = None,
) -> NDArray:
    """The same, in place."""
    return grouped_allreduce_([tensor], average, name, priority, prescale_factor, postscale_factor, process_set, op)[0]


def grouped_allreduce(
    tensors: Sequence[NDArray],
    average: bool | None = None,
    name: str | None = None,
    priority: int = 0,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    process_set: object = global_process_set,
    op: int | None = None,
) -> Sequence[NDArray]:
    """`allreduce` for each, at the cost of one."""
    copies = _copies(tensors)
    return grouped_allreduce_(copies, average, name, priority, prescale_factor, postscale_factor, process_set, op)


def grouped_allreduce_(
    tensors: Sequence[NDArray],
    average: bool | None = None,
    name: str | None = None,
    priority: int = 0,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    process_set: object = global_process_set,
    op: int | None = None,
) -> Sequence[NDArray]:
    if op is not None and average is not None:
        raise ValueError("Give either op or average, and not both.")
    chosen = _operation((Average if average is None or average else Sum) if op is None else op)
    if _checked(tensors):
        group_of(process_set).reduce(_named("allreduce", name), tensors, chosen, prescale_factor, postscale_factor)
    return tensors


def reducescatter(
    tensor: NDArray,
    op: int = Average,
    name: str | None = None,
    priority: int = 0,
    process_set: object = global_process_set,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
) -> NDArray:
    """This replica's share of the rows of `allreduce`'s result. The first replicas get those that are left over."""
    return grouped_reducescatter([tensor], op, name, priority, process_set, prescale_factor, postscale_factor)[0]


def grouped_reducescatter(
    tensors: Sequence[NDArray],
    op: int = Average,
    name: str | None = None,
    priority: int = 0,
    process_set: object = global_process_set,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
) -> list[NDArray]:
    group, totals = group_of(process_set), _copies(tensors)
    group.reduce(_named("reducescatter", name), totals, _operation(op), prescale_factor, postscale_factor)
    shares = (split_evenly(total.shape[0], group.size)[group.rank] for total in totals)
    return _copies([total[rows.start : rows.stop] for total, rows in zip(totals, shares)])


def allgather(
    tensor: NDArray, name: str | None = None, priority: int = 0, process_set: object = global_process_set
) -> NDArray:
    """Every replica's rows, in order of rank. They need not have as many."""
    return grouped_allgather([tensor], name, priority, process_set)[0]


def grouped_allgather(
    tensors: Sequence[NDArray], name: str | None = None, priority: int = 0, process_set: object = global_process_set
) -> list[NDArray]:
    call = f"{_named('allgather', name)}({described(_checked(tensors), first_axis=1)})"
    replicas = group_of(process_set).gather(call, [tensor.asnumpy() for tensor in tensors])
    return [_joined_like(tensor, parts) for tensor, parts in zip(tensors, zip(*replicas))]


def broadcast(
    tensor: NDArray,
    root_rank: int,
    name: str | None = None,
    priority: int = 0,
    process_set: object = global_process_set,
) -> NDArray:
    """The values of `root_rank`, as a new array."""
    return broadcast_(_copies([tensor])[0], root_rank, name, priority, process_set)


def broadcast_(
    tensor: NDArray,
    root_rank: int,
    name: str | None = None,
    priority: int = 0,
    process_set: object = global_process_set,
) -> NDArray:
    """The same, in place."""
    group_of(process_set).broadcast(_named("broadcast", name), _checked([tensor]), root_rank)
    return tensor


def alltoall(
    tensor: NDArray,
    splits: Any = None,
    name: str | None = None,
    priority: int = 0,
    process_set: object = global_process_set,
) -> NDArray | tuple[NDArray, NDArray]:
    """Send each replica its share of the rows. Gives those that came here, and with `splits` how many each sent."""
    group, call = group_of(process_set), f"{_named('alltoall', name)}({described(_checked([tensor]), first_axis=1)})"
    rows = tensor.shape[0]
    if splits is None and rows % group.size:
        raise MXNetError(f"alltoall cannot share {rows} rows evenly among {group.size} replicas. Give it splits.")
    given = splits.asnumpy() if isinstance(splits, NDArray) else splits
    counts = np.full(group.size, rows // group.size) if splits is None else np.asarray(given)
    if counts.shape != (group.size,) or counts.dtype.kind not in "iu" or counts.min() < 0 or counts.sum() > rows:
        raise MXNetError(
            f"splits must be {group.size} counts of rows, as integers, and of at most {rows} in all; not {counts!r}."
        )
    values = tensor.asnumpy()
    shares = [values[start:stop] for start, stop in itertools.pairwise([0, *counts.cumsum()])]
    parts = [of_replica[group.rank] for of_replica in group.gather(call, shares)]
    received = _joined_like(tensor, parts)
    return received if splits is None else (received, array(list(map(len, parts)), cpu(), "int32"))


def _operation(op: int) -> ReduceOp:
    if op == Adasum:
        raise MXNetError(refusal("op=hvd.Adasum"))
    if op not in list(ReduceOp):
        raise ValueError(f"op must be hvd.Average, Sum, Min, Max or Product, not {op!r}.")
    return ReduceOp(op)


def _named(call: str, name: str | None) -> str:
    return call if name is None else f"{call} {name!r} "


def _checked(tensors: Sequence[NDArray]) -> Sequence[NDArray]:
    for tensor in tensors:
        if not isinstance(tensor, NDArray):
            raise TypeError(f"Horovod takes NDArrays, not {type(tensor).__name__}. Make one with mx.nd.array.")
    return tensors


def _copies(tensors: Sequence[NDArray]) -> list[NDArray]:
    with _tape.modes(records=False):
        return [tensor.copy() for tensor in _checked(tensors)]


def _joined_like(tensor: NDArray, parts: Sequence[np.ndarray]) -> NDArray:
    return array(np.concatenate(parts), tensor.context, tensor.dtype)
