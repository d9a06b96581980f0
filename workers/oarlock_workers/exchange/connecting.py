"""Choosing the way that a group's gradients take."""

from typing import Any

from oarlock_engine.ir.devices import Device
from oarlock_engine.optim.flat import FlatLayout
from oarlock_engine.parallel.exchange import Exchange
from oarlock_workers.exchange.kvstore_exchange import kvstore_exchange


def connect_exchange(
    kvstore: Any, rank: int, device: Device, layout: FlatLayout, deadline: float, insists_on_nccl: bool = False
) -> Exchange:
    """Every worker of the kvstore calls this at the same time."""
    if insists_on_nccl and device.kind == "gpu":
        # It needs CuPy.
        from oarlock_workers.exchange.nccl_exchange import NcclExchange

        return NcclExchange(kvstore, rank, device, layout, deadline)
    return kvstore_exchange(kvstore, rank, device, layout, deadline)
