"""Nodes that have names."""

from typing import Any


def __getattr__(name: str) -> Any:
    """Release 0.1.0 defined `embed` here. It needs torch, which the file readers must not wait for."""
    if name != "embed":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from .embedding import embed

    return embed
