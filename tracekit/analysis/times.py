"""The clock's rounds, summed into each launch's time and what limits it, or spread over a timeline."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np
import polars as pl

from tracekit.engine.clock import SM_UNITS, UNITS, Timed
from tracekit.engine.report import Report
from tracekit.engine.setup import Setup
from tracekit.models.sectors import SECTOR_BYTES
from tracekit.models.timing.prices import nanoseconds, prices_of

# A unit limits a launch if it is busy for this share of the time between the first block's start and the end.
_LIMITING_SHARE = 0.6
_FETCHED_CODE = 32 << 10
_HIGHEST_OFFSET = 1 << 24  # a higher pc is an address, which says nothing of the code's length
_TRAFFIC = {
    "l1_load_sectors": lambda timed: timed.rounds["hits"] + timed.rounds["sectors"],
    "l1_load_hits": lambda timed: timed.rounds["hits"],
    "l2_read_sectors": lambda timed: timed.chip["reads"],
    "l2_read_hits": lambda timed: timed.chip["read_hits"],
    "l2_write_sectors": lambda timed: timed.chip["writes"],
    "l2_atomic_sectors": lambda timed: timed.chip["atomics"],
    "dram_read_sectors": lambda timed: timed.chip["dram_reads"],
    "dram_write_sectors": lambda timed: timed.chip["dram_writes"],
    "host_read_bytes": lambda timed: timed.chip["host_reads"] * SECTOR_BYTES,
    "host_write_bytes": lambda timed: timed.chip["host_writes"] * SECTOR_BYTES,
}
TIMELINE = pl.Schema(
    {"launch": pl.Int64, "start_ns": pl.Float64, "end_ns": pl.Float64}
    | dict.fromkeys(_TRAFFIC, pl.Int64)
    | dict.fromkeys(("l1_hit_rate", "l2_hit_rate", *(f"{unit}_busy" for unit in UNITS)), pl.Float64)
)


def _copies(setup: Setup) -> np.ndarray:
    """[launch, unit]: how many of the unit the launch uses."""
    copies = np.ones((len(setup.launches), len(UNITS)))
    copies[:, : len(SM_UNITS)] = np.clip(setup.launches["blocks"], 1, setup.gpu.sm.count)[:, None]
    return copies


def launch_times(
    setup: Setup, last: Report, shown: np.ndarray, counts: Mapping[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """`time_ns` and `limit`, from a run's last report. Managed memory's faults stop the kernel, so they add to it."""
    assert last.spans is not None and last.top_pcs is not None
    gpu, spans, top_pcs = setup.gpu, last.spans[shown], last.top_pcs[shown]
    running = nanoseconds(gpu, spans["end"] - spans["start"])
    code = np.where(top_pcs < _HIGHEST_OFFSET, top_pcs.clip(0, _FETCHED_CODE), 0)
    launch = gpu.latency.launch_ns + code / 1024 * gpu.latency.code_ns
    moved = counts["migrated_bytes"] + counts["evicted_bytes"]
    faults = counts["page_faults"] * gpu.latency.page_fault_ns
    faults += moved / (gpu.host.gb_per_s * gpu.sustained.host_percent / 100)
    dispatch = setup.launches["blocks"][shown] * prices_of(gpu).dispatch
    busy = nanoseconds(gpu, np.column_stack([spans["busy"] / _copies(setup)[shown], dispatch]))
    limit = np.array([*UNITS, "dispatch"], object)[busy.argmax(axis=1)]
    limit[busy.max(axis=1) < _LIMITING_SHARE * running] = "latency"
    limit[running < launch] = "launch"
    limit[faults > np.maximum(running, launch)] = "page_faults"
    return {"time_ns": np.rint(launch + running + faults).astype(np.int64), "limit": limit}


def usual_intervals(launches: int) -> int:
    """100 for each launch, and fewer where a viewer would have too many in all."""
    return min(max(20_000 // max(launches, 1), 4), 100)


def timeline(setup: Setup, epochs: Iterable[Timed], intervals: int) -> pl.DataFrame:
    """Each shown launch from its first block's start to its end, in equal intervals."""
    shown, copies, parts = set(setup.shown.tolist()), _copies(setup), []
    for launch, (begins, ends, amounts) in _by_launch(epochs):
        if launch in shown and ends.max() > 0:
            edges = np.linspace(0, ends.max(), intervals + 1)
            done = _done_by(edges, begins, ends, amounts)
            traffic = np.diff(np.rint(done[:, : len(_TRAFFIC)]), axis=0)
            busy = np.clip(np.diff(done[:, len(_TRAFFIC) :], axis=0) / copies[launch] / edges[1], 0, 1)
            times = nanoseconds(setup.gpu, edges)
            parts.append(np.column_stack([np.full(intervals, launch), times[:-1], times[1:], traffic, busy]))
    names = [name for name in TIMELINE if not name.endswith("_rate")]
    table = pl.DataFrame(np.vstack([np.empty((0, len(names))), *parts]), names, orient="row")
    rates = {"l1_hit_rate": ("l1_load_hits", "l1_load_sectors"), "l2_hit_rate": ("l2_read_hits", "l2_read_sectors")}
    table = table.with_columns(
        pl.when(pl.col(lookups) > 0).then((pl.col(hits) / pl.col(lookups)).clip(0, 1)).alias(name)
        for name, (hits, lookups) in rates.items()
    )
    return table.select(TIMELINE.names()).cast(TIMELINE)


def _by_launch(epochs: Iterable[Timed]) -> Iterator[tuple[int, tuple[np.ndarray, ...]]]:
    """The begins, ends and amounts of each launch's rounds."""
    held: list[np.ndarray] = []
    launch = -1
    for timed in epochs:
        rounds = timed.rounds
        columns = [rounds["begin"], rounds["end"], *(of(timed) for of in _TRAFFIC.values()), rounds["busy"]]
        launches, firsts = np.unique(rounds["launch"], return_index=True)
        for this, part in zip(launches.tolist(), np.split(np.column_stack(columns), firsts[1:]), strict=True):
            if this != launch and held:
                yield launch, _split(held)
                held = []
            launch = this
            held.append(part)
    if held:
        yield launch, _split(held)


def _split(parts: list[np.ndarray]) -> tuple[np.ndarray, ...]:
    joined = np.vstack(parts).astype(float)
    return np.maximum(joined[:, 0], 0), joined[:, 1], joined[:, 2:]


def _done_by(edges: np.ndarray, begins: np.ndarray, ends: np.ndarray, amounts: np.ndarray) -> np.ndarray:
    """[edge, amount], if each round's work is spread evenly from its begin to its end."""
    begins = np.minimum(begins, np.maximum(ends - 1, 0))
    lengths = np.maximum(ends - begins, 1)
    blocks = (slice(first, first + 4096) for first in range(0, len(ends), 4096))
    return np.sum([np.clip((edges[:, None] - begins[b]) / lengths[b], 0, 1) @ amounts[b] for b in blocks], axis=0)
