"""Stage 3: the GPCs' requests, merged by round, in L2 and memory. Groups of slices run in parallel."""

from typing import NamedTuple

import numpy as np

from tracekit.engine.chip_batch import BATCH, MOST_REQUESTS
from tracekit.engine.chip_queue import Inbox, Work, queue_requests, queue_step
from tracekit.engine.chip_serving import serve_batch
from tracekit.engine.outputs import Outputs
from tracekit.engine.setup import Setup
from tracekit.models import counters as c
from tracekit.models.caches import merging
from tracekit.models.caches.geometry import is_usual, lay_out, loaded, usual
from tracekit.models.caches.l2_sets import L2, empty_slices
from tracekit.models.caches.long_sets import LongSets, is_long, new_long_sets, with_room_for_gaps
from tracekit.models.caches.memory import BACKING_STATE, DRAM_ACCESS, MOST_TRANSFERS, Backing, l3_geometry
from tracekit.models.caches.sets import start_of
from tracekit.models.caches.slicing import l2_geometry
from tracekit.models.machine import integers
from tracekit.models.policies.steering import Steering, new_steering
from tracekit.support.allocate import grown, scratch, zeros
from tracekit.support.jit import (
    copied,
    entry_point,
    inlined,
    on_stack,
    set_to_zero,
)
from tracekit.support.jit.vectors import WIDE

_MOST_LOGGED = 2 * MOST_REQUESTS * MOST_TRANSFERS  # for a batch, each of whose requests may cause a prefetch
_PROGRESS = integers(
    "step",  # the next between launches
    "copied",  # bytes of it
    "round",  # within the epoch
    "taken",  # from each GPC in that round, in whole turns
    "gpc",  # whose turn is next
    "is_emptied",
    "logged",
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


class Chip:
    """Each group of slices empties its own part of the arrays in the first epoch."""

    def __init__(self, setup: Setup, logs_dram: bool, by_slice: bool) -> None:
        self._machine, self._logs_dram, self._by_slice = setup.machine, logs_dram, by_slice
        policy = setup.gpu.l2.policy
        l2, self.slicing = l2_geometry(setup.gpu)
        has_long_sets = is_long(l2) and not policy
        l2 = with_room_for_gaps(l2) if has_long_sets else l2
        self.geometry, length = lay_out(l2)
        self._is_usual = bool(is_usual(l2, WIDE) and not (setup.gpu.l3.size or logs_dram or by_slice)) or None
        self.most_groups = 1 if logs_dram or (policy and "prefetch" in policy.hooks) else self.slicing.slices
        units, entries = l2.copies * self.slicing.slices, self.slicing.slice_sets * l2.stride
        l3, l3_length = lay_out(l3_geometry(setup.gpu, self.slicing.slices))
        self._state = _State(
            l2=self.geometry,
            tags=scratch(length + WIDE, dense=True),  # a whole vector is read from the last set, however few its ways
            written=scratch(length, dense=True),
            has_partial=np.zeros(self.slicing.slices, bool),
            l3=l3,
            l3_tags=scratch(l3_length, dense=True),
            steering=new_steering(policy, units, entries, l2.ways) if setup.has_policy else None,
            long=new_long_sets(l2) if has_long_sets else None,
        )
        self._pending = scratch(self.slicing.slices * merging.PENDING_PER_SLICE, merging.PENDING_READ, dense=True)
        self._busy_lines = np.zeros(self.slicing.slices * merging.BUSY_PER_SLICE, merging.BUSY_LINE)

    def run(self, epoch: ChipEpoch, group: int, sums: np.ndarray) -> Served:
        """`sums` has a row of CHIP_ROUND for each group, all 0, and this group fills in its own."""
        outputs, groups = epoch.outputs, len(sums)
        first_accounts = epoch.first_accounts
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
            round_sizes=np.zeros(len(outputs.progress), np.int64),
            pending=self._pending,
            busy_lines=self._busy_lines,
            sums=sums[group],
            progress=np.zeros(1, _PROGRESS),
            log=scratch(2 * _MOST_LOGGED if self._logs_dram else 0, DRAM_ACCESS),
        )
        if epoch.first_round == 0:
            self._pending.view(np.int64).reshape(self.slicing.slices, -1)[work.first_slice : work.end_slice] = 0
        inbox = Inbox._make([*(getattr(outputs, name).ravel() for name in Inbox._fields[:-1]), outputs.rounds])
        while not _run_slices(self._machine, self._is_usual, self._state, inbox, work):
            work = work._replace(log=grown(work.log))
        return Served(counts, first_slice, work.log[: work.progress[0]["logged"]])


@entry_point
def _run_slices(machines: np.ndarray, usual_form: bool | None, state: _State, inbox: Inbox, work: Work) -> bool:
    """False if the log must grow before it can go on.

    `usual_form` is True or None, which are of different types, so numba compiles only the form that a run needs.
    """
    progress, cache, l3, log = work.progress[0], loaded(state.l2[0]), loaded(state.l3[0]), work.log
    by_slice = usual_form is None and work.row_steps[2] != 0
    if usual_form is not None:  # it has no pool, no L3 and no log
        cache, l3, log = usual(state.l2[0], cache.sets, WIDE, 0), usual(state.l3[0], 0, WIDE, 0), log[:0]
    backing = Backing(l3, state.l3_tags, log, on_stack(BACKING_STATE))
    machine, tags, written, has_partial = copied(machines[0]), state.tags, state.written, state.has_partial
    l2 = L2(machine, cache, work.slicing, tags, written, has_partial, backing, state.steering, state.long)
    progress.is_emptied |= work.first_round > 0
    batch, backing.state.logged = on_stack(BATCH), progress.logged
    while progress.round < work.rounds and not (len(log) and progress.logged + _MOST_LOGGED > len(log)):
        if not progress.is_emptied:
            _empty(l2, work)
            progress.is_emptied = True
        batch.round = progress.round
        if progress.step < len(work.steps) and work.steps[progress.step].round <= work.first_round + progress.round:
            queue_step(l2, work, progress, batch)
        else:
            queue_requests(inbox, l2.steering, work, progress, batch)
        if batch.count:
            serve_batch(l2, l2.steering, work, batch, by_slice)
            progress.logged = backing.state.logged
    return progress.round == work.rounds


@inlined
def _empty(l2: L2, work: Work) -> None:
    l3 = l2.backing.l3
    empty_slices(l2, work.first_slice, work.end_slice)
    set_to_zero(l2.backing.tags, start_of(l3, work.first_slice, 0), start_of(l3, work.end_slice, 0))
