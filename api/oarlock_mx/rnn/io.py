"""Sentences as numbers, in batches of similar length."""

import bisect
import collections
import itertools
import logging
import random
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from oarlock_engine.data.labels import exact_dtype
from oarlock_mx.context import cpu
from oarlock_mx.io._base import BatchHolder, DataBatch, DataDesc
from oarlock_mx.ndarray.creation import array

__all__ = ["BucketSentenceIter", "encode_sentences"]

Vocabulary = dict[Hashable, int]


def encode_sentences(
    sentences: Iterable[Iterable[Hashable]],
    vocab: Vocabulary | None = None,
    invalid_label: int = -1,
    invalid_key: Hashable = "\n",
    start_label: int = 0,
    unknown_token: Hashable | None = None,
) -> tuple[list[list[int]], Vocabulary]:
    """Each sentence's numbers, and the vocabulary. A word that a given `vocab` lacks becomes `unknown_token`."""
    known = {invalid_key: invalid_label} if vocab is None else vocab
    taken = {invalid_label, *known.values()}
    free = (number for number in itertools.count(start_label) if number not in taken)

    def number_of(word: Hashable) -> int:
        if vocab is not None and word not in known:
            if unknown_token is None:
                raise ValueError(f"The vocabulary lacks {word!r}. Pass unknown_token= to stand for such words.")
            word = unknown_token
        if word not in known:
            known[word] = next(free)
        return known[word]

    return [list(map(number_of, sentence)) for sentence in sentences], known


class BucketSentenceIter(BatchHolder):
    """Shuffled batches for a language model: the label is the next word.

    A sentence is padded with `invalid_label` to the shortest of `buckets` that holds it. By default those are the
    lengths that fill a batch. Longer sentences are dropped, and so is each bucket's last short batch.
    """

    def __init__(
        self,
        sentences: Sequence[Sequence[int]],
        batch_size: int,
        buckets: Sequence[int] | None = None,
        invalid_label: int = -1,
        data_name: str = "data",
        label_name: str = "softmax_label",
        dtype: Any = "float32",
        layout: str = "NT",
    ) -> None:
        super().__init__(batch_size)
        if layout.find("N") not in (0, 1):
            raise ValueError(f"The layout must be 'NT' or 'TN', not {layout!r}.")
        self.data_name, self.label_name, self.invalid_label = data_name, label_name, invalid_label
        words = np.array(list(set(itertools.chain.from_iterable(map(_listed, sentences)))))
        if (exact := exact_dtype(words, dtype)) != np.dtype(dtype):
            dtype = exact.name
        self.dtype, self.layout, self.major_axis = dtype, layout, layout.find("N")
        # MXNet describes the batches as float32 whatever they are, and a module converts them to that.
        self._described_dtype = np.float32 if exact_dtype(words, np.float32) == np.float32 else exact.type
        if not buckets:
            counts = collections.Counter(map(len, sentences))
            buckets = [length for length, count in counts.items() if length and count >= batch_size]
        members = _by_bucket(sentences, sorted(buckets))
        if not members:
            raise ValueError(f"None of the {len(sentences)} sentences fits a bucket. Pass buckets=, a list of lengths.")
        self.buckets = sorted(members)
        self.default_bucket_key = self.buckets[-1]
        self.data = [self._padded(members[length], length) for length in self.buckets]
        self.provide_data, self.provide_label = self._described(self.default_bucket_key)
        self.idx = [
            (bucket, number * batch_size)
            for bucket, rows in enumerate(self.data)
            for number in range(len(rows) // batch_size)
        ]
        self.reset()

    def reset(self) -> None:
        self.curr_idx = 0
        # The global generators, which programs seed.
        random.shuffle(self.idx)
        for rows in self.data:
            np.random.shuffle(rows)

    def _following(self) -> DataBatch | None:
        if self.curr_idx == len(self.idx):
            return None
        bucket, start = self.idx[self.curr_idx]
        self.curr_idx += 1
        words = self.data[bucket][start : start + self.batch_size]
        next_words = self._padded(words[:, 1:], words.shape[1])
        data, label = ([array(rows.T if self.major_axis else rows, cpu(), self.dtype)] for rows in (words, next_words))
        return DataBatch(data, label, 0, None, self.buckets[bucket], *self._described(self.buckets[bucket]))

    def _padded(self, sentences: Any, length: int) -> np.ndarray:
        rows = np.full((len(sentences), length), self.invalid_label, self.dtype)
        for row, sentence in zip(rows, sentences):
            row[: len(sentence)] = sentence
        return rows

    def _described(self, length: int) -> list[list[DataDesc]]:
        shape = (length, self.batch_size) if self.major_axis else (self.batch_size, length)
        return [
            [DataDesc(name, shape, self._described_dtype, self.layout)] for name in (self.data_name, self.label_name)
        ]


def _listed(sentence: Sequence[int]) -> Sequence[int]:
    return sentence if isinstance(sentence, list) else np.asarray(sentence).tolist()


def _by_bucket(sentences: Sequence[Sequence[int]], lengths: Sequence[int]) -> dict[int, list[Sequence[int]]]:
    members = collections.defaultdict(list)
    for sentence in sentences:
        if (at := bisect.bisect_left(lengths, len(sentence))) < len(lengths):
            members[lengths[at]].append(sentence)
    if dropped := len(sentences) - sum(map(len, members.values())):
        logging.warning("%d sentence(s) are longer than every bucket, and are left out.", dropped)
    return members
