"""Sockets between a job's processes. Each end proves that it has the cluster's token before the other reads a word.

The key of the proofs is made of that token and of a secret of the listener's, which is handed out through Ray. So a
proof is good for one listener only, and a cluster that has no token still admits only those who can call its actors.
"""

import asyncio
import contextlib
import hmac
import os
import secrets
import socket
import struct
import sys
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import ray

_GREETING_SECONDS = 30.0
_PROOF_BYTES = 32
_NO_SIGNAL = getattr(socket, "MSG_NOSIGNAL", 0)
# A worker changes its directory later.
_TOKEN_FILE = Path(os.path.expanduser(os.environ.get("RAY_AUTH_TOKEN_PATH") or "~/.ray/auth_token")).absolute()


class Address(NamedTuple):
    host: str
    port: int
    local_name: str | None
    """A faster way in from the same host. It is in Linux's abstract namespace, so it goes with its process."""
    secret: bytes

    def __repr__(self) -> str:
        return f"{self.host} port {self.port}"


class LinkListener:
    """On the running event loop, and on this node's Ray address alone. `serve` owns the sockets that it is given."""

    def __init__(self, serve: Callable[[socket.socket], Awaitable[None]]) -> None:
        self._serve = serve
        self._tasks: set[asyncio.Task[None]] = set()
        host = ray.util.get_node_ip_address()
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        doors = [socket.create_server((host, 0), family=family, backlog=socket.SOMAXCONN)]
        name = f"\0oarlock-kvstore-{secrets.token_hex(16)}" if sys.platform == "linux" else None
        if name:
            doors.append(socket.create_server(name, family=socket.AF_UNIX, backlog=socket.SOMAXCONN))
        self.address = Address(host, doors[0].getsockname()[1], name, secrets.token_bytes(32))
        self._key = _key(self.address)
        asyncio.get_running_loop().set_exception_handler(_report_unless_ending)
        self._accepting = [asyncio.create_task(self._accept(door)) for door in doors]

    def close(self) -> None:
        """Those who are in stay in."""
        for task in self._accepting:
            task.cancel()

    async def _accept(self, door: socket.socket) -> None:
        with door:
            door.setblocking(False)
            while True:
                try:
                    link, _ = await asyncio.get_running_loop().sock_accept(door)
                except OSError:
                    # Out of descriptors, or the caller has gone already.
                    await asyncio.sleep(0.1)
                    continue
                self._tasks.add(task := asyncio.create_task(self._admit(link)))
                task.add_done_callback(self._tasks.discard)

    async def _admit(self, link: socket.socket) -> None:
        loop, own = asyncio.get_running_loop(), secrets.token_bytes(_PROOF_BYTES)
        try:
            async with asyncio.timeout(_GREETING_SECONDS):
                _send_at_once(link)
                await loop.sock_sendall(link, own)
                theirs, proof = await read(link, _PROOF_BYTES), await read(link, _PROOF_BYTES)
                if not hmac.compare_digest(proof, _proof(self._key, b"caller", own, theirs)):
                    raise PermissionError
                await loop.sock_sendall(link, _proof(self._key, b"listener", own, theirs))
        except OSError:
            link.close()
        else:
            await self._serve(link)


def _report_unless_ending(loop: asyncio.AbstractEventLoop, trouble: dict[str, Any]) -> None:
    """Ray ends an actor that nobody holds without stopping its tasks, which is nothing to tell its user about."""
    if "exception" in trouble or "task" not in trouble:
        loop.default_exception_handler(trouble)


def connect(address: Address, timeout: float, is_near: bool = False) -> socket.socket:
    """A blocking socket whose calls each wait for `timeout` at most. `is_near` tries the listener's local name."""
    link = _dial(address, min(timeout, _GREETING_SECONDS), is_near)
    try:
        _send_at_once(link)
        set_deadline(link, timeout)
        key, own, theirs = _key(address), secrets.token_bytes(_PROOF_BYTES), receive(link, _PROOF_BYTES)
        send(link, own + _proof(key, b"caller", theirs, own))
        try:
            proof = receive(link, _PROOF_BYTES)
        except ConnectionError:
            raise PermissionError(f"{address} refused this process. All nodes need the same Ray token.") from None
        if not hmac.compare_digest(proof, _proof(key, b"listener", theirs, own)):
            raise PermissionError(f"what listens at {address} does not have this cluster's Ray token.")
    except BaseException:
        link.close()
        raise
    return link


def set_deadline(link: socket.socket, seconds: float) -> None:
    """The kernel keeps it, so a large buffer moves in one call. Python's own timeout would poll between its pieces."""
    link.setblocking(True)
    interval = struct.pack("ll", *divmod(max(round(seconds * 10**6), 1), 10**6))
    for option in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):
        link.setsockopt(socket.SOL_SOCKET, option, interval)


def send(link: socket.socket, data: bytes) -> None:
    try:
        link.sendall(data, _NO_SIGNAL)
    except BlockingIOError:
        raise TimeoutError("it has taken nothing within the deadline.") from None


def send_file(link: socket.socket, file: BinaryIO, start: int, stop: int) -> None:
    """`socket.sendfile` would wait for ever once the kernel's deadline has passed."""
    try:
        while start < stop:
            start += os.sendfile(link.fileno(), file.fileno(), start, stop - start)
    except BlockingIOError:
        raise TimeoutError("it has taken nothing within the deadline.") from None


def receive_into(link: socket.socket, rest: memoryview) -> None:
    try:
        while rest:
            if not (count := link.recv_into(rest, 0, socket.MSG_WAITALL)):
                raise ConnectionResetError("its process has ended.")
            rest = rest[count:]
    except BlockingIOError:
        raise TimeoutError("it has sent nothing within the deadline.") from None


def receive(link: socket.socket, size: int) -> bytearray:
    data = bytearray(size)
    receive_into(link, memoryview(data))
    return data


async def read(link: socket.socket, size: int) -> bytes:
    """A few bytes from a socket that a `LinkListener` gave."""
    data = b""
    while len(data) < size:
        if not (more := await asyncio.get_running_loop().sock_recv(link, size - len(data))):
            raise ConnectionResetError("its process has ended.")
        data += more
    return data


def _dial(address: Address, timeout: float, is_near: bool) -> socket.socket:
    if is_near and address.local_name:
        link = socket.socket(socket.AF_UNIX)
        link.settimeout(timeout)
        with contextlib.suppress(OSError):
            link.connect(address.local_name)
            return link
        link.close()
    try:
        return socket.create_connection((address.host, address.port), timeout)
    except OSError as error:
        raise ConnectionError(
            f"{address} cannot be reached ({error}). Unless its process has ended, see that no firewall is in the way."
        ) from None


def _send_at_once(link: socket.socket) -> None:
    if link.family != socket.AF_UNIX:
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


def _cluster_token() -> bytes:
    """From the places that Ray documents, in its order."""
    if os.environ.get("RAY_AUTH_MODE", "token").lower() != "token":
        return b""
    if token := os.environ.get("RAY_AUTH_TOKEN", "").strip():
        return token.encode()
    return _TOKEN_FILE.read_bytes().strip() if _TOKEN_FILE.exists() else b""


def _key(address: Address) -> bytes:
    return hmac.digest(_cluster_token(), address.secret, "sha256")


def _proof(key: bytes, role: bytes, listeners_nonce: bytes | bytearray, callers_nonce: bytes) -> bytes:
    return hmac.digest(key, role + listeners_nonce + callers_nonce, "sha256")
