"""What every cell has: states, and unrolling over time."""

from collections.abc import Callable
from typing import Any

from oarlock_mx import ndarray
from oarlock_mx._shape_mode import of_current_kind
from oarlock_mx.gluon._block import Block
from oarlock_mx.gluon._hybrid import HybridBlock
from oarlock_mx.gluon._parameter_dict import ParameterDict
from oarlock_mx.gluon.parameter import tensor_types
from oarlock_mx.gluon.rnn._sequences import _format_sequence, _mask_sequence_variable_length, is_merged
from oarlock_mx.util import np_shape

Step = tuple[Any, list[Any]]
"""An output, or those of a whole sequence, and the states after it."""
StateInfo = list[dict[str, Any]]


def first_state(func: Callable[..., Any], name: str, keywords: dict[str, Any]) -> Any:
    if str(getattr(func, "__module__", "")).endswith(".numpy"):
        return func(**{key: value for key, value in keywords.items() if key != "__layout__"})
    with np_shape(False):
        state = func(name=name, **keywords)
    return of_current_kind(state) if isinstance(state, tensor_types) else state


class RecurrentCell(Block):
    """One step of a recurrent network: `output, states = cell(input, states)`. A subclass defines `state_info`."""

    def __init__(self, prefix: str | None = None, params: ParameterDict | None = None) -> None:
        super().__init__(prefix=prefix, params=params)
        self._modified = False
        self.reset()

    def reset(self) -> None:
        """Forget the sequence so far, before another."""
        self._counter = self._init_counter = -1
        for child in self._children.values():
            if hasattr(child, "reset"):
                child.reset()

    def state_info(self, batch_size: int = 0) -> StateInfo:
        """For each state, the keywords that make it."""
        raise NotImplementedError(f"{type(self).__name__} must define state_info.")

    def begin_state(self, batch_size: int = 0, func: Callable[..., Any] = ndarray.zeros, **kwargs: Any) -> list[Any]:
        """The first states, each made by `func`. For symbols, a batch size of 0 is inferred."""
        self._require_unmodified()
        states = []
        for info in self.state_info(batch_size):
            self._init_counter += 1
            states.append(first_state(func, f"{self._prefix}begin_state_{self._init_counter}", (info or {}) | kwargs))
        return states

    def _require_unmodified(self) -> None:
        if self._modified:
            raise ValueError(f"This {type(self).__name__} is inside a modifier, such as ZoneoutCell. Use that instead.")

    def unroll(
        self,
        length: int,
        inputs: Any,
        begin_state: Any = None,
        layout: str = "NTC",
        merge_outputs: bool | None = None,
        valid_length: Any = None,
    ) -> Step:
        """Run `length` steps over one array with a time axis, or over a list. `merge_outputs` asks for either form.

        Beyond an example's `valid_length` its outputs are zeros, and its last states are those at that length.
        """
        self.reset()
        steps, axis, F, batch_size = _format_sequence(length, inputs, layout, False)
        states = _get_begin_state(self, F, begin_state, steps, batch_size)
        outputs: Any = []
        history = []
        for step in steps:
            output, states = self(step, states)
            outputs.append(output)
            history.append(states)
        if valid_length is not None:
            stacks = (F.stack(*values, axis=0) for values in zip(*history))
            states = [F.SequenceLast(stack, valid_length, use_sequence_length=True, axis=0) for stack in stacks]
            outputs = _mask_sequence_variable_length(F, outputs, length, valid_length, axis, True)
        if merge_outputs is not None:
            outputs = _format_sequence(len(steps), outputs, layout, merge_outputs)[0]
        return outputs, states

    def _get_activation(self, F: Any, inputs: Any, activation: Any, **kwargs: Any) -> Any:
        """`activation` is an `act_type`, a block, or a function that takes a `name`."""
        if isinstance(activation, str):
            return F.Activation(inputs, act_type=activation, **kwargs)
        return activation(inputs) if isinstance(activation, Block) else activation(inputs, **kwargs)

    def forward(self, *args: Any) -> Any:
        self._counter += 1
        return super().forward(*args)


class HybridRecurrentCell(RecurrentCell, HybridBlock):
    """A cell that defines `hybrid_forward(F, inputs, states, ...)`."""

    _steps_in_python = False
    """One trace cannot serve for all its steps, as when it remembers something beside its states."""

    def hybridize(self, active: bool = True, **kwargs: Any) -> None:
        super().hybridize(active, **kwargs)
        if any(getattr(block, "_steps_in_python", False) for _, block in self._blocks()):
            self._active = False


def _get_begin_state(cell: RecurrentCell, F: Any, begin_state: Any, inputs: Any, batch_size: int) -> Any:
    """`begin_state`, or if that is None zeros, where the inputs are."""
    if begin_state is not None:
        return begin_state
    if F is not ndarray:
        return cell.begin_state(func=F.zeros, batch_size=batch_size)
    with (inputs if is_merged(inputs) else inputs[0]).context:
        return cell.begin_state(func=F.zeros, batch_size=batch_size)
