"""The steps by which a program's own module class updates its weights. It imports them from `mx.model`.

`param_arrays` and `grad_arrays` have a list for each parameter, with an array for each context.
"""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from oarlock_mx import kvstore as kvstores
from oarlock_mx.kvstore import KVStore
from oarlock_mx.ndarray.ndarray import NDArray
from oarlock_mx.optimizer._updater import update_all

_ByContext = Sequence[Sequence[Any]]


def _create_kvstore(kvstore: Any, num_device: int, arg_params: Mapping[str, NDArray]) -> tuple[Any, bool]:
    """The store, and whether the optimizer is to run in it. One context with no other copies needs none."""
    if kvstore is None or (isinstance(kvstore, str) and num_device == 1 and "dist" not in kvstore):
        return None, False
    store = kvstore if isinstance(kvstore, kvstores.KVStoreBase) else kvstores.create(kvstore)
    return store, os.environ.get("MXNET_UPDATE_ON_KVSTORE", "1") != "0" and store.is_capable(store.OPTIMIZER)


def _initialize_kvstore(
    kvstore: KVStore,
    param_arrays: _ByContext,
    arg_params: Mapping[str, NDArray],
    param_names: Sequence[str],
    update_on_kvstore: bool,
) -> None:
    """Every context of every copy starts from rank 0's values."""
    _for_keys(kvstore, "broadcast", list(param_names), [arg_params[name] for name in param_names], list(param_arrays))


def _update_params_on_kvstore(
    param_arrays: _ByContext, grad_arrays: _ByContext, kvstore: KVStore, param_names: Sequence[str] | None = None
) -> None:
    trained = list(_trained(grad_arrays))
    keys = _keys(kvstore, param_names, trained)
    _for_keys(
        kvstore, "pushpull", keys, [grad_arrays[index] for index in trained], [param_arrays[index] for index in trained]
    )


def _update_params(
    param_arrays: _ByContext,
    grad_arrays: _ByContext,
    updater: Callable[[int, NDArray, NDArray], Any],
    num_device: int,
    kvstore: KVStore | None = None,
    param_names: Sequence[str] | None = None,
) -> None:
    """A store only sums the gradients. Each context's copy of a weight is then updated under an index of its own."""
    trained = list(_trained(grad_arrays))
    if kvstore is not None:
        _for_keys(kvstore, "pushpull", _keys(kvstore, param_names, trained), [grad_arrays[index] for index in trained])
    # Not `num_device`: all the contexts of a Module share one array.
    updates = [
        (index * len(param_arrays[index]) + copy, gradient, weight)
        for index in trained
        for copy, (weight, gradient) in enumerate(zip(param_arrays[index], grad_arrays[index]))
    ]
    update_all(updater, updates)


def _for_keys(kvstore: Any, method: str, *lists: Sequence[Any]) -> None:
    """A program's own store may take only one key at a time."""
    for arguments in [lists] if isinstance(kvstore, KVStore) else zip(*lists):
        getattr(kvstore, method)(*arguments)


def _trained(grad_arrays: _ByContext) -> Iterator[int]:
    return (index for index, gradients in enumerate(grad_arrays) if gradients[0] is not None)


def _keys(kvstore: KVStore, param_names: Sequence[str] | None, indices: Sequence[int]) -> list[Any]:
    """Code from before the store had named keys passes no names, and means the order of initialization."""
    names = list(kvstore._values) if param_names is None else param_names
    return [names[index] for index in indices]
