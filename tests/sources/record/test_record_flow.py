"""What runs between two records, on code that a reader can follow."""

import struct

import numpy as np
import pytest

from tracekit.sources.record import schedule, scoreboards
from tracekit.sources.record.branches import Conditions
from tracekit.sources.record.flow import ENTRY, Flow, multiply_adds
from tracekit.sources.record.listing import parse_listing
from tracekit.trace.schema import NULL


def code_of(text):
    """Instructions end with ";", and labels with ":"."""
    lines, offset = ['.section .text.k,"ax"'], 0
    for part in text.replace(":", ":;").split(";"):
        if part.strip().endswith(":"):
            lines.append(part.strip())
        elif part.strip():
            lines.append(f"/*{offset:04x}*/ {part.strip()} ;")
            offset += 16
    return parse_listing("\n".join(lines))["k"]


def way(text, decided=(), reported=("LDG", "EXIT")):
    code = code_of(text)
    is_certain = [item.opcode.startswith(("LDG", "EXIT")) for item in code]
    flow = Flow(code, is_certain, [item.opcode.startswith(reported) for item in code])
    return flow.between(ENTRY, next(k for k, item in enumerate(code) if item.opcode == "EXIT"), dict(decided))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("@P0 BRA `(a); NOP; NOP; a: EXIT", [0, 3]),  # the shorter side
        ("@P0 BRA `(a); NOP; NOP; a: BSYNC B0; EXIT", [0, 1, 2, 3, 4]),  # some lane wants the piece
        ("@P0 BRA `(a); LDG R0, [R2]; a: BSYNC B0; EXIT", [0, 2, 3]),  # but that would have left a record
        ("@P0 BRA `(a); CALL.REL `(f); a: BSYNC B0; EXIT; f: RET R4", [0, 2, 3]),  # a slow path
        ("CALL.REL `(f); EXIT; f: NOP; RET R4", [0, 2, 3, 1]),
        ("a: NOP; @P0 BRA `(a); EXIT", [0, 1, 2]),
    ],
)
def test_the_way_to_the_exit(text, expected):
    assert way(text) == expected


def test_a_decided_branch_holds_unless_the_records_contradict_it():
    assert way("@P0 BRA `(a); NOP; a: EXIT", {0: False}) == [0, 1, 2]
    assert way("@P0 BRA `(a); LDG R0, [R2]; a: EXIT", {0: False}) == [0, 2]


@pytest.mark.parametrize(
    ("text", "outcomes"),
    [
        ("LDC R1, c[0x0][0x210]; ISETP.NE.AND P0, PT, R1, 0x2, PT; @!P0 BRA `(z)", [True]),
        ("ULDC.64 UR4, c[0x0][0x210]; ISETP.LT.AND P0, PT, RZ, UR5, PT; @P0 BRA `(z)", [False]),  # 0 < -1
        ("ULDC.64 UR4, c[0x0][0x210]; ISETP.LT.U32.AND P0, PT, RZ, UR5, PT; @P0 BRA `(z)", [True]),
        (
            "ISETP.GE.U32.AND P0, PT, RZ, c[0x0][0x210], PT; ISETP.GE.AND.EX P0, PT, RZ, RZ, PT, P0; @P0 BRA `(z)",
            [False],
        ),
        ("LDC R1, c[0x0][0x210]; S2R R1, SR_TID.X; ISETP.NE.AND P0, PT, R1, RZ, PT; @P0 BRA `(z)", []),
        ("LDC R1, c[0x0][0x210]; LDG.E.64 R0, [R2]; ISETP.NE.AND P0, PT, R1, RZ, PT; @P0 BRA `(z)", []),
        ("LDC R1, c[0x0][0x28]; ISETP.NE.AND P0, PT, R1, RZ, PT; @P0 BRA `(z)", []),  # no parameter
        ("LDC R1, c[0x0][0x210]; a: ISETP.NE.AND P0, PT, R1, RZ, PT; IADD3 R1, R1, -0x1, RZ; @P0 BRA `(a)", []),
    ],
)
def test_only_what_follows_from_the_parameters_is_decided(text, outcomes):
    conditions = Conditions(code_of(f"{text}; z: EXIT"), range(0x210, 0x218))
    assert [is_taken for _, is_taken in conditions.decide(struct.pack("<ii", 2, -1))] == outcomes


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("HMMA.16816.F32 R4, R8, R12, R4", 16 * 8 * 16),
        ("HGMMA.64x128x16.F32 R24, gdesc[UR4], R24", 64 * 128 * 16 // 4),
        ("HGMMA.64x8x16.F16 RZ, gdesc[URZ], RZ", 0),
        ("FFMA R0, R1, R2, R0", 0),
    ],
)
def test_a_warps_multiply_adds(text, expected):
    assert multiply_adds(*code_of(text)) == expected


def test_a_wait_leaves_the_newest_groups_of_copies_pending():
    commit, wait = code_of("LDGDEPBAR; DEPBAR.LE SB0, 0x1")
    assert list(scoreboards.actions(commit, 0b100, 0)) == [(2, 0), (0, scoreboards.COMMIT)]
    assert list(scoreboards.actions(wait, 0, NULL)) == [(0, 1)]
    boards = scoreboards.new_boards()
    for row in (3, 7, 11):
        scoreboards.issue(boards, 0, row)
    assert [scoreboards.wait(boards, 0, left) for left in (1, 1, 0)] == [7, NULL, 11]


def control(stall, result=7, waits=0):
    return int(schedule.controls(np.array([stall << 41 | result << 46 | waits << 52]))[0])


@pytest.mark.parametrize(
    ("text", "controls", "positions", "cycles"),
    [
        ("FFMA; FFMA; IMAD", [control(1), control(4), control(0)], [0, 1, 2], [1, 4, 1]),
        ("MUFU.EX2; FADD; FADD", [control(2, result=3), control(4), control(1, waits=8)], [0, 1, 2], [2, 4, 19]),
        ("LDG; FADD", [control(2, result=3), control(1, waits=8)], [0, 1], [2, 1]),  # the model times memory
        ("BRA `(a); NOP; a: FADD", [control(5), control(1), control(1)], [0, 2], [5, 9]),
    ],
)
def test_cycles_are_the_stalls_the_short_results_and_the_taken_branches(text, controls, positions, cycles):
    code = code_of(text)
    assert list(schedule.cycles_along([(at, code[at], controls[at]) for at in positions], ENTRY)) == cycles
