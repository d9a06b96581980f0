"""Sharing objects and parameters among the replicas."""

import functools
import pickle
from collections.abc import Mapping
from typing import Any

import cloudpickle

from oarlock_mx.gluon._parameter import DeferredInitializationError, Parameter
from oarlock_mx.horovod._group import joined
from oarlock_mx.horovod.mxnet.mpi_ops import _checked, _named


def broadcast_object(obj: Any, root_rank: int = 0, name: str | None = None) -> Any:
    """The `obj` of `root_rank`."""
    group = joined()
    own = cloudpickle.dumps(obj) if group.is_root(root_rank) else None
    pickles = group.gather(f"{_named('broadcast_object', name)}(root_rank={root_rank})", own)
    return obj if own else pickle.loads(pickles[root_rank])


def allgather_object(obj: Any, name: str | None = None) -> list[Any]:
    """Every replica's `obj`, in order of rank."""
    return list(map(pickle.loads, joined().gather(f"{_named('allgather_object', name)}()", cloudpickle.dumps(obj))))


def broadcast_parameters(params: Any, root_rank: int = 0, prefix: str | None = None) -> None:
    """Give a dict's arrays or Parameters the values of `root_rank`. One that waits for its shape gets them then."""
    if not isinstance(params, Mapping):
        raise ValueError(f"params must be a dict, as from collect_params() or get_params(), not {params!r}.")
    copies: list[Any] = []
    for name, value in sorted(params.items()):
        try:
            copies += value.list_data() if isinstance(value, Parameter) else [value]
        except DeferredInitializationError:
            value._place = functools.partial(_place_and_broadcast, value, root_rank, f"{prefix or ''}{name}")
    joined().broadcast(_named("broadcast_parameters", prefix), _checked(copies), root_rank)


def _place_and_broadcast(parameter: Parameter, root_rank: int, name: str, *arguments: Any) -> None:
    del parameter._place
    parameter._place(*arguments)
    joined().broadcast(_named("broadcast_parameters", name), parameter.list_data(), root_rank)
