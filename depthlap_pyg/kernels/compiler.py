"""Compile kernels with Numba, and keep their machine code for as long as their sources stand."""

import ast
import hashlib
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path
from typing import Any

import numba

_OPTIONS: Any = {"error_model": "numpy", "fastmath": {"contract"}}


@cache
def _say_why() -> None:
    if sys.stderr and sys.stderr.isatty():
        print("depthlap: compiling kernels, which takes up to a minute on first use", file=sys.stderr)


def kernel(function: Callable[..., Any], **options: Any) -> Any:
    """Compile on first use, and keep the machine code beside the source, or else in the user's cache."""
    # Numba watches only the kernel's own file, but it files the code under the kernel's name.
    function.__qualname__ += "_" + _digest(Path(function.__code__.co_filename))
    try:
        dispatcher: Any = numba.njit(function, cache=True, nogil=True, **_OPTIONS | options)
    except RuntimeError:
        dispatcher = numba.njit(function, nogil=True, **_OPTIONS | options)
    # Code that comes from the disk does not get here. Numba's public listeners would hear the whole process.
    build = dispatcher._compiler.compile

    def announced(*signature: Any) -> Any:
        _say_why()
        return build(*signature)

    dispatcher._compiler.compile, dispatcher.compile = announced, partial(_aside, dispatcher.compile)
    return dispatcher


def _aside(build: Callable[[Any], Any], signature: Any) -> Any:
    """Signals' handlers run in the main thread, and one that raises inside Numba can free memory twice."""
    if threading.current_thread() is not threading.main_thread():
        return build(signature)
    pool = ThreadPoolExecutor(1)
    try:
        return pool.submit(build, signature).result()
    finally:
        pool.shutdown(wait=not sys.exc_info()[0])


def is_cached(dispatcher: Any) -> bool:
    """Whether the disk holds a kernel's machine code for this processor. Asking starts no compiler."""
    index = getattr(dispatcher._cache, "_cache_file", None)
    processor = dispatcher.targetctx.codegen().magic_tuple()
    return index is not None and any(processor in key for key in index._load_index())


def reordering_kernel(function: Callable[..., Any]) -> Any:
    """A kernel whose sums may be taken in any order, so that they vectorise."""
    return kernel(function, fastmath={"contract", "reassoc"})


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
