"""A test of a graph's numbering that is cheap enough for every prediction, and only raises a suspicion.

A model keeps one number for each row, its signature. Across an edge, signatures differ by a typical gap.
Edges in another numbering join strangers, whose gap is another.
"""

import numpy as np
import torch
from torch import Tensor

from ..utils.waits import marked

_EDGES_IN_FIT = 8192
_EDGES_IN_PREDICT = 1024
_FEWEST_EDGES = 24
_SURE = 2.5  # Standard errors.


def usual_range(index: Tensor, signature: Tensor, node_type: Tensor | None) -> list[float] | None:
    """Return the least and the most mean gap to expect of edges like `index`, [2, E], of a model's graph.

    `signature` is the model's, and `node_type` has an entry for each node. Returns None if a sample would not
    tell those edges from pairs of strangers of the same types.
    """
    ends = _sample(index, _EDGES_IN_FIT)
    gaps = _gaps(ends, signature)
    if len(gaps) < _FEWEST_EDGES:
        return None
    rng = np.random.default_rng(0)
    ids = marked(signature.isfinite())
    type_of_id = torch.zeros_like(ids) if node_type is None else node_type[ids]
    type_of_end = torch.zeros_like(ends) if node_type is None else node_type[ends]
    strangers = ends
    for one in type_of_end.unique().tolist():
        own = ids[type_of_id == one]
        if len(own):
            drawn = torch.from_numpy(rng.integers(len(own), size=ends.shape)).to(own.device)
            strangers = torch.where(type_of_end == one, own[drawn], strangers)

    margin = abs(_gaps(strangers, signature).mean() - gaps.mean()) / 2
    if not margin > _SURE * gaps.std() / _EDGES_IN_PREDICT**0.5:
        return None
    return [float(gaps.mean() - margin), float(gaps.mean() + margin)]


def are_unusual(index: Tensor, signature: Tensor, n_id: Tensor | None, usual: list[float]) -> bool:
    """Whether a sample of the edges `index`, [2, E], has a mean gap outside the `usual` range.

    `n_id`, [N], has each node's id in `fit`, if that is not its place.
    """
    ends = _sample(index, _EDGES_IN_PREDICT)
    gaps = _gaps(ends if n_id is None else n_id[ends], signature)
    least, most = usual
    return len(gaps) >= _FEWEST_EDGES and not least <= gaps.sum() / len(gaps) <= most


def _sample(index: Tensor, most: int) -> Tensor:
    return index[:, :: index.size(1) // most + 1]


def _gaps(ends: Tensor, signature: Tensor) -> np.ndarray:
    """Return the gap of each pair of `ends`, [2, n], if both have a `signature`."""
    # The last signature is NaN, and stands for every node that `fit` never saw.
    if signature.is_cpu:
        first, second = signature.numpy().take(ends.numpy(), mode="clip")
    else:
        first, second = signature.take(ends.clamp_max(signature.size(0) - 1)).cpu().numpy()
    gaps = np.sqrt(np.abs(first - second))  # The root keeps a few long rows from deciding.
    return gaps[np.isfinite(gaps)]
