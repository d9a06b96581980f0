"""Running a function on one of the cluster's nodes, outside its workers, which may be dead or stuck."""

from collections.abc import Callable
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy


@ray.remote(num_cpus=0, max_retries=0)
def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)


def on_node(node: str, function: Callable[..., Any], *arguments: Any) -> Any:
    """Start the call, and give Ray's reference to its result."""
    return _call.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=False)).remote(
        function, *arguments
    )


def find_node(node: str, host: str) -> str | None:
    """That node if it is alive, or else one that has been started on its host since."""
    alive = {each["NodeID"]: each["NodeManagerHostname"] for each in ray.nodes() if each["Alive"]}
    return node if node in alive else next((other for other, name in alive.items() if name == host), None)
