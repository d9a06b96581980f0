"""Who may call the server, and what each caller may change."""

import hmac
import ipaddress
import logging
import os
import secrets
import ssl
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import grpc

from oarlock_proto.v1 import training_pb2 as pb
from oarlock_services.settings import StartupError
from oarlock_services.store.users import Users, token_hash

_OPEN_TO_ALL = "/grpc.health.v1.Health/Check"
_MOST_OPEN_CALLS = 16
_REQUEST_SECONDS = 3.0


def stored_token(state: Path) -> str:
    """The state folder's own token, which is made on first use."""
    path = state / "token"
    if not path.exists() or not path.read_text().strip():
        with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w") as file:
            file.write(secrets.token_urlsafe(32) + "\n")
    path.chmod(0o600)
    logging.info("Clients need the token in %s.", path)
    return path.read_text().strip()


class Tls(NamedTuple):
    for_grpc: grpc.ServerCredentials
    for_http: ssl.SSLContext


def load_tls(cert: str | None, key: str | None) -> Tls | None:
    if not cert and not key:
        return None
    if not cert or not key:
        raise StartupError("--tls-cert and --tls-key go together.")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        # First, since gRPC would only say that it cannot listen.
        context.load_cert_chain(cert, key, password="")
    except OSError as error:
        raise StartupError(
            f"{cert} and {key} must be a PEM certificate and its key, without a password: {error}"
        ) from None
    return Tls(grpc.ssl_server_credentials([(Path(key).read_bytes(), Path(cert).read_bytes())]), context)


def check_listen_address(listen: str, may_leave_host: bool, flag: str = "--listen") -> str:
    """The host of HOST:PORT."""
    host, _, port = listen.rpartition(":")
    if not host or not port.isdecimal() or int(port) > 65535:
        raise StartupError(f"{flag} must be HOST:PORT, such as 127.0.0.1:7270, not {listen!r}.")
    try:
        is_loopback = ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        is_loopback = host == "localhost"
    if not is_loopback and not may_leave_host:
        raise StartupError(
            f"Listening on {host} would send the token over the network unencrypted. "
            "Pass --tls-cert and --tls-key, or --allow-plaintext on a network that you trust."
        )
    return host


class NotAllowedError(Exception):
    pass


class Tokens:
    def __init__(self, own: str, users: Users) -> None:
        self._own = token_hash(own)
        self.users = users

    def caller(self, header: str) -> pb.User | None:
        """By an Authorization header. The server's own token gives a user with no name."""
        if not header.startswith("Bearer "):
            return None
        token = header.removeprefix("Bearer ")
        return pb.User() if hmac.compare_digest(token_hash(token), self._own) else self.users.with_token(token)


def require_writer(caller: pb.User) -> None:
    if caller.read_only:
        raise NotAllowedError(f"The token of {caller.name} is read-only.")


def require_owner(caller: pb.User, owner: str, what: str) -> None:
    """`what` is such as "Job 3f2a91c0d6e4"."""
    require_writer(caller)
    if caller.name and caller.name.casefold() != owner.casefold():
        whose = f"belongs to {owner}" if owner else "was submitted with the server's own token"
        raise NotAllowedError(f"{what} {whose}, so {caller.name} cannot change it.")


def may_change(caller: pb.User, owner: str) -> bool:
    try:
        require_owner(caller, owner, "It")
    except NotAllowedError:
        return False
    return True


def require_server_token(caller: pb.User) -> None:
    if caller.name:
        raise NotAllowedError(f"Users are managed with the server's own token, and this one is {caller.name}'s.")


class TokenInterceptor(grpc.ServerInterceptor):
    def __init__(self, tokens: Tokens) -> None:
        self._tokens = tokens
        self._open_calls = threading.Semaphore(_MOST_OPEN_CALLS)

    def intercept_service(self, continuation: Callable[[Any], Any], handler_call_details: Any) -> Any:
        given = dict(handler_call_details.invocation_metadata).get("authorization", "")
        if self._tokens.caller(given) is not None:
            return continuation(handler_call_details)
        if handler_call_details.method == _OPEN_TO_ALL:
            return self._rationed(continuation(handler_call_details))
        # The streaming form serves every kind of call, and reads none of the request.
        return grpc.stream_stream_rpc_method_handler(refuse)

    def _rationed(self, handler: Any) -> Any:
        """A call holds a thread until its request arrives, and those without the token must not hold them all."""

        def answer(requests: Iterator[Any], context: grpc.ServicerContext) -> Any:
            if not self._open_calls.acquire(blocking=False):
                context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "Too many calls without the token are open.")
            deadline = threading.Timer(_REQUEST_SECONDS, context.cancel)
            try:
                deadline.start()
                if (request := next(requests, None)) is None:
                    context.abort(grpc.StatusCode.INVALID_ARGUMENT, "The call has no request.")
                return handler.unary_unary(request, context)
            finally:
                deadline.cancel()
                self._open_calls.release()

        return grpc.stream_unary_rpc_method_handler(answer, handler.request_deserializer, handler.response_serializer)


def refuse(requests: Any, context: grpc.ServicerContext) -> NoReturn:
    context.abort(grpc.StatusCode.UNAUTHENTICATED, "The token is missing or wrong.")
