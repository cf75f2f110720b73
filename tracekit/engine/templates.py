"""Works each distinct instruction out once. Most differ from an earlier one only by a shift of all their addresses."""

from typing import NamedTuple

import numpy as np

from tracekit.engine.setup import Setup
from tracekit.models import kinds
from tracekit.models.access.footprint import MOST_LINES, Footprint, Output
from tracekit.models.access.instruction import (
    INSTRUCTION_FIELDS,
    Scratch,
    bulk_copy,
    copy_conflicts,
    lane_access,
    operand_read,
    period_of,
    remote_access,
    tensor_copy,
    texture_fetch,
)
from tracekit.models.access.tensor import OUTSIDE, corner_of
from tracekit.models.machine import Record, integers, record_type
from tracekit.support.allocate import grown, scratch, zeros
from tracekit.support.hashes import MIXER
from tracekit.support.jit import (
    entry_point,
    inlined,
    low_product,
    routine,
    shift_right,
    signed,
    trailing_zeros,
    unsigned,
)
from tracekit.trace import schema as s
from tracekit.trace.rows import Rows, expand_lanes, row_count
from tracekit.trace.traits import IS_ACCESS, IS_BULK, IS_TENSOR

NO_ADDRESSES = -1
_NO_PARTNER, _EARLIER_PARTNER = -1, -2
_MEMO_BITS = 12
_BANK_BYTES = 128
_MOST_CELLS = 2 * 64 * 8 * 2  # of a row that is no bulk copy: eight words a lane, each across two lines

TEMPLATE = record_type(
    opcode=np.int64,  # op, space, hint, width and receivers, packed
    stride=np.int64,
    offsets=np.int64,  # the row's `shape`; for a tensor copy, its map
    partner=np.int64,  # for the global half of an asynchronous copy: the template and the bank of its shared half
    phase=np.int64,  # its address modulo the period of its space
    **INSTRUCTION_FIELDS,
    low=np.int64,  # the extent of its bytes, from `address`
    high=np.int64,
)


class Matched(NamedTuple):
    rows: int
    templates: int
    cells: int  # of the templates
    tape_cells: int  # that the rows' accesses take on the tape
    top_address: int  # of any access's first lane
    masks: int  # every lane that is active in any
    kinds: int  # a bit for each that occurs


_PROGRESS = integers(*Matched._fields)


class Templates(NamedTuple):
    of_row: np.ndarray  # a position in `records`, or NO_ADDRESSES
    records: np.ndarray
    cells: np.ndarray  # the accesses of each template, at its own address
    outlines: np.ndarray  # [1 + template]: what every row must know of it, close together; the first is 0


class _Work(NamedTuple):
    memo: np.ndarray  # [hash of an instruction]: a template, plus 1
    scratch: Scratch
    footprint: Footprint
    progress: np.ndarray
    first_targets: int  # the lanes of an asynchronous copy's shared half that came just before these rows


@inlined
def has_path(outline: int) -> int:
    """Whether its instruction goes to any cache."""
    return outline & 1


@inlined
def passes_in(outline: int) -> int:
    return outline >> 1


def match_templates(
    setup: Setup, rows: Rows, lanes: Scratch, footprint: Footprint, first_targets: int
) -> tuple[Templates, Matched]:
    """A tensor copy's `address` becomes that of its box, if the box is within the tensor."""
    count = row_count(rows)
    cells, outlines = scratch(16 * count + 2 * _MOST_CELLS), scratch(1 + count, np.int32)
    found, outlines[0] = Templates(scratch(count, np.int32), scratch(count, TEMPLATE), cells, outlines), 0
    work = _Work(zeros(1 << _MEMO_BITS, np.int32), lanes, footprint, zeros(1, _PROGRESS), first_targets)
    # With None for a table, numba leaves its model uncompiled.
    surfaces, boxes = (table if len(table) else None for table in (setup.surfaces, setup.boxes))
    done = work.progress[0]
    while not _match(setup.machine, surfaces, boxes, rows, found, work):
        found = found._replace(cells=grown(found.cells[: done["cells"]], at_least=3 * done["cells"] + 2 * MOST_LINES))
    matched = Matched._make(done.item())
    return found._replace(records=found.records[: matched.templates]), matched


@entry_point
def _match(
    machines: np.ndarray,
    surfaces: np.ndarray | None,
    boxes: np.ndarray | None,
    rows: Rows,
    found: Templates,
    work: _Work,
) -> bool:
    """False if `found.cells` must grow before it can go on."""
    machine, done, out = machines[0], work.progress[0], Output(work.footprint, found.cells)
    for row in range(unsigned(done.rows), unsigned(len(rows.op))):
        op, space, address = signed(rows.op[row]), signed(rows.space[row]), rows.address[row]
        if not IS_ACCESS[unsigned(op)] or address == s.NULL:
            found.of_row[row] = NO_ADDRESSES
            continue
        done.top_address = max(done.top_address, address)
        hint, width, mask, stride = signed(rows.cache[row]), signed(rows.width[row]), rows.mask[row], rows.stride[row]
        offsets, partner, receivers, is_unique = signed(rows.shape[row]), _NO_PARTNER, s.NULL, space == s.TEXTURE
        if op == s.ASYNC_LOAD:
            partner = _partner_of(rows, found, signed(row), work.first_targets)
        elif op in (s.BULK_LOAD, s.TENSOR_LOAD):
            receivers = signed(rows.receivers[row])
        if boxes is not None and IS_TENSOR[op]:
            offsets = signed(rows.tensor_map[row])
            corner = corner_of(boxes[offsets], rows.shape_values[rows.shape_starts[rows.shape[row]] :])
            is_unique = corner == OUTSIDE
            rows.address[row] = address = boxes[offsets].address if is_unique else corner
        opcode = op | (space << 8) | ((hint + 1) << 12) | ((width & 0xFFFFFF) << 20) | ((receivers + 1) << 44)
        phase = address & (period_of(machine, space) - 1)
        key = opcode ^ (offsets << 32) ^ (phase << 52) ^ (stride << 28) ^ (partner << 24) ^ low_product(mask, 3)
        slot = unsigned(shift_right(low_product(key, MIXER), 64 - _MEMO_BITS))
        known = work.memo[slot] - 1
        template = found.records[unsigned(max(known, 0))]
        differs = (template.opcode ^ opcode) | (template.mask ^ mask) | (template.stride ^ stride)
        differs |= (template.offsets ^ offsets) | (template.phase ^ phase) | (template.partner ^ partner)
        if known < 0 or differs or is_unique:
            if done.cells + (2 * MOST_LINES if IS_BULK[op] or IS_TENSOR[op] else _MOST_CELLS) > len(found.cells):
                done.rows = row
                return False
            known = done.templates
            if not is_unique:
                work.memo[slot] = known + 1
            template = found.records[unsigned(known)]
            template.op, template.space, template.hint, template.width = op, space, hint, width
            template.opcode, template.mask, template.stride, template.offsets = opcode, mask, stride, offsets
            template.phase, template.address, template.start = phase, address, done.cells
            template.partner, template.receivers, template.low, template.high = partner, receivers, 0, 0
            if surfaces is not None and space == s.TEXTURE:
                texels = rows.shape_values[rows.shape_starts[offsets] :]
                texture_fetch(machine, template, surfaces[rows.texture[row]], texels, out)
            elif boxes is not None and IS_TENSOR[op]:
                coordinates = rows.shape_values[rows.shape_starts[rows.shape[row]] :]
                tensor_copy(template, boxes[offsets], coordinates, out)
            else:
                _work_out(machine, template, rows.shape_starts, rows.shape_values, work.scratch, out)
                if partner != _NO_PARTNER:
                    _pair_halves(machine, template, rows, signed(row), work)
            done.masks, done.kinds = done.masks | mask, done.kinds | 1 << template.kind
            done.templates += 1
            found.outlines[done.templates] = (template.passes << 1) | (template.kind != kinds.NOTHING)
            done.cells += template.length
        found.of_row[row] = known
        done.tape_cells += template.length
    return True


@inlined
def _partner_of(rows: Rows, found: Templates, row: int, first_targets: int) -> int:
    if not row:
        return _EARLIER_PARTNER if first_targets else _NO_PARTNER
    if rows.op[row - 1] != s.ASYNC_STORE or found.of_row[row - 1] == NO_ADDRESSES:
        return _NO_PARTNER
    return found.of_row[row - 1] * _BANK_BYTES + rows.address[row - 1] % _BANK_BYTES


@routine
def _pair_halves(machine: Record, template: Record, rows: Rows, row: int, work: _Work) -> None:
    mask, last = work.first_targets, row - 1
    if row:
        mask, starts, values = rows.mask[last], rows.shape_starts, rows.shape_values
        shape = signed(rows.shape[last])
        expand_lanes(mask, rows.address[last], rows.stride[last], shape, starts, values, work.scratch.targets)
    copy_conflicts(machine, template, work.scratch, mask)


@inlined
def _extend(template: Record, offset: int) -> None:
    template.low, template.high = min(template.low, offset), max(template.high, offset + template.width)


@routine
def _work_out(
    machine: Record, template: Record, starts: np.ndarray, values: np.ndarray, lanes: Scratch, out: Output
) -> None:
    """`starts` and `values` are the rows' lists of offsets."""
    if template.space == s.CLUSTER:
        remote_access(template)
    elif template.op == s.READ_OPERANDS:
        operand_read(template)
    elif IS_BULK[template.op]:
        offsets = values[starts[template.offsets] : starts[template.offsets + 1]]
        for offset in offsets:
            _extend(template, offset)
        bulk_copy(template, offsets, out)
    else:
        waiting = template.mask
        expand_lanes(waiting, template.address, template.stride, template.offsets, starts, values, lanes.addresses)
        while waiting:
            _extend(template, lanes.addresses[trailing_zeros(waiting)] - template.address)
            waiting &= waiting - 1
        lane_access(machine, template, lanes, out)
