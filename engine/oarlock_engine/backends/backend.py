"""What a device can do, behind one interface: the planner, eager calls and the optimizer all ask here."""

import warnings
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, TypeAlias

import numpy as np
from cachetools import LRUCache

from oarlock_engine.backends.channels_last import ChannelsLastKernel, with_channels_first
from oarlock_engine.backends.copying import copy_into
from oarlock_engine.backends.kernel import Kernel, KernelRefusedError, Site
from oarlock_engine.backends.portable import HostKernel, PortableKernel
from oarlock_engine.ir.arrays import Array
from oarlock_engine.ir.byte_images import ByteImages
from oarlock_engine.ir.devices import HOST, Device
from oarlock_engine.ir.operator import Arrays, Operator
from oarlock_engine.operators.nn.windows import LaidOutOperator

KernelTable: TypeAlias = Mapping[type[Operator], Sequence[type[Kernel[Any]]]]
"""Each operator's tuned kernels, best first."""
Check: TypeAlias = Callable[[], str | None]
"""Gives what is wrong, if anything."""
PLANS_KEPT = 32
"""Whatever is made for each shape of the inputs is kept for this many of the latest."""
_KERNELS_FOR_A_PLAN = 16


class Backend:
    """This one has no tuned kernel, and serves any device."""

    name: ClassVar[str] = "portable"
    kernels: KernelTable = {}
    plans_kept: ClassVar[int] = PLANS_KEPT
    captures_graphs: ClassVar[bool] = False
    stores_bfloat16: ClassVar[bool] = True
    """If not, mixed precision in that type leaves the arrays float32, and only `rounds_products`."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self._warned: set[tuple[str, str]] = set()
        self._chosen: LRUCache[Hashable, Kernel[Any]] = LRUCache(self.plans_kept * _KERNELS_FOR_A_PLAN)

    def dispatch(self, site: Site[Any], node: str) -> Kernel[Any]:
        """The first kernel that serves the site. `node` is what a warning calls it."""
        if type(site.op) not in self.kernels or not all(spec.size for spec in (*site.inputs, *site.outputs)):
            return self._portable(site)
        mode = site.is_train, site.deterministic, site.rounds_products
        key = (site.op, site.inputs, site.outputs, site.layouts, site.needs_grad, mode)
        if (kernel := self._chosen.get(key)) is None:
            kernel = self._chosen[key] = self._first_that_serves(site, node)
        return kernel

    def trusts(self, work: str, check: Check) -> bool:
        """Whether tuned code that is no node's kernel may do this work. The test suite vouches for a CPU's."""
        return True

    def checks(self) -> Iterator[tuple[str, Check]]:
        """Of such code of its own."""
        return iter(())

    def warn(self, node: str, kernel: str, reason: str) -> None:
        """Once for each reason: a missing library would otherwise be reported for every layer."""
        if (kernel, reason) not in self._warned:
            self._warned.add((kernel, reason))
            warnings.warn(f"{node}: the {kernel} kernel is not used, since {reason.rstrip('.')}.", stacklevel=2)

    def load(self, target: Array, feed: Array) -> None:
        """Fill an input from a batch."""
        with self.device.active():
            self.device.copy(target, feed.normalized() if isinstance(feed, ByteImages) else feed)

    def copy_all(self, pairs: Sequence[tuple[Array, Any]]) -> None:
        """Fill each target from its source, an array or a number, in any order."""
        with self.device.active():
            for target, source in pairs:
                if self.device is HOST and isinstance(source, np.ndarray) and source.shape == target.shape:
                    copy_into(self.device.xp, target, source)
                else:
                    target[...] = source

    def run_loop(self, name: str, inputs: Arrays, outputs: Arrays, *settings: Any) -> None:
        # Loading Numba takes half a second, which a program without such loops need not pay.
        from oarlock_engine.backends.cpu import greedy

        if self.device is HOST:
            getattr(greedy, name)(*map(np.ascontiguousarray, inputs), *outputs, *settings)
            return
        results = [self.device.to_host(output) for output in outputs]
        getattr(greedy, name)(*map(self.device.to_host, inputs), *results, *settings)
        for output, result in zip(outputs, results):
            self.device.copy(output, result)

    def _first_that_serves(self, site: Site[Any], node: str) -> Kernel[Any]:
        if isinstance(site.op, LaidOutOperator) and site.op.has_channels_last:
            inner = self.dispatch(with_channels_first(site), node)
            return self._portable(site) if type(inner) is PortableKernel else ChannelsLastKernel(site, inner)
        for candidate in (each for each in self.kernels[type(site.op)] if each.serves(site)):
            try:
                return self._build(candidate, site)
            except KernelRefusedError as refusal:
                self.warn(node, candidate.name, str(refusal))
        return self._portable(site)

    def _build(self, candidate: type[Kernel[Any]], site: Site[Any]) -> Kernel[Any]:
        return candidate(site)

    def _portable(self, site: Site[Any]) -> Kernel[Any]:
        needs_order = site.deterministic and site.op.scatters and any(site.needs_grad)
        return HostKernel(site) if needs_order and self.device is not HOST else PortableKernel(site)
