"""Choosing a node's kernel at bind."""

import functools
import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from oarlock_engine.devices import Device
from oarlock_engine.errors import EngineError
from oarlock_engine.kernels.base import Kernel, KernelRefusedError, Site
from oarlock_engine.kernels.portable import HostKernel, PortableKernel
from oarlock_engine.operators.base import Operator

KernelTable: TypeAlias = Mapping[type[Operator], Sequence[type[Kernel[Any]]]]
"""Each operator's tuned kernels, best first."""


class Chooser:
    """Takes the first kernel that serves a site. With an empty table, that is always the portable one."""

    def __init__(self, table: KernelTable) -> None:
        self.table = table
        self._warned: set[tuple[str, str]] = set()

    def choose(self, site: Site[Any], node: str) -> Kernel[Any]:
        for candidate in self._candidates(site):
            try:
                return self._build(candidate, site)
            except KernelRefusedError as refusal:
                self.warn(node, candidate.name, str(refusal))
        if site.deterministic and site.device.kind == "gpu" and site.op.scatters and any(site.needs_grad):
            return HostKernel(site)
        return PortableKernel(site)

    def warn(self, node: str, kernel: str, reason: str) -> None:
        """Once for each reason: a missing library would otherwise be reported for every layer."""
        if (kernel, reason) not in self._warned:
            self._warned.add((kernel, reason))
            warnings.warn(f"{node}: the {kernel} kernel is not used, since {reason.rstrip('.')}.", stacklevel=2)

    def _candidates(self, site: Site[Any]) -> Iterator[type[Kernel[Any]]]:
        return (candidate for candidate in self.table.get(type(site.op), ()) if candidate.serves(site))

    def _build(self, candidate: type[Kernel[Any]], site: Site[Any]) -> Kernel[Any]:
        return candidate(site)


PORTABLE = Chooser({})


def uses_tuned_kernels() -> bool:
    setting = os.environ.get("OARLOCK_KERNELS") or "tuned"
    if setting not in ("tuned", "portable"):
        raise EngineError(f"OARLOCK_KERNELS must be 'tuned' or 'portable', not {setting!r}.")
    return setting == "tuned"


def chooser_for(device: Device) -> Chooser:
    return tuned_chooser(device) if uses_tuned_kernels() else PORTABLE


@functools.cache
def tuned_chooser(device: Device) -> Chooser:
    # Imported late, so that building and checking graphs loads no compiler.
    if device.kind == "cpu":
        from oarlock_engine.kernels import cpu

        return Chooser(cpu.KERNELS)
    from oarlock_engine.kernels import cuda, vetting
    from oarlock_engine.kernels.cuda import system

    return vetting.VettingChooser(cuda.KERNELS, vetting.ChoiceCache(system.fingerprint(device)))
