"""Every setting changes a result. A new setting fails here until it has a case in CASES."""

from functools import cache
from pathlib import Path
from typing import get_args

import pytest

import tracekit
from tracekit.gpu.load import load_gpu
from tracekit.gpu.settings import SETTINGS

# A small GPU that has every unit, each too small for the workout. Its other settings are the defaults.
SMALL_GPU = """
version = 1
sm = {count = 8, clusters = 2, threads = 512, blocks = 8, registers = 16384}
shared = {carveouts = ["8KiB", "16KiB", "32KiB"], headroom_limit = "32KiB", reserved = 128}
l1 = {pool = "40KiB", ways = 4}
texture = {size = "2KiB", ways = 4}
constant = {size = "1KiB", ways = 4}
constant_l2 = {size = "4KiB", ways = 4}
gl1 = {size = "8KiB", ways = 4}
l2 = {size = "64KiB", ways = 4, slices = 4, partitions = 2}
l3 = {size = "128KiB", ways = 4}
tlb1 = {entries = 8}
tlb2 = {entries = 32, scope = "cluster"}
tlb3 = {entries = 128, scope = "chip"}
mmu = {page = "64KiB", walk_cache_entries = 4}
"""


def workout():
    k = tracekit.Kernel("every_space", grid=32, block=96, registers=33, stream=1)
    data, out, table = k.buffer("data", 1 << 16), k.buffer("out", 1 << 15), k.constant("table", 2048)
    tile, stack, image = k.shared("tile", 750), k.local("stack", 8), k.texture("image", (200, 200))
    for i in k.loop(6):
        k.load(data[k.random(1 << 6 + 2 * i) + k.block.x % 4 * 64 * (i < 5)])
        k.load(data[k.random(1024)], cache="read_only")
        k.load(data[(k.index * 2 + i * 999) % 30000])
        k.load(table[k.random(128 << i % 5) % (1 + k.lane % 20 * 128)])
        k.load(image[k.random(8 << i), k.random(8 << i)])
        for width in (4, 16):
            k.load(tile[k.random(180) * (width // 4)], width=width)
        k.load(tile[k.lane // 2 * 2], width=8)
        k.store(stack[i % 2])
        k.store(out[k.random(64 << i) * 8])
        k.store(out[k.index])
        k.store(out[k.index])
        k.atomic(out[k.random(64)])
        k.load(out[k.random(64 << i) * 8])
        k.barrier()
    k.launch("every_memory", grid=16, block=64, stream=2)
    wide = k.buffer("wide", 1 << 24)
    kinds = [k.buffer(kind, 1 << 20, kind=kind) for kind in ("managed", "host", "bar")]
    for i in k.loop(6):
        k.load(wide[k.random(1 << 19 + i)])
        k.load(data[k.random(1 << 16)])
        for buffer in kinds:
            k.load(buffer[k.index % 256 + i // 2 * 32768 + k.block.x % 2 * (1 << 19)])
            k.load(buffer[k.index % 256 + i // 2 * 32768 + k.block.x % 2 * (1 << 19) + 16384])
    k.launch("tensor_cores", grid=16, block=128)
    tile, full = k.shared("tile", 1024), k.shared("full", 1, element_bytes=8)
    k.arrive(full[0])
    k.bulk_load(data[k.block.x * 32], 128)
    k.wait(full[0], 4)
    k.wgmma(tile[0], n=64, k=64)
    k.compute(1, tensor_macs=1 << 16)
    k.atomic(out[k.index])
    k.launch("after_a_copy", grid=4, block=32)
    k.copy(fresh := k.buffer("fresh", 128))
    k.load(fresh[k.index])
    k.load(k.buffer("high", 32, address=1 << 40)[k.lane])
    return k


SHIP = Path(__file__).parents[2] / "docs" / "policies" / "ship.py"
EACH = "each of its words, or true and false, gives a result of its own"
BY_TIME = {"l2.merged_reads": 4, "l2.merge_hit_percent": "auto"}


def cache_cases(name, **more):
    cases = {"size": "16KiB", "line": 64, "sector": 64, "ways": 1, "set_hash": EACH, "replacement": EACH} | more
    return {f"{name}.{field}": case for field, case in cases.items()}


def tlb_cases(name, others):
    cases = {"entries": 4, "ways": 1, "pages_per_entry": 4, "scope": (EACH, others)}
    return {f"{name}.{field}": case for field, case in cases.items()}


# A value that changes the result, or EACH. With a dict: on top of those other settings.
CASES = {
    "sm.count": 6,
    "sm.per_tpc": (4, {"constant.scope": "tpc"}),
    "sm.clusters": 4,
    "sm.clock_mhz": 500,
    "sm.warp_size": EACH,
    "sm.threads": 256,
    "sm.blocks": 2,
    "sm.single_warps_exempt": (EACH, {"sm.blocks": 1, "sm.count": 2}),
    "sm.threads_per_block": 64,
    "sm.registers": 8192,
    "sm.registers_per_thread": 32,
    "sm.register_unit": 2048,
    "sm.register_owner": EACH,
    "sm.register_partitions": 8,
    "schedule.placement": EACH,
    "schedule.stray_sms": 2,
    "schedule.stray_period": (1, {"schedule.stray_sms": 2}),
    "schedule.shuffle": EACH,
    "schedule.turn": EACH,
    "schedule.overlap_streams": (EACH, {"sm.count": 16}),
    "schedule.cold_caches": EACH,
    "schedule.seed": (1, {"l2.replacement": "random"}),
    "coalescer.rule": EACH,
    "shared.carveouts": "24KiB",
    "shared.carveout": "8KiB",
    "shared.per_block": "2KiB",
    "shared.unit": 8192,
    "shared.reserved": 2048,
    "shared.headroom": 2,
    "shared.reserve_headroom": (16, {"sm.blocks": 128}),
    "shared.headroom_limit": (0, {"shared.headroom": 2}),
    "shared.headroom_threads": (128, {"shared.headroom": 2}),
    "shared.banks": 16,
    "shared.rule": EACH,
    **cache_cases("l1", pool="48KiB", caches_global=EACH, write_policy=EACH, local_write_back=EACH),
    "l1.reserved": "8KiB",
    "l1.tags": 1024,
    "l1.bypass_evicts": EACH,
    "l1.merged_stores": 256,
    **cache_cases("texture", scope=EACH, serves_read_only=EACH, layout=EACH, block_gobs=1),
    "texture.gob": (EACH, {"l2.fetch": 64}),
    **cache_cases("constant", scope=EACH, lanes=(EACH, {"sm.warp_size": 64}), space=1024),
    **cache_cases("constant_l2", scope=EACH),
    **cache_cases("gl1", scope=EACH),
    **cache_cases("l2", slices=12, partitions=1, partition_rule=EACH, fetch=128, write_policy=EACH),
    "l2.partial_write_reads": EACH,
    "l2.caches_global": EACH,
    "l2.caches_copies": EACH,
    "l2.dirty_percent": 25,
    "l1.policy": SHIP,
    "l2.policy": SHIP,
    "l2.partial_percent": 25,
    "l2.working_percent": 50,
    "l2.scatter_copies": EACH,
    "l2.merged_reads": 4,
    "l2.merge_hit_percent": (100, {"l2.merged_reads": 4}),
    "l2.merge_load": (1, {"l2.merged_reads": 4}),
    **cache_cases("l3"),
    "dram.size": "2MiB",
    "dram.bus_bits": 64,
    "dram.clock_mhz": 500,
    **tlb_cases("tlb1", {"tlb2.scope": "chip"}),
    **tlb_cases("tlb2", {}),
    **tlb_cases("tlb3", {"tlb2.scope": "sm"}),
    "mmu.page": "2MiB",
    "mmu.address_bits": 32,
    "mmu.directory_shifts": "29",
    "mmu.walk_cache_entries": 0,
    "mmu.translate": EACH,
    "mmu.mapping": EACH,
    "memory.kind": (EACH, {"host.bar": "32MiB"}),
    "memory.integrated": EACH,
    "managed.on_demand": EACH,
    "managed.prefetch_percent": 100,
    "host.gb_per_s": 1,
    "host.payload": 32,
    "host.coherent": EACH,
    "host.cached": EACH,
    "host.bar": "1MiB",
    "throughput.instructions": 1,
    "throughput.l1": 32,
    "throughput.l2_slice": 16,
    "schedule.burst_reach": 0,
    "l1.store_window": (1, {"l1.merged_stores": 256}),
    "l2.merge_hit_cycles": (500, BY_TIME),
    "l2.merge_miss_cycles": (500, BY_TIME),
    "l2.merge_drift_percent": (100, BY_TIME),
    **{key: 2 for key in SETTINGS if key.startswith("sustained.")},
    **{f"sustained.{key}": 256 for key in ("line_cycles", "atomic_cycles", "dram_burst", "dram_jump_bursts")},
    "sustained.atomic_bytes": (4096, {"sustained.atomic_cycles": 256}),
    "sustained.slice_packets": 0.01,
    **{key: 5000 for key in SETTINGS if key.startswith("latency.")},
    "latency.relaunch": (5000, {"sm.blocks": 1}),
}
# These show in a refusal, in the times of `bottleneck`, or in a note. Sustained rates and latencies show in `time_ns`,
# and all others must change a count.
LIMITS = {"sm.threads_per_block", "sm.registers_per_thread", "shared.per_block", "constant.space"}
SPEEDS = {"sm.clock_mhz", "dram.bus_bits", "dram.clock_mhz", "host.gb_per_s"}
SPEEDS |= {key for key in CASES if key.startswith("throughput.")}
WARNINGS = {"mmu.address_bits", "host.bar", "memory.kind"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("settings")
    (folder / "small.toml").write_text(SMALL_GPU)
    workout().save(folder / "workout.parquet")
    return folder


@cache
def outcome(folder, kind, *settings):
    arguments = (folder / "workout.parquet", folder / "small.toml", dict(settings))
    if kind == "times":
        return tuple(tracekit.bottleneck(*arguments).rows())
    result = tracekit.analyze(*arguments)
    if kind == "time":
        return tuple(result.by("kernel")["time_ns"])
    return *result.by("kernel").drop("time_ns", "limit").rows(), *(result.notes if kind == "notes" else ())


def test_every_setting_has_a_case():
    assert set(CASES) == set(SETTINGS)


@pytest.mark.filterwarnings("ignore:Host-visible")
@pytest.mark.parametrize("key", CASES)
def test_the_setting_changes_a_result(folder, key):
    value, others = CASES[key] if isinstance(CASES[key], tuple) else (CASES[key], {})
    kind = "times" if key in SPEEDS else "notes" if key in WARNINGS else "counts"
    kind = "time" if key.startswith(("sustained.", "latency.")) else kind
    outcomes = [outcome(folder, kind, *others.items())]
    if key in LIMITS:
        with pytest.raises(tracekit.TracekitError, match=key):
            outcome(folder, kind, (key, value))
        return
    current = SETTINGS[key].of(load_gpu(folder / "small.toml", others))
    values = (get_args(SETTINGS[key].kind) or (False, True)) if value == EACH else (value,)
    outcomes += [outcome(folder, kind, *others.items(), (key, other)) for other in values if other != current]
    assert len(set(outcomes)) == len(outcomes) > 1
