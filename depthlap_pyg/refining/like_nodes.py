"""Second-order proximity as a teacher: old nodes with the same neighbours show a new node where it belongs.

The words are a recommender's. The *askers* are the new users, their *teachers* the old users with the most
alike items, and their *guesses* the items that those have and they have not. For new items, swap the two.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from ..data.csr import CsrMatrix, pointers
from ..utils.pieces import in_pieces, rows_per_piece
from ..utils.sampling import shuffled
from ..utils.waits import marked
from .paths import Strongest, strongest
from .rows import Rows

TEACHERS = 100
GUESSES = 32
SHARPNESS = 3  # The power of a teacher's cosine, and of a guess's weight.
TEACHER_PATHS = 8192  # The most that an asker follows to its teachers, so hubs are sampled.
GUESS_PATHS = 32768  # The same, from its teachers to its guesses.
EVERYONE = 5  # How many of its own edges the mean teacher counts as, if the askers are unlike all old nodes.
PEERS = 256
PEER_WIDTH = 0.3  # Peers count for an asker if the logarithms of their degrees are about this close.
FEW_ASKERS = 20  # So many show only half of how unlike they are.


class Peers(NamedTuple):
    """Old nodes of the askers' kind with all numbers of edges, to compare an asker with those of its own.

    Attributes:
        ids: The peers, [peers].
        blend: For each distinct number of edges that askers have, each peer's weight, [numbers, peers].
        of_asker: Each asker's row in `blend`, [askers].
    """

    ids: Tensor
    blend: Tensor
    of_asker: Tensor


@dataclass(frozen=True)
class Lesson:
    """What like nodes say of some new nodes.

    Attributes:
        askers: Those nodes, in ascending order, [askers].
        shown: Their own edges, as a matrix from askers to nodes, in which a typical edge weighs 1.
        start: Their teachers' mean row, [askers, columns].
        doubt: The spread of all teachers' rows, [columns].
        guesses: The nodes that they are likely to have an edge to as well. The weights sum to 1, or to 0.
        popularity: How many edges each node has from old nodes, [nodes].
        peers: Old nodes to compare them with.
        unlikeness: From 0 to 1, how unlike the teachers' edges theirs are on the whole.
    """

    askers: Tensor
    shown: CsrMatrix
    start: Tensor
    doubt: Tensor
    guesses: Strongest
    popularity: Tensor
    peers: Peers
    unlikeness: Tensor


def teach(
    rows: Rows, pairs: Tensor, weight: Tensor | None, asks: Tensor, known: Tensor, rng: np.random.Generator
) -> Lesson | None:
    """Find teachers for the nodes that `asks` marks, or return None if there are no askers or no teachers.

    Args:
        rows: The rows of all nodes.
        pairs: The edges, [2, edges], with the askers and the teachers first. A pair may repeat.
        weight: Their positive weights, [edges].
        asks: A mask of new nodes, [nodes]. Those without an edge are left out.
        known: A mask of the nodes whose rows are evidence, [nodes].
        rng: Decides which neighbours of a hub are read.
    """
    edges = _distinct(pairs, weight, len(asks))
    degree = edges.rowptr.diff()
    askers = marked(asks & (degree > 0))
    olds = marked(known & (degree > 0))
    if not len(askers) or not len(olds):
        return None
    shown = edges.take(askers)
    # In one random order, so that the same few teachers are read at every hub, and their overlap is exact.
    olds = shuffled(olds, rng)
    of_olds = edges.take(olds)
    old_degree = degree[olds].float()

    to_olds = of_olds.with_weight(old_degree.rsqrt()[of_olds.row]).transposed()
    teachers = strongest(shown, to_olds, TEACHERS, TEACHER_PATHS)
    trust = normalize((teachers.weight / teachers.weight[:, :1].clamp_min(1e-30)) ** SHARPNESS, p=1)
    # A few edges say little if new nodes differ from old ones, as people who came later do.
    own_edges = degree[askers] * (teachers.weight[:, 0] > 0)
    unlikeness = _unlikeness(shown, of_olds)
    blur = EVERYONE * unlikeness + 1e-6
    to_everyone = (blur / (own_edges + blur))[:, None]
    trust = trust * (1 - to_everyone)

    doubt, mean = torch.std_mean(rows[olds[: rows_per_piece(rows.new.size(1))]], 0, correction=0)

    def mean_of_teachers(some: slice) -> Tensor:
        deviations = rows[olds[teachers.ids[some]]] - mean
        return mean + (trust[some, None].to(mean) @ deviations)[:, 0]

    start = in_pieces(mean_of_teachers, len(askers), rows_per_piece(TEACHERS * len(mean), mean.device))
    guesses = _guesses(Strongest(teachers.ids, trust), to_everyone, of_olds, shown, rng)
    peers = _peers(olds, old_degree, degree[askers])
    return Lesson(askers, shown, start, doubt, guesses, to_olds.rowptr.diff(), peers, unlikeness)


def _peers(olds: Tensor, old_degree: Tensor, degree: Tensor) -> Peers:
    """Pick peers among the `olds`, for askers that have `degree` edges. Both degrees are positive."""
    # Spaced by the sum of the degrees' roots, so that the few nodes with many edges are among them.
    ascending, order = old_degree.sort(stable=True)
    position = ascending.double().sqrt().cumsum(0)
    points = (torch.arange(PEERS, device=olds.device) + 0.5) / PEERS * position[-1]
    chosen = torch.searchsorted(position, points)
    numbers, of_asker = degree.unique(return_inverse=True)
    distance = numbers.float().log()[:, None] - ascending[chosen].log()
    return Peers(olds[order[chosen]], (-distance.square() / (2 * PEER_WIDTH**2)).softmax(1), of_asker)


def _distinct(pairs: Tensor, weight: Tensor | None, num_nodes: int) -> CsrMatrix:
    """The matrix of the `pairs`, each once. Weights such as play counts enter by their logarithm."""
    keys, order = (pairs[0] * num_nodes + pairs[1]).sort()
    keys, group = keys.unique_consecutive(return_inverse=True)
    if weight is not None:
        weight = weight.new_zeros(len(keys)).scatter_reduce_(0, group, weight[order], "amax")
        weight = (1 + weight / weight.median()).log2().float()
    return CsrMatrix(pointers(keys // num_nodes, num_nodes), keys % num_nodes, weight, num_nodes)


def _unlikeness(new: CsrMatrix, old: CsrMatrix) -> Tensor:
    """From 0 to 1, how much rarer it is that a new and an old row share an entry than two of one matrix."""
    if min(new.num_rows, old.num_rows) < 2:
        return torch.zeros((), device=new.device)
    means = []
    within = []
    for matrix in (new, old):
        count = matrix.num_rows
        share = matrix.rowptr.diff().double().reciprocal()[matrix.row]
        total = share.new_zeros(matrix.num_cols).index_add_(0, matrix.col, share)
        means.append(total / count)
        within.append((total @ total - share @ share) / (count * (count - 1)))
    across = means[0] @ means[1]
    unlikeness = (1 - across / torch.stack(within).mean().clamp_min(1e-30)).clamp(0, 1)
    return unlikeness.float() * new.num_rows / (new.num_rows + FEW_ASKERS)


def _guesses(
    teachers: Strongest, to_everyone: Tensor, of_olds: CsrMatrix, shown: CsrMatrix, rng: np.random.Generator
) -> Strongest:
    """The nodes that the `teachers` have most, leaving out those that are `shown`.

    `of_olds` has all teachers' edges. Their mean is one more teacher, whose weight is `to_everyone`.
    """
    read = GUESS_PATHS // (TEACHERS + 1)
    degree = of_olds.rowptr.diff().float()[of_olds.row]
    of_everyone = degree.new_zeros(of_olds.num_cols).index_add_(0, of_olds.col, degree / of_olds.num_rows)
    favourites = of_everyone.topk(min(read, len(of_everyone)))

    # A teacher counts by its degree. Only a sample of a long row is read, which then stands for all of it.
    chance = torch.from_numpy(rng.integers(2**31, size=len(degree))).to(degree.device)
    shuffled = of_olds.col[(of_olds.row << 31 | chance).argsort()]
    with_everyone = CsrMatrix(
        torch.cat([of_olds.rowptr, of_olds.rowptr[-1:] + len(favourites.indices)]),
        torch.cat([shuffled, favourites.indices]),
        torch.cat([degree * (degree / read).clamp_min(1), favourites.values]),
        of_olds.num_cols,
    )
    ids = pad(teachers.ids, (0, 1), value=of_olds.num_rows)
    weight = torch.cat([teachers.weight, to_everyone], 1)
    rowptr = torch.arange(0, ids.numel() + 1, ids.size(1), device=ids.device)
    to_teachers = CsrMatrix(rowptr, ids.flatten(), weight.flatten(), with_everyone.num_rows)

    found = strongest(to_teachers, with_everyone, GUESSES, GUESS_PATHS, barred=shown)
    relative = found.weight / found.weight[:, :1].clamp_min(1e-30)
    return Strongest(found.ids, normalize(relative**SHARPNESS, p=1))
