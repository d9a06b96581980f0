"""The fused recurrent network. Backward runs the steps again, so nothing is kept for it but the inputs."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from oarlock_engine.ir import keys
from oarlock_engine.ir.arrays import Array, MaybeArray, Shape, is_complete
from oarlock_engine.ir.operator import Arrays, Call, Operator, PartialShapes, Shapes
from oarlock_engine.ir.registry import register
from oarlock_engine.ir.rules import require_rank
from oarlock_engine.operators.math.sums import product, total
from oarlock_engine.operators.nn.labels import as_indices
from oarlock_engine.operators.shape.slicing import Concat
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


def _lstm_cell(
    xp: Any, fed: Array, recurrent: Array, states: Arrays, clip: Callable[[Array], Array] | None = None
) -> tuple[Arrays, Pullback]:
    raw = xp.split(fed + recurrent, 4, axis=1)
    admit, keep, emit, news = *(_sigmoid(xp, raw[gate]) for gate in (0, 1, 3)), xp.tanh(raw[2])
    unclipped = keep * states[1] + admit * news
    cell = clip(unclipped) if clip else unclipped
    squashed = xp.tanh(cell)

    def pullback(of_hidden: Array, of_cell: Array) -> Any:
        of_cell = of_cell + of_hidden * emit * (1 - squashed * squashed)
        if clip:
            of_cell = xp.where(cell == unclipped, of_cell, 0)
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


class _Weights(NamedTuple):
    """Those of one direction of one layer."""

    input: Array
    hidden: Array
    input_bias: Array
    hidden_bias: Array
    projection: MaybeArray = None


def _sweep(xp: Any, cell: Any, data: Array, live: MaybeArray, weights: _Weights, states: Arrays, taped: bool) -> Any:
    """One direction of one layer: every step's output, the last states, and if `taped` a working pullback.

    `live`, of (time, batch, 1), says which steps are within their sequences. None means all.
    """

    def if_live(step: int | slice, value: Array, otherwise: Any = 0) -> Array:
        return value if live is None else xp.where(live[step], value, otherwise)

    def flat(array: Array) -> Array:
        return array.reshape(-1, array.shape[2])

    # Padding may hold anything, and a NaN there would reach the weights' gradients.
    rows, projection = flat(if_live(slice(None), data)), weights.projection
    fed = (rows @ weights.input.T + weights.input_bias).reshape(*data.shape[:2], -1)
    history, tape = [states[0]], []
    for step in range(len(data)):
        (wide, *others), step_back = cell(xp, fed[step], states[0] @ weights.hidden.T + weights.hidden_bias, states)
        following = [wide if projection is None else wide @ projection.T, *others]
        states = [if_live(step, new, old) for new, old in zip(following, states)]
        history.append(states[0])
        tape += [(step_back, wide)] * taped
    hidden = xp.stack(history)

    def pullback(of_outputs: Array, of_states: Arrays) -> Any:
        of_fed, of_recurrent, of_hidden = xp.empty_like(fed), xp.empty_like(fed), []
        for step in reversed(range(len(data))):
            first, *others = (if_live(step, grad) for grad in (of_states[0] + of_outputs[step], *of_states[1:]))
            of_hidden.append(first)
            of_wide = first if projection is None else first @ projection
            of_fed[step], of_recurrent[step], direct = tape[step][0](of_wide, *others)
            earlier = [direct[0] + of_recurrent[step] @ weights.hidden, *direct[1:]]
            of_states = [if_live(step, new, old) for new, old in zip(earlier, of_states)]
        of_fed, of_recurrent = flat(of_fed), flat(of_recurrent)
        of_weights = [
            product(of_fed.T, rows),
            product(of_recurrent.T, flat(hidden[:-1])),
            total(of_fed, 0),
            total(of_recurrent, 0),
        ]
        if projection is not None:
            of_weights.append(product(xp.concatenate(of_hidden[::-1]).T, xp.concatenate([wide for _, wide in tape])))
        return (of_fed @ weights.input).reshape(data.shape), of_weights, of_states

    return if_live(slice(None), hidden[1:]), states, pullback


@register("RNN")
class Recurrent(Operator):
    """Layers of plain, LSTM or GRU cells over (time, batch, features), with dropout of `p` between layers.

    `parameters` holds the input, hidden and any projection weights of each layer and direction, and then their biases
    likewise. Beyond its `sequence_length`, a sequence gives zeros and keeps its states.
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

    inputs = ("data", "parameters", "state", "state_cell", "sequence_length")
    no_gradient = any_dtype = ("sequence_length",)
    reads = ("grad", "inputs")
    is_random = has_steps = True
    precision = "half"

    def __post_init__(self) -> None:
        if min(self.state_size, self.num_layers) < 1 or not 0 <= self.p < 1:
            raise EngineError("state_size and num_layers must be positive, and p from 0 up to 1.")
        for name in ("projection_size", "lstm_state_clip_min", "lstm_state_clip_max"):
            if getattr(self, name) is not None and self.mode != "lstm":
                raise EngineError(f"{name} is for mode='lstm', not {self.mode!r}.")
        if self.projection_size is not None and self.projection_size < 1:
            raise EngineError(f"projection_size must be positive or None, not {self.projection_size}.")
        low, high = self.lstm_state_clip_min, self.lstm_state_clip_max
        if (low, high) != (None, None) and (low is None or high is None or low > high):
            raise EngineError(f"lstm_state_clip_min and lstm_state_clip_max must be a range, not {low} and {high}.")

    @property
    def _directions(self) -> Shape:
        return (1, -1) if self.bidirectional else (1,)

    @property
    def _output_size(self) -> int:
        return self.projection_size or self.state_size

    @property
    def state_count(self) -> int:
        return 2 if self.mode == "lstm" else 1

    @property
    def gate_count(self) -> int:
        return _CELLS[self.mode][1]

    def input_names(self) -> Sequence[str]:
        return self.inputs[: 2 + self.state_count] + self.inputs[4:] * self.use_sequence_length

    def output_names(self) -> Sequence[str]:
        return ("output", "state_output", "statecell_output")[: 1 + self.state_count * self.state_outputs]

    def _parameter_shapes(self, features: int) -> dict[tuple[int, str], Shape]:
        """By sweep and field of `_Weights`, in the order in which they are stored."""
        size, gates, ways = self._output_size, self.state_size * self.gate_count, len(self._directions)
        widths = [features] * ways + [size * ways] * (ways * (self.num_layers - 1))
        shapes: dict[tuple[int, str], Shape] = {}
        for sweep, width in enumerate(widths):
            shapes[sweep, "input"], shapes[sweep, "hidden"] = (gates, width), (gates, size)
            if self.projection_size:
                shapes[sweep, "projection"] = (size, self.state_size)
        return shapes | dict.fromkeys(itertools.product(range(len(widths)), ("input_bias", "hidden_bias")), (gates,))

    def unpacked(self, parameters: Array, features: int) -> list[_Weights]:
        """Views, for each sweep."""
        sweeps: list[dict[str, Array]] = [{} for _ in range(self.num_layers * len(self._directions))]
        start = 0
        for (sweep, field), shape in self._parameter_shapes(features).items():
            sweeps[sweep][field] = parameters[start : start + math.prod(shape)].reshape(shape)
            start += math.prod(shape)
        return [_Weights(**fields) for fields in sweeps]

    def expected_shapes(self, shapes: PartialShapes) -> PartialShapes:
        data = shapes[0]
        if data is None:
            return shapes
        require_rank(data, 3)
        sweeps = self.num_layers * len(self._directions)
        expected = {
            "data": data,
            "parameters": (sum(map(math.prod, self._parameter_shapes(data[2]).values())),),
            "state": (sweeps, data[1], self._output_size),
            "state_cell": (sweeps, data[1], self.state_size),
            "sequence_length": (data[1],),
        }
        return [expected[name] for name in self.input_names()]

    def output_shapes(self, shapes: Shapes) -> Shapes:
        return [(*shapes[0][:2], self._output_size * len(self._directions)), *shapes[2:]][: len(self.output_names())]

    def trial_inputs(self, shapes: Shapes, rng: Any) -> dict[int, Array]:
        # Large weights would magnify rounding, and so would a ReLU's input near 0.
        is_relu, (steps, batch, features) = self.mode == "rnn_relu", shapes[0]
        made = {1: rng.uniform(-1, 1, shapes[1]) * (0.2 if is_relu else 1) / math.sqrt(self.state_size)}
        for weights in self.unpacked(made[1], features) if is_relu else ():
            weights.input_bias[...] = rng.choice([-2, 2], weights.input_bias.shape)
        return made | ({len(shapes) - 1: np.arange(batch) % (steps + 1)} if self.use_sequence_length else {})

    def _cell(self, xp: Any) -> Any:
        if self.lstm_state_clip_min is None:
            return _CELLS[self.mode][0]
        # fmax prefers a number to a NaN.
        larger = xp.fmax if self.lstm_state_clip_nan else xp.maximum
        return functools.partial(
            _lstm_cell, clip=lambda cell: xp.minimum(larger(cell, self.lstm_state_clip_min), self.lstm_state_clip_max)
        )

    def layer_key(self, call: Call, layer: int) -> Array:
        """For the dropout before that layer."""
        return call.key ^ np.uint64(keys.derive_key(layer))

    def _dropped(self, call: Call, layer: int, array: Array) -> Array:
        if not (layer and self.p and call.is_train):
            return array
        draws = keys.uniform(call.xp, self.layer_key(call, layer), array.shape)
        return array * (draws >= np.float32(self.p)) / (1 - self.p)

    def _run(self, call: Call, inputs: Arrays, taped: bool) -> tuple[Arrays, list[Pullback]]:
        xp, (data, parameters, *first) = call.xp, inputs
        live = None
        if self.use_sequence_length:
            live = xp.arange(data.shape[0]).reshape(-1, 1, 1) < as_indices(first.pop()).reshape(1, -1, 1)
        weights = self.unpacked(parameters, data.shape[2])
        last: list[Arrays] = []
        pullbacks = []
        for layer in range(self.num_layers):
            data, halves = self._dropped(call, layer, data), []
            for way in self._directions:
                start = [state[len(last)] for state in first]
                steps = data[::way], None if live is None else live[::way]
                hidden, end, pullback = _sweep(xp, self._cell(xp), *steps, weights[len(last)], start, taped)
                halves.append(hidden[::way])
                last.append(end)
                pullbacks.append(pullback)
            data = xp.concatenate(halves, axis=2)
        return [data, *(xp.stack(states) for states in zip(*last))], pullbacks

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        return self._run(call, inputs, taped=False)[0][: len(call.outputs)]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        xp, grad, (_, pullbacks) = call.xp, grads[0], self._run(call, inputs, taped=True)
        of_parameters, *of_first = (xp.zeros(array.shape, grad.dtype) for array in inputs[1 : 2 + self.state_count])
        of_last = grads[1:] or of_first
        slots = self.unpacked(of_parameters, inputs[0].shape[2])
        for layer in reversed(range(self.num_layers)):
            below, ways = 0, len(self._directions)
            for index, (way, half) in enumerate(zip(self._directions, xp.split(grad, ways, axis=2)), layer * ways):
                of_data, of_weights, of_states = pullbacks[index](half[::way], [each[index] for each in of_last])
                below = below + of_data[::way]
                for slot, value in zip([*(each[index] for each in of_first), *slots[index]], of_states + of_weights):
                    slot[...] = value
            grad = self._dropped(call, layer, xp.asarray(below))
        return [grad, of_parameters, *of_first]


@register("_rnn_param_concat")
class ParameterConcat(Concat):
    """Joins flat weights into the `parameters` of an `RNN`, whose size then decides those that are unknown."""

    def input_shapes(self, shapes: PartialShapes, outputs: PartialShapes) -> PartialShapes:
        # Only the first layer's input weights can be unknown, and both directions' have one size.
        whole, known = outputs[0], [shape for shape in shapes if is_complete(shape)]
        if not is_complete(whole) or len(whole) != 1 or len(known) == len(shapes):
            return shapes
        size, rest = divmod(whole[0] - sum(map(math.prod, known)), len(shapes) - len(known))
        if rest or size < 1:
            raise EngineError(f"its inputs, {', '.join(map(str, shapes))}, cannot make up {whole[0]} values.")
        return [shape if is_complete(shape) else (size,) for shape in shapes]
