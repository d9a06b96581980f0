"""The arrays or symbols that go into and come out of a loop's body: one, or lists of them nested to any depth."""

from collections.abc import Iterable, Iterator
from typing import Any


class Bundle:
    """`items` are the values in order. `what` is what errors call them."""

    def __init__(self, nested: Any, kind: type, what: str) -> None:
        self.items: list[Any] = []
        self._kind = kind
        self._what = what
        self._outline = self._flatten(nested)

    def like(self, items: Iterable[Any]) -> Any:
        """Other values, nested as these were."""
        return _fill(self._outline, iter(items))

    def require_count(self, other: "Bundle") -> None:
        if len(self.items) != len(other.items):
            raise ValueError(
                f"There are {len(self.items)} of {self._what}, but {len(other.items)} of {other._what}. "
                "They must match."
            )

    def require_some(self) -> None:
        if not self.items:
            raise ValueError(f"There must be at least one of {self._what}.")

    def _flatten(self, nested: Any) -> Any:
        # A symbol with several outputs stands for the list that the same operator gives in `nd`.
        if isinstance(nested, list | tuple) or _is_group(nested):
            return [self._flatten(item) for item in nested]
        if not isinstance(nested, self._kind):
            raise TypeError(f"Each of {self._what} must be a {self._kind.__name__}, not {type(nested).__name__}.")
        self.items.append(nested)
        return None


def _is_group(value: Any) -> bool:
    return hasattr(type(value), "list_outputs") and len(value) > 1


def _fill(outline: Any, items: Iterator[Any]) -> Any:
    return next(items) if outline is None else [_fill(part, items) for part in outline]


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
