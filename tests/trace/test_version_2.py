"""version_2.parquet is a recording of tests/sources/record/hopper.cu, and must never be rewritten."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

from tracekit import TracekitError
from tracekit.trace import schema as s
from tracekit.trace.clusters import by_cluster
from tracekit.trace.reader import TraceFile
from tracekit.trace.rows import concat_rows
from tracekit.trace.tensor_maps import TensorMap, fault_in
from tracekit.trace.transform.rewarp import rewarp
from tracekit.trace.writer import write_trace

VERSION_2 = Path(__file__).with_name("version_2.parquet")


def stored():
    trace = TraceFile(VERSION_2)
    rows = concat_rows(list(trace.batches()))
    return rows._make(column.copy() for column in rows), trace.tables


def test_what_the_version_added_still_reads():
    table, (rows, tables) = pq.read_table(VERSION_2), stored()
    assert all(table[name].null_count < len(table) for name in set(s.OPTIONAL_COLUMNS) - {"cycles"})
    assert "cycles" not in table.column_names and set(rows.cycles) == {s.NULL}
    assert set(s.OPS[s.PREFETCH :]) <= set(table["op"].to_pylist())
    assert (len(rows.op), np.count_nonzero(rows.receivers == 0b11), tables.launches[1].cluster) == (
        6187,
        256,
        (1, 2, 1),
    )
    images = TensorMap(0, 4, (32, 7, 7, 4), (128, 896, 6272), (32, 49), (1, 1, 1), (-1, -1), (-1, -1))
    assert images in [replace(item, address=0) for item in tables.tensor_maps]


def test_round_trip(tmp_path):
    rows, tables = stored()
    write_trace(tmp_path / "t.parquet", [rows], tables, group_rows=1000)
    assert pq.read_table(tmp_path / "t.parquet").drop_columns("cycles").equals(pq.read_table(VERSION_2))
    assert TraceFile(tmp_path / "t.parquet").tables == TraceFile(VERSION_2).tables


@pytest.mark.parametrize(
    ("op", "column", "value", "cause"),
    [
        (s.TENSOR_LOAD, "tensor_map", s.NULL, "needs a tensor map"),
        (s.TENSOR_LOAD, "tensor_map", 99, "tensor_map 99"),
        (s.TENSOR_LOAD, "address", 4096, "not its tensor map's"),
        (s.TENSOR_STORE, "receivers", 3, "only a bulk or tensor load has receivers"),
        (s.WAIT, "arrivals", s.NULL, "its number of arrivals"),
        (s.ARRIVE, "address", 1 << 28, "the address of one barrier"),
        (s.LOAD, "awaits", -2, "out of range"),
        (s.LOAD, "cycles", -2, "out of range"),
    ],
)
def test_a_bad_row_is_refused(tmp_path, op, column, value, cause):
    rows, tables = stored()
    getattr(rows, column)[np.argmax(rows.op == op)] = value
    with pytest.raises(TracekitError, match=cause):
        write_trace(tmp_path / "t.parquet", [rows], tables)
        list(TraceFile(tmp_path / "t.parquet").batches())


def test_other_warps_keep_the_products_and_forget_what_was_awaited():
    rows, tables = stored()
    paired = concat_rows(list(rewarp([rows], tables, 64)))
    split = concat_rows(list(rewarp([paired], tables, 32)))
    assert paired.tensor_macs.sum() == split.tensor_macs.sum() == 256 * 16 * 256
    assert set(paired.awaits) == set(split.awaits) == {s.NULL}


def test_blocks_are_numbered_cluster_by_cluster():
    numbers = by_cluster(np.arange(12), np.array([3, 4, 1]), np.array([1, 2, 1]))
    assert numbers.reshape(4, 3).tolist() == [[0, 2, 4], [1, 3, 5], [6, 8, 10], [7, 9, 11]]


def test_a_map_must_fit_its_rank():
    matrix = TensorMap(0, 4, (100, 72), (512,), (32, 32), (1,))
    assert (fault_in(matrix), matrix.extent) == (None, 71 * 512 + 400)
    assert "a side for each size" in fault_in(replace(matrix, box=(32,)))
