"""Dense, Embedding, Dropout and Flatten."""

from collections.abc import Mapping, Sequence
from typing import Any

from oarlock_mx.gluon._hybrid import HybridBlock
from oarlock_mx.gluon.nn._activations import Activation


class WeightedLayer(HybridBlock):
    """A layer with a weight, and perhaps a bias and an activation."""

    def _build(
        self,
        shape: Sequence[int],
        outputs: int,
        use_bias: bool,
        initializers: tuple[Any, Any],
        activation: str | None,
        **options: Any,
    ) -> None:
        options["allow_deferred_init"] = True
        self.weight = self.params.get("weight", shape=shape, init=initializers[0], **options)
        self.bias = self.params.get("bias", shape=(outputs,), init=initializers[1], **options) if use_bias else None
        with self.name_scope():
            self.act = None if activation is None else Activation(activation, prefix=f"{activation}_")

    def _activated(self, x: Any) -> Any:
        return x if self.act is None else self.act(x)


class Dense(WeightedLayer):
    """activation(x · weightᵀ + bias), over all axes but the first; or without `flatten`, over the last."""

    def __init__(
        self,
        units: int,
        activation: str | None = None,
        use_bias: bool = True,
        flatten: bool = True,
        dtype: Any = "float32",
        weight_initializer: Any = None,
        bias_initializer: Any = "zeros",
        in_units: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._units, self._in_units, self._flatten = units, in_units, flatten
        self._build((units, in_units), units, use_bias, (weight_initializer, bias_initializer), activation, dtype=dtype)

    def hybrid_forward(self, F: Any, x: Any, weight: Any, bias: Any = None) -> Any:
        options = {"num_hidden": self._units, "flatten": self._flatten, "no_bias": bias is None}
        return self._activated(F.FullyConnected(x, weight, bias, name="fwd", **options))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.weight.shape[1] or None} -> {self._units}, {self.act or 'linear'})"


class Embedding(HybridBlock):
    """A vector of `output_dim` values for each index below `input_dim`.

    With `sparse_grad`, its gradient has only the rows that were looked up, and a lazy optimizer updates only those.
    """

    _options: Mapping[str, bool] = {}

    def __init__(
        self,
        input_dim: int,
        output_dim: int,
        dtype: Any = "float32",
        weight_initializer: Any = None,
        sparse_grad: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._options = {"sparse_grad": True} if sparse_grad else {}
        self.weight = self.params.get(
            "weight",
            shape=(input_dim, output_dim),
            dtype=dtype,
            init=weight_initializer,
            grad_stype="row_sparse" if sparse_grad else "default",
        )

    def hybrid_forward(self, F: Any, x: Any, weight: Any) -> Any:
        rows, width = self.weight.shape
        return F.Embedding(
            x, weight, name="fwd", input_dim=rows, output_dim=width, dtype=self.weight.dtype, **self._options
        )

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.weight.shape[0]} -> {self.weight.shape[1]}, {self.weight.dtype})"


class Dropout(HybridBlock):
    """In training, zeroes a fraction `rate` of the values and scales up the rest. Along `axes`, one draw is shared."""

    def __init__(self, rate: float, axes: Sequence[int] = (), **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._rate, self._axes = rate, axes

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.Dropout(x, name="fwd", p=self._rate, axes=self._axes) if self._rate else F.identity(x)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(p = {self._rate}, axes={self._axes})"


class Flatten(HybridBlock):
    """Merges all axes but the first."""

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.Flatten(x)

    def __repr__(self) -> str:
        return type(self).__name__
