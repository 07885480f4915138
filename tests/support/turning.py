"""A small knowledge graph on a ring."""

import functools

import torch

from depthlap_pyg import DepthLap

OLD, STEPS = 120, {"next": 15, "far": 40, "near": 1}
NAMES = [f"node-{i:03}" for i in range(OLD)]
FACTS = [(NAMES[i], name, NAMES[(i + step) % OLD]) for name, step in STEPS.items() for i in range(OLD)]


@functools.cache
def ring(dtype=torch.float32):
    """Each relation turns the rows by an angle of its own."""
    angle = torch.arange(OLD)[:, None] * torch.arange(1, 4) * 2 * torch.pi / OLD
    x = (
        torch.polar(torch.ones_like(angle), angle)
        if dtype.is_complex
        else torch.cat([angle.sin(), angle.cos()], 1)
    )
    heads, types = torch.arange(OLD).repeat(3), torch.arange(3).repeat_interleave(OLD)
    edges = torch.stack([heads, (heads + torch.tensor([*STEPS.values()])[types]) % OLD])
    return DepthLap(tol=1e-6).fit(x, edges, edge_type=types), x, edges, types
