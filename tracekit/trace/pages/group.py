"""One row group, from its bytes to an array or a single value for each column."""

import zlib
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tracekit.support.allocate import scratch
from tracekit.trace.pages.columns import COLUMN, Room, read_columns, read_lists
from tracekit.trace.pages.encodings import PADDING
from tracekit.trace.pages.headers import DICTIONARY, FIELDS, PAGE, list_pages
from tracekit.trace.schema import NAMES, NULL, SCHEMA

_PHYSICAL_SIZES = {"INT32": 4, "INT64": 8, "BYTE_ARRAY": 0}
_MOST_BYTES = 1 << 31
_SHORTEST_PAGE = 16  # with its header
_MOST_NAMES = max(map(len, NAMES.values()))
_PLAIN_CODES = np.tile(np.arange(_MOST_NAMES), (len(SCHEMA), 1))
_MOST_PAGES = 1 << 14
_PADDING_FRAME = pa.compress(bytes(PADDING), "zstd", asbytes=True)

Columns = dict[str, np.ndarray | int]


class Layout(NamedTuple):
    """Some columns of a file."""

    names: tuple[str, ...]
    positions: tuple[int, ...]
    columns: np.ndarray
    file_bytes: int


def layout_of(metadata: Any, found: pa.Schema, positions: Mapping[str, int], file_bytes: int) -> Layout | None:
    """None if other software has changed a type."""
    columns, rows = np.zeros(len(positions), COLUMN), {True: 0, False: 0}
    for column, (name, position) in zip(columns, positions.items(), strict=True):
        stored = metadata.schema.column(position)
        size = _PHYSICAL_SIZES.get(stored.physical_type)
        if size is None or found.field(position).type != SCHEMA.field(name).type or stored.max_definition_level > 1:
            return None
        column["size"], column["is_optional"] = size, stored.max_definition_level
        column["null"], column["row"] = 0 if name == "stride" else NULL, rows[size == 8]
        rows[size == 8] += 1
    return Layout(tuple(positions), tuple(positions.values()), columns, file_bytes)


def read_group(file: Any, group: Any, layout: Layout) -> Columns | None:
    """The columns of `Rows`, from a row group's metadata. None leaves the group to Arrow."""
    if not group.num_rows or not (found := _pages(file, group, layout)):
        return None
    (stored, unpacked, pages), columns, count = found, layout.columns.copy(), group.num_rows
    longest, wide = int(pages["values"].max()), int(np.count_nonzero(columns["size"] == 8))
    if not 0 < longest <= max(count, len(stored) + len(unpacked)):
        return None
    listed = pages[pages["kind"] == DICTIONARY][["column", "is_compressed", "start", "end", "values"]]
    dictionaries = {
        layout.names[position]: (unpacked if is_compressed else stored, start, end, entries)
        for position, is_compressed, start, end, entries in listed.tolist()
    }
    codes = _PLAIN_CODES[: len(columns)].copy()
    for name in NAMES.keys() & dictionaries.keys():
        data, start, end, entries = dictionaries[name]
        if (found_codes := _codes(name, data[start:end].tobytes(), entries)) is None:
            return None
        codes[layout.names.index(name), :entries] = found_codes
    outs = scratch((len(columns) - wide, count), np.int32, dense=True), scratch((wide, count), dense=True)
    room = Room._make([*outs, *scratch((2, longest + 1)), codes])
    if len(dictionaries) < len(listed) or not read_columns(stored, unpacked, pages, columns, room):
        return None
    read: Columns = {}
    for name, (size, _, _, row, done, is_constant, value) in zip(layout.names, columns.tolist(), strict=True):
        if done != count:
            return None
        read["shape" if name == "offsets" else name] = value if is_constant else outs[size == 8][row]
    data, start, end, entries = dictionaries.get("offsets", (stored, 0, 0, 0))
    starts, offsets = np.zeros(entries + 1, np.int64), scratch((end - start) // 8)
    if entries and not read_lists(data, start, end, starts, offsets):
        return None
    return read | {"shape_starts": starts, "shape_values": offsets[: starts[-1]]}


def _pages(file: Any, group: Any, layout: Layout) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    """The stored bytes, the decompressed ones, and the pages in them."""
    chunks = np.array(
        [
            (chunk.dictionary_page_offset or chunk.data_page_offset, chunk.total_compressed_size)
            for chunk in map(group.column, layout.positions)
        ]
    )
    if chunks.min() < 0 or chunks.max() > layout.file_bytes:
        return None
    chunks[:, 1] += chunks[:, 0]
    first, size = int(chunks.min()), int(chunks.max() - chunks.min())
    stored, packed = file.read_at(size, first), scratch(size, np.uint8)
    if len(stored) < size:
        return None
    pages, fields = np.empty(min(size // _SHORTEST_PAGE, _MOST_PAGES), PAGE), np.empty(FIELDS, np.int64)
    count, packed_size, total = list_pages(np.frombuffer(stored, np.uint8), chunks - first, fields, pages, packed)
    if not count or total > _MOST_BYTES:
        return None
    view = memoryview(stored)
    for checksum, start, end in pages[:count][["checksum", "stored_start", "stored_end"]].tolist():
        if checksum >= 0 and checksum != zlib.crc32(view[start:end]):
            return None
    try:  # in one call, since a reader of streams lets go of the GIL for each page
        unpacked = pa.decompress(packed[:packed_size].tobytes() + _PADDING_FRAME, total + PADDING, "zstd")
    except OSError:  # also if the frames do not give just that many bytes
        return None
    padded = np.frombuffer(bytearray().join([view, bytes(PADDING)]), np.uint8)
    return padded, np.frombuffer(unpacked, np.uint8), pages[:count]


@lru_cache(maxsize=64)
def _codes(column: str, dictionary: bytes, entries: int) -> list[int] | None:
    """The code of each of a dictionary's names."""
    names: list[str] = []
    at = 0
    while at < len(dictionary) and len(names) < entries:
        end = at + 4 + int.from_bytes(dictionary[at : at + 4], "little")
        names.append(dictionary[at + 4 : end].decode(errors="replace"))
        at = end
    if len(names) != entries or entries > _MOST_NAMES or at > len(dictionary) or not set(names) <= set(NAMES[column]):
        return None
    return [NAMES[column].index(name) for name in names]
