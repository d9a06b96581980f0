"""Elementwise operators, alone or in chains, and dropout."""

import functools
from typing import Any

import numpy as np

from oarlock_engine.backends.cuda.formulas import ChainSource, formula_of
from oarlock_engine.backends.cuda.launching import TUNED_DTYPES, assemble, lanes_for, launch_over
from oarlock_engine.backends.kernel import Kernel, Operands, Site, Work
from oarlock_engine.ir.arrays import Array, Layout, Spec
from oarlock_engine.ir.operator import Operator
from oarlock_engine.operators.math.chain import Chain, Link
from oarlock_engine.operators.nn.activations import DropoutOp

_SPECIMEN = (4, 24, 5, 7)
_chain_source = functools.lru_cache(1024)(ChainSource)


class CudaElementwise(Kernel[Operator]):
    name = "cuda"

    @classmethod
    def joins_chains(cls, op: Operator, result: Spec) -> bool:
        # A Cast rounds on purpose, and a chain would not.
        return formula_of(op) is not None and op.name != "Cast"

    @classmethod
    def serves(cls, site: Site[Operator]) -> bool:
        known = isinstance(site.op, Chain) or formula_of(site.op) is not None
        return known and all(spec.dtype in TUNED_DTYPES for spec in site.inputs + site.outputs)

    @classmethod
    def specimen(cls, site: Site[Operator]) -> Site[Operator]:
        return site.resized(*[_SPECIMEN] * len(site.inputs))

    def __init__(self, site: Site[Operator]) -> None:
        super().__init__(site)
        layout = Layout.CHANNELS_LAST if Layout.CHANNELS_LAST in site.layouts else Layout.PLAIN
        self.input_layouts, self.output_layouts = [layout] * len(site.inputs), [layout]
        links = site.op.links if isinstance(site.op, Chain) else (Link(site.op, tuple(range(len(site.inputs)))),)
        self._chain = _chain_source(links, site.needs_grad)
        self.reads = self._chain.reads

    def _bind(self, name: str, *given: Array) -> Work:
        arrays = [array for array in given if array is not None]
        lanes = lanes_for(arrays[0].size, arrays)
        types: dict[str, Any] = {f"Type{index}": spec.dtype for index, spec in enumerate(self.site.inputs)}
        source = assemble(text=self._chain.text, LANES=lanes, Result=self.site.outputs[0].dtype, **types)
        return launch_over(arrays[0].size // lanes, source, name, *arrays, np.int64(arrays[0].size // lanes))

    def bind_forward(self, operands: Operands) -> Work:
        return self._bind("forward", *operands.inputs, *operands.outputs)

    def bind_backward(self, operands: Operands) -> Work:
        return self._bind(
            "backward", *operands.inputs, *operands.outputs, *operands.output_grads, *operands.input_grads
        )


class CudaDropout(Kernel[DropoutOp]):
    name = "cuda"

    @classmethod
    def serves(cls, site: Site[DropoutOp]) -> bool:
        return site.inputs[0].dtype in TUNED_DTYPES and site.op.drops(site.is_train) and not site.op.axes

    @classmethod
    def specimen(cls, site: Site[DropoutOp]) -> Site[DropoutOp]:
        return site.resized(_SPECIMEN)

    def __init__(self, site: Site[DropoutOp]) -> None:
        super().__init__(site)
        self.input_layouts = [Layout.PLAIN]

    def _dropping(self, source: Array, target: Array, key: Array) -> Work:
        lanes = lanes_for(source.size, [source, target])
        packs = source.size // lanes
        code = assemble("draws", "dropout", T=source.dtype, LANES=lanes)
        return launch_over(packs, code, "drop", source, target, key, np.int64(packs), self.op.p)

    def bind_forward(self, operands: Operands) -> Work:
        return self._dropping(operands.inputs[0], operands.outputs[0], operands.call.key)

    def bind_backward(self, operands: Operands) -> Work:
        return self._dropping(operands.output_grads[0], operands.input_grads[0], operands.call.key)
