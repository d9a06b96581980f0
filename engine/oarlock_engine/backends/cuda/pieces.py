"""Copying many arrays in one launch: the inputs of a concatenation, or a model's gradients."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock_engine.backends.cuda.launching import THREADS, TUNED_DTYPES, assemble, launch
from oarlock_engine.backends.kernel import Kernel, Operands, Site, Work, in_turn
from oarlock_engine.ir.arrays import FLOAT32, Array, CupyArray, Layout
from oarlock_engine.ir.devices import Device
from oarlock_engine.operators.shape.slicing import Concat, Stack

_FEW, _MANY = 4, 32
"""The pieces that a launch has room for. Their addresses are its arguments, so that it can be captured."""
_MOST_BLOCKS, _WIDEST_UNIT = 4096, 16


def copying(pairs: Sequence[tuple[Array, Array]]) -> Work:
    """Each pair is a target and a source: matrices of one shape and dtype, whose rows are contiguous."""
    room = _FEW if len(pairs) <= _FEW else _MANY
    return in_turn(*(_launch(pairs[start : start + room], room) for start in range(0, len(pairs), room)))


def _launch(pairs: Sequence[tuple[CupyArray, CupyArray]], room: int) -> Work:
    def step(matrix: Array) -> int:
        return matrix.strides[0] if len(matrix) > 1 else 0

    spans = ((each.data.ptr, each.shape[1] * each.itemsize, step(each)) for pair in pairs for each in pair)
    unit = math.gcd(_WIDEST_UNIT, *itertools.chain(*spans))
    rows: list[tuple[Any, ...]] = [
        (
            source,
            target,
            *(size // unit for size in (target.nbytes, target.nbytes // len(target), step(source), step(target))),
        )
        for target, source in pairs
    ]
    grid = (min(-(-max(row[2] for row in rows) // THREADS), _MOST_BLOCKS // len(rows)), len(rows))
    rows += [(None, None, 0, 1, 0, 0)] * (room - len(rows))
    macros: dict[str, Any] = {"PIECES(each)": " ".join(f"each({number})" for number in range(room))}
    source = assemble("pieces", Unit=f"Pack<unsigned char, {unit}>", **macros)
    return launch(source, "copy_pieces", grid, (THREADS,), *itertools.chain(*rows), len(pairs))


def takes(device: Device, target: Array, source: Array) -> bool:
    """Whether `copying` can have the two as matrices of one row."""
    is_here = isinstance(source, device.xp.ndarray) and source.device.id == device.index
    is_alike = is_here and (source.shape, source.dtype) == (target.shape, target.dtype) and 0 < source.nbytes < 2**31
    return is_alike and source.flags.c_contiguous and target.flags.c_contiguous


def complaint(device: Device) -> str | None:
    values = [np.arange(size, dtype=FLOAT32).reshape(1, -1) + size for size in (4, 5000, 64, 12, 400)]
    pairs = [(device.zeros(each.shape, FLOAT32), device.array(each)) for each in values]
    with device.active():
        copying(pairs)()
    is_right = all(np.array_equal(device.to_host(target), device.to_host(source)) for target, source in pairs)
    return None if is_right else "its copies differ from their sources"


class CudaJoin(Kernel[Concat | Stack]):
    """For `concat` and `stack`."""

    name = "cuda"

    @classmethod
    def serves(cls, site: Site[Concat | Stack]) -> bool:
        (output,) = site.outputs
        is_plain = all(layout is Layout.PLAIN for layout in site.layouts)
        return is_plain and output.dtype in TUNED_DTYPES and site.is_all(output.dtype) and output.nbytes < 2**31

    @classmethod
    def specimen(cls, site: Site[Concat | Stack]) -> Site[Concat | Stack]:
        return site.resized(*[(4,) * min(len(spec.shape), 3) + (1,) * (len(spec.shape) - 3) for spec in site.inputs])

    def __init__(self, site: Site[Concat | Stack]) -> None:
        super().__init__(site)
        shape = site.outputs[0].shape
        self._rows = math.prod(shape[: (site.op.dim if isinstance(site.op, Concat) else site.op.axis) % len(shape)])
        self._edges = [0, *itertools.accumulate(spec.size // self._rows for spec in site.inputs)]

    def _pairs(self, joined: Array, parts: Sequence[Array]) -> list[tuple[Array, Array]]:
        joined, spans = joined.reshape(self._rows, -1), itertools.starmap(slice, itertools.pairwise(self._edges))
        return [(joined[:, span], part.reshape(self._rows, -1)) for span, part in zip(spans, parts) if part is not None]

    def bind_forward(self, operands: Operands) -> Work:
        return copying(self._pairs(operands.outputs[0], operands.inputs))

    def bind_backward(self, operands: Operands) -> Work:
        return copying([(part, span) for span, part in self._pairs(operands.output_grads[0], operands.input_grads)])
