"""The pipeline: row groups are shaped ahead, planned in order, and run through the GPCs and the chip in epochs.

An epoch is a stretch of whole rounds. While the chip works on one, the next ones are read, planned and run through the
GPCs. Nothing that is counted depends on where row groups or epochs end, or on the number of threads.
"""

from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import closing
from typing import NamedTuple

import numpy as np

from tracekit.engine.chip import ChipEpoch
from tracekit.engine.copies import steps_between_launches
from tracekit.engine.gpc import Gpcs
from tracekit.engine.late_stages import LateStages
from tracekit.engine.ledger import BY_LAUNCH
from tracekit.engine.outputs import Outputs, new_outputs
from tracekit.engine.plan import MOST_CHUNKS, Epoch, Planner, cells_between
from tracekit.engine.previous import Previous, last_row
from tracekit.engine.report import Report
from tracekit.engine.setup import Setup
from tracekit.engine.shape import Chunk, Shaper
from tracekit.engine.store import TapeStore
from tracekit.engine.workers import FEW_THREADS, GPCS, SERIAL, SHAPE, Task, Workers
from tracekit.models.scheduling.placement import NEVER
from tracekit.support.allocate import keeping_all
from tracekit.support.jit.ahead import compile_ahead
from tracekit.trace.validate import check_order


class Limits(NamedTuple):
    """These change speed and memory, never a count."""

    epoch_cells: int = 1 << 19  # for each four threads, up to `most_scale` times
    memory_cells: int = 1 << 24  # a power of two; more than this goes to disk
    epoch_rounds: int = 1 << 14
    most_scale: int = 4


LIMITS = Limits()
_MOST_EPOCH_CELLS = 1 << 21  # with more, 16 threads come near to 1 GiB
_LONG_BLOCK_ROWS = 1 << 10
_LEAST_CELLS = 1 << 13  # that are worth another thread in the GPC stage


class _Options(NamedTuple):
    level: int
    limits: Limits
    tap: bool
    by_slice: bool
    advance: Callable[[float], None]


class _Running(NamedTuple):
    """An epoch that the GPCs are working on."""

    epoch: Epoch
    outputs: Outputs
    tasks: list[Task]
    warps: np.ndarray  # the plan's; from disk, the epoch has windows on their tapes
    window_starts: np.ndarray | None


def simulate(
    setup: Setup,
    level: int,
    threads: int,
    advance: Callable[[float], None],
    *,
    limits: Limits = LIMITS,
    tap: bool = False,
    by_slice: bool = False,
) -> Iterator[Report]:
    """`advance` gets the share of the work done. With `tap`, reports also carry the requests, valid until the next."""
    if Gpcs.is_uncompiled():
        compile_ahead(lambda: _rehearse(setup), threads)
    limits = limits._replace(epoch_cells=limits.epoch_cells * min(max(threads // 4, 1), limits.most_scale))
    store = TapeStore(limits.memory_cells, _first_ring(setup, threads))
    with keeping_all(lingers=threads > FEW_THREADS), closing(store), closing(Workers(threads)) as pool:
        yield from _Pipeline(setup, _Options(level, limits, tap, by_slice, advance), pool, store).reports()


def _first_ring(setup: Setup, threads: int) -> int:
    """To grow it holds up every thread, but a run goes round and touches all of it. Long blocks need a large one."""
    if threads < 8:
        return 1 << 20
    return 1 << (24 if setup.trace.rows > _LONG_BLOCK_ROWS * setup.launches["blocks"].sum() else 23)


def _rehearse(setup: Setup) -> None:
    from tracekit.engine.rehearsal import tiny_setup  # it imports the writer, which an analysis has no other use for

    deque(simulate(tiny_setup(setup), BY_LAUNCH, 1, lambda share: None), 0)


class _Pipeline:
    def __init__(self, setup: Setup, options: _Options, pool: Workers, store: TapeStore) -> None:
        level, self._limits, tap, by_slice, self._advance = options
        self._setup, self._pool, self._store = setup, pool, store
        self._shaper = Shaper(setup, level)
        self._groups = deque(setup.trace.launch_groups(np.flatnonzero(setup.launches["simulated"])))
        # Of a row group's share of the progress, half is for reading it and half for running it.
        self._half_share = 0.5 / max(len(self._groups), 1)
        self._share_to_run = 0.0
        self._shaping: deque[Task] = deque()
        self._last_row: Future[Previous] = Future()
        self._last_row.set_result(Previous())
        # Reading is at most two thirds of the work, and each row group in hand takes memory.
        self._read_ahead = 1 if pool.threads == 1 else 3 + 2 * pool.threads // 3
        if len(self._groups) >= self._read_ahead and pool.threads > FEW_THREADS:
            pool.start_all()
        self._start_reading()
        # The other threads would wait while the plan's arrays grow, so these start large.
        self._planner = Planner(setup, self._limits.epoch_cells // 4)
        self._late = LateStages(setup, pool, tap, by_slice)
        self._gpcs = Gpcs(setup, level, self._late.chip.geometry, self._late.chip.slicing)
        self._steps = steps_between_launches(setup)
        self._now = 0
        self._running: _Running | None = None
        self._copying: list[Task] = []
        self._most_rounds = self._limits.epoch_rounds

    def reports(self) -> Iterator[Report]:
        planner, store, run_to = self._planner, self._store, 0
        is_few = self._pool.threads <= FEW_THREADS
        least_cells = self._limits.epoch_cells // (4 if is_few else 2)
        while self._shaping:
            chunks = self._next_chunks(1 if is_few else MOST_CHUNKS)
            if self._running and (moves := planner.would_move(chunks)):
                self._end_epoch()
                planner.make_room(moves)
            elif self._running and all(task.is_done for task in self._running.tasks):
                self._end_epoch()
            position, oldest, share = store.end, self._oldest_cell(), len(chunks) * self._half_share
            for chunk in chunks:
                self._keep(chunk.cells, oldest)
            planner.add(chunks, position)
            for chunk in chunks:
                yield Report([chunk.tally], bad_accesses=chunk.bad, top_address=chunk.top_address)
            del chunk, chunks
            self._advance(share)
            self._share_to_run += share
            if self._shaping and store.end - run_to >= least_cells and planner.horizon > self._now:
                yield from self._run_to_horizon()
                run_to = store.end
        planner.finish()
        yield from self._run_to_horizon()
        self._end_epoch()
        yield from self._late.reports(is_last=True)
        yield Report(spans=self._late.clock.spans, top_pcs=planner.top_pcs)

    def _next_chunks(self, most: int) -> list[Chunk]:
        """The next one, and those after it that are ready."""
        chunks = [self._pool.result(self._shaping.popleft())]
        while len(chunks) < most and self._shaping and self._shaping[0].is_done:
            chunks.append(self._pool.result(self._shaping.popleft()))
        self._start_reading()
        return chunks

    def _keep(self, cells: np.ndarray, oldest: int) -> None:
        """Many threads wait for this one, so it leaves the copying to them."""
        store = self._store
        self._copying = [task for task in self._copying if not task.is_done]
        if self._pool.threads > FEW_THREADS and store.has_room(cells, oldest):
            self._copying.append(self._pool.submit(SERIAL, store.reserve(cells)))
            return
        for task in self._copying:
            self._pool.result(task)
        store.append(cells, oldest)

    def _oldest_cell(self) -> int:
        warps = self._planner.warps
        return int(warps["cursor"][0]) if len(warps) else self._store.end

    def _start_reading(self) -> None:
        while self._groups and len(self._shaping) < self._read_ahead:
            previous, self._last_row = self._last_row, Future()
            self._shaping.append(self._pool.submit(SHAPE, self._read, self._groups.popleft(), previous, self._last_row))

    def _read(self, group: int, previous: Future[Previous], last: Future[Previous]) -> Chunk:
        trace = self._setup.trace
        try:
            rows = trace.read(group, skip=("sm", "source"))
            last.set_result(last_row(self._setup, rows, previous.result))
        except BaseException as error:
            last.set_exception(error)
            raise
        before = previous.result()
        check_order(rows, trace.where, trace.group_starts[group], (before.launch, before.block, before.warp))
        return self._shaper.shape(rows, before)

    def _run_to_horizon(self) -> Iterator[Report]:
        """With many threads, the last epoch is left running, while the next row groups are planned."""
        planner, first, share = self._planner, self._now, self._share_to_run
        self._share_to_run = 0.0
        while self._now < planner.horizon:
            ended = self._finish_gpcs()
            epoch = self._start_epoch(self._epoch_rounds())
            self._hand_on(ended)  # only now, or its tasks would keep this thread from the GIL
            if self._pool.threads <= FEW_THREADS:
                self._end_epoch()
            yield from self._late.reports()
            self._advance(share * (epoch.end_round - epoch.first_round) / (planner.horizon - first))

    def _epoch_rounds(self) -> int:
        """Enough rounds for about `epoch_cells`, if the running blocks use their cells evenly."""
        planner, limits = self._planner, self._limits
        rounds = min(planner.horizon - self._now, self._most_rounds)
        self._most_rounds = min(2 * self._most_rounds, limits.epoch_rounds)
        blocks, _ = planner.before(self._now + rounds)
        # A window costs a page fault, so epochs from disk are longer.
        target = min(2 * limits.epoch_cells, _MOST_EPOCH_CELLS) if self._store.on_disk else limits.epoch_cells
        if self._store.end - self._oldest_cell() <= target or not len(blocks):
            return rounds
        while rounds > 1 and cells_between(blocks, self._now, self._now + rounds) > target:
            rounds = rounds * 2 // 3
            self._most_rounds = rounds * 3 // 2 + 1  # the next search starts near its answer
        return rounds

    def _start_epoch(self, rounds: int) -> Epoch:
        planner, store, spares = self._planner, self._store, self._late.spare_outputs
        if store.on_disk:
            planner.move_to_front()
        while True:
            blocks, warps = planner.before(self._now + rounds)
            windows = store.windows(warps, rounds) if store.on_disk else warps
            if windows is not None:
                break
            rounds //= 2
        window_starts = windows["cursor"].copy() if store.on_disk else None
        epoch = Epoch(self._now, self._now + rounds, blocks, windows, store.ring, planner.signals)
        outputs = spares.pop() if spares else self._new_outputs()
        self._gpcs.begin(epoch, outputs)
        self._running = _Running(epoch, outputs, self._start_gpcs(epoch, outputs), warps, window_starts)
        self._now = epoch.end_round
        return epoch

    def _start_gpcs(self, epoch: Epoch, outputs: Outputs) -> list[Task]:
        cells = cells_between(epoch.blocks, epoch.first_round, epoch.end_round)
        count = min(self._pool.threads, self._gpcs.count, 1 + cells // _LEAST_CELLS)
        return [self._pool.submit(GPCS, self._gpcs.run, epoch, outputs, after=self._copying) for _ in range(count)]

    def _new_outputs(self) -> Outputs:
        count, limits = self._gpcs.count, self._limits
        requests = max(2 * limits.epoch_cells // count, 64)
        return new_outputs(count, limits.epoch_rounds, requests, self._setup.has_policy)

    def _end_epoch(self) -> None:
        self._hand_on(self._finish_gpcs())

    def _hand_on(self, epoch: ChipEpoch | None) -> None:
        if epoch:
            self._late.start(epoch, is_reading=bool(self._shaping))

    def _finish_gpcs(self) -> ChipEpoch | None:
        """Wait for them, if they are running."""
        if not self._running:
            return None
        (epoch, outputs, tasks, warps, window_starts), self._running = self._running, None
        while tasks:
            for task in tasks:
                self._pool.result(task)
            tasks = self._start_gpcs(epoch, outputs := outputs.with_room()) if self._gpcs.pause(outputs) else []
        if window_starts is not None:
            warps["cursor"] += epoch.warps["cursor"] - window_starts
            warps["at_barrier"], warps["signal"] = epoch.warps["at_barrier"], epoch.warps["signal"]
        starts = self._planner.launch_starts
        due = bisect_left(self._steps["before_launch"], bisect_left(starts, epoch.end_round))
        steps, self._steps = self._steps[:due], self._steps[due:]
        steps["round"] = starts[steps["before_launch"]]
        self._planner.retire(epoch.end_round)
        left = self._planner.blocks
        finished_before = (int(left["launch"][0]), int(left["block"][0])) if len(left) else (NEVER, 0)
        rounds = epoch.end_round - epoch.first_round
        return ChipEpoch(epoch.first_round, rounds, outputs, steps, outputs.first_accounts(), finished_before)
