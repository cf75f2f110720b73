"""A request on its way to L2.

It travels as a few integers, each in an array of its own, so that a loop over many becomes vector instructions: its
access, the words that it writes, its *target* (see `slicing.py`), and its *sender*, which says all the rest.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from tracekit.gpu.spec import Gpu
from tracekit.models.caches.geometry import Geometry
from tracekit.models.caches.slicing import Slicing, home_in, set_in, set_of_copies, slice_in
from tracekit.models.machine import integers
from tracekit.models.packing import field_of
from tracekit.models.sectors import SECTOR_BYTES, SPAN_BYTES, line_within
from tracekit.support.jit import inlined

# Where a request's data lives, and whether L2 keeps it.
DEVICE, DEVICE_UNCACHED, HOST, HOST_UNCACHED = range(4)
# A request's role. A multicast has its receivers already, and joins no other read. A prefetch's data stays in L2.
# A copy's comes between launches, from no SM.
PLAIN, MULTICAST, PREFETCH, COPY = range(4)
TIME_STEP = 32
# What a user's policy is told besides. A copy has neither: they are -1.
SIGNATURE = integers("pc", "sm")

# Where each field of a sender begins. Those of the second line together are the request's *kind*.
_ACCOUNT, _TIME, _GPC, _NEAR, _FETCH = 0, 32, 40, 48, 52
_DIRECTION, _ROUTE, _ROLE, _BY_POLICY, _END = 56, 58, 60, 62, 63
BY_POLICY = 1 << _BY_POLICY


class Sender(NamedTuple):
    account: int
    time: int  # when in the round its SM sends it, in steps of TIME_STEP cycles; it wraps round
    gpc: int
    near: int  # the partition of the SM
    fetch: int  # sectors that a miss reads
    direction: int
    route: int
    role: int
    is_by_policy: int


class Place(NamedTuple):
    """A set of L2."""

    partition: int
    set: int
    number: int  # among the sets of all partitions


class Request(NamedTuple):
    """As L2's rules see it."""

    access: int
    words: int
    line: int
    slice: int
    home: Place
    near: Place  # the same as `home`, unless it `is_far`
    is_far: bool
    copy_set: int  # in any partition but its home
    sender: Sender
    pc: int  # these two only for a user's policy
    sm: int


@inlined
def from_sm(gpc: Any, near: Any) -> Any:
    """A sender is the sum of this, `of_kind` and `of_instruction`."""
    return (gpc << _GPC) | (near << _NEAR)


@inlined
def of_kind(direction: int, route: int, role: int) -> int:
    return (direction << _DIRECTION) | (route << _ROUTE) | (role << _ROLE)


@inlined
def of_instruction(account: int, time: int, fetch: int) -> int:
    return (account << _ACCOUNT) | (time << _TIME) | (fetch << _FETCH)


@inlined
def kind_in(sender: int) -> int:
    """As `of_kind` gives it."""
    return (sender >> _DIRECTION) << _DIRECTION


@inlined
def unpacked(sender: Any, kind: Any) -> Sender:
    """`kind` is the sender again, or for shorter code a constant of its kind. From Python, both may be arrays."""
    return Sender(
        field_of(sender, _ACCOUNT, _TIME),
        field_of(sender, _TIME, _GPC),
        field_of(sender, _GPC, _NEAR),
        field_of(sender, _NEAR, _FETCH),
        field_of(sender, _FETCH, _DIRECTION),
        field_of(kind, _DIRECTION, _ROUTE),
        field_of(kind, _ROUTE, _ROLE),
        field_of(kind, _ROLE, _BY_POLICY),
        field_of(kind, _BY_POLICY, _END),
    )


@inlined
def place_at(l2: Geometry, partition: int, index: int) -> Place:
    return Place(partition, index, partition * l2.sets + index)


@inlined
def new_request(l2: Geometry, slicing: Slicing, access: int, target: int, sender: Sender) -> Request:
    """Without its words and its signature."""
    home, copy_set = place_at(l2, home_in(target), set_in(target)), set_of_copies(slicing, access, target)
    is_far, line = sender.near != home.partition, line_within(access, l2.line_shift)
    near = place_at(l2, sender.near, copy_set if is_far else home.set)
    return Request(access, 0, line, slice_in(slicing, target), home, near, is_far, copy_set, sender, 0, 0)


@inlined
def is_cached(route: int) -> bool:
    return route in (DEVICE, HOST)


@inlined
def is_on_host(route: int) -> bool:
    return route in (HOST, HOST_UNCACHED)


@lru_cache(maxsize=64)
def fetches_of(gpu: Gpu) -> np.ndarray:
    """The sectors that a miss reads, by those that its instruction's hint asks for."""
    least = max(gpu.l2.sector, gpu.l2.fetch) // SECTOR_BYTES
    return np.arange(1 + SPAN_BYTES // SECTOR_BYTES).clip(least, None).clip(None, gpu.l2.line // SECTOR_BYTES)
