"""The one home of numba's options, and of all that reaches into it.

`inlined` is for small rules, compiled into their caller. `routine` is for larger ones that several callers share.
Called from Python, both run as plain Python. `entry_point` is for what Python calls and jitted code never does: these
release the GIL and are cached on disk. A `brief_entry_point` keeps the GIL, since among many threads it takes longer to
get back than such a call lasts. With NUMBA_DISABLE_JIT=1 they are plain Python too.

None of them may allocate, return a view or copy between slices, because reference counting is off: with it, the
cache models run ten times slower.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba import njit, types
from numba.core import event

import tracekit.support.jit.version  # noqa: F401  # first, so that another numba fails here and not further in
from tracekit.support.jit.ahead import make_rehearsable
from tracekit.support.jit.calls import call_at
from tracekit.support.jit.code_cache import CodeCache
from tracekit.support.jit.compilers import CalleeCompiler, EntryCompiler
from tracekit.support.jit.instructions import (
    count_bits,
    half_word_at,
    leading_zeros,
    low_product,
    prefetch,
    prefetch_to_read,
    set_to_zero,
    shift_right,
    take_number,
    trailing_zeros,
    word_at,
)
from tracekit.support.jit.plain import interpreted
from tracekit.support.jit.stack import copied, copy_into, on_stack
from tracekit.support.progress import compiling

__all__ = [
    "brief_entry_point",
    "call_at",
    "copied",
    "copy_into",
    "count_bits",
    "entry_point",
    "half_word_at",
    "inlined",
    "leading_zeros",
    "low_product",
    "on_stack",
    "prefetch",
    "prefetch_to_read",
    "routine",
    "set_to_zero",
    "shift_right",
    "signed",
    "take_number",
    "trailing_zeros",
    "unsigned",
    "word_at",
]

Function = TypeVar("Function", bound=Callable[..., Any])
OPTIONS = {"_nrt": False, "no_cfunc_wrapper": True, "error_model": "numpy"}


class _Announcer(event.Listener):
    def on_start(self, event: Any) -> None:
        compiling()

    def on_end(self, event: Any) -> None:
        pass


event.register("numba:compile", _Announcer())


def _as_argument(kind: Any) -> Any:
    """Left alone, numba compiles a helper again for each constant argument, and for each width of integer."""
    return types.int64 if isinstance(kind, types.Integer) and kind.bitwidth < 64 else types.unliteral(kind)


def _callee(function: Function, **options: bool) -> Function:
    """A Python function in which jitted callers see the compiled one."""
    plain = interpreted(function)
    if not numba.config.DISABLE_JIT:
        jitted = njit(no_cpython_wrapper=True, pipeline_class=CalleeCompiler, **OPTIONS, **options)(function)
        template = jitted.get_call_template
        jitted.get_call_template = lambda arguments, named: template(tuple(map(_as_argument, arguments)), named)
        plain.jitted, plain._numba_type_ = jitted, jitted._numba_type_
    return cast(Function, plain)


def inlined(function: Function) -> Function:
    return _callee(function, forceinline=True)


def routine(function: Function) -> Function:
    return _callee(function, forceinline=False)  # left unsaid, it is taken over from the first caller


def entry_point(function: Function, *, releases_gil: bool = True) -> Function:
    if numba.config.DISABLE_JIT:
        return cast(Function, interpreted(function))
    jitted = njit(nogil=releases_gil, pipeline_class=EntryCompiler, **OPTIONS)(function)
    jitted._cache = CodeCache(function)
    make_rehearsable(jitted)
    return cast(Function, jitted)


def brief_entry_point(function: Function) -> Function:
    return entry_point(function, releases_gil=False)


# Casts to 64 bits. An unsigned index spares numba its test for a negative one; never mix one with a signed number
# in arithmetic, which would give a float.
signed: Callable[[Any], int] = cast(Any, np.int64)
unsigned: Callable[[Any], int] = cast(Any, np.uint64)
