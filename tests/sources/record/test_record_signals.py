"""What a wait at a barrier for a part of the block needs, from the order in which the warps came."""

import numpy as np

from tracekit.sources.record.entries import blank_entries
from tracekit.sources.record.signals import Arrivals
from tracekit.trace.schema import ARRIVE, WAIT


def needs(warps_that_meet, order):
    """A warp syncs; one given as text only arrives."""
    rows = [(int(warp), op) for warp in order for op in (ARRIVE, WAIT)[: 1 if isinstance(warp, str) else 2]]
    entries = blank_entries(len(rows), np.zeros(1, np.int64), np.zeros(0, np.int64))
    entries.launch[:], entries.block[:], entries.address[:], entries.arrivals[:] = 0, 0, 1, warps_that_meet
    entries.warp[:], entries.op[:] = zip(*rows, strict=True)
    Arrivals(np.array([1]), np.array([1]), np.array([128])).count(entries)
    return entries.arrivals[entries.op == WAIT].tolist()


def test_the_same_warps_wait_for_each_other_each_time():
    assert needs(2, [0, 1, 1, 0, 0, 1]) == [2, 2, 4, 4, 6, 6]


def test_warps_that_take_turns_wait_for_the_one_that_only_arrives():
    assert needs(2, [0, "2", 1, "2", "2", 0]) == [2, 4, 6]


def test_the_order_is_not_kept_once_more_warps_wait_than_must_meet():
    assert needs(2, [0, 1, 2, 3, 2, 0, 1, 3]) == [2, 2, 0, 0, 0, 0, 0, 0]
