"""New users and artists of Last.fm, on tables from three recommenders, beside fold-in and retraining."""

import numpy as np
import torch
from torch import Tensor

from depthlap_pyg.evaluation.measures import ndcg

from ..common import contest, datasets
from ..common.arrivals import Arrivals
from ..common.cache import Cache
from ..common.cases import Case
from ..common.splits import adjacency
from .methods import METHODS
from .trainers import TRAINERS

PAGE, NEW_SHARE = "recommenders", 0.2


def draw_cases(data_dir: datasets.Folder, seeds: int) -> dict[str, list[Case]]:
    user, item = datasets.lastfm(data_dir)
    users, cache = int(user.max()) + 1, Cache(datasets.cache_dir() / PAGE)
    splits = [Arrivals.draw("lastfm", torch.stack([user, users + item]), NEW_SHARE, s) for s in range(seeds)]
    return {
        name: [Case(split, trainer, {"users": users, "seed": s}, cache) for s, split in enumerate(splits)]
        for name, trainer in TRAINERS.items()
    }


def score(case: Case[Arrivals], edges: Tensor, table: Tensor) -> dict[str, float]:
    split, x = case.split, table.numpy()
    shown, held = (adjacency(torch.cat([e, e.flip(0)], 1), len(x)) for e in (edges, split.held))
    old, user = case.known.numpy(), np.arange(len(x)) < case.settings["users"]
    new = (split.new_mask & split.present(split.shown(1))).numpy()
    tasks = {"users": (new & user, old & ~user), "items": (new & ~user, old & user)}
    tasks["catalogue"] = old & user, (old | new) & ~user
    return {
        name: np.nanmean(ndcg(x[asking], x[asked], shown[asking][:, asked], held[asking][:, asked]))
        for name, (asking, asked) in tasks.items()
    }


def tables(results: contest.Results) -> dict[str, str]:
    measures = {"users": "New users", "items": "New items", "catalogue": "Catalogue"}
    return {"ndcg": contest.score_table(results, measures), "time": contest.time_table(results)}


if __name__ == "__main__":
    contest.main(__doc__, PAGE, draw_cases, METHODS, score, tables)
