"""The arguments of a stream's calls, by id or by name, as ids."""

from collections.abc import Hashable, Iterator, Sequence, Sized
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from ..data.edges import Edges
from ..errors import InputError
from ..inference.messages import Ratings, Relations
from ..inference.suitability import check_unit
from ..utils import checks
from ..utils.sampling import FEWEST
from . import log
from .arrivals import CPU, NO_IDS, Arrivals, on_cpu, relations_of
from .names import Mentions, Names, check_found, feature_rows, types_of, writable
from .state import State
from .updates import Action

_ABSENT = "Add them first, or leave them out if they were removed. A removal may pass missing_ok."


class ById(NamedTuple):
    """What `query` or `add` was given."""

    edge_index: Any
    edge_weight: Any
    features: Any
    num_new: Any
    first_id: Any
    node_type: Any
    edge_type: Any

    def batch(self, state: State) -> Arrivals:
        size = first_id = state.num_nodes
        if self.first_id is not None:
            first_id = checks.count("first_id", self.first_id, state.first_nodes, size)
        arrivals = self.arrivals(state, first_id)
        if size + arrivals.num_new > checks.MAX_NODES:
            raise InputError(f"A stream holds at most {checks.MAX_NODES:,} nodes. Check num_new and the ids.")
        return arrivals if state.averages and arrivals.num_new < FEWEST else _after_warnings(state, arrivals)

    def arrivals(self, state: State, first_id: int) -> Arrivals:
        arrivals = Arrivals.read(
            self.edge_index, self.edge_weight, self.features, self.num_new, first_id, state.rated
        )
        if self.node_type is not None or state.num_types:
            arrivals = arrivals.with_types(self.node_type, state.num_types)
        if self.edge_type is not None or state.typed:
            arrivals = arrivals._replace(relations=relations_of(self.edge_type, arrivals.edges, state.typed))
        return arrivals

    def places(self, texts: Sequence[str]) -> ndarray:
        return NO_IDS

    def names(self, state: State, places: ndarray, kept: ndarray) -> None:
        return None

    def fingerprint(self, state: State, first_id: int, places: ndarray) -> bytes:
        """Of what it says, if its new nodes are numbered from `first_id`."""
        return log.fingerprint(Action.ADD, log.arrays_of(self.arrivals(state, first_id)))


class ByName(NamedTuple):
    """The same for a stream with names. A receipt knows the new ones only by their places, when sorted."""

    mentions: Mentions
    features: Any
    node_type: Any

    def batch(self, state: State) -> Arrivals:
        assert state.names is not None
        find, first_id = state.names.find, state.num_nodes
        batch = self._batch(state, [find(text, first_id) for text in self.mentions.texts], first_id)
        return _after_warnings(state, batch)

    def _batch(self, state: State, ids: list[Any], first_id: int) -> Arrivals:
        """The nodes that have no id are new."""
        mentions, names, features, node_type = self.mentions, state.names, self.features, self.node_type
        assert names is not None
        new, texts = list[Any](), list[str]()
        for place, found in enumerate(ids):
            if found is None:
                ids[place] = first_id + len(new)
                new.append(mentions.names[place])
                texts.append(mentions.texts[place])
        features = feature_rows(features, new, names) if new and features is not None else None
        node_type = types_of(node_type, new) if names.sides is None else [name.side for name in new]
        index, (edge_type, relations) = np.array(ids, np.int64)[mentions.ends], mentions.edge_type(names)
        call = ById(torch.from_numpy(index), mentions.weight, features, len(new), None, node_type, edge_type)
        spelled = new if names.sides is None else [*texts]
        batch = call.arrivals(state, first_id)
        return batch._replace(names=spelled, texts=writable(texts), relation_names=relations)

    def places(self, texts: Sequence[str]) -> ndarray:
        place = {text: i for i, text in enumerate(sorted(self.mentions.texts))}
        return np.array([place[text] for text in texts], np.int64)

    def names(self, state: State, places: ndarray, kept: ndarray) -> list[Hashable]:
        mentions = self.mentions.sorted()
        names = mentions.texts if state.two_sided else mentions.names
        return [names[place] for place in places[kept]]

    def fingerprint(self, state: State, first_id: int, places: ndarray) -> bytes:
        call, new = self._replace(mentions=self.mentions.sorted()), set(places.tolist())
        texts = call.mentions.texts
        arrivals = call._batch(state, [None if i in new else i for i in range(len(texts))], len(texts))
        return log.fingerprint(Action.ADD, log.arrays_of(arrivals), texts)


def _after_warnings(state: State, batch: Arrivals) -> Arrivals:
    messages, weight, relations = state.messages, batch.weight, batch.relations
    if state.averages:
        if min(batch.num_new, batch.edges.shape[1]) >= FEWEST:
            check_unit(state.predictor, np.median(weight[:1000]) if len(weight) else 1)
    elif isinstance(messages, Ratings):
        messages.warn_of_another_scale(torch.from_numpy(weight))
    elif isinstance(messages, Relations) and not messages.seen.numpy().take(relations, mode="clip").all():
        names = None if state.names is None else [*(state.names.relations or ()), *batch.relation_names]
        messages.warn_of_unseen(torch.from_numpy(relations), names)
    return batch


def by_name(state: State, call: ById) -> ByName:
    if call.num_new is not None or call.first_id is not None:
        raise InputError(
            "num_new and first_id are for ids, and this stream goes by names. Leave them out; for a node "
            "without edges, pass the pair (name, name)."
        )
    if state.two_sided and call.node_type is not None:
        raise InputError("This stream has two sides, and the edges' columns tell them. Leave node_type out.")
    kind = state.typed, state.two_sided, state.rated
    mentions = Mentions.read(call.edge_index, call.edge_weight, call.edge_type, *kind)
    return ByName(mentions, call.features, call.node_type)


class Nodes(NamedTuple):
    """Nodes that should be present, by id or else by name."""

    given: ndarray
    names: list[Hashable] | None

    @classmethod
    def read(cls, state: State, ids: Any, missing_ok: bool = False) -> "Nodes":
        if state.names is not None:
            return cls(NO_IDS, Names.listed(ids))
        if isinstance(ids, list | tuple | range | set | frozenset):
            try:
                ids = np.array(list(ids) if isinstance(ids, set | frozenset) else ids) if len(ids) else NO_IDS
            except ValueError:
                ids = None
        if not isinstance(ids, Tensor) and not (isinstance(ids, ndarray) and ids.dtype.kind in "biuf"):
            raise InputError("ids must be a list, an array or a tensor of integers. For one node, pass [id].")
        limit = checks.MAX_NODES if missing_ok else state.num_nodes
        return cls(np.array(checks.ids("ids", on_cpu(ids), CPU, limit).numpy()), None)

    def ids(self, state: State, argument: str = "ids", missing_ok: bool = False) -> ndarray:
        """With `missing_ok`, an absent node is -1."""
        if state.names is not None and self.names is not None:
            ids = state.names.ids(self.names, state.num_nodes)
            return ids if missing_ok else check_found(ids, self.names, argument, _ABSENT)
        if not missing_ok:
            state.check_present(self.given, argument)
            return self.given
        ids = self.given.clip(max=state.num_nodes - 1)
        return np.where((ids == self.given) & (state.nodes(ids)["removed"] == 0), ids, -1)

    def fingerprint(self, state: State) -> bytes:
        texts = sorted(set(map(state.names.text, self.names))) if state.names and self.names else []
        return log.fingerprint(Action.REMOVE, [np.unique(self.given)], texts)


class Pairs(NamedTuple):
    """Edges that should be present. `ends` holds places among the nodes."""

    nodes: Nodes
    ends: ndarray
    relations: ndarray  # Empty unless they were given.

    @classmethod
    def read(cls, state: State, edge_index: Any, edge_type: Any, missing_ok: bool) -> "Pairs":
        typed = state.typed
        if state.names is not None:
            if isinstance(edge_index, Iterator):
                edge_index = list(edge_index)
            is_list = isinstance(edge_index, list | tuple | ndarray)
            first = edge_index[0] if is_list and len(edge_index) else ()
            has_facts = typed and not (isinstance(first, Sized) and len(first) == 2)
            mentions = Mentions.read(edge_index, None, edge_type, has_facts, state.two_sided, True).sorted()
            nodes, ends = Nodes(NO_IDS, mentions.names), mentions.ends
            edge_type, _ = mentions.edge_type(state.names)
        else:
            index = Edges.signed(on_cpu(edge_index), None, CPU).index
            limit = checks.MAX_NODES if missing_ok else state.num_nodes
            checks.entries("edge_index", index, index < limit, f"below {limit:,}", "Check the ids.")
            ids, places = torch.unique(index, return_inverse=True)
            nodes, ends = Nodes(ids.numpy(), None), places.numpy()
        return cls(nodes, ends, NO_IDS if edge_type is None else relations_of(edge_type, ends, typed))

    def pairs(self, state: State, missing_ok: bool) -> tuple[ndarray, ndarray]:
        """[E, 2] and the relations, without the loops that `add` drops too."""
        pairs = self.nodes.ids(state, "edge_index", missing_ok)[self.ends.T]
        proper = (pairs[:, 0] != pairs[:, 1]) & (pairs >= 0).all(1)
        return pairs[proper], self.relations[proper[: len(self.relations)]]

    def fingerprint(self, state: State) -> bytes:
        edges = np.vstack([self.ends, self.relations]) if len(self.relations) else self.ends
        nodes = self.nodes.fingerprint(state).hex()
        return log.fingerprint(Action.REMOVE_EDGES, [np.unique(edges, axis=1)], nodes)
