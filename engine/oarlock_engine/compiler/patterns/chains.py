"""Elementwise operators whose results only feed each other."""

from oarlock_engine.compiler.patterns.merging import Merger, is_single_precision
from oarlock_engine.compiler.tasks import NodeTask
from oarlock_engine.operators.math.chain import Chain, Link

_LONGEST_CHAIN = 16


def merge_chain(merger: Merger, task: NodeTask) -> None:
    """The chain that ends at this task. Tasks must be tried from the last to the first."""

    def joins(part: NodeTask) -> bool:
        # A part with a smaller result would be computed again for every element that it is broadcast to.
        result = part.outputs[0].spec
        fits = result.shape == shape and merger.kernels[Chain][0].joins_chains(part.op, result)
        return fits and is_single_precision(*part.inputs, *part.outputs)

    shape = task.outputs[0].spec.shape
    if not joins(task):
        return
    # A part is taken only after all that read it, so the reverse of this order is one in which they can run.
    parts = [task]
    for part in parts:
        for slot in part.inputs:
            maker = merger.maker(slot)
            is_free = maker not in parts and len(parts) < _LONGEST_CHAIN and merger.readers[slot] <= set(parts)
            if maker and is_free and joins(maker):
                parts.append(maker)
    if len(parts) == 1:
        return
    parts.reverse()
    made = {part.outputs[0]: number for number, part in enumerate(parts)}
    inputs = list(dict.fromkeys(slot for part in parts for slot in part.inputs if slot not in made))
    links = (
        Link(part.op, tuple(made[slot] - number if slot in made else inputs.index(slot) for slot in part.inputs))
        for number, part in enumerate(parts)
    )
    merger.merge(parts, Chain(tuple(links)), inputs)
