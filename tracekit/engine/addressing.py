"""Gives a GPC's requests their targets. This is L2's work, but each group of slices needs it to find its own."""

import numpy as np

from tracekit.models.caches.geometry import Geometry, hashed_as, loaded
from tracekit.models.caches.requests import unpacked
from tracekit.models.caches.slicing import Slicing, dealt, hashed
from tracekit.models.hashing import XOR
from tracekit.models.machine import Record
from tracekit.models.sectors import USUAL_LINE_SHIFT
from tracekit.support.jit import inlined, routine, signed, unsigned

_NEAR_BITS = 12  # requests within 4 KiB are taken to find their DRAM page open


@routine
def address_requests(
    l2: Record, slicing: Slicing, accesses: np.ndarray, senders: np.ndarray, targets: np.ndarray
) -> None:
    """With the usual constants, the loops become vector instructions. Joined, they are slower."""
    if l2.line_shift == USUAL_LINE_SHIFT and l2.set_hash == XOR and slicing.homes <= 2:
        _hash(hashed_as(l2, USUAL_LINE_SHIFT, XOR), 2 if slicing.homes == 2 else 1, accesses, senders, targets)
    else:
        _hash(loaded(l2), slicing.homes, accesses, senders, targets)
    for position in range(unsigned(len(targets))):
        targets[position] = dealt(slicing, signed(targets[position]))


@inlined
def _hash(l2: Geometry, homes: int, accesses: np.ndarray, senders: np.ndarray, targets: np.ndarray) -> None:
    for position in range(unsigned(len(accesses))):
        targets[position] = hashed(l2, homes, accesses[position], unpacked(senders[position], 0).near)


@inlined
def count_jumps(accesses: np.ndarray) -> int:
    """Those of one visit that are far from the one before."""
    jumps = int(len(accesses) != 0)
    for position in range(1, len(accesses)):
        jumps += (accesses[unsigned(position)] ^ accesses[unsigned(position - 1)]) >> _NEAR_BITS != 0
    return jumps
