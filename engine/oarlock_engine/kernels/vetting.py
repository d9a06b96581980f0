"""Trusting no tuned kernel on a GPU until it has matched the portable one there, for the very shapes it will run."""

import collections
import contextlib
import dataclasses
import functools
import hashlib
import json
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from oarlock_engine.formats.atomic import replacing
from oarlock_engine.kernels.base import Kernel, KernelRefusedError, Site
from oarlock_engine.kernels.choice import Chooser, KernelTable
from oarlock_engine.kernels.trial import Trial

Tuning = Mapping[str, int]
_SHAPES_TIMED = 8
"""For one layer. Past this its shapes evidently change from batch to batch, and timing each would never pay."""


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:24]


class ChoiceCache:
    """A small file for each choice that passed, so that workers need no lock. Losing any costs only time."""

    def __init__(self, fingerprint: str) -> None:
        base = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        self._folder = base / "oarlock" / "kernels" / _digest(fingerprint)

    def get(self, signature: str) -> Tuning | None:
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
            stored = json.loads((self._folder / _digest(signature)).read_bytes())
            if stored["signature"] == signature:
                return {knob: int(option) for knob, option in stored["tuning"].items()}
        return None

    def put(self, signature: str, tuning: Tuning) -> None:
        with contextlib.suppress(OSError):
            self._folder.mkdir(parents=True, exist_ok=True)
            with replacing(self._folder / _digest(signature)) as file:
                file.write(json.dumps({"signature": signature, "tuning": tuning}).encode())


class VettingChooser(Chooser):
    def __init__(self, table: KernelTable, cache: ChoiceCache) -> None:
        super().__init__(table)
        self._cache = cache
        self._known: dict[str, Tuning | str] = {}
        """A tuning that passed, or why none did. Failures are not kept on disk, since some pass with time."""
        self._timed: collections.Counter[str] = collections.Counter()

    def _build(self, candidate: type[Kernel[Any]], site: Site[Any]) -> Kernel[Any]:
        known = (site.op, site.inputs, site.outputs, site.layouts, site.is_train, site.needs_grad, site.deterministic)
        signature = f"{candidate.__name__}{known}"
        if signature not in self._known and (stored := self._cache.get(signature)) is not None:
            with contextlib.suppress(Exception):
                kernel = candidate(dataclasses.replace(site, tuning=stored))
                self._known[signature] = stored
                return kernel
        if signature not in self._known:
            self._known[signature] = found = self._search(candidate, site)
            if not isinstance(found, str):
                self._cache.put(signature, found)
        found = self._known[signature]
        if isinstance(found, str):
            raise KernelRefusedError(found)
        return candidate(dataclasses.replace(site, tuning=found))

    def _search(self, candidate: type[Kernel[Any]], site: Site[Any]) -> Tuning | str:
        """Find a tuning that is right. Then try each knob's other options, with the rest at their best so far."""
        knobs, trial, complaints = candidate.knobs(site), functools.cache(lambda: Trial(site)), []
        layer = repr((site.op, site.inputs[1:], site.is_train))
        self._timed[layer] += 1
        # Timings vary from run to run, so a deterministic job takes the first tuning that is right.
        times = bool(knobs) and not site.deterministic and self._timed[layer] <= _SHAPES_TIMED

        def cost(tuning: Tuning) -> float:
            try:
                kernel = candidate(dataclasses.replace(site, tuning=tuning))
                if complaint := trial().complaint(kernel):
                    raise KernelRefusedError(complaint)
                return trial().seconds(kernel) if times else 0.0
            except Exception as error:
                complaints.append(
                    str(error) if isinstance(error, KernelRefusedError) else f"{type(error).__name__}: {error}"
                )
                return math.inf

        single_changes = [{knob: option} for knob, count in knobs.items() for option in range(count)]
        alike = [dict.fromkeys(knobs, option) for option in range(max(knobs.values(), default=1))]
        for best in (*alike, *(alike[0] | change for change in single_changes if any(change.values()))):
            if (fastest := cost(best)) < math.inf:
                break
        else:
            return complaints[0].strip()[:500]
        first = best
        for change in single_changes if times else ():
            if not change.items() <= first.items() and (seconds := cost(best | change)) < fastest:
                best, fastest = best | change, seconds
        return best
