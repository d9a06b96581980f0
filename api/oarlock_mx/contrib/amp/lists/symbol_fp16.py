"""For float16. Every operator is in one of the first five lists."""

from oarlock_engine.ir.registry import OPERATORS
from oarlock_mx._precision import UNTOUCHED

FP16_FUNCS: list[str] = []
FP16_FP32_FUNCS: list[str] = []
WIDEST_TYPE_CASTS: list[str] = []
FP32_FUNCS: list[str] = []
CONDITIONAL_FP32_FUNCS: list[tuple[str, str, list[str]]] = []
LOSS_OUTPUT_FUNCTIONS = [
    name for name, operator in OPERATORS.items() if "grad_scale" in getattr(operator, "__dataclass_fields__", ())
]

for _name, _operator in OPERATORS.items():
    if _operator.precision == "half":
        FP16_FUNCS.append(_name)
    elif _operator.name in UNTOUCHED or _operator.is_view is True:
        FP16_FP32_FUNCS.append(_name)
    elif _operator.precision == "follows":
        _joins = _operator.variadic or "rhs" in _operator.inputs
        (WIDEST_TYPE_CASTS if _joins else FP16_FP32_FUNCS).append(_name)
    else:
        FP32_FUNCS.append(_name)
