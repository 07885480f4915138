"""Reading several results off an accelerator in one wait. A wait costs as much as many small operations."""

import torch
from torch import Tensor


def counts(*masks: Tensor) -> list[int]:
    return torch.stack([mask.count_nonzero() for mask in masks]).tolist()


def ids_of(*masks: Tensor) -> list[Tensor]:
    """Where each mask is True."""
    if masks[0].device.type == "cpu" or len(masks) == 1:
        return [mask.nonzero().view(-1) for mask in masks]
    return [
        torch.searchsorted(mask.cumsum(0), torch.arange(1, count + 1, device=mask.device))
        for mask, count in zip(masks, counts(*masks), strict=True)
    ]
