"""Model: a trained symbol, used in this process."""

import os
import re
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

import oarlock_mx as mx
from oarlock_engine.support.errors import did_you_mean
from oarlock_jobs.prediction import Predictor
from oarlock_jobs.spec.parameters import by_plain_name, read_named_params
from oarlock_mx.symbol.symbol import Symbol

if TYPE_CHECKING:
    from oarlock_engine.formats.onnx.exporting import Exported

_PARAMS_FILE = re.compile(r"(.*)-(\d{4,})\.(?:params|safetensors)")


class Model:
    """A symbol and its weights: a dict of arrays by name, or `(arg_params, aux_params)`.

    `Result.model`, `Job.model` and `Model.load` make one. Its custom operators must be registered in this process.
    """

    def __init__(self, symbol: Symbol, params: Any) -> None:
        if not isinstance(symbol, Symbol):
            raise TypeError(f"A Model takes an oarlock_mx Symbol, not {type(symbol).__name__}. Model.load reads files.")
        self._symbol = symbol
        self._predictor = Predictor(symbol._graph, by_plain_name(params))
        # Calls share one set of working memory.
        self._lock = threading.Lock()

    @classmethod
    def load(cls, path: str | os.PathLike[str], epoch: int | None = None) -> Self:
        """From MXNet's pair of files. `path` is their prefix, a folder with one model, or the `.params` file. Or
        from an `.onnx` file.

        `epoch` defaults to the last.
        """
        if is_onnx(path):
            from oarlock_engine.formats.onnx.reading.walking import read

            graph, weights = read(path)
            return cls(Symbol(graph), weights)
        symbol_file, params_file = checkpoint_files(Path(path), epoch)
        with params_file.open("rb") as file:
            return cls(mx.sym.load(symbol_file), read_named_params(file, str(params_file)))

    @property
    def symbol(self) -> Symbol:
        return self._symbol

    @property
    def params(self) -> dict[str, np.ndarray]:
        """NumPy arrays by name, auxiliary states included. To predict with other weights, make another Model."""
        return dict(self._predictor.params)

    def predict(self, data: Any, *, batch_size: int = 64, ctx: mx.Context | None = None) -> Any:
        """The output for every row of `data`, as an array; or as a dict of arrays by name, if there are several.

        `data` has any form that `Client.submit` takes. It needs no labels: outputs that do are then left out.
        """
        with self._lock:
            outputs = self._predictor.predict(data, batch_size, _context(ctx))
        return outputs if len(outputs) > 1 else next(iter(outputs.values()))

    def evaluate(
        self, data: Any, metrics: Any = "accuracy", *, batch_size: int = 64, ctx: mx.Context | None = None
    ) -> dict[str, float]:
        """The `metrics` by name, over `data` and its labels, as a job's validation computes them."""
        with self._lock:
            return self._predictor.evaluate(data, metrics, batch_size, _context(ctx))

    def to_onnx(
        self,
        path: str | os.PathLike[str],
        inputs: Any = None,
        *,
        dtypes: Mapping[str, Any] | None = None,
        translations: Mapping[str, Callable[..., Any]] | None = None,
    ) -> Path:
        """Write its predictions as an ONNX file, once ONNX Runtime has been seen to give the same.

        `inputs` is a shape or a batch to check the file on, or a dict of those by name. Without it, shapes are guessed.
        """
        return self._export(path, inputs, dtypes or {}, translations or {}).files[0]

    def _export(self, path: Any, inputs: Any, dtypes: Mapping[str, Any], translations: Any) -> "Exported":
        from oarlock_mx.onnx._exporting import export

        named = (
            inputs if isinstance(inputs, Mapping) else {} if inputs is None else {self._predictor.data_name(): inputs}
        )
        named = {name: each.asnumpy() if isinstance(each, mx.nd.NDArray) else each for name, each in named.items()}
        return export(self._symbol, self._predictor.params, path, named, dtypes, translations)

    def up_to(self, layer: str, *others: str) -> "Model":
        """The model that ends at these layers, with only their weights: for features, or to put a new head on."""
        internals = self._symbol.get_internals()
        computed = [each for each in internals if each._graph.outputs[0].node.op]
        ends = []
        for name in (layer, *others):
            found = [each for each in computed if name in (each.name, *each.list_outputs())]
            if not found:
                advice = did_you_mean(str(name), list(dict.fromkeys(str(each.name) for each in reversed(computed))))
                raise ValueError(f"The model has no layer {name!r}. {advice}")
            if len({each._graph.outputs[0].node for each in found}) > 1:
                raise ValueError(f"Several layers are called {name!r}. Pick one from symbol.get_internals() by number.")
            ends += found
        return Model(mx.sym.Group(ends), self._predictor.params)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._symbol, self.params)

    def __repr__(self) -> str:
        inputs, outputs = ", ".join(self._predictor.inputs), ", ".join(self._symbol.list_outputs())
        return f"<oarlock.Model {inputs} -> {outputs}>"


def is_onnx(path: str | os.PathLike[str]) -> bool:
    return Path(path).suffix.lower() == ".onnx" and not os.path.isdir(path)


def _context(ctx: mx.Context | None) -> mx.Context:
    if not isinstance(ctx, mx.Context | None):
        raise TypeError(f"ctx must be a context, such as mx.gpu(0), not {ctx!r}.")
    return ctx or mx.current_context()


def checkpoint_files(path: Path, epoch: int | None) -> tuple[Path, Path]:
    if named := _PARAMS_FILE.fullmatch(path.name):
        if epoch not in (None, int(named[2])):
            raise ValueError(f"{path} is of epoch {int(named[2])}, not {epoch!r}.")
        return path.with_name(f"{named[1]}-symbol.json"), path
    prefix = _prefix(path)
    matches = (_PARAMS_FILE.fullmatch(name) for name in os.listdir(prefix.parent))
    saved = {int(match[2]): match[0] for match in matches if match and match[1] == prefix.name}
    chosen = max(saved, default=0) if epoch is None else epoch
    if chosen not in saved:
        others = f"It has the epochs {', '.join(map(str, sorted(saved)))}." if saved else "It has no .params file."
        raise FileNotFoundError(f"{prefix} has no weights{'' if epoch is None else f' of epoch {epoch!r}'}. {others}")
    return Path(f"{prefix}-symbol.json"), prefix.with_name(saved[chosen])


def _prefix(path: Path) -> Path:
    prefix = Path(str(path).removesuffix("-symbol.json"))
    if Path(f"{prefix}-symbol.json").is_file():
        return prefix
    found = sorted(str(file).removesuffix("-symbol.json") for file in path.glob("*-symbol.json"))
    if len(found) > 1:
        raise ValueError(f"{path} holds several models. Choose one: {', '.join(found)}.")
    if not found:
        raise FileNotFoundError(f"There is no {prefix}-symbol.json, and no folder {path} with a *-symbol.json in it.")
    return Path(found[0])
