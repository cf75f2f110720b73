"""Which caches an instruction passes, worked out once for each kind and cache hint."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from tracekit.gpu.spec import Gpu
from tracekit.models import counters as c
from tracekit.models import kinds
from tracekit.models.caches.l1 import WRITE_BACK
from tracekit.models.machine import choice, integers
from tracekit.models.policies.contract import EVICT_FIRST, EVICT_LAST, NO_ALLOCATE, NORMAL
from tracekit.models.sectors import SECTOR_BYTES, USUAL_LINE_SHIFT
from tracekit.models.sm.hardware import CONSTANT, CONSTANT_L2, GL1, L1, TEXTURE
from tracekit.models.timing.records import flags_of
from tracekit.support.jit import inlined
from tracekit.trace import schema as s
from tracekit.trace.traits import READ, WRITE

NO_CACHE = -1
_KIND_BITS = (len(kinds.KINDS) - 1).bit_length()
PATH_BITS = _KIND_BITS + len(s.HINTS).bit_length()
_PRIORITIES = {
    s.EVICT_FIRST: EVICT_FIRST,
    s.LAST_USE: EVICT_FIRST,
    s.EVICT_LAST: EVICT_LAST,
    s.NO_ALLOCATE: NO_ALLOCATE,
}


class Path(NamedTuple):
    kind: int
    direction: int
    is_local: bool
    flags: int  # for its turn
    flags_if_unsaid: int  # in a trace that does not say what is awaited
    role: int
    is_private: bool  # local or constant: in device memory, whatever `memory.kind` says
    first: int  # a position among the GPC's caches, or NO_CACHE
    first_hits: int  # the counter
    priority: int
    write_policy: int
    evicts: bool  # from L1, if it does not look there
    second: int  # a read-only cache behind the first, or NO_CACHE
    second_sectors: int  # its counters
    second_hits: int
    uses_l2: bool
    is_usual: bool  # see `_is_usual`


@inlined
def path_number(kind: int, hint: int) -> int:
    """The hint may be NULL."""
    return kind | ((hint + 1) << _KIND_BITS)


@lru_cache(maxsize=64)
def paths_of(gpu: Gpu) -> np.ndarray:
    """Indexed by `path_number`."""
    paths = np.zeros(1 << PATH_BITS, integers(*Path._fields))
    for kind in kinds.KINDS:
        for hint in range(s.NULL, len(s.HINTS)):
            paths[path_number(kind, hint)] = _path(gpu, kind, hint)
    return paths


def _first_cache(gpu: Gpu, kind: int, hint: int) -> int:
    if kind == kinds.CONSTANT:
        return CONSTANT
    if kinds.KINDS[kind].hit_counter == c.NO_COUNTER or hint == s.BYPASS_L1:
        return NO_CACHE
    if kind == kinds.TEXTURE or (kind == kinds.GLOBAL_LOAD and hint == s.READ_ONLY and gpu.texture.serves_read_only):
        return TEXTURE if gpu.texture.size else L1
    return L1 if gpu.l1.caches_global or kinds.KINDS[kind].is_local else NO_CACHE


def _is_usual(gpu: Gpu, first: int, direction: int, hint: int) -> bool:
    """Past L1, or through it with no hint and nothing held back; then a TLB of the GPC, and L2 in 128 B lines."""
    is_written_through = direction == READ or gpu.l1.write_policy == "write_through"
    is_translated = gpu.tlb1.entries > 0 and gpu.tlb1.scope != "chip" and gpu.mmu.translate == "l1_miss"
    is_cached = gpu.l2.size > 0 and gpu.l2.caches_global and gpu.l2.line == SECTOR_BYTES << USUAL_LINE_SHIFT
    is_first_usual = first == NO_CACHE or (first == L1 and hint not in _PRIORITIES and is_written_through)
    return is_first_usual and is_translated and is_cached and gpu.mmu.mapping == "contiguous"


def _path(gpu: Gpu, kind: int, hint: int) -> Path:
    traits, first, is_constant = kinds.KINDS[kind], _first_cache(gpu, kind, hint), kind == kinds.CONSTANT
    direction, is_local = traits.direction, traits.is_local
    has_second = (gpu.constant_l2 if is_constant else gpu.gl1).size and direction == READ and hint != s.BYPASS_L1
    stays_in_l1 = is_local and gpu.l1.local_write_back
    return Path(
        kind=kind,
        direction=direction,
        is_local=is_local,
        flags=flags_of(kind, is_said=True),
        flags_if_unsaid=flags_of(kind, is_said=False),
        role=traits.role,
        is_private=is_local or is_constant,
        first=first,
        first_hits=traits.hit_counter,
        priority=_PRIORITIES.get(hint, NORMAL),
        write_policy=WRITE_BACK if stays_in_l1 else choice("l1.write_policy", gpu.l1.write_policy),
        evicts=gpu.l1.bypass_evicts and direction != WRITE and kind not in (kinds.CONSTANT, kinds.PREFETCH),
        second=NO_CACHE if not has_second else CONSTANT_L2 if is_constant else GL1,
        second_sectors=c.CONSTANT_L2_SECTORS if is_constant else c.GL1_SECTORS,
        second_hits=c.CONSTANT_L2_HITS if is_constant else c.GL1_HITS,
        uses_l2=gpu.l2.size > 0 and (gpu.l2.caches_global or kind == kinds.TEXTURE or is_constant),
        is_usual=not (is_local or is_constant or has_second) and _is_usual(gpu, first, direction, hint),
    )
