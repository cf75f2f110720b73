"""What tracekit adds to numba: machine instructions, plain Python for every rule, and no reference counting."""

import os
import random
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import polars as pl
import pytest

import tracekit
from tracekit.support import jit
from tracekit.support.jit import vectors
from tracekit.support.jit.compilers import EntryCompiler
from tracekit.support.jit.plain import interpreted

compiled_only = pytest.mark.skipif(numba.config.DISABLE_JIT, reason="the compiler is off")


def every_instruction(a, b, values):
    return (
        jit.trailing_zeros(a),
        jit.leading_zeros(a),
        jit.count_bits(a),
        jit.shift_right(a, b & 63),
        jit.low_product(a, b),
        vectors.which_match(values, 1, 3, b & 3),
        vectors.which_match_narrow(values, 2, 1, b & 1),
        vectors.which_exceed(values, 3),
        vectors.push(values, 1, b & 31, a),
        vectors.push_narrow(values, 17, b & 3, a),
        vectors.which_within(np.concatenate((values, values, values)).astype(np.int16), 3, b & 511, 300),
        jit.word_at(values.view(np.uint8), b & 63),
        jit.half_word_at(values.view(np.uint8), b & 63),
        jit.take_number(values),
        jit.set_to_zero(values, 21, 21 + (b & 3)),
    )


@compiled_only
def test_each_instruction_does_what_its_python_says():
    compiled, draw = numba.njit(every_instruction), random.Random(0)
    numbers = [0, 1, -1, -(1 << 63), (1 << 63) - 1, *(draw.getrandbits(64) - (1 << 63) for _ in range(15))]
    for a in numbers:
        for b in numbers:
            values = np.array([draw.getrandbits(10) for _ in range(24)])
            twin = values.copy()
            assert compiled(a, b, values) == every_instruction(a, b, twin)
            assert (values == twin).all()


@jit.inlined
def _checked(value):
    if value == 13:
        raise ValueError("unlucky")
    return value


@jit.routine
def _twice_checked(value):
    return 2 * _checked(value)


def every_shortcut(nested, a, b):
    (narrow, (wide, nothing)), share = nested, a / 4
    wide[-1] = narrow[a & 3]
    return (
        *(min(a, b), max(a, b, 3), min(narrow[0], b), max(share, b), min(jit.unsigned(a), jit.unsigned(b))),
        *(int(share), int(a < b), int(narrow[1]), narrow[-2] in (-7, 300), a not in (1, -2), nothing is None),
        wide[3],
    )


@compiled_only
def test_the_quicker_compiler_gives_what_numbas_own_does():
    quick, usual = numba.njit(pipeline_class=EntryCompiler, **jit.OPTIONS)(every_shortcut), numba.njit(every_shortcut)
    nested = np.array([-128, 44, -7, 127], np.int8), (np.zeros(4, np.int64), None)
    for a in range(-6, 7):
        for b in (-(1 << 40), -2, 0, 5):
            assert quick(nested, a, b) == usual(nested, a, b)
    assert quick.nopython_signatures == usual.nopython_signatures
    with pytest.raises(OverflowError):
        quick(nested, 1 << 70, 0)


@compiled_only
def test_an_error_passes_up_through_every_helper():
    twice = numba.njit(pipeline_class=EntryCompiler, **jit.OPTIONS)(lambda value: _twice_checked(value))
    assert twice(4) == 8
    with pytest.raises(ValueError, match="unlucky"):
        twice(13)


def references_counted():
    """In a loop that hands one of two arrays to a rule, where numba cannot prune the counts."""

    @jit.routine
    def first(array):
        return array[0]

    def total(one, other):
        found = 0
        for step in range(len(one)):
            one, other = (other, one) if one[step] else (one, other)
            found += first(one)
        return found

    compiled = numba.njit(**jit.OPTIONS)(total)
    assert compiled(np.arange(3), np.arange(5, 8)) == 5
    module = compiled.inspect_llvm(compiled.signatures[0])
    body = module.partition("define ")[2].partition("\n}")[0]  # the wrapper for Python follows it
    return body.count("@NRT_incref(")


@compiled_only
def test_no_references_are_counted_unless_that_is_switched_on(monkeypatch):
    assert references_counted() == 0
    monkeypatch.setitem(jit.OPTIONS, "_nrt", True)
    assert references_counted() > 0


def test_another_release_of_numba_is_refused():
    program = "import numba; numba.__version__ = '0.680.0'; import tracekit.support.jit"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "TracekitError: numba 0.680.0 is installed, but tracekit needs numba 0.68.x" in done.stderr


@compiled_only
def test_analyze_counts_the_same_without_the_compiler(tmp_path):
    kernel = tracekit.Kernel("mixed", grid=2, block=64)
    data, tile = kernel.buffer("data", 1 << 16), kernel.shared("tile", 1024)
    image = kernel.texture("image", (64, 64), filter="bilinear")
    for step in kernel.loop(0, 2):
        kernel.load(data[kernel.thread.x * 33 + step])
        kernel.load(image[kernel.thread.x, step])
        kernel.store(tile[kernel.thread.x * 2])
        kernel.barrier()
        kernel.store(data[kernel.thread.x * 3 + 9000])
        kernel.atomic(data[kernel.lane % 4])
    trace, table = tmp_path / "trace.parquet", tmp_path / "table.parquet"
    kernel.save(trace)
    environment = os.environ | {"NUMBA_DISABLE_JIT": "1", "PYTHONPATH": str(Path(tracekit.__file__).parents[1])}
    command = [sys.executable, "-W", "error", "-m", "tracekit", "analyze", trace, "--by", "pc", "-o", table]
    subprocess.run(command, env=environment, check=True, capture_output=True)
    assert pl.read_parquet(table).equals(tracekit.analyze(trace).by("pc"))


PAIR = np.dtype([("total", np.int64), ("squares", np.int32, 4)], align=True)


def on_the_stack(records):
    own, scratch = jit.copied(records[0]), jit.on_stack(PAIR)
    for n in range(4):
        scratch.squares[n] = n * n
        own.total += scratch.squares[n]
    untouched = records[0].total
    jit.copy_into(records[1], own)
    return untouched


@pytest.mark.parametrize("run", [interpreted, numba.njit], ids=["plain", "compiled"])
def test_a_record_on_the_stack_is_a_copy_until_it_is_put_back(run):
    if run is numba.njit and numba.config.DISABLE_JIT:
        pytest.skip("the compiler is off")
    records = np.array([(100, [1, 2, 3, 4]), (0, [0] * 4)], PAIR)
    assert run(on_the_stack)(records) == 100
    assert records["total"].tolist() == [100, 114] and records["squares"][1].tolist() == [1, 2, 3, 4]
