"""The recurrent layers, as ONNX's. One with a projection or a clipped cell is unrolled instead, at a fixed length."""

from typing import Any

from oarlock_engine.ir.arrays import INT32
from oarlock_engine.ir.operator import Call
from oarlock_engine.ir.recording.values import Value, nodes, xp
from oarlock_engine.ir.recording.walking import translates
from oarlock_engine.operators.sequence.recurrent import Recurrent

_NODES = {"rnn_relu": ("RNN", [0]), "rnn_tanh": ("RNN", [0]), "lstm": ("LSTM", [0, 3, 1, 2]), "gru": ("GRU", [1, 0, 2])}
"""Each with our gates in its order."""


@translates(Recurrent)
def _recurrent(op: Recurrent, call: Call, inputs: list[Any]) -> list[Value] | None:
    if op.projection_size or op.lstm_state_clip_min is not None:
        return None
    (data, parameters, *first), (kind, order), ways = inputs, _NODES[op.mode], 1 + op.bidirectional
    steps, batch, features = data.shape
    lengths = xp.clip(first.pop().astype(INT32), 0, steps) if op.use_sequence_length else None
    attributes: dict[str, Any] = {"hidden_size": op.state_size, "direction": "bidirectional" if ways > 1 else "forward"}
    attributes |= {"linear_before_reset": 1} if op.mode == "gru" else {}
    attributes |= {"activations": ["Relu"] * ways} if op.mode == "rnn_relu" else {}

    def reordered(gates: Any) -> Value:
        parts = xp.split(gates, len(order))
        return xp.concatenate([parts[gate] for gate in order])

    sweeps, last = op.unpacked(parameters, features), []
    for layer in range(op.num_layers):
        own = slice(layer * ways, (layer + 1) * ways)
        fed, recurrent, *biases = (xp.stack([*map(reordered, part)]) for part in list(zip(*sweeps[own]))[:4])
        starts = [state[own] for state in first]
        operands = [data, fed, recurrent, xp.concatenate(biases, 1), lengths, *starts]
        hidden, *ends = nodes(kind, operands, 1 + len(starts), **attributes)
        data = Value(hidden, (steps, ways, batch, op.state_size), data.dtype).swapaxes(1, 2).reshape(steps, batch, -1)
        states = [Value(end, start.shape, data.dtype) for end, start in zip(ends, starts)]
        # ONNX gives zeros as the states of an empty sequence.
        last.append(
            states if lengths is None else [xp.where(lengths[:, None] > 0, *each) for each in zip(states, starts)]
        )
    return [data, *map(xp.concatenate, zip(*last))]
