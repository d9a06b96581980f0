"""The interface of a kvstore, for programs that bring their own."""

from typing import Any, TypeVar

from oarlock_mx._registry import Registry
from oarlock_mx.base import _as_list

_Class = TypeVar("_Class", bound=type)


class KVStoreBase:
    """A subclass defines `broadcast`, `pushpull` and `is_capable`. Once it is registered, `create` finds it by name."""

    OPTIMIZER = "optimizer"
    kv_registry: dict[str, Any]

    @staticmethod
    def register(klass: _Class) -> _Class:
        return stores.register(klass)

    def _left_to_subclasses(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not define the method or property that was used.")

    broadcast: Any = _left_to_subclasses
    pushpull: Any = _left_to_subclasses
    is_capable: Any = _left_to_subclasses
    set_optimizer: Any = _left_to_subclasses
    save_optimizer_states: Any = _left_to_subclasses
    load_optimizer_states: Any = _left_to_subclasses
    rank: Any = property(_left_to_subclasses)
    num_workers: Any = property(_left_to_subclasses)
    type: Any = property(_left_to_subclasses)


stores = Registry("kvstore", KVStoreBase)
KVStoreBase.kv_registry = stores.classes


@KVStoreBase.register
class TestStore(KVStoreBase):
    """The least that a store can be: it keeps nothing, and takes one key at a time."""

    type, rank, num_workers = "teststore", 0, 1

    @staticmethod
    def is_capable(capability: str) -> bool:
        require_capability(capability)
        return False

    def broadcast(self, key: Any, value: Any, out: Any, priority: int = 0) -> None:
        for target in _as_list(out):
            target[:] = value

    def pushpull(self, key: Any, value: Any, out: Any = None, priority: int = 0) -> None:
        first, *others = _as_list(value)
        total = sum((part.as_in_context(first.context) for part in others), first)
        self.broadcast(key, total, value if out is None else out)


def require_capability(capability: str) -> None:
    if capability.lower() != KVStoreBase.OPTIMIZER:
        raise ValueError(f"There is no capability {capability!r}; the only one is {KVStoreBase.OPTIMIZER!r}.")
