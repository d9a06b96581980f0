"""Which errors are the caller's to hear of, and as what status."""

import grpc

from oarlock_jobs.spec.admission import OverLimitError
from oarlock_services.rpc.access import NotAllowedError
from oarlock_services.rpc.intake import ImpossibleJobError
from oarlock_services.scheduling.dispatcher import WrongStateError
from oarlock_services.store.database import DISK_ERRORS, UnknownJobError

_CODES: tuple[tuple[type[Exception], grpc.StatusCode], ...] = (
    (UnknownJobError, grpc.StatusCode.NOT_FOUND),
    (NotAllowedError, grpc.StatusCode.PERMISSION_DENIED),
    (ImpossibleJobError, grpc.StatusCode.FAILED_PRECONDITION),
    (WrongStateError, grpc.StatusCode.FAILED_PRECONDITION),
    (OverLimitError, grpc.StatusCode.RESOURCE_EXHAUSTED),
    (ValueError, grpc.StatusCode.INVALID_ARGUMENT),
)


def refusal(error: Exception) -> tuple[grpc.StatusCode, str] | None:
    """None for a fault of the server's own."""
    words = str(error).encode(errors="backslashreplace").decode()
    for kind, code in _CODES:
        if isinstance(error, kind):
            return code, words
    if isinstance(error, DISK_ERRORS):
        return grpc.StatusCode.RESOURCE_EXHAUSTED, f"The server's disk is full or failing: {words}"
    return None
