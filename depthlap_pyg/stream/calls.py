"""The arguments of a stream's calls, by id or by name, as checked ids."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from ..data.edges import Edges
from ..errors import InputError
from ..models.numbering import relations_in_fit
from ..named.edge_containers import is_edge_index
from ..named.matching import types_of
from ..reading.arguments import Arguments
from ..reading.by_name import as_list
from ..reading.graphs import read_graph
from ..utils import checks
from . import receipts
from .adjacency import NO_IDS, NO_WEIGHTS, EdgeList
from .arrivals import CPU, Arrivals, on_cpu, relations_of
from .by_name import feature_rows
from .changes import Action
from .mentions import Mentions
from .names import ABSENT, check_found, check_writable
from .state import State
from .suitability import check_batch

_IF_ABSENT = "Add them first, or leave them out if they were removed. A removal may pass missing_ok=True."


class ById(NamedTuple):
    """The arguments of `query` or `add`, as they were given."""

    edge_index: Any
    edge_weight: Any
    features: Any
    num_new: int | None
    first_id: int | None
    node_type: Any
    edge_type: Any

    def batch(self, state: State) -> Arrivals:
        """Return the batch that the call brings, checked against the stream and its model."""
        size = state.num_nodes
        first_id = size
        if self.first_id is not None:
            first_id = checks.count("first_id", self.first_id, state.first_nodes, size)
        batch = self.arrivals(state, first_id)
        if size + batch.num_new > checks.MAX_NODES:
            raise InputError(f"A stream holds at most {checks.MAX_NODES:,} nodes. Check num_new and the ids.")
        check_batch(state, batch)
        return batch

    def arrivals(self, state: State, first_id: int) -> Arrivals:
        """Return the call's nodes and edges as arrays, if its new nodes are numbered from `first_id`."""
        batch = Arrivals.read(
            self.edge_index, self.edge_weight, self.features, self.num_new, first_id, state.rated
        )
        if self.node_type is not None or state.num_types:
            batch = batch.with_types(self.node_type, state.num_types)
        if self.edge_type is not None or state.typed:
            batch = batch._replace(relations=relations_of(self.edge_type, batch.edges, state.typed))
        return batch

    def places(self, texts: Sequence[str]) -> ndarray:
        """Return where these new names stand among the call's. A call by id has no names."""
        return NO_IDS

    def fingerprint(self, state: State, first_id: int, places: ndarray) -> bytes:
        """Return a hash of all that the call says, if its new nodes are numbered from `first_id`."""
        return receipts.fingerprint(Action.ADD, receipts.arrays_of(self.arrivals(state, first_id)))


class ByName(NamedTuple):
    """The arguments of `query` or `add` for a stream with names.

    A receipt may hold no name. It knows the call's new nodes by their *places* among its sorted names.
    """

    mentions: Mentions
    features: Any
    node_type: Any

    @classmethod
    def read(cls, state: State, given: ById) -> "ByName":
        if given.num_new is not None or given.first_id is not None:
            raise InputError(
                "num_new and first_id are for ids, and this stream goes by names. Leave them out; for a node "
                "without edges, pass the pair (name, name)."
            )
        if state.two_sided and given.node_type is not None:
            raise InputError(
                "This stream has two sides, and the edges' columns tell them. Leave node_type out."
            )
        mentions = Mentions.read(
            given.edge_index,
            given.edge_weight,
            given.edge_type,
            typed=state.typed,
            two_sided=state.two_sided,
            signed=state.rated,
        )
        return cls(mentions, given.features, given.node_type)

    def batch(self, state: State) -> Arrivals:
        """Return the batch that the call brings, checked. A name that the stream lacks is a new node."""
        assert state.names is not None
        find = state.names.find
        first_id = state.num_nodes
        batch = self._arrivals(state, [find(text, first_id) for text in self.mentions.texts], first_id)
        check_batch(state, batch)
        return batch

    def _arrivals(self, state: State, found: list[int | None], first_id: int) -> Arrivals:
        """Return the call as arrays. `found` has each name's id, or None to number it from `first_id`."""
        names = state.names
        assert names is not None
        mentions = self.mentions
        ids = []
        new_names: list[Any] = []
        new_texts = []
        for place, node in enumerate(found):
            if node is None:
                node = first_id + len(new_names)
                new_names.append(mentions.names[place])
                new_texts.append(mentions.texts[place])
            ids.append(node)
        check_writable(new_texts)

        features = None
        if new_names and self.features is not None:
            features = feature_rows(self.features, new_names, names)
        node_type = (
            [name.side for name in new_names] if state.two_sided else types_of(self.node_type, new_names)
        )
        edge_index = torch.from_numpy(np.array(ids, np.int64)[mentions.ends])
        edge_type, new_relations = mentions.edge_type(names)
        by_id = ById(edge_index, mentions.weight, features, len(new_names), None, node_type, edge_type)
        spelled = [*new_texts] if state.two_sided else new_names
        batch = by_id.arrivals(state, first_id)
        return batch._replace(names=spelled, texts=new_texts, relation_names=new_relations)

    def places(self, texts: Sequence[str]) -> ndarray:
        """Return where each of these names stands among all of the call's, when sorted."""
        place_of = {text: place for place, text in enumerate(sorted(self.mentions.texts))}
        return np.array([place_of[text] for text in texts], np.int64)

    def names_at(self, state: State, places: ndarray) -> list[Hashable]:
        """Return the names at these places among the call's sorted ones, as a result spells them."""
        mentions = self.mentions.sorted()
        names = mentions.texts if state.two_sided else mentions.names
        return [names[place] for place in places]

    def fingerprint(self, state: State, first_id: int, places: ndarray) -> bytes:
        """Return a hash of all that the call says, if the names at these places are its new nodes.

        The hash depends on no id of the stream, so it stays the same when nodes come and go.
        """
        call = self._replace(mentions=self.mentions.sorted())
        texts = call.mentions.texts
        is_new = set(places.tolist())
        found = [None if place in is_new else place for place in range(len(texts))]
        batch = call._arrivals(state, found, len(texts))
        return receipts.fingerprint(Action.ADD, receipts.arrays_of(batch), texts)


class Nodes(NamedTuple):
    """The nodes that a call names, which should be present."""

    given: ndarray  # Their ids, or empty if nodes go by name.
    names: list[Hashable] | None  # Their names, or None if nodes go by id.

    @classmethod
    def read(cls, state: State, ids: Any, missing_ok: bool = False) -> "Nodes":
        """Read a collection of ids or of names. With `missing_ok`, an id may lie past the stream's last."""
        if state.names is not None:
            return cls(NO_IDS, as_list(ids, "ids"))
        if isinstance(ids, list | tuple | range | set | frozenset):
            try:
                ids = np.array(list(ids)) if len(ids) else NO_IDS
            except ValueError:  # Its entries have different lengths.
                ids = None
        if not isinstance(ids, Tensor) and not (isinstance(ids, ndarray) and ids.dtype.kind in "biuf"):
            raise InputError("ids must be a list, an array or a tensor of integers. For one node, pass [id].")
        limit = checks.MAX_NODES if missing_ok else state.num_nodes
        return cls(np.array(checks.ids("ids", on_cpu(ids), CPU, limit).numpy()), None)

    def ids(self, state: State, argument: str = "ids", missing_ok: bool = False) -> ndarray:
        """Return each node's id. An absent one is an error about `argument`, or `ABSENT` if `missing_ok`."""
        if state.names is not None and self.names is not None:
            ids = state.names.ids(self.names, state.num_nodes)
            if not missing_ok:
                check_found(ids, self.names, argument, _IF_ABSENT)
            return ids
        if not missing_ok:
            state.check_present(self.given, argument)
            return self.given
        within = self.given.clip(max=state.num_nodes - 1)
        is_present = (within == self.given) & (state.nodes(within)["removed"] == 0)
        return np.where(is_present, self.given, ABSENT)

    def fingerprint(self, state: State) -> bytes:
        """Return a hash of the removal of these nodes, in whatever order they were given."""
        texts = []
        if state.names is not None and self.names is not None:
            texts = sorted({state.names.text(name) for name in self.names})
        return receipts.fingerprint(Action.REMOVE, [np.unique(self.given)], texts)


class Pairs(NamedTuple):
    """The edges that `remove_edges` names, which should be present."""

    nodes: Nodes  # Sorted.
    ends: ndarray  # [2, E] Places among the nodes.
    relations: ndarray  # [E], or empty if none were given.

    @classmethod
    def read(cls, state: State, edge_index: Any, edge_type: Any, missing_ok: bool) -> "Pairs":
        if state.names is not None:
            mentions = Mentions.read(
                edge_index, None, edge_type, typed=state.typed, two_sided=state.two_sided, signed=True
            ).sorted()
            nodes = Nodes(NO_IDS, mentions.names)
            ends = mentions.ends
            edge_type, _ = mentions.edge_type(state.names)
        else:
            edges = _by_id(state, edge_index, None, None)
            index = edges.index
            edge_type = edges.relation if edge_type is None else edge_type
            limit = checks.MAX_NODES if missing_ok else state.num_nodes
            checks.entries("edge_index", index, index < limit, f"below {limit:,}", "Check the ids.")
            ids, places = torch.unique(index, return_inverse=True)
            nodes = Nodes(ids.numpy(), None)
            ends = places.numpy()
        relations = NO_IDS if edge_type is None else relations_of(edge_type, ends, state.typed)
        return cls(nodes, ends, relations)

    def edges(self, state: State, missing_ok: bool) -> EdgeList:
        """Return the edges by id, without loops, which `add` drops too, and without those of absent nodes."""
        pairs = self.nodes.ids(state, "edge_index", missing_ok)[self.ends.T]
        kept = (pairs[:, 0] != pairs[:, 1]) & (pairs != ABSENT).all(1)
        relations = self.relations[kept] if len(self.relations) else NO_IDS
        return EdgeList(pairs[kept], NO_WEIGHTS, relations)

    def fingerprint(self, state: State) -> bytes:
        """Return a hash of the removal of these edges, in whatever order they were given."""
        edges = np.vstack([self.ends, self.relations]) if len(self.relations) else self.ends
        nodes = self.nodes.fingerprint(state).hex()
        return receipts.fingerprint(Action.REMOVE_EDGES, [np.unique(edges, axis=1)], nodes)


def read(state: State, given: ById) -> ById | ByName:
    """Return a call of `query` or `add` with its graph read: by name if the stream has names, or by id."""
    if state.names is not None:
        return ByName.read(state, given)
    if type(given.edge_index) is Tensor or is_edge_index(given.edge_index, pairs_first=False):
        return given
    edges = _by_id(state, given.edge_index, given.edge_weight, given.edge_type)
    if edges.refusal and not state.rated:
        raise InputError(edges.refusal)
    if edges.shape is not None:  # A matrix also says how many nodes there are.
        return given._replace(edge_index=edges, edge_weight=None)
    return given._replace(edge_index=edges.index, edge_weight=edges.weight, edge_type=edges.relation)


def _by_id(state: State, edge_index: Any, edge_weight: Any, edge_type: Any) -> Edges:
    """Read a graph of ids in any form."""
    if isinstance(edge_type, list | tuple):
        edge_type = np.array(edge_type, None if edge_type else np.int64)
    arguments = Arguments(
        None, edge_index, edge_weight, edge_type=edge_type, predictor=state.predictor, holds_facts=state.typed
    )
    edges, _ = read_graph(arguments, CPU).as_sides(1)
    return relations_in_fit(edges, edge_type is None, state.typed, state.model.relation_names)
