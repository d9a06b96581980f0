"""The gRPC channel to a server, with its token, its deadlines, and its errors in the client's words."""

import contextlib
from collections.abc import Iterator
from typing import Any

import grpc

from oarlock._errors import JobNotFound, JobRefused, ServiceError
from oarlock_proto.v1.training_pb2_grpc import TrainingStub

CALL_SECONDS = 45.0
_SLOWEST_BYTES_PER_SECOND = 100_000
_OPTIONS = [
    # A stream may be quiet for hours. Pings end it if the server has vanished or frozen.
    ("grpc.keepalive_time_ms", 20_000),
    ("grpc.keepalive_timeout_ms", 20_000),
    ("grpc.http2.max_pings_without_data", 0),
    # A proxy from the environment would be handed the token, and cannot reach a loopback server anyway.
    ("grpc.enable_http_proxy", 0),
]
_REFUSALS = (grpc.StatusCode.INVALID_ARGUMENT, grpc.StatusCode.FAILED_PRECONDITION, grpc.StatusCode.RESOURCE_EXHAUSTED)


def transfer_seconds(size: int) -> float:
    return CALL_SECONDS + size / _SLOWEST_BYTES_PER_SECOND


class Connection:
    def __init__(self, address: str, token: str) -> None:
        if not (token.isascii() and token.isprintable()):
            raise ServiceError("The token must be printable ASCII.")
        self.address = address
        self._metadata = [("authorization", f"Bearer {token}")]
        self._channel = grpc.insecure_channel(address, _OPTIONS)
        self._stub = TrainingStub(self._channel)
        self._closed = False

    def call(self, method: str, request: Any, timeout: float = CALL_SECONDS) -> Any:
        with self._translating(method):
            return getattr(self._stub, method)(request, timeout=timeout, metadata=self._metadata)

    def stream(self, method: str, request: Any, timeout: float | None) -> Iterator[Any]:
        with self._translating(method):
            responses = getattr(self._stub, method)(request, timeout=timeout, metadata=self._metadata)
            try:
                yield from responses
            finally:
                responses.cancel()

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
            if code in _REFUSALS and method == "SubmitJob":
                raise JobRefused(details) from None
            if code is grpc.StatusCode.UNAUTHENTICATED:
                raise ServiceError(f"{self.address} refused the token. Pass token=, or set OARLOCK_TOKEN.") from None
            if code is grpc.StatusCode.DEADLINE_EXCEEDED:
                raise _LateError(f"{self.address} did not finish {method} in time.") from None
            if code is grpc.StatusCode.UNAVAILABLE:
                raise ServiceError(
                    f"No server answers at {self.address}. Is `oarlock serve` running? ({details})"
                ) from None
            raise ServiceError(f"{method} failed at {self.address}: {code.name}: {details}") from None


class _LateError(ServiceError, TimeoutError):
    pass
