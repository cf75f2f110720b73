"""Takes the requests in a queue through merging and L2, and notes for the clock what became of them."""

from typing import NamedTuple

import numpy as np

from tracekit.engine.chip_notes import note_request, note_source
from tracekit.engine.chip_queue import Work
from tracekit.engine.look_ahead import prefetch_l2_sets
from tracekit.models import counters as c
from tracekit.models.caches import merging
from tracekit.models.caches.l2 import Counts, first_partition, serve
from tracekit.models.caches.l2_prefetch import ask_for_prefetch, is_held, may_cause_prefetch
from tracekit.models.caches.l2_sets import L2
from tracekit.models.caches.memory import MOST_TRANSFERS
from tracekit.models.caches.requests import DEVICE, PLAIN, PREFETCH, Request, kind_of, request_in
from tracekit.models.machine import Record
from tracekit.models.policies.steering import Steering
from tracekit.models.sectors import SECTORS
from tracekit.support.jit import (
    count_bits,
    inlined,
    prefetch_to_read,
    signed,
    unsigned,
)
from tracekit.trace.traits import ATOMIC, READ, WRITE

_LOOK_AHEAD = 16  # requests
PADDING = 3 * _LOOK_AHEAD  # after the queue's last


class _Batch(NamedTuple):
    """What the requests in the queue have in common."""

    round: int
    is_step: bool
    by_slice: bool
    sums: Record  # that round's


@inlined
def _counts_of(work: Work, by_slice: bool, account: int, request: Request) -> Counts:
    per_account, per_partition, per_slice = work.row_steps
    first = home = account
    if by_slice:
        row = account * per_account + (request.slice - work.first_slice) * per_slice
        first, home = row + first_partition(request) * per_partition, row + request.home * per_partition
    return Counts(work.counts[unsigned(first)], work.counts[unsigned(home)])


@inlined
def serve_queue(l2: L2, steering: Steering | None, requests: np.ndarray, work: Work, by_slice: bool) -> bool:
    """False if the log must grow before it can go on."""
    progress, queue, log = work.progress[0], work.queue, l2.backing.log
    now, position, queued = work.first_round + progress.round - (progress.turn == 0), progress.served, progress.queued
    is_step, sums = progress.is_step != 0, work.sums[max(now - work.first_round, 0)]
    first, first_accounts = queue[0], work.first_accounts
    for beyond in range(unsigned(queued), unsigned(queued + PADDING)):  # so that looking ahead needs no test
        queue[beyond] = first
    while position < queued or (steering is not None and progress.is_prefetching):
        logged = progress.logged
        if len(log) and logged + MOST_TRANSFERS > len(log):
            progress.served = position
            return False
        if steering is not None and progress.is_prefetching:
            record, progress.is_prefetching = work.prefetch[0], False
        else:
            record = requests[unsigned(queue[unsigned(position)])]
            prefetch_to_read(requests, queue[unsigned(position + PADDING)])
            soon = requests[unsigned(queue[unsigned(position + _LOOK_AHEAD)])]
            prefetch_l2_sets(l2, work.pending, work.busy_lines, soon)
            position += 1
        account = record.account + first_accounts[unsigned(len(first_accounts) - 1 if is_step else signed(record.gpc))]
        # The two usual kinds each get a copy of the rules, in which LLVM drops what cannot apply. With a policy
        # that would double the time to compile.
        kind, cache, usual_batch = kind_of(record), l2.cache, _Batch(now, False, by_slice, sums)
        if steering is None and kind == (READ, DEVICE, PLAIN) and not is_step:
            request = request_in(record, cache, steering, (READ, DEVICE, PLAIN))
            _serve_request(l2, steering, work, usual_batch, account, request)
        elif steering is None and kind == (WRITE, DEVICE, PLAIN) and not is_step:
            request = request_in(record, cache, steering, (WRITE, DEVICE, PLAIN))
            _serve_request(l2, steering, work, usual_batch, account, request)
        else:
            request = request_in(record, cache, steering, kind)
            _serve_request(l2, steering, work, _Batch(now, is_step, by_slice, sums), account, request)
        if len(log):
            for position_in_log in range(logged, progress.logged):
                log[position_in_log].account, log[position_in_log].round = account, now
    progress.served = progress.queued = 0
    return True


@inlined
def _serve_request(
    l2: L2, steering: Steering | None, work: Work, batch: _Batch, account: int, request: Request
) -> None:
    machine, progress, (now, is_step, by_slice, sums) = l2.machine, work.progress[0], batch
    counts = _counts_of(work, by_slice, account, request)
    earlier = work.pending[unsigned(merging.pending_position(request))]
    may_merge = merging.is_mergeable_read(request) and machine.l2_merged_reads > 1 and not is_step
    if may_merge and merging.merge_read(machine, earlier, request, now, work.round_sizes[unsigned(request.gpc)]):
        counts.first[c.MERGED_READS] += count_bits(request.access & SECTORS)
        note_source(sums, earlier.source)
        return
    asks = steering is not None and not is_step and may_cause_prefetch(steering, request)
    was_held, progress.dram_reads, progress.dram_writes = asks and is_held(l2, request), 0, 0
    outcome = serve(l2, request, counts)
    if not is_step:
        found_in = note_request(machine, sums, request, outcome, progress)
        if request.direction != ATOMIC:
            source, sectors = merging.note_line(machine, work.busy_lines, request, now, found_in)
            sums.hottest = max(sums.hottest, sectors)
            if request.direction == READ and request.role != PREFETCH:
                note_source(sums, source)
                if may_merge:
                    merging.note_source(machine, earlier, found_in, source, sectors)
    if steering is not None:
        counts.home[c.L2_POLICY.prefetch_traffic] += progress.dram_reads if request.is_by_policy else 0
        progress.is_prefetching = asks and ask_for_prefetch(l2, request, was_held, work.prefetch[0], counts.first)
