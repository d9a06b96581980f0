"""Local clusters for your own tests. For the fixtures, put `pytest_plugins = ["oarlock.testing"]` in conftest.py."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Self

import pytest
import tenacity

from oarlock._child import Child
from oarlock._client import Client
from oarlock._errors import ServiceError
from oarlock._local import local, require_positive, server_environment, start_server
from oarlock_proto.v1 import training_pb2 as pb

__all__ = ["Cluster", "oarlock_client", "oarlock_cluster"]

_NOTICE_SECONDS = 120


class Cluster:
    """A server, and `nodes` nodes of CPU workers that can be lost and added. All are processes of this machine.

    Use it in a `with` block, or call `close`. It also stops if your process is killed.
    """

    client: Client

    def __init__(self, nodes: int = 2, workers_per_node: int = 1) -> None:
        require_positive("nodes", nodes)
        require_positive("workers_per_node", workers_per_node)
        self._workers_per_node = workers_per_node
        program = [sys.executable, "-P", "-m", "oarlock_workers.cluster.local_nodes"]
        with contextlib.ExitStack() as running:
            self._ray = Child(
                "The test cluster", lambda folder, line: [*program, str(folder), str(line)], server_environment()
            )
            running.callback(self._ray.stop)
            head = self._ray.answer()
            self._nodes = [self._ray.ask(add=workers_per_node)["node"] for _ in range(nodes)]
            # The server holds the nodes' lifeline too, so that they outlast it if this process is killed.
            held = [self._ray.lifeline.fileno()]
            self.client = running.enter_context(
                start_server(head["environment"], held, ray_address=head["address"], device="cpu")
            )
            self._until_noticed()
            self._running = running.pop_all()

    @property
    def nodes(self) -> list[int]:
        """The numbers of those that are alive. They count from 0, and none is used twice."""
        return list(self._nodes)

    def add_node(self) -> int:
        """Returns its number, once the server counts its workers."""
        self._nodes.append(self._ray.ask(add=self._workers_per_node)["node"])
        self._until_noticed()
        return self._nodes[-1]

    def kill_node(self, node: int | None = None) -> None:
        """Kill its processes without warning, and return once the server has noticed. The default is the newest."""
        node = max(self._nodes, default=None) if node is None else node
        if node is None or node not in self._nodes:
            raise ValueError(f"There is no such node to kill. Those alive are {self._nodes}.")
        self._ray.ask(kill=node)
        self._nodes.remove(node)
        self._until_noticed()

    def close(self) -> None:
        self._running.close()

    def _until_noticed(self) -> None:
        expected = len(self._nodes) * self._workers_per_node
        counted = tenacity.Retrying(
            retry=tenacity.retry_if_result(lambda workers: workers != expected),
            wait=tenacity.wait_fixed(0.1),
            stop=tenacity.stop_after_delay(_NOTICE_SECONDS),
            retry_error_callback=lambda state: None,
        )(lambda: self.client._connection.call("GetCluster", pb.GetClusterRequest()).workers)
        if counted is None:
            raise ServiceError(f"After {_NOTICE_SECONDS} s, the server still does not count {expected} worker(s).")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


@pytest.fixture(scope="session")
def _oarlock_shared_client() -> Iterator[Client]:
    with local(workers=2, device="cpu") as client:
        yield client


@pytest.fixture
def oarlock_client(_oarlock_shared_client: Client) -> Iterator[Client]:
    """The client of two CPU workers, which all tests share. A test's jobs are cancelled and deleted after it."""
    yield _oarlock_shared_client
    for job in _oarlock_shared_client.jobs():
        job.cancel()
        job.delete()


@pytest.fixture
def oarlock_cluster() -> Iterator[Callable[..., Cluster]]:
    """Call it as you would `Cluster`, for a cluster that is this test's own and stops after it."""
    with contextlib.ExitStack() as clusters:
        yield lambda *args, **options: clusters.enter_context(Cluster(*args, **options))
