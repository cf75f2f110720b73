"""A trace and a GPU, checked against each other and laid out as arrays for the three stages."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from tracekit.engine.buffers import BufferMap, buffer_map
from tracekit.engine.ledger import BY_ANY_PC
from tracekit.gpu.occupancy import Residency, residency
from tracekit.gpu.spec import Gpu
from tracekit.models.access.tensor import boxes_of
from tracekit.models.access.texture import SURFACE, surface
from tracekit.models.caches.geometry import pooled_shape
from tracekit.models.machine import machine_of
from tracekit.models.scheduling.launches import LAUNCHED, Launched, waits_of
from tracekit.models.scheduling.topology import Topology, topology_of
from tracekit.support.errors import TracekitError
from tracekit.trace.reader import TraceFile
from tracekit.trace.tables import Buffer, Launch, Tables


@dataclass(frozen=True)
class Setup:
    trace: TraceFile
    gpu: Gpu
    buffers: Sequence[Buffer]
    shown: np.ndarray  # positions of the launches that the user asked for
    residencies: dict[int, Residency]  # of the simulated launches
    machine: np.ndarray
    topology: Topology
    launches: np.ndarray
    l1_forms: tuple[tuple[int, int, int], ...]  # the (sets, ways, pool) that the launches' carve-outs give L1
    memory: BufferMap
    surfaces: np.ndarray
    boxes: np.ndarray

    @property
    def tables(self) -> Tables:
        return self.trace.tables

    @property
    def has_policy(self) -> bool:
        """Any policy gets both stages the code for one, so that there is only one such form of each to compile."""
        return bool(self.gpu.l1.policy or self.gpu.l2.policy)

    def tapes_pcs(self, level: int) -> int:
        """1 if the tape needs each instruction's pc, else 0."""
        return int(level in BY_ANY_PC or self.has_policy)

    @property
    def seating(self) -> tuple[int, int]:
        """The most blocks on an SM, and the most warps in a block."""
        warps = min(self.launches["warps"].max(initial=1), self.gpu.sm.threads // self.gpu.sm.warp_size)
        return int(self.launches["blocks_per_sm"].max(initial=1)), int(warps)


def set_up(trace: TraceFile, gpu: Gpu, shown: Collection[int], buffers: Sequence[Buffer], complete: bool) -> Setup:
    tables, memory = trace.tables, buffer_map(gpu, buffers, complete)
    # Earlier launches run even if they are not shown, wherever they leave something behind.
    if gpu.schedule.overlap_streams:
        simulated: Collection[int] = range(len(tables.launches))
    elif gpu.schedule.cold_caches and not memory.buffers["managed"].any():
        simulated = shown
    else:
        simulated = range(max(shown, default=-1) + 1)
    launches = np.array([Launched()] * len(tables.launches), LAUNCHED)
    residencies, waits = {}, waits_of(tables, gpu)
    largest_gpc = np.bincount(topology_of(gpu).sms["gpc"]).max()
    l1_forms: dict[tuple[int, int, int], int] = {}
    for position in simulated:
        launch = tables.launches[position]
        fit = residencies[position] = _residency(trace, gpu, launch)
        warps = max(launch.warps, -(-block_threads(gpu, launch) // gpu.sm.warp_size))
        l1 = pooled_shape(fit.l1_bytes // gpu.l1.line, gpu.l1.ways, gpu.l1.tags)
        cluster = prod(launch.cluster or ())  # if no GPC can hold one, its blocks are placed singly
        launches[position] = Launched(
            simulated=True,
            blocks=grid_blocks(launch),
            warps=warps,
            blocks_per_sm=fit.blocks,
            l1_form=l1_forms.setdefault(l1, len(l1_forms)),
            waits_for=waits[position],
            cluster=cluster if cluster <= fit.blocks * largest_gpc else 1,
            instruction_bytes=16 if (launch.architecture or 70) >= 70 else 8,
            tensor_bits=launch.tensor_bits or 16,
        )
    return Setup(
        trace=trace,
        gpu=gpu,
        buffers=buffers,
        shown=np.array(sorted(shown), np.int64),
        residencies=residencies,
        machine=machine_of(gpu),
        topology=topology_of(gpu),
        launches=launches,
        l1_forms=tuple(l1_forms),
        memory=memory,
        surfaces=np.array([surface(gpu.texture, texture) for texture in tables.textures], SURFACE),
        boxes=boxes_of(tables.tensor_maps),
    )


def grid_blocks(launch: Launch) -> int:
    return max(launch.blocks, prod(launch.grid or (0,)))


def block_threads(gpu: Gpu, launch: Launch) -> int:
    """A block of unknown size has the warps that the trace shows, and is taken to fit."""
    return (
        prod(launch.block)
        if launch.block
        else min(max(launch.warps, 1) * gpu.sm.warp_size, gpu.sm.threads_per_block, gpu.sm.threads)
    )


def _residency(trace: TraceFile, gpu: Gpu, launch: Launch) -> Residency:
    try:
        return residency(gpu, block_threads(gpu, launch), launch.registers, launch.shared_bytes)
    except TracekitError as error:
        raise TracekitError(f"{trace.where}: kernel {launch.kernel} cannot launch: {error}") from None
