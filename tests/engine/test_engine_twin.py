"""The engine against its plain twin, and against itself however the work is cut up."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from random_programs import random_gpu, random_programs, save
from slow_gpu import SlowGpu

import tracekit
from tracekit.analysis.metrics import COUNT_NAMES
from tracekit.analysis.result import run_of
from tracekit.engine.run import Limits
from tracekit.engine.store import TapeStore
from tracekit.gpu.load import load_gpu
from tracekit.models.counters import GPC_COUNTERS, MMU_COUNTERS, SLICE_COUNTERS
from tracekit.trace.rows import make_rows
from tracekit.trace.schema import GLOBAL, LOAD
from tracekit.trace.tables import Launch, Tables
from tracekit.trace.writer import write_trace

CACHE_COUNTS = sorted({*GPC_COUNTERS, *SLICE_COUNTERS, *MMU_COUNTERS})
LEVELS = ("kernel", "warp", "block", "pc", "sm", "buffer", "stream")


@pytest.mark.parametrize("seed", range(60))
def test_every_warp_counts_and_every_launch_takes_what_the_twin_says(seed, tmp_path):
    gpu = random_gpu(seed)
    programs, buffers = random_programs(seed, gpu)
    twin = SlowGpu(gpu, buffers).run(programs)
    result = tracekit.analyze(save(programs, buffers, tmp_path / "t.parquet"), gpu, by="warp")
    warps = result.by("warp")
    assert len(warps) == sum(len(block) for program in programs for block in program.blocks)
    assert {(row["kernel"], row["block"]): row["sm"] for row in warps.to_dicts()} == twin.placed
    for row in warps.to_dicts():
        key = row["kernel"], row["block"], row["warp"]
        assert {name: row[name] for name in CACHE_COUNTS if row[name]} == dict(+twin.counts[key]), key
    for launch, row in enumerate(result.by("kernel").to_dicts()):
        assert row["time_ns"] == pytest.approx(twin.clock.nanoseconds(launch, row), abs=1), launch


@pytest.mark.parametrize("seed", range(16))
def test_counts_do_not_depend_on_threads_row_groups_or_epochs(seed, tmp_path):
    gpu = random_gpu(seed) if seed % 2 else load_gpu("h100", {"l1.size": "4KiB", "l2.size": "160KiB"})
    programs, buffers = random_programs(seed, gpu)
    whole = tracekit.analyze(save(programs, buffers, tmp_path / "a.parquet"), gpu, threads=1)
    path = save(programs, buffers, tmp_path / "b.parquet", group_rows=[1, 7, 64][seed % 3] + seed)
    cut = tracekit.analyze(path, gpu, threads=2 + seed % 4, by=None)
    run_of(cut).limits = Limits(
        epoch_cells=16, memory_cells=[64, 1024, 1 << 20][seed // 2 % 3], epoch_rounds=1 + seed % 5
    )
    for level in ("kernel", "warp", "pc"):
        assert cut.by(level).equals(whole.by(level)), level
    assert_frame_equal(cut.timeline(7), whole.timeline(7), abs_tol=1)


def test_blocks_too_long_for_memory_go_through_the_disk(tmp_path, monkeypatch):
    tracekit.generate("strided", tmp_path / "t.parquet", blocks=12, block_size=128, loads=2000, stride=8)
    expected = tracekit.analyze(tmp_path / "t.parquet").by("warp")
    windows, cut = [], TapeStore.windows
    monkeypatch.setattr(TapeStore, "windows", lambda *arguments: windows.append(1) or cut(*arguments))
    result = tracekit.analyze(tmp_path / "t.parquet", by=None)
    run_of(result).limits = Limits(epoch_cells=1 << 12, memory_cells=1 << 15)
    assert result.by("warp").equals(expected)
    assert len(windows) > 5


@pytest.mark.parametrize("memory_cells", [1 << 10, 1 << 20])
def test_a_block_may_outlast_thousands_that_start_after_it(memory_cells, tmp_path):
    lengths = np.array([3000, *[1, 2, 5] * 1000])
    block = np.repeat(np.arange(len(lengths)), lengths)
    access = {"op": LOAD, "space": GLOBAL, "width": 4, "mask": 1, "address": np.arange(len(block)) % 701 * 128}
    tables = Tables(launches=[Launch(0, "uneven", (len(lengths), 1, 1), (32, 1, 1))])
    write_trace(tmp_path / "t.parquet", [make_rows(len(block), block=block, **access)], tables, group_rows=500)
    whole, cut = (tracekit.analyze(tmp_path / "t.parquet", "h100", {"sm.count": 2}, by=None) for _ in range(2))
    run_of(cut).limits = Limits(epoch_cells=256, memory_cells=memory_cells, epoch_rounds=9)
    assert cut.by("block").equals(whole.by("block")) and cut.by("kernel").equals(whole.by("kernel"))
    blocks = cut.by("block")  # each load either hits or is translated
    assert (blocks["global_load_l1_hits"] + blocks["tlb_lookups"]).to_list() == lengths.tolist()


@pytest.mark.parametrize("seed", range(6))
def test_counts_add_up_from_level_to_level(seed, tmp_path):
    gpu = random_gpu(seed)
    result = tracekit.analyze(save(*random_programs(seed, gpu), tmp_path / "t.parquet"), gpu)
    totals = result.by("kernel").select(pl.col(COUNT_NAMES).sum())
    assert totals["global_load_sectors"].item() > 0
    for level in LEVELS:
        assert result.by(level).select(pl.col(COUNT_NAMES).sum()).equals(totals), level
