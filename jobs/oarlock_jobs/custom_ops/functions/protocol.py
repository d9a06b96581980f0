"""The `CustomOpProp` and `CustomOp` that stand for a decorated function."""

import contextlib
import functools
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from oarlock_engine.ir.arrays import DType, Shape, Spec, as_dtype
from oarlock_jobs.custom_ops.functions import probing
from oarlock_jobs.custom_ops.functions.definition import Definition
from oarlock_jobs.custom_ops.functions.literals import from_text
from oarlock_jobs.custom_ops.functions.results import WrongShape, gradients_of, outputs_of, shape_of
from oarlock_mx._custom import OperatorMistake
from oarlock_mx.context import Context
from oarlock_mx.ndarray.ndarray import NDArray
from oarlock_mx.operator import CustomOp, CustomOpProp


class FunctionProp(CustomOpProp):
    """Each operator has a subclass, which holds its `definition` and travels to workers as any Prop class does."""

    definition: ClassVar[Definition]
    _declares_every_read = True

    def __init__(self, /, **texts: str) -> None:
        super().__init__(need_top_grad=self.definition.backward_takes("grad"))
        self._texts = tuple(texts.items())
        self.attributes = _attributes(self.definition, self._texts)
        # Dtypes are inferred apart from shapes, but a probe needs both. Any shapes that the function accepts will do.
        self._known_shapes: list[Shape] | None = None

    @property
    def _has_backward(self) -> bool:
        return self.definition.backward is not None

    def list_arguments(self) -> Sequence[str]:
        return self.definition.inputs

    def list_outputs(self) -> Sequence[str]:
        return self.definition.outputs

    def infer_shape(self, in_shape: list[list[int]]) -> Sequence[Sequence[Any]]:
        inputs, outputs = self._declared("shapes", [tuple(shape) or None for shape in in_shape])
        # The caller says which input is wrong, and better than a failed probe would.
        agrees = all(tuple(given) in ((), shape) for given, shape in zip(in_shape, inputs))
        if agrees and None not in inputs and None in outputs:
            outputs = _filled(outputs, [spec.shape for spec in self._probe_without_dtypes(inputs)])
            self._known_shapes = self._known_shapes or inputs
        return [shape or () for shape in inputs], [shape or () for shape in outputs]

    def infer_type(self, in_type: list[Any]) -> Sequence[Sequence[Any]]:
        inputs, outputs = self._declared("dtypes", [dtype and np.dtype(dtype) for dtype in in_type])
        agrees = all(given is None or given == dtype for given, dtype in zip(in_type, inputs))
        # `None in` would compare dtypes, and NumPy takes None for float64.
        if agrees and all(dtype is not None for dtype in inputs) and any(dtype is None for dtype in outputs):
            outputs = _filled(outputs, self._probed_dtypes(inputs))
        return inputs, outputs

    def declare_backward_dependency(self, out_grad: list[int], in_data: list[int], out_data: list[int]) -> list[int]:
        takes = self.definition.backward_takes
        inputs = [number for number, name in zip(in_data, self.definition.inputs) if takes(name)]
        return [*(out_grad if takes("grad") else ()), *inputs, *(out_data if takes("output") else ())]

    def create_operator(self, ctx: Any, in_shapes: list[list[int]], in_dtypes: list[Any]) -> CustomOp:
        return FunctionOperator(self.definition, self.attributes, ctx)

    def _declared(self, kind: str, given: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        """The shapes or dtypes of the inputs and of the outputs, as far as they are given or declared."""
        definition, read = self.definition, _as_shape if kind == "shapes" else as_dtype
        known = {name: value for name, value in zip(definition.inputs, given) if value is not None}
        declared = definition.declared(kind, self.attributes | known) or {}
        known |= {name: read(value) for name, value in declared.items()}
        return [known.get(name) for name in definition.inputs], [known.get(name) for name in definition.outputs]

    def _probe(self, shapes: Sequence[Shape], dtypes: Sequence[DType]) -> Sequence[Spec]:
        return _remembered_probe(self.definition, self._texts, tuple(map(Spec, shapes, dtypes)))

    def _probe_without_dtypes(self, shapes: Sequence[Shape]) -> Sequence[Spec]:
        failures = []
        for dtypes in probing.dtype_guesses(self._declared("dtypes", [None] * len(shapes))[0]):
            try:
                outputs = self._probe(shapes, dtypes)
            except probing.ProbeFailed as failure:
                failures.append(failure)
                continue
            for name, spec in zip(self.definition.outputs, outputs):
                if 0 in spec.shape:
                    raise OperatorMistake(
                        f"{name!r} came out empty, as {spec.shape}, on made-up inputs. {_FIXED_SHAPES}"
                    )
            return outputs
        raise failures[0]

    def _probed_dtypes(self, dtypes: Sequence[DType]) -> list[DType]:
        if self._known_shapes:
            return [spec.dtype for spec in self._probe(self._known_shapes, dtypes)]
        for small in probing.small_shapes():
            with contextlib.suppress(OperatorMistake):
                inputs, outputs = self._declared("shapes", [small] * len(dtypes))
                if None not in outputs:
                    # Whoever declares every shape may have a forward that cannot be probed.
                    break
                return [spec.dtype for spec in self._probe(inputs, dtypes)]
        return [probing.working_dtype(dtypes)] * len(self.definition.outputs)


class FunctionOperator(CustomOp):
    def __init__(self, definition: Definition, attributes: Mapping[str, Any], context: Context) -> None:
        self.definition = definition
        self._attributes = attributes
        self._copies = definition.on_host and context.device_type == "gpu"
        self._is_train = False
        self.xp = np if definition.on_host else context._device.xp

    def expose(self, array: NDArray) -> Any:
        """What the functions get for one of the graph's arrays."""
        return array.asnumpy() if self._copies else array._data

    def forward(self, is_train: bool, req: list[str], in_data: list[Any], out_data: list[Any], aux: list[Any]) -> None:
        definition, self._is_train = self.definition, is_train
        returned = definition.forward(self._values(definition.forward.names, in_data))
        for name, request, target, result in zip(definition.outputs, req, out_data, outputs_of(definition, returned)):
            if shape_of(result) != target.shape:
                raise WrongShape(
                    f"forward gave shape {result.shape} for {name!r}, but {target.shape} was declared, or found on "
                    f"made-up inputs. {_FIXED_SHAPES}"
                )
            self.assign(target, request, result)

    def backward(
        self,
        req: list[str],
        out_grad: list[Any],
        in_data: list[Any],
        out_data: list[Any],
        in_grad: list[Any],
        aux: list[Any],
    ) -> None:
        backward = self.definition.backward
        if backward is None:
            return
        values = self._values(backward.names, in_data)
        for name, arrays in (("grad", out_grad), ("output", out_data)):
            if name in backward.names:
                values[name] = tuple(map(self.expose, arrays)) if len(arrays) > 1 else self.expose(arrays[0])
        gradients = gradients_of(self.definition, backward(values), [target.shape for target in in_grad])
        for request, target, gradient in zip(req, in_grad, gradients):
            if gradient is not None:
                self.assign(target, request, gradient)

    def _values(self, wanted: Sequence[str], in_data: Sequence[NDArray]) -> dict[str, Any]:
        inputs = {name: self.expose(array) for name, array in zip(self.definition.inputs, in_data) if name in wanted}
        return {**self._attributes, **inputs, "xp": self.xp, "is_train": self._is_train}


_FIXED_SHAPES = (
    "An output's shape must follow from the inputs' shapes, not from their values: correct shapes=, or pad it."
)


def _attributes(definition: Definition, texts: Sequence[tuple[str, str]]) -> dict[str, Any]:
    return definition.with_defaults({name: from_text(text) for name, text in texts})


@functools.lru_cache(1024)
def _remembered_probe(
    definition: Definition, texts: tuple[tuple[str, str], ...], inputs: tuple[Spec, ...]
) -> Sequence[Spec]:
    return probing.probe(definition, _attributes(definition, texts), inputs)


def _filled(declared: Sequence[Any], found: Sequence[Any]) -> list[Any]:
    return [other if value is None else value for value, other in zip(declared, found)]


def _as_shape(value: Any) -> Shape:
    lengths = value if isinstance(value, tuple | list) else (value,)
    if not all(isinstance(length, int | np.integer) and length > 0 for length in lengths):
        raise OperatorMistake(f"its shapes= gave {value!r}, but a shape is a tuple of positive integers.")
    return tuple(map(int, lengths)) or (1,)
