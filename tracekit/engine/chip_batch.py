"""A few hundred requests of one round, in the order in which a group of slices serves them.

What follows from a request alone is worked out for the whole batch first, in vector instructions. That leaves little
for the loop that must take them one by one.
"""

import numpy as np

from tracekit.models.caches.geometry import Geometry
from tracekit.models.caches.merging import busy_entry, pending_entry
from tracekit.models.caches.requests import Place, Request, new_request, unpacked
from tracekit.models.caches.slicing import Slicing
from tracekit.models.machine import Record, record_type
from tracekit.models.policies.steering import Steering
from tracekit.support.jit import inlined, signed, unsigned
from tracekit.trace.traits import READ

MOST_REQUESTS = 320
FOR_POLICY = MOST_REQUESTS  # the position of a policy's prefetch
_LENGTH = FOR_POLICY + 16  # whole lines of the host's cache
BATCH = record_type(
    **dict.fromkeys(("accesses", "words", "senders", "pcs", "lines"), (np.int64, _LENGTH)),
    **dict.fromkeys(("targets", "sms", "slices", "pending", "pending_keys", "busy", "busy_keys"), (np.int32, _LENGTH)),
    # The numbers of its sets: at home, near its SM, and the one besides its home that `look_ahead.py` asks for.
    **dict.fromkeys(("home_sets", "near_sets", "other_sets"), (np.int32, _LENGTH)),
    round=np.int64,  # within the epoch
    count=np.int64,  # of its requests, whose accounts are numbered through all GPCs
)


@inlined
def work_out(cache: Geometry, slicing: Slicing, batch: Record, now: int, first: int, end: int) -> None:
    """From the accesses, senders and targets."""
    for n in range(unsigned(first), unsigned(end)):
        sender = unpacked(batch.senders[n], batch.senders[n])
        request = new_request(cache, slicing, batch.accesses[n], signed(batch.targets[n]), sender)
        batch.lines[n], batch.slices[n] = request.line, request.slice
        batch.pending[n], batch.pending_keys[n] = pending_entry(request, now)
        batch.busy[n], batch.busy_keys[n] = busy_entry(request, now)
        batch.home_sets[n], batch.near_sets[n] = request.home.number, request.near.number
        # A write from nearby looks in another partition, for a copy that it makes stale.
        stale = min(request.home.partition ^ 1, cache.copies - 1) * cache.sets + request.copy_set
        batch.other_sets[n] = request.near.number if sender.direction == READ or request.is_far else stale


@inlined
def request_at(
    cache: Geometry, slicing: Slicing, steering: Steering | None, batch: Record, n: int, kind: int
) -> Request:
    """`kind` is as for `unpacked`. What `work_out` has not kept is worked out again, in the few runs that use it."""
    sender = unpacked(batch.senders[n], kind)
    new = new_request(cache, slicing, batch.accesses[n], signed(batch.targets[n]), sender)
    home = Place(new.home.partition, new.home.set, signed(batch.home_sets[n]))
    near = Place(new.near.partition, new.near.set, signed(batch.near_sets[n]))
    pc, sm = (0, 0) if steering is None else (batch.pcs[n], signed(batch.sms[n]))
    line, its_slice, is_far = batch.lines[n], signed(batch.slices[n]), near.number != home.number
    return Request(new.access, batch.words[n], line, its_slice, home, near, is_far, new.copy_set, sender, pc, sm)
