"""What a job's own code has come to hold on one worker: in its operators, for each shard, and in its variables."""

import contextlib
import itertools
import weakref
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from oarlock_engine.parallel.group import running_shard
from oarlock_jobs.shipping.snapshots import JobRestorer, JobSnapshots
from oarlock_jobs.shipping.variables import Changes, Variables
from oarlock_mx import _custom
from oarlock_mx.context import Context

Instances = dict[tuple[str, int], Any]
"""One shard's, by what the operator was made for, and a number among those that were made for the same."""


class UsersState:
    def __init__(self, roots: Sequence[Any], shards: Sequence[int], context: Context) -> None:
        """`roots` are the operators' classes, the optimizer and the metrics, as they were submitted."""
        self._variables = Variables(roots)
        self._context = context
        self.restorer = JobRestorer(context)
        self._instances: dict[int, Any] = {shard: weakref.WeakValueDictionary() for shard in shards}
        self._awaited: dict[int, Instances] = {shard: {} for shard in shards}
        """The snapshots of operators that have not been made again yet, such as a short last batch's."""

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        token = _custom.on_new_instance.set(self._meet)
        try:
            yield
        finally:
            _custom.on_new_instance.reset(token)

    def save(self) -> tuple[Changes, dict[int, Instances], JobSnapshots]:
        """The last takes the snapshots of other objects, and knows what all of them lack."""
        own = JobSnapshots()
        changes = self._variables.changes(own, doubtful_too=True)
        snapshots = JobSnapshots({id(part): name for name, part in self._variables.parts().items()})
        snapshots.lacking += own.lacking
        operators = {
            shard: self._awaited[shard] | {key: snapshots.take(each, type(each).__name__) for key, each in made.items()}
            for shard, made in self._instances.items()
        }
        return changes, operators, snapshots

    def load(self, changes: Changes, operators: Mapping[int, Instances]) -> None:
        self._variables.apply(changes, self.restorer)
        self.restorer = JobRestorer(self._context, self._variables.parts())
        self._awaited = {shard: dict(operators.get(shard, {})) for shard in self._awaited}

    def _meet(self, purpose: str, instance: Any) -> None:
        if (shard := running_shard.get()) is None:
            return
        made = self._instances[shard]
        key = next((purpose, number) for number in itertools.count() if (purpose, number) not in made)
        made[key] = instance
        if key in self._awaited[shard]:
            self.restorer.restore(instance, self._awaited[shard].pop(key))
