"""What an operator is: typed attributes, shape and dtype rules, and a portable forward and backward."""

import dataclasses
import difflib
import functools
import typing
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol, Self, TypeAlias

from oarlock_engine.ir.arrays import FLOAT32, Array, DType, MaybeArray, Shape, Spec
from oarlock_engine.ir.attributes import parse_attribute
from oarlock_engine.ir.devices import Device
from oarlock_engine.support.errors import EngineError

Arrays: TypeAlias = Sequence[MaybeArray]
Shapes: TypeAlias = Sequence[Shape]
PartialShapes: TypeAlias = Sequence[Shape | None]
PartialDTypes: TypeAlias = Sequence[DType | None]


class Loops(Protocol):
    def run_loop(self, name: str, inputs: Arrays, outputs: Arrays, *settings: Any) -> None:
        """One of the device's loops for choices that depend on earlier ones, and so cannot be array code."""


@dataclasses.dataclass
class Call:
    """What a forward or backward is told besides its arrays."""

    device: Device
    loops: Loops
    inputs: Sequence[Spec]
    outputs: Sequence[Spec]
    is_train: bool = False
    needs_grad: Sequence[bool] = ()
    """For each input, whether backward's answer is used."""
    key: MaybeArray = None
    """For an operator that `is_random`, this call's key for `oarlock_engine.ir.keys`."""
    state: dict[Any, Any] = dataclasses.field(default_factory=dict)
    """Kept from call to call, for one node of one shard."""
    deterministic: bool = False

    @property
    def xp(self) -> Any:
        return self.device.xp


class BackwardReads(NamedTuple):
    """The arrays that a backward reads. Only these are kept for it; it gets None for the others."""

    gradients: bool
    inputs: tuple[int, ...] = ()
    outputs: tuple[int, ...] = ()


class Reach(NamedTuple):
    """What a backward that starts outside finds in an operator."""

    outputs: Sequence[bool]
    """For each output, whether its gradient is used. That of a loss is not."""
    has_source: bool
    """Something inside makes a gradient from nothing."""


class IndexRange(NamedTuple):
    """The values that an input of class labels or indices may hold."""

    size: int
    ignored: float | None = None


class Operator:
    """One operator with its attributes set. A subclass's dataclass fields are its attributes, in MXNet's order.

    Rules raise `EngineError` saying what is wrong; their callers add which node it was. Kernels may return any shape of
    the right size and any dtype, and get half-precision arrays as float32. They never write to their arguments, apart
    from auxiliary states in forward.
    """

    __dataclass_fields__: ClassVar[dict[str, dataclasses.Field[Any]]]

    name: ClassVar[str]
    """The name in symbol files."""
    inputs: ClassVar[tuple[str, ...]] = ("data",)
    """Every input that it can have. Override `input_names` if attributes decide which it has."""
    outputs: ClassVar[tuple[str, ...]] = ("output",)
    aux: ClassVar[tuple[str, ...]] = ()
    """Inputs, at the end of `inputs`, that are auxiliary states: forward updates them in place."""
    variadic: ClassVar[bool] = False
    """It takes `num_args` inputs, an attribute that the API fills in."""
    hints: ClassVar[tuple[str, ...]] = ()
    """Attributes that are accepted and change no result."""
    initializers: ClassVar[Mapping[str, str]] = {}
    """The `__init__` attribute of variables that are made for missing inputs."""

    reads: ClassVar[tuple[str, ...]] = ("grad", "inputs", "outputs")
    """What backward reads: "grad", "inputs", "outputs", or single inputs and outputs by name. A loss omits "grad"."""
    no_gradient: ClassVar[tuple[str, ...]] = ()
    """Inputs that get no gradient. An operator with no `backward` gives none at all."""
    any_dtype: ClassVar[tuple[str, ...]] = ()
    """Inputs, such as labels and indices, whose dtype need not be that of the others."""

    same_shape: ClassVar[bool] = False
    """All inputs and outputs share one shape, so inference also runs backwards through it."""
    is_view: ClassVar[bool] = False
    """Its output is its first input's memory, reshaped."""
    passes_gradient: ClassVar[bool] = False
    """Every input's gradient is the output's, so its backward needs no work."""
    keeps_layout: ClassVar[bool] = False
    """Axis 1 still means channels in its output, so channels-last data should stay so. Implied by `same_shape`."""
    precision: ClassVar[str] = "given"
    """Under mixed precision it runs in "half", or "follows" its data into half as a view does, or as it is "given"."""
    is_bilinear: ClassVar[bool] = False
    """It is linear in each of its first two inputs, and adds the others. Its gradients then have gradients."""
    has_smooth_formula: ClassVar[bool] = False
    """So have those of one whose backward is plain arithmetic on its inputs and outputs, which can be recorded."""
    is_random: ClassVar[bool] = False
    scatters: ClassVar[bool] = False
    """Its backward uses `add.at`."""
    has_steps: ClassVar[bool] = False
    """Its portable form loops in Python over a sequence, so it is slow even on small arrays."""
    has_dynamic_shape: ClassVar[bool] = False
    """Its inputs' values decide a length of its output. It has no kernel: the API cuts a graph there."""
    makes_sparse: ClassVar[Any] = False
    """Even on dense inputs, its output or a gradient may be sparse. Only the API acts on this."""
    runs_user_code: ClassVar[bool] = False
    """It gets contiguous arrays in their own dtype, and its backward may give a gradient even when it receives none."""

    has_legacy_shapes = False
    """Set by `legacy_shapes.parse`. Its scalars have shape (1,), and in a graph a 0 that it is asked for is unknown."""
    has_numpy_shapes = False
    """It was made under `np_shape`, so to ask it for an empty array is no mistake."""

    @classmethod
    def parse(cls, attributes: Mapping[str, Any]) -> Self:
        """The operator with these attributes, given as Python values or as text."""
        annotations = _attribute_types(cls)  # type: ignore[arg-type]
        values = {}
        for name, value in attributes.items():
            if name in annotations:
                if _means_default(annotations[name], value):
                    continue
                values[name] = parse_attribute(name, annotations[name], value)
            elif name not in cls.hints and not annotations:
                # MXNet never reads the keywords of an operator that has no attributes, and toolkits pass some.
                warnings.warn(f"{cls.name} has no attributes, so {name}={value} is ignored.", stacklevel=2)
            elif name not in cls.hints:
                raise EngineError(f"it has no attribute {name!r}. {_suggestion(name, list(annotations))}")
        for field in dataclasses.fields(cls):
            if field.default is dataclasses.MISSING and field.name not in values:
                raise EngineError(f"the attribute {field.name!r} is required.")
        return cls(**values)

    @property
    def title(self) -> str:
        """What error messages call it."""
        return self.name

    @property
    def meets(self) -> bool:
        """In training, its forward and backward may wait for the batch's other parts at the `current_meeting`."""
        graphs = self.subgraphs()
        return bool(graphs) and any(node.op.meets for graph in graphs for node in graph.nodes if node.op)

    def input_names(self) -> Sequence[str]:
        if self.variadic:
            return [f"arg{index}" for index in range(getattr(self, "num_args"))]  # noqa: B009
        return self.inputs

    def monitored_input_names(self) -> Sequence[str]:
        """What monitors call its inputs. MXNet numbers those of a few operators."""
        return self.input_names()

    def aux_names(self) -> Sequence[str]:
        return self.aux

    def output_names(self) -> Sequence[str]:
        return self.outputs

    def visible_outputs(self) -> int:
        """How many outputs users see. The rest carry values from forward to backward."""
        return len(self.output_names())

    def expected_shapes(self, shapes: PartialShapes) -> PartialShapes:
        """The input shapes that follow from those that are known: a weight's from the data's."""
        return shapes

    def output_shapes(self, shapes: Shapes) -> Shapes:
        """Each output's shape, given every input's."""
        if any(shape != shapes[0] for shape in shapes):
            raise EngineError(f"its inputs must have one shape, but they have {', '.join(map(str, shapes))}.")
        return [shapes[0]] * len(self.output_names())

    def input_shapes(self, shapes: PartialShapes, outputs: PartialShapes) -> PartialShapes:
        """What follows of incomplete inputs from the outputs, where trying lengths in the other rules cannot tell."""
        return shapes

    def partial_outputs(self, shapes: Shapes) -> Shapes:
        """What follows of the outputs from incomplete inputs, where trying lengths in the other rules cannot tell."""
        return ()

    def lifted(self, shape: Shape) -> Shape:
        """What a shape that may be a scalar's is for this operator. Callers of `output_shapes` apply it."""
        return shape or ((1,) if self.has_legacy_shapes else ())

    def expected_dtypes(self, dtypes: PartialDTypes) -> PartialDTypes:
        """The input dtypes that follow from those that are known."""
        free = [name in self.any_dtype for name in self.input_names()]
        shared = next((dtype for dtype, own in zip(dtypes, free) if dtype is not None and not own), None)
        return [dtype if own else shared for dtype, own in zip(dtypes, free)]

    def output_dtypes(self, dtypes: Sequence[DType]) -> Sequence[DType]:
        bound = (dtype for dtype, name in zip(dtypes, self.input_names()) if name not in self.any_dtype)
        return [next(bound, dtypes[0] if dtypes else FLOAT32)] * len(self.output_names())

    def largest_index(self, shapes: Shapes) -> int:
        """If its outputs are indices, the largest that they can hold. They get a wider dtype if they need one."""
        return 0

    def index_ranges(self, shapes: Shapes) -> Mapping[int, IndexRange]:
        """The inputs, by position, for which a value out of range is a mistake in the data."""
        return {}

    def trial_inputs(self, shapes: Shapes, rng: Any) -> Mapping[int, Array]:
        """Host arrays for the inputs, by position, on which small random numbers would not test a tuned kernel."""
        return {}

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        raise NotImplementedError

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        """Each input's gradient. None, or an answer that stops short, means zero."""
        raise NotImplementedError

    def unused_inputs(self) -> Sequence[str]:
        """Inputs that these attributes make it ignore. Training leaves them as they are."""
        return ()

    def differentiable_inputs(self) -> Sequence[bool]:
        has_backward = type(self).backward is not Operator.backward
        excluded = {*self.no_gradient, *self.aux_names(), *self.unused_inputs()}
        return [has_backward and name not in excluded for name in self.input_names()]

    def backward_reads(self) -> BackwardReads:
        return self._reading(*self.reads)

    def reach(self, specs: Sequence[Spec], needs_grad: Sequence[bool]) -> Reach:
        reads_gradients = self.backward_reads().gradients
        # A loss makes its gradient from nothing, even behind BlockGrad, and any custom operator may be one.
        return Reach([reads_gradients] * self.visible_outputs(), self.runs_user_code or not reads_gradients)

    def subgraphs(self) -> Sequence[Any]:
        """The `Graph`s that a control-flow operator runs."""
        return ()

    def partial_shapes(self, shapes: PartialShapes) -> tuple[list[Shape | None], list[Shape | None]]:
        """For one that has `subgraphs`: its inputs' and outputs' shapes, as far as they follow from incomplete ones."""
        raise NotImplementedError

    def _reading(self, *reads: str) -> BackwardReads:
        def chosen(names: Sequence[str], everything: str) -> tuple[int, ...]:
            return tuple(index for index, name in enumerate(names) if everything in reads or name in reads)

        return BackwardReads(
            "grad" in reads, chosen(self.input_names(), "inputs"), chosen(self.output_names(), "outputs")
        )


def starts_gradients(op: Operator) -> bool:
    """A loss makes its gradient from nothing, and any custom operator may be one."""
    return any(op.differentiable_inputs()) and (op.runs_user_code or not op.backward_reads().gradients)


@functools.cache
def _attribute_types(operator: type[Operator]) -> dict[str, Any]:
    hints = typing.get_type_hints(operator)
    return {field.name: hints[field.name] for field in dataclasses.fields(operator)}


def _means_default(annotation: Any, value: Any) -> bool:
    is_none = value is None or (isinstance(value, str) and value == "None")
    return is_none and type(None) not in typing.get_args(annotation)


def _suggestion(name: str, known: list[str]) -> str:
    if close := difflib.get_close_matches(name, known, n=1):
        return f"Did you mean {close[0]!r}?"
    return f"It has {', '.join(known)}." if known else "It takes none."
