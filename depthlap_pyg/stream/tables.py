"""From a table, by id, by name or as two sides, to the state of a stream: its first, or a retrained one."""

import copy
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from ..data.inputs import Inputs, as_complex, as_real
from ..errors import InputError, rows_named_by, warn
from ..models.depthlap import DepthLap, predictor_of
from ..named.embedding import match_given
from ..named.matching import Matched, places_in_fit
from ..named.model_calls import as_in_fit
from ..named.records import SideId, Vectors, counted, shown
from ..utils import checks
from . import edits
from .arrivals import on_cpu
from .names import (
    Mentions,
    Names,
    as_vectors,
    check_found,
    feature_rows,
    has_names,
    text_of,
    types_of,
    writable,
)
from .state import State

_ADD_THE_OTHERS = "Start the stream with the nodes of x, and add the others."


class FirstNodes(NamedTuple):
    """The arguments of `NodeStream`. The command line passes a `Matched` as `x`."""

    model: DepthLap
    x: Any
    edge_index: Any
    edge_weight: Any
    features: Any
    trusted: Any
    new_mask: Any
    node_type: Any
    edge_type: Any

    def state(self) -> State:
        if isinstance(self.x, tuple):
            others = self.edge_weight, self.trusted, self.new_mask, self.node_type, self.edge_type
            if any(value is not None for value in others):
                raise InputError(
                    "With a pair of tables, only features can go with the graph. Let the graph carry its "
                    "weights and relations, or pass one table and node_type."
                )
            return self._matched(match_given(self.x, self.edge_index, None, self.features, "weight"))
        if isinstance(self.x, Matched):
            return self._matched(self.x)
        return self._by_name() if has_names(self.x) else self._by_id()

    def _by_id(self) -> State:
        inputs = self._inputs(on_cpu(self.x), self.edge_index, self.edge_weight)
        if inputs.num_nodes > len(inputs.x) and self.new_mask is None and self.node_type is None:
            raise InputError(
                f"x has {len(inputs.x):,} rows, but edge_index or features has {inputs.num_nodes:,} nodes. "
                + _ADD_THE_OTHERS
            )
        return _built(self.model, inputs, None)

    def _by_name(self) -> State:
        table, predictor = as_vectors(self.x, "x"), predictor_of(self.model)
        typed, rated = predictor.relations is not None, predictor.ratings is not None
        graph = Mentions.read(self.edge_index, self.edge_weight, self.edge_type, typed, False, rated)
        names, ids, size = self._names(table.row_ids, None), table.row_ids, len(table.x)
        nodes = check_found(names.ids(graph.names, size), graph.names, "edge_index", _ADD_THE_OTHERS)
        features = None if self.features is None else feature_rows(self.features, ids, names)
        numbered = self._replace(features=features, node_type=types_of(self.node_type, ids))
        return numbered._named(names, ids, table.x, graph._replace(ends=nodes[graph.ends]))

    def _matched(self, matched: Matched) -> State:
        """As for `embed`, a node without a vector is new."""
        matched = as_in_fit(self.model, matched)
        edges, relations = matched.edges, list(map(text_of, matched.relation_names))
        names = self._names(matched.ids, None if matched.node_type is None else list(matched.feature_widths))
        numbered = self._replace(features=matched.features, node_type=matched.node_type)
        graph = Mentions([], [], edges.index, edges.weight, edges.relation, relations)
        state = numbered._named(names, matched.ids, matched.x, graph)
        state.forms = {"edges": edges.reading, "tables": [table.form for table in matched.tables]}
        return state

    def _named(self, names: Names, ids: Any, x: ndarray, graph: Mentions) -> State:
        """The graph's ends are places among the `ids`."""
        edge_type, later = graph.edge_type(names)
        names.relations = [*(names.relations or ()), *later] if later else names.relations
        n_id = None if self.model.names is None else places_in_fit(ids, len(x), self.model.names)
        inputs = self._replace(edge_type=edge_type)._inputs(x, graph.ends, graph.weight, len(ids), n_id)
        return _built(self.model, inputs, names)

    def _inputs(self, x: Any, index: Any, weight: Any, size: Any = None, n_id: Any = None) -> Inputs:
        optional = ("new_mask", "features", "trusted", "node_type", "edge_type")
        given = {name: on_cpu(getattr(self, name)) for name in optional}
        return Inputs.read(x, on_cpu(index), on_cpu(weight), num_nodes=size, n_id=n_id, **given)

    def _names(self, ids: Any, sides: list[int] | None) -> Names:
        texts, relations = writable(list(map(text_of, ids))), self.model.relation_names
        names = Names([*texts], None if relations is None else list(map(text_of, relations)), sides)
        if len(set(texts)) < len(texts):
            twice = next(text for i, text in enumerate(texts) if names.find(text, len(texts)) != i)
            raise InputError(
                f"x has two names that both read {shown(twice)}. Rename one: names are matched as text."
            )
        return names


def _built(model: DepthLap, inputs: Inputs, names: Names | None, removed: ndarray | None = None) -> State:
    """With a row for each new node that is not in the mask `removed`."""
    state = State(copy.deepcopy(model).cpu().requires_grad_(False), inputs.x.dtype, inputs.is_complex, names)
    state.build(inputs)
    if removed is not None:
        nodes = state.store.nodes[0]
        nodes["removed"], nodes["inferred"][removed], state.totals["removed"] = removed, 0, removed.sum()
    if len(state.having("inferred")) and len((change := edits.catching_up(state)[0]).ids):
        state.apply(change)
    return state


def retrained(old: State, vectors: Any, features: Any) -> State:
    """The next version of a stream, with a model that is fitted on this table, and all rows from that."""
    size, every = old.num_nodes, np.arange(old.num_nodes)
    nodes, (index, weight, relation) = old.nodes(every), old.edge_list(old.edges(every))
    removed, names = nodes["removed"] > 0, old.names and Names(**old.names.stored(size))
    x, new, forms = _rows_by_id(old, vectors)
    if not old.predictor.recipe.trust_zero_rows:  # Such a node had no edge when the graph was exported.
        new |= np.isin(every, index) & ~(x != 0).any(1).numpy()
    new, trained = new | removed, ~removed & (nodes["inferred"] == 0)
    if new[trained if trained.any() else every].all():
        raise InputError(
            "vectors has a row for none of the stream's trained nodes. Check its names and side."
        )
    if len(lost := np.flatnonzero(new & trained)):
        example = shown(lost[0] if names is None else names.texts[lost[0]])
        warn(f"vectors lacks {counted(len(lost), 'trained node')}, such as {example}; each is inferred.")
    given = {
        "features": _features_by_id(old, features, nodes["type"]),
        # A removed node has the last type, so that a type outlasts its nodes.
        "node_type": np.where(removed, old.num_types - 1, nodes["type"]) if old.num_types else None,
        "edge_type": relation,
    }
    with rows_named_by(None if names is None else lambda row: f"the vector of {shown(names.texts[row])}"):
        model = old.model.unfitted(ratings=old.rated).fit(x, index, weight, new, **given)  # type: ignore[arg-type]
    model.relation_names = None if names is None else names.relations
    if features is None:  # Batches may go on bringing them.
        predictor = predictor_of(model)
        predictor.recipe = replace(predictor.recipe, num_features=old.predictor.recipe.num_features)
    state = _built(model, Inputs.read(x, index, weight, new, **given), names, removed)
    state.totals["version"] = version = old.version + 1
    state.store.nodes[0]["version"] = np.where(removed, nodes["version"], version)
    state.first_nodes, state.forms = old.first_nodes, old.forms | {"tables": forms}
    return state


def _rows_by_id(state: State, vectors: Any) -> tuple[Tensor, ndarray, list[dict[str, Any]]]:
    """A row for each id, which of those the table lacks, and the form of each table's file."""
    size, is_pair = state.num_nodes, state.two_sided and isinstance(vectors, tuple) and len(vectors) == 2
    tables = list[Vectors | None]()
    if is_pair or has_names(vectors):
        tables = [
            None if t is None else as_vectors(t, "vectors") for t in (vectors if is_pair else [vectors])
        ]
        given = [(side, table) for side, table in enumerate(tables) if table is not None]
        if len({(table.x.shape[1], table.x.dtype.kind) for _, table in given}) != 1:
            raise InputError("vectors must hold the tables of one embedding, with rows of the same length.")
        listed = [SideId(side, name) if is_pair else name for side, table in given for name in table.row_ids]
        ids = (state.names or Names([*map(str, range(size))])).ids(listed, size)
        rows = torch.from_numpy(np.concatenate([table.x for _, table in given]))
    elif state.names is None:
        rows, is_complex = as_real(on_cpu(vectors))
        rows = checks.table("vectors", rows).detach()
        rows, ids = as_complex(rows) if is_complex else rows, np.arange(len(rows))
        if len(rows) > size:
            raise InputError(f"vectors has {len(rows):,} rows for {size:,} nodes. Let row i be node i.")
    else:
        raise InputError(
            f"vectors must have names, like the stream's nodes, but is a {type(vectors).__name__}. Pass a "
            "dict, a frame or KeyedVectors, or for two sides a pair of tables."
        )
    if (found := ids >= 0).any() and (strangers := int((~found).sum())) > state.num_removed:
        example = shown(listed[found.argmin()])
        warn(f"Left out {counted(strangers, 'row')} of vectors that no node has, such as {example}.")
    x = rows.new_zeros(size, rows.size(1))
    x[torch.from_numpy(ids[found])] = rows[torch.from_numpy(found)]
    return x, ~np.isin(np.arange(size), ids), [{} if table is None else table.form for table in tables]


def _features_by_id(state: State, features: Any, sides: ndarray) -> Any:
    if features is None:
        if state.predictor.prior is not None:
            warn("The stream uses features and replace_table got none, so it goes on with the graph alone.")
        return None
    if state.names is None and not has_names(features):
        return on_cpu(features)
    names = state.names or Names([*map(str, range(state.num_nodes))])
    nodes: Any = [text or "" for text in names.present(state.num_nodes)]
    if state.two_sided:
        nodes = [
            SideId(side, text.partition(":")[2]) for side, text in zip(sides.tolist(), nodes, strict=True)
        ]
    return feature_rows(features, nodes, names)
