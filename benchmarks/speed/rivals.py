"""`predict` by backend and thread, beside other ways to embed new nodes."""

import os
from collections.abc import Callable
from functools import partial
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.transforms import FeaturePropagation
from torch_geometric.utils import to_torch_coo_tensor, to_torch_csr_tensor

from benchmarks.common import averages
from benchmarks.common.measure import extra_peak_bytes, seconds
from benchmarks.common.synthetic import smooth_rows
from benchmarks.common.tables import header, row
from depthlap_pyg import DepthLap, node2vec


def dense_inverse(x: Tensor, edges: Tensor, new: Tensor, eta: float, zeta: float) -> Tensor:
    """Algorithm 1 as written, in its cheapest case: one matrix for all columns."""
    adjacency = torch.zeros(len(x), len(x)).index_put_(tuple(edges), torch.tensor(1.0))
    w = eta * adjacency[new] + zeta * adjacency[new] @ adjacency
    return torch.linalg.inv(torch.diag(1 + w.sum(1)) - w[:, new]) @ (w[:, ~new] @ x[~new])


def rivals(name: str, edges: Tensor, num_nodes: int, retrain: bool) -> None:
    new = torch.randperm(num_nodes, generator=torch.Generator().manual_seed(0)) < num_nodes // 10
    header(f"{name}, a tenth new", "Times `predict`")
    tables: list[Tensor] = []
    threads = torch.get_num_threads()
    retraining = (
        seconds(lambda: tables.append(node2vec(edges, num_nodes=num_nodes, workers=threads)))
        if retrain
        else None
    )
    x = (tables[0] if tables else smooth_rows(edges, num_nodes, 128)).masked_fill(new[:, None], 0)
    fit = partial(DepthLap(progress=False).fit, x, edges, new_mask=new)
    model = fit()
    predict = partial(model.predict, x, edges, new_mask=new)
    predict()
    ours = seconds(predict, 100 if num_nodes < 100_000 else 5)

    def show(label: str, times: np.ndarray) -> None:
        row(label, f"{float(f'{np.median(times) / np.median(ours):.2g}'):,g}")

    def timed(call: Callable[[], object], repeats: int = 3) -> np.ndarray:
        first = seconds(call)
        return first if first[0] > 3 else seconds(call, repeats)

    show("`predict`, the 99th percentile", np.percentile(ours, 99))
    torch.set_num_threads(1)
    show(f"`predict` on 1 thread of {threads}", timed(predict, 9))
    torch.set_num_threads(threads)
    show("`predict` and `variance`", timed(lambda: predict().variance, 9))
    with patch.dict(os.environ, DEPTHLAP_KERNELS="never"):
        show("`predict` on the plain path", timed(predict, 9))
    for backend in ("csr", "scatter"):
        other = DepthLap(**model.choices, backend=backend, progress=False).fit(x, edges, new_mask=new)
        show(f"`predict`, {backend}", timed(partial(other.predict, x, edges, new_mask=new)))
    show("Harmonic propagation, SciPy", timed(partial(averages.harmonic, x, edges, None, ~new)))
    missing = new[:, None].expand_as(x).contiguous()
    formats = {
        "edge list": Data(x=x, edge_index=edges),
        "COO": Data(x=x, adj_t=to_torch_coo_tensor(edges, size=num_nodes)),
        "CSR": Data(x=x, adj_t=to_torch_csr_tensor(edges, size=num_nodes)),
    }
    short = FeaturePropagation(missing, num_iterations=4)
    fastest = min(formats, key=lambda form: seconds(partial(short, formats[form]))[0])
    show(f"`FeaturePropagation`, {fastest}", timed(partial(FeaturePropagation(missing), formats[fastest])))
    if num_nodes < 10_000:
        eta, zeta = model.choices["eta"], model.choices["zeta"]
        show("The paper's dense inverse", timed(partial(dense_inverse, x, edges, new, eta, zeta)))
    show(f"`fit` (it chose {model.choices['variant']})", timed(fit))
    if retraining is not None:
        show("Retraining, DeepWalk", retraining)
    header(name, "In copies of the table")
    row("Peak extra memory of `predict`", f"{extra_peak_bytes(predict) / x.nbytes:.1f}")
