"""An access after its first cache: the GPC's TLBs, its second cache, the merging of stores, and requests for L2."""

from typing import NamedTuple

import numpy as np

from tracekit.models import counters as c
from tracekit.models.caches import l1
from tracekit.models.caches.cache import holds_among_newest
from tracekit.models.caches.geometry import loaded
from tracekit.models.caches.merging import merge_store
from tracekit.models.caches.requests import DEVICE, DEVICE_UNCACHED, PREFETCH, of_instruction, of_kind
from tracekit.models.machine import Record
from tracekit.models.policies.contract import NORMAL
from tracekit.models.scheduling.topology import PER_CHIP
from tracekit.models.sectors import SECTORS, USUAL_LINE_SHIFT, first_line, whole_sectors
from tracekit.models.sm.hardware import TLB, Gpc, Outbox, copy_for
from tracekit.models.sm.instruction import Course, Instruction
from tracekit.models.sm.paths import NO_CACHE
from tracekit.models.translation.tlb import LEVELS, key_of, physical, tlb_holds
from tracekit.support.jit import count_bits, inlined, routine, unsigned
from tracekit.trace.traits import READ, WRITE

_NO_PAGE = -1


class Sending(NamedTuple):
    """An instruction's requests so far. By value, so that it can stay in registers until `end_sending`."""

    sender: int
    end: int  # of the requests in the outbox
    amount: int  # the sectors of reads; the packets of others
    lookups: int  # in the TLB
    page: int  # of the last of those


@inlined
def begin_sending(instruction: Instruction, course: Course, outbox: Outbox) -> Sending:
    path, sent = instruction.path, outbox.sent
    route = DEVICE if course.is_usual or path.is_private else instruction.buffer.route
    route = DEVICE_UNCACHED if route == DEVICE and not (course.is_usual or path.uses_l2) else route
    own = of_kind(course.direction, route, path.role) | of_instruction(
        instruction.account, sent.time, instruction.fetch
    )
    return Sending(instruction.sm.sender | own, sent.requests, 0, 0, _NO_PAGE)


@inlined
def end_sending(instruction: Instruction, course: Course, outbox: Outbox, sending: Sending) -> None:
    """A read is one packet."""
    turn, requests = instruction.turn, sending.end - outbox.sent.requests
    instruction.counts[c.TLB_LOOKUPS] += sending.lookups
    outbox.sent.requests = sending.end
    turn.packets += requests if course.direction == READ else sending.amount
    if course.direction == READ and (course.looks or instruction.path.role != PREFETCH):
        turn.reads, turn.sectors = turn.reads + requests, turn.sectors + sending.amount


@inlined
def pass_on(
    gpc: Gpc, instruction: Instruction, course: Course, sent: tuple[int, int, bool], outbox: Outbox, sending: Sending
) -> Sending:
    """`sent` is the access, the words that it writes, and whether it may merge with earlier stores."""
    (access, words, merges), (sender, end, amount, lookups, last_page) = sent, sending
    path, counts, page = instruction.path, instruction.counts, access >> instruction.buffer.page_shift
    if page != last_page or not course.is_usual:  # else it is the TLB's newest entry, which a hit leaves as it is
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
        left = merge_store(gpc.machine, (outbox.accesses, outbox.words, end), outbox.sent, access, words)
        counts[c.MERGED_WRITES] += count_bits(access & SECTORS & ~left)
    while left:  # a request for each line of L2
        sectors = left
        if not (course.is_usual and course.looks):  # else it is within one line
            sectors &= first_line(left, USUAL_LINE_SHIFT if course.is_usual else gpc.l2.line_shift)[1]
        outbox.accesses[unsigned(end)], outbox.senders[unsigned(end)] = (access & ~SECTORS) | sectors, sender
        if course.direction != READ:
            outbox.words[unsigned(end)] = words
        # A write has a packet for each sector, and one more for a mask of bytes.
        amount += count_bits(sectors) + (course.direction == WRITE and (sectors & ~whole_sectors(words)) != 0)
        end, left = end + 1, left & ~sectors
    return Sending(sender, end, amount, lookups + 1, page)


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
    key = key_of(gpc.caches[TLB], access, buffer.page_shift)
    is_recent = (course.is_usual or sm.tlb_start >= 0) and holds_among_newest(gpc.tags, sm.tlb_start, key)
    translates = not (is_recent or _is_translated(gpc.caches, gpc.tags, sm, access, buffer.page_shift, counts))
    touches = not (course.is_usual or instruction.path.is_private) and buffer.managed != 0 and (access & SECTORS) != 0
    if translates or touches:
        event = outbox.events[sent.events]
        event.address, event.round, event.account = access & ~SECTORS, sent.round, instruction.account
        event.page_shift, event.translates, event.touches = buffer.page_shift, translates, touches
        sent.events += 1
