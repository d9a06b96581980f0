"""Blocks that are made of other blocks, or of a function."""

import warnings
from collections.abc import Callable, Iterator
from typing import Any

from oarlock_mx import ndarray
from oarlock_mx.gluon._block import Block
from oarlock_mx.gluon._hybrid import HybridBlock


class _Chain(Block):
    def add(self, *blocks: Block) -> None:
        for block in blocks:
            self.register_child(block)

    def _through(self, x: Any) -> Any:
        for block in self:
            x = block(x)
        return x

    def __getitem__(self, key: int | slice) -> Any:
        """A slice is a block of the same kind, over the same layers."""
        layers = list(self)
        if not isinstance(key, slice):
            return layers[key]
        part = type(self)(prefix=self.prefix)
        part.add(*layers[key])
        return part

    def __iter__(self) -> Iterator[Block]:
        return iter(self._children.values())

    def __len__(self) -> int:
        return len(self._children)


class Sequential(_Chain):
    """Runs the blocks that were added, one after another."""

    def forward(self, x: Any) -> Any:
        return self._through(x)

    def hybridize(self, active: bool = True, **kwargs: Any) -> None:
        if active and len(self) and all(isinstance(block, HybridBlock) for block in self):
            warnings.warn(
                f"Each layer of {self.name!r} is hybridized by itself. A HybridSequential would run them as one graph.",
                stacklevel=2,
            )
        super().hybridize(active, **kwargs)


class HybridSequential(_Chain, HybridBlock):
    """A Sequential that can be hybridized."""

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return self._through(x)


class Lambda(Block):
    """Calls `function`, or the operator of that name."""

    def __init__(self, function: str | Callable[..., Any], prefix: str | None = None) -> None:
        super().__init__(prefix)
        self._function_name = _name_of(function)
        self._function = function

    def forward(self, *args: Any) -> Any:
        return (getattr(ndarray, self._function) if isinstance(self._function, str) else self._function)(*args)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._function_name})"


class HybridLambda(HybridBlock):
    """Calls `function(F, x, ...)`, or the operator of that name."""

    def __init__(self, function: str | Callable[..., Any], prefix: str | None = None) -> None:
        super().__init__(prefix)
        self._function_name = _name_of(function)
        self._function = function

    def hybrid_forward(self, F: Any, x: Any, *args: Any) -> Any:
        return getattr(F, self._function)(x, *args) if isinstance(self._function, str) else self._function(F, x, *args)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._function_name})"


def _name_of(function: Any) -> str:
    if not callable(getattr(ndarray, function, None) if isinstance(function, str) else function):
        raise ValueError(f"{function!r} is neither a function nor the name of an operator.")
    return function if isinstance(function, str) else getattr(function, "__name__", type(function).__name__)
