"""Nested `with` blocks whose innermost value belongs to the thread or task that entered it."""

import contextvars
from typing import Generic, TypeVar

T = TypeVar("T")


class ScopeStack(Generic[T]):
    """The stack lives in a context variable, not on the entered object, so two threads can enter one object."""

    def __init__(self, name: str, outermost: T) -> None:
        self._stack = contextvars.ContextVar[tuple[T, ...]](name, default=(outermost,))

    @property
    def current(self) -> T:
        return self._stack.get()[-1]

    def push(self, value: T) -> None:
        self._stack.set((*self._stack.get(), value))

    def pop(self) -> None:
        self._stack.set(self._stack.get()[:-1])

    def replace(self, value: T) -> None:
        self._stack.set((*self._stack.get()[:-1], value))
