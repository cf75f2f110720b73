"""A row group's decompressed pages, to columns of integers. A text or a list becomes a code."""

from typing import Any, NamedTuple

import numpy as np

from tracekit.support.jit import entry_point, inlined, signed, unsigned, word_at
from tracekit.trace.pages.encodings import (
    count_present,
    is_repeated,
    only_value,
    plain_at,
    read_deltas,
    read_plain,
    read_runs,
    read_split,
    spread,
)
from tracekit.trace.pages.headers import DATA, DICTIONARY

_PLAIN, _DELTA, _INDICES, _SPLIT = 0, 5, 8, 9
COLUMN = np.dtype(
    [
        (name, np.int64)
        for name in (
            "size",  # of a value in the file; 0 for texts and lists
            "is_optional",
            "null",  # what stands for it
            "row",  # in `narrow`, or if its size is 8 in `wide`
            "done",  # rows
            "is_constant",  # if so, nothing of it has been written out
            "value",
        )
    ]
)


class Room(NamedTuple):
    narrow: np.ndarray  # int32 [column, row]
    wide: np.ndarray  # int64
    values: np.ndarray  # those of a page that are not null, and one more
    dictionary: np.ndarray
    codes: np.ndarray  # [column, index]: what the first entries of a dictionary of texts or lists stand for


@inlined
def _put(out: np.ndarray, column: Any, values: np.ndarray, rows: int, levels: tuple[np.ndarray, int, int]) -> None:
    """Write out a page, and first the pages before it if they have been one value. `levels` say which rows are null.

    If they are empty, none is, and values of 8 bytes are in place already.
    """
    done, (data, at, end) = unsigned(column.done), levels
    if column.is_constant:
        value = column.value
        for index in range(done):
            out[index] = value
    if at < end:
        spread(data, at, end, values, column.null, out[column.done : column.done + rows])
    elif column.size != 8:
        for index in range(unsigned(rows)):
            out[done + index] = values[index]


@entry_point
def read_columns(stored: np.ndarray, unpacked: np.ndarray, pages: np.ndarray, columns: np.ndarray, room: Room) -> bool:
    dictionary = room.dictionary[:0]
    for page in pages:
        column, at, end, rows = columns[page.column], page.start, page.end, page.values
        data, level_data = unpacked if page.is_compressed else stored, stored
        if page.kind == DICTIONARY:
            dictionary = room.dictionary[:rows]
            for index in range(len(dictionary)):
                dictionary[index] = room.codes[page.column, index] if index < room.codes.shape[1] else index
            if column.done or page.encoding != _PLAIN:
                return False
            if column.size and not read_plain(data, at, end, column.size, dictionary):
                return False
            continue
        if not 0 < rows <= room.wide.shape[1] - column.done:
            return False
        present, levels, levels_end = rows, page.stored_start, page.levels_end
        if column.is_optional:
            if page.kind == DATA:
                level_data, levels = data, at + 4
                at = levels_end = levels + (word_at(data, at) & 0xFFFFFFFF)
            present = count_present(level_data, levels, levels_end, rows) if at <= end else -1
            if present < 0:
                return False
        values, is_constant, value = room.values[:present], present == 0, column.null
        if present == rows and page.encoding == _INDICES and at < end and data[at] <= 32:
            only = only_value(data, at + 1, end, signed(data[at]), rows)
            if 0 <= only < len(dictionary):
                is_constant, value = True, dictionary[only]
        elif present == rows and page.encoding == _PLAIN and column.size and at + column.size * rows <= end:
            is_constant, value = is_repeated(data, at, column.size, rows), plain_at(data, at, column.size)
        if is_constant and (not column.done or (column.is_constant and column.value == value)):
            column.is_constant, column.value = True, value
        else:
            if column.size == 8 and present == rows:  # straight to where they belong
                values = room.wide[column.row][column.done : column.done + rows]
            if present and not _read_values(data, at, page, column.size, dictionary, values):
                return False
            nulls = level_data, levels, levels_end if present < rows else levels
            if column.size == 8:
                _put(room.wide[column.row], column, room.values, rows, nulls)
            else:
                _put(room.narrow[column.row], column, room.values, rows, nulls)
            column.is_constant = False
        column.done += rows
        if column.done == room.wide.shape[1]:
            dictionary = room.dictionary[:0]
    return True


@inlined
def _read_values(data: np.ndarray, at: int, page: Any, size: int, dictionary: np.ndarray, values: np.ndarray) -> bool:
    encoding, end = page.encoding, page.end
    if encoding == _INDICES:
        return at < end and data[at] <= 32 and read_runs(data, at + 1, end, signed(data[at]), dictionary, values)
    if encoding == _DELTA:
        return size != 0 and read_deltas(data, at, end, values)
    if encoding == _SPLIT:
        return size == 8 and read_split(data, at, end, values)
    return encoding == _PLAIN and size != 0 and read_plain(data, at, end, size, values)


@entry_point
def read_lists(data: np.ndarray, at: int, end: int, starts: np.ndarray, values: np.ndarray) -> bool:
    """A dictionary of lists of 8-byte integers, each after its length in bytes."""
    used = starts[0] = 0
    for entry in range(len(starts) - 1):
        size = word_at(data, at) & 0xFFFFFFFF
        if size & 7 or at + 4 + size > end:
            return False
        for index in range(unsigned(size >> 3)):
            values[unsigned(used) + index] = word_at(data, at + 4 + 8 * signed(index))
        at, used = at + 4 + size, used + (size >> 3)
        starts[entry + 1] = used
    return True
