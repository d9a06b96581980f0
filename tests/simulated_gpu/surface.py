"""Run with the stand-ins on the path, this prints the table of all that they offer, as JSON.

The table is read from the stand-ins themselves, so nothing can be added to them without being held to the real library.
"""

import enum
import importlib
import inspect
import json

MODULES = [
    "cupy",
    "cupy.cuda",
    "cupy.cuda.compiler",
    "cupy.cuda.memory",
    "cupy.cuda.nccl",
    "cupy.cuda.runtime",
    "cupy.lib.stride_tricks",
    "cupyx",
    "cupyx.scipy.sparse",
    "cupyx.scipy.special",
    "nvmath",
    "nvmath.bindings.cublas",
    "nvmath.bindings.cublasLt",
]


def parameters_of(function):
    """Names that may be given by position, in order, and those that may be given by keyword."""
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    return {
        "positional": [each.name for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD],
        "keywords": [each.name for each in parameters if each.kind is each.KEYWORD_ONLY],
        "open": any(each.kind is each.VAR_KEYWORD for each in parameters),
    }


def _entries(name, value):
    if inspect.isfunction(value):
        yield name, parameters_of(value)
    elif isinstance(value, int):
        yield name, {"value": int(value)}
    elif type(value).__name__ == "ufunc":
        yield name, {"nin": value.nin}
    else:
        yield name, {}
    if isinstance(value, enum.EnumType):
        for member, item in value.__members__.items():
            yield from _entries(f"{name}.{member}", item)
    elif inspect.isclass(value) and value.__module__.startswith(("cupy", "nvmath")):
        for member, item in vars(value).items():
            if not member.startswith("_") or (inspect.isfunction(item) and member.endswith("__")):
                yield from _entries(f"{name}.{member}", item)


def table():
    modules = {name: importlib.import_module(name) for name in MODULES}
    return {
        name: {
            path: entry
            for public in module.__all__
            if public != "simulation"
            for path, entry in _entries(public, getattr(module, public))
        }
        for name, module in modules.items()
    }


if __name__ == "__main__":
    print(json.dumps(table()))
