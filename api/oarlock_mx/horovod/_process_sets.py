"""Horovod's process sets, of which there is only the one of all replicas."""

from oarlock_mx.base import MXNetError
from oarlock_mx.horovod._group import Group, joined


class _EveryReplica:
    process_set_id = 0

    @property
    def ranks(self) -> list[int]:
        return list(range(self.size()))

    def size(self) -> int:
        return joined().size

    def rank(self) -> int:
        return joined().rank

    def included(self) -> bool:
        return True


global_process_set = _EveryReplica()


def group_of(process_set: object) -> Group:
    if process_set is not global_process_set:
        raise MXNetError(f"Oarlock's only process_set is hvd.global_process_set, so {process_set!r} is not supported.")
    return joined()
