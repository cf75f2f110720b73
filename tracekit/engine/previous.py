"""What the shape stage must know of the rows before a row group."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tracekit.engine.setup import Setup
from tracekit.models.scheduling.turns import Issued, is_one_instruction, issued, must_wait
from tracekit.support.jit import brief_entry_point, inlined, signed
from tracekit.trace import schema as s
from tracekit.trace.rows import Rows, lane_matrix, take_rows

_COLUMNS = ("launch", "block", "warp", "op", "space", "pc")


class Previous(NamedTuple):
    """The row before a row group."""

    launch: int = -1
    block: int = -1
    warp: int = -1
    op: int = -1
    space: int = -1
    pc: int = -1
    streak: int = 0  # the instructions that its warp had issued before it, since it last had to wait
    target_mask: int = 0  # if it is the shared half of an asynchronous copy: its lanes, and their addresses
    targets: np.ndarray = np.zeros(s.MAX_LANES, np.int64)


def last_row(setup: Setup, rows: Rows, before: Callable[[], Previous]) -> Previous:
    """`before` is called only if these rows are all one streak, so that row groups need not wait for each other."""
    streak, is_open = _last_streak(setup.machine, setup.launches, rows, Previous())
    if is_open:
        streak, _ = _last_streak(setup.machine, setup.launches, rows, before())
    previous = Previous(*(getattr(rows, name).item(-1) for name in _COLUMNS))._replace(streak=int(streak))
    if previous.op == s.ASYNC_STORE and rows.address[-1] != s.NULL:
        targets = np.ascontiguousarray(lane_matrix(take_rows(rows, slice(-1, None)))[0])
        return previous._replace(target_mask=int(rows.mask[-1]), targets=targets)
    return previous


@inlined
def issued_in(rows: Rows, row: int) -> Issued:
    return issued(signed(rows.op[row]), signed(rows.space[row]), rows.pc[row])


@inlined
def warp_in(rows: Rows, row: int) -> tuple[int, int, int]:
    return signed(rows.launch[row]), signed(rows.block[row]), signed(rows.warp[row])


@inlined
def row_before(rows: Rows, previous: Previous, row: int) -> tuple[tuple[int, int, int], Issued]:
    """Its warp, and what it is."""
    if row:
        return warp_in(rows, row - 1), issued_in(rows, row - 1)
    return (previous.launch, previous.block, previous.warp), issued(previous.op, previous.space, previous.pc)


@brief_entry_point
def _last_streak(machines: np.ndarray, launches: np.ndarray, rows: Rows, before: Previous) -> tuple[int, bool]:
    """Also returns whether `before` mattered."""
    streak = 0
    for row in range(len(rows.op) - 1, -1, -1):
        warp, last = row_before(rows, before, row)
        this, launch = issued_in(rows, row), launches[rows.launch[row]]
        if warp != warp_in(rows, row) or must_wait(machines[0], launch, last, this, signed(rows.awaits[row])):
            return streak, row == 0
        streak += not is_one_instruction(last, this)
    return before.streak + streak, True
