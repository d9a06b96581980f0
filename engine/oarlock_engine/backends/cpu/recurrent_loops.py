"""The steps of one direction of one recurrent layer, for some of the batch's rows.

`gates` arrive holding the data's share of every step, biases included. Forward leaves there what backward needs.
`hidden` and `cells` have a row more than there are steps: in either direction, step t reads t + before and writes
t + 1 - before. A GRU keeps in `cells` the recurrent share of its candidate.
"""

import numpy as np

from oarlock_engine.backends.cpu.compiling import compiled
from oarlock_engine.backends.cpu.functions import sigmoid, tanh
from oarlock_engine.backends.cpu.lanes import WIDTH, at, load, splat, store, where
from oarlock_engine.backends.cpu.panels import pack_columns, pack_rows
from oarlock_engine.backends.cpu.products import multiply
from oarlock_engine.ir.arrays import Array

MODES = ("rnn_relu", "rnn_tanh", "lstm", "gru")
_RELU, _TANH, _LSTM, _GRU = range(len(MODES))


@compiled
def pack(weight: Array, packed: Array, panel: int, turned: bool) -> None:
    rows, columns = weight.shape
    if turned:
        pack_columns(at(weight, 0), columns, columns, rows, at(packed, 0), panel)
    else:
        pack_rows(at(weight, 0), columns, rows, columns, at(packed, 0), panel)


@compiled
def forward_steps(
    gates: Array, hidden: Array, cells: Array, packed: Array, bias: Array, recurrent: Array, lengths: Array,
    tables: Array, panel: int, mode: int, before: int, span: tuple[int, int],
) -> None:  # fmt: skip
    """`tables` has steps of a hidden row, of a row of gates, and of one."""
    steps, batch, width = gates.shape
    size, (first, last), lanes = hidden.shape[2], span, np.int64(WIDTH)
    for count in range(steps):
        step = steps - 1 - count if before else count
        old, new = (step + before) * batch * size, (step + 1 - before) * batch * size
        multiply(
            at(hidden, old + first * size), tables[0, : last - first], tables[2, :size], at(packed, 0), lanes, panel,
            width, bias, at(recurrent, first * width), tables[1], lanes, False,
        )  # fmt: skip
        for row in range(first, last):
            own, other, is_live = (
                at(gates, (step * batch + row) * width),
                at(recurrent, row * width),
                step < lengths[row],
            )
            for unit in range(0, size, WIDTH):
                n, place = size - unit, row * size + unit
                state = load(hidden, old + place, n)
                total = load(own, unit, n) + load(other, unit, n)
                if not is_live:
                    if mode == _LSTM:
                        store(cells, new + place, n, load(cells, old + place, n))
                elif mode == _LSTM:
                    admit, keep = sigmoid(total), sigmoid(load(own, size + unit, n) + load(other, size + unit, n))
                    news = tanh(load(own, 2 * size + unit, n) + load(other, 2 * size + unit, n))
                    emit = sigmoid(load(own, 3 * size + unit, n) + load(other, 3 * size + unit, n))
                    cell = keep * load(cells, old + place, n) + admit * news
                    store(own, unit, n, admit)
                    store(own, size + unit, n, keep)
                    store(own, 2 * size + unit, n, news)
                    store(own, 3 * size + unit, n, emit)
                    store(cells, new + place, n, cell)
                    state = emit * tanh(cell)
                elif mode == _GRU:
                    reset, keep = sigmoid(total), sigmoid(load(own, size + unit, n) + load(other, size + unit, n))
                    share = load(other, 2 * size + unit, n)
                    news = tanh(load(own, 2 * size + unit, n) + reset * share)
                    store(own, unit, n, reset)
                    store(own, size + unit, n, keep)
                    store(own, 2 * size + unit, n, news)
                    store(cells, new + place, n, share)
                    state = news + keep * (state - news)
                else:
                    state = tanh(total) if mode == _TANH else where(total < 0, 0, total)
                store(hidden, new + place, n, state)


@compiled
def backward_steps(
    gates: Array, hidden: Array, cells: Array, packed: Array, no_bias: Array, grad: Array, grad_start: int,
    of_fed: Array, of_recurrent: Array, of_hidden: Array, of_cell: Array, lengths: Array,
    tables: Array, panel: int, mode: int, before: int, span: tuple[int, int],
) -> None:  # fmt: skip
    """`of_hidden` and `of_cell` go from the last states' gradients to the first's.

    The outputs' gradients are the columns of `grad` from `grad_start` on. `of_recurrent` is `of_fed`, but in a GRU.
    """
    steps, batch, width = gates.shape
    size, (first, last), lanes = hidden.shape[2], span, np.int64(WIDTH)
    for count in range(steps):
        step = count if before else steps - 1 - count
        old, new = (step + before) * batch * size, (step + 1 - before) * batch * size
        for row in range(first, last):
            start, given = (step * batch + row) * width, at(grad, (step * batch + row) * grad.shape[2] + grad_start)
            own, fed, other = at(gates, start), at(of_fed, start), at(of_recurrent, start)
            if step >= lengths[row]:
                for column in range(width):
                    fed[column], other[column] = 0, 0
                continue
            for unit in range(0, size, WIDTH):
                n, place = size - unit, row * size + unit
                of_state, direct = load(of_hidden, place, n) + load(given, unit, n), splat(0)
                if mode == _LSTM:
                    admit, keep = load(own, unit, n), load(own, size + unit, n)
                    news, emit = load(own, 2 * size + unit, n), load(own, 3 * size + unit, n)
                    squashed = tanh(load(cells, new + place, n))
                    total = load(of_cell, place, n) + of_state * emit * (1 - squashed * squashed)
                    store(fed, unit, n, total * news * admit * (1 - admit))
                    store(fed, size + unit, n, total * load(cells, old + place, n) * keep * (1 - keep))
                    store(fed, 2 * size + unit, n, total * admit * (1 - news * news))
                    store(fed, 3 * size + unit, n, of_state * squashed * emit * (1 - emit))
                    store(of_cell, place, n, total * keep)
                elif mode == _GRU:
                    reset, keep, news = load(own, unit, n), load(own, size + unit, n), load(own, 2 * size + unit, n)
                    of_news, direct = of_state * (1 - keep) * (1 - news * news), of_state * keep
                    of_reset = of_news * load(cells, new + place, n) * reset * (1 - reset)
                    of_keep = direct * (load(hidden, old + place, n) - news) * (1 - keep)
                    store(fed, unit, n, of_reset)
                    store(other, unit, n, of_reset)
                    store(fed, size + unit, n, of_keep)
                    store(other, size + unit, n, of_keep)
                    store(fed, 2 * size + unit, n, of_news)
                    store(other, 2 * size + unit, n, of_news * reset)
                else:
                    state = load(hidden, new + place, n)
                    slopes = of_state * (1 - state * state) if mode == _TANH else where(state > 0, of_state, 0)
                    store(fed, unit, n, slopes)
                store(of_hidden, place, n, direct)
        multiply(
            at(of_recurrent, (step * batch + first) * width), tables[1, : last - first], tables[2, :width],
            at(packed, 0), lanes, panel, size, no_bias, at(of_hidden, first * size), tables[0], lanes, True,
        )  # fmt: skip
