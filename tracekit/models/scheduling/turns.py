"""Where one turn of a warp ends and the next begins.

A warp goes on issuing until it reaches a barrier or a wait, jumps backwards, uses what a load has yet to bring, or has
a load in flight and comes to anything but another load. Two neighbouring rows tell each of these. A long streak of
instructions with none of them is cut into turns too.
"""

from typing import NamedTuple

import numpy as np

from tracekit.models.machine import Record, choice
from tracekit.support.jit import inlined, signed, trailing_zeros, unsigned
from tracekit.trace import schema as s
from tracekit.trace.traits import DIRECTION, IS_LONG_LOAD, IS_SIGNAL, READ, WRITE

_BURST = choice("schedule.turn", "burst")
# No warp has this many accesses in flight. The limit also bounds a round, all of whose requests are in memory at once.
LONGEST_TURN = 1024


# What the rules for turns and for work ask of a row, a bit each, so that a row needs one look-up.
LONG_LOAD, FIRST_HALF, SECOND_HALF, SHARED_LOAD, REMOTE_READ, LEAVING_STORE, SIGNAL = (1 << bit for bit in range(7))


def _traits(op: int, space: int) -> int:
    return (
        LONG_LOAD * IS_LONG_LOAD[op, space]
        | FIRST_HALF * (op == s.ASYNC_STORE)  # of an asynchronous copy
        | SECOND_HALF * (op == s.ASYNC_LOAD)
        | SHARED_LOAD * (space == s.SHARED and op in (s.LOAD, s.LOAD_MATRIX))
        | REMOTE_READ * (space == s.CLUSTER and DIRECTION[op] == READ)
        | LEAVING_STORE * (space != s.SHARED and DIRECTION[op] == WRITE)
        | SIGNAL * IS_SIGNAL[op]
    )


_SPACES = len(s.SPACES) + 1
# Of int32, which a vector can gather.
_TRAITS = np.array(
    [_traits(op, space) for op in range(s.NULL, len(s.OPS)) for space in range(s.NULL, len(s.SPACES))], np.int32
)


class Issued(NamedTuple):
    op: int
    traits: int
    pc: int


@inlined
def issued(op: int, space: int, pc: int) -> Issued:
    """Any of them may be NULL."""
    return Issued(op, signed(_TRAITS[unsigned((op + 1) * _SPACES + space + 1)]), pc)


@inlined
def is_one_instruction(last: Issued, this: Issued) -> bool:
    return last.traits & FIRST_HALF != 0 and this.traits & SECOND_HALF != 0


@inlined
def distance_of(last: Issued, this: Issued, instruction_bytes: int) -> int:
    """In instructions, from the row before or from the kernel's start."""
    return (this.pc - max(last.pc, 0)) >> trailing_zeros(instruction_bytes)


@inlined
def must_wait(machine: Record, launch: Record, last: Issued, this: Issued, awaits: int) -> bool:
    """`awaits` is the row's, and may be NULL. A compiler keeps independent loads close together."""
    if this.op == s.WAIT or awaits > 0:
        return True
    if is_one_instruction(last, this):
        return False
    if last.op == s.BARRIER or this.pc <= last.pc or last.pc == s.NULL or machine.schedule_turn != _BURST:
        return True
    if not last.traits & LONG_LOAD:
        return False
    if not this.traits & (LONG_LOAD | FIRST_HALF):
        return True
    return awaits == s.NULL and distance_of(last, this, launch.instruction_bytes) > machine.schedule_burst_reach


@inlined
def is_overdue(streak: int) -> bool:
    """Whether an instruction begins a turn, if its warp has issued so many before it since it last had to wait."""
    return streak % LONGEST_TURN == 0
