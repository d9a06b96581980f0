"""Contexts: MXNet's names for devices."""

import contextvars
import os
from typing import Self

from oarlock_engine.ir.devices import HOST, Device, cuda_device, gpu_count
from oarlock_mx._launch import current_launch
from oarlock_mx._scope import ScopeStack
from oarlock_mx._visible_cards import cards_in_environment
from oarlock_mx.base import MXNetError

__all__ = ["Context", "cpu", "cpu_pinned", "current_context", "gpu", "gpu_memory_info", "num_gpus"]


class _HasDefault(type):
    def __dir__(cls) -> list[str]:
        return [*super().__dir__(), "default_ctx"]

    @property
    def default_ctx(cls) -> "Context":
        """This thread's. Assigning to it lasts until the innermost `with` block ends."""
        return _contexts.current

    @default_ctx.setter
    def default_ctx(cls, value: "Context") -> None:
        _contexts.replace(value)


class Context(metaclass=_HasDefault):
    """A device. Inside `with context:`, it is where this thread's new arrays are made."""

    devtype2str = {1: "cpu", 2: "gpu", 3: "cpu_pinned", 5: "cpu_shared"}
    devstr2type = {name: number for number, name in devtype2str.items()}

    def __init__(self, device_type: "str | Context", device_id: int = 0) -> None:
        if isinstance(device_type, Context):
            device_id, device_type = device_type.device_id, device_type.device_type
        if device_type not in self.devstr2type:
            raise MXNetError(f"There is no device type {device_type!r}; use one of {', '.join(self.devstr2type)}.")
        self.device_type: str = device_type
        self.device_id: int = int(device_id)

    @property
    def device_typeid(self) -> int:
        return self.devstr2type[self.device_type]

    @property
    def _device(self) -> Device:
        """The one in this process that stands for it. `_placing.place_of` says where its arrays really are."""
        if self.device_type != "gpu":
            return HOST
        if pretended := _pretended_gpu.get():
            return pretended
        launch = current_launch()
        if launch.device_kind is None:
            return cuda_device(self.device_id)
        return cuda_device(0) if launch.device_kind == "gpu" else HOST

    def empty_cache(self) -> None:
        """Give the system back the memory that was kept for later arrays."""
        _place_of(self).run(_release_unused)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Context) and self.device_id == other.device_id and self.device_type == other.device_type
        )

    def __hash__(self) -> int:
        return hash((self.device_type, self.device_id))

    def __repr__(self) -> str:
        return f"{self.device_type}({self.device_id})"

    def __enter__(self) -> Self:
        _contexts.push(self)
        return self

    def __exit__(self, *exception: object) -> None:
        _contexts.pop()


_contexts = ScopeStack("context", Context("cpu"))
_pretended_gpu = contextvars.ContextVar[Device | None]("pretended_gpu", default=None)
"""What `check_op` puts in the place of every GPU."""


def cpu(device_id: int = 0) -> Context:
    return Context("cpu", device_id)


def cpu_pinned(device_id: int = 0) -> Context:
    return Context("cpu_pinned", device_id)


def gpu(device_id: int = 0) -> Context:
    return Context("gpu", device_id)


def num_gpus() -> int:
    launch = current_launch()
    if launch.device_kind is None:
        return gpu_count()
    named = cards_in_environment()
    return launch.shown_gpus if named is None else named


def gpu_memory_info(device_id: int = 0) -> tuple[int, int]:
    """The free and the total bytes of `gpu(device_id)`, or of the host where that stands in for it."""
    return _place_of(gpu(device_id)).ask(_memory_info)()


def _place_of(context: Context) -> Device:
    # That module needs this one.
    from oarlock_mx._placing import place_of

    return place_of(context)


def _release_unused(device: Device) -> None:
    device.release_unused()


def _memory_info(device: Device) -> tuple[int, int]:
    if device.kind == "gpu":
        return device.xp.cuda.Device(device.index).mem_info
    page = os.sysconf("SC_PAGE_SIZE")
    return os.sysconf("SC_AVPHYS_PAGES") * page, os.sysconf("SC_PHYS_PAGES") * page


def current_context() -> Context:
    return _contexts.current
