"""CSV files of numbers, read by row. Only where each row lies is kept in memory."""

import array
import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from oarlock_engine.errors import FormatError
from oarlock_mx._data.files import PathName
from oarlock_mx._data.text import DelimitedFile, Row

_MOST_TITLES = 100


class Table:
    """Leading rows without a number are titles, and the last of the widest is the header.

    With `header=True` a header may hold numbers too: it is the first row that has the columns `named`, in any case.
    """

    def __init__(self, path: PathName, header: bool = False, named: Sequence[str] = ()) -> None:
        self._file = DelimitedFile(path)
        self.path = self._file.path
        rows = self._file.rows()
        self.names = self._header_with(named, rows) if header else []
        for first in rows:
            if not first.is_heading:
                break
            if not header and len(first.cells) >= len(self.names):
                self.names = [cell.strip() for cell in first.cells]
        else:
            raise FormatError(f"{self.path} has no rows of numbers.")
        if not header and self._file.delimiter is None and len(self.names) != len(first.cells):
            self.names = []
        self.width, self.first_line = max(len(first.cells), len(self.names)), first.line
        if named and len(self.names) < self.width:
            raise self._file.error(first.line, f"it has {self.width} values, but the header names {len(self.names)}")
        places = array.array("q")
        for row in itertools.chain([first], rows):
            self._check_width(row)
            places.extend(row[:3])
        self._places = np.array(places, np.int64).reshape(-1, 3)

    def __len__(self) -> int:
        return len(self._places)

    def positions(self, columns: Sequence[str | int]) -> list[int]:
        """Of columns given by name, or by position from either end."""
        return [self._position(column) for column in columns]

    def read(self, rows: np.ndarray, dtype: np.dtype, columns: Sequence[int] | None = None) -> np.ndarray:
        chosen = range(self.width) if columns is None else columns
        values = np.empty((len(rows), len(chosen)), dtype)
        for position, (line, start, stop) in enumerate(self._places[rows].tolist()):
            cells = self._file.cells_at(line, start, stop)
            cells += [""] * (self.width - len(cells))
            cells = cells if columns is None else [cells[column] for column in columns]
            with np.errstate(over="raise"):
                try:
                    values[position] = self._file.plain_numbers(cells, float if dtype.kind == "f" else int)
                except (ValueError, ArithmeticError):
                    values[position] = [self._value(cell, line, column, dtype) for cell, column in zip(cells, chosen)]
        return values

    def _position(self, column: str | int) -> int:
        if not isinstance(column, str):
            if not -self.width <= column < self.width:
                raise FormatError(f"{self.path} has {self.width} column(s), so none at position {column}.")
            return column % self.width
        names, name = (self.names, column) if column in self.names else (_folded(self.names), column.casefold())
        if names.count(name) > 1:
            raise FormatError(f"{self.path} has several columns called {column!r}. Choose one by its position.")
        return names.index(name)

    def _header_with(self, named: Sequence[str], rows: Iterator[Row]) -> list[str]:
        widest: list[str] = []
        for row in itertools.islice(rows, _MOST_TITLES):
            names = [cell.strip() for cell in row.cells]
            if set(_folded(named)) <= set(_folded(names)):
                return names
            widest = max(widest, names, key=len)
        raise FormatError(f"{self.path} has no header with the columns {list(named)}; it starts with {widest[:20]}.")

    def _check_width(self, row: Row) -> None:
        # A short row is refused only if a missing cell is read: columns that nobody wants may be empty.
        if len(row.cells) > self.width:
            raise self._file.error(
                row.line, f"it has {len(row.cells)} values, but line {self.first_line} has {self.width}"
            )

    def _value(self, cell: str, line: int, column: int, dtype: np.dtype) -> np.ndarray:
        name = f"column {column + 1}" + (f" ({self.names[column]!r})" if column < len(self.names) else "")
        number = self._file.number(cell, line, name)
        try:
            if dtype.kind not in "iu":
                return np.array(number, dtype)
            if number.is_integer():
                return np.array(int(cell) if cell.strip().isdecimal() else int(number), dtype)
        except ArithmeticError:
            pass
        raise self._file.error(line, f"{name} holds {cell.strip()[:40]}, which {dtype} cannot hold")


def _folded(names: Sequence[str]) -> list[str]:
    return [name.casefold() for name in names]
