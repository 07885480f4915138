"""What an edge tells an unknown node. A new kind of message is a subclass of `Messages`, listed here."""

from ...data.edges import Edges
from .base import Messages, Reader
from .neighbours import Neighbours
from .ratings import Ratings
from .relations import Relations

__all__ = ["LEARNED", "NEIGHBOURS", "Messages", "Ratings", "Reader", "Relations", "kind_for"]

NEIGHBOURS = Neighbours()  # It learns nothing, so no model stores it.
LEARNED: dict[str, type[Messages]] = {kind.name: kind for kind in (Relations, Ratings)}


def kind_for(edges: Edges | None) -> type[Messages]:
    """Return the kind of message that `edges` carry: relations, ratings, or else plain neighbours."""
    if edges is not None:
        for kind in LEARNED.values():
            if kind.suits(edges):
                return kind
    return Neighbours
