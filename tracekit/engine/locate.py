"""Which buffer each row's address belongs to, and whether an access misses every buffer."""

from typing import NamedTuple

import numpy as np

from tracekit.engine.buffers import FINE, NO_BUFFER, NOT_RESIDENT, OUTSIDE, BufferMap
from tracekit.engine.templates import Templates
from tracekit.models.machine import integers
from tracekit.support.allocate import scratch, zeros
from tracekit.support.hashes import MIXER
from tracekit.support.jit import inlined, low_product, routine, shift_right, trailing_zeros, unsigned
from tracekit.trace import schema as s
from tracekit.trace.rows import Rows, expand_lanes
from tracekit.trace.traits import IS_BULK, IS_PREFETCH, IS_TENSOR

# `furthest` is the highest end so far. From `address` to `alone_until`, no other buffer overlaps it.
_LIVE = integers("address", "furthest", "alone_until", "buffer")
_RECENT_BITS, _REGION_SHIFT = 8, 16


class Search(NamedTuple):
    live: np.ndarray
    recent: np.ndarray  # [hash of an address]: where in `live` the last search for one ended, plus 1


@inlined
def _list_live(memory: BufferMap, launch: int, live: np.ndarray) -> int:
    """Fill `live` with a launch's buffers, by address. Returns their number."""
    count = furthest = 0
    for position in memory.by_address:
        buffer = memory.buffers[position]
        if buffer.first_launch <= launch < buffer.end_launch:
            if count:
                live[count - 1].alone_until = min(live[count - 1].alone_until, buffer.address)
            live[count].alone_until = buffer.end if furthest <= buffer.address else 0
            furthest = max(furthest, buffer.end)
            live[count].address, live[count].furthest, live[count].buffer = buffer.address, furthest, position
            count += 1
    return count


@inlined
def _buffer_at(buffers: np.ndarray, search: Search, address: int) -> int:
    """Where buffers overlap, the one listed last holds the address, so that a user's overrides the trace's."""
    live, recent = search
    slot = unsigned(shift_right(low_product(address >> _REGION_SHIFT, MIXER), 64 - _RECENT_BITS))
    if 0 < recent[slot] <= len(live):
        guess = live[unsigned(recent[slot] - 1)]
        if guess.address <= address < guess.alone_until:
            return guess.buffer
    low, high = 0, len(live)
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if live[middle].address <= address else (low, middle)
    found, recent[slot] = NO_BUFFER, low
    while low and live[low - 1].furthest > address:
        low -= 1
        if buffers[live[low].buffer].end > address:
            found = max(found, live[low].buffer)
    return found


@inlined
def _first_bad_lane(memory: BufferMap, search: Search, lanes: np.ndarray, mask: int, width: int) -> tuple[int, int]:
    """(FINE, 0), or what is wrong with the lowest bad lane and its address."""
    while mask:
        address = lanes[trailing_zeros(mask)]
        mask &= mask - 1
        buffer = memory.buffers[_buffer_at(memory.buffers, search, address)]
        if address + width > buffer.end:
            if memory.complete:
                return OUTSIDE, address
        elif buffer.sparse:
            low, high = buffer.first_range, buffer.end_range
            while low < high:
                middle = (low + high) >> 1
                low, high = (middle + 1, high) if memory.ranges[middle].address <= address else (low, middle)
            if low == buffer.first_range or address + width > memory.ranges[low - 1].end:
                return NOT_RESIDENT, address
    return FINE, 0


class Located(NamedTuple):
    buffers: np.ndarray  # [row], by its first active lane
    faults: np.ndarray  # [row]; empty if no access can be bad
    addresses: np.ndarray  # [row]: that of its first bad lane


def room_to_locate(memory: BufferMap, count: int) -> tuple[Search, Located]:
    checked = count if memory.complete or memory.buffers["sparse"].any() else 0
    located = Located(scratch(count, np.int32), zeros(checked, np.int8), scratch(checked))
    return Search(np.empty(len(memory.by_address), _LIVE), zeros(1 << _RECENT_BITS)), located


@routine
def locate_rows(
    memory: BufferMap, rows: Rows, templates: Templates, lanes: np.ndarray, room: Search, located: Located
) -> None:
    (buffers, faults, addresses), launch, search = located, -1, room
    for row in range(unsigned(len(buffers))):
        buffers[row] = NO_BUFFER
    for row in range(unsigned(len(rows.op) if len(room.live) or len(faults) else 0)):
        if templates.of_row[row] < 0 or rows.space[row] not in (s.GLOBAL, s.TEXTURE):
            continue
        if rows.launch[row] != launch:
            launch = rows.launch[row]
            search = Search(room.live[: _list_live(memory, launch, room.live)], room.recent)
        address, template = rows.address[row], templates.records[unsigned(templates.of_row[row])]
        buffers[row] = _buffer_at(memory.buffers, search, address)
        buffer = memory.buffers[buffers[row]]
        is_inside = buffer.address <= address + template.low and address + template.high <= buffer.end
        # Textures and tensor copies keep within their own bounds, and a prefetch cannot fault.
        is_safe = rows.space[row] == s.TEXTURE or IS_TENSOR[template.op] or IS_PREFETCH[template.op]
        if not len(faults) or is_safe or (is_inside and not buffer.sparse):
            continue
        is_bulk, starts, offsets = IS_BULK[template.op], rows.shape_starts, template.offsets
        for piece in range(starts[offsets] if is_bulk else 0, starts[offsets + 1] if is_bulk else 1):
            mask = 1 if is_bulk else template.mask
            if is_bulk:
                lanes[0] = address + rows.shape_values[piece]
            else:
                expand_lanes(mask, address, template.stride, offsets, starts, rows.shape_values, lanes)
            faults[row], addresses[row] = _first_bad_lane(memory, search, lanes, mask, template.width)
            if faults[row] != FINE:
                break
