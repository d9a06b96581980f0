"""The dashboard's port, served on a thread of its own, with bounds on what a peer can hold."""

import asyncio
import contextlib
import logging
import socket
import ssl
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

from aiohttp import web
from aiohttp.typedefs import Handler

from oarlock_services.rpc import access
from oarlock_services.settings import StartupError

MOST_CONNECTIONS = 128
CONNECTION_SECONDS = 20.0
"""To send a request, and then again to take its answer and send the next."""
RENEW = web.AppKey[Callable[[web.RequestHandler], None]]("renew")
"""A long answer calls this with its connection whenever a part has gone out, to be given that time again."""
_THREADS = 2
"""Few, so that a crowd of viewers slows the dashboard and not the jobs' supervision."""
_START_SECONDS, _STOP_SECONDS = 60.0, 5.0
_SILENT = logging.Logger("dashboard", logging.CRITICAL + 1)
"""aiohttp would log the lines of a malformed request, and one of those may hold the token."""


def chosen_address(dashboard: str | None, listen: str, may_leave_host: bool) -> tuple[str, int] | None:
    if dashboard == "off":
        return None
    if dashboard is None:
        host, _, port = listen.rpartition(":")
        if int(port) == 65535:
            raise StartupError("There is no port after 65535 for the dashboard. Pass --dashboard HOST:PORT, or off.")
        return host, int(port) and int(port) + 1
    return access.check_listen_address(dashboard, may_leave_host, "--dashboard"), int(dashboard.rpartition(":")[2])


def bound(host: str, port: int) -> socket.socket:
    name = host.strip("[]")
    try:
        family = socket.AF_INET6 if ":" in name else socket.AF_INET
        return socket.create_server((name, port), family=family, dualstack_ipv6=name == "::")
    except (OSError, ValueError) as error:
        raise StartupError(
            f"The dashboard cannot listen on {host}:{port}: {str(error).partition(' (while')[0]}. "
            "Pass another --dashboard HOST:PORT, or --dashboard off."
        ) from None


@contextlib.contextmanager
def serving(app: web.Application, port: socket.socket, tls: ssl.SSLContext | None) -> Iterator[None]:
    loop, listener = asyncio.new_event_loop(), _Listener(app)
    loop.set_default_executor(ThreadPoolExecutor(_THREADS, "dashboard"))
    thread = threading.Thread(target=loop.run_forever, name="dashboard", daemon=True)
    thread.start()
    try:
        asyncio.run_coroutine_threadsafe(listener.start(port, tls), loop).result(_START_SECONDS)
        yield
    finally:
        with contextlib.suppress(TimeoutError):
            asyncio.run_coroutine_threadsafe(listener.stop(), loop).result(_STOP_SECONDS)
        loop.call_soon_threadsafe(loop.stop)
        thread.join(_STOP_SECONDS)
        if not thread.is_alive():
            loop.close()


class _Listener:
    """aiohttp limits a request's size, but neither how many peers it keeps nor how slow they may be."""

    def __init__(self, app: web.Application) -> None:
        self._server: asyncio.Server | None = None
        self._deadlines: dict[web.RequestHandler, asyncio.TimerHandle] = {}
        """The connection that has been quiet for longest comes first."""

        @web.middleware
        async def renewing(request: web.Request, handler: Handler) -> web.StreamResponse:
            self._renew(request.protocol)
            # Peers that came in one burst were not yet open when each was accepted.
            self._keep_at_most(MOST_CONNECTIONS)
            return await handler(request)

        app.middlewares.append(renewing)
        app[RENEW] = self._renew
        # Ending a request with its connection keeps the threads' queue within the number of connections.
        self._runner = web.AppRunner(
            app, access_log=None, logger=_SILENT, handler_cancellation=True, shutdown_timeout=1
        )

    async def start(self, port: socket.socket, tls: ssl.SSLContext | None) -> None:
        await self._runner.setup()
        self._server = await asyncio.get_running_loop().create_server(
            self._accept, sock=port, ssl=tls, ssl_handshake_timeout=CONNECTION_SECONDS / 2 if tls else None
        )

    async def stop(self) -> None:
        if self._server:
            self._server.close()
        for connection in list(self._deadlines):
            self._drop(connection)
        await self._runner.cleanup()

    def _accept(self) -> web.RequestHandler:
        assert self._runner.server
        self._keep_at_most(MOST_CONNECTIONS - 1)
        self._renew(connection := self._runner.server())
        return connection

    def _keep_at_most(self, count: int) -> None:
        """The quietest give way, so that idle peers cannot lock others out."""
        open_ones = [connection for connection in self._deadlines if connection.transport]
        for connection in open_ones[: max(len(open_ones) - count, 0)]:
            self._drop(connection)

    def _renew(self, connection: web.RequestHandler) -> None:
        if earlier := self._deadlines.pop(connection, None):
            earlier.cancel()
        self._deadlines[connection] = asyncio.get_running_loop().call_later(CONNECTION_SECONDS, self._drop, connection)

    def _drop(self, connection: web.RequestHandler) -> None:
        self._deadlines.pop(connection).cancel()
        if connection.transport:
            connection.transport.abort()
