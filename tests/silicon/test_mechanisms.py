"""Each mechanism of the h100 preset, in a case small enough to count by hand, and turned off."""

import pytest
from plain_trace import Step, as_rows

import tracekit
from tracekit.trace.tables import Launch, Tables
from tracekit.trace.writer import write_trace

BASE = 1 << 40
# Two SMs, one in each partition, and one set of 16 ways in each.
TWO_SIDES = {"sm.count": 2, "sm.per_tpc": 1, "sm.clusters": 2, "schedule.stray_sms": 0, "l2.slices": 2}
ONE_SET = {"l2.partitions": 1, "l2.slices": 1, "l2.size": 2048}


def line(number, words=range(32)):
    return {lane: BASE + 128 * number + 4 * word for lane, word in enumerate(words)}


@pytest.fixture
def run(tmp_path):
    def analyze(steps, settings=None, level="kernel", **launch):
        launches = [Launch(number, **launch) for number in range(steps[-1].launch + 1)]
        write_trace(tmp_path / "t.parquet", [as_rows(steps)], Tables(launches=launches))
        return tracekit.analyze(tmp_path / "t.parquet", "h100", settings).by(level).to_dicts()

    return analyze


def test_eight_reads_of_a_line_in_one_gpc_make_two_lookups(run):
    steps = [Step("load", line(0), warp=warp, cache="bypass_l1") for warp in range(8)]
    (merged,) = run(steps, {"l2.merge_hit_percent": 100})
    assert (merged["l2_read_sectors"], merged["merged_read_sectors"]) == (8, 24)
    (apart,) = run(steps, {"l2.merged_reads": 1})
    assert (apart["l2_read_sectors"], apart["merged_read_sectors"]) == (32, 0)


@pytest.mark.parametrize(
    ("stores", "settings", "lookups"),
    [(0, {}, 2), (2000, {}, 3), (2000, {"l2.merge_drift_percent": 0}, 2), (2000, {"sustained.line_cycles": 1000}, 2)],
)
def test_stores_put_blocks_out_of_step_unless_a_line_is_slow_to_answer(tmp_path, stores, settings, lookups):
    """Two blocks on SMs of their own read a line, store their own, and read it again."""
    kernel = tracekit.Kernel("persistent", grid=2, block=32)
    data = kernel.buffer("data", 1 << 18)
    kernel.load(data[kernel.lane], cache="bypass_l1")
    for step in kernel.loop(0, stores):
        kernel.store(data[(1 + 2 * step + kernel.block.x) * 32 + kernel.lane])
    kernel.barrier()
    kernel.load(data[kernel.lane], cache="bypass_l1")
    kernel.save(path := tmp_path / "t.parquet")
    one_gpc = {"sm.count": 16, "sm.clusters": 1, "schedule.stray_sms": 0, "l2.partitions": 1, "l2.slices": 2}
    assert tracekit.analyze(path, "h100", one_gpc | settings).by("kernel")["l2_read_sectors"].item() == 4 * lookups


def test_reads_merge_neither_across_gpcs_nor_across_rounds(run):
    always = {"l2.merge_hit_percent": 100}
    assert run([Step("load", line(0), block=b) for b in range(2)], TWO_SIDES | always)[0]["l2_read_sectors"] == 8
    assert run([Step("load", line(0), cache="bypass_l1")] * 2, always)[0]["l2_read_sectors"] == 8


@pytest.mark.parametrize(("lines", "limit", "sent"), [(6, 28, 6), (24, 28, 24), (32, 28, 96), (6, 0, 18)])
def test_back_to_back_stores_merge_unless_they_touch_too_many_lines(run, lines, limit, sent):
    steps = [Step("store", {n: BASE + 128 * n + 4 * field for n in range(lines)}, pc=16 * field) for field in range(3)]
    (row,) = run(steps, {"l1.merged_stores": limit})
    assert (row["l2_write_sectors"], row["merged_write_sectors"]) == (sent, 3 * lines - sent)


@pytest.mark.parametrize(("barrier", "sent"), [(True, 1), (False, 8)])
def test_the_stores_of_different_warps_merge_after_a_barrier(run, barrier, sent):
    steps = []
    for warp in range(8):
        steps += [Step("load", line(1 + warp), warp=warp, pc=0)]
        steps += [Step("barrier", {0: None}, None, 0, warp=warp, pc=16)] * barrier
        steps += [Step("store", line(0, [warp]), warp=warp, pc=32)]
    assert run(steps)[0]["l2_write_sectors"] == sent


def test_a_line_is_near_for_one_side_and_copied_to_the_other(run):
    """Of two neighbouring 4 KiB pieces, each side is the home of one."""
    steps = [Step("load", line(n), launch=side, block=side) for side in range(2) for n in range(64)]
    steps[64:64] = [Step("barrier", {0: None}, None, 0, launch=1)]
    first, second = run(steps, TWO_SIDES)
    assert (first["l2_read_hits"], first["l2_fabric_sectors"], first["dram_read_sectors"]) == (0, 128, 256)
    assert (second["l2_read_hits"], second["l2_fabric_sectors"], second["dram_read_sectors"]) == (128, 128, 0)


def test_only_near_atomics_fetch_64_bytes(run):
    assert run([Step("atomic", line(n, [0])) for n in range(64)], TWO_SIDES)[0]["dram_read_sectors"] == 32 * 2 + 32


@pytest.mark.parametrize(("percent", "written"), [(44, 4 * (16 - 7)), (100, 0)])
def test_a_set_keeps_seven_dirty_lines_and_the_cleaned_ones_stay(run, percent, written):
    steps = [Step(op, line(n), cache="bypass_l1") for op in ("store", "load") for n in range(16)]
    (row,) = run(steps, ONE_SET | {"l2.dirty_percent": percent})
    assert (row["dram_write_sectors"], row["l2_read_hits"], row["dram_read_sectors"]) == (written, 64, 0)


@pytest.mark.parametrize(("percent", "filled"), [(13, 5 - 2), (100, 0)])
def test_a_set_keeps_two_partly_written_lines(run, percent, filled):
    (row,) = run([Step("store", line(n, [0])) for n in range(5)], ONE_SET | {"l2.partial_percent": percent})
    assert (row["dram_read_sectors"], row["dram_write_sectors"]) == (filled, filled)


@pytest.mark.parametrize("stride", [1, 2, 32, 512])
def test_l1_holds_1736_lines_at_any_power_of_two_stride_and_no_more(run, stride):
    """256 KiB, less a carve-out of 32 and 7 reserved."""
    for lines in (1736, 1737):
        (row,) = run([Step("load", line(n * stride, [0])) for n in range(lines)] * 2, block=(32, 1, 1))
        assert row["global_load_l1_hits"] == lines if lines == 1736 else 1650 < row["global_load_l1_hits"] < lines


def test_a_size_given_to_l1_is_all_usable(run):
    assert run([Step("load", line(n, [0])) for n in range(256)] * 2, {"l1.size": "32KiB"})[0]["l1_hit_rate"] == 0.5


@pytest.mark.parametrize("between", [Step("atomic", line(0)), Step("load", line(0), cache="bypass_l1")])
def test_what_bypasses_l1_evicts_its_line(run, between):
    steps = [Step("load", line(0)), between, Step("load", line(0))]
    assert run(steps)[0]["global_load_l1_hits"] == 0
    assert run(steps, {"l1.bypass_evicts": False})[0]["global_load_l1_hits"] == 4


@pytest.mark.parametrize(("strays", "visits"), [(8, [0, 100, 200, 300]), (0, [0, 132, 264, 396])])
def test_stray_sms_get_their_blocks_early(run, strays, visits):
    steps = [Step("load", line(block), block=block) for block in range(4 * 132)]
    rows = run(steps, {"schedule.stray_sms": strays}, "block")
    assert [row["block"] for row in rows if row["sm"] == rows[0]["sm"]] == visits


@pytest.mark.parametrize(("percent", "hits"), [(100, 256), (75, 0)])
def test_a_slice_that_does_not_work_holds_nothing(run, percent, hits):
    """Four slices of one set each hold a loop over 64 lines, and three do not."""
    steps = [Step("load", line(n % 64)) for n in range(128)]
    settings = ONE_SET | {"l2.slices": 4, "l2.size": 8192, "l2.set_hash": "modulo", "l1.size": 0}
    (row,) = run(steps, settings | {"l2.working_percent": percent})
    assert row["l2_read_hits"] == hits
