"""The package's own reader of Parquet pages, against Arrow's."""

import random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tracekit.trace.pages.group import layout_of, read_group
from tracekit.trace.schema import OPS, SCHEMA

NAMES = ("warp", "pc", "op", "address", "stride", "offsets", "sm")


def random_table(draw):
    count = draw.choice([1, 9, 300, 5000])

    def column(make, nullable=True):
        """Runs, values that change in every row, and nulls, each over stretches of any length."""
        values, nulls = [], draw.choice([0, 0, 0.1, 0.9, 1]) * nullable
        while len(values) < count:
            length, kinds = draw.choice([1, 7, 600, 9000]), [make() for _ in range(draw.choice([1, 1, 3, 200]))]
            share = draw.choice([0, nulls]) if nulls < 1 else 1
            values += [None if draw.random() < share else draw.choice(kinds) for _ in range(min(length, count))]
        return values[:count]

    def integers(most):
        bits = draw.choice([1, 5, most - 7, most])
        return lambda: draw.getrandbits(bits) - (1 << bits - 1)

    columns = {
        "warp": column(integers(32), nullable=False),
        "op": column(lambda: draw.choice(OPS), nullable=False),
        "offsets": column(lambda: draw.randbytes(8 * draw.randrange(4))),
        "sm": column(integers(32)),
    } | {name: column(integers(64)) for name in ("pc", "address", "stride")}
    return pa.table(columns, pa.schema([SCHEMA.field(name) for name in NAMES]))


def written(table, draw, **options):
    encodings = {name: draw.choice([None, "PLAIN", "DELTA_BINARY_PACKED"]) for name in ("warp", "pc", "sm")}
    encodings["address"] = draw.choice(["BYTE_STREAM_SPLIT", "DELTA_BINARY_PACKED"])
    options = {
        "compression": "zstd",
        "column_encoding": {name: encoding for name, encoding in encodings.items() if encoding},
        "use_dictionary": [name for name in NAMES if not encodings.get(name)],
        "data_page_version": draw.choice(["1.0", "2.0"]),
        "data_page_size": draw.choice([1, 1 << 20]),
        "write_batch_size": draw.choice([100, 1024]),
        "write_page_checksum": True,
        "store_schema": False,
    } | options
    pq.write_table(table, sink := pa.BufferOutputStream(), **options)
    return sink.getvalue().to_pybytes()


def read(data, count):
    """As lists, in the form of `expected`; None if it is left to Arrow."""
    file = pq.ParquetFile(pa.BufferReader(data))
    positions = {name: position for position, name in enumerate(NAMES)}
    layout = layout_of(file.metadata, file.schema_arrow, positions, len(data))
    if (columns := read_group(pa.BufferReader(data), file.metadata.row_group(0), layout)) is None:
        return None
    starts, values = columns.pop("shape_starts"), columns.pop("shape_values")
    lists = {name: np.broadcast_to(column, count).tolist() for name, column in columns.items()}
    lists["op"] = [OPS[code] for code in lists["op"]]
    lists["offsets"] = [-1 if n < 0 else values[starts[n] : starts[n + 1]].tobytes() for n in lists.pop("shape")]
    return lists


def expected(table):
    columns = table.to_pydict().items()
    return {name: [-(name != "stride") if value is None else value for value in column] for name, column in columns}


@pytest.mark.parametrize("seed", range(60))
def test_every_encoding_reads_as_it_was_written(seed):
    table = random_table(draw := random.Random(seed))
    assert read(written(table, draw), len(table)) == expected(table)


def test_what_it_does_not_know_is_left_to_arrow():
    table = random_table(draw := random.Random(0))
    assert read(written(table, draw, use_dictionary=False), len(table)) is None
    assert read(written(table, draw, compression="gzip"), len(table)) is None


@pytest.mark.parametrize("seed", range(8))
def test_a_damaged_byte_is_left_to_arrow_or_changes_nothing(seed):
    table = random_table(draw := random.Random(seed)).slice(0, 300)
    data, whole = written(table, draw), expected(table)
    pages = len(data) - 8 - int.from_bytes(data[-8:-4], "little")
    outcomes = []
    for _ in range(100):
        damaged = bytearray(data)
        damaged[draw.randrange(4, pages)] ^= 1 << draw.randrange(8)
        outcomes.append(read(bytes(damaged), len(table)))
    assert None in outcomes
    assert all(outcome in (None, whole) for outcome in outcomes)


@pytest.mark.parametrize("odd_row", [None, 0, 1, 150, 298, 299])
@pytest.mark.parametrize("page_rows", [100, 1024])
def test_a_plain_column_is_one_value_only_if_every_row_has_it(odd_row, page_rows):
    warps, pcs = (
        [value + (row == odd_row) * step for row in range(300)] for value, step in ((-7, 1 << 24), (5, 1 << 56))
    )
    others = {name: [None] * 300 for name in NAMES} | {"op": ["load"] * 300}
    table = pa.table(others | {"warp": warps, "pc": pcs}, pa.schema([SCHEMA.field(name) for name in NAMES]))
    plain = {"column_encoding": {"warp": "PLAIN", "pc": "PLAIN"}, "use_dictionary": ["op", "offsets"]}
    data = written(table, random.Random(0), data_page_size=1, write_batch_size=page_rows, **plain)
    assert read(data, 300) == expected(table)
