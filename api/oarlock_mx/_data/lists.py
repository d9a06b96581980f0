"""`.lst` files: on each line an index, one label or more, and an image's path."""

import itertools
from typing import NamedTuple

import numpy as np

from oarlock_engine.errors import FormatError
from oarlock_mx._data.files import PathName
from oarlock_mx._data.text import DelimitedFile, Row


class ListEntry(NamedTuple):
    label: np.ndarray
    path: str


def read_list(path: PathName) -> dict[int, ListEntry]:
    """The entries by index, in the file's order."""
    file = DelimitedFile(path)
    entries: dict[int, ListEntry] = {}
    for row in itertools.dropwhile(lambda row: row.is_heading, file.rows()):
        *numbers, name = row.cells if file.delimiter else _with_whole_path(row)
        if len(numbers) < 2:
            raise file.error(row.line, f"it needs an index, a label and a path, but has {len(row.cells)} value(s)")
        if not row._replace(cells=[name]).is_heading and "." in name:
            raise file.error(row.line, f"it ends in the number {name.strip()}, and not in a path")
        index, *labels = (file.number(cell, row.line, f"column {place}") for place, cell in enumerate(numbers, 1))
        if not np.isfinite(labels).all():
            raise file.error(row.line, f"the labels {labels} are not all finite")
        if not index.is_integer():
            raise file.error(row.line, f"the index {numbers[0]!r} is not a whole number")
        key = int(numbers[0]) if numbers[0].strip().isdecimal() else int(index)
        if key in entries:
            raise file.error(row.line, f"the index {key} was already given to {entries[key].path!r}")
        entries[key] = ListEntry(np.array(labels), name.strip())
    if not entries:
        raise FormatError(f"{file.path} lists no images: each line needs an index, a label and a path.")
    return entries


def _with_whole_path(row: Row) -> list[str]:
    """Where spaces divide the cells, a path that has spaces was cut up too."""
    words = (place for place, cell in enumerate(row.cells) if row._replace(cells=[cell]).is_heading)
    start = next(words, len(row.cells) - 1)
    # "0 1 2 a.jpg" may have two labels or the path "2 a.jpg". The first is far likelier, and is checked later.
    return [*row.cells[:start], " ".join(row.cells[start:])]
