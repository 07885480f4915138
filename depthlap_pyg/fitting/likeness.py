"""Whether a graph says anything about a table, measured without a model.

Two nodes that share a neighbour have like rows in nearly every embedding, even where neighbours themselves
are unlike, as users and items are. Edges in another numbering than the table's destroy that.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from ..data.edges import Edges
from ..data.graph import Graph
from ..inference.fitted_rows import OldRows
from ..utils.sampling import sample
from .losses import masks_by_kind
from .maps import inverse_power

MOST_NODES = 1000  # Of one type, from each of which a walk of two steps finds a pair.
_FEWEST_PAIRS = 30
_LARGEST_ERROR = 0.1
_SURE = 3  # Standard errors.
_NEGLIGIBLE = 0.02
_LIKENESS_OF_ARRIVALS = 0.15
_MOST_EDGES = 200_000  # That the numbering of a graph is checked on.


class Likeness(NamedTuple):
    """How like the rows of two nodes with a shared neighbour are: 1 if equal, and 0 as for strangers."""

    mean: float
    standard_error: float

    @property
    def is_real(self) -> bool:
        """Whether it is more than chance gives."""
        return self.mean > max(_SURE * self.standard_error, _NEGLIGIBLE)

    @property
    def at_most(self) -> float:
        """A value that it surely does not exceed."""
        return self.mean + _SURE * self.standard_error


def likeness_by_type(graph: Graph, table: OldRows, column_scale: Tensor | None = None) -> dict[int, Likeness]:
    """For each node type, measure the likeness of known rows of `table` that share a neighbour in `graph`.

    Without types, all nodes are of type 0. A type with too few such pairs to tell is left out.
    `column_scale`, [d], multiplies the columns first.
    """

    def rescale(rows: Tensor) -> Tensor:
        return rows if column_scale is None else rows * column_scale

    rng = np.random.default_rng(0)
    tables = {0: table}
    if table.node_type is not None:
        node_type = table.node_type[: len(table.known)]
        tables = {
            one: replace(table, known=table.known & (node_type == one), node_type=None)
            for one in node_type.unique().tolist()
        }
    by_type = {}
    for one, own in tables.items():
        found = _measure(_pairs_with_a_shared_neighbour(graph, own.known, rng), own, rescale, rng)
        if found is not None:
            by_type[one] = found
    return by_type


def links_strangers(index: Tensor, table: OldRows, usual: float | None) -> bool:
    """Whether the edges `index`, [2, E], show hardly any likeness in `table`, whose graph had `usual`.

    That is the mark of edges in another numbering. `table.known` has an entry for each node.
    """
    if not usual:
        return False
    if index.size(1) > _MOST_EDGES:  # Keep all edges of some nodes, so that their neighbours come in pairs.
        index = index[:, (index % (2 * index.size(1) // _MOST_EDGES + 1) == 0).any(0)]
    num_nodes = len(table.known)
    graph = Graph.of(Edges(index, None, None, num_nodes), num_nodes)
    lowest = min(likeness_by_type(graph, table).values(), key=lambda found: found.at_most, default=None)
    # Nodes that have really just arrived show far less likeness than those that the table was trained on.
    least_expected = min(usual / 3, _LIKENESS_OF_ARRIVALS)
    return lowest is not None and not lowest.is_real and lowest.at_most < least_expected


def shows_any_likeness(graph: Graph, table: OldRows) -> bool:
    """Whether any likeness shows, among neighbours too, when all directions of the rows count alike.

    In some tables one direction that has nothing to do with the graph holds nearly all of the variance.
    """
    rng = np.random.default_rng(0)
    some_rows = table.rows(sample(table.known, MOST_NODES, rng))
    whitening = inverse_power(some_rows - some_rows.mean(0), 0.5)
    entries = sample(graph.row < graph.col, MOST_NODES, rng)
    neighbours = torch.stack([graph.row[entries], graph.col[entries]]).long()
    for pairs in (neighbours, _pairs_with_a_shared_neighbour(graph, table.known, rng)):
        found = _measure(pairs, table, lambda rows: rows @ whitening, rng)
        if found is not None and found.is_real:
            return True
    return False


def _measure(
    pairs: Tensor, table: OldRows, rescale: Callable[[Tensor], Tensor], rng: np.random.Generator
) -> Likeness | None:
    """Return the likeness of the rows of `pairs` of known nodes, [2, pairs], as `rescale` leaves them."""
    if pairs.size(1) < _FEWEST_PAIRS:
        return None

    # Random known nodes show where each type's rows lie, and which direction strangers share.
    strangers = sample(table.known, MOST_NODES, rng)
    ids = torch.cat([pairs.flatten(), strangers])
    is_stranger = torch.arange(len(ids), device=ids.device) >= pairs.numel()
    rows = rescale(table.rows(ids))
    node_type = None if table.node_type is None else table.node_type[ids]
    for members in masks_by_kind(node_type, rows):
        own = rows[members]
        is_own_stranger = is_stranger[members]
        directions = normalize(own - own[is_own_stranger].mean(0), eps=1e-30)
        # A type that is too rare to have strangers gets zeros.
        rows[members] = (directions - directions[is_own_stranger].mean(0)).nan_to_num()

    left, right = rows[~is_stranger].chunk(2)
    typical_square = (left.square().sum(1).mean() * right.square().sum(1).mean()).sqrt()
    products = (left * right).sum(1) / typical_square.clamp_min(1e-6)
    spread, mean = torch.stack(torch.std_mean(products)).tolist()
    standard_error = spread / len(products) ** 0.5
    return Likeness(mean, standard_error) if standard_error < _LARGEST_ERROR else None


def _pairs_with_a_shared_neighbour(graph: Graph, known: Tensor, rng: np.random.Generator) -> Tensor:
    """Draw distinct pairs of nodes, [2, pairs], that are marked in `known` and have a neighbour in common."""
    degree = graph.rowptr.diff()
    starts = sample(known & (degree > 0), MOST_NODES, rng)
    if len(starts) == 0:
        return starts.expand(2, 0)
    starts = starts.repeat(MOST_NODES // len(starts))  # A small graph gives several pairs for each node.
    middle = _random_neighbours(graph, starts, rng)
    ends = _random_neighbours(graph, middle, rng)
    pairs = torch.stack([starts, ends])[:, known[ends] & (ends != starts)]
    keys = (pairs.amin(0) * graph.num_nodes + pairs.amax(0)).unique()
    return torch.stack([keys // graph.num_nodes, keys % graph.num_nodes])


def _random_neighbours(graph: Graph, ids: Tensor, rng: np.random.Generator) -> Tensor:
    """Draw one neighbour for each of the nodes `ids`, all of which have some."""
    first = graph.rowptr[ids]
    degree = graph.rowptr[ids + 1] - first
    chance = torch.from_numpy(rng.random(len(ids))).to(ids.device)
    return graph.col[first + (chance * degree).long()].long()
