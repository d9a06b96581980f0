"""ONNX's recurrent layers: as the fused one where that can say them, and otherwise step by step."""

from collections.abc import Sequence
from typing import Any

from oarlock_engine.formats.onnx.reading.reducing import matmul
from oarlock_engine.formats.onnx.reading.registry import Seen, reads, unsupported
from oarlock_engine.formats.onnx.reading.shapes import is_free
from oarlock_engine.formats.onnx.reading.tensors import Tensor, concatenate, op, ops, where

_GATES = {"RNN": [0], "LSTM": [0, 2, 3, 1], "GRU": [1, 0, 2]}
"""ONNX's, in our order."""
_ACTIVATIONS = {"RNN": ["Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"], "GRU": ["Sigmoid", "Tanh"]}


@reads(*_GATES)
def _recurrent(
    node: Seen,
    x: Tensor,
    fed: Tensor,
    recurrent: Tensor,
    bias: Any = None,
    lengths: Any = None,
    hidden: Any = None,
    cell: Any = None,
    peepholes: Any = None,
    *,
    hidden_size: int = 0,
    direction: str = "forward",
    layout: int = 0,
    linear_before_reset: int = 0,
    activations: Sequence[str] = (),
    input_forget: int = 0,
) -> Any:
    (ways, width, size), usual = recurrent.shape, _ACTIVATIONS[node.kind]
    is_relu = node.kind == "RNN" and set(activations) == {"Relu"}
    if input_forget or (activations and list(activations) != usual * ways and not is_relu):
        raise unsupported("input_forget" if input_forget else f"activations={list(activations)}")
    x, blank = x.moved(layout, 0), Tensor.of(0, x.dtype)
    given = [hidden, cell][: 1 + (node.kind == "LSTM")]
    states = [blank.broadcast([ways, x.shape[1], size]) if each is None else each.moved(layout, 0) for each in given]
    bias = blank.broadcast([ways, 2 * width]) if bias is None else bias
    weights = fed, recurrent, bias.cut(1, 0, width), bias.cut(1, width, None)
    x = _reversed(x, lengths) if direction == "reverse" else x
    if peepholes is None and (node.kind != "GRU" or linear_before_reset):
        mode = f"rnn_{'relu' if is_relu else 'tanh'}" if node.kind == "RNN" else node.kind.lower()
        outputs, *ends = _fused(mode, _GATES[node.kind], x, weights, states, lengths)
    else:
        outputs, *ends = _unrolled(x, weights, states, lengths, peepholes)
    outputs = _reversed(outputs, lengths) if direction == "reverse" else outputs
    outputs = outputs.reshape([*x.shape[:2], ways, size])
    return [outputs.transpose([1, 0, 2, 3] if layout else [0, 2, 1, 3]), *(end.moved(0, layout) for end in ends)]


def _reversed(x: Tensor, lengths: Any) -> Tensor:
    return op("SequenceReverse", x, *filter(None, [lengths]), use_sequence_length=lengths is not None)


def _fused(
    mode: str, gates: list[int], x: Tensor, weights: Sequence[Tensor], states: list[Tensor], lengths: Any
) -> Any:
    ways, _, size = weights[1].shape
    parts = [
        each.cut(0, way, way + 1).cut(1, gate * size, (gate + 1) * size).reshape([-1])
        for pair in (weights[:2], weights[2:])
        for way in range(ways)
        for each in pair
        for gate in gates
    ]
    return ops(
        "RNN",
        *(x, concatenate(parts, 0), *states, *filter(None, [lengths])),
        **{"mode": mode, "state_size": size, "num_layers": 1, "bidirectional": ways > 1, "state_outputs": True},
        use_sequence_length=lengths is not None,
    )


def _unrolled(x: Tensor, weights: Sequence[Tensor], states: list[Tensor], lengths: Any, peepholes: Any) -> Any:
    """An LSTM with peepholes, or a GRU that resets its state before the product."""
    if is_free(x.shape[0]):
        raise unsupported("at a length that is not fixed, an LSTM with peepholes or a GRU with linear_before_reset=0")
    (ways, _, size), outputs, ends = weights[1].shape, [], []
    for way in range(ways):
        fed, recurrent, first, second = (_row(each, way) for each in weights)
        own, steps = [_row(each, way) for each in states], []
        inputs = matmul(None, _reversed(x, lengths) if way else x, fed.transpose([1, 0])) + (first + second)
        for step in range(x.shape[0]):
            gates, matrices = _parts(_row(inputs, step), size), _parts(recurrent.transpose([1, 0]), size)
            new = (
                _gru(gates, matrices, *own) if peepholes is None else _lstm(gates, matrices, _row(peepholes, way), *own)
            )
            live = None if lengths is None else (lengths > step).reshape([-1, 1])
            own = new if live is None else [where(live, *pair) for pair in zip(new, own)]
            steps.append((own[0] if live is None else where(live, own[0], 0)).with_rank(3))
        outputs.append(_reversed(concatenate(steps, 0), lengths) if way else concatenate(steps, 0))
        ends.append([each.with_rank(3) for each in own])
    return [concatenate(outputs, 2), *(concatenate(each, 0) for each in zip(*ends))]


def _row(x: Tensor, at: int) -> Tensor:
    return x.cut(0, at, at + 1).reshape(x.shape[1:])


def _parts(x: Tensor, size: int) -> list[Tensor]:
    return [x.cut(-1, start, start + size) for start in range(0, x.shape[-1], size)]


def _gru(gates: list[Tensor], matrices: list[Tensor], hidden: Tensor) -> list[Tensor]:
    keep, reset = (op("sigmoid", gates[at] + matmul(None, hidden, matrices[at])) for at in (0, 1))
    news = op("tanh", gates[2] + matmul(None, reset * hidden, matrices[2]))
    return [news + keep * (hidden - news)]


def _lstm(gates: list[Tensor], matrices: list[Tensor], peepholes: Tensor, hidden: Tensor, cell: Tensor) -> list[Tensor]:
    admit, emit, keep, news = (gate + matmul(None, hidden, matrix) for gate, matrix in zip(gates, matrices))
    looks = _parts(peepholes, hidden.shape[1])
    cell = op("sigmoid", keep + looks[2] * cell) * cell + op("sigmoid", admit + looks[0] * cell) * op("tanh", news)
    return [op("sigmoid", emit + looks[1] * cell) * op("tanh", cell), cell]
