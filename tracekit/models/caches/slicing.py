"""How an address picks a partition, a slice and a set of L2.

A line and its copies have the same slice number in every partition, so everything about one address happens under
one number, and slices can run on different threads.
"""

from functools import lru_cache
from typing import NamedTuple

from tracekit.gpu.spec import Gpu
from tracekit.models.caches.geometry import Geometry, cache_geometry, sets_and_ways
from tracekit.models.hashing import below, scramble, set_of
from tracekit.models.sectors import line_within
from tracekit.support.jit import inlined, shift_right

_PIECE_SHIFT = 12  # partitions alternate in 4 KiB pieces
# A *target* is a line's set in its home partition, and below that the partition. Each slice has a range of them.
_HOME_BITS = 4
_PER_SLICES_SHIFT, _PER_SETS_SHIFT = 36, 52  # these make division exact for up to 2^26 sets in 2^10 slices


class Slicing(NamedTuple):
    slices: int  # in a partition
    slice_sets: int
    per_slices: int  # to divide by those two with a multiplication
    per_slice_sets: int
    homes: int  # partitions that a line can call home; 1 if each is a cache of its own
    scatters_copies: int


@lru_cache(maxsize=64)
def l2_geometry(gpu: Gpu) -> tuple[Geometry, Slicing]:
    """A partition is a copy."""
    l2, built = gpu.l2, max(gpu.l2.slices // gpu.l2.partitions, 1)
    slices = max(round(built * l2.working_percent / 100), 1)
    sets, ways = sets_and_ways(l2.size // l2.partitions // l2.line * slices // built, l2.ways, slices)
    slices, homes = max(min(slices, sets), 1), l2.partitions if l2.partition_rule == "home" else 1
    reciprocals = (1 << _PER_SLICES_SHIFT) // slices + 1, (1 << _PER_SETS_SHIFT) // max(sets // slices, 1) + 1
    slicing = Slicing(slices, sets // slices, *reciprocals, homes, int(l2.scatter_copies))
    return cache_geometry(l2, sets, ways, gpu.schedule.seed, copies=l2.partitions), slicing


@inlined
def target_of(l2: Geometry, slicing: Slicing, access: int, near: int) -> int:
    return dealt(slicing, hashed(l2, slicing.homes, access, near))


@inlined
def hashed(l2: Geometry, homes: int, access: int, near: int) -> int:
    """Like a target, but with the set as the hash gives it."""
    line, home = line_within(access, l2.line_shift), near
    if homes > 1:
        # Of as many neighbouring pieces as there are partitions, each gets one, so all its sets fill evenly.
        piece = shift_right(access, _PIECE_SHIFT)
        group = piece // homes
        home = piece - group * homes + below(scramble(group), homes)
        home -= homes * (home >= homes)
        line -= (piece - group) << (_PIECE_SHIFT - 5 - l2.line_shift)
    return (set_of(l2, line) << _HOME_BITS) | home


@inlined
def dealt(slicing: Slicing, hashed_target: int) -> int:
    """Neighbouring sets are in different slices. Each run of them begins at a random one, so no stride favours any."""
    index, slices = set_in(hashed_target), slicing.slices
    run = (index * slicing.per_slices) >> _PER_SLICES_SHIFT
    its_slice = index - run * slices + below(scramble(run), slices)
    its_slice -= slices * (its_slice >= slices)
    return ((its_slice * slicing.slice_sets + run) << _HOME_BITS) | home_in(hashed_target)


@inlined
def first_target(slicing: Slicing, l2_slice: int) -> int:
    return (l2_slice * max(slicing.slice_sets, 1)) << _HOME_BITS


@inlined
def home_in(target: int) -> int:
    return target & ((1 << _HOME_BITS) - 1)


@inlined
def set_in(target: int) -> int:
    return target >> _HOME_BITS


@inlined
def slice_in(slicing: Slicing, target: int) -> int:
    return (set_in(target) * slicing.per_slice_sets) >> _PER_SETS_SHIFT


@inlined
def set_of_copies(slicing: Slicing, access: int, target: int) -> int:
    """In any partition but the line's home."""
    if slicing.scatters_copies:
        return slice_in(slicing, target) * slicing.slice_sets + below(scramble(access >> 8), slicing.slice_sets)
    return set_in(target)
