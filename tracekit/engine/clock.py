"""Stage 4: the turns, with what the caches made of them, get their times. It is serial, and changes no count."""

from typing import NamedTuple

import numpy as np

from tracekit.engine.outputs import Outputs
from tracekit.engine.setup import Setup
from tracekit.models.caches.requests import unpacked
from tracekit.models.machine import Record, integers, record_type
from tracekit.models.scheduling.launches import EVERYTHING, NOTHING
from tracekit.models.scheduling.waits import BARRIER_NUMBERS
from tracekit.models.sectors import SECTORS
from tracekit.models.timing import warps
from tracekit.models.timing.chip import CHIP_UNITS, Sent, Service, serve_round, set_demands
from tracekit.models.timing.prices import Prices, prices_of
from tracekit.models.timing.records import CHIP_ROUND
from tracekit.support.allocate import zeros
from tracekit.support.jit import count_bits, entry_point, inlined, prefetch, signed, unsigned
from tracekit.trace.traits import ATOMIC

SM_UNITS = ("issue", "l1", "tensor_cores", "sm_link")
UNITS, _FIRST_OF_CHIP = (*SM_UNITS, *CHIP_UNITS), len(SM_UNITS)
# A round's requests are served from `begin` to `end`. These are in ticks since its launch began, like the busy times.
# Those of the SMs' units are summed over the SMs.
TIMED_ROUND = record_type(
    **dict.fromkeys(("launch", "begin", "end", "sectors", "hits"), np.int64), busy=(np.int64, len(UNITS))
)
_SPAN = record_type(start=np.int64, end=np.int64, busy=(np.float64, len(UNITS)))  # of a launch, in ticks
_LOOK_AHEAD = 12  # turns; another core has written them
_HOTTEST = (CHIP_ROUND.names or ()).index("hottest")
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
    spans: np.ndarray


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
        self.spans = np.zeros(len(setup.launches), _SPAN)
        free, atomics = np.zeros(len(CHIP_UNITS), np.int64), np.zeros(setup.gpu.l2.slices, np.int64)
        self._state = _State(np.array([(-1, 0)], _STATE), clocks, free, atomics, setup.launches, self.spans)
        self._machine, self._prices = setup.machine, prices_of(setup.gpu)

    def run(self, outputs: Outputs, sums: np.ndarray) -> Timed:
        """`sums` are the chip's, [group of slices, round]. They are added up in the first row."""
        timed = Timed(zeros(sums.shape[1], TIMED_ROUND), sums[0])
        numbers = sums.view(np.int64).reshape(*sums.shape, -1)
        _time_rounds(self._machine, self._prices, self._state, outputs, numbers, timed)
        return timed


@entry_point
def _time_rounds(
    machines: np.ndarray, prices: Prices, state: _State, outputs: Outputs, groups: np.ndarray, timed: Timed
) -> None:
    record = state.record[0]
    _add_groups(groups)
    for now in range(len(timed.rounds)):
        row, sums, first_start, earliest = timed.rounds[now], timed.chip[now], warps.NEVER, warps.NEVER
        requests = reads = packets = jumps = 0
        for gpc in range(len(outputs.rounds)):
            before, after = outputs.rounds[gpc, now], outputs.rounds[gpc, now + 1]
            for position in range(before.openings, after.openings):
                _open(prices, state, outputs.openings[gpc, position])
            start, asks = _start_turns(prices, state.clocks, outputs.turns[gpc, before.turns : after.turns])
            first_start, earliest = min(first_start, start), min(earliest, asks)
            requests, jumps = requests + after.requests - before.requests, jumps + after.jumps - before.jumps
            reads, packets = reads + after.reads, packets + after.packets
            _add_up(prices, row, after)
        row.busy[_FIRST_OF_CHIP - 1] = max(row.sectors * prices.sm_sector, packets * prices.sm_packet)
        hottest = _hottest_atomics(machines[0], outputs, now, state.atomics) if sums.atomics else 0
        set_demands(prices, Sent(requests, reads, packets, jumps, hottest), sums, row.busy[_FIRST_OF_CHIP:])
        service = serve_round(prices, state.free, row.busy[_FIRST_OF_CHIP:], earliest if packets else 0, reads, sums)
        begin, end = service.first if packets else first_start, service.last
        for gpc in range(len(outputs.rounds)):
            before, after, turns = outputs.rounds[gpc, now], outputs.rounds[gpc, now + 1], outputs.turns[gpc]
            end = max(end, _end_turns(prices, state, turns[before.turns : after.turns], service, after.packets))
            for arrival in outputs.arrivals[gpc, before.arrivals : after.arrivals]:
                time = turns[arrival.turn].time
                state.clocks.barriers[arrival.barrier] = max(state.clocks.barriers[arrival.barrier], time)
        record.latest, row.launch = max(record.latest, end), record.launch
        if begin != warps.NEVER:
            span = state.spans[row.launch]
            row.begin, row.end = begin - span.start, end - span.start
            for unit in range(len(row.busy)):
                span.busy[unit] += row.busy[unit]


@inlined
def _add_groups(sums: np.ndarray) -> None:
    """`sums` is [group, round, field of CHIP_ROUND]."""
    for group in range(1, len(sums)):
        for now in range(sums.shape[1]):
            total, part = sums[0, now], sums[group, now]
            for field in range(len(total)):
                total[field] = max(total[field], part[field]) if field == _HOTTEST else total[field] + part[field]


@inlined
def _start_turns(prices: Prices, clocks: warps.Clocks, turns: np.ndarray) -> tuple[int, int]:
    """Returns when the first starts, and when the first requests are made."""
    start = asks = warps.NEVER
    for position in range(unsigned(len(turns))):
        turn = turns[position]
        prefetch(turns, signed(position) + _LOOK_AHEAD)
        warps.start_turn(clocks, turn)
        start = min(start, turn.time)
        if turn.packets:
            asks = min(asks, turn.time + warps.time_alone(prices, turn))
    return start, asks


@inlined
def _end_turns(prices: Prices, state: _State, turns: np.ndarray, service: Service, packets: int) -> int:
    """A GPC's requests are served in order, and beside the other GPCs'. Returns when the last turn is over."""
    each, sent, end = (service.last - service.first) / max(packets, 1), 0, 0
    for position in range(unsigned(len(turns))):
        turn = turns[position]
        sent += turn.packets
        over = warps.end_turn(prices, state.clocks, turn, service, service.first + int(each * sent))
        span = state.spans[unsigned(state.clocks.places[unsigned(turn.place)].launch)]
        span.end, end = max(span.end, over), max(end, over)
    return end


@inlined
def _add_up(prices: Prices, row: Record, of_gpc: Record) -> None:
    row.sectors, row.hits = row.sectors + of_gpc.sectors, row.hits + of_gpc.hits
    row.busy[0] += of_gpc.instructions * prices.issue
    row.busy[1] += of_gpc.passes * prices.l1_pass
    row.busy[2] += of_gpc.tensor * prices.tensor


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
        for position in range(outputs.rounds[gpc, now].requests, outputs.rounds[gpc, now + 1].requests):
            access, sender = outputs.accesses[gpc, position], outputs.senders[gpc, position]
            if unpacked(sender, sender).direction == ATOMIC:
                piece = (access & ~SECTORS) // machine.sustained_atomic_bytes
                its_slice = (piece ^ (piece >> 7) ^ (piece >> 14)) % len(sectors)
                sectors[its_slice] += count_bits(access & SECTORS)
                most = max(most, sectors[its_slice])
    return most
