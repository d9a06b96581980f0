"""A failed job's traceback, cut to the part that its author can act on."""

import os
import traceback
from pathlib import Path

from oarlock_engine.support.errors import NodeError


def from_users_code(error: BaseException) -> str:
    """From the first frame in the job's directory, which is the current one. With no such frame, it is whole."""
    # A NodeError only adds the node's name, which the failure's message has.
    cause = error.__cause__ if isinstance(error, NodeError) and error.__cause__ else error
    frames = cause.__traceback__
    while frames and not _is_in_current_directory(frames.tb_frame.f_code.co_filename):
        frames = frames.tb_next
    return "".join(traceback.format_exception(None, cause, frames) if frames else traceback.format_exception(error))


def _is_in_current_directory(file: str) -> bool:
    return os.path.isfile(file) and Path(file).resolve().is_relative_to(Path.cwd())
