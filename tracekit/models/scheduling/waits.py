"""How many rounds a block lasts, and the round in which each of its waits ends.

A warp takes one turn a round whether its loads hit or miss, so both follow from the trace. A warp is described by its
*marks*: its barriers, arrivals and waits, and its end, each with the turns that it has begun since the mark before.
"""

from typing import NamedTuple

import numpy as np

from tracekit.models.hashing import scramble
from tracekit.models.machine import Record, integers, record_type
from tracekit.support.jit import inlined, routine, signed, unsigned

END, BARRIER, ARRIVE, WAIT = range(4)
MARK = record_type(turns=np.int32, kind=np.int32, address=np.int32, arrivals=np.int32)
# For each arrival and wait, in a warp's order. A barrier has a number that no other running one has.
SIGNAL = integers("round", "barrier")
BARRIER_NUMBERS = 1 << 18
WALKER = integers(
    "mark",  # the warp's next
    "due",  # the round in which it comes to that
    "signal",
    "block",  # a position in its cluster
    "is_held",  # at a block's barrier, or finished
    "counter",  # the position of that of its next mark, once it has been looked for; else _UNUSED
)
COUNTER = integers("address", "number", "arrivals")
_NEVER, _UNUSED = 1 << 62, -1


class Cluster(NamedTuple):
    """Some blocks that start together. A launch without clusters has one in each."""

    walkers: np.ndarray  # [warp]
    marks: np.ndarray
    signals: np.ndarray
    counters: np.ndarray  # a hash table of its barriers; a power of two, at least twice its signals
    numbered: np.ndarray  # one element: the barriers that have been given numbers


@inlined
def plain_rounds(walkers: np.ndarray, marks: np.ndarray) -> int:
    """For a block with no waits: in each stretch between barriers, the most turns that any of its warps takes."""
    rounds, is_running = 0, True
    while is_running:
        longest, is_running = 0, False
        for walker in walkers:
            if not walker.is_held:
                mark = marks[unsigned(walker.mark)]
                longest, walker.is_held, walker.mark = max(longest, mark.turns), mark.kind == END, walker.mark + 1
                is_running |= mark.kind != END
        rounds += longest
    return rounds


@routine
def cluster_rounds(cluster: Cluster, start: int) -> int:
    """The same for any cluster, round by round. It also fills in the signals.

    An arrival counts from the next round on. If no warp can go on, as in a trace that lacks some blocks, the first
    that waits stops waiting.
    """
    walkers, marks = cluster.walkers, cluster.marks
    for counter in cluster.counters:
        counter.address = _UNUSED
    for walker in walkers:
        walker.due, walker.counter = start - 1 + marks[unsigned(walker.mark)].turns, _UNUSED
    now, is_stuck = start, False
    while True:
        for walker in walkers:
            if not walker.is_held and walker.due <= now and marks[unsigned(walker.mark)].kind == WAIT:
                is_open = _counter_of(cluster, walker).arrivals >= marks[unsigned(walker.mark)].arrivals
                if is_open or is_stuck:
                    _pass_signal(cluster, walker, now)
                    is_stuck = False
        for walker in walkers:
            while not walker.is_held and walker.due <= now and marks[unsigned(walker.mark)].kind != WAIT:
                if marks[unsigned(walker.mark)].kind == ARRIVE:
                    _counter_of(cluster, walker).arrivals += 1
                    _pass_signal(cluster, walker, now)
                else:
                    walker.is_held = True
        _open_barriers(walkers, marks, now)
        next_round, is_over = _next_round(cluster, now)
        if is_over:
            return now + 1 - start
        is_stuck = next_round == _NEVER
        now = now + 1 if is_stuck else next_round


@routine
def _position_of(counters: np.ndarray, numbered: np.ndarray, address: int) -> int:
    """A barrier gets its counter and its number when it is first looked for."""
    position = scramble(address) & (len(counters) - 1)
    while counters[unsigned(position)].address not in (address, _UNUSED):
        position = (position + 1) & (len(counters) - 1)
    counter = counters[unsigned(position)]
    if counter.address == _UNUSED:
        counter.address, counter.number, counter.arrivals = address, numbered[0] % BARRIER_NUMBERS, 0
        numbered[0] += 1
    return position


@inlined
def _counter_of(cluster: Cluster, walker: Record) -> Record:
    if walker.counter == _UNUSED:
        address = signed(cluster.marks[unsigned(walker.mark)].address)
        walker.counter = _position_of(cluster.counters, cluster.numbered, address)
    return cluster.counters[unsigned(walker.counter)]


@inlined
def _pass_signal(cluster: Cluster, walker: Record, now: int) -> None:
    signal = cluster.signals[walker.signal]
    signal.round, signal.barrier = now, _counter_of(cluster, walker).number
    walker.signal, walker.mark, walker.counter = walker.signal + 1, walker.mark + 1, _UNUSED
    walker.due = now + cluster.marks[unsigned(walker.mark)].turns


@inlined
def _open_barriers(walkers: np.ndarray, marks: np.ndarray, now: int) -> None:
    """Of the blocks whose warps have all reached theirs or have finished."""
    first, all_held = 0, True
    for last in range(len(walkers)):
        all_held &= walkers[last].is_held != 0
        if last + 1 == len(walkers) or walkers[last + 1].block != walkers[last].block:
            for walker in walkers[first : last + 1 if all_held else first]:
                if marks[unsigned(walker.mark)].kind == BARRIER:
                    walker.mark += 1
                    walker.due = now + marks[unsigned(walker.mark)].turns
                    walker.is_held = walker.due == now and marks[unsigned(walker.mark)].kind == END
            first, all_held = last + 1, True


@inlined
def _next_round(cluster: Cluster, now: int) -> tuple[int, bool]:
    """The next round in which a warp passes a mark, and whether all have finished."""
    next_round, is_over = _NEVER, True
    for walker in cluster.walkers:
        if not walker.is_held:
            mark, is_over = cluster.marks[unsigned(walker.mark)], False
            if mark.kind != WAIT or _counter_of(cluster, walker).arrivals >= mark.arrivals:
                next_round = min(next_round, max(walker.due, now + 1))
            elif walker.due > now + 1:  # it is still on its way there
                next_round = min(next_round, walker.due)
    return next_round, is_over
