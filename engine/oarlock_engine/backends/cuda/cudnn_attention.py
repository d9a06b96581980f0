"""Attention and its gradient, through the cuDNN front end."""

import functools
from typing import Any, NamedTuple

from oarlock_engine.backends.cuda import cudnn
from oarlock_engine.backends.kernel import KernelRefusedError
from oarlock_engine.ir.arrays import DType, Shape
from oarlock_engine.support.errors import raise_if_out_of_memory

SAVED = ("statistics", "query_lengths", "key_lengths", "seed", "offset")
"""The roles of the arrays that go from forward to backward."""
_LARGEST_WORKSPACE = 2**32


class Tensor(NamedTuple):
    """Its axes are the batch, the heads, the rows and the columns."""

    role: str
    dtype: DType
    lengths: Shape
    steps: Shape


class Problem(NamedTuple):
    device_index: int
    tensors: tuple[Tensor, ...]
    """The query, the key, the value, the output, and perhaps a bias."""
    scale: float
    dropout: float
    is_padded: bool
    has_backward: bool
    deterministic: bool


def _describe(problem: Problem, backward: bool) -> tuple[Any, dict[str, Any]]:
    """The graph, and its tensors by role."""
    kinds = cudnn.library(problem.device_index)[0].data_type
    given = {
        each.role: (list(each.lengths), list(each.steps), getattr(kinds, cudnn.DATA_TYPES[each.dtype]))
        for each in problem.tensors
    }
    batch, heads, queries, _ = given["query"][0]
    given |= {f"of_{role}": layout for role, layout in given.items()}
    given["statistics"] = ([batch, heads, queries, 1], [heads * queries, queries, 1, 1], kinds.FLOAT)
    given |= dict.fromkeys(("query_lengths", "key_lengths"), ([batch, 1, 1, 1], [1] * 4, kinds.INT32))
    given |= dict.fromkeys(("seed", "offset"), ([1] * 4, [1] * 4, kinds.INT64))
    graph, tensors = cudnn.new_graph(problem.device_index, problem.tensors[0].dtype), dict[str, Any]()

    def read(role: str) -> Any:
        lengths, steps, kind = given[role]
        return tensors.setdefault(role, graph.tensor(dim=lengths, stride=steps, data_type=kind, name=role))

    options = {"q": read("query"), "k": read("key"), "v": read("value"), "attn_scale": problem.scale}
    if "bias" in given:
        options["bias"] = read("bias")
    if problem.is_padded:
        options |= {"use_padding_mask": True, "seq_len_q": read("query_lengths"), "seq_len_kv": read("key_lengths")}
    if problem.dropout:
        options["dropout"] = (problem.dropout, read("seed"), read("offset"))
    if backward:
        options |= {"o": read("output"), "dO": read("of_output"), "stats": read("statistics")}
        results = graph.sdpa_backward(use_deterministic_algorithm=problem.deterministic, **options)
        roles = ["of_query", "of_key", "of_value"]
    else:
        results = graph.sdpa(generate_stats=problem.has_backward, **options)
        roles = ["output", "statistics"][: 1 + problem.has_backward]
    for role, result in zip(roles, results):
        lengths, steps, kind = given[role]
        result.set_output(True).set_dim(lengths).set_stride(steps).set_data_type(kind)
        tensors[role] = result
    return graph, tensors


@functools.lru_cache(2**10)
def plan(problem: Problem, backward: bool) -> cudnn.BuiltPlan:
    """cuDNN's own first choice that can be built."""
    graph, tensors = _describe(problem, backward)
    cudnn.list_plans(problem.device_index, graph, "A", "FALLBACK")
    cudnn.keep_accurate_plans(problem.device_index, graph, problem.deterministic)
    complaint = "it offers none"
    for index in range(graph.get_execution_plan_count()):
        try:
            return cudnn.BuiltPlan(problem.device_index, graph, tensors, index, _LARGEST_WORKSPACE)
        except Exception as error:
            raise_if_out_of_memory(error)
            complaint = str(error)
    raise KernelRefusedError(f"cuDNN has no usable plan: {complaint}")
