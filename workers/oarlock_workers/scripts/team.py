"""A script's way to the other workers: those that its Modules spread over, and the copies of itself."""

import dataclasses
import itertools
import logging
import pickle
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from oarlock_engine.ir.devices import Device
from oarlock_engine.optim.flat import FlatLayout
from oarlock_engine.parallel.exchange import Exchange
from oarlock_engine.support.errors import EngineError
from oarlock_jobs.shipping.live_code import LiveCode
from oarlock_mx._launch import Launch
from oarlock_mx.context import gpu
from oarlock_workers.actors.follower import FollowerError, connector
from oarlock_workers.exchange.kvstore import ExchangeAbortedError, KVStoreActor
from oarlock_workers.exchange.kvstore_exchange import Meetings, kvstore_exchange
from oarlock_workers.scripts.script_order import NAMESPACE, ScriptOrder


def joined(launch: Launch, order: ScriptOrder) -> Launch:
    """Connected to the Ray in which this script's other workers already wait."""
    ray.init(address=order.ray_address, namespace=NAMESPACE, log_to_driver=False, logging_level=logging.ERROR)
    if order.replicas > 1:
        peers = RayPeers(ray.get_actor(order.peers_name), order.replica, order.replicas, order.deadline)
        return dataclasses.replace(launch, peers=peers)
    followers = [ray.get_actor(order.worker_name(rank)) for rank in range(1, order.workers)]
    return dataclasses.replace(launch, team=RayTeam(followers, order.deadline))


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
        return kvstore_exchange(branch, self.rank, device, layout, self._deadline)


class RayTeam:
    def __init__(self, followers: Sequence[Any], deadline: float) -> None:
        self.size = len(followers) + 1
        self._followers = followers
        self._deadline = deadline
        self._numbers = itertools.count()

    def open(self, build: Callable[..., Any], arguments: Sequence[tuple[Any, ...]], trains: bool) -> "RaySquad":
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        kvstore = (
            KVStoreActor.options(scheduling_strategy=here).remote(len(arguments), self._deadline) if trains else None
        )
        return RaySquad(
            self._followers[: len(arguments) - 1], next(self._numbers), kvstore, self._deadline, build, arguments
        )


class RaySquad:
    def __init__(
        self,
        followers: Sequence[Any],
        number: int,
        kvstore: Any,
        deadline: float,
        build: Callable[..., Any],
        arguments: Sequence[tuple[Any, ...]],
    ) -> None:
        self._followers = followers
        self._number = number
        self._code = LiveCode()
        self._kvstore = kvstore
        self._deadline = deadline
        orders = [pickle.dumps((build, own)) for own in arguments[1:]]
        asked = [follower.build.remote(number, order, kvstore, deadline) for follower, order in zip(followers, orders)]
        self.local = self._together(
            asked, lambda: build(gpu(0)._device, connector(kvstore, 0, deadline), *arguments[0])
        )[0]
        weakref.finalize(self, _drop, followers, number).atexit = False

    def call(self, method: str, arguments: Sequence[tuple[Any, ...]], runs_operators: bool = False) -> list[Any]:
        if runs_operators and (changes := self._code.changes()):
            self._results(
                [follower.take_changes.remote(pickle.dumps(changes)) for follower in self._followers], self._deadline
            )
        try:
            return self._call(method, arguments)
        finally:
            if runs_operators:
                self._code.settle()

    def _call(self, method: str, arguments: Sequence[tuple[Any, ...]]) -> list[Any]:
        # Arguments that every worker gets are pickled once.
        distinct = {id(own): own for own in arguments[1:]}
        pickled = {key: self._code.pickled(own) for key, own in distinct.items()}
        asked = [
            follower.call.remote(self._number, method, pickled[id(own)])
            for follower, own in zip(self._followers, arguments[1:])
        ]
        if method in ("update", "gather_gradients", "use_nccl") and self._kvstore is not None:
            # This process is about to wait for them at the kvstore, where it would never hear of their failure.
            for reference in asked:
                reference.future().add_done_callback(self._abort_if_failed)
        return self._together(asked, lambda: getattr(self.local, method)(*arguments[0]))

    def _abort_if_failed(self, future: Any) -> None:
        if future.exception() is not None:
            self._kvstore.abort.remote("A worker failed.")

    def _together(self, asked: list[Any], own_part: Callable[[], Any]) -> list[Any]:
        try:
            own = own_part()
        except ExchangeAbortedError as error:
            self._results(asked, timeout=2)
            raise EngineError(error.message) from None
        return [own, *self._results(asked, self._deadline)]

    def _results(self, asked: list[Any], timeout: float) -> list[Any]:
        results = []
        for rank, reference in enumerate(asked, 1):
            try:
                results.append(ray.get(reference, timeout=timeout))
            except ray.exceptions.GetTimeoutError:
                raise EngineError(f"Worker {rank} did not finish its part within {self._deadline:g} s.") from None
            except ray.exceptions.RayError as error:
                cause = getattr(error, "cause", None)
                died = f"Worker {rank} died: it crashed, was killed, or lost its node."
                raise EngineError(str(cause) if isinstance(cause, FollowerError) else died) from None
        return results


def _drop(followers: Sequence[Any], number: int) -> None:
    if ray.is_initialized():
        for follower in followers:
            follower.drop.remote(number)
