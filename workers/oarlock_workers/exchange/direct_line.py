"""Calls to a kvstore over a socket. They keep their order, and take a fraction of the time of a call through Ray."""

import asyncio
import contextlib
import pickle
import socket
import struct
import threading
import weakref
from typing import Any

from oarlock_workers.exchange import links

_LENGTH = struct.Struct("<Q")
_READ_AHEAD = 2**22


def listen(target: Any) -> links.LinkListener:
    """Have the running event loop pass calls on to the coroutines of `target`."""

    async def serve(link: socket.socket) -> None:
        reader, writer = await asyncio.open_connection(sock=link, limit=_READ_AHEAD)
        with contextlib.closing(writer), contextlib.suppress(OSError, asyncio.IncompleteReadError):
            while True:
                call = await reader.readexactly(*_LENGTH.unpack(await reader.readexactly(_LENGTH.size)))
                method, arguments, wants_reply = pickle.loads(call)
                if not wants_reply:
                    await getattr(target, method)(*arguments)
                    continue
                try:
                    reply = _framed((await getattr(target, method)(*arguments), None))
                except Exception as error:
                    reply = _framed((None, error))
                writer.write(reply)
                await writer.drain()

    return links.LinkListener(serve)


class DirectLine:
    """Its methods raise `TimeoutError` if the other end is silent, and another `OSError` if it has gone."""

    def __init__(self, address: links.Address, timeout: float) -> None:
        self._socket = links.connect(address, timeout, is_near=True)
        self._lock = threading.Lock()
        weakref.finalize(self, self._socket.close).atexit = False

    def call(self, method: str, *arguments: Any) -> Any:
        """Raises what the other end raised."""
        result, error = pickle.loads(self._send(method, arguments, wants_reply=True))
        if error is not None:
            raise error
        return result

    def tell(self, method: str, *arguments: Any) -> None:
        """A call that is not waited for."""
        self._send(method, arguments, wants_reply=False)

    def _send(self, method: str, arguments: tuple[Any, ...], wants_reply: bool) -> bytearray:
        call, link = _framed((method, arguments, wants_reply)), self._socket
        with self._lock:
            try:
                links.send(link, call)
                if not wants_reply:
                    return bytearray()
                return links.receive(link, *_LENGTH.unpack(links.receive(link, _LENGTH.size)))
            except BaseException:
                # A late reply must not be taken for the next call's.
                link.close()
                raise


def _framed(value: Any) -> bytes:
    data = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
    return _LENGTH.pack(len(data)) + data
