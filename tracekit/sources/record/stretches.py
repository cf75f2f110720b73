"""The stretches of code between one recorded instruction and the next: their length, products, spills and waits."""

import re
from typing import NamedTuple

import numpy as np

from tracekit.sources.record import schedule, scoreboards
from tracekit.sources.record.code import Code, Function, Variant
from tracekit.sources.record.flow import ENTRY, Flow, multiply_adds
from tracekit.sources.record.listing import Instruction
from tracekit.support.jit import inlined
from tracekit.trace import schema as s

# A stretch leads to `site`. `took_turns`: the record before was of other lanes. `older`: another one to that site.
_STRETCH_FIELDS = ("site", "earlier", "took_turns", "variant", "older", "first_step", "end_step")
_STRETCH = np.dtype([(name, "i8") for name in _STRETCH_FIELDS])
# A step is a spill, or the recorded instruction that ends its stretch; with what has run since the step before.
_STEP_FIELDS = ("site", "instructions", "tensor_macs", "cycles", "first_action", "end_action", "op", "width", "address")
_STEP = np.dtype([(name, "i8") for name in _STEP_FIELDS])
_SPILL_BYTES = {"U8": 1, "S8": 1, "U16": 2, "S16": 2, "64": 8, "128": 16}
_NO_SPILL = (s.NULL, 0, 0)
EMPTY = 0  # the stretch before a further row of one instruction


class Stretches(NamedTuple):
    variants: np.ndarray  # for each launch; those whose parameters decide all branches alike share one
    newest: np.ndarray  # for each site
    used: np.ndarray  # one number: the entries of `table`
    table: np.ndarray
    steps: np.ndarray
    actions: np.ndarray  # [action, 2]: see scoreboards.py


@inlined
def find_stretch(known: Stretches, launch: int, earlier: int, site: int, took_turns: bool) -> int:
    """One that is new has no steps until `Surveyor.describe_new` has run."""
    found, variant = known.newest[site], known.variants[launch]
    while found != s.NULL:
        stretch = known.table[found]
        if stretch["earlier"] == earlier and stretch["took_turns"] == took_turns and stretch["variant"] == variant:
            return found
        found = stretch["older"]
    found = known.used[0]
    new = known.table[found]
    new["site"], new["earlier"], new["took_turns"], new["variant"] = site, earlier, took_turns, variant
    new["older"] = known.newest[site]
    known.newest[site], known.used[0] = found, found + 1
    return found


class Surveyor:
    """Use it only after the last record, when it is known which sites have any."""

    def __init__(self, code: Code) -> None:
        self._code = code
        self._flows: dict[int, Flow] = {}
        self._described, self._steps, self._actions = 1, 1, 0
        arrays = np.zeros(1, _STRETCH), np.zeros(1, _STEP), np.zeros((1, 2), np.int64)
        numbers: dict[Variant, int] = {}
        variants = np.array([numbers.setdefault(found, len(numbers)) for found in code.variants()], np.int64)
        self._variants, self._decided = list(numbers), [dict(variant.branches) for variant in numbers]
        self.known = Stretches(variants, np.full(len(code.sites), s.NULL), np.ones(1, np.int64), *arrays)
        self.known.table["end_step"][EMPTY], self.known.steps["op"][0] = 1, s.NULL

    def make_room(self, stretches: int) -> None:
        self.known = self.known._replace(table=_with_room(self.known.table, self._described + stretches))

    def describe_new(self) -> None:
        steps: list[tuple[int, ...]] = []
        actions: list[tuple[int, int]] = []
        for stretch in self.known.table[self._described : self.known.used[0]]:
            stretch["first_step"] = self._steps + len(steps)
            self._add_steps(stretch, steps, actions)
            stretch["end_step"] = self._steps + len(steps)
        self.known = self.known._replace(
            steps=_extended(self.known.steps, self._steps, steps),
            actions=_extended(self.known.actions, self._actions, actions),
        )
        self._described = int(self.known.used[0])
        self._steps, self._actions = self._steps + len(steps), self._actions + len(actions)

    def _add_steps(self, stretch: np.void, steps: list, actions: list) -> None:
        site, earlier, took_turns, variant = stretch.item()[:4]
        function = self._code.function_of(site)
        if function is None:
            steps.append((site, 0, 0, 0, 0, 0, *_NO_SPILL))
            return
        flow, start, end = self._flow(function), earlier - function.first_site, site - function.first_site
        if not 0 <= start < len(function.instructions):  # the warp has begun, or has called this function
            start = ENTRY
        is_own = function.first_site == self._variants[variant].first_site
        decided = self._decided[variant] if is_own else {}
        way = flow.before(end) if took_turns else flow.between(start, end, decided)
        sites = self._code.sites[function.first_site :][way]
        spills = sites["may_spill"] & ~sites["was_reported"]
        items, before = [function.instructions[position] for position in way], way[0] - 1 if took_turns else start
        times = schedule.cycles_along(zip(way, items, sites["controls"].tolist(), strict=True), before)
        passed = zip(way, items, times, sites[["waits", "result"]].tolist(), spills.tolist(), strict=True)
        count, macs, cycles, first_action = 0, 0, 0, self._actions + len(actions)
        for position, item, time, (waits, result), is_spill in passed:
            count, macs, cycles = count + 1, macs + multiply_adds(item), cycles + time
            actions += scoreboards.actions(item, waits, result)
            if is_spill or position == end:
                access = _spill(item) if is_spill else _NO_SPILL
                end_action = self._actions + len(actions)
                steps.append((function.first_site + position, count, macs, cycles, first_action, end_action, *access))
                count, macs, cycles, first_action = 0, 0, 0, end_action

    def _flow(self, function: Function) -> Flow:
        if function.first_site not in self._flows:
            own = self._code.sites[function.first_site :][: len(function.instructions)]
            flow = Flow(function.instructions, own["is_certain"].tolist(), own["was_reported"].tolist())
            self._flows[function.first_site] = flow
        return self._flows[function.first_site]


def _spill(item: Instruction) -> tuple[int, int, int]:
    """A spill's address is its offset in the stack frame. The sanitizer's local addresses lie far above those."""
    name, *modifiers = item.opcode.split(".")
    width = next((_SPILL_BYTES[word] for word in modifiers if word in _SPILL_BYTES), 4)
    offset = re.search(r"\+(0x\w+)\]", item.operands)
    return s.LOAD if name == "LDL" else s.STORE, width, int(offset[1], 16) if offset else 0


def _with_room(array: np.ndarray, size: int) -> np.ndarray:
    if len(array) >= size:
        return array
    larger = np.empty((2 * size, *array.shape[1:]), array.dtype)
    larger[: len(array)] = array
    return larger


def _extended(array: np.ndarray, used: int, items: list) -> np.ndarray:
    if items:
        array = _with_room(array, used + len(items))
        array[used : used + len(items)] = items
    return array
