"""What every optimizer shares: rates and their factors, counts of updates, and float32 copies of weights."""

import collections
import itertools
import math
import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, TypeGuard, TypeVar

import numpy as np

from oarlock_engine.ir.arrays import FLOAT32, HALF_DTYPES, Array, widened
from oarlock_engine.ir.devices import Device
from oarlock_engine.operators.math.update_rules import Rule, Updated
from oarlock_engine.optim.updates import Buffers, Rates, best_update
from oarlock_engine.parallel.data_parallel import WeightGroup
from oarlock_engine.runtime.sparse import DENSE, ROW_SPARSE, put_rows, values_at
from oarlock_mx import _tape
from oarlock_mx._default_rates import TakesRate
from oarlock_mx._progress import progress
from oarlock_mx._registry import Registry
from oarlock_mx._shape_mode import is_np_array
from oarlock_mx.lr_scheduler import _settle_rate
from oarlock_mx.ndarray.creation import zeros
from oarlock_mx.ndarray.ndarray import NDArray

_Class = TypeVar("_Class", bound=type)
_DEFAULT_RATE = 0.01
_HOOKS = ("update", "update_multi_precision", "create_state", "_get_lr", "_get_wd")


class Optimizer(TakesRate):
    """Subclasses define `create_state` and `update`. A parameter is known by an index, which `param_idx2name` names.

    Weight decay applies only to names that end in `_weight` or `_gamma`, unless `wd_mult` says otherwise.
    `rescale_grad` is 1 if not given, except in a job, where it is 1 / the rows in the batch.
    """

    _RATE_OPTION = "learning_rate"
    _overwrites_base_lr = True
    """Whether its rate beats a schedule's, when both were written or neither was."""
    _puts_master_last = False
    """Whether its multi-precision state is (momentum, float32 weight), as in MXNet, and not the other way round."""
    lr_scheduler: Any
    opt_registry: ClassVar[dict[str, Any]]
    aggregate_num = 0
    """Above 0, a subclass's updates get lists, of up to this many weights of one dtype."""
    _takes_lists = False
    """Whether its updates take lists of indices, weights, gradients and states."""
    _earlier_updates = 0
    """Those made under another schedule. They count for each weight, but not in `num_update`."""

    def __init__(
        self,
        rescale_grad: float | None = None,
        param_idx2name: Mapping[Any, str] | None = None,
        wd: float = 0.0,
        clip_gradient: float | None = None,
        learning_rate: float | None = None,
        lr_scheduler: Any = None,
        sym: Any = None,
        begin_num_update: int = 0,
        multi_precision: bool = False,
        param_dict: Mapping[Any, Any] | None = None,
    ) -> None:
        require_numbers(rescale_grad=rescale_grad, wd=wd, clip_gradient=clip_gradient, learning_rate=learning_rate)
        for name, value in (("learning_rate", learning_rate), ("wd", wd)):
            if value is not None and value < 0:
                raise ValueError(f"{name} cannot be negative, and it is {value}.")
        if lr_scheduler is not None and not callable(lr_scheduler):
            raise TypeError(f"lr_scheduler must be an LRScheduler, not {lr_scheduler!r}.")
        if lr_scheduler is not None:
            is_written = learning_rate is not None and not self._is_default(learning_rate)
            _settle_rate(lr_scheduler, learning_rate, is_written, self._overwrites_base_lr)
        self.lr: Any = _DEFAULT_RATE if learning_rate is None and lr_scheduler is None else learning_rate
        vars(self)["lr_scheduler"] = lr_scheduler
        self.rescale_grad = 1.0 if rescale_grad is None else rescale_grad
        self._rescale_given = rescale_grad is not None
        self.wd = wd
        self.allow_np_array = is_np_array()
        """Updaters that programs copied from MXNet's read it. Ours takes either kind of array."""
        self.clip_gradient = clip_gradient
        self.multi_precision = multi_precision
        self.num_update = self.begin_num_update = begin_num_update
        self._index_update_count: dict[Any, int] = {}
        self.param_dict = param_dict or {}
        self._name_parameters(param_idx2name or {}, sym)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "lr_scheduler" and value is not None and value is not vars(self).get(name):
            rate = vars(self).get("lr")
            is_written = rate is not None and rate is not _DEFAULT_RATE and not self._is_default(rate)
            # A schedule that has begun, or that has no base_lr, is not in want of a rate.
            if is_written and "base_lr" in getattr(value, "_unwritten", ()) and not value._has_begun:
                _settle_rate(value, rate, is_written, overwrites=False)
        super().__setattr__(name, value)

    def _name_parameters(self, names: Mapping[Any, str], symbol: Any) -> None:
        self.idx2name = dict(names)
        self.sym_info = () if symbol is None else (symbol.attr_dict(), symbol.list_arguments())
        self.set_lr_mult(getattr(self, "_chosen_lr_mult", {}))
        self.set_wd_mult(getattr(self, "_chosen_wd_mult", {}))

    @staticmethod
    def register(klass: _Class) -> _Class:
        """A class decorator that lets `create` find a subclass by its name."""
        return _registry.register(klass)

    @staticmethod
    def create_optimizer(name: str, **kwargs: Any) -> "Optimizer":
        return _registry.create(name, **kwargs)

    @property
    def learning_rate(self) -> float:
        progress.rate = rate = self.lr if self.lr_scheduler is None else self.lr_scheduler(self.num_update)
        return rate

    def set_learning_rate(self, lr: float) -> None:
        if self.lr_scheduler is not None:
            raise UserWarning("The learning rate cannot be set, because the optimizer's lr_scheduler decides it.")
        self.lr = lr

    def set_lr_mult(self, args_lr_mult: Mapping[Any, float]) -> None:
        """Factors on the learning rate, by name or index. They override those that the symbol's variables have."""
        self._chosen_lr_mult = dict(args_lr_mult)
        self.lr_mult = self._annotated("__lr_mult__") | self._chosen_lr_mult

    def set_wd_mult(self, args_wd_mult: Mapping[Any, float]) -> None:
        self._chosen_wd_mult = dict(args_wd_mult)
        undecayed = {name: 0.0 for name in self.idx2name.values() if not name.endswith(("_weight", "_gamma"))}
        self.wd_mult = undecayed | self._annotated("__wd_mult__") | self._chosen_wd_mult

    def create_state(self, index: Any, weight: NDArray) -> Any:
        """Whatever `update` needs to keep for one parameter."""

    def update(self, index: Any, weight: NDArray, grad: NDArray, state: Any) -> None:
        raise NotImplementedError(f"{type(self).__name__} must define update(index, weight, grad, state).")

    def create_state_multi_precision(self, index: Any, weight: NDArray) -> Any:
        if not self._keeps_master(weight):
            return self.create_state(index, weight)
        master = weight.astype(FLOAT32)
        return self._swapped_if_master_last((master, self.create_state(index, master)))

    def update_multi_precision(self, index: Any, weight: Any, grad: Any, state: Any) -> None:
        """As `update`, but with `multi_precision` a half-precision weight follows a float32 copy of itself."""
        is_list = isinstance(weight, list | tuple)
        if not any(map(self._keeps_master, weight if is_list else [weight])):
            self.update(index, weight, grad, state)
            return
        if is_list:
            for each in zip(index, weight, grad, state, strict=True):
                Optimizer.update_multi_precision(self, *each)
            return
        master, inner = self._swapped_if_master_last(state)
        self.update(index, master, self._for_master(grad).astype(FLOAT32), inner)
        master.copyto(weight)

    def _for_master(self, grad: NDArray) -> NDArray:
        """MXNet's fused updates of a float32 copy are never lazy."""
        return grad.tostype(DENSE) if grad._is_sparse and self._puts_master_last else grad

    def _swapped_if_master_last(self, state: Any) -> Any:
        """From the order that files have, with the float32 copy of the weight first, to this optimizer's; or back.

        A subclass that makes its own states keeps the files' order, since its pairs cannot be told from these.
        """
        kind = type(self)
        is_last = self._puts_master_last and type(state) is tuple and kind.create_state is BuiltInOptimizer.create_state
        return (
            state[::-1]
            if is_last and kind.create_state_multi_precision is Optimizer.create_state_multi_precision
            else state
        )

    def _keeps_master(self, weight: NDArray) -> bool:
        return self.multi_precision and weight._stored.dtype in HALF_DTYPES

    def _annotated(self, key: str) -> dict[Any, float]:
        attributes, arguments = self.sym_info or ({}, [])
        return {name: float(attributes[name][key]) for name in arguments if key in attributes.get(name, ())}

    def _update_count(self, index: Any) -> None:
        first = self.begin_num_update + self._earlier_updates
        for each in index if isinstance(index, list | tuple) else [index]:
            count = self._index_update_count[each] = self._index_update_count.get(each, first) + 1
            self.num_update = max(self.num_update, count - self._earlier_updates)

    def _get_lrs(self, indices: Sequence[Any]) -> list[float]:
        return list(map(self._get_lr, indices))

    def _get_wds(self, indices: Sequence[Any]) -> list[float]:
        return list(map(self._get_wd, indices))

    def _factor(self, kind: str, index: Any) -> float:
        if index in self.param_dict:
            return getattr(self.param_dict[index], kind)
        factors = getattr(self, kind)
        return factors.get(index, factors.get(self.idx2name.get(index), 1.0))

    def _get_lr(self, index: Any) -> float:
        return self.learning_rate * self._factor("lr_mult", index)

    def _get_wd(self, index: Any) -> float:
        return self.wd * self._factor("wd_mult", index)


class BuiltInOptimizer(Optimizer):
    """One that the engine has a formula for. It only counts updates and chooses their scalars."""

    def _rule(self, count: int) -> Rule:
        raise NotImplementedError

    def _rule_of(self, formula: Callable[..., Updated], state_count: int, count: int, **settings: Any) -> Rule:
        return Rule(formula, state_count, settings, self.rescale_grad, bound_or(self.clip_gradient, math.inf), count)

    def _next_update(self, index: Any) -> tuple[Rule, float, float]:
        """Count an update of one weight, and give its rule, learning rate and weight decay."""
        self._update_count(index)
        return self._rule(self._index_update_count[index]), self._get_lr(index), self._get_wd(index)

    def _next_step(self, indices: Iterable[tuple[Any, Any]]) -> list[WeightGroup]:
        """The same for many, each given by a key and its index. Neighbours that have one rule make a group."""
        updates = [(key, *self._next_update(index)) for key, index in indices]
        step = []
        for rule, alike in itertools.groupby(updates, lambda update: update[1]):
            keys, _, rates, decays = zip(*alike)
            step.append(WeightGroup(rule, keys, Rates(1.0, rates, decays)))
        return step

    def _is_lazy(self, weight: NDArray) -> bool:
        """Whether a row_sparse gradient's update leaves the weight's other rows, and their states, alone."""
        return False

    def _as_state(self, arrays: Sequence[NDArray]) -> Any:
        """The rule's states, in the form that MXNet's optimizer keeps them in."""
        return tuple(arrays) if len(arrays) > 1 else arrays[0] if arrays else None

    def create_state(self, index: Any, weight: NDArray) -> Any:
        rule = self._rule(1)
        # A subclass may pass them to the `*_update` operators, which are lazy only with states stored as the weight is.
        stype = weight.stype if weight._is_sparse and self._is_lazy(weight) else None
        arrays = [zeros(weight.shape, weight.context, weight.dtype, stype) for _ in range(rule.state_count)]
        return self._as_state([*arrays[:-1], weight.copy()] if rule.remembers_weight else arrays)

    def update(self, index: Any, weight: Any, grad: Any, state: Any) -> None:
        """Each argument may also be a list, with an item for each of several weights."""
        many = (
            zip(index, weight, grad, state, strict=True)
            if isinstance(weight, list | tuple)
            else [(index, weight, grad, state)]
        )
        self._update_together(
            [(index, [Updatable(weight, grad, arrays_in(state))]) for index, weight, grad, state in many]
        )

    def _update_together(self, updates: Sequence[tuple[Any, Sequence["Updatable"]]]) -> None:
        """One update for each index, made alike on each of its copies. A rule is traced once for all that share it."""
        work = self._work_for({position: copies for position, (_, copies) in enumerate(updates)})
        work(tuple(self._next_step((position, index) for position, (index, _) in enumerate(updates))))

    def _work_for(self, updates: Mapping[Any, Sequence["Updatable"]]) -> Callable[[Sequence[WeightGroup]], None]:
        """What makes a step on the copies of the weights that have these keys in it."""
        rows: dict[tuple[Device, int], dict[Any, list[Array]]] = collections.defaultdict(dict)
        touched: dict[tuple[Device, int], dict[Any, np.ndarray]] = collections.defaultdict(dict)
        for position, copies in updates.items():
            for number, (weight, grad, states) in enumerate(copies):
                device = weight._device
                for state in states:
                    # A mean square underflows in half precision. States are widened here and not in `create_state`,
                    # since a subclass's own `update` may need them in the weight's dtype, and loaded ones come in it.
                    if state._device is not device or state._stored.dtype in HALF_DTYPES:
                        state._data = device.array(state._stored, widened(state._stored.dtype))
                if grad.stype == ROW_SPARSE and self._is_lazy(weight):
                    if not len(keys := grad._parts.keys):
                        continue
                    touched[device, number][position], values = keys, grad._parts.values
                else:
                    values = grad._viewed()
                rows[device, number][position] = [weight._table(), device.take(values), *(s._table() for s in states)]
                for array in (weight, *states):
                    _tape.memory_of(array).writes += 1

        def work(step: Sequence[WeightGroup]) -> None:
            for place, arrays in rows.items():
                place[0].run(_take_step, step, arrays, touched[place])

        return work


class Updatable(NamedTuple):
    weight: NDArray
    grad: NDArray
    states: Sequence[NDArray]


def _take_step(
    device: Device, step: Sequence[WeightGroup], whole: Mapping[Any, Sequence[Array]], touched: Mapping[Any, np.ndarray]
) -> None:
    """For those of the step's weights that are on this device. Some have a gradient for only their `touched` rows."""
    rows = dict(whole)
    for position, keys in touched.items():
        weight, grad, *states = whole[position]
        weight, *states = (values_at(table, keys, device) for table in (weight, *states))
        rows[position] = [weight, grad, *states]
    wide = {position: [_widened(weight), _widened(grad), *states] for position, (weight, grad, *states) in rows.items()}
    for rule, positions, (rate, factors, decays) in step:
        if own := [each for each in zip(positions, factors, decays) if each[0] in rows]:
            positions, factors, decays = zip(*own)
            update = best_update(device, rule, [Buffers(wide[position]) for position in positions])
            update.apply(rule, Rates(rate, factors, decays))
    for position, (weight, *_) in rows.items():
        if wide[position][0] is not weight:
            weight[...] = wide[position][0].astype(weight.dtype)
    for position, keys in touched.items():
        (table, _, *tables), (weight, _, *states) = whole[position], rows[position]
        put_rows(device, [table, *tables], keys, [weight, *states])


def is_built_in(optimizer: Optimizer) -> TypeGuard[BuiltInOptimizer]:
    """Whether none of a user's code has a part in its updates."""
    return isinstance(optimizer, BuiltInOptimizer) and all(
        getattr(getattr(optimizer, hook), "__func__", None) is getattr(BuiltInOptimizer, hook) for hook in _HOOKS
    )


def arrays_in(state: Any) -> list[NDArray]:
    """Of a built-in optimizer's state."""
    return [part for part in (state if isinstance(state, tuple | list) else [state]) if part is not None]


def _widened(array: Array) -> Array:
    return array.astype(FLOAT32) if array.dtype in HALF_DTYPES else array


def bound_or(bound: float | None, unbounded: float) -> float:
    """MXNet turns a bound off with None, or with a number that is not positive."""
    return bound if bound is not None and bound > 0 else unbounded


def require_numbers(**options: Any) -> None:
    for name, value in options.items():
        if value is not None and not (isinstance(value, numbers.Real) and not math.isnan(value)):
            raise TypeError(f"{name} must be a number, not {value!r}.")


def require_fractions(**options: Any) -> None:
    for name, value in options.items():
        if not (isinstance(value, numbers.Real) and 0 <= float(value) < 1):
            raise ValueError(f"{name} must be at least 0 and less than 1, not {value!r}.")


_registry = Registry("optimizer", Optimizer)
Optimizer.opt_registry = _registry.classes
register = Optimizer.register
