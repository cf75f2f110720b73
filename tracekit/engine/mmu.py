"""Stage 3, beside L2: the GPCs' events, merged by round, go through the MMU."""

from typing import NamedTuple

import numpy as np

from tracekit.engine.chip import ChipEpoch
from tracekit.engine.setup import Setup
from tracekit.models.counters import MMU_COUNTERS
from tracekit.models.scheduling.placement import NEVER
from tracekit.models.translation.managed import Residency, new_residency
from tracekit.models.translation.mmu import Mmu, new_mmu, serve_event, serve_step
from tracekit.support.jit import entry_point


class _Work(NamedTuple):
    events: np.ndarray  # [GPC, event]
    cursors: np.ndarray  # [GPC]
    ends: np.ndarray
    steps: np.ndarray
    first_accounts: np.ndarray
    counts: np.ndarray


class MmuStage:
    def __init__(self, setup: Setup) -> None:
        self._machine, self._mmu = setup.machine, new_mmu(setup.gpu)
        self._residency = new_residency(setup.gpu.dram.size) if setup.memory.buffers["managed"].any() else None

    def run(self, epoch: ChipEpoch) -> np.ndarray:
        """The counts of every GPC's accounts, then of each step."""
        outputs, steps, first_accounts = epoch.outputs, epoch.steps, epoch.first_accounts
        ends = outputs.progress["events"].copy()
        counts = np.zeros((first_accounts[-1] + len(steps), len(MMU_COUNTERS)), np.int64)
        work = _Work(outputs.events, np.zeros_like(ends), ends, steps, first_accounts, counts)
        _run_mmu(self._machine, self._mmu, self._residency, work)
        return counts


@entry_point
def _run_mmu(machines: np.ndarray, mmu: Mmu, residency: Residency | None, work: _Work) -> None:
    events, cursors, ends, steps, first_accounts, counts = work
    machine, next_step = machines[0], 0
    while True:
        now = NEVER
        for gpc in range(len(ends)):
            if cursors[gpc] < ends[gpc]:
                now = min(now, events[gpc, cursors[gpc]].round)
        while next_step < len(steps) and steps[next_step].round <= now:
            serve_step(machine, mmu, residency, steps[next_step], counts[first_accounts[-1] + next_step])
            next_step += 1
        if now == NEVER:
            return
        for gpc in range(len(ends)):
            while cursors[gpc] < ends[gpc] and events[gpc, cursors[gpc]].round == now:
                event = events[gpc, cursors[gpc]]
                serve_event(machine, mmu, residency, event, counts[first_accounts[gpc] + event.account])
                cursors[gpc] += 1
