"""Warp n of 64 lanes becomes warps 2n and 2n + 1 of 32.

A half runs the accesses in which it has an active lane, and every barrier.
"""

from collections.abc import Iterable, Iterator
from contextlib import closing

import numpy as np

from tracekit.support.jit import count_bits, entry_point, shift_right, trailing_zeros
from tracekit.trace.rows import Rows, concat_rows, row_count, take_rows
from tracekit.trace.schema import NULL, TEXTURE
from tracekit.trace.traits import HAS_LANES, IS_COLLECTIVE
from tracekit.trace.transform.backlog import Backlog

_HALF = (1 << 32) - 1


def split(batches: Iterable[Rows], threads: np.ndarray) -> Iterator[Rows]:
    """`threads` is the size of each launch's blocks, or 0 where that is unknown."""
    last_warp = None
    carried = np.zeros((2, 2), np.int64)
    with closing(Backlog()) as backlog:  # the upper half of the last warp so far, which may go on in the next batch
        for rows in batches:
            place = np.stack([rows.launch, rows.block, rows.warp])
            begins = np.append(last_warp != place[:, 0].tolist(), np.diff(place).any(axis=0))
            last_warp = place[:, -1].tolist()
            warp_number = np.tile(begins.cumsum(), 2)  # 0 for a warp that began in an earlier batch
            halves, runs = _halves(rows, begins, threads, carried)
            rank = 2 * warp_number + (halves.warp & 1)
            order = np.flatnonzero(runs)[np.argsort(rank[runs], kind="stable")]
            before, last_upper = np.searchsorted(rank[order], [1, 2 * warp_number[-1] + 1])
            yield take_rows(halves, order[:before])
            if begins.any():
                while backlog:
                    yield backlog.pop()
                yield take_rows(halves, order[before:last_upper])
            backlog.push(take_rows(halves, order[last_upper:]))
        while backlog:
            yield backlog.pop()


def _halves(rows: Rows, begins: np.ndarray, threads: np.ndarray, carried: np.ndarray) -> tuple[Rows, np.ndarray]:
    """The lower half of every row, then the upper halves, and whether each of them runs."""
    count = row_count(rows)
    listed = rows.shape[rows.shape != NULL]
    halves = concat_rows([rows, rows])._replace(
        shape_starts=np.zeros(2 * len(listed) + 1, np.int64),
        shape_values=np.empty(np.diff(rows.shape_starts)[listed].sum(), np.int64),
    )
    halves.awaits[:] = halves.cycles[:] = NULL  # they counted rows that a half may skip
    runs = np.empty(2 * count, bool)
    shapes = _halve_lanes(rows, halves, threads, runs)
    halves.tensor_macs[count:][runs[:count] & (rows.tensor_macs != NULL)] = 0  # the lower half keeps them
    _halve_counts(rows, halves, begins, threads, runs, carried)
    return halves._replace(shape_starts=halves.shape_starts[: shapes + 1]), runs


@entry_point
def _halve_lanes(rows: Rows, halves: Rows, threads: np.ndarray, runs: np.ndarray) -> int:
    shapes, count = 0, len(rows.op)
    for row in range(count):
        op, whole, shape, block_size = rows.op[row], rows.mask[row], rows.shape[row], threads[rows.launch[row]]
        position = rows.shape_starts[shape] if shape != NULL else 0
        for half in range(2):
            out, warp, mask = half * count + row, 2 * rows.warp[row] + half, shift_right(whole, 32 * half) & _HALF
            halves.warp[out], halves.mask[out], halves.shape[out] = warp, mask, NULL
            if IS_COLLECTIVE[op]:
                runs[out] = mask != 0 or block_size == 0 or 32 * warp < block_size
                continue
            # A copy, or any row without lanes, is one request, whoever else is active: it goes with its first lane.
            runs[out] = mask != 0 and (HAS_LANES[op] or trailing_zeros(whole) >> 5 == half)
            if not runs[out] or rows.address[row] == NULL:
                continue
            if shape == NULL:
                halves.address[out] += (32 * half + trailing_zeros(mask) - trailing_zeros(whole)) * rows.stride[row]
                continue
            size, first = count_bits(mask), rows.shape_values[position]
            if not HAS_LANES[op] or rows.space[row] == TEXTURE:
                size, first = rows.shape_starts[shape + 1] - position if not HAS_LANES[op] else 3 * size, 0
            start = halves.shape_starts[shapes]
            for k in range(size):
                halves.shape_values[start + k] = rows.shape_values[position + k] - first
            halves.address[out] += first
            halves.shape[out] = shapes
            shapes += 1
            halves.shape_starts[shapes] = start + size
            position += size
    return shapes


@entry_point
def _halve_counts(
    rows: Rows, halves: Rows, begins: np.ndarray, threads: np.ndarray, runs: np.ndarray, carried: np.ndarray
) -> None:
    """The instructions between rows have no masks: both halves run them, and share their lanes evenly.

    `carried` holds each half's instructions and lanes from the rows that it has skipped.
    """
    count = len(rows.op)
    for row in range(count):
        block_size = threads[rows.launch[row]]
        has_upper = block_size == 0 or 64 * rows.warp[row] + 32 < block_size
        between = max(rows.lanes[row] - count_bits(rows.mask[row]), 0)
        upper_share = between // 2 if has_upper else 0
        for half in range(2):
            out = half * count + row
            if begins[row]:
                carried[half, 0] = carried[half, 1] = 0
            carried[half, 0] += max(rows.instructions[row] - (0 if runs[out] else 1), 0)
            carried[half, 1] += (upper_share if half else between - upper_share) + count_bits(halves.mask[out])
            if runs[out]:
                if rows.instructions[row] != NULL:
                    halves.instructions[out] = min(carried[half, 0], (1 << 31) - 1)
                if rows.lanes[row] != NULL:
                    halves.lanes[out] = carried[half, 1]
                carried[half, 0] = carried[half, 1] = 0
