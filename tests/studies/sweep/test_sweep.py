import multiprocessing
import os
import signal
import subprocess
import sys
from concurrent.futures import BrokenExecutor, Future, ThreadPoolExecutor

import polars as pl
import psutil
import pytest
from command_line import BASE, ENVIRONMENT, run, start, wait_until, write_launches

import tracekit
from tracekit import TracekitError, TracekitWarning
from tracekit.studies.sweep.processes import LocalProcesses, WorkerDied

FETCHES = {"l2.fetch": [32, 64, "128B"]}
SEEDS = "schedule.seed=" + ",".join(map(str, range(24)))


class Inline:
    """An executor that counts its points, and can lose the first few."""

    def __init__(self, losses=0, error=None):
        self.calls, self.losses, self.error = 0, losses, error

    def submit(self, function, *arguments):
        self.calls += 1
        future = Future()
        if self.calls <= self.losses:
            future.set_exception(self.error)
        else:
            future.set_result(function(*arguments))
        return future


@pytest.fixture
def trace(tmp_path):
    return write_launches(tmp_path / "trace.parquet", ["first", "second"], block=(1024, 1, 1))


def test_the_table_is_every_point_in_order_and_equals_analyze(trace, tmp_path):
    other = write_launches(tmp_path / "other.parquet", ["third"])
    with ThreadPoolExecutor(2) as threads:
        table = tracekit.sweep(
            [trace, other], gpus=["h100", "v100"], vary=FETCHES, settings={"l1.size": 0}, executor=threads
        )
    assert table.columns[:7] == ["point", "source", "gpu", "l2.fetch", "error", "kernel", "name"]
    assert table["point"].unique(maintain_order=True).to_list() == list(range(12))
    for (source, gpu, fetch), rows in table.group_by("source", "gpu", "l2.fetch"):
        expected = tracekit.analyze(source, gpu, {"l2.fetch": fetch, "l1.size": 0}).by("kernel")
        assert rows.select(expected.columns).equals(expected)
        assert set(rows["dram_read_sectors"]) == {fetch}  # 32 loads, each of which fetches fetch / 32 sectors


def test_a_failed_point_is_a_row_with_its_error(trace, tmp_path):
    with pytest.warns(TracekitWarning, match="3 of 4 points failed"):
        table = tracekit.sweep([trace, tmp_path / "absent"], gpus=["g80", "h100"], executor=Inline())
    assert table["global_load_sectors"].to_list() == [None, 32, 32, None, None]
    assert "limit of 512" in table["error"][0] and table["error"][1] is None and "absent" in table["error"][4]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"vary": {"l2.sise": [1]}}, "Did you mean 'l2.size'"),
        ({"vary": {"l2.size": ["1MiB", "big"]}}, "cannot be 'big'"),
        ({"vary": {"l2.size": []}}, "at least one value"),
        ({"vary": {key: range(1, 200) for key in ("l1.ways", "l2.ways", "sm.count")}}, "the limit is"),
        ({"gpus": "h10"}, "Did you mean 'h100'"),
        ({"by": "wrap"}, "Did you mean 'warp'"),
        ({"workers": 0}, "workers must be"),
    ],
)
def test_a_mistake_is_refused_before_any_point_runs(options, message, trace):
    executor = Inline()
    with pytest.raises(TracekitError, match=message):
        tracekit.sweep(trace, executor=executor, **options)
    assert executor.calls == 0


def test_every_kind_of_setting_gets_a_typed_column(trace):
    vary = {
        "l1.size": ["auto", "1KiB"],
        "l2.replacement": "fifo",
        "schedule.cold_caches": ["on"],
        "sm.warp_size": [32],
        "host.gb_per_s": [8],
        "shared.carveouts": ["0;228KiB"],
    }
    table = tracekit.sweep(trace, vary=vary, kernel=1, by="warp", executor=Inline())
    assert table.select(*vary, "warp").rows() == [
        (size, "fifo", True, 32, 8.0, "0, 228KiB", 0) for size in (None, 1024)
    ]


def test_a_data_frame_may_be_swept():
    lanes = pl.DataFrame({"warp": 0, "instruction": 0, "lane": [0], "address": BASE})
    assert tracekit.sweep(lanes, vary=FETCHES, executor=Inline())["dram_read_sectors"].to_list() == [1, 2, 4]


@pytest.mark.parametrize("as_uri", [False, True])
def test_a_checkpoint_saves_only_points_that_are_still_right(as_uri, trace, tmp_path):
    folder = tmp_path / "points"

    def points_run(vary):
        executor = Inline()
        source, checkpoint = (path.as_uri() if as_uri else path for path in (trace, folder))
        table = tracekit.sweep(source, vary=vary, checkpoint=checkpoint, executor=executor)
        assert table.equals(tracekit.sweep(source, vary=vary, executor=Inline()))
        return executor.calls

    assert [points_run({"l2.fetch": [32]}), points_run(FETCHES), points_run(FETCHES)] == [1, 2, 0]
    next(folder.iterdir()).write_text("damaged")
    assert points_run(FETCHES) == 1
    write_launches(trace, ["changed"])
    assert points_run(FETCHES) == 3


def test_a_point_whose_worker_dies_is_tried_three_times(trace):
    assert tracekit.sweep(trace, executor=Inline(2, WorkerDied("killed")))["error"].to_list() == [None, None]
    with pytest.warns(TracekitWarning, match="its worker died 3 times"):
        assert len(tracekit.sweep(trace, executor=Inline(3, WorkerDied("killed")))) == 1


def test_the_points_of_a_broken_executor_run_locally(trace):
    with pytest.warns(TracekitWarning, match="the executor broke"):
        table = tracekit.sweep(trace, vary=FETCHES, executor=Inline(3, BrokenExecutor()), workers=1)
    assert table["dram_read_sectors"].to_list() == [32, 32, 64, 64, 128, 128]


def test_a_local_worker_that_dies_is_replaced():
    with LocalProcesses(1) as processes:
        first = processes.submit(os.getpid).result()
        with pytest.raises(WorkerDied, match="SIGKILL"):
            processes.submit(os.kill, first, signal.SIGKILL).result()
        second = processes.submit(os.getpid).result()
    assert second not in (first, os.getpid()) and not psutil.pid_exists(second)


KILLED_BETWEEN_WRITES = """
import os, signal
from multiprocessing.connection import Connection
from tracekit.studies.sweep.processes import LocalProcesses

def long_answer():
    def send_and_die(self, data):
        os.write(self.fileno(), data[:4096])  # what a pipe is sure to take in one piece
        os.kill(os.getpid(), signal.SIGKILL)

    Connection._send = send_and_die
    return bytes(100_000)

with LocalProcesses(1) as processes:
    print(len(processes.submit(long_answer).result()))
"""


def test_a_worker_killed_as_it_answers_does_not_hang_the_sweep():
    assert (
        subprocess.check_output([sys.executable, "-c", KILLED_BETWEEN_WRITES], env=ENVIRONMENT, timeout=60)
        == b"100000\n"
    )


def test_a_script_needs_no_main_guard(trace, tmp_path):
    (script := tmp_path / "script.py").write_text(f"import tracekit\nprint(len(tracekit.sweep({str(trace)!r})))\n")
    assert subprocess.check_output([sys.executable, script], env=ENVIRONMENT) == b"2\n"


def test_a_process_that_may_have_no_children_can_sweep(trace, monkeypatch):
    monkeypatch.setattr(multiprocessing.current_process(), "daemon", True)
    assert tracekit.sweep(trace)["error"].to_list() == [None, None]


def test_the_command_shows_a_row_for_each_point_and_names_the_failures(capsys, trace):
    status, out, err = run(capsys, "sweep", trace, "--gpu", "g80,h100", "--vary", "l2.size=25MiB,50MiB", "--workers", 1)
    assert status == 0 and "2 of 4 points failed" in err
    assert [line.split()[1] for line in out.splitlines() if line.startswith("h100")] == ["25MiB", "50MiB"]
    assert out.count(" 2.0 KiB  4.0 KiB ") == 2 and " time " in out  # read from L2, and from DRAM
    assert out.count("Failed: ") == 2 and max(map(len, out.splitlines())) <= 100


def test_a_killed_worker_and_a_killed_sweep_lose_nothing(tmp_path):
    tracekit.generate("strided", trace := tmp_path / "trace.parquet", blocks=256, block_size=256, loads=16)
    output, folder = tmp_path / "out.parquet", tmp_path / "out.parquet.points"
    arguments = ("sweep", trace, "--vary", SEEDS, "--workers", 2, "-o", output)

    def finished():
        return {path: path.stat().st_mtime_ns for path in folder.glob("point-*")}

    def workers_of(sweep):
        return [child for child in psutil.Process(sweep.pid).children() if "tracker" not in " ".join(child.cmdline())]

    first = start(*arguments, env=ENVIRONMENT | {"TMPDIR": str(tmp_path)})
    wait_until(finished)
    workers = workers_of(first)
    first.kill()
    first.communicate(timeout=60)  # the workers hold its standard error open for as long as they live
    kept = finished()
    assert len(workers) == 2 and len(kept) < 24 and not output.exists()

    second = start(*arguments)
    now = wait_until(lambda: len(now := finished()) > len(kept) and now)
    workers_of(second)[0].kill()
    assert "Resuming" in second.communicate(timeout=300)[1] and second.returncode == 0
    assert kept.items() <= now.items() and not folder.exists()
    table = pl.read_parquet(output)
    assert table["schedule.seed"].to_list() == list(range(24))
    assert table["global_load_requests"].to_list() == [256 * 8 * 16] * 24
