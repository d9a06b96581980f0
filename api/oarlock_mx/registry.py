"""`mx.registry`: finding the subclasses of any class by name, as is done for initializers and metrics."""

from collections.abc import Callable
from typing import Any

from oarlock_mx._registry import Registry

__all__ = ["get_alias_func", "get_create_func", "get_register_func", "get_registry"]


def get_registry(base_class: type) -> dict[str, Any]:
    """A copy of the registered subclasses, by their names in lower case."""
    return dict(Registry(base_class.__name__, base_class).classes)


def get_register_func(base_class: type, nickname: str) -> Callable[..., Any]:
    """A class decorator. Errors call what it registers a `nickname`."""
    registry: Registry[Any] = Registry(nickname, base_class)

    def register(klass: Any, name: str | None = None) -> Any:
        """Add `klass` under `name`, or else under its own."""
        return registry.register(klass) if name is None else registry.register_as(klass, name)

    return register


def get_alias_func(base_class: type, nickname: str) -> Callable[..., Any]:
    registry: Registry[Any] = Registry(nickname, base_class)

    def alias(*aliases: str) -> Callable[[Any], Any]:
        """A class decorator that adds the class under these names."""
        return lambda klass: registry.register_as(klass, *aliases)

    return alias


def get_create_func(base_class: type, nickname: str) -> Callable[..., Any]:
    registry: Registry[Any] = Registry(nickname, base_class)

    def create(*args: Any, **kwargs: Any) -> Any:
        """An instance from a name, a dict or JSON, which comes first or under the nickname, and its arguments."""
        if not args and nickname not in kwargs:
            raise TypeError(f"Give the name of the {nickname}, first or as {nickname!r}.")
        return registry.create(*(args or [kwargs.pop(nickname)]), **kwargs)

    return create
