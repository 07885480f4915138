"""`depthlap compile`. Numba compiles what is called, so this makes each kind of call on a random graph."""

import tempfile
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor

from ..data.graph import Graph
from ..errors import DepthLapError, printed_by
from ..kernels import block_solver, choice
from ..kernels.walks import random_walks
from ..models.depthlap import DepthLap
from ..nn.conv import DepthLapConv
from ..stream import NodeStream

# Some kernels serve only large tables, or a few new nodes among many edges.
_OLD, _NEW, _COLUMNS, _EDGES = 20_000, 600, 64, 60_000
_DTYPES = torch.float32, torch.float64


def compile_kernels(say: Callable[[str], object]) -> None:
    choice.change_over()
    if not choice.uses_kernels():
        raise DepthLapError("DEPTHLAP_KERNELS=never turns the kernels off. Unset it to compile them.")
    generator = torch.Generator().manual_seed(0)
    edges = torch.randint(_OLD + _NEW, (2, _EDGES), generator=generator)
    table = torch.randn(_OLD + _NEW, _COLUMNS, generator=generator)
    with printed_by(lambda _: None):  # A random graph gives cause for warnings.
        for dtype in _DTYPES:
            for name, work in {"the layer": _layer, "the model": _model, "streams": _stream}.items():
                say(f"compiling for {name}, in {str(dtype).removeprefix('torch.')}")
                work(table.to(dtype), edges)
    if not block_solver.is_compiled():
        raise DepthLapError("The kernels could not be stored. Set NUMBA_CACHE_DIR to a writable folder.")


def _layer(table: Tensor, edges: Tensor) -> None:
    weight = table.new_ones(_EDGES, requires_grad=True)
    conv = DepthLapConv(-1, tol=10 * torch.finfo(table.dtype).eps).to(table.dtype)
    for width in (1, _COLUMNS * torch.get_num_threads()):  # Both widths of block, and their refinement.
        x = table[:200, :1].repeat(1, width)
        conv.channels = width
        conv(x, edges[:, :600] % 200, weight[:600]).sum().backward()
    random_walks(*Graph.from_edges(edges, weight.detach()).arrays(), edges[0].numpy(), 2)


def _model(table: Tensor, edges: Tensor) -> None:
    x, few = table[:_OLD], edges[:, edges.amax(0) < _OLD + 10]
    model = DepthLap(variant="full", max_steps=1, progress=False).fit(x, edges)
    model.predict(x, few, num_nodes=_OLD + 10)
    DepthLap(variant="plain").fit(x, edges).predict(x, edges, num_nodes=len(table))


def _stream(table: Tensor, edges: Tensor) -> None:
    x, is_old = table[:_OLD], edges.amax(0) < _OLD
    old_edges, link = edges[:, is_old], torch.tensor([[_OLD], [0]])
    model = DepthLap(variant="plain", feature_weight=1).fit(x, old_edges, features=x[:, :2])
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "stream")
        NodeStream(model, x, old_edges, features=x[:, :2]).save(folder)
        with NodeStream.open(folder) as stream:
            stream.query(link, features=x[:1, :2])
            stream.add(edges[:, ~is_old], num_new=_NEW)
            stream.remove_edges(edges[:, edges[0] != edges[1]][:, :1])
            stream.remove([_OLD])
            stream.refresh()
            stream.export()
            stream.compact()
    facts, relation = old_edges[:, :100], torch.zeros_like(old_edges[0, :100])
    model = DepthLap(variant="plain", trust_isolated=True).fit(x, facts, edge_type=relation)
    NodeStream(model, x, facts, edge_type=relation).query(link, edge_type=relation[:1])
