"""Reading the `.states` files that MXNet wrote. They are pickles, but nothing that they name is imported or run."""

import io
import pickle
import pickletools
from typing import Any

from oarlock_engine.formats.params import read_lone_array
from oarlock_engine.support.errors import FormatError, refusal
from oarlock_mx.context import cpu
from oarlock_mx.ndarray.ndarray import NDArray
from oarlock_mx.optimizer._base import Optimizer
from oarlock_mx.optimizer._built_in import LBSGD

_SOURCE = "MXNet's file of optimizer states"
_DEEPEST, _WIDEST = 3, 16


def is_pickle(data: bytes) -> bool:
    return data[:1] in (b"\x80", b"(")


def read(data: bytes, optimizer: Optimizer) -> tuple[dict[Any, Any], Any]:
    """The states, as Oarlock's files have them; and the optimizer for `as_snapshot`, if that was saved."""
    if isinstance(optimizer, LBSGD):
        raise FormatError(refusal("Loading the states of MXNet's LBSGD"))
    match _unpickled(data):
        case dict(pickled):
            saved = None
        case (dict(pickled), _Inert(state=dict()) as owner):
            saved = owner
        case _:
            raise FormatError("This pickle does not hold optimizer states.")
    states = {index: _state(state, _DEEPEST) for index, state in pickled.items()}
    if optimizer._puts_master_last:
        states = {index: state[::-1] if isinstance(state, tuple) else state for index, state in states.items()}
    return states, saved


class _Inert:
    """Stands for any class or function that the pickle names, and for what calling it would give."""

    state: Any = None

    def __init__(self, *args: Any) -> None: ...

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if name == "bytearray":
            return lambda data=b"", encoding=None: data.encode("latin-1") if isinstance(data, str) else data
        if name == "_reconstructor":
            return lambda cls, base, state: cls()
        return type(name, (_Inert,), {})


def _unpickled(data: bytes) -> Any:
    try:
        # The unpickler allocates whatever a length or a memo's index claims, so those are checked first.
        for opcode, argument, _ in pickletools.genops(data):
            if opcode.name.endswith("PUT") and (argument or 0) > len(data):
                raise ValueError("an index is out of range")
        return _Unpickler(io.BytesIO(data), encoding="latin-1").load()
    except Exception as error:
        raise FormatError(f"{_SOURCE} is truncated or damaged: {error}.") from None


def as_snapshot(value: Any, live: Any, depth: int = 6) -> Any:
    """The plain parts of something unpickled, and of the objects in it for which `live` has one of the same class.

    Anything else gives `...`, and stays as the program made it.
    """
    match value:
        case None | bool() | int() | float() | str():
            return value
        case _Inert(state=dict(attributes)) if depth and type(value).__name__ == type(live).__name__:
            own = getattr(live, "__dict__", {})
            if isinstance(live, Optimizer):
                names = own.keys() - {"param_dict", "idx2name", "sym_info"}
                attributes = {name: attributes[name] for name in names if attributes.get(name) is not None}
            found = {name: as_snapshot(item, own.get(name), depth - 1) for name, item in attributes.items()}
            return "object", type(live).__name__, {name: item for name, item in found.items() if item is not ...}
        case tuple() | list() if depth:
            own = iter(live if isinstance(live, tuple | list) else ())
            items = [as_snapshot(item, next(own, None), depth - 1) for item in value]
            return ... if ... in items else (type(value).__name__, items)
        case dict() if depth:
            pairs = [tuple(as_snapshot(part, None, depth - 1) for part in pair) for pair in value.items()]
            return ... if any(... in pair for pair in pairs) else ("dict", pairs)
    return ...


def _state(value: Any, depth: int) -> Any:
    match value:
        case None | int() | float():
            return value
        case _Inert(state={"handle": bytes(raw)}):
            return NDArray(read_lone_array(raw, _SOURCE), cpu())
        case tuple() | list() if depth and len(value) <= _WIDEST:
            return type(value)(_state(part, depth - 1) for part in value)
    raise FormatError(refusal(f"{_SOURCE}, with this {type(value).__name__} in a state,"))
