"""Fitted models of every variant, and a plain record of a stream against which `predict` is the reference."""

import functools
from dataclasses import dataclass

import torch

from depthlap_pyg import DepthLap, NodeStream
from depthlap_pyg.data.graph import Graph

OLD, WIDTH, FEATURES = 120, 6, 20
FULL = {"variant": "full", "max_steps": 0}
VARIANTS = {
    "plain": {},
    "unweighted": {"degree_power": 0.0, "center": False, "stretch": 0, "zeta": 0.0},
    "unit_length": {"unit_length": True},
    "linear": {"variant": "linear", "linear_share": 0.6},
    "sides": {"variant": "linear", "bipartite": True, "neighbours_alike": False, "feature_weight": 1.0},
    "full": FULL,
    "per_column": FULL | {"per_column": True, "linear_share": 0.5, "feature_weight": 0.5},
    "narrow": FULL | {"latent_dim": 4, "feature_weight": 2.0},
    "wide": FULL | {"latent_dim": 9, "per_column": True, "hidden_units": 0},
    "words": {"feature_weight": 1.0},
    "law": {"length_law": True},
    "sum": {"variant": "linear", "linear_map": "sum"},
    "fold_in": {"variant": "linear", "linear_map": "fold_in", "feature_weight": 1.0},
    "types": {"variant": "linear", "linear_share": 0.8},
}


def types_of(variant, first, end):
    return torch.arange(first, end) % 3 if variant == "types" else None


def draw_features(variant, count, generator):
    if "feature_weight" not in VARIANTS[variant]:
        return None
    values = torch.randn(count, FEATURES, generator=generator)
    values = (values > 1).float() if variant == "words" else values
    return values * (torch.rand(count, 1, generator=generator) > 0.2)


@functools.cache
def world(variant="plain"):
    """A model, a table of which some rows are zero and so untrusted, edges, weights and features."""
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(OLD, WIDTH, generator=generator) + 1
    x[5::30] = 0
    edges = torch.randint(OLD // 2, (2, 150), generator=generator) * 2 + torch.tensor([[0], [1]])
    weight = None if variant == "unweighted" else torch.rand(150, generator=generator) + 0.5
    features = draw_features(variant, OLD, generator)
    model = DepthLap(tol=1e-6, **{"variant": "plain", "degree_power": 0.25} | VARIANTS[variant])
    model.fit(x, edges, weight, features=features, node_type=types_of(variant, 0, OLD))
    model.is_blind = False  # The rows are random, and yet streams are to refresh them.
    if model.choices["variant"] == "full":
        disturb(model.predictor, generator)
    return model, x, edges, weight, features


@torch.no_grad()
def disturb(predictor, generator):
    """Move every learned number, as a long training would."""
    latent = predictor.latent
    latent.slot = torch.cat([torch.arange(1, OLD + 1), torch.zeros(1, dtype=torch.long)])
    for name in ("shift", "damping"):
        values = 0.5 * torch.rand(OLD + 1, getattr(latent, name).size(1), generator=generator)
        setattr(latent, name, torch.nn.Parameter(values.index_fill(0, torch.tensor(0), 0)))
    for parameter in (*predictor.conv.parameters(), *predictor.network.parameters()):
        parameter += 0.2 * torch.randn(parameter.shape, generator=generator)


def stream_of(variant="plain", **options):
    model, x, edges, weight, features = world(variant)
    return NodeStream(
        model, x, edges, weight, features=features, node_type=types_of(variant, 0, OLD), **options
    )


def draw_batch(variant, first_id, num_new, seed, edges_per_node=3):
    """Edges of all kinds: to old nodes, new-new, old-old, repeats, both directions, loops and weight 0."""
    generator = torch.Generator().manual_seed(seed)
    count = edges_per_node * num_new
    new = first_id + torch.randint(max(num_new, 1), (count,), generator=generator)
    index = torch.stack([new, torch.randint(first_id + num_new, (count,), generator=generator)])
    among_old = torch.randint(first_id, (2, seed % 3), generator=generator)
    index = torch.cat([index, among_old, index[:, :1], index[:, :2].flip(0), index[:1, :1].repeat(2, 1)], 1)
    weight = None
    if variant != "unweighted":
        weight = 2 * torch.rand(index.size(1), generator=generator)
        weight *= weight > 0.1
    features = draw_features(variant, num_new, generator)
    batch = {"edge_index": index, "edge_weight": weight, "features": features, "num_new": num_new}
    return batch | {"node_type": types_of(variant, first_id, first_id + num_new)}


@dataclass
class Reference:
    variant: str
    model: DepthLap
    x: torch.Tensor
    index: torch.Tensor
    weight: torch.Tensor
    features: torch.Tensor | None
    trusted: torch.Tensor
    inferred: frozenset = frozenset()

    @classmethod
    def of(cls, variant="plain", dtype=torch.float32):
        model, x, edges, weight, features = world(variant)
        return cls(
            variant, model, x.to(dtype), *canonical(edges, weight, OLD), features, model.trusted_rows(x)
        )

    def grown(self, edge_index, edge_weight=None, features=None, num_new=0, node_type=None):
        index, weight = canonical(edge_index, edge_weight, len(self.x) + num_new)
        features = None if features is None else torch.cat([self.features, features])
        return torch.cat([self.index, index], 1), torch.cat([self.weight, weight]), features

    def query(self, **batch):
        index, weight, features = self.grown(**batch)
        size = len(self.x) + batch["num_new"]
        return self.model.predict(
            self.x, index, weight, features=features, trusted=self.trusted, only_new=True,
            num_nodes=size, node_type=types_of(self.variant, 0, size),
        )  # fmt: skip

    def add(self, result, **batch):
        self.index, self.weight, self.features = self.grown(**batch)
        self.x, self.trusted = torch.cat([self.x, result.x]), torch.cat([self.trusted, result.reached])
        self.inferred |= set(result.n_id.tolist())
        touched = canonical(batch["edge_index"], batch.get("edge_weight"), len(self.x))[0][0]
        self.inferred |= set(touched[~self.trusted[touched] & ~self.x[touched].any(1)].tolist())

    def remove(self, ids):
        self.keep(~torch.isin(self.index, torch.tensor(ids)).any(0))
        self.inferred -= set(ids)

    def remove_edges(self, edge_index):
        def keys(index):
            return index.amin(0) * len(self.x) + index.amax(0)

        self.keep(~torch.isin(keys(self.index), keys(edge_index)))

    def keep(self, edges):
        self.index, self.weight = self.index[:, edges], self.weight[edges]

    def predict(self, ids):
        mask = torch.zeros(len(self.x), dtype=torch.bool).index_fill(0, ids, True)
        return self.model.predict(
            self.x, self.index, self.weight, mask, features=self.features, trusted=self.trusted,
            only_new=True, node_type=types_of(self.variant, 0, len(self.x)),
        )  # fmt: skip

    def refresh_as(self, stream, ids):
        """Take on the rows that an erasure has changed, which must be those of a whole refresh."""
        if len(ids):
            expected = self.predict(torch.tensor(sorted(self.inferred)))
            changed = torch.isin(expected.n_id, ids)
            torch.testing.assert_close(stream.vectors(ids), expected.x[changed], atol=2e-4, rtol=2e-4)
            self.x = self.x.index_copy(0, ids, stream.vectors(ids))
            self.trusted = self.trusted.index_copy(0, ids, expected.reached[changed])

    def refresh(self, result):
        ids = result.n_id
        expected = self.predict(ids)
        self.inferred |= set(ids.tolist())
        self.x = self.x.index_copy(0, ids, result.x)
        self.trusted = self.trusted.index_copy(0, ids, result.reached)
        return expected


def canonical(edge_index, edge_weight, num_nodes):
    graph = Graph.from_edges(edge_index, edge_weight, num_nodes)
    return torch.stack([graph.row, graph.col]), graph.weights(torch.float32)


def assert_same(found, expected, tolerance=2e-4):
    assert torch.equal(found.n_id, expected.n_id)
    assert torch.equal(found.reached, expected.reached)
    torch.testing.assert_close(found.x, expected.x, atol=tolerance, rtol=tolerance)
    torch.testing.assert_close(found.variance, expected.variance, atol=tolerance, rtol=tolerance)
