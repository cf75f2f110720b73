"""The shape of a cache or a TLB, and its place in an array of tags."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from tracekit.gpu.spec import Cache
from tracekit.models.machine import Record, choice, integers
from tracekit.models.sectors import SECTOR_BYTES, USUAL_LINE_SHIFT
from tracekit.support.jit import inlined
from tracekit.support.jit.vectors import NARROW, WIDE

LRU, FIFO, RANDOM, SRRIP = (choice("l2.replacement", option) for option in ("lru", "fifo", "random", "srrip"))
_MOST_WAYS = 0xFFFF
FOLD_BITS = 30
POOL_STATE = 2  # integers for each copy of a pooled cache


class Geometry(NamedTuple):
    sets: int = 0  # of one copy; 0 if there is no such cache
    ways: int = 0
    stride: int = 0  # entries a set: the ways, padded to whole vectors
    line_shift: int = 0  # a line has 2^line_shift sectors; a TLB entry as many pages
    fill: int = 1  # sectors that a miss fills
    replacement: int = LRU
    pool: int = 0  # lines of data in one copy; 0 if every tag has its own
    set_hash: int = 0
    index_bits: int = 0
    wrap: int = 0  # 2^FOLD_BITS modulo the sets
    seed: int = 0
    copies: int = 1
    scope: int = 0
    at: int = 0  # its place in the array of tags


GEOMETRY = integers(*Geometry._fields)


def sets_and_ways(lines: int, ways: int, slices: int = 1) -> tuple[int, int]:
    """(sets, ways) for at most this many lines, with as many sets in each slice."""
    ways = min(ways or lines, lines, _MOST_WAYS)
    sets = lines // ways if ways else 0
    return sets - sets % slices if sets >= slices else sets, ways


def pooled_shape(lines: int, ways: int, tags: int) -> tuple[int, int, int]:
    """(sets, ways, pool). Tags beyond 16 a line would change nothing, and slow the search for a line to free."""
    tagged = sets_and_ways(min(tags, 16 * lines), ways)
    return (*tagged, lines) if ways and tagged[0] * tagged[1] > lines else (*sets_and_ways(lines, ways), 0)


def geometry(sets: int, ways: int, **fields: int) -> Geometry:
    stride = NARROW if ways <= NARROW else -(-ways // WIDE) * WIDE
    return Geometry(
        sets, ways, stride, index_bits=(sets - 1).bit_length(), wrap=(1 << FOLD_BITS) % max(sets, 1), **fields
    )


def cache_geometry(cache: Cache, sets: int, ways: int, seed: int, **fields: int) -> Geometry:
    return geometry(
        sets,
        ways,
        line_shift=(cache.line // SECTOR_BYTES).bit_length() - 1,
        fill=min(cache.sector, cache.line) // SECTOR_BYTES,
        set_hash=choice("l2.set_hash", cache.set_hash),
        replacement=choice("l2.replacement", cache.replacement),
        seed=seed,
        **fields,
    )


def length_of(cache: Geometry) -> int:
    """Its sets, then the state of its pools; in whole lines of the host's cache."""
    return -(-cache.copies * (cache.sets * cache.stride + POOL_STATE * (cache.pool > 0)) // 8) * 8


@lru_cache(maxsize=64)
def lay_out(*caches: Geometry) -> tuple[np.ndarray, int]:
    """The caches as records, placed one after another, and the length of their array of tags. Runs share
    the records: copy them to change any."""
    records, at = [], 0
    for cache in caches:
        records.append(cache._replace(at=at))
        at += length_of(cache)
    return np.array(records, GEOMETRY), at


@inlined
def _with(
    cache: Record, shape: tuple[int, int, int], lines: tuple[int, int], policy: tuple[int, int, int], at: int
) -> Geometry:
    (sets, ways, stride), (line_shift, fill), (replacement, pool, set_hash) = shape, lines, policy
    return Geometry(
        sets=sets,
        ways=ways,
        stride=stride,
        line_shift=line_shift,
        fill=fill,
        replacement=replacement,
        pool=pool,
        set_hash=set_hash,
        index_bits=cache.index_bits,
        wrap=cache.wrap,
        seed=cache.seed,
        copies=cache.copies,
        scope=cache.scope,
        at=at,
    )


@inlined
def loaded(cache: Record) -> Geometry:
    """By value, so that it can stay in registers."""
    return hashed_as(cache, cache.line_shift, cache.set_hash)


@inlined
def hashed_as(cache: Record, line_shift: int, set_hash: int) -> Geometry:
    """For a caller that knows these two, and gets shorter code by giving them as constants."""
    shape = cache.sets, cache.ways, cache.stride
    return _with(cache, shape, (line_shift, cache.fill), (cache.replacement, cache.pool, set_hash), cache.at)


@inlined
def is_usual(cache: Record, ways: int) -> bool:
    """LRU, with this many ways of 128 B lines in 32 B sectors; and first in its array of tags."""
    lines = (cache.line_shift ^ USUAL_LINE_SHIFT) | (cache.fill ^ 1)
    return ((cache.ways ^ ways) | lines | (cache.replacement ^ LRU) | cache.at) == 0


@inlined
def usual(cache: Record, sets: int, ways: int, pool: int) -> Geometry:
    """The same as `loaded` for a cache that `is_usual`, but with constants, for which LLVM makes far shorter code."""
    return _with(cache, (sets, ways, ways), (USUAL_LINE_SHIFT, 1), (LRU, pool, cache.set_hash), 0)
