"""Answers that numba would work out again and again, or never use. They hold only while this package's code compiles.

numba's lock keeps other programs' code out meanwhile.
"""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from typing import Any

from numba.core import base, config, interpreter, types
from numba.core.compiler_machinery import PassManager
from numba.core.errors import WarningsFixer
from numba.core.postproc import PostProcessor, VariableLifetime
from numba.core.transforms import canonicalize_cfg
from numba.core.typing import BaseContext


def result_of_builtin(function: Any, context: Any, arguments: Any) -> Any:
    """The type of `min`, `max` or `int` of numbers, for which numba would compile a function. None for other calls."""
    name, kinds = getattr(function, "typing_key", None), [types.unliteral(kind) for kind in arguments]
    if name not in (min, max, int) or not all(isinstance(kind, types.Number | types.Boolean) for kind in kinds):
        return None
    return context.unify_types(*kinds) if name is not int or isinstance(kinds[0], types.Integer) else types.int64


def _resolving_once(resolve: Any) -> Any:
    """numba would search all the forms of `+` again at each one."""

    @cache
    def resolved(function: Any, context: Any, arguments: tuple[Any, ...]) -> Any:
        if result := result_of_builtin(function, context, arguments):
            return result(*map(types.unliteral, arguments))
        return resolve(function, context, arguments, {})

    def get_call_type(function: Any, context: Any, arguments: Any, named: Any) -> Any:
        return resolve(function, context, arguments, named) if named else resolved(function, context, tuple(arguments))

    return get_call_type


def _without_lifetimes(run: Any) -> Any:
    """Where each variable dies matters only to the counting of references."""

    def tidy(processor: Any, emit_dels: bool = False, extend_lifetimes: bool = False) -> None:
        code = processor.func_ir
        if emit_dels or code.is_generator:
            run(processor, emit_dels, extend_lifetimes)
        else:
            code.blocks = canonicalize_cfg(code.blocks)
            code.variable_lifetime, code.generator_info = VariableLifetime(code.blocks), None

    return tidy


def _run_pass(manager: Any, index: int, step: Any, state: Any) -> None:
    """Without the timing, and the report that spells out every type."""
    step.analysis = manager._analysis
    step.run_pass(state)


_SHORTCUTS = [
    (owner, name, shorten(getattr(owner, name)))
    for owner, name, shorten in (
        (types.Function, "get_call_type", _resolving_once),
        (types.Dispatcher, "get_call_type", _resolving_once),
        (BaseContext, "resolve_getattr", cache),
        (base, "_has_loc", cache),
        (interpreter, "peep_hole_delete_with_exit", lambda clean_up: lambda code: code),  # no code has a `with`
        (interpreter, "peep_hole_fuse_dict_add_updates", lambda clean_up: lambda code: code),  # nor a dict
        (config, "reload_config", lambda reload: lambda: None),
        (PostProcessor, "run", _without_lifetimes),
        (PassManager, "_runPass", lambda run: _run_pass),
        (WarningsFixer, "catch_warnings", lambda catch: lambda fixer, filename=None, lineno=None: nullcontext()),
        (types.Record, "__repr__", lambda spell_out: types.Type.__repr__),
    )
]


@contextmanager
def taking_shortcuts() -> Iterator[None]:
    before = [(owner, name, getattr(owner, name)) for owner, name, _ in _SHORTCUTS]
    try:
        for shortcut in _SHORTCUTS:
            setattr(*shortcut)
        yield
    finally:
        for usual in before:
            setattr(*usual)
