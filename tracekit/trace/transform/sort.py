"""A stable external sort of rows, flat in memory.

Sorted runs go to a scratch file in small pieces. The merge loads pieces in the order of their first keys, so it
holds at most one piece of each run beyond the rows that it can already give out.
"""

import tempfile
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from functools import cached_property
from itertools import accumulate, chain, pairwise
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa

from tracekit.support.errors import TracekitError
from tracekit.support.files import cause
from tracekit.trace.rows import AnyRows, merge_shapes, row_count, take_rows, view_rows
from tracekit.trace.transform.pile import Pile, bytes_of, constant, gathered, is_constant, order_by

WARP_KEYS = ("launch", "block", "warp")
RUN_BYTES = 48 << 20
_PIECES_IN_RUN = 192
_MOST_RUNS = 128  # in one merge, so that their pieces leave room for new ones


class _Piece(NamedTuple):
    """A long trace has a million of these, so a run keeps them as the rows of an array."""

    key: tuple[int, ...]  # of its first row, then the number of its run
    offset: int
    stored_bytes: int
    rows: int
    shapes: int
    values: int
    constants: int  # a bit for each column of which one value is stored


_KEY_END = 1 - len(_Piece._fields)


def _in_key_order(runs: list[np.ndarray]) -> Iterator[_Piece]:
    pieces = np.concatenate(runs)
    for position in np.lexsort(pieces[:, :_KEY_END].T[::-1]):
        entry = pieces[position].tolist()
        yield _Piece(tuple(entry[:_KEY_END]), *entry[_KEY_END:])


def sorted_batches(
    batches: Iterable[AnyRows], *, keys: Sequence[str] = WARP_KEYS, run_bytes: int = RUN_BYTES
) -> Iterator[AnyRows]:
    """The rows by launch, block and warp; equal ones keep their order. All are read before the first is given."""
    piles: list[Pile[AnyRows]] = []  # the first fills, while the other is sorted and stored
    with closing(_Spill(keys, run_bytes)) as spill:
        for batch in filter(row_count, batches):
            piles = piles or [Pile(batch), Pile(batch)]
            piles[0].add(merge_shapes(batch))
            if piles[0].bytes >= run_bytes:
                spill.add_run(piles[0])
                piles.reverse()
        if not piles:
            return
        if not spill.has_runs():
            yield from piles[0].emptied(keys)
            return
        if piles[0].bytes:
            spill.add_run(piles[0])
        del piles[1]
        yield from spill.merge_all(piles[0])


class _Spill:
    def __init__(self, keys: Sequence[str], run_bytes: int) -> None:
        self._keys, self._run_bytes = keys, run_bytes
        self._codec = pa.Codec("lz4_raw")
        self._end = 0
        self._writer = ThreadPoolExecutor(1)
        self._runs: list[Future[np.ndarray]] = []

    @cached_property
    def _file(self) -> IO[bytes]:
        return tempfile.TemporaryFile(buffering=0)

    def close(self) -> None:
        self._writer.shutdown(cancel_futures=True)
        if "_file" in vars(self):
            self._file.close()

    def has_runs(self) -> bool:
        return bool(self._runs)

    def add_run(self, pile: Pile[AnyRows]) -> None:
        """Another thread empties the pile. That of the run before is empty when this returns."""
        if self._runs:
            self._runs[-1].result()
        batches = pile.emptied(self._keys, with_constants=True)
        self._runs.append(self._writer.submit(self._store, batches, len(self._runs)))

    def merge_all(self, pile: Pile[AnyRows]) -> Iterator[AnyRows]:
        runs = [run.result() for run in self._runs]
        self._runs.clear()
        while len(runs) > _MOST_RUNS:
            runs = self._shorten(runs, pile)
        return self._merge(runs, pile)

    def _store(self, batches: Iterable[AnyRows], run: int) -> np.ndarray:
        pieces = []
        for rows in batches:
            step = max(1, row_count(rows) * self._run_bytes // (_PIECES_IN_RUN * bytes_of(rows)))
            parts = (
                merge_shapes(view_rows(rows, slice(start, start + step))) for start in range(0, row_count(rows), step)
            )
            written = (self._write(part, run) for part in parts)
            pieces.append(np.array([(*piece.key, *piece[1:]) for piece in written], np.int64))
        return np.concatenate(pieces)

    def _shorten(self, runs: list[np.ndarray], pile: Pile[AnyRows]) -> list[np.ndarray]:
        """Merge neighbouring runs, no more of them than leaves few enough for the last merge."""
        done: list[np.ndarray] = []
        while (excess := len(done) + len(runs) - _MOST_RUNS) > 0 and len(runs) > 1:
            size = min(excess + 1, _MOST_RUNS)
            group, runs = runs[:size], runs[size:]
            done.append(self._store(self._merge(group, pile), int(group[0][0, _KEY_END - 1])))
        return done + runs

    def _merge(self, runs: list[np.ndarray], pile: Pile[AnyRows]) -> Iterator[AnyRows]:
        origins: list[np.ndarray] = []
        limit = self._run_bytes
        for piece, following in pairwise(chain(_in_key_order(runs), [None])):
            assert piece is not None
            pile.add(self._read(piece, pile.kinds))
            origins.append(np.full(piece.rows, piece.key[-1], np.int32))
            if following and pile.bytes < limit:
                continue
            rows, origin = pile.rows(), np.concatenate(origins)
            columns = [*(getattr(rows, key) for key in self._keys), origin]
            order = order_by(columns)
            ready = _count_up_to(columns, order, following.key) if following else len(order)
            yield from gathered(rows, order[:ready])
            rest, origins = take_rows(rows, order[ready:]), [origin[order[ready:]]]
            pile.clear()
            pile.add(rest)
            limit = max(self._run_bytes, pile.bytes + self._run_bytes // 4)
            del rows, rest, columns, order
        pile.clear()

    def _write(self, rows: AnyRows, run: int) -> _Piece:
        stored = b"".join(column[:1].tobytes() if is_constant(column) else column.data for column in rows)
        data = memoryview(self._codec.compress(stored, asbytes=True))
        constants = sum(is_constant(column) << position for position, column in enumerate(rows))
        key = (*(int(getattr(rows, name)[0]) for name in self._keys), run)
        counts = row_count(rows), len(rows.shape_starts), len(rows.shape_values)
        piece = _Piece(key, self._end, len(data), *counts, constants)
        try:
            self._file.seek(self._end)
            while data:
                data = data[self._file.write(data) :]
        except OSError as error:
            folder = tempfile.gettempdir()
            raise TracekitError(f"{folder}: cannot sort the trace here: {cause(error)}; set TMPDIR") from None
        self._end += piece.stored_bytes
        return piece

    def _read(self, piece: _Piece, kinds: list[np.dtype]) -> list[np.ndarray]:
        counts = [piece.rows] * (len(kinds) - 2) + [piece.shapes, piece.values]
        are_constant = [piece.constants >> position & 1 for position in range(len(kinds))]
        layouts = list(zip(kinds, counts, are_constant, strict=True))
        starts = [0, *accumulate(kind.itemsize * (1 if is_one else count) for kind, count, is_one in layouts)]
        self._file.seek(piece.offset)
        data = self._codec.decompress(self._file.read(piece.stored_bytes), starts.pop(), asbytes=True)
        return [
            constant(kind, count, data, start) if is_one else np.frombuffer(data, kind, count, start)
            for (kind, count, is_one), start in zip(layouts, starts, strict=True)
        ]


def _count_up_to(columns: list[np.ndarray], order: np.ndarray, key: tuple[int, ...]) -> int:
    """How many of the rows, which `order` sorts, have a key no greater than this."""
    return bisect_right(range(len(order)), key, key=lambda at: tuple(int(column[order[at]]) for column in columns))
