"""What the chip stage notes of each round for the clock."""

from tracekit.models.caches.l2 import Outcome
from tracekit.models.caches.requests import Request, is_on_host
from tracekit.models.machine import Record
from tracekit.models.sectors import SECTOR_BYTES, SECTORS
from tracekit.models.timing import records
from tracekit.support.jit import count_bits, inlined
from tracekit.trace.traits import ATOMIC, READ, WRITE


@inlined
def note_request(machine: Record, sums: Record, request: Request, outcome: Outcome, backing: Record) -> int:
    """Returns where a read found its data."""
    sectors = count_bits(request.access & SECTORS)
    if request.sender.direction == READ:
        sums.reads, sums.read_hits = sums.reads + outcome.counted, sums.read_hits + outcome.hits
    else:
        sums.writes += 0 if request.sender.direction == ATOMIC else sectors
        sums.atomics += sectors if request.sender.direction == ATOMIC else 0
    if not outcome.goes_on:
        return records.NEAR
    sums.fabric += outcome.crossed
    reads, writes, burst = backing.dram_reads, backing.dram_writes, machine.sustained_dram_burst // SECTOR_BYTES
    if reads:
        sums.dram_reads, sums.accesses = sums.dram_reads + reads, sums.accesses + 1
        sums.read_bursts += max(reads, burst)
    if writes:
        sums.dram_writes, sums.accesses = sums.dram_writes + writes, sums.accesses + 1
        sums.write_bursts += max(writes, burst)
    if is_on_host(request.sender.route):
        sums.host_reads += 0 if request.sender.direction == WRITE else sectors
        sums.host_writes += 0 if request.sender.direction == READ else sectors
        return records.HOST
    return records.DRAM if reads else records.FAR


@inlined
def note_source(sums: Record, source: int) -> None:
    if source == records.FAR:
        sums.far += 1
    elif source == records.DRAM:
        sums.from_dram += 1
    elif source == records.HOST:
        sums.from_host += 1
