"""Names in place of ids. A name is known by its text, so 7 and "7" are one node, as they are in a file."""

import itertools
import math
import re
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence, Sized
from dataclasses import replace
from functools import partial
from numbers import Number
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse
import torch
from numpy import ndarray

from ..errors import InputError, warn
from ..inference.result import Prediction
from ..named.containers import to_vectors
from ..named.edge_containers import to_edges
from ..named.graphs import from_triples, with_relations
from ..named.matching import as_text, find_rows, take_rows
from ..named.records import SIDES, NamedEdges, SideId, Vectors, counted, shown
from .arrivals import NO_IDS
from .updates import Action, Change

_SURROGATE = re.compile("[\ud800-\udfff]")


class NamedPrediction(Prediction):
    """A `Prediction` whose `names` gives the node of each row, as the caller spelled it."""

    names: list[Hashable]


def has_names(table: Any) -> bool:
    """Whether it is a dict, a frame or gensim's vectors, or a gensim model that was meant to be."""
    return isinstance(table, Mapping | Vectors) or any(
        hasattr(table, mark) for mark in ("iloc", "key_to_index", "wv")
    )


class Names:
    """A removed node's name is free at once, but is known until it is erased. It is then None."""

    def __init__(
        self, nodes: list[str | None], relations: list[str] | None = None, sides: list[int] | None = None
    ) -> None:
        """`relations` are the model's, and then later ones. `sides` has the width of each one's features."""
        self.texts, self.relations, self.sides, self._removed = nodes, relations, sides, list[int]()
        self._ids: dict[Any, int] = {text: i for i, text in enumerate(nodes) if text is not None}

    def stored(self, num_nodes: int) -> dict[str, Any]:
        """The arguments that make it again, without the removed names."""
        return {"nodes": self.present(num_nodes), "relations": self.relations, "sides": self.sides}

    def prepare(self, change: Change, first_id: int) -> list[Callable[[], Any]]:
        """Name its new nodes, in place of any that a failed change left. Returns the steps that show."""
        for text in self.texts[first_id:]:
            self._ids.pop(text, None)
        self.texts[first_id:] = change.node_names
        self._ids.update(zip(change.node_names, itertools.count(first_id)))
        if change.action is Action.REMOVE:
            ids = change.ids.tolist()
            return [partial(self._removed.extend, ids), partial(list, map(self._ids.pop, self.of(ids)))]
        if change.relation_names:
            return [partial(setattr, self, "relations", [*(self.relations or ()), *change.relation_names])]
        return []

    def removed(self) -> set[str]:
        return set(self.of(self._removed))

    def present(self, num_nodes: int) -> list[str | None]:
        texts = self.texts[:num_nodes]
        for i in self._removed:
            texts[i] = None
        return texts

    def of(self, ids: Iterable[int]) -> list[Any]:
        return [self.texts[i] for i in ids]

    def text(self, name: Any) -> str:
        """With two sides, a node is given as "target:7" or as ("target", 7)."""
        if self.sides is None:
            return text_of(name)
        side, own = name if isinstance(name, tuple) and len(name) == 2 else text_of(name).partition(":")[::2]
        if side not in (*SIDES, 0, 1) or name in SIDES:
            raise InputError(
                f"This stream has two sides, and {shown(name)} does not say which it is on. Write a node of "
                "the edges' first column as 'source:NAME', and one of the second as 'target:NAME'."
            )
        return text_of(SideId(SIDES.index(side) if side in SIDES else int(side), own))

    def find(self, text: str, num_nodes: int) -> int | None:
        found = self._ids.get(text)
        return None if found is None or found >= num_nodes else found

    @staticmethod
    def listed(names: Any, argument: str = "ids") -> list[Hashable]:
        if isinstance(names, str | bytes) or not isinstance(names, Iterable):
            raise InputError(f"{argument} must be a list of names, but is {shown(names)}. Put it in a list.")
        return names.tolist() if hasattr(names, "tolist") else list(names)

    def ids(self, names: Iterable[Hashable], num_nodes: int) -> ndarray:
        """-1 for a name without a node."""
        ids = (self.find(self.text(name), num_nodes) for name in names)
        return np.array([-1 if found is None else found for found in ids], np.int64)

    def relation_numbers(self, texts: Sequence[str]) -> tuple[ndarray, list[str]]:
        """Each relation's number, and the relations that are new. Without names, a relation is its number."""
        if self.relations is None:
            if lacking := [text for text in texts if not text.isdecimal()]:
                raise InputError(
                    f"The model was fitted without the names of its relations, and one here is "
                    f"{shown(lacking[0])}. Give their numbers, or fit it through embed."
                )
            return np.array(list(map(int, texts)), np.int64), []
        number = dict(zip(self.relations, itertools.count()))
        new = writable([text for text in dict.fromkeys(texts) if text not in number])
        number |= zip(new, itertools.count(len(number)))
        return np.array([number[text] for text in texts], np.int64), new


def check_found(ids: ndarray, names: Sequence[Hashable], argument: str, remedy: str) -> ndarray:
    if len(lacking := np.flatnonzero(ids < 0)):
        which = f"{counted(len(lacking), 'node')} without a vector, such as {shown(names[lacking[0]])}"
        raise InputError(f"{argument} has {which}. {remedy}")
    return ids


def writable(texts: list[str]) -> list[str]:
    if not "".join(texts).isascii() and (broken := next(filter(_SURROGATE.search, texts), None)):
        raise InputError(
            f"The name {shown(broken)} has half a character, such as a cut emoji, which no file can hold. "
            "Cut text between characters, and decode it strictly."
        )
    return texts


def text_of(name: Any) -> str:
    if type(name) is SideId:
        return str(SideId(name.side, text_of(name.name)))
    return as_text(name if type(name) is str or type(name) is int else _plain(name))


def _plain(name: Any) -> Any:
    """The name with Python's own numbers and strings, whose text is the same in every process."""
    if isinstance(name, tuple):
        return tuple(map(_plain, name))
    name = name.item() if isinstance(name, np.generic) else name
    if isinstance(name, bytes) or (
        not isinstance(name, str | Number) and type(name).__str__ is object.__str__
    ):
        raise InputError(
            f"A name must be text, a number or a tuple of those, but one is a {type(name).__name__}. "
            "Convert or decode it."
        )
    return int(name) if isinstance(name, float) and name.is_integer() else name


class Mentions(NamedTuple):
    """A graph whose nodes are numbered in the order of their first mention."""

    names: list[Any]  # As the caller spelled them,
    texts: list[str]  # and as text.
    ends: ndarray
    weight: Any
    relation: ndarray | None  # Places among `relations`.
    relations: list[str]

    @classmethod
    def read(
        cls, graph: Any, weight: Any, edge_type: Any, typed: bool, two_sided: bool, signed: bool
    ) -> Self:
        edges = _named_edges(graph, edge_type, typed, two_sided)
        if edges.refusal and not signed:
            raise InputError(edges.refusal)
        if edges.weight is not None and weight is not None:
            raise InputError("edge_weight cannot go with edges that carry their own weights. Drop one.")
        names, texts, ends = list(edges.ids), list(map(text_of, edges.ids)), edges.index
        if len(set(texts)) < len(texts):
            first = dict[str, tuple[int, Hashable]]()
            places = [first.setdefault(t, (len(first), n))[0] for t, n in zip(texts, names, strict=True)]
            names, texts, ends = [name for _, name in first.values()], list(first), np.array(places)[ends]
        weight = weight if edges.weight is None else torch.from_numpy(edges.weight)
        return cls(names, texts, ends, weight, edges.relation, list(map(text_of, edges.relation_names)))

    def sorted(self) -> "Mentions":
        """The same in an order that depends on nothing but the names."""
        order = sorted(range(len(self.texts)), key=self.texts.__getitem__)
        names, texts = [self.names[i] for i in order], [self.texts[i] for i in order]
        return self._replace(names=names, texts=texts, ends=np.argsort(order)[self.ends])

    def edge_type(self, names: Names) -> tuple[ndarray | None, list[str]]:
        """Each edge's relation as a number, and the relations that the stream does not know yet."""
        if self.relation is None:
            return None, []
        numbers, new = names.relation_numbers(self.relations)
        return numbers[self.relation], new


def _named_edges(graph: Any, edge_type: Any, typed: bool, two_sided: bool) -> NamedEdges:
    """The stream decides whether triples are facts, since a few edges are too few to tell from."""
    if edge_type is None and not (typed or two_sided) and (plain := _plain_edges(graph)) is not None:
        return plain
    edges = graph
    if not isinstance(graph, NamedEdges):
        edges = to_edges(graph, "weight", "edge_index", typed and edge_type is None, two_sided, signed=True)
    if two_sided and edges.index.size and not isinstance(graph, list):  # A matrix names removed nodes too.
        used, index = np.unique(edges.index.ravel(), return_inverse=True)
        edges = replace(edges, ids=[edges.ids[i] for i in used.tolist()], index=index.reshape(2, -1))
    if edge_type is not None:
        listed = Names.listed(edge_type, "edge_type")
        if edges.relation is not None or len(listed) != edges.index.shape[1]:
            raise InputError("edge_type must name a relation for each edge, and the edges must carry none.")
        return with_relations(edges, listed)
    if edges.relation is not None and not typed:
        warn(f"{edges.origin} has relations, which are ignored, since the model was fitted without any.")
        return replace(edges, relation=None, relation_names=())
    return edges


def _plain_edges(graph: Any) -> NamedEdges | None:
    """An ordinary, sound list. `to_edges` takes any other, but takes longer than embedding one node."""
    if type(graph) is not list:
        return None
    triples = []
    for edge in graph:
        if type(edge) not in (tuple, list) or len(edge) not in (2, 3):
            return None
        weight = edge[2] if len(edge) == 3 else None
        is_plain = type(edge[0]) in (str, int) and type(edge[1]) in (str, int)
        if not (is_plain and (weight is None or (type(weight) in (int, float) and 0 <= weight < math.inf))):
            return None
        triples.append((edge[0], edge[1], weight))
    return from_triples(triples, "edge_index")


def types_of(node_type: Any, names: Sequence[Hashable]) -> ndarray | None:
    if node_type is None:
        return None
    if not hasattr(node_type, "keys"):
        raise InputError(
            f"node_type must have names, like the stream's nodes, but is a {type(node_type).__name__}. "
            "Pass a dict from name to type."
        )
    if not all(name in node_type for name in names):
        node_type, names = {text_of(key): kind for key, kind in node_type.items()}, [*map(text_of, names)]
    if lacking := [name for name in names if name not in node_type]:
        raise InputError(
            f"node_type lacks {counted(len(lacking), 'node')}, such as {shown(lacking[0])}. Add them."
        )
    return np.array([node_type[name] for name in names]) if names else NO_IDS


def as_vectors(table: Any, argument: str) -> Vectors:
    """The command line passes tables that it has read."""
    return table if isinstance(table, Vectors) else to_vectors(table, argument)


def feature_rows(features: Any, nodes: Sequence[Hashable], names: Names) -> Any:
    """A row for each node, of zeros if it has no features. None if that holds for all."""
    return _rows(features, nodes) if names.sides is None else _sides_rows(features, nodes, names.sides)


def _rows(features: Any, names: Sequence[Hashable]) -> Any:
    if not has_names(features):
        raise InputError(
            f"features must have names, like the stream's nodes, but is a {type(features).__name__}. "
            "Pass a dict from name to features, or a frame indexed by name."
        )
    if isinstance(features, Mapping) and all(name in features for name in names):
        features = {name: features[name] for name in names}  # So that a large dict costs nothing.
    if isinstance(features, Sized) and not len(features):
        return None
    table = as_vectors(features, "features")
    rows = find_rows(map(text_of, names), [text_of(name) for name in table.row_ids])
    return None if (rows < 0).all() else take_rows(table.x, rows)


def _sides_rows(features: Any, names: Sequence[Any], widths: Sequence[int]) -> Any:
    """For `SideId`s, and a pair of tables. Each side has columns of its own."""
    if not isinstance(features, tuple) or len(features) != 2:
        raise InputError("features must be a pair, one for each side, of which one may be None.")
    blocks = []
    for side, (table, width) in enumerate(zip(features, widths, strict=True)):
        own = np.array([name.side == side for name in names])
        wanted = [name.name for name in names if name.side == side]
        rows = None if table is None else _rows(table, wanted)
        if rows is not None and rows.shape[1] != width:
            raise InputError(
                f"The features of the {SIDES[side]}s have {counted(rows.shape[1], 'column')}, but had "
                f"{width:,} when the stream was started. Encode old and new nodes alike."
            )
        places = np.where(own, own.cumsum() - 1, -1)
        block = np.zeros((len(names), width)) if rows is None else take_rows(rows, places)
        blocks.append(scipy.sparse.csr_array(block))
    return scipy.sparse.hstack(blocks, "csr") if any(widths) else None
