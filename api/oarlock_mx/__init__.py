"""The MXNet 1.x API, over Oarlock's engine: `import oarlock_mx as mx`."""

import sys as _sys

import oarlock_engine.operators as _operators  # noqa: F401 (registers them)
from oarlock_engine.support.naming import claim_classes as _claim_classes
from oarlock_mx import (
    attribute,
    autograd,
    base,
    callback,
    context,
    contrib,
    engine,
    error,
    executor,
    executor_manager,
    gluon,
    image,
    initializer,
    io,
    kvstore,
    library,
    log,
    lr_scheduler,
    metric,
    model,
    module,
    monitor,
    name,
    ndarray,
    notebook,
    numpy,
    numpy_extension,
    onnx,
    operator,
    optimizer,
    profiler,
    random,
    recordio,
    registry,
    rnn,
    rtc,
    runtime,
    symbol,
    test_utils,
    util,
    visualization,
)
from oarlock_mx._calling import missing_attribute as _missing_attribute
from oarlock_mx.attribute import AttrScope
from oarlock_mx.base import MXNetError
from oarlock_mx.context import Context, cpu, cpu_pinned, current_context, gpu
from oarlock_mx.symbol import numpy as _symbolic_numpy
from oarlock_mx.symbol import numpy_extension as _symbolic_extension
from oarlock_mx.util import (
    is_np_array,
    is_np_shape,
    np_array,
    np_shape,
    set_np_shape,
    use_np,
    use_np_array,
    use_np_shape,
)

img = image
init = initializer
kv = kvstore
mod = module
mon = monitor
viz = visualization
nd = ndarray
np = numpy
npx = numpy_extension
rnd = random
sym = symbol
# For `F.np` in a HybridBlock. These packages lie below `numpy`, so they cannot import it.
vars(nd).update(np=np, numpy=np, npx=npx, numpy_extension=npx)
vars(sym).update(np=_symbolic_numpy, npx=_symbolic_extension)

__version__ = "1.9.1"
"""The MXNet whose API this is. Programs compare it to choose what to call."""

__getattr__ = _missing_attribute(__name__)

__all__ = [
    "AttrScope",
    "Context",
    "MXNetError",
    "attribute",
    "autograd",
    "base",
    "callback",
    "context",
    "contrib",
    "cpu",
    "cpu_pinned",
    "current_context",
    "engine",
    "error",
    "executor",
    "executor_manager",
    "gluon",
    "gpu",
    "image",
    "img",
    "init",
    "initializer",
    "io",
    "is_np_array",
    "is_np_shape",
    "kv",
    "kvstore",
    "library",
    "log",
    "lr_scheduler",
    "metric",
    "mod",
    "model",
    "module",
    "mon",
    "monitor",
    "name",
    "nd",
    "ndarray",
    "notebook",
    "np",
    "np_array",
    "np_shape",
    "npx",
    "numpy",
    "numpy_extension",
    "onnx",
    "operator",
    "optimizer",
    "profiler",
    "random",
    "recordio",
    "registry",
    "rnd",
    "rnn",
    "rtc",
    "runtime",
    "set_np_shape",
    "sym",
    "symbol",
    "test_utils",
    "use_np",
    "use_np_array",
    "use_np_shape",
    "util",
    "visualization",
    "viz",
]

# The deepest first, so that a class is named after the module that is most its own.
for _name in sorted(
    (each for each in _sys.modules if each.startswith(f"{__name__}.") and "._" not in each), reverse=True
):
    _claim_classes(_name)
