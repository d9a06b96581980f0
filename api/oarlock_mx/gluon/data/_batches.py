"""Reading one batch, with random streams of its own, so that the draws do not depend on which worker reads it."""

import hashlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from oarlock_engine.runtime.randomness import RandomStream, drawing_from
from oarlock_mx._shape_mode import Modes, of_current_kind
from oarlock_mx.context import cpu
from oarlock_mx.gluon.data._batch_transforms import split_transform
from oarlock_mx.ndarray.creation import array
from oarlock_mx.ndarray.ndarray import NDArray, invoke

Batchify = Callable[[list[Any]], Any]


class BatchRequest(NamedTuple):
    indices: Sequence[Any]
    number: int
    """Its place in the pass."""
    key: int
    """The pass's key for `mx.random`."""
    host_key: int | None
    """The same for `np.random` and `random`, if the batch is read in a process that has those to itself."""
    modes: Modes


def default_batchify_fn(data: Sequence[Any]) -> Any:
    """Stack samples on a new first axis, in their own dtype. Tuples give a list with a batch for each part."""
    if isinstance(data[0], tuple):
        return [default_batchify_fn(part) for part in zip(*data, strict=True)]
    if isinstance(data[0], NDArray):
        return of_current_kind(invoke("stack", data, {}))
    stacked = np.asarray(data)
    return of_current_kind(array(stacked, cpu(), stacked.dtype))


def read_batch(dataset: Any, batchify: Batchify, request: BatchRequest) -> Any:
    if request.host_key is not None:
        RandomStream(request.host_key, request.number, 0, seeds_user_code=True).prepare_user_code()
    with drawing_from(RandomStream(request.key, request.number)), request.modes.applied():
        if batchify is default_batchify_fn and (split := split_transform(dataset)):
            return split.batch(request.indices, batchify)
        return batchify([dataset[index] for index in request.indices])


def next_host_key(key: int) -> int:
    """A new key for each pass, which follows `np.random.seed` if the program has called it, and otherwise `key`.

    Drawing it from NumPy would change every later shuffle from MXNet's. So passes are counted in the 31 bits of the
    Mersenne Twister's state that it never reads again, where a new seed restarts the count.
    """
    generator: Any = np.random.get_bit_generator()  # type: ignore[attr-defined]
    if generator.seed_seq is not None or not isinstance(generator, np.random.MT19937):
        return key
    with generator.lock:
        state: Any = generator.state
        words, position = state["state"]["key"], state["state"]["pos"]
        words[0] = words[0] & 2**31 | (int(words[0]) + 1) % 2**31
        generator.state = state
    return int.from_bytes(hashlib.sha256(words.tobytes() + position.to_bytes(2)).digest()[:8])
