"""Figures and users' text, as people are shown them."""

import re
from collections.abc import Mapping

from oarlock._records import EpochResult, Progress

# C0 and C1 controls, the separators that some terminals take for line ends, and those that reorder text.
_CONTROLS = "\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069"
_IN_A_LINE = re.compile(f"[{_CONTROLS}]")
_IN_A_PASSAGE = re.compile(f"(?![\n\t])[{_CONTROLS}]")
_IN_A_LOG = re.compile(f"(?![\r\t]|\x1b\\[[0-9;]*m)[{_CONTROLS}]")


def _spelled_out(control: re.Match[str]) -> str:
    return ascii(control[0])[1:-1]


def safe_line(text: str) -> str:
    """With nothing that a terminal would act on."""
    return _IN_A_LINE.sub(_spelled_out, text)


def safe_passage(text: str) -> str:
    return _IN_A_PASSAGE.sub(_spelled_out, text)


def safe_log(line: str) -> str:
    """Colours and progress bars stay, but a colour ends with its line."""
    line = _IN_A_LOG.sub(_spelled_out, line)
    return f"{line}\x1b[0m" if "\x1b" in line else line


def duration(seconds: float) -> str:
    minutes, seconds = divmod(max(round(seconds), 0), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    if days:
        return f"{days}d {hours}h"
    if hours:
        return f"{hours}h {minutes:02}m"
    return f"{minutes}m {seconds:02}s" if minutes else f"{seconds}s"


def listed(metrics: Mapping[str, float]) -> str:
    return "  ".join(f"{name} {value:.4g}" for name, value in metrics.items())


def _out_of(done: int, total: int) -> str:
    """A script does not always know how far it will go."""
    return f"{done}/{total}" if total else str(done)


def epoch_of(progress: Progress) -> str:
    return f"epoch {_out_of(progress.epoch, progress.epochs)}" if progress.epoch else ""


def step_of(progress: Progress) -> str:
    return f"step {_out_of(progress.step, progress.steps)}"


def joined(*parts: str) -> str:
    return "  ".join(filter(None, parts))


def speed(progress: Progress) -> str:
    if not progress.rows_per_second:
        return ""
    return f"{progress.rows_per_second:,.{0 if progress.rows_per_second >= 100 else 1}f} rows/s"


def epoch_summary(result: EpochResult) -> str:
    scores = "".join(f"  {role}: {listed(values)}" for role, values in result.metrics.items() if values)
    scaling = f"  loss scale {result.loss_scale:g}, {result.skipped_steps} skipped" if result.loss_scale else ""
    seconds = f"  {result.seconds:.1f} s" if result.seconds else ""
    return f"epoch {result.epoch}{seconds}{scores}{scaling}"
