"""The arguments of a stream's calls, by id or by name, as ids."""

from collections.abc import Hashable, Iterator, Sequence, Sized
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from ..data.edges import Edges
from ..errors import InputError
from ..utils import checks
from . import log
from .arrivals import CPU, NO_IDS, Arrivals, on_cpu, relations_of
from .contents import Contents
from .names import Mentions, Names, feature_rows, sides_features, types_of
from .state import State
from .updates import Action

_ABSENT = "Add them first, or leave them out if they were removed."


# The arrivals; their nodes' names as the caller spelled them, and as text; and the relations that are new.
Batch = tuple[Arrivals, list[Hashable] | None, Sequence[str], Sequence[str]]


class ById(NamedTuple):
    """What `query` or `add` was given."""

    edge_index: Any
    edge_weight: Any
    features: Any
    num_new: Any
    first_id: Any
    node_type: Any
    edge_type: Any

    def batch(self, contents: Contents) -> Batch:
        size = first_id = contents.state.num_nodes
        if self.first_id is not None:
            first_id = checks.count("first_id", self.first_id, contents.first_nodes, size)
        arrivals = self.arrivals(contents.state, first_id)
        if size + arrivals.num_new > checks.MAX_NODES:
            raise InputError(f"A stream holds at most {checks.MAX_NODES:,} nodes. Check num_new and the ids.")
        if contents.state.typed:
            _warn_of_unseen(contents, arrivals, None)
        return arrivals, None, (), ()

    def arrivals(self, state: State, first_id: int) -> Arrivals:
        edge_index, edge_weight, features, num_new, _, node_type, edge_type = self
        arrivals = Arrivals.read(edge_index, edge_weight, features, num_new, first_id)
        if node_type is not None or state.num_types:
            arrivals = arrivals.with_types(node_type, state.num_types)
        if edge_type is not None or state.typed:
            arrivals = arrivals._replace(relations=relations_of(edge_type, arrivals.edges, state.typed))
        return arrivals

    def places(self, texts: Sequence[str]) -> ndarray:
        return NO_IDS

    def names(self, contents: Contents, places: ndarray, kept: ndarray) -> None:
        return None

    def fingerprint(self, contents: Contents, first_id: int, places: ndarray) -> bytes:
        """Of what it says, if its new nodes are numbered from `first_id`."""
        return log.fingerprint(Action.ADD, log.arrays_of(self.arrivals(contents.state, first_id)))


class ByName(NamedTuple):
    """The same for a stream with names. A receipt knows the new ones only by their places, when sorted."""

    mentions: Mentions
    features: Any
    node_type: Any

    def batch(self, contents: Contents) -> Batch:
        assert contents.names is not None
        find, first_id = contents.names.find, contents.state.num_nodes
        batch = self._batch(contents, [find(text, first_id) for text in self.mentions.texts], first_id)
        if contents.state.typed:
            _warn_of_unseen(contents, batch[0], [*(contents.names.relations or ()), *batch[3]])
        return batch

    def _batch(self, contents: Contents, ids: list[Any], first_id: int) -> Batch:
        """The nodes that have no id are new."""
        mentions, names, features, node_type = self.mentions, contents.names, self.features, self.node_type
        assert names is not None
        new, texts = list[Any](), list[str]()
        for place, found in enumerate(ids):
            if found is None:
                ids[place] = first_id + len(new)
                new.append(mentions.names[place])
                texts.append(mentions.texts[place])
        if features is None or not new:
            features = None
        else:
            features = (
                feature_rows(features, new)
                if names.sides is None
                else sides_features(features, new, names.sides)
            )
        node_type = types_of(node_type, new) if names.sides is None else [name.side for name in new]
        index, (edge_type, relations) = np.array(ids, np.int64)[mentions.ends], mentions.edge_type(names)
        call = ById(torch.from_numpy(index), mentions.weight, features, len(new), None, node_type, edge_type)
        return (
            call.arrivals(contents.state, first_id),
            new if names.sides is None else [*texts],
            texts,
            relations,
        )

    def places(self, texts: Sequence[str]) -> ndarray:
        place = {text: i for i, text in enumerate(sorted(self.mentions.texts))}
        return np.array([place[text] for text in texts], np.int64)

    def names(self, contents: Contents, places: ndarray, kept: ndarray) -> list[Hashable]:
        mentions = self.mentions.sorted()
        names = mentions.texts if contents.two_sided else mentions.names
        return [names[place] for place in places[kept]]

    def fingerprint(self, contents: Contents, first_id: int, places: ndarray) -> bytes:
        call, new = self._replace(mentions=self.mentions.sorted()), set(places.tolist())
        texts = call.mentions.texts
        arrivals = call._batch(contents, [None if i in new else i for i in range(len(texts))], len(texts))[0]
        return log.fingerprint(Action.ADD, log.arrays_of(arrivals), texts)


def _warn_of_unseen(contents: Contents, arrivals: Arrivals, names: list[str] | None) -> None:
    relations = contents.state.predictor.relations
    assert relations is not None
    relations.warn_of_unseen(torch.from_numpy(arrivals.relations), names)


def by_name(contents: Contents, call: ById) -> ByName:
    if call.num_new is not None or call.first_id is not None:
        raise InputError(
            "num_new and first_id are for ids, and this stream goes by names. Leave them out; for a node "
            "without edges, pass the pair (name, name)."
        )
    if contents.two_sided and call.node_type is not None:
        raise InputError("This stream has two sides, and the edges' columns tell them. Leave node_type out.")
    kind = contents.state.typed, contents.two_sided
    return ByName(
        Mentions.read(call.edge_index, call.edge_weight, call.edge_type, *kind), call.features, call.node_type
    )


class Nodes(NamedTuple):
    """Nodes that should be present, by id or else by name."""

    given: ndarray
    names: list[Hashable] | None

    @classmethod
    def read(cls, contents: Contents, ids: Any) -> "Nodes":
        if contents.names is not None:
            return cls(NO_IDS, Names.listed(ids))
        if isinstance(ids, list | tuple | range | set | frozenset):
            try:
                ids = np.array(list(ids) if isinstance(ids, set | frozenset) else ids) if len(ids) else NO_IDS
            except ValueError:
                ids = None
        if not isinstance(ids, Tensor) and not (isinstance(ids, ndarray) and ids.dtype.kind in "biuf"):
            raise InputError("ids must be a list, an array or a tensor of integers. For one node, pass [id].")
        return cls(np.array(checks.ids("ids", on_cpu(ids), CPU, contents.state.num_nodes).numpy()), None)

    def ids(self, contents: Contents, argument: str = "ids") -> ndarray:
        if contents.names is not None and self.names is not None:
            return contents.names.ids(self.names, contents.state.num_nodes, argument, _ABSENT)
        contents.state.check_present(self.given, argument)
        return self.given

    def fingerprint(self, contents: Contents) -> bytes:
        texts = sorted(set(map(contents.names.text, self.names))) if contents.names and self.names else []
        return log.fingerprint(Action.REMOVE, [np.unique(self.given)], texts)


class Pairs(NamedTuple):
    """Edges that should be present. `ends` holds places among the nodes."""

    nodes: Nodes
    ends: ndarray
    relations: ndarray  # Empty unless they were given.

    @classmethod
    def read(cls, contents: Contents, edge_index: Any, edge_type: Any) -> "Pairs":
        typed = contents.state.typed
        if contents.names is not None:
            if isinstance(edge_index, Iterator):
                edge_index = list(edge_index)
            first = (
                edge_index[0] if isinstance(edge_index, list | tuple | ndarray) and len(edge_index) else ()
            )
            has_facts = typed and not (isinstance(first, Sized) and len(first) == 2)
            mentions = Mentions.read(edge_index, None, edge_type, has_facts, contents.two_sided).sorted()
            nodes, ends, edge_type = (
                Nodes(NO_IDS, mentions.names),
                mentions.ends,
                mentions.edge_type(contents.names)[0],
            )
        else:
            index, limit = Edges.read(on_cpu(edge_index), None, CPU).index, contents.state.num_nodes
            checks.entries("edge_index", index, index < limit, f"below {limit:,}", "Check the ids.")
            ids, places = torch.unique(index, return_inverse=True)
            nodes, ends = Nodes(ids.numpy(), None), places.numpy()
        return cls(nodes, ends, NO_IDS if edge_type is None else relations_of(edge_type, ends, typed))

    def pairs(self, contents: Contents) -> tuple[ndarray, ndarray]:
        """[E, 2] and the relations, without the loops that `add` drops too."""
        pairs = self.nodes.ids(contents, "edge_index")[self.ends.T]
        proper = pairs[:, 0] != pairs[:, 1]
        return pairs[proper], self.relations[proper[: len(self.relations)]]

    def fingerprint(self, contents: Contents) -> bytes:
        edges = np.vstack([self.ends, self.relations]) if len(self.relations) else self.ends
        nodes = self.nodes.fingerprint(contents).hex()
        return log.fingerprint(Action.REMOVE_EDGES, [np.unique(edges, axis=1)], nodes)
