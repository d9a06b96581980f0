"""Attributes that apply to every symbol made in a block."""

from collections.abc import Mapping
from typing import Self

from oarlock_mx._scope import ScopeStack

__all__ = ["AttrScope"]


class _HasCurrent(type):
    def __dir__(cls) -> list[str]:
        return [*super().__dir__(), "current"]

    @property
    def current(cls) -> "AttrScope":
        """This thread's. Assigning to it lasts until the innermost `with` block ends."""
        return _scopes.current

    @current.setter
    def current(cls, value: "AttrScope") -> None:
        _scopes.replace(value)


class AttrScope(metaclass=_HasCurrent):
    """`with AttrScope(lr_mult="0.1"):` gives those attributes to each symbol made inside. Inner scopes win."""

    def __init__(self, **attributes: str) -> None:
        for key, value in attributes.items():
            if not isinstance(value, str):
                raise ValueError(f"Attributes are strings, but {key} is {value!r}.")
        self._attributes = attributes

    @property
    def _attr(self) -> dict[str, str]:
        """MXNet's name for them, which programs read."""
        return self._attributes

    def get(self, attr: Mapping[str, str] | None) -> dict[str, str]:
        return {**self._attributes, **(attr or {})}

    def __enter__(self) -> Self:
        _scopes.push(AttrScope(**_scopes.current.get(self._attributes)))
        return self

    def __exit__(self, *exception: object) -> None:
        _scopes.pop()


_scopes = ScopeStack("attribute_scope", AttrScope())
