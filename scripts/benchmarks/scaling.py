"""Threads, and where the time goes."""

import os
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from itertools import pairwise
from multiprocessing import get_context
from pathlib import Path
from statistics import mean, median
from unittest.mock import patch

from common import Figure, seconds
from speed import MIX, REPEATS, converted

import tracekit
from tracekit.engine.chip import Chip
from tracekit.engine.clock import Clock
from tracekit.engine.gpc import Gpcs
from tracekit.engine.mmu import MmuStage
from tracekit.engine.plan import Planner
from tracekit.engine.shape import Shaper
from tracekit.engine.store import TapeStore
from tracekit.engine.workers import Task
from tracekit.trace.reader import TraceFile

PRODUCT = {"m": 4096, "n": 4096, "k": 2048}
STAGES = {
    "Parquet: decode and check": [(TraceFile, "read")],
    "shape: coalescer, banks": [(Shaper, "shape")],
    "plan: store the tape, place blocks": [(TapeStore, "append"), (Planner, "add")],
    "GPCs: warps, L1, TLBs": [(Gpcs, "run")],
    "chip: L2, DRAM, MMU": [(Chip, "run"), (MmuStage, "run")],
    "clock: the time model": [(Clock, "run")],
}


def _timed(spent: Counter[str], stage: str, method: Callable) -> Callable:
    def call(*arguments: object, **named: object) -> object:
        start = time.perf_counter()
        result = method(*arguments, **named)
        spent[stage] += time.perf_counter() - start
        return result

    return call


def _analysis_seconds(path: Path, threads: int) -> float:
    return seconds(lambda: tracekit.analyze(path, "h100", threads=threads))


def _seconds_side_by_side(pool: ProcessPoolExecutor, path: Path, processes: int) -> float:
    return mean(pool.map(_analysis_seconds, [path] * processes, [1] * processes))


def threads(folder: Path, instructions: int) -> Iterator[Figure]:
    """Two processes that share nothing show how much the second core is worth at the time."""
    path = folder / "large.parquet"
    tracekit.generate("vector_add", path, elements=instructions // 3 * 32)
    with ProcessPoolExecutor(2, get_context("spawn")) as pair:
        runs = [
            (
                _analysis_seconds(path, 1),
                _analysis_seconds(path, 2),
                _seconds_side_by_side(pair, path, 2),
            )
            for _ in range(1 + 2 * REPEATS)
        ]
    one, two, beside = map(mean, zip(*runs[1:], strict=True))  # the first loads the compiled code
    spent: Counter[str] = Counter()
    with patch.object(Task, "run", _timed(spent, "tasks", Task.run)):
        whole = seconds(lambda: tracekit.analyze(path, "h100", threads=1))
    yield Figure("Two threads against one", f"{one / two:.2f}x ({one:.2f} s, {two:.2f} s)", ">= 1.6x", one / two >= 1.6)
    yield Figure("  this machine's limit: two separate processes", f"{2 * one / beside:.2f}x")
    yield Figure("  serial share (time outside parallel tasks)", f"{1 - spent.total() / whole:.1%}")


def every_core(folder: Path, instructions: int, workloads: Path | None) -> Iterator[Figure]:
    """Medians of runs in turns, on 1, 2, 4, 8 and 16 threads, as far as there are cores."""
    counts = [count for count in (1, 2, 4, 8, 16) if count <= len(os.sched_getaffinity(0))]
    traces = {"a stream": folder / "stream.parquet", "a product": folder / "product.parquet"}
    tracekit.generate("vector_add", traces["a stream"], elements=instructions // 3 * 32)
    tracekit.generate("gemm", traces["a product"], **PRODUCT)
    if workloads:
        traces["a recording"] = workloads / "resnet.parquet"
    for label, path in traces.items():
        _analysis_seconds(path, counts[-1])
        times = [
            median(runs) for runs in zip(*([_analysis_seconds(path, n) for n in counts] for _ in range(3)), strict=True)
        ]
        gains = [times[0] / time for time in times]
        target = ">= 8x" if counts[-1] == 16 else ""
        measured = f"{gains[-1]:.1f}x ({times[0]:.2f} s, {times[-1]:.2f} s)"
        yield Figure(f"{counts[-1]} threads against one, {label}", measured, target, gains[-1] >= 8 or not target)
        never_slower = all(fewer <= more for fewer, more in pairwise(gains))
        each = ", ".join(f"{gain:.1f}x" for gain in gains[1:])
        yield Figure(f"  on {', '.join(map(str, counts[1:]))}", each, "never slower", never_slower)
        with ProcessPoolExecutor(cores := counts[-1], get_context("spawn")) as pool:
            _seconds_side_by_side(pool, path, cores)  # loads the compiled code
            beside = _seconds_side_by_side(pool, path, cores)
        yield Figure(f"  this machine's limit: {cores} separate processes", f"{cores * times[0] / beside:.1f}x")


def profile(folder: Path) -> Iterator[Figure]:
    """Shares of one thread's time over the mix of kernels."""
    spent: Counter[str] = Counter()
    paths = [converted(name, folder) for group in MIX.values() for name in group]
    tracekit.analyze(paths[0], "h100")
    with ExitStack() as stack:
        for stage, methods in STAGES.items():
            for owner, name in methods:
                stack.enter_context(patch.object(owner, name, _timed(spent, stage, getattr(owner, name))))
        total = seconds(lambda: [tracekit.analyze(path, "h100", threads=1) for path in paths * REPEATS])
    yield Figure("Time of one thread on the mix", f"{total / REPEATS:.2f} s")
    for stage in STAGES:
        yield Figure(f"  {stage}", f"{spent[stage] / total:.0%}")
    yield Figure("  the rest: opening, set-up, tables", f"{1 - spent.total() / total:.0%}")
