"""The work that a stream has been given. It runs as late as CUDA allows, so a missing wait reads stale values."""

import collections
import threading

import numpy as np

_LONGEST = 256
"""A real queue is finite too. This one holds on to the arrays of its work."""


class Queue:
    def __init__(self):
        self._works = collections.deque()
        self._adding, self._running = threading.Lock(), threading.Lock()
        self._failures = []
        self.given = self._finished = 0

    def add(self, work):
        with self._adding:
            self._works.append(work)
            self.given += 1
        self._advance(self.given - _LONGEST)

    def wait(self, count=None):
        """Run the first `count` works, or all. As on a card, an earlier failure is raised by whoever waits."""
        self._advance(self.given if count is None else count)
        if self._failures:
            failures, self._failures = self._failures, []
            raise failures[0]

    def run_soon(self):
        """For work that other processes wait for."""
        timer = threading.Timer(0.05, self._advance, [self.given])
        timer.daemon = True
        timer.start()

    def _advance(self, count):
        while self._finished < count:
            # Whoever holds the lock may pass `count` and then wait for this thread's own queue.
            if not self._running.acquire(timeout=0.001):
                continue
            try:
                if self._finished < count:
                    self._run_next()
            finally:
                self._running.release()

    def _run_next(self):
        try:
            with np.errstate(all="ignore"):
                self._works.popleft()()
        except Exception as error:
            self._failures.append(error)
        finally:
            self._finished += 1
