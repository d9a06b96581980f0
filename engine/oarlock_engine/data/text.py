"""Text files of rows and cells: their lines, their delimiter and their decimal mark."""

import contextlib
import csv
import itertools
import json
import os
import re
import statistics
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from oarlock_engine.data.files import PathName, SharedFile
from oarlock_engine.formats.pointers import refuse_lfs_pointer
from oarlock_engine.support.errors import FormatError

SAMPLED_ROWS = 100
DELIMITERS = "\t;|, "
"""A space stands for any run of spaces and tabs."""

_NOT_TEXT = {b"PK\x03\x04": "a workbook or zip archive", b"\xd0\xcf\x11\xe0": "a workbook"}
_NOT_TEXT |= dict.fromkeys((b"\x1f\x8b", b"BZh91AY&SY", b"\xfd7zXZ"), "compressed")
_LONGEST_LINE = 2**26
_UNDECODED = "\ufffd"
_BLANKS = " \t\n\xa0\u3000\ufeff\x1a"
_DELIMITER_HINT = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE)
_WITH_COMMA = re.compile(r"[-+\u2212]?\d*,\d+([eE][-+]?\d+)?")
_PERHAPS_THOUSANDS = re.compile(r"[-+\u2212]?[1-9]\d{0,2},\d{3}")
_FAILED_FORMULA = r"#(N/A|[A-Z/0]+[!?])"
_NUMBER_LIKE = re.compile(
    rf"[-+($€£¥]*([.,]?\d([\d.,]*[\d.])?(e[-+]?\d+)?|inf|infinity)[-)%€]?|nan|{_FAILED_FORMULA}", re.IGNORECASE
)
# The minus sign of typesetting, and the wide forms that East Asian keyboards type.
_PLAIN_SIGNS = str.maketrans("\u2212\uff0d\uff0b\uff0e", "--+.")


class Row(NamedTuple):
    line: int
    text: str
    """Several lines, if a quoted cell has line breaks."""

    @property
    def is_comment(self) -> bool:
        """Spreadsheets write failed formulas as `#N/A`, `#DIV/0!` or `###`, and those rows are data."""
        return self.text.startswith("#") and not re.match(rf"{_FAILED_FORMULA}|##+[,;\t]", self.text)


class TextFile:
    """Unicode, unless `encoding` names another. Bytes that do not decode matter only in text that is used."""

    def __init__(self, path: PathName, encoding: str | None = None) -> None:
        self.path = os.path.abspath(path)
        head = SharedFile(path).read(0, 64)
        refuse_lfs_pointer(head, self.path)
        for mark, kind in _NOT_TEXT.items():
            if head.startswith(mark):
                raise FormatError(f"{self.path} is {kind}, not text. Save or unpack it as plain text.")
        # The standard library's reading of a byte order mark. It gives a form of Unicode, and never a code page.
        self._encoding = encoding or json.detect_encoding(head)

    def error(self, line: int, cause: str) -> FormatError:
        return FormatError(f"{self.path}, line {line}: {cause}.")

    def lines(self) -> Iterator[Row]:
        with open(self.path, encoding=self._encoding, errors="replace") as file:
            for number, line in enumerate(iter(lambda: file.readline(_LONGEST_LINE), ""), 1):
                if "\0" in line or len(line) == _LONGEST_LINE:
                    raise self.error(number, f"this is binary data, not text in {self._encoding}")
                yield Row(number, line.rstrip("\n").lstrip("\ufeff"))

    def require_decoded(self, text: str, line: int) -> None:
        if _UNDECODED in text:
            raise self.error(
                line,
                f"{text[:60]!r} is not text in {self._encoding}. Save the file as UTF-8, or name its encoding "
                "where there is such an option, as in encoding='cp1252'",
            )


class DelimitedFile(TextFile):
    def __init__(self, path: PathName, encoding: str | None = None) -> None:
        super().__init__(path, encoding)
        hint = _DELIMITER_HINT.fullmatch(next(self.lines(), Row(1, "")).text)
        self.delimiter = hint[1] if hint else max(DELIMITERS, key=lambda each: _fitness(each, self._sample(each)))
        self._decimal_comma = any(
            _WITH_COMMA.fullmatch(cell) and not _PERHAPS_THOUSANDS.fullmatch(cell)
            for row in self._sample(self.delimiter)
            if "," in row.text and (self.delimiter != "," or '"' in row.text)
            for cell in split(row.text, self.delimiter)
        )

    @property
    def decimal_mark(self) -> str:
        return "," if self._decimal_comma else "."

    def has_cells(self, row: Row) -> bool:
        return bool(row.text.strip(_BLANKS + DELIMITERS + '"')) and not row.is_comment

    def rows(self) -> Iterator[Row]:
        """Comments and empty rows too."""
        return self._rows(self.delimiter)

    def cells(self, row: Row) -> list[str]:
        """Without the empty ones at the end."""
        try:
            cells = split(row.text, self.delimiter)
        except csv.Error as error:
            raise self.error(row.line, f"its quotes cannot be read ({error})") from None
        while cells and not cells[-1]:
            cells.pop()
        return cells

    def number(self, cell: str, line: int, column: str) -> float:
        """An `int` if it is written as one, so that no digit is lost."""
        plain = cell if cell.isascii() else cell.translate(_PLAIN_SIGNS)
        if self._decimal_comma:
            # A point among decimal commas may mark thousands, so it is spoilt.
            plain = plain.replace(".", "?").replace(",", ".")
        try:
            return int(plain) if len(plain) <= 20 and plain.lstrip("+-").isdecimal() else float(plain)
        except ValueError:
            pass
        if not cell:
            raise self.error(line, f"{column} is empty. Fill it in, or remove the row")
        self.require_decoded(cell, line)
        advice = ""
        if is_number_like(cell) and ("," in cell or "." in cell):
            advice = " that can be read in only one way. Use one decimal mark in the file, and no thousands separators"
        raise self.error(line, f"{column} holds {cell[:40]!r}, which is not a number{advice}")

    def _sample(self, delimiter: str) -> list[Row]:
        """The first rows, up to any whose quotes are wrong with this delimiter."""
        sample: list[Row] = []
        with contextlib.suppress(FormatError, csv.Error):
            for row in itertools.islice(filter(self.has_cells, self._rows(delimiter)), SAMPLED_ROWS):
                if '"' in row.text:
                    split(row.text, delimiter)
                sample.append(row)
        return sample

    def _rows(self, delimiter: str) -> Iterator[Row]:
        lines = self.lines()
        for row in lines:
            if row.text.count('"') % 2 and not row.is_comment:
                yield self._continued(row, lines, delimiter)
            elif row.line > 1 or not _DELIMITER_HINT.fullmatch(row.text):
                yield row

    def _continued(self, row: Row, following: Iterator[Row], delimiter: str) -> Row:
        texts = [row.text]

        def lines() -> Iterator[str]:
            yield row.text
            for more in following:
                texts.append(more.text)
                yield more.text
            raise csv.Error("the file ends first")

        try:
            next(_reader(lines(), delimiter))
        except csv.Error as error:
            raise self.error(row.line, f"a quote is not closed ({error})") from None
        return Row(row.line, "\n".join(texts))


def is_number_like(cell: str) -> bool:
    """Also as accountants write numbers, and a formula that failed. Not all of these can be read."""
    return bool(_NUMBER_LIKE.fullmatch(cell if cell.isascii() else cell.translate(_PLAIN_SIGNS)))


def split(text: str, delimiter: str) -> list[str]:
    cells = next(_reader([text], delimiter)) if '"' in text else text.split(delimiter.strip(" ") or None)
    return [cell.strip(_BLANKS) for cell in cells]


def _reader(lines: Iterable[str], delimiter: str) -> Iterator[list[str]]:
    if delimiter != "\t":
        lines = (line.replace("\t", " ") for line in lines)
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def _fitness(delimiter: str, sample: list[Row]) -> tuple[int, ...]:
    """Text cells may hold any sign, so the delimiter is the one that sets numbers apart, under a header that fits."""
    rows = [split(row.text, delimiter) for row in sample if delimiter in row.text or delimiter == " "]
    # Titles come first and may hold anything, so the later lines decide.
    later = sample[len(sample) // 2 :]
    if not rows or (delimiter != " " and 2 * sum(delimiter in row.text for row in later) <= len(later)):
        return (-1,)
    # The first cells are enough to tell, in a table of thousands of columns.
    numbers = [[is_number_like(cell) for cell in cells[:SAMPLED_ROWS]] for cells in rows]
    data = numbers[len(numbers) // 2 :]
    width = statistics.mode(map(len, rows[len(rows) // 2 :]))
    has_header = any(len(cells) == width and not any(found) for cells, found in zip(rows, numbers))
    count = sum(map(sum, data))
    return count > 0, delimiter != " ", has_header, any(found[0] for found in data), count
