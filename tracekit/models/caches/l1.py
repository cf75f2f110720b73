"""The caches of an SM or a group of SMs: L1, and the read-only texture, constant and GL1 caches."""

import numpy as np

from tracekit.models.caches.cache import ABSENT, find
from tracekit.models.caches.entries import DIRTY_SHIFT, VALID_AND_DIRTY, dirty_in
from tracekit.models.caches.geometry import Geometry
from tracekit.models.hashing import set_of
from tracekit.models.machine import Record, choice
from tracekit.models.policies.contract import NO_ALLOCATE, Lookup
from tracekit.models.policies.steering import Asker
from tracekit.models.policies.users import look_up_for
from tracekit.models.sectors import SECTORS, first_line, lacking
from tracekit.support.jit import inlined, unsigned

WRITE_THROUGH, WRITE_AROUND, WRITE_EVICT, WRITE_BACK = (
    choice("l1.write_policy", option) for option in ("write_through", "write_around", "write_evict", "write_back")
)


@inlined
def read(
    asker: Asker | None, cache: Geometry, tags: np.ndarray, copy: int, access: int, priority: int
) -> tuple[int, int]:
    """Returns the sectors that hit, and those to fetch. A sector on its way counts as there."""
    hits = fetched = 0
    while access & SECTORS:
        line, sectors = first_line(access, cache.line_shift)
        position, entry, _, _, _ = look_up_for(asker, cache, tags, copy, set_of(cache, line), Lookup(line, priority))
        hits |= access & entry & SECTORS
        missing = lacking(access & sectors, entry, cache.fill)
        if missing and position != ABSENT:
            tags[unsigned(position)] = entry | missing
        fetched |= missing
        access &= ~sectors
    return hits, fetched


@inlined
def drop(cache: Geometry, tags: np.ndarray, copy: int, access: int) -> None:
    while access & SECTORS:
        line, sectors = first_line(access, cache.line_shift)
        position = find(cache, tags, copy, set_of(cache, line), line)
        if position != ABSENT:
            tags[position] &= ~VALID_AND_DIRTY
        access &= ~sectors


@inlined
def write(
    asker: Asker | None, cache: Geometry, tags: np.ndarray, copy: int, access: int, path: Record
) -> tuple[int, int]:
    """Returns the sectors that hit, and those that go on to the next level.

    A written-back sector goes on once, however often it is stored to. It is sent when it turns dirty rather than
    when it leaves, which gives the same count, charged to the store that caused it.
    """
    hits, onward, policy = 0, access & SECTORS, path.write_policy
    priority = NO_ALLOCATE if policy in (WRITE_AROUND, WRITE_EVICT) else path.priority
    while access & SECTORS:
        line, sectors = first_line(access, cache.line_shift)
        position, entry, _, _, _ = look_up_for(asker, cache, tags, copy, set_of(cache, line), Lookup(line, priority))
        if position != ABSENT:
            hits |= access & entry & SECTORS
            if policy == WRITE_BACK:
                onward &= ~(dirty_in(entry) & sectors)
                entry |= (access & sectors) << DIRTY_SHIFT
            tags[unsigned(position)] = entry & ~VALID_AND_DIRTY if policy == WRITE_EVICT else entry | (access & sectors)
        access &= ~sectors
    return hits, onward
