"""How L2 finds a line in a set, and makes room for one. `l2.py` has the rules for what happens then.

A set is a short list (`cache.py`), which a user's policy may steer, or a long one (`long_sets.py`). What a run lacks
is None, and numba compiles nothing for it if that None is an argument of its own; hence the functions in pairs.
"""

from typing import NamedTuple

import numpy as np

from tracekit.models import counters as c
from tracekit.models.caches import long_sets
from tracekit.models.caches.cache import ABSENT, Found, find, look_up
from tracekit.models.caches.entries import DIRTY, TAG, dirty_in, entry_for, span_of
from tracekit.models.caches.geometry import Geometry
from tracekit.models.caches.long_sets import LongSets
from tracekit.models.caches.memory import Backing, transfer
from tracekit.models.caches.requests import Place, Request, place_at
from tracekit.models.caches.sets import start_of, to_front
from tracekit.models.caches.slicing import Slicing
from tracekit.models.machine import Record
from tracekit.models.policies.contract import NORMAL, Lookup
from tracekit.models.policies.replacement import ignores_hits_on_newest
from tracekit.models.policies.steering import Asker, Steering, empty_unit, is_steered
from tracekit.models.policies.users import forget_prefetch, look_up_for
from tracekit.models.sectors import widen
from tracekit.support.jit import count_bits, inlined, leading_zeros, routine, set_to_zero, unsigned
from tracekit.support.jit.vectors import WIDE, which_exceed, which_match
from tracekit.trace.traits import READ, WRITE


class L2(NamedTuple):
    machine: Record
    cache: Geometry  # a partition is a copy
    slicing: Slicing
    tags: np.ndarray
    written: np.ndarray  # beside each entry: the words written to its partial sectors
    has_partial: np.ndarray  # [slice]: whether it has ever had one
    backing: Backing
    steering: Steering | None
    long: LongSets | None


@inlined
def place_in(cache: Geometry, request: Request, partition: int) -> Place:
    """Where the request's line, or a copy of it, lies in a partition."""
    return place_at(cache, partition, request.home.set if partition == request.home.partition else request.copy_set)


@inlined
def slice_number(slicing: Slicing, request: Request, partition: int) -> int:
    """Among the slices of all partitions."""
    return partition * slicing.slices + request.slice


@inlined
def line_in(l2: L2, request: Request, place: Place, counts: np.ndarray) -> tuple[int, int, bool]:
    """The position and the entry of the request's line, and whether it had one. If not, it takes a way, unless a
    policy objects."""
    position, entry, evicted, is_hit = _look_up(l2, l2.long, l2.steering, request, place, counts)
    if evicted & DIRTY:
        write_back(l2, request.slice, evicted, counts)
    return position, entry, is_hit


@inlined
def _look_up(
    l2: L2, long: LongSets | None, steering: Steering | None, request: Request, place: Place, counts: np.ndarray
) -> tuple[int, int, int, bool]:
    cache, tags, line = l2.cache, l2.tags, request.line
    if long is not None:
        return long_sets.look_up(long, cache, (tags, l2.written), place.partition, place.set, line)
    start = start_of(cache, 0, place.number)
    entry = tags[unsigned(start)]
    if not is_steered(steering) and ignores_hits_on_newest(cache) and (entry & TAG) == entry_for(line):
        return start, entry, 0, True  # the commonest hit
    has_partial = l2.has_partial[unsigned(request.slice)] and _survey_list(cache, tags, start, True)[0] != 0
    if steering is not None and steering.hooks:
        found = _look_up_steered(l2, steering, request, place, counts)
    else:
        found = look_up(cache, tags, 0, place.number, Lookup(line, NORMAL))
    if has_partial:
        to_front(cache, l2.written, start, found.way, l2.written[unsigned(start + found.way)], False)
    return found.position, found.entry, found.evicted, found.is_hit


@inlined
def asker_in(l2: L2, steering: Steering, request: Request, partition: int, counts: np.ndarray) -> Asker:
    unit, first_set = slice_number(l2.slicing, request, partition), request.slice * l2.slicing.slice_sets
    is_write, is_prefetch = request.sender.direction != READ, request.sender.is_by_policy != 0
    return Asker(steering, unit, first_set, request.pc, request.sm, is_write, is_prefetch, counts, c.L2_POLICY)


@inlined
def _look_up_steered(l2: L2, steering: Steering, request: Request, place: Place, counts: np.ndarray) -> Found:
    cache, useful = l2.cache, counts[c.L2_POLICY.prefetches_useful]
    asker = asker_in(l2, steering, request, place.partition, counts)
    found = look_up_for(asker, cache, l2.tags, place.partition, place.set, Lookup(request.line, NORMAL))
    if counts[c.L2_POLICY.prefetches_useful] > useful:
        _forget_prefetch(steering, cache, l2.slicing, l2.tags, request)
    return found


@routine
def _forget_prefetch(steering: Steering, cache: Geometry, slicing: Slicing, tags: np.ndarray, request: Request) -> None:
    """A prefetch is useful once, however many partitions it has filled."""
    for partition in range(cache.copies):
        position = find(cache, tags, partition, place_in(cache, request, partition).set, request.line)
        if position != ABSENT:
            first = start_of(cache, partition, request.slice * slicing.slice_sets)
            forget_prefetch(steering, slice_number(slicing, request, partition), position - first)


@inlined
def is_bypassed(l2: L2, position: int) -> bool:
    return is_steered(l2.steering) and position == ABSENT


@inlined
def set_entry(l2: L2, position: int, entry: int) -> None:
    if not is_bypassed(l2, position):
        l2.tags[unsigned(position)] = entry


@inlined
def position_of(l2: L2, place: Place, line: int) -> int:
    """ABSENT if it is not there."""
    return _position_of(l2.cache, l2.tags, l2.long, place, line)


@inlined
def _position_of(cache: Geometry, tags: np.ndarray, long: LongSets | None, place: Place, line: int) -> int:
    if long is not None:
        return long_sets.find(long, cache, tags, place.partition, place.set, line)
    return find(cache, tags, 0, place.number, line)


@inlined
def survey(l2: L2, place: Place, partial: bool) -> tuple[int, int]:
    """How many lines of a set are dirty, or have partial sectors; and the position of the oldest of them."""
    return _survey(l2.cache, l2.tags, l2.long, place, partial)


@inlined
def _survey(cache: Geometry, tags: np.ndarray, long: LongSets | None, place: Place, partial: bool) -> tuple[int, int]:
    if long is not None:
        return long_sets.survey(long, cache, tags, place.partition, place.set, partial)
    return _survey_list(cache, tags, start_of(cache, 0, place.number), partial)


@inlined
def _survey_list(cache: Geometry, tags: np.ndarray, start: int, partial: bool) -> tuple[int, int]:
    count = last = first = 0
    while True:
        ways = which_exceed(tags, start + first) if partial else ~which_match(tags, start + first, DIRTY, 0)
        ways &= (1 << min(cache.stride, WIDE)) - 1
        count, last = count + count_bits(ways), first + 63 - leading_zeros(ways) if ways else last
        first += WIDE
        if first >= cache.stride or not tags[unsigned(start + first - 1)]:
            return count, start + last


@inlined
def write_back(l2: L2, l2_slice: int, entry: int, counts: np.ndarray) -> None:
    span, dirty = span_of(entry, l2.cache.line_shift), widen(dirty_in(entry), l2.cache.fill)
    if dirty & ~entry and l2.machine.l2_partial_write_reads:
        transfer(l2.backing, l2_slice, span | (dirty & ~entry), READ, counts)
    transfer(l2.backing, l2_slice, span | dirty, WRITE, counts)


@inlined
def empty_slices(l2: L2, first_slice: int, end_slice: int) -> None:
    """In every partition, for a cold start."""
    for partition in range(l2.cache.copies):
        _empty_sets(l2, l2.long, partition, first_slice * l2.slicing.slice_sets, end_slice * l2.slicing.slice_sets)
        for l2_slice in range(first_slice, end_slice):
            empty_unit(l2.steering, partition * l2.slicing.slices + l2_slice, True)


@inlined
def _empty_sets(l2: L2, long: LongSets | None, partition: int, first: int, end: int) -> None:
    if long is None:
        set_to_zero(l2.tags, start_of(l2.cache, partition, first), start_of(l2.cache, partition, end))
    else:
        for index in range(first, end):
            long_sets.empty_set(long, partition, index)
