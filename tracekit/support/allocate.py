"""Large scratch arrays, whose memory is kept for the next row group, epoch or analysis.

The C library hands freed pages back to the system at once, and faulting them in again would be a third of the time
of a short analysis.
"""

import mmap
import threading
import weakref
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from math import prod
from typing import Any

import numpy as np

_SMALLEST = 1 << 16
_KEPT_OF_A_SIZE = 1 << 27  # bytes, of which only the touched pages are resident
_KEPT_SECONDS = 1
_PRIVATE: dict[str, Any] = {"flags": mmap.MAP_PRIVATE} if hasattr(mmap, "MAP_PRIVATE") else {}  # not shared by a fork
_spare: defaultdict[tuple[int, bool], list[mmap.mmap]] = defaultdict(list)
_in_use: dict[int, tuple[object, list[mmap.mmap], mmap.mmap]] = {}
_keepers: set[object] = set()


def scratch(shape: int | tuple[int, ...], kind: Any = np.int64, *, dense: bool = False) -> np.ndarray:
    """Not initialised. A part that is never touched costs no memory, unless the array is `dense`: used all over and
    in no order, which huge pages make faster."""
    count = int(prod(shape) if isinstance(shape, tuple) else shape)
    needed = count * np.dtype(kind).itemsize
    if needed < _SMALLEST:
        return np.empty(shape, kind)
    size = 1 << (needed - 1).bit_length()
    spare = _spare[size, dense]
    try:
        memory = spare.pop()
    except IndexError:
        memory = mmap.mmap(-1, size, **_PRIVATE)
        with suppress(AttributeError, OSError):
            memory.madvise(mmap.MADV_HUGEPAGE if dense else mmap.MADV_NOHUGEPAGE)
    array = np.frombuffer(memory, kind, count)
    watcher = weakref.ref(array, _keep)  # every view of the array keeps it alive
    _in_use[id(watcher)] = watcher, spare, memory
    return array.reshape(shape)


def zeros(shape: int | tuple[int, ...], kind: Any = np.int64) -> np.ndarray:
    """For busy threads. numpy lets go of the GIL to make even a small one, and must then queue for it."""
    size = int(prod(shape) if isinstance(shape, tuple) else shape) * np.dtype(kind).itemsize
    return np.frombuffer(bytearray(size), kind).reshape(shape) if size <= _SMALLEST else np.zeros(shape, kind)


def _keep(watcher: object) -> None:
    _, spare, memory = _in_use.pop(id(watcher))
    if _keepers or (len(spare) + 1) * len(memory) <= _KEPT_OF_A_SIZE:
        spare.append(memory)


@contextmanager
def keeping_all(*, lingers: bool) -> Iterator[None]:
    """For work that will ask for the same again. It `lingers` a moment, in case more such work follows: unmapping
    memory stops every thread of the process, and to fault it in again took a sixth of a run on 16 threads."""
    _keepers.add(token := object())
    try:
        yield
    finally:
        if lingers and any(len(spare) * size > _KEPT_OF_A_SIZE for (size, _), spare in list(_spare.items())):
            later = threading.Timer(_KEPT_SECONDS, _stop_keeping, [token])
            later.name, later.daemon = "tracekit", True
            later.start()
        else:
            _stop_keeping(token)


def _stop_keeping(token: object) -> None:
    _keepers.discard(token)
    for (size, _), spare in [] if _keepers else list(_spare.items()):
        del spare[_KEPT_OF_A_SIZE // size :]


def grown(array: np.ndarray, axis: int = 0, *, at_least: int = 0) -> np.ndarray:
    """A copy with room for twice as much."""
    shape = list(array.shape)
    shape[axis] = int(max(2 * shape[axis], at_least))
    larger = scratch(tuple(shape), array.dtype)
    larger[tuple(slice(size) for size in array.shape)] = array
    return larger
