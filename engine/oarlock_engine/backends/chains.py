"""What every device's kernel for elementwise operators starts from: which it can trace, and how the arrays lie."""

from typing import NamedTuple, Self

from oarlock_engine.backends.kernel import Site
from oarlock_engine.ir.arrays import Layout, Shape
from oarlock_engine.ir.operator import Operator
from oarlock_engine.operators.math.chain import Chain, Link

FORMULAS = (
    *("relu", "sigmoid", "tanh", "softrelu", "softsign", "leaky", "elu", "selu", "gelu", "hard_sigmoid"),
    *("exp", "expm1", "log", "log1p", "sqrt", "rsqrt", "square", "reciprocal", "negative", "abs", "clip", "erf"),
    *(f"{form}_{name}" for form in ("elemwise", "broadcast") for name in ("add", "sub", "mul", "div")),
    *(f"_{name}_scalar" for name in ("plus", "minus", "rminus", "mul", "div", "rdiv", "power", "maximum", "minimum")),
    "smooth_l1",
)
"""The operators and kinds of activation that use only what a `Trace` has."""


def formula_of(op: Operator) -> str | None:
    name = getattr(op, "act_type", op.name)
    return name if name in FORMULAS else None


def links_of(site: Site[Operator]) -> tuple[Link, ...]:
    """A lone operator is a chain of one."""
    return site.op.links if isinstance(site.op, Chain) else (Link(site.op, tuple(range(len(site.inputs)))),)


class Stored(NamedTuple):
    """The layout that all of a chain's arrays share, and their shapes in the order of memory, with one rank."""

    layout: Layout
    output: Shape
    inputs: tuple[Shape, ...]

    @classmethod
    def of(cls, site: Site[Operator]) -> Self:
        (output,), rank = site.outputs, len(site.outputs[0].shape)
        full = [layout for spec, layout in zip(site.inputs, site.layouts) if spec.shape == output.shape]
        # An input with fewer axes has no channels-last order of its own, unless it has only one to speak of.
        can_turn = all(len(spec.shape) == rank or spec.size == max(spec.shape, default=1) for spec in site.inputs)
        layout = Layout.CHANNELS_LAST if Layout.CHANNELS_LAST in full and can_turn else Layout.PLAIN
        whole, *shapes = (_as_stored(spec.shape, rank, layout) for spec in (output, *site.inputs))
        return cls(layout, whole, tuple(shapes))


def _as_stored(shape: Shape, rank: int, layout: Layout) -> Shape:
    shape = (1,) * (rank - len(shape)) + shape
    return (shape[0], *shape[2:], shape[1]) if layout is Layout.CHANNELS_LAST and rank > 2 else shape
