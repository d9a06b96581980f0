"""`mx.gluon.rnn.rnn_layer`: stacks of recurrent layers, each of which is one call of the `RNN` operator."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

from oarlock_mx import ndarray, symbol
from oarlock_mx._fused_layout import GATES
from oarlock_mx.gluon._hybrid import HybridBlock
from oarlock_mx.gluon._parameter import Parameter
from oarlock_mx.gluon.parameter import tensor_types
from oarlock_mx.gluon.rnn._base import StateInfo, first_state
from oarlock_mx.gluon.rnn._cells import GRUCell, LSTMCell, RNNCell
from oarlock_mx.gluon.rnn._containers import BidirectionalCell, HybridSequentialRNNCell
from oarlock_mx.gluon.rnn._modifiers import DropoutCell
from oarlock_mx.ndarray.ndarray import NDArray

__all__ = ["GRU", "LSTM", "RNN"]

_CELL_PARAMETERS = ("i2h_weight", "h2h_weight", "i2h_bias", "h2h_bias")


class _RNNLayer(HybridBlock):
    """`layer(inputs)` gives the outputs, and `layer(inputs, states)` the outputs and the last states.

    With `use_sequence_length`, a third argument has the length of each sequence. Toolkits read the private attributes.
    """

    def __init__(
        self,
        hidden_size: int,
        num_layers: int,
        layout: str,
        dropout: float,
        bidirectional: bool,
        input_size: int,
        i2h_weight_initializer: Any,
        h2h_weight_initializer: Any,
        i2h_bias_initializer: Any,
        h2h_bias_initializer: Any,
        mode: str,
        projection_size: int | None = None,
        h2r_weight_initializer: Any = None,
        lstm_state_clip_min: float | None = None,
        lstm_state_clip_max: float | None = None,
        lstm_state_clip_nan: bool = False,
        dtype: Any = "float32",
        use_sequence_length: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if layout not in ("TNC", "NTC"):
            raise ValueError(f"The layout of {type(self).__name__} must be 'TNC' or 'NTC', not {layout!r}.")
        self._hidden_size, self._projection_size, self._input_size = hidden_size, projection_size or None, input_size
        self._num_layers, self._dir, self._layout = num_layers, 2 if bidirectional else 1, layout
        self._mode, self._gates, self._dropout = mode, len(GATES[mode]), dropout
        self._i2h_weight_initializer, self._i2h_bias_initializer = i2h_weight_initializer, i2h_bias_initializer
        self._h2h_weight_initializer, self._h2h_bias_initializer = h2h_weight_initializer, h2h_bias_initializer
        self._h2r_weight_initializer = h2r_weight_initializer
        self._lstm_state_clip_min, self._lstm_state_clip_max = lstm_state_clip_min, lstm_state_clip_max
        self._lstm_state_clip_nan, self._use_sequence_length = lstm_state_clip_nan, use_sequence_length
        self._dtype = dtype
        self.skip_states = False
        width, outputs = hidden_size * self._gates, projection_size or hidden_size
        for layer, direction in self._sweeps():
            below = outputs * self._dir if layer else input_size
            shapes = dict(zip(_CELL_PARAMETERS, [(width, below), (width, outputs), (width,), (width,)]))
            if projection_size:
                shapes["h2r_weight"] = (projection_size, hidden_size)
            for kind, shape in shapes.items():
                self._register_param(f"{direction}{layer}_{kind}", shape, getattr(self, f"_{kind}_initializer"), dtype)

    def _sweeps(self) -> Iterator[tuple[int, str]]:
        return itertools.product(range(self._num_layers), "lr"[: self._dir])

    def _register_param(self, name: str, shape: Any, init: Any, dtype: Any) -> Parameter:
        parameter = self.params.get(name, shape=shape, init=init, dtype=dtype, allow_deferred_init=True)
        setattr(self, name, parameter)
        return parameter

    def __repr__(self) -> str:
        shown = {
            f"{self._reg_params['l0_i2h_weight'].shape[1] or None} -> {self._hidden_size}, {self._layout}": True,
            f"num_layers={self._num_layers}": self._num_layers != 1,
            f"dropout={self._dropout}": self._dropout != 0,
            "bidirectional": self._dir == 2,
        }
        return f"{type(self).__name__}({', '.join(text for text, applies in shown.items() if applies)})"

    def _collect_params_with_prefix(self, prefix: str = "") -> dict[str, Parameter]:
        """MXNet's files name the weights as those of a stack of cells."""
        renamed = {
            f"{direction}{layer}": f"_unfused.{layer}." + (f"{direction}_cell." if self._dir == 2 else "")
            for layer, direction in self._sweeps()
        }
        path, found = f"{prefix}." if prefix else "", {}
        for key, parameter in super()._collect_params_with_prefix().items():
            sweep, _, kind = key.partition("_")
            found[path + (renamed[sweep] + kind if sweep in renamed else key)] = parameter
        return found

    def cast(self, dtype: Any) -> None:
        super().cast(dtype)
        self._dtype = dtype

    def state_info(self, batch_size: int = 0) -> StateInfo:
        sizes = [self._projection_size or self._hidden_size, self._hidden_size][: 2 if self._mode == "lstm" else 1]
        sweeps = self._num_layers * self._dir
        return [{"shape": (sweeps, batch_size, size), "__layout__": "LNC", "dtype": self._dtype} for size in sizes]

    def begin_state(self, batch_size: int = 0, func: Callable[..., Any] = ndarray.zeros, **kwargs: Any) -> list[Any]:
        """The first states, each made by `func`. For symbols, a batch size of 0 is inferred."""
        infos = self.state_info(batch_size)
        return [first_state(func, f"{self.prefix}h0_{index}", info | kwargs) for index, info in enumerate(infos)]

    def __call__(self, inputs: Any, states: Any = None, sequence_length: Any = None) -> Any:
        if self._use_sequence_length and sequence_length is None:
            raise TypeError(f"{self.name!r} has use_sequence_length=True, so it needs a sequence_length.")
        self.skip_states = states is None
        if states is not None:
            states = [states] if isinstance(states, tensor_types) and not _is_group(states) else list(states)
        # A tuple gets a trace apart from a list's, which it needs since that one also gives the last states.
        elif isinstance(inputs, NDArray):
            states = tuple(self.begin_state(self._batch_size(inputs), ctx=inputs.context, dtype=inputs.dtype))
        else:
            states = tuple(self.begin_state(0, func=symbol.zeros))
        return super().__call__(inputs, states, *[sequence_length] * bool(self._use_sequence_length))

    def _batch_size(self, inputs: NDArray) -> int:
        if inputs.ndim != 3:
            raise ValueError(f"{self.name!r} takes an array in the layout {self._layout}, not one of {inputs.shape}.")
        return inputs.shape[self._layout.index("N")]

    def hybrid_forward(self, F: Any, inputs: Any, states: Any, sequence_length: Any = None, **kwargs: Any) -> Any:  # type: ignore[override]
        if len(states) != len(self.state_info()):
            raise ValueError(f"{self.name!r} takes {len(self.state_info())} state(s), not {len(states)}.")
        for state, info in zip(states, self.state_info(self._batch_size(inputs))) if F is ndarray else ():
            if state.shape != info["shape"]:
                raise ValueError(f"{self.name!r} needs a state of {info['shape']} for this input, not {state.shape}.")
        outputs, states = self._forward_kernel(F, inputs, states, sequence_length, **kwargs)
        return outputs if self.skip_states else (outputs, states)

    def _forward_kernel(self, F: Any, inputs: Any, states: Any, sequence_length: Any, **kwargs: Any) -> Any:
        def swapped(sequence: Any) -> Any:
            return F.swapaxes(sequence, dim1=0, dim2=1) if self._layout == "NTC" else sequence

        weights = ("i2h_weight", "h2h_weight", "h2r_weight")[: 3 if self._projection_size else 2]
        names = [
            f"{direction}{layer}_{kind}"
            for kinds in (weights, ("i2h_bias", "h2h_bias"))
            for layer, direction in self._sweeps()
            for kind in kinds
        ]
        outputs, *last = F.RNN(
            swapped(inputs),
            F._internal._rnn_param_concat(*(kwargs[name].as_nd_ndarray().reshape((-1,)) for name in names), dim=0),
            *states,
            *[sequence_length] * bool(self._use_sequence_length),
            mode=self._mode,
            state_size=self._hidden_size,
            projection_size=self._projection_size,
            num_layers=self._num_layers,
            bidirectional=self._dir == 2,
            p=self._dropout,
            state_outputs=True,
            lstm_state_clip_min=self._lstm_state_clip_min,
            lstm_state_clip_max=self._lstm_state_clip_max,
            lstm_state_clip_nan=self._lstm_state_clip_nan,
            use_sequence_length=self._use_sequence_length,
        )
        return swapped(outputs), last

    def _unfuse(self) -> HybridSequentialRNNCell:
        """Cells that compute the same from the same parameters, and can take single steps."""
        if self._projection_size or self._lstm_state_clip_min is not None:
            raise ValueError(f"{self.name!r} projects or clips its states, which an LSTMCell does not.")
        kind: Any = {"lstm": LSTMCell, "gru": GRUCell}.get(self._mode, RNNCell)
        options = {f"{name}_initializer": getattr(self, f"_{name}_initializer") for name in _CELL_PARAMETERS}
        if kind is RNNCell:
            options["activation"] = self._mode.removeprefix("rnn_")
        stack = HybridSequentialRNNCell(prefix=self.prefix, params=self.params)
        with stack.name_scope():
            for layer in range(self._num_layers):
                if layer and self._dropout:
                    stack.add(DropoutCell(self._dropout))
                cells = [kind(self._hidden_size, prefix=f"{way}{layer}_", **options) for way in "lr"[: self._dir]]
                stack.add(BidirectionalCell(*cells) if self._dir == 2 else cells[0])
        return stack


def _is_group(states: Any) -> bool:
    return not isinstance(states, NDArray) and len(states) > 1


class RNN(_RNNLayer):
    """Layers of h = activation(W x + U h + biases), with "relu" or "tanh". `dropout` acts between layers."""

    def __init__(
        self,
        hidden_size: int,
        num_layers: int = 1,
        activation: str = "relu",
        layout: str = "TNC",
        dropout: float = 0,
        bidirectional: bool = False,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        input_size: int = 0,
        dtype: Any = "float32",
        **kwargs: Any,
    ) -> None:
        if activation not in ("relu", "tanh"):
            raise ValueError(f"The activation of an RNN must be 'relu' or 'tanh', not {activation!r}.")
        structure = hidden_size, num_layers, layout, dropout, bidirectional, input_size
        initializers = i2h_weight_initializer, h2h_weight_initializer, i2h_bias_initializer, h2h_bias_initializer
        super().__init__(*structure, *initializers, f"rnn_{activation}", dtype=dtype, **kwargs)


class LSTM(_RNNLayer):
    """Layers of LSTM cells. Each output may be projected to `projection_size`, and the memory clipped at each step."""

    def __init__(
        self,
        hidden_size: int,
        num_layers: int = 1,
        layout: str = "TNC",
        dropout: float = 0,
        bidirectional: bool = False,
        input_size: int = 0,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        projection_size: int | None = None,
        h2r_weight_initializer: Any = None,
        state_clip_min: float | None = None,
        state_clip_max: float | None = None,
        state_clip_nan: bool = False,
        dtype: Any = "float32",
        **kwargs: Any,
    ) -> None:
        structure = hidden_size, num_layers, layout, dropout, bidirectional, input_size
        initializers = i2h_weight_initializer, h2h_weight_initializer, i2h_bias_initializer, h2h_bias_initializer
        kwargs |= {"lstm_state_clip_min": state_clip_min, "lstm_state_clip_max": state_clip_max}
        kwargs |= {"lstm_state_clip_nan": state_clip_nan, "dtype": dtype}
        super().__init__(*structure, *initializers, "lstm", projection_size, h2r_weight_initializer, **kwargs)


class GRU(_RNNLayer):
    """Layers of GRU cells. `dropout` acts between layers."""

    def __init__(
        self,
        hidden_size: int,
        num_layers: int = 1,
        layout: str = "TNC",
        dropout: float = 0,
        bidirectional: bool = False,
        input_size: int = 0,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        dtype: Any = "float32",
        **kwargs: Any,
    ) -> None:
        structure = hidden_size, num_layers, layout, dropout, bidirectional, input_size
        initializers = i2h_weight_initializer, h2h_weight_initializer, i2h_bias_initializer, h2h_bias_initializer
        super().__init__(*structure, *initializers, "gru", dtype=dtype, **kwargs)
