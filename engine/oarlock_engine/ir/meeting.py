"""How an operator that spans the whole batch reaches the batch's other parts."""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import TypeAlias

import numpy as np

Meeting: TypeAlias = Callable[[str, int, np.ndarray], list[np.ndarray]]
"""`meet(name, ndev, array)` waits for the other members, and gives each one's small host array, in a fixed order.

The name tells layers apart, and a forward from a backward. `ndev` is how many members the operator was told of.
Nobody writes to an array once it has been brought to a meeting.
"""

current_meeting = ContextVar[Meeting | None]("current_meeting", default=None)
"""Set by whoever runs the parts of a batch side by side. With None, an operator is alone."""


@contextlib.contextmanager
def meeting_at(meeting: Meeting | None) -> Iterator[None]:
    token = current_meeting.set(meeting)
    try:
        yield
    finally:
        current_meeting.reset(token)
