"""New users and films of FilmTrust: the error of predicted ratings, beside least squares and retraining."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from depthlap_pyg import DepthLap, UnreachedWarning

from ..common import datasets, output
from ..common.arrivals import Arrivals
from ..common.contest import SIZES
from ..common.tables import header, row, spread

WIDTH, ROUNDS, NEW_SHARE, SEEDS = 10, 12, 0.2, 3
PENALTY, PENALTIES = 0.12, (0.01, 0.03, 0.06, 0.12, 0.3, 1.0)  # For each rating of a row, as in Spark's ALS.


@dataclass(frozen=True)
class Trainer:
    """Alternating least squares. An edge's third row is its place in `ratings`."""

    ratings: Tensor
    is_film: Tensor
    has_biases: bool  # The last two columns are then (bias, 1) or (1, bias), and the mean is an offset.

    @property
    def offset(self) -> float:
        return round(float(self.ratings.mean()), 1) * self.has_biases

    def solved(self, x: Tensor, edges: Tensor, side: int, penalty: float) -> Tensor:
        """`x` with new rows for those nodes of one side that have any of these edges."""
        node, y, wanted = edges[side], x[edges[1 - side]], self.ratings[edges[2]] - self.offset
        if self.has_biases:
            wanted, y[:, -1 - side] = wanted - y[:, -1 - side], 0
        count = node.bincount(minlength=len(x))
        gram = x.new_zeros(len(x), WIDTH, WIDTH).index_add_(0, node, y[:, :, None] * y[:, None])
        gram += penalty * count.clamp_min(1)[:, None, None] * torch.eye(WIDTH)
        rows = torch.linalg.solve(gram, torch.zeros_like(x).index_add_(0, node, y * wanted[:, None]))
        rows[:, -1 - side] += self.has_biases
        return torch.where(count[:, None] > 0, rows, x)

    def table(self, edges: Tensor) -> Tensor:
        x = (
            torch.randn(len(self.is_film), WIDTH, generator=torch.Generator().manual_seed(0)).abs()
            / WIDTH**0.5
        )
        for side in (0, 1) * ROUNDS:
            x = self.solved(x, edges, side, PENALTY)
        return x * (edges[:2].flatten().bincount(minlength=len(x)) > 0)[:, None]


def mean_row(trainer: Trainer, split: Arrivals, x: Tensor, edges: Tensor) -> Tensor:
    means = torch.stack([x[x.any(1) & (trainer.is_film == side)].mean(0) for side in (0, 1)])
    return torch.where(split.new_mask[:, None], means[trainer.is_film.long()], x)


def least_squares(trainer: Trainer, split: Arrivals, x: Tensor, edges: Tensor, penalty: float) -> Tensor:
    trained = x.any(1)
    for side in (0, 1):
        x = trainer.solved(x, edges[:, split.new_mask[edges[side]] & trained[edges[1 - side]]], side, penalty)
    return x


def depthlap(trainer: Trainer, split: Arrivals, x: Tensor, edges: Tensor, **keywords: bool) -> Tensor:
    given = x, edges[:2], trainer.ratings[edges[2]], split.new_mask
    model = DepthLap(seed=0, progress=False, **keywords).fit(*given, node_type=trainer.is_film.long())
    return model.predict(*given, node_type=trainer.is_film.long()).x


METHODS: dict[str, list[Callable[..., Tensor]]] = {
    "The mean row": [mean_row],
    "Least squares": [partial(least_squares, penalty=penalty) for penalty in PENALTIES],
    "DepthLap": [depthlap],
    "DepthLap, `ratings=False`": [partial(depthlap, ratings=False)],
    "Retraining": [lambda trainer, split, x, edges: trainer.table(edges)],
}


def errors(trainer: Trainer, split: Arrivals, x: Tensor, grown: Tensor) -> list[float]:
    """For users and for films: on held-out ratings of old nodes, by new ones that have rated any."""
    held, few, found = split.held, split.shown(1), []
    arrived = split.new_mask & split.present(few[:, x.any(1)[few[:2]].any(0)])
    for side in (0, 1):
        asked = held[:, arrived[held[side]] & x.any(1)[held[1 - side]]]
        guess = (trainer.offset + grown[asked[:2]].prod(0).sum(1)).clamp(*trainer.ratings.aminmax())
        found.append(float((guess - trainer.ratings[asked[2]]).square().mean().sqrt()))
    return found


def main() -> None:
    parser = output.argument_parser(__doc__)
    output.add_write_flag(parser)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", UnreachedWarning)
    user, film, ratings = datasets.filmtrust(arguments.data_dir)
    edges = torch.stack([user, film + user.max() + 1, torch.arange(len(user))])
    splits = [Arrivals.draw("filmtrust", edges, NEW_SHARE, seed) for seed in range(SEEDS)]
    is_film = torch.arange(splits[0].num_nodes) > user.max()
    with output.published("recommenders", "ratings", arguments.write):
        header("Table", "Method", *(f"New {side}, {size}" for side in ("users", "films") for size in SIZES))
        for name, has_biases in (("Raw", False), ("Centred, with biases", True)):
            trainer = Trainer(ratings, is_film, has_biases)
            cases = [(trainer, split, trainer.table(split.old_edges)) for split in splits]
            for method, settings in METHODS.items():
                runs = [
                    [[errors(*case, one(*case, case[1].shown(most))) for case in cases] for one in settings]
                    for most in SIZES.values()
                ]
                columns = np.transpose(runs, (3, 0, 1, 2)).reshape(-1, len(settings), SEEDS)
                best = [column[column.mean(1).argmin()] for column in columns]
                row(name, method, *(f"{seeds.mean():.3f} ± {spread(seeds):.3f}" for seeds in best))


if __name__ == "__main__":
    main()
