"""Exceptions and warnings, and the import of optional packages."""

import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib import import_module
from types import FrameType, ModuleType

_SILENCED = ContextVar[tuple[type[Warning], ...]]("silenced", default=())
_PRINTER = ContextVar[Callable[[str], None] | None]("printer", default=None)


class DepthLapError(Exception):
    """Base of every error that this package raises on purpose."""


class InputError(DepthLapError, ValueError):
    """An argument or an input file cannot be used. The message gives the cause and a remedy."""


class NotFittedError(DepthLapError, RuntimeError):
    """The model was used before `fit`."""


class StorageError(DepthLapError, OSError):
    """A model or a stream could not be read or written."""


class MissingPackageError(DepthLapError, ImportError):
    """An optional package is needed and not installed."""


class DepthLapWarning(UserWarning):
    """Base of every warning of this package."""


class ConvergenceWarning(DepthLapWarning):
    """A solve may be less accurate than `tol` asks."""


class UnreachedWarning(DepthLapWarning):
    """Some new nodes have no path to a trusted row."""


class BlindFitWarning(DepthLapWarning):
    """On held-out old nodes, the fitted model does no better than a guess that ignores the graph."""


class UnseenRelationWarning(DepthLapWarning):
    """Some facts have a relation that `fit` never saw."""


@contextmanager
def silenced(*categories: type[Warning]) -> Iterator[None]:
    """Drop these warnings of ours, in this thread alone. `catch_warnings` would change the whole process."""
    token = _SILENCED.set(_SILENCED.get() + categories)
    try:
        yield
    finally:
        _SILENCED.reset(token)


@contextmanager
def printed_by(printer: Callable[[str], None]) -> Iterator[None]:
    """Hand our warnings' messages to `printer` instead, in this thread alone."""
    token = _PRINTER.set(printer)
    try:
        yield
    finally:
        _PRINTER.reset(token)


def warn(message: str, category: type[Warning] = DepthLapWarning) -> None:
    """Warn at the line of the user's program, however deep the call is."""
    if issubclass(category, _SILENCED.get()):
        return
    if printer := _PRINTER.get():
        return printer(message)
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame and frame.f_globals.get("__name__", "").startswith(("depthlap_pyg", "torch")):
        frame, level = frame.f_back, level + 1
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
