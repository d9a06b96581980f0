"""The random functions, for `nd.random` and `sym.random` alike."""

from typing import Any

from oarlock_mx._operand import Operand, is_number


class Samplers:
    """The functions that give arrays of `kind`. Further keywords, such as `name`, go to the operator."""

    def __init__(self, kind: type[Operand]) -> None:
        self._kind = kind

    def uniform(
        self,
        low: Any = 0,
        high: Any = 1,
        shape: Any = None,
        dtype: Any = None,
        ctx: Any = None,
        out: Any = None,
        **kwargs: Any,
    ) -> Any:
        """Values drawn evenly from `low` up to `high`. If those are arrays, `shape` values for each pair."""
        return self._from_family("uniform", low, high, shape=shape, dtype=dtype, ctx=ctx, out=out, **kwargs)

    def normal(
        self,
        loc: Any = 0,
        scale: Any = 1,
        shape: Any = None,
        dtype: Any = None,
        ctx: Any = None,
        out: Any = None,
        **kwargs: Any,
    ) -> Any:
        """Normal values of mean `loc` and deviation `scale`. If those are arrays, `shape` values for each pair."""
        return self._from_family("normal", loc, scale, shape=shape, dtype=dtype, ctx=ctx, out=out, **kwargs)

    def exponential(
        self, scale: Any = 1, shape: Any = None, dtype: Any = None, ctx: Any = None, out: Any = None, **kwargs: Any
    ) -> Any:
        """Exponential values of mean `scale`."""
        return self._from_family("exponential", 1.0 / scale, shape=shape, dtype=dtype, ctx=ctx, out=out, **kwargs)

    def gamma(
        self,
        alpha: Any = 1,
        beta: Any = 1,
        shape: Any = None,
        dtype: Any = None,
        ctx: Any = None,
        out: Any = None,
        **kwargs: Any,
    ) -> Any:
        """Gamma values of shape `alpha` and scale `beta`."""
        return self._from_family("gamma", alpha, beta, shape=shape, dtype=dtype, ctx=ctx, out=out, **kwargs)

    def poisson(
        self, lam: Any = 1, shape: Any = None, dtype: Any = None, ctx: Any = None, out: Any = None, **kwargs: Any
    ) -> Any:
        """Poisson counts of mean `lam`, as floats."""
        return self._from_family("poisson", lam, shape=shape, dtype=dtype, ctx=ctx, out=out, **kwargs)

    def negative_binomial(
        self,
        k: Any = 1,
        p: Any = 1,
        shape: Any = None,
        dtype: Any = None,
        ctx: Any = None,
        out: Any = None,
        **kwargs: Any,
    ) -> Any:
        """Counts of failures before `k` successes of chance `p`, as floats."""
        return self._from_family("negative_binomial", k, p, shape=shape, dtype=dtype, ctx=ctx, out=out, **kwargs)

    def generalized_negative_binomial(
        self,
        mu: Any = 1,
        alpha: Any = 1,
        shape: Any = None,
        dtype: Any = None,
        ctx: Any = None,
        out: Any = None,
        **kwargs: Any,
    ) -> Any:
        """Counts of mean `mu` and variance `mu + alpha * mu ** 2`, as floats."""
        return self._from_family(
            "generalized_negative_binomial", mu, alpha, shape=shape, dtype=dtype, ctx=ctx, out=out, **kwargs
        )

    def randn(self, *shape: int, **kwargs: Any) -> Any:
        """`normal`, with the shape given as separate numbers, or that of `data`."""
        if not shape and "data" in kwargs:
            like = kwargs.pop("data").astype(kwargs.pop("dtype", None) or "float32")
            return self._call("_random_normal_like", like, **kwargs)
        return self.normal(shape=shape or None, **kwargs)

    def randint(
        self, low: int, high: int, shape: Any = None, dtype: Any = None, ctx: Any = None, out: Any = None, **kwargs: Any
    ) -> Any:
        """Integers drawn evenly from `low` up to, but not including, `high`."""
        return self._call("_random_randint", low, high, shape=shape, dtype=dtype, ctx=ctx, out=out, **kwargs)

    def shuffle(self, data: Any, **kwargs: Any) -> Any:
        """`data` with its first axis in a random order."""
        return self._call("_shuffle", data, **kwargs)

    def multinomial(
        self, data: Any, shape: Any = None, get_prob: bool = False, out: Any = None, dtype: Any = "int32", **kwargs: Any
    ) -> Any:
        """`shape` indices drawn from each row of probabilities, and with `get_prob` the logarithms of theirs."""
        return self._call("_sample_multinomial", data, shape=shape, get_prob=get_prob, out=out, dtype=dtype, **kwargs)

    def _from_family(self, family: str, *parameters: Any, **options: Any) -> Any:
        if all(map(is_number, parameters)):
            return self._call(f"_random_{family}", *parameters, **options)
        if all(isinstance(parameter, self._kind) for parameter in parameters):
            # The draw happens where its parameters are.
            return self._call(f"_sample_{family}", *parameters, **(options | {"ctx": None}))
        given = " and ".join(type(parameter).__name__ for parameter in parameters)
        raise ValueError(f"{family} takes only numbers or only {self._kind.__name__}s, not {given}.")

    def _call(self, operator: str, *args: Any, **options: Any) -> Any:
        return self._kind._apply(operator, args, {key: value for key, value in options.items() if value is not None})
