"""What each wait waits for: at mbarriers, at a cluster's barrier, and at barriers for a part of a block.

A wait needs the arrivals that came before it in the recorded run. The ring gives that order, since an arrival is
recorded before it takes effect, and a wait after it has ended. Only `bar.sync` is recorded beforehand; it names the
threads that it waits for. Where more warps use such a barrier than it waits for, as in cuBLAS, chance decides which of
them meet. That order would hold one block back and not the next, so it is not kept.
"""

import numpy as np

from tracekit.sources.record.entries import Entries
from tracekit.support.jit import count_bits, entry_point
from tracekit.trace import schema as s
from tracekit.trace.traits import IS_SIGNAL

_ADDRESS_BITS = 28  # in a cluster


class _Tally:
    """A few numbers for each key."""

    def __init__(self, columns: int) -> None:
        self.keys, self.numbers = np.zeros(0, np.int64), np.zeros((0, columns), np.int64)

    def find(self, keys: np.ndarray) -> np.ndarray:
        """Their positions. New keys start with zeros."""
        places = np.searchsorted(self.keys, keys)
        is_new = np.append(self.keys, s.NULL)[places] != keys
        if not is_new.any():
            return places
        new = np.unique(keys[is_new])
        places = np.searchsorted(self.keys, new)
        self.keys, self.numbers = np.insert(self.keys, places, new), np.insert(self.numbers, places, 0, axis=0)
        return np.searchsorted(self.keys, keys)

    def keep(self, wanted: np.ndarray) -> None:
        self.keys, self.numbers = self.keys[wanted], self.numbers[wanted]


class Arrivals:
    """Counts the arrivals at each barrier of the clusters that are running. A block without a cluster is its own."""

    def __init__(self, blocks: np.ndarray, cluster_blocks: np.ndarray, block_threads: np.ndarray) -> None:
        self._cluster_blocks, self._cluster_threads = cluster_blocks, cluster_blocks * block_threads
        self._first_clusters = np.append(0, np.cumsum(blocks // cluster_blocks))  # they are numbered through
        self._barriers, self._exited = _Tally(3), _Tally(1)
        self.has_waited = np.zeros(len(blocks), bool)  # for each launch

    def count(self, entries: Entries) -> None:
        """Fill in `arrivals`, for entries in the ring's order."""
        if len(signals := np.flatnonzero(IS_SIGNAL.take(entries.op))):
            barriers = self._barriers.find(self._clusters(entries, signals) << _ADDRESS_BITS | entries.address[signals])
            _count(entries, signals, barriers, self._barriers.numbers, self.has_waited)
        if len(exits := np.flatnonzero(entries.op == s.EXIT)):
            clusters = self._exited.find(self._clusters(entries, exits))
            np.add.at(self._exited.numbers[:, 0], clusters, np.bitwise_count(entries.mask[exits]).astype(np.int64))
            launch = np.searchsorted(self._first_clusters, self._exited.keys, "right") - 1
            has_ended = self._exited.numbers[:, 0] >= self._cluster_threads[launch]
            self._barriers.keep(~np.isin(self._barriers.keys >> _ADDRESS_BITS, self._exited.keys[has_ended]))
            self._exited.keep(~has_ended)

    def _clusters(self, entries: Entries, rows: np.ndarray) -> np.ndarray:
        launch = entries.launch[rows]
        return self._first_clusters[launch] + entries.block[rows] // self._cluster_blocks[launch]


@entry_point
def _count(
    entries: Entries, signals: np.ndarray, barriers: np.ndarray, tallies: np.ndarray, has_waited: np.ndarray
) -> None:
    """A barrier's tally is its arrivals so far. A block's barrier also has the number at which it will next open, and
    a bit for each warp that has waited there."""
    for position in range(len(signals)):
        row, barrier = signals[position], barriers[position]
        warps, arrived, goal = entries.arrivals[row], tallies[barrier, 0], tallies[barrier, 1]
        if entries.op[row] == s.WAIT:
            tallies[barrier, 2] |= 1 << entries.warp[row]
            is_by_chance = count_bits(tallies[barrier, 2]) > warps
            entries.arrivals[row] = arrived if warps == s.NULL else 0 if is_by_chance else goal
            has_waited[entries.launch[row]] = True
            continue
        if warps != s.NULL and goal <= arrived:
            tallies[barrier, 1] = arrived + warps
        tallies[barrier, 0] += 1
        entries.arrivals[row] = s.NULL
