"""Several fields in one integer."""

from typing import Any

from tracekit.support.jit import inlined


@inlined
def field_of(packed: Any, shift: int, next_shift: int) -> Any:
    """Its bits from `shift` up to the next field's. From Python, `packed` may be an array."""
    return (packed >> shift) & ((1 << (next_shift - shift)) - 1)
