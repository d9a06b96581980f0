"""What stands above a table's data: titles, a header and units, and what the header says about row numbers."""

import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

from oarlock_engine.data.text import DELIMITERS, SAMPLED_ROWS, DelimitedFile, Row, is_number_like, split
from oarlock_engine.support.errors import FormatError

_STAND_IN = re.compile(r"none|null|nil|n/?a|<na>|nat|missing|true|false|yes|no|[-\u2013\u2014?.#]+|\\N", re.IGNORECASE)
# What pandas and readr call a column of row numbers that they have read back.
_READ_BACK = re.compile(r"Unnamed: 0(\.\d+)*|\.\.\.1")
_TOTAL = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)


class TableLayout(NamedTuple):
    names: list[str]
    width: int
    last_heading: int
    first_line: int
    row_numbers: list[int]
    """The columns that hold only the rows' numbers or names."""
    may_be_numbered: bool
    """Whether the first column could be such a one, or as well be data."""


class _Cells(NamedTuple):
    row: Row
    cells: list[str]


def read_layout(file: DelimitedFile, header: bool | None, named: Sequence[str]) -> TableLayout:
    """With `header`, there is one, though it may hold numbers or be a comment. It has the columns `named`."""
    head = [_Cells(row, file.cells(row)) for row in itertools.islice(filter(file.has_cells, file.rows()), SAMPLED_ROWS)]
    start = _first_of_data(head)
    if start == len(head):
        raise FormatError(f"{file.path} has no rows of numbers.")
    comments = [row for row in itertools.takewhile(lambda row: row != head[start].row, file.rows()) if row.is_comment]
    names = None
    if named:
        names, start = _header_with(named, file, head, start, comments)
    elif header and not any(_spans(each, head[start:]) for each in head[:start]):
        names, start = _header_without_words(file, head, start, comments)
    elif header is None and not start:
        _refuse_numbered_columns(file, head)
    if start == len(head):
        raise FormatError(f"{file.path} has no rows of numbers below its header.")
    return _layout(file, head[:start], head[start:], names)


def refuse_totals(file: DelimitedFile, first: Row, last: Row) -> None:
    """A spreadsheet's last row may add up the others, under a word in a column that nobody reads."""
    above, below = ([cell for cell in file.cells(row) if _TOTAL.fullmatch(cell)] for row in (first, last))
    if below and not above:
        raise file.error(last.line, f"{below[0]!r} looks like a row of totals. Remove it, or reword it if it is data")


def _first_of_data(head: list[_Cells], is_below_header: bool = False) -> int:
    """One wrong value does not make a row a heading, since it would then be dropped in silence."""
    numbered = [place for place, each in enumerate(head) if any(map(is_number_like, each.cells))]
    if not numbered:
        return len(head)
    # A title may hold a number, as in "Survey,2019". It has a word too, and is narrower than a header below it.
    start = numbered[0]
    for place, each in enumerate(head[: numbered[-1]]):
        if place not in numbered:
            if all(len(title.cells) < len(each.cells) for title in head[start:place]):
                start = next(later for later in numbered if later > place)
        elif all(map(is_number_like, filter(None, each.cells))):
            break
    numeric = {column for column, cell in enumerate(head[start].cells) if is_number_like(cell)}
    above = [[cell for column, cell in enumerate(each.cells) if cell and column in numeric] for each in head[:start]]
    for place, cells in enumerate(above):
        is_blank = not any(above[place:]) and (is_below_header or any(above[:place]))
        if is_blank or (cells and all(map(_STAND_IN.fullmatch, cells))):
            return place
    return start


def _header_with(
    named: Sequence[str], file: DelimitedFile, head: list[_Cells], start: int, comments: list[Row]
) -> tuple[list[str], int]:
    wanted = {name.casefold() for name in named}
    found = [(each.cells, place + 1) for place, each in enumerate(head)]
    found += [(names, 0) for names in _commented_headers(comments, len(head[start].cells))]
    # A title may be the name of a column.
    found.sort(key=lambda pair: len(pair[0]) < len(head[-1].cells) - 1 or len(pair[0]) == 1)
    for names, below in found:
        if wanted <= {name.casefold() for name in names}:
            return names, below + _first_of_data(head[below:], below > 0)
    for row in [*(each.row for each in head[: start or 1]), *comments]:
        file.require_decoded(row.text, row.line)
    widest = max((each.cells for each in head[: start or 1]), key=len)
    raise FormatError(f"{file.path} has no header with the columns {list(named)}; it starts with {widest[:20]}.")


def _header_without_words(
    file: DelimitedFile, head: list[_Cells], start: int, comments: list[Row]
) -> tuple[list[str], int]:
    """A comment, as NumPy writes it, or else the first row of numbers."""
    width = len(head[-1].cells)
    place = next(place for place in range(start, len(head)) if len(head[place].cells) >= width)
    row, cells = head[place]
    if all(map(is_number_like, cells)):
        if fitting := _commented_headers(comments, width):
            return fitting[0], start
        if (place or comments) and not _is_run(cells):
            raise file.error(
                row.line,
                f"it looks like data, but nothing above it names {width} columns. Leave out header=True, or "
                "remove what is above this line if it is the header",
            )
    return cells, place + 1 + _first_of_data(head[place + 1 :], True)


def _commented_headers(comments: list[Row], width: int) -> list[list[str]]:
    """NumPy writes the header as it was given, so its delimiter need not be the data's."""
    ways = (split(row.text.lstrip("# "), delimiter) for row in comments[::-1] for delimiter in DELIMITERS)
    return [names for names in ways if len(names) == width and not any(map(is_number_like, names))]


def _refuse_numbered_columns(file: DelimitedFile, head: list[_Cells]) -> None:
    row, cells = head[0]
    if (
        cells == list(map(str, range(max(len(cells), 2))))
        and len(head) > 1
        and all("." in c for c in head[1].cells[:-1])
    ):
        raise file.error(
            row.line, "it may be the header that pandas gives to columns without names. Pass header=True or False"
        )


def _spans(heading: _Cells, data: list[_Cells]) -> bool:
    """Whether it has a name for each column, or for each but R's row names."""
    missing = len(data[0].cells) - len(heading.cells)
    return missing <= 0 or (missing == 1 and (_has_row_names(heading, data) or _counts(data)))


def _has_row_names(heading: _Cells, data: list[_Cells]) -> bool:
    """R quotes its header and the rows' names, but no numbers."""
    quotes = [each.row.text.count('"') for each in data]
    return all(each.row.text.startswith('"') for each in [heading, *data]) and quotes[0] < 2 * len(data[0].cells)


def _counts(data: list[_Cells]) -> bool:
    firsts = [each.cells[0] if each.cells else "" for each in data]
    return firsts[0] in ("0", "1") and _is_run(firsts)


def _is_run(cells: list[str]) -> bool:
    """Whether they count up by one, as positions and years do."""
    return cells[0].isdecimal() and cells == [str(int(cells[0]) + step) for step in range(len(cells))]


def _layout(file: DelimitedFile, headings: list[_Cells], data: list[_Cells], names: list[str] | None) -> TableLayout:
    first, is_known = data[0], names is not None
    width = len(first.cells)
    spanning = [each.cells for each in headings if len(each.cells) >= width]
    # Where spaces divide the cells, a title or a name with a space in it has too many.
    if file.delimiter == " ":
        spanning = [cells for cells in spanning if len(cells) == width]
    if names is None:
        fullest = max(spanning, key=lambda cells: sum(map(bool, cells)), default=[])
        names = fullest or (headings[-1].cells if headings and len(headings[-1].cells) == width - 1 else [])
    may_be_numbered = False
    if names and len(names) < width:
        is_one_short = len(names) == width - 1 and bool(headings)
        could_be_title = not is_known and (len(names) == 1 or file.delimiter == " ")
        if is_one_short and (_has_row_names(headings[-1], data) or (_counts(data) and not could_be_title)):
            names = ["", *names]
        elif is_known:
            raise file.error(
                first.row.line,
                f"it has {width} values, but the header names {len(names)}. Name every column, row numbers included",
            )
        else:
            names, may_be_numbered = [], _counts(data) or not could_be_title
    elif not is_known and names and names[0] and any(not cells[0] for cells in spanning):
        # Of several heading rows, one has nothing above the first column: the header, or one of units or groups.
        may_be_numbered = _counts(data) or (not spanning[0][0] and all(spanning[0][1:]))
    unnamed = len(list(itertools.takewhile(lambda name: not name, names)))
    row_numbers = [column for column, name in enumerate(names) if column < unnamed or _READ_BACK.fullmatch(name)]
    last_heading = headings[-1].row.line if headings else 0
    return TableLayout(names, max(width, len(names)), last_heading, first.row.line, row_numbers, may_be_numbered)
