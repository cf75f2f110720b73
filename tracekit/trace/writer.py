"""Rows and tables to a Parquet file."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tracekit.support.errors import TracekitError
from tracekit.support.files import Location, written_aside
from tracekit.trace.rows import Rows, concat_rows, merge_shapes, row_count, take_rows
from tracekit.trace.schema import METADATA_KEY, NAMES, NULL, SCHEMA
from tracekit.trace.seal import BLANK_SEAL, SEAL_KEY, write_seal
from tracekit.trace.tables import Tables, check_tables, encode_tables
from tracekit.trace.validate import check_rows

# A row group is the unit of parallel work. The first ones are small, so that a short trace has several.
GROUP_ROWS = 1 << 16
_FIRST_GROUPS, _FIRST_GROUP_SHARE = 4, 2
_GROUP_VALUES = 1 << 19  # of irregular offsets, which cost far more than regular rows
_COPY_VALUES = 64  # what a tensor copy counts for among them: it is small here, but not in the engine
_GROUPS_IN_FLIGHT = 2  # encoded on another thread while the next is made
# The other columns are plain: zstd packs their runs as well as a dictionary does, in half the time. Byte-stream split
# would halve a file again, but DuckDB 1 cannot read it.
_DELTA_COLUMNS = ("address", "block")
_DICTIONARY_COLUMNS = [*NAMES, "offsets", "pc", "stride", "lanes", "tensor_macs", "cycles"]
_STATISTICS_COLUMNS = ["launch", "block", "address"]  # by which a reader can skip groups; all would cost a fifth more
_CODED = pa.schema(
    [
        field.with_type(pa.dictionary(pa.int32(), field.type)) if field.name in (*NAMES, "offsets") else field
        for field in SCHEMA
    ]
)


def write_trace(
    location: Location,
    batches: Iterable[Rows],
    tables: Tables,
    *,
    where: str = "",
    group_rows: int = GROUP_ROWS,
    owned: bool = False,
) -> None:
    """Write rows that come sorted by launch, block and warp, each warp's in program order.

    `tables` is read only after the last batch, so a reader may fill it as it goes. Errors name `where`.
    `owned` batches never change, so need no copy.
    """
    with written_aside(location) as scratch:
        write_parquet(str(scratch), batches, tables, where=where or str(location), group_rows=group_rows, owned=owned)


def write_parquet(
    path: str, batches: Iterable[Rows], tables: Tables, *, where: str, group_rows: int = GROUP_ROWS, owned: bool = False
) -> None:
    """As `write_trace`, straight into a local scratch file."""
    with _parquet_writer(path) as writer, ThreadPoolExecutor(1) as encoder:
        census = _Census()
        writing: deque[Future[None]] = deque()
        for group in _row_groups(batches, group_rows, owned):
            check_rows(group, where, census.rows, census.last)
            census.add(group)
            writing.append(encoder.submit(writer.write_batch, _record_batch(group)))
            if len(writing) > _GROUPS_IN_FLIGHT:
                writing.popleft().result()
        for written in writing:
            written.result()
        census.complete(tables, where)
        check_tables(tables, where)
        writer.add_key_value_metadata({METADATA_KEY: encode_tables(tables), SEAL_KEY: BLANK_SEAL})
    write_seal(path)


def _parquet_writer(path: str) -> pq.ParquetWriter:
    return pq.ParquetWriter(
        path,
        _CODED,
        compression="zstd",
        use_dictionary=_DICTIONARY_COLUMNS,
        column_encoding=dict.fromkeys(_DELTA_COLUMNS, "DELTA_BINARY_PACKED"),
        dictionary_pagesize_limit=1 << 26,
        write_statistics=_STATISTICS_COLUMNS,
        write_batch_size=GROUP_ROWS,
        write_page_checksum=True,
        store_schema=False,
    )


def _row_groups(batches: Iterable[Rows], group_rows: int, owned: bool) -> Iterator[Rows]:
    pending: list[Rows] = []
    rows = values = groups = 0
    for batch in batches:
        if owned and pending and _nearly(group_rows) <= row_count(batch) <= group_rows:
            yield _joined(pending)  # or every such batch from here on would be cut in two, and copied
            pending, rows, values, groups = [], 0, 0, groups + 1
        start = 0
        while start < row_count(batch):
            share = _FIRST_GROUP_SHARE if groups < _FIRST_GROUPS else 1
            wanted, most_values = (
                min(group_rows, GROUP_ROWS // share) if share > 1 else group_rows,
                _GROUP_VALUES // share**3,
            )
            part = take_rows(batch, slice(start, start + wanted - rows))
            if _weight(part) > 2 * most_values:
                part = take_rows(part, slice(1 + row_count(part) * most_values // _weight(part)))
            pending.append(part)
            start += row_count(part)
            rows += row_count(part)
            values += _weight(part)
            is_whole = owned and len(pending) == 1 and rows >= _nearly(wanted)
            if is_whole or rows == wanted or values >= most_values:
                yield part if is_whole else _joined(pending)
                pending, rows, values, groups = [], 0, 0, groups + 1
            else:  # the producer may reuse its arrays
                pending[-1] = _copied(part)
    if pending:
        yield _joined(pending)


def _nearly(group_rows: int) -> int:
    """Enough rows to pass for a whole group, which spares a copy."""
    return group_rows - group_rows // 64


def _weight(rows: Rows) -> int:
    return len(rows.shape_values) + _COPY_VALUES * int(np.count_nonzero(rows.tensor_map != NULL))


def _joined(parts: list[Rows]) -> Rows:
    """In arrays of its own, since the producer goes on while it is written."""
    return _copied(parts[0]) if len(parts) == 1 else merge_shapes(concat_rows(parts))


def _copied(rows: Rows) -> Rows:
    return Rows(*(column.copy() for column in rows))


def _record_batch(rows: Rows) -> pa.RecordBatch:
    arrays = []
    for field in SCHEMA:
        if field.name == "offsets":
            starts = pa.py_buffer((rows.shape_starts * 8).astype(np.int32))
            buffers = [None, starts, pa.py_buffer(rows.shape_values)]
            shapes = pa.Array.from_buffers(pa.binary(), len(rows.shape_starts) - 1, buffers)
            array = pa.DictionaryArray.from_arrays(_array(rows.shape, rows.shape != NULL, pa.int32()), shapes)
        elif field.name in NAMES:
            codes = getattr(rows, field.name)
            names = pa.array(NAMES[field.name], pa.string())
            array = pa.DictionaryArray.from_arrays(_array(codes, codes != NULL, pa.int32()), names)
        elif field.name == "stride":
            array = _array(rows.stride, (rows.shape == NULL) & (rows.address != NULL), field.type)
        else:
            values = getattr(rows, field.name)
            array = _array(values, values != NULL if field.nullable else None, field.type)
        arrays.append(array)
    return pa.RecordBatch.from_arrays(arrays, schema=_CODED)


def _array(values: np.ndarray, valid: np.ndarray | None, kind: pa.DataType) -> pa.Array:
    bitmap = None if valid is None or valid.all() else pa.py_buffer(np.packbits(valid, bitorder="little"))
    return pa.Array.from_buffers(kind, len(values), [bitmap, pa.py_buffer(values)])


class _Census:
    """What the rows so far say about the tables."""

    def __init__(self) -> None:
        self.rows = 0
        self.last = (0, 0, 0)
        self.highest = dict.fromkeys(("launch", *Tables().referenced()), NULL)
        self.runs: list[np.ndarray] = []

    def add(self, rows: Rows) -> None:
        starts = np.concatenate([[0], np.flatnonzero(rows.launch[1:] != rows.launch[:-1]) + 1])
        ends = np.append(starts[1:], row_count(rows))
        warps, lanes = np.maximum.reduceat(rows.warp, starts), np.bitwise_or.reduceat(rows.mask, starts)
        self.runs.append(np.stack([rows.launch[starts], ends - starts, rows.block[ends - 1], warps, lanes], axis=1))
        self.rows += row_count(rows)
        self.last = (int(rows.launch[-1]), int(rows.block[-1]), int(rows.warp[-1]))
        self.highest = {name: max(high, int(getattr(rows, name).max())) for name, high in self.highest.items()}

    def complete(self, tables: Tables, where: str) -> None:
        for name, table in {"launch": tables.launches, **tables.referenced()}.items():
            if self.highest[name] >= len(table):
                raise TracekitError(f"{where}: a row has {name} {self.highest[name]}, which the trace does not list")
        for launch in tables.launches:
            launch.rows = launch.blocks = launch.warps = 0
        for runs in self.runs:
            for position, rows, block, warp, lanes in runs.tolist():
                launch = tables.launches[position]
                launch.rows += rows
                launch.blocks, launch.warps = block + 1, max(launch.warps, warp + 1)
                if lanes >> 32:
                    launch.warp_size = 64
