"""The order of a round: a GPC visits its blocks as they arrived, and each warp of a block takes one turn.

`visit` is a record with VISIT_FIELDS. It says how far a GPC has got, so that it can stop anywhere and go on later.
"""

import numpy as np

from tracekit.models.machine import Record, integers, record_type
from tracekit.support.jit import inlined, unsigned

# Within a round, L2 takes this many requests from each GPC in turn.
INTERLEAVE = 64
NO_LAUNCH = -1

BLOCK = integers(
    *("launch", "block", "sm", "gpc", "slot", "start", "finish", "first_warp", "warps"),
    "cells",  # of its warps' tapes
    "backwards",  # its warps take their turns from the last to the first
    "in_step",  # the latest round that its warps began together: its first, or one after a barrier
    "sharers",  # blocks that an SM holds of its launch, if they are spread evenly
    "lag",  # behind the other SMs' blocks; see `timing/departures.py`
)
# Its instructions lie from `cursor` to `end` on the tape. `signal` is the position of its next arrival or wait.
WARP = record_type(cursor=np.int64, end=np.int64, signal=np.int64, warp=np.int32, at_barrier=np.int32)
VISIT_FIELDS = (
    "round",
    "launch",  # the latest that has come to this GPC
    "admitted",  # blocks looked at
    "running",  # blocks that run here
    "block",  # a position among those, in this round
    "kept",  # those before it that go on running
    "turns",  # taken in that block
)


@inlined
def admit(blocks: np.ndarray, gpc: int, running: np.ndarray, visit: Record) -> int:
    """Add the GPC's blocks that have started to `running`. Returns the launch that now begins here, or NO_LAUNCH.

    A launch that joins a running one does not count as beginning: it finds the caches as they are.
    """
    begins = NO_LAUNCH
    while visit.admitted < len(blocks) and blocks[visit.admitted].start <= visit.round:
        block = blocks[visit.admitted]
        if block.gpc == gpc:
            if block.launch > visit.launch and not visit.running:
                begins = block.launch
            visit.launch = max(visit.launch, block.launch)
            running[visit.running] = visit.admitted
            visit.running += 1
        visit.admitted += 1
    return begins


@inlined
def warp_in_turn(block: Record, visit: Record) -> int:
    """Its position among all warps."""
    return block.first_warp + (block.warps - 1 - visit.turns if block.backwards else visit.turns)


@inlined
def can_issue(warp: Record) -> bool:
    return warp.cursor < warp.end and not warp.at_barrier


@inlined
def end_turn(block: Record, visit: Record) -> bool:
    """Returns whether time passes before the next turn. It does unless the block's warps were released together."""
    visit.turns += 1
    return block.in_step != visit.round or visit.turns == block.warps


@inlined
def leave_block(block: Record, warps: np.ndarray, running: np.ndarray, visit: Record) -> None:
    if block.finish > visit.round + 1:
        _open_barrier(block, warps, visit.round)
        running[visit.kept] = running[visit.block]
        visit.kept += 1
    visit.block, visit.turns = visit.block + 1, 0


@inlined
def end_round(visit: Record) -> None:
    visit.running, visit.block, visit.kept = visit.kept, 0, 0
    visit.round += 1


@inlined
def _open_barrier(block: Record, warps: np.ndarray, now: int) -> None:
    """A barrier opens once every warp has reached it or has finished."""
    members = range(unsigned(block.first_warp), unsigned(block.first_warp + block.warps))
    for member in members:
        if can_issue(warps[member]):
            return
    for member in members:
        warps[member].at_barrier = 0
    block.in_step = now + 1
