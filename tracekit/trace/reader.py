"""A Parquet trace, read one row group at a time, from any number of threads."""

import os
import threading
from bisect import bisect_right
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tracekit.support.errors import TracekitError, nearest
from tracekit.support.files import Location, cause, is_uri, open_input
from tracekit.support.overwrite import check_input
from tracekit.support.scratch import scratch_file
from tracekit.trace.pages.group import Columns, Layout, layout_of, read_group
from tracekit.trace.rows import DTYPES, Rows, row_count
from tracekit.trace.schema import METADATA_KEY, NAMES, NULL, OPTIONAL_COLUMNS, SCHEMA
from tracekit.trace.seal import is_sealed
from tracekit.trace.tables import Tables, decode_tables
from tracekit.trace.validate import check_copies, check_rows, map_facts
from tracekit.trace.version_1 import add_gaps_from_notes

_MAX_GROUP_ROWS = 1 << 27
_MOST_PICKLED_BYTES = 1 << 26
_CODED = (*NAMES, "offsets")
_UNKNOWN_NAME = -2
_EXACT_FLOATS = 1 << 53
HOW_TO_FILTER = (
    "To analyze some of a trace's rows, choose launches with --kernel, or filter the table that "
    "`tracekit export --at lanes` gives and analyze that"
)


def _open(file: Any, metadata: Any = None) -> Any:
    return pq.ParquetFile(
        file,
        metadata=metadata,
        read_dictionary=_CODED if metadata else None,
        page_checksum_verification=True,
        thrift_string_size_limit=1 << 30,
        pre_buffer=False,
    )


def is_trace(location: Location) -> bool:
    """Whether this is a readable Parquet file that claims to be a trace, of any version."""
    try:
        with open_input(location) as file:
            return METADATA_KEY.encode() in (_open(file).metadata.metadata or {})
    except (OSError, ValueError, pa.ArrowException, TracekitError):
        return False


class TraceFile:
    """An open trace. It stays readable if its file is replaced or removed."""

    def __init__(self, location: Location, *, where: str = "") -> None:
        self.where = where or str(location)
        self.location = location
        self.made_from: Location | None = location  # the source, if this is its conversion
        check_input(location)
        self._file = open_input(location)
        try:
            reader = _open(self._file)
            self._metadata, found = reader.metadata, reader.schema_arrow
        except (OSError, ValueError, pa.ArrowException) as error:
            raise TracekitError(f"{self.where}: not a whole Parquet file: {cause(error)}") from None
        text = (self._metadata.metadata or {}).get(METADATA_KEY.encode())
        if text is None:
            raise TracekitError(f"{self.where}: not a tracekit trace: its metadata has no '{METADATA_KEY}' key")
        self.tables = decode_tables(text, self.where)
        add_gaps_from_notes(self.tables, text)
        # Statistics are used only under a seal: damaged ones would be believed, or abort the process within Arrow.
        self._sealed = is_sealed(self._file, self.where)
        self._absent = set(OPTIONAL_COLUMNS) - set(found.names)
        self._positions = {
            field.name: self._position(found, field) for field in SCHEMA if field.name not in self._absent
        }
        sizes = [self._metadata.row_group(group).num_rows for group in range(self._metadata.num_row_groups)]
        self.group_starts = [0, *accumulate(sizes)]
        if sizes and not 0 <= min(sizes) <= max(sizes) <= _MAX_GROUP_ROWS:
            raise TracekitError(f"{self.where}: a row group may have at most {_MAX_GROUP_ROWS} rows")
        if (listed := sum(launch.rows for launch in self.tables.launches)) != self.rows:
            raise TracekitError(
                f"{self.where}: the file has {self.rows} rows, but its launch table counts {listed}. {HOW_TO_FILTER}"
            )
        self._launch_ends = np.cumsum([launch.rows for launch in self.tables.launches], dtype=np.int64)
        self._longest_group = max(sizes, default=0)
        self._constants: dict[tuple[np.dtype, int], np.ndarray] = {}
        self._found, self._maps = found, map_facts(self.tables)
        self._layouts: dict[frozenset[str], Layout | None] = {}
        self._local = threading.local()

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the whole file, unless that is large and can still be found under its name."""
        size = self._file.size()
        if size > _MOST_PICKLED_BYTES and (location := self._lasting_location()):
            return _reopened, (location, self.where, size, self.tables)
        return _unpacked, (self._file.read_at(size, 0), self.where)

    def _lasting_location(self) -> str | None:
        if is_uri(self.location):
            return str(self.location)
        with suppress(OSError):
            if os.path.samestat(os.stat(path := os.path.realpath(self.location)), os.fstat(self._file.fileno())):
                return path
        return None

    @property
    def rows(self) -> int:
        return self.group_starts[-1]

    @property
    def groups(self) -> int:
        return len(self.group_starts) - 1

    def highest_address(self, threads: int = 1) -> int:
        """Of the first lane of each row; by the file's statistics, if they can be trusted."""
        if not self._sealed:
            with ThreadPoolExecutor(threads) as pool:
                return max(pool.map(self._highest_address_in, range(self.groups)), default=0)
        columns = (self._metadata.row_group(group).column(self._positions["address"]) for group in range(self.groups))
        found = (column.statistics for column in columns)
        return max((statistics.max_raw for statistics in found if statistics and statistics.has_min_max), default=0)

    def _highest_address_in(self, group: int) -> int:
        return int(self._decoded(group, self._positions.keys() - {"address"}).address.max(initial=0))

    def launch_groups(self, launches: Collection[int]) -> list[int]:
        """The row groups that hold rows of these positions in the launch table."""
        if len(launches) == len(self._launch_ends):
            return [group for group in range(self.groups) if self.group_starts[group] < self.group_starts[group + 1]]
        sizes = np.diff(self._launch_ends, prepend=0)
        wanted = np.array([position for position in launches if sizes[position]], np.int64)
        edges = np.zeros(self.groups + 1, np.int64)
        np.add.at(edges, np.searchsorted(self.group_starts, self._launch_ends[wanted] - sizes[wanted], "right") - 1, 1)
        np.add.at(edges, np.searchsorted(self.group_starts, self._launch_ends[wanted], "left"), -1)
        return np.flatnonzero((np.cumsum(edges)[:-1] > 0) & (np.diff(self.group_starts) > 0)).tolist()

    def batches(self, *, skip: Collection[str] = ()) -> Iterator[Rows]:
        """Every row, in order."""
        last = (0, 0, 0)
        for group in range(self.groups):
            if row_count(rows := self.read(group, skip=skip, previous=last)):
                last = (int(rows.launch[-1]), int(rows.block[-1]), int(rows.warp[-1]))
                yield rows

    def read(self, group: int, *, skip: Collection[str] = (), previous: tuple[int, int, int] = (0, 0, 0)) -> Rows:
        """One row group, checked. Columns in `skip` come back null. Arrays may be shared: do not write to them."""
        first, rows = self.group_starts[group], self._decoded(group, skip)
        check_rows(rows, self.where, first, previous)
        if row_count(rows):
            self._check_references(rows, first)
        return rows

    def _decoded(self, group: int, skip: Collection[str]) -> Rows:
        try:
            return self._decode(group, skip)
        except (OSError, ValueError, pa.ArrowException) as error:
            place = f"rows {self.group_starts[group]} to {self.group_starts[group + 1] - 1}"
            raise TracekitError(f"{self.where}: {place} are damaged: {cause(error)}") from None

    def _check_references(self, rows: Rows, first: int) -> None:
        if not self._has_listed_launches(rows, first):
            raise TracekitError(f"{self.where}: rows from {first} on do not belong to the launches that it lists")
        for name, table in self.tables.referenced().items():
            column = getattr(rows, name)
            if column.base is not self._constant(column.dtype, NULL) and column.max() >= len(table):
                row = int(column.argmax())
                raise TracekitError(f"{self.where}: row {first + row}: {name} {column[row]} is not in its table")
        if self.tables.tensor_maps:
            check_copies(rows, self._maps, self.where, first)

    def _has_listed_launches(self, rows: Rows, first: int) -> bool:
        """The rows are known to be sorted."""
        low, high = (bisect_right(self._launch_ends, row) for row in (first, first + row_count(rows) - 1))
        if (rows.launch[0], rows.launch[-1]) != (low, high):
            return False
        starts = self._launch_ends[low:high] - first
        return low == high or np.array_equal(
            starts, rows.launch.searchsorted(np.arange(low, high, dtype=np.int32), "right")
        )

    def _position(self, found: pa.Schema, field: pa.Field) -> int:
        position = found.get_field_index(field.name)
        if position < 0 or len(found) != self._metadata.num_columns or not _can_hold(found.field(position).type, field):
            raise TracekitError(f"{self.where}: a trace has a flat column '{field.name}' of type {field.type}")
        return position

    def _decode(self, group: int, skip: Collection[str]) -> Rows:
        described = self._metadata.row_group(group)
        positions = {name: position for name, position in self._positions.items() if name not in skip}
        if (key := frozenset(skip)) not in self._layouts:
            self._layouts[key] = layout_of(self._metadata, self._found, positions, self._file.size())
        if (layout := self._layouts[key]) and not self._sealed:
            # Asked for a column's damaged metadata, Arrow aborts the process. Asked for a batch of no rows, it raises.
            next(self._reader().reader.iter_batches(0, [group], list(layout.positions), use_threads=False), None)
        read = (layout and read_group(self._file, described, layout)) or self._by_arrow(group, list(positions))
        columns: Columns = {"stride": 0, "shape_starts": np.zeros(1, np.int64), "shape_values": np.zeros(0, np.int64)}
        columns |= read
        count = described.num_rows
        return Rows._make(
            values
            if isinstance(values := columns.get(name, NULL), np.ndarray)
            else self._constant(kind, values)[:count]
            for name, kind in DTYPES.items()
        )

    def _reader(self) -> Any:
        """Arrow's, for this thread."""
        if not hasattr(self._local, "reader"):
            self._local.reader = _open(self._file, self._metadata)
        return self._local.reader

    def _by_arrow(self, group: int, names: list[str]) -> Columns:
        table = self._reader().read_row_group(group, names, use_threads=False)
        if table.num_rows != self._metadata.row_group(group).num_rows:
            raise ValueError("the row count is wrong")
        columns: Columns = {}
        for name in names if table.num_rows else ():
            chunks = table.column(name)
            array = chunks.chunk(0) if chunks.num_chunks == 1 else chunks.combine_chunks()
            array = _as_declared(array, SCHEMA.field(name))
            if name == "offsets":
                columns["shape"] = _filled(array.indices, DTYPES["shape"], NULL)
                columns["shape_starts"], columns["shape_values"] = _shapes(array.dictionary)
            elif name in NAMES:
                columns[name] = _codes(name, array)
            else:
                columns[name] = _filled(array, DTYPES[name], 0 if name == "stride" else NULL)
        return columns

    def _constant(self, kind: np.dtype, value: int) -> np.ndarray:
        if (array := self._constants.get((kind, value))) is None:
            array = np.full(self._longest_group, value, kind)
            if value in (NULL, 0) or len(self._constants) < 16:
                self._constants[kind, value] = array
        return array


def _can_hold(kind: pa.DataType, field: pa.Field) -> bool:
    """Other software changes types: polars to large strings, pandas to categories, and to floats where null occurs."""
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    if field.name in _CODED:
        return pa.types.is_null(kind) or "string" in str(kind) or "binary" in str(kind)
    return pa.types.is_null(kind) or pa.types.is_integer(kind) or pa.types.is_float64(kind)


def _as_declared(array: pa.Array, field: pa.Field) -> pa.Array:
    if field.name in _CODED:
        coded = array if pa.types.is_dictionary(array.type) else array.cast(field.type).dictionary_encode()
        return pa.DictionaryArray.from_arrays(coded.indices.cast(pa.int32()), coded.dictionary.cast(field.type))
    if pa.types.is_floating(array.type) and (np.abs(array.fill_null(0).to_numpy()) >= _EXACT_FLOATS).any():
        raise ValueError(f"'{field.name}' has been rounded as a float; in pandas, read with dtype_backend='pyarrow'")
    return array.cast(field.type)


def _reopened(location: str, where: str, size: int, tables: Tables) -> TraceFile:
    trace = TraceFile(location, where=where)
    if (trace._file.size(), trace.tables) != (size, tables):
        raise TracekitError(f"{location}: this trace has changed since its result was pickled")
    return trace


def _unpacked(data: bytes, where: str) -> TraceFile:
    with scratch_file() as path:
        with open(path, "wb") as file:
            file.write(data)
        return TraceFile(path, where=where)


def _filled(array: pa.Array, kind: np.dtype, null: int) -> np.ndarray:
    validity, data = array.buffers()
    values = np.require(np.frombuffer(data, kind, len(array), array.offset * kind.itemsize), requirements=["W"])
    if array.null_count:
        valid = np.unpackbits(np.frombuffer(validity, np.uint8), count=array.offset + len(array), bitorder="little")
        values = np.where(valid[array.offset :], values, kind.type(null))
    return values


def _codes(column: str, array: pa.DictionaryArray) -> np.ndarray:
    known, found = NAMES[column], array.dictionary.to_pylist()
    positions = _filled(array.indices, DTYPES[column], NULL)
    if tuple(found) == known:
        return positions
    recode = np.array([*(known.index(name) if name in known else _UNKNOWN_NAME for name in found), NULL], np.int32)
    codes = recode[np.clip(positions, NULL, len(found))]
    if len(unknown := np.flatnonzero(codes == _UNKNOWN_NAME)):
        name = found[positions[unknown[0]]]
        raise ValueError(f"there is no {column} {name!r:.40}. {nearest(name, known)}")
    return codes


def _shapes(dictionary: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    _, offsets, data = dictionary.buffers()
    edges = np.frombuffer(offsets, np.int32, len(dictionary) + 1, dictionary.offset * 4).astype(np.int64)
    if (edges & 7).any():
        raise ValueError("'offsets' must hold whole 8-byte integers")
    values = np.frombuffer(data, np.int64, edges[-1] // 8) if edges[-1] else np.zeros(0, np.int64)
    return edges >> 3, np.require(values, requirements=["A", "W"])
