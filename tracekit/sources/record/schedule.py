"""How long a warp takes to issue some instructions, if it has the SM to itself and never waits for memory.

The compiler writes into each instruction how many cycles must pass before the next. Results of a variable latency
are waited for on a scoreboard instead, and a taken branch empties the pipeline.
"""

import re
from collections.abc import Iterable, Iterator

import numpy as np

from tracekit.sources.record.listing import Instruction
from tracekit.sources.record.scoreboards import BOARDS, RESULT_SHIFT, WAITS_SHIFT

_STALL_SHIFT = 41
_SHORT_RESULT = re.compile(
    r"MUFU|(I2F|F2I|F2F)\b|FRND|S2U?R|R2UR|LDC|SHFL|POPC|FLO|BREV|REDUX|MATCH|FCHK|D(ADD|MUL|FMA|SETP)"
)
# On an H200 such results take 17 to 30 cycles, and a branch 5 to 14 more than its stall; see docs/record.md.
_SHORT_LATENCY, _TAKEN_BRANCH = 24, 8


def controls(code: np.ndarray) -> np.ndarray:
    """For each instruction's upper half, the bits from its stall count to the scoreboards that it waits for."""
    return code >> _STALL_SHIFT & (1 << WAITS_SHIFT + BOARDS - _STALL_SHIFT) - 1


def cycles_along(way: Iterable[tuple[int, Instruction, int]], before: int) -> Iterator[int]:
    """For each position in the code, its instruction and its controls. `before` is the position that ran last."""
    now, ready = 0, [0] * 8
    for position, item, control in way:
        waits, result = control >> WAITS_SHIFT - _STALL_SHIFT, control >> RESULT_SHIFT - _STALL_SHIFT & 7
        start = now + _TAKEN_BRANCH * (position != before + 1)
        start = max(start, *(ready[board] * (waits >> board & 1) for board in range(BOARDS)))
        if _SHORT_RESULT.match(item.opcode):
            ready[result] = start + _SHORT_LATENCY
        end = start + max(control & 15, 1)
        yield end - now
        now, before = end, position
