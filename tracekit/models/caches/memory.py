"""Behind L2: the memory-side cache, DRAM, and the link to the host."""

from typing import NamedTuple

import numpy as np

from tracekit.gpu.spec import Gpu
from tracekit.models import counters as c
from tracekit.models.caches.cache import look_up
from tracekit.models.caches.entries import DIRTY_SHIFT, dirty_in, span_of
from tracekit.models.caches.geometry import Geometry, cache_geometry, sets_and_ways
from tracekit.models.hashing import set_of
from tracekit.models.machine import Record, integers
from tracekit.models.policies.contract import NORMAL, Lookup
from tracekit.models.sectors import SECTOR_BYTES, SECTORS, first_line, lacking, widen
from tracekit.support.jit import count_bits, inlined, routine
from tracekit.trace.traits import READ, WRITE

# Most DRAM accesses that one request to L2 can cause; the log needs this much room.
MOST_TRANSFERS = 128
# The engine fills in the account and the round of the request that caused it.
DRAM_ACCESS = integers("access", "direction", "account", "round")
BACKING_STATE = integers("logged", "dram_reads", "dram_writes")  # the log's length, and the request's sectors so far


class Backing(NamedTuple):
    l3: Geometry  # with a copy for each L2 slice
    tags: np.ndarray
    log: np.ndarray  # of DRAM_ACCESS; empty if none is kept
    state: Record  # of BACKING_STATE


def l3_geometry(gpu: Gpu, slices: int) -> Geometry:
    sets, ways = sets_and_ways(gpu.l3.size // slices // gpu.l3.line, gpu.l3.ways)
    return cache_geometry(gpu.l3, sets, ways, gpu.schedule.seed, copies=slices)


@inlined
def _dram(backing: Backing, access: int, direction: int, counts: np.ndarray) -> None:
    sectors = count_bits(access & SECTORS)
    if direction == READ:
        counts[c.DRAM_READS] += sectors
        backing.state.dram_reads += sectors
    else:
        counts[c.DRAM_WRITES] += sectors
        backing.state.dram_writes += sectors
    if len(backing.log) and access & SECTORS:
        logged = backing.log[backing.state.logged]
        logged.access, logged.direction = access, direction
        backing.state.logged += 1


@routine
def _through_l3(backing: Backing, l2_slice: int, access: int, direction: int, counts: np.ndarray) -> None:
    """Write-back, and allocating on both reads and writes."""
    l3, tags, span = backing.l3, backing.tags, access & ~SECTORS
    while access & SECTORS:
        line, sectors = first_line(access, l3.line_shift)
        position, entry, evicted, _, _ = look_up(l3, tags, l2_slice, set_of(l3, line), Lookup(line, NORMAL))
        _dram(backing, span_of(evicted, l3.line_shift) | widen(dirty_in(evicted), l3.fill), WRITE, counts)
        wanted = access & sectors
        if direction == READ:
            counts[c.L3_READS] += count_bits(wanted)
            counts[c.L3_READ_HITS] += count_bits(wanted & entry)
            missing = lacking(wanted, entry, l3.fill)
            _dram(backing, span | missing, READ, counts)
            tags[position] |= missing
        else:
            tags[position] |= wanted | (wanted << DIRTY_SHIFT)
        access &= ~sectors


@inlined
def transfer(backing: Backing, l2_slice: int, access: int, direction: int, counts: np.ndarray) -> None:
    """Read or write device memory."""
    if backing.l3.sets:
        _through_l3(backing, l2_slice, access, direction, counts)
    else:
        _dram(backing, access, direction, counts)


@routine
def cross_link(machine: Record, sectors: int, direction: int, counts: np.ndarray) -> None:
    """Each run of neighbouring sectors is one transaction, cut where it crosses a multiple of the payload."""
    boundaries = 0
    for sector in range(0, 8, machine.host_payload // SECTOR_BYTES):
        boundaries |= 1 << sector
    counts[c.HOST_TRANSACTIONS] += count_bits(sectors & (~(sectors << 1) | boundaries))
    counts[c.HOST_READ_BYTES if direction == READ else c.HOST_WRITE_BYTES] += count_bits(sectors) * SECTOR_BYTES
