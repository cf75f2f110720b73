"""The shape stage's output: each warp's instructions, in order, as 64-bit *cells* on a tape.

An instruction is a header, its pc if anything needs that, perhaps two cells of work, and its accesses (for a
store, each followed by its mask of words). The first instruction of a turn has the work of all its rows; a turn that
is very long, or that a row group cuts, has more such parts. A warp's cells refer to nothing else, so they can be moved
to disk and back in any pieces.
"""

from tracekit.models.packing import field_of
from tracekit.models.sectors import SECTOR_BYTES, SPAN_BYTES
from tracekit.models.sm.paths import PATH_BITS
from tracekit.models.timing.work import Work
from tracekit.support.jit import inlined

# A header's fields, from its lowest bit: path, four flags, sectors to prefetch, length, buffer.
_FLAGS_SHIFT, _PREFETCH_SHIFT, _LENGTH_SHIFT, _BUFFER_SHIFT = 9, 13, 17, 37
IS_SCHEDULED, HAS_WORK, AFTER_PAUSE, NEW_TURN = (1 << (_FLAGS_SHIFT + n) for n in range(4))
assert PATH_BITS <= _FLAGS_SHIFT, "the kinds and hints have outgrown the header's path"

# The first cell of work has instructions and passes. The second has the tensor core's cycles, the warp's own,
# rows, and what is awaited.
WORK_CELLS = 2
_PASSES_SHIFT, _WORK_END = 32, 63
_CYCLES_SHIFT, _ROWS_SHIFT, _AWAITS_SHIFT = 22, 38, 50
# Cells are full once any sum reaches its field's top bit. No row adds as much as that.
FULL = (1 << (_PASSES_SHIFT - 1)) | (1 << (_WORK_END - 1))
_SECOND_FULL = (1 << (_CYCLES_SHIFT - 1)) | (1 << (_ROWS_SHIFT - 1)) | (1 << (_AWAITS_SHIFT - 1))
_MOST_TENSOR, _MOST_CYCLES = 1 << (_CYCLES_SHIFT - 1), 1 << (_ROWS_SHIFT - _CYCLES_SHIFT - 1)
_MOST_AWAITS = (1 << (_WORK_END - _AWAITS_SHIFT)) - 2


@inlined
def make_header(path: int, flags: int, prefetch_bytes: int, length: int, buffer: int) -> int:
    """`length` counts the cells after the header. `prefetch_bytes` and `buffer` may be -1."""
    prefetch = min(max(prefetch_bytes, 0), SPAN_BYTES) // SECTOR_BYTES
    return path | flags | (prefetch << _PREFETCH_SHIFT) | (length << _LENGTH_SHIFT) | (buffer << _BUFFER_SHIFT)


@inlined
def path_of(header: int) -> int:
    return field_of(header, 0, _FLAGS_SHIFT)


@inlined
def prefetch_sectors_of(header: int) -> int:
    return field_of(header, _PREFETCH_SHIFT, _LENGTH_SHIFT)


@inlined
def length_of(header: int) -> int:
    return field_of(header, _LENGTH_SHIFT, _BUFFER_SHIFT)


@inlined
def buffer_of(header: int) -> int:
    return header >> _BUFFER_SHIFT


@inlined
def accesses_offset(header: int, with_pc: int) -> int:
    """From the header to the first access."""
    return 1 + with_pc + (WORK_CELLS if header & HAS_WORK else 0)


@inlined
def packed_work(work: Work) -> tuple[int, int]:
    """What one row adds to the two cells."""
    second = min(work.tensor, _MOST_TENSOR) | (min(work.cycles, _MOST_CYCLES) << _CYCLES_SHIFT) | (1 << _ROWS_SHIFT)
    return work.instructions | (work.passes << _PASSES_SHIFT), second


@inlined
def packed_awaits(awaits: int) -> int:
    """What the second cell starts with. `awaits` may be NULL."""
    return (min(awaits, _MOST_AWAITS) + 1) << _AWAITS_SHIFT


@inlined
def is_full(first: int, second: int) -> bool:
    return ((first & FULL) | (second & _SECOND_FULL)) != 0


@inlined
def work_of(first: int, second: int) -> Work:
    tensor, cycles = field_of(second, 0, _CYCLES_SHIFT), field_of(second, _CYCLES_SHIFT, _ROWS_SHIFT)
    return Work(field_of(first, 0, _PASSES_SHIFT), first >> _PASSES_SHIFT, tensor, cycles)


@inlined
def rows_of(second: int) -> int:
    return field_of(second, _ROWS_SHIFT, _AWAITS_SHIFT)


@inlined
def awaits_of(second: int) -> int:
    return (second >> _AWAITS_SHIFT) - 1
