"""What the code of the recorded kernels says about each instruction, and about each kernel."""

import os
import re
import struct
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tracekit.sources.record import omissions, schedule, scoreboards
from tracekit.sources.record.branches import Conditions
from tracekit.sources.record.cubin import Cubin
from tracekit.sources.record.events import KernelKey, Timeline
from tracekit.sources.record.flow import factor_bits
from tracekit.sources.record.listing import Instruction, parse_listing
from tracekit.sources.record.polling import polling_reads
from tracekit.sources.sass.hints import cache_hint, l2_prefetch
from tracekit.support.errors import TracekitError
from tracekit.trace import schema as s
from tracekit.trace.tables import SourceLine

Disassembler = Callable[[Path, Iterable[int]], str]  # the listing of a cubin's functions, given by symbol

_INSTRUCTION_BYTES = 16
_CALLEE_SHIFT = 24  # the pc of a separately compiled function has its symbol's number above the offset
_RECORDED = re.compile(
    r"(LD|ST)(G|S|L|SM|GSTS)?\b|ATOM|REDG?\b|UBLK|UTMA(LDG|STG|REDG|PF)\b|[A-Z]GMMA|SYNCS\.ARRIVE|UCGABAR|BAR\b|EXIT"
)
_SOMETIMES_RECORDED = ("SYNCS", "CCTL", "STAS", "REDAS")
_UNSIZED_PRODUCT = re.compile(r"UTC\w*MMA")
_NARROWED = re.compile(r"LDSM|STSM|UBLK|EXIT")  # their records lack some of the active lanes
# The sanitizer reports these as the loads that stand in for them.
_TRUE_OPS = {
    "UTMASTG": s.TENSOR_STORE,
    "UTMAREDG": s.TENSOR_REDUCE,
    "UTMAPF": s.TENSOR_PREFETCH,
    "UBLKPF": s.BULK_PREFETCH,
}
_NUMBERS = [
    ("pc", "i8"),
    ("cache", "i4"),
    ("l2_prefetch", "i4"),
    ("source", "i4"),
    ("controls", "i4"),  # see schedule.py
    ("op", "i1"),  # NULL if its records tell
    ("result", "i1"),  # its scoreboard
]
_FLAGS = [
    "only_arrives",  # a barrier that does not wait
    "may_spill",  # it is a spill, unless the sanitizer reports it
    "polls",
    "is_listed",  # it was disassembled
    "is_certain",  # a warp that passes it leaves a record
    "shows_lanes",  # the mask of that record has all active lanes
    "counts_products",  # its function's opcodes give the size of all its tensor-core work
    "was_reported",  # these two are set as the records go by
    "has_rows",
]
# One entry for each instruction. `waits` has a bit for each scoreboard.
SITE = np.dtype([*_NUMBERS, ("waits", "i1"), *((name, "?") for name in _FLAGS)], align=True)
_UNKNOWN_SITE = np.array([(s.NULL,) * len(_NUMBERS) + (0,) * (1 + len(_FLAGS))], SITE)


class Function(NamedTuple):
    first_site: int
    instructions: list[Instruction]


class Variant(NamedTuple):
    """A kernel, and the branches in it that a launch's parameters decide."""

    first_site: int
    branches: tuple[tuple[int, bool], ...]  # the position of each, and whether it is taken


@dataclass
class KernelCode:
    registers: int | None = None
    static_shared_bytes: int | None = None
    tensor_bits: int | None = None
    parameters: range = range(0)  # their offsets in the constant bank
    missing: set[omissions.Omission] = field(default_factory=set)
    spans: list[tuple[int, int, int]] = field(default_factory=list)  # address, bytes, first site; its own code first


class Code:
    def __init__(self, folder: Path, timeline: Timeline, disassemble: Disassembler) -> None:
        self.kernels = {key: KernelCode() for key in timeline.kernels}
        self._addresses, self._sources = timeline.addresses, timeline.tables.sources
        self._places: dict[tuple[str, int], int] = {}
        self._timeline, self._functions = timeline, [Function(0, [])]
        self._parts = [_UNKNOWN_SITE]  # site 0 stands for an unknown instruction
        self._site_count = 1
        modules: dict[Path, list[KernelKey]] = defaultdict(list)
        for key in self.kernels:
            modules[folder / f"{key[0]}.{key[1]}.cubin"].append(key)

        def load(path: Path) -> tuple[Cubin | None, dict[str, list[Instruction]]]:
            try:
                cubin = Cubin(path.read_bytes())
            except (OSError, ValueError, LookupError, struct.error):
                return None, {}
            names = {name for key in modules[path] for name in (key[2], *self._addresses(key))} & set(cubin.functions)
            try:
                return cubin, parse_listing(disassemble(path, sorted(cubin.functions[name].symbol for name in names)))
            except TracekitError as error:
                timeline.faults[str(error)] = None
                return cubin, {}

        paths, workers = list(modules), min(os.cpu_count() or 1, 8)
        with ThreadPoolExecutor(workers) as pool:
            for start in range(0, len(paths), 2 * workers):  # a few at a time, as listings are large
                group = paths[start : start + 2 * workers]
                for path, (cubin, listing) in zip(group, pool.map(load, group), strict=True):
                    self._add_module(modules[path], cubin, listing)
        self.sites = np.concatenate(self._parts, dtype=SITE)
        self._own = np.array([(*code.spans, (0, 0, 0))[0] for code in self.kernels.values()], np.int64).reshape(-1, 3).T
        self._codes = list(self.kernels.values())

    def find_sites(self, kernel: np.ndarray, pc: np.ndarray) -> np.ndarray:
        """The site of each pc, given its kernel's position in `kernels`; NULL if it is not in that kernel's code."""
        offset = pc - self._own[0][kernel]
        sites = self._own[2][kernel] + offset // _INSTRUCTION_BYTES
        outside = np.flatnonzero((offset < 0) | (offset >= self._own[1][kernel]))
        for position in np.unique(kernel[outside]).tolist():
            rows = outside[kernel[outside] == position]
            if not (spans := self._codes[position].spans):
                sites[rows] = 0
                continue
            address, size, first = np.array(sorted(spans)).T
            span = np.searchsorted(address, pc[rows], "right") - 1
            offset = pc[rows] - address[span]
            sites[rows] = np.where(
                (span >= 0) & (offset < size[span]), first[span] + offset // _INSTRUCTION_BYTES, s.NULL
            )
        return sites

    def function_of(self, site: int) -> Function | None:
        """None if the site was not disassembled."""
        function = self._functions[bisect_right(self._functions, site, key=lambda each: each.first_site) - 1]
        return function if site - function.first_site < len(function.instructions) else None

    def variants(self) -> Iterator[Variant]:
        """One for each launch."""
        conditions: dict[int, Conditions] = {}
        for key, text in zip(self._timeline.kernels, self._timeline.parameters, strict=True):
            code, parameters = self.kernels[key], bytes.fromhex(text)
            function = self.function_of(code.spans[0][2]) if code.spans else None
            if function is None or not 0 < len(code.parameters) <= len(parameters):
                yield Variant(s.NULL, ())
                continue
            if (first := function.first_site) not in conditions:
                conditions[first] = Conditions(function.instructions, code.parameters)
            yield Variant(first, conditions[first].decide(parameters))

    def opcodes(self, key: KernelKey) -> dict[int, str]:
        """By pc, for those of a kernel's sites that have rows."""
        found = {}
        for _, _, first in self.kernels[key].spans:
            if function := self.function_of(first):
                for position in np.flatnonzero(self.sites["has_rows"][first:][: len(function.instructions)]).tolist():
                    found[int(self.sites["pc"][first + position])] = function.instructions[position].opcode
        return found

    def _add_module(self, keys: list[KernelKey], cubin: Cubin | None, listing: dict[str, list[Instruction]]) -> None:
        first_sites: dict[str, int] = {}
        abilities = self._timeline.abilities(keys[0])
        found = {name: omissions.omissions_in_code(instructions, abilities) for name, instructions in listing.items()}
        for key in keys:
            code, kernel, addresses = self.kernels[key], key[2], self._addresses(key)
            if kernel not in listing or kernel not in addresses:
                code.missing.add(omissions.NO_LISTING)
            if cubin is None or kernel not in cubin.functions:
                continue
            code.registers, code.static_shared_bytes = cubin.registers.get(kernel), cubin.static_shared_bytes(kernel)
            code.tensor_bits = max(map(factor_bits, listing.get(kernel, ())), default=0) or None
            code.parameters = cubin.parameters(kernel)
            reachable = cubin.reachable(kernel)
            code.missing |= omissions.omissions_in_calls(reachable - {kernel})
            for name in addresses if kernel in addresses else ():
                symbol, size = cubin.functions[name]
                if name not in first_sites:
                    first_pc = 0 if name == kernel else symbol << _CALLEE_SHIFT
                    first_sites[name] = self._add_sites(first_pc, cubin, name, listing.get(name, []))
                code.spans.append((addresses[name], size, first_sites[name]))
                if name in reachable:
                    code.missing |= found.get(name, set())

    def _add_sites(self, first_pc: int, cubin: Cubin, name: str, instructions: list[Instruction]) -> int:
        """Returns the first one's number."""
        size, upper_halves = cubin.functions[name].size, cubin.upper_halves(name)
        sites = _UNKNOWN_SITE.repeat(-(-size // _INSTRUCTION_BYTES))
        sites["pc"] = first_pc + np.arange(0, size, _INSTRUCTION_BYTES)
        instructions = instructions[: min(len(sites), len(upper_halves))]
        listed, upper_halves = sites[: len(instructions)], upper_halves[: len(instructions)]
        listed["is_listed"], listed["result"] = True, scoreboards.result_boards(upper_halves)
        listed["controls"] = schedule.controls(upper_halves)
        listed["waits"] = scoreboards.waited_boards(instructions, upper_halves)
        listed["counts_products"] = not any(_UNSIZED_PRODUCT.match(item.opcode) for item in instructions)
        polling, may_have_spills = polling_reads(instructions), cubin.spills(name) is not False
        for position, item in enumerate(instructions):
            if _RECORDED.match(item.opcode) or item.opcode.startswith(_SOMETIMES_RECORDED):
                self._describe(site := listed[position], item, may_have_spills)
                site["polls"] = item.offset in polling
        self._parts.append(sites)
        self._functions.append(Function(self._site_count, instructions))
        self._site_count += len(sites)
        return self._functions[-1].first_site

    def _describe(self, site: np.void, item: Instruction, may_have_spills: bool) -> None:
        opcode = item.opcode
        site["cache"], site["l2_prefetch"] = cache_hint(opcode), l2_prefetch(opcode)
        site["source"] = self._source(item.place) if item.place else s.NULL
        site["op"], site["only_arrives"] = _TRUE_OPS.get(opcode.partition(".")[0], s.NULL), opcode.startswith("BAR.ARV")
        on_stack = opcode.startswith(("LDL", "STL")) and re.search(r"\[R1\b", item.operands) is not None
        site["may_spill"] = may_spill = on_stack and may_have_spills
        may_be_silent = item.guard or may_spill or "gdesc[URZ]" in item.operands
        site["is_certain"] = bool(_RECORDED.match(opcode)) and not may_be_silent
        site["shows_lanes"] = not (item.guard or _NARROWED.match(opcode))

    def _source(self, place: tuple[str, int]) -> int:
        if place not in self._places:
            self._places[place] = len(self._sources)
            self._sources.append(SourceLine(*place))
        return self._places[place]
