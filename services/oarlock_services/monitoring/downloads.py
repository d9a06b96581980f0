"""A job's files, one or all, streamed to a browser.

A browser saves a stream only from a plain address, to which it adds no header. So the page first trades its token
for a ticket, which is good for one download, for a moment.
"""

import asyncio
import contextlib
import os
import secrets
import stat
import threading
import time
import zipfile
from collections.abc import Generator, Iterator
from concurrent.futures import Executor
from typing import BinaryIO, NamedTuple
from urllib.parse import quote

from aiohttp import web
from cachetools import TTLCache

from oarlock_jobs.spec.admission import OverLimitError
from oarlock_services.monitoring.listener import RENEW
from oarlock_services.rpc.access import Tokens
from oarlock_services.store.database import JobStore, UnknownJobError

MOST_AT_ONCE = 16
TICKET_SECONDS = 60.0
_MOST_TICKETS = 1024
_CHUNK = 2**18
_LISTINGS = 5


class _Ticket(NamedTuple):
    authorization: str
    job_id: str
    name: str | None
    """None for all of the job's files."""


class Downloads:
    def __init__(self, store: JobStore, tokens: Tokens, threads: Executor) -> None:
        self._store = store
        self._tokens = tokens
        self._threads = threads
        self._tickets = TTLCache[str, _Ticket](_MOST_TICKETS, TICKET_SECONDS)
        self._lock = threading.Lock()
        self._under_way = 0

    def ticket(self, authorization: str, job_id: str, name: str | None) -> str:
        """What can be refused is refused here, where the page can say why."""
        if name is not None:
            self._store.open_output(job_id, name).close()
        elif not self._store.job_with_files(job_id).files:
            raise UnknownJobError(f"Job {job_id} has no files.")
        if self._under_way >= MOST_AT_ONCE:
            raise OverLimitError(f"The dashboard sends {MOST_AT_ONCE} downloads at a time. Try again later.")
        with self._lock:
            self._tickets[key := secrets.token_urlsafe(32)] = _Ticket(authorization, job_id, name)
        return key

    async def send(self, request: web.Request) -> web.StreamResponse:
        with self._lock:
            ticket = self._tickets.pop(request.match_info["ticket"], None)
        if ticket is None or self._tokens.caller(ticket.authorization) is None:
            raise web.HTTPNotFound(text="This address was good for one download. Start another from the job's panel.")
        if self._under_way >= MOST_AT_ONCE:
            raise web.HTTPTooManyRequests(text="Too many downloads are under way.")
        self._under_way += 1
        try:
            return await self._stream(request, ticket)
        finally:
            self._under_way -= 1

    async def _stream(self, request: web.Request, ticket: _Ticket) -> web.StreamResponse:
        name = f"{ticket.job_id}.zip" if ticket.name is None else ticket.name.rpartition("/")[2]
        # Whatever the file holds, it is never shown as a page of this site.
        disposition = f"attachment; filename*=UTF-8''{quote(name, safe='')}"
        response = web.StreamResponse(
            headers={"Content-Type": "application/octet-stream", "Content-Disposition": disposition}
        )
        chunks = self._archive(ticket.job_id) if ticket.name is None else self._file(ticket, response)
        reading = self._threads.submit(next, chunks, b"")
        try:
            while True:
                chunk = await asyncio.wrap_future(reading)
                if self._tokens.caller(ticket.authorization) is None:
                    raise PermissionError("Its user has been removed.")
                await response.prepare(request)
                if not chunk:
                    return response
                await response.write(chunk)
                request.app[RENEW](request.protocol)
                reading = self._threads.submit(next, chunks, b"")
        except (OSError, UnknownJobError) as error:
            # A broken connection tells the browser that what it has is not the whole.
            if response.prepared and request.transport:
                request.transport.abort()
            raise web.HTTPNotFound(text=str(error)) from None
        finally:
            reading.add_done_callback(lambda _: chunks.close())

    def _file(self, ticket: _Ticket, response: web.StreamResponse) -> Generator[bytes, None, None]:
        with self._store.open_output(ticket.job_id, ticket.name or "") as file:
            response.content_length = size = os.fstat(file.fileno()).st_size
            yield from _chunks(file, size)

    def _archive(self, job_id: str) -> Generator[bytes, None, None]:
        """Not compressed, since weights hardly shrink and the server's cores are for its jobs."""
        written = _Written()
        with zipfile.ZipFile(written, "w") as archive:
            for name, file in self._opened(job_id):
                with file:
                    facts = os.fstat(file.fileno())
                    # Windows would take a backslash for a folder's end. A zip's dates begin in 1980.
                    when = max(time.localtime(facts.st_mtime)[:6], (1980, 1, 1, 0, 0, 0))
                    entry = zipfile.ZipInfo(f"{job_id}/{name}".replace("\\", "_"), when)
                    entry.file_size = facts.st_size
                    entry.external_attr = (stat.S_IFREG | 0o644 | facts.st_mode & 0o111) << 16
                    with archive.open(entry, "w") as target:
                        for chunk in _chunks(file, facts.st_size):
                            target.write(chunk)
                            yield written.take()
                yield written.take()
        yield written.take()

    def _opened(self, job_id: str) -> Iterator[tuple[str, BinaryIO]]:
        """A running job deletes its old checkpoints, so when a file has gone, its successor is looked for."""
        sent: set[str] = set()
        for _ in range(_LISTINGS):
            # A link is sent as the output that it leads to, if there is one.
            names = [file.name for file in self._store.job_with_files(job_id).files if file.size or not file.link]
            for name in (name for name in names if name not in sent):
                with contextlib.suppress(UnknownJobError):
                    yield name, self._store.open_output(job_id, name)
                    sent.add(name)
            if sent.issuperset(names):
                return
        raise UnknownJobError(f"The files of job {job_id} change faster than they can be sent.")


class _Written:
    """What a zip file has written since it was last asked. It cannot seek, so the zip never goes back."""

    def __init__(self) -> None:
        self._parts: list[bytes] = []

    def write(self, data: bytes, /) -> int:
        self._parts.append(data)
        return len(data)

    def flush(self) -> None:
        pass

    def close(self) -> None:
        pass

    def take(self) -> bytes:
        parts, self._parts = self._parts, []
        return b"".join(parts)


def _chunks(file: BinaryIO, size: int) -> Iterator[bytes]:
    """A file that is still growing is sent as it was."""
    while size:
        if not (chunk := file.read(min(size, _CHUNK))):
            raise OSError("The file has shrunk.")
        size -= len(chunk)
        yield chunk
