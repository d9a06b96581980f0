"""The lines that MXNet, its Estimator, GluonCV and GluonNLP log about batches and epochs."""

import dataclasses
import re

_NUMBER = r"[-+]?(?:(?:\d+\.?\d*+|\.\d+)(?:e[-+]?\d+)?|nan\b|inf\b)"
_EPOCH = re.compile(r"\b(?:Epoch|Iter) ?\[(\d{1,9})\]|\[Epoch (\d{1,9})\b|\bEpoch (\d{1,9}),? (?=iteration|validation)")
_BATCH = re.compile(r"[\[\], ]{0,3}(?:Batch|Iteration|Iter) ?\[?\d[-/\d]*+", re.IGNORECASE)
_SPEED = re.compile(rf"(?:speed|throughput)[:=] ?({_NUMBER})(?: ?(?:samples|images|imgs?)/s\w*)", re.IGNORECASE)
_SECONDS = re.compile(rf"\b(?:time cost|training cost|time|finished in)[:=]? ?({_NUMBER})", re.IGNORECASE)
_RATE = re.compile(rf"\b(?:lr|learning.rate)[:=] ?({_NUMBER})", re.IGNORECASE)
_ROLE = re.compile(r"[\]:, ]*+(training|validation)(?::|$)", re.IGNORECASE)
_FIGURE = re.compile(
    rf"(?<![\w./@-])(?:(Train|Validation)-([^=\t]{{1,80}})="
    rf"|(training|validation) ([\w./@-]{{1,80}})(?:[:=] ?| )"
    rf"|([a-z][\w./@-]{{0,79}})(=|: ))({_NUMBER})",
    re.IGNORECASE,
)
_OF_VALIDATION = re.compile(r"(?:val|valid|validation|test)(?![a-z])", re.IGNORECASE)
_MEAN_PRECISION = re.compile(rf"(?:mAP)?=({_NUMBER})\s*$")
_NO_FIGURES = ("time/interval", "throughput", "speed", "cost")


@dataclasses.dataclass
class Line:
    epoch: int
    """As it was logged, which MXNet does from 0."""
    is_of_batch: bool = False
    speed: float = 0.0
    seconds: float = 0.0
    rate: float = 0.0
    train: dict[str, float] = dataclasses.field(default_factory=dict)
    validation: dict[str, float] = dataclasses.field(default_factory=dict)


class LogLines:
    def __init__(self) -> None:
        self._listing: int | None = None
        """The epoch whose validation is being listed with a line for each class, as GluonCV's detectors do."""

    def read(self, text: str) -> Line | None:
        if not (head := _EPOCH.search(text) if "Epoch" in text or "Iter" in text else None):
            if self._listing is not None and (mean := _MEAN_PRECISION.match(text)):
                return Line(self._listing, validation={"mAP": float(mean[1])})
            return None
        batch = _BATCH.match(text, head.end())
        line, rest = Line(int(head[head.lastindex or 0]), bool(batch)), text[(batch or head).end() :]
        heading = role[1].lower() if (role := _ROLE.match(rest)) else ""
        self._listing = (
            line.epoch if heading == "validation" and not rest[role.end() if role else 0 :].strip() else None
        )
        for field, pattern in (("speed", _SPEED), ("seconds", _SECONDS), ("rate", _RATE)):
            if found := pattern.search(rest):
                setattr(line, field, float(found[1]))
                rest = f"{rest[: found.start()]},{rest[found.end() :]}"
        for figure in _FIGURE.finditer(rest):
            own, name = (figure[1] or figure[3] or "").lower(), figure[2] or figure[4] or figure[5]
            # After a colon, a number may be part of any sentence, such as "Current best map: 0.3".
            is_prose = figure[6] == ": " and not (batch or heading or line.validation)
            if not is_prose and name.lower() not in _NO_FIGURES:
                validates = (own or heading) == "validation" or (not own and _OF_VALIDATION.match(name))
                validates = validates or (figure[6] == ": " and bool(line.validation))
                (line.validation if validates else line.train)[name] = float(figure[7])
        return line if batch or line.train or line.validation or line.seconds else None
