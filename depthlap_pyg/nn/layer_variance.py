"""The posterior variance of every cell of the layer's output, where columns may have different matrices."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor
from torch_geometric.typing import OptTensor

from . import covariance
from .covariance import PosteriorVariance
from .operator import Operator

# From a mask of the unknown nodes, [N], or None for all, and the node weights, to their precision matrix.
PrecisionOf = Callable[[OptTensor, OptTensor], Operator]


def of_cells(
    precision_of: PrecisionOf, new: OptTensor, a: OptTensor, zeros: Tensor, probes: int
) -> PosteriorVariance:
    """Return the variance of each cell and its standard error, both [N, channels] and 0 in the known cells.

    Args:
        precision_of: Makes the unknown nodes' precision matrix.
        new: A mask of the unknown rows, [N], or cells, [N, channels]. None stands for all.
        a: The node weights, [N, 1 or channels]. None stands for ones.
        zeros: A table of zeros with the result's shape, dtype and device, which becomes the variance.
        probes: The most columns to solve for with one matrix.
    """
    variance = zeros
    standard_error = torch.zeros_like(zeros)
    if len(zeros) == 0:
        return PosteriorVariance(variance, standard_error)
    for columns, precision in _each_precision(precision_of, new, a, channels=zeros.size(1)):
        unknown = precision.proximity.region.unknown
        of_unknown = covariance.diagonal(precision, probes)
        variance[unknown, columns] = of_unknown.variance.to(zeros)[:, None]
        standard_error[unknown, columns] = of_unknown.standard_error.to(zeros)[:, None]
    return PosteriorVariance(variance, standard_error)


def _each_precision(
    precision_of: PrecisionOf, new: OptTensor, a: OptTensor, channels: int
) -> Iterator[tuple[slice, Operator]]:
    """Yield the columns that have cells in the mask `new`, in slices that share a matrix, each with it."""
    each_column = [slice(column, column + 1) for column in range(channels)]
    if new is not None and new.dim() == 2:
        for columns, new_in_column in zip(each_column, new.T, strict=True):
            if new_in_column.any():
                a_of_column = None if a is None else a[:, columns]
                yield columns, precision_of(new_in_column, a_of_column).columns(columns)
    elif new is None or new.any():
        precision = precision_of(new, a)
        blocks = [slice(None)] if precision.is_shared else each_column
        for columns in blocks:
            yield columns, precision.columns(columns)
