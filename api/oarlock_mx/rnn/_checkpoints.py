"""Checkpoints with an array for each gate, which fused and ordinary cells can both load."""

from collections.abc import Callable, Sequence
from typing import Any

from oarlock_mx.model import load_checkpoint, save_checkpoint
from oarlock_mx.rnn._base import BaseRNNCell, Weights
from oarlock_mx.symbol.symbol import Symbol

Cells = BaseRNNCell | Sequence[BaseRNNCell]


def save_rnn_checkpoint(
    cells: Cells, prefix: str, epoch: int, symbol: Symbol | None, arg_params: Weights, aux_params: Weights
) -> None:
    for cell in _listed(cells):
        arg_params = cell.unpack_weights(arg_params)
    save_checkpoint(prefix, epoch, symbol, arg_params, aux_params)


def load_rnn_checkpoint(cells: Cells, prefix: str, epoch: int) -> tuple[Symbol, Weights, Weights]:
    symbol, arguments, states = load_checkpoint(prefix, epoch)
    for cell in _listed(cells):
        arguments = cell.pack_weights(arguments)
    return symbol, arguments, states


def do_rnn_checkpoint(cells: Cells, prefix: str, period: int = 1) -> Callable[..., None]:
    """An `epoch_end_callback` that saves after every `period` epochs."""

    def save(iter_no: int, sym: Any = None, arg: Any = None, aux: Any = None) -> None:
        finished = iter_no + 1
        if not finished % max(int(period), 1):
            save_rnn_checkpoint(cells, prefix, finished, sym, arg, aux)

    return save


def _listed(cells: Cells) -> Sequence[BaseRNNCell]:
    return [cells] if isinstance(cells, BaseRNNCell) else cells
