"""From numba's typed code to LLVM's, in fewer instructions.

numba builds each instruction in Python, and most of those that it builds only move values about, for LLVM to remove
again. The machine code is the same without them.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace
from typing import Any

from numba.core import cgutils, ir, types
from numba.core.analysis import compute_cfg_from_blocks, compute_use_defs
from numba.core.compiler_machinery import register_pass
from numba.core.datamodel import ArgPacker
from numba.core.lowering import Lower
from numba.core.typed_passes import NativeLowering
from numba.np.arrayobj import load_item, store_item


def _packer_of_wholes(context: Any, kinds: Any) -> ArgPacker:
    """Passes each argument as it is. numba's own takes a tuple of arrays apart into hundreds of numbers."""

    def model(kind: Any) -> Any:
        as_it_is = {"as_argument": lambda builder, value: value, "from_argument": lambda builder, value: value}
        return SimpleNamespace(get_argument_type=partial(context.get_value_type, kind), **as_it_is)

    return ArgPacker(SimpleNamespace(lookup=model), kinds)


class _Lower(Lower):
    def init(self) -> None:
        self._singly_assigned_vars = self._fixed_variables()
        self._blk_local_varmap: dict[str, Any] = {}

    @contextmanager
    def _convention_of(self, is_inlined: bool) -> Iterator[None]:
        """A function that is really called keeps numba's, in which LLVM can drop the parts that it does not use."""
        if is_inlined:
            self.context.get_arg_packer = partial(_packer_of_wholes, self.context)
        try:
            yield
        finally:
            self.context.__dict__.pop("get_arg_packer", None)

    def setup_function(self, descriptor: Any) -> None:
        with self._convention_of(descriptor.inline):
            super().setup_function(descriptor)

    def extract_function_arguments(self) -> Any:
        with self._convention_of(self.fndesc.inline):
            return super().extract_function_arguments()

    def lower_call(self, result: Any, call: Any) -> Any:
        callee = getattr(self.typeof(call.func.name), "dispatcher", None)
        with self._convention_of(callee is not None and callee.targetoptions["forceinline"]):
            return super().lower_call(result, call)

    def _fixed_variables(self) -> set[str]:
        """These need no room on the stack: they are set once, and that comes before each use."""
        blocks = self.func_ir.blocks
        uses, dominators = compute_use_defs(blocks), compute_cfg_from_blocks(blocks).dominators()
        times_set = Counter(line.target.name for block in blocks.values() for line in block.find_insts(ir.Assign))
        set_in = {name: label for label, names in uses.defmap.items() for name in names if times_set[name] == 1}
        return set(set_in) - {
            name
            for label, names in uses.usemap.items()
            for name in names & set_in.keys()
            if set_in[name] >= label or set_in[name] not in dominators[label]
        }

    def alloca(self, name: str, kind: Any) -> Any:
        return cgutils.alloca_once(self.builder, self.context.get_value_type(kind), name=name)

    def lower_binop(self, result: Any, expression: Any, operator: Any) -> Any:
        """numba first tries three forms for constants, which only `**` has."""
        signature, context = self.fndesc.calltypes[expression], self.context
        function = context.typing_context.resolve_value_type(operator)
        operands = [
            self._cast_var(*pair) for pair in zip((expression.lhs, expression.rhs), signature.args, strict=True)
        ]
        apply = context.get_function(function, function.get_call_type(context.typing_context, signature.args, {}))
        return context.cast(self.builder, apply(self.builder, operands), signature.return_type, result)

    def lower_getitem(self, result: Any, expression: Any, array: Any, index: Any, signature: Any) -> Any:
        if (address := self._address_of(array, index)) is None:
            return super().lower_getitem(result, expression, array, index, signature)
        kind = self.typeof(array.name)
        return self.context.cast(self.builder, load_item(self.context, self.builder, kind, address), kind.dtype, result)

    def lower_setitem(self, array: Any, index: Any, value: Any, signature: Any) -> None:
        if (address := self._address_of(array, index)) is None:
            return super().lower_setitem(array, index, value, signature)
        kind = self.typeof(array.name)
        return store_item(self.context, self.builder, kind, self._cast_var(value, kind.dtype), address)

    def _address_of(self, array: Any, index: Any) -> Any:
        """Of one element of a plain array. None for any other indexing, and where bounds are checked."""
        kind, index_kind, builder = self.typeof(array.name), self.typeof(index.name), self.builder
        is_plain = isinstance(kind, types.Array) and (kind.ndim, kind.layout) == (1, "C")
        if not is_plain or not isinstance(index_kind, types.Integer) or self.context.enable_boundscheck:
            return None
        field = partial(self.context.data_model_manager[kind].get, builder, self.loadvar(array.name))
        position = self._cast_var(index, types.intp)
        if index_kind.signed:
            from_end = builder.add(position, builder.extract_value(field("shape"), 0))
            position = builder.select(builder.icmp_signed("<", position, position.type(0)), from_end, position)
        return builder.gep(field("data"), [position])


@register_pass(mutates_CFG=True, analysis_only=False)
class ShortLowering(NativeLowering):
    _name = "tracekit_short_lowering"
    lowering_class = _Lower
