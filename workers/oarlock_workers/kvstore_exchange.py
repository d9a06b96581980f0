"""A worker's side of the kvstore."""

import itertools
from typing import Any

import numpy as np
import ray

from oarlock_engine.arrays import Array
from oarlock_engine.devices import Device
from oarlock_engine.exchange import Exchange
from oarlock_engine.flat import FlatLayout
from oarlock_workers.kvstore import Answer, ExchangeAbortedError

GRACE = 30.0
"""How much longer than its deadline the kvstore itself may take to answer."""


class KVStoreExchange(Exchange):
    def __init__(self, kvstore: Any, rank: int, device: Device, layout: FlatLayout, deadline: float) -> None:
        self.rank = rank
        self._kvstore = kvstore
        self._device = device
        self._timeout = deadline + GRACE
        self._buckets = layout.buckets()
        self._numbers = itertools.count()
        self._number = next(self._numbers)
        self._unpushed = set(range(len(self._buckets)))

        node, shared = self._answer(kvstore.join.remote(layout.size, layout.dtype, self._buckets))
        rows = shared.open() if node == ray.get_runtime_context().get_node_id() else None
        self.shares_memory = rows is not None
        self._outgoing = np.zeros(layout.size, layout.dtype) if rows is None else rows[rank]
        self._total = None if rows is None else rows[-1]
        # On the CPU, kernels write their gradients straight into the shared row.
        self.gradients = self._outgoing if device.kind == "cpu" else device.zeros((layout.size,), layout.dtype)

    def push(self, bucket: int) -> None:
        if bucket in self._unpushed:
            self._kvstore.push.remote(self._number, self.rank, self._take({bucket}))

    def pull(self, note: Any = None) -> tuple[Array, list[Any]]:
        answer = self._meet(self._take(set(self._unpushed)), note, self.rank == 0, not self.shares_memory)
        self._unpushed = set(range(len(self._buckets)))
        total = self._total if answer.total is None else self._answer(answer.total)
        # The object store's arrays are read-only, and a GPU needs its own copy.
        if self._device.kind == "cpu" and self.shares_memory:
            return total, answer.values
        self._device.copy(self.gradients, total)
        return self.gradients, answer.values

    def gather(self, value: Any, to_all: bool = True) -> list[Any]:
        return self._meet(None, value, to_all or self.rank == 0, False).values

    def _take(self, buckets: set[int]) -> dict[int, np.ndarray | None]:
        self._unpushed -= buckets
        parts = {bucket: self._buckets[bucket] for bucket in buckets}
        if self.gradients is not self._outgoing:
            for part in parts.values():
                self._outgoing[part] = self._device.to_host(self.gradients[part])
        return {bucket: None if self.shares_memory else self._outgoing[part] for bucket, part in parts.items()}

    def _meet(self, parts: Any, value: Any, wants_values: bool, wants_total: bool) -> Answer:
        number, self._number = self._number, next(self._numbers)
        return self._answer(self._kvstore.meet.remote(number, self.rank, parts, value, wants_values, wants_total))

    def _answer(self, reference: Any) -> Any:
        try:
            return ray.get(reference, timeout=self._timeout)
        except ray.exceptions.RayTaskError as error:
            raise error.cause from None
        except ray.exceptions.GetTimeoutError:
            raise ExchangeAbortedError(f"The kvstore did not answer within {self._timeout:g} s.") from None
        except ray.exceptions.RayError as error:
            raise ExchangeAbortedError(f"The kvstore was lost: {str(error).splitlines()[0]}") from None
