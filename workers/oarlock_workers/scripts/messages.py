"""Messages between the processes of one script: commands and arrays. A call through Ray would take a millisecond.

A link carries them one way, in order. Large arrays reach a process on the same host through shared memory.
"""

import asyncio
import contextlib
import pickle
import socket
import struct
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from oarlock_workers.exchange import links
from oarlock_workers.exchange.shared_memory import SharedRows

_OPENING_SECONDS = 30.0
_HEADER = struct.Struct("<QI")
"""The length of the pickle, and how many arrays follow it."""
_ARRAY = struct.Struct("<Qq")
"""Its length, and its position in the ring, or -1 if it follows in the stream."""
_LEAST_APART = 2**16
_RING_BYTES = 2**26
_KEEPALIVE = {"TCP_KEEPIDLE": 10, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 6}


class _Ring:
    """Its first word is how far the reader has come. Positions only grow."""

    def __init__(self, memory: np.ndarray) -> None:
        self._read_to = memory[0, :8].view(np.int64)
        self._bytes = memory[0, 64:]
        self._written_to = 0

    def write(self, data: memoryview) -> int:
        """The position, or -1 if there is no room."""
        start, size = self._written_to, len(self._bytes)
        # Starting over when it is empty keeps to the pages that are already there.
        if start == self._read_to[0] or start % size + len(data) > size:
            start = -(-start // size) * size
        is_empty = self._written_to == self._read_to[0]
        if len(data) > size or (not is_empty and start + len(data) - self._read_to[0] > size):
            return -1
        self._bytes[start % size :][: len(data)] = data
        self._written_to = start + len(data)
        return start

    def read(self, position: int, into: np.ndarray) -> None:
        into[:] = self._bytes[position % len(self._bytes) :][: len(into)]
        self._read_to[0] = position + len(into)


class Inbox:
    def __init__(self, deliver: Callable[..., None], on_end: Callable[[int], None]) -> None:
        """`on_end` is told the sender of a link that has ended."""
        self._deliver, self._on_end = deliver, on_end
        loop = asyncio.new_event_loop()
        threading.Thread(target=loop.run_forever, name="inbox", daemon=True).start()
        self._listener = asyncio.run_coroutine_threadsafe(self._listen(), loop).result(_OPENING_SECONDS)
        self.address = self._listener.address

    async def _listen(self) -> links.LinkListener:
        return links.LinkListener(self._admit)

    async def _admit(self, link: socket.socket) -> None:
        threading.Thread(target=self._read, args=(link,), name="messages", daemon=True).start()

    def _read(self, link: socket.socket) -> None:
        with contextlib.ExitStack() as ending, link, contextlib.suppress(OSError):
            link.setblocking(True)
            _keep_alive(link)
            sender, shared = _next_message(link, None)
            ending.callback(self._on_end, sender)
            memory = shared and shared.open()
            links.send(link, bytes([memory is not None]))
            ring = None if memory is None else _Ring(memory)
            while True:
                self._deliver(*_next_message(link, ring))


class Outbox:
    def __init__(self, sender: int, to: links.Address, is_near: bool, deadline: float) -> None:
        """This and `send` raise `OSError` if the other end has gone, or takes nothing for `deadline` seconds."""
        self._lock = threading.Lock()
        self._ring: _Ring | None = None
        self._link = links.connect(to, deadline, is_near)
        shared = SharedRows.create((1, _RING_BYTES), np.dtype(np.uint8)) if is_near else None
        try:
            self.send((sender, shared))
            if links.receive(self._link, 1)[0] and shared and (memory := shared.open()) is not None:
                self._ring = _Ring(memory)
        finally:
            if shared:
                shared.release_name()

    def send(self, message: Sequence[Any]) -> None:
        apart: list[memoryview] = []

        def is_in_line(buffer: pickle.PickleBuffer) -> bool:
            if (data := buffer.raw()).nbytes >= _LEAST_APART:
                apart.append(data)
            return data.nbytes < _LEAST_APART

        pickled = pickle.dumps(message, 5, buffer_callback=is_in_line)
        with self._lock:
            places = [self._ring.write(data) if self._ring else -1 for data in apart]
            table = [_ARRAY.pack(len(data), place) for data, place in zip(apart, places)]
            try:
                links.send(self._link, b"".join([_HEADER.pack(len(pickled), len(apart)), *table, pickled]))
                for data, place in zip(apart, places):
                    if place < 0:
                        links.send(self._link, data)  # type: ignore[arg-type]
            except BaseException:
                # Half a message must not be followed by another.
                self.close()
                raise

    def close(self) -> None:
        """From any thread. It ends a `send` that is waiting."""
        with contextlib.suppress(OSError):
            self._link.shutdown(socket.SHUT_RDWR)


def _keep_alive(link: socket.socket) -> None:
    """A host that is switched off closes nothing."""
    if link.family != socket.AF_UNIX:
        link.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for option, value in _KEEPALIVE.items():
            if hasattr(socket, option):
                link.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)


def _received(link: socket.socket, size: int) -> np.ndarray:
    data = np.empty(size, np.uint8)
    links.receive_into(link, data.data)
    return data


def _next_message(link: socket.socket, ring: _Ring | None) -> Any:
    length, count = _HEADER.unpack(_received(link, _HEADER.size).data)
    body = _received(link, count * _ARRAY.size + length).data
    arrays = []
    for size, place in _ARRAY.iter_unpack(body[: count * _ARRAY.size]):
        if ring is None or place < 0:
            arrays.append(_received(link, size))
        else:
            arrays.append(np.empty(size, np.uint8))
            ring.read(place, arrays[-1])
    return pickle.loads(body[count * _ARRAY.size :], buffers=[array.data for array in arrays])
