"""Plain twins of the caches. A sector is its number (address // 32), and a cache holds Python sets of them."""

from collections import Counter
from dataclasses import dataclass, field
from fractions import Fraction

M64 = (1 << 64) - 1
MULTIPLIER = 0x2545F4914F6CDD1D
FLIPS = [0x71, 0x1B, 0x176, 0x89, 0x105, 0x184, 0xD6, 0x1D, 0x18F, 0x145]
FLIPS += [0x1A, 0x1B0, 0x1C0, 0xEC, 0xE0, 0x122, 0x192, 0x58, 0x1C1, 0x6E]


def mix(value):
    value = value * MULTIPLIER & M64
    return (value ^ value >> 32) * MULTIPLIER & M64


def pick(mixed, choices):
    return (mixed >> 32) * choices >> 32


def set_index(number, sets, how):
    if how == "random":
        return pick(mix(number), sets)
    if how == "parity" and sets > 1:
        above = number >> (sets - 1).bit_length()
        for bit, flips in enumerate(FLIPS):
            number ^= flips if above >> bit & 1 else 0
        number ^= ((above >> 20) * MULTIPLIER & M64) >> 55
    if how == "xor" and sets > 1:
        bits = (sets - 1).bit_length()
        number ^= ((number >> bits) * MULTIPLIER & M64) >> (64 - bits)
    return number % sets


def whole_groups(sectors, size):
    return {sector // size * size + k for sector in sectors for k in range(size)}


@dataclass(eq=False)
class Line:
    number: int
    valid: set = field(default_factory=set)
    dirty: set = field(default_factory=set)
    words: set = field(default_factory=set)
    prediction: int = 0


class Array:
    """Sets of lines, each from oldest to newest."""

    def __init__(self, lines, ways, set_hash="xor", replacement="lru", seed=0, slices=1, tags=0):
        tags, self.pool = min(tags, 16 * lines), None
        if ways and tags and tags // min(ways, tags) * min(ways, tags) > lines:
            self.pool, lines = lines, tags
        self.ways = min(ways or lines, lines)
        self.count = lines // self.ways if lines else 0
        if self.count >= slices:
            self.count -= self.count % slices
        self.set_hash, self.replacement, self.seed = set_hash, replacement, seed
        self.clear()

    def clear(self):
        self.sets, self.draws = {}, 0

    def index(self, number):
        return set_index(number, self.count, self.set_hash)

    def peek(self, number, index):
        return next((line for line in self.sets.get(index, []) if line.number == number), None)

    def make_room(self):
        while self.pool == sum(map(len, self.sets.values())):
            self.draws += 1
            if lines := self.sets.get(pick(mix(self.draws ^ self.seed << 32), self.count)):
                lines.pop(0)

    def use(self, number, hint=None, index=None):
        """Returns (the line or None, the evicted line or None)."""
        index = self.index(number) if index is None else index
        lines, evicted = self.sets.setdefault(index, []), None
        line = self.peek(number, index)
        is_new, goes_first = line is None, hint in ("evict_first", "last_use")
        if is_new:
            if hint == "no_allocate":
                return None, None
            if len(lines) == self.ways:
                lines.remove(evicted := self.victim(lines, number))
            else:
                self.make_room()
            lines.append(line := Line(number))
        if self.replacement == "lru" or (self.replacement == "fifo" and goes_first):
            lines.remove(line)
            lines.insert(0 if goes_first else len(lines), line)
        line.prediction = 3 if goes_first else 2 if is_new and hint != "evict_last" else 0
        return line, evicted

    def victim(self, lines, number):
        if self.replacement == "random":
            history = lines[-1].number + 1 + 3 * (lines[0].number + 1)
            return lines[::-1][pick(mix(mix(number ^ self.seed << 32) ^ history), self.ways)]
        if self.replacement == "srrip":
            while all(line.prediction < 3 for line in lines):
                for line in lines:
                    line.prediction += 1
            return next(line for line in lines if line.prediction == 3)
        return lines[0]


class Cache(Array):
    def __init__(self, spec, size, seed, slices=1):
        super().__init__(
            size // spec.line, spec.ways, spec.set_hash, spec.replacement, seed, slices, getattr(spec, "tags", 0)
        )
        self.per_line, self.fill = spec.line // 32, spec.sector // 32

    def by_line(self, sectors):
        numbers = sorted({sector // self.per_line for sector in sectors})
        return [(number, {sector for sector in sectors if sector // self.per_line == number}) for number in numbers]

    def read(self, sectors, hint=None):
        """Returns the sectors that hit and those to fetch."""
        hits, fetched = set(), set()
        for number, wanted in self.by_line(sectors):
            line = self.use(number, hint)[0] or Line(number)
            hits |= wanted & line.valid
            missing = whole_groups(wanted - line.valid, self.fill) - line.valid
            fetched |= missing
            line.valid |= missing
        return hits, fetched

    def drop(self, sectors):
        for number, _ in self.by_line(sectors):
            if line := self.peek(number, self.index(number)):
                line.valid, line.dirty = set(), set()

    def write(self, sectors, policy, hint=None):
        """Returns the sectors that hit and those that go on."""
        hits, onward = set(), set(sectors)
        for number, wanted in self.by_line(sectors):
            line = self.use(number, "no_allocate" if policy in ("write_around", "write_evict") else hint)[0]
            if line:
                hits |= wanted & line.valid
                line.valid |= wanted
                if policy == "write_back":
                    onward -= line.dirty
                    line.dirty |= wanted
                if policy == "write_evict":
                    line.valid, line.dirty = set(), set()
        return hits, onward


def covered(sectors, words):
    return {sector for sector in sectors if all(sector * 8 + k in words for k in range(8))}


@dataclass
class PendingRead:
    access: int
    gpc: int
    seen: int = 0
    carried: int = 1
    source: str = "near"
    time: int = 0
    queued: int = 0


def cycles_apart(time, other):
    """Times are in steps of 32 cycles, and wrap round after 256."""
    return 32 * min((time - other) % 256, (other - time) % 256)


class Chip:
    """L2, the memory-side cache, DRAM and the host link. `counts` is a Counter."""

    def __init__(self, gpu):
        self.gpu, seed = gpu, gpu.schedule.seed
        built = max(gpu.l2.slices // gpu.l2.partitions, 1)
        slices = max(round(built * gpu.l2.working_percent / 100), 1)
        size = gpu.l2.size // gpu.l2.partitions // gpu.l2.line * slices // built * gpu.l2.line
        self.parts = [Cache(gpu.l2, size, seed, slices) for _ in range(gpu.l2.partitions)]
        self.slices = max(min(slices, self.parts[0].count), 1)
        self.l3 = [Cache(gpu.l3, gpu.l3.size // self.slices, seed) for _ in range(self.slices)]

    def clear(self):
        for cache in self.parts + self.l3:
            cache.clear()

    def home_and_set(self, sector, near):
        cache, home = self.parts[0], near
        if self.gpu.l2.partition_rule == "home":
            group, piece = divmod(sector // 128, len(self.parts))
            home, sector = (piece + pick(mix(group), len(self.parts))) % len(self.parts), group * 128 + sector % 128
        return home, cache.index(sector // cache.per_line) if cache.count else 0

    def slice_of(self, index):
        return (index + pick(mix(index // self.slices), self.slices)) % self.slices

    def set_of_copy(self, sector, index):
        if not self.gpu.l2.scatter_copies:
            return index
        first = pick(mix(sector // 8), self.parts[0].count // self.slices) * self.slices
        return next(
            other for other in range(first, first + self.slices) if self.slice_of(other) == self.slice_of(index)
        )

    def memory(self, sectors, kind, index, counts):
        l3 = self.l3[self.slice_of(index)]
        if not l3.count:
            counts[f"dram_{kind}_sectors"] += len(sectors)
            return
        for l3_number, wanted in l3.by_line(sectors):
            line, evicted = l3.use(l3_number)
            counts["dram_write_sectors"] += len(whole_groups(evicted.dirty, l3.fill)) if evicted else 0
            if kind == "read":
                missing = whole_groups(wanted - line.valid, l3.fill) - line.valid
                counts.update(
                    l3_read_sectors=len(wanted), l3_read_hits=len(wanted & line.valid), dram_read_sectors=len(missing)
                )
                line.valid |= missing
            else:
                line.valid |= wanted
                line.dirty |= wanted

    def link(self, sectors, kind, counts):
        per_packet = min(self.gpu.host.payload // 32, 8)
        counts["host_transactions"] += sum(sector - 1 not in sectors or sector % per_packet == 0 for sector in sectors)
        counts[f"host_{kind}_bytes"] += 32 * len(sectors)

    def write_back(self, line, index, counts):
        dirty = whole_groups(line.dirty, self.parts[0].fill)
        if self.gpu.l2.partial_write_reads:
            self.memory(dirty - line.valid, "read", index, counts)
            line.valid |= line.dirty
        self.memory(dirty, "write", index, counts)
        line.dirty, line.words = set(), set()

    def line_in(self, partition, number, index, counts):
        line, evicted = self.parts[partition].use(number, index=index)
        if evicted and evicted.dirty:
            self.write_back(evicted, index, counts)
        return line

    def limit_dirty(self, cache, index, counts):
        dirty = [line for line in cache.sets[index] if line.dirty]
        partial = [line for line in dirty if line.dirty - line.valid]
        for lines, percent in ((partial, self.gpu.l2.partial_percent), (dirty, self.gpu.l2.dirty_percent)):
            if len(lines) > max(cache.ways * percent // 100, 1 if percent else 0):
                return self.write_back(lines[0], index, counts)

    def merges(self, earlier, time, gpc_requests):
        spec = self.gpu.l2
        if earlier.carried >= spec.merged_reads:
            return False
        if spec.merge_hit_percent is None:
            window = spec.merge_hit_cycles if earlier.source == "near" else spec.merge_miss_cycles
            return cycles_apart(time, earlier.time) <= window + earlier.queued
        earlier.seen += 1
        seeded = mix(earlier.access ^ self.gpu.schedule.seed << 32)
        draw = pick(mix(seeded ^ earlier.seen % 256 << 8 ^ earlier.gpc), 10_000)
        chance = Fraction(spec.merge_hit_percent, 100) if earlier.source == "near" else 1
        return Fraction(draw, 10_000) < chance * min(Fraction(spec.merge_load, gpc_requests), 1) ** 2

    def serve(self, request, sums):
        """Adds what the clock needs to `sums`, and returns where a read found its data."""
        kind, sectors, _, _, place, counts = request
        self.request(*request[:5], new := Counter())
        counts.update(new)
        sums["l2"] += new["l2_read_sectors"] if kind == "read" else len(sectors)
        sums["fabric"] += new["l2_fabric_sectors"]
        for direction in ("read", "write"):
            if moved := new[f"dram_{direction}_sectors"]:
                sums.update({"accesses": 1, f"{direction}_bursts": max(moved, self.gpu.sustained.dram_burst // 32)})
        if kind == "read" and new["l2_read_hits"] == len(sectors):
            return "near"
        if place.startswith("host"):
            sums.update(host_reads=len(sectors) * (kind != "write"), host_writes=len(sectors) * (kind != "read"))
            return "host"
        return "dram" if new["dram_read_sectors"] else "far"

    def run_round(self, requests):
        """`requests` has a list for each GPC, each with its time. They take turns with 64 each."""
        spec, pending, busy, sums, atomics = self.gpu.l2, {}, {}, Counter(), Counter()
        order = sorted((k // 64, gpc, k) for gpc in requests for k in range(len(requests[gpc])))
        for _, gpc, k in order:
            *request, time = requests[gpc][k]
            kind, sectors, _, near, place, counts = request
            access = min(sectors) // 8 * 256 + sum(1 << sector % 8 for sector in sectors)
            its_slice, earlier = self.slice_of(self.home_and_set(min(sectors), near)[1]), PendingRead(access, gpc)
            if kind == "read" and not place.endswith("uncached") and spec.merged_reads > 1:
                slot = its_slice, pick(mix(access ^ gpc << 54), 4096)
                if slot not in pending or (pending[slot].access, pending[slot].gpc) != (access, gpc):
                    pending[slot] = earlier
                elif self.merges(earlier := pending[slot], time, len(requests[gpc])):
                    earlier.carried += 1
                    counts["merged_read_sectors"] += len(sectors)
                    sums[earlier.source] += 1
                    continue
            source = found_in = self.serve(request, sums)
            if kind == "atomic":
                piece = min(sectors) // 8 * 256 // self.gpu.sustained.atomic_bytes
                atomics[(piece ^ piece >> 7 ^ piece >> 14) % spec.slices] += len(sectors)
                continue
            slot = its_slice, pick(mix(min(sectors) // 4), 1024)
            if slot not in busy or busy[slot]["line"] != min(sectors) // 4:
                busy[slot] = {"line": min(sectors) // 4, "sectors": 0, "fetched": None}
            line = busy[slot]
            line["sectors"] += len(sectors)
            line["fetched"] = time if found_in == "dram" else line["fetched"]
            if line["fetched"] is not None and cycles_apart(line["fetched"], time) <= spec.merge_miss_cycles:
                source = "host" if found_in == "host" else "dram"
            sums["hottest"] = max(sums["hottest"], line["sectors"])
            sums[source] += kind == "read"
            earlier.carried, earlier.time = 1, time
            earlier.queued = int(line["sectors"] * self.gpu.sustained.line_cycles)
            earlier.source = source if spec.merge_hit_percent is None else found_in
        sums["hottest_atomics"] = max(atomics.values(), default=0)
        return sums

    def request(self, kind, sectors, words, near, place, counts):
        """`sectors` are of one line. `place` is device, uncached, host or host_uncached."""
        spec, number = self.gpu.l2, min(sectors) // self.parts[0].per_line
        home, index = self.home_and_set(min(sectors), near)

        def outward(these, direction):
            if place.startswith("host"):
                self.link(these, direction, counts)
            else:
                self.memory(these, direction, index, counts)

        if place != "uncached":
            counts[f"l2_{kind}_sectors"] += len(sectors)
        if place.endswith("uncached"):
            for direction in ("read", "write") if kind == "atomic" else (kind,):
                outward(sectors, direction)
            return
        fetch = max(spec.sector, 0 if kind == "atomic" and near != home else spec.fetch) // 32
        missing, copy_index = sectors, self.set_of_copy(min(sectors), index)
        if kind == "write" and self.parts[near].peek(number, index if near == home else copy_index):
            counts["l2_write_hits"] += len(sectors)
        if near != home and kind != "atomic":
            line = self.line_in(near, number, copy_index, counts)
            if kind == "write":
                line.valid |= covered(sectors, words)
            else:
                counts["l2_read_hits"] += len(sectors & line.valid)
                missing = whole_groups(sectors - line.valid, fetch) - line.valid
                line.valid |= missing
                if not missing:
                    return
        counts["l2_fabric_sectors"] += len(missing) if near != home else 0
        line = self.line_in(home, number, index, counts)
        if kind != "write":
            counts["l2_read_hits"] += len(sectors & line.valid) if kind == "read" and near == home else 0
            missing = whole_groups(missing - line.valid, fetch) - line.valid
            line.valid |= missing
            outward(missing, "read")
        if kind == "read":
            return
        if spec.partition_rule == "home" and (kind == "atomic" or near == home):
            for partition, cache in enumerate(self.parts):
                if partition != home and (copy := cache.peek(number, copy_index)):
                    copy.valid -= sectors
        if place == "host" or spec.write_policy == "write_through":
            line.valid |= covered(sectors, words)
            outward(sectors, "write")
        else:
            line.words |= words
            line.valid |= covered(sectors, line.words)
            is_news = not line.dirty or sectors - line.dirty - line.valid
            line.dirty |= sectors
            if is_news:
                self.limit_dirty(self.parts[home], index, counts)
