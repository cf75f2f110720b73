"""Compiled code on disk: a file for each function and signature, named after all that the code depends on.

Files appear whole or not at all, and carry a checksum, so neither a race nor damage can give wrong code.
"""

import os
import pickle
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from llvmlite.binding import parse_assembly
from numba.core.compiler import CompileResult
from numba.core.serialize import dumps
from numba.misc.appdirs import AppDirs

from tracekit.support.jit.sources import PACKAGE, meaning_of, short_digest, sources_of

_CHECKSUM_BYTES = len(short_digest())
_TOOLS = f"{sys.implementation.cache_tag}-{numba.__version__}{'-checked' * bool(numba.config.BOUNDSCHECK)}"


@cache
def _folders() -> tuple[Path, ...]:
    """All are read, and the first that can be is written."""
    own = f"tracekit-{short_digest(os.fsencode(PACKAGE))}"
    if numba.config.CACHE_DIR:
        return (Path(numba.config.CACHE_DIR, own),)
    return PACKAGE / "__pycache__" / "compiled", Path(AppDirs("numba", False).user_cache_dir, own)


def _stored(name: str) -> Iterator[bytes]:
    for folder in _folders():
        with suppress(OSError):
            data = (folder / name).read_bytes()
            if data[:_CHECKSUM_BYTES] == short_digest(data[_CHECKSUM_BYTES:]).encode():
                yield data[_CHECKSUM_BYTES:]


def _store(stem: str, version: str, ending: str, data: bytes) -> bool:
    """Takes the place of the stem's other versions. False if there is nowhere to write."""
    for folder in _folders():
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=folder) as aside:
                Path(aside, "new").write_bytes(short_digest(data).encode() + data)
                Path(aside, "new").replace(folder / f"{stem}+{version}{ending}")
            for path in folder.glob(f"{stem}+*"):
                if version not in path.name:
                    path.unlink(missing_ok=True)
            return True
    return False


def can_store() -> bool:
    return _store("probe", "", "", b"")


@cache
def _version(folder: str) -> str:
    """A digest of what the sources mean. Parsing them is slow, so it is kept under a digest of their text."""
    stem, text = f"{folder}-{_TOOLS}", short_digest(*sources_of(folder))
    if not (version := next(_stored(f"{stem}+{text}.version"), b"")):
        version = short_digest(*map(meaning_of, sources_of(folder))).encode()
        _store(stem, text, ".version", version)
    return version.decode()


def _forget_ir(compiled: Any) -> None:
    """numba stores a function's IR for its callers, and parses it at every start. An entry point has no callers."""
    names = compiled.fndesc.llvm_func_name, compiled.fndesc.llvm_cpython_wrapper_name
    compiled.library._shared_module = parse_assembly("".join(f'define void @"{n}"() {{ ret void }}\n' for n in names))


class CodeCache:
    """Takes the place of a dispatcher's cache. `variant` stands for whatever else the function's code depends on."""

    cache_path = None

    def __init__(self, function: Callable[..., Any], variant: str = "") -> None:
        self._stem, self._variant = f"{function.__module__}.{function.__name__}-{_TOOLS}", variant
        self._folder = [*function.__module__.split("."), "trace"][1]
        sources_of(self._folder)

    def is_empty(self) -> bool:
        """On a first run it need not wait for the version."""
        stored = (path for folder in filter(os.path.isdir, _folders()) for path in folder.glob(f"{self._stem}+*"))
        return not any(_version(self._folder) in path.name for path in stored)

    def _ending(self, signature: Any, context: Any) -> str:
        key = (self._variant, [str(kind) for kind in signature], context.codegen().magic_tuple())
        return f"-{short_digest(repr(key).encode())}.nbc"

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Unlike numba's, this does not first import the whole compiler (0.4 s), which loading does not need."""
        if self.is_empty():
            return None
        for data in _stored(f"{self._stem}+{_version(self._folder)}{self._ending(signature, context)}"):
            compiled = CompileResult._rebuild(context, *pickle.loads(data))
            if tuple(compiled.signature.args) == tuple(signature):  # two types may have one name
                return compiled
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        _forget_ir(compiled)
        data = dumps(compiled._replace(type_annotation="")._reduce())
        _store(self._stem, _version(self._folder), self._ending(signature, compiled.target_context), data)
