"""Requests that never reach L2's tags, because an earlier one for the same line carries them.

Stores merge in the SM, in a small buffer that holds a line for some 30 cycles. Reads merge in front of an L2 slice,
with an unanswered read from the same GPC. traces/silicon/README.md has the measurements.
"""

import numpy as np

from tracekit.models.caches.requests import PLAIN, TIME_STEP, Request, is_cached
from tracekit.models.hashing import below, scramble
from tracekit.models.machine import Record, record_type
from tracekit.models.sectors import SECTORS, USUAL_LINE_SHIFT, line_within, words_in
from tracekit.models.timing.records import DRAM, NEAR
from tracekit.support.jit import count_bits, inlined, signed, unsigned
from tracekit.trace.traits import READ

PENDING_READ = record_type(
    key=np.int32,  # a hash of its sectors, GPC and round
    count=np.uint8,  # steps of time for which the latest is unanswered; under a fixed chance, reads with this key
    carried=np.uint8,  # by the latest that went on, itself included
    source=np.uint8,  # where that one found its data
    time=np.uint8,  # and when it was sent
)
PENDING_PER_SLICE = 4096
# A line that has been asked for in this round: a hash of both, the sectors asked, and whether DRAM was.
BUSY_LINE = record_type(key=np.int32, sectors=np.uint16, is_fetched=np.uint8, time=np.uint8)
BUSY_PER_SLICE = 1024
# What a GPC's outbox keeps for merging stores.
STORE_FIELDS = (
    "open_stores",  # the first request that a store may still join
    "open_lines",  # a bit for the hash of each line from there on
)


@inlined
def pending_entry(request: Request, now: int) -> tuple[int, int]:
    """The position and the key of the PENDING_READ in which a read looks for an earlier one."""
    identity = scramble(request.access ^ (request.sender.gpc << 54))
    return request.slice * PENDING_PER_SLICE + below(identity, PENDING_PER_SLICE), scramble(identity + now) >> 32


@inlined
def busy_entry(request: Request, now: int) -> tuple[int, int]:
    """The same for its BUSY_LINE."""
    line_hash = scramble(line_within(request.access, USUAL_LINE_SHIFT))
    return request.slice * BUSY_PER_SLICE + below(line_hash, BUSY_PER_SLICE), ((line_hash >> 8) + now) & 0x7FFFFFFF


@inlined
def note_line(machine: Record, line: Record, key: int, request: Request, found_in: int) -> tuple[int, int]:
    """Returns where a read's data comes from, and the sectors asked of its line in this round.

    A line that DRAM was asked for in this round is still on its way.
    """
    sectors = count_bits(request.access & SECTORS)
    is_known = line.key == key
    line.key, line.sectors = key, min(line.sectors + sectors, 0xFFFF) if is_known else sectors
    if found_in == DRAM:
        line.is_fetched, line.time = True, request.sender.time
    elif not is_known:
        line.is_fetched = False
    elif line.is_fetched and _cycles_apart(line.time, request.sender.time) <= machine.l2_merge_miss_cycles:
        found_in = max(found_in, DRAM)
    return found_in, signed(line.sectors)


@inlined
def _cycles_apart(time: int, other: int) -> int:
    apart = (signed(time) - signed(other)) & 0xFF
    return min(apart, 0x100 - apart) * TIME_STEP


@inlined
def is_mergeable_read(request: Request) -> bool:
    return request.sender.direction == READ and is_cached(request.sender.route) and request.sender.role == PLAIN


@inlined
def _by_chance(machine: Record, earlier: Record, request: Request, gpc_requests: int) -> bool:
    """For a GPU that is given a fixed chance. A miss is always unanswered, unless the GPC's round is crowded."""
    earlier.count += 1
    seeded = scramble(request.access ^ (machine.schedule_seed << 32))
    draw = scramble(seeded ^ (signed(earlier.count) << 8) ^ request.sender.gpc)
    percent = machine.l2_merge_hit_percent if earlier.source == NEAR else 100
    crowding = max(gpc_requests / machine.l2_merge_load, 1.0)
    return below(draw, 10_000) * crowding * crowding < 100 * percent


@inlined
def merge_read(machine: Record, earlier: Record, key: int, request: Request, round_sizes: np.ndarray) -> bool:
    """Whether an earlier read carries this one. If not, it takes that one's place; `note_source` must follow."""
    if earlier.key != key:
        earlier.key, earlier.count = key, 0
    elif earlier.carried < machine.l2_merged_reads and (
        _cycles_apart(request.sender.time, earlier.time) <= earlier.count * TIME_STEP
        if machine.l2_merge_hit_percent < 0
        else _by_chance(machine, earlier, request, round_sizes[unsigned(request.sender.gpc)])
    ):
        earlier.carried += 1
        return True
    earlier.carried, earlier.time = 1, request.sender.time
    return False


@inlined
def note_source(machine: Record, read: Record, found_in: int, source: int, line_sectors: int) -> None:
    """A read also queues behind the round's others of its line. A fixed chance takes a line on its way as a hit."""
    if machine.l2_merge_hit_percent >= 0:
        read.source = found_in
        return
    cycles = machine.l2_merge_hit_cycles if source == NEAR else machine.l2_merge_miss_cycles
    cycles += int(line_sectors * machine.sustained_line_cycles)
    read.source, read.count = source, min(cycles // TIME_STEP, 0xFF)


@inlined
def close_stores(sent: Record) -> None:
    """Time passes: no store that has been sent can take in a later one."""
    sent.open_stores, sent.open_lines = sent.requests, 0


@inlined
def merge_store(
    machine: Record, earlier: tuple[np.ndarray, np.ndarray, int], sent: Record, access: int, words: int
) -> int:
    """Add a store's words to the open stores of the same sectors. Returns the sectors that must still be sent.

    `earlier` has the accesses and the words of the GPC's requests, and their number.
    """
    (accesses, written, end), left = earlier, access & SECTORS
    halves = int((access & 0x0F) != 0) | (int((access & 0xF0) != 0) << 1)
    span_hash = ((access >> 8) ^ (access >> 13) ^ (access >> 18)) & 31
    line_bits = halves << (2 * span_hash)
    if sent.open_lines & line_bits:
        for position in range(unsigned(max(sent.open_stores, end - machine.l1_merged_stores)), unsigned(end)):
            other = accesses[position]
            if ((other ^ access) >> 8) == 0 and other & left:
                written[position] |= words & words_in(other & left)
                left &= ~other
    sent.open_lines |= line_bits
    return left
