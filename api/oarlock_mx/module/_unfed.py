"""Inputs that get no values. They are fed zeros, which will do for predicting but never for training or scoring."""

from collections.abc import Collection, Iterable
from typing import Any

from oarlock_engine.compiler.blanks import computable, reach_user_code
from oarlock_engine.ir.graph import Graph
from oarlock_engine.ir.uses import uses_of_variables
from oarlock_mx import metric as metrics
from oarlock_mx.base import MXNetError
from oarlock_mx.metric._composite import flattened

_WEIGHT_ROLES = ("weight", "bias", "gamma", "beta", "parameters")


def evident_weights(graph: Graph) -> set[str]:
    """The variables that an operator takes as its weights, are named as such, or have an initializer."""
    uses = uses_of_variables(graph)
    taken = {name for name, node, at in uses if node.op and node.op.input_names()[at].endswith(_WEIGHT_ROLES)}
    return taken | {
        name for name, node in graph.variables.items() if name.endswith(_WEIGHT_ROLES) or "__init__" in node.attributes
    }


def taken_as_labels(graph: Graph) -> set[str]:
    uses = uses_of_variables(graph)
    taken = {name for name, node, at in uses if node.op and node.op.input_names()[at] == "label"}
    return taken - evident_weights(graph)


def unnamed_labels(graph: Graph) -> set[str]:
    """The variables that are labels even if `label_names` lacks them, so that predicting needs no values for them.

    A name is not enough. A weight that no operator calls one has to declare its shape, and a label follows the batch.
    """
    taken, weights = taken_as_labels(graph), evident_weights(graph)
    return {
        name
        for name, node in graph.variables.items()
        if name.endswith("_label") and name not in weights and (name in taken or not _declares_shape(node.attributes))
    }


def _declares_shape(attributes: Any) -> bool:
    lengths = [length.strip() for length in attributes.get("__shape__", "0").strip("()[]").split(",")]
    return not {"0", "-1"} & set(lengths)


def refuse_training(absent: Collection[str], fed: Iterable[str]) -> None:
    if absent:
        raise _error("Training", absent, fed)


def refuse_scoring(graph: Graph, metric: Any, absent: Collection[str], fed: Iterable[str]) -> None:
    """A built-in head ignores its label going forwards, so its output can be scored without."""
    if not absent:
        return
    known = computable(graph, graph.variables.keys() - set(absent))
    sound = {entry.name for entry in known.outputs if not reach_user_code(Graph([entry]))}
    for member in flattened(metric) if isinstance(metric, metrics.EvalMetric) else [metric]:
        for name in getattr(member, "output_names", None) or graph.output_names:
            if name in graph.output_names and name not in sound:
                raise _error(f"Scoring {name!r}", absent, fed)


def _error(action: str, absent: Collection[str], fed: Iterable[str]) -> MXNetError:
    return MXNetError(
        f"{action} needs {', '.join(map(repr, absent))}, but the module was fed only {', '.join(map(repr, fed))}. "
        "An input needs the same name in the symbol, in the module's data_names or label_names, and in the iterator's "
        "provide_data or provide_label, and an array in every batch. A weight needs a value or an initializer."
    )
