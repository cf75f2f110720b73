"""The prefetches that a user's policy asks of L2.

A prefetch is a read of a whole line from the SM whose request caused it, and is served before the next request. It may
be for any slice, so with such a policy the slices take their turns on one thread.
"""

import numpy as np

from tracekit.models import counters as c
from tracekit.models.caches.cache import ABSENT
from tracekit.models.caches.l2 import first_partition
from tracekit.models.caches.l2_sets import L2, asker_in, place_in, position_of
from tracekit.models.caches.requests import DEVICE, PREFETCH, Request, address_request, kind_of, request_in
from tracekit.models.machine import Record
from tracekit.models.policies import hooks
from tracekit.models.policies.steering import Steering, has_hook
from tracekit.models.policies.users import line_to_prefetch
from tracekit.models.sectors import SECTORS
from tracekit.support.jit import inlined
from tracekit.trace.traits import READ


@inlined
def may_cause_prefetch(steering: Steering, request: Request) -> bool:
    return has_hook(steering, hooks.PREFETCH) and request.route == DEVICE and request.role != PREFETCH


@inlined
def is_held(l2: L2, request: Request) -> bool:
    """Whether the request's first slice holds all its sectors."""
    position = position_of(l2, place_in(request, first_partition(request)), request.line)
    return position != ABSENT and not request.access & SECTORS & ~l2.tags[position]


@inlined
def ask_for_prefetch(l2: L2, request: Request, hit: bool, wanted: Record, counts: np.ndarray) -> bool:
    """Whether the policy wants a line after this request, that L2 lacks. If so, `wanted` is the read for it."""
    partition = first_partition(request)
    asker = asker_in(l2, l2.steering, request, partition, counts)  # type: ignore[arg-type]
    wanted.access = line_to_prefetch(asker, l2.cache, place_in(request, partition).set, request.line, hit)
    if not wanted.access:
        return False
    wanted.direction, wanted.route, wanted.fetch = READ, DEVICE, l2.cache.fill
    wanted.role, wanted.is_by_policy, wanted.time = PREFETCH, True, request.time
    wanted.near, wanted.gpc, wanted.account = request.near, request.gpc, request.account
    wanted.pc, wanted.sm = request.pc, request.sm
    address_request(l2.cache, l2.slicing, wanted)
    is_issued = not is_held(l2, request_in(wanted, l2.cache, l2.steering, kind_of(wanted)))
    counts[c.L2_POLICY.prefetches_issued] += is_issued
    return is_issued
