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
_OLD_NODES = 20_000
_NEW_NODES = 600
_COLUMNS = 64
_EDGES = 60_000
_DTYPES: tuple[torch.dtype, ...] = (torch.float32, torch.float64)


def compile_kernels(say: Callable[[str], object]) -> None:
    """Compile every kernel for float32 and float64 and store it, and pass lines of progress to `say`."""
    choice.change_over()
    if not choice.uses_kernels():
        raise DepthLapError("DEPTHLAP_KERNELS=never turns the kernels off. Unset it to compile them.")
    generator = torch.Generator().manual_seed(0)
    num_nodes = _OLD_NODES + _NEW_NODES
    edges = torch.randint(num_nodes, (2, _EDGES), generator=generator)
    table = torch.randn(num_nodes, _COLUMNS, generator=generator)
    parts = {"the layer": _call_the_layer, "the model": _call_the_model, "streams": _call_a_stream}
    with printed_by(lambda _: None):  # A random graph gives cause for warnings.
        for dtype in _DTYPES:
            for name, call in parts.items():
                say(f"compiling for {name}, in {str(dtype).removeprefix('torch.')}")
                call(table.to(dtype), edges)
    if not block_solver.is_compiled():
        raise DepthLapError("The kernels could not be stored. Set NUMBA_CACHE_DIR to a writable folder.")


def _call_the_layer(table: Tensor, edges: Tensor) -> None:
    weight = table.new_ones(_EDGES, requires_grad=True)
    few_nodes = 200
    few_edges = 600
    tight = 10 * torch.finfo(table.dtype).eps  # So that the solver also refines its result.
    conv = DepthLapConv(-1, tol=tight).to(table.dtype)
    for width in (1, _COLUMNS * torch.get_num_threads()):  # The solver has a narrow block and a wide one.
        x = table[:few_nodes, :1].repeat(1, width)
        conv.channels = width
        conv(x, edges[:, :few_edges] % few_nodes, weight[:few_edges]).sum().backward()
    graph = Graph.from_edges(edges, weight.detach())
    random_walks(*graph.arrays(), edges[0].numpy(), 2)


def _call_the_model(table: Tensor, edges: Tensor) -> None:
    x = table[:_OLD_NODES]
    with_few_new = _OLD_NODES + 10
    full = DepthLap(variant="full", max_steps=1, progress=False).fit(x, edges)
    full.predict(x, edges[:, edges.amax(0) < with_few_new], num_nodes=with_few_new)
    plain = DepthLap(variant="plain").fit(x, edges)
    plain.predict(x, edges, num_nodes=len(table))


def _call_a_stream(table: Tensor, edges: Tensor) -> None:
    x = table[:_OLD_NODES]
    features = x[:, :2]
    is_old = edges.amax(0) < _OLD_NODES
    old_edges = edges[:, is_old]
    one_arrival = torch.tensor([[_OLD_NODES], [0]])
    model = DepthLap(variant="plain", feature_weight=1).fit(x, old_edges, features=features)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "stream")
        NodeStream(model, x, old_edges, features=features).save(folder)
        with NodeStream.open(folder) as stream:
            stream.query(one_arrival, features=features[:1])
            stream.add(edges[:, ~is_old], num_new=_NEW_NODES)
            without_loops = edges[:, edges[0] != edges[1]]
            stream.remove_edges(without_loops[:, :1])
            stream.remove([_OLD_NODES])
            stream.refresh()
            stream.export()
            stream.compact()

    facts = old_edges[:, :100]
    relation = torch.zeros_like(facts[0])
    model = DepthLap(variant="plain", trust_isolated=True).fit(x, facts, edge_type=relation)
    NodeStream(model, x, facts, edge_type=relation).query(one_arrival, edge_type=relation[:1])
