"""A Module's insides, for monitors and for the programs that reach into `_exec_group` and `_updater`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from oarlock_engine.ir.devices import HOST
from oarlock_engine.ir.graph import Entry
from oarlock_engine.support.errors import refusal
from oarlock_mx.context import cpu
from oarlock_mx.module._batches import gradient_requests
from oarlock_mx.module._binding import Binding
from oarlock_mx.module._parameters import fill_parameters, refuse_extra
from oarlock_mx.module._weights import Weights
from oarlock_mx.ndarray.ndarray import NDArray
from oarlock_mx.optimizer import Optimizer, Updater
from oarlock_mx.optimizer._updater import read_states

_AS_THE_MODULES = """
    backward forward get_input_grads get_outputs get_states install_monitor reshape set_states update_metric
"""


class GroupView:
    """All shards share their weights and sum their gradients, so each list of those by context has just one array."""

    def __init__(self, module: Any, plain: Any) -> None:
        """`plain` is the class whose methods do the work. A subclass's would call back into this."""
        self._module, self._plain = module, plain
        self._binding: Binding = module._bound()
        self._weights = self._binding.weights
        self.param_names, self.aux_names = list(module._param_names), list(module._aux_names)
        self.batch_size = sum(map(len, self._binding.cut.rows.values()))

    def __getattr__(self, name: str) -> Any:
        if name not in _AS_THE_MODULES.split():
            raise AttributeError(refusal(f"{name!r} of a Module's executor group"))
        return getattr(self._plain, name).__get__(self._module)

    @property
    def execs(self) -> list["ExecutorView"]:
        return [ExecutorView(self._module, self._plain)]

    @property
    def outputs(self) -> list[NDArray]:
        return self.get_outputs()

    @property
    def output_dict(self) -> dict[str, NDArray]:
        return dict(zip(self._module.output_names, self.outputs))

    @property
    def arg_dict(self) -> dict[str, NDArray]:
        self._weights.lend_parameters()
        inputs = {name: NDArray(HOST.take(values), cpu()) for name, values in self._binding.first_feeds.items()}
        return inputs | self._lent("parameters", list(self._weights.arg_params))

    @property
    def grad_dict(self) -> dict[str, NDArray]:
        self._weights.lend_gradients()
        return self._lent("gradients", self._binding.trained)

    @property
    def aux_dict(self) -> dict[str, NDArray]:
        return self._lent("aux", list(self._weights.aux_params))

    @property
    def param_arrays(self) -> list[list[NDArray]]:
        arrays = self.arg_dict
        return [[arrays[name]] for name in self.param_names]

    @property
    def grad_arrays(self) -> list[list[NDArray | None]]:
        arrays = self.grad_dict
        return [[arrays.get(name)] for name in self.param_names]

    @property
    def aux_arrays(self) -> list[list[NDArray]]:
        """Each shard has its own."""
        self._weights.lend_aux()
        shards = [self._lent("aux", self.aux_names, shard) for shard in range(len(self._module._context))]
        return [[arrays[name] for arrays in shards] for name in self.aux_names]

    @property
    def _total_exec_bytes(self) -> int:
        """The working memory that the first worker has needed so far."""
        return self._weights.first.ask("working_bytes")()

    def get_output_shapes(self) -> list[tuple[str, tuple[int, ...]]]:
        return self._plain.output_shapes.fget(self._module)

    def get_params(self, arg_params: Mapping[str, NDArray], aux_params: Mapping[str, NDArray]) -> None:
        """Fill the given arrays."""
        for targets, own in zip((arg_params, aux_params), self._plain.get_params(self._module)):
            for name, values in own.items():
                targets[name][:] = values

    def set_params(self, arg_params: Any, aux_params: Any, allow_extra: bool = False) -> None:
        if not allow_extra:
            refuse_extra(self._module._symbol, self._weights, arg_params, aux_params)
        fill_parameters(self._module._symbol, self._weights, None, arg_params, aux_params, allow_missing=True)

    def set_monitor_callback(self, callback: Callable[[str, NDArray], Any], monitor_all: bool = False) -> None:
        self._binding.watch(lambda name, values: callback(name, NDArray(values, cpu())), monitor_all)

    def _lent(self, role: str, names: Sequence[str], shard: int = 0) -> dict[str, NDArray]:
        weights = self._weights
        share = next(each for each in weights.shares if shard in each.shards) if role == "aux" else weights.first
        return {name: weights.lend(array, share.context) for name, array in share.arrays(role, names, shard).items()}


class ExecutorView(GroupView):
    """The one executor of such a group. Its lists have an array for each of the symbol's arguments, and not a list."""

    @property
    def arg_dict(self) -> dict[str, NDArray]:
        arrays, inputs = super().arg_dict, self._binding.inputs
        if blank := [name for name in inputs.graph.argument_names if name not in arrays]:
            specs = inputs.shard_specs(inputs.cut().rows[0])
            arrays |= {name: NDArray(np.zeros(*specs[Entry(inputs.graph.variables[name])]), cpu()) for name in blank}
        return {name: arrays[name] for name in inputs.graph.argument_names}

    @property
    def grad_dict(self) -> dict[str, Any]:
        module, arguments = self._module, self._binding.inputs.graph.argument_names
        requests = gradient_requests(module._grad_req, arguments, self.param_names if module.for_training else ())
        wanted = {name for name, request in requests.items() if request != "null"} - set(module._fixed_param_names)
        # A weight that its operator ignores, such as a fixed gamma, has a gradient of zeros.
        arrays = super().grad_dict
        arrays |= {name: self._zeros(name) for name in wanted - arrays.keys()}
        if module.inputs_need_grad and self._binding.has_input_grads:
            arrays |= zip(module._data_names, self.get_input_grads())
        return {name: arrays.get(name) for name in arguments}

    @property
    def arg_arrays(self) -> list[NDArray]:
        return list(self.arg_dict.values())

    @property
    def grad_arrays(self) -> list[Any]:
        return list(self.grad_dict.values())

    @property
    def aux_arrays(self) -> list[Any]:
        return [first for first, *_ in super().aux_arrays]

    def _zeros(self, name: str) -> NDArray:
        return self._lent("parameters", [name])[name].zeros_like()


class UpdaterView(Updater):
    """Its states are the ones that the workers update with."""

    def __init__(self, optimizer: Optimizer, weights: Weights) -> None:
        self.optimizer = optimizer
        self._weights = weights
        self._direct = Updater(optimizer)
        """Serves a program that calls the updater itself, in place of `update`."""

    @property
    def states(self) -> dict[Any, Any]:  # type: ignore[override]
        return self._weights.updater.states() | self._direct.states

    def __call__(self, index: Any, grad: Any, weight: Any) -> None:
        self.note_start()
        if not self._direct.states:
            self._direct.states = {key: state for key, state in self.states.items() if state is not None}
        self._direct(index, grad, weight)

    def set_states(self, states: bytes) -> None:
        saved = read_states(states, self.optimizer)
        arrays = self._weights.updater.take_states(saved["states"])
        self._take_progress(saved)
        self._weights.call("load_optimizer_states", arrays)
        self._weights.take_unrounded(saved.get("weights", {}))
        self._direct = Updater(self.optimizer)

    def _saved(self, dump_optimizer: bool) -> dict[str, Any]:
        return super()._saved(dump_optimizer) | {"weights": self._weights.unrounded()}
