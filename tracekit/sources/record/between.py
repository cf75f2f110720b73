"""From sorted entries to rows, with what each warp ran between its records."""

from typing import Any

import numpy as np

from tracekit.sources.record import scoreboards
from tracekit.sources.record.code import Code
from tracekit.sources.record.entries import MARK, Entries
from tracekit.sources.record.flow import ENTRY
from tracekit.sources.record.scoreboards import Boards
from tracekit.sources.record.stretches import EMPTY, Stretches, Surveyor, find_stretch
from tracekit.support.jit import count_bits, entry_point, inlined, signed, unsigned
from tracekit.trace import schema as s
from tracekit.trace.rows import COLUMNS, DTYPES, Rows, blank_columns, view_rows
from tracekit.trace.traits import IS_TENSOR

# Where an entry's warp came from, and the lanes that ran with it.
_WAY = np.dtype([("stretch", "i4"), ("active", "u4"), ("begins_warp", "?"), ("is_row", "?")], align=True)
# The last warp so far. `told`: the lanes that were last known to be active.
_PLACE = np.dtype([(name, "i8") for name in ("launch", "block", "warp", "site", "active", "told", "running")])
# What that warp has done since its last row, and the numbers of some rows, counted through the trace.
_SINCE_FIELDS = ("instructions", "lanes", "tensor_macs", "cycles", "awaited", "row", "uncommitted")
_SINCE = np.dtype([(name, "i8") for name in _SINCE_FIELDS])
_MOST_INT32 = (1 << 31) - 1


class Filler:
    def __init__(self, code: Code, block_threads: np.ndarray) -> None:
        self._sites, self._block_threads, self._surveyor = code.sites, block_threads, Surveyor(code)
        self._place, self._since = np.full(1, s.NULL, _PLACE), np.zeros(1, _SINCE)
        self._boards = scoreboards.new_boards()
        self.spilled = np.zeros(len(block_threads), bool)  # for each launch

    def fill(self, entries: Entries) -> Rows:
        ways, surveyor = np.empty(len(entries.op), _WAY), self._surveyor
        surveyor.make_room(len(ways))
        _find_ways(entries, self._sites, self._block_threads, surveyor.known, self._place, ways)
        surveyor.describe_new()
        room = _count_steps(entries.launch, ways, surveyor.known, self.spilled)
        rows = Rows._make([*blank_columns(room, map(DTYPES.__getitem__, COLUMNS)), *entries[-2:]])
        count = _make_rows(entries, ways, self._sites, surveyor.known, self._boards, self._since, rows)
        rows = view_rows(rows, slice(count))
        rows.texture[:] = s.NULL
        return rows


@entry_point
def _find_ways(
    entries: Entries, sites: np.ndarray, threads: np.ndarray, known: Stretches, places: np.ndarray, ways: np.ndarray
) -> None:
    last = places[0]
    for row in range(unsigned(len(ways))):
        launch, block, warp = entries.launch[row], entries.block[row], signed(entries.warp[row])
        site, mask, way = signed(entries.site[row]), signed(entries.mask[row]), ways[row]
        begins = warp != last["warp"] or block != last["block"] or launch != last["launch"]
        if begins:
            last["launch"], last["block"], last["warp"], last["site"] = launch, block, warp, ENTRY
            last["told"] = last["running"] = (1 << min(max(threads[launch] - 32 * warp, 0), 32)) - 1
        # A mask tells the active lanes, unless a predicate may have narrowed it. Then the last one that told holds.
        if sites[site]["shows_lanes"]:
            last["told"] = mask
        active = last["told"] | mask
        took_turns = not begins and active & last["active"] == 0
        is_further = entries.is_further[row]
        way["stretch"] = EMPTY if is_further else find_stretch(known, launch, last["site"], site, took_turns)
        way["active"], way["begins_warp"], way["is_row"] = active, begins, entries.op[row] != MARK
        last["site"], last["active"] = site, active
        if entries.op[row] == s.EXIT:  # lanes may exit before their warp does; only the last exit is a row
            last["running"] &= ~mask
            last["told"] = last["told"] & ~mask or last["running"]
            way["is_row"] = last["running"] == 0


@entry_point
def _count_steps(launch: np.ndarray, ways: np.ndarray, known: Stretches, spilled: np.ndarray) -> int:
    count = 0
    for row in range(len(ways)):
        stretch = known.table[ways[row]["stretch"]]
        steps = stretch["end_step"] - stretch["first_step"]
        count += steps
        if steps > 1:
            spilled[launch[row]] = True
    return count


@entry_point
def _make_rows(
    entries: Entries,
    ways: np.ndarray,
    sites: np.ndarray,
    known: Stretches,
    boards: Boards,
    state: np.ndarray,
    out: Rows,
) -> int:
    since, count = state[0], 0
    for entry in range(unsigned(len(ways))):
        way = ways[entry]
        if way["begins_warp"]:
            scoreboards.clear(boards)
            _start_afresh(since)
            since["uncommitted"] = s.NULL
        stretch, active = known.table[way["stretch"]], signed(way["active"])
        for position in range(stretch["first_step"], stretch["end_step"]):
            step, row = known.steps[unsigned(position)], unsigned(count)
            _run_step(step, count_bits(active), known.actions, boards, since)
            if step["op"] != s.NULL:
                site = sites[step["site"]]
                _put_spill(step, active, out, row)
            elif way["is_row"]:
                site = sites[entries.site[entry]]
                _put_entry(entries, entry, site, out, row)
            else:
                continue
            out.launch[row], out.block[row] = entries.launch[entry], entries.block[entry]
            out.warp[row], out.sm[row] = entries.warp[entry], entries.sm[entry]
            _put_counts(site, since, out, row)
            _issue(out.op[row], out.space[row], site["result"], boards, since)
            _start_afresh(since)
            count += 1
    return count


@inlined
def _start_afresh(since: Any) -> None:
    since["instructions"] = since["lanes"] = since["tensor_macs"] = since["cycles"] = 0
    since["awaited"] = s.NULL


@inlined
def _run_step(step: Any, lanes: int, actions: np.ndarray, boards: Boards, since: Any) -> None:
    since["instructions"] += step["instructions"]
    since["lanes"] += step["instructions"] * lanes
    since["tensor_macs"] += step["tensor_macs"]
    since["cycles"] += step["cycles"]
    for action in range(step["first_action"], step["end_action"]):
        board, left = actions[action, 0], actions[action, 1]
        if left == scoreboards.COMMIT:
            scoreboards.issue(boards, board, since["uncommitted"])
            since["uncommitted"] = s.NULL
        else:
            since["awaited"] = max(since["awaited"], scoreboards.wait(boards, board, left))


@inlined
def _issue(op: int, space: int, board: int, boards: Boards, since: Any) -> None:
    if op == s.ASYNC_LOAD:
        since["uncommitted"] = since["row"]
    elif board != s.NULL and space != s.SHARED and op in (s.LOAD, s.ATOMIC):
        scoreboards.issue(boards, signed(board), since["row"])
    since["row"] += 1


@inlined
def _put_spill(step: Any, active: int, out: Rows, row: int) -> None:
    out.op[row], out.space[row], out.width[row], out.mask[row] = step["op"], s.LOCAL, step["width"], active
    out.address[row], out.stride[row] = step["address"], 0
    out.shape[row] = out.cache[row] = out.l2_prefetch[row] = s.NULL
    out.tensor_map[row] = out.receivers[row] = out.arrivals[row] = s.NULL


@inlined
def _put_entry(entries: Entries, entry: int, site: Any, out: Rows, row: int) -> None:
    op, space = entries.op[entry], entries.space[entry]
    out.op[row], out.space[row], out.width[row], out.mask[row] = op, space, entries.width[entry], entries.mask[entry]
    out.address[row], out.stride[row] = entries.address[entry], entries.stride[entry]
    out.shape[row], out.arrivals[row] = entries.shape[entry], entries.arrivals[entry]
    out.tensor_map[row], out.receivers[row] = entries.tensor_map[entry], entries.receivers[entry]
    is_hinted = space in (s.GLOBAL, s.LOCAL) and op != s.ATOMIC
    out.cache[row] = site["cache"] if is_hinted or site["cache"] == s.COMBINE else s.NULL
    out.l2_prefetch[row] = entries.map_fetch[entry] if IS_TENSOR[op] else site["l2_prefetch"] if is_hinted else s.NULL


@inlined
def _put_counts(site: Any, since: Any, out: Rows, row: int) -> None:
    site["has_rows"] = True
    out.pc[row], out.source[row] = site["pc"], site["source"]
    out.tensor_macs[row] = since["tensor_macs"] if site["counts_products"] else s.NULL
    if site["is_listed"]:
        out.instructions[row], out.lanes[row] = min(since["instructions"], _MOST_INT32), since["lanes"]
        out.cycles[row] = min(since["cycles"], _MOST_INT32)
        out.awaits[row] = 0 if since["awaited"] == s.NULL else since["row"] - since["awaited"]
    else:
        out.instructions[row] = out.lanes[row] = out.awaits[row] = out.cycles[row] = s.NULL
