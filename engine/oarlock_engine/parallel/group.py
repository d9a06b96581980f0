"""The executor group: one worker's shards, run one after another over one set of weights and one arena."""

import contextlib
import contextvars
import functools
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

from oarlock_engine.compiler.planner import LOSS_SCALE, Planner
from oarlock_engine.compiler.tasks import NodeTask
from oarlock_engine.ir.arrays import Array
from oarlock_engine.parallel.exchange import SoloExchange
from oarlock_engine.parallel.lockstep import Lockstep, common_states, with_members
from oarlock_engine.parallel.replica import Replica
from oarlock_engine.runtime.executor import GraphExecutor
from oarlock_engine.runtime.program import Arena, Program
from oarlock_engine.runtime.randomness import RandomStream, drawing_from

T = TypeVar("T")


def split_evenly(count: int, parts: int) -> list[range]:
    """As `np.array_split` does: lengths differ by at most one, and the longer come first."""
    size, longer = divmod(count, parts)
    return [range(part * size + min(part, longer), (part + 1) * size + min(part + 1, longer)) for part in range(parts)]


Keep = Callable[[int, list[Array]], T]
"""Is given a shard's number and its outputs, which the next shard overwrites, and makes of them what is wanted."""


class ShardBatch(NamedTuple):
    """One shard's part of a batch. An empty part is left out."""

    shard: int
    feeds: Mapping[str, Array]
    stream: RandomStream


running_shard = contextvars.ContextVar[int | None]("running_shard", default=None)


@contextlib.contextmanager
def _running(batch: ShardBatch) -> Iterator[None]:
    token = running_shard.set(batch.shard)
    try:
        with drawing_from(batch.stream):
            yield
    finally:
        running_shard.reset(token)


class ExecutorGroup:
    """A whole step reuses one arena for all shards. A separate `forward` keeps each shard's values for `backward`.

    A graph whose operators meet trains in lockstep instead, each shard with an arena and gradients of its own.
    """

    def __init__(
        self,
        planner: Planner,
        replica: Replica,
        loss_scale: Array | None = None,
        accumulated: Collection[str] = (),
        watched_inputs: Sequence[str] = (),
        arenas: dict[int, Arena] | None = None,
    ) -> None:
        """The gradients of `accumulated` weights add up from step to step, and `watched_inputs` get gradients too.

        Groups of one replica that never run at once may be given the same dict of `arenas`, which starts empty.
        """
        self.device = planner.device
        self._replica = replica
        self._arenas = {} if arenas is None else arenas
        is_alone = len(replica.aux) == 1 and isinstance(replica.parallel.exchange, SoloExchange)
        planner = planner.for_graph(with_members(planner.graph, is_alone))
        meets = any(node.op.meets for node in planner.graph.nodes if node.op)
        self._lockstep = Lockstep(lambda: replica.parallel.exchange, len(replica.aux)) if meets else None
        self._common_states = common_states(planner.graph)
        self._apart = {shard: replica.own_gradients(shard) for shard in list(replica.aux)[1:] if meets}
        """The gradients of the shards that do not write to the exchange's buffer."""
        layout, used = replica.parallel.layout, planner.graph.variables
        gradients = {name: array for name, array in replica.gradients.items() if name in used}
        self._unused = [
            array for name, array in replica.gradients.items() if name not in used and name not in accumulated
        ]
        self._overwritten = [array for name, array in replica.gradients.items() if name not in accumulated]
        buckets = [
            [name for name, part in layout.slices.items() if bucket.start <= part.start < bucket.stop]
            for bucket in (layout.buckets() if replica.parallel.exchange.overlaps and not watched_inputs else ())
        ]
        scale = {} if loss_scale is None else {LOSS_SCALE: loss_scale}
        self._executors = {}
        for shard, aux in replica.aux.items():
            arrays = {name: array for name, array in (replica.parameters | aux).items() if name in used}
            own = layout.views(self._apart[shard]) if shard in self._apart else gradients
            own = {name: own[name] for name in gradients}
            self._executors[shard] = GraphExecutor(planner, arrays | scale, own, self._arena(0), buckets=buckets)
        inputs = tuple((name, "write") for name in watched_inputs)
        self._first = tuple((name, "add" if name in accumulated else "write") for name in gradients) + inputs
        self._later = tuple((name, "add") for name in gradients) + inputs
        self._kernels: Sequence[tuple[NodeTask, str]] = ()
        self._graphs = 0
        self.input_grads: list[list[Array]] = []
        """Copies of those of the latest backward, for each shard."""

    def forward_backward(self, batches: Sequence[ShardBatch], keep: Keep[T], sends: bool = True) -> list[T]:
        """Leave the sum of these shards' gradients in the exchange, and give what `keep` makes of their outputs.

        It `sends` finished buckets early only if the exchange's `pull` is sure to come next.
        """
        # A bucket that is sent early belongs to the exchange's next round, which a meeting would take.
        sends = sends and self._lockstep is None

        def step(position: int, batch: ShardBatch) -> tuple[T, list[Array]]:
            executor = self._executor(batch.shard, position if self._lockstep else 0)
            on_bucket = self._replica.parallel.exchange.push if sends and batch is batches[-1] else lambda number: None
            program = executor.step(batch.feeds, True, self._grad_req(position), on_bucket)
            self._replica.trained_shards.add(batch.shard)
            self._kernels, self._graphs = program.plan.kernels, getattr(program.whole_step, "graphs", 0)
            return keep(batch.shard, _outputs(program)), self._input_grads(program)

        with self._summing_gradients(batches):
            results = self._run(step, batches, is_train=True)
        self.input_grads = [grads for _, grads in results]
        return [outputs for outputs, _ in results]

    def predict(self, batches: Sequence[ShardBatch], keep: Keep[T], is_train: bool = False) -> list[T]:
        def step(position: int, batch: ShardBatch) -> T:
            executor = self._executor(batch.shard, position if self._lockstep and is_train else 0)
            return keep(batch.shard, _outputs(executor.step(batch.feeds, is_train)))

        return self._run(step, batches, is_train)

    def forward(self, batches: Sequence[ShardBatch], keep: Keep[T], is_train: bool) -> list[T]:
        def forward(position: int, batch: ShardBatch) -> T:
            outputs = self._executor(batch.shard, position).forward(batch.feeds, is_train, self._grad_req(position))
            self._replica.trained_shards.update([batch.shard] * is_train)
            return keep(batch.shard, outputs)

        return self._run(forward, batches, is_train)

    def backward(self, batches: Sequence[ShardBatch], head_grads: Sequence[Sequence[Array | None]]) -> None:
        """`batches` are those of the latest `forward`."""

        def backward(position: int, batch: ShardBatch) -> list[Array]:
            return self._input_grads(self._executors[batch.shard].backward(head_grads[position]))

        with self._summing_gradients(batches):
            self.input_grads = self._run(backward, batches, is_train=True)

    def kernels(self) -> Counter[tuple[str, str]]:
        """How many nodes of the latest training step have each operator and kernel."""
        used = Counter(
            (task.op.title, "python" if task.op.runs_user_code else kernel) for task, kernel in self._kernels
        )
        return used + Counter({("step", "cuda graph"): self._graphs})

    def _arena(self, position: int) -> Arena:
        if position not in self._arenas:
            self._arenas[position] = Arena(self.device)
        return self._arenas[position]

    def _executor(self, shard: int, position: int) -> GraphExecutor:
        self._executors[shard].arena = self._arena(position)
        return self._executors[shard]

    def _grad_req(self, position: int) -> tuple[tuple[str, str], ...]:
        return self._later if position and not self._lockstep else self._first

    def _run(self, work: Callable[[int, ShardBatch], T], batches: Sequence[ShardBatch], is_train: bool) -> list[T]:
        def run(position: int) -> T:
            with _running(batches[position]):
                return work(position, batches[position])

        if not (self._lockstep and is_train):
            return [run(position) for position in range(len(batches))]
        works = {batch.shard: functools.partial(run, position) for position, batch in enumerate(batches)}
        results = self._lockstep.run(works)
        if not self._lockstep.had_every_shard:
            self._replica.share_aux(self._common_states, works.keys())
        return results

    @contextlib.contextmanager
    def _summing_gradients(self, batches: Sequence[ShardBatch]) -> Iterator[None]:
        total, self.input_grads = self._replica.parallel.exchange.gradients, []
        apart = [self._apart[batch.shard] for batch in batches if batch.shard in self._apart]
        unwritten = self._unused if len(apart) < len(batches) else self._overwritten if batches else [total]
        with self.device.active():
            for array in (*unwritten, *apart):
                array.fill(0)
        yield
        with self.device.active():
            for array in apart:
                total += array

    def _input_grads(self, program: Program) -> list[Array]:
        return [self.device.array(program.array(value)) for value in program.plan.feed_grads.values()]


def _outputs(program: Program) -> list[Array]:
    return [program.array(value) for value in program.plan.outputs]
