"""Seeded random programs, on seeded random GPUs whose caches are small enough to overflow."""

import random
from collections import Counter

import numpy as np
from slow_gpu import Instruction, Program

from tracekit.gpu.load import load_gpu
from tracekit.gpu.occupancy import residency
from tracekit.gpu.spec import Gpu
from tracekit.trace import schema
from tracekit.trace.rows import lane_columns, make_rows
from tracekit.trace.tables import Buffer, Launch, Tables
from tracekit.trace.writer import write_trace

BASE = 1 << 40
BUFFER_BYTES = 16 << 20


def random_cache(rng, name, sizes, lines=(32, 64, 128, 128, 256)):
    line = rng.choice(lines)
    return {
        f"{name}.size": rng.choice(sizes),
        f"{name}.line": line,
        f"{name}.sector": rng.choice([32, 32, line]),
        f"{name}.ways": rng.choice([0, 1, 2, 4, 16, 20]),
        f"{name}.set_hash": rng.choice(["modulo", "xor", "random", "parity"]),
        f"{name}.replacement": rng.choice(["lru", "lru", "fifo", "random", "srrip"]),
    }


def random_gpu(seed):
    rng = random.Random(seed)
    options = {
        "sm.count": [1, 4, 7, 12],
        "sm.per_tpc": [1, 2],
        "sm.threads": [128, 256],
        "sm.threads_per_block": [128],
        "sm.blocks": [1, 2, 3],
        "schedule.placement": ["by_cluster", "across_clusters"],
        "schedule.turn": ["burst", "burst", "instruction"],
        "schedule.overlap_streams": [False, False, True],
        "schedule.cold_caches": [False, False, False, True],
        "schedule.seed": [0, 7],
        "schedule.stray_sms": [0, 1, 2, 5],
        "schedule.stray_period": [2, 3, 92],
        "schedule.shuffle": [False, True],
        "shared.per_block": [0],
        "l1.caches_global": [True, True, True, False],
        "l1.write_policy": ["write_through", "write_around", "write_evict", "write_back"],
        "l1.local_write_back": [False, True],
        "l1.tags": [0, 64, 256],
        "l1.bypass_evicts": [False, True],
        "l1.merged_stores": [0, 3, 28],
        "constant_l2.scope": ["sm", "tpc", "cluster"],
        "gl1.scope": ["tpc", "cluster"],
        "l2.partition_rule": ["home", "home", "private"],
        "l2.write_policy": ["write_back", "write_back", "write_through"],
        "l2.partial_write_reads": [False, True],
        "l2.dirty_percent": [100, 44, 10, 0],
        "l2.partial_percent": [100, 13, 0],
        "l2.working_percent": [100, 100, 70],
        "l2.scatter_copies": [False, True],
        "l2.merged_reads": [1, 2, 4],
        "l2.merge_hit_percent": [0, 30, 100, "auto", "auto", "auto"],
        "l2.merge_hit_cycles": [0, 60],
        "l2.merge_miss_cycles": [100, 470],
        "l2.merge_drift_percent": [0, 50],
        "l1.store_window": [0, 30],
        "schedule.burst_reach": [3, 1000],
        # With powers of two, the twin's fractions of a cycle are exact where they decide what merges.
        "sustained.issue_percent": [50, 100],
        "sustained.slice_packets": [0.125, 1],
        "sustained.dram_burst": [32, 64],
        "sustained.fabric": [8, 4096],
        "sustained.atomic_bytes": [256, 512],
        "latency.dispatch": [1, 50],
        "dram.bus_bits": [16, 1024],
        "l2.merge_load": [40, 3000],
        "l2.caches_global": [True] * 7 + [False],
        "dram.size": [6 << 20, 1 << 30],
        "tlb1.entries": [2, 16],
        "tlb1.pages_per_entry": [1, 8],
        "tlb1.scope": ["sm", "tpc"],
        "tlb2.entries": [8, 40],
        "tlb2.ways": [0, 2],
        "tlb2.scope": ["cluster", "chip"],
        "tlb3.entries": [0, 64],
        "tlb3.scope": ["chip"],
        "mmu.page": [4096, 65536, 2 << 20],
        "mmu.walk_cache_entries": [0, 3, 32],
        "mmu.translate": ["l1_miss", "every_access"],
        "mmu.mapping": ["contiguous", "scatter"],
        "managed.prefetch_percent": [51, 51, 20, 100],
        "managed.on_demand": [True, True, False],
        "host.payload": [64, 128],
        "host.coherent": [False, True],
        "host.cached": [False, True],
    }
    settings = {key: rng.choice(values) for key, values in options.items()}
    settings["sm.clusters"] = rng.randint(1, min(4, -(-settings["sm.count"] // settings["sm.per_tpc"])))
    settings["l2.partitions"] = rng.randint(1, min(2, settings["sm.clusters"]))
    settings["l2.slices"] = settings["l2.partitions"] * rng.choice([1, 3, 4])
    for name, sizes in {
        "l1": [0, 2048, 6144, 16384],
        "constant": [512],
        "constant_l2": [0, 1024],
        "gl1": [0, 0, 8192],
        "l2": [16384, 49152, 131072],
        "l3": [0, 0, 65536],
    }.items():
        settings |= random_cache(rng, name, sizes)
    if seed % 3 == 0:  # the geometries that have code of their own
        for name, ways in (("l1", 4), ("l2", 16)):
            settings |= {f"{name}.ways": ways, f"{name}.line": 128, f"{name}.sector": 32, f"{name}.replacement": "lru"}
        settings |= {"l1.write_policy": "write_through", "mmu.translate": "l1_miss"}
    if seed % 6 == 0:  # and all else that the usual courses need
        settings |= {"gl1.size": 0, "l3.size": 0, "l1.size": 2048, "l1.set_hash": rng.choice(["xor", "parity"])}
        settings |= {"mmu.mapping": "contiguous", "l1.caches_global": True, "l2.caches_global": True}
    settings["l2.fetch"] = rng.choice([32, min(64, settings["l2.line"])])
    # More ways than a cache has lines are refused, unless they are inherited.
    sizes = {key: settings.pop(key) for key in list(settings) if key.endswith(".size") and key != "dram.size"}
    return load_gpu(load_gpu(Gpu(), settings | dict.fromkeys(sizes, 1 << 20)), sizes)


def random_instruction(rng, pc):
    op, space = rng.choices(
        [
            ("load", "global"),
            ("store", "global"),
            ("atomic", "global"),
            ("load", "local"),
            ("store", "local"),
            ("load", "constant"),
            ("load", "shared"),
            ("barrier", None),
        ],
        [10, 5, 1, 1, 1, 1, 1, 2],
    )[0]
    if op == "barrier":
        return Instruction(op, pc=pc)
    width = rng.choice([1, 4, 4, 8, 16]) if space == "global" and op != "atomic" else 4
    lanes = range(32) if rng.random() < 0.6 else rng.sample(range(32), rng.randint(1, 8))
    base, reach = 0, 2048 if space != "local" else 64
    if space == "global":
        base = BASE + rng.choice([0, 0, 0, 1, 2]) * BUFFER_BYTES + rng.choice([0, 0, 0, rng.randrange(200) << 16])
        reach = rng.choice([1024, 8192, 32768])
    start, stride = rng.randrange(reach // width), rng.choice([0, 1, 1, 1, 2, 8, None])
    indices = {lane: rng.randrange(reach // width) if stride is None else start + lane * stride for lane in lanes}
    hint = (
        rng.choice([None] * 12 + ["bypass_l1", "evict_first", "evict_last", "no_allocate"])
        if space == "global"
        else None
    )
    return Instruction(op, space, pc, {lane: base + index * width for lane, index in indices.items()}, width, hint)


def random_cluster(rng, blocks, warps, spacing, is_recorded, has_signals):
    """The warps take steps in a random order, so that every wait is for arrivals that can come before it."""
    longest, arrivals = rng.choice([3, 12, 30]), Counter()
    lists = {(block, warp): [] for block in range(blocks) for warp in range(warps)}
    left, held = {who: rng.randint(1, longest) for who in lists}, set()
    while runnable := [who for who in lists if left[who] and who not in held]:
        own = lists[who := rng.choice(runnable)]
        instruction = random_instruction(rng, spacing and spacing * (len(own) % 7))
        if has_signals and rng.random() < 0.3:
            op, barrier = rng.choice(["arrive", "wait"]), rng.randrange(blocks) << 24 | 8 * rng.randrange(2)
            arrivals[barrier] += op == "arrive"
            needed = arrivals[barrier] if op == "wait" else None
            instruction = Instruction(op, "cluster", instruction.pc, {0: barrier}, arrivals=needed)
        if is_recorded:
            loads = [len(own) - k for k, other in enumerate(own) if (other.op, other.space) == ("load", "global")]
            instruction.awaits = rng.choice([0, 0, *[back for back in loads if back < 8][-2:]])
            instruction.instructions, instruction.macs = rng.choice([1, 5, 90]), rng.choice([0, 0, 40000])
            instruction.cycles = rng.choice([None, 1, 7, 300])
        own.append(instruction)
        left[who] -= 1
        held |= {who} if instruction.op == "barrier" else set()
        if all((who[0], warp) in held or not left[who[0], warp] for warp in range(warps)):
            held -= {(who[0], warp) for warp in range(warps)}
    return [[lists[block, warp] for warp in range(warps)] for block in range(blocks)]


def random_programs(seed, gpu):
    """Returns the programs and the buffers."""
    rng, programs = random.Random(seed), []
    for _ in range(rng.randint(1, 4)):
        warps, spacing = rng.randint(1, 4), rng.choice([None, 16, 16, 16, 160])
        fit = residency(gpu, 32 * warps, None, None)
        size = min(rng.choice([1, 1, 2, 4]), fit.blocks * -(-gpu.sm.count // gpu.sm.per_tpc // gpu.sm.clusters), 4)
        size = 1 if size == 3 or size > fit.blocks * gpu.sm.count else size
        traits = spacing, rng.random() < 0.4, rng.random() < 0.4
        blocks = [
            block for _ in range(rng.randint(1, 20 // size)) for block in random_cluster(rng, size, warps, *traits)
        ]
        programs.append(Program(blocks, fit.blocks, fit.l1_bytes, rng.choice([0, 1, 1, 2, 2, 3]), size))
    kinds = ["device", rng.choice(["device", "managed"]), rng.choice(["host", "managed"])]
    pages = [None, None, rng.choice([None, 4096])]
    return programs, [Buffer(f"b{k}", BASE + k * BUFFER_BYTES, BUFFER_BYTES, kinds[k], pages[k]) for k in range(3)]


def save(programs, buffers, path, **options):
    rows = [
        (launch, number, warp, instruction)
        for launch, program in enumerate(programs)
        for number, block in enumerate(program.blocks)
        for warp, instructions in enumerate(block)
        for instruction in instructions
    ]
    launch, block, warp, instructions = zip(*rows, strict=True)
    masks = np.array([sum(1 << lane for lane in i.addresses) for i in instructions])
    batch = make_rows(
        len(rows),
        launch=launch,
        block=block,
        warp=warp,
        pc=[-1 if i.pc is None else i.pc for i in instructions],
        op=[schema.OPS.index(i.op) for i in instructions],
        space=[schema.SPACES.index(i.space) if i.space else -1 for i in instructions],
        cache=[schema.HINTS.index(i.hint) if i.hint else -1 for i in instructions],
        width=[i.width for i in instructions],
        mask=masks,
        **{
            column: [-1 if getattr(i, name) is None else getattr(i, name) for i in instructions]
            for name, column in {
                "macs": "tensor_macs",
                **{n: n for n in ("arrivals", "instructions", "awaits", "cycles")},
            }.items()
        },
        **lane_columns(np.array([[i.addresses.get(lane, 0) for lane in range(32)] for i in instructions]), masks),
    )
    launches = [
        Launch(
            number,
            f"k{number}",
            (len(p.blocks), 1, 1),
            (32 * len(p.blocks[0]), 1, 1),
            stream=p.stream,
            cluster=(p.cluster, 1, 1),
        )
        for number, p in enumerate(programs)
    ]
    write_trace(path, [batch], Tables(launches=launches, buffers=buffers), **options)
    return path
