"""Choosing a node's kernel at bind."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from oarlock_engine.devices import Device
from oarlock_engine.kernels.base import Kernel, KernelRefusedError, Site
from oarlock_engine.kernels.portable import PortableKernel
from oarlock_engine.operators.base import Operator

KernelTable: TypeAlias = Mapping[type[Operator], Sequence[type[Kernel[Any]]]]
"""Each operator's tuned kernels, best first."""


def tuned_kernels(device: Device) -> KernelTable:
    if device.kind != "cpu":
        return {}
    # Imported late, so that building and checking graphs loads no compiler.
    from oarlock_engine.kernels.cpu import KERNELS

    return KERNELS


def choose_kernel(site: Site[Any], node: str, table: KernelTable) -> Kernel[Any]:
    for candidate in table.get(type(site.op), ()):
        if candidate.serves(site):
            try:
                return candidate(site)
            except KernelRefusedError as refusal:
                warnings.warn(f"{node}: the {candidate.name} kernel is not used, since {refusal}", stacklevel=2)
    return PortableKernel(site)
