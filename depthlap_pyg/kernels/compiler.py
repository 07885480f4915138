"""The decorators that compile functions with Numba.

Python calls a `kernel`. Only compiled code calls a `helper`, a `leaf` or an `inlined` function. The
decorators return `Any`, since compiled code passes NumPy's scalars where annotations say `int` or `float`.
"""

import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import numba

from .disk_cache import KernelCache, source_digest

_OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract"}}


def kernel(function: Callable[..., Any], **options: Any) -> Any:
    """Compile a function on first use, and keep its machine code on the disk. It runs without the GIL."""
    # Numba notices an edit only in the kernel's own file, but it files the code under the kernel's name.
    function.__qualname__ += "_" + source_digest(Path(function.__code__.co_filename))
    dispatcher: Any = numba.njit(function, nogil=True, **_OPTIONS | options)
    with suppress(RuntimeError):  # A function without a source file cannot be cached.
        dispatcher._cache = KernelCache(function)

    # Code that comes from the disk does not get here. Numba's public listeners would hear the whole process.
    compile_silently = dispatcher._compiler.compile

    def compile_and_say_so(*signature: Any) -> Any:
        _explain_the_wait()
        return compile_silently(*signature)

    dispatcher._compiler.compile = compile_and_say_so
    dispatcher.compile = partial(_off_the_main_thread, dispatcher.compile)
    return dispatcher


def reordering_kernel(function: Callable[..., Any]) -> Any:
    """Compile a `kernel` whose sums may be taken in any order, so that they vectorise."""
    return kernel(function, fastmath={"contract", "reassoc"})


def helper(function: Callable[..., Any], **options: Any) -> Any:
    """Compile a function that only kernels call. Without the glue for Python, it compiles much faster."""
    options |= {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return numba.njit(function, **_OPTIONS, **options)


def leaf(function: Callable[..., Any], inline: bool = False) -> Any:
    """Compile a `helper` that neither allocates nor returns arrays, and so counts no references to them.

    Counting those of a tuple of many arrays on each call would cost more than the work on an edge does.
    """
    return helper(function, _nrt=False, forceinline=inline)


def inlined(function: Callable[..., Any]) -> Any:
    """Compile a `leaf` into its callers, for the innermost loops, where a call costs more than its body."""
    return leaf(function, inline=True)


def is_cached(dispatcher: Any) -> bool:
    """Return whether the disk holds a kernel's machine code for this processor, without compiling any."""
    if not isinstance(dispatcher._cache, KernelCache):
        return False
    processor = dispatcher.targetctx.codegen().magic_tuple()
    return any(processor in key for key in dispatcher._cache.files.stored_keys())


@cache
def _explain_the_wait() -> None:
    if sys.stderr and sys.stderr.isatty():
        print("depthlap: compiling kernels, which takes up to a minute on first use", file=sys.stderr)


def _off_the_main_thread(compile_for: Callable[[Any], Any], signature: Any) -> Any:
    """Return `compile_for(signature)`, which is run on a thread other than the main one.

    Signal handlers run in the main thread, and one that raises inside Numba can free memory twice.
    """
    if threading.current_thread() is not threading.main_thread():
        return compile_for(signature)
    pool = ThreadPoolExecutor(1)
    try:
        return pool.submit(compile_for, signature).result()
    finally:
        is_interrupted = sys.exception() is not None
        pool.shutdown(wait=not is_interrupted)
