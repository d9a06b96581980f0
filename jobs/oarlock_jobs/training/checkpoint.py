"""Where a model job has got to, as a folder of three files. Only workers read the last, which may hold pickles.

model-symbol.json, model-EPOCHS.params    MXNet's pair. Auxiliary states are the mean over shards.
model.state                               a `.states` file with a dict of `Checkpoint`'s fields and "version". Its
                                          "params" are only those that the pair has rounded.
"""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from oarlock_engine.formats.params import load_params, write_params
from oarlock_engine.parallel.replica import HostArrays, ShardState, mean_of
from oarlock_engine.support.errors import FormatError
from oarlock_jobs.spec.parameters import by_plain_name
from oarlock_jobs.spec.recipe import Recipe
from oarlock_mx.optimizer import _states

FORMAT_VERSION = 2
STATE_FILE = "model.state"


@dataclasses.dataclass(kw_only=True)
class Checkpoint:
    """Random streams and the order of rows follow from the seed and the step, so they need no saving."""

    step: int
    epochs_done: int
    """An epoch is done when its metrics have been reported."""
    epoch_seconds: float
    rows: int
    params: HostArrays
    shards: list[ShardState]
    optimizer: Any
    optimizer_states: Any
    metrics: Any
    """These three are snapshots."""
    has_scores: bool
    loss_scaler: list[np.ndarray] | None
    operators: dict[int, Any] = dataclasses.field(default_factory=dict)
    """Each shard's custom operators. Version 1 lacks this field and those after it."""
    variables: dict[int, Any] = dataclasses.field(default_factory=dict)
    """The globals that the job's code has changed, by the first shard of the worker that had them."""
    lacking: list[str] = dataclasses.field(default_factory=list)
    """What could not be saved."""

    def variables_of(self, shard: int) -> Any:
        return self.variables.get(max((first for first in self.variables if first <= shard), default=0), {})

    def write(self, folder: Path, recipe: Recipe) -> None:
        specs = recipe.model.parameters
        trained = [shard.aux for shard in self.shards if shard.has_trained]
        values = self.params | (mean_of(trained) if trained else self.shards[0].aux)
        pair = {
            f"{'arg' if name in self.params else 'aux'}:{name}": values[name].astype(spec.dtype, copy=False)
            for name, spec in specs.items()
        }
        rounded = {name: array for name, array in self.params.items() if array.dtype != specs[name].dtype}
        (folder / "model-symbol.json").write_text(recipe.symbol.tojson(), "utf-8")
        with (folder / f"model-{self.epochs_done:04d}.params").open("wb") as file:
            write_params(file, pair)
        (folder / STATE_FILE).write_bytes(_states.to_bytes(vars(self) | {"version": FORMAT_VERSION, "params": rounded}))

    @classmethod
    def read(cls, folder: Path, recipe: Recipe) -> "Checkpoint":
        try:
            fields = _states.from_bytes((folder / STATE_FILE).read_bytes())
        except FormatError as error:
            raise FormatError(f"The checkpoint's {STATE_FILE} is damaged. {error}") from None
        if (version := fields.pop("version")) > FORMAT_VERSION:
            raise FormatError(f"The checkpoint has format {version}, from a newer Oarlock than this one.")
        saved = cls(**fields)
        if saved.rows != len(recipe.train.source):
            raise ValueError(
                f"The training data had {saved.rows} rows at the checkpoint and has {len(recipe.train.source)} now, "
                "so the job cannot find its place."
            )
        pair = by_plain_name(load_params(folder / f"model-{saved.epochs_done:04d}.params"))
        saved.shards = [ShardState(*shard) for shard in saved.shards]
        saved.params = {name: array for name, array in pair.items() if name not in saved.shards[0].aux} | saved.params
        return saved
