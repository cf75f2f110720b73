"""Warps 2n and 2n + 1 of 32 lanes become warp n of 64.

Two rows become one if they are the same instruction: equal pc, operation, space, width and hint. Where the warps
have diverged, one runs alone until they meet again, and neither passes a barrier that the other has yet to reach.
"""

from collections.abc import Iterable, Iterator
from contextlib import closing

import numpy as np

from tracekit.support.jit import count_bits, entry_point, inlined, routine, trailing_zeros
from tracekit.trace.rows import Rows, common_stride, concat_rows, expand_lanes, make_rows, row_count, take_rows
from tracekit.trace.schema import EXIT, MAX_LANES, NULL, TEXTURE
from tracekit.trace.traits import HAS_LANES, IS_COLLECTIVE
from tracekit.trace.transform.backlog import Backlog

WINDOW = 256  # rows that a diverged warp is searched for the instruction of the other


def paired(batches: Iterable[Rows]) -> Iterator[Rows]:
    with closing(Backlog()) as backlog:
        pairer = _Pairer(backlog)
        for rows in batches:
            odd = (rows.warp & 1).astype(bool)
            backlog.push(take_rows(rows, ~odd))
            pairer.odd = concat_rows([pairer.odd, take_rows(rows, odd)])
            yield from pairer.drain((int(rows.launch[-1]), int(rows.block[-1]), int(rows.warp[-1]) >> 1))
        yield from pairer.drain((NULL, NULL, NULL))


class _Pairer:
    """The even warps' rows wait in the backlog until those of their odd neighbours arrive."""

    def __init__(self, backlog: Backlog) -> None:
        self.backlog = backlog
        self.even = self.odd = make_rows(0)
        self.state = np.full(5, NULL, np.int64)  # the pair at hand, and the last pc of each of its warps

    def drain(self, unfinished: tuple[int, int, int]) -> Iterator[Rows]:
        """All that can be decided while more rows of the `unfinished` pair may come."""
        while True:
            while self.backlog and row_count(self.even) < WINDOW:
                self.even = concat_rows([self.even, self.backlog.pop()])
            both, evens = concat_rows([self.even, self.odd]), row_count(self.even)
            low, high = np.empty((2, row_count(both)), np.int64)
            count, i, j = _align(both, evens, bool(self.backlog), unfinished, self.state, low, high)
            if not count:
                return
            self.even, self.odd = take_rows(both, slice(i, evens)), take_rows(both, slice(j, None))
            yield _merged(both, low[:count], high[:count])


@inlined
def _pair_of(rows: Rows, row: int) -> tuple[int, int, int]:
    return np.int64(rows.launch[row]), rows.block[row], np.int64(rows.warp[row] >> 1)  # type: ignore[return-value]


@inlined
def _same_instruction(rows: Rows, a: int, b: int) -> bool:
    op = rows.op[a]
    if op != rows.op[b] or not HAS_LANES[op]:  # any two barriers meet; a bulk copy belongs to one thread
        return op == rows.op[b] and IS_COLLECTIVE[op]
    differs = (rows.pc[a] ^ rows.pc[b]) | (rows.space[a] ^ rows.space[b]) | (rows.width[a] ^ rows.width[b])
    differs |= (rows.cache[a] ^ rows.cache[b]) | (rows.texture[a] ^ rows.texture[b])
    return differs == 0 and (rows.address[a] == NULL) == (rows.address[b] == NULL)


@routine
def _distance(rows: Rows, start: int, end: int, wanted: int) -> int:
    """How many rows a warp runs before the wanted instruction; WINDOW if a barrier or its end comes first."""
    for row in range(start, min(end, start + WINDOW)):
        if IS_COLLECTIVE[rows.op[row]] or _pair_of(rows, row) != _pair_of(rows, start):
            break
        if _same_instruction(rows, row, wanted):
            return row - start
    return WINDOW


@inlined
def _even_goes_first(rows: Rows, i: int, j: int, evens: int, state: np.ndarray) -> bool:
    if IS_COLLECTIVE[rows.op[i]] or IS_COLLECTIVE[rows.op[j]]:
        return rows.op[j] == EXIT or not IS_COLLECTIVE[rows.op[i]]
    even_needs, odd_needs = _distance(rows, i, evens, j), _distance(rows, j, len(rows.op), i)
    # Both may come to the other's instruction, one of them in a later trip of a loop. Hardware runs the lower pc
    # first, but that misleads where only one has jumped back: then the shorter detour decides.
    even_looped, odd_looped = rows.pc[i] <= state[3], rows.pc[j] <= state[4]
    by_pc = even_looped == odd_looped and rows.pc[i] != rows.pc[j]
    if min(even_needs, odd_needs) == WINDOW or (by_pc and max(even_needs, odd_needs) < WINDOW):
        return rows.pc[i] <= rows.pc[j]
    return even_needs < odd_needs or (even_needs == odd_needs and not even_looped)


@entry_point
def _align(
    rows: Rows,
    evens: int,
    more_evens: bool,
    unfinished: tuple[int, int, int],
    state: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
) -> tuple[int, int, int]:
    """List the rows that give each new row's low and high lanes. The first `evens` rows are of even warps.

    It stops where it cannot see a whole window ahead, so the result does not depend on the batches.
    """
    count, i, j, end = 0, 0, evens, len(rows.op)
    while (i < evens or j < end) and not (more_evens and evens - i < WINDOW):
        even = i < evens and (j == end or _pair_of(rows, i) <= _pair_of(rows, j))
        odd = j < end and (i == evens or _pair_of(rows, j) <= _pair_of(rows, i))
        pair = _pair_of(rows, i if even else j)
        if pair == unfinished and end - j < WINDOW:
            break
        if pair != (state[0], state[1], state[2]):
            state[0], state[1], state[2] = pair
            state[3] = state[4] = NULL
        if even and odd and not _same_instruction(rows, i, j):
            even = _even_goes_first(rows, i, j, evens, state)
            odd = not even
        low[count], high[count] = i if even else NULL, j if odd else NULL
        count += 1
        if even:
            state[3] = rows.pc[i]
            i += 1
        if odd:
            state[4] = rows.pc[j]
            j += 1
    return count, i, j


def _merged(rows: Rows, low: np.ndarray, high: np.ndarray) -> Rows:
    first, last = np.where(low == NULL, high, low), np.where(high == NULL, low, high)
    both = np.flatnonzero(first != last)
    texels = np.count_nonzero(rows.space[first[both]] == TEXTURE)
    room = len(rows.shape_values) + MAX_LANES * (len(both) + 2 * texels)
    shapes = len(rows.shape_starts)
    pool = np.empty(shapes + len(both), np.int64), np.empty(room, np.int64)
    out = Rows._make([*(column.take(first) for column in rows[:-2]), *pool])
    out.shape_starts[:shapes], out.shape_values[: len(rows.shape_values)] = rows.shape_starts, rows.shape_values
    out.warp[:] >>= 1
    out.awaits[:] = out.cycles[:] = NULL  # they were those of one warp
    out.mask[:] = np.where(low == NULL, 0, out.mask) | np.where(high == NULL, 0, rows.mask[last] << 32)
    for name, combine in (("instructions", np.maximum), ("lanes", np.add), ("tensor_macs", np.add)):
        a, b = getattr(out, name)[both], getattr(rows, name)[last[both]]
        getattr(out, name)[both] = np.where(np.minimum(a, b) == NULL, NULL, combine(a, b))
    shapes = _join_lanes(rows, out, both, low, high, np.empty(MAX_LANES, np.int64))
    return out._replace(
        shape_starts=out.shape_starts[: shapes + 1], shape_values=out.shape_values[: out.shape_starts[shapes]]
    )


@entry_point
def _join_lanes(rows: Rows, out: Rows, both: np.ndarray, low: np.ndarray, high: np.ndarray, lanes: np.ndarray) -> int:
    """Give the rows of `out` that come from two warps their addresses. New shapes follow those of `rows`."""
    shapes = len(rows.shape_starts) - 1
    starts, values = rows.shape_starts, rows.shape_values
    for row in both:
        if IS_COLLECTIVE[out.op[row]] or out.address[row] == NULL:
            continue
        a, b, mask, end = low[row], high[row], out.mask[row], out.shape_starts[shapes]
        if out.space[row] == TEXTURE:
            for half in (a, b):
                for k in range(3 * count_bits(rows.mask[half])):
                    out.shape_values[end] = values[starts[rows.shape[half]] + k]
                    end += 1
        else:
            for half, half_mask in ((a, rows.mask[a]), (b, rows.mask[b] << 32)):
                expand_lanes(half_mask, rows.address[half], rows.stride[half], rows.shape[half], starts, values, lanes)
            out.address[row], out.shape[row] = lanes[trailing_zeros(mask)], NULL
            regular, out.stride[row] = common_stride(lanes, mask)
            if regular:
                continue
            while mask:
                out.shape_values[end] = lanes[trailing_zeros(mask)] - out.address[row]
                end += 1
                mask &= mask - 1
        out.shape[row] = shapes
        shapes += 1
        out.shape_starts[shapes] = end
    return shapes
