import json
import random
import re
from dataclasses import fields
from pathlib import Path

import every_column
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from plain_trace import Step, as_rows, read_steps

from tracekit import TracekitError
from tracekit.trace import schema, tables
from tracekit.trace.gaps import GAPS, INFERRED
from tracekit.trace.reader import TraceFile, is_trace
from tracekit.trace.rows import concat_rows, lane_columns, lane_matrix, make_rows
from tracekit.trace.tables import Buffer, Launch, Tables, Texture
from tracekit.trace.writer import write_trace

VERSION_1 = Path(__file__).with_name("version_1.parquet")
LOAD = Step("load", {0: 64, 1: 68})


def comparable(rows):
    starts, values = rows.shape_starts, rows.shape_values
    columns = {name: column.tolist() for name, column in rows._asdict().items() if not name.startswith("shape_")}
    return columns | {"shape": [values[starts[k] : starts[k + 1]].tolist() if k >= 0 else None for k in rows.shape]}


def read_all(path):
    return comparable(concat_rows(list(TraceFile(path).batches())))


def edited(path, *, metadata=None, **columns):
    """A copy of the version-1 file, written by plain pyarrow with some changes."""
    table, document = pq.read_table(VERSION_1), json.loads(pq.read_metadata(VERSION_1).metadata[b"tracekit"])
    if metadata:
        metadata(document)
    for name, value in columns.items():
        position = table.schema.get_field_index(name)
        values = pa.array([value, *table[name].to_pylist()[1:]], table[name].type)
        table = table.set_column(position, table.field(name), values)
    pq.write_table(table.replace_schema_metadata({"tracekit": json.dumps(document)}), path)
    return path


def test_a_version_1_file_still_reads():
    assert TraceFile(VERSION_1).tables == every_column.tables()
    assert read_all(VERSION_1) == comparable(every_column.rows())


def test_the_version_1_file_uses_every_column_and_name():
    table = pq.read_table(VERSION_1)
    assert table.schema.names == [name for name in schema.SCHEMA.names if name not in schema.OPTIONAL_COLUMNS]
    assert all(column.null_count < len(table) for column in table.columns)
    for column, names in (schema.NAMES | {"op": schema.OPS[:12], "space": schema.SPACES[:5]}).items():
        assert set(table[column].drop_null().to_pylist()) == set(names)


@pytest.mark.parametrize("group_rows", [1, 5, 1000])
def test_round_trip(tmp_path, group_rows):
    write_trace(path := tmp_path / "t.parquet", [every_column.rows()], every_column.tables(), group_rows=group_rows)
    assert read_steps(path) == every_column.STEPS
    assert read_all(path) == comparable(every_column.rows())
    assert TraceFile(path).tables == every_column.tables()


@pytest.mark.parametrize("seed", range(5))
def test_random_lanes_survive_compression_and_the_file(tmp_path, seed):
    rng = np.random.default_rng(seed)
    regular = rng.integers(1 << 20, 1 << 59, (300, 1)) + np.arange(64) * rng.integers(-99, 99, (300, 1))
    addresses = regular + (rng.random((300, 64)) < 0.01)
    active = rng.random((300, 64)) < rng.random((300, 1))
    active[np.arange(300), rng.integers(0, 64, 300)] = True
    mask = np.packbits(active, axis=1, bitorder="little").view(np.int64).ravel()
    rows = make_rows(300, op=0, space=0, width=1, mask=mask, **lane_columns(addresses, mask))
    write_trace(path := tmp_path / "t.parquet", [rows], Tables(launches=[Launch(0)]), group_rows=64)
    expected = np.where(active, addresses, -1)
    assert (lane_matrix(concat_rows(list(TraceFile(path).batches()))) == expected).all()
    assert [[step.at.get(lane, -1) for lane in range(64)] for step in read_steps(path)] == expected.tolist()


def test_a_trace_may_have_no_rows(tmp_path):
    write_trace(path := tmp_path / "t.parquet", [], Tables(launches=[Launch(3)]))
    assert (TraceFile(path).tables.launches, list(TraceFile(path).batches())) == ([Launch(3)], [])


def test_a_file_that_other_software_rewrote_reads_the_same(tmp_path):
    assert read_all(edited(tmp_path / "t.parquet")) == read_all(VERSION_1)


def test_a_launch_is_found_in_its_row_groups(tmp_path):
    write_trace(path := tmp_path / "t.parquet", [every_column.rows()], every_column.tables(), group_rows=5)
    assert [TraceFile(path).launch_groups([launch]) for launch in range(3)] == [[0, 1, 2, 3], [], [3]]


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        (LOAD._replace(block=-1), "negative"),
        (LOAD._replace(warp=1 << 16), "beyond the limit"),
        (LOAD._replace(block=0), "sorted"),
        (LOAD._replace(op="store", space="constant"), "does not exist in this space"),
        (LOAD._replace(width=3), "power of two"),
        (LOAD._replace(op="load_matrix", space="shared"), "16 for a matrix"),
        (LOAD._replace(at={}), "no active lane"),
        (LOAD._replace(at={0: 0, 1: -4}), "negative or too large"),
        (LOAD._replace(at={0: (1 << 60) - 2}), "negative or too large"),
        (LOAD._replace(at={0: 0, 1: 8, 2: 1 << 24}, space="shared"), "negative or too large"),
        (LOAD._replace(at={0: (1, 2)}, space="texture", texture=0), "does not match the mask"),
        (LOAD._replace(at={0: (1 << 31, 0, 0)}, space="texture", texture=0), "texel"),
        (LOAD._replace(op="bulk_load", at={0: (0, 64)}, width=1 << 20), "bulk copy"),
        (LOAD._replace(pc=-2), "out of range"),
    ],
)
def test_a_bad_row_is_named_and_the_old_file_is_kept(tmp_path, step, cause):
    (path := tmp_path / "t.parquet").write_text("old")
    first = LOAD._replace(block=int(cause == "sorted"))
    with pytest.raises(TracekitError, match=rf"t\.parquet: row 1 .*{cause}"):
        write_trace(path, [as_rows([first, step])], Tables(launches=[Launch(0)]), group_rows=1)
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old")


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (Tables(), "launch 0, which the trace does not list"),
        (Tables(launches=[Launch(0, grid=(0, 1, 1))]), "launches, entry 0: grid"),
        (Tables(launches=[Launch(0)], buffers=[Buffer("b", 0, 1, "disk")]), "buffers, entry 0: kind"),
        (Tables(launches=[Launch(0)], textures=[Texture(0, 64, pitch_bytes=64)]), "pitch is less than a row"),
    ],
)
def test_bad_tables_are_not_written(tmp_path, contents, cause):
    with pytest.raises(TracekitError, match=cause):
        write_trace(tmp_path / "t.parquet", [as_rows([LOAD])], contents)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"metadata": lambda document: document.update(version=3)}, "version 3, but .* up to 2; upgrade"),
        ({"metadata": lambda document: document.pop("launches")}, "metadata are damaged"),
        ({"metadata": lambda document: document["buffers"]["bytes"].pop()}, "metadata are damaged"),
        ({"metadata": lambda document: document["launches"].update(rows=[1, 0, 2])}, "launch table counts 3"),
        ({"metadata": lambda document: document["launches"].update(rows=[16, 1, 2])}, "do not belong"),
        ({"metadata": lambda document: document["launches"].update(warp_size=[8, 32, 64])}, "warp_size cannot be 8"),
        ({"op": "laod"}, "no op 'laod'. Did you mean 'load'"),
        ({"offsets": b"1234"}, "whole 8-byte integers"),
        ({"offsets": bytes(16)}, "row 0 .* does not match the mask"),
        ({"stride": 1 << 62}, "row 0 .* too large"),
        ({"block": 9}, "row 1 .* sorted"),
        ({"source": 2}, "row 0: source 2 is not in its table"),
    ],
)
def test_an_edited_file_is_refused_with_the_cause(tmp_path, changes, cause):
    with pytest.raises(TracekitError, match=rf"t\.parquet: .*{cause}"):
        read_all(edited(tmp_path / "t.parquet", **changes))


def test_other_parquet_files_are_not_traces(tmp_path):
    pq.write_table(pa.table({"address": [1]}), path := tmp_path / "t.parquet")
    assert is_trace(VERSION_1) and not is_trace(path)
    with pytest.raises(TracekitError, match="not a tracekit trace"):
        TraceFile(path)
    metadata = {"tracekit": pq.read_metadata(VERSION_1).metadata[b"tracekit"]}
    pq.write_table(pq.read_table(VERSION_1).drop(["mask"]).replace_schema_metadata(metadata), path)
    with pytest.raises(TracekitError, match="column 'mask' of type uint64"):
        TraceFile(path)


@pytest.mark.parametrize("kept", [0, 3, 1000, -1])
def test_a_cut_file_is_refused(tmp_path, kept):
    (path := tmp_path / "t.parquet").write_bytes(VERSION_1.read_bytes()[:kept])
    with pytest.raises(TracekitError, match="not a whole Parquet file"):
        TraceFile(path)


def test_a_flipped_bit_in_the_addresses_is_noticed(tmp_path):
    chunk = pq.read_metadata(VERSION_1).row_group(0).column(schema.SCHEMA.names.index("address"))
    data = bytearray(VERSION_1.read_bytes())
    data[chunk.data_page_offset + chunk.total_compressed_size - 9] ^= 4
    (path := tmp_path / "t.parquet").write_bytes(data)
    with pytest.raises(TracekitError, match="rows 0 to 18 are damaged"):
        read_all(path)


def test_a_flipped_bit_anywhere_gives_a_message_or_as_many_rows(tmp_path):
    write_trace(path := tmp_path / "t.parquet", [every_column.rows()], every_column.tables())
    rng, original, refused = random.Random(0), path.read_bytes(), 0
    for _ in range(300):
        data = bytearray(original)
        data[rng.randrange(len(data))] ^= 1 << rng.randrange(8)
        path.write_bytes(data)
        try:
            assert len(read_all(path)["op"]) == len(every_column.STEPS)
        except TracekitError as error:
            assert str(path) in str(error)
            refused += 1
    assert refused > 200


def test_a_columns_damaged_metadata_in_a_file_without_a_seal_is_refused(tmp_path):
    path = edited(tmp_path / "t.parquet")
    # In Thrift, a column's counts of null and other values: a list of two, which becomes one of two bytes.
    counts = rb"(?s)([\x19\x29\x39])\x26[\x00-\x7f]{2}(\x00\x00)"
    data = path.read_bytes()
    footer = len(data) - 8 - int.from_bytes(data[-8:-4], "little")
    path.write_bytes(data[:footer] + re.sub(counts, lambda found: found[1] + b"\x16\x80\x00" + found[2], data[footer:]))
    with pytest.raises(TracekitError, match="rows 0 to 18 are damaged: Definition level histogram"):
        read_all(path)


def test_the_format_page_names_every_column_and_value():
    page = (Path(__file__).parents[2] / "docs" / "trace-format.md").read_text()
    records = (Tables, Launch, Buffer, tables.Copy, Texture, tables.SourceLine, tables.TensorMap, tables.Code)
    names = {*schema.SCHEMA.names, *schema.OPS, *schema.SPACES, *schema.HINTS, *GAPS, *INFERRED, *tables.MEMORY_KINDS}
    names |= {*tables.COPY_KINDS, *tables.LAYOUTS, *(item.name for record in records for item in fields(record))}
    assert names - set(re.findall(r"`(\w+)`", page)) == set()


def test_a_short_batch_does_not_cut_the_whole_ones_after_it(tmp_path):
    sizes = [100, 30, 100, 99, 20, 20]
    batches = [
        make_rows(size, launch=0, block=0, warp=warp, op=schema.BARRIER, mask=1) for warp, size in enumerate(sizes)
    ]
    launches = [Launch(0, "k", (1, 1, 1), (192, 1, 1), 32, 0)]
    write_trace(tmp_path / "t.parquet", batches, Tables(launches=launches), group_rows=100, owned=True)
    trace = TraceFile(tmp_path / "t.parquet")
    assert np.diff(trace.group_starts).tolist() == [100, 30, 100, 99, 40]
    assert np.bincount(concat_rows(list(trace.batches())).warp).tolist() == sizes
