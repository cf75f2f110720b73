"""What each of a few hundred rows means for its warp's tape, as far as it and the row before it tell.

These loops have no state, so they become vector instructions. That leaves little for `taping.py` to do row by row.
"""

import numpy as np

from tracekit.engine import tape
from tracekit.engine.previous import Previous, issued_in, row_before, warp_in
from tracekit.engine.templates import Templates, has_path, passes_in
from tracekit.models.machine import Record, record_type
from tracekit.models.scheduling.turns import SIGNAL, Issued, is_one_instruction, must_wait
from tracekit.models.timing.work import Work, instructions_of, is_after_pause, work_of_row
from tracekit.support.jit import copied, inlined, signed, unsigned
from tracekit.trace import schema as s
from tracekit.trace.rows import Rows

MOST_ROWS = 256
# A row's flags. The second half of an asynchronous copy is no instruction; a mark is a barrier or a signal.
BEGINS_WARP, HAS_WAITED, IS_INSTRUCTION, IS_MARK, HAS_PATH = (1 << bit for bit in range(5))
TAPE_FLAGS = tape.IS_SCHEDULED | tape.AFTER_PAUSE  # it has these too, and they go into its header
assert TAPE_FLAGS % (2 * HAS_PATH) == 0
STRETCH = record_type(
    **dict.fromkeys(("flags", "first_work", "second_work"), (np.int64, MOST_ROWS)),
    **dict.fromkeys(("ops", "traits", "pcs"), (np.int64, 1 + MOST_ROWS)),  # these begin with the row before
)


@inlined
def end_of_stretch(rows: Rows, first: int) -> int:
    """A stretch is within one launch."""
    end = min(first + MOST_ROWS, len(rows.op))
    if rows.launch[end - 1] != rows.launch[first]:
        end = first + 1
        while rows.launch[end] == rows.launch[first]:
            end += 1
    return end


@inlined
def note_rows(rows: Rows, previous: Previous, first: int, end: int, stretch: Record) -> int:
    """What each row is, and whether it begins its warp. Returns the highest pc."""
    warp, last = row_before(rows, previous, first)
    stretch.ops[0], stretch.traits[0], stretch.pcs[0] = last
    stretch.flags[0], top_pc = BEGINS_WARP * (warp != warp_in(rows, first)), 0
    for n in range(1, end - first):
        row, before = unsigned(first + n), unsigned(first + n - 1)
        is_new = (rows.block[row] != rows.block[before]) | (rows.warp[row] != rows.warp[before])
        stretch.flags[unsigned(n)] = BEGINS_WARP * is_new
    for n in range(end - first):
        this, place = issued_in(rows, unsigned(first + n)), unsigned(n + 1)
        stretch.ops[place], stretch.traits[place], stretch.pcs[place] = this
        top_pc = max(top_pc, this.pc)
    return top_pc


@inlined
def _issued_at(stretch: Record, place: int) -> Issued:
    return Issued(stretch.ops[unsigned(place)], stretch.traits[unsigned(place)], stretch.pcs[unsigned(place)])


@inlined
def judge_rows(
    machine: Record, launch: Record, rows: Rows, templates: Templates, first: int, end: int, stretch: Record
) -> None:
    """After `note_rows`: the other flags, and the work."""
    machine, launch = copied(machine), copied(launch)
    for position in range(end - first):
        row, n = unsigned(first + position), unsigned(position)
        last, this, flags = _issued_at(stretch, position), _issued_at(stretch, position + 1), stretch.flags[n]
        last = Issued(s.NULL, 0, s.NULL) if flags & BEGINS_WARP else last
        awaits, cycles, macs = signed(rows.awaits[row]), signed(rows.cycles[row]), rows.tensor_macs[row]
        instructions = instructions_of(launch, last, this, signed(rows.instructions[row]), awaits)
        outline = signed(templates.outlines[unsigned(templates.of_row[row] + 1)])
        flags |= HAS_WAITED * must_wait(machine, launch, last, this, awaits)
        flags |= IS_INSTRUCTION * (not is_one_instruction(last, this))
        flags |= IS_MARK * ((this.op == s.BARRIER) | (this.traits & SIGNAL != 0))
        flags |= HAS_PATH * has_path(outline)
        flags |= tape.IS_SCHEDULED * (cycles != s.NULL) | tape.AFTER_PAUSE * is_after_pause(machine, last, instructions)
        work = work_of_row(machine, launch, (last, this), Work(instructions, passes_in(outline), macs, cycles))
        stretch.flags[n] = flags
        stretch.first_work[n], stretch.second_work[n] = tape.packed_work(work)
