"""Merging known nodes that relay between the same unknown ones, as those of a clique or a web site do."""

from dataclasses import replace

import numpy as np
import torch

from ..inference.evidence import Evidence


def merged(evidence: Evidence) -> Evidence:
    """The same system with fewer relays: twins enter M only through the sum of their a squared.

    Twins are found by a random 64-bit digest of their edges. Two others share one with a chance of 2^-64.
    """
    region, a, size = evidence.region, evidence.a, evidence.region.size
    edges = region.from_unknown
    # The variance takes the mean of a over columns, which merging would change.
    if a is None or a.size(1) > 1 or edges.num_rows == size:
        return evidence
    rowptr = edges.rowptr.numpy()[size:]
    terms = np.random.default_rng(0).integers(2**64, size=size, dtype=np.uint64)[
        edges.col.numpy()[rowptr[0] :]
    ]
    if edges.weight is not None:
        terms ^= edges.weight[rowptr[0] :].double().numpy().view(np.uint64)
        for _ in range(2):
            terms ^= terms >> np.uint64(32)
            terms *= np.uint64(0x9E3779B97F4A7C15)
    digests = np.add.reduceat(terms, rowptr[:-1] - rowptr[0])
    order = digests.argsort()
    starts = np.flatnonzero(np.r_[True, digests[order[1:]] != digests[order[:-1]]])
    squares = np.add.reduceat(a.numpy()[size + order, 0].astype(np.float64) ** 2, starts)
    first = np.minimum.reduceat(order, starts)
    kept = first.argsort()  # The order of the nodes keeps neighbours near each other in memory.
    edges = edges.take(torch.from_numpy(np.concatenate([np.arange(size), size + first[kept]])))
    a = a.clone()
    a[size : edges.num_rows, 0] = torch.from_numpy(np.sqrt(squares[kept]))
    return replace(evidence, region=replace(region, to_relays=edges.transposed(), from_unknown=edges), a=a)
