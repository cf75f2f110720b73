"""Takes the requests in a batch through merging and L2, and notes for the clock what became of them."""

from tracekit.engine.chip_batch import FOR_POLICY, request_at, work_out
from tracekit.engine.chip_notes import note_request, note_source
from tracekit.engine.chip_queue import Work
from tracekit.engine.look_ahead import prefetch_l2_sets
from tracekit.models import counters as c
from tracekit.models.caches import merging
from tracekit.models.caches.l2 import Counts, first_place, serve
from tracekit.models.caches.l2_prefetch import ask_for_prefetch, is_held, may_cause_prefetch
from tracekit.models.caches.l2_sets import L2
from tracekit.models.caches.requests import COPY, DEVICE, PLAIN, PREFETCH, Request, kind_in, of_kind, unpacked
from tracekit.models.machine import Record
from tracekit.models.policies.steering import Steering
from tracekit.models.sectors import SECTORS
from tracekit.support.jit import copied, copy_into, count_bits, inlined, signed, unsigned
from tracekit.trace.traits import ATOMIC, READ, WRITE

_LOOK_AHEAD = 20  # requests
_USUAL_READ, _USUAL_WRITE = (int(of_kind(direction, DEVICE, PLAIN)) for direction in (READ, WRITE))


@inlined
def _counts_of(work: Work, by_slice: bool, request: Request) -> Counts:
    per_account, per_partition, per_slice = work.row_steps
    first = home = request.sender.account
    if by_slice:
        row = request.sender.account * per_account + (request.slice - work.first_slice) * per_slice
        first, home = row + first_place(request).partition * per_partition, row + request.home.partition * per_partition
    return Counts(work.counts[unsigned(first)], work.counts[unsigned(home)])


@inlined
def serve_batch(l2: L2, steering: Steering | None, work: Work, batch: Record, by_slice: bool) -> None:
    now, log, sums = work.first_round + batch.round, l2.backing.log, copied(work.sums[batch.round])
    work_out(l2.cache, l2.slicing, batch, now, 0, batch.count)
    position, count, is_prefetching = 0, batch.count, False
    for ahead in range(unsigned(min(_LOOK_AHEAD, count))):
        prefetch_l2_sets(l2, work, batch, ahead)
    while position < count or is_prefetching:
        logged, n = l2.backing.state.logged, unsigned(FOR_POLICY if is_prefetching else position)
        if steering is not None and is_prefetching:
            work_out(l2.cache, l2.slicing, batch, now, FOR_POLICY, FOR_POLICY + 1)
        else:
            if position + _LOOK_AHEAD < count:
                prefetch_l2_sets(l2, work, batch, unsigned(position + _LOOK_AHEAD))
            position += 1
        # The two usual kinds each get a copy of the rules, in which LLVM drops what cannot apply.
        kind, place = kind_in(batch.senders[n]), (batch, n)
        if kind == _USUAL_READ:
            is_prefetching = _serve_request(l2, steering, work, by_slice, sums, place, _USUAL_READ)
        elif kind == _USUAL_WRITE:
            is_prefetching = _serve_request(l2, steering, work, by_slice, sums, place, _USUAL_WRITE)
        else:
            is_prefetching = _serve_request(l2, steering, work, by_slice, sums, place, kind)
        if len(log):
            for transfer in log[logged : l2.backing.state.logged]:
                transfer.account, transfer.round = unpacked(batch.senders[n], kind).account, now
    copy_into(work.sums[batch.round], sums)


@inlined
def _serve_request(
    l2: L2, steering: Steering | None, work: Work, by_slice: bool, sums: Record, place: tuple[Record, int], kind: int
) -> bool:
    """Returns whether a policy has put a prefetch in the batch."""
    machine, moved, (batch, n) = l2.machine, l2.backing.state, place
    request = request_at(l2.cache, l2.slicing, steering, batch, n, kind)
    counts, sender = _counts_of(work, by_slice, request), request.sender
    may_merge = merging.is_mergeable_read(request) and machine.l2_merged_reads > 1
    earlier = work.pending[unsigned(batch.pending[n])]
    if may_merge and merging.merge_read(machine, earlier, signed(batch.pending_keys[n]), request, work.round_sizes):
        counts.first[c.MERGED_READS] += count_bits(request.access & SECTORS)
        note_source(sums, earlier.source)
        return False
    asks = steering is not None and may_cause_prefetch(steering, request)
    was_held, moved.dram_reads, moved.dram_writes = asks and is_held(l2, request), 0, 0
    outcome = serve(l2, request, counts)
    if sender.role != COPY:
        found_in = note_request(machine, sums, request, outcome, moved)
        if sender.direction != ATOMIC:
            line = work.busy_lines[unsigned(batch.busy[n])]
            source, sectors = merging.note_line(machine, line, signed(batch.busy_keys[n]), request, found_in)
            sums.hottest = max(sums.hottest, sectors)
            if sender.direction == READ and sender.role != PREFETCH:
                note_source(sums, source)
                if may_merge:
                    merging.note_source(machine, earlier, found_in, source, sectors)
    if steering is not None:
        counts.home[c.L2_POLICY.prefetch_traffic] += moved.dram_reads if sender.is_by_policy else 0
        if asks:
            wanted = ask_for_prefetch(l2, request, was_held, counts.first)
            batch.accesses[FOR_POLICY], batch.targets[FOR_POLICY], batch.senders[FOR_POLICY] = wanted
            batch.pcs[FOR_POLICY], batch.sms[FOR_POLICY] = request.pc, request.sm
            return wanted[0] != 0
    return False
