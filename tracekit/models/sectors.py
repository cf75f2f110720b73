"""The one currency of the caches: a span of 256 aligned bytes, and a bit for each of its eight 32 B sectors.

Both fit one integer, an *access*: the span's address with the sector mask in its low byte. A store also has a
mask of the 64 four-byte words that it writes.
"""

import numpy as np

from tracekit.support.jit import inlined, low_product, shift_right, signed, trailing_zeros, unsigned

SECTOR_BYTES = 32
SPAN_BYTES = 256
SECTORS = 0xFF
ALL_WORDS = -1
USUAL_LINE_SHIFT = 2  # 128 B


def _widened(sectors: int) -> np.ndarray:
    masks, groups = np.arange(SECTORS + 1)[:, None], ((1 << sectors) - 1) << np.arange(0, 8, max(sectors, 1))
    return (groups * ((masks & groups) != 0)).sum(axis=1).astype(np.uint8)


_WIDENED = np.concatenate([_widened(sectors) for sectors in range(9)])


@inlined
def widen(mask: int, sectors: int) -> int:
    """Fill every aligned group of 1, 2, 4 or 8 sectors that has one set."""
    return mask if sectors == 1 else signed(_WIDENED[unsigned((sectors << 8) | mask)])


@inlined
def lacking(wanted: int, valid: int, fill: int) -> int:
    """The sectors to fetch for those wanted, where a miss fills `fill` of them."""
    return widen(wanted & ~valid, fill) & ~valid


@inlined
def first_line(access: int, line_shift: int) -> tuple[int, int]:
    """The number of the lowest line of 2^line_shift sectors that an access touches, and that line's sectors."""
    first = (trailing_zeros(access) >> line_shift) << line_shift
    sector, line_sectors = ((access >> 8) << 3) | first, 1 << line_shift
    return sector >> line_shift, ((1 << line_sectors) - 1) << first


@inlined
def line_within(access: int, line_shift: int) -> int:
    """The number of its line, for an access within one."""
    return (((access >> 8) << 3) | trailing_zeros(access)) >> line_shift


@inlined
def words_in(sectors: int) -> int:
    spread = (sectors | (sectors << 28)) & 0x0000000F0000000F
    spread = (spread | (spread << 14)) & 0x0003000300030003
    return low_product((spread | (spread << 7)) & 0x0101010101010101, 0xFF)


@inlined
def whole_sectors(words: int) -> int:
    """The sectors whose eight words are all in a mask of words."""
    words &= shift_right(words, 4)
    words &= words >> 2
    words &= words >> 1
    return shift_right(low_product(words & 0x0101010101010101, 0x0102040810204080), 56)
