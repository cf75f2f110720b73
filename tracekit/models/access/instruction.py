"""One instruction through the model of its space: its accesses, and what it costs whatever the caches hold.

Each rule here fills in the outcome of an instruction's record, and writes its accesses to `out` from
the record's `start` on.
"""

from typing import NamedTuple

import numpy as np

from tracekit.models import counters as c
from tracekit.models import kinds
from tracekit.models.access.banks import KEPLER_4_BYTE, KEPLER_8_BYTE, VOLTA, bank_passes, new_bank_scratch
from tracekit.models.access.coalescer import SECTORED, Lanes, coalesce, interleave_local, put_lines
from tracekit.models.access.constant import constant_passes
from tracekit.models.access.footprint import Output, add_bytes, close, gather_lanes
from tracekit.models.access.l1_banks import copy_passes, load_passes
from tracekit.models.access.tensor import cover
from tracekit.models.access.texture import texture_lookups
from tracekit.models.machine import Record
from tracekit.models.sectors import SPAN_BYTES
from tracekit.support.jit import count_bits, inlined, routine
from tracekit.trace import schema as s
from tracekit.trace.traits import ATOMIC, DIRECTION, IS_MATRIX, IS_PREFETCH, READ, WRITE

_MOST_CHARGES = 8
_OPERAND_BYTES = 128  # that the tensor cores read in one wavefront
_TEXTURE_LANES = 4  # in a cycle
INSTRUCTION_FIELDS = {
    **dict.fromkeys(("op", "space", "width", "hint", "mask", "address", "receivers"), np.int64),
    # Its outcome:
    "kind": np.int64,
    "start": np.int64,  # its first cell in the output
    "length": np.int64,  # in cells
    "has_words": np.int64,  # each access is followed by its mask of written words
    "passes": np.int64,  # cycles for which it keeps L1 and shared memory busy
    "charges": np.int64,  # it adds `amounts[n]` to the counter in `columns[n]`, for n below this
    "columns": (np.uint16, _MOST_CHARGES),
    "amounts": (np.int32, _MOST_CHARGES),
}


class Scratch(NamedTuple):
    addresses: np.ndarray  # [lane]
    interleaved: np.ndarray  # [lane]
    targets: np.ndarray  # [lane]: of an asynchronous copy, in shared memory
    words: np.ndarray  # [word of a line]
    banks: np.ndarray


def new_scratch() -> Scratch:
    addresses, interleaved, targets, words = np.empty((4, 2 * s.MAX_LANES), np.int64)
    return Scratch(addresses, interleaved, targets, words, new_bank_scratch())


@inlined
def period_of(machine: Record, space: int) -> int:
    """Shifting all of an instruction's addresses by a multiple of this leaves its cost as it is."""
    if space == s.SHARED:
        return 8 * machine.shared_banks if machine.shared_rule in (KEPLER_4_BYTE, KEPLER_8_BYTE) else 4
    return 8 if space == s.LOCAL else SPAN_BYTES


@inlined
def shift_of_accesses(machine: Record, space: int, shift: int) -> int:
    """How far an instruction's accesses move when its addresses do. Local memory interleaves the lanes."""
    return shift * (machine.sm_warp_size if space == s.LOCAL else 1)


@inlined
def _set_outcome(instruction: Record, kind: int, end: int) -> None:
    instruction.kind, instruction.length, instruction.charges = kind, end - instruction.start, 0
    instruction.has_words, instruction.passes = DIRECTION[instruction.op] == WRITE, 0


@inlined
def _charge(instruction: Record, column: int, amount: int) -> None:
    instruction.columns[instruction.charges], instruction.amounts[instruction.charges] = column, amount
    instruction.charges += 1


@inlined
def _global_kind(direction: int) -> tuple[int, c.Coalesced]:
    if direction == READ:
        return kinds.GLOBAL_LOAD, c.GLOBAL_LOADS
    return (kinds.GLOBAL_STORE, c.GLOBAL_STORES) if direction == WRITE else (kinds.ATOMIC, c.GLOBAL_ATOMICS)


@inlined
def texture_fetch(machine: Record, instruction: Record, texture: Record, texels: np.ndarray, out: Output) -> None:
    end, sectors = texture_lookups(machine, texture, texels, instruction.mask, out, instruction.start)
    _set_outcome(instruction, kinds.TEXTURE, end)
    instruction.passes = max(count_bits(instruction.mask) // _TEXTURE_LANES, instruction.length)
    _charge(instruction, c.TEXTURE_REQUESTS, 1)
    _charge(instruction, c.TEXTURE_SECTORS, sectors)


@routine
def _copy_lines(instruction: Record, lines: int, out: Output) -> int:
    """For a copy or a prefetch whose bytes are gathered. It asks for each sector once, past L1. Returns how many."""
    direction = DIRECTION[instruction.op]
    end, _, sectors = put_lines(out, instruction.start, lines, direction, 1, 1)
    instruction.hint = s.BYPASS_L1
    if IS_PREFETCH[instruction.op]:
        _set_outcome(instruction, kinds.PREFETCH, end)
        _charge(instruction, c.PREFETCH_SECTORS, sectors)
    else:
        is_multicast = instruction.receivers != s.NULL and count_bits(instruction.receivers) > 1
        load = kinds.MULTICAST if is_multicast else kinds.BULK_LOAD
        _set_outcome(instruction, load if direction == READ else _global_kind(direction)[0], end)
        _charge(instruction, c.BULK_REQUESTS, 1)
        _charge(instruction, c.BULK_SECTORS, sectors)
    return sectors


@inlined
def _charge_moved(instruction: Record, sectors: int) -> None:
    """A multicast delivers its sectors to each receiver."""
    if not IS_PREFETCH[instruction.op]:
        receivers = 1 if instruction.receivers == s.NULL else count_bits(instruction.receivers)
        _charge(instruction, c.BULK_SECTORS_BY_DIRECTION[DIRECTION[instruction.op]], sectors * receivers)


@inlined
def bulk_copy(instruction: Record, offsets: np.ndarray, out: Output) -> None:
    lines = 0
    for offset in offsets:
        lines = add_bytes(out.footprint, lines, instruction.address + offset, instruction.width)
    close(out.footprint, lines)
    _charge_moved(instruction, _copy_lines(instruction, lines, out))


@inlined
def tensor_copy(instruction: Record, box: Record, coordinates: np.ndarray, out: Output) -> None:
    lines, sectors, zero_sectors = cover(box, coordinates, out.footprint)
    _copy_lines(instruction, lines, out)
    _charge_moved(instruction, sectors + (zero_sectors if DIRECTION[instruction.op] == READ else 0))


@inlined
def remote_access(instruction: Record) -> None:
    """To another block's shared memory. It passes neither this SM's banks nor L2."""
    _set_outcome(instruction, kinds.NOTHING, instruction.start)
    _charge(instruction, c.REMOTE_SHARED_REQUESTS, 1)


@inlined
def operand_read(instruction: Record) -> None:
    _set_outcome(instruction, kinds.NOTHING, instruction.start)
    instruction.passes = -(-instruction.width // _OPERAND_BYTES)
    _charge(instruction, c.SHARED_WAVEFRONTS, instruction.passes)


@inlined
def copy_conflicts(machine: Record, instruction: Record, scratch: Scratch, target_mask: int) -> None:
    """For the global half of an asynchronous copy: the wavefronts beyond those of its shared half alone."""
    if machine.shared_rule == VOLTA:
        sources = Lanes(scratch.addresses, instruction.mask, instruction.width, READ)
        targets = Lanes(scratch.targets, target_mask, instruction.width, WRITE)
        extra = max(copy_passes(sources, targets) - bank_passes(machine, targets, False, scratch.banks)[0], 0)
        instruction.passes = extra
        _charge(instruction, c.SHARED_WAVEFRONTS, extra)
        _charge(instruction, c.SHARED_CONFLICTS, extra)


@inlined
def _shared_access(machine: Record, instruction: Record, lanes: Lanes, scratch: Scratch) -> None:
    op = instruction.op
    wavefronts, conflicts = bank_passes(machine, lanes, IS_MATRIX[op], scratch.banks)
    _set_outcome(instruction, kinds.NOTHING, instruction.start)
    instruction.passes = wavefronts
    _charge(instruction, c.SHARED_REQUESTS, 1)
    _charge(instruction, c.SHARED_WAVEFRONTS, wavefronts)
    _charge(instruction, c.SHARED_CONFLICTS, conflicts)
    if op not in (s.ATOMIC, s.ASYNC_STORE):
        columns = c.SHARED_LOADS if DIRECTION[op] == READ else c.SHARED_STORES
        _charge(instruction, columns.wavefronts, wavefronts)
        _charge(instruction, columns.bank_conflicts, conflicts)


@inlined
def lane_access(machine: Record, instruction: Record, scratch: Scratch, out: Output) -> None:
    """For an instruction with an address in each active lane, which the caller has put in `scratch.addresses`."""
    direction = DIRECTION[instruction.op]
    if instruction.space == s.SHARED and direction == ATOMIC and instruction.hint == s.COMBINE:
        direction = WRITE  # lanes with one address make one update
    lanes = Lanes(scratch.addresses, instruction.mask, instruction.width, direction)
    if instruction.space == s.SHARED:
        _shared_access(machine, instruction, lanes, scratch)
    elif instruction.space == s.CONSTANT:
        _set_outcome(instruction, kinds.CONSTANT, constant_passes(machine, lanes, out.cells, instruction.start))
        instruction.passes = instruction.length
        _charge(instruction, c.CONSTANT_REQUESTS, 1)
        _charge(instruction, c.CONSTANT_PASSES, instruction.length)
    elif IS_PREFETCH[instruction.op]:
        _copy_lines(instruction, gather_lanes(out.footprint, lanes.addresses, lanes.mask, lanes.width), out)
    else:
        _coalesced_access(machine, instruction, lanes, scratch, out)


@inlined
def _coalesced_access(machine: Record, instruction: Record, lanes: Lanes, scratch: Scratch, out: Output) -> None:
    """A local access is coalesced word by word, because its lanes' words alternate in memory."""
    is_local = instruction.space == s.LOCAL
    through_l1 = instruction.hint != s.BYPASS_L1 and (is_local or machine.l1_caches_global != 0)
    end, transactions, sectors, ideal = instruction.start, 0, 0, 0
    for word in range(-(-lanes.width // 4) if is_local else 1):
        part = lanes
        if is_local:
            interleave_local(lanes, word, machine.sm_warp_size, scratch.interleaved)
            part = Lanes(scratch.interleaved, lanes.mask, min(lanes.width, 4), lanes.direction)
        end, made, moved, needed = coalesce(machine, part, through_l1, out, end)
        transactions, sectors, ideal = transactions + made, sectors + moved, ideal + needed
    if not is_local:
        kind, columns = _global_kind(lanes.direction)
    elif lanes.direction == READ:
        kind, columns = kinds.LOCAL_LOAD, c.LOCAL_LOADS
    else:
        kind, columns = kinds.LOCAL_STORE, c.LOCAL_STORES
    _set_outcome(instruction, kinds.ASYNC_LOAD if instruction.op == s.ASYNC_LOAD else kind, end)
    instruction.passes = transactions
    if kind == kinds.GLOBAL_LOAD and machine.coalescer_rule == SECTORED and instruction.length > 1:
        instruction.passes = load_passes(out.footprint, instruction.length, scratch.words)
    _charge(instruction, columns.requests, 1)
    _charge(instruction, columns.transactions, transactions)
    _charge(instruction, columns.sectors, sectors)
    _charge(instruction, columns.ideal_sectors, ideal)
