"""Which load a warp waits for, as the hardware finds it: by the six scoreboards that the compiler assigns.

An instruction names the scoreboard that counts its result until it arrives, and those that must be back at zero
before it issues. `LDGDEPBAR` counts the asynchronous copies so far as one result, and `DEPBAR.LE` waits until only so
many results are left.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tracekit.sources.record.listing import Instruction
from tracekit.support.jit import inlined
from tracekit.trace.schema import NULL

BOARDS = 6
COMMIT = -1  # in place of the results that may be left
_DEPTH = 64  # a scoreboard has six bits
# In the upper half of an instruction, from Volta on.
RESULT_SHIFT, WAITS_SHIFT = 46, 52
_LONG_LOAD = re.compile(r"(LD|LDG|LDL|ATOM|ATOMG|LDGDEPBAR)\b")


def result_boards(code: np.ndarray) -> np.ndarray:
    """For each instruction's upper half, the scoreboard of its result, or NULL."""
    board = code >> RESULT_SHIFT & 7
    return np.where(board < BOARDS, board, NULL)


def waited_boards(instructions: list[Instruction], code: np.ndarray) -> np.ndarray:
    """For each instruction, a bit for each scoreboard that it waits for; only those that a long load ever uses."""
    loads = [position for position, item in enumerate(instructions) if _LONG_LOAD.match(item.opcode)]
    used = {1 << board for board in result_boards(code[loads]).tolist() if board != NULL}
    return code >> WAITS_SHIFT & sum(used)


def actions(item: Instruction, waits: int, result: int) -> Iterator[tuple[int, int]]:
    """Each is a scoreboard, and the results that may be left on it, or COMMIT."""
    yield from ((board, 0) for board in range(BOARDS) if waits >> board & 1)
    if item.opcode == "LDGDEPBAR" and result != NULL:
        yield result, COMMIT
    elif item.opcode.startswith("DEPBAR"):
        if found := re.match(r"SB([0-5]), (\w+)", item.operands):
            yield int(found[1]), int(found[2], 0)
        yield from ((int(board), 0) for board in re.findall("[0-5]", item.operands.partition("{")[2]))


class Boards(NamedTuple):
    """One warp's pending results, each as the number of its row."""

    rows: np.ndarray  # [board, position modulo the depth]
    issued: np.ndarray
    arrived: np.ndarray


def new_boards() -> Boards:
    return Boards(np.zeros((BOARDS, _DEPTH), np.int64), np.zeros(BOARDS, np.int64), np.zeros(BOARDS, np.int64))


@inlined
def clear(boards: Boards) -> None:
    for board in range(BOARDS):
        boards.arrived[board] = boards.issued[board]


@inlined
def issue(boards: Boards, board: int, row: int) -> None:
    boards.rows[board, boards.issued[board] & _DEPTH - 1] = row
    boards.issued[board] += 1


@inlined
def wait(boards: Boards, board: int, left: int) -> int:
    """The newest row that must arrive for it, or NULL."""
    newest, end = NULL, boards.issued[board] - left
    for position in range(max(boards.arrived[board], boards.issued[board] - _DEPTH), end):
        newest = max(newest, boards.rows[board, position & _DEPTH - 1])
    boards.arrived[board] = max(boards.arrived[board], end)
    return newest
