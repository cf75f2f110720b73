"""Sums the engine's tallies by key, as they come, in bounded memory."""

from collections import defaultdict
from functools import cache

import numpy as np
import polars as pl

from tracekit.analysis.metrics import COUNT_NAMES

KEYS = ("launch", "first", "second")
_BATCH_ROWS, _MOST_WAITING = 1 << 17, 1 << 10


@cache
def _columns_of(names: tuple[str, ...]) -> np.ndarray:
    return np.array([COUNT_NAMES.index(name) for name in names])


class DenseSums:
    """For keys that are positions in a short table, such as that of the launches."""

    def __init__(self, size: int) -> None:
        self._totals = np.zeros((size, len(COUNT_NAMES)), np.int64)
        # Most tallies have a row or two. They are added up together, since each sum must queue for the GIL.
        self._waiting: defaultdict[tuple[str, ...], list[tuple[np.ndarray, np.ndarray]]] = defaultdict(list)
        self._rows = 0

    def add(self, positions: np.ndarray, counts: np.ndarray, names: tuple[str, ...]) -> None:
        if len(positions):
            self._waiting[names].append((positions.copy(), counts.copy()))  # not views of something large
            self._rows += len(positions)
        if self._rows >= _MOST_WAITING:
            self._add_waiting()

    def _add_waiting(self) -> None:
        for names, tallies in self._waiting.items():
            positions, counts = map(np.concatenate, zip(*tallies, strict=True))
            cells = positions[:, None] * len(COUNT_NAMES) + _columns_of(names)
            np.add.at(self._totals.reshape(-1), cells.reshape(-1), counts.reshape(-1))
        self._waiting.clear()
        self._rows = 0

    def columns(self, positions: np.ndarray | slice) -> dict[str, np.ndarray]:
        self._add_waiting()
        return dict(zip(COUNT_NAMES, self._totals[positions].T.copy(), strict=True))


class KeyedSums:
    """For any keys. A frame has KEYS, `sm` (the highest seen), and the counts that are not all zero."""

    def __init__(self) -> None:
        self._frames = [pl.DataFrame(schema=dict.fromkeys((*KEYS, "sm"), pl.Int64))]
        self._rows, self._limit = 0, _BATCH_ROWS

    @property
    def is_full(self) -> bool:
        return self._rows >= self._limit

    def add(self, keys: np.ndarray, counts: np.ndarray, names: tuple[str, ...]) -> None:
        columns = {name: keys[:, column].copy() for column, name in enumerate((*KEYS, "sm"))}
        for column in np.flatnonzero(counts.any(axis=0)):
            columns[names[column]] = columns.get(names[column], 0) + counts[:, column]
        self.add_frame(pl.DataFrame(columns))

    def add_frame(self, frame: pl.DataFrame) -> None:
        self._frames.append(frame)
        self._rows += len(frame) + 64  # a frame costs memory even if it is short

    def take(self, before: tuple[int, int] | None) -> pl.DataFrame:
        """Remove and return, sorted, the rows whose first two keys are below `before`; with None, all."""
        summed = pl.concat(self._frames, how="diagonal").group_by(KEYS).agg(pl.col("sm").max(), pl.exclude("sm").sum())
        launch, first = pl.col("launch"), pl.col("first")
        is_done = (
            pl.lit(True) if before is None else (launch < before[0]) | ((launch == before[0]) & (first < before[1]))
        )
        self._frames = [summed.filter(~is_done)]
        self._rows = self._frames[0].height
        self._limit = max(_BATCH_ROWS, 2 * self._rows)
        return summed.filter(is_done).sort(KEYS)
