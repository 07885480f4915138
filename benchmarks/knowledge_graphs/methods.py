"""The ways to give new entities a row. All but retraining leave the old entities and the relations alone."""

import torch
from torch import Tensor
from torch_geometric.utils import scatter

from depthlap_pyg import DepthLap

from ..common.averages import neighbour_mean
from ..common.cases import Case
from ..common.contest import Method, Predict, retraining
from .trainers import SCORERS, Scorer, as_complex, as_real, descend, questions


def parts(case: Case) -> tuple[Scorer, Tensor, Tensor, Tensor]:
    """The model, the entities' rows, the relations' rows, and which entities were trained."""
    count = case.split.num_nodes
    return SCORERS[case.settings["model"]], case.x[:count], case.x[count:], case.known[:count]


def plain_mean(case: Case) -> Predict:
    _, x, relations, known = parts(case)
    return lambda facts: torch.cat([neighbour_mean(x, facts[:2], None, known), relations])


def relation_mean(case: Case) -> Predict:
    """The mean of where each fact says that the entity lies, by the trainer's own relation vectors."""
    scorer, x, relations, known = parts(case)

    def predict(facts: Tensor) -> Tensor:
        asked = questions(facts)
        old, new, kind, sign = asked[:, known[asked[0]] & ~known[asked[1]]]
        messages = scorer.carry(x[old], relations[kind], sign[:, None])
        return case.x + scatter(messages, new, dim_size=len(case.x), reduce="mean")

    return predict


def descent(case: Case, steps: int, rate: float, both_ends: bool) -> Predict:
    """The trainer's own loss on the new facts, from the relation-aware mean, with all else frozen.

    Without `both_ends`, the loss only asks for the old end of a fact.
    """
    scorer, x, relations, known = parts(case)

    def predict(facts: Tensor) -> Tensor:
        torch.manual_seed(0)
        rows = relation_mean(case)(facts)[: len(x)][~known]
        asked, entities = questions(facts[:, ~known[facts[:2]].all(0)]), facts[:2].unique()
        asked = asked if both_ends else asked[:, ~known[asked[0]]]
        descend(
            [rows], lambda: scorer.loss(x.index_put((~known,), rows), relations, asked, entities), steps, rate
        )
        return torch.cat([x.index_put((~known,), rows.detach()), relations])

    return predict


def depthlap(case: Case) -> Predict:
    """It gets the facts and the entities' rows, and nothing of the trainer."""
    scorer, x, relations, known = parts(case)
    x, old = as_complex(x) if scorer.is_complex else x, case.split.old_edges
    model = DepthLap(seed=0, progress=False).fit(x, old[:2], new_mask=~known, edge_type=old[2])

    def predict(facts: Tensor) -> Tensor:
        rows = model.predict(x, facts[:2], new_mask=~known, edge_type=facts[2]).x
        return torch.cat([as_real(rows) if scorer.is_complex else rows, relations])

    return predict


_DESCENT_GRID = [
    {"steps": steps, "rate": rate, "both_ends": both_ends}
    for steps, rate in ((10, 0.02), (30, 0.05), (100, 0.05))
    for both_ends in (False, True)
]
METHODS = {
    "Plain mean": Method(plain_mean),
    "Relation-aware mean": Method(relation_mean),
    "DepthLap": Method(depthlap, ours=True),
    "Descent on new rows": Method(descent, tuple(_DESCENT_GRID)),
    "Retraining": Method(retraining),
}
