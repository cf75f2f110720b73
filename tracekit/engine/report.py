"""What the engine hands over as it goes."""

from dataclasses import dataclass, field

import numpy as np

from tracekit.engine.chip import ChipEpoch
from tracekit.engine.clock import Timed
from tracekit.engine.ledger import Tally


@dataclass
class Report:
    """What the engine has found since its last report."""

    tallies: list[Tally] = field(default_factory=list)
    copies: list[Tally] = field(default_factory=list)  # keyed by position in the table of copies
    slices: list[Tally] = field(default_factory=list)  # if asked for: keyed by launch and slice
    bad_accesses: np.ndarray | None = None
    finished_before: tuple[int, int] | None = None  # every earlier (launch, block) has been reported whole
    tapped: tuple[ChipEpoch, np.ndarray] | None = None  # with its DRAM accesses
    top_address: int = 0  # of any row's first lane
    timed: Timed | None = None
    # Only the last report has these, for every launch.
    spans: np.ndarray | None = None
    top_pcs: np.ndarray | None = None
