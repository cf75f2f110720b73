"""A request on its way to L2, and how its address picks a partition, a slice and a set.

A line and its copies have the same slice number in every partition, so everything about one address happens under
one number, and slices can run on different threads.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from tracekit.gpu.spec import Gpu
from tracekit.models.caches.geometry import Geometry, cache_geometry, reciprocal, sets_and_ways
from tracekit.models.hashing import below, below_each, divide, scramble, set_of
from tracekit.models.machine import Record, record_type
from tracekit.models.policies.steering import Steering
from tracekit.models.sectors import SECTOR_BYTES, SPAN_BYTES, line_within
from tracekit.support.jit import inlined, signed, unsigned
from tracekit.trace.schema import NULL

_HOME_SHIFT = 12  # partitions alternate in 4 KiB pieces
# Where a request's data lives, and whether L2 keeps it.
DEVICE, DEVICE_UNCACHED, HOST, HOST_UNCACHED = range(4)
# A read's role. A multicast has its receivers already, and joins no other read. A prefetch's data stays in L2.
PLAIN, MULTICAST, PREFETCH = range(3)
TIME_STEP = 32

REQUEST = record_type(
    access=np.int64,  # physical, within one L2 line
    words=np.int64,  # those written
    account=np.int32,  # in its GPC's ledger
    home_set=np.int32,
    copy_set=np.int32,  # in any other partition
    pending=np.int16,  # where in its slice a read looks for an earlier one to merge with
    slice=np.int16,
    direction=np.int8,
    route=np.int8,
    near=np.int8,  # the partition of the SM
    home=np.int8,
    gpc=np.uint8,
    fetch=np.int8,  # sectors that a miss reads
    role=np.int8,
    time=np.uint8,  # when in the round its SM sends it, in steps of TIME_STEP cycles; it wraps round
)
# With what a user's policy is told as well. A copy has neither pc nor SM: they are -1.
# These fields come first, or numba would take this for a subtype of REQUEST, and warn.
SIGNED_REQUEST = record_type(
    pc=np.int64, sm=np.int32, is_by_policy=np.int8, **{name: REQUEST[name] for name in REQUEST.names or ()}
)


_PLACE = record_type(set=np.int32, slice=np.int32)


class Request(NamedTuple):
    """A REQUEST by value. Read through its record, every field would be loaded and tested again after each store."""

    access: int
    words: int
    line: int
    account: int
    home_set: int
    copy_set: int
    slice: int
    direction: int
    route: int
    near: int
    home: int
    fetch: int
    role: int
    gpc: int
    time: int
    pending: int
    pc: int  # these three only for a user's policy
    sm: int
    is_by_policy: int


class Slicing(NamedTuple):
    slices: int  # in a partition
    slice_sets: int
    places: np.ndarray  # [what the set hash gives]: of _PLACE
    homes: int  # partitions that a line can call home; 1 if each is a cache of its own
    per_homes: int
    scatters_copies: int


@lru_cache(maxsize=4)
def _places(sets: int, slices: int) -> np.ndarray:
    """Neighbouring sets are in different slices. Each run of them begins at a random one, so no stride favours any."""
    places, runs = np.zeros((max(sets // slices, 1), slices), _PLACE), np.arange(max(sets // slices, 1))[:, None]
    places["slice"] = (np.arange(slices) + below_each(runs, slices)) % slices
    places["set"] = places["slice"] * (sets // slices) + runs
    return places.reshape(-1)


def l2_geometry(gpu: Gpu) -> tuple[Geometry, Slicing]:
    """A partition is a copy."""
    l2, built = gpu.l2, max(gpu.l2.slices // gpu.l2.partitions, 1)
    slices = max(round(built * l2.working_percent / 100), 1)
    sets, ways = sets_and_ways(l2.size // l2.partitions // l2.line * slices // built, l2.ways, slices)
    slices, homes = max(min(slices, sets), 1), l2.partitions if l2.partition_rule == "home" else 1
    slicing = Slicing(slices, sets // slices, _places(sets, slices), homes, reciprocal(homes), int(l2.scatter_copies))
    return cache_geometry(l2, sets, ways, gpu.schedule.seed, copies=l2.partitions), slicing


@inlined
def _signature(steering: Steering | None, record: Record) -> tuple[int, int, int]:
    return (NULL, NULL, 0) if steering is None else (record.pc, signed(record.sm), signed(record.is_by_policy))


@inlined
def kind_of(record: Record) -> tuple[int, int, int]:
    return signed(record.direction), signed(record.route), signed(record.role)


@inlined
def request_in(record: Record, l2: Geometry, steering: Steering | None, kind: tuple[int, int, int]) -> Request:
    """`kind` is the record's direction, route and role. A caller that knows them gets shorter code by saying so."""
    direction, route, role = kind
    pc, sm, is_by_policy = _signature(steering, record)
    return Request(
        access=record.access,
        words=record.words,
        line=line_within(record.access, l2.line_shift),
        account=signed(record.account),
        home_set=signed(record.home_set),
        copy_set=signed(record.copy_set),
        slice=signed(record.slice),
        direction=direction,
        route=route,
        near=signed(record.near),
        home=signed(record.home),
        fetch=signed(record.fetch),
        role=role,
        gpc=signed(record.gpc),
        time=signed(record.time),
        pending=signed(record.pending),
        pc=pc,
        sm=sm,
        is_by_policy=is_by_policy,
    )


@inlined
def is_cached(route: int) -> bool:
    return route in (DEVICE, HOST)


@inlined
def is_on_host(route: int) -> bool:
    return route in (HOST, HOST_UNCACHED)


@inlined
def address_request(l2: Geometry, slicing: Slicing, request: Record) -> None:
    """Fill in a request's slice, sets and home."""
    access, home = request.access, signed(request.near)
    line = line_within(access, l2.line_shift)
    if slicing.homes > 1:
        # Of as many neighbouring pieces as there are partitions, each gets one, so all its sets fill evenly.
        piece = access >> _HOME_SHIFT
        if slicing.homes == 2:  # the same, without a division
            group = piece >> 1
            home = (piece & 1) ^ int(scramble(group) < 0)
        else:
            group, place = divide(piece, slicing.homes, slicing.per_homes)
            home = place + below(scramble(group), slicing.homes)
            home -= slicing.homes * (home >= slicing.homes)
        line -= (piece - group) << (_HOME_SHIFT - 5 - l2.line_shift)
    own = slicing.places[unsigned(set_of(l2, line))]
    its_slice, index = signed(own.slice), signed(own.set)
    request.slice, request.home, request.home_set, request.copy_set = its_slice, home, index, index
    if slicing.scatters_copies:
        request.copy_set = its_slice * slicing.slice_sets + below(scramble(access >> 8), slicing.slice_sets)


def fetches_of(gpu: Gpu) -> np.ndarray:
    """The sectors that a miss reads, by those that its instruction's hint asks for."""
    least = max(gpu.l2.sector, gpu.l2.fetch) // SECTOR_BYTES
    return np.arange(1 + SPAN_BYTES // SECTOR_BYTES).clip(least, None).clip(None, gpu.l2.line // SECTOR_BYTES)
