"""What an entry point hands to the reader."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from ..inference.predictor import Predictor

WEIGHTS = "edge_weight"
RELATIONS = "edge_type"


@dataclass(frozen=True)
class Attributes:
    """Where a data object holds what. The fields are named after the arguments of `EmbedNewNodes`."""

    attr: str = "x"
    mask_attr: str | None = "new_mask"
    features_attr: str | None = None
    old_edges_attr: str | None = None
    weight_attr: str | None = WEIGHTS
    relation_attr: str | None = RELATIONS


class Arguments(NamedTuple):
    """The arguments of a call, unchecked. The first ten are those of `DepthLap.predict`."""

    x: Any  # Without a `graph`, a data object that holds its own tables.
    graph: Any = None
    edge_weight: Any = None
    new_mask: Any = None
    features: Any = None
    trusted: Any = None
    num_nodes: Any = None
    n_id: Any = None
    node_type: Any = None
    edge_type: Any = None

    predictor: Predictor | None = None  # Of the model that is to predict, or None if one is to be fitted.
    device: torch.device | None = None  # Where to put it all. By default, where the table is.
    holds_facts: bool | None = None  # Whether triples are (head, relation, tail), if the model tells.
    attributes: Attributes = Attributes()
    weight_keyword: str | None = None  # The entry point's own for naming the weights, if it has one.
    # These are of `embed`, where even an array's nodes go by name: by their rows' numbers.
    goes_by_name: bool = False
    old_graph: Any = None
    weight: str | None = "weight"


@dataclass
class GivenNodes:
    """What a data object and the keywords say of the nodes of one type, unchecked."""

    new_mask: Any = None
    features: Any = None
    trusted: Any = None
    num_nodes: Any = None
    n_id: Any = None
    node_type: Any = None
    x: Any = None  # The object's own, which may hold features, ids or the table.
    counted: int = 0  # How many of them its attributes, or a matrix of edges, have rows for.

    @property
    def at_least(self) -> int:
        """How many nodes there must be, by the attributes and the mask."""
        return max([self.counted, *getattr(self.new_mask, "shape", ())])


@dataclass
class GivenEdges:
    """What a data object and the keywords say of the edges of one type, unchecked."""

    graph: Any  # In any form without node types.
    edge_weight: Any = None
    edge_type: Any = None
    is_adj_t: bool = False
    e_id: Any = None  # A loader's id for each edge.
    refusal: str = ""  # See `Edges`.
