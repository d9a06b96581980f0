"""Built-in metrics, initializers and schedulers as a name and plain options, which can travel without pickle."""

import copy
from typing import Any

import numpy as np

from oarlock_mx import initializer, lr_scheduler, metric
from oarlock_mx._registry import option_names
from oarlock_mx.metric._tallied import TalliedMetric

_BUILT_IN = {
    value
    for module in (initializer, lr_scheduler, metric)
    for value in map(vars(module).get, module.__all__)
    if isinstance(value, type) and issubclass(value, (initializer.Initializer, lr_scheduler.LRScheduler, TalliedMetric))
} - {initializer.Initializer, lr_scheduler.LRScheduler}
_ATTRIBUTE_OF_OPTION = {"pwr": "power"}


def describe(obj: object) -> tuple[str, dict[str, Any]] | None:
    """The name and options from which its module's `create` builds the equal of `obj`, or None if there are none.

    An option is None, a bool, a number, a string or a list of those. What a metric has counted is left out.
    """
    cls = type(obj)
    if cls not in _BUILT_IN or (isinstance(obj, initializer.Constant) and not np.isscalar(obj.value)):
        return None
    if isinstance(obj, lr_scheduler.LRScheduler):
        obj = copy.copy(obj)
        obj._begin(follows=obj._was_given_a_rate())
    options = {option: _plain(_option(obj, option)) for option in option_names(cls)}
    if not all(map(_is_plain, options.values())):
        return None
    # Attributes that were set after construction may be more than the constructor can say, or will accept.
    try:
        rebuilt = cls(**options)
    except (TypeError, ValueError):
        return None
    ours, theirs = _settings(obj), _settings(rebuilt)
    return (cls.__name__.lower(), options) if ours.keys() == theirs.keys() and ours == theirs else None


def _option(obj: Any, option: str) -> Any:
    if option == "name":
        return obj.get_config()["name"]
    if option == "base_lr":
        return getattr(obj, "base_lr_orig", obj.base_lr)
    attribute = _ATTRIBUTE_OF_OPTION.get(option, option)
    return getattr(obj, attribute) if hasattr(obj, attribute) else obj._kwargs[option]


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    return [_plain(item) for item in value] if isinstance(value, list | tuple) else value


def _is_plain(value: Any) -> bool:
    items = value if isinstance(value, list) else [value]
    return all(item is None or type(item) in (bool, int, float, str) for item in items)


def _settings(obj: Any) -> dict[str, Any]:
    """The attributes that decide what `obj` does from a fresh start."""
    obj = copy.copy(obj)
    if isinstance(obj, TalliedMetric):
        obj.reset()
    settings = {name: _plain(value) for name, value in vars(obj).items()}
    if isinstance(obj, lr_scheduler.LRScheduler):
        # The rates that it never reads, and what it has noted of its past.
        unread = {"base_lr", "warmup_final_lr"} - lr_scheduler._rates(obj).keys()
        progress = {"count": 0, "cur_step_ind": 0} | settings
        return {name: value for name, value in progress.items() if name not in unread and not name.startswith("_")}
    for name in ("_kwargs", "_local_pool", "_global_pool"):
        settings.pop(name, None)
    return settings
