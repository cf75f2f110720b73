"""How a cache that a user's policy steers makes room for a line."""

from typing import NamedTuple

import numpy as np

from tracekit.models.caches.geometry import Geometry
from tracekit.models.caches.sets import first_match, start_of, way_with
from tracekit.models.policies import hooks, replacement
from tracekit.models.policies.contract import Lookup
from tracekit.models.policies.hooks import Access
from tracekit.models.policies.pool import has_free_data, set_to_free, set_to_free_soon
from tracekit.models.policies.steering import (
    GOES_FIRST,
    WAY,
    WAY_SHIFT,
    Asker,
    access_for,
    ask,
    describe,
    has_hook,
    prefetch_beside,
    show,
    tell,
    way_in,
)
from tracekit.support.jit import inlined, signed, unsigned


class _Set(NamedTuple):
    """Positions, since each slice of an array costs some twenty instructions."""

    start: int  # among the tags
    beside: int  # among its unit's notes and states
    lines: int  # that it holds


@inlined
def _note_at(asker: Asker, within: _Set, position: int) -> int:
    return signed(asker.steering.notes[unsigned(asker.unit), unsigned(within.beside + signed(position))])


@inlined
def _victim_of_full_set(asker: Asker, cache: Geometry, tags: np.ndarray, within: _Set, access: Access) -> int:
    steering, unit = asker.steering, unsigned(asker.unit)
    start, beside = unsigned(within.start), unsigned(within.beside)
    lines, states, changes = steering.lines[unit], steering.states[unit], 0
    for place in range(unsigned(cache.ways)):
        lines[place].state, lines[place].way = states[beside + place], place
        describe(lines[unsigned(way_in(_note_at(asker, within, place)))], cache, tags[start + place])
    answer = ask(asker, hooks.VICTIM, access, cache.ways, False)
    for place in range(unsigned(cache.ways)):
        changes |= lines[place].state ^ states[beside + place]
    for place in range(unsigned(cache.ways if changes else 0)):  # few policies change any, and to copy is slow
        states[beside + place] = lines[place].state
    return first_match(cache, steering.notes[unit], within.beside, WAY, (answer + 1) << WAY_SHIFT)


@inlined
def _place_among(asker: Asker, within: _Set, note: int) -> int:
    """Lines are shown in the order of their ways."""
    place = position = 0
    while position < within.lines:
        place, position = place + ((_note_at(asker, within, position) & WAY) < (note & WAY)), position + 1
    return unsigned(place)


@inlined
def _victim_among_gaps(asker: Asker, cache: Geometry, tags: np.ndarray, within: _Set, access: Access) -> int:
    """Only a pooled cache evicts from a set that is not full."""
    lines, states = asker.steering.lines[unsigned(asker.unit)], asker.steering.states[unsigned(asker.unit)]
    for position in range(within.lines):
        note, entry = _note_at(asker, within, position), tags[unsigned(within.start + position)]
        state = states[unsigned(within.beside + way_in(note))]
        show(lines[_place_among(asker, within, note)], cache, entry, way_in(note), state)
    answer, chosen = ask(asker, hooks.VICTIM, access, within.lines, False), 0
    for place in range(unsigned(within.lines)):
        states[unsigned(within.beside + lines[place].way)] = lines[place].state
    while way_in(_note_at(asker, within, chosen)) != lines[unsigned(answer)].way:
        chosen += 1
    return chosen


@inlined
def _evict(asker: Asker, cache: Geometry, tags: np.ndarray, within: _Set, access: Access, fallback: int) -> int:
    """Which of a set's lines goes. One that an instruction asked to be evicted first goes unasked."""
    if not has_hook(asker.steering, hooks.VICTIM) or _note_at(asker, within, within.lines - 1) & GOES_FIRST:
        chosen = fallback
    elif within.lines == cache.ways:
        chosen = _victim_of_full_set(asker, cache, tags, within, access)
    else:
        chosen = _victim_among_gaps(asker, cache, tags, within, access)
    if has_hook(asker.steering, hooks.ON_EVICT):
        entry = tags[unsigned(within.start + chosen)]
        tell(asker, cache, hooks.ON_EVICT, access, entry, _note_at(asker, within, chosen))
    return chosen


@inlined
def move_back(values: np.ndarray, position: int, last: int) -> None:
    while position < last:
        here, behind = unsigned(position), unsigned(position + 1)
        values[here], values[behind], position = values[behind], values[here], position + 1


@inlined
def make_room(asker: Asker, cache: Geometry, tags: np.ndarray, copy: int, index: int, lookup: Lookup) -> int:
    """The way that a new line takes. The entry that it evicts from its own set is still there."""
    start, lines = start_of(cache, copy, index), cache.ways
    is_full, emptied = tags[unsigned(start + lines - 1)] != 0, index
    if is_full:
        fallback = replacement.victim(cache, tags, start, lookup)
    elif cache.pool and not has_free_data(cache, tags, copy):
        emptied, lines = set_to_free(cache, tags, copy)
        prefetch_beside(asker.steering, asker.unit, set_to_free_soon(cache, tags, copy) * cache.stride)
        fallback = lines - 1
    else:
        return way_with(cache, tags, start, 0)
    access = access_for(asker, cache, emptied, lookup.line)
    within = _Set(start_of(cache, copy, emptied), access.set * cache.stride, lines)
    way = _evict(asker, cache, tags, within, access, fallback)
    if is_full:
        return way
    move_back(asker.steering.notes[unsigned(asker.unit)], within.beside + way, within.beside + lines - 1)
    move_back(tags, within.start + way, within.start + lines - 1)
    tags[unsigned(within.start + lines - 1)] = 0
    return way_with(cache, tags, start, 0)
