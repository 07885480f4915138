"""Edges whose ends are given by name."""

import math
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy import ndarray

from ..errors import InputError, warn
from ..named.edge_containers import Hints
from ..named.graphs import from_triples
from ..named.records import NamedEdges
from ..reading.arguments import Arguments
from ..reading.by_name import named_edges
from ..reading.graphs import is_of_pyg
from .names import Names, text_of


class Mentions(NamedTuple):
    """A graph whose nodes are numbered in the order in which it first mentions them."""

    names: list[Any]  # Of the nodes, as the caller spelled them.
    texts: list[str]  # The same names as text, all distinct.
    ends: ndarray  # [2, E] Places among the names.
    weight: Any  # [E] As the caller gave them and not yet checked, or None.
    relation: ndarray | None  # [E] Places among `relations`.
    relations: list[str]

    @classmethod
    def read(
        cls, graph: Any, weight: Any, edge_type: Any, *, typed: bool, two_sided: bool, signed: bool
    ) -> Self:
        """Read a graph in any form that `embed` takes, with the caller's `edge_weight` and `edge_type`.

        `typed` says whether triples are facts, and `signed` whether the edges' numbers may be negative.
        """
        edges = _named_edges(graph, weight, edge_type, typed, two_sided)
        if edges.refusal and not signed:
            raise InputError(edges.refusal)
        weight = None if edges.weight is None else torch.from_numpy(edges.weight)
        names = list(edges.ids)
        texts = list(map(text_of, names))
        graph = cls(
            names, texts, edges.index, weight, edges.relation, list(map(text_of, edges.relation_names))
        )
        return graph if len(set(texts)) == len(texts) else graph._with_distinct_texts()

    def _with_distinct_texts(self) -> Self:
        """Return the graph in which names of the same text, such as 7 and "7", are the first of them."""
        place_of: dict[str, int] = {}
        names: list[Any] = []
        for name, text in zip(self.names, self.texts, strict=True):
            if text not in place_of:
                place_of[text] = len(names)
                names.append(name)
        places = np.array([place_of[text] for text in self.texts])
        return self._replace(names=names, texts=list(place_of), ends=places[self.ends])

    def sorted(self) -> Self:
        """Return the same graph with its nodes numbered in the order of their texts."""
        order = sorted(range(len(self.texts)), key=self.texts.__getitem__)
        return self._replace(
            names=[self.names[place] for place in order],
            texts=[self.texts[place] for place in order],
            ends=np.argsort(order)[self.ends],
        )

    def edge_type(self, names: Names) -> tuple[ndarray | None, list[str]]:
        """Return each edge's relation as the stream numbers it, or None, and the relations new to it."""
        if self.relation is None:
            return None, []
        numbers, new = names.relation_numbers(self.relations)
        return numbers[self.relation], new


def _named_edges(graph: Any, weight: Any, edge_type: Any, typed: bool, two_sided: bool) -> NamedEdges:
    """Read a graph. `typed` decides whether triples are facts, since a few edges are too few to tell from."""
    if weight is None and edge_type is None and not typed and not two_sided:
        plain = _plain_edges(graph)
        if plain is not None:
            return plain
    hints = Hints("edge_index", two_sided, holds_facts=typed and edge_type is None)
    edges, _ = named_edges(Arguments(None, graph, weight, edge_type=edge_type), hints)
    if (two_sided or is_of_pyg(graph)) and edges.index.size and not isinstance(graph, list):
        # A matrix has a row for every node, also for one that was removed.
        used, index = np.unique(edges.index.ravel(), return_inverse=True)
        edges = replace(edges, ids=[edges.ids[place] for place in used.tolist()], index=index.reshape(2, -1))
    if edges.relation is not None and not typed and edge_type is None:
        warn(f"{edges.origin} has relations, which are ignored, since the model was fitted without any.")
        return replace(edges, relation=None, relation_names=())
    return edges


def _plain_edges(graph: object) -> NamedEdges | None:
    """Read a sound list of pairs or weighted pairs of strings and integers, and return None for all else.

    `to_edges` takes every form and explains every fault, but it takes longer than embedding one node does.
    """
    if type(graph) is not list:
        return None
    triples = []
    for edge in graph:
        if type(edge) not in (tuple, list):
            return None
        if len(edge) == 2:
            source, target = edge
            weight = None
        elif len(edge) == 3:
            source, target, weight = edge
        else:
            return None
        if type(source) not in (str, int) or type(target) not in (str, int):
            return None
        if weight is not None and not (type(weight) in (int, float) and 0 <= weight < math.inf):
            return None
        triples.append((source, target, weight))
    return from_triples(triples, "edge_index")
