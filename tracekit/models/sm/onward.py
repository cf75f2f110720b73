"""An access after its first cache: the GPC's TLBs, its second cache, the merging of stores, and requests for L2."""

import numpy as np

from tracekit.models import counters as c
from tracekit.models.caches import l1
from tracekit.models.caches.cache import holds_among_newest
from tracekit.models.caches.geometry import loaded
from tracekit.models.caches.merging import merge_store
from tracekit.models.caches.requests import DEVICE, DEVICE_UNCACHED, PREFETCH
from tracekit.models.machine import Record
from tracekit.models.policies.contract import NORMAL
from tracekit.models.scheduling.topology import PER_CHIP
from tracekit.models.sectors import SECTORS, USUAL_LINE_SHIFT, first_line, whole_sectors
from tracekit.models.sm.hardware import TLB, Gpc, Outbox, copy_for
from tracekit.models.sm.instruction import Course, Instruction
from tracekit.models.sm.paths import NO_CACHE
from tracekit.models.translation.tlb import LEVELS, key_of, physical, tlb_holds
from tracekit.support.jit import count_bits, inlined, prefetch, routine, unsigned
from tracekit.trace.traits import READ, WRITE

_LOOK_AHEAD = 24  # requests


@inlined
def pass_on(gpc: Gpc, instruction: Instruction, course: Course, sent: tuple[int, int, bool], outbox: Outbox) -> None:
    """`sent` is the access, the words that it writes, and whether it may merge with earlier stores."""
    (access, words, merges), path, counts = sent, instruction.path, instruction.counts
    _translate(gpc, instruction, course, access, outbox)
    if not course.is_usual:
        if path.second != NO_CACHE and gpc.caches[path.second].sets:
            cache = gpc.caches[path.second]
            hit, missing = l1.read(None, loaded(cache), gpc.tags, copy_for(cache, instruction.sm), access, NORMAL)
            counts[path.second_sectors] += count_bits(access & SECTORS)
            counts[path.second_hits] += count_bits(hit)
            access = (access & ~SECTORS) | missing
        access = physical(gpc.machine, access, instruction.buffer.page_shift)
    left = access & SECTORS
    if merges:
        left = merge_store(gpc.machine, outbox.requests, outbox.sent, access, words)
        counts[c.MERGED_WRITES] += count_bits(access & SECTORS & ~left)
    while left:
        sectors = left
        if not (course.is_usual and course.looks):  # else it is within one line
            sectors &= first_line(left, USUAL_LINE_SHIFT if course.is_usual else gpc.l2.line_shift)[1]
        _request(gpc, instruction, course, (access & ~SECTORS) | sectors, words, outbox)
        left &= ~sectors


@routine
def _is_translated(
    caches: np.ndarray, tags: np.ndarray, sm: Record, address: int, page_shift: int, counts: np.ndarray
) -> bool:
    """Whether a TLB within the GPC has the page."""
    for level in range(LEVELS):
        tlb = caches[unsigned(TLB + level)]
        if tlb.scope == PER_CHIP:
            break
        if tlb.sets and tlb_holds(tlb, tags, copy_for(tlb, sm), address, page_shift):
            return True
        counts[unsigned(c.TLB_MISSES[level])] += tlb.sets != 0 or level == 0
    return False


@inlined
def _translate(gpc: Gpc, instruction: Instruction, course: Course, access: int, outbox: Outbox) -> None:
    """Make an event of an access whose page the GPC's TLBs lack, or that touches managed memory."""
    sm, buffer, counts, sent = instruction.sm, instruction.buffer, instruction.counts, outbox.sent
    counts[c.TLB_LOOKUPS] += 1
    key = key_of(gpc.caches[TLB], access, buffer.page_shift)
    is_recent = (course.is_usual or sm.tlb_start >= 0) and holds_among_newest(gpc.tags, sm.tlb_start, key)
    translates = not (is_recent or _is_translated(gpc.caches, gpc.tags, sm, access, buffer.page_shift, counts))
    touches = not (course.is_usual or instruction.path.is_private) and buffer.managed != 0 and (access & SECTORS) != 0
    if translates or touches:
        event = outbox.events[sent.events]
        event.address, event.round, event.account = access & ~SECTORS, sent.round, instruction.account
        event.page_shift, event.translates, event.touches = buffer.page_shift, translates, touches
        sent.events += 1


@inlined
def _request(gpc: Gpc, instruction: Instruction, course: Course, access: int, words: int, outbox: Outbox) -> None:
    """For one line of L2. A read is one packet. A write has one for each sector, and one more for a mask of bytes."""
    sm, path, turn, position = instruction.sm, instruction.path, instruction.turn, outbox.sent.requests
    route = DEVICE if course.is_usual or path.is_private else instruction.buffer.route
    route = DEVICE_UNCACHED if route == DEVICE and not (course.is_usual or path.uses_l2) else route
    request, outbox.sent.requests = outbox.requests[unsigned(position)], position + 1
    prefetch(outbox.requests, position + _LOOK_AHEAD)  # the chip stage's core has it
    request.access, request.words, request.account = access, words, instruction.account
    request.direction, request.route, request.role = course.direction, route, path.role
    request.fetch = instruction.fetch
    request.near, request.gpc, request.time = sm.partition, sm.gpc, outbox.sent.time
    sectors = count_bits(access & SECTORS)
    if course.direction != READ:
        turn.packets += sectors + (course.direction == WRITE and (access & SECTORS & ~whole_sectors(words)) != 0)
        return
    turn.packets += 1
    if course.looks or path.role != PREFETCH:
        turn.reads, turn.sectors = turn.reads + 1, turn.sectors + sectors
