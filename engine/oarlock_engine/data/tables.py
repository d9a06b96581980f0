"""CSV files of numbers. A process parses one once, into a temporary file that it maps."""

import array
import contextlib
import math
import tempfile
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from oarlock_engine.data.files import PathName
from oarlock_engine.data.headings import TableLayout, read_layout, refuse_totals
from oarlock_engine.data.labels import LAST_EXACT_DOUBLE, exact_dtype
from oarlock_engine.data.text import DelimitedFile, Row, is_number_like, split
from oarlock_engine.support.errors import FormatError

_BLOCK_CHARACTERS, _BLOCK_ROWS = 2**23, 2**16


class _Parsed(NamedTuple):
    data: np.ndarray
    labels: np.ndarray
    gaps: np.ndarray
    """For each empty row, its line and how many rows of data are above it."""


class Table:
    """Rows of data and of labels, after `load` has chosen their columns. A pickled table has none of the values."""

    def __init__(
        self, path: PathName, header: bool | None = False, named: Sequence[str] = (), encoding: str | None = None
    ) -> None:
        self._file = DelimitedFile(path, encoding)
        self.path = self._file.path
        self.layout = read_layout(self._file, header, named)
        self._parsed: _Parsed | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_parsed": None}

    def __len__(self) -> int:
        return self._count

    def restore_released(self, dtype: np.dtype, data: list[int], labels: list[int]) -> None:
        """Completes a table from the pickle of a job that Oarlock 0.1.0 stored, which has where each row lies."""
        state = vars(self)
        first_line = state.pop("first_line")
        self.layout = TableLayout(state.pop("names"), state.pop("width"), first_line - 1, first_line, [], False)
        self._count, self._parsed = len(state.pop("_places")), None
        self._dtype, self._label_dtype, self._data, self._labels = dtype, dtype, data, labels
        self._file.delimiter = self._file.delimiter or " "

    def positions(self, columns: Sequence[str | int]) -> list[int]:
        """Of columns given by name, or by position from either end."""
        return [self._position(column) for column in columns]

    def load(self, dtype: np.dtype, data: Sequence[int] = (), labels: Sequence[int] = ()) -> None:
        self._dtype, self._data, self._labels = dtype, list(data), list(labels)
        self._parsed = self._parse()
        self._count, self._label_dtype = len(self._parsed.data), exact_dtype(self._parsed.labels, dtype)

    @property
    def label_dtype(self) -> np.dtype:
        return self._label_dtype

    def read(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        parsed = self._values()
        return np.asarray(parsed.data[rows]), np.asarray(parsed.labels[rows], self._label_dtype)

    def require_aligned(self, other: "Table") -> None:
        """Empty rows are skipped, so two files that have them in different places would pair the wrong rows."""
        ours, theirs = self._values().gaps, other._values().gaps
        inner = [gaps[gaps[:, 1] < len(self), 1].tolist() for gaps in (ours, theirs)]
        if inner[0] != inner[1] and len(inner[0]) <= len(theirs) and len(inner[1]) <= len(ours):
            first = next(place for place in range(len(ours)) if ours[place, 1] != theirs[place, 1])
            raise FormatError(
                f"{self.path} has an empty row at line {ours[first, 0]}, but {other.path} at line {theirs[first, 0]}, "
                "so the rows between would get the wrong labels. Fill them in, or remove the same rows from both."
            )

    def _values(self) -> _Parsed:
        if self._parsed is None:
            parsed = self._parse()
            if len(parsed.data) != self._count:
                raise FormatError(f"{self.path} had {self._count} rows, but has {len(parsed.data)} here.")
            self._parsed = parsed
        return self._parsed

    def _position(self, column: str | int) -> int:
        names, width = self.layout.names, self.layout.width
        if not isinstance(column, str):
            if not -width <= column < width:
                raise FormatError(f"{self.path} has {width} column(s), so none at position {column}.")
            return column % width
        names, name = (names, column) if column in names else ([name.casefold() for name in names], column.casefold())
        if names.count(name) > 1:
            raise FormatError(f"{self.path} has several columns called {column!r}. Choose one by its position.")
        return names.index(name)

    def _parse(self) -> _Parsed:
        # Labels are kept as doubles until all have been seen, since they decide their own dtype.
        wide = np.dtype(np.float64) if self._dtype.kind == "f" else self._dtype
        groups, gaps, count = [(self._data, self._dtype), (self._labels, wide)], array.array("q"), 0
        with contextlib.ExitStack() as stack:
            files = [stack.enter_context(tempfile.TemporaryFile()) for _ in groups]
            for rows in self._blocks(gaps):
                blocks = self._tidy_block(rows, groups) or self._untidy_block(rows, groups)
                try:
                    for file, block in zip(files, blocks):
                        file.write(block.tobytes())
                        file.flush()
                except OSError as error:
                    advice = f"{self.path}'s numbers cannot be kept in {tempfile.gettempdir()}. Set TMPDIR to a folder"
                    raise OSError(error.errno, f"{error.strerror}: {advice} that has room") from None
                count += len(rows)
            data, labels = (
                np.memmap(file, dtype, "r", 0, shape) if all(shape := (count, len(columns))) else np.empty(shape, dtype)
                for file, (columns, dtype) in zip(files, groups)
            )
        return _Parsed(data, labels, np.array(gaps).reshape(-1, 2))

    def _blocks(self, gaps: "array.array[int]") -> Iterator[list[Row]]:
        block: list[Row] = []
        count = size = 0
        first = last = Row(0, "")
        for row in self._file.rows():
            if row.line <= self.layout.last_heading:
                continue
            if self._file.has_cells(row):
                first, last = first if count else row, row
                block.append(row)
                count, size = count + 1, size + len(row.text)
                if size >= _BLOCK_CHARACTERS or len(block) == _BLOCK_ROWS:
                    yield block
                    block, size = [], 0
            elif not row.is_comment:
                gaps.extend((row.line, count))
            elif count and row.text[1:2] != " ":
                self._require_comment(row, first)
        refuse_totals(self._file, first, last)
        if block:
            yield block

    def _require_comment(self, row: Row, first: Row) -> None:
        """In a first column of text, a cell may start with #, as a colour or a tag does."""
        cells, is_text = self._file.cells(row), not any(map(is_number_like, self._file.cells(first)[:1]))
        if is_text and len(cells) == self.layout.width and any(map(is_number_like, cells)):
            raise self._file.error(
                row.line, f"it may be data or a comment. Put quotes around {cells[0][:40]!r}, or a space after the #"
            )

    def _tidy_block(self, rows: list[Row], groups: list[tuple[list[int], np.dtype]]) -> list[np.ndarray] | None:
        """None if a row is ragged, or a number is wrong, oddly spelt or too large to pass through a double."""
        import pyarrow
        import pyarrow.csv

        delimiter, width = self._file.delimiter, self.layout.width
        texts = [" ".join(row.text.split()) if delimiter == " " else row.text for row in rows]
        encoded = "\n".join(texts).encode() + b"\n"
        names = list(map(str, range(max(width, len(split(texts[0], delimiter))))))
        wanted = sorted({column for columns, _ in groups for column in columns})
        # Spreadsheets end rows with empty cells.
        types = {names[column]: pyarrow.float64() for column in wanted} | dict.fromkeys(names[width:], pyarrow.null())
        try:
            table = pyarrow.csv.read_csv(
                pyarrow.BufferReader(encoded),
                pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(encoded) + 1),
                pyarrow.csv.ParseOptions(delimiter=delimiter, newlines_in_values=True),
                pyarrow.csv.ConvertOptions(
                    column_types=types,
                    include_columns=list(types),
                    null_values=[""],
                    decimal_point=self._file.decimal_mark,
                ),
                memory_pool=pyarrow.system_memory_pool(),
            )
        except ValueError:
            return None
        found = table.columns[: len(wanted)]
        if len(table) != len(rows) or any(column.null_count for column in found):
            return None
        doubles = np.array([np.from_dlpack(column.chunk(0)) for column in found]).T
        parts = [doubles[:, np.searchsorted(wanted, columns)] for columns, _ in groups]
        if not all(_holds(dtype, part) for part, (_, dtype) in zip(parts, groups)):
            return None
        return [part.astype(dtype) for part, (_, dtype) in zip(parts, groups)]

    def _untidy_block(self, rows: list[Row], groups: list[tuple[list[int], np.dtype]]) -> list[np.ndarray]:
        """Cell by cell, so that an error has its line and its column."""
        width, first_line = self.layout.width, self.layout.first_line
        blocks = [np.empty((len(rows), len(columns)), dtype) for columns, dtype in groups]
        titles = [self._title(column) for column in range(width)]
        for position, row in enumerate(rows):
            cells = self._file.cells(row)
            if len(cells) > width:
                raise self._file.error(
                    row.line,
                    f"it has {len(cells)} values, but line {first_line} has {width}. "
                    "If that line is a title, start it with #",
                )
            # A short row is refused only if a missing cell is read: columns that nobody wants may be empty.
            cells += [""] * (width - len(cells))
            for block, (columns, dtype), is_label in zip(blocks, groups, (False, True)):
                most = float(np.finfo(dtype).max) if dtype.kind == "f" else 0
                for place, column in enumerate(columns):
                    value = self._file.number(cells[column], row.line, titles[column])
                    if not (
                        abs(value) < min(most, LAST_EXACT_DOUBLE) or _holds_one(dtype, value, cells[column], is_label)
                    ):
                        cause = f"{titles[column]} holds {cells[column][:40]}, which {self._dtype} cannot hold"
                        raise self._file.error(row.line, f"{cause}. Choose another dtype")
                    block[position, place] = value
        return blocks

    def _title(self, column: int) -> str:
        names = self.layout.names
        return f"column {column + 1}" + (f" ({names[column]!r})" if column < len(names) else "")


def _holds(dtype: np.dtype, doubles: np.ndarray) -> bool:
    with np.errstate(all="ignore"):
        narrowed = doubles.astype(dtype)
    changed = np.isinf(narrowed) if dtype.kind == "f" else narrowed != doubles
    return not (changed | (np.abs(doubles) >= LAST_EXACT_DOUBLE)).any()


def _holds_one(dtype: np.dtype, value: float, cell: str, is_label: bool) -> bool:
    try:
        with np.errstate(all="ignore"):
            held = np.array(value, dtype).item()
    except (ArithmeticError, ValueError):
        return False
    if dtype.kind != "f" or (is_label and isinstance(value, int)):
        return held == value
    return not math.isinf(held) or "inf" in cell.lower()
