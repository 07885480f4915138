"""Give new entities rows in a model from PyKEEN's pipeline, starting from triples of names, and train on."""

import argparse

import numpy as np
from pykeen.evaluation import RankBasedEvaluator
from pykeen.pipeline import pipeline
from pykeen.training import SLCWATrainingLoop
from pykeen.triples import TriplesFactory

from depthlap_pyg import grow

RELATIONS = 4


def named_triples(entities: int) -> tuple[np.ndarray, np.ndarray]:
    """Triples of names, and which of them mention one of the last tenth of the entities.

    Entities come in groups of ten, and each relation leads from one group to another.
    """
    rng = np.random.default_rng(0)
    groups = entities // 10
    leads_to = np.stack([rng.permutation(groups) for _ in range(RELATIONS)])
    head = rng.integers(entities, size=20 * entities)
    relation = rng.integers(RELATIONS, size=len(head))
    tail = leads_to[relation, head % groups] + groups * rng.integers(10, size=len(head))
    names = [
        (f"entity {h}", f"relation {r}", f"entity {t}") for h, r, t in zip(head, relation, tail, strict=True)
    ]
    return np.array(names), np.maximum(head, tail) >= entities * 9 // 10


def main(entities: int, epochs: int) -> float:
    triples, is_later = named_triples(entities)
    old = TriplesFactory.from_labeled_triples(triples[~is_later], create_inverse_triples=True)
    training, testing = old.split(0.9, random_state=0)
    result = pipeline(
        training=training,
        testing=testing,
        model="RotatE",
        model_kwargs={"embedding_dim": 16},
        loss="NSSA",
        negative_sampler_kwargs={"num_negs_per_pos": 4},
        loss_kwargs={"margin": 3.0},
        optimizer_kwargs={"lr": 0.05},
        training_kwargs={"num_epochs": epochs, "batch_size": 1024},
        clear_optimizer=False,  # PyKEEN only trains on with an optimiser that has state.
        random_seed=0,
        use_tqdm=False,
    )
    model = result.model
    optimizer = result.training_loop.optimizer

    # Old names keep their ids, and new names follow. A new factory would sort them, and so shift old ids.
    entity_to_id = dict(result.training.entity_to_id)
    for name in triples[:, [0, 2]].flatten():
        entity_to_id.setdefault(name, len(entity_to_id))
    ids = {"entity_to_id": entity_to_id, "relation_to_id": result.training.relation_to_id}

    # New entities arrive with their facts, except those of one relation in which they are the head.
    is_asked = (triples[:, 1] == "relation 0") & ~np.isin(triples[:, 0], list(old.entity_to_id))
    grown = TriplesFactory.from_labeled_triples(triples[~is_asked], create_inverse_triples=True, **ids)
    asked = TriplesFactory.from_labeled_triples(triples[is_asked], **ids)
    facts = grown.mapped_triples.T
    grow(model, facts[[0, 2]], edge_type=facts[1], num_nodes=len(entity_to_id), optimizer=optimizer)

    def hits() -> float:
        ranks = RankBasedEvaluator().evaluate(
            model, asked.mapped_triples, additional_filter_triples=grown.mapped_triples, use_tqdm=False
        )
        return ranks.get_metric("tail.realistic.hits_at_10")

    print(f"Hits@10 on new entities ({10 / entities:.2f} by chance): {hits():.3f}")
    loop = SLCWATrainingLoop(model=model, triples_factory=grown, optimizer=optimizer)
    loop.train(grown, num_epochs=1, batch_size=1024, continue_training=True, use_tqdm=False)
    return hits()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--entities", type=int, default=500, help="a multiple of 10")
    parser.add_argument("--epochs", type=int, default=30)
    print(f"After one more epoch: {main(**vars(parser.parse_args())):.3f}")
