"""Stage 2: each GPC's warps take turns, round by round. GPCs share nothing, so they run in parallel.

The order of turns is in `models/scheduling/rounds.py`, and what an instruction does in `models/sm/issue.py`. This
file reads the tape, finds each instruction's account, and stops where an output is full.
"""

from typing import NamedTuple

import numpy as np

from tracekit.engine import tape
from tracekit.engine.addressing import address_requests, count_jumps
from tracekit.engine.gpc_notes import note_round, note_signal, note_work, place_of
from tracekit.engine.gpc_state import Own, Tables, Visit
from tracekit.engine.ledger import Ledger, Source, account_for, is_one_key_a_block, key_for
from tracekit.engine.look_ahead import look_ahead, prefetch_l1_sets
from tracekit.engine.outputs import ACCOUNTS, ARRIVALS, EVENTS, NOTHING, OPENINGS, REQUESTS, TURNS, Outputs
from tracekit.engine.plan import Epoch
from tracekit.engine.setup import Setup
from tracekit.models import kinds
from tracekit.models.caches.geometry import Geometry
from tracekit.models.caches.merging import close_stores
from tracekit.models.caches.requests import fetches_of
from tracekit.models.caches.slicing import Slicing
from tracekit.models.machine import Record
from tracekit.models.policies.steering import Steering, is_steered, new_steering
from tracekit.models.scheduling import rounds
from tracekit.models.sm.hardware import L1, REGIONS, Gpc, Outbox, gpc_layout, start_launch, usual_l1
from tracekit.models.sm.instruction import Accesses, Instruction
from tracekit.models.sm.issue import MOST_REQUESTS, issue
from tracekit.models.sm.local import NOT_LOCAL, warp_slot
from tracekit.models.sm.paths import paths_of
from tracekit.models.timing import departures, records
from tracekit.models.timing.prices import prices_of
from tracekit.support.allocate import scratch
from tracekit.support.jit import entry_point, inlined, signed, take_number, unsigned
from tracekit.support.jit.ahead import is_uncompiled
from tracekit.trace.traits import NO_DIRECTION, WRITE

_NO_ACCOUNT = -1


class _States(NamedTuple):
    """Each array has the GPC as its first axis."""

    steering: Steering | None
    caches: np.ndarray
    tags: np.ndarray
    regions: np.ndarray
    running: np.ndarray
    departures: np.ndarray


class Gpcs:
    def __init__(self, setup: Setup, level: int, l2: np.ndarray, slicing: Slicing) -> None:
        self._machine, self._l2 = setup.machine, l2
        self.count = count = setup.topology.gpcs
        caches, l1_forms, length, sms = gpc_layout(setup.gpu, setup.l1_forms)
        self._tables = Tables(
            level=level,
            with_pc=setup.tapes_pcs(level),
            launches=setup.launches,
            l1_forms=l1_forms,
            sms=sms,
            buffers=setup.memory.buffers,
            paths=paths_of(setup.gpu),
            fetches=fetches_of(setup.gpu),
            slicing=slicing,
            seating=setup.seating,
            prices=prices_of(setup.gpu),
        )
        steering, copies = None, caches[L1]["copies"]
        if setup.has_policy:
            entries = (l1_forms["sets"] * l1_forms["stride"]).max(initial=0)
            steering = new_steering(setup.gpu.l1.policy, count * copies, entries, l1_forms["ways"].max(initial=0))
        self._states = _States(
            steering=steering,
            caches=np.tile(caches, (count, 1)),
            tags=scratch((count, length), dense=True),
            regions=np.zeros((count, REGIONS), bool),
            running=np.empty((count, 0), np.int64),
            departures=np.zeros((count, copies + 2), departures.DEPARTURES),
        )
        self._claimed = np.zeros(1, np.int64)
        self._latest_launch = np.full(count, rounds.NO_LAUNCH)

    @staticmethod
    def is_uncompiled() -> bool:
        return is_uncompiled(_run_gpcs)

    def begin(self, epoch: Epoch, outputs: Outputs) -> None:
        progress = outputs.progress
        progress[:] = 0
        progress["round"], progress["launch"], progress["account"] = epoch.first_round, self._latest_launch, _NO_ACCOUNT
        self._states = self._states._replace(running=np.empty((self.count, len(epoch.blocks) + 8), np.int64))

    def run(self, epoch: Epoch, outputs: Outputs) -> None:
        """Run GPCs until none is left. Any number of threads may call this at once."""
        _run_gpcs((self._machine, self._l2), self._tables, self._states, self._claimed, epoch, outputs)

    def pause(self, outputs: Outputs) -> bool:
        """After the runs: whether the outputs must grow before more runs can end the epoch."""
        self._claimed[0], self._latest_launch = 0, outputs.progress["launch"].copy()
        return bool(outputs.progress["lacks"].any())


@entry_point
def _run_gpcs(
    chip: tuple[np.ndarray, np.ndarray],
    tables: Tables,
    states: _States,
    claimed: np.ndarray,
    epoch: Epoch,
    outputs: Outputs,
) -> None:
    machines, l2 = chip
    for _ in range(len(outputs.progress)):
        n = take_number(claimed)
        if n >= len(outputs.progress):
            return
        progress = outputs.progress[n]
        caches = states.caches[n]
        gpc = Gpc(
            machines[0],
            caches,
            states.tags[n],
            states.regions[n],
            l2[0],
            states.steering,
            n * caches[L1].copies,
        )
        outbox = Outbox(
            outputs.accesses[n],
            outputs.words[n],
            outputs.senders[n],
            outputs.signatures[n],
            outputs.events[n],
            progress,
        )
        ledger = Ledger(outputs.keys[n], outputs.counts[n], outputs.recent[n])
        own = Own(
            n,
            gpc,
            states.running[n],
            outbox,
            outputs.targets[n],
            outputs.rounds[n],
            outputs.turns[n],
            outputs.openings[n],
            outputs.arrivals[n],
            states.departures[n],
            ledger,
            progress,
        )
        progress.lacks = _run_rounds(tables, epoch, own)


# Scheduling. Each of these returns what the GPC has run out of, or NOTHING.


@inlined
def _run_rounds(tables: Tables, epoch: Epoch, own: Own) -> int:
    progress = own.progress
    while progress.round < epoch.end_round:
        is_first = progress.launch == rounds.NO_LAUNCH
        launch = rounds.admit(epoch.blocks, own.number, own.running, progress)
        if launch != rounds.NO_LAUNCH:
            start_launch(own.gpc, tables.l1_forms[tables.launches[launch].l1_form], is_first)
        l1 = usual_l1(own.gpc)
        while progress.block < progress.running:
            lacks = _visit_block(tables, epoch, own, l1, epoch.blocks[unsigned(own.running[unsigned(progress.block)])])
            if lacks != NOTHING:
                return lacks
        first, end = own.rounds[progress.round - epoch.first_round].requests, progress.requests
        accesses, senders = own.outbox.accesses[first:end], own.outbox.senders[first:end]
        address_requests(own.gpc.l2, tables.slicing, accesses, senders, own.targets[first:end])
        note_round(own, progress.round - epoch.first_round)
        rounds.end_round(progress)
    return NOTHING


@inlined
def _visit_block(tables: Tables, epoch: Epoch, own: Own, l1: Geometry, block: Record) -> int:
    progress, sm = own.progress, tables.sms[unsigned(block.sm)]
    place, seats = place_of(tables, block), tables.seating[1]
    luck = (block.block << 32) ^ (progress.round - block.start)
    visit = Visit(block, sm, own.departures[unsigned(sm.in_gpc)], l1, place, place * seats, seats, luck)
    look_ahead(epoch, own.running, progress.block + 1, progress.running)
    prefetch_l1_sets(tables, epoch, own.gpc, visit)
    if block.in_step == progress.round and not progress.turns:
        if progress.openings == len(own.openings):
            return OPENINGS
        opening, progress.openings = own.openings[unsigned(progress.openings)], progress.openings + 1
        opening.place, opening.launch, opening.block = place, block.launch, block.block
        opening.is_start = block.start == progress.round
    departures.begin_visit(own.gpc.machine, visit.departures, block, progress.round)
    while progress.turns < block.warps:
        lacks = _take_turn(tables, epoch, own, visit, epoch.warps[unsigned(rounds.warp_in_turn(block, progress))])
        if lacks != NOTHING:
            return lacks
        if progress.timed < progress.turn_count:
            departures.end_turn(tables.prices, visit.departures, own.turns[unsigned(progress.timed)])
            progress.timed += 1
        if rounds.end_turn(block, progress):
            close_stores(progress)
    rounds.leave_block(block, epoch.warps, own.running, progress)
    progress.account = _NO_ACCOUNT
    progress.jumps += count_jumps(own.outbox.accesses[progress.visited : progress.requests])
    progress.visited = progress.requests
    return NOTHING


# Issue.


@inlined
def _take_turn(tables: Tables, epoch: Epoch, own: Own, visit: Visit, warp: Record) -> int:
    """Issue a warp's instructions up to the one that begins its next turn."""
    progress, outbox, block, ring = own.progress, own.outbox, visit.block, epoch.ring
    with_pc, wrap, ends_turn, cursor = tables.with_pc, len(ring) - 1, 0, warp.cursor
    while cursor < warp.end and not warp.at_barrier:
        header = ring[unsigned(cursor & wrap)]
        if header & ends_turn:
            break
        path, length = tables.paths[unsigned(tape.path_of(header))], tape.length_of(header)
        if path.kind == kinds.WAIT and epoch.signals[unsigned(warp.signal)].round > progress.round:
            break
        lacks = _what_is_lacking(own, header, path, 2 * length if is_steered(own.gpc.steering) else length)
        if lacks != NOTHING:
            return lacks
        pc, first_access = ring[unsigned((cursor + 1) & wrap)], cursor + tape.accesses_offset(header, with_pc)
        if progress.account == _NO_ACCOUNT or not is_one_key_a_block(tables.level):
            if progress.accounts == len(own.ledger.keys):
                return ACCOUNTS
            _open_account(tables.level, own.ledger, _source(block, warp, header, pc), progress)
        if header & tape.HAS_WORK:
            cells = header, ring[unsigned((first_access - 2) & wrap)], ring[unsigned((first_access - 1) & wrap)]
            note_work(tables, own, visit, warp, cells)
        turn, cursor, ends_turn = own.turns[unsigned(progress.turn_count - 1)], cursor + 1 + length, tape.NEW_TURN
        warp.cursor = cursor
        if path.direction != NO_DIRECTION:
            if header & tape.AFTER_PAUSE and path.direction == WRITE and turn.packets:
                close_stores(progress)
            slot = NOT_LOCAL
            if path.is_local:
                slot = warp_slot(own.gpc.machine, block, tables.launches[block.launch].warps, warp.warp)
            records.note_kind(turn, path)
            buffer, counts = tables.buffers[tape.buffer_of(header)], own.ledger.counts[unsigned(progress.account)]
            fetch = tables.fetches[unsigned(tape.prefetch_sectors_of(header))]
            instruction = Instruction(visit.sm, path, buffer, fetch, progress.account, counts, turn, pc)
            issue(own.gpc, own.gpc.steering, visit.l1, instruction, Accesses(ring, first_access, cursor, slot), outbox)
        elif path.kind == kinds.BARRIER:
            warp.at_barrier = True
        elif path.kind in (kinds.ARRIVE, kinds.WAIT):
            note_signal(own, turn, path.kind, epoch.signals[unsigned(warp.signal)].barrier)
            warp.signal += 1
    return NOTHING


@inlined
def _what_is_lacking(own: Own, header: int, path: Record, length: int) -> int:
    """For an instruction of so many cells, and prefetches."""
    progress = own.progress
    if header & tape.NEW_TURN and progress.turn_count == len(own.turns):
        return TURNS
    if path.direction == NO_DIRECTION:
        return ARRIVALS if progress.arrivals == len(own.arrivals) else NOTHING
    if progress.requests + MOST_REQUESTS * length > len(own.outbox.accesses):
        return REQUESTS
    return EVENTS if progress.events + length > len(own.outbox.events) else NOTHING


# Accounting.


@inlined
def _source(block: Record, warp: Record, header: int, pc: int) -> Source:
    return Source(
        block.launch, block.block, signed(warp.warp), pc, tape.buffer_of(header), tape.path_of(header), block.sm
    )


@inlined
def _open_account(level: int, ledger: Ledger, source: Source, progress: Record) -> None:
    progress.account = account_for(ledger, progress.accounts, key_for(level, source))
    progress.accounts = max(progress.accounts, progress.account + 1)
