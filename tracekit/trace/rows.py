"""A batch of warp instructions as numpy arrays: what every reader yields and every kernel takes."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tracekit.support.allocate import scratch
from tracekit.support.hashes import MIXER
from tracekit.support.jit import entry_point, inlined, low_product, trailing_zeros
from tracekit.trace.schema import NULL


class Rows(NamedTuple):
    """One entry a row in each array but the last two. NULL (-1) stands for null.

    The lanes of a row with `shape` NULL lie `stride` apart: lane l is at address + (l - first active lane) * stride.
    Any other row adds `address` to each of shape_values[shape_starts[shape] : shape_starts[shape + 1]], one value
    for each active lane. A texture row has three values a lane there (x, y, z), a bulk row any number, and a tensor
    copy its coordinates.
    """

    launch: np.ndarray  # position in the launch table
    block: np.ndarray  # linear, x fastest; but see clusters.py
    warp: np.ndarray
    pc: np.ndarray
    op: np.ndarray
    space: np.ndarray  # NULL for barriers and exits
    width: np.ndarray
    mask: np.ndarray  # lane 63 is the sign bit
    address: np.ndarray  # NULL for barriers, exits, and accesses whose addresses the source lacks
    stride: np.ndarray  # 0, not NULL, where it does not apply
    shape: np.ndarray
    cache: np.ndarray
    l2_prefetch: np.ndarray  # bytes that the instruction asks L2 to fetch on a miss
    texture: np.ndarray  # position in the texture table
    sm: np.ndarray
    source: np.ndarray  # position in the table of source lines
    instructions: np.ndarray  # warp instructions of any kind since the warp's last row, this one included
    lanes: np.ndarray  # the sum of their active lanes
    tensor_macs: np.ndarray  # the tensor cores' multiply-adds in those instructions
    tensor_map: np.ndarray  # position in the table of tensor maps
    receivers: np.ndarray  # of a multicast: a bit for each block of the cluster
    arrivals: np.ndarray  # that a wait needs, counted from the block's start
    # How many rows back in this warp lies the newest pending load whose result was first used since the row before,
    # this row's operands included. 0: none was.
    awaits: np.ndarray
    cycles: np.ndarray  # in which the warp alone would issue its `instructions`, if it never waited for memory
    shape_starts: np.ndarray
    shape_values: np.ndarray


# `Rows`, or another named tuple of columns, among them `op` and `shape`, that ends with the shapes.
AnyRows = TypeVar("AnyRows", bound=Any)

_INT64 = ("block", "pc", "mask", "address", "stride", "lanes", "tensor_macs", "shape_starts", "shape_values")
DTYPES = {name: np.dtype(np.int64 if name in _INT64 else np.int32) for name in Rows._fields}
COLUMNS = Rows._fields[:-2]
_PAGE_BYTES, _LINE_BYTES = 4096, 64
_DEFAULTS = {"launch": 0, "block": 0, "warp": 0, "width": 0, "mask": 0, "stride": 0}


def make_rows(count: int, **columns: Any) -> Rows:
    """`count` rows from arrays or scalars. A column that is not given is null, or 0 where it cannot be null."""
    arrays = {
        "shape_starts": np.require(columns.pop("shape_starts", [0]), np.int64, ["C", "W"]),
        "shape_values": np.require(columns.pop("shape_values", []), np.int64, ["C", "W"]),
    }
    for name in COLUMNS:
        value = columns.pop(name, _DEFAULTS.get(name, NULL))
        arrays[name] = (
            np.require(value, DTYPES[name], ["C", "W"]) if np.ndim(value) else np.full(count, value, DTYPES[name])
        )
        if arrays[name].shape != (count,):
            raise ValueError(f"{name} has shape {arrays[name].shape} for {count} rows")
    return Rows(**arrays, **columns)


def blank_columns(count: int, kinds: Iterable[np.dtype]) -> list[np.ndarray]:
    """In one allocation, and each a cache line further into its page than the last. A loop that fills many separate
    arrays would meet them all in one set of the host's cache."""
    spans = [(kind, -(-count * kind.itemsize // _PAGE_BYTES) * _PAGE_BYTES + _LINE_BYTES) for kind in kinds]
    starts = np.cumsum([0, *(size for _, size in spans)]).tolist()
    memory = scratch(starts[-1], np.uint8)
    return [np.frombuffer(memory, kind, count, start) for (kind, _), start in zip(spans, starts, strict=False)]


def row_count(rows: AnyRows) -> int:
    return len(rows.op)


def view_rows(rows: AnyRows, which: slice) -> AnyRows:
    """Some of the rows, without copying, and still with every shape."""
    return rows._make([*(column[which] for column in rows[:-2]), *rows[-2:]])


def take_rows(rows: AnyRows, which: slice | np.ndarray) -> AnyRows:
    """Some of the rows, with only the shapes that they use, each once."""
    return merge_shapes(rows._make([*(np.ascontiguousarray(column[which]) for column in rows[:-2]), *rows[-2:]]))


def concat_rows(batches: Sequence[AnyRows]) -> AnyRows:
    if len(batches) == 1:
        return batches[0]
    shapes, starts, shape_base, value_base = [], [np.zeros(1, np.int64)], 0, 0
    for rows in batches:
        shapes.append(rows.shape + np.int32(shape_base) * (rows.shape != NULL) if shape_base else rows.shape)
        starts.append(rows.shape_starts[1:] + value_base)
        shape_base += len(rows.shape_starts) - 1
        value_base += len(rows.shape_values)
    parts = {name: [getattr(rows, name) for rows in batches] for name in batches[0]._fields}
    parts |= {"shape": shapes, "shape_starts": starts}
    return batches[0]._make(map(np.concatenate, parts.values()))


def merge_shapes(rows: AnyRows) -> AnyRows:
    """The same rows, with unused shapes dropped and equal ones stored once."""
    used = rows.shape[rows.shape != NULL]
    if not len(used):
        return rows._replace(shape_starts=np.zeros(1, np.int64), shape_values=np.zeros(0, np.int64))
    most_values = min(len(rows.shape_values), int((rows.shape_starts[used + 1] - rows.shape_starts[used]).sum()))
    shape = rows.shape.copy()
    starts, values = np.zeros(len(used) + 1, np.int64), np.empty(most_values, np.int64)
    table = np.full(1 << (2 * min(len(used), len(rows.shape_starts))).bit_length(), NULL, np.int32)
    renamed = np.full(len(rows.shape_starts), NULL, np.int32)
    count = _merge_shapes(shape, rows.shape_starts, rows.shape_values, starts, values, table, renamed)
    return rows._replace(shape=shape, shape_starts=starts[: count + 1], shape_values=values[: starts[count]])


@entry_point
def _merge_shapes(
    shape: np.ndarray,
    old_starts: np.ndarray,
    old_values: np.ndarray,
    starts: np.ndarray,
    values: np.ndarray,
    table: np.ndarray,
    renamed: np.ndarray,
) -> int:
    count = 0
    for row in range(len(shape)):
        old = shape[row]
        if old == NULL:
            continue
        if renamed[old] == NULL:
            first, size = old_starts[old], old_starts[old + 1] - old_starts[old]
            digest = size
            for k in range(size):
                values[starts[count] + k] = old_values[first + k]
                digest = low_product(digest ^ digest >> 29 ^ old_values[first + k], MIXER)
            slot = (digest >> 32) & (len(table) - 1)
            while table[slot] != NULL and not _same_shape(starts, values, table[slot], starts[count], size):
                slot = (slot + 1) & (len(table) - 1)
            if table[slot] == NULL:
                table[slot] = count
                starts[count + 1] = starts[count] + size
                count += 1
            renamed[old] = table[slot]
        shape[row] = renamed[old]
    return count


@inlined
def _same_shape(starts: np.ndarray, values: np.ndarray, shape: int, other_start: int, size: int) -> bool:
    if starts[shape + 1] - starts[shape] != size:
        return False
    difference = 0
    for k in range(size):
        difference |= values[starts[shape] + k] ^ values[other_start + k]
    return difference == 0


@inlined
def expand_lanes(
    mask: int, address: int, stride: int, shape: int, starts: np.ndarray, values: np.ndarray, out: np.ndarray
) -> None:
    """Write each active lane's address to out[lane]. Not for texture or bulk rows."""
    first = trailing_zeros(mask)
    position = starts[shape] if shape != NULL else 0
    while mask:
        lane = trailing_zeros(mask)
        out[lane] = address + (values[position] if shape != NULL else (lane - first) * stride)
        position += 1
        mask &= mask - 1


def lane_columns(addresses: np.ndarray, mask: np.ndarray) -> dict[str, np.ndarray]:
    """The address, stride and shape arguments of `make_rows`, from a [row, lane] matrix of addresses.

    Inactive lanes are ignored, and a row with an empty mask gets no address.
    """
    count = len(addresses)
    address, stride, shape = np.empty(count, np.int64), np.empty(count, np.int64), np.empty(count, np.int32)
    starts, values = np.zeros(count + 1, np.int64), np.empty(addresses.size, np.int64)
    matrix, mask = np.require(addresses, np.int64, ["C", "W"]), np.require(mask, np.int64, ["C", "W"])
    shapes = _compress_lanes(matrix, mask, address, stride, shape, starts, values)
    pool = {"shape_starts": starts[: shapes + 1], "shape_values": values[: starts[shapes]]}
    return {"address": address, "stride": stride, "shape": shape, **pool}


@inlined
def common_stride(lanes: np.ndarray, mask: int) -> tuple[bool, int]:
    """Whether lanes[l] is lanes[first] + (l - first) * stride for each active lane l, and that stride."""
    first = trailing_zeros(mask)
    rest = mask & (mask - 1)
    if rest == 0:
        return True, 0
    second = trailing_zeros(rest)
    stride = (lanes[second] - lanes[first]) // (second - first)
    while rest:
        lane = trailing_zeros(rest)
        if lanes[lane] != lanes[first] + (lane - first) * stride:
            return False, 0
        rest &= rest - 1
    return True, stride


@entry_point
def _compress_lanes(
    matrix: np.ndarray,
    masks: np.ndarray,
    address: np.ndarray,
    stride: np.ndarray,
    shape: np.ndarray,
    starts: np.ndarray,
    values: np.ndarray,
) -> int:
    shapes = 0
    present = -1 if matrix.shape[1] >= 64 else (1 << matrix.shape[1]) - 1
    for row in range(len(matrix)):
        mask = masks[row] & present
        address[row], stride[row], shape[row] = NULL, 0, NULL
        if mask == 0:
            continue
        address[row] = matrix[row, trailing_zeros(mask)]
        regular, stride[row] = common_stride(matrix[row], mask)
        if not regular:
            end = starts[shapes]
            while mask:
                values[end] = matrix[row, trailing_zeros(mask)] - address[row]
                end += 1
                mask &= mask - 1
            shape[row] = shapes
            shapes += 1
            starts[shapes] = end
    return shapes


def lane_matrix(rows: Rows, lanes: int = 64) -> np.ndarray:
    """[row, lane] addresses; NULL for inactive lanes and rows without an address. Not for texture or bulk rows."""
    active = ((rows.mask[:, None] >> np.arange(lanes)) & 1).astype(bool) & (rows.address != NULL)[:, None]
    offsets = (np.arange(lanes) - active.argmax(axis=1)[:, None]) * rows.stride[:, None]
    if len(listed := np.flatnonzero(rows.shape != NULL)):
        position = rows.shape_starts[rows.shape[listed], None] + active[listed].cumsum(axis=1) - 1
        offsets[listed] = rows.shape_values.take(position, mode="clip")
    return np.where(active, rows.address[:, None] + offsets, NULL)
