"""Metrics made from a user's function."""

from collections.abc import Callable
from typing import Any

from oarlock_mx.metric._base import EvalMetric, Names, host_copies, paired, register


@register
class CustomMetric(EvalMetric):
    """The mean of `feval(label, pred)`, which gets NumPy arrays and returns a value or a pair (sum, count).

    With `allow_extra_outputs`, outputs that have no label are passed over.
    """

    def __init__(
        self,
        feval: Callable[..., Any],
        name: str | None = None,
        allow_extra_outputs: bool = False,
        output_names: Names = None,
        label_names: Names = None,
    ) -> None:
        if not callable(feval):
            raise TypeError(f"feval must be a function of a label and an output, not {feval!r}.")
        if name is None:
            name = getattr(feval, "__name__", type(feval).__name__)
            name = f"custom({name})" if "<" in str(name) else name
        self._feval = feval
        self._allow_extra_outputs = allow_extra_outputs
        super().__init__(name, output_names, label_names, has_global_stats=True)

    def update(self, labels: Any, preds: Any) -> None:
        labels, preds = host_copies(labels), host_copies(preds)
        for label, pred in zip(labels, preds) if self._allow_extra_outputs else paired(self, labels, preds):
            result = self._feval(label, pred)
            if result is None:
                raise TypeError(f"The function of metric {self.name!r} returned None, not a value or (sum, count).")
            total, count = result if isinstance(result, tuple) else (result, 1)
            # A NumPy scalar would give the running total its own dtype, and float16 soon stops counting.
            self._add_to_totals(*(part.item() if getattr(part, "ndim", 1) == 0 else part for part in (total, count)))

    def get_config(self) -> dict[str, Any]:
        raise NotImplementedError(f"Metric {self.name!r} holds a function, which a config cannot describe.")


def np(numpy_feval: Callable[..., Any], name: str | None = None, allow_extra_outputs: bool = False) -> CustomMetric:
    """The `CustomMetric` of a function."""
    return CustomMetric(numpy_feval, name, allow_extra_outputs)
