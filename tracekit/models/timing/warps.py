"""Each warp's own clock. A turn starts when what it needs has come, and ends when its SM has done its work.

An SM's units are queues like the chip's. A warp is held up by the work that is ahead of it there, but never by
another warp's waiting: that is how warps hide each other's latency.
"""

from typing import NamedTuple

import numpy as np

from tracekit.models.machine import Record, integers, record_type
from tracekit.models.timing.chip import Service, read_latency
from tracekit.models.timing.prices import TICKS, Prices
from tracekit.models.timing.records import AWAITS_ALL, COPIES, FILLS, LOADS, NO_BARRIER
from tracekit.support.jit import inlined, unsigned

NEVER = 1 << 62
_REMEMBERED = 8  # of a warp's latest turns with loads

SM_CLOCK = integers(
    *("issue", "l1", "tensor", "sent", "stored", "received"),  # when each unit will be free
    # The start of the SM's first turn in this round, and of its first with a product, until that has been applied.
    *("earliest", "earliest_product"),
)
PLACE_CLOCK = integers(
    "floor",  # no turn starts before the block does, or before its last barrier opened
    "latest",  # end of any of its turns
    "drained",  # the same, with the loads that they began
    "launch",
)
SEAT_CLOCK = integers("time", "landed", "row", "loads")  # `landed`: when all its loads will have come
LOAD_CLOCK = record_type(rows=(np.int64, _REMEMBERED), landed=(np.int64, _REMEMBERED))


class Clocks(NamedTuple):
    sms: np.ndarray
    places: np.ndarray
    seats: np.ndarray
    loads: np.ndarray  # [seat]: the first row of each such turn, and when its data comes
    barriers: np.ndarray  # the latest arrival at each


@inlined
def start_block(prices: Prices, place: Record, launch_start: int, block: int) -> None:
    """The dispatcher starts one block after another, and each needs a place that the one before has left."""
    vacated = place.drained + prices.relaunch if place.drained > launch_start else 0
    place.floor = max(launch_start + block * prices.dispatch, vacated)


@inlined
def open_barrier(prices: Prices, place: Record) -> None:
    place.floor = place.latest + prices.barrier


@inlined
def _landing(clocks: Clocks, turn: Record) -> int:
    """When the loads that a turn needs will have come. A warp's loads come in order."""
    seat = clocks.seats[unsigned(turn.seat)]
    if turn.awaits == AWAITS_ALL:
        return seat.landed
    if turn.awaits:
        loads = clocks.loads[turn.seat]
        for age in range(1, min(seat.loads, _REMEMBERED) + 1):
            if loads.rows[(seat.loads - age) % _REMEMBERED] <= seat.row - turn.awaits:
                return loads.landed[(seat.loads - age) % _REMEMBERED]
    return 0


@inlined
def start_turn(clocks: Clocks, turn: Record) -> None:
    sm, start = clocks.sms[unsigned(turn.sm)], clocks.seats[unsigned(turn.seat)].time
    start = max(start, clocks.places[unsigned(turn.place)].floor, _landing(clocks, turn))
    turn.time = start if turn.barrier == NO_BARRIER else max(start, clocks.barriers[turn.barrier])
    sm.earliest = min(sm.earliest, turn.time)
    if turn.tensor:
        sm.earliest_product = min(sm.earliest_product, turn.time)


@inlined
def time_alone(prices: Prices, turn: Record) -> int:
    """If the warp had the SM to itself."""
    return max(turn.alone, turn.passes * prices.l1_pass, turn.tensor * TICKS)


@inlined
def _issue(prices: Prices, sm: Record, turn: Record) -> int:
    """Returns the turn's end."""
    if sm.earliest != NEVER:
        now, sm.earliest = sm.earliest, NEVER
        sm.issue, sm.l1 = max(sm.issue, now), max(sm.l1, now)
        sm.sent, sm.received = max(sm.sent, now), max(sm.received, now)
    sm.issue += turn.instructions * prices.issue
    sm.l1 += turn.passes * prices.l1_pass
    sm.sent += turn.packets * prices.sm_packet
    sm.received += turn.sectors * prices.sm_sector
    end = max(turn.time + time_alone(prices, turn), sm.issue, sm.l1 * (turn.passes != 0))
    if turn.tensor:
        if sm.earliest_product != NEVER:
            sm.tensor, sm.earliest_product = max(sm.tensor, sm.earliest_product), NEVER
        sm.tensor += turn.tensor * prices.tensor
        end = max(end, sm.tensor)
    if turn.packets > turn.reads:  # an SM holds few stores, so the warp stays until its own have left
        sm.stored = max(sm.stored, turn.time) + (turn.packets - turn.reads) * prices.sm_packet
        end = max(end, sm.stored)
    return end


@inlined
def end_turn(prices: Prices, clocks: Clocks, turn: Record, service: Service, served: int) -> int:
    """`served` is when the chip has done the turn's requests. Returns when all that the turn began is over.

    Once a store has left its SM, nothing waits for it but the end of the launch.
    """
    sm, seat = clocks.sms[unsigned(turn.sm)], clocks.seats[unsigned(turn.seat)]
    end = _issue(prices, sm, turn)
    landed = over = max(end, sm.sent, served) if turn.packets else end
    if not turn.flags:
        landed = end
    elif turn.reads:
        landed = max(landed, sm.received) + read_latency(prices, service, turn.reads, turn.luck)
        landed += prices.bulk if turn.flags & COPIES else 0
    else:
        landed += prices.l2 if turn.packets else prices.l1
    if turn.flags & LOADS:
        seat.landed = max(seat.landed, landed)
        if turn.awaits != AWAITS_ALL:
            loads, slot = clocks.loads[turn.seat], seat.loads % _REMEMBERED
            loads.rows[slot], loads.landed[slot], seat.loads = seat.row, seat.landed, seat.loads + 1
    place = clocks.places[unsigned(turn.place)]
    place.latest, place.drained = max(place.latest, landed if turn.flags & FILLS else end), max(place.drained, landed)
    seat.time, seat.row, turn.time = end, seat.row + turn.rows, landed
    return max(over, landed)


@inlined
def busy_time(prices: Prices, turn: Record) -> int:
    """For how long a turn keeps the busiest unit of its SM."""
    link = max(turn.sectors * prices.sm_sector, turn.packets * prices.sm_packet)
    return max(turn.instructions * prices.issue, turn.passes * prices.l1_pass, turn.tensor * prices.tensor, link)
