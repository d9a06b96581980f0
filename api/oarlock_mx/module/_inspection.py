"""A Module's arrays, for monitors and for the programs that reach into `_exec_group`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from oarlock_engine.arrays import Array
from oarlock_mx._unsupported import refusal
from oarlock_mx.context import Context, cpu
from oarlock_mx.module._binding import Binding
from oarlock_mx.ndarray.ndarray import NDArray


class GroupView:
    """A worker's shards share their weights and sum their gradients, so each list of arrays by device has just one."""

    def __init__(self, binding: Binding, param_names: Sequence[str]) -> None:
        self._binding = binding
        self._replica = binding.weights.runner.replica
        self.param_names = list(param_names)
        self.batch_size = sum(map(len, binding.cut.rows.values()))

    @property
    def execs(self) -> list["GroupView"]:
        self._require_one_worker()
        return [self]

    @property
    def grad_dict(self) -> dict[str, NDArray]:
        return self._wrapped(self._replica.gradients)

    @property
    def arg_dict(self) -> dict[str, NDArray]:
        inputs = {name: NDArray(values, cpu()) for name, values in self._binding.first_feeds.items()}
        return inputs | self._wrapped(self._replica.parameters)

    @property
    def aux_dict(self) -> dict[str, NDArray]:
        return self._wrapped(self._replica.aux[0])

    @property
    def param_arrays(self) -> list[list[NDArray | None]]:
        return self._by_device(self._replica.parameters)

    @property
    def grad_arrays(self) -> list[list[NDArray | None]]:
        return self._by_device(self._replica.gradients)

    def set_monitor_callback(self, callback: Callable[[str, NDArray], Any], monitor_all: bool = False) -> None:
        self._binding.watch(lambda name, values: callback(name, NDArray(values, cpu())), monitor_all)

    def _wrapped(self, arrays: Mapping[str, Array]) -> dict[str, NDArray]:
        context = Context(self._replica.device.kind, self._replica.device.index)
        return {name: NDArray(array, context) for name, array in arrays.items()}

    def _by_device(self, arrays: Mapping[str, Array]) -> list[list[NDArray | None]]:
        self._require_one_worker()
        wrapped = self._wrapped(arrays)
        return [[wrapped.get(name)] for name in self.param_names]

    def _require_one_worker(self) -> None:
        if self._binding.weights.is_spread:
            raise NotImplementedError(refusal("Reaching into the arrays of a module that spreads over several workers"))
        # The caller may well write to them.
        self._binding.weights.is_stale = True
