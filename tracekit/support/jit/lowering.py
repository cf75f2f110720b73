"""From numba's typed code to LLVM's, in fewer instructions.

numba builds each instruction in Python, and most of those that it builds only move values about, for LLVM to remove
again. The machine code is the same without them.
"""

from collections import Counter
from functools import partial, reduce
from operator import contains, gt, lt
from typing import Any

from numba.core import cgutils, ir, types
from numba.core.analysis import compute_cfg_from_blocks, compute_use_defs
from numba.core.callconv import RETCODE_NONE, RETCODE_OK
from numba.core.compiler_machinery import register_pass
from numba.core.lowering import Lower
from numba.core.typed_passes import NativeLowering
from numba.cpython.builtins import do_minmax
from numba.np.arrayobj import load_item, store_item

from tracekit.support.jit.arguments import BY_ADDRESS, WHOLE, passing
from tracekit.support.jit.shortcuts import result_of_builtin


def _is_of_integers(kind: Any) -> bool:
    return isinstance(kind, types.UniTuple) and isinstance(kind.dtype, types.Integer)


class _Lower(Lower):
    def init(self) -> None:
        self._singly_assigned_vars = self._fixed_variables()
        self._blk_local_varmap: dict[str, Any] = {}
        self._way = WHOLE if self.fndesc.inline else None if self.library.is_callee else BY_ADDRESS

    def setup_function(self, descriptor: Any) -> None:
        with passing(self.context, self._way):
            super().setup_function(descriptor)

    def extract_function_arguments(self) -> Any:
        with passing(self.context, self._way):
            return super().extract_function_arguments()

    def create_cpython_wrapper(self, release_gil: bool = False) -> None:
        with passing(self.context, self._way):
            super().create_cpython_wrapper(release_gil)

    def post_lower(self) -> None:
        """Most helpers cannot raise an error, so their callers need not look for one."""
        super().post_lower()
        ends = (block.terminator for block in self.function.blocks)
        statuses = {str(end.return_value) for end in ends if end and end.opname == "ret"}
        can_raise = not statuses <= {str(RETCODE_OK), str(RETCODE_NONE)}
        self.library.has_status = can_raise or isinstance(self.fndesc.restype, types.Optional)

    def lower_call(self, result: Any, call: Any) -> Any:
        function, signature = self.typeof(call.func.name), self.fndesc.calltypes[call]
        if kind := result_of_builtin(function, self.context.typing_context, signature.args):
            return self.context.cast(self.builder, self._builtin(function.typing_key, kind, call.args), kind, result)
        if not isinstance(function, types.Dispatcher):
            return super().lower_call(result, call)
        helper = function.dispatcher.overloads[signature.args]
        with passing(self.context, WHOLE if helper.fndesc.inline else None):
            if helper.library.has_status:
                return super().lower_call(result, call)
            values = self.fold_call_args(function, signature, call.args, call.vararg, call.kws)
            return self.context.cast(self.builder, self._call(helper, values), signature.return_type, result)

    def _builtin(self, name: Any, kind: Any, arguments: Any) -> Any:
        """`int` has one value, so for it the cast is all."""
        values = [self._cast_var(argument, kind) for argument in arguments]
        return do_minmax(self.context, self.builder, [kind] * len(values), values, gt if name is max else lt)

    def _call(self, helper: Any, values: Any) -> Any:
        context, builder, signature = self.context, self.builder, helper.signature
        declared = context.declare_function(builder.module, helper.fndesc)
        returned, raised = (cgutils.alloca_once(builder, argument.type.pointee) for argument in declared.args[:2])
        packed = context.get_arg_packer(signature.args).as_arguments(builder, values)
        builder.call(declared, [returned, raised, *packed])
        context.add_linking_libs([helper.library])
        return context.get_returned_value(builder, signature.return_type, builder.load(returned))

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
        if operator is contains and _is_of_integers(signature.args[0]) and signature.args[1] in types.integer_domain:
            return self._is_among(operands[0], operands[1], signature.args)
        apply = context.get_function(function, function.get_call_type(context.typing_context, signature.args, {}))
        return context.cast(self.builder, apply(self.builder, operands), signature.return_type, result)

    def _is_among(self, options: Any, value: Any, kinds: Any) -> Any:
        """numba would compile a loop for each kind of tuple."""
        builder, widened = self.builder, partial(self.context.cast, self.builder, toty=types.int64)
        value, options = widened(value, kinds[1]), cgutils.unpack_tuple(builder, options)
        return reduce(builder.or_, (builder.icmp_signed("==", widened(one, kinds[0].dtype), value) for one in options))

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
