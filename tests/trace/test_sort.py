import numpy as np
import pytest

from tracekit.trace.rows import concat_rows, lane_columns, lane_matrix, make_rows, take_rows
from tracekit.trace.transform.sort import sorted_batches


def random_rows(seed, count, blocks):
    random = np.random.default_rng(seed)
    addresses = random.integers(0, 1 << 30, (count, 4))
    addresses[::2] = np.arange(4) * 8
    return make_rows(
        count,
        launch=random.integers(0, 3, count),
        block=random.choice(blocks, count),
        warp=random.integers(0, 4, count),
        pc=np.arange(count),
        mask=15,
        **lane_columns(addresses, np.full(count, 15)),
    )


@pytest.mark.parametrize("blocks", [[0], range(500), [0, 7, 1 << 62]], ids=["few", "many", "far apart"])
@pytest.mark.parametrize("run_bytes", [1 << 30, 60_000, 1000], ids=["in memory", "one merge", "two merges"])
def test_equals_a_stable_sort_in_memory(blocks, run_bytes):
    rows = random_rows(run_bytes, 1500, blocks)
    batches = (take_rows(rows, slice(start, start + 7)) for start in range(0, 1500, 7))
    found = concat_rows(list(sorted_batches(batches, run_bytes=run_bytes)))
    order = sorted(range(1500), key=lambda row: (rows.launch[row], rows.block[row], rows.warp[row]))
    assert found.pc.tolist() == order
    assert np.array_equal(lane_matrix(found, 4), lane_matrix(rows, 4)[order])


@pytest.mark.parametrize("run_bytes", [1 << 30, 60_000, 1000], ids=["in memory", "one merge", "two merges"])
@pytest.mark.parametrize("first_block", [0, (1 << 16) - 2, (1 << 40) - 2])
def test_columns_that_seldom_change_keep_their_values(first_block, run_bytes):
    row = np.arange(1500)
    seldom = {"sm": row // 7, "width": row // 400, "awaits": row == 703, "cycles": row == 1499, "lanes": row == 0}
    rows = make_rows(1500, block=first_block + row % 5, pc=row, address=1 << 50, **seldom)
    batches = [take_rows(rows, slice(start, start + 7)) for start in range(0, 1500, 7)]
    found = list(sorted_batches(batches, run_bytes=run_bytes))
    assert all(column.flags.c_contiguous and column.flags.writeable for batch in found for column in batch)
    expected = take_rows(rows, np.argsort(row % 5, kind="stable"))
    assert [column.tolist() for column in concat_rows(found)] == [column.tolist() for column in expected]


def test_no_rows_give_no_batches():
    assert list(sorted_batches([make_rows(0)])) == []
