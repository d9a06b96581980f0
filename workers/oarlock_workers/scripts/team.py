"""A script's way to the other workers: those that hold its contexts, and the copies of itself."""

import contextlib
import dataclasses
import itertools
import logging
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from typing import Any

import psutil
import ray

from oarlock_engine.ir.devices import Device
from oarlock_engine.optim.flat import FlatLayout
from oarlock_engine.parallel.exchange import Exchange
from oarlock_engine.remote.team import Team
from oarlock_jobs.shipping.live_code import LiveCode
from oarlock_jobs.spec.limits import Limits
from oarlock_mx._launch import Launch
from oarlock_workers.exchange.connecting import connect_exchange
from oarlock_workers.exchange.kvstore_exchange import Meetings
from oarlock_workers.scripts.network import ScriptNetwork, this_node
from oarlock_workers.scripts.script_order import NAMESPACE, ScriptOrder

_LONGEST_STOP = 10


def joined(launch: Launch, order: ScriptOrder) -> Launch:
    """Connected to the Ray in which this script's other workers already wait."""
    ray.init(address=order.ray_address, namespace=NAMESPACE, log_to_driver=False, logging_level=logging.ERROR)
    if order.replicas > 1:
        peers = RayPeers(ray.get_actor(order.peers_name), order.replica, order.replicas, order.deadline)
        return dataclasses.replace(launch, peers=peers)
    followers = [ray.get_actor(order.worker_name(rank)) for rank in range(1, order.workers)]
    return dataclasses.replace(launch, team=_team(followers, order))


class RayPeers:
    def __init__(self, kvstore: Any, rank: int, size: int, deadline: float) -> None:
        self.rank, self.size = rank, size
        self.has_store = False
        self._kvstore = kvstore
        self._deadline = deadline
        self._meetings = Meetings(kvstore, rank, [], deadline)
        self._numbers = itertools.count()

    def gather(self, value: Any) -> list[Any]:
        return self._meetings.gather(value)

    def exchange(self, device: Device, layout: FlatLayout) -> Exchange:
        branch = self._meetings.answer(self._kvstore.branch.remote(next(self._numbers)))
        return connect_exchange(branch, self.rank, device, layout, self._deadline)


def _team(followers: Sequence[Any], order: ScriptOrder) -> Team:
    try:
        network = ScriptNetwork(0, order.prefix, order.deadline)
        team = Team(order.workers, network.interpreter, LiveCode(), order.deadline)
        network.on_loss = team.lose
        seconds = Limits(step_seconds=order.deadline).start_seconds
        listening = [follower.listen.remote(order.prefix, order.deadline) for follower in followers]
        endpoints, pids = zip(*ray.get(listening, timeout=seconds))
        network.endpoints = [network.endpoint, *endpoints]
        ray.get([follower.follow.remote(network.endpoints) for follower in followers], timeout=seconds)
    except ray.exceptions.RayError as error:
        sys.exit(f"Error: the workers did not start: {error}")
    here = {rank: pid for rank, (at, pid) in enumerate(zip(endpoints, pids), 1) if at.node == this_node()}
    threading.Thread(target=_watch, args=(team, here, order.deadline), name="workers", daemon=True).start()
    return team


def _watch(team: Team, pids: Mapping[int, int], deadline: float) -> None:
    """A worker on this host can be seen to be stopped, long before the deadline."""
    seconds = dict.fromkeys(pids, 0)
    while max(seconds.values(), default=0) < min(deadline, _LONGEST_STOP) and pids:
        time.sleep(1)
        for rank, pid in pids.items():
            with contextlib.suppress(psutil.Error):
                seconds[rank] = seconds[rank] + 1 if psutil.Process(pid).status() == psutil.STATUS_STOPPED else 0
    for rank in (rank for rank in seconds if seconds[rank] == max(seconds.values())):
        team.lose(f"Worker {rank} is frozen: its process has been stopped for {seconds[rank]} s.")
