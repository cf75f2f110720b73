"""What happens to L2 between launches: copies and memsets, and the emptying of the caches for a cold start.

Of a long copy only the last part, twice the size of L2, can stay there. The rest goes straight to or from DRAM.
"""

from typing import NamedTuple

import numpy as np

from tracekit.models import counters as c
from tracekit.models.caches.geometry import Geometry
from tracekit.models.caches.requests import COPY, DEVICE, from_sm, of_instruction, of_kind
from tracekit.models.caches.slicing import Slicing, home_in, target_of
from tracekit.models.machine import Record, integers
from tracekit.models.sectors import SECTOR_BYTES, SPAN_BYTES
from tracekit.models.translation.tlb import physical
from tracekit.support.jit import inlined
from tracekit.trace.traits import READ, WRITE

READ_RANGE, WRITE_RANGE, FLUSH = range(3)


class Step(NamedTuple):
    before_launch: int
    action: int
    copy: int = 0  # a position in the trace's table of copies
    address: int = 0
    bytes: int = 0
    page_shift: int = 0
    managed: bool = False
    leaves: bool = False  # the data goes to the host
    round: int = 0


STEP = integers(*Step._fields)


@inlined
def keeps_copies(machine: Record, l2: Geometry) -> bool:
    return machine.l2_caches_copies != 0 and machine.l2_caches_global != 0 and l2.sets != 0


@inlined
def first_simulated(l2: Geometry, step: Record) -> int:
    """The address of the first line of a copy's last part."""
    line_bytes = SECTOR_BYTES << l2.line_shift
    capacity = l2.sets * l2.ways * l2.copies * line_bytes
    return max(step.address, step.address + step.bytes - 2 * capacity) & -line_bytes


@inlined
def count_direct(machine: Record, l2: Geometry, step: Record, counts: np.ndarray) -> None:
    """Count the part of a copy that L2 does not see."""
    end = first_simulated(l2, step) if keeps_copies(machine, l2) else step.address + step.bytes + SECTOR_BYTES - 1
    sectors = end // SECTOR_BYTES - step.address // SECTOR_BYTES
    counts[c.DRAM_WRITES if step.action == WRITE_RANGE else c.DRAM_READS] += max(sectors, 0)


@inlined
def request_line(machine: Record, l2: Geometry, slicing: Slicing, step: Record, address: int) -> tuple[int, int, int]:
    """The access, target and sender of a copy's request for the line at `address`. It goes straight to its home."""
    first_byte = max(address, step.address)
    last_byte = min(address + (SECTOR_BYTES << l2.line_shift), step.address + step.bytes) - 1
    sectors = (2 << ((last_byte >> 5) & 7)) - (1 << ((first_byte >> 5) & 7))
    access = physical(machine, address & -SPAN_BYTES, step.page_shift) | sectors
    fetch = min(max(l2.fill, machine.l2_fetch // SECTOR_BYTES), 1 << l2.line_shift)
    target = target_of(l2, slicing, access, 0)
    kind = of_kind(WRITE if step.action == WRITE_RANGE else READ, DEVICE, COPY)
    return access, target, kind | from_sm(0, home_in(target)) | of_instruction(0, 0, fetch)
