"""One forward and backward of a fresh instance, on arrays that note what is done to them."""

import dataclasses
import os
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from oarlock_engine.ir.arrays import Shape, Spec, is_float
from oarlock_jobs.custom_ops.checking import pretend_gpu
from oarlock_jobs.custom_ops.functions.protocol import FunctionOperator, FunctionProp
from oarlock_jobs.shipping.users_code import is_installed
from oarlock_mx._custom import Custom, seeded_apart
from oarlock_mx.base import MXNetError
from oarlock_mx.context import Context, cpu
from oarlock_mx.ndarray.indexing import is_whole
from oarlock_mx.ndarray.ndarray import NDArray


class WatchedArray(NDArray):
    def __init__(self, values: np.ndarray, context: Context) -> None:
        super().__init__(values, context)
        self.was_used = False
        self.assigned: list[np.ndarray] = []
        """Each array that was assigned to the whole of it, before any broadcasting or cast."""

    @property
    def _stored(self) -> np.ndarray:
        self.was_used = True
        return self.values

    @_stored.setter
    def _stored(self, values: np.ndarray) -> None:
        self.values = values

    @property
    def shape(self) -> Shape:
        return self.values.shape

    @property
    def dtype(self) -> type:
        return self.values.dtype.type

    @property
    def size(self) -> int:
        return self.values.size

    @property
    def ndim(self) -> int:
        return self.values.ndim

    def __setitem__(self, key: Any, value: Any) -> None:
        if is_whole(key if isinstance(key, tuple) else (key,)) and getattr(value, "ndim", 0) > 0:
            self.assigned.append(np.array(self._device.take(value._data if isinstance(value, NDArray) else value)))
        super().__setitem__(key, value)

    def __dlpack__(self, **options: Any) -> Any:
        if self.context.device_type == "gpu":
            pretend_gpu.refuse_export(options)
        return super().__dlpack__(**options)


@dataclasses.dataclass
class Subject:
    op: Custom
    inputs: list[np.ndarray]
    """The arguments, and then the auxiliary states."""
    outputs: Sequence[Spec]
    seed: int

    @property
    def names(self) -> Sequence[str]:
        return self.op.input_names()[: len(self.inputs) - len(self.op.aux_names())]

    @property
    def is_function(self) -> bool:
        return issubclass(self.op.prop_class, FunctionProp)

    def head_gradients(self, variant: int = 0) -> list[np.ndarray]:
        rng = np.random.default_rng([self.seed, 1 + variant])
        return [(rng.normal(size=shape) * is_float(dtype)).astype(dtype) for shape, dtype in self.outputs]


class OperatorRun:
    """Runs at once. If the operator raises, `error` has that, and `phase` says where it was."""

    def __init__(
        self,
        subject: Subject,
        *,
        backward: bool = True,
        is_train: bool = True,
        context: Context | None = None,
        marks_outputs: bool = False,
        adds_to: Sequence[np.ndarray] | None = None,
        heads: Sequence[np.ndarray] | None = None,
    ) -> None:
        self.subject, self._context = subject, context or cpu()
        self.phase, self.error = "create_operator", None
        self.outputs = self._watched(
            [np.full(spec.shape, mark(spec) if marks_outputs else 0, spec.dtype) for spec in subject.outputs]
        )
        self.gradients = self._watched(
            adds_to or [np.zeros_like(values) for values in subject.inputs[: len(subject.names)]]
        )
        self.offered: dict[str, list[WatchedArray]] = {}
        """What backward was given to read."""
        self.replaced: list[str] = []
        """The places, such as `out_data[0]`, where it put another array in the list."""
        self.overwritten: dict[str, str] = {}
        """The phase that changed each input."""
        self._inputs = [values.copy() for values in subject.inputs]
        try:
            with seeded_apart(subject.seed), self._context, np.errstate(all="ignore"):
                self._instance = subject.op.new_instance([Spec.of(values) for values in self._inputs], self._context)
                if isinstance(self._instance, FunctionOperator) and self._context.device_type == "gpu":
                    pretend_gpu.make_strict(self._instance)
                self._forward(is_train)
                if backward:
                    self._backward("add" if adds_to else "write", heads or subject.head_gradients())
        except Exception as error:
            self.error = error

    @property
    def output_values(self) -> list[np.ndarray]:
        return [array.values for array in self.outputs]

    @property
    def gradient_values(self) -> list[np.ndarray]:
        return [array.values for array in self.gradients]

    def complaint(self) -> str:
        assert self.error is not None
        return f"{self.phase} raised {described(self.error)}"

    def _forward(self, is_train: bool) -> None:
        self.phase, out_data = "forward", list(self.outputs)
        self._instance.forward(is_train, ["write"] * len(out_data), self._in_data(), out_data, self._aux())
        self._note_changes("out_data", out_data, self.outputs)

    def _backward(self, request: str, heads: Sequence[np.ndarray]) -> None:
        self.phase, in_grad = "backward", list(self.gradients)
        self.offered = {
            "out_grad": self._watched(heads),
            "in_data": self._in_data(),
            "out_data": self._watched(self.output_values),
        }
        self._instance.backward([request] * len(in_grad), *map(list, self.offered.values()), in_grad, self._aux())
        self._note_changes("in_grad", in_grad, self.gradients)

    def _in_data(self) -> list[WatchedArray]:
        return [WatchedArray(values, self._context) for values in self._inputs[: len(self.subject.names)]]

    def _aux(self) -> list[NDArray]:
        return [NDArray(values, self._context) for values in self._inputs[len(self.subject.names) :]]

    def _watched(self, arrays: Sequence[np.ndarray]) -> list[WatchedArray]:
        return [WatchedArray(values.copy(), self._context) for values in arrays]

    def _note_changes(self, group: str, now: Sequence[Any], given: Sequence[WatchedArray]) -> None:
        self.replaced += [f"{group}[{at}]" for at, pair in enumerate(zip(now, given)) if pair[0] is not pair[1]]
        for name, values, original in zip(self.subject.names, self._inputs, self.subject.inputs):
            if values.tobytes() != original.tobytes():
                self.overwritten.setdefault(name, self.phase)


def mark(spec: Spec) -> Any:
    """A starting value that shows through wherever an output is not written."""
    return np.nan if is_float(spec.dtype) else 113


def described(error: BaseException) -> str:
    """The error, and the last line of the user's that it came through."""
    cause = error
    while cause.__cause__ is not None and not _users_frames(cause):
        cause = cause.__cause__
    frames = _users_frames(cause)
    place = f" ({os.path.basename(frames[-1].filename)}, line {frames[-1].lineno})" if frames else ""
    kind = "MXNetError" if isinstance(error, MXNetError) else type(error).__name__
    return f"{kind}{place}: {str(error).rstrip('.')}."


def _users_frames(error: BaseException) -> list[traceback.FrameSummary]:
    return [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not is_installed(path := Path(frame.filename)) and not {"oarlock_mx", "oarlock_engine"} & {*path.parts}
    ]
