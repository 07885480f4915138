"""Prediction by several processes, each holding the graph and only its columns of the table.

Groups of new nodes merge into one giant group early, so sharding by node would leave one process all the
work. Columns are independent: centring and the solve are local and exact. Row lengths take an all-reduce,
and the linear maps and g an exchange of the new rows.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from .data.csr import CsrMatrix
from .data.graph import Graph
from .errors import DepthLapError, InputError
from .inference import grown_table, suitability
from .inference.evidence import Evidence
from .inference.predictor import PARTS, Predictor
from .inference.result import Prediction
from .models.depthlap import DepthLap, as_in_fit, predictor_of
from .nn.precision import Proximity
from .reading.arguments import Arguments
from .reading.reader import read
from .utils import checks
from .utils.waits import marked

__all__ = ["own_columns", "predict"]

_ODD = 0x5851F42D4C957F2D  # Multiplying by it scatters a number's bits.
_HASHED_AT_ONCE = 2**16  # Entries, so that the passes over them stay in a CPU's cache.


def own_columns(width: int, group: dist.ProcessGroup | None = None) -> slice:
    """Return this rank's columns of a table with `width` of them."""
    return _Ranks(group).own(width)


@torch.no_grad()
def predict(
    model: DepthLap,
    x: Tensor | np.ndarray,
    edge_index: Any,
    edge_weight: Tensor | None = None,
    new_mask: Tensor | None = None,
    *,
    features: Any = None,
    trusted: Tensor | str | None = None,
    num_nodes: int | None = None,
    n_id: Tensor | None = None,
    node_type: Tensor | None = None,
    only_new: bool = False,
    group: dist.ProcessGroup | None = None,
) -> Prediction:
    """`DepthLap.predict`, called on every rank with `x` cut to `own_columns` and all else the same.

    The result has this rank's columns, and the whole `variance` and `reached`.
    """
    ranks = _Ranks(group, x.device if isinstance(x, Tensor) else torch.device("cpu"))
    with ranks.all_or_none():
        whole = predictor_of(model)
        if not whole.messages.averages:
            raise InputError(
                f"A model with {whole.messages.name} mixes all columns. Use its predict, with memory_budget."
            )
        predictor = _RankPredictor(whole, ranks)
        checks.tensor("x", x)
        arguments = Arguments(
            x, edge_index, edge_weight, new_mask, features, trusted, num_nodes, n_id, node_type
        )
        inputs = as_in_fit(model, read(arguments._replace(predictor=whole)))
        inputs = suitability.check_against(predictor, inputs)
        graph = Graph.of(inputs.edges.detached(), inputs.num_nodes, sort=False)
    # Ranks that disagree would wait for each other for ever, or mix the columns of different problems.
    pattern, weights = _matrix_digests(graph)
    new_features = inputs.features and inputs.features.sparse(marked(inputs.new))
    ranks.check_equal(
        {
            "the model": [whole.recipe, *map(_digest, whole.state_dict().values())],
            "the rows of x": len(inputs.x),
            "the dtype of x": inputs.x.dtype,
            "the number of nodes": inputs.num_nodes,
            "edge_index": pattern,
            "edge_weight": weights,
            "new_mask": _digest(inputs.new),
            "trusted": _digest(inputs.trusted),
            "node_type": _digest(inputs.node_type),
            "n_id": _digest(inputs.n_id),
            "features": new_features and _matrix_digests(new_features),
            "only_new": only_new,
        }
    )
    with inputs.computing():
        return grown_table.extend(predictor, inputs, graph, only_new=only_new)


def _matrix_digests(matrix: CsrMatrix) -> tuple[list[int | None], list[int | None]]:
    """Return hashes of where a matrix has entries, and of their values, whatever their order within a row."""
    rows_at_once = max(1, matrix.num_rows * _HASHED_AT_ONCE // max(1, len(matrix.col)))
    of_places = []
    of_values = []
    for first in range(0, matrix.num_rows, rows_at_once):
        rowptr = matrix.rowptr[first : first + rows_at_once + 1]
        entries = slice(int(rowptr[0]), int(rowptr[-1]))
        places = torch.repeat_interleave(rowptr.diff()).mul_(matrix.num_cols).add_(matrix.col[entries])
        of_places.append(_digest(places, places))
        of_values.append(None if matrix.weight is None else _digest(matrix.weight[entries], places))
    return of_places, of_values


def _digest(values: Tensor | None, keys: Tensor | None = None) -> int | None:
    """Return one hash of all `values` with their `keys`, by default their places, in whatever order."""
    if values is None:
        return None
    values = values.flatten()
    if values.is_floating_point():
        values = values.float().view(torch.int32)
    if keys is None:
        keys = torch.arange(len(values), device=values.device)
    mixed = values.long().add(keys, alpha=_ODD)
    return int(mixed.bitwise_xor_(mixed >> 29).mul_(_ODD).bitwise_right_shift_(17).sum())


class _RankPredictor(Predictor):
    """A predictor cut to one rank's columns. Each method here is a step of `Predictor` that mixes columns."""

    def __init__(self, whole: Predictor, ranks: "_Ranks") -> None:
        self._ranks = ranks
        self._width = whole.width
        self._channels = whole.conv.channels
        self._own_columns = ranks.own(self._width)  # Of a row.
        self._own_channels = ranks.own(self._channels)  # Of a node's state, which may have another width.
        parts = {}
        for name in PARTS:
            part = getattr(whole, name)
            if part is not None:
                parts[name] = part.columns(self._own_channels if name == "latent" else self._own_columns)
        super().__init__(whole.recipe, whole.conv, **parts)

    def proximity(self, evidence: Evidence) -> Proximity:
        whole = super().proximity(evidence)
        own = self._own_channels if self.per_column else slice(None)
        return replace(whole, eta=whole.eta[:, own], zeta=whole.zeta[:, own])

    def mapped(self, evidence: Evidence) -> Tensor:
        names = ["first", "second"]
        if self.per_column:
            names += ["first_mass", "second_mass"]
        whole: dict[str, Any] = {name: self._whole_states(getattr(evidence, name)) for name in names}
        return super().mapped(replace(evidence, **whole))[:, self._own_channels]

    def encoded(self, rows: Tensor) -> Tensor:
        if self._channels == self._width:
            return rows
        return super().encoded(self._ranks.whole(rows, self._width))[:, self._own_channels]

    def decoded(self, z: Tensor) -> Tensor:
        return z if self.network is None else self.network(self._whole_states(z))[:, self._own_columns]

    def lengths(self, rows: Tensor) -> Tensor:
        return self.total(super().lengths(rows).double().square()).sqrt().to(rows.dtype)

    def column_mean(self, factor: Tensor) -> Tensor:
        return super().column_mean(self._whole_states(factor)) if self.per_column else factor

    def total(self, partial: Tensor) -> Tensor:
        return self._ranks.total(partial)

    @property
    def width(self) -> int:
        return self._width

    def _whole_states(self, z: Tensor) -> Tensor:
        """Gather all ranks' channels of n states, [n, channels]. `z` has this rank's, or one for all."""
        num_own = self._own_channels.stop - self._own_channels.start
        return self._ranks.whole(z.expand(-1, num_own), self._channels)


class _Ranks:
    """The processes of a group, and the exchanges between them. `device` is where this one computes."""

    def __init__(self, group: dist.ProcessGroup | None, device: torch.device | None = None) -> None:
        if not dist.is_available() or not dist.is_initialized():
            raise InputError(
                "There is no process group. Start the script with torchrun, and call "
                "torch.distributed.init_process_group('gloo') first."
            )
        self.group = group
        self.rank = dist.get_rank(group)
        self.size = dist.get_world_size(group)
        if device is not None and device.type != "cuda" and dist.get_backend(group) == "nccl":
            raise InputError(f"NCCL exchanges CUDA tensors, but x is on {device}. Move it, or use 'gloo'.")
        self._cuda_device = device if device is not None and device.type == "cuda" else -1

    def own(self, width: int) -> slice:
        """Return this rank's share of `width` columns."""
        if width < self.size:
            raise InputError(f"{self.size} ranks cannot share {width} columns. Start at most {width}.")
        return slice(width * self.rank // self.size, width * (self.rank + 1) // self.size)

    def total(self, partial: Tensor) -> Tensor:
        """Return the sum of every rank's `partial`."""
        total = partial.clone(memory_format=torch.contiguous_format)
        with self._exchange():
            dist.all_reduce(total, group=self.group)
        return total

    def whole(self, rows: Tensor, width: int) -> Tensor:
        """Return n whole rows, [n, width], of which each rank has its own columns in `rows`."""
        widths = [width * (rank + 1) // self.size - width * rank // self.size for rank in range(self.size)]
        mine = torch.nn.functional.pad(rows, (0, max(widths) - rows.size(1))).contiguous()
        shares = [torch.empty_like(mine) for _ in widths]
        with self._exchange():
            dist.all_gather(shares, mine, group=self.group)
        return torch.cat([share[:, :count] for share, count in zip(shares, widths, strict=True)], dim=1)

    @contextmanager
    def all_or_none(self) -> Iterator[None]:
        """If the block refuses its input on any rank, raise on all of them."""
        try:
            yield
        except DepthLapError as error:
            self._from_each(str(error))
            raise
        for rank, message in enumerate(self._from_each(None)):
            if message is not None:
                raise InputError(f"Rank {rank} refused its input: {message}")

    def check_equal(self, summaries: dict[str, Any]) -> None:
        """Refuse unless all ranks have the same `summaries`, whose keys name what is compared."""
        ranks = self._from_each(summaries)
        for name, own in summaries.items():
            if any(rank[name] != own for rank in ranks):
                raise InputError(
                    f"The ranks disagree on {name}. Only the columns of x may differ between them."
                )

    def _from_each(self, value: Any) -> list[Any]:
        """Return the `value` of each rank."""
        values = [None] * self.size
        with self._exchange():
            dist.all_gather_object(values, value, group=self.group)
        return values

    @contextmanager
    def _exchange(self) -> Iterator[None]:
        """Run a block that talks to other ranks, and explain its failure."""
        try:
            with torch.cuda.device(self._cuda_device):  # NCCL sends objects from the current device.
                yield
        except RuntimeError as error:
            raise DepthLapError(
                f"Rank {self.rank} lost another rank, dead or timed out ({error}). Start the job again."
            ) from error
