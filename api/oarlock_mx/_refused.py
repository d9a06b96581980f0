"""The few names of MXNet's that programs import on paths that never use them, and that fail by name when called."""

from typing import Any, NoReturn

from oarlock_engine.support.errors import EngineError, refusal


class Refused(type):
    """Their type. They are classes, since programs also subclass them and test `isinstance` against them."""

    _full_name: str

    def __getattr__(cls, name: str) -> Any:
        raise AttributeError(refusal(f"{cls._full_name}.{name}"))

    def __call__(cls, *args: Any, **kwargs: Any) -> NoReturn:
        raise EngineError(refusal(cls._full_name))


def refused(module: str, names: str) -> dict[str, Refused]:
    return {name: Refused(name, (), {"_full_name": f"{module}.{name}"}) for name in names.split()}
