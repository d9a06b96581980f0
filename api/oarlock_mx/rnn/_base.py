"""What every cell has: parameters, states, and unrolling over time."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from oarlock_mx import ndarray as nd
from oarlock_mx import symbol as sym
from oarlock_mx.rnn._sequences import as_asked, as_steps
from oarlock_mx.symbol.symbol import Symbol
from oarlock_mx.util import np_shape

Weights = dict[str, Any]
Step = tuple[Any, list[Any]]
"""An output, or those of a whole sequence, and the states after it."""


class RNNParams:
    """Variables by name. Cells that are given the same one share their weights."""

    def __init__(self, prefix: str = "") -> None:
        self._prefix = prefix
        self._params: dict[str, Symbol] = {}

    def get(self, name: str, **kwargs: Any) -> Symbol:
        """The variable called `prefix + name`, which the first call makes."""
        full_name = self._prefix + name
        if full_name not in self._params:
            self._params[full_name] = sym.Variable(full_name, **kwargs)
        return self._params[full_name]


class BaseRNNCell:
    """One step of a recurrent network. A subclass defines `__call__` and `state_info`.

    Programs' own cells use the private names here, so they are MXNet's.
    """

    _num_hidden: int

    def __init__(self, prefix: str = "", params: RNNParams | None = None) -> None:
        self._prefix = prefix
        self._own_params = params is None
        self._params = RNNParams(prefix) if params is None else params
        self._modified = False
        self.reset()

    def __call__(self, inputs: Symbol, states: Sequence[Symbol]) -> Step:
        raise NotImplementedError(f"{type(self).__name__} must define __call__(inputs, states).")

    @property
    def state_info(self) -> list[Any]:
        """For each state, the keywords that make it. A batch size of 0 is one to be inferred."""
        raise NotImplementedError(f"{type(self).__name__} must define state_info.")

    @property
    def state_shape(self) -> list[Any]:
        return [info["shape"] for info in self.state_info]

    @property
    def params(self) -> RNNParams:
        self._own_params = False
        return self._params

    @property
    def _gate_names(self) -> Sequence[str]:
        return ()

    def reset(self) -> None:
        """Number the steps and the first states from 0 again, for another graph."""
        self._counter = self._init_counter = -1

    def begin_state(self, func: Callable[..., Any] = sym.zeros, **kwargs: Any) -> list[Any]:
        """The first states. With `func=mx.sym.Variable` they are inputs of the graph."""
        if self._modified:
            raise ValueError(f"This {type(self).__name__} is inside a modifier, such as ZoneoutCell. Use that instead.")
        states = []
        for info in self.state_info:
            self._init_counter += 1
            # Its batch size of 0 is one to be inferred.
            with np_shape(False):
                states.append(func(name=f"{self._prefix}begin_state_{self._init_counter}", **kwargs | (info or {})))
        return states

    def unroll(
        self, length: int, inputs: Any, begin_state: Any = None, layout: str = "NTC", merge_outputs: bool | None = None
    ) -> Step:
        """Run `length` steps over one symbol with a time axis, or over a list. `merge_outputs` asks for either form."""
        self.reset()
        steps, outputs = as_steps(inputs, length, layout), []
        states = self.begin_state() if begin_state is None else begin_state
        for step in steps:
            output, states = self(step, states)
            outputs.append(output)
        return as_asked(outputs, length, layout, merge_outputs), states

    def unpack_weights(self, args: Mapping[str, Any]) -> Weights:
        """`args`, with this cell's weights and biases cut into one for each gate: the form that checkpoints have."""
        weights = dict(args)
        for whole, parts in self._gated_names().items():
            packed, size = take(weights, whole), self._num_hidden
            weights.update((part, packed[at * size : (at + 1) * size].copy()) for at, part in enumerate(parts))
        return weights

    def pack_weights(self, args: Mapping[str, Any]) -> Weights:
        """The reverse of `unpack_weights`."""
        weights = dict(args)
        for whole, parts in self._gated_names().items():
            weights[whole] = nd.concatenate([take(weights, part) for part in parts])
        return weights

    def _gated_names(self) -> dict[str, list[str]]:
        return {
            f"{self._prefix}{source}_{kind}": [f"{self._prefix}{source}{gate}_{kind}" for gate in self._gate_names]
            for source in ("i2h", "h2h")
            for kind in ("weight", "bias")
            if self._gate_names
        }

    def _get_activation(self, inputs: Symbol, activation: Any, **kwargs: Any) -> Symbol:
        if callable(activation):
            return activation(inputs, **kwargs)
        return sym.Activation(inputs, act_type=activation, **kwargs)


def rnn_unroll(
    cell: BaseRNNCell,
    length: int,
    inputs: Any = None,
    begin_state: Any = None,
    input_prefix: str = "",
    layout: str = "NTC",
) -> Step:
    """The older form of `cell.unroll`. With no `inputs`, the steps are variables: "t0_data" and so on."""
    if inputs is None:
        inputs = [sym.Variable(f"{input_prefix}t{step}_data") for step in range(length)]
    return cell.unroll(length, inputs, begin_state, layout)


def take(weights: Weights, name: str) -> Any:
    if name not in weights:
        raise KeyError(f"The cell needs the array {name!r}, but there are only: {', '.join(weights) or 'none'}.")
    return weights.pop(name)
