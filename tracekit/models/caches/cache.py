"""A sectored, set-associative array of tags. Every cache and TLB is one of these with its own rules around it.

A cache has several copies (one for each SM, say), which lie one after another. `index` picks a set of one copy.
"""

from typing import NamedTuple

import numpy as np

from tracekit.models.caches.entries import TAG, entry_for
from tracekit.models.caches.geometry import POOL_STATE, Geometry
from tracekit.models.caches.sets import start_of, to_back, to_front, way_with
from tracekit.models.policies import replacement
from tracekit.models.policies.contract import BACK, FRONT, Lookup
from tracekit.models.policies.pool import take_from_pool
from tracekit.support.jit import inlined, set_to_zero, trailing_zeros, unsigned
from tracekit.support.jit.vectors import push_narrow, which_match_narrow

ABSENT = -1


class Found(NamedTuple):
    position: int  # of the line's entry; ABSENT after a miss that takes no line
    entry: int  # use this, since reading it back would wait for the vector store to finish
    evicted: int  # 0 if nothing was
    way: int  # from which it moved to the front; 0 if nothing moved
    is_hit: bool


@inlined
def clear(cache: Geometry, tags: np.ndarray) -> None:
    set_to_zero(tags, cache.at, start_of(cache, cache.copies, 0) + (POOL_STATE * cache.copies if cache.pool else 0))


@inlined
def find(cache: Geometry, tags: np.ndarray, copy: int, index: int, line: int) -> int:
    """The position of a line's entry, or ABSENT."""
    start = start_of(cache, copy, index)
    way = way_with(cache, tags, start, entry_for(line))
    return start + way if way < cache.ways else ABSENT


@inlined
def look_up(cache: Geometry, tags: np.ndarray, copy: int, index: int, lookup: Lookup) -> Found:
    """Use a line, or give it a way with no valid sector."""
    start, entry, evicted = start_of(cache, copy, index), entry_for(lookup.line), 0
    position, way = start, way_with(cache, tags, start, entry)
    is_hit = way < cache.ways
    if is_hit:
        entry, move = replacement.on_hit(cache, tags[unsigned(start + way)], lookup)
        if move == FRONT:
            to_front(cache, tags, start, way, entry, True)
        else:
            position, way = start + way, 0
            tags[unsigned(position)] = entry
    elif replacement.bypass(lookup):
        return Found(ABSENT, 0, 0, 0, False)
    else:
        way = cache.ways - 1
        if tags[unsigned(start + way)]:
            way = replacement.victim(cache, tags, start, lookup)
            evicted = tags[unsigned(start + way)]
            replacement.on_evict(cache, evicted, lookup)
        elif cache.pool:
            take_from_pool(cache, tags, copy)
        entry, move = replacement.on_fill(cache, entry, lookup)
        to_front(cache, tags, start, way, entry, True)
    if move == BACK:
        position = to_back(tags, position, start + cache.ways)
    return Found(position, entry, evicted, way, is_hit)


@inlined
def touch(cache: Geometry, tags: np.ndarray, copy: int, index: int, line: int, sectors: int) -> int:
    """`look_up` for LRU and a normal priority, which also makes some sectors valid. Returns those that already were."""
    start = start_of(cache, copy, index)
    tag, entry = entry_for(line), tags[unsigned(start)]
    if (entry & TAG) == tag:  # the commonest hit
        tags[unsigned(start)] = entry | sectors
        return entry & sectors
    way = way_with(cache, tags, start, tag)
    if way < cache.ways:
        entry = tags[unsigned(start + way)]
        to_front(cache, tags, start, way, entry | sectors, True)
        return entry & sectors
    if cache.pool and not tags[unsigned(start + cache.ways - 1)]:
        take_from_pool(cache, tags, copy)
    to_front(cache, tags, start, cache.ways - 1, tag | sectors, True)
    return 0


@inlined
def holds(cache: Geometry, tags: np.ndarray, copy: int, index: int, key: int) -> bool:
    """For LRU arrays without sectors: whether the key was there. Afterwards it is."""
    start, entry = start_of(cache, copy, index), entry_for(key)
    way = way_with(cache, tags, start, entry)
    if way:
        to_front(cache, tags, start, min(way, cache.ways - 1), entry, True)
    return way < cache.ways


@inlined
def holds_among_newest(tags: np.ndarray, start: int, key: int) -> bool:
    """A quick first try at `holds`, in a few ways of the set at `start`. If it fails, nothing has changed."""
    entry = entry_for(key)
    if tags[unsigned(start)] == entry:
        return True
    matches = which_match_narrow(tags, start, -1, entry)
    if matches:
        push_narrow(tags, start, trailing_zeros(matches), entry)
    return matches != 0
