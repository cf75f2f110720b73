"""An access in its first cache."""

import numpy as np

from tracekit.models import counters as c
from tracekit.models.caches import l1
from tracekit.models.caches.cache import ABSENT, find, touch
from tracekit.models.caches.geometry import Geometry, loaded
from tracekit.models.caches.requests import DEVICE
from tracekit.models.hashing import set_of
from tracekit.models.machine import Record
from tracekit.models.policies.contract import NORMAL, Lookup
from tracekit.models.policies.hooks import PREFETCH
from tracekit.models.policies.steering import Asker, Steering, has_hook
from tracekit.models.policies.users import line_to_prefetch, look_up_for
from tracekit.models.sectors import SECTORS, first_line
from tracekit.models.sm.hardware import L1, Gpc, region_of
from tracekit.models.sm.instruction import Instruction
from tracekit.support.jit import count_bits, inlined, routine, unsigned
from tracekit.trace.traits import WRITE


@inlined
def asker_of(gpc: Gpc, steering: Steering, instruction: Instruction, is_prefetch: bool) -> Asker:
    unit, is_write = gpc.first_unit + instruction.sm.in_gpc, instruction.path.direction == WRITE
    pc, sm = instruction.pc, instruction.sm.number
    return Asker(steering, unit, 0, pc, sm, is_write, is_prefetch, instruction.counts, c.L1_POLICY)


@inlined
def pass_l1_by(gpc: Gpc, instruction: Instruction, access: int) -> None:
    if instruction.path.evicts and gpc.regions[region_of(access)]:
        _drop(gpc.caches[L1], gpc.tags, instruction.sm.in_gpc, access)


@routine
def _drop(cache: Record, tags: np.ndarray, copy: int, access: int) -> None:
    if cache.sets:
        l1.drop(loaded(cache), tags, copy, access)


@inlined
def use_any(gpc: Gpc, asker: Asker | None, cache: Geometry, copy: int, path: Record, access: int) -> tuple[int, int]:
    """Returns the sectors that hit, and those that go on."""
    if path.direction == WRITE:
        return l1.write(asker, cache, gpc.tags, copy, access, path)
    hit, missing = l1.read(asker, cache, gpc.tags, copy, access, path.priority)
    if asker is not None and not path.is_private:
        _ask_for_prefetch(asker, cache, access, missing == 0)
    return hit, missing


@inlined
def use_usual(gpc: Gpc, asker: Asker | None, cache: Geometry, copy: int, place: tuple[int, int], access: int) -> int:
    """Returns the sectors that hit. `place` is the access's line and set; a write goes through."""
    (line, index), wanted = place, access & SECTORS
    if asker is None:
        return touch(cache, gpc.tags, copy, index, line, wanted)
    position, entry, _, _, _ = look_up_for(asker, cache, gpc.tags, copy, index, Lookup(line, NORMAL))
    if position != ABSENT:
        gpc.tags[unsigned(position)] = entry | wanted
    if not asker.is_write:
        _ask_for_prefetch(asker, cache, access, (wanted & ~entry) == 0)
    return wanted & entry


@inlined
def _ask_for_prefetch(asker: Asker, cache: Geometry, access: int, hit: bool) -> None:
    line, _ = first_line(access, cache.line_shift)
    unit, wanted = asker.steering.units[asker.unit], asker.steering.wanted[asker.unit]
    if has_hook(asker.steering, PREFETCH) and unit.wanted < len(wanted):
        wanted[unit.wanted] = line_to_prefetch(asker, cache, set_of(cache, line), line, hit)
        unit.wanted += wanted[unit.wanted] != 0


@inlined
def prefetch_into_l1(gpc: Gpc, steering: Steering, instruction: Instruction, access: int) -> tuple[bool, int]:
    """Take a line that the policy has asked for during a load. Returns whether it did, and the sectors to fetch.

    A prefetch must not fault or cross the host link, so those for other memory than the device's are dropped.
    """
    cache, buffer, copy = loaded(gpc.caches[L1]), instruction.buffer, instruction.sm.in_gpc
    line, sectors = first_line(access, cache.line_shift)
    position = find(cache, gpc.tags, copy, set_of(cache, line), line)
    if buffer.route != DEVICE or buffer.managed or (position != ABSENT and not sectors & ~gpc.tags[position]):
        return False, 0
    gpc.regions[region_of(access)] = True
    _, missing = l1.read(asker_of(gpc, steering, instruction, True), cache, gpc.tags, copy, access, NORMAL)
    instruction.counts[c.L1_POLICY.prefetches_issued] += 1
    instruction.counts[c.L1_POLICY.prefetch_traffic] += count_bits(missing)
    return True, missing
