"""Calls to the kvstore from its own host, over a socket. One takes a fraction of the time of a call through Ray."""

import asyncio
import contextlib
import hmac
import pickle
import secrets
import socket
import struct
import sys
import weakref
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

import cloudpickle

_LENGTH = struct.Struct("<Q")
_GREETING_SECONDS = 10.0
_READ_AHEAD = 2**22


class LineAddress(NamedTuple):
    name: str
    """In Linux's abstract namespace, so it goes with its process however that ends."""
    key: bytes
    """Any user of the host can connect, so nothing is unpickled until this has been sent."""


async def listen(answer: Callable[..., Awaitable[Any]]) -> LineAddress | None:
    """Have the running event loop pass each call on to `answer`. None if this system has no such sockets."""
    if sys.platform != "linux":
        return None
    address = LineAddress(f"\0oarlock-kvstore-{secrets.token_hex(16)}", secrets.token_bytes(32))

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(OSError, asyncio.IncompleteReadError):
            greeting = await asyncio.wait_for(reader.readexactly(len(address.key)), _GREETING_SECONDS)
            while hmac.compare_digest(greeting, address.key):
                call = await reader.readexactly(*_LENGTH.unpack(await reader.readexactly(_LENGTH.size)))
                try:
                    reply = _framed((await answer(*pickle.loads(call)), None))
                except Exception as error:
                    reply = _framed((None, error))
                writer.write(reply)
                await writer.drain()

    await asyncio.start_unix_server(serve, address.name, limit=_READ_AHEAD)
    return address


class DirectLine:
    def __init__(self, address: LineAddress, timeout: float) -> None:
        """Raises `OSError` if this process cannot reach the address, as in another container."""
        self._socket = socket.socket(socket.AF_UNIX)
        weakref.finalize(self, self._socket.close)
        self._socket.settimeout(timeout)
        self._socket.connect(address.name)
        self._socket.sendall(address.key)

    def call(self, *arguments: Any) -> Any:
        """Raises what the other end raised, `TimeoutError` if it is silent, or another `OSError` if it has gone."""
        call = _framed(arguments)
        try:
            self._socket.sendall(call, socket.MSG_NOSIGNAL)
            reply = self._receive(*_LENGTH.unpack(self._receive(_LENGTH.size)))
        except BaseException:
            # A late reply must not be taken for the next call's.
            self._socket.close()
            raise
        result, error = pickle.loads(reply)
        if error is not None:
            raise error
        return result

    def _receive(self, size: int) -> bytearray:
        data = bytearray(size)
        rest = memoryview(data)
        while rest:
            if not (count := self._socket.recv_into(rest)):
                raise ConnectionResetError("its process has ended.")
            rest = rest[count:]
        return data


def _framed(value: Any) -> bytes:
    data = cloudpickle.dumps(value)
    return _LENGTH.pack(len(data)) + data
