"""Shared memory: how many passes (wavefronts) its banks need for one instruction, by each generation's rule."""

import numpy as np

from tracekit.models.access.coalescer import Lanes, lane_group
from tracekit.models.machine import Record, choice
from tracekit.support.jit import inlined, routine, signed, trailing_zeros, unsigned
from tracekit.trace.traits import ATOMIC, READ

TESLA, FERMI, KEPLER_4_BYTE, KEPLER_8_BYTE, VOLTA, CDNA, RDNA = (
    choice("shared.rule", option)
    for option in ("tesla", "fermi", "kepler_4_byte", "kepler_8_byte", "volta", "cdna", "rdna")
)
_MOST_BANKS = 64
_MOST_WORDS = 64 * 9  # a misaligned 32 B access touches nine
# The phases of a 16 B read on CDNA, for each half of a wave.
_CDNA_READ_PHASES = (0x00F0000F, 0x000F00F0, 0xF0000F00, 0x0F00F000)


def new_bank_scratch() -> np.ndarray:
    """For each bank, the number of rows asked of it, then those rows."""
    return np.empty((_MOST_BANKS, 1 + _MOST_WORDS), np.int32)


@inlined
def _has_banks_apart(lanes: Lanes, group: int, word_shift: int, banks: int) -> bool:
    """A quick look for the usual case. It says no for a lane that reaches round the last bank."""
    taken = 0
    while group:
        address, group = lanes.addresses[unsigned(trailing_zeros(group))], group & (group - 1)
        first = (address >> word_shift) & (banks - 1)
        words = ((address + lanes.width - 1) >> word_shift) - (address >> word_shift) + 1
        own = ((1 << words) - 1) << first
        if taken & own or first + words > banks:
            return False
        taken |= own
    return True


@routine
def _most_in_a_bank(machine: Record, lanes: Lanes, group: int, asked: np.ndarray) -> int:
    """The most rows that a group needs from one bank. Lanes share a row, but not for atomics."""
    banks, rule, width = machine.shared_banks, machine.shared_rule, lanes.width
    word_shift = 3 if rule == KEPLER_8_BYTE else 2
    # Kepler's banks are 8 B wide in both modes; in the 4-byte mode a row holds words i and i + 32.
    row_shift = trailing_zeros(banks) + int(rule == KEPLER_4_BYTE)
    if _has_banks_apart(lanes, group, word_shift, banks):
        return int(group != 0)
    for bank in range(banks):
        asked[bank, 0] = 0
    most = 0
    while group:
        address = lanes.addresses[unsigned(trailing_zeros(group))]
        group &= group - 1
        for word in range(address >> word_shift, ((address + width - 1) >> word_shift) + 1):
            bank, row = unsigned(word & (banks - 1)), word >> row_shift
            known = 0 if lanes.direction == ATOMIC else signed(asked[bank, 0])
            while known and asked[bank, unsigned(known)] != row:
                known -= 1
            if not known:
                asked[bank, 0] += 1
                asked[bank, unsigned(asked[bank, 0])] = row
                most = max(most, asked[bank, 0])
    return most


@inlined
def _one_broadcast_steps(lanes: Lanes, group: int, offset: int, banks: int) -> int:
    """Tesla: each step broadcasts the lowest waiting lane's word, and serves one lane in each other bank."""
    steps = 0
    while group:
        broadcast = (lanes.addresses[trailing_zeros(group)] + offset) >> 2
        busy, waiting = 0, group
        while waiting:
            lane = trailing_zeros(waiting)
            waiting &= waiting - 1
            word = (lanes.addresses[lane] + offset) >> 2
            if (word == broadcast and lanes.direction != ATOMIC) or not ((busy >> (word & (banks - 1))) & 1):
                busy |= 1 << (word & (banks - 1))
                group &= ~(1 << lane)
        steps += 1
    return steps


@inlined
def _pairs_match(lanes: Lanes, distance: int) -> bool:
    waiting = mask = lanes.mask
    while waiting:
        lane = trailing_zeros(waiting)
        if (mask >> (lane ^ distance)) & 1 and lanes.addresses[lane] != lanes.addresses[lane ^ distance]:
            return False
        waiting &= waiting - 1
    return True


@inlined
def _group_size(rule: int, lanes: Lanes, may_pair: bool) -> int:
    width = lanes.width
    if rule == TESLA:
        return 16
    if rule == FERMI:
        return 32 if width <= 4 else 16
    if rule in (KEPLER_4_BYTE, KEPLER_8_BYTE):
        return 256 // max(width, 8)
    size = 128 // max(width, 4)
    if rule == VOLTA and may_pair and size < 32 and (_pairs_match(lanes, 1) or _pairs_match(lanes, 2)):
        return 2 * size
    return size


@routine
def bank_passes(machine: Record, lanes: Lanes, is_matrix: bool, asked: np.ndarray) -> tuple[int, int]:
    """(wavefronts, conflicts). Conflicts are the wavefronts beyond one for each group with an active lane."""
    rule, mask, width = machine.shared_rule, lanes.mask, lanes.width
    size = _group_size(rule, lanes, lanes.direction == READ and not is_matrix)
    wavefronts = groups = 0
    while mask:
        group = lane_group(mask, size)
        if rule == CDNA and width == 16 and lanes.direction == READ:
            first = trailing_zeros(mask)
            for phase in _CDNA_READ_PHASES:
                if (phase >> (first & 31)) & 1:
                    group = mask & (phase << (first & 32))
        mask &= ~group
        if rule == TESLA:
            for offset in range(0, width, 4):
                wavefronts += _one_broadcast_steps(lanes, group, offset, machine.shared_banks)
                groups += 1
            continue
        groups += 1
        if rule == FERMI and width >= 16:  # one more than the worse quarter-warp
            quarter = lane_group(group, 8)
            wavefronts += 1 + max(
                _most_in_a_bank(machine, lanes, quarter, asked),
                _most_in_a_bank(machine, lanes, group & ~quarter, asked),
            )
        else:
            wavefronts += _most_in_a_bank(machine, lanes, group, asked)
    return wavefronts, wavefronts - groups
