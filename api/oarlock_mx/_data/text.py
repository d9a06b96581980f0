"""Text files of rows and cells, however they were saved: encoding, line ends, delimiter and decimal mark."""

import codecs
import csv
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from oarlock_engine.errors import FormatError
from oarlock_mx._data.files import PathName, SharedFile

# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
_NOT_TEXT = {b"PK\x03\x04": "a workbook or zip archive", b"\xd0\xcf\x11\xe0": "a workbook", b"\x1f\x8b": "compressed"}
_LONGEST_LINE = 2**26
_SAMPLED_LINES = 100
_DELIMITER_HINT = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE)
_QUOTED = re.compile(r'"[^"]*"')
_WITH_COMMA = re.compile(r"[-+\u2212]?\d*,\d+([eE][-+]?\d+)?")
_PERHAPS_THOUSANDS = re.compile(r"[-+\u2212]?[1-9]\d{0,2},\d{3}")
_SPREADSHEET_ERROR = r"#(N/A|[A-Z/0]+[!?])"
# Also as accountants write numbers, and what stands in for a missing one. Not all of these can be read.
_VALUE_LIKE = re.compile(
    rf"[-+($€£¥]*([.,]?\d[\d.,]*(e[-+]?\d+)?|inf|infinity)[-)%€]?|nan|n/?a|null|\?|{_SPREADSHEET_ERROR}", re.IGNORECASE
)
# The minus sign of typesetting, and the wide forms that East Asian keyboards type.
_PLAIN_SIGNS = str.maketrans("\u2212\uff0d\uff0b\uff0e", "--+.")
_BLANKS = " \t\r\n\xa0\ufeff\x1a"


class Row(NamedTuple):
    line: int
    start: int
    stop: int
    """`start` and `stop` are offsets in bytes."""
    cells: list[str]

    @property
    def is_heading(self) -> bool:
        """One wrong value does not make a row a heading, since it would then be dropped in silence."""
        return not any(_VALUE_LIKE.fullmatch(_plain(cell)) for cell in self.cells)


class TextFile(SharedFile):
    def __init__(self, path: PathName) -> None:
        super().__init__(path)
        head = self.read(0, 1024)
        for mark, kind in _NOT_TEXT.items():
            if head.startswith(mark):
                raise FormatError(f"{self.path} is {kind}, not text. Save or unpack it as plain text.")
        mark = next((mark for mark in _MARKS if head.startswith(mark)), b"")
        self._start = len(mark)
        self._encoding = _MARKS.get(mark, "utf-8")
        if not mark and b"\0" in head:
            if head[1::2].count(0) > len(head) // 4:
                self._encoding = "utf-16-le"
            elif head[::2].count(0) > len(head) // 4:
                self._encoding = "utf-16-be"
        self._errors = "surrogateescape" if self._encoding == "utf-8" else "replace"

    def error(self, line: int, cause: str) -> FormatError:
        return FormatError(f"{self.path}, line {line}: {cause}.")

    def lines(self) -> Iterator[str]:
        return (line for line, _ in self._lines_and_ends())

    def _lines_and_ends(self) -> Iterator[tuple[str, int]]:
        offset = self._start
        with open(self.path, encoding=self._encoding, errors=self._errors, newline="") as file:
            file.seek(offset)
            for number, line in enumerate(iter(lambda: file.readline(_LONGEST_LINE), ""), 1):
                if "\0" in line or len(line) == _LONGEST_LINE:
                    raise self.error(number, "this is binary data, not text")
                raw = line.encode(self._encoding, self._errors)
                offset += len(raw)
                yield line if line.isascii() else self._decoded(raw), offset

    def _decoded(self, raw: bytes) -> str:
        try:
            return raw.decode(self._encoding)
        except UnicodeDecodeError:
            return raw.decode("cp1252" if self._encoding == "utf-8" else self._encoding, "replace")


class DelimitedFile(TextFile):
    """Blank rows, and lines that start with `#`, are skipped. A `delimiter` of None stands for runs of spaces."""

    def __init__(self, path: PathName) -> None:
        super().__init__(path)
        self.delimiter = self._likely_delimiter()
        cells = (cell.strip() for row in itertools.islice(self.rows(), _SAMPLED_LINES) for cell in row.cells)
        self._decimal_comma = any(
            "," in cell and _WITH_COMMA.fullmatch(cell) and not _PERHAPS_THOUSANDS.fullmatch(cell) for cell in cells
        )

    def rows(self) -> Iterator[Row]:
        number, offset = 0, self._start

        def counted() -> Iterator[str]:
            nonlocal number, offset
            for line, end in self._lines_and_ends():
                number, offset = number + 1, end
                yield line

        lines, start = counted(), offset
        for line in lines:
            if not _is_remark(line) and not (number == 1 and _DELIMITER_HINT.fullmatch(line)):
                first = number
                if cells := self._cells(line, lines, first):
                    yield Row(first, start, offset, cells)
            start = offset

    def cells_at(self, line: int, start: int, stop: int) -> list[str]:
        """The cells of a row that `rows` gave."""
        raw = self.read(start, stop - start)
        if len(raw) < stop - start:
            raise self.error(line, "the file has become shorter since it was opened")
        return self._cells(self._decoded(raw), iter(()), line)

    def plain_numbers(self, cells: list[str], kind: type) -> list[float]:
        """The quick way, which raises ValueError for whatever needs `number`."""
        return list(map(kind, map(self._respelt, cells) if self._decimal_comma else cells))

    def _respelt(self, cell: str) -> str:
        """`cell` as Python spells numbers. A point among decimal commas may mark thousands, so it is spoilt."""
        cell = _plain(cell)
        return cell.replace(".", "?").replace(",", ".") if self._decimal_comma else cell

    def number(self, cell: str, line: int, column: str) -> float:
        try:
            return float(self._respelt(cell))
        except ValueError:
            cell = cell.strip(_BLANKS)
        if not cell:
            raise self.error(line, f"{column} is empty. Fill it in, or remove the row")
        advice = ""
        if _VALUE_LIKE.fullmatch(cell) and ("," in cell or "." in cell):
            advice = " that can be read in only one way. Use one decimal mark in the file, and no thousands separators"
        raise self.error(line, f"{column} holds {cell[:40]!r}, which is not a number{advice}")

    def _cells(self, line: str, following: Iterator[str], number: int) -> list[str]:
        """Empty cells at the end are left out."""
        if '"' in line:
            lines = itertools.chain([line if self.delimiter else line.replace("\t", " ").lstrip()], following, ["\0"])
            try:
                cells = next(csv.reader(lines, delimiter=self.delimiter or " ", skipinitialspace=True))
            except csv.Error as error:
                raise self.error(number, f"a quote is not closed ({error})") from None
            if cells[-1].endswith("\0"):
                raise self.error(number, "a quote is not closed")
        else:
            cells = line.split(self.delimiter)
        while cells and not cells[-1].strip(_BLANKS):
            cells.pop()
        return cells

    def _likely_delimiter(self) -> str | None:
        lines = (line for line in self.lines() if line.strip(_BLANKS) and not _is_remark(line))
        sample = list(itertools.islice(lines, _SAMPLED_LINES))
        if sample and (hint := _DELIMITER_HINT.fullmatch(sample[0])):
            return hint[1]
        sample = _QUOTED.sub("q", "".join(sample)).splitlines()
        # Titles come first and may hold anything, so the later lines decide.
        sample = [line.strip(_BLANKS) for line in sample[len(sample) // 2 :]]
        for delimiter in ";\t|,":
            # A tab after each comma is only spacing.
            if 2 * sum(delimiter in line.replace(",\t", ",") for line in sample) > len(sample):
                return delimiter
        return None


def _plain(cell: str) -> str:
    return cell.strip(_BLANKS).translate(_PLAIN_SIGNS)


def _is_remark(line: str) -> bool:
    """Spreadsheets write failed formulas as `#N/A`, `#DIV/0!` or `#NAME?`, and those rows are data."""
    return line.startswith("#") and not re.match(rf"{_SPREADSHEET_ERROR}|##+[,;\t]", line)
