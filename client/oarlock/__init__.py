"""The client of Oarlock, a multi-GPU training service. Only the names listed here are public."""

import importlib
from types import ModuleType

from oarlock._client import Client, connect
from oarlock._errors import JobCancelled, JobFailed, JobNotFound, JobRefused, OarlockError, ServiceError
from oarlock._job import Job, Result
from oarlock._local import local
from oarlock._records import EpochResult, JobStatus, LogLine, Progress, StateChange
from oarlock_mx._function_ops.decorator import custom_op
from oarlock_mx._op_check.checking import check_op
from oarlock_mx._op_check.report import OpReport

__all__ = [
    "Client",
    "EpochResult",
    "Job",
    "JobCancelled",
    "JobFailed",
    "JobNotFound",
    "JobRefused",
    "JobStatus",
    "LogLine",
    "OarlockError",
    "OpReport",
    "Progress",
    "Result",
    "ServiceError",
    "StateChange",
    "check_op",
    "connect",
    "custom_op",
    "local",
    "sources",
]


def __getattr__(name: str) -> ModuleType:
    if name != "sources":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module("oarlock.sources")
