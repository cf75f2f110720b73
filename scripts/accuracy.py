"""Print the model's errors against hardware counters, and draw one against the other.

python scripts/accuracy.py [--set KEY=VALUE]... [--all] [--ablate] [--plot docs/accuracy.png]
python scripts/accuracy.py --folder RECORDINGS [--counters FOLDER] [--gpu NAME]
"""

import argparse
import csv
import json
import tempfile
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from string import digits

import polars as pl
from validation import tables
from validation.measures import EXACT, RECORDED, Launch, mean_errors

import tracekit
from tracekit.support.names import fitted_name

CORPUS = Path(__file__).parents[1] / "traces/silicon"
# Two ways to do one job.
RIVALS = [
    ("transpose_naive", "transpose_tiled"),
    ("transpose_tiled", "transpose_padded"),
    ("matmul_naive", "matmul_tiled"),
    ("histogram_global", "histogram_shared"),
]
WITHOUT = {
    "read merging": {"l2.merged_reads": 1},
    "drift between blocks": {"l2.merge_drift_percent": 0},
    "store merging": {"l1.merged_stores": 0},
    "L2 partitions": {"l2.partitions": 1},
    "64 B fills": {"l2.fetch": 32},
    "reads for partial writes": {"l2.partial_write_reads": False},
    "limits on dirty lines": {"l2.dirty_percent": 100, "l2.partial_percent": 100},
    "L1's data pool": {"l1.tags": 0, "l1.reserved": 0, "l1.ways": 16, "l1.set_hash": "xor"},
    "carve-out headroom": {"shared.headroom_limit": 0},
    "stray SMs": {"schedule.stray_sms": 0},
    "shuffled order": {"schedule.shuffle": False},
}


def as_launch(name: str, rows: pl.DataFrame) -> Launch:
    """From one launch's rows of `tracekit.compare`."""
    model, hardware = (dict(rows.select("metric", side).drop_nulls().rows()) for side in ("model", "hardware"))
    return Launch(name, model, hardware)


@cache
def counters() -> dict[str, dict[str, float]]:
    with (CORPUS / "h100.csv").open(newline="") as file:
        return {row.pop("case"): {k: float(v) for k, v in row.items() if v} for row in csv.DictReader(file)}


def run_case(case: str, settings: Mapping[str, object], scratch: Path) -> Launch:
    """A trace is converted once, however often it runs."""
    if not (trace := scratch / f"{case}.parquet").exists():
        tracekit.convert(CORPUS / "kernels" / f"{case}.traceg.xz", trace)
    return as_launch(case, tracekit.compare(trace, pl.DataFrame([counters()[case]]), "h100", settings))


def run_recording(trace: Path, folder: Path, gpu: str | None, settings: Mapping[str, object]) -> list[Launch]:
    """Each launch of NAME.parquet, against the median of the folder's NAME.csv, NAME1.csv, NAME2.csv and so on."""
    if not (profiles := [path for path in folder.glob("*.csv") if trace.stem in (path.stem, path.stem.rstrip(digits))]):
        raise SystemExit(f"{trace}: {folder} has no {trace.stem}.csv")
    result = tracekit.analyze(trace, gpu, {"schedule.cold_caches": True, **settings})
    runs = pl.concat(tracekit.compare(result, profile) for profile in sorted(profiles))
    table = runs.group_by("kernel", "name", "metric", maintain_order=True).agg(pl.median("model", "hardware"))
    launches = [
        as_launch(f"{trace.stem} {kernel} {fitted_name(str(name), 44)}", rows)
        for (kernel, name), rows in table.group_by("kernel", "name", maintain_order=True)
    ]
    if len(launches) != len(result.by("kernel")):
        raise SystemExit(f"{trace}: only {len(launches)} of its {len(result.by('kernel'))} launches have counters")
    return launches


def pattern_is_exact(model: Mapping[str, int], hardware: Mapping[str, int]) -> bool:
    """Hardware now and then sends an atomic's sector twice."""
    return all(0 <= count - model[column] <= (column == "global_atomic_sectors") for column, count in hardware.items())


def patterns_are_exact(settings: Mapping[str, object]) -> list[bool]:
    """Each single instruction is a launch of a lane table, with memory of its own."""
    patterns, lanes = [json.loads(line) for line in (CORPUS / "patterns.jsonl").read_text().splitlines()], []
    for number, pattern in enumerate(patterns):
        base = number + 1 << 30 if pattern["space"] in ("global", "texture") else 0
        shared = {"kernel": number, "warp": 0, "instruction": 0} | {k: pattern[k] for k in ("space", "op", "width")}
        for lane, at in enumerate(pattern["lanes"]):
            if isinstance(at, list):
                texel = {"x": at[0], "y": at[1], "texture_width": 1024, "texture_height": 1024}
                lanes.append(shared | {"lane": lane, "address": base} | texel)
            elif at is not None:
                lanes.append(shared | {"lane": lane, "address": base + at})
    rows = tracekit.analyze(pl.DataFrame(lanes, infer_schema_length=None), "h100", settings).by("kernel").to_dicts()
    return [pattern_is_exact(row, pattern["expect"]) for row, pattern in zip(rows, patterns, strict=True)]


def report_folder(arguments: argparse.Namespace, settings: Mapping[str, object]) -> list[Launch]:
    if not (traces := sorted(arguments.folder.glob("*.parquet"))):
        raise SystemExit(f"{arguments.folder}: no recordings (*.parquet) are in it")
    profiles = arguments.counters or arguments.folder
    steps = {trace.stem: run_recording(trace, profiles, arguments.gpu, settings) for trace in traces}
    launches = [launch for step in steps.values() for launch in step]
    tables.print_disagreements(launches, RECORDED)
    tables.print_steps(steps, RECORDED)
    tables.print_errors(launches, arguments.count)
    return launches


def report_corpus(arguments: argparse.Namespace, settings: Mapping[str, object], scratch: Path) -> list[Launch]:
    patterns = patterns_are_exact(settings)
    print(f"Counts agree in {sum(patterns)} of {len(patterns)} single instructions.")
    cases = {case: run_case(case, settings, scratch) for case in counters()}
    launches = list(cases.values())
    tables.print_disagreements(launches, EXACT)
    tables.print_errors(launches, arguments.count)
    tables.print_speed_ups((cases[old], cases[new]) for old, new in RIVALS)
    if arguments.ablate:
        rows = (
            (mechanism, mean_errors(run_case(case, {**settings, **off}, scratch) for case in cases))
            for mechanism, off in WITHOUT.items()
        )
        tables.print_measures("Without", rows, ".2f")
    return launches


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="change a setting")
    add("--all", dest="count", action="store_const", const=None, default=8, help="list every launch, not the worst 8")
    add("--ablate", action="store_true", help="also run the corpus without each mechanism")
    add("--plot", metavar="FILE", help="draw model against hardware (needs matplotlib)")
    add("--folder", type=Path, help="use its recordings, NAME.parquet, in place of the corpus")
    add("--counters", type=Path, metavar="FOLDER", help="where their NAME.csv are, if not beside them")
    add("--gpu", help="the GPU that they come from, if they do not say")
    arguments = parser.parse_args()
    if arguments.ablate if arguments.folder else arguments.counters or arguments.gpu:
        parser.error("--counters and --gpu need --folder, and --ablate is only for the corpus")
    settings: dict[str, object] = dict(pair.partition("=")[::2] for pair in arguments.set)
    if arguments.folder:
        launches = report_folder(arguments, settings)
    else:
        with tempfile.TemporaryDirectory() as scratch:
            launches = report_corpus(arguments, settings, Path(scratch))
    if arguments.plot:
        tables.draw(launches, arguments.plot)


if __name__ == "__main__":
    try:
        main()
    except tracekit.TracekitError as error:
        raise SystemExit(str(error)) from None
