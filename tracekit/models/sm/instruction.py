"""An instruction as the SM's rules see it."""

from typing import NamedTuple

import numpy as np

from tracekit.models.machine import Record


class Instruction(NamedTuple):
    sm: Record
    path: Record
    buffer: Record
    fetch: int  # sectors that a miss in L2 reads
    account: int  # goes with its requests and events, so that the later stages charge them to it
    counts: np.ndarray  # that account's
    turn: Record
    pc: int  # for a user's policy


class Accesses(NamedTuple):
    """Those of one instruction: the cells from `cursor` to `end`. A store's are each followed by its written words."""

    ring: np.ndarray  # cell p is at p modulo its length, a power of two
    cursor: int
    end: int
    slot: int  # the warp's, for local memory; else NOT_LOCAL


class Course(NamedTuple):
    """Which rules an instruction meets. Where these are constants, the others compile to nothing."""

    is_usual: bool  # its path, its buffer and L1 all are
    looks: bool  # in its first cache
    direction: int
