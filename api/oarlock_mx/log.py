"""Loggers whose lines start with the level, the time, the process and the caller."""

import logging
from logging import CRITICAL, DEBUG, ERROR, INFO, NOTSET, WARNING

__all__ = ["CRITICAL", "DEBUG", "ERROR", "INFO", "NOTSET", "WARNING", "getLogger", "get_logger"]

_LINE = "%(levelname).1s%(asctime)s %(process)d %(pathname)s:%(funcName)s:%(lineno)d] %(message)s"
_FORMATTER = logging.Formatter(_LINE, "%m%d %H:%M:%S")


def get_logger(
    name: str | None = None, filename: str | None = None, filemode: str | None = None, level: int = WARNING
) -> logging.Logger:
    """The first call for a name sets its level, and sends it to `filename` or stderr. The root logger is left alone."""
    logger = logging.getLogger(name)
    if name is not None and not any(handler.formatter is _FORMATTER for handler in logger.handlers):
        handler = logging.FileHandler(filename, filemode or "a") if filename else logging.StreamHandler()
        handler.setFormatter(_FORMATTER)
        logger.addHandler(handler)
        logger.setLevel(level)
    return logger


getLogger = get_logger
