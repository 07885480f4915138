"""Compile kernels with Numba, and keep their machine code for as long as their sources stand."""

import ast
import hashlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba

_OPTIONS: Any = {"error_model": "numpy", "fastmath": {"contract"}}


def kernel(function: Callable[..., Any]) -> Any:
    """Compile on first use, and keep the machine code on disk where a cache folder can be written."""
    # Numba watches only the kernel's own file, but it files the code under the kernel's name.
    function.__qualname__ += "_" + _digest(Path(function.__code__.co_filename))
    try:
        return numba.njit(function, cache=True, nogil=True, **_OPTIONS)
    except RuntimeError:
        return numba.njit(function, nogil=True, **_OPTIONS)


def helper(function: Callable[..., Any], **options: Any) -> Any:
    """Code that only kernels call. Without the glue for calls from Python it compiles much faster."""
    options |= {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return numba.njit(function, **_OPTIONS, **options)


def leaf(function: Callable[..., Any], inline: bool = False) -> Any:
    """A helper that neither allocates nor returns arrays, and so need not count references to them.

    Counting those of a whole `Store` on each call would cost more than the work on an edge does.
    """
    return helper(function, _nrt=False, forceinline=inline)


def inlined(function: Callable[..., Any]) -> Any:
    """A leaf for the innermost loops, where a call would cost more than its body."""
    return leaf(function, inline=True)


@cache
def _digest(path: Path) -> str:
    """Of a module's source and of all that it imports relatively. Imports run one way, so this ends."""
    source = path.read_bytes() if path.is_file() else b""
    digest = hashlib.sha256(source)
    for node in ast.parse(source).body:
        if isinstance(node, ast.ImportFrom) and node.level:
            origin = path.parents[node.level - 1].joinpath(*(node.module or "").split("."))
            for alias in node.names:
                homes = (origin / f"{alias.name}.py", origin / "__init__.py", origin.with_suffix(".py"))
                digest.update(_digest(next(filter(Path.is_file, homes), origin)).encode())
    return digest.hexdigest()[:12]
