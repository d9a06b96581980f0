"""CSV files of numbers, read by row. Only where each row lies is kept in memory."""

import array
from collections.abc import Sequence

import numpy as np

from oarlock_engine.errors import FormatError
from oarlock_mx._data.files import PathName
from oarlock_mx._data.text import DelimitedFile, Row


class Table:
    """Leading rows without a number are titles, and the last of the widest is the header.

    With `header=True` a header may hold numbers too: it is then the first row that has the columns `named`.
    """

    def __init__(self, path: PathName, header: bool = False, named: Sequence[str] = ()) -> None:
        self._file = DelimitedFile(path)
        self.path = self._file.path
        self.names: list[str] = []
        self.width = self.first_line = 0
        places = array.array("q")
        for row in self._file.rows():
            if not places:
                if header or row.is_heading:
                    names = [cell.strip() for cell in row.cells]
                    if (found := header and set(named) <= set(names)) or len(names) >= len(self.names):
                        self.names = names
                    header = header and not found
                    continue
                self.width, self.first_line = len(row.cells), row.line
                if self._file.delimiter is None and len(self.names) != self.width:
                    self.names = []
                self.width = max(self.width, len(self.names))
            self._check_width(row)
            places.extend(row[:3])
        if header and named:
            raise FormatError(f"{self.path} has no header with the columns {list(named)}; it has {self.names[:20]}.")
        if not places:
            raise FormatError(f"{self.path} has no rows of numbers.")
        self._places = np.array(places, np.int64).reshape(-1, 3)

    def __len__(self) -> int:
        return len(self._places)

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
