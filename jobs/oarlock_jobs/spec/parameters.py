"""A job's first weights: those that the user gave, and the initializer's for the rest."""

import contextlib
import json
from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO

import numpy as np

from oarlock_engine.formats.params import read_params
from oarlock_engine.ir.arrays import DType, Spec, widened
from oarlock_engine.runtime.randomness import RandomStream, drawing_from, generators_kept
from oarlock_jobs.spec.data import Purpose, host_array
from oarlock_jobs.spec.described import describe
from oarlock_jobs.spec.model import ModelSpecs
from oarlock_mx import initializer as initializers
from oarlock_mx.context import cpu
from oarlock_mx.module._parameters import initialize
from oarlock_mx.ndarray.ndarray import NDArray

LARGEST_TRIAL = 2**21
"""The most elements that checking a job makes up. What is larger is found wrong at the job's start."""
_TRIAL_LENGTH = 4


def by_plain_name(params: Any) -> dict[str, np.ndarray]:
    """From a dict, whose names may start with "arg:" or "aux:" as in a `.params` file, or from a pair of dicts."""
    groups = params if isinstance(params, tuple | list) else [params]
    if not all(isinstance(group, Mapping) for group in groups):
        raise TypeError("params must be a dict of arrays by name, or the pair (arg_params, aux_params).")
    items = (item for group in groups for item in group.items())
    return {str(name).removeprefix("arg:").removeprefix("aux:"): host_array(name, values) for name, values in items}


def read_named_params(file: BinaryIO, source: str) -> dict[str, np.ndarray]:
    return by_plain_name(read_params(file, source))


def check_given(model: ModelSpecs, given: Mapping[str, np.ndarray], allow_missing: bool, allow_extra: bool) -> None:
    """One error for everything that does not fit."""
    needed = model.parameters
    problems = [
        f"{name!r} has shape {given[name].shape}, but the model needs {spec.shape}."
        for name, spec in needed.items()
        if name in given and given[name].shape != spec.shape
    ]
    if not allow_missing and (missing := [name for name in needed if name not in given]):
        problems.append(f"Missing: {', '.join(missing)}. Pass allow_missing=True to initialize them.")
    if not allow_extra and (extra := [name for name in given if name not in needed]):
        problems.append(f"Not in the model: {', '.join(extra)}. Pass allow_extra=True to leave them out.")
    if allow_missing and allow_extra and not set(given) & set(needed):
        problems.append(
            f"None of their names, such as {next(iter(given), '')!r}, is among {', '.join(list(needed)[:4])}..."
        )
    if problems:
        raise ValueError("params do not fit the model.\n  " + "\n  ".join(problems))


def is_built_in(model: ModelSpecs, initializer: Any) -> bool:
    """Whether a worker can initialize the model without any of the user's code."""
    own = [node.attributes["__init__"] for node in model.graph.variables.values() if "__init__" in node.attributes]
    names = [json.loads(text)[0] if text.startswith("[") else text for text in own]
    classes = [initializers._registry.classes.get(name.lower()) for name in names]
    return describe(initializer) is not None and all(cls and cls.__module__ == initializers.__name__ for cls in classes)


def try_initializer(model: ModelSpecs, initializer: Any, given: Mapping[str, np.ndarray]) -> None:
    """Find its refusals cheaply, on small arrays. One that a variable has of its own may need the real shape."""
    for name, spec in model.parameters.items():
        if name not in given:
            has_own = "__init__" in model.graph.variables[name].attributes
            shape = spec.shape if has_own else tuple(min(length, _TRIAL_LENGTH) for length in spec.shape)
            if (trial := Spec(shape, spec.dtype)).size <= LARGEST_TRIAL:
                with drawing_from(RandomStream(0)):
                    _initialized(model, initializer, name, trial)


def stored_dtype(model: ModelSpecs, name: str) -> DType:
    """Parameters are kept in float32 or wider, whatever the graph computes in."""
    return model.dtypes[name] if name in model.graph.aux_names else widened(model.dtypes[name])


def starting_values(
    model: ModelSpecs, initializer: Any, given: Mapping[str, np.ndarray], seed: int
) -> dict[str, np.ndarray]:
    """Every parameter and auxiliary state."""
    values = {}
    with cpu(), _seeded(seed):
        for name, spec in model.parameters.items():
            value = given[name] if name in given else _initialized(model, initializer, name, spec)
            values[name] = value.astype(stored_dtype(model, name), copy=False)
    return values


def _initialized(model: ModelSpecs, initializer: Any, name: str, spec: Spec) -> np.ndarray:
    values = np.zeros(spec.shape, widened(spec.dtype))
    initialize(initializer, model.graph, name, NDArray(values, cpu()))
    return values


@contextlib.contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Users' initializers draw from `np.random`. This may run in the user's own process, so it is put back after."""
    with generators_kept(), drawing_from(RandomStream(seed, Purpose.WEIGHTS, seeds_user_code=True)) as stream:
        stream.prepare_user_code()
        yield
