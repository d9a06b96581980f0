"""Starting mixed precision, scaling losses, and converting trained models."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from oarlock_engine.ir.arrays import FLAG_OF_DTYPE, HALF_DTYPES, DType, as_dtype
from oarlock_engine.ir.graph import Entry, Graph
from oarlock_engine.ir.registry import find_operator
from oarlock_mx import _precision, _tape
from oarlock_mx._nested import nest
from oarlock_mx.context import gpu
from oarlock_mx.contrib.amp.lists import symbol_bf16, symbol_fp16
from oarlock_mx.contrib.amp.loss_scaler import LossScaler
from oarlock_mx.gluon._hybrid import HybridBlock, SymbolBlock
from oarlock_mx.gluon.trainer import Trainer
from oarlock_mx.module import BucketingModule
from oarlock_mx.ndarray.ndarray import NDArray
from oarlock_mx.symbol.symbol import Symbol, Variable

__all__ = [
    "convert_bucketing_module",
    "convert_hybrid_block",
    "convert_model",
    "convert_symbol",
    "init",
    "init_trainer",
    "list_conditional_fp32_ops",
    "list_fp32_ops",
    "list_loss_output_functions",
    "list_lp16_fp32_ops",
    "list_lp16_ops",
    "list_lp16_use_fp32_params",
    "list_widest_type_cast",
    "scale_loss",
    "unscale",
]

Names = Sequence[str] | None
Conditions = Sequence[tuple[str, str, Sequence[Any]]] | None
Arrays = dict[str, NDArray]

_amp_initialized = False
"""GluonNLP reads it, to choose constants that half precision can hold."""


def init(
    target_dtype: Any = "float16",
    target_precision_ops: Names = None,
    conditional_fp32_ops: Conditions = None,
    fp32_ops: Names = None,
) -> None:
    """From now on, imperative calls and hybridized blocks compute products in `target_dtype`. Only one call counts."""
    global _amp_initialized
    if not _amp_initialized:
        _precision.started = _policy(target_dtype, target_precision_ops, fp32_ops, conditional_fp32_ops)
        _amp_initialized = True


def init_trainer(optimizer_or_trainer: Trainer) -> None:
    """Give it a loss scale. It then skips each step whose gradients are not finite."""
    if not _amp_initialized:
        raise RuntimeError("Call amp.init() before amp.init_trainer().")
    trainer = _trainer(optimizer_or_trainer)
    if trainer._amp_loss_scaler is None:
        trainer._amp_loss_scaler, trainer._amp_original_scale = LossScaler(), trainer._scale
        scaler = trainer._amp_loss_scaler
        _precision.first_scale = _precision.first_scale or (lambda: scaler.loss_scale)


@contextlib.contextmanager
def scale_loss(loss: Any, optimizer_or_trainer: Trainer) -> Iterator[Any]:
    """Gives the loss, or a list of them, times the scale. The trainer's next step divides by it."""
    trainer = _trainer(optimizer_or_trainer)
    if trainer._amp_loss_scaler is None:
        raise RuntimeError("Call amp.init_trainer(trainer) before amp.scale_loss().")
    scale = trainer._amp_loss_scaler.loss_scale
    trainer._scale = trainer._amp_original_scale / scale
    yield [each * scale for each in loss] if isinstance(loss, list | tuple) else loss * scale


def unscale(optimizer_or_trainer: Trainer) -> None:
    """Divide the gradients by the scale now, so that they can be read or clipped before the step."""
    trainer = _trainer(optimizer_or_trainer)
    with _tape.modes(records=False):
        for _, parameter in trainer._trained():
            for gradient in parameter.list_grad():
                gradient *= trainer._scale
    trainer._scale = 1.0


def convert_symbol(
    sym: Symbol,
    target_dtype: Any = "float16",
    target_dtype_ops: Names = None,
    fp32_ops: Names = None,
    conditional_fp32_ops: Conditions = None,
    excluded_sym_names: Names = None,
    data_names: Names = None,
    cast_optional_params: bool = False,
) -> Symbol:
    """A copy with casts. The nodes in `excluded_sym_names` run in float32.

    With `cast_optional_params`, a variable that is only read in `target_dtype` is declared so, unless it is data.
    """
    if not isinstance(sym, Symbol):
        raise TypeError(f"sym must be a Symbol, not {type(sym).__name__}.")
    policy = _policy(target_dtype, target_dtype_ops, fp32_ops, conditional_fp32_ops)
    graph = policy.applied_to(sym._graph, {}, excluded=excluded_sym_names or ())
    if cast_optional_params:
        for name in _only_read_as(policy.half, graph) - set(data_names or ["data"]):
            graph.variables[name].attributes["__dtype__"] = str(FLAG_OF_DTYPE[policy.half])
    return Symbol(graph)


def convert_model(
    sym: Symbol,
    arg_params: Mapping[str, NDArray],
    aux_params: Mapping[str, NDArray],
    target_dtype: Any = "float16",
    target_dtype_ops: Names = None,
    fp32_ops: Names = None,
    conditional_fp32_ops: Conditions = None,
    excluded_sym_names: Names = None,
    cast_optional_params: bool = False,
) -> tuple[Symbol, Arrays, Arrays]:
    """As `convert_symbol`, with the weights in the dtypes that the new symbol declares."""
    data_names = [name for name in sym.list_inputs() if name not in arg_params and name not in aux_params]
    choices = target_dtype_ops, fp32_ops, conditional_fp32_ops, excluded_sym_names
    converted = convert_symbol(sym, target_dtype, *choices, data_names, cast_optional_params)
    half = _half(target_dtype)
    narrowed = _only_read_as(half, converted._graph) if cast_optional_params else set()
    arguments = {name: array.astype(half) if name in narrowed else array for name, array in arg_params.items()}
    return converted, arguments, dict(aux_params)


def convert_hybrid_block(
    block: HybridBlock,
    target_dtype: Any = "float16",
    target_dtype_ops: Names = None,
    fp32_ops: Names = None,
    conditional_fp32_ops: Conditions = None,
    excluded_sym_names: Names = None,
    ctx: Any = gpu(0),  # noqa: B008
    cast_optional_params: bool = False,
) -> SymbolBlock:
    """A new block on `ctx`, with copies of the weights."""
    if not isinstance(block, HybridBlock):
        raise TypeError(f"block must be a HybridBlock, not {type(block).__name__}.")
    if not block._traces:
        raise RuntimeError(f"Call hybridize() and pass a batch through {block.name!r} before converting it.")
    trace = next(reversed(block._traces.values()))
    weights = {name: parameter._reduce() for name, parameter in trace.parameters.items()}
    choices = target_dtype_ops, fp32_ops, conditional_fp32_ops, excluded_sym_names
    converted, weights, _ = convert_model(trace.symbol, weights, {}, target_dtype, *choices, cast_optional_params)
    outputs = nest(trace.structure, iter(converted))
    result = SymbolBlock(outputs, [Variable(name) for name in trace.inputs])
    result.params.load_dict(weights, ctx, cast_dtype=True, dtype_source="saved")
    return result


def convert_bucketing_module(
    bucketing_mod: BucketingModule,
    target_dtype: Any = "float16",
    target_dtype_ops: Names = None,
    fp32_ops: Names = None,
    conditional_fp32_ops: Conditions = None,
    excluded_sym_names: Names = None,
    cast_optional_params: bool = False,
) -> BucketingModule:
    """A new module, not yet bound, with the buckets that this one has met."""
    if not bucketing_mod.params_initialized:
        raise ValueError("Bind the module and give it weights before converting it.")
    choices = target_dtype, target_dtype_ops, fp32_ops, conditional_fp32_ops, excluded_sym_names, cast_optional_params
    arguments, states = bucketing_mod.get_params()
    models = {
        key: convert_model(module.symbol, arguments, states, *choices) for key, module in bucketing_mod._buckets.items()
    }
    default, first = bucketing_mod._default_bucket_key, bucketing_mod._buckets[bucketing_mod._default_bucket_key]

    def generate(key: Any) -> tuple[Any, ...]:
        return models[key][0], first.data_names, first.label_names

    options = dict(zip(("logger", "context", "work_load_list", "fixed_param_names"), bucketing_mod._options))
    symbols = {key: model[0] for key, model in models.items()}
    return BucketingModule.load_dict(
        symbols, generate, default, arg_params=models[default][1], aux_params=states, **options
    )


def _lister(names: Sequence[Any]) -> Any:
    def listed(target_dtype: Any) -> list[Any]:
        _half(target_dtype)
        return list(names)

    return listed


list_lp16_ops = _lister(symbol_fp16.FP16_FUNCS)
list_fp32_ops = _lister(symbol_fp16.FP32_FUNCS)
list_lp16_fp32_ops = _lister(symbol_fp16.FP16_FP32_FUNCS)
list_conditional_fp32_ops = _lister(symbol_fp16.CONDITIONAL_FP32_FUNCS)
list_widest_type_cast = _lister(symbol_fp16.WIDEST_TYPE_CASTS)
list_loss_output_functions = _lister(symbol_fp16.LOSS_OUTPUT_FUNCTIONS)


def list_lp16_use_fp32_params(target_dtype: Any) -> dict[str, list[str]]:
    _half(target_dtype)
    return dict(symbol_bf16.BF16_USE_FP32_PARAMS)


def _trainer(given: Any) -> Trainer:
    if not isinstance(given, Trainer):
        raise TypeError(f"Loss scaling needs a gluon.Trainer, not {type(given).__name__}.")
    return given


def _half(target_dtype: Any) -> DType:
    if (half := as_dtype(target_dtype)) not in HALF_DTYPES:
        raise ValueError(f"target_dtype must be float16 or bfloat16, not {half.name}.")
    return half


def _policy(target_dtype: Any, narrowed: Names, widened: Names, conditions: Conditions) -> _precision.Policy:
    def own_names(names: Iterable[str]) -> frozenset[str]:
        return frozenset(find_operator(name).name for name in names)

    if both := own_names(narrowed or ()) & own_names(widened or ()):
        raise ValueError(f"{min(both)} cannot run both in half precision and in float32. Take it off one list.")
    widened_if = []
    for name, key, values in conditions or ():
        if key not in getattr(find_operator(name), "__dataclass_fields__", ()):
            raise ValueError(f"conditional_fp32_ops: {name} has no attribute {key!r}.")
        widened_if.append((find_operator(name).name, key, tuple(map(str, values))))
    chosen = None if narrowed is None else own_names(narrowed)
    return _precision.Policy(_half(target_dtype), chosen, own_names(widened or ()), tuple(widened_if))


def _only_read_as(dtype: DType, graph: Graph) -> set[str]:
    narrowed: set[Entry] = set()
    others = set(graph.outputs)
    for node in graph.nodes:
        narrows = node.op and node.op.name == "amp_cast" and node.attributes["dtype"] == dtype.name
        (narrowed if narrows else others).update(node.inputs)
    return {entry.name for entry in narrowed - others if entry.node.op is None}
