"""Activations, addition and dropout, straight into their outputs."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.special

from oarlock_engine.backends.cpu.compiling import compiled, over_rows, shares, together
from oarlock_engine.backends.cpu.generated import generated_loop
from oarlock_engine.backends.kernel import Kernel, Operands, Site, Work
from oarlock_engine.ir.arrays import FLOAT32, Array, Layout, channels_last
from oarlock_engine.ir.expression import PYTHON, Trace
from oarlock_engine.ir.keys import FIRST_MULTIPLIER, GOLDEN_GAMMA, SECOND_MULTIPLIER
from oarlock_engine.ir.operator import BackwardReads, Operator
from oarlock_engine.operators.math.tracing import traced_gradients, traced_value
from oarlock_engine.operators.nn.activations import ActivationOp, DropoutOp


def in_memory_order(array: Array, layout: Layout) -> Array:
    """A flat view."""
    return (channels_last(array) if layout is Layout.CHANNELS_LAST and array.ndim > 2 else array).reshape(-1)


_ACTIVATIONS: dict[str, Any] = {"relu": None, "tanh": np.tanh, "sigmoid": scipy.special.expit}
"""With the library's forward, where that is quicker than a loop."""


def _loop(trace: Trace, result: str, *inputs: str) -> Callable[..., Any]:
    lines = [*(f"{name} = {name}s[at]" for name in inputs), *trace.lines, f"target[at] = {result}"]
    body = "\n        ".join(["    for at in range(len(target)):", *lines])
    return generated_loop(", ".join([*(f"{name}s" for name in inputs), "target"]), body)


@functools.cache
def _activation(name: Any) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """`forward(data, output)`, and `backward(output, grad, target)`."""
    op, (forward, backward) = ActivationOp(act_type=name), (Trace(PYTHON, "np.float32({})".format) for _ in range(2))
    slope = traced_gradients(op, backward, "grad", ["x"], "y", [True])[0]
    return _ACTIVATIONS[name] or _loop(forward, traced_value(op, forward, ["x"]), "x"), _loop(
        backward, slope, "y", "grad"
    )


def relu_backward(output: Array, grad: Array, target: Array) -> None:
    _activation("relu")[1](output, grad, target)


class FlatKernel(Kernel[Operator]):
    """For an operator that treats every element alike, so that any layout will do if all its arrays share it."""

    name = "flat"

    @classmethod
    def serves(cls, site: Site[Operator]) -> bool:
        return site.is_all(FLOAT32)

    def __init__(self, site: Site[Operator]) -> None:
        super().__init__(site)
        self._layout = Layout.CHANNELS_LAST if Layout.CHANNELS_LAST in site.layouts else Layout.PLAIN
        self.input_layouts = [self._layout] * len(site.inputs)
        self.output_layouts = [self._layout]

    def _over(self, loop: Any, *arrays: Array) -> Work:
        return over_rows(loop, [in_memory_order(array, self._layout) for array in arrays])


class FlatActivation(FlatKernel):
    @classmethod
    def serves(cls, site: Site[Operator]) -> bool:
        return super().serves(site) and getattr(site.op, "act_type", site.op.name) in _ACTIVATIONS

    def __init__(self, site: Site[Operator]) -> None:
        super().__init__(site)
        self._forward, self._backward = _activation(getattr(site.op, "act_type", site.op.name))
        self.reads = BackwardReads(True, outputs=(0,))

    def bind_forward(self, operands: Operands) -> Work:
        return self._over(self._forward, operands.inputs[0], operands.outputs[0])

    def bind_backward(self, operands: Operands) -> Work:
        return self._over(self._backward, operands.outputs[0], operands.output_grads[0], operands.input_grads[0])


class FlatAdd(FlatKernel):
    def bind_forward(self, operands: Operands) -> Work:
        return self._over(np.add, *operands.inputs, operands.outputs[0])


@compiled
def _drop(source: Array, target: Array, first: int, key: Array, probability: float) -> None:
    """The mask of `keys.uniform`, for the elements from position `first` on."""
    scale, start = np.float32(1) / (np.float32(1) - probability), key[0]
    for index in range(len(source)):
        bits = np.uint64(first + index + 1) * np.uint64(GOLDEN_GAMMA) + start
        bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(FIRST_MULTIPLIER)
        bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(SECOND_MULTIPLIER)
        draw = np.float32(np.int32(bits >> np.uint64(40))) * np.float32(2.0**-24)
        target[index] = source[index] * (scale if draw >= probability else np.float32(0))


class HashedDropout(Kernel[DropoutOp]):
    name = "hashed"

    @classmethod
    def serves(cls, site: Site[DropoutOp]) -> bool:
        return site.is_all(FLOAT32) and (site.is_train or site.op.mode == "always") and not site.op.axes

    def __init__(self, site: Site[DropoutOp]) -> None:
        super().__init__(site)
        self.input_layouts = [Layout.PLAIN]

    def _dropping(self, source: Array, target: Array, key: Array) -> Work:
        source, target, probability = source.reshape(-1), target.reshape(-1), np.float32(self.op.p)
        parts = shares(len(source), len(source))
        return together([functools.partial(_drop, source[p], target[p], p.start, key, probability) for p in parts])

    def bind_forward(self, operands: Operands) -> Work:
        return self._dropping(operands.inputs[0], operands.outputs[0], operands.call.key)

    def bind_backward(self, operands: Operands) -> Work:
        return self._dropping(operands.output_grads[0], operands.input_grads[0], operands.call.key)
