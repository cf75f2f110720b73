"""Stage 4: the turns, with what the caches made of them, get their times. It is serial, and changes no count."""

from typing import NamedTuple

import numpy as np

from tracekit.engine.outputs import Outputs
from tracekit.engine.setup import Setup
from tracekit.models.machine import Record, integers, record_type
from tracekit.models.scheduling.launches import EVERYTHING, NOTHING
from tracekit.models.scheduling.waits import BARRIER_NUMBERS
from tracekit.models.sectors import SECTORS
from tracekit.models.timing import warps
from tracekit.models.timing.chip import CHIP_UNITS, Sent, serve_round, set_demands
from tracekit.models.timing.prices import Prices, prices_of
from tracekit.models.timing.records import CHIP_ROUND
from tracekit.support.jit import count_bits, entry_point, inlined, unsigned
from tracekit.trace.traits import ATOMIC

SM_UNITS = ("issue", "l1", "tensor_cores", "sm_link")
# A round's requests are served from `begin` to `end`. These are in ticks since its launch began, like the busy times.
TIMED_ROUND = record_type(
    **dict.fromkeys(
        ("launch", "begin", "end", "instructions", "passes", "tensor", "packets", "sectors", "hits"), np.int64
    ),
    busy=(np.int64, len(CHIP_UNITS)),
)
_STATE = integers("launch", "latest")  # the last launch to begin, and the end of all work so far


class Timed(NamedTuple):
    """The rounds of an epoch."""

    rounds: np.ndarray  # of TIMED_ROUND
    chip: np.ndarray  # of CHIP_ROUND


class _State(NamedTuple):
    record: np.ndarray
    clocks: warps.Clocks
    free: np.ndarray  # [unit of the chip]
    atomics: np.ndarray  # [slice]: sectors in this round
    launches: np.ndarray
    spans: np.ndarray  # the `start` and `end` of each launch


class Clock:
    def __init__(self, setup: Setup) -> None:
        sms, (places, seats) = setup.gpu.sm.count, setup.seating
        clocks = warps.Clocks(
            sms=np.zeros(sms, warps.SM_CLOCK),
            places=np.zeros(sms * places, warps.PLACE_CLOCK),
            seats=np.zeros(sms * places * seats, warps.SEAT_CLOCK),
            loads=np.empty(sms * places * seats, warps.LOAD_CLOCK),
            barriers=np.zeros(BARRIER_NUMBERS, np.int64),
        )
        clocks.sms["earliest"] = clocks.sms["earliest_product"] = warps.NEVER
        self.spans = np.zeros(len(setup.launches), integers("start", "end"))
        free, atomics = np.zeros(len(CHIP_UNITS), np.int64), np.zeros(setup.gpu.l2.slices, np.int64)
        self._state = _State(np.array([(-1, 0)], _STATE), clocks, free, atomics, setup.launches, self.spans)
        self._machine, self._prices = setup.machine, prices_of(setup.gpu)

    def run(self, outputs: Outputs, parts: list[np.ndarray]) -> Timed:
        """`parts` are the chip's sums, from each group of slices."""
        chip = parts[0]
        if len(parts) > 1:
            chip = sum(part.view(np.int64) for part in parts).view(CHIP_ROUND)  # type: ignore[union-attr]
            chip["hottest"] = np.maximum.reduce([part["hottest"] for part in parts])
        timed = Timed(np.zeros(len(chip), TIMED_ROUND), chip)
        _time_rounds(self._machine, self._prices, self._state, outputs, timed)
        return timed


@entry_point
def _time_rounds(machines: np.ndarray, prices: Prices, state: _State, outputs: Outputs, timed: Timed) -> None:
    record, gpcs = state.record[0], len(outputs.rounds)
    for now in range(len(timed.rounds)):
        row, sums = timed.rounds[now], timed.chip[now]
        earliest, requests, reads, jumps = warps.NEVER, 0, 0, 0
        for gpc in range(gpcs):
            before, after = outputs.rounds[gpc, now], outputs.rounds[gpc, now + 1]
            for position in range(before.openings, after.openings):
                _open(prices, state, outputs.openings[gpc, position])
            after.packets, requests = 0, requests + after.requests - before.requests
            for turn in outputs.turns[gpc, before.turns : after.turns]:
                warps.start_turn(state.clocks, turn)
                if turn.packets:
                    earliest = min(earliest, turn.time + warps.time_alone(prices, turn))
                    after.packets, reads = after.packets + turn.packets, reads + turn.reads
            row.packets, jumps = row.packets + after.packets, jumps + after.jumps - before.jumps
        hottest = _hottest_atomics(machines[0], outputs, now, state.atomics) if sums.atomics else 0
        set_demands(prices, Sent(requests, reads, row.packets, jumps, hottest), sums, row.busy)
        service = serve_round(prices, state.free, row.busy, earliest if row.packets else 0, reads, sums)
        begin, end = service.first if row.packets else warps.NEVER, service.last
        for gpc in range(gpcs):
            # The GPCs' requests are served side by side, and each one's in order.
            before, after, packets = outputs.rounds[gpc, now], outputs.rounds[gpc, now + 1], 0
            each = (service.last - service.first) / max(after.packets, 1)
            for turn in outputs.turns[gpc, before.turns : after.turns]:
                packets, begin = packets + turn.packets, begin if row.packets else min(begin, turn.time)
                over = warps.end_turn(prices, state.clocks, turn, service, service.first + int(each * packets))
                span = state.spans[unsigned(state.clocks.places[unsigned(turn.place)].launch)]
                span.end, end = max(span.end, over), max(end, over)
                _add_up(row, turn)
            for arrival in outputs.arrivals[gpc, before.arrivals : after.arrivals]:
                time = outputs.turns[gpc, arrival.turn].time
                state.clocks.barriers[arrival.barrier] = max(state.clocks.barriers[arrival.barrier], time)
        record.latest, row.launch = max(record.latest, end), record.launch
        if begin != warps.NEVER:
            row.begin, row.end = begin - state.spans[row.launch].start, end - state.spans[row.launch].start


@inlined
def _add_up(row: Record, turn: Record) -> None:
    row.instructions += turn.instructions
    row.passes += turn.passes
    row.tensor += turn.tensor
    row.sectors += turn.sectors
    row.hits += turn.hits


@inlined
def _open(prices: Prices, state: _State, opening: Record) -> None:
    place, record = state.clocks.places[opening.place], state.record[0]
    if not opening.is_start:
        warps.open_barrier(prices, place)
        return
    while record.launch < opening.launch:
        start = state.spans[record.launch].start if record.launch >= 0 else 0
        record.launch += 1
        waits_for, span = state.launches[record.launch].waits_for, state.spans[record.launch]
        if waits_for != NOTHING:
            start = max(start, record.latest if waits_for == EVERYTHING else state.spans[waits_for].end)
        span.start = span.end = start
    place.launch = opening.launch
    warps.start_block(prices, place, state.spans[opening.launch].start, opening.block)


@inlined
def _hottest_atomics(machine: Record, outputs: Outputs, now: int, sectors: np.ndarray) -> int:
    """Neighbouring pieces of memory go to different slices."""
    most = 0
    for position in range(len(sectors)):
        sectors[position] = 0
    for gpc in range(len(outputs.rounds)):
        for request in outputs.requests[gpc, outputs.rounds[gpc, now].requests : outputs.rounds[gpc, now + 1].requests]:
            if request.direction == ATOMIC:
                piece = (request.access & ~SECTORS) // machine.sustained_atomic_bytes
                its_slice = (piece ^ (piece >> 7) ^ (piece >> 14)) % len(sectors)
                sectors[its_slice] += count_bits(request.access & SECTORS)
                most = max(most, sectors[its_slice])
    return most
