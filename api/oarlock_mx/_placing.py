"""Where a context's arrays live, and what is done to them: at once in this process, or queued for a worker.

Under several workers, `gpu(i)` is on worker i, and on CPU workers so is `cpu(i)`. Worker 0's GPU
contexts work at once until the script first uses another worker. From then on they are queued too, so that the
script can hand out all of a step's work before it does its own share.
"""

import collections
import contextlib
import contextvars
import functools
import gc
import itertools
import threading
from collections.abc import Iterable, Iterator
from typing import Any

from oarlock_engine.ir.devices import Device
from oarlock_engine.ir.graph import Graph
from oarlock_engine.ir.keys import derive_key
from oarlock_engine.remote.device import QueuedDevice
from oarlock_engine.remote.interpreter import Interpreter, running_lane
from oarlock_engine.remote.team import Team
from oarlock_engine.runtime.randomness import Draws, current_stream, generators_digests
from oarlock_mx._launch import current_launch
from oarlock_mx._operand import Operand
from oarlock_mx.context import Context

inside_operator = contextvars.ContextVar("inside_operator", default=False)
"""A custom operator computes where it runs."""

_queued: dict[tuple[str, int], QueuedDevice] = {}
_workers: dict[tuple[str, int], int] = {}
_opening = threading.RLock()
_user_seeds: dict[Context | None, Any] = {}
"""The count of each context's calls of custom operators; and under None, what their generators are seeded from."""


def place_of(context: Context) -> Device:
    if not _queued and (current_launch().team is None or not context.device_id):
        return context._device
    if _is_direct():
        return context._device
    if (found := _queued.get((context.device_type, context.device_id))) is not None:
        return context._device if found.lane and context.device_type != "gpu" else found
    is_queued = worker_of(context) or (_queued and context.device_type == "gpu")
    return queue_for(context) if is_queued else context._device


def device_for(context: Context, arrays: Iterable[Any], meets: bool = False) -> Device:
    """Where to compute on `context` with these NDArrays.

    An operator that `meets` other contexts must be queued even with one worker, since the script calls them in turn.
    On cpu(0), where data is read and metrics are computed, only what follows from such an operator is.
    """
    if not (_queued or meets) or _is_direct():
        return place_of(context)
    if meets:
        return queue_for(context)
    own = _queued.get((context.device_type, context.device_id))
    if own is not None and (context.device_type == "gpu" or any(array._device is own for array in arrays)):
        return own
    return place_of(context)


def _is_direct() -> bool:
    return bool(running_lane.get() or inside_operator.get() or (_queued and team().is_forked))


def worker_of(context: Context) -> int:
    """A context whose number is no worker's goes to the worker that has the fewest when it is first used."""
    launch, (kind, index) = current_launch(), (key := (context.device_type, context.device_id))
    if launch.team is None or not index or kind not in ("gpu", launch.device_kind):
        return 0
    if key not in _workers:
        size, loads = launch.team.size, collections.Counter(at for (other, _), at in _workers.items() if other == kind)
        # The first context is counted, though it is not listed.
        emptiest = min(range(size), key=lambda at: (loads[at] + (at == 0), at))
        _workers[key] = index if index < size else emptiest
    return _workers[key]


def queue_for(context: Context) -> QueuedDevice:
    key = context.device_type, context.device_id
    with _opening:
        if key not in _queued:
            is_first = not _queued
            _queued[key] = team().device(str(context), worker_of(context), context._device)
            if is_first:
                _queue_earlier_arrays()
        return _queued[key]


def _queue_earlier_arrays() -> None:
    """All at once, so that no view of an array is read directly while a write to it is queued. It happens once."""
    array: Any
    roots: dict[Any, Any] = {}
    for array in gc.get_objects():
        context = getattr(array, "_context", None) if issubclass(type(array), Operand) else None
        if context is not None and context.device_type == "gpu":
            array._join_queue(queue_for(context), roots)


def team() -> Team:
    return current_launch().team or _team_of_one()


@functools.cache
def _team_of_one() -> Team:
    return Team(1, Interpreter(0, None))


def catch_up() -> None:
    """Do this process's share of what is queued."""
    if _queued:
        team().catch_up()


def finish() -> None:
    if _queued and not (running_lane.get() or team().is_forked):
        team().finish()


def bucketing() -> contextlib.AbstractContextManager[None]:
    return team().bucketing() if _queued else contextlib.nullcontext()


class Traits:
    """What a caller must know of a graph before it is run, perhaps elsewhere."""

    def __init__(self, graph: Graph) -> None:
        operators = [node.op for node in graph.nested_nodes() if node.op]
        self.random_nodes = sum(node.op.is_random for node in graph.nodes if node.op)
        self.runs_user_code = any(op.runs_user_code for op in operators)
        self.meets = any(op.meets for op in operators)


@contextlib.contextmanager
def calling(context: Context, device: Device, random_nodes: int, runs_user_code: bool) -> Iterator[Draws | None]:
    """Around a call, so that it is the same on any worker. It must draw its random numbers from what this gives."""
    if not runs_user_code:
        yield current_stream().set_aside(random_nodes) if random_nodes else None
        return
    draws = None
    if current_launch().device_kind is not None and not inside_operator.get():
        draws = current_stream().set_aside(random_nodes + 1)._replace(user_seeds=user_seeds(context))
    with device.team.running_user_code(device) if isinstance(device, QueuedDevice) else contextlib.nullcontext():
        yield draws


def user_seeds(context: Context) -> tuple[int, int] | None:
    """Operators on the first context draw from the script's `np.random` and `random`, and the others from these."""
    if None not in _user_seeds:
        _user_seeds[None] = generators_digests()
    if not context.device_id:
        return None
    call = next(_user_seeds.setdefault(context, itertools.count()))
    numpys, pythons = (derive_key(digest, context.device_id, call) for digest in _user_seeds[None])
    return numpys, pythons


def forget_user_seeds() -> None:
    catch_up()
    _user_seeds.clear()
