"""NumPy 1's names, modules, keywords and methods, where NumPy 2 can do the very same."""

import functools
import math
import sys
import types
import warnings
from collections.abc import Callable, Mapping
from pathlib import PurePath
from typing import Any

import numpy as np

from oarlock_mx._legacy.patches import Patches

OLD_KEYWORDS: Mapping[str, Mapping[str, str | None]] = {
    "reshape": {"newshape": "shape"},
    **{name: {"interpolation": "method"} for name in ("percentile", "quantile", "nanpercentile", "nanquantile")},
    **{name: {"normed": "density"} for name in ("histogram2d", "histogramdd")},
    "corrcoef": {"bias": None, "ddof": None},
    "save": {"fix_imports": None},
}
"""By function: each keyword's present name, or None if it changed no result."""
_LIB_MODULES = (
    "arraypad arraysetops arrayterator function_base histograms index_tricks nanfunctions polynomial shape_base "
    "twodim_base type_check ufunclike utils"
)
_parse_text = np.fromstring


def fromstring(string: Any, dtype: Any = float, count: int = -1, sep: str = "", *, like: Any = None) -> np.ndarray:
    """NumPy kept the name, but no longer reads binary data with it."""
    if sep:
        return _parse_text(string, dtype, count, sep=sep, like=like)
    return np.frombuffer(string.encode() if isinstance(string, str) else string, dtype, count, like=like).copy()


def asfarray(a: Any, dtype: Any = np.float64) -> np.ndarray:
    return np.asarray(a, dtype if np.issubdtype(dtype, np.inexact) else np.float64)


def in1d(ar1: Any, ar2: Any, *args: Any, **kwargs: Any) -> np.ndarray:
    return np.isin(np.ravel(ar1), ar2, *args, **kwargs)


def _names() -> dict[str, Any]:
    signed, unsigned = [np.int8, np.int16, np.int32, np.int64], [np.uint8, np.uint16, np.uint32, np.uint64]
    floats = [np.float16, np.float32, np.float64, np.longdouble]
    complexes = [np.complex64, np.complex128, np.clongdouble]
    spellings = {
        "int": int,
        "float": float,
        "complex": complex,
        "object": object,
        "str unicode": str,
        "bool8": np.bool_,
        "int0": np.intp,
        "uint0": np.uintp,
        "float_": np.float64,
        "longfloat": np.longdouble,
        "singlecomplex": np.complex64,
        "complex_ cfloat": np.complex128,
        "longcomplex clongfloat": np.clongdouble,
        "string_ bytes0": np.bytes_,
        "unicode_ str0": np.str_,
        "object0": np.object_,
        "void0": np.void,
        "Inf Infinity infty PINF": np.inf,
        "NINF": -np.inf,
        "NaN NAN": np.nan,
        "PZERO": 0.0,
        "NZERO": -0.0,
        "alltrue": np.all,
        "sometrue": np.any,
        "product": np.prod,
        "cumproduct": np.cumprod,
        "round_": np.round,
        "mat": np.asmatrix,
        "trapz": np.trapezoid,
        "row_stack": np.vstack,
        "asfarray": asfarray,
        "in1d": in1d,
        "asscalar": lambda a: a.item(),
        "alen": lambda a: len(np.atleast_1d(a)),
        "msort": lambda a: np.sort(a, axis=0),
        "rank": np.ndim,
        "typeDict": np.sctypeDict,
        "sctypes": {
            "int": signed,
            "uint": unsigned,
            "float": floats,
            "complex": complexes,
            "others": [bool, object, bytes, str, np.void],
        },
        "byte_bounds": np.lib.array_utils.byte_bounds,
        "DataSource": np.lib.npyio.DataSource,
        "math": math,
        "warnings": warnings,
    }
    errors = ("AxisError", "ComplexWarning", "RankWarning", "TooHardError", "VisibleDeprecationWarning")
    spellings |= {name: getattr(np.exceptions, name) for name in errors}
    return {name: value for names, value in spellings.items() for name in names.split()}


def _restore_modules(patches: Patches) -> None:
    """NumPy made them private, and took their functions out of `np.lib`."""
    homes = {f"numpy.lib.{name}": f"numpy.lib._{name}_impl" for name in _LIB_MODULES.split()}
    homes["numpy.linalg.linalg"] = "numpy.linalg._linalg"
    removed = {
        "numpy.lib.arraysetops": ["in1d"],
        "numpy.lib.function_base": ["msort", "trapz"],
        "numpy.lib.shape_base": ["row_stack"],
        "numpy.lib.type_check": ["asfarray", "asscalar"],
    }
    for name, home in homes.items():
        parent, _, child = name.rpartition(".")
        if home not in sys.modules:
            continue
        contents = {key: value for key, value in vars(sys.modules[home]).items() if not key.startswith("__")}
        contents |= {key: vars(np)[key] for key in removed.get(name, ())}
        public = [*sys.modules[home].__all__, *removed.get(name, ())]
        module = sys.modules.get(name) or types.ModuleType(name)
        if name not in sys.modules:
            vars(module).update(contents, __all__=public)
        patches.add(sys.modules, {name: module})
        patches.add(vars(sys.modules[parent]), {child: module} | {key: contents[key] for key in public})
    broadcasting = ("broadcast_arrays", "broadcast_shapes", "broadcast_to")
    patches.add(vars(np.lib.stride_tricks), {name: vars(np)[name] for name in broadcasting})


def _restore_keywords(patches: Patches) -> None:
    def renaming(keywords: Mapping[str, str | None], function: Any, /, *args: Any, **kwargs: Any) -> Any:
        for old in keywords.keys() & kwargs.keys():
            if (new := keywords[old]) is None:
                del kwargs[old]
            elif new not in kwargs:
                kwargs[new] = kwargs.pop(old)
        if function.__name__ == "save" and len(args) > 1:
            args = (args[0], _savable(args[1]), *args[2:])
        # `reshape` no longer takes its array by name.
        return function(*args, **kwargs) if args or "a" not in kwargs else function(kwargs.pop("a"), **kwargs)

    for name, keywords in OLD_KEYWORDS.items():
        # A call passes through two functions of one signature: the first picks the arguments that may override it.
        implementation = vars(np)[name].__wrapped__
        dispatcher = implementation.__globals__.get(f"_{name}_dispatcher")
        if dispatcher and {*keywords.values()} <= {None, *implementation.__code__.co_varnames}:
            for function in (dispatcher, implementation):
                patches.adapt(function, functools.partial(renaming, keywords))


def _savable(rows: Any) -> Any:
    """NumPy 1 saved a list of rows that differ in length as an array of objects."""
    try:
        return np.asanyarray(rows) if isinstance(rows, list | tuple) else rows
    except ValueError:
        return np.fromiter(rows, object, len(rows))


def _summing_ragged_rows(function: Any, /, a: Any, *args: Any, **kwargs: Any) -> Any:
    """NumPy 1 added rows of unlike items as objects. GluonNLP's scripts count words so, with NDArrays and numbers."""
    try:
        return function(a, *args, **kwargs)
    except ValueError as error:
        if not isinstance(a, list | tuple) or "inhomogeneous" not in str(error):
            raise
    return function(np.array(a, object), *args, **kwargs)


def _itemset(array: np.ndarray, *arguments: Any) -> None:
    *index, value = arguments
    if len(index) == 1 and isinstance(index[0], tuple):
        index = list(index[0])
    if len(index) == 1 or (not index and array.size == 1):
        array.flat[index[0] if index else 0] = value
    elif len(index) == array.ndim:
        array[tuple(index)] = value
    else:
        raise ValueError(f"itemset needs one index or {array.ndim} for an array of shape {array.shape}.")


_METHODS: dict[str, Callable[..., Any]] = {
    "tostring": lambda array, order="C": array.tobytes(order),
    "ptp": lambda array, *args, **kwargs: np.ptp(array, *args, **kwargs),
    "newbyteorder": lambda array, new_order="S": array.view(array.dtype.newbyteorder(new_order)),
    "itemset": _itemset,
}


@functools.cache
def _is_old_code(package: str, file: str) -> bool:
    """The user's own, or an installed package that is built on MXNet."""
    if package == "oarlock" or package.startswith("oarlock_"):
        return False
    if not {"site-packages", "dist-packages"}.intersection(PurePath(file).parts):
        return True
    modules = [module for name, module in list(sys.modules.items()) if name.partition(".")[0] == package]
    values = (value for module in modules for value in list(getattr(module, "__dict__", {}).values()))
    return any(type(value) is types.ModuleType and value.__name__.startswith("oarlock_mx") for value in values)


def _converting_one_element(convert: Callable[[np.ndarray], Any]) -> Callable[[np.ndarray], Any]:
    def method(array: np.ndarray) -> Any:
        if array.ndim and array.size == 1:
            # Another library may count on the error, to tell an array from a number.
            caller = sys._getframe(1)
            if _is_old_code(str(caller.f_globals.get("__name__")).partition(".")[0], caller.f_code.co_filename):
                array = np.asarray(array).reshape(())
        return convert(array)

    return method


def restore(patches: Patches) -> None:
    patches.add(vars(np), _names())
    _restore_modules(patches)
    _restore_keywords(patches)
    patches.adapt(vars(np)["sum"].__wrapped__, _summing_ragged_rows)
    for name, method in _METHODS.items():
        # Early releases of NumPy 2 have properties of these names, which only raise.
        if not callable(vars(np.ndarray).get(name)):
            patches.replace_method(np.ndarray, name, method)
    if np.lib.NumpyVersion(np.__version__) >= "2.4.0":
        for name in ("__float__", "__int__", "__complex__"):
            if not isinstance(convert := vars(np.ndarray)[name], types.FunctionType):
                patches.replace_method(np.ndarray, name, _converting_one_element(convert))
