"""When, within its round, a turn sends its requests. This decides which reads of different SMs merge.

SMs with one block keep in step, because they wait for the same misses. Blocks that share an SM do not, for two
reasons. Each gets its own share of the SM, so it falls behind as it runs. And its requests queue for the crossbar
behind any number of the other blocks'. Stores put any block out of step, since all SMs compete to send theirs, and
no miss makes it wait for the others again.
"""

from tracekit.models.caches.requests import TIME_STEP
from tracekit.models.hashing import below, scramble
from tracekit.models.machine import Record, integers
from tracekit.models.timing.prices import TICKS, Prices
from tracekit.models.timing.warps import busy_time
from tracekit.support.jit import inlined

# For each SM. Times are in ticks.
DEPARTURES = integers(
    "round",
    "slot",  # of the block that is being visited, plus 1
    "crowd",  # the other blocks' warps, times the SMs that share the crossbar
    "draw",  # for the turn to come
    "last",  # the crossbar's time for the turn before
    "busy",  # its work in this round
    "stores",  # the crossbar's time in this round for all but its reads
    "was_busy",  # these two, of the round before
    "had_stores",
)


@inlined
def _share(scrambled: int) -> float:
    return below(scrambled, 1 << 16) / (1 << 16)


@inlined
def begin_visit(machine: Record, sm: Record, block: Record, now: int) -> None:
    """It may be called again for a visit that was interrupted."""
    if sm.round != now:
        sm.round, sm.was_busy, sm.had_stores, sm.busy, sm.stores = now, sm.busy, sm.stores, 0, 0
    elif sm.slot == block.slot + 1:
        return
    seed = scramble(block.block ^ (machine.schedule_seed << 32))
    if block.start == now:
        block.lag, sm.last = 0, sm.last if sm.busy else 0
    else:
        others = sm.was_busy * (block.sharers - 1) // block.sharers + sm.had_stores * (machine.sm_count - 1)
        block.lag += int(others * _share(seed) * machine.l2_merge_drift_percent / 100)
    sm.slot = block.slot + 1
    sm.crowd, sm.draw = block.warps * (block.sharers - 1) * machine.sm_count, scramble(seed + now - block.start)


@inlined
def departure(sm: Record, block: Record) -> int:
    """As a request gives it. The other warps' turns are taken to be like the last one."""
    return ((block.lag + int(sm.last * sm.crowd * _share(sm.draw))) // (TICKS * TIME_STEP)) & 0xFF


@inlined
def end_turn(prices: Prices, sm: Record, turn: Record) -> None:
    sm.last, sm.draw, sm.busy = turn.packets * prices.packet, scramble(sm.draw), sm.busy + busy_time(prices, turn)
    sm.stores += (turn.packets - turn.reads) * prices.packet
