"""Stage 3: the GPCs' requests, merged by round, in L2 and memory. Groups of slices run in parallel."""

from typing import NamedTuple

import numpy as np

from tracekit.engine.chip_notes import note_request, note_source
from tracekit.engine.chip_queue import QUEUE, Inbox, Work, queue_requests, queue_step
from tracekit.engine.look_ahead import prefetch_l2_sets
from tracekit.engine.outputs import Outputs
from tracekit.engine.setup import Setup
from tracekit.models import counters as c
from tracekit.models.caches import merging
from tracekit.models.caches.geometry import is_usual, lay_out, loaded, usual
from tracekit.models.caches.l2 import Counts, first_partition, serve
from tracekit.models.caches.l2_prefetch import ask_for_prefetch, is_held, may_cause_prefetch
from tracekit.models.caches.l2_sets import L2, empty_slices
from tracekit.models.caches.long_sets import LongSets, is_long, new_long_sets, with_room_for_gaps
from tracekit.models.caches.memory import BACKING_FIELDS, DRAM_ACCESS, MOST_TRANSFERS, Backing, l3_geometry
from tracekit.models.caches.requests import DEVICE, PLAIN, PREFETCH, Request, kind_of, l2_geometry, request_in
from tracekit.models.caches.sets import start_of
from tracekit.models.machine import Record, integers
from tracekit.models.policies.steering import Steering, new_steering
from tracekit.models.scheduling.rounds import INTERLEAVE
from tracekit.models.sectors import SECTORS
from tracekit.models.timing import records
from tracekit.support.allocate import grown, scratch, zeros
from tracekit.support.jit import (
    count_bits,
    entry_point,
    inlined,
    prefetch_to_read,
    set_to_zero,
    signed,
    unsigned,
)
from tracekit.support.jit.vectors import WIDE
from tracekit.trace.traits import ATOMIC, READ, WRITE

_LOOK_AHEAD = 16
_PROGRESS = integers(
    "step",  # the next between launches
    "copied",  # bytes of it
    "round",  # within the epoch
    "turn",  # of the GPCs, within that round
    "queued",
    "served",
    "is_step",  # the queue holds a step's requests
    "is_emptied",
    "is_prefetching",  # the next request is that of a policy
    *BACKING_FIELDS,
)


class ChipEpoch(NamedTuple):
    """An epoch that has been through the GPCs."""

    first_round: int
    rounds: int
    outputs: Outputs
    steps: np.ndarray  # those between launches that are due in it
    first_accounts: np.ndarray  # see `Outputs`
    finished_before: tuple[int, int]  # the launch and number of the first block that outlasts it


class Served(NamedTuple):
    """By one group of slices."""

    counts: np.ndarray  # [account, partition, slice, counter]; every GPC's accounts, then one for each step
    first_slice: int  # unless they are kept by slice, the counts are all in this one, of the first partition
    sums: np.ndarray  # [round]
    log: np.ndarray  # of DRAM accesses, if kept


class _State(NamedTuple):
    """What stays from epoch to epoch."""

    l2: np.ndarray  # one geometry, like l3
    tags: np.ndarray
    written: np.ndarray
    has_partial: np.ndarray
    l3: np.ndarray
    l3_tags: np.ndarray
    steering: Steering | None
    long: LongSets | None


class _Batch(NamedTuple):
    """What the requests in the queue have in common."""

    round: int
    is_step: bool
    by_slice: bool
    sums: Record  # that round's


class Chip:
    """Each group of slices empties its own part of the arrays in the first epoch."""

    def __init__(self, setup: Setup, logs_dram: bool, by_slice: bool) -> None:
        self._machine, self._logs_dram, self._by_slice = setup.machine, logs_dram, by_slice
        self._request_type, policy = setup.request_type, setup.gpu.l2.policy
        l2, self.slicing = l2_geometry(setup.gpu)
        has_long_sets = is_long(l2) and not policy
        l2 = with_room_for_gaps(l2) if has_long_sets else l2
        self.geometry, length = lay_out(l2)
        self._is_usual = bool(is_usual(l2, WIDE) and not (setup.gpu.l3.size or logs_dram or by_slice)) or None
        self.most_groups = 1 if logs_dram or (policy and "prefetch" in policy.hooks) else self.slicing.slices
        steering = new_steering(policy, l2.copies * self.slicing.slices, self.slicing.slice_sets * l2.stride, l2.ways)
        l3, l3_length = lay_out(l3_geometry(setup.gpu, self.slicing.slices))
        self._state = _State(
            l2=self.geometry,
            tags=scratch(length + WIDE, dense=True),  # a whole vector is read from the last set, however few its ways
            written=scratch(length, dense=True),
            has_partial=np.zeros(self.slicing.slices, bool),
            l3=l3,
            l3_tags=scratch(l3_length, dense=True),
            steering=steering if setup.has_policy else None,
            long=new_long_sets(l2) if has_long_sets else None,
        )
        self._pending = scratch(self.slicing.slices * merging.PENDING_PER_SLICE, merging.PENDING_READ, dense=True)
        self._busy_lines = np.zeros(self.slicing.slices * merging.BUSY_PER_SLICE, merging.BUSY_LINE)

    def run(self, epoch: ChipEpoch, group: int, groups: int) -> Served:
        outputs = epoch.outputs
        first_accounts, gpcs = epoch.first_accounts, len(outputs.progress)
        first_slice, end_slice = (edge * self.slicing.slices // groups for edge in (group, group + 1))
        partitions, slices = (int(self.geometry[0]["copies"]), end_slice - first_slice) if self._by_slice else (1, 1)
        shape = first_accounts[-1] + len(epoch.steps), partitions, slices, len(c.SLICE_COUNTERS)
        counts = zeros(shape)
        work = Work(
            first_slice=first_slice,
            end_slice=end_slice,
            slicing=self.slicing,
            first_round=epoch.first_round,
            rounds=epoch.rounds,
            steps=epoch.steps,
            first_accounts=first_accounts,
            counts=counts.reshape(-1, len(c.SLICE_COUNTERS)),
            row_steps=(partitions * slices, slices, 1) if self._by_slice else (1, 0, 0),
            queue=np.empty(QUEUE + INTERLEAVE * gpcs + 3 * _LOOK_AHEAD, np.int64),
            copied=np.empty(QUEUE, self._request_type),
            prefetch=np.zeros(1, self._request_type),
            round_sizes=np.zeros(gpcs, np.int64),
            pending=self._pending,
            busy_lines=self._busy_lines,
            sums=zeros(epoch.rounds, records.CHIP_ROUND),
            progress=np.zeros(1, _PROGRESS),
            log=np.empty(QUEUE if self._logs_dram else 0, DRAM_ACCESS),
        )
        if epoch.first_round == 0:
            self._pending.view(np.int64).reshape(self.slicing.slices, -1)[work.first_slice : work.end_slice] = 0
        inbox = Inbox(outputs.requests.reshape(-1), outputs.slices.reshape(-1), outputs.rounds)
        while not _run_slices(self._machine, self._is_usual, self._state, inbox, work):
            work = work._replace(log=grown(work.log))
        return Served(counts, first_slice, work.sums, work.log[: work.progress[0]["logged"]])


@entry_point
def _run_slices(machines: np.ndarray, usual_form: bool | None, state: _State, inbox: Inbox, work: Work) -> bool:
    """False if the log must grow before it can go on.

    `usual_form` is True or None, which are of different types, so numba compiles only the form that a run needs.
    """
    progress, cache, l3, log = work.progress[0], loaded(state.l2[0]), loaded(state.l3[0]), work.log
    if usual_form is not None:
        cache, l3, log = usual(state.l2[0], cache.sets, WIDE, 0), usual(state.l3[0], 0, WIDE, 0), log[:0]
    backing = Backing(l3, state.l3_tags, log, progress)
    l2 = L2(
        machines[0],
        cache,
        work.slicing,
        state.tags,
        state.written,
        state.has_partial,
        backing,
        state.steering,
        state.long,
    )
    progress.is_emptied |= work.first_round > 0
    while True:
        if not progress.is_emptied:
            _empty(l2, work)
            progress.is_emptied = True
        requests = work.copied if progress.is_step else inbox.requests
        if progress.queued and not _serve_queue(
            l2, l2.steering, requests, work, usual_form is None and work.row_steps[2] != 0
        ):
            return False
        if progress.round == work.rounds:
            return True
        if progress.step < len(work.steps) and work.steps[progress.step].round <= work.first_round + progress.round:
            queue_step(l2, work, progress)
        else:
            queue_requests(inbox, work, progress)


@inlined
def _empty(l2: L2, work: Work) -> None:
    l3 = l2.backing.l3
    empty_slices(l2, work.first_slice, work.end_slice)
    set_to_zero(l2.backing.tags, start_of(l3, work.first_slice, 0), start_of(l3, work.end_slice, 0))


@inlined
def _counts_of(work: Work, by_slice: bool, account: int, request: Request) -> Counts:
    per_account, per_partition, per_slice = work.row_steps
    first = home = account
    if by_slice:
        row = account * per_account + (request.slice - work.first_slice) * per_slice
        first, home = row + first_partition(request) * per_partition, row + request.home * per_partition
    return Counts(work.counts[unsigned(first)], work.counts[unsigned(home)])


@inlined
def _serve_queue(l2: L2, steering: Steering | None, requests: np.ndarray, work: Work, by_slice: bool) -> bool:
    """False if the log must grow before it can go on."""
    progress, queue, log = work.progress[0], work.queue, l2.backing.log
    now, position, queued = work.first_round + progress.round - (progress.turn == 0), progress.served, progress.queued
    is_step, sums = progress.is_step != 0, work.sums[max(now - work.first_round, 0)]
    first, first_accounts = queue[0], work.first_accounts
    for beyond in range(unsigned(queued), unsigned(queued + 3 * _LOOK_AHEAD)):  # so that looking ahead needs no test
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
            prefetch_to_read(requests, queue[unsigned(position + 3 * _LOOK_AHEAD)])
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
    counts, earlier = (
        _counts_of(work, by_slice, account, request),
        work.pending[unsigned(merging.pending_position(request))],
    )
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
