"""Trusting no tuned kernel on a GPU until it has matched the portable one there.

A trial runs on the kernel's small specimen of a site, so it costs little memory. Sites with one specimen are one
layer, which is tried and tuned once, whatever batch sizes and image sizes follow.
"""

import collections
import contextlib
import dataclasses
import functools
import hashlib
import json
import os
from collections.abc import Callable, Hashable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from oarlock_engine.backends.kernel import Kernel, KernelRefusedError, Site, Tuning
from oarlock_engine.backends.trial import Trial
from oarlock_engine.support.atomic import replacing
from oarlock_engine.support.errors import raise_if_out_of_memory

_NEAR = 4
"""A timing says little of a site that is this many times larger or smaller."""


class Choice(NamedTuple):
    """A tuning that passed."""

    tuning: Tuning
    needs_grad: Sequence[bool]
    size: int
    """The elements of the output that it was timed on."""
    others_failed: bool

    def covers(self, site: Site[Any]) -> bool:
        return all(had or not needed for had, needed in zip(self.needs_grad, site.needs_grad, strict=True))

    def distance(self, site: Site[Any]) -> float:
        sizes = self.size, site.outputs[0].size
        return max(sizes) / max(min(sizes), 1) if self.tuning else 1


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:24]


class ChoiceCache:
    """A small file for each layer, so that workers need no lock. Losing any costs only time."""

    def __init__(self, fingerprint: str) -> None:
        base = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        self._folder = base / "oarlock" / "kernels" / _digest(fingerprint)

    def get(self, layer: str) -> list[Choice]:
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
            return [Choice(*fields) for fields in json.loads((self._folder / _digest(layer)).read_bytes())[layer]]
        return []

    def add(self, layer: str, choice: Choice) -> None:
        text = json.dumps({layer: [*self.get(layer), choice]})
        with contextlib.suppress(OSError):
            self._folder.mkdir(parents=True, exist_ok=True)
            with replacing(self._folder / _digest(layer)) as file:
                file.write(text.encode())


@contextlib.contextmanager
def _failures_as_refusals() -> Iterator[None]:
    try:
        yield
    except KernelRefusedError:
        raise
    except Exception as error:
        raise_if_out_of_memory(error)
        raise KernelRefusedError(f"{type(error).__name__}: {str(error).strip()[:500]}") from error


def _complaint_of(check: Callable[[], str | None]) -> str | None:
    try:
        with _failures_as_refusals():
            return check()
    except KernelRefusedError as refusal:
        return str(refusal)


class Vetting:
    def __init__(self, cache: ChoiceCache) -> None:
        self._cache = cache
        self._passed: dict[Hashable, list[Choice]] = collections.defaultdict(list)
        self._refused: dict[Hashable, str | None] = {}
        """Not kept on disk, since some failures pass with time."""

    def complaint(self, work: str, check: Callable[[], str | None]) -> str | None:
        """For tuned code that is no node's kernel, and brings a check of its own."""
        if work not in self._refused:
            self._refused[work] = _complaint_of(check)
        return self._refused[work]

    def build(self, candidate: type[Kernel[Any]], site: Site[Any]) -> Kernel[Any]:
        """Raises `KernelRefusedError` unless the kernel has passed."""
        with _failures_as_refusals():
            choice = self._choice(candidate, site)
            keeps = choice.others_failed or choice.distance(site) < _NEAR
            return candidate(dataclasses.replace(site, tuning=choice.tuning if keeps else {}))

    def _choice(self, candidate: type[Kernel[Any]], site: Site[Any]) -> Choice:
        small = candidate.specimen(site)
        layer = (candidate, small.op, small.inputs, small.outputs, small.layouts, small.is_train, small.deterministic)
        if known := [choice for choice in self._passed[layer] if choice.covers(site)]:
            return min(known, key=lambda choice: choice.distance(site))
        if reason := self._refused.get((layer, site.needs_grad)):
            raise KernelRefusedError(reason)
        stored = (each for each in self._cache.get(repr(layer)) if each.covers(site) and each.distance(site) < 2)
        if (choice := next(stored, None)) is None:
            try:
                choice = _search(candidate, site, small)
            except KernelRefusedError as refusal:
                self._refused[layer, site.needs_grad] = str(refusal)
                raise
            finally:
                site.device.release_unused()
            self._cache.add(repr(layer), choice)
        self._passed[layer].append(choice)
        return choice


def _search(candidate: type[Kernel[Any]], site: Site[Any], specimen: Site[Any]) -> Choice:
    """The fastest tuning that is right."""
    trial, complaints = functools.cache(lambda: Trial(specimen)), list[str]()
    with _failures_as_refusals():
        # Timings vary from run to run, and so would a deterministic job's kernels.
        for tuning in [{}] if site.deterministic else candidate.tunings(site):
            tuned = dataclasses.replace(specimen, tuning=tuning)
            complaint = _complaint_of(lambda: trial().complaint(candidate(tuned)))  # noqa: B023
            if complaint is None:
                return Choice(tuning, site.needs_grad, site.outputs[0].size, bool(complaints))
            complaints.append(complaint)
    raise KernelRefusedError(complaints[0])
