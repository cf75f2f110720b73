"""The h200 preset's L2 against timed loads after a stream."""

from pathlib import Path

import polars as pl
import pytest

import tracekit

PROBE = pl.read_csv(Path(__file__).parents[2] / "traces/silicon/probes/l2_survival_h200.csv")
LINES_A_MIB = 8192


def kept_mib(case):
    """Of the stream, by a timed sample of the lines that are at home in the timing SM's partition."""
    return PROBE.filter(case=case).select((pl.col("own_kept") / pl.col("own_lines")).sum()).item()


@pytest.mark.parametrize(("more_mib", "hit_rate"), [(-1.5, 0.5), (5, 0)])
def test_one_sm_finds_again_as_much_as_on_the_hardware(more_mib, hit_rate):
    k = tracekit.Kernel(grid=1, block=32)
    data = k.buffer("data", 64 * LINES_A_MIB * 32)
    for _ in k.loop(2):
        for line in k.loop(int((kept_mib("loads near") + more_mib) * LINES_A_MIB)):
            k.load(data[32 * line + k.lane], cache="bypass_l1")
    assert tracekit.analyze(k, "h200").by("kernel")["l2_hit_rate"].item() == pytest.approx(hit_rate, abs=0.02)


def test_the_working_share_is_the_measured_one():
    settings = dict(tracekit.gpus("h200").select("setting", "value").iter_rows())
    assert float(settings["l2.working_percent"]) == pytest.approx(100 * kept_mib("loads both") / 30, abs=0.1)
