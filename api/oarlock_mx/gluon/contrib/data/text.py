"""Corpora for language models. Nothing is downloaded."""

import collections
from pathlib import Path
from typing import Any

import numpy as np

from oarlock_engine.data.files import PathName
from oarlock_mx.base import MXNetError, data_dir
from oarlock_mx.context import cpu
from oarlock_mx.contrib.text.vocab import Vocabulary
from oarlock_mx.gluon.data.dataset import Dataset
from oarlock_mx.ndarray.creation import array

__all__ = ["WikiText2", "WikiText103"]

_END_OF_LINE = "<eos>"
_FILES = {"train": "wiki.train.tokens", "validation": "wiki.valid.tokens", "test": "wiki.test.tokens"}


class _WikiText(Dataset):
    """Runs of `seq_len` words' numbers, each with those of the words that follow. `vocab` is by default the file's."""

    _folder: str

    def __init__(
        self, root: PathName | None = None, segment: str = "train", vocab: Any = None, seq_len: int = 35
    ) -> None:
        if segment not in _FILES:
            raise ValueError(f"segment must be one of {', '.join(_FILES)}, not {segment!r}.")
        path = Path(root or Path(data_dir(), "datasets", self._folder), _FILES[segment]).expanduser()
        if not path.is_file():
            raise MXNetError(
                f"{path} is missing, and Oarlock does not download {type(self).__name__}. "
                "Put its files there, or pass their folder as root."
            )
        # The file is read twice, since the large corpus as a list of words would take many gigabytes.
        with path.open(encoding="utf-8") as lines:
            self.frequencies = collections.Counter(word for line in lines for word in line.split())
            self.vocabulary = Vocabulary(self.frequencies, reserved_tokens=[_END_OF_LINE]) if vocab is None else vocab
            lines.seek(0)
            numbered = (self.vocabulary.to_indices([*words, _END_OF_LINE]) for words in map(str.split, lines) if words)
            numbers = np.fromiter((number for line in numbered for number in line), np.int32)
        used = (len(numbers) - 1) // seq_len * seq_len
        self._data, self._label = (
            array(numbers[at : at + used].reshape(-1, seq_len), cpu(), np.int32) for at in (0, 1)
        )

    def __getitem__(self, idx: Any) -> Any:
        return self._data[idx], self._label[idx]

    def __len__(self) -> int:
        return len(self._label)


class WikiText2(_WikiText):
    """Two million words from Wikipedia."""

    _folder = "wikitext-2"


class WikiText103(_WikiText):
    """103 million words from Wikipedia."""

    _folder = "wikitext-103"
