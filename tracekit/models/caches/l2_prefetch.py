"""The prefetches that a user's policy asks of L2.

A prefetch is a read of a whole line from the SM whose request caused it, and is served before the next request. It may
be for any slice, so with such a policy the slices take their turns on one thread.
"""

import numpy as np

from tracekit.models import counters as c
from tracekit.models.caches.cache import ABSENT
from tracekit.models.caches.l2 import first_place
from tracekit.models.caches.l2_sets import L2, asker_in, position_of
from tracekit.models.caches.requests import (
    BY_POLICY,
    COPY,
    DEVICE,
    PREFETCH,
    Request,
    from_sm,
    new_request,
    of_instruction,
    of_kind,
    unpacked,
)
from tracekit.models.caches.slicing import target_of
from tracekit.models.policies import hooks
from tracekit.models.policies.steering import Steering, has_hook
from tracekit.models.policies.users import line_to_prefetch
from tracekit.models.sectors import SECTORS
from tracekit.support.jit import inlined
from tracekit.trace.traits import READ


@inlined
def may_cause_prefetch(steering: Steering, request: Request) -> bool:
    return (
        has_hook(steering, hooks.PREFETCH)
        and request.sender.route == DEVICE
        and request.sender.role not in (PREFETCH, COPY)
    )


@inlined
def is_held(l2: L2, request: Request) -> bool:
    """Whether the request's first slice holds all its sectors."""
    position = position_of(l2, first_place(request), request.line)
    return position != ABSENT and not request.access & SECTORS & ~l2.tags[position]


@inlined
def ask_for_prefetch(l2: L2, request: Request, hit: bool, counts: np.ndarray) -> tuple[int, int, int]:
    """The access, target and sender of the read that the policy wants after this request. No access if L2 has it."""
    place, cause = first_place(request), request.sender
    asker = asker_in(l2, l2.steering, request, place.partition, counts)  # type: ignore[arg-type]
    access = line_to_prefetch(asker, l2.cache, place.set, request.line, hit)
    if not access:
        return 0, 0, 0
    sender = from_sm(cause.gpc, cause.near) | of_instruction(cause.account, cause.time, l2.cache.fill)
    sender |= of_kind(READ, DEVICE, PREFETCH) | BY_POLICY
    target = target_of(l2.cache, l2.slicing, access, cause.near)
    if is_held(l2, new_request(l2.cache, l2.slicing, access, target, unpacked(sender, sender))):
        return 0, 0, 0
    counts[c.L2_POLICY.prefetches_issued] += 1
    return access, target, sender
