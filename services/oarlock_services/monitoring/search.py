"""Finding jobs by a few words, the best match first."""

import heapq
import re
from typing import NamedTuple

from oarlock_proto.v1 import training_pb2 as pb
from oarlock_services.store.database import JobStore

_PIECE = re.compile(r"\d+(?:\.\d+)?|[^\W\d_]+")
_MOST_WORDS = 16
_LEAST_OF_AN_ID = 4
"""Beside other words. Fewer characters are more likely a number in a name, and would begin many ids by chance."""
_LEAST_OF_A_STATE = 3
_NUMBERS = 2**40
"""More than a store has jobs. A place is a score times this, plus the job's number."""


def state_name(state: int) -> str:
    return pb.JobState.Name(state).removeprefix("JOB_STATE_").lower()


class _Text(NamedTuple):
    plain: str
    pieces: str
    """Its words and numbers, each between spaces: "Run-07b" is " run 07 b "."""

    @classmethod
    def of(cls, text: str) -> "_Text":
        plain = text.casefold()
        return cls(plain, f" {' '.join(_PIECE.findall(plain))} ")

    def score(self, word: "_Text") -> int:
        """4 for a whole word, 3 for the start of one, and 2 for any other part."""
        if word.plain not in self.plain:
            return 0
        return 4 if word.pieces in self.pieces else 3 if word.pieces.rstrip() in self.pieces else 2


class JobSearch:
    def __init__(self, store: JobStore) -> None:
        self._store = store
        self._known: dict[str, tuple[_Text, str]] = {}
        """Each job's name and owner, which never change."""

    def best(self, search: str, before: int | None, most: int) -> list[tuple[int, str]]:
        """The places and ids of jobs that have every word in their name, owner, state or the start of their id."""
        words, phrase = [_Text.of(word) for word in search.split()[:_MOST_WORDS]], _Text.of(search).pieces
        rows, found = self._store.states(), []
        known, states = self._names([job_id for _, job_id, _ in rows]), {s: state_name(s) for s in pb.JobState.values()}
        for number, job_id, state in rows:
            if job_id not in known:
                continue
            name, owner = known[job_id]
            scores = [
                max(name.score(w), _other_score(w.plain, job_id, owner, states[state], len(words))) for w in words
            ]
            if all(scores):
                place = (sum(scores) + (phrase in name.pieces) + (phrase == name.pieces)) * _NUMBERS + number
                if before is None or place < before:
                    found.append((place, job_id))
        return heapq.nlargest(most, found)

    def _names(self, ids: list[str]) -> dict[str, tuple[_Text, str]]:
        earlier = self._known
        known = {job_id: earlier[job_id] for job_id in ids if job_id in earlier}
        for job_id in set(ids) - known.keys():
            for job in self._store.existing([job_id]):
                known[job_id] = _Text.of(job.name), job.owner.casefold()
        self._known = known
        return known


def _other_score(word: str, job_id: str, owner: str, state: str, words: int) -> int:
    if word in (job_id, owner, state):
        return 4
    if job_id.startswith(word):
        return 3 if len(word) >= _LEAST_OF_AN_ID else int(words == 1)
    return int(len(word) >= _LEAST_OF_A_STATE and (state.startswith(word) or owner.startswith(word)))
