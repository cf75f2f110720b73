"""Address translation: TLB levels, the page walk, and where a page lies in physical memory."""

import numpy as np

from tracekit.gpu.spec import Tlb
from tracekit.models.caches.cache import holds
from tracekit.models.caches.geometry import Geometry, geometry, loaded, sets_and_ways
from tracekit.models.hashing import XOR, set_of
from tracekit.models.machine import Record, choice
from tracekit.support.hashes import MIXER
from tracekit.support.jit import inlined, low_product, routine, shift_right

LEVELS = 3
EVERY_ACCESS = choice("mmu.translate", "every_access")
SCATTER = choice("mmu.mapping", "scatter")
_SCATTERED_BITS = 48


def tlb_geometry(tlb: Tlb, copies: int) -> Geometry:
    return geometry(
        *sets_and_ways(tlb.entries, tlb.ways),
        line_shift=tlb.pages_per_entry.bit_length() - 1,
        set_hash=XOR,
        scope=choice("tlb1.scope", tlb.scope),
        copies=copies,
    )


@inlined
def key_of(tlb: Record, address: int, page_shift: int) -> int:
    """Pages of all sizes share the entries."""
    return ((address >> (page_shift + tlb.line_shift)) << 5) | page_shift


@inlined
def tlb_holds(tlb: Record, tags: np.ndarray, copy: int, address: int, page_shift: int) -> bool:
    """Entries are replaced by LRU."""
    key = key_of(tlb, address, page_shift)
    return holds(loaded(tlb), tags, copy, set_of(loaded(tlb), key >> 5), key)


@routine
def walk(
    machine: Record, walk_cache: Record, tags: np.ndarray, shifts: np.ndarray, address: int, page_shift: int
) -> int:
    """The page-table entries read: the page's own, and each directory's below the lowest one in the walk cache."""
    reads = 1
    for level in range(len(shifts) - 1, -1, -1):
        if page_shift < shifts[level] < machine.mmu_address_bits:
            if walk_cache.sets and holds(
                loaded(walk_cache), tags, 0, 0, ((address >> shifts[level]) << 6) | shifts[level]
            ):
                break
            reads += 1
    return reads


@inlined
def physical(machine: Record, address: int, page_shift: int) -> int:
    """A scattered mapping is a seeded permutation of the page numbers."""
    if machine.mmu_mapping != SCATTER:
        return address
    bits = _SCATTERED_BITS - page_shift
    pages = (1 << bits) - 1
    page = low_product((address >> page_shift) + machine.schedule_seed, MIXER) & pages
    page = low_product(page ^ shift_right(page, bits // 2), MIXER) & pages
    page ^= shift_right(page, bits // 2)
    return (address & ~(pages << page_shift)) | (page << page_shift)
