"""Recurrent layers. Only the hidden state's product waits for the step before: the others take all steps at once."""

import functools
from typing import Any

import numpy as np

from oarlock_engine.backends.cpu.compiling import PRODUCTS_PER_ELEMENT, is_worth_compiling, spans, together
from oarlock_engine.backends.cpu.dropout import drop
from oarlock_engine.backends.cpu.lanes import WIDTH, whole_lanes
from oarlock_engine.backends.cpu.layers import sum_rows
from oarlock_engine.backends.cpu.matrices import NO_BIAS, MatrixProduct
from oarlock_engine.backends.cpu.panels import panel_floats
from oarlock_engine.backends.cpu.recurrent_loops import MODES, backward_steps, forward_steps, pack
from oarlock_engine.backends.kernel import Kernel, Operands, Site, Work
from oarlock_engine.ir.arrays import FLOAT32, Array, Layout, Spec
from oarlock_engine.ir.operator import BackwardReads, Call
from oarlock_engine.operators.nn.labels import as_indices
from oarlock_engine.operators.sequence.recurrent import Recurrent

_LEAST_STEPS = 16
"""So many are slow in Python however small they are."""


def _matrix(array: Array) -> Array:
    return array.reshape(-1, array.shape[-1])


def _floats(*shape: int) -> Spec:
    return Spec(shape, FLOAT32)


class SteppedRecurrent(Kernel[Recurrent]):
    name = "stepped"

    @classmethod
    def serves(cls, site: Site[Recurrent]) -> bool:
        op, (data, parameters, *_) = site.op, site.inputs
        is_plain = op.projection_size is None and op.lstm_state_clip_min is None
        products = data.size // data.shape[2] * parameters.size
        pays = data.shape[0] >= _LEAST_STEPS or is_worth_compiling(products // PRODUCTS_PER_ELEMENT)
        return is_plain and data.dtype == FLOAT32 and data.size > 0 and pays

    def __init__(self, site: Site[Recurrent]) -> None:
        super().__init__(site)
        op, (steps, batch, features) = site.op, site.inputs[0].shape
        self.input_layouts = [Layout.PLAIN] * len(site.inputs)
        self.reads = BackwardReads(True, (0, 1, *[len(site.inputs) - 1] * op.use_sequence_length))
        self._ways, size, width, rows = (
            1 + op.bidirectional,
            op.state_size,
            op.state_size * op.gate_count,
            steps * batch,
        )
        sweeps, outputs = op.num_layers * self._ways, size * self._ways

        # By the width of what is multiplied: the data, a layer's outputs, or the hidden state.
        self._to_gates = {n: MatrixProduct(rows, n, width, False, True) for n in (features, outputs)}
        self._to_data = {n: MatrixProduct(rows, width, n, False, False) for n in (features, outputs)}
        self._to_weight = {n: MatrixProduct(width, rows, n, True, False) for n in (features, outputs, size)}
        products = [each for kind in (self._to_gates, self._to_data, self._to_weight) for each in kind.values()]
        shared = [_floats(*map(max, zip(*(each.scratch[at].shape for each in products)))) for at in (0, 1)]
        self._spans = spans(batch, rows * size * width // PRODUCTS_PER_ELEMENT)
        self._tables = np.outer([size, width, 1], np.arange(max(batch, width)))

        self._copies_data = op.use_sequence_length
        """Padding may hold anything, and a NaN there would reach the weights' gradients."""
        self.saved = [
            _floats(sweeps, steps, batch, width),
            _floats(sweeps, steps + 1, batch, size),
            _floats(sweeps, (steps + 1) * (op.gate_count > 1), batch, size),
            _floats(op.num_layers - 1, steps, batch, outputs),
            _floats(steps * self._copies_data, batch, features),
        ]
        panels = [whole_lanes(count) // WIDTH * panel_floats(depth) for count, depth in ((width, size), (size, width))]
        self.forward_scratch = [*shared, _floats(panels[0]), _floats(batch, width)]
        self.backward_scratch = [
            *shared,
            _floats(panels[1]),
            _floats(1 + (op.mode == "gru"), steps, batch, width),
            _floats(min(2, op.num_layers - 1), steps, batch, outputs),
            _floats(2, batch, size),
        ]

    def _lengths(self, operands: Operands) -> Array:
        steps, batch, _ = self.site.inputs[0].shape
        return as_indices(operands.inputs[-1]).copy() if self.op.use_sequence_length else np.full(batch, steps)

    def _drop(self, call: Call, layer: int, array: Array) -> None:
        if self.op.p and call.is_train:
            flat, probability = array.reshape(-1), self.op.p
            settings = self.op.layer_key(call, layer), np.float32(probability), np.float32(1 / (1 - probability))
            drop(flat, flat, (0, len(flat)), *settings)

    def _in_turns(self, loop: Any, *arguments: Any) -> None:
        together([functools.partial(loop, *arguments, span) for span in self._spans])()

    def bind_forward(self, operands: Operands) -> Work:
        return functools.partial(self._forward, operands)

    def bind_backward(self, operands: Operands) -> Work:
        return functools.partial(self._backward, operands)

    def _forward(self, operands: Operands) -> None:
        op, (data, parameters, *first), (output, *last) = self.op, operands.inputs, operands.outputs
        gates, hidden, cells, between, cleaned = operands.saved
        *shared, packed, recurrent = operands.scratch
        weights, lengths = op.unpacked(parameters, data.shape[2]), self._lengths(operands)
        size, steps, panel = op.state_size, len(data), panel_floats(op.state_size)
        is_padding = np.arange(steps)[:, None] >= lengths
        if self._copies_data:
            cleaned[...], cleaned[is_padding] = data, 0
            data = cleaned
        for layer, result in enumerate([*between, output]):
            for before in range(self._ways):
                sweep = layer * self._ways + before
                own, states = weights[sweep], [hidden[sweep], cells[sweep]][: op.state_count]
                for history, start in zip(states, first):
                    history[before * steps] = start[sweep]
                product = self._to_gates[data.shape[2]]
                product.bind(_matrix(data), own.input, own.input_bias, _matrix(gates[sweep]), shared, False)()
                pack(own.hidden, packed, panel, True)
                arrays = gates[sweep], hidden[sweep], cells[sweep], packed, own.hidden_bias, recurrent, lengths
                self._in_turns(forward_steps, *arrays, self._tables, panel, MODES.index(op.mode), before)
                result[:, :, before * size : (before + 1) * size] = hidden[sweep, 1 - before :][:steps]
                for history, end in zip(states, last):
                    end[sweep] = history[(1 - before) * steps]
            if op.use_sequence_length:
                result[is_padding] = 0
            if result is not output:
                self._drop(operands.call, layer + 1, result)
            data = result

    def _backward(self, operands: Operands) -> None:
        op, (data, parameters, *_), (grad, *of_last) = self.op, operands.inputs, operands.output_grads
        gates, hidden, cells, between, cleaned = operands.saved
        *shared, packed, of_gates, of_layers, of_states = operands.scratch
        of_data, of_parameters, *of_first = operands.input_grads
        weights, lengths = op.unpacked(parameters, data.shape[2]), self._lengths(operands)
        of_fed, of_recurrent, panel = of_gates[0], of_gates[-1], panel_floats(gates.shape[3])
        for layer in reversed(range(op.num_layers)):
            below = between[layer - 1] if layer else cleaned if self._copies_data else data
            of_below = of_layers[layer % len(of_layers)] if layer else of_data
            for before in range(self._ways):
                sweep = layer * self._ways + before
                for at, of_state in enumerate(of_states):
                    of_state[...] = of_last[at][sweep] if at < len(of_last) else 0
                pack(weights[sweep].hidden, packed, panel, False)
                arrays = gates[sweep], hidden[sweep], cells[sweep], packed, NO_BIAS, grad, before * op.state_size
                settings = lengths, self._tables, panel, MODES.index(op.mode), before
                self._in_turns(backward_steps, *arrays, of_fed, of_recurrent, *of_states, *settings)
                for target, of_state in zip(of_first, of_states):
                    if target is not None:
                        target[sweep] = of_state
                if of_below is not None:
                    sides = _matrix(of_fed), weights[sweep].input, NO_BIAS, _matrix(of_below)
                    self._to_data[below.shape[2]].bind(*sides, shared, before > 0)()
                if of_parameters is not None:
                    targets = op.unpacked(of_parameters, data.shape[2])[sweep]
                    self._to_weights(targets, of_gates, below, hidden[sweep, before:][: len(data)], shared)
            if layer:
                self._drop(operands.call, layer, of_below)
            grad = of_below

    def _to_weights(self, targets: Any, of_gates: Array, below: Array, hidden: Array, shared: list[Array]) -> None:
        for grad, source, target in ((of_gates[0], below, targets.input), (of_gates[-1], hidden, targets.hidden)):
            self._to_weight[source.shape[2]].bind(_matrix(grad), _matrix(source), NO_BIAS, target, shared, False)()
        sum_rows(_matrix(of_gates[0]), targets.input_bias, False)
        if len(of_gates) > 1:
            sum_rows(_matrix(of_gates[1]), targets.hidden_bias, False)
        else:
            targets.hidden_bias[...] = targets.input_bias
