"""Attention, one head at a time and a block of its queries at a time, so that the scores never leave the cache."""

import functools
import math
from typing import Any

import numpy as np

from oarlock_engine.backends.cpu.compiling import (
    PRODUCTS_PER_ELEMENT,
    compiled,
    internal,
    is_worth_compiling,
    spans,
    together,
)
from oarlock_engine.backends.cpu.dropout import dropping
from oarlock_engine.backends.cpu.functions import uniform
from oarlock_engine.backends.cpu.lanes import WIDTH, Pointer, at, load, splat, store, sum_of, where, whole_lanes
from oarlock_engine.backends.cpu.matrices import NO_BIAS
from oarlock_engine.backends.cpu.panels import pack_columns, pack_rows, panel_floats, pitch_of
from oarlock_engine.backends.cpu.products import multiply
from oarlock_engine.backends.cpu.softmax import exponentials
from oarlock_engine.backends.kernel import Kernel, Operands, Site, Work, in_turn
from oarlock_engine.ir.arrays import FLOAT32, Array, Layout, MaybeArray, Spec
from oarlock_engine.ir.operator import Arrays, BackwardReads
from oarlock_engine.operators.sequence.fused_attention import AXES, Attention
from oarlock_engine.operators.shape.broadcasting import sum_to_shape

QUERIES_AT_A_TIME = 96
_QUERY, _KEY, _VALUE, _BIAS, _MASK, _LENGTHS, _GATE, _OUTPUT = range(len(AXES))
"""The rows of `places`. Each has an operand's first element, and its steps by example, head, row and column."""
_SCORES, _ONE = len(AXES), len(AXES) + 1
"""After a row for each operand, `tables` has those for steps of a row of scores, and of one."""
_MASKS = ("bias", "mask", "lengths", "gate")


@internal
def _start(array: Array, places: Array, role: int, stack: int, heads: int, row: int) -> Pointer:
    place = places[role, 0] + stack // heads * places[role, 1] + stack % heads * places[role, 2]
    return at(array, place + row * places[role, 3])


@internal
def _row_of(array: Array, places: Array, role: int, stack: int, heads: int, row: int, keys: int, room: Pointer) -> Any:
    """One query's row of a mask, gathered into `room` if its keys do not follow each other."""
    start, step = _start(array, places, role, stack, heads, row), places[role, 4]
    if step == 1:
        return start
    for column in range(keys):
        room[column] = start[column * step]
    return room


@internal
def _product(
    left: Pointer, rows: Array, columns: Array, right: Pointer, panel: int, width: int,
    result: Pointer, result_rows: Array, adds: bool, no_bias: Array,
) -> None:  # fmt: skip
    lanes = np.int64(WIDTH)
    multiply(left, rows, columns, right, lanes, panel, width, no_bias, result, result_rows, lanes, adds)


@compiled
def _forward(
    query: Array, key: Array, value: Array, bias: Array, mask: Array, lengths: Array, gate: Array, output: Array,
    saved: Array, places: Array, tables: Array, extents: tuple[int, ...], no_bias: Array, scale: Any, fill: float,
    random_key: Array, probability: float, factor: float, span: tuple[int, int], packed: Array, scores: Array,
) -> None:  # fmt: skip
    """`saved` gets the probabilities, unless it is empty. Those that are dropped have their sign turned."""
    heads, queries, keys, width, value_width, block, panel = extents
    pitch, ones, room = tables[_SCORES, 1], tables[_ONE], at(scores, block * tables[_SCORES, 1])
    turned_keys, values = at(packed, 0), at(packed, packed.shape[1])
    for stack in range(*span):
        pack_columns(_start(key, places, _KEY, stack, heads, 0), places[_KEY, 3], width, keys, turned_keys, panel)
        source = _start(value, places, _VALUE, stack, heads, 0)
        pack_rows(source, places[_VALUE, 3], keys, value_width, values, panel)
        for first in range(0, queries, block):
            height = min(block, queries - first)
            _product(
                _start(query, places, _QUERY, stack, heads, first), tables[_QUERY, :height], ones[:width],
                turned_keys, panel, keys, at(scores, 0), tables[_SCORES], False, no_bias,
            )  # fmt: skip
            for row in range(first, first + height):
                own, length, row_scale = at(scores, (row - first) * pitch), keys, scale
                if len(bias):
                    terms = _row_of(bias, places, _BIAS, stack, heads, row, keys, room)
                    for column in range(0, keys, WIDTH):
                        sums = load(own, column, WIDTH) * row_scale + load(terms, column, keys - column)
                        store(own, column, WIDTH, sums)
                    row_scale = np.float32(1)
                if len(mask):
                    terms = _row_of(mask, places, _MASK, stack, heads, row, keys, room)
                    for column in range(0, keys, WIDTH):
                        is_seen = load(terms, column, keys - column) != 0
                        store(own, column, WIDTH, where(is_seen, load(own, column, WIDTH) * row_scale, fill))
                    row_scale = np.float32(1)
                if len(lengths):
                    length = int(min(max(_start(lengths, places, _LENGTHS, stack, heads, row)[0], 0), keys))
                inverse = np.float32(1 / exponentials(own, length, row_scale, own)[1]) if length else np.float32(0)
                for column in range(length, keys, WIDTH):
                    store(own, column, WIDTH, splat(0))
                terms = _row_of(gate, places, _GATE, stack, heads, row, keys, room) if len(gate) else room
                position = (stack * queries + row) * keys
                for column in range(0, keys, WIDTH):
                    weights = marked = load(own, column, WIDTH) * inverse
                    if probability > 0:
                        is_kept = uniform(random_key[0], position + column) >= probability
                        weights, marked = weights * where(is_kept, factor, 0), where(is_kept, weights, -weights)
                    if len(saved):
                        store(saved, position + column, keys - column, marked)
                    store(own, column, WIDTH, weights * load(terms, column, keys - column) if len(gate) else weights)
            _product(
                at(scores, 0), tables[_SCORES, :height], ones[:keys], values, panel, value_width,
                _start(output, places, _OUTPUT, stack, heads, first), tables[_OUTPUT], False, no_bias,
            )  # fmt: skip


@compiled
def _backward(
    query: Array, key: Array, value: Array, mask: Array, gate: Array, grad: Array,
    of_query: Array, of_key: Array, of_value: Array, of_scores: Array, adds: tuple[bool, bool, bool],
    saved: Array, places: Array, tables: Array, extents: tuple[int, ...], no_bias: Array, scale: float, factor: float,
    span: tuple[int, int], packed: Array, scores: Array, weights: Array,
) -> None:  # fmt: skip
    """An empty gradient is not needed."""
    heads, queries, keys, width, value_width, block, panel = extents
    pitch, ones, room = tables[_SCORES, 1], tables[_ONE], at(scores, block * tables[_SCORES, 1])
    turned_values, plain_keys, right = at(packed, 0), at(packed, packed.shape[1]), at(packed, 2 * packed.shape[1])
    for stack in range(*span):
        source = _start(value, places, _VALUE, stack, heads, 0)
        pack_columns(source, places[_VALUE, 3], value_width, keys, turned_values, panel)
        pack_rows(_start(key, places, _KEY, stack, heads, 0), places[_KEY, 3], keys, width, plain_keys, panel)
        for first in range(0, queries, block):
            height, grads = min(block, queries - first), _start(grad, places, _OUTPUT, stack, heads, first)
            _product(
                grads, tables[_OUTPUT, :height], ones[:value_width], turned_values, panel, keys,
                at(scores, 0), tables[_SCORES], False, no_bias,
            )  # fmt: skip
            for row in range(first, first + height):
                own, position, sums = at(scores, (row - first) * pitch), (stack * queries + row) * keys, splat(0)
                terms = _row_of(gate, places, _GATE, stack, heads, row, keys, room) if len(gate) else room
                for column in range(0, keys, WIDTH):
                    marked = load(saved, position + column, keys - column)
                    kept = where(marked < 0, 0, marked * factor)
                    if len(gate):
                        kept *= load(terms, column, keys - column)
                    products = kept * load(own, column, keys - column)
                    store(weights, (row - first) * pitch + column, WIDTH, kept)
                    store(own, column, WIDTH, products)
                    sums += products
                total = sum_of(sums)
                terms = _row_of(mask, places, _MASK, stack, heads, row, keys, room) if len(mask) else room
                for column in range(0, keys, WIDTH):
                    slopes = load(own, column, WIDTH) - abs(load(saved, position + column, keys - column)) * total
                    if len(mask):
                        slopes = where(load(terms, column, keys - column) != 0, slopes, 0)
                    if len(of_scores):
                        store(of_scores, position + column, keys - column, slopes)
                    store(own, column, WIDTH, slopes * scale)
            if len(of_query):
                _product(
                    at(scores, 0), tables[_SCORES, :height], ones[:keys], plain_keys, panel, width,
                    _start(of_query, places, _QUERY, stack, heads, first), tables[_QUERY], adds[0], no_bias,
                )  # fmt: skip
            if len(of_key):
                source = _start(query, places, _QUERY, stack, heads, first)
                pack_rows(source, places[_QUERY, 3], height, width, right, panel)
                _product(
                    at(scores, 0), ones[:keys], tables[_SCORES, :height], right, panel, width,
                    _start(of_key, places, _KEY, stack, heads, 0), tables[_KEY], adds[1] or first > 0, no_bias,
                )  # fmt: skip
            if len(of_value):
                pack_rows(grads, places[_OUTPUT, 3], height, value_width, right, panel)
                _product(
                    at(weights, 0), ones[:keys], tables[_SCORES, :height], right, panel, value_width,
                    _start(of_value, places, _VALUE, stack, heads, 0), tables[_VALUE], adds[2] or first > 0, no_bias,
                )  # fmt: skip


class BlockedAttention(Kernel[Attention]):
    name = "blocked"
    accumulates = True

    @classmethod
    def serves(cls, site: Site[Attention]) -> bool:
        op = site.op
        is_single = site.inputs[op.query.source].dtype == site.outputs[0].dtype == FLOAT32
        is_large = is_worth_compiling(math.prod(op.extents[:4]) + site.outputs[0].size)
        return is_single and is_large and not (op.gate and site.needs_grad[op.gate.source])

    def __init__(self, site: Site[Attention]) -> None:
        super().__init__(site)
        op, (batch, heads, queries, keys, width, value_width) = site.op, site.op.extents
        self.input_layouts = [Layout.PLAIN] * len(site.inputs)
        unread = {packing.source for packing in (op.bias, op.lengths) if packing}
        self.reads = BackwardReads(True, tuple(sorted(set(range(len(site.inputs))) - unread)))
        places = np.zeros((len(AXES), 5), np.int64)
        for row, role in enumerate(AXES):
            if getattr(op, role):
                start, steps = op.place(role)
                places[row, : 1 + len(steps)] = start, *steps
        # A whole vector may be stored from any key on.
        pitch, block = pitch_of(whole_lanes(keys) + WIDTH), math.ceil(queries / math.ceil(queries / QUERIES_AT_A_TIME))
        tables = np.outer([*places[:, 3], pitch, 1], np.arange(max(block, keys, width, value_width, 2)))
        panel = panel_floats(max(block, keys, width, value_width))
        self._geometry = places, tables, (heads, queries, keys, width, value_width, block, panel), NO_BIAS

        size = batch * heads * queries * keys
        self._spans = spans(batch * heads, size * (2 + (width + value_width) // PRODUCTS_PER_ELEMENT))
        threads, packed = len(self._spans), whole_lanes(max(keys, width, value_width)) // WIDTH * panel
        scores = Spec((threads, (block + 1) * pitch), FLOAT32)
        self._trains_bias = bool(op.bias and site.needs_grad[op.bias.source])
        self.saved = [Spec((size * any(site.needs_grad),), FLOAT32)]
        self.forward_scratch = [Spec((threads, 2, packed), FLOAT32), scores]
        self.backward_scratch = [
            *(Spec((threads, 3, packed), FLOAT32), scores, scores),
            Spec((size * self._trains_bias,), FLOAT32),
        ]

    def _flat(self, role: str, arrays: Arrays) -> Array:
        array: MaybeArray = (packing := getattr(self.op, role)) and arrays[packing.source]
        return NO_BIAS if array is None else array.reshape(-1)

    def _masks(self, roles: tuple[str, ...], inputs: Arrays) -> tuple[list[Array], list[Work]]:
        """As float32, with the work that converts those that are not."""
        given = [self._flat(role, inputs) for role in roles]
        taken = [each if each.dtype == FLOAT32 else np.empty(each.shape, FLOAT32) for each in given]
        copy = functools.partial(np.copyto, casting="unsafe")
        return taken, [functools.partial(copy, *pair) for pair in zip(taken, given) if pair[0] is not pair[1]]

    def bind_forward(self, operands: Operands) -> Work:
        op, (masks, converting) = self.op, self._masks(_MASKS, operands.inputs)
        arrays = [self._flat(role, operands.inputs) for role in ("query", "key", "value")]
        arrays += [*masks, operands.outputs[0].reshape(-1), *operands.saved]
        settings = (*self._geometry, np.float32(op.scale), np.float32(op.fill), *dropping(op.dropout, operands.call))
        heads = [functools.partial(_forward, *arrays, *settings, *own) for own in zip(self._spans, *operands.scratch)]
        return in_turn(*converting, together(heads))

    def bind_backward(self, operands: Operands) -> Work:
        op, roles, (*scratch, of_scores) = self.op, ("query", "key", "value"), operands.scratch
        masks, converting = self._masks(("mask", "gate"), operands.inputs)
        arrays = [*(self._flat(role, operands.inputs) for role in roles), *masks, operands.output_grads[0].reshape(-1)]
        arrays += [*(self._flat(role, operands.input_grads) for role in roles), of_scores]
        adds = tuple(operands.accumulate[getattr(op, role).source] for role in roles)
        settings = (*operands.saved, *self._geometry, np.float32(op.scale), dropping(op.dropout, operands.call)[2])
        heads = [functools.partial(_backward, *arrays, adds, *settings, *own) for own in zip(self._spans, *scratch)]

        def sum_for_bias() -> None:
            assert op.bias is not None
            target = op.operand("bias", operands.input_grads)
            total = sum_to_shape(of_scores.reshape(op.extents[:4]), target.shape)
            target[...] = target + total if operands.accumulate[op.bias.source] else total

        return in_turn(*converting, together(heads), *[sum_for_bias] * self._trains_bias)
