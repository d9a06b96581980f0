"""Several metrics as one, and `create`, which makes a metric of whatever stands for one."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from oarlock_mx.metric._base import EvalMetric, Names, name_value_pairs, register, registry
from oarlock_mx.metric._custom import CustomMetric
from oarlock_mx.metric._tallied import is_built_in


def create(metric: Any, *args: Any, **kwargs: Any) -> EvalMetric:
    """A metric from a name, a config, a function, an instance or a list of those. Each gets the other arguments."""
    if isinstance(metric, list | tuple):
        return CompositeEvalMetric([create(member, *args, **kwargs) for member in metric])
    if isinstance(metric, type) and issubclass(metric, EvalMetric):
        raise TypeError(f"{metric.__name__} is a class; pass an instance, as in {metric.__name__}().")
    if callable(metric) and not isinstance(metric, EvalMetric):
        return CustomMetric(metric, *args, **kwargs)
    return registry.create(metric, *args, **kwargs)


class CompositeEvalMetric(EvalMetric):
    """Hands every batch to each of `metrics`, and lists their names and values."""

    def __init__(
        self,
        metrics: Iterable[Any] | None = None,
        name: str = "composite",
        output_names: Names = None,
        label_names: Names = None,
    ) -> None:
        # The base class resets, which must not wipe what the members have counted.
        self.metrics: list[EvalMetric] = []
        super().__init__(name, output_names, label_names, has_global_stats=True)
        self.metrics = [create(metric) for metric in metrics or ()]

    def add(self, metric: Any) -> None:
        self.metrics.append(create(metric))

    def get_metric(self, index: int) -> EvalMetric:
        if not -len(self.metrics) <= index < len(self.metrics):
            raise IndexError(f"There is no metric {index}: {self.name!r} has {len(self.metrics)}.")
        return self.metrics[index]

    def update(self, labels: Any, preds: Any) -> None:
        for metric in self.metrics:
            metric.update(labels, preds)

    def update_dict(self, labels: Mapping[str, Any], preds: Mapping[str, Any]) -> None:
        self._chosen_arrays(labels, preds)  # Refuses a name that is not there.
        labels, preds = _among(labels, self.label_names), _among(preds, self.output_names)
        for metric in self.metrics:
            metric.update_dict(labels, preds)

    def reset(self) -> None:
        for metric in self.metrics:
            metric.reset()

    def reset_local(self) -> None:
        for metric in self.metrics:
            metric.reset_local()

    def get(self) -> tuple[list[Any], list[Any]]:
        return _joined(metric.get() for metric in self.metrics)

    def get_global(self) -> tuple[list[Any], list[Any]]:
        return _joined(metric.get_global() for metric in self.metrics)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"metrics": [metric.get_config() for metric in self.metrics]}


def _among(arrays: Mapping[str, Any], names: Names) -> Mapping[str, Any]:
    return arrays if names is None else {name: array for name, array in arrays.items() if name in names}


def _joined(results: Iterable[tuple[Any, Any]]) -> tuple[list[Any], list[Any]]:
    pairs = [pair for result in results for pair in name_value_pairs(*result)]
    return [name for name, _ in pairs], [value for _, value in pairs]


register(CompositeEvalMetric, "composite")


def flattened(metric: EvalMetric) -> Iterator[EvalMetric]:
    if type(metric) is CompositeEvalMetric and metric.output_names is None and metric.label_names is None:
        for member in metric.metrics:
            yield from flattened(member)
    else:
        yield metric


def global_values_as_of_now(metric: EvalMetric) -> Callable[[], list[tuple[Any, Any]]]:
    """`get_global_name_value`. Built-in metrics wait for a GPU only if the result is called."""
    members = list(flattened(metric))
    twins = [member._as_it_stands() for member in members if is_built_in(member)]
    if len(twins) < len(members):
        values = metric.get_global_name_value()
        return lambda: values
    return lambda: [pair for twin in twins for pair in twin.get_global_name_value()]
