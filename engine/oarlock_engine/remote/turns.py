"""When custom operators in the script's own process may be put off, so that other workers get theirs first.

They read the script's live variables and generators, so they wait only until each other device has had as many calls.
At each place in the script the first calls run at once, to see whether it changes any of those meanwhile. If it changes
a variable, all calls from there run at once. If it draws, that place is watched again.
"""

import collections
import traceback

from oarlock_engine.remote.interpreter import LaneAddress
from oarlock_engine.runtime.randomness import generators_digests

_ROUNDS_WATCHED = 2


class Turns:
    def __init__(self) -> None:
        self._own_calls = 0
        self._calls = collections.Counter[LaneAddress]()
        self._partners: set[LaneAddress] = set()
        """The devices on other workers that have lately had calls too."""
        self._places: set[int] = set()
        """Of this process's calls since the latest on another worker."""
        self._digests = 0, 0
        self._undisturbed = collections.Counter[int]()
        self._disturbed: set[int] = set()

    @property
    def is_open(self) -> bool:
        return self._own_calls > 0

    def may_put_off(self, has_changed: bool) -> bool:
        """Count a call in this process, before which the script's variables may have changed."""
        self._look(has_changed)
        if not self._own_calls and self._calls:
            self._partners, self._calls = set(self._calls), collections.Counter()
        self._own_calls += 1
        self._places.add(place := hash(tuple((id(frame.f_code), line) for frame, line in traceback.walk_stack(None))))
        return place not in self._disturbed and self._undisturbed[place] >= _ROUNDS_WATCHED

    def count(self) -> None:
        """A call in this process whose caller will catch up itself."""
        self._own_calls += 1

    def is_over(self, device: LaneAddress, has_changed: bool) -> bool:
        """The same for one on another worker. Gives whether this process is to catch up now."""
        self._look(has_changed)
        self._undisturbed.update(self._places)
        self._places.clear()
        self._calls[device] += 1
        return self.is_open and (has_changed or all(self._calls[each] >= self._own_calls for each in self._partners))

    def end(self) -> bool:
        """This process is about to catch up. Gives whether any operators are waiting."""
        were_waiting, self._own_calls = self.is_open, 0
        return were_waiting

    def note_generators(self) -> None:
        """Once they have run."""
        self._digests = generators_digests()

    def _look(self, has_changed: bool) -> None:
        digests, self._digests = self._digests, generators_digests()
        if has_changed:
            self._disturbed |= self._places
        if has_changed or digests != self._digests:
            # A loader's thread may have drawn, so those places are watched again and not given up.
            while self._places:
                self._undisturbed[self._places.pop()] = 0
