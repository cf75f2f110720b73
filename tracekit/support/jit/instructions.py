"""Single machine instructions on int64. Each is a Python function that says what it does, and the LLVM that does it."""

import threading
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, type_callable

Function = TypeVar("Function", bound=Callable[..., Any])
INT64, INT32 = ir.IntType(64), ir.IntType(32)
_ALL_BITS = (1 << 64) - 1


def compiled_as(generate: Callable[..., Any]) -> Callable[[Function], Function]:
    """Jitted code gets `generate(builder, *arguments)`: each an int64, or for an array the pointer to its data."""

    def register(function: Function) -> Function:
        result = types.void if function.__annotations__["return"] is None else types.int64

        @wraps(function)
        def typer(*kinds: Any) -> Any:
            return result(*(kind if isinstance(kind, types.Array) else types.int64 for kind in kinds))

        def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            values = [
                context.make_array(kind)(context, builder, value).data if isinstance(kind, types.Array) else value
                for kind, value in zip(signature.args, arguments, strict=True)
            ]
            made = generate(builder, *values)
            return context.get_dummy_value() if result is types.void else made

        type_callable(function)(lambda context: typer)
        lower_builtin(function, types.VarArg(types.Any))(lower)
        return function

    return register


def _bits(value: int) -> int:
    return int(value) & _ALL_BITS


def _wrapped(value: int) -> int:
    return cast(int, np.int64(np.uint64(value & _ALL_BITS)))


@compiled_as(lambda builder, value: builder.cttz(value, cgutils.false_bit))
def trailing_zeros(value: int) -> int:
    return count_bits((_bits(value) & -_bits(value)) - 1)


@compiled_as(lambda builder, value: builder.ctlz(value, cgutils.false_bit))
def leading_zeros(value: int) -> int:
    return _wrapped(64 - _bits(value).bit_length())


@compiled_as(lambda builder, value: builder.ctpop(value))
def count_bits(value: int) -> int:
    return _wrapped(_bits(value).bit_count())


@compiled_as(lambda builder, value, places: builder.lshr(value, places))
def shift_right(value: int, places: int) -> int:
    """Fills with zeros. `places` is below 64."""
    return _wrapped(_bits(value) >> int(places))


@compiled_as(lambda builder, left, right: builder.mul(left, right))
def low_product(left: int, right: int) -> int:
    """For hashes. numba tells LLVM that `*` never overflows, so LLVM may take a product's sign from its factors."""
    return _wrapped(int(left) * int(right))


def _fill_with_zeros(builder: Any, data: Any, start: Any, end: Any) -> None:
    size = builder.mul(builder.sub(end, start), INT64(data.type.pointee.width // 8))
    cgutils.memset(builder, builder.gep(data, [start]), size, 0)


@compiled_as(_fill_with_zeros)
def set_to_zero(array: np.ndarray, start: int, end: int) -> None:
    """Of an array of integers; `start` is at most `end`."""
    array[start:end] = 0


def _load(builder: Any, data: Any, at: Any, kind: Any) -> Any:
    return builder.load(builder.bitcast(builder.gep(data, [at]), kind.as_pointer()), align=1)


@compiled_as(lambda builder, data, at: builder.sext(_load(builder, data, at, INT32), INT64))
def half_word_at(data: np.ndarray, at: int) -> int:
    """Four bytes of an array of bytes, lowest first, with their sign."""
    return np.frombuffer(data, np.int32, 1, at)[0].astype(np.int64)


@compiled_as(lambda builder, data, at: _load(builder, data, at, INT64))
def word_at(data: np.ndarray, at: int) -> int:
    """Eight bytes of an array of bytes, lowest first."""
    return np.frombuffer(data, np.int64, 1, at)[0]


_TAKING = threading.Lock()


@compiled_as(lambda builder, counter: builder.atomic_rmw("add", counter, INT64(1), "monotonic"))
def take_number(counter: np.ndarray) -> int:
    """counter[0]++, atomically."""
    with _TAKING:
        counter[0] += 1
        return counter[0] - 1


def _prefetcher(for_writing: bool) -> Callable[..., Any]:
    def generate(builder: Any, data: Any, index: Any) -> None:
        pointer = builder.bitcast(builder.gep(data, [index]), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, INT32, INT32, INT32])
        call = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(call, [pointer, INT32(int(for_writing)), INT32(3), INT32(1)])

    return generate


@compiled_as(_prefetcher(for_writing=True))
def prefetch(array: np.ndarray, index: int) -> None:
    """A hint to the host's cache, safe for any index. It takes the line away from other cores."""


@compiled_as(_prefetcher(for_writing=False))
def prefetch_to_read(array: np.ndarray, index: int) -> None:
    """The same, but shares the line."""
