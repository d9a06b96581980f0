"""`.lst` files: on each line an index, one label or more, and an image's path."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from oarlock_engine.data.files import PathName
from oarlock_engine.data.text import DelimitedFile, Row, is_number_like
from oarlock_engine.support.errors import FormatError

IMAGE_EXTENSIONS = (".jpg", ".jpeg", ".png", ".bmp", ".ppm", ".pgm", ".gif", ".tif", ".tiff", ".webp", ".jp2")


class ListEntry(NamedTuple):
    label: np.ndarray
    path: str


def read_list(path: PathName, encoding: str | None = None, *, needs_paths: bool = True) -> dict[int, ListEntry]:
    """The entries by index, in the file's order."""
    file = DelimitedFile(path, encoding)
    entries: dict[int, ListEntry] = {}
    for row in itertools.dropwhile(lambda row: _is_heading(file, row), filter(file.has_cells, file.rows())):
        cells = file.cells(row)
        *numbers, name = _with_whole_path(cells) if file.delimiter == " " else cells or [""]
        if len(numbers) < 2:
            raise file.error(row.line, f"it needs an index, a label and a path, but has {len(cells)} value(s)")
        if "." in name and is_number_like(name):
            raise file.error(row.line, f"it ends in the number {name}, and not in a path")
        if needs_paths:
            file.require_decoded(name, row.line)
        index, *labels = (file.number(cell, row.line, f"column {place}") for place, cell in enumerate(numbers, 1))
        if not all(map(math.isfinite, labels)):
            raise file.error(row.line, f"the labels {labels} are not all finite")
        if any(float(label) != label for label in labels):
            raise file.error(row.line, f"one of the labels {labels} is too large to be kept exactly")
        if not float(index).is_integer():
            raise file.error(row.line, f"the index {numbers[0]!r} is not a whole number")
        if (key := int(index)) in entries:
            raise file.error(row.line, f"the index {key} was already given to {entries[key].path!r}")
        entries[key] = ListEntry(np.array(labels, np.float64), name)
    if not entries:
        raise FormatError(f"{file.path} lists no images: each line needs an index, a label and a path.")
    return entries


def _is_heading(file: DelimitedFile, row: Row) -> bool:
    """A title may have a number in it, but neither starts with an index nor ends in the name of a file."""
    cells = file.cells(row) or [""]
    ends_in_file = len(cells) > 2 and cells[-1].lower().endswith(IMAGE_EXTENSIONS)
    return not (is_number_like(cells[0]) or ends_in_file or (len(cells) > 2 and is_number_like(cells[1])))


def _with_whole_path(cells: list[str]) -> list[str]:
    """Where spaces divide the cells, a path that has spaces was cut up too."""
    start = next((place for place, cell in enumerate(cells) if not is_number_like(cell)), len(cells) - 1)
    # "0 1 2 a.jpg" may have two labels or the path "2 a.jpg". The first is far likelier, and is checked later.
    return [*cells[:start], " ".join(cells[start:])]
