"""A model job's tables: the trained weights whose gradients are row_sparse."""

from collections.abc import Sequence

from oarlock_engine.ir.arrays import HALF_DTYPES
from oarlock_engine.ir.graph import Node
from oarlock_engine.support.errors import refusal
from oarlock_jobs.spec.model import ModelSpecs
from oarlock_mx._storage import GraphStorage, is_sparse_lookup


def table_lookups(model: ModelSpecs, trained: Sequence[str], dtype: str) -> dict[str, list[Node]]:
    """The nodes that read each table. To train any other such weight densely would change the result."""
    graph = model.graph
    storage = GraphStorage(graph, {})
    sparse = storage.sparse_gradients() if storage.forms else set()
    lookups: dict[str, list[Node]] = {name: [] for name in trained if name in sparse}
    for node in graph.nodes:
        for at, entry in enumerate(node.inputs):
            if node.op is None or entry.node.op or entry.name not in lookups or not node.op.differentiable_inputs()[at]:
                continue
            if not is_sparse_lookup(node.op):
                raise ValueError(
                    f"{refusal(f'In a model job, the sparse gradient that {node} gives {entry.name!r}')} "
                    "Train it in a script, or leave out the variables' stype."
                )
            lookups[entry.name].append(node)
    for name in lookups:
        if dtype == "float16" or model.parameters[name].dtype in HALF_DTYPES:
            raise ValueError(
                f"{refusal(f'In a model job, the sparse gradient of {name!r} in half precision')} "
                "Keep the table in float32, and the job's dtype in float32 or bfloat16."
            )
    return lookups
