"""What the planner tells a kernel, and what it asks of one."""

import abc
import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, Generic, TypeAlias, TypeVar

from oarlock_engine.ir.arrays import Array, DType, Layout, MaybeArray, Shape, Spec
from oarlock_engine.ir.devices import Device
from oarlock_engine.ir.operator import Call, Operator
from oarlock_engine.ir.rules import output_shapes

Work: TypeAlias = Callable[[], object]
Tuning: TypeAlias = Mapping[str, Any]
"""A kernel's choices for a site, as JSON can hold them. What it does not name is left to the kernel."""
Op = TypeVar("Op", bound=Operator)


@dataclasses.dataclass(frozen=True)
class Site(Generic[Op]):
    """One node, with everything that is known of it at bind."""

    op: Op
    device: Device
    inputs: tuple[Spec, ...]
    outputs: tuple[Spec, ...]
    layouts: tuple[Layout, ...]
    """The layouts in which the inputs arrive."""
    is_train: bool
    needs_grad: tuple[bool, ...]
    deterministic: bool = False
    tuning: Tuning = dataclasses.field(default_factory=dict)
    rounds_products: bool = False
    """Its arrays are float32, but the factors of its products may be rounded to bfloat16."""

    def is_all(self, dtype: DType) -> bool:
        return all(spec.dtype == dtype for spec in self.inputs)

    def resized(self, *shapes: Shape, op: Op | None = None) -> "Site[Op]":
        """With these shapes for its first inputs. The others follow from them, or else stay as they are."""
        op = op or self.op
        given = [*shapes, *[None] * (len(self.inputs) - len(shapes))]
        found = zip(given, op.expected_shapes(given), self.inputs, strict=True)
        inputs = tuple(Spec(shape or implied or spec.shape, spec.dtype) for shape, implied, spec in found)
        results = zip(output_shapes(op, [spec.shape for spec in inputs]), self.outputs, strict=True)
        outputs = tuple(Spec(shape, spec.dtype) for shape, spec in results)
        return dataclasses.replace(self, op=op, inputs=inputs, outputs=outputs)


@dataclasses.dataclass
class Operands:
    """The preallocated arrays of one forward or backward. Those that it did not ask for are None."""

    call: Call
    inputs: Sequence[MaybeArray]
    outputs: Sequence[MaybeArray]
    saved: Sequence[Array]
    scratch: Sequence[Array]
    output_grads: Sequence[MaybeArray] = ()
    input_grads: Sequence[MaybeArray] = ()
    accumulate: Sequence[bool] = ()
    """For each input, whether its gradient is added to what the array holds."""
    second_grad: MaybeArray = None
    """For a kernel that `takes_second_grad`, another term of its first output's gradient."""


class KernelRefusedError(Exception):
    """A library will not run a node that the kernel was meant to serve. The next kernel takes it, with a warning."""


class Kernel(abc.ABC, Generic[Op]):
    """A way to compute one site. A gradient has the layout of the array that it belongs to.

    A kernel is shared by every shard that runs its plan, so all that changes between calls is in its operands.
    """

    name: ClassVar[str]
    uses_host: ClassVar[bool] = False
    """Its work waits for the device, so it cannot be part of a CUDA graph."""
    accumulates: bool = False
    """It honours `Operands.accumulate`. Otherwise the planner does the adding."""
    only_saves_a_copy: bool = False
    """The portable kernel is as quick, but for moving its results into place, which an imperative call does not."""
    rounds_inputs: ClassVar[bool] = False
    """It takes float32 inputs for a half-precision output, so they need no casts of their own."""
    takes_second_grad: bool = False
    """It adds `Operands.second_grad` as it reads, which saves the planner a pass over memory."""

    def __init__(self, site: Site[Op]) -> None:
        self.site = site
        self.op = site.op
        self.input_layouts: Sequence[Layout] = site.layouts
        self.output_layouts: Sequence[Layout] = [Layout.PLAIN] * len(site.outputs)
        self.reads = site.op.backward_reads()
        self.saved: Sequence[Spec] = ()
        """Arrays that forward fills for backward."""
        self.forward_scratch: Sequence[Spec] = ()
        self.backward_scratch: Sequence[Spec] = ()

    @classmethod
    def serves(cls, site: Site[Op]) -> bool:
        return True

    @classmethod
    def specimen(cls, site: Site[Op]) -> Site[Op]:
        """A small site on which a trial runs the same code. It must not depend on the batch's or the image's size."""
        return site

    @classmethod
    def tunings(cls, site: Site[Op]) -> Iterable[Tuning]:
        """The ways to run a site, fastest first. Finding that order may take timing them."""
        return [{}]

    @classmethod
    def joins_chains(cls, op: Operator, result: Spec) -> bool:
        """For the kernel of `Chain`: whether it can have this operator, giving this result, as a link."""
        return False

    def reference(self, call: Call) -> "Kernel[Any] | None":
        """For one whose library draws the random numbers: the portable kernel, given those of this call."""
        return None

    @abc.abstractmethod
    def bind_forward(self, operands: Operands) -> Work: ...

    def bind_backward(self, operands: Operands) -> Work:
        """Not needed for an operator that has no gradient, or that passes it on unchanged."""
        raise NotImplementedError


def in_turn(*works: Work) -> Work:
    def run() -> None:
        for work in works:
            work()

    return run
