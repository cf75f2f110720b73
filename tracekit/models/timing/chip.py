"""One round's requests in the queues of the chip: the crossbar, L2, DRAM and the host link.

A unit works through the rounds' requests in order, at its sustained rate. It cannot begin a round before the first of
that round's requests is made.
"""

from typing import NamedTuple

import numpy as np

from tracekit.models.machine import Record
from tracekit.models.timing.prices import Prices
from tracekit.support.jit import inlined, unsigned

CHIP_UNITS = ("crossbar", "l2", "hot_line", "fabric", "atomics", "dram", "host_link")
CROSSBAR, L2, HOT_LINE, FABRIC, ATOMICS, DRAM, HOST_LINK = range(len(CHIP_UNITS))
_MOST_LINES = 32  # beyond these, waiting for the slowest is a matter of rates
_LOGS = np.log(np.arange(_MOST_LINES + 1).clip(1))
_TAIL = -np.log((np.arange(256) + 0.5) / 256) - 1  # exponential, less its mean


class Sent(NamedTuple):
    """By all SMs in a round."""

    requests: int
    reads: int
    packets: int
    jumps: int  # requests far from the one before
    hottest_atomics: int  # sectors, at one slice


class Service(NamedTuple):
    first: int  # when the slowest unit begins the round
    last: int  # and when the slowest ends it
    far: float  # the shares of reads that go at least so far
    dram: float
    host: float
    dram_latency: int


@inlined
def set_demands(prices: Prices, sent: Sent, sums: Record, demands: np.ndarray) -> None:
    """For how long the round keeps each unit busy."""
    demands[CROSSBAR] = sent.packets * prices.packet
    demands[L2] = (sums.reads + sums.writes + sums.atomics) * prices.l2_sector
    demands[HOT_LINE] = sums.hottest * prices.line_sector
    demands[FABRIC] = sums.fabric * prices.fabric_sector
    demands[ATOMICS] = sent.hottest_atomics * prices.atomic_sector
    demands[DRAM] = (sums.read_bursts + sums.write_bursts) * prices.dram_sector
    demands[DRAM] += min(sums.read_bursts, sums.write_bursts) * prices.dram_turn
    demands[DRAM] = max(demands[DRAM], sums.accesses * sent.jumps // max(sent.requests, 1) * prices.dram_jump)
    demands[HOST_LINK] = max(sums.host_reads, sums.host_writes) * prices.host_sector


@inlined
def serve_round(
    prices: Prices, free: np.ndarray, demands: np.ndarray, earliest: int, reads: int, sums: Record
) -> Service:
    """`free` has the time at which each unit will have done all that it has been given.

    DRAM's channels have queues of their own, which grow long as a round comes to keep all of them busy.
    """
    first = last = earliest
    for unit in range(len(free)):
        if demands[unit]:
            start = max(free[unit], earliest)
            free[unit] = start + demands[unit]
            first, last = max(first, start), max(last, free[unit])
    load, each = min(demands[DRAM] / max(prices.dram, 1), 1.0), 1 / max(reads, 1)
    far, dram = (sums.far + sums.from_dram + sums.from_host) * each, (sums.from_dram + sums.from_host) * each
    return Service(first, last, far, dram, sums.from_host * each, prices.dram + int(prices.dram_busy * load**3))


@inlined
def read_latency(prices: Prices, service: Service, reads: int, luck: int) -> int:
    """Of the slowest of a turn's reads, if each goes as far as the round's do on average.

    Refreshes and busy banks give DRAM's latency a long tail, so the slowest of n lines takes longer as log n does.
    """
    lines = min(reads, _MOST_LINES)
    dram = service.dram_latency + prices.dram_spread * (_LOGS[unsigned(lines)] + _TAIL[unsigned(luck)])
    latency = prices.l2 + (prices.far - prices.l2) * min(lines * service.far, 1.0)
    latency += (dram - prices.far) * min(lines * service.dram, 1.0)
    return max(int(latency + (prices.host - dram) * min(lines * service.host, 1.0)), 0)
