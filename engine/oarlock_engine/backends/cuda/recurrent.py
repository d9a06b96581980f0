"""RNN. A layer's input is multiplied for all steps at once, and each step is then a product and a kernel of ours."""

import dataclasses
import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from oarlock_engine.backends.cuda import cublas
from oarlock_engine.backends.cuda.bias import Bias
from oarlock_engine.backends.cuda.launching import TUNED_DTYPES, assemble, launch_over
from oarlock_engine.backends.kernel import Kernel, Operands, Site, Work, in_turn
from oarlock_engine.ir import keys
from oarlock_engine.ir.arrays import FLOAT32, INT64, Array, Layout, MaybeArray, Spec
from oarlock_engine.ir.operator import BackwardReads
from oarlock_engine.operators.sequence.recurrent import Recurrent

_MODES = ("rnn_relu", "rnn_tanh", "lstm", "gru")
"""In the order of the source's `Mode`."""


class _Sweep(NamedTuple):
    """What one direction of one layer keeps. States have an entry before each step and one after the last."""

    gates: Any
    hidden: Any
    cells: Any
    unprojected: Any


class _Scratch(NamedTuple):
    """Of backward, for one sweep after another. The first three are gradients of states."""

    carried: Any
    of_cells: Any
    of_unprojected: Any
    of_fed: Any
    of_fed_back: Any
    of_projected: Any
    partials: Any
    workspace: Any


def _rows(array: Array) -> Array:
    return array.reshape(-1, array.shape[-1])


def _at(array: MaybeArray, index: int) -> MaybeArray:
    return None if array is None else array[index]


def _dealt(specs: Any, arrays: Iterator[Array]) -> Any:
    return type(specs)(*(spec and next(arrays) for spec in specs))


class CublasRecurrent(Kernel[Recurrent]):
    name = "cublas"

    @classmethod
    def serves(cls, site: Site[Recurrent]) -> bool:
        op, (steps, batch, features), dtype = site.op, site.inputs[0].shape, site.outputs[0].dtype
        floats = site.inputs[: len(site.inputs) - op.use_sequence_length]
        fits = (steps + 1) * batch * max(features, 4 * op.state_size, site.outputs[0].shape[2]) < 2**31
        return fits and dtype in TUNED_DTYPES and all(spec.dtype == dtype for spec in floats)

    @classmethod
    def specimen(cls, site: Site[Recurrent]) -> Site[Recurrent]:
        op = site.op
        sizes: dict[str, Any] = {"state_size": 16 + op.state_size % 8, "projection_size": op.projection_size and 8}
        if op.lstm_state_clip_min is not None:
            # Rounding would decide on which side of a nearer bound some state falls, and so its whole gradient.
            sizes |= {"lstm_state_clip_min": -8.0, "lstm_state_clip_max": 8.0}
        return site.resized((3, 5, 12), op=dataclasses.replace(op, num_layers=min(op.num_layers, 2), **sizes))

    def __init__(self, site: Site[Recurrent]) -> None:
        super().__init__(site)
        op, data, (output, *_) = site.op, site.inputs[0], site.outputs
        (steps, batch, _), dtype, size = data.shape, data.dtype, op.state_size
        self.input_layouts, self.reads = [Layout.PLAIN] * len(site.inputs), BackwardReads(True, (0, 1), ())
        self._steps, self._batch, self._ways = steps, batch, 1 + op.bidirectional
        self._size = emitted = op.projection_size or size
        self._gates = gates = op.gate_count * size
        self._drops = bool(op.p and site.is_train)
        self._clips = op.lstm_state_clip_min is not None
        bounds: Any = (op.lstm_state_clip_min, op.lstm_state_clip_max) if self._clips else (-math.inf, math.inf)
        self._cell = (_MODES.index(op.mode), *map(float, bounds))
        has_cells, projects = gates > size, bool(op.projection_size)
        self._bias = Bias(Spec((steps * batch, gates), dtype), gates)
        self._source = assemble("draws", "recurrent", T=dtype)

        self._sweep = _Sweep(
            gates=Spec((steps, batch, 4 * size if has_cells else size), FLOAT32),
            hidden=Spec((steps + 1, batch, emitted), dtype),
            cells=Spec((steps + 1, batch, size), FLOAT32) if has_cells else None,
            unprojected=Spec((steps, batch, size), dtype) if projects else None,
        )
        self._scratch = _Scratch(
            carried=Spec((batch, emitted), FLOAT32),
            of_cells=Spec((batch, size), FLOAT32) if op.mode == "lstm" else None,
            of_unprojected=Spec((batch, size), FLOAT32) if projects else None,
            of_fed=Spec((steps, batch, gates), dtype),
            of_fed_back=Spec((steps, batch, gates), dtype) if op.mode == "gru" else None,
            of_projected=Spec((steps, batch, emitted), dtype) if projects else None,
            partials=self._bias.partials,
            workspace=cublas.WORKSPACE,
        )
        sweeps = [*filter(None, self._sweep)] * (op.num_layers * self._ways)
        lengths = [Spec((batch,), INT64), data] * op.use_sequence_length
        self.saved = [*sweeps, *[output] * (op.num_layers - 1), *lengths]
        self.forward_scratch = [Spec((batch, gates), FLOAT32), cublas.WORKSPACE]
        self.backward_scratch = [*filter(None, self._scratch), *[output] * min(op.num_layers - 1, 2)]

    def _saved(self, operands: Operands) -> tuple[list[_Sweep], list[Array], MaybeArray]:
        """The sweeps, each layer's input, and the lengths."""
        arrays, layers = iter(operands.saved), self.op.num_layers
        sweeps = [_dealt(self._sweep, arrays) for _ in range(layers * self._ways)]
        between = [next(arrays) for _ in range(layers - 1)]
        return sweeps, between, next(arrays, None)

    def _layer_inputs(self, operands: Operands, between: list[Array]) -> list[Array]:
        return [operands.saved[-1] if self.op.use_sequence_length else operands.inputs[0], *between]

    def _order(self, way: int) -> list[tuple[int, int, int]]:
        """Each step's time, and the entries of its states before and after."""
        times = range(self._steps)
        return [(time, time + 1, time) for time in times[::-1]] if way else [(time, time, time + 1) for time in times]

    def _over_units(self, name: str, size: int, *arguments: Any) -> Work:
        return launch_over(self._batch * size, self._source, name, *arguments, self._batch, size)

    def _screening(self, source: Array, target: Array, lengths: MaybeArray, key: MaybeArray, layer: int) -> Work:
        drawing = (key, np.uint64(keys.derive_key(layer)), float(self.op.p))
        sizes = (*source.shape[1:], np.int64(source.size))
        return launch_over(source.size, self._source, "screen", source, target, lengths, *drawing, *sizes)

    def bind_forward(self, operands: Operands) -> Work:
        op, (data, parameters, *first), (output, *last) = self.op, operands.inputs, operands.outputs
        (sweeps, between, lengths), works = self._saved(operands), list[Work]()
        inputs, weights = self._layer_inputs(operands, between), op.unpacked(parameters, data.shape[2])

        def copy(target: Array, source: Array) -> None:
            works.append(functools.partial(operands.call.xp.copyto, target, source, casting="unsafe"))

        if lengths is not None:
            copy(lengths, first.pop())
            works.append(self._screening(data, inputs[0], lengths, None, 0))
        for layer, (source, target) in enumerate(zip(inputs, [*between, output])):
            if layer and self._drops:
                works.append(self._screening(source, source, None, operands.call.key, layer))
            for way in range(self._ways):
                sweep = sweeps[index := layer * self._ways + way]
                start, end = (-1, 0) if way else (0, -1)
                copy(sweep.hidden[start], first[0][index])
                if sweep.cells is not None:
                    copy(sweep.cells[start], first[-1][index])
                half = target[:, :, way * self._size :]
                works += self._forward_sweep(sweep, way, weights[index], source, half, lengths, *operands.scratch)
                for state, history in zip(last, (sweep.hidden, sweep.cells)):
                    copy(state[index], history[end])
        return in_turn(*works)

    def _forward_sweep(
        self, sweep: _Sweep, way: int, weights: Any, data: Array, output: Array, lengths: MaybeArray, *scratch: Array
    ) -> Iterator[Work]:
        (recurrent, workspace), hidden, op = scratch, sweep.hidden, self.op
        biases, settings = (
            (weights.input_bias, weights.hidden_bias),
            (*self._cell, self._clips and op.lstm_state_clip_nan),
        )
        yield cublas.product(_rows(data), weights.input.T, _rows(sweep.gates)[:, : self._gates], workspace)
        for time, before, after in self._order(way):
            yield cublas.product(hidden[before], weights.hidden.T, recurrent, workspace)
            read = (sweep.gates[time], recurrent, *biases, _at(sweep.cells, before), _at(sweep.cells, after))
            emitting = (hidden[before], hidden[after], output[time], self._ways * self._size)
            written = emitting if sweep.unprojected is None else (None, sweep.unprojected[time], None, 0)
            yield self._over_units("cell", op.state_size, *read, *written, lengths, time, *settings)
            if sweep.unprojected is not None:
                yield cublas.product(sweep.unprojected[time], weights.projection.T, hidden[after], workspace)
                yield self._over_units("emit_projected", self._size, *emitting, lengths, time)

    def bind_backward(self, operands: Operands) -> Work:
        op, (grad, *of_last), features = self.op, operands.output_grads, self.site.inputs[0].shape[2]
        (of_data, of_parameters, *of_first), arrays = operands.input_grads, iter(operands.scratch)
        (sweeps, between, lengths), scratch = self._saved(operands), _dealt(self._scratch, arrays)
        inputs, weights = self._layer_inputs(operands, between), op.unpacked(operands.inputs[1], features)
        of_weights = None if of_parameters is None else op.unpacked(of_parameters, features)
        of_states = [each for each in (scratch.carried, scratch.of_cells) if each is not None]
        spare, works = list(arrays), list[Work]()
        copy = functools.partial(functools.partial, operands.call.xp.copyto, casting="unsafe")
        for layer in reversed(range(op.num_layers)):
            below = spare[layer % len(spare)] if layer else of_data
            for way in range(self._ways):
                index = layer * self._ways + way
                for at, state in enumerate(of_states):
                    works.append(copy(state, of_last[at][index]) if of_last else functools.partial(state.fill, 0))
                half = grad[:, :, way * self._size :]
                works += self._backward_sweep(sweeps[index], way, weights[index], half, lengths, scratch)
                works += [
                    copy(target[index], state) for target, state in zip(of_first, of_states) if target is not None
                ]
                if of_weights:
                    works += self._weight_gradients(sweeps[index], way, of_weights[index], inputs[layer], scratch)
                if below is not None:
                    factors = _rows(scratch.of_fed), weights[index].input
                    works.append(cublas.product(*factors, _rows(below), scratch.workspace, adds=bool(way)))
            if layer and self._drops:
                works.append(self._screening(below, below, None, operands.call.key, layer))
            grad = below
        return in_turn(*works)

    def _backward_sweep(
        self, sweep: _Sweep, way: int, weights: Any, grad: Array, lengths: MaybeArray, scratch: _Scratch
    ) -> Iterator[Work]:
        of_fed_back = scratch.of_fed if scratch.of_fed_back is None else scratch.of_fed_back
        for time, before, after in reversed(self._order(way)):
            incoming = (grad[time], self._ways * self._size, scratch.carried)
            if sweep.unprojected is not None:
                of_projected = scratch.of_projected[time]
                yield self._over_units("projected_gradient", self._size, *incoming, of_projected, lengths, time)
                yield cublas.product(of_projected, weights.projection, scratch.of_unprojected, scratch.workspace)
                incoming = (None, 0, scratch.of_unprojected)
            read = (sweep.gates[time], _at(sweep.cells, before), _at(sweep.cells, after), *incoming)
            written = (scratch.of_cells, scratch.of_fed[time], _at(scratch.of_fed_back, time))
            settings = (lengths, time, *self._cell, self._clips)
            yield self._over_units("cell_gradient", self.op.state_size, *read, *written, *settings)
            yield cublas.product(of_fed_back[time], weights.hidden, scratch.carried, scratch.workspace, adds=True)

    def _weight_gradients(
        self, sweep: _Sweep, way: int, targets: Any, data: Array, scratch: _Scratch
    ) -> Iterator[Work]:
        of_fed_back = scratch.of_fed if scratch.of_fed_back is None else scratch.of_fed_back
        products = [
            (scratch.of_fed, data, targets.input),
            (of_fed_back, sweep.hidden[1:] if way else sweep.hidden[:-1], targets.hidden),
            (scratch.of_projected, sweep.unprojected, targets.projection),
        ]
        for grad, factor, target in products:
            if target is not None:
                yield cublas.product(_rows(grad).T, _rows(factor), target, scratch.workspace)
        for grad, target in ((scratch.of_fed, targets.input_bias), (scratch.of_fed_back, targets.hidden_bias)):
            if grad is not None:
                yield self._bias.start_sum(grad, scratch.partials)
            yield self._bias.finish_sum(scratch.partials, target)
