"""Where each gate's weights lie in the one flat parameter of the `RNN` operator."""

import itertools
import math
from typing import Any, NamedTuple

from oarlock_engine.ir.arrays import Shape

GATES = {"rnn_relu": ("",), "rnn_tanh": ("",), "lstm": ("_i", "_f", "_c", "_o"), "gru": ("_r", "_z", "_o")}


class FusedLayout(NamedTuple):
    hidden: int
    layers: int
    mode: str
    bidirectional: bool

    @property
    def directions(self) -> str:
        return "lr" if self.bidirectional else "l"

    def shapes(self, features: int) -> dict[str, Shape]:
        """In the order in which they are stored, for an input of this width."""
        shapes: dict[str, Shape] = {}
        places = ("weight", "bias"), range(self.layers), self.directions, ("i2h", "h2h"), GATES[self.mode]
        for kind, layer, direction, source, gate in itertools.product(*places):
            below = self.hidden * len(self.directions) if layer else features
            columns = () if kind == "bias" else (below if source == "i2h" else self.hidden,)
            shapes[f"{direction}{layer}_{source}{gate}_{kind}"] = (self.hidden, *columns)
        return shapes

    def views(self, flat: Any) -> dict[str, Any]:
        fixed, with_one = (sum(map(math.prod, self.shapes(features).values())) for features in (0, 1))
        features, rest = divmod(flat.size - fixed, with_one - fixed)
        if rest or features < 1:
            raise ValueError(f"{flat.size} values are not the parameters of a fused RNN with {self._asdict()}.")
        shapes = self.shapes(features)
        edges = itertools.pairwise(itertools.accumulate(map(math.prod, shapes.values()), initial=0))
        return {name: flat[start:stop].reshape(shape) for (name, shape), (start, stop) in zip(shapes.items(), edges)}
