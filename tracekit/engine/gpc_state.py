"""What a GPC has in hand while it runs an epoch."""

from typing import NamedTuple

import numpy as np

from tracekit.engine.ledger import Ledger
from tracekit.models.caches.geometry import Geometry
from tracekit.models.caches.slicing import Slicing
from tracekit.models.machine import Record
from tracekit.models.sm.hardware import Gpc, Outbox
from tracekit.models.timing.prices import Prices


class Tables(NamedTuple):
    """What every GPC reads and none changes."""

    level: int
    with_pc: int
    launches: np.ndarray
    l1_forms: np.ndarray
    sms: np.ndarray
    buffers: np.ndarray
    paths: np.ndarray
    fetches: np.ndarray
    slicing: Slicing
    seating: tuple[int, int]
    prices: Prices


class Own(NamedTuple):
    """One GPC, and its part of the outputs."""

    number: int
    gpc: Gpc
    running: np.ndarray
    outbox: Outbox
    targets: np.ndarray
    rounds: np.ndarray
    turns: np.ndarray
    openings: np.ndarray
    arrivals: np.ndarray
    departures: np.ndarray  # [SM in the GPC]
    ledger: Ledger
    progress: Record


class Visit(NamedTuple):
    """A block's part of a round."""

    block: Record
    sm: Record
    departures: Record  # that SM's
    l1: Geometry  # see `usual_l1`
    place: int
    first_seat: int
    seats: int
    luck: int  # of which each warp makes its own
