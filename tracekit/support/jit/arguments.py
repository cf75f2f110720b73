"""How arguments are passed. numba takes a tuple of arrays apart into hundreds of numbers, which is slow to compile."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial, reduce
from types import SimpleNamespace
from typing import Any

from numba.core import cgutils, types
from numba.core.datamodel import ArgPacker
from numba.core.pythonapi import NativeValue

# To an inlined helper. A routine keeps numba's way, in which LLVM can drop the parts that it does not use.
WHOLE = "whole"
# To an entry point, from Python.
BY_ADDRESS = "by address"


def _packer(context: Any, way: str, kinds: Any) -> ArgPacker:
    def model(kind: Any) -> Any:
        whole = context.get_value_type(kind)
        return SimpleNamespace(
            get_argument_type=lambda: whole if way == WHOLE else whole.as_pointer(),
            as_argument=lambda builder, value: value,
            from_argument=lambda builder, value: value if way == WHOLE else builder.load(value),
        )

    return ArgPacker(SimpleNamespace(lookup=model), kinds)


def _unbox_into(api: Any, unbox: Any, kind: Any, value: Any, address: Any) -> list[NativeValue]:
    """Returns the parts that can fail. An array cannot, since its type has just been looked at."""
    if isinstance(kind, types.Array):
        api.numba_array_adaptor(value, api.builder.bitcast(address, api.voidptr))
        return []
    if not isinstance(kind, types.BaseTuple):
        native = unbox(kind, value)
        api.builder.store(native.value, address)
        return [native]
    parts = []
    for position, member in enumerate(kind):
        place = cgutils.gep_inbounds(api.builder, address, 0, position)
        parts += _unbox_into(api, unbox, member, api.tuple_getitem(value, position), place)
    return parts


def _api_by_address(context: Any, builder: Any) -> Any:
    api = type(context).get_python_api(context, builder)
    unbox = api.to_native_value

    def to_address(kind: Any, value: Any) -> NativeValue:
        address = cgutils.alloca_once(builder, context.get_value_type(kind))
        parts = _unbox_into(api, unbox, kind, value, address)
        failed = reduce(builder.or_, (part.is_error for part in parts), cgutils.false_bit)
        return NativeValue(address, failed, lambda: [part.cleanup() for part in parts if part.cleanup])

    api.to_native_value, api.reflect_native_value = to_address, lambda *unused: None
    return api


@contextmanager
def passing(context: Any, way: str | None) -> Iterator[None]:
    """None is numba's own way."""
    changes: dict[str, Any] = {"get_arg_packer": partial(_packer, context, way)} if way else {}
    if way == BY_ADDRESS:
        changes["get_python_api"] = partial(_api_by_address, context)
    context.__dict__.update(changes)
    try:
        yield
    finally:
        for name in changes:
            delattr(context, name)
