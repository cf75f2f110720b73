"""Rows that wait in memory to be sorted.

Most columns of a trace seldom change. One that has a single value is a *constant*: an array with a stride of 0, which
costs nothing to keep, to sort or to store.
"""

from collections.abc import Iterator, Sequence
from typing import Any, Generic

import numpy as np

from tracekit.support.jit import entry_point, unsigned
from tracekit.trace.rows import AnyRows, blank_columns, merge_shapes
from tracekit.trace.schema import NULL

_BATCH_ROWS = 1 << 16
_COUNTED_BITS = 16


def constant(kind: np.dtype, count: int, data: Any, offset: int = 0) -> np.ndarray:
    """Of the value at this offset in the data."""
    return np.ndarray(count, kind, data, offset, (0,))


def is_constant(column: np.ndarray) -> bool:
    return column.strides == (0,) and len(column) > 0


def bytes_of(rows: Sequence[np.ndarray]) -> int:
    """If the constants were written out."""
    return sum(column.nbytes for column in rows)


class _Column:
    """Its array is used again and again, since fresh memory costs more than a copy."""

    def __init__(self, kind: np.dtype) -> None:
        self._array, self._length, self._varies = np.zeros(1, kind), 0, False

    def __len__(self) -> int:
        return self._length

    def clear(self) -> None:
        self._length, self._varies = 0, False

    def add(self, part: np.ndarray) -> None:
        start, end = self._length, self._length + len(part)
        if len(part) and not self._varies:
            if not start:
                self._array[0] = part[0]
            value = self._array[0]
            if part[0] != value or not (is_constant(part) or (part == value).all()):
                self._put(0, constant(value.dtype, start, value))
                self._varies = True
        if self._varies:
            self._put(start, part)
        self._length = end

    def _put(self, start: int, part: np.ndarray) -> None:
        if start + len(part) > len(self._array):
            kept, self._array = self._array[:start], np.empty(2 * (start + len(part)), self._array.dtype)
            self._array[:start] = kept
        self._array[start : start + len(part)] = part

    def values(self) -> np.ndarray:
        return self._array[: self._length] if self._varies else constant(self._array.dtype, self._length, self._array)


class Pile(Generic[AnyRows]):
    def __init__(self, example: AnyRows) -> None:
        self.kinds = [column.dtype for column in example]
        self._make, self._columns = example._make, [_Column(kind) for kind in self.kinds]
        self._shape = example._fields.index("shape")
        self.clear()

    def clear(self) -> None:
        for column in self._columns:
            column.clear()
        self._columns[-2].add(np.zeros(1, np.int64))  # where the first shape starts
        self.bytes = 0

    def add(self, rows: Sequence[np.ndarray]) -> None:
        *columns, starts, values = rows
        if (shapes := len(self._columns[-2]) - 1) and len(values):
            columns[self._shape] = columns[self._shape] + np.int32(shapes) * (columns[self._shape] != NULL)
        for column, part in zip(self._columns, [*columns, starts[1:] + len(self._columns[-1]), values], strict=True):
            column.add(part)
        self.bytes += bytes_of(rows)

    def rows(self) -> AnyRows:
        """Valid until the pile changes."""
        *columns, starts, values = (column.values() for column in self._columns)
        return self._make([*columns, *(np.require(part, requirements=["C", "W"]) for part in (starts, values))])

    def emptied(self, keys: Sequence[str], *, with_constants: bool = False) -> Iterator[AnyRows]:
        rows = self.rows()
        yield from gathered(rows, order_by([getattr(rows, key) for key in keys]), with_constants=with_constants)
        self.clear()


def gathered(rows: AnyRows, order: np.ndarray, *, with_constants: bool = False) -> Iterator[AnyRows]:
    """Batches in arrays of their own, unless they are `with_constants`."""
    for start in range(0, len(order), _BATCH_ROWS):
        which = order[start : start + _BATCH_ROWS]
        columns = blank_columns(len(which), (column.dtype for column in rows[:-2]))
        for position, (source, target) in enumerate(zip(rows, columns, strict=False)):
            if not is_constant(source):
                source.take(which, out=target, mode="wrap")  # any other mode would go through a buffer
            elif with_constants:
                columns[position] = source[: len(which)]
            else:
                target.fill(source[0])
        yield merge_shapes(rows._make([*columns, *rows[-2:]]))


def order_by(columns: list[np.ndarray]) -> np.ndarray:
    """A stable argsort by several columns. If they fit one integer with the position, a plain sort does it faster."""
    count, varied = len(columns[0]), [column for column in columns if not is_constant(column)]
    lows = [column.min() for column in varied]
    bits = [(int(column.max()) - int(low)).bit_length() for column, low in zip(varied, lows, strict=True)]
    if sum(bits) + count.bit_length() > 63:
        return np.lexsort(varied[::-1])
    is_narrow = sum(bits) <= _COUNTED_BITS
    packed, shift = (np.zeros(count, np.uint16), 0) if is_narrow else (np.arange(count), count.bit_length())
    for column, low, width in reversed(list(zip(varied, lows, bits, strict=True))):
        field = column.astype(packed.dtype)  # it may wrap around, but the difference fits
        field -= low.astype(packed.dtype)
        field <<= shift
        packed |= field
        shift += width
    if is_narrow:
        _count_into_order(packed, np.zeros(1 << sum(bits), np.int64), order := np.empty(count, np.int64))
        return order
    packed.sort()
    return packed & ((1 << count.bit_length()) - 1)


@entry_point
def _count_into_order(keys: np.ndarray, places: np.ndarray, order: np.ndarray) -> None:
    """A counting sort. `places` has a 0 for each possible key."""
    for key in keys:
        places[key] += 1
    total = 0
    for key in range(len(places)):
        places[key], total = total, total + places[key]
    for row in range(len(keys)):
        key = keys[unsigned(row)]
        order[unsigned(places[key])], places[key] = row, places[key] + 1
