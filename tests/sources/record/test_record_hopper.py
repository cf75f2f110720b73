"""From an H200's raw capture of hopper.cu to a trace, with no CUDA. scripts/record_sample.py made the capture."""

import csv
import json
import shutil

import numpy as np
import polars as pl
import pytest
from record_support import HERE, ROOT

from tracekit.sources.record.capture import convert_capture
from tracekit.support.errors import TracekitWarning
from tracekit.trace.reader import TraceFile

CAPTURE = HERE / "hopper_capture"
BOXES, PRODUCT, CONVOLUTION, REWRITTEN, NEIGHBOURS, PREFETCHES, SPILLING, ODD_BOXES = range(8)


def converted(capture, path):
    return convert_capture(capture, path, lambda cubin, symbols: cubin.with_suffix(".sass").read_text())


@pytest.fixture(scope="module")
def trace(tmp_path_factory):
    path = tmp_path_factory.mktemp("capture") / "hopper.parquet"
    tables = converted(CAPTURE, path)
    return pl.read_parquet(path), tables


def counter(name):
    lines = [line for line in (CAPTURE / "counters.csv").read_text().splitlines() if line.startswith('"')]
    return [int(row[name].replace(",", "")) for row in csv.DictReader(lines) if row["ID"]]


def coordinates(rows, **wanted):
    return [tuple(np.frombuffer(offsets, "<i8").tolist()) for offsets in rows.filter(**wanted)["offsets"]]


def test_it_gives_the_sample_trace(trace):
    sample = ROOT / "traces/tensor_copies.parquet"
    assert trace[0].equals(pl.read_parquet(sample))
    assert trace[1] == TraceFile(sample).tables
    assert {(launch.device, launch.gaps) for launch in trace[1].launches} == {("NVIDIA H200", ())}


def test_each_copy_has_its_map_and_coordinates(trace):
    rows, tables = trace
    corners = [(32 * x, 32 * y) for y in range(3) for x in range(4)]
    assert [coordinates(rows, launch=BOXES, op=op) for op in ("tensor_load", "tensor_store")] == [corners] * 2
    assert coordinates(rows, op="tensor_reduce") == [(0, 0)] * 12
    assert coordinates(rows, op="tensor_prefetch") == [(32, 32)]
    assert coordinates(rows, launch=ODD_BOXES, op="tensor_store") == [(0, 32), (0, 96)]
    taps = [(0, -1, -1, 2, right, down) for down in range(3) for right in range(3)]
    assert coordinates(rows, launch=CONVOLUTION, op="tensor_load", block=2) == taps
    first = tables.tensor_maps[rows.filter(op="tensor_load")["tensor_map"][0]]
    assert (first.sizes, first.strides, first.box) == ((100, 72), (512,), (32, 32))
    assert rows.filter(launch=REWRITTEN, op="tensor_load")["address"].diff().to_list() == [None, *[4 * 8192] * 3]


def test_the_product_has_its_multicasts_operands_and_work(trace):
    rows = trace[0].filter(launch=PRODUCT)
    assert rows.filter(op="tensor_load")["receivers"].to_list() == [None, 0b11] * 8 * 32
    assert rows.filter(op="read_operands")["width"].sum() == 8 * 32 * 4 * (64 * 8 + 8 * 8)
    assert (rows["tensor_macs"].sum(), trace[1].launches[PRODUCT].tensor_bits) == (256 * 16 * 256, 32)


def test_the_producer_waits_for_the_consumers_of_both_blocks(trace):
    waits = trace[0].filter(pl.col("address") % 2 == 0, launch=PRODUCT, block=0, warp=4, op="wait")
    assert waits["arrivals"].to_list() == [2 * 4 * (step // 2) for step in range(32)]


def test_instructions_and_spills_agree_with_the_profiler(trace):
    rows = trace[0]
    counted = rows.group_by("launch").agg(pl.col("instructions").sum()).sort("launch")["instructions"]
    assert counted.to_list() == pytest.approx(counter("smsp__inst_executed.sum"), rel=0.05)
    for op, name in {"load": "ld", "store": "st"}.items():  # a whole warp's byte is a sector
        sectors = counter(f"l1tex__t_sectors_pipe_lsu_mem_local_op_{name}.sum")
        assert rows.filter(space="local", op=op)["width"].sum() == sum(sectors) > 0
    assert trace[1].launches[SPILLING].inferred == ("spills", "instructions")


def test_every_instruction_takes_a_cycle_or_a_few(trace):
    rows = trace[0]
    assert (rows["cycles"] >= rows["instructions"]).all()
    assert 2 < rows["cycles"].sum() / rows["instructions"].sum() < 6


def test_a_store_awaits_the_load_that_it_needs(trace):
    rows = trace[0].filter(launch=NEIGHBOURS, block=0, warp=1).with_row_index()
    (store,) = rows.filter(pl.col("awaits") > 0).to_dicts()
    awaited = rows.row(store["index"] - store["awaits"], named=True)
    assert [(row["space"], row["op"]) for row in (awaited, store)] == [("cluster", "load"), ("global", "store")]


def test_each_pc_has_its_opcode(trace):
    rows, tables = trace
    code = tables.codes[tables.launches[PREFETCHES].code]
    assert list(code.pcs) == rows.filter(launch=PREFETCHES)["pc"].to_list()
    assert [opcode.partition(".")[0] for opcode in code.opcodes] == ["CCTL", "UTMAPF", "UBLKPF", "EXIT"]


def test_maps_of_another_layout_are_left_out_and_named(tmp_path):
    events = shutil.copytree(CAPTURE, tmp_path / "capture") / "0.events"
    lines = [json.loads(line) for line in events.read_text().splitlines()]
    next(line for line in lines if line["event"] == "map_sample")["words"][8] += 1
    events.write_text("".join(json.dumps(line) + "\n" for line in lines))
    with pytest.warns(TracekitWarning, match="the layout of their maps is not known: kernels 0-3, 5, 7"):
        tables = converted(events.parent, tmp_path / "out.parquet")
    assert (tables.tensor_maps, tables.launches[BOXES].gaps) == ([], ("tensor_copies",))
