"""The order in which a group of slices gets its requests: the GPCs' in turn, round by round, and those of copies."""

from typing import NamedTuple

import numpy as np

from tracekit.models.caches import copies
from tracekit.models.caches.l2 import discard
from tracekit.models.caches.l2_sets import L2
from tracekit.models.caches.requests import PLAIN, Slicing, kind_of, request_in
from tracekit.models.machine import Record
from tracekit.models.policies.steering import Steering
from tracekit.models.scheduling.rounds import INTERLEAVE
from tracekit.models.sectors import SECTOR_BYTES
from tracekit.support.jit import (
    count_bits,
    inlined,
    prefetch_to_read,
    shift_right,
    trailing_zeros,
    unsigned,
)
from tracekit.support.jit.vectors import which_within
from tracekit.trace.schema import NULL
from tracekit.trace.traits import WRITE

QUEUE = 4096
assert INTERLEAVE == 64, "a GPC's turn is read as one vector"


class Inbox(NamedTuple):
    """All GPCs' parts of `Outputs`. The first two are flat."""

    requests: np.ndarray
    slices: np.ndarray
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
    queue: np.ndarray  # positions among all the GPCs' requests, or among `copied`
    copied: np.ndarray  # the requests of a copy
    prefetch: np.ndarray  # the one that a policy has asked for
    round_sizes: np.ndarray  # [GPC]: its requests in the queue's round
    pending: np.ndarray
    busy_lines: np.ndarray
    sums: np.ndarray  # [round]
    progress: np.ndarray
    log: np.ndarray


@inlined
def queue_requests(inbox: Inbox, work: Work, progress: Record) -> None:
    """Queue this group's part of the round, as far as the queue has room."""
    slices, rounds = inbox.slices, inbox.rounds
    queued, is_over, capacity = 0, False, len(slices) // len(rounds)
    while queued < QUEUE and not is_over:
        is_over = True
        for gpc in range(len(rounds)):
            first, end = rounds[gpc, progress.round].requests, rounds[gpc, progress.round + 1].requests
            start, work.round_sizes[gpc] = first + progress.turn * INTERLEAVE, end - first
            is_over &= end <= start + INTERLEAVE
            position, stop = gpc * capacity + start, gpc * capacity + min(end, start + INTERLEAVE)
            prefetch_to_read(slices, stop + INTERLEAVE // 2)
            prefetch_to_read(slices, stop + INTERLEAVE)
            if position < stop:
                read_from = min(position, len(slices) - INTERLEAVE)
                own = which_within(slices, read_from, work.first_slice, work.end_slice - work.first_slice)
                own = shift_right(own, position - read_from) & shift_right(-1, INTERLEAVE - (stop - position))
                for _ in range(count_bits(own)):
                    work.queue[unsigned(queued)], queued, own = (
                        position + trailing_zeros(own),
                        queued + 1,
                        own & (own - 1),
                    )
        progress.turn += 1
    progress.queued, progress.is_step = queued, False
    if is_over:
        progress.round, progress.turn = progress.round + 1, 0


@inlined
def queue_step(l2: L2, work: Work, progress: Record) -> None:
    """Queue this group's part of the next lines of a copy. The first group counts what L2 does not see."""
    machine, cache, step = l2.machine, l2.cache, work.steps[progress.step]
    if step.action == copies.FLUSH:
        progress.is_emptied = False
    elif not progress.copied and not work.first_slice:
        copies.count_direct(
            machine, cache, step, work.counts[(work.first_accounts[-1] + progress.step) * work.row_steps[0]]
        )
    start, end = copies.first_simulated(cache, step), step.address + step.bytes
    address, queued = start + progress.copied, 0
    while address < end and queued < QUEUE and cache.sets:
        request = work.copied[queued]
        copies.request_line(machine, cache, work.slicing, step, address, request)
        request.account, request.pending, request.role, work.queue[queued] = progress.step, 0, PLAIN, queued
        _leave_unsigned(l2.steering, request)
        if work.first_slice <= request.slice < work.end_slice:
            if request.direction == WRITE:
                discard(l2, request_in(request, cache, l2.steering, kind_of(request)))
            queued += copies.keeps_copies(machine, cache)
        address += SECTOR_BYTES << cache.line_shift
    progress.queued, progress.copied, progress.is_step = queued, address - start, True
    if address >= end or not cache.sets:
        progress.step, progress.copied = progress.step + 1, 0


@inlined
def _leave_unsigned(steering: Steering | None, request: Record) -> None:
    if steering is not None:
        request.pc, request.sm, request.is_by_policy = NULL, NULL, False
