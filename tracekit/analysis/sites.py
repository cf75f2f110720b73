"""What stands at each pc of each launch: the kind of instruction, and its source line."""

from collections.abc import Collection

import polars as pl

from tracekit.trace.reader import TraceFile
from tracekit.trace.schema import NULL, OPS, SPACES
from tracekit.trace.tables import Tables

_COLUMNS = ("launch", "pc", "op", "space", "source")


def sites(trace: TraceFile, launches: Collection[int]) -> pl.DataFrame:
    """Columns: launch, pc, space, op, file, line, opcode. Where a pc has several kinds, as in an asynchronous copy,
    the first in the format's list stands for it. Rows without a pc are left out."""
    found = [pl.DataFrame(schema=dict.fromkeys(_COLUMNS, pl.Int64))]
    for group in trace.launch_groups(launches):
        rows = trace.read(group, skip=("sm", "instructions", "lanes", "l2_prefetch", "tensor_macs", "awaits", "cycles"))
        found.append(pl.DataFrame({name: getattr(rows, name) for name in _COLUMNS}).unique().cast(pl.Int64))
    table = pl.concat(found).filter(pl.col("pc") != NULL).sort(_COLUMNS).unique(["launch", "pc"], keep="first")
    sources = trace.tables.sources
    table = table.select(
        "launch",
        "pc",
        pl.Series("space", [*SPACES, None]).gather(table["space"]),
        pl.Series("op", OPS).gather(table["op"]),
        pl.Series("file", [*(source.file for source in sources), None], pl.String).gather(table["source"]),
        pl.Series("line", [*(source.line for source in sources), None], pl.Int64).gather(table["source"]),
    )
    return table.join(_opcodes(trace.tables, launches), ["launch", "pc"], "left", maintain_order="left")


def _opcodes(tables: Tables, launches: Collection[int]) -> pl.DataFrame:
    codes = pl.DataFrame(
        [(position, code.pcs, code.opcodes) for position, code in enumerate(tables.codes)],
        {"code": pl.Int64, "pc": pl.List(pl.Int64), "opcode": pl.List(pl.String)},
        orient="row",
    )
    pairs = [(position, tables.launches[position].code) for position in launches]
    uses = pl.DataFrame(pairs, {"launch": pl.Int64, "code": pl.Int64}, orient="row")
    return uses.join(codes.explode("pc", "opcode"), "code").unique(["launch", "pc"]).drop("code")
