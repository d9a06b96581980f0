"""A loop's checkpoint: one `.states` file in the script's folder, which is replaced as a whole.

Its name has the job, the digest of each group of objects at the loop's start, the count of earlier loops that began
alike, and the digest of the script's arguments. It holds a dict of `LoopCheckpoint`'s fields and "version". Those have
pickles, which only the job that wrote them loads.
"""

import dataclasses
from pathlib import Path

import numpy as np

from oarlock_engine.support.atomic import replacing
from oarlock_engine.support.errors import FormatError
from oarlock_jobs.restarts.holdings import Saved
from oarlock_mx.optimizer import _states

FOLDER = "oarlock-checkpoints"
FORMAT_VERSION = 1


@dataclasses.dataclass(kw_only=True)
class LoopCheckpoint:
    next_epoch: int
    end: int
    """The epoch before which the loop was to end."""
    has_stopped: bool
    """The program has ended the loop early, so it would not go on if it were given more epochs."""
    arguments: list[str]
    others: str
    """The digest of what may differ between runs of one command, on all replicas."""
    replicas: list[Saved]
    arrays: dict[str, np.ndarray]

    def write(self, path: Path) -> None:
        path.parent.mkdir(exist_ok=True)
        with replacing(path) as file:
            file.write(_states.to_bytes(vars(self) | {"version": FORMAT_VERSION}))

    @classmethod
    def read(cls, path: Path) -> "LoopCheckpoint":
        try:
            fields = _states.from_bytes(path.read_bytes())
            if (version := fields.pop("version")) <= FORMAT_VERSION:
                return cls(**fields | {"replicas": [Saved(*each) for each in fields["replicas"]]})
        except (FormatError, KeyError, TypeError, AttributeError):
            raise FormatError("it is damaged") from None
        raise FormatError(f"it has format {version}, from a newer Oarlock than this one")
