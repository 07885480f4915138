"""The description of PyKEEN's models. It is imported only once the user's program has imported PyKEEN."""

from collections.abc import Iterable
from contextlib import ExitStack
from functools import partial

import torch
from pykeen.losses import PointwiseLoss
from pykeen.models import ERModel
from pykeen.nn import Embedding, Representation
from pykeen.regularizers import Regularizer
from torch import Tensor
from torch_geometric.data import Data

from ..errors import InputError
from .description import Tables, tables_of
from .resizing import assign

# False facts for each true one. A pointwise loss gets one, as in PyKEEN, since more would shift its balance.
_NEGATIVES = 8


@tables_of.register
def _pykeen(model: ERModel) -> Tables:
    entities = _plain_embeddings(model, model.entity_representations)
    relations = [part for part in model.relation_representations if isinstance(part, Embedding)]
    return Tables(
        [part._embeddings for part in entities],
        loss=partial(_loss, model),
        score=partial(_score, model),
        constraints={
            part._embeddings: partial(_constrained, part) for part in entities + relations if part.constrainer
        },
        num_relations=model.num_real_relations,
        relations=[part._embeddings for part in relations],
    )


def _plain_embeddings(model: ERModel, representations: Iterable[Representation]) -> list[Embedding]:
    embeddings = []
    for part in representations:
        if not isinstance(part, Embedding):
            raise InputError(
                f"This {type(model).__name__} computes its entities' vectors with a {type(part).__name__}, "
                "and grow only gives rows to a plain Embedding. Rebuild the model on the grown triples."
            )
        embeddings.append(part)
    return embeddings


def _constrained(embedding: Embedding, rows: Tensor) -> Tensor:
    """Apply the embedding's constrainer to some rows of shape [rows, columns], as they are stored."""
    assert embedding.constrainer is not None
    vectors = rows.reshape(len(rows), *embedding._shape)
    if embedding.is_complex:
        allowed = embedding.constrainer(torch.complex(*vectors.unbind(-1)))
        return torch.view_as_real(allowed).reshape(rows.shape)
    return embedding.constrainer(vectors).reshape(rows.shape)


def _triples(model: ERModel, head: Tensor, relation: Tensor, tail: Tensor) -> Tensor:
    """The facts as [facts, 3] in the model's own numbering, followed by their inverses if it has any."""
    facts = torch.stack([head, relation, tail], 1).long()
    if not model.use_inverse_triples:
        return facts
    inverter = model.relation_inverter
    return torch.cat([inverter.map(facts), inverter.map(facts, invert=True).flip(1)])


def _score(model: ERModel, graph: Data, ids: Tensor, head: Tensor, tail: Tensor) -> Tensor:
    """A score for each fact. With inverse relations it is the mean of both directions."""
    triples = _triples(model, head, graph.edge_type[ids], tail)
    return model.score_hrt(triples).view(-1, len(ids)).mean(0)


def _loss(model: ERModel, graph: Data, ids: Tensor) -> Tensor:
    """The mean loss on the facts `ids` with its regularisers, as PyKEEN's default training loop has it."""
    head, tail = graph.edge_index[:, ids]
    true = _triples(model, head, graph.edge_type[ids], tail)
    false = _corrupted(true, 1 if isinstance(model.loss, PointwiseLoss) else _NEGATIVES, model.num_entities)
    with ExitStack() as undo:
        # Regularisers only add up in training mode, and may hold a term from the caller's last batch.
        for regularizer in model.modules():
            if isinstance(regularizer, Regularizer):
                no_term = torch.zeros_like(regularizer.regularization_term)
                assign(undo, regularizer, training=True, updated=False, regularization_term=no_term)
        true_scores = model.score_hrt(true)
        false_scores = model.score_hrt(false.view(-1, 3)).view(len(true), -1)
        loss = model.loss.process_slcwa_scores(true_scores, false_scores, num_entities=model.num_entities)
        total = loss + model.collect_regularization_term()
    return total / len(true) if model.loss.reduction == "sum" else total


def _corrupted(triples: Tensor, count: int, num_entities: int) -> Tensor:
    """So many copies of each triple with a random head or a random tail, as [triples, count, 3]."""
    copies = triples[:, None].repeat(1, count, 1)
    shape = (len(triples), count, 1)
    head_or_tail = 2 * torch.randint(2, shape, device=triples.device)
    return copies.scatter_(2, head_or_tail, torch.randint(num_entities, shape, device=triples.device))
