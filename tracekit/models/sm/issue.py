"""One instruction's way out of its SM: each access goes through its first cache, and what that lacks goes on.

There is one loop over the accesses. It is compiled once for each usual course, and once for all others.
"""

from tracekit.models.caches.geometry import Geometry, loaded
from tracekit.models.caches.l1 import WRITE_BACK
from tracekit.models.caches.merging import close_stores
from tracekit.models.caches.sets import start_of
from tracekit.models.hashing import direct_set, flips_of
from tracekit.models.policies.steering import Asker, Steering, prefetch_beside
from tracekit.models.sectors import ALL_WORDS, SECTORS, line_within
from tracekit.models.sm.first_level import asker_of, pass_l1_by, prefetch_into_l1, use_any, use_usual
from tracekit.models.sm.hardware import L1, Gpc, Outbox, copy_for, region_of
from tracekit.models.sm.instruction import Accesses, Course, Instruction
from tracekit.models.sm.local import NOT_LOCAL, place_local
from tracekit.models.sm.onward import begin_sending, end_sending, pass_on
from tracekit.models.sm.paths import NO_CACHE
from tracekit.models.translation.tlb import EVERY_ACCESS
from tracekit.support.jit import count_bits, inlined, prefetch, prefetch_to_read, routine, unsigned
from tracekit.trace.traits import READ, WRITE

# Most requests that one access can turn into: one for each sector of its span.
MOST_REQUESTS = 8
_LOOK_AHEAD = 6  # cells; even, so that it leads from an access to an access


@inlined
def issue(
    gpc: Gpc, steering: Steering | None, l1: Geometry, instruction: Instruction, accesses: Accesses, outbox: Outbox
) -> None:
    """`l1` is what `usual_l1` gives."""
    path, first_request = instruction.path, outbox.sent.requests
    if not (path.is_usual and instruction.buffer.is_usual and l1.sets):
        _issue_unusual(gpc, steering, instruction, accesses, outbox)
    elif path.first == NO_CACHE:
        _issue(gpc, None, l1, Course(True, False, path.direction), instruction, accesses, outbox)
    elif steering is not None and steering.hooks:
        asker = asker_of(gpc, steering, instruction, False)
        _issue(gpc, asker, l1, Course(True, True, path.direction), instruction, accesses, outbox)
    elif path.direction == READ:
        _issue(gpc, None, l1, Course(True, True, READ), instruction, accesses, outbox)
    else:
        _issue(gpc, None, l1, Course(True, True, WRITE), instruction, accesses, outbox)
    if steering is not None:
        if steering.hooks and steering.units[gpc.first_unit + instruction.sm.in_gpc].wanted:
            _send_prefetches(gpc, steering, instruction, outbox)
        for position in range(unsigned(first_request), unsigned(outbox.sent.requests)):  # signed, for L2's policy
            outbox.signatures[position].pc, outbox.signatures[position].sm = instruction.pc, instruction.sm.number


@routine
def _issue_unusual(
    gpc: Gpc, steering: Steering | None, instruction: Instruction, accesses: Accesses, outbox: Outbox
) -> None:
    path = instruction.path
    skips_l1 = not path.is_private and instruction.buffer.skips_l1 != 0
    looks = path.first != NO_CACHE and gpc.caches[unsigned(path.first)].sets != 0 and not skips_l1
    cache, course = loaded(gpc.caches[unsigned(path.first if looks else L1)]), Course(False, looks, path.direction)
    if steering is not None and steering.hooks and looks and path.first == L1:
        _issue(gpc, asker_of(gpc, steering, instruction, False), cache, course, instruction, accesses, outbox)
    else:
        _issue(gpc, None, cache, course, instruction, accesses, outbox)


@inlined
def _issue(
    gpc: Gpc,
    asker: Asker | None,
    cache: Geometry,
    course: Course,
    instruction: Instruction,
    accesses: Accesses,
    outbox: Outbox,
) -> None:
    (ring, cursor, end, slot), path, is_write = accesses, instruction.path, course.direction == WRITE
    copy, wrap, hits = instruction.sm.in_gpc if course.is_usual else copy_for(cache, instruction.sm), len(ring) - 1, 0
    # Stores take a cycle for each line, so the first lines of a widely spread one are gone before it ends.
    merges = is_write and end - cursor <= 2 * gpc.machine.l1_merged_stores
    above, flips, sending = -1, 0, begin_sending(instruction, course, outbox)
    while cursor < end:
        access = ring[unsigned(cursor & wrap)]
        words = ring[unsigned((cursor + 1) & wrap)] if is_write else ALL_WORDS
        prefetch_to_read(ring, (cursor + 4 * _LOOK_AHEAD) & wrap)
        cursor += 1 + is_write
        if not course.is_usual and slot != NOT_LOCAL:
            access = place_local(gpc.machine, access, slot)
        hit, missing = 0, access & SECTORS
        if not course.looks:
            pass_l1_by(gpc, instruction, access)
        elif course.is_usual:
            gpc.regions[region_of(access)], line = True, line_within(access, cache.line_shift)
            if (line >> cache.index_bits) != above:  # most of an instruction's lines share these
                above, flips = line >> cache.index_bits, flips_of(cache, line >> cache.index_bits)
            hit = use_usual(gpc, asker, cache, copy, (line, (line ^ flips) & (cache.sets - 1)), access)
            missing &= ~0 if is_write else ~hit
            if not hit and cursor + _LOOK_AHEAD < end:  # a long instruction's other sets may be cold too
                _prefetch_set(gpc, asker, cache, copy, ring[unsigned((cursor + _LOOK_AHEAD) & wrap)])
        else:
            gpc.regions[region_of(access)] = True
            hit, missing = use_any(gpc, asker, cache, copy, path, access)
            words = ALL_WORDS if path.write_policy == WRITE_BACK else words
        hits += count_bits(hit)
        if missing or (not course.is_usual and gpc.machine.mmu_translate == EVERY_ACCESS):
            sending = pass_on(gpc, instruction, course, ((access & ~SECTORS) | missing, words, merges), outbox, sending)
    end_sending(instruction, course, outbox, sending)
    if hits:
        instruction.counts[unsigned(path.first_hits)] += hits
        instruction.turn.hits += 0 if is_write else hits
    if not merges:
        close_stores(outbox.sent)


@inlined
def _prefetch_set(gpc: Gpc, asker: Asker | None, cache: Geometry, copy: int, access: int) -> None:
    index = direct_set(cache, line_within(access, cache.line_shift))
    prefetch(gpc.tags, start_of(cache, copy, index))
    if asker is not None:
        prefetch_beside(asker.steering, asker.unit, index * cache.stride)


@routine
def _send_prefetches(gpc: Gpc, steering: Steering, instruction: Instruction, outbox: Outbox) -> None:
    """Those of L1's policy. The warp does not wait for them."""
    unit, awaited = gpc.first_unit + instruction.sm.in_gpc, instruction.turn.reads
    course = Course(False, True, READ)
    sending = begin_sending(instruction, course, outbox)
    for access in steering.wanted[unit, : steering.units[unit].wanted]:
        is_taken, missing = prefetch_into_l1(gpc, steering, instruction, access)
        if is_taken:
            sent = (access & ~SECTORS) | missing, ALL_WORDS, False
            sending = pass_on(gpc, instruction, course, sent, outbox, sending)
    end_sending(instruction, course, outbox, sending)
    steering.units[unit].wanted, instruction.turn.reads = 0, awaited
    close_stores(outbox.sent)
