"""The kvstore of type "horovod"."""

from typing import Any

from oarlock_mx.horovod._group import join
from oarlock_mx.kvstore import KVStore, _by_key


class HorovodStore(KVStore):
    """A `dist_sync` store that initializes Horovod. As there, a key needs no `init`, and can be broadcast again."""

    def __init__(self) -> None:
        group = join()
        super().__init__("dist_sync", group.peers)
        self.local_rank = group.local_rank

    @property
    def type(self) -> str:
        return "horovod"

    def broadcast(self, key: Any, value: Any, out: Any, priority: int = 0) -> None:
        for name in _by_key(key, value):
            self._values.pop(name, None)
            self._copies.pop(name, None)
        super().broadcast(key, value, out, priority)

    def pushpull(self, key: Any, value: Any, out: Any = None, priority: int = 0) -> None:
        if new := {name: arrays[0] for name, arrays in _by_key(key, value).items() if name not in self._values}:
            self.init(list(new), list(new.values()))
        super().pushpull(key, value, out, priority)
