"""Run the model on a table and a graph that were matched by their ids."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from ..data.graph import Graph
from ..data.inputs import Inputs
from ..errors import (
    DepthLapWarning,
    InputError,
    UnreachedWarning,
    UnseenRelationWarning,
    rows_named_by,
    silenced,
    warn,
)
from ..fitting.likeness import likeness
from ..inference.fitted_rows import UNSEEN, OldRows
from ..models.depthlap import DepthLap, finds_ratings, is_strict, predictor_of, takes_relations
from ..utils import checks
from ..utils.sampling import FEWEST
from .graphs import two_sided_advice
from .matching import Matched, find_rows, places_in_fit
from .records import SIDES, NewRows, advice, as_real, counted, shown

_UNCERTAIN_SHARE = 0.5
_LIKENESS_OF_ARRIVALS = 0.15
_MOST_EDGES = 200_000  # That the numbering of a graph is checked on.


def checked_device(name: str | torch.device) -> torch.device:
    try:
        (probe := torch.zeros(1, device=torch.device(name))).item()
    except (RuntimeError, AssertionError, ImportError, TypeError) as error:
        cause = str(error).splitlines()[0][:200].rstrip(".")
        raise InputError(f"The device '{name}' cannot be used: {cause}. Choose cpu or cuda:0.") from error
    return probe.device


def _tensors(device: torch.device, **arguments: Any) -> dict[str, Any]:
    # torch warns about an array that is read-only, though nothing is written.
    arrays = {k: np.require(v, None, ["C", "W"]) for k, v in arguments.items() if isinstance(v, np.ndarray)}
    return arguments | {name: torch.from_numpy(array).to(device) for name, array in arrays.items()}


def fit_arguments(model: DepthLap, matched: Matched, device: torch.device) -> dict[str, Any]:
    """Those of `fit` and `evaluate`."""
    _refuse_mismatches(model, matched)
    edges, count = matched.old_edges, matched.num_fitted
    new_mask = None
    is_plain = matched.node_type is None and edges.relation is None
    if is_plain and matched.edges.weight is not None and edges.index.shape[1] < 2 * FEWEST:
        # So few edges among the old nodes do not show what the numbers mean, or in which unit they are.
        edges, count = matched.edges, len(matched.ids)
        new_mask = np.arange(count) >= len(matched.x)
    if matched.node_type is not None and not edges.index.size:
        raise InputError(
            "No edge joins two nodes that have a vector. Include the interactions that the tables were "
            "trained on, and spell each side's ids as its table does."
        )
    by_node = {"features": matched.features, "node_type": matched.node_type}
    keywords = {name: values[:count] for name, values in by_node.items() if values is not None}
    keywords["new_mask"] = new_mask
    if edges.relation is not None:
        keywords["edge_type"] = find_rows(matched.relation_names, _old_relations(matched))[edges.relation]
    arguments = _tensors(device, x=matched.x, edge_index=edges.index, edge_weight=edges.weight, **keywords)
    if edges.weight is None or any(graph.refusal for graph in matched.as_read):  # The model knows no lines.
        with silenced(DepthLapWarning):
            _check_numbers(matched, finds_ratings(model.unfitted(strict=False), Inputs.read(**arguments)))
    return arguments


def _refuse_mismatches(model: DepthLap, matched: Matched) -> None:
    """Refuse tables whose ids seem not to be the graph's, unless `model` is told to take them as they are."""
    mismatches = [sentence for table in matched.tables for sentence in table.mismatches]
    if mismatches and is_strict(model):
        raise InputError(
            f"Suspected mismatch: {mismatches[0]} If all is as you mean it, fit with strict=False."
        )


def check_numbering(model: DepthLap, matched: Matched) -> None:
    """Refuse a graph that says nothing about the table, if the one that `model` was fitted on did."""
    # One side of a table of ratings may show no likeness at all, and a batch may touch only that side.
    if not model.likeness or not is_strict(model) or predictor_of(model).ratings is not None:
        return
    num_nodes = len(matched.ids)
    index = matched.edges.index
    if index.shape[1] > _MOST_EDGES:  # All edges of some nodes, so that their neighbours still come in pairs.
        is_kept = np.arange(num_nodes) % (2 * index.shape[1] // _MOST_EDGES + 1) == 0
        index = index[:, is_kept[index].any(axis=0)]
    graph = Graph.from_edges(torch.from_numpy(index), None, num_nodes)

    x = checks.tensor("vectors", as_real(matched.x))
    known = torch.from_numpy(np.arange(num_nodes) < len(x))
    node_type = None if matched.node_type is None else torch.from_numpy(matched.node_type)
    table = OldRows(x, known, torch.full_like(known, UNSEEN, dtype=torch.long), node_type=node_type)
    found = likeness(graph, table)
    # Nodes that have really just arrived show far less likeness than those that the table was trained on.
    least_expected = min(model.likeness / 3, _LIKENESS_OF_ARRIVALS)
    if found is not None and not found.is_real and found.at_most < least_expected:
        raise InputError(
            f"{matched.edges.origin} says nothing about the vectors, though the graph that the model was "
            "fitted on did. Check that it numbers the nodes as the table does. If so, fit with strict=False."
        )


def _check_numbers(matched: Matched, ratings: bool) -> None:
    for graph in matched.as_read:
        if graph.refusal and not ratings:
            raise InputError(graph.refusal)
        if ratings and graph.weight is None and graph.index.size:
            raise InputError(f"The model reads ratings, and {graph.origin} has none. Give each edge its own.")


def _old_relations(matched: Matched) -> list[str]:
    """Sorted, so that the order of the facts does not change the model."""
    assert matched.old_edges.relation is not None
    return sorted({str(matched.relation_names[at]) for at in np.unique(matched.old_edges.relation)})


def fit_by_name(model: DepthLap, matched: Matched, device: torch.device) -> None:
    if not takes_relations(model):
        matched = _merged(matched, "the model's keywords cannot go with them")
    with rows_named_by(matched.row_name):
        model.fit(**fit_arguments(model, matched, device))
    model.names = [str(name) for name in matched.ids[: len(matched.x)]]
    if matched.old_edges.relation is not None:
        model.relation_names = _old_relations(matched)


def predict_by_name(
    model: DepthLap, matched: Matched, device: torch.device, error_column: bool = False
) -> list[NewRows]:
    matched = as_in_fit(model, matched)
    num_old, edges = len(matched.x), matched.edges
    place = places_in_fit(matched.ids, num_old, model.names)
    n_id = None if (place == np.arange(len(place))).all() else place
    refreshed = [np.isin(np.arange(len(table.x)), table.refresh) for table in matched.tables]
    new = np.concatenate([*refreshed, np.ones(len(place) - num_old, bool)])
    given = {"features": matched.features, "node_type": matched.node_type, "n_id": n_id, "new_mask": new}
    if edges.relation is not None:
        given["edge_type"] = _relations_in_fit(matched.relation_names, edges.relation, model)
    if next(model.buffers()).device != device:
        model = copy.deepcopy(model).to(device)
    given = _tensors(device, x=matched.x, edge_index=edges.index, edge_weight=edges.weight, **given)
    with silenced(UnreachedWarning, UnseenRelationWarning):  # The model knows no names.
        result = model.predict(**given, num_nodes=len(place), only_new=True)
    rows = result.with_error_column() if error_column else result.x
    x, variance, reached = (v.cpu().numpy() for v in (rows, result.variance, result.reached))
    nodes, report = np.flatnonzero(new), {"variance": variance, "reached": reached}
    if matched.features is not None and predictor_of(model).prior is not None:
        report["from_features"] = ~reached & (abs(matched.features[nodes]).sum(axis=1) > 0)
    return [side._replace(disagreement=result.disagreement) for side in _by_side(matched, nodes, x, report)]


def _by_side(matched: Matched, nodes: np.ndarray, x: np.ndarray, report: dict) -> list[NewRows]:
    """Say what became of the nodes that were not reached. An old one keeps its vector."""
    reached, is_new = report["reached"], nodes >= len(matched.x)
    placed = reached | (is_new & report.get("from_features", False))
    for chosen, noun, outcome in (
        (~placed & is_new, "new node", "cannot reach a trained vector. Give them an edge to one"),
        (placed & ~reached, "new node", "got a vector from features, as no path leads to a trained one"),
        (~placed & ~is_new, "node", "kept the old vector, as no path leads to another to refresh it from"),
    ):
        if chosen.any():
            example = shown(matched.ids[nodes[chosen.argmax()]])
            warn(f"{counted(chosen.sum(), noun)}, such as {example}, {outcome}.", UnreachedWarning)
    sides = np.zeros(len(matched.ids)) if matched.node_type is None else matched.node_type
    found = []
    for side, table in enumerate(matched.tables):
        own, names = (sides[nodes] == side) & (reached | is_new), matched.names_on(side)
        places = np.flatnonzero(sides == side).searchsorted(nodes[own])
        bound = _UNCERTAIN_SHARE * _error_of_the_mean(table.x if len(table.x) else x[own, : table.x.shape[1]])
        columns = {name: values[own] for name, values in report.items()}
        columns["uncertain"] = ~placed[own] | (columns["variance"] > bound)
        found.append(NewRows([names[at] for at in places], places, x[own].astype(table.x.dtype), columns))
    return found


def _relations_in_fit(names: list, relation: np.ndarray, model: DepthLap) -> np.ndarray:
    """Each fact's relation as the model numbers it. Those that it has not seen count on from its last."""
    if model.relation_names is not None:
        numbers = find_rows(map(str, names), model.relation_names)
        numbers[numbers < 0] = len(model.relation_names) + np.arange((numbers < 0).sum())
    elif all(str(name).isdecimal() for name in names):
        numbers = np.array(list(map(int, names)), np.int64)
    else:
        raise InputError(f"The model has no names such as {shown(names[0])} for relations. Fit another.")
    fitted = predictor_of(model).relations
    assert fitted is not None
    by_number = dict(zip(numbers.tolist(), names, strict=True))
    fitted.warn_of_unseen(torch.from_numpy(numbers[relation]).to(fitted.seen.device), by_number)
    return numbers[relation]


def _merged(matched: Matched, cause: str) -> Matched:
    if matched.edges.relation is None:
        return matched
    warn(f"The graph has relations and {cause}, so they are merged into one undirected graph.")
    edges, old_edges = (replace(some, relation=None) for some in (matched.edges, matched.old_edges))
    return replace(matched, edges=edges, old_edges=old_edges, relation_names=[])


def as_in_fit(model: DepthLap, matched: Matched) -> Matched:
    """Checked against the kinds of node and edge that the model was fitted on."""
    _refuse_mismatches(model, matched)
    _check_numbers(matched, predictor_of(model).ratings is not None)
    if predictor_of(model).relations is None:
        matched = _merged(matched, "the model was fitted without")
    elif matched.edges.relation is None:
        remedy = advice(matched.edges, "Pass facts, as (head, relation, tail).", "See --relations.")
        raise InputError(f"The model was fitted with relations, and the graph has none. {remedy}")
    has_sides = bool(model.nodes_per_type and model.names and model.names[0].startswith(SIDES))
    if model.names and has_sides != (matched.node_type is not None):
        if has_sides:
            raise InputError(f"The model was fitted on two kinds of node. {two_sided_advice(matched.edges)}")
        raise InputError("The model was fitted on one kind of node. Fit one on both.")
    return matched


def _error_of_the_mean(x: np.ndarray) -> float:
    """The squared error per column of guessing the mean vector for every node."""
    sample = as_real(x[:: len(x) // 20_000 + 1]).astype(np.float64)
    trained = sample[sample.any(axis=1)]
    return float(trained.var(axis=0).mean()) if len(trained) else 0.0
