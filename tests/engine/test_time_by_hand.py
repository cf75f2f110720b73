"""Times that a reader can work out, on a GPU whose cycle is a nanosecond and whose instructions take no time."""

import pytest
from random_programs import BASE, save
from slow_gpu import Instruction, Program

import tracekit

GPU = """
version = 2
sm = {count = 4, clusters = 2, clock_mhz = 1000}
shared = {carveouts = ["48KiB"]}
l1 = {size = "16KiB"}
l2 = {size = "1MiB", slices = 64}
dram = {bus_bits = 128, clock_mhz = 1000}
throughput = {instructions = 64}
sustained = {issue_percent = 100, dram_percent = 100, dram_jump_bursts = 0, sm_read = 1024, slice_packets = 100}
[latency]
launch_ns = 1000
dispatch = 0
instruction = 0
l1 = 30
l2 = 200
dram = 600
dram_busy = 0
dram_spread = 0
"""


@pytest.fixture
def analyze(tmp_path):
    (tmp_path / "gpu.toml").write_text(GPU)
    return lambda kernel, settings=None: tracekit.analyze(kernel, tmp_path / "gpu.toml", settings)


@pytest.fixture
def timed(analyze):
    """The time beyond the launch's own, and what limits it."""

    def timed(kernel, settings=None):
        row = analyze(kernel, settings).by("kernel").row(-1, named=True)
        return pytest.approx(row["time_ns"] - 1000, rel=0.03), row["limit"]

    return timed


def chase(steps, stride, blocks=1, cache=None):
    k = tracekit.Kernel(grid=blocks, block=32)
    data = k.buffer("data", 1 << 22)
    for step in k.loop(steps):
        k.load(data[(step * blocks + k.block.x) * stride + k.lane], cache=cache)
    return k


def test_a_chain_of_loads_takes_each_ones_latency(timed):
    assert timed(chase(10, 32)) == (10 * 604, "latency")  # and 4 ns for DRAM to send a line
    assert timed(chase(100, 0)) == (604 + 99 * 31, "latency")
    assert timed(chase(100, 0, cache="bypass_l1")) == (604 + 99 * 202, "latency")


def test_other_warps_hide_latency_until_dram_is_full(timed):
    assert timed(chase(100, 32, blocks=32)) == (100 * 604, "latency")
    assert timed(chase(100, 32, blocks=128), {"dram.bus_bits": 32}) == (100 * 128 * 16, "dram")


def test_bank_conflicts_take_a_cycle_each(timed):
    k = tracekit.Kernel(grid=4, block=256)
    tile = k.shared("tile", 1024)
    for _ in k.loop(100):
        k.store(tile[32 * k.lane])
    assert timed(k) == (8 * 100 * 32, "l1")


def test_atomics_on_one_word_queue_at_one_slice(timed):
    k = tracekit.Kernel(grid=4, block=256)
    count = k.buffer("count", 1)
    for _ in k.loop(10):
        k.atomic(count[0])
    assert timed(k) == (1024 * 10 * 2, "atomics")


def test_very_short_blocks_wait_for_the_dispatcher(timed):
    k = tracekit.Kernel(grid=500, block=32)
    k.store(k.shared("flag", 1)[0])
    assert timed(k, {"latency.dispatch": 10}) == (5000, "dispatch")


def pipeline(stages, steps=40):
    """Warp 0 copies into `stages` buffers, and warp 1 takes 400 cycles over each."""
    k = tracekit.Kernel(grid=1, block=64)
    data, full, empty = k.buffer("data", 1 << 16), *(k.shared(name, stages, element_bytes=8) for name in "fe")
    for step in k.loop(steps):
        with k.when(k.warp == 0):
            k.wait(empty[step % stages], step // stages)
            k.arrive(full[step % stages])
            k.bulk_load(data[32 * step], 128)
        with k.when(k.warp == 1):
            k.wait(full[step % stages], step // stages + 1)
            k.compute(1, tensor_macs=400 * 512 // 4)
            k.arrive(empty[step % stages])
    return k


def test_a_producer_runs_ahead_by_its_stages(timed):
    copy = 604 + 100
    assert timed(pipeline(1))[0] == 40 * (copy + 400)
    assert timed(pipeline(4))[0] == copy + 40 * 400


def test_a_warp_goes_on_only_when_its_stores_have_left(timed):
    k = tracekit.Kernel(grid=1, block=32)
    data = k.buffer("data", 1 << 16)
    for tile in k.loop(10):
        k.compute(1, tensor_macs=400 * 512 // 4)
        k.barrier()
        k.bulk_store(data[2048 * tile], 256 * 32)
        k.barrier()
    assert timed(k, {"latency.barrier": 0})[0] == 10 * (400 + 256)


def test_a_product_does_not_begin_before_a_warp_has_come_to_it(timed):
    """Eight warps take turns at 400 cycles of products, and then all wait 1,000. A ninth is always early."""
    k = tracekit.Kernel(grid=1, block=9 * 32)
    done, word = k.shared("done", 1, element_bytes=8), k.shared("word", 1)
    for step in k.loop(20):
        with k.when(k.warp < 8):
            k.wait(done[0], 8 * step)
            k.compute(1000)
            k.store(word[0])
            k.wait(done[0], 0)
            k.compute(1, tensor_macs=200 * 512 // 4)
            k.arrive(done[0])
        with k.when(k.warp == 8):
            for _ in k.loop(3):
                k.store(word[0])
    assert timed(k, {"latency.instruction": 1})[0] == 20 * (1000 + 400)


@pytest.mark.parametrize(("cycles", "each"), [(None, 300), (120, 120)])
def test_the_codes_own_schedule_replaces_the_price_of_an_instruction(timed, tmp_path, cycles, each):
    stores = [Instruction("store", "shared", 0, {0: 0}, 4, instructions=100, awaits=0, cycles=cycles)] * 10
    path = save([Program([[stores]], 1, 0)], [], tmp_path / "t.parquet")
    assert timed(path, {"latency.instruction": 3})[0] == 10 * each


def test_a_wait_that_nothing_ends_does_not_hang(analyze):
    k = tracekit.Kernel(grid=2, block=64)
    k.wait(k.shared("never", 1, element_bytes=8)[0], 1)
    k.load(k.buffer("data", 128)[k.index])
    assert analyze(k).by("kernel")["global_load_requests"].item() == 4


def test_a_cluster_runs_in_one_gpc_and_the_gpcs_take_turns():
    k = tracekit.Kernel(grid=12, block=32, cluster=4)
    k.load(k.buffer("data", 384)[k.index])
    sms = tracekit.analyze(k, "h100", by="block").by("block")["sm"].to_list()
    assert [sm // 2 % 8 for sm in sms] == [7] * 4 + [0] * 4 + [1] * 4
    assert len(set(sms)) == 12


@pytest.mark.parametrize(("between", "writes"), [(0, 16), (20, 64)])
def test_stores_merge_only_if_they_are_close_in_time(between, writes):
    k = tracekit.Kernel(grid=1, block=32)
    data = k.buffer("data", 128)
    for word in range(4):
        k.store(data[4 * k.lane + word])
        k.compute(between)
    assert tracekit.analyze(k, "h100").by("kernel")["l2_write_sectors"].item() == writes


def test_the_timeline_holds_all_of_a_launchs_traffic(analyze):
    result = analyze(chase(100, 32, blocks=32))
    timeline, (row,) = result.timeline(10), result.by("kernel").to_dicts()
    assert timeline["dram_read_sectors"].sum() == row["dram_read_sectors"] == 12800
    assert timeline["end_ns"].max() == pytest.approx(row["time_ns"] - 1000, abs=1)
    assert timeline["dram_busy"].mean() == pytest.approx(32 * 4 / 604, rel=0.05)


def test_tensor_core_work_is_null_unless_the_source_counts_it(analyze):
    assert analyze(chase(1, 0)).by("kernel")["tensor_macs"].item() is None
    assert analyze(pipeline(1, steps=2)).by("kernel")["tensor_macs"].item() == 2 * 400 * 512 // 4


@pytest.mark.parametrize(("count", "kib"), [(65, 1), (641, 10)])
def test_fetching_the_code_adds_to_the_launch_by_its_highest_pc(tmp_path, count, kib):
    loads = [Instruction("load", "global", 16 * n, {0: BASE + 128 * n}, 4) for n in range(count)]
    path = save([Program([[loads]], 1, 0)], [], tmp_path / "t.parquet")
    free, paid = (tracekit.analyze(path, "h100", {"latency.code_ns": ns}).by("kernel")["time_ns"][0] for ns in (0, 40))
    assert paid - free == 40 * kib
