"""The client of Oarlock, a multi-GPU training service. Only the names listed here, and `testing`, are public."""

import importlib
from typing import TYPE_CHECKING, Any

from oarlock._errors import JobCancelled, JobFailed, JobNotFound, JobRefused, OarlockError, ServiceError

if TYPE_CHECKING:
    from oarlock import sources
    from oarlock._client import Client, connect
    from oarlock._in_script import epochs, report
    from oarlock._installing import install_as_mxnet
    from oarlock._job import Job, Result
    from oarlock._local import local
    from oarlock._model import Model
    from oarlock._records import EpochResult, Failure, JobStatus, LogLine, Progress, StateChange, User, Waiting
    from oarlock._sweep import Sweep, SweepStatus, Trial
    from oarlock._sweep_plan import Range
    from oarlock_jobs.custom_ops.checking.checking import check_op
    from oarlock_jobs.custom_ops.checking.report import OpReport
    from oarlock_jobs.custom_ops.functions.decorator import custom_op

__all__ = [
    "Client",
    "EpochResult",
    "Failure",
    "Job",
    "JobCancelled",
    "JobFailed",
    "JobNotFound",
    "JobRefused",
    "JobStatus",
    "LogLine",
    "Model",
    "OarlockError",
    "OpReport",
    "Progress",
    "Range",
    "Result",
    "ServiceError",
    "StateChange",
    "Sweep",
    "SweepStatus",
    "Trial",
    "User",
    "Waiting",
    "check_op",
    "connect",
    "custom_op",
    "epochs",
    "install_as_mxnet",
    "local",
    "report",
    "sources",
]

# The command cannot catch Ctrl-C until this module is imported. The last five also load every operator, which would
# take most of the time of a command such as `oarlock jobs`.
_LOADED_ON_USE = {
    **dict.fromkeys(["Client", "connect"], "oarlock._client"),
    **dict.fromkeys(["Job", "Result"], "oarlock._job"),
    **dict.fromkeys(
        ["EpochResult", "Failure", "JobStatus", "LogLine", "Progress", "StateChange", "User", "Waiting"],
        "oarlock._records",
    ),
    **dict.fromkeys(["Sweep", "SweepStatus", "Trial"], "oarlock._sweep"),
    "Range": "oarlock._sweep_plan",
    "local": "oarlock._local",
    **dict.fromkeys(["epochs", "report"], "oarlock._in_script"),
    "install_as_mxnet": "oarlock._installing",
    "Model": "oarlock._model",
    "OpReport": "oarlock_jobs.custom_ops.checking.report",
    "check_op": "oarlock_jobs.custom_ops.checking.checking",
    "custom_op": "oarlock_jobs.custom_ops.functions.decorator",
}


def _public(value: Any) -> Any:
    """No pickle or message should depend on the file that defines a class."""
    if isinstance(value, type):
        value.__module__ = __name__
    return value


for _error in (JobCancelled, JobFailed, JobNotFound, JobRefused, OarlockError, ServiceError):
    _public(_error)


def __getattr__(name: str) -> Any:
    if name in ("sources", "testing"):
        return importlib.import_module(f"oarlock.{name}")
    if name not in _LOADED_ON_USE:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    # Kept, since a script may look `report` up at every step.
    globals()[name] = found = _public(getattr(importlib.import_module(_LOADED_ON_USE[name]), name))
    return found


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
