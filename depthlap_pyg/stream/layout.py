"""Where the parts of a node's row of numbers lie."""

from dataclasses import dataclass
from typing import Self

import torch

from ..inference.fitted_rows import UNSEEN
from ..inference.predictor import Predictor


@dataclass(frozen=True)
class Layout:
    """The sizes and places of a node's numbers, for one model.

    They are, in order: the sums and the mass that it has from its neighbours, and then its *own* numbers.
    Those are its weight a, its state h, its row of the table unless that is h, and, if the model uses
    features, the row that its features suggest.
    """

    channels: int  # The width of h, and of the sums.
    scales: int  # The width of a, and of the mass.
    width: int  # The width of a row of the table, in real numbers.
    total: int  # How many numbers a node has.
    own_start: int  # Where its own numbers begin.
    own: int  # How many own numbers it has.
    row_start: int  # Where its row of the table begins.
    row_is_h: bool
    # The parts of the own numbers, counted from `own_start`.
    own_a: slice
    own_h: slice
    own_row: slice
    own_guess: slice  # Meaningless if the model uses no features.

    @classmethod
    def of(cls, predictor: Predictor) -> Self:
        a = predictor.node_weights(torch.tensor([UNSEEN], device="cpu"), torch.float32)
        scales = 1 if a is None else a.size(1)
        channels = predictor.conv.channels
        width = predictor.space.width
        latent = predictor.latent
        row_is_h = latent is None or (latent.shift is None and latent.encoder is None)

        own_start = channels + scales
        h_end = scales + channels
        row_offset = scales if row_is_h else h_end
        own = row_offset + width
        if predictor.prior is not None:
            own += width
        return cls(
            channels=channels,
            scales=scales,
            width=width,
            total=own_start + own,
            own_start=own_start,
            own=own,
            row_start=own_start + row_offset,
            row_is_h=row_is_h,
            own_a=slice(0, scales),
            own_h=slice(scales, h_end),
            own_row=slice(row_offset, row_offset + width),
            own_guess=slice(own - width, own),
        )

    @property
    def guess_start(self) -> int:
        """Where the row that a node's features suggest begins, if the model uses features."""
        return self.total - self.width
