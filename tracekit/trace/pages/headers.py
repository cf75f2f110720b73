"""Finds the pages of some column chunks. Their headers are in Thrift's compact form."""

import numpy as np

from tracekit.support.jit import brief_entry_point, inlined, shift_right, signed, unsigned

DATA, DICTIONARY, DATA_2 = 0, 2, 3
FAILED = -1
PAGE = np.dtype(
    [
        (name, np.int64)
        for name in (
            *("column", "kind", "values", "encoding"),
            *("checksum", "stored_start", "stored_end"),  # the checksum is -1 if there is none
            # Where the page lies, among the decompressed bytes or else the stored ones. One of the kind DATA_2 has
            # its levels apart, from `stored_start` on.
            *("is_compressed", "start", "end", "levels_end"),
        )
    ]
)
# A header's fields are kept at 16 times the number of their struct (0 for the header itself), plus their own.
FIELDS = 16 * 9
_KIND, _SIZE, _STORED_SIZE, _CHECKSUM = range(1, 5)
_DATA_HEADER, _DICTIONARY_HEADER, _DATA_2_HEADER = 16 * 5, 16 * 7, 16 * 8
_ABSENT, _RLE = -1 << 40, 3
_TRUE, _FALSE, _INT32, _INT64, _BINARY, _STRUCT = 1, 2, 5, 6, 8, 12
_LONGEST_NUMBER = 10


@inlined
def number_at(data: np.ndarray, at: int, end: int) -> tuple[int, int]:
    """An unsigned number of seven bits a byte, and where it ends: beyond `end` if it is cut off."""
    value = 0
    for place in range(_LONGEST_NUMBER):
        if at + place < end:
            byte = signed(data[unsigned(at + place)])
            value |= (byte & 0x7F) << (7 * place)
            if byte < 0x80:
                return value, at + place + 1
    return 0, end + 1


@inlined
def with_sign(number: int) -> int:
    return shift_right(number, 1) ^ -(number & 1)


@inlined
def _read_header(data: np.ndarray, at: int, end: int, fields: np.ndarray) -> int:
    """Returns where the header ends, or FAILED."""
    for field in range(FIELDS):
        fields[field] = _ABSENT
    depth = path = 0  # four bits for the latest field of each struct that is open, the innermost lowest
    while at < end:
        byte, at = signed(data[unsigned(at)]), at + 1
        kind, step = byte & 15, byte >> 4
        if byte == 0:
            if depth == 0:
                return at
            depth, path = depth - 1, path >> 4
            continue
        if not 0 < step < 16 - (path & 15) or depth > 2:
            break
        path, value = path + step, int(kind == _TRUE)
        if kind == _STRUCT:
            depth, path = depth + 1, path << 4
        elif kind in (_INT32, _INT64, _BINARY):
            number, at = number_at(data, at, end)
            value, at = with_sign(number), at + (0 if kind != _BINARY else number if 0 <= number <= end else end)
        elif kind not in (_TRUE, _FALSE):
            break
        if path < FIELDS:
            fields[path] = value
    return FAILED


@brief_entry_point
def list_pages(
    data: np.ndarray, chunks: np.ndarray, fields: np.ndarray, pages: np.ndarray, packed: np.ndarray
) -> tuple[int, int, int]:
    """`chunks` has the start and end of each in `data`. Copies what is compressed to `packed`, so that one call can
    decompress it all. Returns the number of pages, 0 if it fails; and those bytes, compressed and not."""
    count = packed_size = size = 0
    for column in range(len(chunks)):
        at, end = chunks[column, 0], chunks[column, 1]
        while at < end:
            at = _read_header(data, at, end, fields)
            kind, stored, whole = fields[_KIND], fields[_STORED_SIZE], fields[_SIZE]
            if at == FAILED or count == len(pages) or not 0 <= stored <= min(end - at, len(packed) - packed_size):
                return 0, 0, 0
            own = _DATA_2_HEADER if kind == DATA_2 else _DATA_HEADER if kind == DATA else _DICTIONARY_HEADER
            levels = fields[own + 5] if kind == DATA_2 else 0
            is_known = kind == DICTIONARY or (fields[own + 3] == _RLE if kind == DATA else fields[own + 6] == 0)
            if not (is_known and 0 <= levels <= min(stored, whole) and whole < 1 << 31 and fields[own + 1] >= 0):
                return 0, 0, 0
            page = pages[count]
            page.column, page.kind, page.values = column, kind, fields[own + 1]
            page.encoding = fields[own + (4 if kind == DATA_2 else 2)]
            page.checksum = -1 if fields[_CHECKSUM] == _ABSENT else fields[_CHECKSUM] & 0xFFFFFFFF
            page.stored_start, page.stored_end, page.levels_end = at, at + stored, at + levels
            page.start, page.end = page.levels_end, page.stored_end
            page.is_compressed = stored > levels and not (kind == DATA_2 and fields[own + 7] == 0)
            if page.is_compressed:
                for offset in range(unsigned(stored - levels)):
                    packed[unsigned(packed_size) + offset] = data[unsigned(at + levels) + offset]
                page.start, page.end = size, size + whole - levels
                packed_size, size = packed_size + stored - levels, size + whole - levels
            at, count = at + stored, count + 1
    return count, packed_size, size
