"""A sequence is one array or symbol with a time axis, or a list with one for each step.

Programs' own cells import the functions with private names, so their arguments are MXNet's.
"""

from collections.abc import Sequence
from typing import Any

from oarlock_mx import ndarray, symbol
from oarlock_mx.gluon.parameter import tensor_types
from oarlock_mx.ndarray.ndarray import NDArray
from oarlock_mx.rnn._sequences import is_merged as is_one_symbol
from oarlock_mx.rnn._sequences import time_axis
from oarlock_mx.symbol.symbol import Symbol


def is_merged(sequence: Any) -> bool:
    if isinstance(sequence, Symbol):
        return is_one_symbol(sequence)
    if isinstance(sequence, NDArray):
        return True
    if not (isinstance(sequence, Sequence) and sequence and isinstance(sequence[0], tensor_types)):
        raise TypeError(f"A sequence is an NDArray, a Symbol or a list of one for each step, not {sequence!r:.80}.")
    return False


def operators_for(value: Any) -> Any:
    return symbol if isinstance(value, Symbol) else ndarray


def _steps(sequence: Any, length: int, axis: int) -> list[Any]:
    parts = operators_for(sequence).split(sequence, axis=axis, num_outputs=length, squeeze_axis=True)
    return [parts] if isinstance(parts, NDArray) else list(parts)


def _format_sequence(
    length: int | None, inputs: Any, layout: str, merge: bool | None, in_layout: str | None = None
) -> tuple[Any, int, Any, int]:
    """The sequence, merged or not as asked; its time axis; `mx.nd` or `mx.sym`; and its batch size, 0 if unknown."""
    axis, given_axis = time_axis(layout), time_axis(in_layout or layout)
    merged = is_merged(inputs)
    sample = inputs if merged else inputs[0]
    F, batch_size = operators_for(sample), 0
    if isinstance(sample, NDArray):
        batch_size = sample.shape[(in_layout or layout).index("N") if merged else 0]
    if not merged or (merge is False and isinstance(inputs, NDArray)):
        found = inputs.shape[given_axis] if merged else len(inputs)
        if length not in (None, found):
            raise ValueError(f"unroll was told of {length} steps, but got {found} in the layout {layout!r}.")
        length = found
    if not merged:
        inputs = F.stack(*inputs, axis=axis) if merge else inputs
    elif merge is False:
        if length is None:
            raise ValueError("A symbol does not know its number of steps. Give the length.")
        inputs = _steps(inputs, length, given_axis)
    elif axis != given_axis:
        inputs = F.swapaxes(inputs, dim1=axis, dim2=given_axis)
    return inputs, axis, F, batch_size


def _mask_sequence_variable_length(
    F: Any, data: Any, length: int, valid_length: Any, time_axis: int, merge: bool | None
) -> Any:
    """The sequence, with zeros beyond each example's `valid_length`."""
    whole = data if is_merged(data) else F.stack(*data, axis=time_axis)
    masked = F.SequenceMask(whole, valid_length, use_sequence_length=True, axis=time_axis)
    return masked if merge else _steps(masked, length, time_axis)


def _reverse_sequences(sequences: Sequence[Any], unroll_step: int, valid_length: Any = None) -> list[Any]:
    """The steps in the opposite order. With `valid_length`, each example's padding stays at the end."""
    if valid_length is None:
        return list(sequences)[::-1]
    F = operators_for(sequences[0])
    turned = F.SequenceReverse(F.stack(*sequences, axis=0), valid_length, use_sequence_length=True)
    return _steps(turned, unroll_step, 0)
