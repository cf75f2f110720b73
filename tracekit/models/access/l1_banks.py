"""L1's data lies in the banks of shared memory, so global loads and asynchronous copies conflict there too."""

import numpy as np

from tracekit.models.access.coalescer import Lanes, lane_group
from tracekit.models.access.footprint import Footprint, words_at
from tracekit.support.jit import inlined, leading_zeros, routine, trailing_zeros, unsigned

_ROW_BYTES = 128
_TAGS_A_CYCLE = 4


@inlined
def load_passes(footprint: Footprint, lines: int, needing: np.ndarray) -> int:
    """The cycles that a load keeps L1 busy: the most lines that it needs one word of, or the lookups of their tags.

    `needing` is room for the number of lines that need each word.
    """
    most = 0
    for word in range(_ROW_BYTES // 4):
        needing[word] = 0
    for index in range(lines):
        words = words_at(footprint, index)
        while words:
            word, words = unsigned(trailing_zeros(words)), words & (words - 1)
            needing[word] += 1
            most = max(most, needing[word])
    return max(most, -(-lines // _TAGS_A_CYCLE))


@inlined
def _one_for_each_bank(lanes: Lanes, waiting: int, from_top: bool) -> int:
    chosen = taken = 0
    while waiting:
        lane = 63 - leading_zeros(waiting) if from_top else trailing_zeros(waiting)
        waiting &= ~(1 << lane)
        bank = 1 << (lanes.addresses[lane] % _ROW_BYTES // max(lanes.width, 4))
        chosen |= 0 if taken & bank else 1 << lane
        taken |= bank
    return chosen


@routine
def copy_passes(sources: Lanes, targets: Lanes) -> int:
    """The wavefronts of a `cp.async`, which reads one bank and writes another for each lane.

    In each pass, every target bank picks its highest waiting lane, and then every source bank the lowest of those.
    Lanes share no word. One that only fills with zeros reads nothing.
    """
    passes, mask = 0, targets.mask
    while mask:
        waiting = lane_group(mask, max(_ROW_BYTES // max(targets.width, 4), 1))
        mask &= ~waiting
        while waiting:
            picked = _one_for_each_bank(targets, waiting, True)
            waiting &= ~((picked & ~sources.mask) | _one_for_each_bank(sources, picked & sources.mask, False))
            passes += 1
    return passes
