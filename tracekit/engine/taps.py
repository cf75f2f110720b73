"""The requests at points in the hierarchy, in the order in which the engine simulates them."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from tracekit.engine.copies import without_copies
from tracekit.engine.ledger import BY_PC_AND_PATH, FIRST, LAUNCH, SECOND, SM
from tracekit.engine.report import Report
from tracekit.engine.run import LIMITS, Limits, simulate
from tracekit.engine.setup import Setup, set_up
from tracekit.engine.workers import thread_count
from tracekit.gpu.spec import Gpu
from tracekit.models.caches.l1 import WRITE_BACK, WRITE_THROUGH
from tracekit.models.caches.requests import unpacked
from tracekit.models.scheduling.rounds import INTERLEAVE
from tracekit.models.sectors import SECTOR_BYTES, SECTORS, SPAN_BYTES
from tracekit.models.sm.hardware import L1
from tracekit.models.sm.paths import paths_of
from tracekit.support.progress import progress
from tracekit.trace.traits import READ

POINTS = ("coalescer", "l1", "dram")
_KINDS = pl.Enum(["read", "write", "atomic"])
_LINE_BYTES = 128
_COPIED_IN_AN_EPOCH = 1 << 26  # bytes
SCHEMA = pl.Schema(
    dict.fromkeys(("round", "launch", "sm", "pc"), pl.Int64)
    | {"kind": _KINDS, "address": pl.Int64, "sector_mask": pl.Int64}
)


class Origin(NamedTuple):
    """The instruction behind each of some requests."""

    round: np.ndarray
    launch: np.ndarray
    sm: np.ndarray
    pc: np.ndarray
    path: np.ndarray


class Tap:
    """One epoch's requests, valid until the next is asked for. Copies are not in them."""

    def __init__(self, report: Report) -> None:
        assert report.tapped
        epoch, self._dram = report.tapped
        self._first_round, self._rounds, self._outputs = epoch.first_round, epoch.rounds, epoch.outputs
        self._keys = report.tallies[0].keys
        self._first_accounts = epoch.first_accounts[:-1]

    def requests(self) -> tuple[dict[str, np.ndarray], Origin]:
        """Those that leave the GPCs, interleaved as L2 gets them: their `access`, `direction`, `route` and `fetch`."""
        outputs, rounds, turns = self._outputs, [], []
        for ends in outputs.rounds["requests"][:, 1 : 1 + self._rounds]:
            sizes = np.diff(ends, prepend=0)
            rounds.append(np.repeat(np.arange(self._rounds), sizes))
            turns.append((np.arange(len(rounds[-1])) - np.repeat(ends - sizes, sizes)) // INTERLEAVE)
        when = np.concatenate(rounds)
        order = np.argsort((when << 32) | np.concatenate(turns), kind="stable")
        accesses, senders = (
            np.concatenate([own[:count] for own, count in zip(of_gpcs, outputs.progress["requests"], strict=True)])[
                order
            ]
            for of_gpcs in (outputs.accesses, outputs.senders)
        )
        sender = unpacked(senders, senders)
        found = {name: getattr(sender, name).astype(np.int8) for name in ("direction", "route", "fetch")}
        accounts = sender.account + self._first_accounts[sender.gpc]
        return found | {"access": accesses}, self._origin(accounts, when[order] + self._first_round)

    def translations(self) -> tuple[np.ndarray, Origin]:
        """The EVENT records of the lookups that miss every TLB within their GPC."""
        found = self._joined(self._outputs.events, self._outputs.progress["events"])
        found = found[found["translates"] != 0]
        found = found.take(np.argsort(found["round"], kind="stable"))
        return found, self._origin(found["account"], found["round"])

    def dram(self) -> tuple[np.ndarray, Origin]:
        """The DRAM_ACCESS records. A write-back has the origin of the request that forced it out."""
        found = self._dram[self._dram["account"] < len(self._keys)]
        return found, self._origin(found["account"], found["round"])

    def _joined(self, records: np.ndarray, counts: np.ndarray) -> np.ndarray:
        joined = np.empty(counts.sum(), records.dtype)
        as_bytes = f"V{records.itemsize}"  # numpy copies records field by field
        np.concatenate(
            [own[:count].view(as_bytes) for own, count in zip(records, counts, strict=True)], out=joined.view(as_bytes)
        )
        joined["account"] += np.repeat(self._first_accounts, counts)
        return joined

    def _origin(self, account: np.ndarray, when: np.ndarray) -> Origin:
        return Origin(when, *(self._keys[:, key].take(account) for key in (LAUNCH, SM, FIRST, SECOND)))


def _limits(setup: Setup) -> Limits:
    """The chip logs an epoch's DRAM accesses, those of copies too. Where copies are many, epochs are shorter."""
    most_bytes = 2 * setup.gpu.l2.size  # of a copy that go through L2
    copied = sum(min(copy.bytes, most_bytes) for copy in setup.tables.copies)
    if copied <= _COPIED_IN_AN_EPOCH:
        return LIMITS
    rounds = sum(1 + launch.rows // max(launch.blocks * launch.warps, 1) for launch in setup.tables.launches)
    return LIMITS._replace(epoch_rounds=min(max(rounds * _COPIED_IN_AN_EPOCH // copied, 1), LIMITS.epoch_rounds))


def taps(setup: Setup, threads: int) -> Iterator[Tap]:
    with progress("Simulating", 1) as advance:
        for report in simulate(setup, BY_PC_AND_PATH, threads, advance, limits=_limits(setup), tap=True):
            if report.tapped:
                yield Tap(report)


def changed(setup: Setup, **sections: dict[str, Any]) -> Setup:
    gpu = replace(setup.gpu, **{name: replace(getattr(setup.gpu, name), **new) for name, new in sections.items()})
    return set_up(setup.trace, gpu, setup.shown.tolist(), setup.buffers, False)


def without_caches(setup: Setup) -> Setup:
    """With nothing in their way, the requests that leave the GPCs are the coalescer's, at virtual addresses."""
    emptied = {name: {"size": 0} for name in ("texture", "constant", "constant_l2", "gl1", "l3")}
    emptied |= {"l1": {"size": 0, "merged_stores": 0}, "l2": {"size": 0, "line": SPAN_BYTES, "merged_reads": 1}}
    return without_copies(changed(setup, **emptied, mmu={"mapping": "contiguous"}))


def kept_by_l1(gpu: Gpu) -> np.ndarray:
    """For each `Origin.path`: whether L1 would look its lines up and keep them."""
    paths = paths_of(gpu)
    allocates = (paths["direction"] == READ) | np.isin(paths["write_policy"], (WRITE_THROUGH, WRITE_BACK))
    return (paths["first"] == L1) & allocates


def in_lines(access: np.ndarray, line_bytes: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each line that the accesses touch: the access's position, the line's number and its sectors."""
    sectors, lines = line_bytes // SECTOR_BYTES, SPAN_BYTES // line_bytes
    masks = (access.astype(np.uint8)[:, None] >> np.arange(0, 8, sectors, dtype=np.uint8)).ravel() & (
        (1 << sectors) - 1
    )
    touched = np.flatnonzero(masks)
    which, part = touched >> (lines.bit_length() - 1), touched & (lines - 1)
    return which, (access[which] & ~SECTORS) // line_bytes + part, masks[touched]


def requests(setup: Setup, point: str, threads: int | None = None) -> Iterator[pl.DataFrame]:
    """Of the shown launches, in lines of 128 B. Addresses are virtual at the coalescer and physical after it."""
    for tap in taps(without_caches(setup) if point == "coalescer" else setup, thread_count(threads)):
        found, origin = tap.dram() if point == "dram" else tap.requests()
        which, line, sectors = in_lines(found["access"] * np.isin(origin.launch, setup.shown), _LINE_BYTES)
        columns = {
            "round": origin.round[which],
            "launch": origin.launch[which],
            "sm": origin.sm[which],
            "pc": pl.Series(origin.pc[which]).replace(-1, None),
            "kind": pl.Series(_KINDS.categories, dtype=_KINDS).gather(found["direction"][which]),
            "address": line * _LINE_BYTES,
            "sector_mask": sectors,
        }
        yield pl.DataFrame(columns).cast(SCHEMA)
