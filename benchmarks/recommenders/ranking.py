"""`grow` on BPR, a logistic factorisation and NCF, beside what their users could write in a few lines.

On Last.fm a random fifth of the users and of the items are new. On DBLP, authors come in order of time.
"""

import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from sklearn.metrics import ndcg_score
from torch import Tensor
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from depthlap_pyg import UnreachedWarning

from ..common import datasets, output
from ..common.arrivals import HELD_SHARE, Arrivals
from ..common.cache import Cache, source_digest
from ..common.contest import SIZES, at_best_settings
from ..common.splits import adjacency
from ..common.tables import header, row
from . import models
from .models import METHODS, MODELS, Bpr, Masks

NEW_SHARE = 0.2
DECAYS = {"lastfm": 3e-5, "dblp": 1e-6}  # With these, retraining did best on a further seed.
TOP = 20
MOST_ASKERS = 500
_ASKERS_AT_ONCE = 16


@dataclass(frozen=True)
class Shop:
    """A split whose first nodes are the `users`, and whose others are the items."""

    split: Arrivals
    users: int
    seed: int

    @property
    def new(self) -> Masks:
        return {"user": self.split.new_mask[: self.users], "item": self.split.new_mask[self.users :]}

    def pairs(self, edges: Tensor) -> Tensor:
        """The `edges` with the items counted from 0."""
        return torch.stack([edges[0], edges[1] - self.users])

    def matrix(self, edges: Tensor) -> sp.csr_array:
        return adjacency(edges, self.split.num_nodes)[: self.users, self.users :]


def at_random(data_dir: datasets.Folder, seed: int) -> Shop:
    user, item = datasets.lastfm(data_dir)
    users = int(user.max()) + 1
    return Shop(Arrivals.draw("lastfm", torch.stack([user, users + item]), NEW_SHARE, seed), users, seed)


def by_arrival(edges: np.ndarray, times: np.ndarray, seed: int) -> Shop:
    """Authors are the users, and the early ones are the items too. The latest authors are new.

    Early authors show what they did before the first new one came. A new one's last edges are held out.
    """
    user, item = np.hstack([edges, edges[::-1]]).astype(np.int64)
    times = np.tile(times, 2)
    users = int(user.max()) + 1
    arrival = np.full(users, np.inf)
    np.minimum.at(arrival, user, times)
    cutoff = np.quantile(arrival[np.isfinite(arrival)], 1 - NEW_SHARE)
    is_new = arrival >= cutoff
    is_kept = ~is_new[item] & (is_new[user] | (times < cutoff))

    ties = np.random.default_rng(seed).random(len(user))
    order = np.lexsort((ties, times, user))
    order = order[is_kept[order]]
    user = user[order]
    items, item = np.unique(item[order], return_inverse=True)
    place = np.arange(len(user)) - np.searchsorted(user, user)
    is_held = is_new[user] & (place >= np.ceil((1 - HELD_SHARE) * np.bincount(user)[user]))

    pairs = torch.from_numpy(np.stack([user, users + item]))
    new_mask = torch.from_numpy(np.pad(is_new, (0, len(items))))
    return Shop(Arrivals("dblp", new_mask, pairs[:, ~is_held], pairs[:, is_held]), users, seed)


@torch.no_grad()
def ndcg(
    score: Callable[[Tensor, Tensor], Tensor], asks: Tensor, asked: Tensor, shown: Any, held: Any
) -> float:
    """NDCG in percent when the nodes marked in `asks` rank those in `asked`, apart from the `shown` pairs."""
    targets = asked.nonzero().view(-1)
    wanted = held[:, targets.numpy()]
    askers = np.flatnonzero(asks.numpy() & (wanted.sum(1) > 0))
    if not len(askers):
        return np.nan
    askers = np.random.default_rng(0).permutation(askers)[:MOST_ASKERS]
    pieces = torch.from_numpy(askers).split(_ASKERS_AT_ONCE)
    scores = torch.cat([score(some[:, None], targets[None]) for some in pieces]).numpy()
    scores[shown[askers][:, targets.numpy()].nonzero()] = scores.min() - 1
    return 100 * ndcg_score(wanted[askers].toarray(), scores, k=TOP, ignore_ties=True)


def measures(model: Bpr, shop: Shop, edges: Tensor) -> dict[str, float]:
    """How new users rank old items, new items rank old users, and old users rank all items."""
    old = models.trained_nodes(shop.pairs(edges), shop.new)
    arrived = shop.split.new_mask & shop.split.present(shop.split.shown(1))
    new_users, new_items = arrived.split([shop.users, len(arrived) - shop.users])
    shown = shop.matrix(edges)
    held = shop.matrix(shop.split.held)
    return {
        "users": ndcg(model, new_users, old["item"], shown, held),
        "items": ndcg(lambda item, user: model(user, item), new_items, old["user"], shown.T, held.T),
        "catalogue": ndcg(model, old["user"], old["item"] | new_items, shown, held),
    }


def trained(name: str, shop: Shop, cache: Cache) -> Bpr:
    torch.manual_seed(shop.seed)
    model = MODELS[name](len(shop.new["user"]), len(shop.new["item"]), DECAYS[shop.split.graph])
    pairs = shop.pairs(shop.split.old_edges)

    def train() -> dict[str, Tensor]:
        models.train(model, pairs)
        return {"values": parameters_to_vector(model.parameters()).detach()}

    stored = cache.get(f"models/{name}", [pairs, shop.seed, model.decay], train)
    vector_to_parameters(torch.from_numpy(stored["values"]), model.parameters())
    return model


def timed_settings(grown: Iterator[Bpr]) -> Iterator[tuple[Bpr, float]]:
    """Each of a method's models, with the CPU seconds that the method has taken so far."""
    seconds = 0.0
    start = time.process_time()
    for model in grown:
        seconds += time.process_time() - start
        yield model, seconds
        start = time.process_time()


def scores(name: str, method: str, shop: Shop, most: int | None, cache: Cache) -> list[dict[str, float]]:
    """The measures and the time for each of a method's settings, with at `most` so many new edges a node."""
    edges = shop.split.shown(most)

    def compute() -> list[dict[str, float]]:
        model = trained(name, shop, cache)
        torch.manual_seed(shop.seed)
        grown = timed_settings(METHODS[method](model, shop.pairs(edges), shop.new))
        return [measures(one, shop, edges) | {"seconds": seconds} for one, seconds in grown]

    is_ours = METHODS[method] is models.grown
    inputs = [edges, shop.seed, DECAYS[shop.split.graph], is_ours and source_digest()]
    return cache.records(f"ranking/{name}-{METHODS[method].__name__}", inputs, compute)


def best_means(name: str, method: str, shops: list[Shop], most: int | None, cache: Cache) -> dict[str, float]:
    """Each measure's mean over the `shops`, at the setting that is best for it on the scored pairs."""
    by_setting = zip(*(scores(name, method, shop, most, cache) for shop in shops), strict=True)
    return {measure: np.mean(values) for measure, values in at_best_settings(list(by_setting)).items()}


def print_table(random: list[Shop], in_time: list[Shop], cache: Cache) -> None:
    header("Model", "Method", "Users, 3 edges", "Users", "Items", "Catalogue", "Users by arrival", "Seconds")
    for name in MODELS:
        for method in METHODS:
            few = best_means(name, method, random, SIZES["3 edges"], cache)
            every = best_means(name, method, random, None, cache)
            later = best_means(name, method, in_time, None, cache)
            figures = [few["users"], every["users"], every["items"], every["catalogue"], later["users"]]
            row(name, method, *(f"{figure:.1f}" for figure in figures), f"{every['seconds']:.2f}")


def main() -> None:
    parser = output.argument_parser(__doc__)
    parser.add_argument("--seeds", type=int, default=3, choices=range(1, 101), metavar="N")
    output.add_write_flag(parser)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", UnreachedWarning)
    torch.set_num_threads(1)
    edges, times, _ = datasets.timed_graph("dblp_temporal", arguments.data_dir)
    random = [at_random(arguments.data_dir, seed) for seed in range(arguments.seeds)]
    in_time = [by_arrival(edges, times, seed) for seed in range(arguments.seeds)]
    with output.published("recommenders", "ranking", arguments.write):
        print_table(random, in_time, Cache(datasets.cache_dir() / "recommenders"))


if __name__ == "__main__":
    main()
