"""The casts of `mx.contrib.amp`, for an imperative call and for a graph.

They follow the operators' `precision`, as a model job's do. Here a program sees the half-precision arrays, and may
bring its own, so the casts are decided before inference, which would refuse the mixture.
"""

import dataclasses
import functools
from collections.abc import Callable, Collection, Mapping, Sequence

from oarlock_engine.compiler.precision import data_positions
from oarlock_engine.ir.arrays import FLOAT16, FLOAT32, DType
from oarlock_engine.ir.graph import Entry, Graph, Node, blaming
from oarlock_engine.ir.inference import infer_dtypes
from oarlock_engine.ir.operator import Operator, starts_gradients
from oarlock_engine.ir.registry import find_operator
from oarlock_engine.operators.nn.batch_norm import BatchNormOp
from oarlock_mx import _tape
from oarlock_mx.context import Context

UNTOUCHED = ("Cast", "amp_cast", "amp_multicast", "zeros_like", "ones_like", "all_finite", "multi_all_finite")
"""Their callers count on the dtype, and they lose nothing in it."""


@dataclasses.dataclass(frozen=True)
class Policy:
    half: DType
    narrowed: frozenset[str] | None = None
    """The operators that run in half precision, if not the usual ones."""
    widened: frozenset[str] = frozenset()
    widened_if: tuple[tuple[str, str, tuple[str, ...]], ...] = ()
    """An operator, one of its attributes, and the values with which it runs in float32."""
    only_mixtures: bool = False
    """Nothing is narrowed, and only inputs that differ in dtype are widened."""

    @functools.cached_property
    def for_mixtures(self) -> "Policy":
        return Policy(self.half, only_mixtures=True)

    def precision_of(self, op: Operator) -> str:
        if self.only_mixtures:
            return "follows"
        if op.name in self.widened or any(
            op.name == name and str(getattr(op, key)) in values for name, key, values in self.widened_if
        ):
            return "given"
        if (op.precision == "half") if self.narrowed is None else (op.name in self.narrowed):
            return "half"
        return "follows" if op.precision == "follows" or op.is_view else "given"

    def input_dtypes(self, op: Operator, dtypes: Sequence[DType], excluded: bool = False) -> Sequence[DType]:
        # An update rule writes to its states where they lie.
        if op.name in UNTOUCHED or (op.aux_names() and not isinstance(op, BatchNormOp)):
            return dtypes
        data = data_positions(op, dtypes, (FLOAT32, self.half))
        precision = "given" if excluded else self.precision_of(op)
        narrows = precision == "half" or (precision == "follows" and all(dtypes[at] == self.half for at in data))
        return [(self.half if narrows else FLOAT32) if at in data else dtype for at, dtype in enumerate(dtypes)]

    def applied_to(
        self, graph: Graph, given: Mapping[str, DType], scale: float = 1, excluded: Collection[str] = ()
    ) -> Graph:
        """A copy with `amp_cast` nodes. A variable whose dtype is neither `given` nor declared is float32."""
        dtypes: dict[Entry, DType] = {}
        copies: dict[Node, Node] = {}
        casts: dict[tuple[Entry, DType], Entry] = {}

        def read_as(entry: Entry, dtype: DType) -> Entry:
            copy = Entry(copies[entry.node], entry.output)
            if dtype == dtypes[entry]:
                return copy
            if (entry, dtype) not in casts:
                written = {"dtype": dtype.name}
                cast = find_operator("amp_cast").parse(written)
                casts[entry, dtype] = Entry(Node(f"{entry.name}_amp_cast_{dtype.name}", cast, (copy,), written))
            return casts[entry, dtype]

        for node in graph.nodes:
            if node.op is None:
                own = Entry(node)
                dtypes[own] = given[node.name] if node.name in given else infer_dtypes(Graph([own]), {}, FLOAT32)[own]
                copies[node] = Node(node.name, attributes=dict(node.attributes))
                continue
            inputs = [graph.canonical(entry) for entry in node.inputs]
            wanted = self.input_dtypes(node.op, [dtypes[entry] for entry in inputs], node.name in excluded)
            with blaming(node):
                dtypes.update((Entry(node, at), dtype) for at, dtype in enumerate(node.op.output_dtypes(wanted)))
            read = tuple(map(read_as, inputs, wanted))
            copies[node] = Node(node.name, scaled(node.op, scale), read, dict(node.attributes))
        return Graph(Entry(copies[entry.node], entry.output) for entry in graph.outputs)


started: Policy | None = None
"""By `amp.init`, for every thread."""
first_scale: Callable[[], float] | None = None
"""Gives the loss scale of the first trainer that has one."""


def policy_on(context: Context) -> Policy | None:
    """As under MXNet, float16 is for GPUs alone, so a data pipeline keeps its precision.

    It may still meet a net's float16 constants, as GluonCV's does a Faster R-CNN's anchors.
    """
    if started is not None and started.half == FLOAT16 and context.device_type != "gpu":
        return started.for_mixtures
    return started


def loss_scale() -> float:
    return first_scale() if first_scale and _tape.recording.get() else 1


def scaled(op: Operator, scale: float) -> Operator:
    """A loss such as SoftmaxOutput ignores the gradient that `scale_loss` gives it, so it takes the scale itself."""
    if scale != 1 and starts_gradients(op) and hasattr(op, "grad_scale"):
        return dataclasses.replace(op, grad_scale=op.grad_scale * scale)
    return op
