"""What the checks found."""

import dataclasses
import textwrap
from collections.abc import Iterable
from typing import Literal, NamedTuple

Status = Literal["ok", "skipped", "warning", "failed"]
_BY_GRAVITY: tuple[Status, ...] = ("failed", "warning", "ok", "skipped")
_WIDTH = 100


class Finding(NamedTuple):
    status: Status
    detail: str = ""


def gravest(findings: Iterable[Finding], otherwise: str = "") -> Finding:
    """One finding that says what is wrong in all of these or, if nothing is, whatever they do say."""
    ordered = sorted(dict.fromkeys(findings), key=lambda finding: _BY_GRAVITY.index(finding.status))
    if not ordered:
        return Finding("ok", otherwise)
    problems = [finding for finding in ordered if finding.status in ("failed", "warning")]
    return Finding(ordered[0].status, " ".join(finding.detail for finding in problems or ordered))


@dataclasses.dataclass(frozen=True, repr=False)
class OpReport:
    """True if no check failed. A warning is about what trains here but not under MXNet, or what may be intended."""

    title: str
    checks: dict[str, Finding]
    """Each check's `status` and `detail`, by its name."""

    @property
    def failures(self) -> list[str]:
        return [name for name, finding in self.checks.items() if finding.status == "failed"]

    @property
    def warnings(self) -> list[str]:
        return [name for name, finding in self.checks.items() if finding.status == "warning"]

    def __bool__(self) -> bool:
        return not self.failures

    def __repr__(self) -> str:
        return f"<OpReport of {self.title}: failures={self.failures}, warnings={self.warnings}>"

    def __str__(self) -> str:
        lines = [self.title]
        for name, (status, detail) in self.checks.items():
            start = f"  {name:<9} {status.upper() if status == 'failed' else status:<8} "
            wrapped = textwrap.wrap(detail, _WIDTH, initial_indent=start, subsequent_indent=" " * len(start))
            lines += wrapped or [start.rstrip()]
        return "\n".join(lines)
