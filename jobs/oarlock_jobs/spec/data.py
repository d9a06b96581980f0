"""A job's rows: where they come from, and which of them each shard gets at each step."""

import dataclasses
import enum
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from oarlock_engine.ir.arrays import BFLOAT16
from oarlock_engine.ir.byte_images import ByteImages
from oarlock_engine.ir.keys import derive_key
from oarlock_engine.parallel.group import split_evenly
from oarlock_engine.support.errors import EngineError

Feeds = dict[str, np.ndarray]


class Purpose(enum.IntEnum):
    """Keeps apart the random streams that one seed gives. The numbers decide results, so they never change."""

    WEIGHTS = 1
    ORDER = 2
    LOADING = 3
    TRAINING = 4
    VALIDATION = 5
    UPDATE = 6


def host_array(name: str, values: Any) -> np.ndarray:
    try:
        array = np.asarray(values)
    except (ValueError, TypeError) as error:
        raise ValueError(f"{name!r} is not an array on the host: {error}") from None
    if array.dtype == BFLOAT16:
        return array.astype(np.float32)
    if array.dtype.kind not in "fiub" or array.ndim == 0:
        raise ValueError(
            f"{name!r} must be an array of real numbers, but has dtype {array.dtype} and shape {array.shape}."
        )
    return array


class ArraySource:
    """Arrays by input name, with a row each for every example."""

    def __init__(self, arrays: Mapping[str, Any]) -> None:
        self.arrays = {name: host_array(name, values) for name, values in arrays.items()}
        if len({len(array) for array in self.arrays.values()}) != 1:
            lengths = ", ".join(f"{name!r} has {len(array)}" for name, array in self.arrays.items())
            raise ValueError(f"The arrays must all have the same number of rows, but {lengths or 'there are none'}.")

    def __len__(self) -> int:
        return len(next(iter(self.arrays.values())))

    def read(self, indices: np.ndarray, rng: np.random.Generator) -> Feeds:
        return {name: array[indices] for name, array in self.arrays.items()}


class Batch(NamedTuple):
    rows: int
    """In the whole batch, on all workers."""
    feeds: dict[int, Feeds]
    """For each of this worker's shards that has any rows."""
    indices: dict[int, np.ndarray]


@dataclasses.dataclass
class JobData:
    source: Any
    """Anything with `__len__` and `read(indices, rng)`."""
    label_names: Sequence[str] = ()
    """Inputs that the user called labels, beyond those that the graph shows to be."""

    def read(self, indices: np.ndarray, *key: int, for_gpu: bool = False) -> Feeds:
        """`for_gpu` lets our own image sources give `ByteImages`."""
        reader = f"{type(self.source).__name__}.read"
        # The type is asked, since a wrapper may pass on to one of ours whatever it lacks.
        read = (
            self.source._read_for_gpu if for_gpu and hasattr(type(self.source), "_read_for_gpu") else self.source.read
        )
        try:
            feeds = read(indices, np.random.default_rng(derive_key(*key)))
        except Exception as error:
            raise EngineError(f"{reader} failed for {len(indices)} row(s): {type(error).__name__}: {error}") from error
        if not isinstance(feeds, Mapping):
            raise ValueError(f"{reader} must return a dict of arrays by input name.")
        arrays: dict[str, Any] = {
            name: values if isinstance(values, ByteImages) else host_array(name, values)
            for name, values in feeds.items()
        }
        # Gradients are divided by the rows that were asked for. Some inputs, such as boxes, may have other lengths.
        if all(len(array) != len(indices) for array in arrays.values()):
            shapes = {name: array.shape for name, array in arrays.items()}
            raise ValueError(f"{reader} was asked for {len(indices)} row(s), but gave {shapes}.")
        return arrays

    def steps(self, batch_size: int) -> int:
        return -(-len(self.source) // batch_size)

    def shard_sizes(self, batch_size: int, shards: int) -> list[int]:
        """Every number of rows that a shard will be given, the largest first."""
        batches = {min(batch_size, len(self.source)), len(self.source) % batch_size}
        return sorted({len(part) for rows in batches for part in split_evenly(rows, shards)} - {0}, reverse=True)

    def batches(
        self,
        batch_size: int,
        shards: int,
        own: Iterable[int],
        shuffle: bool,
        seed: int,
        epoch: int,
        first: int = 0,
        for_gpu: bool = False,
    ) -> Iterator[Batch]:
        """One epoch from its step `first`, of which only the rows of the shards in `own` are read."""
        order = np.arange(len(self.source))
        if shuffle:
            # RandomState, unlike Generator, is promised to give the same order in every NumPy version.
            np.random.RandomState(divmod(derive_key(seed, Purpose.ORDER, epoch), 2**32)).shuffle(order)
        for step in range(first, self.steps(batch_size)):
            rows = order[step * batch_size : (step + 1) * batch_size]
            parts = split_evenly(len(rows), shards)
            chosen = {shard: rows[parts[shard].start : parts[shard].stop] for shard in own if parts[shard]}
            key = (seed, Purpose.LOADING, epoch, step)
            feeds = {
                shard: self.read(indices.copy(), *key, shard, for_gpu=for_gpu) for shard, indices in chosen.items()
            }
            yield Batch(len(rows), feeds, chosen)
