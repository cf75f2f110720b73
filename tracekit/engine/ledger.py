"""Counts, kept only as finely as the table that was asked for needs.

A ledger has a row, an *account*, for each key. One key may have several accounts, which are summed later; a small
table of recent keys keeps that rare.
"""

from typing import NamedTuple

import numpy as np

from tracekit.support.hashes import MIXER
from tracekit.support.jit import inlined, low_product, shift_right, signed, unsigned

# The levels, named for what the keys FIRST and SECOND hold. Only the last is for the taps, and has the SM too.
BY_LAUNCH, BY_BLOCK, BY_WARP, BY_PC, BY_BUFFER, BY_PC_AND_BUFFER, BY_PC_AND_PATH = range(7)
BY_ANY_PC = BY_PC, BY_PC_AND_BUFFER, BY_PC_AND_PATH
KEYS = 4
LAUNCH, FIRST, SECOND, SM = range(KEYS)
NO_SM = -1  # before the GPC stage, and at the levels that sum over SMs
_RECENT_BITS = 12
RECENT = 1 << _RECENT_BITS


class Ledger(NamedTuple):
    keys: np.ndarray  # [account, key]
    counts: np.ndarray  # [account, counter]
    recent: np.ndarray  # [hash of a key]: an account. It never needs clearing


class Tally(NamedTuple):
    keys: np.ndarray
    counts: np.ndarray
    names: tuple[str, ...]


class Source(NamedTuple):
    """All that an instruction's key can be made of."""

    launch: int
    block: int
    warp: int
    pc: int
    buffer: int
    path: int
    sm: int


Key = tuple[int, int, int, int]


@inlined
def is_one_key_a_block(level: int) -> bool:
    return level in (BY_LAUNCH, BY_BLOCK)


@inlined
def key_for(level: int, source: Source) -> Key:
    if level == BY_LAUNCH:
        return source.launch, 0, 0, NO_SM
    if level in (BY_BLOCK, BY_WARP):
        return source.launch, source.block, source.warp if level == BY_WARP else 0, source.sm
    if level == BY_BUFFER:
        return source.launch, source.buffer, 0, NO_SM
    if level == BY_PC_AND_PATH:
        return source.launch, source.pc, source.path, source.sm
    return source.launch, source.pc, source.buffer if level == BY_PC_AND_BUFFER else 0, NO_SM


@inlined
def account_for(ledger: Ledger, used: int, key: Key) -> int:
    """An account with this key. If it is `used`, the account is new."""
    (keys, counts, recent), (launch, first, second, sm) = ledger, key
    slot = shift_right(low_product((launch << 44) ^ (sm << 32) ^ (first << 6) ^ second, MIXER), 64 - _RECENT_BITS)
    row = unsigned(recent[slot])
    if row < unsigned(used) and (keys[row, LAUNCH], keys[row, FIRST], keys[row, SECOND], keys[row, SM]) == key:
        return signed(row)
    recent[slot] = used
    keys[used, LAUNCH], keys[used, FIRST], keys[used, SECOND], keys[used, SM] = key
    for column in range(counts.shape[1]):
        counts[used, column] = 0
    return used
