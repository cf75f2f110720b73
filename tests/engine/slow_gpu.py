"""A plain twin of the whole engine: it steps through the rounds one by one, with no plan made ahead.

It knows the sectored coalescer only; the other per-instruction rules have twins of their own.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from fractions import Fraction

from slow_caches import Cache, Chip, mix, pick
from slow_clock import SlowClock, Turn, crossbar_cycles, sm_demands
from slow_translation import Managed, Tlb, physical, walk_reads


@dataclass
class Instruction:
    op: str
    space: str | None = None
    pc: int | None = None
    addresses: dict = field(default_factory=dict)  # by lane
    width: int = 0
    hint: str | None = None
    arrivals: int | None = None
    instructions: int | None = None
    awaits: int | None = None
    macs: int | None = None
    cycles: int | None = None


@dataclass
class Program:
    """One launch: blocks[block][warp] is a list of instructions."""

    blocks: list
    blocks_per_sm: int
    l1_bytes: int
    stream: int = 0
    cluster: int = 1


def turns_of(instructions, schedule):
    """Each instruction comes with the one before it."""

    def is_slow_load(instruction):
        return instruction.op == "load" and instruction.space in ("global", "local")

    turns = []
    for before, now in zip([None, *instructions], instructions, strict=False):
        goes_on = before and before.op != "barrier" and None not in (before.pc, now.pc) and now.pc > before.pc
        goes_on = goes_on and schedule.turn == "burst" and now.op != "wait" and not now.awaits
        if goes_on and is_slow_load(before):
            goes_on = is_slow_load(now) and (now.awaits == 0 or (now.pc - before.pc) // 16 <= schedule.burst_reach)
        if not goes_on or len(turns[-1]) == 1024:
            turns.append([])
        turns[-1].append((before, now))
    return turns


def work_of(gpu, before, now):
    """But for its passes through L1."""
    jumps_back = before and (now.pc is None or now.pc <= before.pc)
    if None not in (now.instructions, now.awaits):
        instructions = now.instructions
    elif now.pc is None:
        instructions = 1
    else:
        instructions = 8 if jumps_back else min(max((now.pc - (before.pc if before else 0)) // 16, 1), 256)
    stalls = before and before.space == "shared" and (jumps_back or now.space != "shared")
    tensor = int((now.macs or 0) * gpu.sm.register_partitions / gpu.sustained.tensor_macs + 0.5)
    cycles, unscheduled = (now.cycles or 0) + (int(gpu.latency.shared) if stalls else 0), now.cycles is None
    return Counter(instructions=instructions, unscheduled=instructions * unscheduled, cycles=cycles, tensor=tensor)


def passes_of(gpu, instruction, accesses):
    if instruction.space == "constant":
        return len(accesses)
    if (instruction.op, instruction.space) == ("load", "global") and len(accesses) > 1:
        banks = Counter(word % 32 for _, words in accesses for word in words)
        return max(*banks.values(), -(-len(accesses) // 4))
    return len({32 * sector // min(gpu.l1.line, 128) for sectors, _ in accesses for sector in sectors})


def accesses_of(instruction, warp_base):
    """(sectors, words) for each line, in the order of first touch."""
    lanes = sorted(instruction.addresses.items())
    if instruction.space == "constant":
        return [({((3 << 49) + address) // 32}, set()) for address in dict.fromkeys(address for _, address in lanes)]
    if instruction.space == "local":
        lanes = [(lane, warp_base(offset // 4 * 128 + lane * 4)) for lane, offset in lanes]
    passes = [lanes]
    if instruction.op == "atomic":
        repeats = [sum(other == address for _, other in lanes[:k]) for k, (_, address) in enumerate(lanes)]
        passes = [
            [lane for lane, n in zip(lanes, repeats, strict=True) if n == repeat] for repeat in range(max(repeats) + 1)
        ]
    found = []
    for these in passes:
        lines = defaultdict(set)
        for _, address in these:
            for byte in range(address, address + instruction.width):
                lines[byte // 128].add(byte // 4)
        found += [({word // 8 for word in words}, words) for words in lines.values()]
    return found


@dataclass(eq=False)
class Block:
    launch: int
    number: int
    sm: int
    slot: int
    share: Fraction
    turns: list  # [warp]: those left
    backwards: bool
    cluster: tuple
    sharers: int
    lag: float = 0
    age: int = 0
    waiting: set = field(default_factory=set)
    in_step: bool = True


class SlowGpu:
    def __init__(self, gpu, buffers):
        self.gpu, self.buffers = gpu, buffers
        self.counts = defaultdict(Counter)  # by (launch, block, warp)
        self.placed = {}
        self.chip, self.managed = Chip(gpu), Managed(gpu)
        self.caches, self.tlbs, self.walk_cache, self.l1_bytes, self.latest_launch = {}, {}, [], {}, {}
        self.gpcs = min(gpu.sm.clusters, -(-gpu.sm.count // gpu.sm.per_tpc))
        self.running, self.first_wave, self.this_pass, self.open_stores = [], [], [], []
        self.clock, self.arrived, self.programs = SlowClock(gpu), Counter(), []
        self.worked, self.stored, self.last_packets = Counter(), Counter(), Counter()  # by SM; two of them in a round
        self.cluster_gpc = -1

    def gpc(self, sm):
        return sm // self.gpu.sm.per_tpc % self.gpcs

    def owner(self, scope, sm):
        return {"sm": sm, "tpc": sm // self.gpu.sm.per_tpc, "cluster": self.gpc(sm), "chip": 0}[scope]

    def run(self, programs):
        self.programs = programs
        queue = [(launch, number) for launch, program in enumerate(programs) for number in range(len(program.blocks))]
        while queue or self.running:
            while queue and self.place(programs, *queue[0]):
                queue.pop(0)
            self.one_round()
        return self

    def may_start(self, programs, launch):
        stream, schedule = programs[launch].stream, self.gpu.schedule
        others = [programs[block.launch].stream for block in self.running if block.launch != launch]
        if not schedule.overlap_streams or schedule.cold_caches or stream == 0:
            return not others
        return stream not in others and 0 not in others

    def deal_first_wave(self, order, spread, blocks):
        quota, schedule = Counter(spread[k % len(spread)] for k in range(blocks)), self.gpu.schedule
        strays, others = order[: schedule.stray_sms], order[schedule.stray_sms :]
        others = sorted(others, key=lambda sm: bool(strays) and self.gpc(sm) == 0)
        dealt = 0
        while +quota:
            for sm in strays + [others[(dealt + k) % len(others)] for k in range(schedule.stray_period) if others]:
                quota[sm] -= 1
                if quota[sm] >= 0:
                    yield sm
            dealt += schedule.stray_period

    def choose_cluster_sm(self, program, number):
        share, size, sms = Fraction(1, program.blocks_per_sm), program.cluster, range(self.gpu.sm.count)
        room = {sm: 1 - sum(block.share for block in self.running if block.sm == sm) for sm in sms}
        members = [[sm for sm in sms if self.gpc(sm) == gpc] for gpc in range(self.gpcs)]
        strays = self.gpu.schedule.stray_sms if self.gpcs > 1 else 0
        fits_strays = size <= self.gpu.sm.per_tpc
        members[-1] = members[-1] if fits_strays else members[-1][strays:]
        if number % size == 0:
            first = self.cluster_gpc + 1 if number else 0
            first = self.gpcs - 1 if strays and number <= strays * fits_strays else first
            turns = [(first + k) % self.gpcs for k in range(self.gpcs)]
            idle = [gpc for gpc in turns if sum(room[sm] == 1 for sm in members[gpc]) >= size]
            roomy = [gpc for gpc in turns if sum(room[sm] // share for sm in members[gpc]) >= size]
            if not roomy:
                return None
            self.cluster_gpc = (idle or roomy)[0]
        return max(members[self.cluster_gpc], key=room.get)

    def choose_sm(self, programs, launch, number, seed):
        program, sms = programs[launch], range(self.gpu.sm.count)
        if program.cluster > 1:
            return self.choose_cluster_sm(program, number)
        spread = sorted(sms, key=lambda sm: (sm % self.gpu.sm.per_tpc, sm))
        order = sorted(sms, key=self.gpc) if self.gpu.schedule.placement == "by_cluster" else spread
        is_alone = not self.gpu.schedule.overlap_streams or self.gpu.schedule.cold_caches
        if number == 0:
            self.this_pass = []
            if is_alone or 0 in [other.stream for other in programs[max(launch - 1, 0) : launch + 1]]:
                blocks = min(len(program.blocks), program.blocks_per_sm * len(sms))
                self.first_wave = list(self.deal_first_wave(order, spread, blocks))
        if self.first_wave:
            return self.first_wave.pop(0)
        room = {sm: 1 - sum(block.share for block in self.running if block.sm == sm) for sm in order}
        if max(room.values()) < Fraction(1, program.blocks_per_sm):
            return None
        if not self.this_pass:
            for k in range(len(order) if self.gpu.schedule.shuffle else 0):
                other = pick(mix(seed + k), k + 1)
                order[k], order[other] = order[other], order[k]
            self.this_pass = [sm for sm in order if room[sm] == max(room.values())]
        return self.this_pass.pop(0)

    def place(self, programs, launch, number):
        program, seed = programs[launch], mix(number ^ self.gpu.schedule.seed << 32)
        if not self.may_start(programs, launch) or (sm := self.choose_sm(programs, launch, number, seed)) is None:
            return False
        if number == 0 and self.gpu.schedule.cold_caches:
            self.chip.clear()
            self.tlbs, self.walk_cache = {}, []
        gpc = self.gpc(sm)
        if self.latest_launch.get(gpc) != launch and all(self.gpc(b.sm) != gpc for b in self.running):
            self.caches[gpc], self.l1_bytes[gpc] = {}, program.l1_bytes
        self.latest_launch[gpc] = launch
        slot = min(set(range(256)) - {block.slot for block in self.running if block.sm == sm})
        turns = [turns_of(warp, self.gpu.schedule) for warp in program.blocks[number]]
        backwards, share = self.gpu.schedule.shuffle and seed >> 63, Fraction(1, program.blocks_per_sm)
        sharers = min(-(-len(program.blocks) // self.gpu.sm.count), program.blocks_per_sm)
        cluster = launch, number // program.cluster
        self.running.append(Block(launch, number, sm, slot, share, turns, backwards, cluster, sharers))
        self.placed[launch, number] = sm
        return True

    def start_clock(self, block):
        programs, launch, schedule = self.programs, block.launch, self.gpu.schedule
        if launch not in self.clock.starts:
            streams = [program.stream for program in programs[: launch + 1]]
            is_alone = not schedule.overlap_streams or schedule.cold_caches or 0 in streams[-2:]
            earlier = [other for other in range(launch) if streams[other] == streams[-1]]
            self.clock.start_launch(launch, None if is_alone else earlier[-1:])
        self.clock.start_block(block)

    def one_round(self):
        requests, taken, jumps, arrived = defaultdict(list), [], 0, self.arrived.copy()
        worked, stored, self.worked, self.stored = self.worked, self.stored, Counter(), Counter()
        for block in self.running:
            if block.in_step:
                self.clock.open_barrier(block) if block.age else self.start_clock(block)
        for block in sorted(self.running, key=lambda block: self.gpc(block.sm)):
            own, sm = requests[self.gpc(block.sm)], block.sm
            first, seed = len(own), mix(block.number ^ self.gpu.schedule.seed << 32)
            if not block.age and not self.worked[sm]:
                self.last_packets[sm] = 0
            if block.age:
                others = worked[sm] * (block.sharers - 1) / block.sharers + stored[sm] * (self.gpu.sm.count - 1)
                block.lag += others * pick(seed, 65536) / 65536 * self.gpu.l2.merge_drift_percent / 100
            crowd, draw = len(block.turns) * (block.sharers - 1) * self.gpu.sm.count, mix(seed + block.age)
            self.open_stores = []
            for warp, turns in sorted(enumerate(block.turns), reverse=block.backwards):
                self.open_stores = self.open_stores if block.in_step else []
                head = turns[0][0][1] if turns and warp not in block.waiting else None
                if head and (head.op != "wait" or arrived[block.cluster, head.addresses[0]] >= head.arrivals):
                    queued = crossbar_cycles(self.gpu, self.last_packets[sm]) * crowd * pick(draw, 65536) / 65536
                    taken.append(self.take_turn(block, warp, own, int(block.lag + queued) // 32 % 256))
                    self.last_packets[sm], draw = taken[-1].work["packets"], mix(draw)
                    self.worked[sm] += max(sm_demands(self.gpu, taken[-1].work).values())
                    self.stored[sm] += crossbar_cycles(self.gpu, taken[-1].work["packets"] - taken[-1].work["reads"])
            pages = [min(sectors) // 128 for _, sectors, *_ in own[first:]]
            jumps += sum(page != before for before, page in zip([None, *pages], pages, strict=False))
            block.in_step = all(warp in block.waiting or not turns for warp, turns in enumerate(block.turns))
            block.age += 1
            if block.in_step:
                block.waiting.clear()
        unfinished = {block.cluster for block in self.running if any(block.turns)}
        if any(block.cluster not in unfinished for block in self.running):
            self.this_pass = []
        self.running = [block for block in self.running if block.cluster in unfinished]
        sums = self.chip.run_round(requests)
        sums.update(jumps=jumps, requests=sum(map(len, requests.values())))
        self.clock.run_round(taken, sums)

    def take_turn(self, block, warp, requests, time):
        gpu, instructions = self.gpu, block.turns[warp].pop(0)
        luck = pick(mix(block.number << 32 ^ warp << 24 ^ block.age), 256)
        turn = Turn(block, warp, self.gpc(block.sm), luck, instructions[0][1].awaits, rows=len(instructions))
        for before, now in instructions:
            turn.work.update(work := work_of(gpu, before, now))
            if now.op == "barrier":
                block.waiting.add(warp)
            elif now.op == "wait":
                turn.waits_at = block.cluster, now.addresses[0]
            elif now.op == "arrive":
                turn.arrives_at.append((block.cluster, now.addresses[0]))
                self.arrived[turn.arrives_at[-1]] += 1
            elif now.space == "shared":
                turn.work["passes"] += max(
                    Counter(address // 4 % 32 for address in set(now.addresses.values())).values()
                )
            else:
                if gpu.l1.store_window and turn.work["packets"]:
                    is_late = work["instructions"] * gpu.latency.instruction > gpu.l1.store_window
                    self.open_stores = [] if is_late or before.op != "store" else self.open_stores
                self.issue(turn, now, requests, time)
                turn.has_loads |= now.op == "load" or (now.op == "atomic" and turn.awaits is not None)
        return turn

    def cache(self, name, sm):
        spec, gpc = getattr(self.gpu, name), self.gpc(sm)
        size = self.l1_bytes[gpc] if name == "l1" else spec.size
        key = (name, self.owner(getattr(spec, "scope", "sm"), sm))
        if key not in self.caches[gpc]:
            self.caches[gpc][key] = Cache(spec, size, self.gpu.schedule.seed)
        return self.caches[gpc][key] if size >= spec.line else None

    def translate(self, sm, address, page, counts):
        counts["tlb_lookups"] += 1
        for name, column in (("tlb1", "tlb_misses"), ("tlb2", "tlb2_misses"), ("tlb3", "tlb3_misses")):
            spec = getattr(self.gpu, name)
            if spec.entries:
                key = (name, self.owner(spec.scope, sm))
                if self.tlbs.setdefault(key, Tlb(spec)).holds(address, page):
                    return
            counts[column] += bool(spec.entries) or name == "tlb1"
        counts.update(page_walks=1, page_walk_reads=walk_reads(self.gpu.mmu, self.walk_cache, address, page))

    def local_address(self, block, warp, offset):
        slots = self.gpu.sm.threads // 32
        slot = block.sm * slots + (block.slot * len(block.turns) + warp) % slots
        return (1 << 50) + (offset // 32768 * self.gpu.sm.count * slots + slot) * (32768 + 2048) + offset % 32768

    def issue(self, turn, instruction, requests, time):
        block, warp = turn.block, turn.warp
        gpu, sm, counts = self.gpu, block.sm, self.counts[block.launch, block.number, warp]
        op, space, hint = instruction.op, instruction.space, instruction.hint
        start = instruction.addresses[min(instruction.addresses)]
        buffer = next((b for b in self.buffers if space == "global" and 0 <= start - b.address < b.bytes), None)
        kind = "device" if space != "global" or gpu.memory.integrated else (buffer and buffer.kind) or gpu.memory.kind
        page = (buffer and buffer.page_bytes) or gpu.mmu.page
        uses_l1 = op != "atomic" and hint != "bypass_l1" and (space == "local" or gpu.l1.caches_global)
        uses_l1 = uses_l1 and not (kind == "host" and gpu.host.coherent)
        first = self.cache("constant", sm) if space == "constant" else uses_l1 and self.cache("l1", sm)
        second_name = "constant_l2" if space == "constant" else "gl1"
        second = op == "load" and hint != "bypass_l1" and self.cache(second_name, sm)
        place = "device" if gpu.l2.size and (gpu.l2.caches_global or space == "constant") else "uncached"
        if kind == "host":
            place = "host" if gpu.host.cached and gpu.l2.size else "host_uncached"
        policy = "write_back" if space == "local" and gpu.l1.local_write_back else gpu.l1.write_policy
        accesses = accesses_of(instruction, lambda offset: self.local_address(block, warp, offset))
        turn.work["passes"] += passes_of(gpu, instruction, accesses)
        merges = op == "store" and len(accesses) <= gpu.l1.merged_stores
        for sectors, words in accesses:
            address = min(sectors) * 32
            if first:
                hits, sectors = first.read(sectors, hint) if op == "load" else first.write(sectors, policy, hint)
                counts["constant_hits" if space == "constant" else f"{space}_{op}_l1_hits"] += len(hits)
            elif op != "store" and space != "constant" and gpu.l1.bypass_evicts and self.cache("l1", sm):
                self.cache("l1", sm).drop(sectors)
            if op == "atomic" or (first and op == "store" and policy == "write_back"):
                words = {sector * 8 + k for sector in sectors for k in range(8)}
            if sectors or gpu.mmu.translate == "every_access":
                self.translate(sm, address, page, counts)
            if sectors and kind == "managed":
                self.managed.touch(address, counts)
            if sectors and second:
                counts[f"{second_name}_sectors"] += len(sectors)
                hits, sectors = second.read(sectors)
                counts[f"{second_name}_hits"] += len(hits)
            shift = physical(gpu, address, page) - address
            near = self.gpc(sm) * gpu.l2.partitions // self.gpcs
            sectors, words = {sector + shift // 32 for sector in sectors}, {word + shift // 4 for word in words}
            for _, sent, written, *_ in self.open_stores[-gpu.l1.merged_stores :] if merges else ():
                written |= {word for word in words if word // 8 in sent & sectors}
                counts["merged_write_sectors"] += len(sent & sectors)
                sectors -= sent
            for _, part in self.chip.parts[0].by_line(sectors):
                own = {word for word in words if word // 8 in part}
                requests.append(({"load": "read", "store": "write"}.get(op, op), part, own, near, place, counts, time))
                is_masked = op == "store" and len(own) < 8 * len(part)
                turn.work.update(
                    {"packets": 1, "reads": 1, "sectors": len(part)}
                    if op == "load"
                    else {"packets": len(part) + is_masked}
                )
                self.open_stores.append(requests[-1])
        self.open_stores = self.open_stores if merges else []
