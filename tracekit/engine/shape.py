"""Stage 1: each instruction alone. Row groups are independent, so they run in parallel.

A row group takes four short passes: find each row's template, find its buffer, write the tape, and count.
"""

import threading
from typing import NamedTuple, NoReturn

import numpy as np

from tracekit.engine import tape
from tracekit.engine.buffers import FINE, BufferMap
from tracekit.engine.ledger import (
    BY_LAUNCH,
    KEYS,
    NO_SM,
    RECENT,
    Key,
    Ledger,
    Source,
    Tally,
    account_for,
    key_for,
)
from tracekit.engine.locate import Located, Search, locate_rows, room_to_locate
from tracekit.engine.previous import Previous
from tracekit.engine.setup import Setup
from tracekit.engine.taping import PIECE, USED, Shaped, Taped, write_tape
from tracekit.engine.templates import NO_ADDRESSES, Matched, Templates, match_templates
from tracekit.models import counters as c
from tracekit.models import kinds
from tracekit.models.access.footprint import new_footprint
from tracekit.models.access.instruction import new_scratch
from tracekit.models.machine import integers
from tracekit.models.scheduling import waits
from tracekit.support.allocate import scratch, zeros
from tracekit.support.errors import TracekitError
from tracekit.support.jit import count_bits, entry_point, inlined, routine, signed, unsigned
from tracekit.trace import schema as s
from tracekit.trace.rows import Rows, row_count

BAD_ACCESS = integers("launch", "block", "warp", "pc", "address", "fault")


class Chunk(NamedTuple):
    """A shaped row group."""

    cells: np.ndarray
    pieces: np.ndarray
    marks: np.ndarray
    signals: int  # arrivals and waits among them
    tally: Tally
    bad: np.ndarray
    top_address: int


class _Given(NamedTuple):
    """The same for every row group."""

    machines: np.ndarray
    launches: np.ndarray
    memory: BufferMap
    level: int
    with_pc: int


class _Room(NamedTuple):
    search: Search
    lanes: np.ndarray
    uses: np.ndarray  # [1 + template]


class Shaper:
    def __init__(self, setup: Setup, level: int) -> None:
        self._setup, self._level = setup, level
        self._given = _Given(setup.machine, setup.launches, setup.memory, level, setup.tapes_pcs(level))
        self._is_partial = not setup.launches["simulated"].all()
        self._local = threading.local()

    def shape(self, rows: Rows, previous: Previous) -> Chunk:
        setup, level, local = self._setup, self._level, self._local
        if self._is_partial:
            kept = np.flatnonzero(setup.launches["simulated"][rows.launch])
            rows = Rows._make([*(column[kept] for column in rows[:-2]), *rows[-2:]])
        if not hasattr(local, "lanes"):
            local.lanes, local.footprint = new_scratch(), new_footprint()
        if len(setup.boxes):
            rows = rows._replace(address=rows.address.copy())
        local.lanes.targets[: s.MAX_LANES] = previous.targets
        templates, matched = match_templates(setup, rows, local.lanes, local.footprint, previous.target_mask)
        self._check_limits(rows, templates, matched)
        count = row_count(rows)
        search, located = room_to_locate(setup.memory, count)
        most = min(count, len(setup.launches)) if level == BY_LAUNCH else count
        ledger = Ledger(scratch((most, KEYS)), scratch((most, len(c.SHAPE_COUNTERS))), zeros(RECENT, np.int32))
        most_cells = matched.tape_cells + (2 + tape.WORK_CELLS) * count
        out = Taped(
            scratch(most_cells, dense=True), scratch(count, PIECE), scratch(2 * count, waits.MARK), zeros(1, USED)
        )
        room = _Room(search, local.lanes.addresses, zeros(1 + len(templates.records)))
        accounts = _later_passes(self._given, Shaped(rows, templates, located), previous, room, ledger, out)
        *sizes, signals = out.used.item()
        cells, pieces, marks = (array[:size] for array, size in zip(out, sizes, strict=False))
        tally = Tally(ledger.keys[:accounts], ledger.counts[:accounts], c.SHAPE_COUNTERS)
        bad = _bad_accesses(rows, located) if tally.counts[:, c.BAD_ACCESSES].any() else np.empty(0, BAD_ACCESS)
        return Chunk(cells, pieces, marks, signals, tally, bad, matched.top_address)

    def _check_limits(self, rows: Rows, templates: Templates, matched: Matched) -> None:
        gpu, records = self._setup.gpu, templates.records
        if gpu.sm.warp_size == 32 and matched.masks >> 32:
            self._refuse(rows, (rows.mask >> 32) != 0, "it has more lanes than the launch table gives its warps")
        if matched.kinds >> kinds.CONSTANT & 1:
            ends = rows.address + records["high"][templates.of_row]
            if (beyond := (rows.space == s.CONSTANT) & (templates.of_row >= 0) & (ends > gpu.constant.space)).any():
                limit = f"the {gpu.constant.space} bytes of constant memory on {gpu.name} (constant.space)"
                self._refuse(rows, beyond, f"it reads beyond {limit}")

    def _refuse(self, rows: Rows, is_wrong: np.ndarray, cause: str) -> NoReturn:
        row, trace = is_wrong.argmax(), self._setup.trace
        place = (
            f"kernel {trace.tables.launches[rows.launch[row]].kernel}, block {rows.block[row]}, warp {rows.warp[row]}"
        )
        raise TracekitError(f"{trace.where}: {place}, address {rows.address[row]:#x}: {cause}")


def _bad_accesses(rows: Rows, located: Located) -> np.ndarray:
    where = np.flatnonzero(located.faults)
    bad = np.empty(len(where), BAD_ACCESS)
    columns = rows._asdict() | {"address": located.addresses, "fault": located.faults}
    for name in BAD_ACCESS.names or ():
        bad[name] = columns[name][where]
    return bad


@inlined
def _end_of_key(level: int, shaped: Shaped, first: int) -> int:
    """Where the run of rows ends that have the same key as the first."""
    rows, end = shaped.rows, first + 1
    if level == BY_LAUNCH and rows.launch[first] == rows.launch[-1]:
        return len(rows.op)
    key = _key_of(level, shaped, first)
    while end < len(rows.op) and _key_of(level, shaped, end) == key:
        end += 1
    return end


@inlined
def _key_of(level: int, shaped: Shaped, position: int) -> Key:
    rows, row = shaped.rows, unsigned(position)
    launch, warp, buffer = signed(rows.launch[row]), signed(rows.warp[row]), signed(shaped.located.buffers[row])
    return key_for(level, Source(launch, rows.block[row], warp, rows.pc[row], buffer, 0, NO_SM))


@inlined
def _count_rows(shaped: Shaped, first: int, end: int, counts: np.ndarray) -> None:
    """Where the source does not count instructions, a row stands for itself alone."""
    rows, faults = shaped.rows, shaped.located.faults
    barriers = macs = instructions = lanes = 0
    for row in range(unsigned(first), unsigned(end)):  # with no branch, this loop is a few vector instructions
        op, mask, listed, listed_lanes = rows.op[row], rows.mask[row], rows.instructions[row], rows.lanes[row]
        is_listed, is_own = (listed != s.NULL) & (listed_lanes != s.NULL), op != s.ASYNC_STORE
        barriers, macs = barriers + (op == s.BARRIER), macs + max(rows.tensor_macs[row], 0)
        instructions += listed if is_listed else is_own & (mask != 0)
        lanes += listed_lanes if is_listed else count_bits(mask) * is_own
    counts[c.BARRIERS] += barriers
    counts[c.TENSOR_MACS] += macs
    counts[c.INSTRUCTIONS] += instructions
    counts[c.ACTIVE_LANES] += lanes
    for fault in faults[first:end]:
        counts[c.BAD_ACCESSES] += fault != FINE


@inlined
def _charge_templates(templates: Templates, first: int, end: int, uses: np.ndarray, counts: np.ndarray) -> None:
    """Each template once, for all its rows. `uses` is all 0, before and after; its first entry is for NO_ADDRESSES."""
    for row in range(unsigned(first), unsigned(end)):
        uses[unsigned(templates.of_row[row] + 1)] += 1
    is_long = end - first > len(templates.records)
    for place in range(len(templates.records) if is_long else end - first):
        number = place if is_long else templates.of_row[first + place]
        if number != NO_ADDRESSES and uses[number + 1]:
            template = templates.records[number]
            for charge in range(unsigned(template.charges)):
                counts[template.columns[charge]] += template.amounts[charge] * uses[number + 1]
        uses[number + 1] = 0


@entry_point
def _later_passes(given: _Given, shaped: Shaped, previous: Previous, room: _Room, ledger: Ledger, out: Taped) -> int:
    """In one call, since each must queue for the GIL. Returns the accounts used."""
    locate_rows(given.memory, shaped.rows, shaped.templates, room.lanes, room.search, shaped.located)
    write_tape(given.machines, given.launches, given.with_pc, shaped, previous, out)
    return _count(given.level, shaped, room.uses, ledger)


@routine
def _count(level: int, shaped: Shaped, uses: np.ndarray, ledger: Ledger) -> int:
    """Returns the accounts used."""
    used = first = 0
    while first < len(shaped.rows.op):
        account, end = account_for(ledger, used, _key_of(level, shaped, first)), _end_of_key(level, shaped, first)
        _count_rows(shaped, first, end, ledger.counts[account])
        _charge_templates(shaped.templates, first, end, uses, ledger.counts[account])
        used, first = max(used, account + 1), end
    return used
