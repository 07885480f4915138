"""The arguments of a stream's calls, by id or by name, as ids."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from ..data.edges import Edges
from ..errors import InputError
from ..utils import checks
from . import receipts
from .arrivals import CPU, NO_IDS, Arrivals
from .change import Action
from .contents import Contents
from .directory import Mentions, Names, text_of, types_of

_ABSENT = "Add them first, or leave them out if they were removed."


class Batch(NamedTuple):
    arrivals: Arrivals
    names: list[Hashable] | None = None  # Of its new nodes, as the caller spelled them,
    texts: Sequence[str] = ()  # and as text.


class ById(NamedTuple):
    """What `query` or `add` was given."""

    edge_index: Any
    edge_weight: Any
    features: Any
    num_new: Any
    first_id: Any
    node_type: Any

    def batch(self, contents: Contents) -> Batch:
        size = first_id = contents.state.num_nodes
        if self.first_id is not None:
            first_id = checks.count("first_id", self.first_id, contents.first_nodes, size)
        arrivals = self._arrivals(contents, first_id)
        if size + arrivals.num_new > checks.MAX_NODES:
            raise InputError(f"A stream holds at most {checks.MAX_NODES:,} nodes. Check num_new and the ids.")
        return Batch(arrivals)

    def _arrivals(self, contents: Contents, first_id: int) -> Arrivals:
        arrivals = Arrivals.read(self.edge_index, self.edge_weight, self.features, self.num_new, first_id)
        return _typed(contents, arrivals, self.node_type)

    def places(self, batch: Batch) -> ndarray:
        return NO_IDS

    def names(self, places: ndarray, kept: ndarray) -> None:
        return None

    def fingerprint(self, contents: Contents, first_id: int, places: ndarray) -> bytes:
        """Of what it says, if its new nodes are numbered from `first_id`."""
        return receipts.fingerprint(Action.ADD, receipts.arrays_of(self._arrivals(contents, first_id)))


class ByName(NamedTuple):
    """The same for a stream with names. A receipt knows the new ones only by their places, when sorted."""

    mentions: Mentions
    features: Any
    node_type: Any

    def batch(self, contents: Contents) -> Batch:
        assert contents.names is not None
        mentions, first_id = self.mentions, contents.state.num_nodes
        ids = [contents.names.find(text, first_id) for text in mentions.texts]
        new = [place for place, found in enumerate(ids) if found is None]
        arrivals = self._arrivals(contents, mentions, ids, first_id)
        return Batch(arrivals, [mentions.names[i] for i in new], [mentions.texts[i] for i in new])

    def _arrivals(
        self, contents: Contents, mentions: Mentions, ids: list[int | None], first_id: int
    ) -> Arrivals:
        new = [name for name, i in zip(mentions.names, ids, strict=True) if i is None]
        return _typed(
            contents, mentions.arrivals(ids, first_id, self.features), types_of(self.node_type, new)
        )

    def places(self, batch: Batch) -> ndarray:
        place = {text: i for i, text in enumerate(sorted(self.mentions.texts))}
        return np.array([place[text] for text in batch.texts], np.int64)

    def names(self, places: ndarray, kept: ndarray) -> list[Hashable]:
        names = self.mentions.sorted().names
        return [names[place] for place in places[kept]]

    def fingerprint(self, contents: Contents, first_id: int, places: ndarray) -> bytes:
        mentions, new = self.mentions.sorted(), set(places.tolist())
        size = len(mentions.texts)
        arrivals = self._arrivals(contents, mentions, [None if i in new else i for i in range(size)], size)
        return receipts.fingerprint(Action.ADD, receipts.arrays_of(arrivals), mentions.texts)


def _typed(contents: Contents, arrivals: Arrivals, node_type: Any) -> Arrivals:
    if node_type is not None or contents.state.num_types:
        arrivals = arrivals.with_types(node_type, contents.state.num_types)
    return arrivals


def arriving(contents: Contents, *arguments: Any) -> ById | ByName:
    call = ById(*arguments)
    if contents.names is None:
        return call
    if call.num_new is not None or call.first_id is not None:
        raise InputError(
            "num_new and first_id are for ids, and this stream goes by names. Leave them out; for a node "
            "without edges, pass the pair (name, name)."
        )
    return ByName(Mentions.read(call.edge_index, call.edge_weight), call.features, call.node_type)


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
        return cls(np.array(checks.ids("ids", ids, CPU, contents.state.num_nodes).numpy()), None)

    def ids(self, contents: Contents, argument: str = "ids") -> ndarray:
        if contents.names is not None and self.names is not None:
            return contents.names.ids(self.names, contents.state.num_nodes, argument, _ABSENT)
        contents.state.check_present(self.given, argument)
        return self.given

    def fingerprint(self) -> bytes:
        texts = sorted({text_of(name) for name in self.names or ()})
        return receipts.fingerprint(Action.REMOVE, [np.unique(self.given)], texts)


class Pairs(NamedTuple):
    """Edges that should be present. `ends` holds places among the nodes."""

    nodes: Nodes
    ends: ndarray

    @classmethod
    def read(cls, contents: Contents, edge_index: Any) -> "Pairs":
        if contents.names is not None:
            mentions = Mentions.read(edge_index, None).sorted()
            return cls(Nodes(NO_IDS, mentions.names), mentions.ends)
        edges = Edges.read(edge_index, None, CPU)
        limit = contents.state.num_nodes
        checks.entries("edge_index", edges.index, edges.index < limit, f"below {limit:,}", "Check the ids.")
        ids, index = torch.unique(edges.index, return_inverse=True)
        return cls(Nodes(ids.numpy(), None), index.numpy())

    def pairs(self, contents: Contents) -> ndarray:
        """[E, 2], without the loops that `add` drops too."""
        pairs = self.nodes.ids(contents, "edge_index")[self.ends.T]
        return pairs[pairs[:, 0] != pairs[:, 1]]

    def fingerprint(self) -> bytes:
        return receipts.fingerprint(
            Action.REMOVE_EDGES, [np.unique(self.ends, axis=1)], self.nodes.fingerprint().hex()
        )
