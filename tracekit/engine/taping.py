"""The shape stage's third pass: from rows and their templates to each warp's tape, and the marks for the planner."""

from typing import NamedTuple

import numpy as np

from tracekit.engine import tape
from tracekit.engine.locate import Located
from tracekit.engine.previous import Previous, warp_in
from tracekit.engine.stretch import (
    BEGINS_WARP,
    HAS_PATH,
    HAS_WAITED,
    IS_INSTRUCTION,
    IS_MARK,
    STRETCH,
    TAPE_FLAGS,
    end_of_stretch,
    judge_rows,
    note_rows,
)
from tracekit.engine.templates import NO_ADDRESSES, Templates
from tracekit.models import kinds
from tracekit.models.access.instruction import shift_of_accesses
from tracekit.models.machine import Record, integers
from tracekit.models.scheduling import waits
from tracekit.models.scheduling.turns import is_overdue
from tracekit.models.sm.paths import path_number
from tracekit.support.jit import inlined, on_stack, routine, signed, unsigned
from tracekit.trace import schema as s
from tracekit.trace.rows import Rows

# A warp's rows in one row group. Its last mark is an END, even if the next row group has more. A launch's highest
# `top_pc` is that of all its rows.
PIECE = integers("launch", "block", "warp", "start", "first_mark", "top_pc")
USED = integers("cells", "pieces", "marks", "signals")


class Shaped(NamedTuple):
    """What the first two passes have found."""

    rows: Rows
    templates: Templates
    located: Located


class Taped(NamedTuple):
    cells: np.ndarray
    pieces: np.ndarray
    marks: np.ndarray
    used: np.ndarray  # one record of USED


@routine
def write_tape(
    machines: np.ndarray, launches: np.ndarray, with_pc: int, shaped: Shaped, previous: Previous, out: Taped
) -> None:
    """A row that neither touches a cache nor starts a turn gets no cell."""
    (rows, templates, _), machine, cells, stretch = shaped, machines[0], out.cells, on_stack(STRETCH)
    streak, turns, last_flags = previous.streak, 0, 0  # of the warp; the turns since its last mark
    work_at, first_work, second_work = 0, tape.FULL, 0  # the cells of work that rows add to
    first = end = 0  # of the stretch's rows; of the cells
    while first < len(rows.op):
        stop = end_of_stretch(rows, first)
        top_pc = note_rows(rows, previous, first, stop, stretch)
        judge_rows(machine, launches[unsigned(rows.launch[first])], rows, templates, first, stop, stretch)
        for position in range(stop - first):
            n, row = unsigned(position), unsigned(first + position)
            flags = stretch.flags[n]
            if flags & BEGINS_WARP or not end:
                _begin_piece(rows, row, turns, end, out)
                turns = 0
            streak = 0 if flags & HAS_WAITED else streak + (flags & IS_INSTRUCTION != 0)
            new_turn = flags & HAS_WAITED != 0 or (is_overdue(streak) and flags & IS_INSTRUCTION != 0)
            is_unlike = (flags ^ last_flags) & tape.IS_SCHEDULED != 0
            opens_work = new_turn or is_unlike or tape.is_full(first_work, second_work)
            if opens_work or flags & (IS_MARK | HAS_PATH):
                kind, turns = kinds.NOTHING, turns + new_turn
                if flags & IS_MARK:
                    kind, turns = _mark_row(rows, row, turns, out), 0
                if opens_work:
                    work_at, first_work = end + 1 + with_pc, 0
                    second_work = tape.packed_awaits(signed(rows.awaits[row]))
                in_header = (flags & TAPE_FLAGS) | (tape.NEW_TURN * new_turn) | (tape.HAS_WORK * opens_work)
                end = _write_row(machine, with_pc, shaped, row, (kind, in_header), cells, end)
            first_work, second_work = first_work + stretch.first_work[n], second_work + stretch.second_work[n]
            cells[unsigned(work_at)], cells[unsigned(work_at + 1)], last_flags = first_work, second_work, flags
        piece = out.pieces[out.used[0].pieces - 1]
        piece.top_pc, first = max(piece.top_pc, top_pc), stop
    if end:
        _mark(out, waits.END, turns)
    out.used[0].cells = end


@inlined
def _begin_piece(rows: Rows, row: int, last_turns: int, start: int, out: Taped) -> None:
    """`last_turns` are those of the piece before, since its last mark."""
    used = out.used[0]
    if used.pieces:
        _mark(out, waits.END, last_turns)
    piece, used.pieces = out.pieces[unsigned(used.pieces)], used.pieces + 1
    piece.launch, piece.block, piece.warp = warp_in(rows, row)
    piece.start, piece.first_mark, piece.top_pc = start, used.marks, 0


@inlined
def _mark(out: Taped, kind: int, turns: int) -> None:
    used = out.used[0]
    mark, used.marks = out.marks[unsigned(used.marks)], used.marks + 1
    mark.kind, mark.turns = kind, turns


@inlined
def _write_row(
    machine: Record, with_pc: int, shaped: Shaped, row: int, told: tuple[int, int], cells: np.ndarray, at: int
) -> int:
    """All but its work. `told` has its kind, unless it has a template, and its flags. Returns where its cells end."""
    (rows, templates, located), (kind, flags), hint = shaped, told, s.NULL
    number, end = templates.of_row[row], at + tape.accesses_offset(flags, with_pc)
    if number != NO_ADDRESSES:
        template = templates.records[unsigned(number)]
        shift = shift_of_accesses(machine, template.space, rows.address[row] - template.address)
        _copy_accesses(template, templates.cells, shift, cells, end)
        kind, hint, end = template.kind, template.hint, end + template.length
    path, prefetch, buffer = path_number(kind, hint), rows.l2_prefetch[row], signed(located.buffers[row])
    cells[unsigned(at + with_pc)] = rows.pc[row]
    cells[unsigned(at)] = tape.make_header(path, flags, prefetch, end - at - 1, buffer)
    return end


@inlined
def _mark_row(rows: Rows, row: int, turns: int, out: Taped) -> int:
    """For a barrier, an arrival or a wait. Returns its kind."""
    op, used = rows.op[row], out.used[0]
    if op == s.BARRIER:
        _mark(out, waits.BARRIER, turns)
        return kinds.BARRIER
    mark, used.signals = out.marks[unsigned(used.marks)], used.signals + 1
    mark.address, mark.arrivals = rows.address[row], rows.arrivals[row]
    _mark(out, waits.WAIT if op == s.WAIT else waits.ARRIVE, turns)
    return kinds.WAIT if op == s.WAIT else kinds.ARRIVE


@inlined
def _copy_accesses(template: Record, source: np.ndarray, shift: int, cells: np.ndarray, at: int) -> None:
    """Every other cell of a store is a mask of words, which does not move."""
    start, length, has_words, index = template.start, template.length, template.has_words, 0
    while index < length:
        cells[unsigned(at + index)] = source[unsigned(start + index)] + (0 if index & has_words else shift)
        index += 1
