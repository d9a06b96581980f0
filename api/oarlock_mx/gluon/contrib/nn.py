"""`mx.gluon.contrib.nn`: branches side by side, BatchNorm over all contexts, pixel shuffles, and a sparse embedding."""

from collections.abc import Sequence
from typing import Any

from oarlock_mx import ndarray
from oarlock_mx._calling import missing_attribute
from oarlock_mx.context import num_gpus
from oarlock_mx.gluon.block import Block, HybridBlock
from oarlock_mx.gluon.nn import BatchNorm, HybridSequential, Sequential

__all__ = [
    "Concurrent",
    "HybridConcurrent",
    "Identity",
    "PixelShuffle1D",
    "PixelShuffle2D",
    "PixelShuffle3D",
    "SparseEmbedding",
    "SyncBatchNorm",
]


class SparseEmbedding(Block):
    """An embedding whose weight and gradient are both row_sparse."""

    def __init__(
        self, input_dim: int, output_dim: int, dtype: Any = "float32", weight_initializer: Any = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        storage = {"stype": "row_sparse", "grad_stype": "row_sparse"}
        shape = input_dim, output_dim
        self.weight = self.params.get("weight", shape=shape, dtype=dtype, init=weight_initializer, **storage)

    def forward(self, x: Any) -> Any:
        rows, width = self.weight.shape
        return ndarray.Embedding(x, self.weight.row_sparse_data(x), rows, width, self.weight.dtype, sparse_grad=True)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.weight.shape[0]} -> {self.weight.shape[1]}, {self.weight.dtype})"


class Concurrent(Sequential):
    """Gives its input to each block that was added, and joins their outputs along `axis`."""

    def __init__(self, axis: int = -1, prefix: str | None = None, params: Any = None) -> None:
        super().__init__(prefix, params)
        self.axis = axis

    def forward(self, x: Any) -> Any:
        return ndarray.concat(*[branch(x) for branch in self], dim=self.axis)


class HybridConcurrent(HybridSequential):
    """A Concurrent that can be hybridized."""

    def __init__(self, axis: int = -1, prefix: str | None = None, params: Any = None) -> None:
        super().__init__(prefix, params)
        self.axis = axis

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.concat(*[branch(x) for branch in self], dim=self.axis)


class Identity(HybridBlock):
    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return x


class SyncBatchNorm(BatchNorm):
    """BatchNorm over the rows of `num_devices` contexts together, by default all GPUs. A model job's are its shards."""

    def __init__(
        self,
        in_channels: int = 0,
        num_devices: int | None = None,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        center: bool = True,
        scale: bool = True,
        use_global_stats: bool = False,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        running_mean_initializer: Any = "zeros",
        running_variance_initializer: Any = "ones",
        **kwargs: Any,
    ) -> None:
        initializers = beta_initializer, gamma_initializer, running_mean_initializer, running_variance_initializer
        super().__init__(1, momentum, epsilon, center, scale, use_global_stats, *initializers, in_channels, **kwargs)
        del self._kwargs["axis"]
        self._kwargs |= {"ndev": self._get_num_devices() if num_devices is None else num_devices, "key": self.prefix}

    def _get_num_devices(self) -> int:
        return max(num_gpus(), 1)

    def hybrid_forward(self, F: Any, x: Any, gamma: Any, beta: Any, running_mean: Any, running_var: Any) -> Any:
        return F.contrib.SyncBatchNorm(x, gamma, beta, running_mean, running_var, name="fwd", **self._kwargs)


class _PixelShuffle(HybridBlock):
    """Makes each spatial axis `factor` times as long, out of neighbouring channels."""

    _rank: int

    def __init__(self, factor: int | Sequence[int]) -> None:
        super().__init__()
        self._factors = tuple(map(int, factor if isinstance(factor, Sequence) else [factor] * self._rank))
        if len(self._factors) != self._rank or min(self._factors) < 1:
            raise ValueError(f"{type(self).__name__} takes a factor from 1 up, or one for each axis, not {factor}.")

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        rank = self._rank
        # The last axis's factor varies fastest among the channels, so it is taken out first.
        for axis, factor in reversed(list(enumerate(self._factors))):
            x = F.reshape(x, shape=(0, -4, -1, factor, -2))
            x = F.transpose(x, axes=(0, 1, *range(3, 4 + axis), 2, *range(4 + axis, 3 + rank)))
            x = F.reshape(x, shape=(*[0] * (2 + axis), -3, -2))
        return x

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._factors if self._rank > 1 else self._factors[0]})"


class PixelShuffle1D(_PixelShuffle):
    _rank = 1


class PixelShuffle2D(_PixelShuffle):
    _rank = 2


class PixelShuffle3D(_PixelShuffle):
    _rank = 3


# Only a package can have submodules.
__path__: list[str] = []
__getattr__ = missing_attribute(__name__, also_as="basic_layers")
