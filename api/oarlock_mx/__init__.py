"""The MXNet 1.x API, over Oarlock's engine: `import oarlock_mx as mx`."""

from oarlock_mx import (
    attribute,
    base,
    context,
    executor,
    initializer,
    io,
    lr_scheduler,
    metric,
    model,
    name,
    ndarray,
    operator,
    optimizer,
    random,
    symbol,
)
from oarlock_mx.attribute import AttrScope
from oarlock_mx.base import MXNetError
from oarlock_mx.context import Context, cpu, cpu_pinned, current_context, gpu

init = initializer
nd = ndarray
rnd = random
sym = symbol

__all__ = [
    "AttrScope",
    "Context",
    "MXNetError",
    "attribute",
    "base",
    "context",
    "cpu",
    "cpu_pinned",
    "current_context",
    "executor",
    "gpu",
    "init",
    "initializer",
    "io",
    "lr_scheduler",
    "metric",
    "model",
    "name",
    "nd",
    "ndarray",
    "operator",
    "optimizer",
    "random",
    "rnd",
    "sym",
    "symbol",
]
