"""The arrays or symbols that go into and come out of a loop's body: one, or lists of them nested to any depth."""

from collections.abc import Iterable
from typing import Any

from oarlock_mx._nested import leaves, nest, structure_of


class Bundle:
    """`items` are the values in order. `what` is what errors call them."""

    def __init__(self, nested: Any, kind: type, what: str) -> None:
        def check(value: Any) -> None:
            if not isinstance(value, kind):
                raise TypeError(f"Each of {what} must be a {kind.__name__}, not {type(value).__name__}.")

        self._structure, self.items, self._what = structure_of(nested, check), leaves(nested), what

    def like(self, items: Iterable[Any]) -> Any:
        """Other values, nested as these were."""
        return nest(self._structure, iter(items), list)

    def require_count(self, other: "Bundle") -> None:
        if len(self.items) != len(other.items):
            raise ValueError(
                f"There are {len(self.items)} of {self._what}, but {len(other.items)} of {other._what}. "
                "They must match."
            )

    def require_some(self) -> None:
        if not self.items:
            raise ValueError(f"There must be at least one of {self._what}.")


def step_results(returned: Any, kind: type, states: Bundle) -> tuple[Bundle, Bundle]:
    """The outputs and the next states in what a loop's body returned."""
    if not isinstance(returned, list | tuple) or len(returned) != 2:
        raise TypeError(f"A loop's body must return (outputs, states), not {returned!r}.")
    outputs, following = (() if part is None else part for part in returned)
    next_states = Bundle(following, kind, "the states that the body returns")
    next_states.require_count(states)
    return Bundle(outputs, kind, "the body's outputs"), next_states


def iteration_limit(max_iterations: Any) -> int:
    if max_iterations is None:
        raise ValueError("while_loop needs max_iterations, which is the number of rows in its outputs.")
    limit = int(max_iterations.asscalar() if hasattr(type(max_iterations), "asscalar") else max_iterations)
    if limit < 1:
        raise ValueError(f"max_iterations must be at least 1, not {limit}.")
    return limit


def as_arguments(nested: Any) -> list[Any]:
    return nested if isinstance(nested, list) else [nested]
