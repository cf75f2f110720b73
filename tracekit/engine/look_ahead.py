"""Hints to the host's cache, which change no count.

A GPC's warps, their tapes and its L1 tags are more than the host keeps near one core. Without these hints, waiting
for them is half of the GPC stage's time.
"""

import numpy as np

from tracekit.engine import tape
from tracekit.engine.chip_queue import Work
from tracekit.engine.gpc_state import Tables, Visit
from tracekit.engine.plan import Epoch
from tracekit.models.caches.geometry import Geometry
from tracekit.models.caches.l2_sets import L2
from tracekit.models.caches.long_sets import LongSets, prefetch_slot
from tracekit.models.caches.requests import unpacked
from tracekit.models.caches.sets import start_of
from tracekit.models.hashing import direct_set
from tracekit.models.machine import Record
from tracekit.models.policies.steering import Steering, prefetch_beside
from tracekit.models.sectors import line_within
from tracekit.models.sm.hardware import L1, Gpc
from tracekit.support.jit import inlined, prefetch, prefetch_to_read, signed, unsigned
from tracekit.support.jit.vectors import WIDE
from tracekit.trace.traits import READ

_INSTRUCTIONS = 3  # of each turn


@inlined
def look_ahead(epoch: Epoch, running: np.ndarray, first: int, end: int) -> None:
    """Ask for the next block's cells, and for the warps of the one after it."""
    blocks, warps, ring = epoch.blocks, epoch.warps, epoch.ring
    if first < end:
        block, wrap = blocks[unsigned(running[unsigned(first)])], len(ring) - 1
        for member in range(unsigned(block.first_warp), unsigned(block.first_warp + block.warps)):
            prefetch_to_read(ring, warps[member].cursor & wrap)
            prefetch_to_read(ring, (warps[member].cursor + 7) & wrap)
    if first + 1 < end:
        block = blocks[unsigned(running[unsigned(first + 1)])]
        for member in range(unsigned(block.first_warp), unsigned(block.first_warp + block.warps)):
            prefetch(warps, signed(member))
    if first + 2 < end:
        prefetch(blocks, running[unsigned(first + 2)])


@inlined
def prefetch_l1_sets(tables: Tables, epoch: Epoch, gpc: Gpc, visit: Visit) -> None:
    """Ask a usual L1 for the set of the first access of each warp's next instructions, and for its neighbours."""
    block, l1, copy = visit.block, visit.l1, visit.sm.in_gpc
    warps, ring, wrap = epoch.warps, epoch.ring, len(epoch.ring) - 1
    for member in range(unsigned(block.first_warp), unsigned(block.first_warp + (block.warps if l1.sets else 0))):
        cursor, end, ends_turn, left = warps[member].cursor, warps[member].end, 0, _INSTRUCTIONS
        while left and cursor < end and not (ring[unsigned(cursor & wrap)] & ends_turn):
            header = ring[unsigned(cursor & wrap)]
            length, offset = tape.length_of(header), tape.accesses_offset(header, tables.with_pc)
            if length >= offset and tables.paths[unsigned(tape.path_of(header))].first == L1:
                index = direct_set(l1, line_within(ring[unsigned((cursor + offset) & wrap)], l1.line_shift))
                prefetch(gpc.tags, start_of(l1, copy, index))
                prefetch(gpc.tags, start_of(l1, copy, index ^ 2))
                _prefetch_steering(gpc.steering, gpc.first_unit + copy, index * l1.stride)
            cursor, ends_turn, left = cursor + 1 + length, tape.NEW_TURN, left - 1


@inlined
def _prefetch_steering(steering: Steering | None, unit: int, position: int) -> None:
    if steering is not None and steering.hooks:
        prefetch_beside(steering, unit, position)


@inlined
def _prefetch_set(cache: Geometry, values: np.ndarray, number: int) -> None:
    start = start_of(cache, 0, number)
    prefetch(values, start)
    prefetch(values, start + WIDE // 2)


@inlined
def _prefetch_in(l2: L2, long: LongSets | None, steering: Steering | None, line: int, number: int) -> None:
    if long is not None:
        prefetch_slot(long, number // l2.cache.sets, number % l2.cache.sets, line)
        return
    _prefetch_set(l2.cache, l2.tags, number)
    if steering is not None and steering.hooks:
        prefetch(steering.notes, start_of(l2.cache, 0, number))  # laid out like the tags
        _prefetch_set(l2.cache, steering.states, number)


@inlined
def prefetch_l2_sets(l2: L2, work: Work, batch: Record, n: int) -> None:
    """Ask for all that a request of the batch may look at."""
    _prefetch_in(l2, l2.long, l2.steering, batch.lines[n], signed(batch.home_sets[n]))
    _prefetch_in(l2, l2.long, l2.steering, batch.lines[n], signed(batch.other_sets[n]))
    prefetch(work.busy_lines, batch.busy[n])
    if unpacked(0, batch.senders[n]).direction == READ:
        prefetch(work.pending, batch.pending[n])
    elif l2.has_partial[unsigned(batch.slices[n])]:
        _prefetch_set(l2.cache, l2.written, signed(batch.home_sets[n]))
