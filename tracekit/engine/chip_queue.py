"""The order in which a group of slices gets its requests: the GPCs' in turn, round by round, and those of copies."""

from typing import NamedTuple

import numpy as np

from tracekit.engine.chip_batch import MOST_REQUESTS
from tracekit.models.caches import copies
from tracekit.models.caches.l2 import discard
from tracekit.models.caches.l2_sets import L2
from tracekit.models.caches.requests import new_request, of_instruction, unpacked
from tracekit.models.caches.slicing import Slicing, first_target
from tracekit.models.machine import Record
from tracekit.models.policies.steering import Steering
from tracekit.models.scheduling.rounds import INTERLEAVE
from tracekit.models.sectors import ALL_WORDS, SECTOR_BYTES
from tracekit.support.jit import count_bits, inlined, prefetch_to_read, shift_right, trailing_zeros, unsigned
from tracekit.support.jit.vectors import which_within
from tracekit.trace.schema import NULL
from tracekit.trace.traits import READ

assert INTERLEAVE == 64, "a GPC's turn is read as one vector"


class Inbox(NamedTuple):
    """All GPCs' parts of `Outputs`. All but the last are flat."""

    accesses: np.ndarray
    words: np.ndarray
    senders: np.ndarray
    targets: np.ndarray
    signatures: np.ndarray
    rounds: np.ndarray


class Work(NamedTuple):
    """One group of slices' part in an epoch."""

    first_slice: int
    end_slice: int
    slicing: Slicing
    first_round: int
    rounds: int
    steps: np.ndarray
    first_accounts: np.ndarray  # [GPC]: where its accounts begin in `counts`; then where the steps' do
    counts: np.ndarray  # [row, counter]
    row_steps: tuple[int, int, int]  # from one account, partition and slice to the next
    round_sizes: np.ndarray  # [GPC]: its requests in the batch's round
    pending: np.ndarray
    busy_lines: np.ndarray
    sums: np.ndarray  # [round]
    progress: np.ndarray
    log: np.ndarray


@inlined
def queue_requests(inbox: Inbox, steering: Steering | None, work: Work, progress: Record, batch: Record) -> None:
    """Put this group's part of the round in the batch, as far as that has room."""
    rounds, sizes, longest, capacity = inbox.rounds, work.round_sizes, 0, len(inbox.targets) // len(inbox.rounds)
    for gpc in range(len(rounds)):
        sizes[gpc] = rounds[gpc, progress.round + 1].requests - rounds[gpc, progress.round].requests
        longest = max(longest, sizes[gpc])
    gpc, taken, queued = progress.gpc, progress.taken, 0
    while taken < longest and queued + INTERLEAVE <= MOST_REQUESTS:
        if taken < sizes[unsigned(gpc)]:
            first = gpc * capacity + rounds[unsigned(gpc), unsigned(progress.round)].requests + taken
            turn = first, min(sizes[unsigned(gpc)] - taken, INTERLEAVE), work.first_accounts[unsigned(gpc)]
            queued = _queue_turn(inbox, steering, work, turn, batch, queued)
        gpc, taken = (gpc + 1, taken) if gpc + 1 < len(rounds) else (0, taken + INTERLEAVE)
    progress.gpc, progress.taken, batch.count = gpc, taken, queued
    if taken >= longest:
        progress.round, progress.taken = progress.round + 1, 0


@inlined
def _queue_turn(
    inbox: Inbox, steering: Steering | None, work: Work, turn: tuple[int, int, int], batch: Record, queued: int
) -> int:
    """`turn` has the first of a GPC's next requests, their number, and its first account. Returns those queued."""
    (first, count, accounts), writes = turn, 0
    own = _own_among(inbox, work, first) & shift_right(-1, INTERLEAVE - count)
    if count_bits(own) == count:  # as always with one group; these loops become vector instructions
        for offset in range(unsigned(count)):
            writes |= _take(inbox, steering, unsigned(first) + offset, accounts, batch, unsigned(queued) + offset)
        for offset in range(unsigned(count if writes else 0)):
            batch.words[unsigned(queued) + offset] = inbox.words[unsigned(first) + offset]
        queued += count
    else:
        while own:
            position, own = unsigned(first + trailing_zeros(own)), own & (own - 1)
            if _take(inbox, steering, position, accounts, batch, unsigned(queued)):
                batch.words[unsigned(queued)], writes = inbox.words[position], 1
            queued += 1
    _prefetch_turn(inbox, work, first + INTERLEAVE, writes)
    return queued


@inlined
def _own_among(inbox: Inbox, work: Work, first: int) -> int:
    """A bit for each of the next INTERLEAVE requests that is for this group."""
    low, high = first_target(work.slicing, work.first_slice), first_target(work.slicing, work.end_slice)
    read_from = min(first, len(inbox.targets) - INTERLEAVE)
    return shift_right(which_within(inbox.targets, read_from, low, high - low), (first - read_from) & 63)


@inlined
def _prefetch_turn(inbox: Inbox, work: Work, first: int, with_words: int) -> None:
    """A GPC's next turn, which another core has written; and the targets of the one after it."""
    own = _own_among(inbox, work, first)
    for offset in range(0, INTERLEAVE, 16):
        prefetch_to_read(inbox.targets, first + INTERLEAVE + offset)
    while own:
        position = first + trailing_zeros(own)
        prefetch_to_read(inbox.accesses, position)
        prefetch_to_read(inbox.senders, position)
        if with_words:
            prefetch_to_read(inbox.words, position)
        own &= ~shift_right(-1, max(63 - ((position | 7) - first), 0))  # on to the host's next line


@inlined
def _take(inbox: Inbox, steering: Steering | None, position: int, accounts: int, batch: Record, n: int) -> int:
    """All but its words. Returns 0 for a read, which has none."""
    sender = inbox.senders[position]
    batch.accesses[n], batch.targets[n] = inbox.accesses[position], inbox.targets[position]
    batch.senders[n] = sender + of_instruction(accounts, 0, 0)
    if steering is not None:
        batch.pcs[n], batch.sms[n] = inbox.signatures[position].pc, inbox.signatures[position].sm
    return unpacked(sender, sender).direction ^ READ


@inlined
def queue_step(l2: L2, work: Work, progress: Record, batch: Record) -> None:
    """Queue this group's part of the next lines of a copy. The first group counts what L2 does not see."""
    machine, cache, step = l2.machine, l2.cache, work.steps[progress.step]
    account = work.first_accounts[-1] + progress.step
    if step.action == copies.FLUSH:
        progress.is_emptied = False
    elif not progress.copied and not work.first_slice:
        copies.count_direct(machine, cache, step, work.counts[account * work.row_steps[0]])
    start, end = copies.first_simulated(cache, step), step.address + step.bytes
    address, n = start + progress.copied, 0
    while address < end and n < MOST_REQUESTS and cache.sets:
        access, target, sender = copies.request_line(machine, cache, work.slicing, step, address)
        request = new_request(cache, work.slicing, access, target, unpacked(sender, sender))
        if work.first_slice <= request.slice < work.end_slice:
            if step.action == copies.WRITE_RANGE:
                discard(l2, request)
            batch.accesses[n], batch.words[n], batch.targets[n] = access, ALL_WORDS, target
            batch.senders[n], batch.pcs[n], batch.sms[n] = sender + of_instruction(account, 0, 0), NULL, NULL
            n += copies.keeps_copies(machine, cache)
        address += SECTOR_BYTES << cache.line_shift
    batch.count, progress.copied = n, address - start
    if address >= end or not cache.sets:
        progress.step, progress.copied = progress.step + 1, 0
