"""L2: write-back and sectored, and on some chips in partitions that each serve some of the GPCs.

Reads and writes pass through the partition near their SM and leave a clean copy there; atomics go straight to the
line's home. A sector is *partial* while it is dirty but not valid: only some of its words have been written.
"""

from typing import NamedTuple

import numpy as np

from tracekit.models import counters as c
from tracekit.models.caches.cache import ABSENT
from tracekit.models.caches.entries import DIRTY, DIRTY_SHIFT, dirty_in
from tracekit.models.caches.l2_sets import (
    L2,
    is_bypassed,
    line_in,
    position_of,
    set_entry,
    survey,
    write_back,
)
from tracekit.models.caches.memory import Backing, cross_link, transfer
from tracekit.models.caches.requests import (
    DEVICE_UNCACHED,
    HOST,
    PREFETCH,
    Place,
    Request,
    is_cached,
    is_on_host,
    place_at,
)
from tracekit.models.machine import Record, choice
from tracekit.models.sectors import SECTORS, lacking, whole_sectors, words_in
from tracekit.support.jit import count_bits, inlined, routine, unsigned
from tracekit.support.jit.vectors import put
from tracekit.trace.traits import ATOMIC, READ, WRITE

HOME = choice("l2.partition_rule", "home")
WRITE_THROUGH = choice("l2.write_policy", "write_through")


class Counts(NamedTuple):
    """Where to count what happens in the request's first slice, and in its line's home. They may be one array."""

    first: np.ndarray
    home: np.ndarray


class Outcome(NamedTuple):
    counted: int  # sectors, among L2's reads, writes or atomics
    hits: int  # of a read
    crossed: int  # between partitions
    goes_on: bool  # beyond the near partition


@inlined
def first_place(request: Request) -> Place:
    return request.home if request.sender.direction == ATOMIC else request.near


@inlined
def serve(l2: L2, request: Request, counts: Counts) -> Outcome:
    """A prefetch is not among L2's reads, though what it fetches is among DRAM's."""
    direction, sectors = request.sender.direction, count_bits(request.access & SECTORS)
    counted = 0 if request.sender.route == DEVICE_UNCACHED or request.sender.role == PREFETCH else sectors
    counts.first[
        unsigned(c.L2_READS if direction == READ else c.L2_WRITES if direction == WRITE else c.L2_ATOMICS)
    ] += counted
    hits, crossed, goes_on = 0, 0, True
    if not is_cached(request.sender.route):
        _pass_through(l2.machine, l2.backing, request, counts.home)
    elif direction == READ:
        hits, crossed, goes_on = _read(l2, request, counts)
        hits = count_bits(hits) if counted else 0
        counts.first[c.L2_READ_HITS] += hits
    else:
        crossed = sectors if request.is_far else 0
        _change(l2, request, counts)
    counts.home[c.L2_FABRIC] += crossed
    return Outcome(counted, hits, crossed, goes_on)


@inlined
def _read(l2: L2, request: Request, counts: Counts) -> tuple[int, int, bool]:
    """Returns the sectors that hit, how many cross between partitions, and whether it goes beyond the near one.

    Only the near partition decides what is a hit. Both it and the home partition keep what was fetched.
    """
    wanted, is_far, hits = request.access & SECTORS, request.is_far, 0
    if is_far:
        position, entry, _ = line_in(l2, request, request.near, counts.first)
        hits = wanted & entry
        if hits == wanted:
            return hits, 0, False
        wanted = lacking(wanted, entry, request.sender.fetch)
        set_entry(l2, position, entry | wanted)
    position, entry, _ = line_in(l2, request, request.home, counts.home)
    missing = lacking(wanted, entry, request.sender.fetch)
    if missing:
        set_entry(l2, position, entry | missing)
        _to_memory(l2.machine, l2.backing, request, missing, READ, counts.home)
    return (hits, count_bits(wanted), True) if is_far else (wanted & entry, 0, missing != 0)


@inlined
def _change(l2: L2, request: Request, counts: Counts) -> None:
    """Bring a write or an atomic to its home. A write reads nothing; an atomic must first fetch its sectors.

    It is the near partition that widens a miss, so an atomic from afar fetches only what it needs.
    """
    wanted, is_far, is_write = request.access & SECTORS, request.is_far, request.sender.direction == WRITE
    was_near = False
    if is_far and is_write:
        position, entry, was_near = line_in(l2, request, request.near, counts.first)
        set_entry(l2, position, entry | (wanted & whole_sectors(request.words)))
    else:
        _invalidate_copies(l2, request)
    position, entry, was_home = line_in(l2, request, request.home, counts.home)
    if is_write:
        counts.first[c.L2_WRITE_HITS] += count_bits(wanted) if (was_near if is_far else was_home) else 0
    missing = 0 if is_write else lacking(wanted, entry, l2.cache.fill if is_far else request.sender.fetch)
    if missing:
        _to_memory(l2.machine, l2.backing, request, missing, READ, counts.home)
    _store(l2, request, position, entry | missing, counts.home)


@inlined
def _store(l2: L2, request: Request, position: int, entry: int, counts: np.ndarray) -> None:
    """Put the data of a write or an atomic in its line at home. Host memory is always written through."""
    wanted = request.access & SECTORS
    if request.sender.route == HOST or l2.machine.l2_write_policy == WRITE_THROUGH or is_bypassed(l2, position):
        set_entry(l2, position, entry | (wanted & whole_sectors(request.words)))
        _to_memory(l2.machine, l2.backing, request, wanted, WRITE, counts)
        return
    was_dirty = dirty_in(entry)
    entry |= _note_words(l2, unsigned(position), entry, request) | (wanted << DIRTY_SHIFT)
    put(l2.tags, position, entry)
    if not was_dirty or wanted & ~(was_dirty | entry):  # the line has turned dirty, or has a new partial sector
        _limit_dirty(l2, request, counts)


@inlined
def _note_words(l2: L2, position: int, entry: int, request: Request) -> int:
    """Returns the written sectors that turn valid, which they do once all their words are written."""
    wanted, whole = request.access & SECTORS, whole_sectors(request.words)
    if wanted & ~(whole | entry):
        earlier = l2.written[position] if dirty_in(entry) & ~entry else 0
        l2.written[position] = (request.words & words_in(wanted)) | earlier
        whole = whole_sectors(l2.written[position])
        if not l2.has_partial[request.slice]:
            l2.has_partial[request.slice] = True
    return wanted & whole


@inlined
def _is_allowed(lines: int, percent: int, ways: int) -> bool:
    """Any share but 0 allows one line."""
    return 100 * lines <= percent * ways or (lines == 1 and percent > 0)


@inlined
def _limit_dirty(l2: L2, request: Request, counts: np.ndarray) -> None:
    """If the set has too many partly written or dirty lines, write the oldest of them back. It stays, clean."""
    machine, ways = l2.machine, l2.cache.ways
    count, position = survey(l2, request.home, True) if l2.has_partial[unsigned(request.slice)] else (0, 0)
    if _is_allowed(count, machine.l2_partial_percent, ways):
        count, position = survey(l2, request.home, False)
        if _is_allowed(count, machine.l2_dirty_percent, ways):
            return
    entry = l2.tags[unsigned(position)]
    write_back(l2, request.slice, entry, counts)
    filled = dirty_in(entry) if machine.l2_partial_write_reads else 0
    l2.tags[unsigned(position)] = (entry & ~DIRTY) | filled


@inlined
def _to_memory(
    machine: Record, backing: Backing, request: Request, sectors: int, direction: int, counts: np.ndarray
) -> None:
    if is_on_host(request.sender.route):
        cross_link(machine, sectors, direction, counts)
    else:
        transfer(backing, request.slice, (request.access & ~SECTORS) | sectors, direction, counts)


@routine
def _pass_through(machine: Record, backing: Backing, request: Request, counts: np.ndarray) -> None:
    """An atomic that no cache serves is a read and a write."""
    for direction in (READ, WRITE):
        if request.sender.direction in (direction, ATOMIC):
            _to_memory(machine, backing, request, request.access & SECTORS, direction, counts)


@inlined
def _forget(l2: L2, place: Place, line: int, bits: int) -> None:
    position = position_of(l2, place, line)
    if position != ABSENT:
        l2.tags[unsigned(position)] &= ~bits


@inlined
def _invalidate_copies(l2: L2, request: Request) -> None:
    """The other partitions' copies of the written sectors are stale."""
    if l2.machine.l2_partition_rule == HOME:
        for other in range(1, l2.cache.copies):
            partition = request.home.partition + other
            partition -= l2.cache.copies * (partition >= l2.cache.copies)
            _forget(l2, place_at(l2.cache, partition, request.copy_set), request.line, request.access & SECTORS)


@inlined
def discard(l2: L2, request: Request) -> None:
    """Forget some sectors in every partition, dirty or not, because memory has newer data."""
    sectors = request.access & SECTORS
    for partition in range(l2.cache.copies):
        # It is in one set where it is at home, and in the other where it is a copy.
        for index in (request.home.set, request.copy_set):
            _forget(l2, place_at(l2.cache, partition, index), request.line, sectors | (sectors << DIRTY_SHIFT))
