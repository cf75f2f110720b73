"""The shape stage's third pass: from rows and their templates to each warp's tape, and the marks for the planner."""

from typing import NamedTuple

import numpy as np

from tracekit.engine import tape
from tracekit.engine.locate import Located
from tracekit.engine.previous import Previous, issued_in
from tracekit.engine.templates import NO_ADDRESSES, Templates
from tracekit.models import kinds
from tracekit.models.access.instruction import shift_of_accesses
from tracekit.models.machine import Record, integers
from tracekit.models.scheduling import waits
from tracekit.models.scheduling.turns import SIGNAL, Issued, is_one_instruction, is_overdue, issued, must_wait
from tracekit.models.sm.paths import path_number
from tracekit.models.timing.work import Work, instructions_of, is_after_pause, work_of_row
from tracekit.support.jit import inlined, routine, signed, unsigned
from tracekit.trace import schema as s
from tracekit.trace.rows import Rows

# A warp's rows in one row group. Its last mark is an END, even if the next row group has more.
PIECE = integers("launch", "block", "warp", "start", "first_mark", "top_pc")
USED = integers("cells", "pieces", "marks", "signals")
_STRIDE = 8  # rows, in the search for a warp's end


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


class _Run(NamedTuple):
    """Some rows of one warp, and what came before them."""

    first: int
    end: int
    last: Issued
    streak: int


@routine
def write_tape(
    machines: np.ndarray, launches: np.ndarray, with_pc: int, shaped: Shaped, previous: Previous, out: Taped
) -> None:
    rows, used, first = shaped.rows, out.used[0], 0
    while first < len(rows.op):
        piece, used.pieces = out.pieces[unsigned(used.pieces)], used.pieces + 1
        launch, block, warp = _warp_of(rows, first)
        piece.launch, piece.block, piece.warp = launch, block, warp
        piece.start, piece.first_mark = used.cells, used.marks
        last, end = Issued(s.NULL, 0, s.NULL), _end_of_warp(rows, first)
        if not first and (launch, block, warp) == (previous.launch, previous.block, previous.warp):
            last = issued(previous.op, previous.space, previous.pc)
        run = _Run(first, end, last, previous.streak)
        _mark(out, waits.END, _write_run(machines[0], launches[unsigned(launch)], with_pc, shaped, run, out))
        piece.top_pc, first = _highest(rows.pc[first:end]), end


@inlined
def _highest(values: np.ndarray) -> int:
    highest = 0
    for value in values:
        highest = max(highest, value)
    return highest


@inlined
def _warp_of(rows: Rows, position: int) -> tuple[int, int, int]:
    row = unsigned(position)
    return signed(rows.launch[row]), signed(rows.block[row]), signed(rows.warp[row])


@inlined
def _end_of_warp(rows: Rows, first: int) -> int:
    warp, end = _warp_of(rows, first), first + 1
    for step in (_STRIDE, 1):
        while end + step <= len(rows.op) and _warp_of(rows, end + step - 1) == warp:
            end += step
    return end


@inlined
def _mark(out: Taped, kind: int, turns: int) -> None:
    used = out.used[0]
    mark, used.marks = out.marks[unsigned(used.marks)], used.marks + 1
    mark.kind, mark.turns = kind, turns


@inlined
def _write_run(machine: Record, launch: Record, with_pc: int, shaped: Shaped, run: _Run, out: Taped) -> int:
    """Returns the turns since its last mark. A row that neither touches a cache nor starts a turn gets no cell."""
    (rows, templates, located), cells, used = shaped, out.cells, out.used[0]
    last, streak, turns, end = run.last, run.streak, 0, used.cells
    work_at, first_work, second_work, scheduled = 0, tape.FULL, 0, 0
    for row in range(unsigned(run.first), unsigned(run.end)):
        this, awaits = issued_in(rows, row), signed(rows.awaits[row])
        has_waited = must_wait(machine, launch, last, this, awaits)
        streak = 0 if has_waited else streak + (not is_one_instruction(last, this))
        new_turn = has_waited or is_overdue(last, this, streak)
        was_scheduled, scheduled = scheduled, tape.IS_SCHEDULED * (rows.cycles[row] != s.NULL)
        opens_work = new_turn or tape.is_full(first_work, second_work) or scheduled != was_scheduled
        instructions = instructions_of(launch, last, this, signed(rows.instructions[row]), awaits)
        number, kind, passes = templates.of_row[row], kinds.NOTHING, 0
        turns += new_turn
        if number != NO_ADDRESSES:
            kind, passes = templates.records[unsigned(number)].kind, templates.records[unsigned(number)].passes
        elif this.op == s.BARRIER or this.traits & SIGNAL:
            kind, turns = _mark_row(rows, row, turns, out), 0
        if opens_work or kind != kinds.NOTHING:
            first_access = end + 1 + with_pc + tape.WORK_CELLS * opens_work
            flags, hint, length = (tape.NEW_TURN * new_turn) | (tape.HAS_WORK * opens_work) | scheduled, s.NULL, 0
            if number != NO_ADDRESSES:
                template = templates.records[unsigned(number)]
                hint, length = template.hint, template.length
                shift = shift_of_accesses(machine, template.space, rows.address[row] - template.address)
                _copy_accesses(template, templates.cells, shift, cells, first_access)
                flags |= tape.AFTER_PAUSE if template.has_words and is_after_pause(machine, last, instructions) else 0
            path, prefetch, buffer = path_number(kind, hint), rows.l2_prefetch[row], signed(located.buffers[row])
            cells[unsigned(end + with_pc)] = this.pc
            cells[unsigned(end)] = tape.make_header(path, flags, prefetch, first_access + length - end - 1, buffer)
            end = first_access + length
            if opens_work:
                work_at, first_work, second_work = first_access - tape.WORK_CELLS, 0, tape.packed_awaits(awaits)
        listed = Work(instructions, passes, rows.tensor_macs[row], signed(rows.cycles[row]))
        work = tape.packed_work(work_of_row(machine, launch, (last, this), listed))
        first_work, second_work, last = first_work + work[0], second_work + work[1], this
        cells[unsigned(work_at)], cells[unsigned(work_at + 1)] = first_work, second_work
    used.cells = end
    return turns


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
    start, has_words, index = template.start, template.has_words, 0
    while index < template.length:
        cells[unsigned(at + index)] = source[unsigned(start + index)] + (0 if index & has_words else shift)
        index += 1
