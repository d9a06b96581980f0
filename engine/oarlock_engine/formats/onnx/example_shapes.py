"""Shapes for the inputs of a model that was saved without any."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from oarlock_engine.formats.onnx.free_axes import accepts
from oarlock_engine.ir import legacy_shapes
from oarlock_engine.ir.arrays import UNKNOWN, Shape, is_complete
from oarlock_engine.ir.graph import Entry, Graph
from oarlock_engine.ir.inference import infer_shapes
from oarlock_engine.support.errors import EngineError

_BATCH, _LENGTH = 2, 16
_USUAL_SIDES = (224, 112, 32, 28, 8, 299, 64, 96, 128, 256, 227, 300, 320, 384, 416, 448, 512, 608, 640)
_LONGEST_SIDE = 128
_MOST_TRIALS = 600


def example_shapes(graph: Graph, given: Mapping[str, Shape], weights: Mapping[str, Shape]) -> dict[str, Shape]:
    """For every input: as it is `given`, as the graph declares it, or else the first usual shape that fits."""
    names = [name for name in graph.variables if name not in weights]
    known = {name: shape for name, shape in {**weights, **given}.items() if name in graph.variables}
    budget = iter(range(_MOST_TRIALS))

    def completed(shapes: Mapping[str, Shape]) -> Mapping[str, Shape] | None:
        try:
            found = infer_shapes(graph, shapes)
        except EngineError:
            if shapes is known:
                raise
            return None
        shapes = {**shapes, **{name: s for name in names if is_complete(s := found.get(Entry(graph.variables[name])))}}
        if (name := next((name for name in names if name not in shapes), None)) is None:
            return shapes if accepts(graph, shapes) else None
        tried = zip(_guesses(graph, name, weights, [shapes[each] for each in names if each in shapes]), budget)
        return next(filter(None, (completed({**shapes, name: guess}) for guess, _ in tried)), None)

    if (shapes := completed(known)) is None:
        listed = ", ".join(repr(name) for name in names if name not in given) or "the inputs"
        raise EngineError(f"The shape of {listed} does not follow from the model. Give it, as in data=1,3,224,224.")
    return {name: shapes[name] for name in names}


def _guesses(graph: Graph, name: str, weights: Mapping[str, Shape], others: Sequence[Shape]) -> Iterator[Shape]:
    if declared := legacy_shapes.declared(graph.variables[name].attributes):
        for side in (*_USUAL_SIDES, _LENGTH) if UNKNOWN in declared[1:] else (_LENGTH,):
            yield tuple(n if n != UNKNOWN else side if axis else _BATCH for axis, n in enumerate(declared))
        return
    reached = {graph.variables[name]}
    for node in graph.nodes:
        if node.op is None or reached.isdisjoint(graph.canonical(entry).node for entry in node.inputs):
            continue
        reached.add(node)
        own = [
            weights[entry.node.name] for entry in node.inputs if entry.node.op is None and entry.node.name in weights
        ]
        if node.op.name in ("Convolution", "Deconvolution") and own:
            yield from _images(node.op, own[0])
            return
        if node.op.name == "Embedding":
            yield from (*others, (_BATCH, _LENGTH), (_BATCH,))
            return
        if node.op.name in ("FullyConnected", "RNN") and not others:
            yield from _rows(own, graph, weights)
            return
    # Such as a mask, or each row's length.
    yield from dict.fromkeys(each for shape in others for each in (shape, shape[:2], shape[:1], shape[1:2]) if each)


def _images(op: Any, weight: Shape) -> Iterator[Shape]:
    is_last, rank = op.has_channels_last, len(weight) - 2
    channels = weight[0] if op.name == "Deconvolution" else weight[-1 if is_last else 1] * op.num_group
    for side in dict.fromkeys([*(_USUAL_SIDES if rank < 3 else (32, 16, 112)), *range(1, _LONGEST_SIDE)]):
        # A model may turn its images itself, or take them as flat rows.
        first, last = (_BATCH, channels, *[side] * rank), (_BATCH, *[side] * rank, channels)
        yield from (last, first) if is_last else (first, last)
        yield (_BATCH, channels * side**rank)


def _rows(own: Sequence[Shape], graph: Graph, weights: Mapping[str, Shape]) -> Iterator[Shape]:
    matrices = (shape for name in graph.variables if len(shape := weights.get(name, ())) == 2)
    widths = dict.fromkeys(itertools.chain((shape[1] for shape in (*own, *matrices) if len(shape) == 2), range(1, 257)))
    for width in widths:
        shapes = (_BATCH, width), (_BATCH, _LENGTH, width), (_LENGTH, _BATCH, width)
        yield from shapes if own and len(own[0]) == 2 else reversed(shapes)
