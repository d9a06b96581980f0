"""Direct links between the processes of one script, for commands and arrays. A call through Ray takes a millisecond.

A link carries messages one way, in order. Large arrays reach a process on the same host through shared memory.
"""

import contextlib
import hmac
import pickle
import secrets
import socket
import struct
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from oarlock_workers.exchange.shared_memory import SharedRows

_GREETING_SECONDS = 10.0
_CHALLENGE_BYTES = 32
_HEADER = struct.Struct("<QI")
"""The length of the pickle, and how many arrays follow it."""
_ARRAY = struct.Struct("<Qq")
"""Its length, and its position in the ring, or -1 if it follows in the stream."""
_LEAST_APART = 2**16
_RING_BYTES = 2**26
_KEEPALIVE = {"TCP_KEEPIDLE": 10, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 6}


class Endpoint(NamedTuple):
    """Where a process listens."""

    node: str
    local_name: str | None
    """In Linux's abstract namespace, for the processes of its node."""
    tcp: tuple[str, int] | None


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


class Listener:
    def __init__(
        self, key: bytes, node: str, host: str | None, deliver: Callable[..., None], on_end: Callable[[int], None]
    ) -> None:
        """Other nodes reach it at `host`. `on_end` is told the sender of a link that has ended."""
        self._key, self._deliver, self._on_end = key, deliver, on_end
        name = f"\0oarlock-script-{secrets.token_hex(16)}" if sys.platform == "linux" else None
        servers = [socket.create_server(name, family=socket.AF_UNIX)] if name else []
        if tcp := host or (None if name else "127.0.0.1"):
            servers.append(socket.create_server((tcp, 0), family=socket.AF_INET6 if ":" in tcp else socket.AF_INET))
        self.endpoint = Endpoint(node, name, servers[-1].getsockname()[:2] if tcp else None)
        for server in servers:
            threading.Thread(target=self._accept, args=(server,), name="links", daemon=True).start()

    def _accept(self, server: socket.socket) -> None:
        while True:
            threading.Thread(target=self._read, args=server.accept()[:1], name="link", daemon=True).start()

    def _read(self, connection: socket.socket) -> None:
        sender = None
        with connection, contextlib.suppress(OSError, EOFError):
            # Anyone can connect, so nothing is unpickled until the key has been proved.
            connection.settimeout(_GREETING_SECONDS)
            connection.sendall(challenge := secrets.token_bytes(_CHALLENGE_BYTES))
            expected = _proof(self._key, challenge)
            if hmac.compare_digest(_received(connection, len(expected)).tobytes(), expected):
                sender, shared = _next_message(connection, None)
                memory = shared and shared.open()
                connection.sendall(bytes([memory is not None]))
                connection.settimeout(None)
                _keep_alive(connection)
                ring = None if memory is None else _Ring(memory)
                while True:
                    self._deliver(*_next_message(connection, ring))
        if sender is not None:
            self._on_end(sender)


class Link:
    def __init__(self, key: bytes, sender: int, own: Endpoint, to: Endpoint, deadline: float) -> None:
        """This and `send` raise `OSError` if the other end has gone, or takes nothing for `deadline` seconds."""
        self._lock = threading.Lock()
        self._ring: _Ring | None = None
        if own.node == to.node and to.local_name:
            self._socket = socket.socket(socket.AF_UNIX)
            self._socket.settimeout(deadline)
            self._socket.connect(to.local_name)
        else:
            assert to.tcp is not None
            self._socket = socket.create_connection(to.tcp, deadline)
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        shared = SharedRows.create((1, _RING_BYTES), np.dtype(np.uint8)) if own.node == to.node else None
        try:
            self._socket.sendall(_proof(key, _received(self._socket, _CHALLENGE_BYTES).tobytes()))
            self.send((sender, shared))
            if _received(self._socket, 1)[0] and shared and (memory := shared.open()) is not None:
                self._ring = _Ring(memory)
        except EOFError:
            raise ConnectionResetError("The other end closed the link.") from None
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
                self._socket.sendall(b"".join([_HEADER.pack(len(pickled), len(apart)), *table, pickled]))
                for data, place in zip(apart, places):
                    if place < 0:
                        self._socket.sendall(data)
            except BaseException:
                # Half a message must not be followed by another.
                self.close()
                raise

    def close(self) -> None:
        """From any thread. It ends a `send` that is waiting."""
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)


def _proof(key: bytes, challenge: bytes) -> bytes:
    return hmac.digest(key, challenge, "sha256")


def _keep_alive(connection: socket.socket) -> None:
    """A host that is switched off closes nothing."""
    if connection.family != socket.AF_UNIX:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for option, value in _KEEPALIVE.items():
            if hasattr(socket, option):
                connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)


def _received(connection: socket.socket, size: int) -> np.ndarray:
    data = np.empty(size, np.uint8)
    rest = data.data
    while rest:
        if not (count := connection.recv_into(rest, 0, socket.MSG_WAITALL)):
            raise EOFError
        rest = rest[count:]
    return data


def _next_message(connection: socket.socket, ring: _Ring | None) -> Any:
    length, count = _HEADER.unpack(_received(connection, _HEADER.size).data)
    body = _received(connection, count * _ARRAY.size + length).data
    arrays = []
    for size, place in _ARRAY.iter_unpack(body[: count * _ARRAY.size]):
        if ring is None or place < 0:
            arrays.append(_received(connection, size))
        else:
            arrays.append(np.empty(size, np.uint8))
            ring.read(place, arrays[-1])
    return pickle.loads(body[count * _ARRAY.size :], buffers=[array.data for array in arrays])
