"""What a GPU is to the models. Each field is a setting, named `section.field`.

The defaults describe no real GPU: every quirk is off, and nothing is fitted. Stored files rely on them, so to change
one takes a new version of the file format (`load.py`), and a new setting's default must leave every count as it was.
"""

from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Annotated, Any, Literal

from tracekit.gpu.policy import Policy

Bytes = Annotated[int, "bytes"]  # written as 4096, "4KiB" or "2MiB"
Scope = Literal["sm", "tpc", "cluster"]


def setting(default: Any, meaning: str, *, low: float = 0, high: float = 1 << 20, power_of_two: bool = False) -> Any:
    return field(default=default, metadata={"meaning": meaning, "low": low, "high": high, "power_of_two": power_of_two})


@dataclass(frozen=True)
class Sm:
    count: int = setting(1, "SMs (AMD: compute units)", low=1, high=4096)
    per_tpc: int = setting(2, "SMs in a TPC (AMD: CUs that share a scalar cache)", low=1, high=64)
    clusters: int = setting(1, "GPCs (AMD: shader arrays or dies); TPCs are dealt to them in turn", low=1, high=256)
    clock_mhz: float = setting(1000.0, "Core clock", low=1)
    warp_size: Literal[32, 64] = setting(32, "Lanes in a warp")
    threads: int = setting(2048, "Resident threads an SM", low=32, high=1 << 16)
    blocks: int = setting(32, "Resident blocks an SM", low=1, high=256)
    single_warps_exempt: bool = setting(False, "Blocks of one warp take no barrier, so sm.blocks does not limit them")
    threads_per_block: int = setting(1024, "Most threads in a block", low=1, high=1 << 16)
    registers: int = setting(65536, "32-bit registers an SM", low=1, high=1 << 24)
    registers_per_thread: int = setting(255, "Most registers of a thread", low=1)
    register_unit: int = setting(256, "Registers are given out in multiples of this", low=1)
    register_owner: Literal["warp", "block"] = setting("warp", "What the registers are rounded up for")
    register_partitions: int = setting(4, "Equal parts of the register file; a warp lives in one", low=1, high=64)

    def most_blocks(self, warps: int = 1) -> int:
        """The limit on resident blocks of this many warps, whatever else they need."""
        is_exempt = self.single_warps_exempt and warps == 1
        return self.threads // self.warp_size if is_exempt else self.blocks


@dataclass(frozen=True)
class Schedule:
    placement: Literal["by_cluster", "across_clusters"] = setting(
        "across_clusters", "Whether consecutive blocks fill one cluster's SMs or go to different clusters"
    )
    turn: Literal["burst", "instruction"] = setting(
        "burst", "What a warp issues in its turn: a run of instructions up to the first that must wait, or one"
    )
    burst_reach: int = setting(
        1 << 20, "Instructions between two loads beyond which the second needs the first, if the trace does not say"
    )
    stray_sms: int = setting(0, "SMs that get their first blocks out of turn, ahead of the others", high=4096)
    stray_period: int = setting(1, "Blocks that go to the other SMs between two visits to those", low=1, high=4096)
    shuffle: bool = setting(False, "Later waves find the SMs, and turns a block's warps, in no fixed order")
    overlap_streams: bool = setting(False, "Launches on different streams may share the SMs and L2")
    cold_caches: bool = setting(False, "Empty L2 and the TLBs before each launch, as a profiler does")
    seed: int = setting(0, "Seed of everything that is left to chance", high=(1 << 31) - 1)


@dataclass(frozen=True)
class Coalescer:
    rule: Literal["strict_half_warp", "shrinking_segments", "whole_lines", "sectors", "wave"] = setting(
        "sectors", "How lanes become transactions: compute capability 1.0, 1.3, Fermi and Kepler, later ones, AMD"
    )


@dataclass(frozen=True)
class Shared:
    carveouts: tuple[Bytes, ...] = setting((0,), "The sizes that an SM's shared memory can have", high=1 << 24)
    carveout: Bytes | None = setting(
        None, "The size that a program prefers; auto for the driver's choice", high=1 << 24
    )
    per_block: Bytes = setting(49152, "Most shared memory of a block", high=1 << 24)
    unit: Bytes = setting(128, "A block's shared memory is rounded up to a multiple of this", low=1)
    reserved: Bytes = setting(0, "Shared memory that the system takes for each block")
    headroom: int = setting(1, "The driver carves out room for this many times the blocks that fit", low=1, high=256)
    reserve_headroom: int = setting(1, "The same, for blocks with no shared memory of their own", low=1, high=256)
    headroom_limit: Bytes = setting(0, "The largest carve-out that the driver picks for headroom", high=1 << 24)
    headroom_threads: int = setting(0, "Most threads in the blocks that the driver makes room for; 0 for no limit")
    banks: int = setting(32, "Banks", low=1, high=64, power_of_two=True)
    rule: Literal["tesla", "fermi", "kepler_4_byte", "kepler_8_byte", "volta", "cdna", "rdna"] = setting(
        "volta", "How lanes are grouped, and which of them can share a word"
    )


@dataclass(frozen=True)
class Cache:
    size: Bytes = setting(0, "Capacity; 0 for no such cache", high=1 << 32)
    line: Bytes = setting(128, "Bytes under one tag", low=32, high=256, power_of_two=True)
    sector: Bytes = setting(32, "Bytes that a miss fills", low=32, high=256, power_of_two=True)
    ways: int = setting(16, "Lines in a set; 0 for fully associative (up to 65,535 lines)", high=65535)
    set_hash: Literal["modulo", "xor", "random", "parity"] = setting("xor", "How a line's address picks its set")
    replacement: Literal["lru", "fifo", "random", "srrip"] = setting("lru", "Which line of a full set goes")


@dataclass(frozen=True)
class GroupCache(Cache):
    scope: Scope = setting("sm", "Who shares one copy")


@dataclass(frozen=True)
class L1(Cache):
    size: Bytes | None = setting(None, "Capacity; auto for the pool less the carve-out", high=1 << 26)  # type: ignore[assignment]
    pool: Bytes = setting(0, "Memory that L1 and shared memory divide between them", high=1 << 26)
    reserved: Bytes = setting(0, "Part of the pool that L1 cannot use either", high=1 << 26)
    tags: int = setting(0, "Tags, if more than lines of data; a miss then frees the oldest line of a random set")
    bypass_evicts: bool = setting(False, "Atomics, and loads that bypass L1, drop its copy of their line")
    merged_stores: int = setting(0, "A store joins one of this many sent just before it; 0 for none", high=256)
    store_window: int = setting(0, "Cycles between a warp's stores beyond which they do not merge; 0 for no limit")
    caches_global: bool = setting(True, "Global loads use L1; otherwise only local memory does")
    write_policy: Literal["write_through", "write_around", "write_evict", "write_back"] = setting(
        "write_through", "A global store allocates and goes on, goes on only, also drops the line, or stays"
    )
    local_write_back: bool = setting(False, "Local stores stay in L1, whatever the write policy")
    policy: Policy | None = setting(None, "A policy of your own, in Python; no GPU file may name one")


@dataclass(frozen=True)
class TextureCache(GroupCache):
    size: Bytes = setting(0, "Capacity; 0 where textures use L1", high=1 << 26)
    serves_read_only: bool = setting(False, "Read-only global loads use this cache")
    layout: Literal["block_linear", "pitch_linear", "morton"] = setting(
        "block_linear", "Layout of a texture that the trace does not describe"
    )
    gob: Literal["tesla", "fermi", "turing"] = setting("turing", "Order of the bytes in a block-linear tile (GOB)")
    block_gobs: int = setting(16, "Most GOBs in the height of a block", low=1, high=32, power_of_two=True)


@dataclass(frozen=True)
class ConstantCache(GroupCache):
    lanes: Literal[16, 32, 64] = setting(32, "Lanes that can share one pass")
    space: Bytes = setting(65536, "Size of the constant address space", low=1, high=1 << 24)


@dataclass(frozen=True)
class L2(Cache):
    slices: int = setting(1, "Slices in all; each holds its own addresses", low=1, high=1024)
    working_percent: float = setting(100.0, "Share of the slices, and so of the size, that holds data", low=1, high=100)
    partitions: int = setting(1, "Equal parts, each near some of the clusters", low=1, high=16)
    partition_rule: Literal["home", "private"] = setting(
        "home", "A line has a home partition and is copied into the near one, or each partition is a cache of its own"
    )
    fetch: Bytes = setting(32, "Aligned bytes that a miss reads from memory", low=32, high=256, power_of_two=True)
    write_policy: Literal["write_back", "write_through"] = setting("write_back", "When a store reaches memory")
    partial_write_reads: bool = setting(False, "A partly written sector is read from DRAM when it is written back")
    dirty_percent: int = setting(100, "Most of a set's lines that are dirty; the oldest is written back", high=100)
    partial_percent: int = setting(100, "The same, for lines with a partly written sector", high=100)
    scatter_copies: bool = setting(False, "A far line's copy goes to a random set of its slice, not to the line's own")
    merged_reads: int = setting(
        1, "Most reads of the same sectors, from one cluster, that share a lookup", low=1, high=255
    )
    merge_hit_cycles: int = setting(0, "Cycles for which a read that hits can take in another")
    merge_miss_cycles: int = setting(0, "The same, for a read that waits for memory")
    merge_drift_percent: float = setting(
        0.0, "Most that a block falls behind, as a share of the time for which others hold it up", high=100
    )
    merge_hit_percent: int | None = setting(
        0, "A fixed chance that a read which hits takes in the next; auto to go by the cycles above", high=100
    )
    merge_load: int = setting(1 << 20, "With a fixed chance: a cluster's requests a round beyond which it falls", low=1)
    caches_global: bool = setting(True, "Global and local memory use L2; otherwise only textures and constants do")
    caches_copies: bool = setting(True, "Copies and memsets leave their data in L2; otherwise they only drop old data")
    policy: Policy | None = setting(None, "A policy of your own, in Python; no GPU file may name one")


@dataclass(frozen=True)
class Dram:
    size: Bytes = setting(1 << 30, "Device memory", low=1 << 21, high=1 << 42)
    bus_bits: int = setting(256, "Width of the memory bus", low=1)
    clock_mhz: float = setting(1000.0, "Memory clock; two transfers a cycle", low=1)

    @property
    def gb_per_s(self) -> float:
        return 2 * self.clock_mhz * self.bus_bits / 8 / 1000


@dataclass(frozen=True)
class Tlb:
    entries: int = setting(0, "Entries; 0 for no such level", high=65535)
    ways: int = setting(0, "Entries in a set; 0 for fully associative", high=65535)
    pages_per_entry: int = setting(1, "Aligned pages that one entry reaches", low=1, high=4096, power_of_two=True)
    scope: Literal["sm", "tpc", "cluster", "chip"] = setting(
        "sm", "Who shares one copy; never fewer than the level before"
    )


@dataclass(frozen=True)
class Mmu:
    page: Bytes = setting(1 << 21, "Page size of a buffer that states none", low=4096, high=1 << 30, power_of_two=True)
    address_bits: int = setting(49, "Width of a virtual address", low=32, high=64)
    directory_shifts: tuple[int, ...] = setting(
        (47, 38, 29, 21), "Lowest address bit of each page directory's index, root first; at most 8", low=12, high=63
    )
    walk_cache_entries: int = setting(32, "Directory entries that the walker keeps", high=4096)
    translate: Literal["l1_miss", "every_access"] = setting("l1_miss", "Which accesses look up the first TLB")
    mapping: Literal["contiguous", "scatter"] = setting("contiguous", "Where pages lie in the memory that L2 sees")


@dataclass(frozen=True)
class Memory:
    kind: Literal["device", "managed", "host", "bar"] = setting("device", "Place of a buffer that states none")
    integrated: bool = setting(False, "The GPU shares the CPU's DRAM: there is no link, and nothing migrates")


@dataclass(frozen=True)
class Managed:
    on_demand: bool = setting(True, "Pages move when they fault; otherwise whole 2 MiB blocks move, without faults")
    prefetch_percent: int = setting(
        51, "A fault fetches its largest enclosing range that is fuller than this", high=100
    )


@dataclass(frozen=True)
class Host:
    gb_per_s: float = setting(32.0, "Bandwidth of the link, each way", low=0.001)
    payload: Bytes = setting(128, "Most bytes in one link transaction", low=32, high=4096, power_of_two=True)
    coherent: bool = setting(False, "Host buffers are coherent with the CPU, so L1 does not keep them")
    cached: bool = setting(False, "L2 keeps host buffers")
    bar: Bytes | None = setting(1 << 28, "Device memory that the CPU can see; auto for a resizable BAR", high=1 << 42)


@dataclass(frozen=True)
class Throughput:
    """Peak rates. The lower bound on time rests on these alone."""

    instructions: int = setting(4, "Warp instructions that an SM can issue in a cycle", low=1, high=64)
    l1: Bytes = setting(128, "Bytes that an SM's L1 can serve in a cycle", low=1)
    l2_slice: Bytes = setting(64, "Bytes that a slice of L2 can serve in a cycle", low=1)


@dataclass(frozen=True)
class Sustained:
    """The rates that units keep up under load. A percentage is of the peak, so that it carries over to a what-if."""

    issue_percent: float = setting(80.0, "Of throughput.instructions", low=1, high=100)
    tensor_macs: float = setting(512.0, "16-bit multiply-adds of an SM's tensor cores in a cycle", low=1)
    group_macs: float = setting(512.0, "The same, for products of warp groups (wgmma)", low=1)
    sm_read: float = setting(64.0, "Bytes that one SM can get from L2 in a cycle", low=1)
    slice_packets: float = setting(
        0.8, "Packets that the crossbar brings each slice in a cycle: a read is one, a write one a sector", low=0.001
    )
    l2_percent: float = setting(60.0, "Of throughput.l2_slice, with reads spread over all slices", low=1, high=100)
    line_cycles: float = setting(0.5, "Cycles that L2 takes for each sector, if all SMs use one line")
    fabric: float = setting(4096.0, "Bytes that can cross between L2's partitions in a cycle", low=1)
    atomic_cycles: float = setting(2.0, "Cycles that it takes for one sector of an atomic")
    atomic_bytes: Bytes = setting(256, "Aligned bytes whose atomics queue at one slice", low=256, power_of_two=True)
    dram_percent: float = setting(90.0, "Of DRAM's bandwidth, reading in order", low=1, high=100)
    dram_burst: Bytes = setting(32, "An access takes at least the time of this many bytes", low=32, high=256)
    dram_turn_percent: float = setting(20.0, "Extra time, for the lesser of reads and writes when both go on")
    dram_jump_bursts: float = setting(1.5, "Least time, in bursts, of an access far from the one before")
    host_percent: float = setting(75.0, "Of host.gb_per_s", low=1, high=100)


@dataclass(frozen=True)
class Latency:
    """In cycles of the core clock, unless the name says otherwise."""

    launch_ns: float = setting(2000.0, "A launch that only reads its arguments, as the profiler times it")
    code_ns: float = setting(0.0, "More for each KiB of code that the kernel reaches, up to 32 KiB")
    dispatch: float = setting(1.0, "From the start of one block to that of the next, anywhere on the GPU")
    relaunch: float = setting(300.0, "From the end of a block to the start of another in its place")
    instruction: float = setting(4.0, "From one instruction of a warp to its next, on average")
    barrier: float = setting(30.0, "From the last warp's arrival to the release of all")
    shared: float = setting(30.0, "A load from shared memory")
    l1: float = setting(30.0, "A load that hits L1")
    l2: float = setting(250.0, "One that hits L2, or reads another block's shared memory")
    far: float = setting(500.0, "One that hits in another partition, or in L3")
    dram: float = setting(600.0, "One that goes to DRAM")
    dram_busy: float = setting(150.0, "Extra, as DRAM comes to be fully used")
    dram_spread: float = setting(50.0, "How much that varies: the mean of its exponential tail")
    bulk: float = setting(100.0, "Extra for a bulk or tensor copy")
    host: float = setting(2500.0, "A load from host memory")
    page_fault_ns: float = setting(20000.0, "A fault in managed memory, apart from moving its pages")


@dataclass(frozen=True)
class Gpu:
    name: str = "custom"
    title: str = ""
    architecture: int | None = None  # 90 for sm_90; none for AMD
    has_assumed_rates: bool = field(default=True, compare=False)  # most of `sustained` and `latency`
    sm: Sm = Sm()
    schedule: Schedule = Schedule()
    coalescer: Coalescer = Coalescer()
    shared: Shared = Shared()
    l1: L1 = L1()
    texture: TextureCache = TextureCache()
    constant: ConstantCache = ConstantCache()
    constant_l2: GroupCache = GroupCache()  # between the constant cache and L2
    gl1: GroupCache = GroupCache()  # a read-only cache between L1 and L2
    l2: L2 = L2()
    l3: Cache = Cache()  # on the memory side: AMD's Infinity Cache
    dram: Dram = Dram()
    tlb1: Tlb = Tlb()
    tlb2: Tlb = Tlb()
    tlb3: Tlb = Tlb()
    mmu: Mmu = Mmu()
    memory: Memory = Memory()
    managed: Managed = Managed()
    host: Host = Host()
    throughput: Throughput = Throughput()
    sustained: Sustained = Sustained()
    latency: Latency = Latency()

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        """A run looks its GPU up in many caches."""
        return hash(tuple(getattr(self, item.name) for item in fields(self) if item.compare))

    def __getstate__(self) -> dict[str, Any]:
        """Another process hashes text differently."""
        return {item.name: getattr(self, item.name) for item in fields(self)}
