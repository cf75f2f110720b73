"""Parquet's encodings of integers. Each fills `out` from the bytes between `at` and `end`, and says whether it could.

`data` has PADDING bytes after its last page, so a whole word can be read from any byte.
"""

import numpy as np

from tracekit.support.jit import count_bits, half_word_at, inlined, routine, shift_right, signed, unsigned, word_at
from tracekit.trace.pages.headers import number_at, with_sign

PADDING = 16
_LONGEST_RUN = 1 << 31


@inlined
def _low_bits(width: int) -> int:
    return shift_right(-1, 64 - width) if width else 0


@inlined
def only_value(data: np.ndarray, at: int, end: int, width: int, count: int) -> int:
    """The value of runs that are a single one of `count` values or more; else -1."""
    header, at = number_at(data, at, end)
    if header & 1 or header >> 1 < count or at + (width + 7) // 8 > end:
        return -1
    return word_at(data, at) & _low_bits(width)


@routine
def read_runs(data: np.ndarray, at: int, end: int, width: int, dictionary: np.ndarray, out: np.ndarray) -> bool:
    """Indices into a dictionary: runs of one, and runs that are packed in `width` bits each, which is 32 at most."""
    done, mask, last, beyond = 0, _low_bits(width), len(dictionary) - 1, 0
    while done < len(out) and last >= 0:
        header, at = number_at(data, at, end)
        length = header >> 1
        size = length * width if header & 1 else (width + 7) >> 3
        if not 0 < length < _LONGEST_RUN or at + size > end:
            return False
        count = min(8 * length if header & 1 else length, len(out) - done)
        if header & 1:
            for place in range(unsigned(count)):
                bit = signed(place) * width
                index = shift_right(word_at(data, at + (bit >> 3)), bit & 7) & mask
                out[unsigned(done) + place], beyond = dictionary[unsigned(min(index, last))], beyond | (last - index)
        else:
            index = word_at(data, at) & mask
            value, beyond = dictionary[unsigned(min(index, last))], beyond | (last - index)
            for place in range(unsigned(count)):
                out[unsigned(done) + place] = value
        done, at = done + count, at + size
    return beyond >= 0 and last >= 0


@inlined
def count_present(data: np.ndarray, at: int, end: int, rows: int) -> int:
    """How many of so many rows are not null, by runs of one bit a row; -1 if those are damaged."""
    present = 0
    while rows:
        header, at = number_at(data, at, end)
        length, is_packed = header >> 1, header & 1
        if not 0 < length < _LONGEST_RUN or at + (length if is_packed else 1) > end:
            return -1
        count = min(8 * length if is_packed else length, rows)
        for first in range(0, count if is_packed else 0, 64):
            present += count_bits(word_at(data, at + (first >> 3)) & _low_bits(min(count - first, 64)))
        present += count if not is_packed and data[at] & 1 else 0
        rows, at = rows - count, at + (length if is_packed else 1)
    return present


@inlined
def spread(data: np.ndarray, at: int, end: int, values: np.ndarray, null: int, out: np.ndarray) -> None:
    """Put the values in the rows that are present, by runs that `count_present` has accepted. It reads one too many."""
    done = taken = 0
    while done < len(out):
        header, at = number_at(data, at, end)
        length, is_packed = header >> 1, header & 1
        count = min(8 * length if is_packed else length, len(out) - done)
        if is_packed:
            for first in range(0, count, 64):
                bits = word_at(data, at + (first >> 3))
                for row in range(unsigned(done + first), unsigned(done + min(first + 64, count))):
                    value = values[unsigned(taken)]
                    out[row], taken, bits = value if bits & 1 else null, taken + (bits & 1), bits >> 1
        elif data[at] & 1:
            for place in range(unsigned(count)):
                out[unsigned(done) + place] = values[unsigned(taken) + place]
            taken += count
        else:
            for place in range(unsigned(count)):
                out[unsigned(done) + place] = null
        done, at = done + count, at + (length if is_packed else 1)


@inlined
def plain_at(data: np.ndarray, at: int, size: int) -> int:
    return word_at(data, at) if size == 8 else half_word_at(data, at)


@inlined
def is_repeated(data: np.ndarray, at: int, size: int, count: int) -> bool:
    """Whether so many plain values are all the same."""
    if plain_at(data, at, size) != plain_at(data, at + size * (count - 1), size):
        return False
    differences = False
    for index in range(size * (count - 1)):
        differences |= data[unsigned(at + index)] != data[unsigned(at + size + index)]
    return not differences


@routine
def read_plain(data: np.ndarray, at: int, end: int, size: int, out: np.ndarray) -> bool:
    """Of `size` bytes each."""
    if at + size * len(out) > end:
        return False
    for index in range(unsigned(len(out))):
        out[index] = (
            plain_at(data, at + 8 * signed(index), 8) if size == 8 else plain_at(data, at + 4 * signed(index), 4)
        )
    return True


@inlined
def _four_bytes(data: np.ndarray, at: int, step: int, index: int) -> int:
    """Written out, since LLVM makes vector instructions only of an innermost loop."""
    first, second = signed(data[unsigned(at) + index]), signed(data[unsigned(at + step) + index])
    third, fourth = signed(data[unsigned(at + 2 * step) + index]), signed(data[unsigned(at + 3 * step) + index])
    return first | (second << 8) | (third << 16) | (fourth << 24)


@inlined
def read_split(data: np.ndarray, at: int, end: int, out: np.ndarray) -> bool:
    """The first byte of every value, then the second, and so on to the eighth."""
    if at + 8 * len(out) != end:
        return False
    for index in range(unsigned(len(out))):
        low, high = _four_bytes(data, at, len(out), index), _four_bytes(data, at + 4 * len(out), len(out), index)
        out[index] = low | (high << 32)
    return True


@inlined
def read_deltas(data: np.ndarray, at: int, end: int, out: np.ndarray) -> bool:
    """The first value, then blocks of differences: their least, a width for each part, and the parts, bit-packed."""
    block, at = number_at(data, at, end)
    parts, at = number_at(data, at, end)
    count, at = number_at(data, at, end)
    first, at = number_at(data, at, end)
    if at > end or count != len(out) or not 0 < parts <= block < _LONGEST_RUN or block % (8 * parts):
        return False
    value, done, length, part, least, widths = unsigned(with_sign(first)), 1, block // parts, parts, 0, at
    out[0] = value
    while done < count:
        if part == parts:
            least, widths = number_at(data, at, end)
            at, part = widths + parts, 0
        width = signed(data[widths + part]) if at <= end else 0
        if width > 64 or at + length * width // 8 > end:
            return False
        mask, step = _low_bits(width), unsigned(with_sign(least))
        for index in range(unsigned(min(length, count - done))):
            bit = signed(index) * width
            bits = shift_right(word_at(data, at + (bit >> 3)), bit & 7)
            if width > 56:
                bits |= (word_at(data, at + (bit >> 3) + 8) << 1) << (63 - (bit & 7))
            value += step + unsigned(bits & mask)
            out[unsigned(done) + index] = value
        done, at, part = done + length, at + length * width // 8, part + 1
    return True
