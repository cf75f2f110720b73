"""The plan: the SM, first round and last round of every block. This is the engine's one serial stage.

`models/scheduling/waits.py` says how long a block lasts, and `placement.py` beside it where and when it starts.
"""

from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tracekit.engine.setup import Setup
from tracekit.engine.shape import Chunk
from tracekit.engine.taping import PIECE
from tracekit.models.machine import Record, integers
from tracekit.models.scheduling import waits
from tracekit.models.scheduling.placement import Dispatcher, new_dispatcher, place, set_finish
from tracekit.models.scheduling.rounds import BLOCK, WARP
from tracekit.support.allocate import grown
from tracekit.support.jit import brief_entry_point, copy_into, entry_point, inlined, routine, unsigned

MOST_CHUNKS = 4  # that are placed in one call, after which the caller must queue for the GIL
# The last cluster is open: later rows may still add to it.
# Before the first of the plan's blocks and of its warps lie finished ones.
_PROGRESS = integers(
    *("blocks", "warps", "signals", "open_blocks", "open_warps", "open_marks", "open_signals"),
    *("first_block", "first_warp"),
)


class Epoch(NamedTuple):
    """Some rounds, the blocks that run in them, and the ring that holds their warps' tapes."""

    first_round: int
    end_round: int
    blocks: np.ndarray
    warps: np.ndarray
    ring: np.ndarray
    signals: np.ndarray


class _Plan(NamedTuple):
    progress: np.ndarray
    blocks: np.ndarray  # unfinished ones, in order
    warps: np.ndarray
    signals: np.ndarray
    walkers: np.ndarray  # the rest is for the open cluster
    marks: np.ndarray
    counters: np.ndarray
    numbered: np.ndarray
    top_pcs: np.ndarray  # [launch]


class _Arrivals(NamedTuple):
    pieces: np.ndarray
    marks: np.ndarray
    start: int  # of their cells on the tape
    end: int
    is_last: bool


_NO_ARRIVALS = _Arrivals(np.empty(0, PIECE), np.empty(0, waits.MARK), 0, 0, is_last=False)


class Planner:
    def __init__(self, setup: Setup, least_room: int) -> None:
        """An array that has to grow gets at least `least_room` records."""
        self._least_room = least_room
        self._setup, self._dispatcher = setup, new_dispatcher(setup.topology, setup.launches)
        kinds = BLOCK, WARP, waits.SIGNAL, waits.WALKER, waits.MARK, waits.COUNTER
        self.top_pcs, growing = np.zeros(len(setup.launches), np.int64), (np.empty(0, kind) for kind in kinds)
        self._plan = _Plan._make([np.zeros(1, _PROGRESS), *growing, np.zeros(1, int), self.top_pcs])
        self._progress = self._plan.progress[0]
        self.horizon = 0  # every block that starts before this round is known whole

    @property
    def blocks(self) -> np.ndarray:
        return self._plan.blocks[self._progress["first_block"] : self._progress["blocks"]]

    @property
    def warps(self) -> np.ndarray:
        return self._plan.warps[self._progress["first_warp"] : self._progress["warps"]]

    @property
    def signals(self) -> np.ndarray:
        return self._plan.signals

    @property
    def launch_starts(self) -> np.ndarray:
        """NEVER for launches not yet reached. One more entry stands for the end of the trace."""
        return self._dispatcher.launch_rounds["start"]

    def before(self, end_round: int) -> tuple[np.ndarray, np.ndarray]:
        """The unfinished blocks that start before this round, and the plan's warps up to their last."""
        blocks = self.blocks
        count = bisect_left(blocks["start"], end_round)
        end = blocks["first_warp"][count] if count < len(blocks) else self._progress["warps"]
        return blocks[:count], self._plan.warps[:end]

    def _needs(self, chunks: Sequence[Chunk]) -> dict[str, int]:
        """The arrays that are too short for some chunks, and the lengths that they need."""
        pieces, marks = sum(len(chunk.pieces) for chunk in chunks), sum(len(chunk.marks) for chunk in chunks)
        more_signals = sum(chunk.signals for chunk in chunks)
        blocks, warps, signals, _, open_warps, open_marks, open_signals, *_ = self._progress.tolist()
        needs = {
            "blocks": blocks + pieces,
            "warps": warps + pieces,
            "signals": signals + more_signals,
            "walkers": open_warps + pieces,
            "marks": open_marks + marks,
            "counters": 4 * (open_signals + more_signals),
        }
        return {name: size for name, size in needs.items() if len(getattr(self._plan, name)) < size}

    def would_move(self, chunks: Sequence[Chunk]) -> dict[str, int]:
        """The same for the arrays that an epoch uses. If there are none, it may go on running beside `add`."""
        return {name: size for name, size in self._needs(chunks).items() if name in ("blocks", "warps", "signals")}

    def make_room(self, needs: dict[str, int]) -> None:
        spare = {"signals": self._forget_signals()} if "signals" in needs else {}
        if "blocks" in needs or "warps" in needs:
            spare["blocks"], spare["warps"] = self.move_to_front()
        for name, size in needs.items():
            size -= spare.get(name, 0)
            if len(array := getattr(self._plan, name)) < 2 * size:
                self._plan = self._plan._replace(**{name: grown(array, at_least=max(2 * size, self._least_room))})

    def add(self, chunks: Sequence[Chunk], position: int) -> None:
        """Place the blocks of some chunks, whose cells follow each other from `position` on the tape."""
        self.make_room(self._needs(chunks))
        arrivals = []
        for chunk in chunks:
            arrivals.append(_Arrivals(chunk.pieces, chunk.marks, position, position + len(chunk.cells), is_last=False))
            position += len(chunk.cells)
        self._advance(arrivals)
        self.horizon = int(self._dispatcher.state[0]["now"])

    def move_to_front(self) -> tuple[int, int]:
        """Of their arrays, the unfinished blocks and warps. Returns how far each have moved."""
        progress, blocks, warps = self._progress, self.blocks, self.warps
        first_block, first_warp = int(progress["first_block"]), int(progress["first_warp"])
        if first_block:
            blocks["first_warp"] -= first_warp
            for array, unfinished in ((self._plan.blocks, blocks), (self._plan.warps, warps)):
                array.view(np.uint8)[: unfinished.nbytes] = unfinished.view(np.uint8)  # numpy copies records by field
            progress["blocks"], progress["warps"] = len(blocks), len(warps)
            progress["first_block"] = progress["first_warp"] = 0
        return first_block, first_warp

    def _forget_signals(self) -> int:
        """Those that every warp has passed. Returns their number."""
        end = self._progress["signals"]
        passed = self.warps["signal"].min(initial=end)
        self.signals[: end - passed] = self.signals[passed:end]
        self.warps["signal"] -= passed
        self._progress["signals"] -= passed
        return int(passed)

    def finish(self) -> None:
        """No more rows will come. One idle round is left for the copies after the last launch."""
        self._advance([_NO_ARRIVALS._replace(is_last=True)])
        state = self._dispatcher.state[0]
        self.launch_starts[state["launch"] + 1 :] = state["latest_finish"]
        self.horizon = int(state["latest_finish"]) + 1

    def _advance(self, arrivals: list[_Arrivals]) -> None:
        batch = (*arrivals, *[_NO_ARRIVALS] * (MOST_CHUNKS - len(arrivals)))  # numba compiles for each length
        _plan_batch(self._setup.machine, self._setup.launches, self._dispatcher, self._plan, batch)

    def retire(self, now: int) -> None:
        """Forget the blocks that have finished by this round."""
        _drop_finished(self._plan, now)


@entry_point
def _plan_batch(
    machines: np.ndarray, launches: np.ndarray, dispatcher: Dispatcher, plan: _Plan, batch: tuple[_Arrivals, ...]
) -> None:
    for arrivals in batch:
        _plan_blocks(machines, launches, dispatcher, plan, arrivals)


@inlined
def _plan_blocks(
    machines: np.ndarray, launches: np.ndarray, dispatcher: Dispatcher, plan: _Plan, arrivals: _Arrivals
) -> None:
    progress = plan.progress[0]
    for index in range(len(arrivals.pieces)):
        piece = arrivals.pieces[index]
        if not _continues(plan, piece, 1):
            joins = _continues(plan, piece, launches[piece.launch].cluster)
            if progress.open_blocks and not joins:
                _close_cluster(dispatcher, plan)
            block = plan.blocks[progress.blocks]
            block.launch, block.block, block.first_warp, block.warps = piece.launch, piece.block, progress.warps, 0
            block.cells = 0
            place(machines[0], launches, dispatcher, block, joins)
            progress.blocks, progress.open_blocks = progress.blocks + 1, progress.open_blocks + 1
        _add_piece(plan, arrivals, index)
        plan.top_pcs[unsigned(piece.launch)] = max(plan.top_pcs[unsigned(piece.launch)], piece.top_pc)
    if arrivals.is_last and progress.open_blocks:
        _close_cluster(dispatcher, plan)


@inlined
def _continues(plan: _Plan, piece: Record, size: int) -> bool:
    """Whether a piece is in the same aligned group of so many blocks as the last."""
    if not plan.progress[0].open_blocks:
        return False
    last = plan.blocks[unsigned(plan.progress[0].blocks - 1)]
    is_same = last.block == piece.block if size == 1 else last.block // size == piece.block // size
    return is_same and last.launch == piece.launch


@routine
def _close_cluster(dispatcher: Dispatcher, plan: _Plan) -> None:
    """Its blocks finish together."""
    progress = plan.progress[0]
    walkers, blocks = plan.walkers[: progress.open_warps], plan.blocks[progress.blocks - progress.open_blocks :]
    if progress.open_signals or progress.open_blocks > 1:
        for position in range(len(walkers)):
            walkers[position].signal = plan.warps[progress.warps - len(walkers) + position].signal
        size = 1
        while size < 2 * progress.open_signals:
            size *= 2
        cluster = waits.Cluster(walkers, plan.marks, plan.signals, plan.counters[:size], plan.numbered)
        rounds = waits.cluster_rounds(cluster, blocks[0].start)
    else:
        rounds = waits.plain_rounds(walkers, plan.marks)
    for block in blocks[: progress.open_blocks]:
        set_finish(dispatcher, block, rounds)
    progress.open_blocks = progress.open_warps = progress.open_marks = progress.open_signals = 0


@inlined
def _add_piece(plan: _Plan, arrivals: _Arrivals, index: int) -> None:
    pieces, marks, start, end, _ = arrivals
    progress, piece, earlier_turns, end_mark = plan.progress[0], pieces[unsigned(index)], 0, len(marks)
    block, warps, open_marks = plan.blocks[unsigned(progress.blocks - 1)], progress.warps, progress.open_marks
    if not block.warps or plan.warps[unsigned(warps - 1)].warp != piece.warp:
        warp, walker = plan.warps[unsigned(warps)], plan.walkers[unsigned(progress.open_warps)]
        warp.cursor, warp.warp, warp.signal, warp.at_barrier = start + piece.start, piece.warp, progress.signals, 0
        walker.mark, walker.block, walker.is_held = open_marks, progress.open_blocks, False
        warps, progress.open_warps, block.warps = warps + 1, progress.open_warps + 1, block.warps + 1
    else:  # the warp had not ended after all
        open_marks -= 1
        earlier_turns = plan.marks[open_marks].turns
    if index + 1 < len(pieces):
        end, end_mark = start + pieces[unsigned(index + 1)].start, pieces[unsigned(index + 1)].first_mark
    plan.warps[unsigned(warps - 1)].end, signals = end, 0
    block.cells += end - start - piece.start
    for position in range(unsigned(piece.first_mark), unsigned(end_mark)):
        plan.marks[unsigned(open_marks)] = marks[position]
        plan.marks[unsigned(open_marks)].turns += earlier_turns
        open_marks, earlier_turns = open_marks + 1, 0
        signals += marks[position].kind in (waits.ARRIVE, waits.WAIT)
    progress.warps, progress.open_marks = warps, open_marks
    progress.signals, progress.open_signals = progress.signals + signals, progress.open_signals + signals


@brief_entry_point
def _drop_finished(plan: _Plan, now: int) -> None:
    """The few blocks that have started and go on move up to the many that have not started, which stay in place."""
    progress, blocks, warps = plan.progress[0], plan.blocks, plan.warps
    first = progress.first_block
    while first < progress.blocks and blocks[unsigned(first)].start < now:
        first += 1
    first_warp = blocks[first].first_warp if first < progress.blocks else progress.warps
    for index in range(first - 1, progress.first_block - 1, -1):
        block = blocks[unsigned(index)]
        if block.finish > now:
            first, first_warp = first - 1, first_warp - block.warps
            for offset in range(block.warps - 1, -1, -1):
                copy_into(warps[unsigned(first_warp + offset)], warps[unsigned(block.first_warp + offset)])
            block.first_warp = first_warp
            copy_into(blocks[unsigned(first)], block)
    progress.first_block, progress.first_warp = first, first_warp


@brief_entry_point
def cells_between(blocks: np.ndarray, first_round: int, end_round: int) -> int:
    """About how many these blocks use in some rounds, if each uses its own evenly."""
    cells = 0.0
    for block in blocks:
        if block.start >= end_round:
            break
        rounds = min(block.finish, end_round) - max(block.start, first_round)
        cells += block.cells * rounds / max(block.finish - block.start, 1)
    return int(cells)
