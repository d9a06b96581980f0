"""A graph and its weights, as an ONNX file that has been seen to give the same outputs."""

import dataclasses
import os
import tempfile
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import numpy as np

from oarlock_engine.formats.onnx import comparing, package
from oarlock_engine.formats.onnx.comparing import Arrays, DisagreementError
from oarlock_engine.formats.onnx.free_axes import accepts, free_axes, with_lengths
from oarlock_engine.formats.onnx.writing import data_file, write_model
from oarlock_engine.ir.arrays import Shape, Spec
from oarlock_engine.ir.graph import Entry, Graph
from oarlock_engine.ir.inference import infer_specs
from oarlock_engine.ir.recording import recorder
from oarlock_engine.ir.recording.lengths import Length, LengthNeededError, same
from oarlock_engine.ir.recording.recorder import Port, RecordedGraph, RecordedNode, Recorder
from oarlock_engine.ir.recording.values import Value
from oarlock_engine.ir.recording.walking import Walk
from oarlock_engine.support.errors import EngineError

_MOST_NODES_NAMED = 3


@dataclasses.dataclass(frozen=True)
class Exported:
    files: list[Path]
    inputs: list[Port]
    outputs: list[Port]
    gap: float
    """The largest difference from ONNX Runtime, as a share of an output's largest value."""

    def described(self) -> tuple[str, str]:
        """Its inputs and its outputs, in words."""
        inputs, outputs = (
            "; ".join(f"{name}: {dtype} ({', '.join(str(n or '?') for n in shape)})" for name, dtype, shape in ports)
            for ports in (self.inputs, self.outputs)
        )
        return inputs, outputs


def export(
    graph: Graph, weights: Arrays, inputs: Mapping[str, Spec], names: Sequence[str], path: Path, samples: Arrays
) -> Exported:
    """`names` are for the outputs. `samples` are checked on, in place of random inputs. A failure changes no file."""
    for name in ("onnx", "onnxruntime"):
        package(name)
    if not path.parent.is_dir() or path.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: it is a folder, or its folder does not exist.")
    with tempfile.TemporaryDirectory(prefix=".oarlock-export-", dir=path.parent) as folder:
        exporting = _Exporting(graph, weights, inputs, names, samples, draft := Path(folder, path.name))
        written, gap = exporting.checked_draft()
        files = [each for each in (data_file(draft), draft) if each.exists()]
        for file in files:
            with file.open("rb") as opened:
                os.fsync(opened.fileno())
            file.replace(path.with_name(file.name))
    return Exported([path.with_name(file.name) for file in files[::-1]], written.inputs, written.outputs, gap)


class _Exporting:
    def __init__(
        self,
        graph: Graph,
        weights: Arrays,
        inputs: Mapping[str, Spec],
        names: Sequence[str],
        samples: Arrays,
        draft: Path,
    ) -> None:
        self._graph, self._inputs, self._names, self._samples, self._draft = graph, inputs, names, samples, draft
        self._shapes = {name: spec.shape for name, spec in inputs.items()}
        self._weight_shapes = {name: weights[name].shape for name in graph.variables if name not in inputs}
        specs = infer_specs(
            graph, self._shapes | self._weight_shapes, {name: dtype for name, (_, dtype) in inputs.items()}
        )
        self._weights = {
            name: weights[name].astype(specs[Entry(graph.variables[name])].dtype, copy=False)
            for name in self._weight_shapes
        }
        self._axes = free_axes(graph, self._shapes, self._weight_shapes)

    def checked_draft(self) -> tuple[RecordedGraph, float]:
        """An axis that turns out not to be free is fixed, and the graph is recorded again."""
        while True:
            try:
                written = self._write(self._draft)
            except LengthNeededError as needed:
                self._fix(needed.axes)
                continue
            others = with_lengths(self._shapes, {axis.places: axis.other for axis in self._axes.values()})
            try:
                gap = self._gap(self._shapes, self._samples)
                return written, max(gap, self._gap(others, self._resized_samples(others)) if self._axes else 0)
            except DisagreementError as error:
                if not self._axes:
                    raise DisagreementError(f"The ONNX model is wrong, so it was not written. {error}") from None
                self._fix(set(self._axes) - {"batch"} or {"batch"})

    def _fix(self, names: Collection[str]) -> None:
        kept = {name: axis for name, axis in self._axes.items() if name not in names}
        is_sound = len(kept) < len(self._axes) and all(
            accepts(self._graph, self._weight_shapes | with_lengths(self._shapes, lengths))
            for lengths in ({a.places: a.length for a in kept.values()}, {a.places: a.other for a in kept.values()})
        )
        if not self._axes:
            raise EngineError("A length in the model follows from its values, which ONNX cannot be told here.")
        self._axes = kept if is_sound else {}

    def _resized_samples(self, shapes: Mapping[str, Shape]) -> Arrays:
        """Repeated or cut along each axis."""
        return {
            name: sample[np.ix_(*(np.arange(new) % old for new, old in zip(shapes[name], sample.shape)))]
            for name, sample in self._samples.items()
        }

    def _gap(self, shapes: Mapping[str, Shape], samples: Arrays) -> float:
        graph, specs = self._graph, {name: Spec(shapes[name], spec.dtype) for name, spec in self._inputs.items()}
        inputs = comparing.random_inputs(graph, specs) | dict(samples)
        theirs, is_half = (
            comparing.runtime_outputs(self._draft, inputs),
            comparing.has_half_precision(inputs, self._weights),
        )
        try:
            return comparing.largest_gap(
                self._names, comparing.own_outputs(graph, self._weights, inputs), theirs, is_half
            )
        except DisagreementError:
            cut, variables = comparing.cut_before_choices(graph)
            if not variables:
                raise
        # Rounding may have decided between two boxes, say. Then both sides of the choice must agree.
        self._write(probe := self._draft.with_name(f"cut-{self._draft.name}"), variables)
        theirs = comparing.runtime_outputs(probe, inputs)
        ours = comparing.own_outputs(cut, self._weights, inputs | dict(zip(variables, theirs[len(self._names) :])))
        return comparing.largest_gap([*self._names, *(each.name for each in variables.values())], ours, theirs, is_half)

    def _write(self, path: Path, more_outputs: Mapping[str, Entry] = {}) -> RecordedGraph:
        recording, walk = Recorder(), Walk({name: axis.other for name, axis in self._axes.items()})
        recording.axes = {name: axis.places[0] for name, axis in self._axes.items()}
        lengths = {name: Length.of(axis.length, "axis", name) for name, axis in self._axes.items()}
        shapes = with_lengths(self._shapes, {axis.places: lengths[name] for name, axis in self._axes.items()})  # type: ignore[misc]
        variables = {
            name: Value(recording.new_name(name), shapes[name], spec.dtype) for name, spec in self._inputs.items()
        }
        names = [recording.new_name(name) for name in (*self._names, *more_outputs)]
        for name, values in self._weights.items():
            variables[name] = Value(recording.constant(values, recording.new_name(name)), *Spec.of(values), values)
        token = recorder.current.set(recording)
        try:
            results = walk.outputs_of(self._graph, {name: variables[name] for name in self._graph.variables})
            results += [walk.values[entry] for entry in more_outputs.values()]
            recording.nodes += [RecordedNode("Identity", [each.name], [name], {}) for name, each in zip(names, results)]
        finally:
            recorder.current.reset(token)
        if walk.missing:
            raise EngineError(f"These operators have no translation to ONNX: {_listed(walk.missing)}.")

        def port(name: str, value: Value) -> Port:
            named = (
                [key for key in lengths if same(lengths[key], n)] if isinstance(n, Length) else [n] for n in value.shape
            )
            return Port(name, value.dtype, [found[0] if found else None for found in named])

        ports = [port(name, variables[name]) for name in self._inputs], [*map(port, names, results)]
        examples = {name: axis.length if axis.length > 1 else axis.other for name, axis in self._axes.items()}
        write_model(path, written := RecordedGraph(recording.nodes, *ports), recording.constants, examples)
        return written


def _listed(missing: Mapping[str, Sequence[str]]) -> str:
    def nodes(names: Sequence[str]) -> str:
        more = len(names) - _MOST_NODES_NAMED
        return ", ".join(names[:_MOST_NODES_NAMED]) + f" and {more} more" * (more > 0)

    return "; ".join(f"{operator} ({nodes(names)})" for operator, names in missing.items())
