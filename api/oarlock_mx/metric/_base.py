"""What every metric has: running totals, a choice of outputs and labels by name, and a place in the registry."""

import math
from collections.abc import Mapping, Sequence, Sized
from typing import Any

import numpy as np

from oarlock_engine.ir.arrays import Array
from oarlock_mx._registry import Registry
from oarlock_mx.ndarray.ndarray import NDArray

Names = Sequence[str] | None
_ZERO = np.float64(0)
"""Since NumPy 2, a Python float plus a float32 is a float32, in which a long epoch's total would stop growing."""


class EvalMetric:
    """A running score. A subclass's `update` adds to `sum_metric` and `num_inst`, and `get` divides them.

    `reset_local` starts a new stretch for `get`, as a progress log does. A metric made with `has_global_stats=True`
    also adds to `global_sum_metric` and `global_num_inst`, which last until `reset` and give `get_global`. Any other
    keyword is only kept for `get_config`.
    """

    # Subclasses override `reset` without calling it here, and keep anything in these, such as a list for each task.
    sum_metric: Any = _ZERO
    num_inst: Any = 0
    global_sum_metric: Any = _ZERO
    global_num_inst: Any = 0

    def __init__(self, name: Any, output_names: Names = None, label_names: Names = None, **kwargs: Any) -> None:
        for option, names in (("output_names", output_names), ("label_names", label_names)):
            if isinstance(names, str):
                raise TypeError(f"{option} must be a list of names, such as [{names!r}].")
        self.name: Any = str(name)
        self.output_names = output_names
        self.label_names = label_names
        self._has_global_stats = kwargs.pop("has_global_stats", False)
        self._kwargs = kwargs
        self.reset()

    def update(self, labels: Any, preds: Any) -> None:
        """Count a batch, given as a list of labels and a list of outputs."""
        raise NotImplementedError(f"{type(self).__name__} must define update(labels, preds).")

    def update_dict(self, label: Mapping[str, Any], pred: Mapping[str, Any]) -> None:
        """Count the arrays that `label_names` and `output_names` choose, or all where those are None."""
        labels, preds = self._chosen_arrays(label, pred)
        self.update(labels, preds)

    def reset(self) -> None:
        self.sum_metric, self.num_inst = _ZERO, 0
        self.global_sum_metric, self.global_num_inst = _ZERO, 0

    def reset_local(self) -> None:
        if isinstance(self.num_inst, Sized) and not self._has_global_stats:
            # A count for each task: only the subclass's own reset knows how to build that.
            self.reset()
        else:
            self.sum_metric, self.num_inst = _ZERO, 0

    def get(self) -> tuple[Any, Any]:
        """The name and the value, or a list of each. The value is NaN until something has been counted."""
        return self.name, self._value_of_totals(self.sum_metric, self.num_inst)

    def get_global(self) -> tuple[Any, Any]:
        # A subclass of a built-in metric may well add to the local totals alone.
        if not self._has_global_stats or self.global_num_inst == 0:
            return self.get()
        return self.name, self._value_of_totals(self.global_sum_metric, self.global_num_inst)

    def get_name_value(self) -> list[tuple[Any, Any]]:
        return name_value_pairs(*self.get())

    def get_global_name_value(self) -> list[tuple[Any, Any]]:
        return name_value_pairs(*self.get_global()) if self._has_global_stats else self.get_name_value()

    def get_config(self) -> dict[str, Any]:
        """Keywords from which `create` builds such a metric."""
        names = {"name": self.name, "output_names": self.output_names, "label_names": self.label_names}
        return {**self._kwargs, "metric": type(self).__name__, **names}

    def __str__(self) -> str:
        return f"EvalMetric: {dict(self.get_name_value())}"

    def _value_of_totals(self, total: Any, count: Any) -> Any:
        value = math.nan if count == 0 else total / count
        return float(value) if isinstance(value, np.float64) else value

    def _add_to_totals(self, total: Any, count: Any) -> None:
        self.sum_metric += total
        self.num_inst += count
        self.global_sum_metric += total
        self.global_num_inst += count

    def _chosen_arrays(self, labels: Mapping[str, Any], outputs: Mapping[str, Any]) -> tuple[list[Any], list[Any]]:
        """The labels and the outputs that this metric is to be given, in its order."""

        def pick(role: str, arrays: Mapping[str, Any], names: Names) -> list[Any]:
            if missing := [name for name in names or () if name not in arrays]:
                raise ValueError(f"Metric {self.name!r} wants the {role} {missing[0]!r}, but there are {list(arrays)}.")
            return [arrays[name] for name in (arrays if names is None else names)]

        return pick("label", labels, self.label_names), pick("output", outputs, self.output_names)


registry = Registry("metric", EvalMetric)


def alias(*names: str) -> Any:
    """A class decorator that lets `create` find a metric by these names."""
    return lambda klass: registry.register_as(klass, *names)


def register(klass: Any, name: str | None = None) -> Any:
    """A class decorator that lets `create` find a subclass by its name, and by `name`."""
    return registry.register(klass, *([name] if name else []))


def check_label_shapes(labels: Any, preds: Any, wrap: bool = False, shape: bool = False) -> tuple[Any, Any]:
    """Return both if their lengths agree, or with `shape` their shapes. `wrap` puts a lone array in a list."""
    measure, of_labels, of_preds = (
        ("shape", labels.shape, preds.shape) if shape else ("length", len(labels), len(preds))
    )
    if of_labels != of_preds:
        raise ValueError(f"The labels have {measure} {of_labels}, but the predictions have {measure} {of_preds}.")
    return (_listed(labels), _listed(preds)) if wrap else (labels, preds)


def name_value_pairs(names: Any, values: Any) -> list[tuple[Any, Any]]:
    """What `get` returned, be it one name and value or a sequence of each, as a list of pairs."""
    if not isinstance(names, list | tuple):
        return [(names, values[0] if isinstance(values, list) and values else values)]
    return list(zip(names, values if np.iterable(values) else [values]))


def host_copies(arrays: Any) -> list[np.ndarray]:
    """One array, several or None, as a list of NumPy arrays."""
    return [] if arrays is None else [np.atleast_1d(np.asarray(array)) for array in _listed(arrays)]


def as_stored(arrays: Any) -> list[Array]:
    """The same, but an array that is on a GPU stays there."""
    listed = () if arrays is None else _listed(arrays)
    return [array._stored if is_on_gpu(array) else np.atleast_1d(np.asarray(array)) for array in listed]


def is_on_gpu(array: object) -> bool:
    return isinstance(array, NDArray) and array._device.kind == "gpu"


def paired(metric: EvalMetric, labels: Sequence[Array], preds: Sequence[Array]) -> list[tuple[Any, Any]]:
    if len(labels) != len(preds):
        raise ValueError(
            f"Metric {metric.name!r} needs a label for each output, but got {len(labels)} label(s) and {len(preds)} "
            f"output(s). Choose among them with output_names and label_names."
        )
    return list(zip(labels, preds))


def _listed(arrays: Any) -> Any:
    return [arrays] if isinstance(arrays, NDArray | np.ndarray) else arrays
