"""An instruction's accesses in its first cache. What must go on is left in `Gpc.onward`."""

from typing import NamedTuple

import numpy as np

from tracekit.models import counters as c
from tracekit.models.caches import l1
from tracekit.models.caches.cache import ABSENT, find, touch
from tracekit.models.caches.geometry import Geometry, is_usual, loaded, usual
from tracekit.models.caches.requests import DEVICE
from tracekit.models.caches.sets import start_of
from tracekit.models.hashing import flips_of, is_direct, set_of
from tracekit.models.machine import Record
from tracekit.models.policies.contract import NORMAL, Lookup
from tracekit.models.policies.hooks import PREFETCH
from tracekit.models.policies.steering import Asker, Steering, has_hook, prefetch_beside
from tracekit.models.policies.users import line_to_prefetch, look_up_for
from tracekit.models.sectors import ALL_WORDS, SECTORS, first_line, line_within
from tracekit.models.sm.hardware import L1, Gpc, copy_for, region_of
from tracekit.models.sm.local import NOT_LOCAL, place_local
from tracekit.models.sm.paths import NO_CACHE
from tracekit.models.translation.tlb import EVERY_ACCESS
from tracekit.support.jit import count_bits, inlined, prefetch, prefetch_to_read, routine, signed, unsigned
from tracekit.support.jit.vectors import NARROW
from tracekit.trace.traits import READ, WRITE

_LOOK_AHEAD = 6  # cells; even, so that it leads from an access to an access


class Accesses(NamedTuple):
    """Those of one instruction: the cells from `cursor` to `end`. A store's are each followed by its written words."""

    ring: np.ndarray  # cell p is at p modulo its length, a power of two
    cursor: int
    end: int
    slot: int  # the warp's, for local memory; else NOT_LOCAL


class _Visit(NamedTuple):
    cache: Record
    copy: int
    looks: bool  # otherwise the instruction passes it by


class Instruction(NamedTuple):
    sm: Record
    path: Record
    buffer: Record
    prefetch_bytes: int
    account: int  # goes with its requests and events, so that the later stages charge them to it
    counts: np.ndarray  # that account's
    turn: Record
    pc: int  # these two only for a user's policy
    sm_number: int


@inlined
def first_level(gpc: Gpc, steering: Steering | None, instruction: Instruction, accesses: Accesses) -> tuple[int, int]:
    """Returns how many accesses go on, and the sectors that hit."""
    sm, path = instruction.sm, instruction.path
    skips_l1 = not path.is_private and instruction.buffer.skips_l1 != 0
    looks = path.first != NO_CACHE and gpc.caches[unsigned(path.first)].sets != 0 and not skips_l1
    cache = gpc.caches[unsigned(path.first if looks else L1)]
    is_plain = looks and path.is_plain and is_usual(cache, NARROW) and is_direct(cache)
    if steering is not None and steering.hooks and looks and path.first == L1:
        asker = _asker(gpc, steering, instruction, False)
        if is_plain:
            return _plain_path(gpc, asker, usual(cache, NARROW), sm.in_gpc, asker.is_write, accesses)
        return _any_path(gpc, asker, _Visit(cache, sm.in_gpc, True), path, accesses)
    if not looks and path.direction == READ and not path.is_local:
        return _past_l1(gpc, cache, sm.in_gpc, path, accesses), 0
    if not is_plain:
        return _any_path(gpc, None, _Visit(cache, copy_for(cache, sm), looks), path, accesses)
    if path.direction == WRITE:
        return _plain_path(gpc, None, usual(cache, NARROW), sm.in_gpc, True, accesses)
    return _plain_path(gpc, None, usual(cache, NARROW), sm.in_gpc, False, accesses)


@inlined
def _asker(gpc: Gpc, steering: Steering, instruction: Instruction, is_prefetch: bool) -> Asker:
    unit, is_write = gpc.first_unit + instruction.sm.in_gpc, instruction.path.direction == WRITE
    pc, sm = instruction.pc, instruction.sm_number
    return Asker(steering, unit, 0, pc, sm, is_write, is_prefetch, instruction.counts, c.L1_POLICY)


@inlined
def _ask_for_prefetch(asker: Asker, cache: Geometry, access: int, hit: bool) -> None:
    line, _ = first_line(access, cache.line_shift)
    unit, wanted = asker.steering.units[asker.unit], asker.steering.wanted[asker.unit]
    if has_hook(asker.steering, PREFETCH) and unit.wanted < len(wanted):
        wanted[unit.wanted] = line_to_prefetch(asker, cache, set_of(cache, line), line, hit)
        unit.wanted += wanted[unit.wanted] != 0


@inlined
def prefetch_into_l1(gpc: Gpc, steering: Steering, instruction: Instruction) -> int:
    """Take the lines that the policy has asked for during a load. Returns how many accesses go on.

    A prefetch must not fault or cross the host link, so those for other memory than the device's are dropped.
    """
    asker, buffer, copy = _asker(gpc, steering, instruction, True), instruction.buffer, instruction.sm.in_gpc
    cache, unit, count = loaded(gpc.caches[L1]), steering.units[asker.unit], 0
    for access in steering.wanted[asker.unit, : unit.wanted if buffer.route == DEVICE and not buffer.managed else 0]:
        line, sectors = first_line(access, cache.line_shift)
        position = find(cache, gpc.tags, copy, set_of(cache, line), line)
        if position == ABSENT or sectors & ~gpc.tags[position]:
            gpc.regions[region_of(access)] = True
            _, missing = l1.read(asker, cache, gpc.tags, copy, access, NORMAL)
            gpc.onward[count].access, gpc.onward[count].words = (access & ~SECTORS) | missing, ALL_WORDS
            instruction.counts[c.L1_POLICY.prefetches_issued] += 1
            instruction.counts[c.L1_POLICY.prefetch_traffic] += count_bits(missing)
            count += 1
    unit.wanted = 0
    return count


@inlined
def _past_l1(gpc: Gpc, l1_cache: Record, copy: int, path: Record, accesses: Accesses) -> int:
    """`_any_path` for a global load that looks in no cache. Every access goes on."""
    ring, cursor, end, _ = accesses
    may_drop = False
    for position in range(unsigned(end - cursor)):
        access, onward = ring[unsigned((cursor + signed(position)) & (len(ring) - 1))], gpc.onward[position]
        onward.access, onward.words = access, ALL_WORDS
        may_drop |= gpc.regions[region_of(access)]
    if may_drop and path.evicts and l1_cache.sets:
        _drop(l1_cache, gpc.tags, copy, gpc.onward[: end - cursor])
    return end - cursor


@routine
def _drop(cache: Record, tags: np.ndarray, copy: int, onward: np.ndarray) -> None:
    for passing in onward:
        l1.drop(loaded(cache), tags, copy, passing.access)


@routine
def _any_path(gpc: Gpc, asker: Asker | None, visit: _Visit, path: Record, accesses: Accesses) -> tuple[int, int]:
    (ring, cursor, end, slot), (record, copy, looks) = accesses, visit
    cache, tags, is_write, wrap, count, hits = loaded(record), gpc.tags, path.direction == WRITE, len(ring) - 1, 0, 0
    while cursor < end:
        access = ring[unsigned(cursor & wrap)]
        words = ring[unsigned((cursor + 1) & wrap)] if is_write else ALL_WORDS
        cursor += 1 + is_write
        if slot != NOT_LOCAL:
            access = place_local(gpc.machine, access, slot)
        hit, missing = 0, access & SECTORS
        if looks:
            gpc.regions[region_of(access)] = True
        if not looks:
            if path.evicts and cache.sets and gpc.regions[region_of(access)]:
                l1.drop(cache, tags, copy, access)
        elif is_write:
            hit, missing = l1.write(asker, cache, tags, copy, access, path)
            words = ALL_WORDS if path.write_policy == l1.WRITE_BACK else words
        else:
            hit, missing = l1.read(asker, cache, tags, copy, access, path.priority)
            if asker is not None and not path.is_private:
                _ask_for_prefetch(asker, cache, access, missing == 0)
        hits += count_bits(hit)
        onward = gpc.onward[unsigned(count)]
        onward.access, onward.words = (access & ~SECTORS) | missing, words
        count += missing != 0 or gpc.machine.mmu_translate == EVERY_ACCESS
    return count, hits


@inlined
def _touch_steered(asker: Asker, cache: Geometry, tags: np.ndarray, copy: int, index: int, access: int) -> int:
    position, entry, _, _, _ = look_up_for(
        asker, cache, tags, copy, index, Lookup(line_within(access, cache.line_shift), NORMAL)
    )
    if position != ABSENT:
        tags[unsigned(position)] = entry | (access & SECTORS)
    if not asker.is_write:
        _ask_for_prefetch(asker, cache, access, (access & SECTORS & ~entry) == 0)
    return access & SECTORS & entry


@inlined
def _plain_path(
    gpc: Gpc, asker: Asker | None, cache: Geometry, copy: int, is_write: bool, accesses: Accesses
) -> tuple[int, int]:
    """The same in half the time, for a path that `is_plain` and a cache that `is_usual` and `is_direct`."""
    ring, cursor, end, _ = accesses
    tags, wrap, count, hits, above, flips, hit = gpc.tags, len(ring) - 1, 0, 0, -1, 0, 1
    while cursor < end:
        access = ring[unsigned(cursor & wrap)]
        line, gpc.regions[region_of(access)] = line_within(access, cache.line_shift), True
        if (line >> cache.index_bits) != above:
            above = line >> cache.index_bits
            flips = flips_of(cache, above)
        prefetch_to_read(ring, (cursor + 4 * _LOOK_AHEAD) & wrap)
        if (is_write or not hit) and cursor + _LOOK_AHEAD < end:  # a long instruction's other sets may be cold too
            later = set_of(cache, line_within(ring[unsigned((cursor + _LOOK_AHEAD) & wrap)], cache.line_shift))
            prefetch(tags, start_of(cache, copy, later))
            if asker is not None:
                prefetch_beside(asker.steering, asker.unit, later * cache.stride)
        index = (line ^ flips) & (cache.sets - 1)
        if asker is None:
            hit = touch(cache, tags, start_of(cache, copy, index), copy, line, access & SECTORS)
        else:
            hit = _touch_steered(asker, cache, tags, copy, index, access)
        hits += count_bits(hit)
        onward = gpc.onward[unsigned(count)]
        onward.access = access if is_write else access & ~hit
        onward.words = ring[unsigned((cursor + 1) & wrap)] if is_write else ALL_WORDS
        count += 1 if is_write or access & ~hit & SECTORS else 0
        cursor += 1 + is_write
    return count, hits
