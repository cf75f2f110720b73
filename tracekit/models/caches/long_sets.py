"""LRU sets of very many ways, in which a lookup takes constant time.

A set is a log, oldest first, with room for twice its ways. A line that is used moves to the log's end and leaves a
gap, and a full log is compacted. A hash table gives each line's place. Its slots are never freed but by a compaction,
so what it gives is checked against the log.
"""

from typing import NamedTuple

import numpy as np

from tracekit.models.caches.cache import ABSENT
from tracekit.models.caches.entries import DIRTY, TAG, dirty_in, entry_for, line_of
from tracekit.models.caches.geometry import LRU, Geometry
from tracekit.models.caches.sets import start_of
from tracekit.models.hashing import below, scramble
from tracekit.models.machine import Record, integers
from tracekit.support.jit import inlined, prefetch, routine, set_to_zero, unsigned

_MOST_LISTED_WAYS = 256
_PROBE_STEP = 9  # neighbouring lines have neighbouring slots, so a taken slot's neighbours are taken too
# Places count from the set's start.
_SET = integers(
    "head",  # the first free place
    "tail",  # no line lies before it
    "held",
    "free_slots",  # that may be taken before the next compaction
    "dirty",  # lines
    "partial",
    "dirty_from",  # no such line lies before this place
    "partial_from",
    # The caller may change the entry that it was last given, so that is counted anew when the set is next used.
    "given",
    "as_counted",
    *(f"padding_{n}" for n in range(6)),
)


class LongSets(NamedTuple):
    sets: np.ndarray  # [copy, set]
    slots: np.ndarray  # [copy, set, slot]: a tag, and below it a place


def is_long(cache: Geometry) -> bool:
    return cache.ways > _MOST_LISTED_WAYS and cache.replacement == LRU


def with_room_for_gaps(cache: Geometry) -> Geometry:
    return cache._replace(stride=2 * cache.stride)


def new_long_sets(cache: Geometry) -> LongSets:
    shape = (cache.copies, cache.sets)
    return LongSets(np.zeros(shape, _SET), np.empty((*shape, 2 << (cache.stride - 1).bit_length()), np.int64))


@inlined
def empty_set(long: LongSets, copy: int, index: int) -> None:
    state = long.sets[copy, index]
    state.head = state.tail = state.held = state.dirty = state.partial = state.dirty_from = state.partial_from = 0


@inlined
def _is_partial(entry: int) -> bool:
    return dirty_in(entry) & ~entry != 0


@inlined
def _count(state: Record, entry: int, change: int) -> None:
    state.dirty += change * ((entry & DIRTY) != 0)
    state.partial += change * _is_partial(entry)


@inlined
def _first_slot(slots: np.ndarray, line: int) -> int:
    return (below(scramble(line >> 3), len(slots)) + (line & 7)) & (len(slots) - 1)


@inlined
def _slot_for(slots: np.ndarray, line: int) -> int:
    slot = _first_slot(slots, line)
    while slots[unsigned(slot)] and (slots[unsigned(slot)] & TAG) != entry_for(line):
        slot = (slot + _PROBE_STEP) & (len(slots) - 1)
    return slot


@inlined
def prefetch_slot(long: LongSets, copy: int, index: int, line: int) -> None:
    slots = long.slots[unsigned(copy), unsigned(index)]
    prefetch(slots, _first_slot(slots, line))


@routine
def _compact(state: Record, slots: np.ndarray, log: np.ndarray, beside: np.ndarray) -> None:
    set_to_zero(slots, 0, len(slots))
    kept = 0
    for place in range(state.tail, state.head):
        entry = log[place]
        if entry:
            if _is_partial(entry):
                beside[kept] = beside[place]
            log[kept], slots[_slot_for(slots, line_of(entry))] = entry, (entry & TAG) | kept
            kept += 1
    state.head, state.free_slots = kept, len(log) - kept
    state.tail = state.dirty_from = state.partial_from = 0


@inlined
def _recount(state: Record, log: np.ndarray) -> None:
    if state.given < state.head:
        entry = log[unsigned(state.given)]
        _count(state, state.as_counted, -1)
        _count(state, entry, 1)
        state.dirty_from = min(state.dirty_from, state.given) if entry & DIRTY else state.dirty_from
        state.partial_from = min(state.partial_from, state.given) if _is_partial(entry) else state.partial_from
    state.given = len(log)


@inlined
def _give(state: Record, log: np.ndarray, place: int) -> int:
    state.given, state.as_counted = place, log[unsigned(place)]
    return place


@inlined
def _place_of(state: Record, log: np.ndarray, slot: int, line: int) -> int:
    place = slot & ~TAG
    return place if slot and place < state.head and (log[unsigned(place)] & TAG) == entry_for(line) else ABSENT


@routine
def find(long: LongSets, cache: Geometry, tags: np.ndarray, copy: int, index: int, line: int) -> int:
    """The position of a line's entry, or ABSENT."""
    start = start_of(cache, copy, index)
    state, slots, log = long.sets[copy, index], long.slots[copy, index], tags[start : start + cache.stride]
    _recount(state, log)
    place = _place_of(state, log, slots[_slot_for(slots, line)], line) if state.held else ABSENT
    return ABSENT if place == ABSENT else start + _give(state, log, place)


@routine
def look_up(
    long: LongSets, cache: Geometry, arrays: tuple[np.ndarray, np.ndarray], copy: int, index: int, line: int
) -> tuple[int, int, int, bool]:
    """The position of a line's entry, that entry, the one that it evicted, and whether it hit.

    `arrays` are the tags, and the values that move with the entries that have partial sectors.
    """
    start = start_of(cache, copy, index)
    state, slots = long.sets[copy, index], long.slots[copy, index]
    log, beside = arrays[0][start : start + cache.stride], arrays[1][start : start + cache.stride]
    _recount(state, log)
    if state.head == len(log) or not state.free_slots:
        _compact(state, slots, log, beside)
    slot, head = _slot_for(slots, line), state.head
    place, entry, evicted = _place_of(state, log, slots[slot], line), entry_for(line), 0
    if place != ABSENT:
        entry, log[place] = log[place], 0
        if _is_partial(entry):
            beside[head] = beside[place]
    elif state.held == cache.ways:
        while not log[state.tail]:
            state.tail += 1
        evicted, log[state.tail] = log[state.tail], 0
        _count(state, evicted, -1)
    else:
        state.held += 1
    state.free_slots -= slots[slot] == 0
    log[head], slots[slot], state.head = entry, entry_for(line) | head, head + 1
    return start + _give(state, log, head), entry, evicted, place != ABSENT


@routine
def survey(long: LongSets, cache: Geometry, tags: np.ndarray, copy: int, index: int, partial: bool) -> tuple[int, int]:
    """How many lines of a set are dirty, or have partial sectors; and the position of the oldest of them."""
    start = start_of(cache, copy, index)
    state, log = long.sets[copy, index], tags[start : start + cache.stride]
    _recount(state, log)
    if not (state.partial if partial else state.dirty):
        return 0, ABSENT
    if partial:
        while not _is_partial(log[state.partial_from]):
            state.partial_from += 1
        return state.partial, start + _give(state, log, state.partial_from)
    while not log[state.dirty_from] & DIRTY:
        state.dirty_from += 1
    return state.dirty, start + _give(state, log, state.dirty_from)
