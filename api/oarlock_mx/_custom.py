"""The `Custom` operator: the engine's side of the `CustomOp` and `CustomOpProp` protocol."""

import contextlib
import contextvars
import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Self

from oarlock_engine.ir.arrays import DType, Shape, Spec, as_dtype
from oarlock_engine.ir.attributes import attribute_text
from oarlock_engine.ir.operator import Arrays, BackwardReads, Call, Operator, PartialDTypes, PartialShapes, Shapes
from oarlock_engine.ir.registry import register
from oarlock_engine.runtime import stopwatch
from oarlock_engine.runtime.randomness import RandomStream, current_stream, drawing_from, generators_kept
from oarlock_mx import _tape
from oarlock_mx._placing import inside_operator
from oarlock_mx._shape_mode import Modes, of_current_kind
from oarlock_mx.base import MXNetError
from oarlock_mx.context import Context
from oarlock_mx.ndarray.ndarray import NDArray

PROPERTIES: dict[str, Any] = {}
"""Users' `CustomOpProp` subclasses, by `op_type`."""
INSTANCES_KEPT = 32
on_new_instance = contextvars.ContextVar[Callable[[str, Any], None] | None]("on_new_instance", default=None)
"""A job's checkpoints learn here of each `CustomOp`, and of what it was made for."""


class OperatorMistake(MXNetError):
    """Its message says what to fix in the user's operator, so it needs no word of the method that it came through."""


@register("Custom")
class Custom(Operator):
    """An operator written in Python, registered as `op_type`. Other keywords are its inputs and its arguments."""

    op_type: str
    arguments: tuple[tuple[str, str], ...] = dataclasses.field(default=(), repr=False)
    prop_class: Any = dataclasses.field(default=None, repr=False)
    modes: Modes = dataclasses.field(default=Modes(), repr=False)
    """Those that it was made under. Its code runs under them, in whichever thread or process."""

    inputs = ()
    runs_user_code = True

    @classmethod
    def parse(cls, attributes: Mapping[str, Any]) -> Self:
        arguments = {key: attribute_text(value) for key, value in attributes.items()}
        op_type = arguments.pop("op_type", None)
        if op_type is None:
            raise MXNetError("the attribute 'op_type' is required.")
        if op_type not in PROPERTIES:
            known = ", ".join(map(repr, PROPERTIES)) or "none"
            raise MXNetError(
                f"no operator is registered as {op_type!r}; import the module that defines it. Registered: {known}."
            )
        op = cls(op_type=op_type, arguments=tuple(arguments.items()), prop_class=PROPERTIES[op_type], modes=Modes.now())
        op.input_names()
        return op

    @property
    def title(self) -> str:
        return f"Custom({self.op_type})"

    def _new_prop(self) -> Any:
        with self._asking("__init__"):
            return self.prop_class(**dict(self.arguments))

    @functools.cached_property
    def _prop(self) -> Any:
        return self._new_prop()

    @functools.cached_property
    def _names(self) -> tuple[list[str], list[str], list[str]]:
        prop = self._prop
        with self._asking("list_arguments, list_outputs or list_auxiliary_states"):
            return list(prop.list_arguments()), list(prop.list_outputs()), list(prop.list_auxiliary_states())

    def input_names(self) -> Sequence[str]:
        return self._names[0] + self._names[2]

    def output_names(self) -> Sequence[str]:
        return self._names[1]

    def aux_names(self) -> Sequence[str]:
        return self._names[2]

    def expected_shapes(self, shapes: PartialShapes) -> PartialShapes:
        if shapes and shapes[0] is None:
            return shapes
        arguments, _, aux = self._infer_shapes(self._prop, shapes)
        return arguments + aux

    def output_shapes(self, shapes: Shapes) -> Shapes:
        outputs = self._infer_shapes(self._prop, shapes)[1]
        if None in outputs:
            raise MXNetError(f"infer_shape gave no shape for the output {self.output_names()[outputs.index(None)]!r}.")
        return outputs

    def expected_dtypes(self, dtypes: PartialDTypes) -> PartialDTypes:
        if dtypes and dtypes[0] is None:
            return dtypes
        arguments, _, aux = self._infer_dtypes(dtypes)
        return arguments + aux

    def output_dtypes(self, dtypes: Sequence[DType]) -> Sequence[DType]:
        if not dtypes:
            return super().output_dtypes(dtypes)
        return [dtypes[0] if dtype is None else dtype for dtype in self._infer_dtypes(dtypes)[1]]

    def differentiable_inputs(self) -> Sequence[bool]:
        has_backward = getattr(self._prop, "_has_backward", True)
        return [has_backward and wanted for wanted in super().differentiable_inputs()]

    def declared_reads(self) -> tuple[list[int], list[int], list[int]]:
        """The positions in `out_grad`, `in_data` and `out_data` that backward says it reads."""
        arguments, outputs = len(self._names[0]), len(self._names[1])
        numbers = list(range(2 * outputs + arguments))
        with self._asking("declare_backward_dependency"):
            declared = set(
                self._prop.declare_backward_dependency(numbers[:outputs], numbers[outputs:-outputs], numbers[-outputs:])
            )
        gradients, inputs, results = (
            [at for at, number in enumerate(group) if number in declared]
            for group in (numbers[:outputs], numbers[outputs:-outputs], numbers[-outputs:])
        )
        return gradients, inputs, results

    def backward_reads(self) -> BackwardReads:
        gradients, inputs, outputs = self.declared_reads()
        if getattr(self._prop, "_declares_every_read", False):
            return BackwardReads(bool(gradients), tuple(inputs), tuple(outputs))
        # Inputs and outputs are kept whether declared or not: operators also hold on to them from forward.
        return self._reading("inputs", "outputs")._replace(gradients=bool(gradients))

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        outputs = [call.device.zeros(*spec) for spec in call.outputs]
        with self._running(call) as context:
            in_data, aux = self._split(_wrapped(inputs, context))
            requests = ["write"] * len(outputs)
            self._instance(call, context).forward(call.is_train, requests, in_data, _wrapped(outputs, context), aux)
        return outputs

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        # The operator always writes, and the engine adds, so `grad_req="add"` is right even if `req` is not heeded.
        requests = self._split(["write" if needed else "null" for needed in call.needs_grad])[0]
        results = [call.device.zeros(*spec) for spec in self._split(call.inputs)[0]]
        with self._running(call) as context:
            in_data, aux = self._split(self._kept("in_data", inputs, call.inputs, context))
            out_grad = self._kept("out_grad", grads, call.outputs, context)
            # Copies, since backwards often turn their output into the gradient in place, and metrics read it later.
            copies = [None if output is None else output.copy() for output in outputs]
            out_data = self._kept("out_data", copies, call.outputs, context)
            self._instance(call, context).backward(
                requests, out_grad, in_data, out_data, _wrapped(results, context), aux
            )
        return results

    def new_instance(self, inputs: Sequence[Spec], context: Context) -> Any:
        # Some descriptions note sizes in infer_shape and pass them on, so a fresh one sees these shapes first.
        prop, specs = self._new_prop(), self._split(inputs)[0]
        self._infer_shapes(prop, [spec.shape for spec in inputs])
        instance = prop.create_operator(
            context, [list(spec.shape) for spec in specs], [spec.dtype.type for spec in specs]
        )
        if not hasattr(instance, "forward"):
            raise MXNetError(f"create_operator must return a CustomOp, not {instance!r}.")
        return instance

    def _kept(self, group: str, arrays: Arrays, specs: Sequence[Spec], context: Context) -> list[NDArray]:
        return [
            _Undeclared(self.op_type, f"{group}[{at}]", spec, context)
            if array is None
            else of_current_kind(NDArray(array, context))
            for at, (array, spec) in enumerate(zip(arrays, specs))
        ]

    def _split(self, inputs: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        count = len(self._names[0])
        return list(inputs[:count]), list(inputs[count:])

    def _instance(self, call: Call, context: Context) -> Any:
        key = tuple(call.inputs)
        instance = call.state.pop(key, None)
        if instance is None:
            instance = self.new_instance(call.inputs, context)
            if meet := on_new_instance.get():
                meet(repr((self.op_type, self.arguments, [(spec.shape, spec.dtype.name) for spec in key])), instance)
        call.state[key] = instance
        if len(call.state) > INSTANCES_KEPT:
            del call.state[next(iter(call.state))]
        return instance

    @contextlib.contextmanager
    def _running(self, call: Call) -> Iterator[Context]:
        watch = stopwatch.current.get()
        earlier = watch.switch("custom_operators") if watch else None
        token = inside_operator.set(True)
        try:
            context = Context(call.device.kind, call.device.index)
            with current_stream().operator_running(), context, _tape.modes(records=False), self.modes.applied():
                yield context
        finally:
            inside_operator.reset(token)
            if watch:
                watch.switch(earlier)

    def _infer_shapes(self, prop: Any, shapes: PartialShapes) -> list[list[Any]]:
        def shape_of(answer: Any) -> Shape | None:
            lengths = tuple(int(length) for length in answer)
            return lengths if lengths and all(length > 0 for length in lengths) else None

        with self._asking("infer_shape"):
            answer = prop.infer_shape([list(shape or ()) for shape in self._split(shapes)[0]])
            return [[shape_of(shape) for shape in group] for group in self._three_lists(answer, ())]

    def _infer_dtypes(self, dtypes: PartialDTypes) -> list[list[Any]]:
        with self._asking("infer_type"):
            answer = self._prop.infer_type([None if dtype is None else dtype.type for dtype in self._split(dtypes)[0]])
            groups = self._three_lists(answer, None)
            return [[None if dtype is None else as_dtype(dtype) for dtype in group] for group in groups]

    def _three_lists(self, answer: Any, unknown: Any) -> list[list[Any]]:
        if not isinstance(answer, tuple | list) or len(answer) not in (2, 3):
            raise ValueError("it must return two or three lists: for arguments, outputs and auxiliary states")
        groups = [list(group) for group in answer] + [[]] * (3 - len(answer))
        groups[2] = groups[2] or [unknown] * len(self.aux_names())
        for group, names, what in zip(groups, self._names, ("arguments", "outputs", "auxiliary states")):
            if len(group) != len(names):
                raise ValueError(f"it answered for {len(group)} {what}, but there are {len(names)}: {names}")
        return groups

    @contextlib.contextmanager
    def _asking(self, method: str) -> Iterator[None]:
        try:
            yield
        except OperatorMistake:
            raise
        except Exception as error:
            raise MXNetError(f"{self.prop_class.__name__}.{method} failed: {type(error).__name__}: {error}") from error


@contextlib.contextmanager
def seeded_apart(seed: int) -> Iterator[None]:
    """For a trial run of an operator: it draws the same numbers each time, and the program's own draws do not move."""
    with (
        generators_kept(),
        drawing_from(RandomStream(seed, seeds_user_code=True)) as stream,
        _tape.modes(records=False),
    ):
        stream.prepare_user_code()
        yield


def _wrapped(arrays: Arrays, context: Context) -> list[NDArray]:
    return [of_current_kind(NDArray(array, context)) for array in arrays]


class _Undeclared(NDArray):
    """An array that the operator said it would not read. It has a shape and a dtype, but no values."""

    def __init__(self, op_type: str, place: str, spec: Spec, context: Context) -> None:
        self._complaint = (
            f"Operator {op_type!r} read {place}, which it did not declare. "
            "Pass need_top_grad=True, and list out_grad in declare_backward_dependency if it has one."
        )
        self._spec = spec
        self._context = context

    def _refuse(self) -> Any:
        raise MXNetError(self._complaint)

    _data = _stored = property(_refuse)

    @property
    def shape(self) -> Shape:
        return self._spec.shape

    @property
    def dtype(self) -> type:
        return self._spec.dtype.type
