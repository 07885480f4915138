"""Exceptions and warnings, and the import of optional packages."""

import re
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from importlib import import_module
from types import FrameType, ModuleType

_SILENCED = ContextVar[tuple[type[Warning], ...]]("silenced", default=())
_PRINTER = ContextVar[Callable[[str], None] | None]("printer", default=None)
_ROW_NAME = ContextVar[Callable[[int], str] | None]("row_name", default=None)


class DepthLapError(Exception):
    """Base of every error that this package raises on purpose."""


class InputError(DepthLapError, ValueError):
    """An argument or an input file cannot be used. The message gives the cause and a remedy."""


class ConvergenceError(InputError):
    """A solve could not reach `tol`, so that its rows might be wrong."""


class NotFittedError(DepthLapError, RuntimeError):
    """The model was used before `fit`."""


class StorageError(DepthLapError, OSError):
    """A model or a stream could not be read or written."""


class MissingPackageError(DepthLapError, ImportError):
    """An optional package is needed and not installed."""


class DepthLapWarning(UserWarning):
    """Base of every warning of this package."""


class ConvergenceWarning(DepthLapWarning):
    """Rounding may have left a solve a little less accurate than `tol` asks."""


class UnreachedWarning(DepthLapWarning):
    """Some new nodes have no path to a trusted row."""


class BlindFitWarning(DepthLapWarning):
    """On held-out old nodes, the fitted model does no better than a guess that ignores the graph."""


class UnseenRelationWarning(DepthLapWarning):
    """Some facts have a relation that `fit` never saw."""


@contextmanager
def _holding(variable: ContextVar, value: object) -> Iterator[None]:
    """Give a context variable this value within a block."""
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def silenced(*categories: type[Warning]) -> AbstractContextManager[None]:
    """Drop these warnings of ours, in this thread alone. `catch_warnings` would change the whole process."""
    return _holding(_SILENCED, _SILENCED.get() + categories)


def printed_by(printer: Callable[[str], None]) -> AbstractContextManager[None]:
    """Hand our warnings' messages to `printer` instead, in this thread alone."""
    return _holding(_PRINTER, printer)


def rows_named_by(name: Callable[[int], str] | None) -> AbstractContextManager[None]:
    """Let errors within a block call a row by `name(row)`, since its number would mislead the user."""
    return _holding(_ROW_NAME, name)


def row_name(row: int) -> str:
    """Return the words by which an error names a row of the table: see `rows_named_by`."""
    name = _ROW_NAME.get()
    return name(row) if name else f"row {row}"


@contextmanager
def reworded(wordings: Mapping[str, str], prefix: str = "") -> Iterator[None]:
    """Put an `InputError` of the block in the caller's terms: each key's wording for it, after a `prefix`.

    A key stays where it is part of a longer name, is quoted as a user's id is, or follows a number.
    """
    try:
        yield
    except InputError as error:
        message = str(error)
        if wordings:
            keys = "|".join(map(re.escape, wordings))
            pattern = rf"(?<![\w'.])(?<!\d )({keys})(?![\w'])"
            message = re.sub(pattern, lambda found: wordings[found[1]], message)
        error.args = (prefix + message,)
        raise


def warn(message: str, category: type[Warning] = DepthLapWarning) -> None:
    """Warn at the line of the user's program, however deep the call is."""
    if issubclass(category, _SILENCED.get()):
        return
    printer = _PRINTER.get()
    if printer is not None:
        printer(message)
        return
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame and frame.f_globals.get("__name__", "").startswith(("depthlap_pyg", "torch")):
        frame = frame.f_back
        level += 1
    warnings.warn(message, category, stacklevel=level)


def require(module: str, extra: str) -> ModuleType:
    """Import an optional package, or say which extra brings it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise MissingPackageError(
            f"This needs {module}, which did not import ({error}). Install depthlap_pyg with its "
            f'"{extra}" extra: pip install ".[{extra}]" in the checkout.'
        ) from error
