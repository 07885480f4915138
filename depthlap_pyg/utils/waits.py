"""Reading the sizes and places of masks off a device, which makes the host wait for it."""

import torch
from torch import Tensor


def counts(*masks: Tensor) -> list[int]:
    """How many entries each mask of one length marks, in one wait."""
    if masks[0].is_cpu:
        return [int(mask.count_nonzero()) for mask in masks]
    return torch.stack(masks).sum(1).tolist()


def ids_of(*masks: Tensor) -> list[Tensor]:
    """The places that each mask marks."""
    return [marked(mask) for mask in masks]


def marked(mask: Tensor) -> Tensor:
    """The places that a mask marks, in order."""
    return mask.nonzero().view(-1)
