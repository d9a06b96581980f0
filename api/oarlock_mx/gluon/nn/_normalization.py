"""Normalization layers. `scale` and `center` say whether gamma and beta are trained."""

from typing import Any

from oarlock_engine.ir.arrays import as_dtype, widened
from oarlock_mx.gluon._hybrid import HybridBlock
from oarlock_mx.gluon._parameter import Parameter


class _Normalization(HybridBlock):
    """Programs change a layer's private settings after making it, so those have MXNet's names."""

    _epsilon: float
    _axis: int
    _num_groups: int
    _kwargs: dict[str, Any]

    def __init__(self, settings: dict[str, Any], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._keep(settings)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        # As Oarlock 0.1.0 pickled them.
        if "_kwargs" not in state:
            self._keep(vars(self).pop("_settings"))

    def _keep(self, settings: dict[str, Any]) -> None:
        self._kwargs = settings
        for key, attribute in (("eps", "_epsilon"), ("axis", "_axis"), ("num_groups", "_num_groups")):
            if key in settings:
                setattr(self, attribute, settings[key])

    def _vector(self, name: str, length: int, init: Any, trained: bool, can_be_trained: bool = True) -> Parameter:
        return self.params.get(
            name,
            grad_req="write" if trained else "null",
            shape=(length,),
            init=init,
            allow_deferred_init=True,
            differentiable=can_be_trained,
        )

    def __repr__(self) -> str:
        settings = "".join(f"{key}={value!r}, " for key, value in self._kwargs.items())
        return f"{type(self).__name__}({settings}in_channels={self._reg_params['gamma'].shape[0] or None})"


class BatchNorm(_Normalization):
    """Normalizes each channel by the batch's statistics in training, and by their running means otherwise."""

    def __init__(
        self,
        axis: int = 1,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        center: bool = True,
        scale: bool = True,
        use_global_stats: bool = False,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        running_mean_initializer: Any = "zeros",
        running_variance_initializer: Any = "ones",
        in_channels: int = 0,
        **kwargs: Any,
    ) -> None:
        settings = {"axis": axis, "eps": epsilon, "momentum": momentum, "fix_gamma": not scale}
        super().__init__(settings | {"use_global_stats": use_global_stats}, **kwargs)
        self.gamma = self._vector("gamma", in_channels, gamma_initializer, scale, scale)
        self.beta = self._vector("beta", in_channels, beta_initializer, center, center)
        self.running_mean = self._vector("running_mean", in_channels, running_mean_initializer, False, False)
        self.running_var = self._vector("running_var", in_channels, running_variance_initializer, False, False)

    def _keep(self, settings: dict[str, Any]) -> None:
        self._kwargs = settings

    def cast(self, dtype: Any) -> None:
        """Its parameters stay in float32 beside half-precision data."""
        super().cast(widened(as_dtype(dtype)).type)

    def hybrid_forward(self, F: Any, x: Any, gamma: Any, beta: Any, running_mean: Any, running_var: Any) -> Any:
        return F.BatchNorm(x, gamma, beta, running_mean, running_var, name="fwd", **self._kwargs)


class BatchNormReLU(BatchNorm):
    """`BatchNorm`, and then ReLU."""

    def hybrid_forward(self, F: Any, x: Any, gamma: Any, beta: Any, running_mean: Any, running_var: Any) -> Any:
        return F.Activation(super().hybrid_forward(F, x, gamma, beta, running_mean, running_var), act_type="relu")


class LayerNorm(_Normalization):
    """Normalizes along `axis`."""

    def __init__(
        self,
        axis: int = -1,
        epsilon: float = 1e-5,
        center: bool = True,
        scale: bool = True,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        in_channels: int = 0,
        prefix: str | None = None,
        params: Any = None,
    ) -> None:
        super().__init__({"eps": epsilon, "axis": axis}, prefix=prefix, params=params)
        self.gamma = self._vector("gamma", in_channels, gamma_initializer, scale)
        self.beta = self._vector("beta", in_channels, beta_initializer, center)

    def hybrid_forward(self, F: Any, x: Any, gamma: Any, beta: Any) -> Any:
        return F.LayerNorm(x, gamma, beta, eps=self._epsilon, axis=self._axis)


class GroupNorm(_Normalization):
    """Normalizes each group of channels of each row. Gamma and beta have a value for each group."""

    def __init__(
        self,
        num_groups: int = 1,
        epsilon: float = 1e-5,
        center: bool = True,
        scale: bool = True,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        prefix: str | None = None,
        params: Any = None,
    ) -> None:
        super().__init__({"eps": epsilon, "num_groups": num_groups}, prefix=prefix, params=params)
        self.gamma = self._vector("gamma", num_groups, gamma_initializer, scale)
        self.beta = self._vector("beta", num_groups, beta_initializer, center)

    def hybrid_forward(self, F: Any, x: Any, gamma: Any, beta: Any) -> Any:
        return F.GroupNorm(x, gamma, beta, eps=self._epsilon, num_groups=self._num_groups)


class InstanceNorm(_Normalization):
    """Normalizes each channel of each row. The channels are on `axis`."""

    def __init__(
        self,
        axis: int = 1,
        epsilon: float = 1e-5,
        center: bool = True,
        scale: bool = False,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        in_channels: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__({"eps": epsilon, "axis": axis}, **kwargs)
        self.gamma = self._vector("gamma", in_channels, gamma_initializer, scale)
        self.beta = self._vector("beta", in_channels, beta_initializer, center)

    def hybrid_forward(self, F: Any, x: Any, gamma: Any, beta: Any) -> Any:
        def swapped(array: Any) -> Any:
            return array if self._axis == 1 else F.swapaxes(array, dim1=1, dim2=self._axis)

        return swapped(F.InstanceNorm(swapped(x), gamma, beta, name="fwd", eps=self._epsilon))
