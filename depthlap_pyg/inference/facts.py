"""The `Evidence` of typed edges. Each relation's message takes the place of the neighbour's own row."""

from dataclasses import replace

import torch
from torch import Tensor

from ..data.arcs import Arcs
from ..data.edges import Edges
from ..data.graph import Graph
from ..data.region import Region
from ..nn.linked import Links, add_sums
from .evidence import Evidence
from .fitted_rows import OldRows
from .predictor import Predictor


def places(ids: Tensor, table: OldRows) -> Tensor:
    """Each node's place in `ids`, or -1."""
    place = torch.full_like(table.fit_id, -1)
    return place.index_copy_(0, ids, torch.arange(len(ids), device=ids.device))


def read_facts(predictor: Predictor, facts: Edges, table: OldRows, ids: Tensor) -> Evidence:
    """About the unknown nodes `ids`."""
    relations, place = predictor.relations, places(ids, table)
    assert relations is not None
    arcs = Arcs.into(facts, place, table.dtype)
    inner = relations.weighted(arcs[place[arcs.sender] >= 0])
    inner = replace(inner, sender=place[inner.sender])
    evidence = from_known(predictor, arcs[table.known[arcs.sender]], table, ids, inner)
    if not (len(inner) and predictor.recipe.neighbours_alike):
        return evidence
    return replace(evidence, links=Links(inner, relations.carried, relations.offset))


def from_known(predictor: Predictor, arcs: Arcs, table: OldRows, ids: Tensor, inner: Arcs) -> Evidence:
    """The sum of these arcs' messages. The variance sees the `inner` ones as plain edges."""
    relations, space, kind = predictor.relations, predictor.space, table.kind(ids)
    assert relations is not None
    a = predictor.node_weights(table.fit_id[arcs.sender], table.dtype)
    arcs = relations.weighted(arcs if a is None else arcs.scaled(a[:, 0]))
    mass = arcs.weight.new_zeros(len(ids)).index_add(0, arcs.receiver, arcs.weight)[:, None]
    first = mass * space.center(kind).to(mass)
    for some in arcs.pieces(space.width):
        messages = relations.carried(some, centered(predictor, table, some.sender)) + relations.offset(some)
        add_sums(predictor.backend, first, some.by_receiver, messages.to(first))
    edges = Edges(torch.stack([inner.receiver, inner.sender]), inner.weight.detach(), None, len(ids))
    region = Region.whole(Graph.of(edges, len(ids)))
    return Evidence(region, None, first, torch.zeros_like(first), mass, torch.zeros_like(mass), kind)


def centered(predictor: Predictor, table: OldRows, ids: Tensor) -> Tensor:
    return table.rows(ids) - predictor.space.center(table.kind(ids)).to(table.dtype)
