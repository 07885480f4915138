"""Where the machine code of kernels is kept between processes.

Numba tries `NUMBA_CACHE_DIR`, the source's `__pycache__` and the user's cache, and takes the first that it
can write. By itself it would pass over a read-only folder that holds the code already, as that of a container
image does, and so compile at every start.
"""

import ast
import hashlib
import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from numba.core import caching, config

# By position, since Numba has renamed these classes.
_NUMBAS_LOCATORS: list[Any] = caching.CacheImpl._locator_classes
_InGivenFolder, _BesideSource, _InUsersCache = _NUMBAS_LOCATORS[:3]


class _WithoutWriting(_InUsersCache):  # type: ignore[misc, valid-type]
    """Numba's last resort for a kernel's folder, which it accepts although it cannot be written."""

    def ensure_cache_path(self) -> None:
        pass


class _Storage(caching.CompileResultCacheImpl):
    _locator_classes = (*_NUMBAS_LOCATORS, _WithoutWriting)  # type: ignore[assignment]


class _CacheFiles:
    """One kernel's files in several folders. All folders are read, in order, and the last is written."""

    def __init__(self, files: list[caching.IndexDataCacheFile]) -> None:
        self._files = files

    def load(self, key: tuple) -> tuple | None:
        for file in self._files:
            with suppress(OSError):  # The folder may belong to another user.
                code = file.load(key)
                if code is not None:
                    return code
        return None

    def save(self, key: tuple, code: tuple) -> None:
        with suppress(OSError):  # The kernel runs all the same, and the next process compiles it again.
            self._files[-1].save(key, code)

    def flush(self) -> None:
        self._files[-1].flush()

    def stored_keys(self) -> list[tuple]:
        """List Numba's keys for the stored code. Each holds the argument types and the kind of processor."""
        keys = []
        for file in self._files:
            with suppress(OSError):
                keys.extend(file._load_index())
        return keys


class KernelCache(caching.FunctionCache):
    """Numba's cache of one function, which also reads the folders that Numba skipped as read-only.

    Creating it raises `RuntimeError` if the function has no source file.
    """

    _impl_class = _Storage  # type: ignore[assignment]

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        name = self._impl.filename_base
        stamp = self._impl.locator.get_source_stamp()
        folders = [*_folders_before(self.cache_path, function), self.cache_path]
        self.files = _CacheFiles([caching.IndexDataCacheFile(folder, name, stamp) for folder in folders])
        self._cache_file = self.files  # type: ignore[assignment]


def _folders_before(chosen: str, function: Callable[..., Any]) -> list[str]:
    """Return the folders that Numba tried for a function before it came to the `chosen` one."""
    locators = [_BesideSource, _InUsersCache]
    if config.CACHE_DIR:  # type: ignore[attr-defined]
        locators.insert(0, _InGivenFolder)
    source = inspect.getfile(function)
    folders = [locator(function, source).get_cache_path() for locator in locators]
    return folders[: folders.index(chosen)] if chosen in folders else []


@cache
def source_digest(path: Path) -> str:
    """Return a short hash of a module's source, and of every module that it imports by a relative path.

    The recursion ends because the package's imports run one way.
    """
    source = path.read_bytes() if path.is_file() else b""
    digest = hashlib.sha256(source)
    for statement in ast.parse(source).body:
        if isinstance(statement, ast.ImportFrom) and statement.level:
            package = path.parents[statement.level - 1]
            origin = package.joinpath(*(statement.module or "").split("."))
            for imported in statement.names:
                digest.update(source_digest(_file_of(origin, imported.name)).encode())
    return digest.hexdigest()[:12]


def _file_of(origin: Path, name: str) -> Path:
    """Return the file that `from origin import name` reads. `origin` is a module's path without a suffix."""
    for candidate in (origin / f"{name}.py", origin / "__init__.py", origin.with_suffix(".py")):
        if candidate.is_file():
            return candidate
    return origin
