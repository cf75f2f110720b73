"""What the GPC stage leaves for the chip and the clock."""

from itertools import accumulate
from typing import NamedTuple

import numpy as np

from tracekit.engine.ledger import KEYS, RECENT
from tracekit.models.caches.requests import SIGNATURE
from tracekit.models.counters import GPC_COUNTERS
from tracekit.models.machine import integers
from tracekit.models.scheduling.rounds import VISIT_FIELDS
from tracekit.models.sm.hardware import OUTBOX_FIELDS
from tracekit.models.timing.records import ARRIVAL, GPC_ROUND, OPENING, TURN
from tracekit.models.translation.mmu import EVENT
from tracekit.support.allocate import grown, scratch

# What a GPC has run out of, if it stopped before the epoch's end.
NOTHING, REQUESTS, EVENTS, ACCOUNTS, TURNS, OPENINGS, ARRIVALS = range(7)
_ARRAYS_FOR = {
    NOTHING: (),
    REQUESTS: ("accesses", "words", "senders", "targets", "signatures"),
    EVENTS: ("events",),
    ACCOUNTS: ("keys", "counts"),
    TURNS: ("turns",),
    OPENINGS: ("openings",),
    ARRIVALS: ("arrivals",),
}
_FIELDS = (
    *OUTBOX_FIELDS,
    *VISIT_FIELDS,
    "accounts",
    "account",  # of the instruction before, in this block's visit; -1 at its start
    "visited",  # requests of the visits that are over
    *("turn_count", "timed", "openings", "arrivals", "jumps"),
    "lacks",
)
# Padded to whole cache lines of the host, which threads then do not share.
PROGRESS = integers(*_FIELDS, *(f"padding_{n}" for n in range(-len(_FIELDS) % 8)))


class Outputs(NamedTuple):
    """Each array has the GPC as its first axis."""

    accesses: np.ndarray  # these five are of the requests for L2
    words: np.ndarray
    senders: np.ndarray
    targets: np.ndarray
    signatures: np.ndarray  # empty without a policy
    rounds: np.ndarray  # [1 + round in the epoch]; the first is all 0
    turns: np.ndarray
    openings: np.ndarray
    arrivals: np.ndarray
    events: np.ndarray
    keys: np.ndarray  # these three are a ledger
    counts: np.ndarray
    recent: np.ndarray
    progress: np.ndarray

    def first_accounts(self) -> np.ndarray:
        """Where each GPC's accounts begin, if all are put in one list; then where they end."""
        return np.array([0, *accumulate(self.progress["accounts"].tolist())])

    def joined(self, of_accounts: np.ndarray) -> np.ndarray:
        """`keys` or `counts` as such a list."""
        used = self.progress["accounts"].tolist()
        parts = (own[:count].tobytes() for own, count in zip(of_accounts, used, strict=True))
        joined = bytearray().join(parts)  # unlike numpy's ways, this keeps the GIL
        return np.frombuffer(joined, np.int64).reshape(-1, of_accounts.shape[2])

    def with_room(self) -> "Outputs":
        """With more of what any GPC has run out of."""
        names = {name for lack in self.progress["lacks"].tolist() for name in _ARRAYS_FOR[lack]}
        return self._replace(**{name: grown(getattr(self, name), axis=1) for name in names})


def new_outputs(gpcs: int, rounds: int, requests: int, is_signed: bool) -> Outputs:
    outputs = Outputs(
        accesses=scratch((gpcs, requests), dense=True),
        words=scratch((gpcs, requests), dense=True),
        senders=scratch((gpcs, requests), dense=True),
        targets=scratch((gpcs, requests), np.int32, dense=True),
        signatures=scratch((gpcs, requests * is_signed), SIGNATURE, dense=True),
        rounds=scratch((gpcs, 1 + rounds), GPC_ROUND),
        turns=scratch((gpcs, requests // 4), TURN),
        openings=scratch((gpcs, requests // 8), OPENING),
        arrivals=scratch((gpcs, requests // 8), ARRIVAL),
        events=scratch((gpcs, requests // 8), EVENT),
        keys=scratch((gpcs, 64, KEYS)),
        counts=scratch((gpcs, 64, len(GPC_COUNTERS))),
        recent=np.zeros((gpcs, RECENT), np.int32),
        progress=np.zeros(gpcs, PROGRESS),
    )
    outputs.rounds[:, 0] = 0
    return outputs
