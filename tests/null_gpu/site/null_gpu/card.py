"""The card's books: its memory, its streams, and what it has been asked to do."""

import bisect
import collections
import dataclasses
import itertools
import os
import threading

_PAGE = 2**21
"""The driver hands out memory in pages of this size. Smaller allocations share them."""


@dataclasses.dataclass
class Work:
    launches: collections.Counter = dataclasses.field(default_factory=collections.Counter)
    """Kernels, copies and library calls by name, inside graphs or not."""
    moved: collections.Counter = dataclasses.field(default_factory=collections.Counter)
    """The bytes of their operands, with no credit for any cache."""
    graphs: int = 0
    waits: int = 0
    """The times that the main thread left the card with nothing to compute."""
    uploaded: int = 0
    downloaded: int = 0
    timings: int = 0
    compilations: int = 0

    def __sub__(self, earlier):
        return Work(*(getattr(self, each.name) - getattr(earlier, each.name) for each in dataclasses.fields(self)))

    def copy(self):
        return self - Work()


class Card:
    def __init__(self):
        self.capacity = int(os.environ.get("NULL_GPU_BYTES", 80 * 2**30))
        self.held = self.peak = 0
        self.work = Work()
        self.handles = itertools.count(0x100, 0x10)
        self.captures = {}
        """For each stream that is being captured, its work so far, or None once an error has ended the capture."""
        self.computed = 0
        """How much work the default stream has been given."""
        self._starts, self._sizes = [], {}
        self._end = 2**46

    def allocate(self, size):
        """An address that is never used again, or None."""
        size = size if size < _PAGE else -(-size // _PAGE) * _PAGE
        if self.held + size > self.capacity:
            return None
        start, self._end = self._end, self._end + size + _PAGE - size % _PAGE
        self._starts.append(start)
        self._sizes[start] = size
        self.held += size
        self.peak = max(self.peak, self.held)
        return start

    def free(self, start):
        self._starts.remove(start)
        self.held -= self._sizes.pop(start)

    def holds(self, address, size=1):
        start = self._starts[at - 1] if (at := bisect.bisect(self._starts, address)) else None
        return start is not None and address + size <= start + self._sizes[start]

    def launch(self, name, moved, stream):
        work = self.captures.get(stream, self.work) or Work()
        work.launches[name] += 1
        work.moved[name] += moved
        self.computed += not stream

    def replay(self, graph):
        self.work.launches.update(graph.launches)
        self.work.moved.update(graph.moved)
        self.work.graphs += 1
        self.computed += 1

    def wait(self):
        self.work.waits += threading.current_thread() is threading.main_thread()


card = Card()
