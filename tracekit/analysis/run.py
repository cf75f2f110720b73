"""One trace on one GPU: what studies and views may know of an analysis."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import filterfalse

import numpy as np
import polars as pl

from tracekit.analysis.aggregate import DenseSums, KeyedSums
from tracekit.analysis.columns import Labels, summed
from tracekit.analysis.doubts import Doubt, doubts, launch_marks
from tracekit.analysis.metrics import COUNT_NAMES, KERNEL_ONLY, LIMIT, MARKS, RESTS_ON, TIME
from tracekit.analysis.sites import sites
from tracekit.analysis.times import launch_times, timeline
from tracekit.engine import ledger
from tracekit.engine.buffers import OUTSIDE
from tracekit.engine.report import Report
from tracekit.engine.run import LIMITS, simulate
from tracekit.engine.setup import Setup
from tracekit.engine.shape import BAD_ACCESS
from tracekit.engine.summaries import launch_summary, link_bytes
from tracekit.gpu.spec import Gpu
from tracekit.models.caches.slicing import l2_geometry
from tracekit.models.counters import SLICE_COUNTERS
from tracekit.support.errors import check_choice
from tracekit.support.progress import progress
from tracekit.trace.reader import TraceFile
from tracekit.trace.tables import Launch
from tracekit.trace.version_1 import only_names_a_gap

LEVELS = ("kernel", "warp", "block", "pc", "sm", "buffer", "stream", "slice")
# For each level below the kernel: how the engine keys its counts, and the table's key columns.
_KEYS = {
    "warp": (ledger.BY_WARP, ("block", "warp", "sm")),
    "block": (ledger.BY_BLOCK, ("block", "sm")),
    "sm": (ledger.BY_BLOCK, ("sm",)),
    "pc": (ledger.BY_PC, ("pc", "space", "op", "file", "line", "opcode")),
    "buffer": (ledger.BY_BUFFER, ("buffer",)),
    "slice": (ledger.BY_LAUNCH, ("slice",)),
    "site": (ledger.BY_PC_AND_BUFFER, ("pc", "buffer", "space", "op", "file", "line", "opcode")),  # for the studies
}
_ENGINE_KEYS = ("block", "warp", "pc", "buffer", "slice")
_TYPES = {"fraction": pl.Float64, "ratio": pl.Float64, "text": pl.String, "flag": pl.Boolean, "handle": pl.UInt64}
_SUMMARY = pl.Schema({metric.name: _TYPES.get(metric.unit, pl.Int64) for metric in KERNEL_ONLY})
_COPY_COUNTS = ("l2_read_sectors", "l2_write_sectors", "dram_read_sectors", "dram_write_sectors", "evicted_bytes")
_NOT_OF_A_SLICE = [name for name, counts in RESTS_ON.items() if not set(counts) <= set(SLICE_COUNTERS)]
_BAD_ACCESS_KEYS = ("launch", "pc", "fault")


def check_level(level: str) -> None:
    check_choice("level", level, LEVELS)


class Run:
    """Get one from a `Result` with `run_of`. Nothing is simulated until a table is asked for."""

    def __init__(self, setup: Setup, threads: int, notes: Sequence[str] = ()) -> None:
        self.setup, self.threads, self.notes, self.limits = setup, threads, list(notes), LIMITS
        self._labels = Labels(setup.tables.launches, setup.gpu.sm.warp_size)
        self._tables: dict[str, pl.DataFrame] = {}
        self._totals: _Totals | None = None

    @property
    def trace(self) -> TraceFile:
        return self.setup.trace

    @property
    def gpu(self) -> Gpu:
        return self.setup.gpu

    @property
    def launches(self) -> Sequence[Launch]:
        """All of the trace's. The column `launch` is a position in these."""
        return self.setup.tables.launches

    @property
    def shown(self) -> list[int]:
        """The positions of the launches that the user asked for."""
        return self.setup.shown.tolist()

    @property
    def time_notes(self) -> list[str]:
        note = (
            f"Most rates and latencies of {self.gpu.name} are assumed, so its times serve to compare kernels, not to "
            "predict them. `tracekit gpus` gives the evidence for each."
        )
        return [note] * self.gpu.has_assumed_rates

    @property
    def all_notes(self) -> list[str]:
        return [*self.count_notes, *self.time_notes]

    @property
    def count_notes(self) -> list[str]:
        """For output without times: the analysis's notes, and then what the trace's reader warned of."""
        return list(dict.fromkeys([*self.notes, *filterfalse(only_names_a_gap, self.trace.tables.notes)]))

    @cached_property
    def marks(self) -> pl.DataFrame:
        """`unseen`, `unseen_before` and `inferred`, for each of `launches`."""
        schedule = self.gpu.schedule
        share_caches = not schedule.cold_caches or bool(self.setup.memory.buffers["managed"].any())
        return launch_marks(self.launches, share_caches=share_caches, overlap=schedule.overlap_streams)

    def highest_address(self) -> int:
        """Of any row's first lane. A run has seen it; otherwise the trace may have to be read for it."""
        is_whole = self.setup.launches["simulated"].all()
        return self._totals.top_address if self._totals and is_whole else self.trace.highest_address(self.threads)

    def copies(self) -> pl.DataFrame:
        setup, launches = self.setup, self.setup.tables.launches
        rows = []
        for copy in setup.tables.copies:
            before = launches[copy.before_launch].kernel if copy.before_launch < len(launches) else None
            crossing = link_bytes(setup, copy)
            rows.append((before, copy.kind, copy.address, copy.bytes, crossing, -(-crossing // self.gpu.host.payload)))
        names = ("before_kernel", "kind", "address", "bytes", "link_bytes", "link_transactions")
        table = pl.DataFrame(rows, dict.fromkeys(names, pl.Int64) | {"kind": pl.String}, orient="row")
        counts = self._run_once().copies.columns(slice(None))
        return table.hstack([pl.Series(name, counts[name]) for name in _COPY_COUNTS])

    def bad_accesses(self) -> pl.DataFrame:
        found = self._run_once().bad_accesses.filter(pl.col("launch").is_in(self.setup.shown.tolist()))
        problem = pl.when(pl.col("fault") == OUTSIDE).then(pl.lit("outside_buffers")).otherwise(pl.lit("not_resident"))
        found = found.with_columns(pl.col("pc").replace(-1, None), problem=problem)
        keys = ("pc", "problem", "address", "block", "warp", "count")
        return self._labels.table(found["launch"].to_numpy(), {}, [found[key] for key in keys]).select(
            "kernel", "name", *keys
        )

    def timeline(self, intervals: int) -> pl.DataFrame:
        epochs = (report.timed for report in self._reports(ledger.BY_LAUNCH) if report.timed)
        table = timeline(self.setup, epochs, intervals)
        labels = self.table("kernel").select("launch", "kernel", "name", *MARKS)
        return table.join(labels, "launch", maintain_order="left").select("kernel", "name", *table.columns, *MARKS)

    def table(self, level: str) -> pl.DataFrame:
        if level not in self._tables:
            if level == "kernel":
                self._tables[level] = self._kernels()
            elif level == "stream":
                self._tables[level] = summed(self.table("kernel"), "stream", warp_size=self.gpu.sm.warp_size).sort(
                    "stream"
                )
            else:
                self._tables[level] = pl.concat(self._pieces(level))
        return self._tables[level]

    def _kernels(self) -> pl.DataFrame:
        """In plain Python where it can be: each query of polars takes as long as some thousand instructions."""
        shown, totals = self.setup.shown, self._run_once()
        counts, marks = totals.launches.columns(shown), self.marks
        marks = marks if len(shown) == len(marks) else marks[shown]
        rows = [launch_summary(self.setup, position) for position in shown.tolist()]
        for name, values in launch_times(self.setup, totals.last, shown, counts).items():
            for row, value in zip(rows, values.tolist(), strict=True):
                row[name] = value
        for row, marked in zip(rows, marks.iter_rows(named=True), strict=True):
            if doubts(marked).get(TIME) == Doubt.AT_LEAST:
                row[LIMIT] = None
        return self._labels.table(shown, counts).hstack([*pl.DataFrame(rows, _SUMMARY), *marks])

    def _run_once(self) -> "_Totals":
        if self._totals is None:
            for _ in self._reports(ledger.BY_LAUNCH):
                pass
        assert self._totals
        return self._totals

    def _reports(self, keyed: int, *, by_slice: bool = False) -> Iterator[Report]:
        """Any whole run also gives the totals."""
        totals = None if self._totals else _Totals(self.setup)
        with progress("Analyzing", 1) as advance:
            for report in simulate(self.setup, keyed, self.threads, advance, limits=self.limits, by_slice=by_slice):
                if totals:
                    totals.add(report)
                yield report
        self._totals = self._totals or totals

    def pieces(self, level: str) -> Iterator[pl.DataFrame]:
        """The rows of `table(level)` in pieces, at least one. Also for "site": by pc and buffer."""
        return self._pieces(level) if level in _KEYS and level not in self._tables else iter([self.table(level)])

    def _pieces(self, level: str) -> Iterator[pl.DataFrame]:
        keyed, keys = _KEYS[level]
        shown = self.setup.shown
        places = sites(self.trace, shown.tolist()) if "pc" in keys else None
        buffers = pl.Series([*(buffer.name for buffer in self.setup.buffers), None], dtype=pl.String)
        for sums in self._by_sm() if level == "sm" else self._by_slice() if level == "slice" else self._sums(keyed):
            if len(shown) < len(self.setup.launches):
                sums = sums.filter(pl.col("launch").is_in(shown.tolist()))
            sums = sums.rename(
                dict(zip(("first", "second"), (key for key in keys if key in _ENGINE_KEYS), strict=False))
            )
            if "buffer" in keys:
                sums = sums.with_columns(buffer=buffers.gather(sums["buffer"]))
            if places is not None:
                sums = sums.join(places, ["launch", "pc"], "left", maintain_order="left")
                sums = sums.with_columns(pl.col("pc").replace(-1, None))
            counts = {name: sums[name].to_numpy() for name in set(sums.columns) & set(COUNT_NAMES)}
            table = self._labels.table(sums["launch"].to_numpy(), counts, [sums[key] for key in keys])
            if level == "slice":
                table = table.with_columns(pl.lit(None, table.schema[name]).alias(name) for name in _NOT_OF_A_SLICE)
            yield table.hstack([sums["launch"], *self.marks[sums["launch"]]])

    def _sums(self, keyed: int) -> Iterator[pl.DataFrame]:
        """Blocks and warps are handed over as they finish; other keys only at the end."""
        sums, finished = KeyedSums(), (0, 0)
        for report in self._reports(keyed):
            for tally in report.tallies:
                sums.add(*tally)
            if report.finished_before and keyed in (ledger.BY_BLOCK, ledger.BY_WARP):
                finished = report.finished_before
            if sums.is_full and len(done := sums.take(finished)):
                yield done
        yield sums.take(None)

    def _by_sm(self) -> Iterator[pl.DataFrame]:
        sums = KeyedSums()
        for blocks in self._sums(ledger.BY_BLOCK):
            sums.add_frame(blocks.with_columns(first="sm"))
            if sums.is_full:
                sums.take((0, 0))
        yield sums.take(None)

    def _by_slice(self) -> Iterator[pl.DataFrame]:
        """An idle slice has its row too."""
        l2, slicing = l2_geometry(self.gpu)
        count, shown, sums = l2.copies * slicing.slices, self.setup.shown, KeyedSums()
        idle = {"launch": shown.repeat(count), "first": np.tile(np.arange(count), len(shown))}
        sums.add_frame(pl.DataFrame(idle).with_columns(second=pl.lit(0, pl.Int64)))
        for report in self._reports(ledger.BY_LAUNCH, by_slice=True):
            for tally in report.slices:
                sums.add(*tally)
            if sums.is_full:
                sums.take((0, 0))
        yield sums.take(None)


class _Totals:
    def __init__(self, setup: Setup) -> None:
        self.launches, self.copies = DenseSums(len(setup.launches)), DenseSums(len(setup.tables.copies))
        self.last = Report()
        self.top_address = 0
        self._bad: list[pl.DataFrame] = []

    def add(self, report: Report) -> None:
        for keys, counts, names in report.tallies:
            self.launches.add(keys[:, ledger.LAUNCH], counts, names)
        self.last = report if report.spans is not None else self.last
        self.top_address = max(self.top_address, report.top_address)
        for tally in report.copies:
            self.copies.add(*tally)
        if report.bad_accesses is not None and len(report.bad_accesses):
            self._bad.append(pl.from_numpy(report.bad_accesses).with_columns(count=pl.lit(1, pl.Int64)))
            self._bad = [self.bad_accesses]

    @property
    def bad_accesses(self) -> pl.DataFrame:
        none = pl.DataFrame(schema=dict.fromkeys((*(BAD_ACCESS.names or ()), "count"), pl.Int64))
        groups = pl.concat([none, *self._bad]).group_by(_BAD_ACCESS_KEYS, maintain_order=True)
        return groups.agg(pl.exclude("count").first(), pl.col("count").sum()).select(none.columns)
