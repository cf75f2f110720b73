"""Compiles the entry points that some work will need, side by side.

A rehearsal of that work on a tiny input, as plain Python, shows which they are and with which types. numba compiles
one function at a time, so the others go to helper processes, which leave their code in the cache on disk.
"""

import pickle
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, suppress
from importlib import import_module
from types import ModuleType
from typing import Any

from tracekit.support.jit.code_cache import can_store
from tracekit.support.jit.compilers import without_collecting
from tracekit.support.jit.plain import interpreted
from tracekit.support.progress import compiling, progress

_MOST_PROCESSES = 6
_HELPER = f"import pickle, sys; sys.path[:] = pickle.load(sys.stdin.buffer); import {__name__} as ahead; ahead.serve()"
_rehearsal = threading.local()

Job = tuple[Any, tuple[Any, ...]]  # a dispatcher, and the types of its arguments


def make_rehearsable(jitted: Any) -> None:
    compile_for = jitted._compile_for_args

    def on_first_call(*arguments: Any) -> Any:
        if (jobs := getattr(_rehearsal, "jobs", None)) is None:
            return compile_for(*arguments)
        jobs.append((jitted, tuple(map(jitted.typeof_pyval, arguments))))
        return interpreted(jitted.py_func)

    jitted._compile_for_args = on_first_call


def is_uncompiled(entry_point: Any) -> bool:
    """For any types."""
    is_rehearsing = getattr(_rehearsal, "jobs", None) is not None
    return not (is_rehearsing or getattr(entry_point, "overloads", True)) and entry_point._cache.is_empty()


def compile_ahead(rehearse: Callable[[], object], processes: int) -> None:
    """`rehearse` must stay on the calling thread. What a helper fails to compile is compiled on its first call."""
    compiling()
    with without_collecting(), ExitStack() as stack:
        wanted = min(processes, _MOST_PROCESSES) - 1 if can_store() else 0
        helpers = [helper for _ in range(wanted) if (helper := _start_helper(stack))]
        sizes = {job: _size_of(job[0].py_func, set()) for job in _jobs_of(rehearse)}
        jobs = deque(sorted(sizes, key=sizes.__getitem__, reverse=True))
        advance = stack.enter_context(progress("Compiling", sum(sizes.values()), at_once=True))

        def work(compile_job: Callable[[Job], object]) -> None:
            with suppress(IndexError, OSError):
                while True:
                    compile_job(job := jobs.popleft())
                    advance(sizes[job])

        threads = [threading.Thread(target=work, args=(helper,), daemon=True) for helper in helpers]
        for thread in threads:
            thread.start()
        work(lambda job: job[0].compile(job[1]))
        for thread in threads:
            thread.join()


def _jobs_of(rehearse: Callable[[], object]) -> list[Job]:
    _rehearsal.jobs = []
    try:
        rehearse()
        return _rehearsal.jobs
    finally:
        _rehearsal.jobs = None


def _size_of(function: Any, seen: set[Any]) -> int:
    """Its bytecode and that of all its helpers: a guess at how long it takes to compile."""
    seen.add(function)
    names = function.__code__.co_names
    used = [function.__globals__.get(name) for name in names]
    used += [vars(value).get(name) for value in used if isinstance(value, ModuleType) for name in names]
    helpers = (value.jitted.py_func for value in used if callable(value) and hasattr(value, "jitted"))
    return len(function.__code__.co_code) + sum(_size_of(helper, seen) for helper in helpers if helper not in seen)


def _start_helper(stack: ExitStack) -> Callable[[Job], None] | None:
    """Ctrl-C reaches only this process, which then ends its helpers."""
    pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "bufsize": 0}
    try:
        process: Any = subprocess.Popen([sys.executable, "-P", "-c", _HELPER], start_new_session=True, **pipes)
        stack.enter_context(process).stdin.write(pickle.dumps(sys.path))
    except OSError:
        return None
    stack.callback(process.kill)

    def compile_job(job: Job) -> None:
        function = job[0].py_func
        process.stdin.write(pickle.dumps((function.__module__, function.__name__, job[1])))
        if not process.stdout.read(1):
            raise OSError("the helper has ended")

    return compile_job


@without_collecting()
def serve() -> None:
    while True:
        module, name, types = pickle.load(sys.stdin.buffer)
        getattr(import_module(module), name).compile(types)
        print(end=".", flush=True)
