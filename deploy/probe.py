#!/usr/bin/env python3
"""Exits with 0 if the server says that it is serving. Unlike Kubernetes' own gRPC probe, this can speak TLS."""

import argparse
import sys
from pathlib import Path

import grpc
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

_SECONDS = 5


def open_channel(address: str, certificate: Path | None, name: str | None) -> grpc.Channel:
    options: list[tuple[str, int | str]] = [("grpc.enable_http_proxy", 0)]
    if certificate is None:
        return grpc.insecure_channel(address, options)
    if name:
        options.append(("grpc.ssl_target_name_override", name))
    return grpc.secure_channel(address, grpc.ssl_channel_credentials(certificate.read_bytes()), options)


def main() -> str | None:
    """What is wrong, if anything."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("address", nargs="?", default="127.0.0.1:7270")
    parser.add_argument("--tls", type=Path, metavar="FILE", help="the server's certificate, or its authority's")
    parser.add_argument("--name", help="a name in the certificate, if the address is not one")
    given = parser.parse_args()
    try:
        with open_channel(given.address, given.tls, given.name) as channel:
            answer = HealthStub(channel).Check(HealthCheckRequest(service="oarlock.v1.Training"), timeout=_SECONDS)
    except OSError as error:
        return f"The certificate {given.tls} cannot be read: {error.strerror}."
    except grpc.RpcError as error:
        return f"No server answers at {given.address}: {error.details()}"
    return None if answer.status == HealthCheckResponse.SERVING else f"The server at {given.address} is stopping."


if __name__ == "__main__":
    sys.exit(main())
