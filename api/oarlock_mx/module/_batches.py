"""Cutting a Module's batches into shards, and putting their results together."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from oarlock_engine.ir.arrays import widened
from oarlock_mx import metric as metrics
from oarlock_mx.context import cpu
from oarlock_mx.executor_manager import _split_rows
from oarlock_mx.io import DataDesc
from oarlock_mx.metric._base import is_on_gpu
from oarlock_mx.metric._composite import flattened
from oarlock_mx.metric._tallied import is_built_in
from oarlock_mx.ndarray.ndarray import NDArray


def descriptions(shapes: Iterable[Any] | None) -> list[DataDesc]:
    return [each if isinstance(each, DataDesc) else DataDesc(each[0], tuple(each[1])) for each in shapes or ()]


def gradient_requests(grad_req: Any, arguments: Sequence[str], names: Iterable[str]) -> dict[str, str]:
    """For these of the arguments. A list has a request for every argument, and a dict only for some."""
    if isinstance(grad_req, list | tuple):
        grad_req = dict(zip(arguments, grad_req))
    requests = {name: grad_req if isinstance(grad_req, str) else grad_req.get(name, "write") for name in names}
    if not set(requests.values()) <= {"write", "add", "null"}:
        raise ValueError(f"grad_req must be 'write', 'add' or 'null', not {grad_req!r}.")
    return requests


def on_host(array: Any) -> np.ndarray:
    """Without a copy, if it is there already."""
    is_there = isinstance(array, NDArray) and isinstance(array._stored, np.ndarray)
    return np.atleast_1d(array._data if is_there else np.asarray(array))


def part_of(array: np.ndarray, axis: int, rows: range) -> np.ndarray:
    """An array with no batch axis goes whole to every shard."""
    return array if axis < 0 else array[(slice(None),) * axis + (slice(rows.start, rows.stop),)]


class Cut(NamedTuple):
    """How one batch was dealt."""

    rows: dict[int, range]
    """Of each shard that has any."""
    real_rows: int
    """Those before the filler at the batch's end."""

    @classmethod
    def of(cls, shapes: Mapping[str, Sequence[int]], axes: Mapping[str, int], shards: int, pad: int = 0) -> "Cut":
        lengths = {name: shape[axes[name]] for name, shape in shapes.items() if axes[name] >= 0}
        if shards > 1 and len(set(lengths.values())) > 1:
            raise ValueError(f"A batch is cut among {shards} contexts, so its inputs need equal rows, not {lengths}.")
        total = next(iter(lengths.values()), shards)
        return cls({shard: rows for shard, rows in enumerate(_split_rows(total, [1] * shards)) if rows}, total - pad)

    def parts(self, arrays: Mapping[str, np.ndarray], axes: Mapping[str, int]) -> dict[int, dict[str, np.ndarray]]:
        if list(self.rows) == [0]:
            return {0: dict(arrays)}
        return {
            shard: {name: part_of(array, axes[name], rows) for name, array in arrays.items()}
            for shard, rows in self.rows.items()
        }

    def without_filler(self, shard: int, array: Any, axis: int) -> Any:
        """An array may have several rows for each of the batch's. One that has none, like a loss, stays whole."""
        rows = self.rows[shard]
        kept = len(range(rows.start, min(rows.stop, self.real_rows)))
        if kept == len(rows) or not 0 <= axis < array.ndim or array.shape[axis] % len(rows):
            return array
        return part_of(array, axis, range(kept * array.shape[axis] // len(rows)))


def as_scored(array: Any) -> Any:
    """An NDArray on a GPU stays there."""
    return array if is_on_gpu(array) else on_host(array)


def score_shard(metric: Any, labels: Mapping[str, Any], outputs: Mapping[str, Any], by_head: Sequence[str]) -> None:
    """A built-in metric gets the labels in the order of their heads, and a user's as the iterator gives them.

    The arrays are `as_scored`. Only a built-in metric sees them on a GPU.
    """

    def given(array: Any, member: Any) -> NDArray:
        if is_on_gpu(array) and is_built_in(member):
            return array
        values = np.asarray(array)
        return NDArray(values.astype(widened(values.dtype), order="C"), host)

    with cpu() as host:
        for member in flattened(metric) if isinstance(metric, metrics.EvalMetric) else [metric]:
            order = by_head if is_built_in(member) and sorted(by_head) == sorted(labels) else list(labels)
            own_labels = {name: given(labels[name], member) for name in order}
            own_outputs = {name: given(array, member) for name, array in outputs.items()}
            if hasattr(member, "update_dict"):
                member.update_dict(own_labels, own_outputs)
            else:
                member.update(list(own_labels.values()), list(own_outputs.values()))


def merged_outputs(results: Sequence[Sequence[np.ndarray]], axes: Sequence[int]) -> list[np.ndarray]:
    return [
        parts[0] if axis < 0 or len(parts) == 1 else np.concatenate(parts, axis)
        for parts, axis in zip(zip(*results), axes)
    ]
