"""What one row asks of its SM, whatever the caches hold."""

from typing import NamedTuple

from tracekit.models.machine import Record
from tracekit.models.scheduling.turns import (
    LEAVING_STORE,
    REMOTE_READ,
    SHARED_LOAD,
    Issued,
    distance_of,
    is_one_instruction,
)
from tracekit.support.jit import inlined
from tracekit.trace import schema as s

# Where a trace lists only memory instructions. A longer stretch of code than this was mostly jumped over.
_LONGEST_STRETCH = 256
_LOOP_INSTRUCTIONS = 8  # that close a loop and begin its next trip, or end the kernel


class Work(NamedTuple):
    instructions: int
    passes: int  # through L1 and shared memory
    tensor: int  # cycles of the warp's own tensor core
    cycles: int  # of waiting for shared memory; and of issuing, if the trace has the code's schedule


@inlined
def instructions_of(launch: Record, last: Issued, this: Issued, listed: int, awaits: int) -> int:
    """Since the row before. Only a source that knows what a row awaits has seen them all; else the pcs tell."""
    if listed != s.NULL and awaits != s.NULL:
        return listed
    if is_one_instruction(last, this):
        return 0
    between = min(distance_of(last, this, launch.instruction_bytes), _LONGEST_STRETCH)
    if this.pc != s.NULL and (this.pc <= last.pc or this.op == s.EXIT):
        between = _LOOP_INSTRUCTIONS if this.pc <= last.pc else min(between, _LOOP_INSTRUCTIONS)
    return max(between, listed, 1)


@inlined
def is_after_pause(machine: Record, last: Issued, instructions: int) -> bool:
    """Whether a store comes too late to join its warp's earlier ones."""
    is_late = instructions * machine.latency_instruction > machine.l1_store_window
    return machine.l1_store_window != 0 and (is_late or not last.traits & LEAVING_STORE)


@inlined
def work_of_row(machine: Record, launch: Record, rows: tuple[Issued, Issued], listed: Work) -> Work:
    """`listed` has multiply-adds for `tensor`, and the row's own `cycles`; both may be NULL.

    A run of shared loads overlaps, and the warp waits once for all of them.
    """
    (last, this), (instructions, passes, macs, cycles), tensor, stalls = rows, listed, 0, 0
    if last.traits & SHARED_LOAD and (this.pc <= last.pc or not this.traits & SHARED_LOAD):
        stalls = int(machine.latency_shared)
    elif last.traits & REMOTE_READ and this.op != last.op:
        stalls = int(machine.latency_l2)
    if macs > 0:
        # The rate halves as the numbers double in width, and falls to a quarter of that for 64 bits.
        width = launch.tensor_bits / 16 * (4 if launch.tensor_bits == 64 else 1)
        rate = machine.sustained_group_macs if this.op == s.READ_OPERANDS else machine.sustained_tensor_macs
        tensor = int(min(macs * width * machine.sm_register_partitions / rate + 0.5, 1e9))
    return Work(instructions, passes, tensor, max(cycles, 0) + stalls)
