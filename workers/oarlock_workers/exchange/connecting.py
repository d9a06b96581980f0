"""Choosing the way that a group's gradients take."""

import logging
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import ray

from oarlock_engine.ir.arrays import DType
from oarlock_engine.ir.devices import Device
from oarlock_engine.optim.flat import FlatLayout
from oarlock_engine.parallel.exchange import Exchange
from oarlock_engine.support.errors import EngineError
from oarlock_workers.exchange.kvstore_exchange import Meetings, kvstore_exchange

_log = logging.getLogger(__name__)


class _Worker(NamedTuple):
    node: str
    card: tuple[str, str] | None
    """Its host's address and its place on that host's bus. A CPU worker has none."""
    declines_nccl: bool


def connect_exchange(
    kvstore: Any,
    rank: int,
    device: Device,
    layout: FlatLayout,
    deadline: float,
    insists_on_nccl: bool = False,
    *,
    declines_nccl: bool = False,
) -> Exchange:
    """Every worker of the kvstore calls this at the same time, and all take the same way.

    That is NCCL if each has a GPU of its own and a first sum comes out right, and otherwise the kvstore. Insisting
    makes an error of that, except where no worker has a GPU: programs written for GPUs run on CPU workers too.
    """
    declines_nccl |= not insists_on_nccl and os.environ.get("OARLOCK_NCCL") == "0"
    own = _Worker(ray.get_runtime_context().get_node_id(), _card(device), declines_nccl)
    workers: list[_Worker] = Meetings(kvstore, rank, [], deadline).gather(own)
    if any(worker.card for worker in workers) and not any(worker.declines_nccl for worker in workers):
        try:
            _require_fit_for_nccl(workers, layout.dtype)
            # It needs CuPy.
            from oarlock_workers.exchange.nccl_exchange import NcclExchange

            return NcclExchange(kvstore, rank, device, layout, deadline)
        except EngineError as error:
            if insists_on_nccl:
                raise EngineError(f"kvstore='nccl' cannot be used: {error} Pass kvstore='device'.") from None
            if rank == 0:
                _log.warning("Gradients go through the kvstore, and not NCCL: %s", error)
    exchange = kvstore_exchange(kvstore, rank, device, layout, deadline)
    if (hosts := len({worker.node for worker in workers})) > 1:
        exchange.route += f", and TCP between {hosts} hosts"
    return exchange


def _card(device: Device) -> tuple[str, str] | None:
    if device.kind != "gpu":
        return None
    with device.active():
        return ray.util.get_node_ip_address(), device.xp.cuda.Device().pci_bus_id


def _require_fit_for_nccl(workers: Sequence[_Worker], dtype: DType) -> None:
    cards = [worker.card for worker in workers]
    for rank, card in enumerate(cards):
        if card is None:
            raise EngineError(f"worker {rank} has no GPU.")
        if cards.index(card) < rank:
            raise EngineError(f"workers {cards.index(card)} and {rank} share a GPU.")
    if dtype.name not in ("float32", "float64"):
        raise EngineError(f"it is used for float32 and float64, and these are {dtype.name}.")
