"""The caches and TLBs of one GPC, in one array of tags, and what the GPC sends to the rest of the chip."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from tracekit.gpu.spec import Gpu
from tracekit.models.caches.cache import clear
from tracekit.models.caches.geometry import (
    GEOMETRY,
    Geometry,
    cache_geometry,
    is_usual,
    lay_out,
    length_of,
    loaded,
    sets_and_ways,
    usual,
)
from tracekit.models.caches.merging import STORE_FIELDS
from tracekit.models.caches.requests import from_sm
from tracekit.models.hashing import is_direct
from tracekit.models.machine import Record, choice, integers
from tracekit.models.policies.steering import Steering, empty_unit
from tracekit.models.scheduling.topology import PER_CHIP, PER_SM, PER_TPC, SM, topology_of
from tracekit.models.translation.tlb import tlb_geometry
from tracekit.support.jit import inlined, unsigned
from tracekit.support.jit.vectors import NARROW

# Positions in `Gpc.caches`. The levels of TLB come last, from TLB on.
L1, TEXTURE, CONSTANT, CONSTANT_L2, GL1, TLB = range(6)
REGIONS, _REGION_SHIFT = 1024, 20
# `tlb_start` is the position among the tags of its first TLB's first set, or -1 if its GPC has no such TLB.
_SM = integers(*SM.names or (), "number", "tlb_start", "sender")
OUTBOX_FIELDS = ("requests", "events", "time", *STORE_FIELDS)  # the first two say how much of each array is in use


class Gpc(NamedTuple):
    machine: Record
    caches: np.ndarray  # their geometries
    tags: np.ndarray
    regions: np.ndarray  # [region_of(address)]: whether an L1 here has looked anything up there in this launch
    l2: Record  # only its geometry
    steering: Steering | None  # of every L1
    first_unit: int  # of this GPC's, in that


class Outbox(NamedTuple):
    accesses: np.ndarray  # these four are of its requests for L2
    words: np.ndarray  # only those of writes and atomics are set
    senders: np.ndarray
    signatures: np.ndarray  # empty without a policy
    events: np.ndarray  # for the MMU
    sent: Record  # with OUTBOX_FIELDS, and the `round`


class GpcLayout(NamedTuple):
    caches: np.ndarray  # their geometries
    l1_forms: np.ndarray  # that of L1 for each of its shapes
    length: int  # of the tags, with the largest L1
    sms: np.ndarray  # the topology's, with what their instructions need to know besides


@lru_cache(maxsize=64)
def gpc_layout(gpu: Gpu, l1_forms: tuple[tuple[int, int, int], ...]) -> GpcLayout:
    """Each form of L1 is its (sets, ways, pool)."""
    seed, sms = gpu.schedule.seed, topology_of(gpu).sms
    copies = {"sm": int(sms["in_gpc"].max()) + 1, "tpc": int(sms["tpc"].max()) + 1, "cluster": 1, "chip": 0}
    forms = [cache_geometry(gpu.l1, sets, ways, seed, pool=pool, copies=copies["sm"]) for sets, ways, pool in l1_forms]
    caches = {L1: max(forms, key=length_of, default=Geometry())}
    others = {TEXTURE: gpu.texture, CONSTANT: gpu.constant, CONSTANT_L2: gpu.constant_l2, GL1: gpu.gl1}
    for position, cache in others.items():
        sets, ways = sets_and_ways(cache.size // cache.line, cache.ways)
        scope = choice("tlb1.scope", cache.scope)
        caches[position] = cache_geometry(cache, sets, ways, seed, copies=copies[cache.scope], scope=scope)
    for level, tlb in enumerate((gpu.tlb1, gpu.tlb2, gpu.tlb3)):
        caches[TLB + level] = tlb_geometry(tlb, copies[tlb.scope])
    records, length = lay_out(*(caches[position] for position in range(len(caches))))
    return GpcLayout(records, np.array(forms, GEOMETRY), length, _sm_records(sms, records))


def _sm_records(sms: np.ndarray, caches: np.ndarray) -> np.ndarray:
    records, tlb = np.empty(len(sms), _SM), Geometry(*caches[TLB].item())
    records[list(SM.names or ())], records["number"] = sms, np.arange(len(sms))
    records["sender"] = from_sm(sms["gpc"], sms["partition"])
    copies = {PER_SM: sms["in_gpc"], PER_TPC: sms["tpc"]}.get(tlb.scope, 0)
    records["tlb_start"] = tlb.at + copies * tlb.sets * tlb.stride if tlb.sets and tlb.scope != PER_CHIP else -1
    return records


@inlined
def usual_l1(gpc: Gpc) -> Geometry:
    """With constants. It has no sets unless it `is_usual` and `is_direct`."""
    l1 = gpc.caches[L1]
    return usual(l1, l1.sets if is_usual(l1, NARROW) and is_direct(l1) else 0, NARROW, l1.pool)


@inlined
def copy_for(cache: Record, sm: Record) -> int:
    """Which copy of a cache an SM uses."""
    return sm.in_gpc if cache.scope == PER_SM else sm.tpc if cache.scope == PER_TPC else 0


@inlined
def region_of(address: int) -> int:
    """Tiled kernels pass L1 by with most of their loads. This spares each a look at cold tags, for a line to drop."""
    return unsigned((address >> _REGION_SHIFT) & (REGIONS - 1))


@inlined
def start_launch(gpc: Gpc, l1: Record, is_first: bool) -> None:
    """A launch finds L1 in the size that its carve-out leaves, and the caches empty. TLBs keep their entries."""
    gpc.caches[L1] = l1
    for position in range(len(gpc.caches) if is_first or gpc.machine.schedule_cold_caches else TLB):
        clear(loaded(gpc.caches[position]), gpc.tags)
    for region in range(REGIONS):
        gpc.regions[region] = False
    for copy in range(l1.copies):
        empty_unit(gpc.steering, gpc.first_unit + copy, gpc.machine.schedule_cold_caches != 0)
