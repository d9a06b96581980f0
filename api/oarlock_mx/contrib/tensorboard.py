"""`mx.contrib.tensorboard`: a metric's values as TensorBoard's curves."""

import os
from typing import Any

__all__ = ["LogMetricsCallback"]


class LogMetricsCallback:
    """A batch or evaluation callback. Each value is written as `prefix-name`, with the epoch for its step."""

    def __init__(self, logging_dir: str | os.PathLike[str], prefix: str | None = None) -> None:
        # It is slow to import.
        from tensorboard.summary import Writer

        self.prefix = prefix
        self.summary_writer = Writer(os.fspath(logging_dir))

    def __call__(self, param: Any) -> None:
        if param.eval_metric is None:
            return
        for name, value in param.eval_metric.get_name_value():
            self.summary_writer.add_scalar(name if self.prefix is None else f"{self.prefix}-{name}", value, param.epoch)
        self.summary_writer.flush()
