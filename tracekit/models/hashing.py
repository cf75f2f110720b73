"""How an address picks a set, a slice or a physical page."""

import numpy as np

from tracekit.models.caches.geometry import FOLD_BITS, Geometry
from tracekit.models.machine import Record, choice
from tracekit.support.hashes import MIXER
from tracekit.support.jit import inlined, low_product, shift_right, signed, unsigned

MODULO, XOR, RANDOM, PARITY = (choice("l2.set_hash", option) for option in ("modulo", "xor", "random", "parity"))
# The index bits that each address bit above the index flips. The first three are those of the H100's L1. The others
# are chosen so that, as there, no power-of-two stride makes conflicts in 512 sets.
_FLIPS = (
    (0x071, 0x01B, 0x176, 0x089, 0x105, 0x184, 0x0D6, 0x01D, 0x18F, 0x145),
    (0x01A, 0x1B0, 0x1C0, 0x0EC, 0x0E0, 0x122, 0x192, 0x058, 0x1C1, 0x06E),
)
_LOW_FLIPS, _HIGH_FLIPS = (
    np.bitwise_xor.reduce(((np.arange(1024)[:, None] >> np.arange(10)) & 1) * flips, axis=1).astype(np.int16)
    for flips in _FLIPS
)


@inlined
def scramble(value: int) -> int:
    value = low_product(value, MIXER)
    return low_product(value ^ shift_right(value, 32), MIXER)


@inlined
def below(scrambled: int, limit: int) -> int:
    """A number from 0 to limit - 1, from the upper half of a scrambled value."""
    return (shift_right(scrambled, 32) * limit) >> 32


@inlined
def _modulo_sets(cache: Geometry, value: int) -> int:
    """In steps that any vectors have, and without the host's slow division.

    Folded once, the value is exact as a float. The quotient may then be off by 1, but by no more.
    """
    high, low = np.int32(value >> FOLD_BITS), np.int32(value & ((1 << FOLD_BITS) - 1))
    folded = np.float64(high) * cache.wrap + np.float64(low)
    remainder = signed(np.int32(folded - np.floor(folded * (1 / cache.sets)) * cache.sets))
    return remainder + cache.sets if remainder < 0 else remainder - cache.sets if remainder >= cache.sets else remainder


@inlined
def flips_of(cache: Geometry, above: int) -> int:
    """The index bits that are flipped in every line with these bits above its index."""
    if cache.set_hash == PARITY:
        flips = _LOW_FLIPS[unsigned(above & 1023)] ^ _HIGH_FLIPS[unsigned((above >> 10) & 1023)]
        return flips ^ shift_right(low_product(above >> 20, MIXER), 55)
    # Scrambled: neighbouring lines still spread evenly over the sets, and power-of-two strides do not pile up in a few.
    return shift_right(low_product(above, MIXER), 64 - cache.index_bits) if cache.set_hash == XOR else 0


@inlined
def is_direct(cache: Record) -> bool:
    """Whether a line's set is just the low bits of `line ^ flips`."""
    return cache.sets == (1 << cache.index_bits) and cache.sets > 1 and cache.set_hash != RANDOM


@inlined
def direct_set(cache: Geometry, line: int) -> int:
    """`set_of` for a cache that `is_direct`."""
    return (line ^ flips_of(cache, line >> cache.index_bits)) & (cache.sets - 1)


@inlined
def set_of(cache: Geometry, line: int) -> int:
    if cache.sets <= 1:
        return 0
    if cache.set_hash == RANDOM:
        return below(scramble(line), cache.sets)
    line ^= flips_of(cache, line >> cache.index_bits)
    return line & (cache.sets - 1) if is_direct(cache) else _modulo_sets(cache, line)
