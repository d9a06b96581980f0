"""The fused recurrent network. Backward runs the steps again, so nothing is kept for it but the inputs."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np

from oarlock_engine.ir import keys
from oarlock_engine.ir.arrays import Array, Shape
from oarlock_engine.ir.operator import Arrays, Call, Operator, PartialShapes, Shapes
from oarlock_engine.ir.registry import register
from oarlock_engine.ir.rules import require_rank
from oarlock_engine.operators.math.sums import product, total
from oarlock_engine.support.errors import EngineError

Pullback = Callable[..., Any]
"""From the gradients of a function's results to those of its arguments."""


def _sigmoid(xp: Any, x: Array) -> Array:
    return (1 + xp.tanh(x / 2)) / 2


# A cell takes the gates' inputs from the data and from the hidden state, and the states. It gives the new states. Its
# pullback gives the gradients of those two inputs, and the part of the states' gradients that bypasses the weights.


def _relu_cell(xp: Any, fed: Array, recurrent: Array, states: Arrays) -> tuple[Arrays, Pullback]:
    hidden = xp.maximum(fed + recurrent, 0)
    return [hidden], lambda grad: (gates := grad * (hidden > 0), gates, [0])


def _tanh_cell(xp: Any, fed: Array, recurrent: Array, states: Arrays) -> tuple[Arrays, Pullback]:
    hidden = xp.tanh(fed + recurrent)
    return [hidden], lambda grad: (gates := grad * (1 - hidden * hidden), gates, [0])


def _lstm_cell(xp: Any, fed: Array, recurrent: Array, states: Arrays) -> tuple[Arrays, Pullback]:
    raw = xp.split(fed + recurrent, 4, axis=1)
    admit, keep, emit, news = *(_sigmoid(xp, raw[gate]) for gate in (0, 1, 3)), xp.tanh(raw[2])
    cell = keep * states[1] + admit * news
    squashed = xp.tanh(cell)

    def pullback(of_hidden: Array, of_cell: Array) -> Any:
        of_cell = of_cell + of_hidden * emit * (1 - squashed * squashed)
        parts = [
            of_cell * news * admit * (1 - admit),
            of_cell * states[1] * keep * (1 - keep),
            of_cell * admit * (1 - news * news),
            of_hidden * squashed * emit * (1 - emit),
        ]
        return (gates := xp.concatenate(parts, axis=1)), gates, [0, of_cell * keep]

    return [emit * squashed, cell], pullback


def _gru_cell(xp: Any, fed: Array, recurrent: Array, states: Arrays) -> tuple[Arrays, Pullback]:
    fed, recurrent = xp.split(fed, 3, axis=1), xp.split(recurrent, 3, axis=1)
    reset, keep = (_sigmoid(xp, fed[gate] + recurrent[gate]) for gate in (0, 1))
    news = xp.tanh(fed[2] + reset * recurrent[2])

    def pullback(grad: Array) -> Any:
        of_news = grad * (1 - keep) * (1 - news * news)
        shared = [of_news * recurrent[2] * reset * (1 - reset), grad * (states[0] - news) * keep * (1 - keep)]
        return *(xp.concatenate([*shared, last], axis=1) for last in (of_news, of_news * reset)), [grad * keep]

    return [news + keep * (states[0] - news)], pullback


_CELLS = {"rnn_relu": (_relu_cell, 1), "rnn_tanh": (_tanh_cell, 1), "lstm": (_lstm_cell, 4), "gru": (_gru_cell, 3)}


def _sweep(xp: Any, cell: Any, data: Array, weights: Arrays, states: Arrays, taped: bool) -> Any:
    """One direction of one layer: every step's hidden state, the last states, and if `taped` a working pullback."""
    input_weight, hidden_weight, input_bias, hidden_bias = weights
    rows = data.reshape(-1, data.shape[2])
    fed = (rows @ input_weight.T + input_bias).reshape(*data.shape[:2], -1)
    history, tape = [states[0]], []
    for step in range(len(data)):
        states, step_back = cell(xp, fed[step], states[0] @ hidden_weight.T + hidden_bias, states)
        history.append(states[0])
        tape += [step_back] * taped
    hidden = xp.stack(history)

    def pullback(of_outputs: Array, of_states: Arrays) -> Any:
        of_fed, of_recurrent = xp.empty_like(fed), xp.empty_like(fed)
        for step in reversed(range(len(data))):
            of_fed[step], of_recurrent[step], direct = tape[step](of_states[0] + of_outputs[step], *of_states[1:])
            of_states = [direct[0] + of_recurrent[step] @ hidden_weight, *direct[1:]]
        of_fed, of_recurrent = of_fed.reshape(len(rows), -1), of_recurrent.reshape(len(rows), -1)
        before = hidden[:-1].reshape(len(rows), -1)
        of_weights = [
            product(of_fed.T, rows),
            product(of_recurrent.T, before),
            total(of_fed, 0),
            total(of_recurrent, 0),
        ]
        return (of_fed @ input_weight).reshape(data.shape), of_weights, of_states

    return hidden[1:], states, pullback


@register("RNN")
class Recurrent(Operator):
    """Layers of plain, LSTM or GRU cells over (time, batch, features), with dropout of `p` between layers.

    `parameters` holds the input and hidden weights of each layer and direction, and then their biases likewise.
    """

    state_size: int
    num_layers: int
    bidirectional: bool = False
    mode: Literal["rnn_relu", "rnn_tanh", "lstm", "gru"]
    p: float = 0.0
    state_outputs: bool = False
    projection_size: int | None = None
    lstm_state_clip_min: float | None = None
    lstm_state_clip_max: float | None = None
    lstm_state_clip_nan: bool = False
    use_sequence_length: bool = False

    inputs = ("data", "parameters", "state", "state_cell")
    reads = ("grad", "inputs")
    is_random = True

    def __post_init__(self) -> None:
        if min(self.state_size, self.num_layers) < 1 or not 0 <= self.p < 1:
            raise EngineError("state_size and num_layers must be positive, and p from 0 up to 1.")
        for name in ("projection_size", "lstm_state_clip_min", "lstm_state_clip_max"):
            if getattr(self, name) is not None:
                raise EngineError(f"{name} is not supported.")
        for name in ("lstm_state_clip_nan", "use_sequence_length"):
            if getattr(self, name):
                raise EngineError(f"{name}=True is not supported.")

    @property
    def _directions(self) -> Shape:
        return (1, -1) if self.bidirectional else (1,)

    def input_names(self) -> Sequence[str]:
        return self.inputs if self.mode == "lstm" else self.inputs[:3]

    def output_names(self) -> Sequence[str]:
        return ("output", "state_output", "statecell_output")[
            : len(self.input_names()) - 1 if self.state_outputs else 1
        ]

    def _parameter_shapes(self, features: int) -> list[Shape]:
        size, gates, ways = self.state_size, self.state_size * _CELLS[self.mode][1], len(self._directions)
        widths = [features] * ways + [size * ways] * (ways * (self.num_layers - 1))
        return [*((gates, n) for width in widths for n in (width, size)), *[(gates,)] * (2 * len(widths))]

    def _unpacked(self, parameters: Array, features: int) -> list[Arrays]:
        """Views of each sweep's two weights and two biases."""
        shapes = self._parameter_shapes(features)
        edges = itertools.pairwise(itertools.accumulate(map(math.prod, shapes), initial=0))
        parts = [parameters[start:stop].reshape(shape) for (start, stop), shape in zip(edges, shapes)]
        half = len(parts) // 2
        return [parts[at : at + 2] + parts[half + at : half + at + 2] for at in range(0, half, 2)]

    def expected_shapes(self, shapes: PartialShapes) -> PartialShapes:
        data = shapes[0]
        if data is None:
            return shapes
        require_rank(data, 3)
        state = (self.num_layers * len(self._directions), data[1], self.state_size)
        return [data, (sum(map(math.prod, self._parameter_shapes(data[2]))),), state, state][: len(shapes)]

    def output_shapes(self, shapes: Shapes) -> Shapes:
        return [(*shapes[0][:2], self.state_size * len(self._directions)), *shapes[2:]][: len(self.output_names())]

    def _dropped(self, call: Call, layer: int, array: Array) -> Array:
        if not (layer and self.p and call.is_train):
            return array
        key = call.key ^ np.uint64(keys.derive_key(layer))
        return array * (keys.uniform(call.xp, key, array.shape) >= np.float32(self.p)) / (1 - self.p)

    def _run(self, call: Call, inputs: Arrays, taped: bool) -> tuple[Arrays, list[Pullback]]:
        xp, (data, parameters, *first) = call.xp, inputs
        weights = self._unpacked(parameters, data.shape[2])
        last: list[Arrays] = []
        pullbacks = []
        for layer in range(self.num_layers):
            data, halves = self._dropped(call, layer, data), []
            for way in self._directions:
                start = [state[len(last)] for state in first]
                hidden, end, pullback = _sweep(xp, _CELLS[self.mode][0], data[::way], weights[len(last)], start, taped)
                halves.append(hidden[::way])
                last.append(end)
                pullbacks.append(pullback)
            data = xp.concatenate(halves, axis=2)
        return [data, *(xp.stack(states) for states in zip(*last))], pullbacks

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        return self._run(call, inputs, taped=False)[0][: len(call.outputs)]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        xp, grad, (_, pullbacks) = call.xp, grads[0], self._run(call, inputs, taped=True)
        of_parameters, *of_first = (xp.zeros(array.shape, grad.dtype) for array in inputs[1:])
        of_last = grads[1:] or of_first
        slots = self._unpacked(of_parameters, inputs[0].shape[2])
        for layer in reversed(range(self.num_layers)):
            below, ways = 0, len(self._directions)
            for index, (way, half) in enumerate(zip(self._directions, xp.split(grad, ways, axis=2)), layer * ways):
                of_data, of_weights, of_states = pullbacks[index](half[::way], [each[index] for each in of_last])
                below = below + of_data[::way]
                for slot, value in zip([*slots[index], *(each[index] for each in of_first)], of_weights + of_states):
                    slot[...] = value
            grad = self._dropped(call, layer, xp.asarray(below))
        return [grad, of_parameters, *of_first]
