"""Checkpoints, as MXNet's pair of files, and what a callback is told of a batch."""

import logging
import os
from collections.abc import Mapping
from typing import Any, NamedTuple

from oarlock_engine.support.errors import FormatError
from oarlock_mx._calling import missing_attribute
from oarlock_mx._store_updates import (  # noqa: F401
    _create_kvstore,
    _initialize_kvstore,
    _update_params,
    _update_params_on_kvstore,
)
from oarlock_mx.ndarray.creation import load as _load_arrays
from oarlock_mx.ndarray.creation import save as _save_arrays
from oarlock_mx.ndarray.ndarray import NDArray
from oarlock_mx.symbol.symbol import Symbol
from oarlock_mx.symbol.symbol import load as _load_symbol

__all__ = ["BatchEndParam", "FeedForward", "load_checkpoint", "load_params", "save_checkpoint"]  # noqa: F822

_Prefix = str | os.PathLike[str]
_Params = dict[str, NDArray]


class BatchEndParam(NamedTuple):
    epoch: int
    nbatch: int
    eval_metric: Any
    locals: dict[str, Any] | None


def save_checkpoint(
    prefix: _Prefix,
    epoch: int,
    symbol: Symbol | None,
    arg_params: Mapping[str, NDArray],
    aux_params: Mapping[str, NDArray],
    remove_amp_cast: bool = True,
) -> None:
    """Write `PREFIX-EPOCH.params`, and `PREFIX-symbol.json` unless `symbol` is None.

    No graph here holds AMP casts, so the files are the same whatever `remove_amp_cast` is.
    """
    roles = {"arg": arg_params, "aux": aux_params}
    arrays = {f"{role}:{name}": values for role, params in roles.items() for name, values in params.items()}
    _save_arrays(_params_path(prefix, epoch), arrays)
    if symbol is not None:
        symbol.save(_symbol_path(prefix))
    logging.info('Saved checkpoint to "%s"', _params_path(prefix, epoch))


def load_params(prefix: _Prefix, epoch: int) -> tuple[_Params, _Params]:
    """The arguments and the auxiliary states of a checkpoint, on the host."""
    path = _params_path(prefix, epoch)
    arrays = _load_arrays(path) or {}
    if not isinstance(arrays, dict):
        raise FormatError(f"{path} is not a checkpoint: its arrays have no names. Read it with mx.nd.load.")
    roles: dict[str, _Params] = {"arg:": {}, "aux:": {}}
    for key, values in arrays.items():
        if key[:4] not in roles:
            raise FormatError(f"{path} is not a checkpoint: {key!r} lacks 'arg:' or 'aux:'. Read it with mx.nd.load.")
        roles[key[:4]][key[4:]] = values
    return roles["arg:"], roles["aux:"]


def load_checkpoint(prefix: _Prefix, epoch: int) -> tuple[Symbol, _Params, _Params]:
    """The symbol, the arguments and the auxiliary states that `save_checkpoint` wrote."""
    symbol, (arguments, states) = _load_symbol(_symbol_path(prefix)), load_params(prefix, epoch)
    # MXNet saves the states inside a branch or a loop as arguments.
    for name in symbol.list_auxiliary_states():
        if name in arguments and name not in states:
            states[name] = arguments.pop(name)
    return symbol, arguments, states


def _symbol_path(prefix: _Prefix) -> str:
    return f"{os.fspath(prefix)}-symbol.json"


def _params_path(prefix: _Prefix, epoch: int) -> str:
    return f"{os.fspath(prefix)}-{int(epoch):04d}.params"


def __dir__() -> list[str]:
    return [*globals(), "FeedForward"]


def __getattr__(name: str) -> Any:
    if name == "FeedForward":
        # It is built on Module, which needs this file first.
        from oarlock_mx._feed_forward import FeedForward

        return FeedForward
    return missing_attribute(__name__)(name)
