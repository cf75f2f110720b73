"""Operations on several neighbouring integers at once. LLVM lowers them to whatever vectors the host has."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core.registry import cpu_target

from tracekit.support.jit.instructions import INT32, INT64, compiled_as

NARROW, WIDE = 4, 16


def _load(builder: Any, data: Any, start: Any, size: int) -> tuple[Any, Any]:
    kind = data.type.pointee
    pointer = builder.bitcast(builder.gep(data, [start]), ir.VectorType(kind, size).as_pointer())
    return pointer, builder.load(pointer, align=kind.width // 8)


def _splat(builder: Any, like: Any, value: Any) -> Any:
    first = builder.insert_element(like.type(None), builder.trunc(value, like.type.element), INT32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(INT32, like.type.count)(None))


def _as_bits(builder: Any, flags: Any) -> Any:
    return builder.zext(builder.bitcast(flags, ir.IntType(flags.type.count)), INT64)


@cache
def _has_mask_registers() -> bool:
    return "+avx512f" in cpu_target.target_context.codegen().magic_tuple()[2]


def _tested(builder: Any, data: Any, start: Any, size: int, test: Callable[[Any], Any]) -> Any:
    """A bit for each value. Without mask registers they come in half the time if taken four at once."""
    bits, step = INT64(0), NARROW if data.type.pointee == INT64 and not _has_mask_registers() else size
    for first in range(0, size, step):
        _, values = _load(builder, data, builder.add(start, INT64(first)), step)
        bits = builder.or_(bits, builder.shl(_as_bits(builder, test(values)), INT64(first)))
    return bits


def _packed(flags: np.ndarray) -> int:
    return (np.asarray(flags) << np.arange(len(flags))).sum()


def _matcher(size: int) -> Callable[[np.ndarray, int, int, int], int]:
    def generate(builder: Any, data: Any, start: Any, mask: Any, wanted: Any) -> Any:
        def matches(values: Any) -> Any:
            masked = builder.and_(values, _splat(builder, values, mask))
            return builder.icmp_unsigned("==", masked, _splat(builder, values, wanted))

        return _tested(builder, data, start, size, matches)

    @compiled_as(generate)
    def which_match(array: np.ndarray, start: int, mask: int, wanted: int) -> int:
        """A bit for each value with (value & mask) == wanted."""
        return _packed((array[start : start + size] & mask) == wanted)

    return which_match


def _pusher(size: int) -> Callable[[np.ndarray, int, int, int], int]:
    def generate(builder: Any, data: Any, start: Any, last: Any, value: Any) -> Any:
        pointer, values = _load(builder, data, start, size)
        order = ir.VectorType(INT32, size)([size, *range(size - 1)])
        shifted = builder.shuffle_vector(values, _splat(builder, values, value), order)
        moves = builder.icmp_signed("<=", values.type(list(range(size))), _splat(builder, values, last))
        _store_whole(builder, builder.select(moves, shifted, values), pointer)
        return builder.sext(builder.extract_element(values, INT32(size - 1)), INT64)

    @compiled_as(generate)
    def push(array: np.ndarray, start: int, last: int, value: int) -> int:
        """Put `value` first, and move those before position `last` on by one. Returns what was at the vector's end."""
        values = array[start : start + size]
        at_end = values[size - 1]
        values[: last + 1] = [value, *values[:-1]][: last + 1]
        return at_end

    return push


def _generate_put(builder: Any, data: Any, position: Any, value: Any) -> None:
    pointer, values = _load(builder, data, builder.and_(position, INT64(-NARROW)), NARROW)
    place = _splat(builder, values, builder.and_(position, INT64(NARROW - 1)))
    is_own = builder.icmp_signed("==", values.type(list(range(NARROW))), place)
    _store_whole(builder, builder.select(is_own, _splat(builder, values, value), values), pointer)


@compiled_as(_generate_put)
def put(array: np.ndarray, position: int, value: int) -> None:
    """For a value that is soon read as part of a vector. After a plain store, that load would wait some 25 cycles."""
    array[position] = value


def _store_whole(builder: Any, values: Any, pointer: Any) -> None:
    """Volatile, or LLVM makes it a masked store, from which the host cannot forward to the next load."""
    store = builder.store(values, pointer, align=values.type.element.width // 8)
    store.descr = partial(_describe_as_volatile, store.descr)


def _describe_as_volatile(describe: Callable[[list[str]], None], text: list[str]) -> None:
    describe(text)
    text[-1] = text[-1].replace("store", "store volatile", 1)


def _generate_exceed(builder: Any, data: Any, start: Any) -> Any:
    def exceeds(values: Any) -> Any:
        extra = builder.and_(builder.lshr(values, _splat(builder, values, INT64(8))), builder.not_(values))
        return builder.icmp_unsigned("!=", builder.and_(extra, _splat(builder, values, INT64(0xFF))), values.type(None))

    return _tested(builder, data, start, WIDE, exceeds)


@compiled_as(_generate_exceed)
def which_exceed(array: np.ndarray, start: int) -> int:
    """A bit for each of 16 values whose second byte has a bit that its first byte lacks."""
    values = array[start : start + WIDE]
    return _packed(((values >> 8) & ~values & 0xFF) != 0)


def _generate_within(builder: Any, data: Any, start: Any, low: Any, count: Any) -> Any:
    _, values = _load(builder, data, start, 64)
    above = builder.sub(values, _splat(builder, values, low))
    return _as_bits(builder, builder.icmp_unsigned("<", above, _splat(builder, values, count)))


@compiled_as(_generate_within)
def which_within(array: np.ndarray, start: int, low: int, count: int) -> int:
    """A bit for each of 64 small values that is one of the `count` numbers from `low` on."""
    values = np.asarray(array[start : start + 64])
    return _packed((low <= values) & (values < low + count))


which_match, which_match_narrow = _matcher(WIDE), _matcher(NARROW)
push, push_narrow = _pusher(WIDE), _pusher(NARROW)
