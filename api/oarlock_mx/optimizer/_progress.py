"""Bringing an optimizer, with its schedule and whatever they wrap, to where a saved one had come."""

import logging
from collections.abc import Mapping
from typing import Any

from oarlock_mx import _snapshots
from oarlock_mx._registry import option_names
from oarlock_mx.base import MXNetError
from oarlock_mx.context import Context, num_gpus
from oarlock_mx.optimizer import _states
from oarlock_mx.optimizer._base import Optimizer

_COUNTS = ("num_update", "begin_num_update", "begin_epoch", "_index_update_count", "_earlier_updates")
_SETTINGS = ("lr", "lr_mult", "wd_mult", "_chosen_lr_mult", "_chosen_wd_mult")
_BUILT_IN_PROGRESS = ("base_lr", "count", "cur_step_ind", "_origin", "_latest_lr", "_has_ended")
_NOTES = ("_unwritten", "_has_begun", "_default_was_passed")
_ABSENT = ("other", "")
_logger = logging.getLogger(__name__)


def take_over(optimizer: Optimizer, saved: Any) -> None:
    """Everything that was saved, settings included."""
    require_class(optimizer, saved[1])
    schedule = saved[2].get("lr_scheduler", _ABSENT)
    if schedule is not _ABSENT:
        require_class(optimizer.lr_scheduler, _class_name(None) if schedule is None else schedule[1])
    _restore(optimizer, {"_earlier_updates": 0} | saved[2])


def require_class(owner: Any, saved_class: str) -> None:
    if saved_class != _class_name(owner):
        raise MXNetError(f"The states were saved with {saved_class}, but here there is {_class_name(owner)}.")


def go_on(optimizer: Optimizer, own_start: Any, saved_start: Any, saved_now: Any) -> None:
    """What the saved run changed, except where this program has chosen otherwise. The other three are snapshots.

    Programs resume with a lower rate, or with a schedule that is shifted to count from the checkpoint. Those stand.
    """
    if not all(_is_object(each, type(optimizer).__name__) for each in (own_start, saved_start, saved_now)):
        return
    own, then, now, present = own_start[2], saved_start[2], saved_now[2], _snapshots.snapshot(optimizer)[2]
    settings = {*option_names(type(optimizer)), *_SETTINGS}
    taken = {}
    for name in now.keys() - {*_COUNTS, "lr_scheduler"}:
        if isinstance(inner := vars(optimizer).get(name), Optimizer):
            go_on(inner, own.get(name), then.get(name), now[name])
        elif _same((present if name in settings else own).get(name, _ABSENT), then.get(name, _ABSENT)):
            taken[name] = now[name]

    # An optimizer that has made updates is going back to better weights, often after its schedule lowered the rate.
    # That schedule stays as it is: a built-in one follows the count.
    is_fresh = _same(present.get("num_update"), own.get("num_update"))
    schedules = [each.get("lr_scheduler") for each in (own, then, now)]
    rates = [each.get("lr") for each in (own, then, now)]
    is_alike = _is_alike(*schedules) and (schedules[0] is None or _is_alike(*rates))
    if is_alike and is_fresh:
        taken["lr_scheduler"] = schedules[2]

    begin = own.get("begin_num_update")
    takes_counts = any(_same(begin, count) for count in (then.get("begin_num_update"), now.get("num_update")))
    if takes_counts:
        taken |= {"_earlier_updates": 0} | {name: now[name] for name in _COUNTS if name in now}
    clock = vars(optimizer).get("num_update", 0)
    _restore(optimizer, taken)
    if takes_counts and not is_alike and schedules[0] is not None and clock != optimizer.num_update:
        _logger.warning(
            "The states were saved at update %d, with another schedule or learning rate. As under MXNet, this "
            "schedule counts from %d. Pass begin_num_update=%d to have it count on.",
            *(optimizer.num_update, clock, optimizer.num_update),
        )
        optimizer._earlier_updates += optimizer.num_update - clock
        optimizer.num_update = clock


def _is_alike(own: Any, then: Any, now: Any) -> bool:
    """Whether each part of a snapshot is as the saved one was, at its start or at its end."""
    match own, then, now:
        case ("object", name, dict(parts)), ("object", saved_name, dict(first)), ("object", _, dict(last)):
            # A built-in schedule may be the very one that the saved run used, and have been taken further.
            has_run = "_origin" in parts or "_has_ended" in parts
            compared = parts.keys() - {*_NOTES, *(_BUILT_IN_PROGRESS if has_run else ())}
            return name == saved_name and all(
                _is_alike(parts[key], first.get(key, _ABSENT), last.get(key, _ABSENT)) for key in compared
            )
        case ("list" | "tuple", list(items)), ("list" | "tuple", list(first)), ("list" | "tuple", list(last)):
            if len(items) == len(first) == len(last):
                return all(map(_is_alike, items, first, last))
    return _same(own, then) or _same(own, now)


def _same(one: Any, other: Any) -> bool:
    if isinstance(one, tuple) or isinstance(other, tuple):
        return _states.to_bytes(one) == _states.to_bytes(other)
    return one == other


def _is_object(snapshot: Any, class_name: str) -> bool:
    return isinstance(snapshot, tuple) and snapshot[:2] == ("object", class_name)


def _restore(optimizer: Optimizer, attributes: Mapping[str, Any]) -> None:
    context = Context("gpu" if num_gpus() else "cpu")
    _snapshots.Restorer(context).restore(optimizer, ("object", type(optimizer).__name__, attributes))


def _class_name(owner: Any) -> str:
    return "no lr_scheduler" if owner is None else type(owner).__name__
