"""Holds the tapes of the unfinished warps: in a ring in memory, or on disk while they are too many for it.

Blocks that run for the whole kernel must all be read before the first can go far. Their cells then go to a scratch
file, and before each epoch every running warp gets a window of as many turns as the epoch has rounds.
"""

import mmap
import tempfile
from collections.abc import Callable
from functools import partial
from typing import IO

import numpy as np

from tracekit.engine import tape
from tracekit.support.allocate import scratch
from tracekit.support.errors import TracekitError
from tracekit.support.files import cause
from tracekit.support.jit import entry_point, unsigned

_CELL_BYTES = 8
_MAPPED_CELLS = 1 << 21  # windows are cut from this much of the file at a time, to bound what is resident


class TapeStore:
    def __init__(self, memory_cells: int, usual_cells: int) -> None:
        """Both are powers of two."""
        self._memory_cells = memory_cells
        self.ring = scratch(min(usual_cells, memory_cells), dense=True)  # position p is at p modulo its length
        self.end = 0
        self._file: IO[bytes] | None = None
        self._file_start = 0

    @property
    def on_disk(self) -> bool:
        return self._file is not None

    def close(self) -> None:
        if self._file:
            self._file.close()
            self._file = None

    def has_room(self, cells: np.ndarray, oldest: int) -> bool:
        return not self._file and self.end + len(cells) - oldest <= len(self.ring)

    def reserve(self, cells: np.ndarray) -> Callable[[], None]:
        """For cells that it `has_room` for. Any thread may then copy them in, before the next `append`."""
        self.end += len(cells)
        return partial(self._put, self.end - len(cells), cells)

    def append(self, cells: np.ndarray, oldest: int) -> None:
        """`oldest` is the first position that any warp still needs."""
        needed = self.end + len(cells) - oldest
        try:
            if self._file and needed <= self._memory_cells // 2:
                self._file.seek((oldest - self._file_start) * _CELL_BYTES)
                kept = np.frombuffer(self._file.read(), np.int64)
                self.close()
                self._move(oldest, [kept], needed)
            elif not self._file and needed > self._memory_cells:
                self._file, self._file_start = tempfile.TemporaryFile(prefix="tracekit-"), oldest  # noqa: SIM115
                self._file.writelines(part.data for part in self._parts(oldest, self.end))
            elif not self._file and needed > len(self.ring):
                self._move(oldest, self._parts(oldest, self.end), needed)
            if self._file:
                self._file.write(cells.data)
                self._file.flush()
            else:
                self._put(self.end, cells)
        except OSError as error:
            raise TracekitError(
                f"{tempfile.gettempdir()}: cannot write a scratch file: {cause(error)}; set TMPDIR"
            ) from None
        self.end += len(cells)

    def _parts(self, start: int, end: int) -> list[np.ndarray]:
        first = self.ring[start % len(self.ring) :][: end - start]
        return [first, self.ring[: end - start - len(first)]]

    def _put(self, start: int, cells: np.ndarray) -> None:
        first, second = self._parts(start, start + len(cells))
        first[:], second[:] = cells[: len(first)], cells[len(first) :]

    def _move(self, start: int, parts: list[np.ndarray], size: int) -> None:
        self.ring = scratch(min(2 << size.bit_length(), self._memory_cells), dense=True)
        for part in parts:
            self._put(start, part)
            start += len(part)

    def windows(self, warps: np.ndarray, turns: int) -> np.ndarray | None:
        """Copy each warp's next turns from the file to the ring, and return the warps as they lie there.

        None if they do not fit, and fewer turns might.
        """
        assert self._file
        windows, done, used = warps.copy(), 0, 0
        while done < len(warps):
            start = int(warps["cursor"][done])
            count = max(int(np.searchsorted(warps["cursor"][done:], start + _MAPPED_CELLS)), 1)
            offset = (start - self._file_start) * _CELL_BYTES // mmap.ALLOCATIONGRANULARITY * mmap.ALLOCATIONGRANULARITY
            length = (int(warps["end"][done + count - 1]) - self._file_start) * _CELL_BYTES - offset
            if length:
                with mmap.mmap(self._file.fileno(), length, offset=offset) as mapped:
                    base = self._file_start + offset // _CELL_BYTES
                    used = _cut_windows(
                        np.frombuffer(mapped, np.int64), base, windows[done : done + count], turns, self.ring, used
                    )
            if used < 0:
                if turns > 1 and len(self.ring) >= self._memory_cells:
                    return None
                self.ring = scratch(2 * len(self.ring))
                return self.windows(warps, turns)
            done += count
        return windows


@entry_point
def _cut_windows(cells: np.ndarray, base: int, warps: np.ndarray, turns: int, out: np.ndarray, used: int) -> int:
    for warp in warps:
        start = position = warp.cursor - base
        taken = 0
        while position < warp.end - base:
            taken += (cells[position] & tape.NEW_TURN) != 0
            if taken > turns:
                position += 1  # the next header, which never runs but shows a barrier that the warp is not finished
                break
            position += 1 + tape.length_of(cells[position])
        if used + position - start > len(out):
            return -1
        for offset in range(unsigned(position - start)):
            out[unsigned(used) + offset] = cells[unsigned(start) + offset]
        warp.cursor = used
        warp.end = used = used + position - start
    return used
