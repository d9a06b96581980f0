"""Which of the inputs' lengths a graph allows to change, found by trying others in its shape rules."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from oarlock_engine.ir.arrays import Shape
from oarlock_engine.ir.graph import Graph
from oarlock_engine.ir.inference import complete_shapes
from oarlock_engine.support.errors import EngineError

Place = tuple[str, int]
"""An input, and one of its axes."""
_NAMES = {2: ("batch", "length"), 3: ("batch", "length", "width"), 4: ("batch", "channels", "height", "width")}
_MOST_TRIED_TOGETHER = 6


class FreeAxis(NamedTuple):
    places: tuple[Place, ...]
    """Those that must have one length."""
    length: int
    """Never 1, at which it could not be told from an axis that broadcasts."""
    other: int


def with_lengths(shapes: Mapping[str, Shape], lengths: Mapping[tuple[Place, ...], int]) -> dict[str, Shape]:
    changed = {place: length for places, length in lengths.items() for place in places}
    return {name: tuple(changed.get((name, at), n) for at, n in enumerate(shape)) for name, shape in shapes.items()}


def accepts(graph: Graph, shapes: Mapping[str, Shape]) -> bool:
    try:
        complete_shapes(graph, shapes)
    except EngineError:
        return False
    return True


def free_axes(graph: Graph, inputs: Mapping[str, Shape], weights: Mapping[str, Shape]) -> dict[str, FreeAxis]:
    """By name. The graph accepts all of them at their `length`, and all at their `other` length."""
    found: dict[str, FreeAxis] = {}
    places = [(name, axis) for name, shape in inputs.items() for axis in range(len(shape))]

    def fits(group: tuple[Place, ...], length: int, at_others: bool) -> bool:
        lengths = {each.places: each.other if at_others else each.length for each in found.values()}
        return accepts(graph, {**weights, **with_lengths(inputs, lengths | {group: length})})

    for name, axis in places:
        taken, given = {place for each in found.values() for place in each.places}, inputs[name][axis]
        # Of the axes of length 1, only a batch is taken for one that may grow.
        if (name, axis) in taken or (
            given == 1
            and (
                axis > 1
                or any(each.places[0][0] == name and inputs[name][each.places[0][1]] == 1 for each in found.values())
            )
        ):
            continue
        equals = [
            place for place in places if place not in taken and place[0] != name and inputs[place[0]][place[1]] == given
        ]
        for group in _groups((name, axis), equals, largest_first=given == 1):
            if given == 1 and not fits(group, 2, False):
                continue
            length = max(given, 2)
            near, *far = _others(length, len(found))
            # Strides round, so a length that is fixed by a dense layer may still move a little.
            if other := next((each for each in far if fits(group, each, True)), None):
                other = near if fits(group, near, True) else other
                found[_name(name, axis, len(inputs[name]), found)] = FreeAxis(group, length, other)
                break
    return found


def _groups(first: Place, equals: Sequence[Place], largest_first: bool) -> Iterator[tuple[Place, ...]]:
    """At most one axis of each input. A batch of 1 might seem free by itself, since it broadcasts."""
    nearest = {place[0]: place for place in sorted(equals, key=lambda place: -abs(place[1] - first[1]))}
    sizes = range(len(nearest) + 1) if len(equals) <= _MOST_TRIED_TOGETHER else (0, 1)
    groups = [group for size in sizes for group in itertools.combinations(equals, size) if len(dict(group)) == size]
    groups = [tuple(nearest.values()), *groups[::-1]] if largest_first else [*groups, tuple(nearest.values())]
    return ((first, *group) for group in dict.fromkeys(groups))


def _others(length: int, earlier: int) -> list[int]:
    """Each axis gets another, so that two are not mistaken for each other. An odd step tests how strides round."""
    steps = [2 * earlier + 1, 32 * (earlier + 1), 32, length, -(length // 2)]
    return [length + step for step in steps if length + step > 1]


def _name(input_name: str, axis: int, rank: int, taken: Mapping[str, FreeAxis]) -> str:
    name = "batch" if not axis else _NAMES[rank][axis] if rank in _NAMES else f"axis{axis}"
    return f"{input_name}_{name}" if name in taken else name
