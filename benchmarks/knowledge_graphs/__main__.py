"""New entities of CoDEx-S, on tables from four models, beside two means, gradient descent and retraining."""

import torch
from torch import Tensor

from ..common import contest, datasets
from ..common.arrivals import Arrivals
from ..common.cache import Cache
from ..common.cases import Case
from .methods import METHODS, parts
from .trainers import SCORERS, questions, train

PAGE, NEW_SHARE = "knowledge_graphs", 0.1


def draw_cases(data_dir: datasets.Folder, seeds: int) -> dict[str, list[Case]]:
    facts, cache = datasets.codex(data_dir), Cache(datasets.cache_dir() / PAGE)
    splits = [Arrivals.draw("codex_s", facts, NEW_SHARE, seed) for seed in range(seeds)]
    shared = {"relations": int(facts[2].max()) + 1}
    return {
        name: [
            Case(split, train, shared | {"model": name, "seed": s}, cache) for s, split in enumerate(splits)
        ]
        for name in SCORERS
    }


def filtered_ranks(scores: Tensor, asked: Tensor, true: Tensor) -> Tensor:
    """The place of each question's answer. Other true answers do not count, and a tie counts as half."""
    end, _, kind, sign = torch.cat([asked, true], 1)
    group = (sign * (1 + end + scores.size(1) * kind)).unique(return_inverse=True)[1]
    is_answer = torch.zeros(int(group.max()) + 1, scores.size(1), dtype=torch.bool)
    is_answer[group[len(scores) :], true[1]] = True
    own = scores.gather(1, asked[1, :, None])
    ahead = (scores > own) + (scores == own) / 2
    return 1 + (ahead * ~is_answer[group[: len(scores)]]).sum(1)


def score(case: Case[Arrivals], facts: Tensor, table: Tensor) -> dict[str, float]:
    """A new entity asks for the old end of each held fact, among all entities."""
    (scorer, *_, known), split = parts(case), case.split
    x, relations = table[: len(known)], table[len(known) :]
    new, held = split.new_mask & split.present(split.shown(1)), questions(split.held)
    own, _, kind, sign = asked = held[:, new[held[0]] & known[held[1]]]
    scores = scorer.scores(scorer.carry(x[own], relations[kind], sign[:, None]), x)
    true = questions(torch.cat([split.given, split.held], 1))
    ranks = filtered_ranks(scores.masked_fill(~(new | known), -torch.inf), asked, true)
    return {"mrr": 100 * float(ranks.reciprocal().mean()), "hits": 100 * float((ranks <= 10).float().mean())}


def tables(results: contest.Results) -> dict[str, str]:
    measures = {"mrr": "MRR", "hits": "Hits@10"}
    return {"ranks": contest.score_table(results, measures), "time": contest.time_table(results)}


if __name__ == "__main__":
    contest.main(__doc__, PAGE, draw_cases, METHODS, score, tables)
