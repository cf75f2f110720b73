"""What the GPC and chip stages note for the clock."""

import numpy as np

from tracekit.models import kinds
from tracekit.models.machine import Record, integers, record_type
from tracekit.models.timing.prices import TICKS, Prices
from tracekit.models.timing.work import Work
from tracekit.support.jit import inlined

NO_BARRIER = -1
AWAITS_ALL = -1  # a trace does not say which loads a turn needs
# A turn's flags. It has loads that its warp waits for; that its block's next barrier does; or bulk loads.
LOADS, FILLS, COPIES = 1, 2, 4

# A *place* is where a block runs: one of an SM's slots. A *seat* is a warp's, within that.
TURN = record_type(
    time=np.int64,  # the clock's own: first the turn's start, and then when its data has come
    instructions=np.int64,
    alone=np.int64,  # ticks for its instructions one after another, and its waits for shared memory
    **dict.fromkeys(("place", "seat", "passes", "tensor", "rows"), np.int32),
    awaits=np.int32,  # the load this many rows before its first; 0 for none, or AWAITS_ALL
    barrier=np.int32,  # that it waits at, or NO_BARRIER
    reads=np.int32,  # requests to L2
    sectors=np.int32,  # of those
    packets=np.int32,  # sent to L2
    hits=np.int32,  # sectors of its loads that the SM had
    sm=np.int16,
    flags=np.uint8,
    luck=np.uint8,  # 0 to 255, at random
)
# A block starts, or its barrier opens.
OPENING = integers("place", "launch", "block", "is_start")
ARRIVAL = integers("turn", "barrier")
# One GPC's round.
GPC_ROUND = integers(
    *("requests", "turns", "openings", "arrivals", "jumps"),  # so far in the epoch
    *("instructions", "passes", "tensor", "reads", "sectors", "packets", "hits"),  # the sums of its turns
)

# Where a read finds its data.
NEAR, FAR, DRAM, HOST = range(4)
# The columns of the chip's sums for a round.
CHIP_SUMS = ("reads", "read_hits", "writes", "atomics", "dram_reads", "dram_writes", "host_reads", "host_writes")
CHIP_ROUND = integers(
    *CHIP_SUMS,  # in sectors
    "fabric",
    "read_bursts",  # DRAM's, in sectors, but at least a burst for each access
    "write_bursts",
    "accesses",  # to DRAM
    "far",  # reads, merged ones too, that find their data there
    "from_dram",
    "from_host",
    "hottest",  # the most sectors read and written of one line
)
_MOST = (1 << 31) - 1


@inlined
def ticks_alone(prices: Prices, work: Work, is_scheduled: bool) -> int:
    return work.cycles * TICKS + (0 if is_scheduled else work.instructions * prices.instruction)


@inlined
def begin_turn(turn: Record, where: tuple[int, int, int], awaits: int, work: Work, alone: int, rows: int) -> None:
    (turn.sm, turn.place, turn.seat), turn.awaits, turn.barrier = where, awaits, NO_BARRIER
    turn.instructions, turn.passes, turn.tensor = work.instructions, work.passes, work.tensor
    turn.alone, turn.rows = alone, rows
    turn.reads = turn.sectors = turn.packets = turn.hits = turn.flags = 0


@inlined
def add_work(turn: Record, work: Work, alone: int, rows: int) -> None:
    turn.instructions, turn.rows = turn.instructions + work.instructions, turn.rows + rows
    turn.passes, turn.tensor = min(turn.passes + work.passes, _MOST), min(turn.tensor + work.tensor, _MOST)
    turn.alone += alone


def flags_of(kind: int, is_said: bool) -> int:
    """Unless the trace says what is awaited, atomics return nothing, and only a barrier waits for `cp.async`."""
    if kind == kinds.ASYNC_LOAD and not is_said:
        return FILLS
    if kinds.KINDS[kind].is_awaited or (kind == kinds.ATOMIC and is_said):
        return LOADS
    return COPIES if kind in (kinds.BULK_LOAD, kinds.MULTICAST) else 0


@inlined
def note_kind(turn: Record, path: Record) -> None:
    turn.flags |= path.flags_if_unsaid if turn.awaits == AWAITS_ALL else path.flags
