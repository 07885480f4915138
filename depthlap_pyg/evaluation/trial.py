"""One round: hide some nodes, let every method infer them, and score each node."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from ..errors import UnreachedWarning
from ..models.depthlap import DepthLap
from . import baselines, measures
from .labels import FrozenClassifier
from .terms import CHANCE, HARMONIC, MEAN, OURS, TRUE_ROWS

SEARCHED_NODES = 2000  # Retrieval and links cost too much to score for every hidden node of a large graph.
_TRAINING_NODES = 20_000

ByName = dict[str, np.ndarray]
Scores = dict[tuple[str, str], np.ndarray]  # By measure and method: a score per hidden node, or NaN.


@dataclass(frozen=True)
class Problem:
    x: Tensor
    adjacency: sp.csr_array  # The edges among old nodes.
    new: np.ndarray
    trusted: np.ndarray
    features: Any
    labels: np.ndarray | None
    node_type: Tensor | None
    model: DepthLap


def run_trial(problem: Problem, hidden: np.ndarray, rng: np.random.Generator) -> Scores:
    """`hidden` holds ids in random order."""
    trial = _Trial(problem, hidden)
    inferred, true = trial.infer(problem.adjacency), {TRUE_ROWS: trial.table[hidden]}
    found = {
        "cosine": {name: measures.cosine(rows, true[TRUE_ROWS]) for name, rows in inferred.items()}
        | {CHANCE: np.zeros(len(hidden))},
        "retrieval": _retrieval(trial, inferred),
        "link_auc": _links(trial, true, rng),
        "stand_in_auc": _links_without_leak(trial, rng),
        "accuracy": _accuracy(trial, inferred | true, rng),
    }
    return {
        (measure, name): np.r_[scores, np.full(len(hidden) - len(scores), np.nan)]
        for measure, by_name in found.items()
        for name, scores in by_name.items()
    }


def _retrieval(trial: "_Trial", inferred: ByName) -> ByName:
    candidates = measures.unit(trial.table[trial.visible])
    wanted = measures.nearest(trial.table[trial.hidden[:SEARCHED_NODES]], candidates)
    return {
        name: measures.overlap(measures.nearest(rows[:SEARCHED_NODES], candidates), wanted)
        for name, rows in inferred.items()
    } | {CHANCE: np.full(len(wanted), 100 * wanted.shape[1] / len(candidates))}


def _links(trial: "_Trial", references: ByName, rng: np.random.Generator) -> ByName:
    adjacency = trial.problem.adjacency
    task = measures.LinkTask.draw(adjacency, trial.hidden[:SEARCHED_NODES], trial.visible, rng)
    inferred = trial.infer(task.remaining(adjacency)) | references
    scores = {name: task.auc(rows, trial.table) for name, rows in inferred.items()}
    return scores | {CHANCE: np.where(np.isnan(scores[OURS]), np.nan, 50)}


def _links_without_leak(trial: "_Trial", rng: np.random.Generator) -> ByName:
    """The user's rows may have been trained with the hidden nodes present. These rows were not."""
    if not trial.old_adjacency.nnz:
        return {}
    table = measures.stand_in(trial.old_adjacency, rng)
    if not table.any():
        return {}
    rows = torch.from_numpy(table)
    problem = replace(trial.problem, x=rows.to(trial.x.device), trusted=rows.any(1).numpy())
    return _links(_Trial(problem, trial.hidden), {}, rng)


def _accuracy(trial: "_Trial", inferred: ByName, rng: np.random.Generator) -> ByName:
    labels = trial.problem.labels
    if labels is None or not labels[trial.visible].any():
        return {}
    training = rng.permutation(np.flatnonzero(trial.visible & labels.any(1)))[:_TRAINING_NODES]
    classifier, truth = FrozenClassifier(trial.table[training], labels[training]), labels[trial.hidden]
    scores = {name: classifier.accuracy(rows, truth) for name, rows in inferred.items()}
    return scores | {CHANCE: classifier.chance(truth)}


class _Trial:
    """The methods' view of the problem: hidden rows are NaN, and a fresh model is fitted without them."""

    def __init__(self, problem: Problem, hidden: np.ndarray) -> None:
        self.problem, self.hidden = problem, hidden
        is_new = problem.new.copy()
        is_new[hidden] = True
        self.visible = problem.trusted & ~is_new
        self.new_mask, self.known = (torch.from_numpy(m).to(problem.x.device) for m in (is_new, self.visible))
        self.x = problem.x.masked_fill(self.new_mask[:, None], torch.nan)
        self.center = problem.x[self.known].mean(0)
        self.table = (problem.x - self.center).cpu().numpy()
        self.old_adjacency = without(problem.adjacency, is_new)
        self.options: dict[str, Any] = {"new_mask": self.new_mask, "trusted": self.known}
        self.options |= {"features": problem.features, "node_type": problem.node_type}
        self.model = problem.model.unfitted().to(self.x.device)
        self.model.fit(self.x, *edge_list(self.old_adjacency, self.x.device), **self.options)

    def infer(self, adjacency: sp.csr_array) -> ByName:
        """Each method's centred rows for the hidden nodes."""
        given = (self.x, *edge_list(adjacency, self.x.device))
        with warnings.catch_warnings(action="ignore", category=UnreachedWarning):  # Hiding cut them off.
            ours = self._centered(self.model.predict(*given, **self.options).x)
        return {
            OURS: ours,
            MEAN: self._centered(baselines.neighbour_mean(*given, self.known)),
            HARMONIC: self._centered(baselines.harmonic(*given, self.known)),
        }

    def _centered(self, x: Tensor) -> np.ndarray:
        rows = x[self.hidden] - self.center
        # A row that is the centre but for rounding has no direction, and must not be scored on one.
        rounding = 100 * torch.finfo(rows.dtype).eps * self.center.norm()
        return (rows * (rows.norm(dim=1, keepdim=True) > rounding)).cpu().numpy()


def without(adjacency: sp.csr_array, nodes: np.ndarray) -> sp.csr_array:
    keep = sp.diags_array((~nodes).astype(adjacency.dtype))
    return keep @ adjacency @ keep


def edge_list(adjacency: sp.csr_array, device: torch.device) -> tuple[Tensor, Tensor | None]:
    entries = adjacency.sorted_indices().tocoo()
    weight = None if (entries.data == 1).all() else torch.from_numpy(entries.data).to(device)
    return torch.from_numpy(np.stack(entries.coords)).to(device, torch.long), weight
