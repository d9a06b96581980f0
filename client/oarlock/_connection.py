"""The gRPC channel to a server, with its token, its deadlines, and its errors in the client's words."""

import contextlib
import ipaddress
import logging
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import grpc
import tenacity

from oarlock._errors import JobNotFound, JobRefused, ServiceError
from oarlock_proto.v1 import training_pb2 as pb
from oarlock_proto.v1.training_pb2_grpc import TrainingStub

T = TypeVar("T")
Tls = bool | str | os.PathLike[str]
"""Whether to use it; or the certificate of the authority to trust."""

CALL_SECONDS = 45.0
_SECONDS_BETWEEN_TRIES = 0.25
_SLOWEST_BYTES_PER_SECOND = 100_000
_OPTIONS = [
    # A stream may be quiet for hours. Pings end it if the server has vanished or frozen.
    ("grpc.keepalive_time_ms", 20_000),
    ("grpc.http2.ping_timeout_ms", 20_000),
    ("grpc.http2.max_pings_without_data", 0),
    # A job lists all of its files.
    ("grpc.max_receive_message_length", 2**28),
    ("grpc.max_reconnect_backoff_ms", 1000),
    # A proxy from the environment would be handed the token, and cannot reach a loopback server anyway.
    ("grpc.enable_http_proxy", 0),
]
_REFUSALS = (grpc.StatusCode.INVALID_ARGUMENT, grpc.StatusCode.FAILED_PRECONDITION, grpc.StatusCode.RESOURCE_EXHAUSTED)
_READS = ("Get", "List", "Stream", "Download")


def transfer_seconds(size: int) -> float:
    return CALL_SECONDS + size / _SLOWEST_BYTES_PER_SECOND


def _is_loopback(address: str) -> bool:
    host = address.rpartition(":")[0].strip("[]")
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _open_channel(address: str, tls: Tls) -> grpc.Channel:
    if not tls:
        return grpc.insecure_channel(address, _OPTIONS)
    try:
        authority = None if tls is True else Path(tls).read_bytes()
    except OSError as error:
        raise ServiceError(f"The certificate {tls} cannot be read: {error.strerror}.") from None
    return grpc.secure_channel(address, grpc.ssl_channel_credentials(authority), _OPTIONS)


class Connection:
    def __init__(self, address: str, token: str, tls: Tls | None = None) -> None:
        if not (token.isascii() and token.isprintable()):
            raise ServiceError("The token must be printable ASCII.")
        if address.startswith(("http://", "https://")):
            raise ServiceError(
                f"The server's address is HOST:PORT, as in `oarlock serve --listen`, not a URL such as {address}. "
                "The dashboard has another port."
            )
        self.address = address
        self.reconnect_seconds = 0.0
        """How long a server that has gone is waited for."""
        self.is_to_standing_server = False
        self._has_token = bool(token)
        self._metadata = [("authorization", f"Bearer {token}")]
        self._tls = not _is_loopback(address) if tls is None else tls
        self._channel = _open_channel(address, self._tls)
        self._stub = TrainingStub(self._channel)
        self._closed = False

    def call(self, method: str, request: Any, timeout: float = CALL_SECONDS) -> Any:
        """For a call that may be made twice."""
        return self.persisting(lambda: self.call_once(method, request, timeout))

    def call_once(self, method: str, request: Any, timeout: float = CALL_SECONDS) -> Any:
        with self._translating(method):
            return getattr(self._stub, method)(request, timeout=timeout, metadata=self._metadata)

    def stream_once(self, method: str, request: Any, timeout: float | None) -> Iterator[Any]:
        with self._translating(method):
            responses = getattr(self._stub, method)(request, timeout=timeout, metadata=self._metadata)
            try:
                yield from responses
            finally:
                responses.cancel()

    def follow(self, method: str, request: Any, timeout: float | None) -> Iterator[Any]:
        """A stream of numbered messages, which goes on where it broke off."""
        give_up = None if timeout is None else time.monotonic() + timeout

        def seconds_left() -> float | None:
            if give_up is not None and time.monotonic() >= give_up:
                raise _LateError(f"{self.address} did not finish {method} in time.")
            return None if give_up is None else give_up - time.monotonic()

        def reach_server() -> None:
            self.call_once("GetCluster", pb.GetClusterRequest(), min(seconds_left() or CALL_SECONDS, CALL_SECONDS))

        while True:
            try:
                for message in self.stream_once(method, request, seconds_left()):
                    request.after = message.sequence
                    yield message
                return
            except _UnreachableError:
                if not self.reconnect_seconds:
                    raise
                logging.getLogger("oarlock").warning(
                    "The server at %s has gone. Waiting up to %g s for it.", self.address, self.reconnect_seconds
                )
                time.sleep(_SECONDS_BETWEEN_TRIES)
                self.persisting(reach_server)

    def persisting(self, work: Callable[[], T]) -> T:
        """`work`, from its start again for as long as the server may yet come back."""
        return tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(_UnreachableError),
            wait=tenacity.wait_fixed(_SECONDS_BETWEEN_TRIES),
            stop=_AfterFirstFailure(self.reconnect_seconds),
            reraise=True,
        )(work)

    def close(self) -> None:
        self._closed = True
        self._channel.close()

    @contextlib.contextmanager
    def _translating(self, method: str) -> Iterator[None]:
        if self._closed:
            raise ServiceError("The client is closed. Wait for jobs and download them inside its `with` block.")
        try:
            yield
        except grpc.RpcError as error:
            code, details = error.code(), error.details()
            if code is grpc.StatusCode.NOT_FOUND:
                raise JobNotFound(details) from None
            if code is grpc.StatusCode.PERMISSION_DENIED or (code in _REFUSALS and not method.startswith(_READS)):
                raise JobRefused(details) from None
            if code is grpc.StatusCode.UNAUTHENTICATED:
                raise ServiceError(
                    f"{self.address} {'refused the token' if self._has_token else 'needs a token'}. Set OARLOCK_TOKEN, "
                    "or token= in Python, to yours, from `oarlock user add`, or to the server's own: by default, that "
                    "is in the file 'token' in its state folder."
                ) from None
            if code is grpc.StatusCode.DEADLINE_EXCEEDED:
                raise _LateError(f"{self.address} did not finish {method} in time.") from None
            # A server that is stopping cancels its calls.
            if code in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED):
                if "Connection refused" in (details or ""):
                    raise _UnreachableError(
                        f"No server answers at {self.address}: the connection was refused. Is `oarlock serve` running "
                        "there? OARLOCK_ADDRESS or --address chooses another."
                    ) from None
                way = "with TLS" if self._tls else "without TLS"
                raise _UnreachableError(
                    f"No server answers at {self.address} {way}. Is `oarlock serve` running, and is tls= or "
                    f"OARLOCK_TLS right for it? ({details})"
                ) from None
            raise ServiceError(f"{method} failed at {self.address}: {code.name}: {details}") from None


class _AfterFirstFailure(tenacity.stop.stop_base):
    """The time that a long upload ran before it broke is not time spent waiting for the server."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._give_up: float | None = None

    def __call__(self, retry_state: tenacity.RetryCallState) -> bool:
        self._give_up = self._give_up or time.monotonic() + self._seconds
        return time.monotonic() >= self._give_up


class _LateError(ServiceError, TimeoutError):
    pass


class _UnreachableError(ServiceError):
    pass
