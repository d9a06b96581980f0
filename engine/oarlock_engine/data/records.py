"""RecordIO files, their indexes, and the header that MXNet puts in front of an image. Numbers are little-endian.

part   = u32 0xced7230a, u32 (kind << 29 | length), bytes, zeros up to a multiple of four
record = a whole part; or a first, any number of middle ones and a last, cut where the bytes held the magic number
item   = u32 count, f32 label, u64 id, u64 id2, f32 label... (count of them), payload
"""

import array
import os
import struct
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from oarlock_engine.data.files import PathName, SharedFile
from oarlock_engine.data.labels import require_exact
from oarlock_engine.data.text import TextFile
from oarlock_engine.formats.pointers import refuse_lfs_pointer
from oarlock_engine.support.errors import FormatError

_MAGIC = 0xCED7230A
_PART = struct.Struct("<II")
_ITEM = struct.Struct("<IfQQ")
_LENGTH_BITS = 29
_WHOLE, _FIRST, _MIDDLE, _LAST = range(4)
_FIRST_READ = 4096
_CHECKED_RECORDS = 256


class IRHeader(NamedTuple):
    """`label` is a number, or an array of `flag` numbers."""

    flag: int
    label: Any
    id: int
    id2: int


class Items(NamedTuple):
    payloads: list[Any]
    labels: np.ndarray
    """A row for each."""
    ids: np.ndarray


def pack(header: Any, s: bytes) -> bytes:
    """The bytes `s` behind `header`, whose flag is worked out from its label."""
    _, label, first_id, second_id = header
    advice = "Records keep labels as float32, so put it in the header's id2, or split it into two labels"
    require_exact(label, np.float32, f"The header with id {first_id!r}", advice)
    labels = np.asarray(label, "<f4")
    count, scalar, listed = (labels.size, 0.0, labels.tobytes()) if labels.ndim else (0, float(labels), b"")
    try:
        return _ITEM.pack(count, scalar, first_id, second_id) + listed + s
    except struct.error:
        raise ValueError(f"A header's ids are whole numbers from 0 up, not {first_id!r} and {second_id!r}.") from None


def unpack(s: bytes) -> tuple[IRHeader, bytes]:
    """The header and the bytes that `pack` joined."""
    if len(s) < _ITEM.size:
        raise FormatError(f"A record of {len(s)} bytes is too short for a header, which takes {_ITEM.size}.")
    header = IRHeader(*_ITEM.unpack_from(s))
    end = _ITEM.size + 4 * header.flag
    if end > len(s):
        raise FormatError(f"A record of {len(s)} bytes claims {header.flag} labels.")
    if header.flag:
        header = header._replace(label=np.frombuffer(s, "<f4", header.flag, _ITEM.size))
    return header, s[end:]


def framed(record: bytes) -> bytes:
    """`record` as it lies in a file."""
    if len(record) >> _LENGTH_BITS:
        raise ValueError(f"A record must be smaller than 512 MiB, but this one has {len(record)} bytes.")
    cuts = (4 * np.flatnonzero(np.frombuffer(record, "<u4", len(record) // 4) == _MAGIC)).tolist()
    kinds = [_FIRST, *[_MIDDLE] * (len(cuts) - 1), _LAST] if cuts else [_WHOLE]
    pieces = []
    for kind, start, stop in zip(kinds, [0, *(cut + 4 for cut in cuts)], [*cuts, len(record)]):
        pieces += [_PART.pack(_MAGIC, kind << _LENGTH_BITS | stop - start), record[start:stop]]
    return b"".join([*pieces, bytes(-len(record) % 4)])


class RecordFile(SharedFile):
    def record_at(self, offset: int) -> tuple[bytes, int]:
        """The record that starts at `offset`, and where the next one starts."""
        # A small record takes one system call.
        head = self.read(offset, _FIRST_READ) if 0 <= offset < 2**62 else b""
        if len(head) >= _PART.size:
            magic, length = _PART.unpack_from(head)
            if magic == _MAGIC and length <= len(head) - _PART.size:
                return head[_PART.size : _PART.size + length], _end(offset + _PART.size, length)
        parts = list(self._parts(offset))
        return struct.pack("<I", _MAGIC).join(self.read(start, length) for start, length in parts), _end(*parts[-1])

    def regular_items(self, offsets: np.ndarray, ends: np.ndarray) -> Items | None:
        """Many records, unpacked at once. None unless each is one part that fills its span, with as many labels."""
        spans, least = ends - offsets, _PART.size + _ITEM.size
        if not len(spans) or ((spans < least) | (spans >> _LENGTH_BITS > 0) | (spans % 4 > 0)).any():
            return None
        if (joined := self.read_joined(offsets, spans)) is None:
            return None
        starts, words = spans.cumsum() - spans, np.frombuffer(joined, "<u4")
        heads = words[starts[:, None] // 4 + np.arange(least // 4)]
        (magic, lengths, counts), count = heads[:, :3].T.astype(np.int64), int(heads[0, 2])
        firsts, stops = starts + (least + 4 * count), starts + _PART.size + lengths
        fills = _PART.size + lengths + -lengths % 4 == spans
        if not (fills & (magic == _MAGIC) & (counts == count) & (firsts <= stops)).all():
            return None
        labels = words[firsts[:, None] // 4 - np.arange(count, 0, -1)] if count else heads[:, 3:4]
        payloads = [joined[first:stop] for first, stop in zip(firsts.tolist(), stops.tolist())]
        return Items(payloads, labels.view("<f4"), heads.view("<u8")[:, 2])

    def offsets(self) -> np.ndarray:
        """Where each record starts. Only the parts' headers are read."""
        found, offset, size = array.array("q"), 0, self.size
        while offset < size:
            found.append(offset)
            offset = self._end_of(offset)
        return np.array(found, np.int64)

    def is_covered_by(self, offsets: np.ndarray) -> bool:
        """Whether each of the sorted `offsets` starts where the record before it ends.

        An index is there to spare a scan, so of a long one only a sample is tried, with the last and the widest steps.
        """
        if not len(offsets):
            return not self.size
        ends = np.append(offsets[1:], self.size)
        spread = np.linspace(0, len(offsets) - 1, min(len(offsets), _CHECKED_RECORDS)).round().astype(np.int64)
        tried = np.union1d(spread, np.argsort(ends - offsets)[-_CHECKED_RECORDS:])
        meet = [self._end_of(int(offsets[number])) == ends[number] for number in tried]
        return all(meet) and offsets[0] == 0

    def _end_of(self, offset: int) -> int:
        *_, last = self._parts(offset)
        return _end(*last)

    def _parts(self, offset: int) -> Iterator[tuple[int, int]]:
        size, allowed = self.size, (_WHOLE, _FIRST)
        while True:
            self._require(offset, _PART.size, size)
            magic, word = _PART.unpack(self.read(offset, _PART.size))
            kind, length = divmod(word, 1 << _LENGTH_BITS)
            if magic != _MAGIC or kind not in allowed:
                refuse_lfs_pointer(self.read(0, 64), self.path)
                raise FormatError(
                    f"{self.path} has no record header at offset {offset}: it is damaged, is not a RecordIO file, "
                    "or is read with another file's index."
                )
            self._require(offset, _PART.size + length, size)
            yield offset + _PART.size, length
            if kind in (_WHOLE, _LAST):
                return
            offset, allowed = _end(offset + _PART.size, length), (_MIDDLE, _LAST)

    def _require(self, offset: int, count: int, size: int) -> None:
        if not 0 <= offset <= size - count:
            raise FormatError(
                f"{self.path} is truncated or damaged: {count} bytes are needed at offset {offset}, "
                f"but it ends at {size}."
            )


def _end(start: int, length: int) -> int:
    return start + length + -length % 4


def read_index(path: PathName, key_type: Callable[[str], Any] = int) -> list[tuple[Any, int]]:
    """The keys and offsets in an `.idx` file. A line that is repeated counts once."""
    text, entries = TextFile(path), []
    for number, line in text.lines():
        if line := line.strip():
            text.require_decoded(line, number)
            try:
                key, offset = line.rsplit("\t" if "\t" in line else None, 1)
                entries.append((key_type(key), int(offset)))
                if not 0 <= entries[-1][1] < 2**63:
                    raise ValueError
            except ValueError:
                raise text.error(number, f"{line[:60]!r} is not a key, a tab and an offset") from None
    return list(dict.fromkeys(entries))


def incomplete_index(file: RecordFile, index: PathName) -> FormatError:
    return FormatError(
        f"{os.fspath(index)} does not list every record of {file.path}. Write it again, or leave it out. "
        "To read only some records, give ImageIter a path_imglist that names them, or pack them alone."
    )
