"""How the processes of one script reach each other: links for messages, and kvstores for gradients."""

import contextlib
import gc
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from oarlock_engine.ir.devices import Device
from oarlock_engine.optim.flat import FlatLayout
from oarlock_engine.parallel.exchange import Exchange
from oarlock_engine.remote.interpreter import Interpreter
from oarlock_engine.support.errors import EngineError
from oarlock_workers.exchange.connecting import connect_exchange
from oarlock_workers.exchange.kvstore import KVStoreActor
from oarlock_workers.exchange.links import Address
from oarlock_workers.scripts.messages import Inbox, Outbox
from oarlock_workers.scripts.script_order import NAMESPACE

_YOUNG_OBJECTS = 20_000


class Endpoint(NamedTuple):
    node: str
    address: Address


def this_node() -> str:
    return ray.get_runtime_context().get_node_id()


class ScriptNetwork:
    def __init__(self, rank: int, prefix: str, deadline: float, device: Callable[[], Device] | None = None) -> None:
        """`prefix` starts the names of the script's kvstores."""
        # Queued commands outlive Python's usual young generation, and would bring on a full collection every few steps.
        gc.set_threshold(_YOUNG_OBJECTS)
        self.interpreter = Interpreter(rank, self, device)
        self.endpoints: Sequence[Endpoint] = ()
        """Every worker's, once they are known."""
        self.on_loss: Callable[[str], None] = self.abort
        self._prefix, self._deadline = prefix, deadline
        self._links: dict[int, Outbox] = {}
        self._connecting = threading.Lock()
        self._kvstores: weakref.WeakKeyDictionary[Exchange, Any] = weakref.WeakKeyDictionary()
        self._joining: Any = None
        self._inbox = Inbox(self.interpreter.deliver, self._ended)
        self.endpoint = Endpoint(this_node(), self._inbox.address)

    def link_to(self, worker: int) -> Outbox:
        with self._connecting:
            if worker not in self._links:
                node, address = self.endpoints[worker]
                self._links[worker] = Outbox(self.interpreter.rank, address, node == self.endpoint.node, self._deadline)
            return self._links[worker]

    def send(self, worker: int, message: tuple[Any, ...]) -> None:
        try:
            (self._links.get(worker) or self.link_to(worker)).send(message)
        except TimeoutError:
            self.on_loss(f"Worker {worker} took nothing for {self._deadline:g} s: it is frozen.")
        except OSError as error:
            if worker in self._links:
                self._ended(worker)
            else:
                self.on_loss(f"Worker {worker} died, or is out of reach: {error}")

    def exchange(self, name: str, workers: Sequence[int], device: Device, layout: FlatLayout) -> Exchange:
        """Whoever comes first starts the kvstore, which ends when that one's exchange is dropped."""
        prefix, deadline = self._prefix, self._deadline
        here = NodeAffinitySchedulingStrategy(self.endpoints[workers[0]].node, soft=False)
        options = {"name": f"{prefix}-{name}", "namespace": NAMESPACE, "get_if_exists": True}
        self._joining = KVStoreActor.options(scheduling_strategy=here, **options).remote(len(workers), deadline)
        try:
            exchange = connect_exchange(self._joining, workers.index(self.interpreter.rank), device, layout, deadline)
            self._kvstores[exchange] = self._joining
        except ray.exceptions.RayError as error:
            raise EngineError(f"The kvstore could not start: {error}") from None
        finally:
            self._joining = None
        return exchange

    def abort(self, message: str) -> None:
        for kvstore in filter(None, [self._joining, *self._kvstores.values()]):
            with contextlib.suppress(Exception):
                kvstore.abort.remote(message)
        if not self.interpreter.rank:
            for link in list(self._links.values()):
                link.close()

    def _ended(self, worker: int) -> None:
        self.on_loss(f"Worker {worker} died: it crashed, was killed, or lost its node.")
