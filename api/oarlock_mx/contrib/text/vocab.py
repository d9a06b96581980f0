"""Numbering tokens."""

from collections.abc import Mapping, Sequence
from typing import Any

from oarlock_mx.base import RefusedValueError

__all__ = ["Vocabulary"]

UNKNOWN_IDX = 0


class Vocabulary:
    """Numbers `unknown_token` 0, then the reserved tokens, then the counted ones from the most frequent down.

    Ties go in the tokens' own order. Of the counted ones, it keeps the first `most_freq_count` with `min_freq` or more.
    """

    def __init__(
        self,
        counter: Mapping[Any, int] | None = None,
        most_freq_count: int | None = None,
        min_freq: int = 1,
        unknown_token: Any = "<unk>",
        reserved_tokens: Sequence[Any] | None = None,
    ) -> None:
        special = [unknown_token, *(reserved_tokens or ())]
        if min_freq <= 0:
            raise RefusedValueError(f"min_freq must be positive, not {min_freq}.")
        if len(set(special)) < len(special):
            raise RefusedValueError(f"The unknown and the reserved tokens must all differ, but they are {special}.")
        self._unknown_token = unknown_token
        self._reserved_tokens = None if reserved_tokens is None else special[1:]
        counts = counter or {}
        common = [token for token, count in counts.items() if count >= min_freq and token not in special]
        common.sort(key=lambda token: (-counts[token], token))
        self._idx_to_token = special + common[:most_freq_count]
        self._token_to_idx = {token: index for index, token in enumerate(self._idx_to_token)}

    def __len__(self) -> int:
        return len(self._idx_to_token)

    @property
    def token_to_idx(self) -> dict[Any, int]:
        return self._token_to_idx

    @property
    def idx_to_token(self) -> list[Any]:
        return self._idx_to_token

    @property
    def unknown_token(self) -> Any:
        return self._unknown_token

    @property
    def reserved_tokens(self) -> list[Any] | None:
        return self._reserved_tokens

    def to_indices(self, tokens: Any) -> Any:
        """Of one token, or of a list."""
        if isinstance(tokens, list):
            return [self._token_to_idx.get(token, UNKNOWN_IDX) for token in tokens]
        return self._token_to_idx.get(tokens, UNKNOWN_IDX)

    def to_tokens(self, indices: Any) -> Any:
        """Of one index, or of a list."""
        if isinstance(indices, list):
            return [self.to_tokens(index) for index in indices]
        if not hasattr(indices, "__index__") or not -len(self) <= indices < len(self):
            raise ValueError(f"An index must be an integer below {len(self)}, not {indices!r}.")
        return self._idx_to_token[indices]
