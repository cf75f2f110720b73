"""A plain twin of the time model, in cycles. It is given each round's turns, and what the chip made of them."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field


@dataclass
class Turn:
    block: object
    warp: int
    gpc: int
    luck: int
    awaits: int | None
    waits_at: object = None
    arrives_at: list = field(default_factory=list)
    has_loads: bool = False
    rows: int = 0
    work: Counter = field(default_factory=Counter)  # instructions, passes, tensor, cycles, reads, sectors, packets
    start: float = 0


def sm_demands(gpu, work):
    """The cycles for which a turn keeps each of its SM's units."""
    return {
        "issue": work["instructions"] * 100 / gpu.throughput.instructions / gpu.sustained.issue_percent,
        "l1": work["passes"] * 128 / gpu.throughput.l1,
        "tensor": work["tensor"] / gpu.sm.register_partitions,
        "sent": work["packets"],
        "received": work["sectors"] * 32 / gpu.sustained.sm_read,
    }


def crossbar_cycles(gpu, packets):
    return packets / gpu.l2.slices / gpu.sustained.slice_packets


def chip_demands(gpu, sums, packets):
    rates, per_ns = gpu.sustained, gpu.sm.clock_mhz / 1000
    dram_sector = 32 / (gpu.dram.gb_per_s / per_ns * rates.dram_percent / 100)
    reads, writes = sums["read_bursts"], sums["write_bursts"]
    in_order = reads + writes + min(reads, writes) * rates.dram_turn_percent / 100
    scattered = sums["accesses"] * sums["jumps"] // max(sums["requests"], 1) * rates.dram_burst / 32
    return {
        "crossbar": crossbar_cycles(gpu, packets),
        "l2": sums["l2"] * 32 / (gpu.l2.slices * gpu.throughput.l2_slice * rates.l2_percent / 100),
        "line": sums["hottest"] * rates.line_cycles,
        "fabric": sums["fabric"] * 32 / rates.fabric,
        "atomics": sums["hottest_atomics"] * rates.atomic_cycles,
        "dram": max(in_order, scattered * rates.dram_jump_bursts) * dram_sector,
        "host": max(sums["host_reads"], sums["host_writes"])
        * 32
        * per_ns
        / gpu.host.gb_per_s
        * 100
        / rates.host_percent,
    }


class SlowClock:
    def __init__(self, gpu):
        self.gpu, self.latency = gpu, gpu.latency
        self.starts, self.ends, self.latest = {}, {}, 0
        self.free = defaultdict(float)  # by unit, or by (SM, unit)
        self.vacated = defaultdict(float)  # by (SM, slot)
        self.floor, self.turn_ends, self.arrivals = {}, defaultdict(float), defaultdict(float)
        self.loads = defaultdict(list)  # by (block, warp): (first row, when it has come)
        self.rows = Counter()

    def start_launch(self, launch, after):
        """`after` is None if it waits for everything, or else a list of launches."""
        waits = [self.latest] if after is None else [self.ends[other] for other in after]
        self.starts[launch] = self.ends[launch] = max([0, *waits, *self.starts.values()])

    def start_block(self, block):
        start, left = self.starts[block.launch], self.vacated[block.sm, block.slot]
        dispatched = start + block.number * self.latency.dispatch
        self.floor[block] = max(dispatched, left + self.latency.relaunch if left > start else 0)

    def open_barrier(self, block):
        self.floor[block] = max(self.turn_ends[block, warp] for warp in range(len(block.turns))) + self.latency.barrier

    def start_of(self, turn):
        who = turn.block, turn.warp
        needed = [time for row, time in self.loads[who] if turn.awaits is None or row <= self.rows[who] - turn.awaits]
        signalled = self.arrivals[turn.waits_at]
        return max(self.floor[turn.block], self.turn_ends[who], signalled, *(needed if turn.awaits != 0 else ()))

    def alone(self, turn):
        chain = turn.work["unscheduled"] * self.latency.instruction + turn.work["cycles"]
        return max(chain, sm_demands(self.gpu, turn.work)["l1"], turn.work["tensor"])

    def read_latency(self, turn, sums, reads, dram_cycles):
        latency, lines = self.latency, min(turn.work["reads"], 32)
        dram = latency.dram + latency.dram_busy * min(dram_cycles / latency.dram, 1) ** 3
        dram += latency.dram_spread * (math.log(lines) - math.log((turn.luck + 0.5) / 256) - 1)
        steps = [("far", latency.far - latency.l2), ("dram", dram - latency.far), ("host", latency.host - dram)]
        return latency.l2 + sum(
            extra * min(lines * sum(sums[level] for level, _ in steps[k:]) / reads, 1)
            for k, (_, extra) in enumerate(steps)
        )

    def run_round(self, turns, sums):
        for turn in turns:
            turn.start = self.start_of(turn)
        packets, reads = (sum(turn.work[name] for turn in turns) for name in ("packets", "reads"))
        first = last = min((turn.start + self.alone(turn) for turn in turns if turn.work["packets"]), default=0)
        demands, earliest = chip_demands(self.gpu, sums, packets), first
        for unit, cycles in demands.items():
            if cycles:
                first = max(first, self.free[unit])
                self.free[unit] = max(self.free[unit], earliest) + cycles
                last = max(last, self.free[unit])
        sent, arrived = Counter(), []
        for turn in turns:
            work, sm, who = turn.work, turn.block.sm, (turn.block, turn.warp)
            neighbours, stores = [other for other in turns if other.block.sm == sm], work["packets"] - work["reads"]
            for unit, cycles in sm_demands(self.gpu, work).items():
                starts = [other.start for other in neighbours if unit != "tensor" or other.work["tensor"]]
                self.free[sm, unit] = max(self.free[sm, unit], min(starts, default=0)) + cycles
            if stores:
                self.free[sm, "stored"] = max(self.free[sm, "stored"], turn.start) + stores
            needed = {"issue": True, "l1": work["passes"], "tensor": work["tensor"], "stored": stores}
            used = [unit for unit in needed if needed[unit]]
            over = end = landed = max(turn.start + self.alone(turn), *(self.free[sm, unit] for unit in used))
            if work["packets"]:
                sent[turn.gpc] += work["packets"]
                share = sent[turn.gpc] / sum(other.work["packets"] for other in turns if other.gpc == turn.gpc)
                over = max(end, self.free[sm, "sent"], first + (last - first) * share)
            if turn.has_loads:
                if work["reads"]:
                    landed = max(over, self.free[sm, "received"]) + self.read_latency(
                        turn, sums, reads, demands["dram"]
                    )
                else:
                    landed = over + (self.latency.l2 if work["packets"] else self.latency.l1)
                self.loads[who].append((self.rows[who], landed))
            self.turn_ends[who], self.rows[who] = end, self.rows[who] + turn.rows
            self.vacated[sm, turn.block.slot] = max(self.vacated[sm, turn.block.slot], landed)
            self.ends[turn.block.launch] = max(self.ends[turn.block.launch], over, landed)
            arrived += [(barrier, landed) for barrier in turn.arrives_at]
        for barrier, time in arrived:
            self.arrivals[barrier] = max(self.arrivals[barrier], time)
        self.latest = max(self.latest, last, *self.ends.values())

    def nanoseconds(self, launch, counts):
        host = self.gpu.host.gb_per_s * self.gpu.sustained.host_percent / 100
        faults = counts["page_faults"] * self.latency.page_fault_ns
        faults += (counts["migrated_bytes"] + counts["evicted_bytes"]) / host
        return (
            self.latency.launch_ns + (self.ends[launch] - self.starts[launch]) * 1000 / self.gpu.sm.clock_mhz + faults
        )
