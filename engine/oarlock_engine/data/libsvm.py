"""LibSVM files. A line is a row: its label, and then `column:value` for each entry, with columns counted from 0."""

import itertools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from oarlock_engine.data.text import Row, TextFile
from oarlock_engine.ir.arrays import FLOAT64, INT64, DType
from oarlock_engine.ir.devices import HOST
from oarlock_engine.runtime.sparse import Sparse
from oarlock_engine.support.errors import FormatError

_CHUNK_LINES = 2**12
_Rows = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]
"""Each row's label and count of entries, and each entry's column and value."""


def read_libsvm(path: str | os.PathLike[str], width: int, dtype: DType) -> tuple[Sparse, np.ndarray]:
    """A csr array and its labels, from a file or from a folder's files, apart from hidden ones."""
    files = sorted(filter(Path.is_file, Path(path).glob("[!.]*"))) if Path(path).is_dir() else [Path(path)]
    chunks = [chunk for file in files for chunk in _chunks(TextFile(file), width, dtype)]
    if not sum(len(chunk[0]) for chunk in chunks):
        raise FormatError(f"{path} has no rows.")
    labels, counts, columns, values = map(np.concatenate, zip(*chunks))
    rows = Sparse.of_indices((len(labels), width), values, columns, np.concatenate([[0], np.cumsum(counts)]), HOST)
    return rows, labels


def _chunks(file: TextFile, width: int, dtype: DType) -> Iterator[_Rows]:
    remaining = file.lines()
    while lines := [*itertools.islice(remaining, _CHUNK_LINES)]:
        try:
            yield _parsed(lines, width, dtype)
        except ValueError:
            for line in lines:
                try:
                    _parsed([line], width, dtype)
                except ValueError as error:
                    raise file.error(line.line, str(error)[:200]) from None
            raise


def _parsed(lines: Sequence[Row], width: int, dtype: DType) -> _Rows:
    labels, counts, entries = [], [], []
    for line in lines:
        if words := line.text.partition("#")[0].split():
            # A label may have a weight, and be followed by the number of a query. MXNet uses neither.
            own = words[2:] if words[1:] and words[1].startswith("qid:") else words[1:]
            labels.append(words[0].partition(":")[0])
            counts.append(len(own))
            entries += own
    text = ":".join(entry if ":" in entry else entry + ":1" for entry in entries)
    numbers = np.array(text.split(":") if entries else [], FLOAT64)
    if len(numbers) != 2 * len(entries):
        raise ValueError("an entry must be column:value")
    columns = numbers[::2]
    if (wrong := ~((columns >= 0) & (columns < width) & (columns == np.trunc(columns)))).any():
        raise ValueError(f"a column must be a whole number from 0 to {width - 1}, not {columns[wrong][0]:g}")
    return np.array(labels, FLOAT64), np.array(counts, INT64), columns.astype(INT64), numbers[1::2].astype(dtype)
