"""What compiled code depends on. numba notices a change only in a function's own file; this covers all it can call."""

import ast
import hashlib
from functools import cache
from pathlib import Path

PACKAGE = Path(__file__).parents[2]
_COMPILER = ("support/jit/*.py", "support/hashes.py")
# The code and constants that a folder's entry points may compile in, besides their own and those of `trace`.
_MODELS = ("models/**/*.py", "gpu/spec.py")
_USES = {"engine": _MODELS, "models": _MODELS, "studies": _MODELS}


def short_digest(*parts: bytes) -> str:
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:16]


@cache
def sources_of(folder: str) -> tuple[bytes, ...]:
    """Ask as the folder is imported: a file may be edited before its functions are first called."""
    patterns = {*_COMPILER, f"{folder}/**/*.py", "trace/**/*.py", *_USES.get(folder, ())}
    return tuple(_read(path) for pattern in sorted(patterns) for path in _matching(pattern))


@cache
def _matching(pattern: str) -> list[Path]:
    return sorted(PACKAGE.glob(pattern))


@cache
def _read(path: Path) -> bytes:
    return path.read_bytes()


@cache
def meaning_of(source: bytes) -> bytes:
    """The same whatever its comments, docstrings and layout."""
    try:
        tree = ast.parse(source)
    except SyntaxError:  # of a file that is being written, and has not been imported
        return source
    _drop_docstrings(tree)
    return ast.dump(tree, annotate_fields=False).encode()


def _drop_docstrings(node: ast.Module | ast.ClassDef | ast.FunctionDef) -> None:
    if ast.get_docstring(node, False) is not None:
        del node.body[0]
    for statement in node.body:
        if isinstance(statement, ast.ClassDef | ast.FunctionDef):
            _drop_docstrings(statement)
