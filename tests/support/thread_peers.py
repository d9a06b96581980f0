"""Workers, or copies of a script, as threads of this process."""

import concurrent.futures
import threading

from oarlock_engine.parallel.exchange import Exchange


class ThreadPeers:
    def __init__(self, rank, slots, barrier):
        self.rank, self.size, self._slots, self._barrier = rank, len(slots), slots, barrier
        self.has_store = False
        self.exchanges = 0

    def gather(self, value):
        self._slots[self.rank] = value
        self._barrier.wait()
        gathered = list(self._slots)
        self._barrier.wait()
        return gathered

    def exchange(self, device, layout):
        self.exchanges += 1
        return ThreadExchange(self, device, layout)


class ThreadExchange(Exchange):
    def __init__(self, peers, device, layout):
        self.rank, self._peers = peers.rank, peers
        self.gradients = device.zeros((layout.size,), layout.dtype)

    def push(self, bucket):
        pass

    def pull(self, note=None):
        parts, notes = zip(*self._peers.gather((self.gradients.copy(), note)))
        self.gradients[:] = sum(parts)
        return self.gradients, list(notes)

    def gather(self, value, to_all=True):
        return self._peers.gather(value)


def on_threads(count, work):
    """The future of `work(peers)` for each of them, once all have ended."""
    slots, barrier = [None] * count, threading.Barrier(count, timeout=60)
    with concurrent.futures.ThreadPoolExecutor(count) as pool:
        return [pool.submit(work, ThreadPeers(rank, slots, barrier)) for rank in range(count)]
