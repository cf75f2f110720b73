"""Scratch memory that belongs to one call of a jitted function."""

from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, type_callable

from tracekit.support.jit.plain import interpreted


@interpreted
def _as_interpreted(value: Any) -> Any:
    return value


def on_stack(kind: np.dtype) -> Any:
    """A record that is not initialised, and lasts until the function returns; some tens of KiB at most.

    LLVM knows that nothing else points into it. So a loop that fills it can become vector instructions even if it
    looks things up in tables, and it needs no register for its address.
    """
    return _as_interpreted(np.zeros(1, kind)[0])


@interpreted
def copy_into(target: Any, source: Any) -> None:
    """Of two records of one type. numba's own way takes them apart into bytes."""
    for name in source._fields.dtype.names:
        target._fields[name] = source._fields[name]


def copied(record: Any) -> Any:
    """A copy on the stack, of settings or sums that a loop uses. LLVM can keep its fields in registers."""
    return _as_interpreted(np.array([getattr(record, "_fields", record)])[0])


type_callable(on_stack)(lambda context: lambda kind: kind.dtype)
type_callable(copied)(lambda context: lambda record: record)
type_callable(copy_into)(lambda context: lambda target, source: types.void if target == source else None)


@lower_builtin(on_stack, types.DType)
def _lower_on_stack(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    with builder.goto_entry_block():
        room = builder.alloca(context.get_data_type(signature.return_type))
    room.align = 64
    return room


@lower_builtin(copy_into, types.Record, types.Record)
def _lower_copy_into(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    cgutils.raw_memmove(builder, *arguments, context.get_constant(types.intp, signature.args[0].size), 1)
    return context.get_dummy_value()


@lower_builtin(copied, types.Record)
def _lower_copied(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    room = _lower_on_stack(context, builder, signature, ())
    _lower_copy_into(context, builder, signature, (room, *arguments))
    return room
