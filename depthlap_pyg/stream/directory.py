"""Names in place of ids. A name is known by its text, so 7 and "7" are one node, as they are in a file."""

from collections.abc import Hashable, Iterable, Mapping, Sequence, Sized
from itertools import count
from numbers import Number
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy import ndarray

from ..data.inputs import Inputs
from ..errors import InputError
from ..inference.result import Prediction
from ..named.containers import to_vectors
from ..named.edge_containers import to_edges
from ..named.matching import Matched, as_text, find_rows, places_in_fit, take_rows
from ..named.records import NamedEdges, Vectors, counted, shown
from .arrivals import NO_IDS, Arrivals


class NamedPrediction(Prediction):
    """A `Prediction` whose `names` gives the node of each row, as the caller spelled it."""

    names: list[Hashable]


def has_names(table: Any) -> bool:
    """Whether it is a dict, a frame or gensim's vectors, or a gensim model that was meant to be."""
    return isinstance(table, Mapping) or any(hasattr(table, mark) for mark in ("iloc", "key_to_index", "wv"))


class Names:
    """A removed node's name is free at once, but is known until it is erased. It is then None."""

    def __init__(self, nodes: list[str | None]) -> None:
        self.texts, self._removed = nodes, list[int]()
        self._ids: dict[Any, int] = {text: i for i, text in enumerate(nodes) if text is not None}

    def stored(self) -> dict[str, Any]:
        """The arguments that make it again."""
        return {"nodes": self.texts}

    def set_from(self, first_id: int, texts: Sequence[str]) -> None:
        """Name the nodes from `first_id` on. Names left there by an `add` that failed are dropped."""
        for text in self.texts[first_id:]:
            self._ids.pop(text, None)
        self.texts[first_id:] = texts
        self._ids.update(zip(texts, range(first_id, first_id + len(texts)), strict=True))

    def remove(self, ids: list[int]) -> None:
        self._removed += ids
        for text in self.of(ids):
            del self._ids[text]

    def removed(self) -> set[str]:
        return set(self.of(self._removed))

    def present(self, num_nodes: int) -> list[str | None]:
        texts = self.texts[:num_nodes]
        for i in self._removed:
            texts[i] = None
        return texts

    def of(self, ids: Iterable[int]) -> list[Any]:
        return [self.texts[i] for i in ids]

    def find(self, name: Any, num_nodes: int) -> int | None:
        found = self._ids.get(text_of(name))
        return None if found is None or found >= num_nodes else found

    @staticmethod
    def listed(names: Any) -> list[Hashable]:
        if isinstance(names, str | bytes) or not isinstance(names, Iterable):
            raise InputError(f"ids must be a list of names, but is {shown(names)}. Put it in a list.")
        return names.tolist() if hasattr(names, "tolist") else list(names)

    def ids(self, names: Sequence[Hashable], num_nodes: int, argument: str, remedy: str) -> ndarray:
        ids = [self.find(name, num_nodes) for name in names]
        if None in ids:
            raise InputError(
                f"{argument} has {counted(ids.count(None), 'node')} without a vector, such as "
                f"{shown(names[ids.index(None)])}. {remedy}"
            )
        return np.array(ids, np.int64)


class Mentions(NamedTuple):
    """A graph by name, whose nodes are numbered in the order of their first mention."""

    names: list[Hashable]  # As the caller spelled them.
    texts: list[str]
    ends: ndarray
    weight: Any

    @classmethod
    def read(cls, graph: Any, edge_weight: Any) -> "Mentions":
        edges = graph if isinstance(graph, NamedEdges) else to_edges(graph, "weight", "edge_index")
        first = dict[str, tuple[int, Hashable]]()
        places = [first.setdefault(text_of(name), (len(first), name))[0] for name in edges.ids]
        index, names = np.array(places, np.int64)[edges.index], [name for _, name in first.values()]
        return cls(names, list(first), index, _weight(edges.weight, edge_weight))

    def arrivals(self, ids: list[int | None], first_id: int, features: Any) -> Arrivals:
        """The batch in ids. The nodes that have none are new."""
        new, counter = [name for name, i in zip(self.names, ids, strict=True) if i is None], count(first_id)
        index = np.array([next(counter) if i is None else i for i in ids], np.int64)[self.ends]
        rows = None if features is None or not new else _feature_rows(features, new)
        return Arrivals.read(torch.from_numpy(index), self.weight, rows, len(new), first_id)

    def sorted(self) -> "Mentions":
        """The same in an order that depends on nothing but the names."""
        order = sorted(range(len(self.texts)), key=self.texts.__getitem__)
        names, texts = [self.names[i] for i in order], [self.texts[i] for i in order]
        return Mentions(names, texts, np.argsort(order)[self.ends], self.weight)


def read_table(
    vectors: Any,
    graph: Any,
    edge_weight: Any,
    features: Any,
    trusted: Any,
    node_type: Any,
    new_mask: Any,
    fitted: list[str] | None,
) -> tuple[Inputs, Names]:
    """A stream's first nodes. `fitted` names the model's rows, if it was fitted by name."""
    table, edges = to_vectors(vectors, "x"), to_edges(graph, "weight", "edge_index")
    assert table.ids is not None
    names, size = Names([text_of(name) for name in table.ids]), len(table.x)
    if len(set(names.texts)) < size:
        twice = next(text for i, text in enumerate(names.texts) if names.find(text, size) != i)
        raise InputError(
            f"x has two names that both read {shown(twice)}. Rename one: names are matched as text."
        )
    remedy = "Start the stream with the nodes of x, and add the others."
    index = names.ids(edges.ids, size, "edge_index", remedy)[edges.index]
    n_id = None if fitted is None else places_in_fit(table.ids, size, fitted)
    rows = None if features is None else _feature_rows(features, table.ids)
    weight = _weight(edges.weight, edge_weight)
    return Inputs.read(
        table.x, index, weight, new_mask, rows, trusted, types_of(node_type, table.ids), size, n_id
    ), names


def read_matched(matched: Matched, trusted: Any, fitted: list[str] | None) -> tuple[Inputs, Names]:
    """The same for what `embed` takes, where nodes without a vector are new."""
    ids, edges, size = matched.ids, matched.edges, len(matched.ids)
    n_id = None if fitted is None else places_in_fit(ids, len(matched.x), fitted)
    given = matched.x, edges.index, edges.weight, None, matched.features, trusted, None, size, n_id
    return Inputs.read(*given), Names([text_of(name) for name in ids])


def types_of(node_type: Any, names: Sequence[Hashable]) -> ndarray | None:
    if node_type is None:
        return None
    if not hasattr(node_type, "keys"):
        raise InputError(
            f"node_type must have names, like the stream's nodes, but is a {type(node_type).__name__}. "
            "Pass a dict from name to type."
        )
    if not all(name in node_type for name in names):
        node_type, names = (
            {text_of(name): kind for name, kind in node_type.items()},
            list(map(text_of, names)),
        )
    if lacking := [name for name in names if name not in node_type]:
        raise InputError(
            f"node_type lacks {counted(len(lacking), 'node')}, such as {shown(lacking[0])}. Add them."
        )
    return np.array([node_type[name] for name in names]) if names else NO_IDS


def text_of(name: Any) -> str:
    return as_text(name if type(name) is str else _plain(name))


def _plain(name: Any) -> Any:
    """The name with Python's own numbers and strings, whose text is the same in every process."""
    if isinstance(name, tuple):
        return tuple(map(_plain, name))
    name = name.item() if isinstance(name, np.generic) else name
    if not isinstance(name, str | bytes | Number) and type(name).__str__ is object.__str__:
        raise InputError(
            f"A name must be text, a number or a tuple of those, but one is a {type(name).__name__}."
        )
    return int(name) if isinstance(name, float) and name.is_integer() else name


def _weight(carried: ndarray | None, given: Any) -> Any:
    if carried is not None and given is not None:
        raise InputError(
            "edge_weight cannot go with edges that carry their own weights. Drop one of the two."
        )
    return given if carried is None else torch.from_numpy(carried)


def _feature_rows(features: Any, names: Sequence[Hashable]) -> ndarray | None:
    """A row for each name, of zeros if it has no features. None if that holds for all."""
    if not has_names(features) and not isinstance(features, Vectors):
        raise InputError(
            f"features must have names, like the stream's nodes, but is a {type(features).__name__}. "
            "Pass a dict from name to features, or a frame indexed by name."
        )
    if isinstance(features, Mapping) and all(name in features for name in names):
        features = {name: features[name] for name in names}  # So that a large dict costs nothing.
    if isinstance(features, Sized) and not len(features):
        return None
    table = features if isinstance(features, Vectors) else to_vectors(features, "features")
    rows = find_rows(map(text_of, names), [text_of(name) for name in table.ids or ()])
    return None if (rows < 0).all() else take_rows(table.x, rows)
