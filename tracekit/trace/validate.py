"""Checks that every row passes on its way in or out of a file. The models rely on them and check nothing again."""

import numpy as np

from tracekit.support.errors import TracekitError
from tracekit.support.jit import count_bits, entry_point, inlined, leading_zeros, signed, trailing_zeros, unsigned
from tracekit.trace import schema as s
from tracekit.trace.rows import Rows
from tracekit.trace.tables import Tables
from tracekit.trace.traits import IS_BULK, IS_COLLECTIVE, IS_MATRIX, IS_SIGNAL, IS_TENSOR

_FAULTS = (
    "",
    "rows must be sorted by launch, block and warp",
    "its launch, block or warp is negative or beyond the limit",
    "this operation does not exist in this space",
    f"the width must be a power of two up to {s.MAX_LANE_BYTES} bytes (16 for a matrix access)",
    "its mask has no active lane",
    "the number of offsets does not match the mask",
    "an address is negative or too large (the limit is 2^60, 2^24 for an offset in a block, and 2^28 in a cluster)",
    "a texel coordinate is beyond 2^30",
    f"a bulk copy may have {s.MAX_BULK_OFFSETS} pieces and {s.MAX_BULK_BYTES} bytes",
    "its pc, cache hint, SM or a count is out of range",
    "a tensor copy needs a tensor map, and coordinates within 2^31 as its offsets",
    "an arrival or a wait needs the address of one barrier, and a wait its number of arrivals",
    f"only a bulk or tensor load has receivers: some of {s.MAX_CLUSTER_BLOCKS} blocks",
)
_ORDER, _PLACE, _OP, _WIDTH, _MASK, _OFFSETS, _ADDRESS, _TEXEL, _BULK, _FIELD, _BOX, _SIGNAL, _RECEIVERS = range(1, 14)
_CLUSTER_BYTES = s.MAX_CLUSTER_BLOCKS << s.RANK_SHIFT
_ALL_RECEIVERS = (1 << s.MAX_CLUSTER_BLOCKS) - 1
_OPS_OF_SPACE = np.array([sum(1 << op for op in s.SPACE_OPS[space]) for space in range(len(s.SPACES))])
_OP_COUNT, _HINT_COUNT = len(s.OPS), len(s.HINTS)


def check_rows(rows: Rows, where: str, first_row: int, previous: tuple[int, int, int] = (0, 0, 0)) -> None:
    """`previous` is the launch, block and warp of the row before these."""
    extremes = np.empty((len(rows.shape_starts) - 1, 2), np.int64)
    row, fault = _first_fault(rows, extremes, *previous)
    if fault:
        place = f"launch {rows.launch[row]}, block {rows.block[row]}, warp {rows.warp[row]}"
        raise TracekitError(f"{where}: row {first_row + row} ({place}): {_FAULTS[fault]}")


def map_facts(tables: Tables) -> np.ndarray:
    """For `check_copies`."""
    return np.array([(item.address, item.coordinates) for item in tables.tensor_maps], np.int64)


def check_copies(rows: Rows, maps: np.ndarray, where: str, first_row: int) -> None:
    """Each tensor copy must have its map's address, and as many coordinates as the map takes."""
    if (row := _first_wrong_copy(rows, maps)) != s.NULL:
        raise TracekitError(
            f"{where}: row {first_row + row}: its address or its number of coordinates is not its tensor map's"
        )


@entry_point
def _first_wrong_copy(rows: Rows, maps: np.ndarray) -> int:
    for row in range(unsigned(len(rows.op))):
        if IS_TENSOR[unsigned(rows.op[row])] and rows.address[row] != s.NULL:
            facts, shape = maps[rows.tensor_map[row]], rows.shape[row]
            if rows.address[row] != facts[0] or rows.shape_starts[shape + 1] - rows.shape_starts[shape] != facts[1]:
                return signed(row)
    return s.NULL


def check_order(rows: Rows, where: str, first_row: int, previous: tuple[int, int, int]) -> None:
    """For rows that were checked before the ones ahead of them were known."""
    if (rows.launch[0], rows.block[0], rows.warp[0]) < previous:
        raise TracekitError(f"{where}: row {first_row}: {_FAULTS[_ORDER]}")


@inlined
def _lowest_field(rows: Rows, row: int) -> int:
    """Below NULL if any field that may be null is out of range."""
    lowest = min(min(rows.pc[row], rows.lanes[row]), min(rows.tensor_macs[row], _HINT_COUNT - 2 - rows.cache[row]))
    narrow = min(min(rows.cache[row], rows.sm[row]), min(rows.instructions[row], rows.texture[row]))
    return min(
        min(lowest, narrow), min(min(rows.source[row], rows.tensor_map[row]), min(rows.awaits[row], rows.cycles[row]))
    )


@entry_point
def _first_fault(rows: Rows, extremes: np.ndarray, launch: int, block: int, warp: int) -> tuple[int, int]:
    for shape in range(len(extremes)):
        low, high = s.MAX_ADDRESS, -s.MAX_ADDRESS
        for k in range(rows.shape_starts[shape], rows.shape_starts[shape + 1]):
            low, high = min(low, rows.shape_values[k]), max(high, rows.shape_values[k])
        extremes[shape, 0], extremes[shape, 1] = max(low, -s.MAX_ADDRESS), min(high, s.MAX_ADDRESS)
    lowest = 0
    for row in range(unsigned(len(rows.op))):  # with no branch, this loop is a few vector instructions
        lowest = min(lowest, _lowest_field(rows, row))
    has_bad_field = lowest < s.NULL
    for row in range(unsigned(len(rows.op))):
        next_launch, next_block, next_warp = rows.launch[row], rows.block[row], rows.warp[row]
        if next_launch != launch or next_block != block or next_warp != warp:
            if next_launch < 0 or not 0 <= next_block < s.MAX_BLOCKS or not 0 <= next_warp < s.MAX_WARPS:
                return signed(row), _PLACE
            if next_launch < launch or (
                next_launch == launch and (next_block < block or (next_block == block and next_warp < warp))
            ):
                return signed(row), _ORDER
            launch, block, warp = next_launch, next_block, next_warp
        if has_bad_field and _lowest_field(rows, row) < s.NULL:
            return signed(row), _FIELD
        op, space, width, mask = rows.op[row], rows.space[row], rows.width[row], rows.mask[row]
        if not 0 <= op < _OP_COUNT:
            return signed(row), _OP
        if IS_COLLECTIVE[op]:
            continue
        if not (0 <= space < len(_OPS_OF_SPACE) and (_OPS_OF_SPACE[space] >> op) & 1):
            return signed(row), _OP
        if mask == 0:
            return signed(row), _MASK
        address, shape = rows.address[row], rows.shape[row]
        if IS_SIGNAL[op]:
            if not 0 <= address < _CLUSTER_BYTES or shape != s.NULL or (op == s.WAIT and rows.arrivals[row] < 0):
                return signed(row), _SIGNAL
            continue
        receivers = rows.receivers[row]
        if receivers != s.NULL and not (op in (s.BULK_LOAD, s.TENSOR_LOAD) and 0 < receivers <= _ALL_RECEIVERS):
            return signed(row), _RECEIVERS
        if address == s.NULL:
            continue
        if not s.NULL <= shape < len(extremes):
            return signed(row), _OFFSETS
        listed = 0 if shape == s.NULL else rows.shape_starts[shape + 1] - rows.shape_starts[shape]
        if IS_TENSOR[op]:
            if not listed or rows.tensor_map[row] == s.NULL or max(-extremes[shape, 0], extremes[shape, 1]) > 1 << 31:
                return signed(row), _BOX
            continue
        if op == s.READ_OPERANDS:
            if not (0 <= width <= s.MAX_BULK_BYTES and 0 <= address < s.MAX_OFFSET and shape == s.NULL):
                return signed(row), _ADDRESS
            continue
        if IS_BULK[op]:
            if not 1 <= listed <= s.MAX_BULK_OFFSETS or not 1 <= width * listed <= s.MAX_BULK_BYTES:
                return signed(row), _BULK
        elif not 1 <= width <= s.MAX_LANE_BYTES or width & (width - 1) or (IS_MATRIX[op] and width != 16):
            return signed(row), _WIDTH
        elif space == s.TEXTURE:
            if listed != 3 * count_bits(mask) or rows.texture[row] == s.NULL:
                return signed(row), _OFFSETS
            if extremes[shape, 0] < -s.MAX_TEXEL or extremes[shape, 1] > s.MAX_TEXEL:
                return signed(row), _TEXEL
            continue
        elif shape != s.NULL and listed != count_bits(mask):
            return signed(row), _OFFSETS
        if shape != s.NULL:
            low, high = extremes[shape, 0], extremes[shape, 1]
        elif -(1 << 56) < rows.stride[row] < 1 << 56:
            span = (63 - leading_zeros(mask) - trailing_zeros(mask)) * rows.stride[row]
            low, high = min(span, 0), max(span, 0)
        else:
            return signed(row), _ADDRESS
        limit = s.MAX_ADDRESS if space == s.GLOBAL else _CLUSTER_BYTES if space == s.CLUSTER else s.MAX_OFFSET
        if not 0 <= address < limit or address + low < 0 or address + high + width > limit:
            return signed(row), _ADDRESS
    return 0, 0
