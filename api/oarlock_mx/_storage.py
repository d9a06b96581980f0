"""Which operators have a sparse form, and the storage of the arrays and gradients in a graph that follows from it."""

import collections
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from oarlock_engine.ir.graph import Entry, Graph, Node
from oarlock_engine.ir.operator import Operator
from oarlock_engine.runtime.sparse import CSR, DENSE, ROW_SPARSE, STYPES
from oarlock_mx._calling import Apply, operator_functions
from oarlock_mx.base import MXNetError, RefusedValueError

STORAGE_KEY = "__storage_type__"
_KEEP_ZERO = """
    abs arcsin arcsinh arctan arctanh cbrt ceil degrees expm1 fix floor log1p negative radians relu rint round sign sin
    sinh sqrt square tan tanh trunc _copy BlockGrad make_loss _mul_scalar _div_scalar _scatter_plus_scalar
    _scatter_minus_scalar zeros_like
"""
KEEP_ZERO = frozenset(_KEEP_ZERO.split())
_COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "_equal_scalar": operator.eq,
    "_not_equal_scalar": operator.ne,
    "_greater_scalar": operator.gt,
    "_greater_equal_scalar": operator.ge,
    "_lesser_scalar": operator.lt,
    "_lesser_equal_scalar": operator.le,
}
_OF_ONE_STORAGE = ("elemwise_add", "elemwise_sub", "elemwise_mul", "add_n", "_maximum", "_minimum", "_hypot")
_SCALE_GRADIENTS = ("_copy", "negative", "_mul_scalar", "_div_scalar", "elemwise_add", "elemwise_sub", "add_n")
_ALSO_LISTED = """
    ElementWiseSum Embedding FullyConnected LinearRegressionOutput LogisticRegressionOutput MAERegressionOutput
    adam_update add_n arccos arccosh broadcast_add broadcast_div broadcast_minus broadcast_mul broadcast_plus
    broadcast_sub cast_storage clip concat cos cosh dot elemwise_add elemwise_div elemwise_mul elemwise_sub exp
    ftrl_update gamma gammaln log log10 log2 mean norm rsqrt sgd_mom_update sgd_update sigmoid slice stop_gradient sum
    where
"""
LOOKUPS = ("Embedding", "_contrib_SparseEmbedding")


class Form(NamedTuple):
    method: str
    """How it is computed, in `ndarray/_sparse_forms.py`."""
    stype: str
    """Of its output."""


def listed_functions(apply: Apply, module: str) -> dict[str, Callable[..., Any]]:
    """Those of a `sparse` module. All but two are the same as outside it."""
    names = {*KEEP_ZERO, *_ALSO_LISTED.split()}
    common = {name: function for name, function in operator_functions(apply, module).items() if name in names}
    return common | operator_functions(apply, module, "_sparse_")


def checked_stype(stype: str | None) -> str:
    if stype is not None and stype not in STYPES:
        raise RefusedValueError(f"There is no storage type {stype!r}; use one of {', '.join(STYPES)}.")
    return stype or DENSE


def sparse_form(op: Any, stypes: Sequence[str]) -> Form | None:
    """For inputs of these storage types. Without one, it is computed densely and gives a dense array."""
    name, first, kinds = op.name, stypes[0] if stypes else DENSE, set(stypes)
    if kinds <= {DENSE} and not op.makes_sparse:
        return None
    match name:
        case "cast_storage":
            return Form("cast", op.stype)
        case "_sparse_retain":
            return Form("retain", ROW_SPARSE)
        case "Embedding" | "_contrib_SparseEmbedding":
            return Form("lookup", DENSE)
        case "dot":
            return Form("dot", op.forward_stype or _product_stype(op, *stypes))
        case "sum" | "mean" | "norm" | "_contrib_getnnz":
            return Form("reduce", DENSE)
        case "_square_sum":
            keeps_rows = first == ROW_SPARSE and op.keepdims and op.axis == (1,) and not op.exclude
            return Form("entries", first) if keeps_rows else Form("reduce", DENSE)
        case "slice" if first == CSR and all(step in (None, 1) for step in op.step or ()):
            return Form("slice", CSR)
        case "take" if first == CSR and op.axis == 0:
            return Form("take", CSR)
        case "Concat" if kinds == {CSR} and op.dim == 0:
            return Form("concat", CSR)
        case "broadcast_mul" | "broadcast_div" if tuple(stypes) == (CSR, DENSE):
            return Form("entries", CSR)
        case "elemwise_mul" if DENSE in kinds:
            return Form("entries", (kinds - {DENSE}).pop())
        case "_scatter_elemwise_div" if first == ROW_SPARSE:
            return Form("entries", first)
    if name.endswith("_update"):
        return Form("update", first) if _is_lazy(op, stypes) else None
    return Form("entries", first) if _keeps_zero(op) or (name in _OF_ONE_STORAGE and len(kinds) == 1) else None


def _keeps_zero(op: Any) -> bool:
    if op.name in _COMPARISONS:
        return not _COMPARISONS[op.name](0, op.scalar)
    if op.name == "clip":
        return op.a_min <= 0 <= op.a_max
    return op.name in KEEP_ZERO or (op.name == "_contrib_quadratic" and not op.c)


def _product_stype(op: Any, lhs: str, rhs: str) -> str:
    if lhs == CSR and rhs != CSR and op.transpose_a and not op.transpose_b:
        return ROW_SPARSE
    return CSR if (lhs, rhs) == (DENSE, CSR) and not (op.transpose_a or op.transpose_b) else DENSE


def _is_lazy(op: Any, stypes: Sequence[str]) -> bool:
    """Whether an update leaves alone the rows that its gradient lacks. MXNet goes by how the states are stored."""
    if op.name in ("_sparse_adagrad_update", "_contrib_group_adagrad_update"):
        return stypes[1] == ROW_SPARSE and CSR not in stypes
    if op.name in ("sgd_update", "sgd_mom_update", "adam_update"):
        return op.lazy_update and stypes[1] == ROW_SPARSE and CSR not in stypes and {*stypes[2:]} <= {stypes[0]}
    return op.name == "ftrl_update" and set(stypes) == {ROW_SPARSE}


def declared_stype(variable: Node) -> str:
    if (text := variable.attributes.get(STORAGE_KEY, "0")) not in ("-1", "0", "1", "2"):
        raise MXNetError(f"{variable} has storage type number {text}, and there are only 0, 1 and 2.")
    return STYPES[max(int(text), 0)]


def has_sparse(graph: Graph) -> bool:
    return any(node.op.makes_sparse if node.op else declared_stype(node) != DENSE for node in graph.nodes)


class GraphStorage:
    """`given` has the variables' storage types. One that it lacks is as declared."""

    def __init__(self, graph: Graph, given: Mapping[str, str]) -> None:
        self._graph = graph
        self.forms: dict[Node, Form] = {}
        self.variables = {name: given.get(name) or declared_stype(node) for name, node in graph.variables.items()}
        for node in graph.nodes:
            if node.op and (form := sparse_form(node.op, [*map(self.of, node.inputs)])):
                self.forms[node] = form

    def of(self, entry: Entry) -> str:
        if entry.node.op is None:
            return self.variables[entry.node.name]
        return self.forms[entry.node].stype if entry.node in self.forms else DENSE

    def sparse_gradients(self) -> set[str]:
        """The variables whose gradient is row_sparse, as it is if every use gives such a one."""
        graph, terms = self._graph, collections.defaultdict(list)
        for entry in graph.outputs:
            terms[graph.canonical(entry)].append(self.of(entry) == ROW_SPARSE)
        for node in reversed(graph.nodes):
            if node.op is None or not (given := [each for entry in node.visible_entries() for each in terms[entry]]):
                continue
            for at, (entry, has_one) in enumerate(zip(node.inputs, node.op.differentiable_inputs())):
                if has_one:
                    terms[graph.canonical(entry)].append(self._gives_rows(node, node.op, at, all(given)))
        return {name for name, node in graph.variables.items() if all(terms[Entry(node)] or [False])}

    def _gives_rows(self, node: Node, op: Any, at: int, takes_rows: bool) -> bool:
        first = self.of(node.inputs[0])
        if op.name == "dot":
            return at == 1 and first == CSR and not (op.transpose_a or op.transpose_b)
        if op.name == "_square_sum":
            return first == ROW_SPARSE
        if op.name in (*LOOKUPS, "_sparse_retain"):
            return op.makes_sparse
        return takes_rows and (op.name in _SCALE_GRADIENTS or self.forms.get(node) == Form("entries", ROW_SPARSE))


def is_sparse_lookup(op: Operator | None) -> bool:
    return op is not None and op.name in LOOKUPS and op.makes_sparse
