"""What the GPC stage notes of each turn and round for the clock."""

from tracekit.engine import tape
from tracekit.engine.gpc_state import Own, Tables, Visit
from tracekit.models import kinds
from tracekit.models.hashing import below, scramble
from tracekit.models.machine import Record
from tracekit.models.timing import departures, records
from tracekit.support.jit import inlined, signed, unsigned


@inlined
def place_of(tables: Tables, block: Record) -> int:
    return block.sm * tables.seating[0] + block.slot


@inlined
def note_work(tables: Tables, own: Own, visit: Visit, warp: Record, cells: tuple[int, int, int]) -> None:
    """`cells` are a header and its two cells of work."""
    (header, first, second), progress, number = cells, own.progress, signed(warp.warp)
    work, rows = tape.work_of(first, second), tape.rows_of(second)
    alone = records.ticks_alone(tables.prices, work, header & tape.IS_SCHEDULED != 0)
    if not header & tape.NEW_TURN:
        records.add_work(own.turns[progress.turn_count - 1], work, alone, rows)
        return
    turn, progress.turn_count = own.turns[unsigned(progress.turn_count)], progress.turn_count + 1
    where = visit.sm.number, visit.place, visit.first_seat + min(number, visit.seats - 1)
    records.begin_turn(turn, where, tape.awaits_of(second), work, alone, rows)
    turn.luck = below(scramble(visit.luck ^ (number << 24)), 256)
    progress.time = departures.departure(visit.departures, visit.block)


@inlined
def note_signal(own: Own, turn: Record, kind: int, barrier: int) -> None:
    if kind == kinds.WAIT:
        turn.barrier = barrier
    else:
        arrival, own.progress.arrivals = own.arrivals[own.progress.arrivals], own.progress.arrivals + 1
        arrival.turn, arrival.barrier = own.progress.turn_count - 1, barrier


@inlined
def note_round(own: Own, number: int) -> None:
    noted, progress = own.rounds[number + 1], own.progress
    noted.requests, noted.turns, noted.jumps = progress.requests, progress.turn_count, progress.jumps
    noted.openings, noted.arrivals = progress.openings, progress.arrivals
    instructions = passes = tensor = reads = sectors = packets = hits = 0
    for position in range(unsigned(own.rounds[number].turns), unsigned(progress.turn_count)):
        turn = own.turns[position]
        instructions, passes, tensor = instructions + turn.instructions, passes + turn.passes, tensor + turn.tensor
        reads, sectors = reads + turn.reads, sectors + turn.sectors
        packets, hits = packets + turn.packets, hits + turn.hits
    noted.instructions, noted.passes, noted.tensor = instructions, passes, tensor
    noted.reads, noted.sectors, noted.packets, noted.hits = reads, sectors, packets, hits
