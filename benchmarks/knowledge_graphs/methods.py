"""The ways to give new entities a row. All but retraining leave the old entities and the relations alone.

Each takes the trained model, the grown graph's facts and the mask of new entities, and changes the model.
One may return a further column for the entities, in which a query has 0.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch_geometric.nn.kge import KGEModel
from torch_geometric.utils import scatter

from depthlap_pyg import DepthLap, grow

from ..common.averages import neighbour_mean
from . import trainers
from .trainers import carried, descend, entity_tables, questions, rows

SMALLEST_BATCH = 2048


def zeros(model: KGEModel, facts: Tensor, new: Tensor) -> None:
    model.num_nodes = len(new)
    for table in entity_tables(model):
        grown = torch.zeros(len(new), table.embedding_dim).index_put((~new,), table.weight.detach())
        table.weight, table.num_embeddings = nn.Parameter(grown), len(new)


def _fill(model: KGEModel, new: Tensor, x: Tensor) -> None:
    """A row takes the length of the model's own, which TransE ignores but its training feels."""
    tables = entity_tables(model)
    scale = tables[0].weight[~new].norm() / rows(model)[~new, : tables[0].embedding_dim].norm()
    for table, part in zip(tables, x.chunk(len(tables), 1), strict=True):
        table.weight[new] = scale * part[new]


@torch.no_grad()
def plain_mean(model: KGEModel, facts: Tensor, new: Tensor) -> None:
    zeros(model, facts, new)
    _fill(model, new, neighbour_mean(rows(model), facts[:2], None, ~new))


@torch.no_grad()
def relation_mean(model: KGEModel, facts: Tensor, new: Tensor) -> None:
    """The mean of where each fact says that the entity lies, by the model's own relation vectors."""
    zeros(model, facts, new)
    asked = questions(facts[:, new[facts[0]] != new[facts[1]]])
    old, answer, kind, sign = asked[:, new[asked[1]]]
    places = carried(model, old, kind, sign)
    if not trainers.by_distance(model):  # An inner product says which way an entity lies, and not how far.
        places *= rows(model)[~new].norm(dim=1).mean() / places.norm(dim=1).mean()
    _fill(model, new, scatter(places, answer, dim_size=len(new), reduce="mean"))


def descent(
    model: KGEModel, facts: Tensor, new: Tensor, steps: int, rate: float, from_zeros: bool = False
) -> None:
    """The model's own loss on the new facts, from the relation-aware mean, with all else frozen."""
    (zeros if from_zeros else relation_mean)(model, facts, new)
    model.requires_grad_(False)
    for table in entity_tables(model):
        table.sparse = True
        table.weight.requires_grad_().register_hook(lambda gradient: _of_rows(gradient, new))
    optimizer = torch.optim.SparseAdam([table.weight for table in entity_tables(model)], rate)
    facts = facts[:, new[facts[:2]].any(0)]
    descend(model, optimizer, facts, steps, max(SMALLEST_BATCH, facts.size(1) // trainers.BATCHES_PER_PASS))


def _of_rows(gradient: Tensor, mask: Tensor) -> Tensor:
    ids, kept = gradient._indices(), mask[gradient._indices()[0]]
    values = gradient._values()[kept]
    return torch.sparse_coo_tensor(ids[:, kept], values, gradient.shape, check_invariants=False)


@torch.no_grad()
def from_the_table(model: KGEModel, facts: Tensor, new: Tensor, error_column: bool = False) -> Tensor | None:
    """DepthLap gets the facts and the entities' rows, and nothing else of the model."""
    zeros(model, facts, new)
    given = {"x": rows(model), "edge_index": facts[:2], "new_mask": new, "edge_type": facts[2]}
    result = DepthLap(progress=False).fit(**given).predict(**given)
    if not error_column:
        _fill(model, new, result.x)
        return None
    wider = result.with_error_column()
    _fill(model, new, wider[:, :-1])
    return wider[:, -1]


def grown(model: KGEModel, facts: Tensor, new: Tensor, refine_steps: int | None = None) -> None:
    grow(model, facts[:2], edge_type=facts[2], new_mask=new, refine_steps=refine_steps, progress=False)


def retraining(model: KGEModel, facts: Tensor, new: Tensor) -> None:
    zeros(model, facts, new)
    trainers.train(model, facts)


@dataclass(frozen=True)
class Method:
    run: Callable[..., Tensor | None]
    settings: tuple[dict[str, float], ...] = ({},)
    ours: bool = False
    needs_distance: bool = False


_DESCENTS = (
    {"steps": 10, "rate": 0.01},
    {"steps": 30, "rate": 0.03},
    {"steps": 100, "rate": 0.05},
    {"steps": 100, "rate": 0.03, "from_zeros": True},
)
METHODS = {
    "Zeros": Method(zeros),
    "Plain mean": Method(plain_mean),
    "Relation-aware mean": Method(relation_mean),
    "Descent on new rows": Method(descent, _DESCENTS),
    "`predict`": Method(from_the_table, ours=True),
    "`predict`, error column": Method(from_the_table, ({"error_column": True},), True, needs_distance=True),
    "`grow`": Method(grown, ours=True),
    "Retraining": Method(retraining),
}
