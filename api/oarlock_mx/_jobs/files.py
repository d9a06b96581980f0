"""The file handling that the client needs. It may not import the engine itself."""

from typing import BinaryIO

import numpy as np

from oarlock_engine.formats.atomic import replacing
from oarlock_engine.formats.params import read_params, write_params
from oarlock_mx._jobs.parameters import by_plain_name

__all__ = ["read_named_params", "replacing", "write_params"]


def read_named_params(file: BinaryIO, source: str) -> dict[str, np.ndarray]:
    return by_plain_name(read_params(file, source))
