"""The stages after the GPCs: L2's slices and the MMU, and then the clock. They may be some epochs behind."""

from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tracekit.engine.chip import Chip, ChipEpoch, Served
from tracekit.engine.clock import Clock
from tracekit.engine.ledger import FIRST, Tally
from tracekit.engine.mmu import MmuStage
from tracekit.engine.outputs import Outputs
from tracekit.engine.report import Report
from tracekit.engine.setup import Setup
from tracekit.engine.workers import CHIP, FEW_THREADS, SERIAL, Task, Workers
from tracekit.models.caches.copies import FLUSH
from tracekit.models.counters import GPC_COUNTERS, MMU_COUNTERS, SLICE_COUNTERS
from tracekit.models.timing.records import CHIP_ROUND
from tracekit.support.allocate import zeros

_EPOCHS_IN_FLIGHT = 2  # so that no thread is idle while another ends a long task
# Each group of slices looks through all the requests, and its task costs as much as some thousands of them.
_MOST_GROUPS, _LEAST_REQUESTS = 10, 1 << 13


class _InFlight(NamedTuple):
    epoch: ChipEpoch
    slices: list[Task]
    mmu: Task
    clock: Task

    @property
    def is_done(self) -> bool:
        return self.clock.is_done and self.mmu.is_done


class LateStages:
    def __init__(self, setup: Setup, pool: Workers, tap: bool, by_slice: bool) -> None:
        self._pool, self._tap, self._by_slice = pool, tap, by_slice
        self.chip, self._mmu, self.clock = Chip(setup, tap, by_slice), MmuStage(setup), Clock(setup)
        self._in_flight: deque[_InFlight] = deque()
        self._most_in_flight = 0 if pool.threads == 1 else _EPOCHS_IN_FLIGHT + (pool.threads > FEW_THREADS)
        self.spare_outputs: list[Outputs] = []

    def start(self, epoch: ChipEpoch, is_reading: bool) -> None:
        pool, outputs, groups = self._pool, epoch.outputs, self._groups_for(epoch, is_reading)
        last, sums = list(self._in_flight)[-1:], zeros((groups, epoch.rounds), CHIP_ROUND)
        earlier = [task for other in last for task in other.slices]
        slices = [
            pool.submit(
                CHIP, self.chip.run, epoch, group, sums, after=[earlier[group]] if len(earlier) == groups else earlier
            )
            for group in range(groups)
        ]
        mmu = pool.submit(SERIAL, self._mmu.run, epoch, after=[other.mmu for other in last])
        clock = pool.submit(SERIAL, self.clock.run, outputs, sums, after=[*slices, *(other.clock for other in last)])
        self._in_flight.append(_InFlight(epoch, slices, mmu, clock))

    def _groups_for(self, epoch: ChipEpoch, is_reading: bool) -> int:
        """Few threads have work enough while the trace is being read, unless these stages have fallen behind."""
        most = min(self._pool.threads, self.chip.most_groups, _MOST_GROUPS)
        is_behind = sum(not other.is_done for other in self._in_flight) >= _EPOCHS_IN_FLIGHT
        if self._pool.threads <= FEW_THREADS and is_reading and not is_behind:
            return 1
        copied = epoch.steps["bytes"].sum() >> 7
        return int(min(most, 1 + (epoch.outputs.progress["requests"].sum() + copied) // _LEAST_REQUESTS))

    def reports(self, *, is_last: bool = False) -> Iterator[Report]:
        """Of the epochs that are done, and of as many more as must be waited for."""
        most_left = 0 if is_last else self._most_in_flight
        while self._in_flight and (len(self._in_flight) > most_left or self._in_flight[0].is_done):
            oldest = self._in_flight.popleft()
            yield self._report(oldest)
            self.spare_outputs.append(oldest.epoch.outputs)

    def _report(self, oldest: _InFlight) -> Report:
        epoch, slices, mmu, clock = oldest
        outputs, steps = epoch.outputs, epoch.steps
        served: list[Served] = list(map(self._pool.result, slices))
        in_slices = sum(part.counts.sum(axis=(1, 2)) if self._by_slice else part.counts[:, 0, 0] for part in served)
        chip = np.hstack([in_slices, self._pool.result(mmu)])
        keys, in_gpcs = outputs.joined(outputs.keys), outputs.joined(outputs.counts)
        names, accounts, is_copy = SLICE_COUNTERS + MMU_COUNTERS, len(keys), steps["action"] != FLUSH
        return Report(
            tallies=[Tally(keys, np.hstack([in_gpcs, chip[:accounts]]), GPC_COUNTERS + names)],
            copies=[Tally(steps["copy"][is_copy], chip[accounts:][is_copy], names)],
            slices=[self._slice_tally(part, keys) for part in served if self._by_slice],
            finished_before=epoch.finished_before,
            tapped=(epoch, served[0].log) if self._tap else None,
            timed=self._pool.result(clock),
        )

    def _slice_tally(self, served: Served, keys: np.ndarray) -> Tally:
        accounts, partitions, slices = np.nonzero(served.counts[: len(keys)].any(axis=3))
        found = keys[accounts]
        found[:, FIRST] = partitions * self.chip.slicing.slices + served.first_slice + slices
        return Tally(found, served.counts[accounts, partitions, slices], SLICE_COUNTERS)
