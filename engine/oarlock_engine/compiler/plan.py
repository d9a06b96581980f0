"""A plan: the steps of a forward and a backward, and where each of their arrays lives."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple, Protocol

from oarlock_engine.backends.kernel import Site, Work
from oarlock_engine.compiler.tasks import NodeTask
from oarlock_engine.ir.arrays import Array, Layout, Spec
from oarlock_engine.ir.operator import Call


class Home(NamedTuple):
    """An array that the executor's owner provides."""

    role: Literal["variable", "gradient"]
    name: str


@dataclasses.dataclass(eq=False)
class Value:
    """An array of a plan. It lives in its `home`, or in the memory of its `base`, or else in the arena."""

    spec: Spec
    layout: Layout = Layout.PLAIN
    home: Home | None = None
    base: "Value | None" = None

    @property
    def root(self) -> "Value":
        return self.base or self


class BoundArrays(Protocol):
    """The real arrays, and the state, of one executor."""

    def array(self, value: Value | None) -> Array: ...

    def call(self, task: NodeTask, site: Site) -> Call: ...


@dataclasses.dataclass
class Step:
    label: str
    """What to say if it fails."""
    values: Sequence[Value]
    """Everything that it reads or writes."""
    bind: Callable[[BoundArrays], Work]
    eager: bool = False
    """It runs Python that looks at the values, and so cannot be replayed from a recording."""
    task: NodeTask | None = None
    phase: str = "other"
    kernel: str = ""
    results: Sequence[Value] = ()
    """The visible outputs, or the gradients, that its task writes."""

    @property
    def roots(self) -> set[Value]:
        return {value.root for value in self.values}


@dataclasses.dataclass
class Plan:
    forward: list[Step] = dataclasses.field(default_factory=list)
    backward: list[Step] = dataclasses.field(default_factory=list)
    feeds: dict[str, Value] = dataclasses.field(default_factory=dict)
    """The variables that are copied in before each forward."""
    outputs: list[Value] = dataclasses.field(default_factory=list)
    heads: dict[int, Value] = dataclasses.field(default_factory=dict)
    """The gradients that are copied in before each backward, by output."""
    feed_grads: dict[str, Value] = dataclasses.field(default_factory=dict)
    """The gradients of fed variables, whose shapes change with theirs, and so have no home."""
    states: Sequence[str] = ()
    """The variables that forward may change."""
    random_tasks: list[NodeTask] = dataclasses.field(default_factory=list)
    kernels: list[tuple[NodeTask, str]] = dataclasses.field(default_factory=list)
    """The name of the kernel that was chosen for each task."""
    offsets: dict[Value, int] = dataclasses.field(default_factory=dict)
    arena_bytes: int = 0
