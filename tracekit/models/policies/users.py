"""A look-up in a cache that a user's policy steers."""

import numpy as np

from tracekit.models.caches.cache import ABSENT, Found, look_up
from tracekit.models.caches.entries import entry_for
from tracekit.models.caches.geometry import Geometry
from tracekit.models.caches.sets import start_of, to_back, to_front, way_with
from tracekit.models.policies import hooks, replacement
from tracekit.models.policies.contract import BACK, FRONT, Lookup
from tracekit.models.policies.steering import (
    GOES_FIRST,
    PREFETCHED,
    WAY,
    WAY_SHIFT,
    Asker,
    Steering,
    access_for,
    ask,
    has_hook,
    tell,
)
from tracekit.models.policies.victims import make_room, move_back
from tracekit.support.jit import inlined, signed, unsigned
from tracekit.trace.schema import MAX_ADDRESS


@inlined
def _steered_look_up(asker: Asker, cache: Geometry, tags: np.ndarray, copy: int, index: int, lookup: Lookup) -> Found:
    steering, unit = asker.steering, unsigned(asker.unit)
    steering.units[unit].clock += 1
    access, start, entry = (
        access_for(asker, cache, index, lookup.line),
        start_of(cache, copy, index),
        entry_for(lookup.line),
    )
    notes, beside = steering.notes[unit], access.set * cache.stride
    way, evicted = way_with(cache, tags, start, entry), 0
    is_hit = way < cache.ways
    if is_hit:
        entry, move = replacement.on_hit(cache, tags[unsigned(start + way)], lookup)
        note = signed(notes[unsigned(beside + way)]) & ~GOES_FIRST
        if note & PREFETCHED and not (asker.is_prefetch or asker.is_write):
            asker.counts[asker.counters.prefetches_useful] += 1
            note &= ~PREFETCHED
    elif replacement.bypass(lookup):
        return Found(ABSENT, 0, 0, 0, False)
    elif has_hook(steering, hooks.BYPASS) and not asker.is_prefetch and ask(asker, hooks.BYPASS, access, 0, False):
        asker.counts[asker.counters.bypasses] += 1
        return Found(ABSENT, 0, 0, 0, False)
    else:
        way = make_room(asker, cache, tags, copy, index, lookup)
        evicted = tags[unsigned(start + way)]
        note = (signed(notes[unsigned(beside + way)]) & WAY) or (way + 1) << WAY_SHIFT
        entry, move = replacement.on_fill(cache, entry, lookup)
    tell(asker, cache, hooks.ON_HIT if is_hit else hooks.ON_FILL, access, entry, note)
    note |= (PREFETCHED if asker.is_prefetch else 0) | (GOES_FIRST if move == BACK else 0)
    place = way
    if not is_hit or (move == FRONT and way):
        to_front(cache, tags, start, way, entry, True)
        to_front(cache, notes, beside, way, note, False)
        place = 0
    else:
        tags[unsigned(start + way)], notes[unsigned(beside + way)], way = entry, note, 0
    if move == BACK:
        first, place = place, to_back(tags, start + place, start + cache.ways) - start
        move_back(notes, beside + first, beside + place)
    return Found(start + place, entry, evicted, way, is_hit)


@inlined
def look_up_for(asker: Asker | None, cache: Geometry, tags: np.ndarray, copy: int, index: int, lookup: Lookup) -> Found:
    """`look_up`, by way of the asker's policy if there is one."""
    if asker is not None:
        return _steered_look_up(asker, cache, tags, copy, index, lookup)
    return look_up(cache, tags, copy, index, lookup)


@inlined
def forget_prefetch(steering: Steering, unit: int, position: int) -> None:
    """Another copy of the line at this position in the unit has been counted as useful."""
    steering.notes[unit, position] &= ~PREFETCHED


@inlined
def line_to_prefetch(asker: Asker, cache: Geometry, index: int, line: int, hit: bool) -> int:
    """An access to every sector of the line that the policy wants next; 0 for none, or for no possible address.

    The policy must have the hook.
    """
    address = ask(asker, hooks.PREFETCH, access_for(asker, cache, index, line), 0, hit)
    if not 0 <= address < MAX_ADDRESS:
        return 0
    sectors = 1 << cache.line_shift
    return (address & -256) | (((1 << sectors) - 1) << ((address >> 5) & 7 & -sectors))
