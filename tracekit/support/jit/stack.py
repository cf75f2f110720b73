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


def copied(record: Any) -> Any:
    """For settings, in a loop that reads some only now and then. LLVM can then keep them all in registers."""
    return record


def _room_for(context: Any, builder: Any, kind: Any) -> Any:
    with builder.goto_entry_block():
        room = builder.alloca(context.get_data_type(kind))
    room.align = 64
    return room


type_callable(on_stack)(lambda context: lambda kind: kind.dtype)
type_callable(copied)(lambda context: lambda record: record)


@lower_builtin(on_stack, types.DType)
def _lower_on_stack(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return _room_for(context, builder, signature.return_type)


@lower_builtin(copied, types.Record)
def _lower_copied(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    room = _room_for(context, builder, signature.return_type)
    cgutils.raw_memcpy(builder, room, arguments[0], context.get_constant(types.intp, signature.return_type.size), 1)
    return room
