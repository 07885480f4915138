"""Small grown graphs whose new nodes have a true row, and one model of each kind."""

import functools
from dataclasses import dataclass

import pytest
import torch

from depthlap_pyg import DepthLap

allow_unreached = pytest.mark.filterwarnings("ignore::depthlap_pyg.errors.UnreachedWarning")

MODELS = {
    "plain": lambda **k: DepthLap(variant="plain", **k),
    "linear": lambda **k: DepthLap(variant="linear", degree_power=0.25, linear_share=0.5, **k),
    "full": lambda **k: DepthLap(
        variant="full", degree_power=0.25, linear_share=0.5, max_steps=3, patience=None, **k
    ),
    "narrow": lambda **k: DepthLap(variant="full", latent_dim=5, max_steps=3, patience=None, **k),
    "wide": lambda **k: DepthLap(variant="full", latent_dim=20, max_steps=3, patience=None, **k),
    "published": lambda **k: DepthLap.published(max_steps=3, patience=None, **k),
}
on_every_model = pytest.mark.parametrize("kind", MODELS)


@dataclass(frozen=True)
class Case:
    truth: torch.Tensor
    edges: torch.Tensor
    new: torch.Tensor
    labels: torch.Tensor
    features: torch.Tensor

    @property
    def x(self):
        return self.truth.masked_fill(self.new[:, None], torch.nan)

    def fit(self, model, **options):
        return model.fit(self.x, self.edges, new_mask=self.new, **options)

    def predict(self, model, **options):
        return model.predict(self.x, self.edges, new_mask=self.new, **options)

    def errors(self, rows):
        return (rows - self.truth)[self.new].square().mean(1)

    def accuracy(self, rows):
        """Of the nearest class mean among the old rows."""
        classes = range(int(self.labels.max()) + 1)
        means = torch.stack([self.truth[~self.new & (self.labels == c)].mean(0) for c in classes])
        return float((torch.cdist(rows, means).argmin(1) == self.labels)[self.new].float().mean())


def linked_classes(seed, nodes, width, classes, target_class, degree, new_share, noise):
    random = torch.Generator().manual_seed(seed)
    labels = torch.arange(nodes) % classes
    source = torch.arange(nodes).repeat(degree)
    place = torch.randint(nodes // classes, source.shape, generator=random)
    edges = torch.stack([source, place * classes + target_class(labels[source], random)])
    truth = 2 + torch.randn(classes, width, generator=random)[labels]
    truth = truth + noise * torch.randn(nodes, width, generator=random)
    words = torch.rand(nodes, 20 * classes, generator=random)
    own_topic = torch.arange(20 * classes) % classes == labels[:, None]
    features = (words < torch.where(own_topic, 0.25, 0.02)).float()
    return Case(truth, edges, torch.rand(nodes, generator=random) < new_share, labels, features)


@functools.cache
def communities(seed=0, nodes=240, width=11, degree=3, new_share=0.25, mixing=0.1, noise=0.3):
    def target_class(label, random):
        anywhere = torch.randint(4, label.shape, generator=random)
        return torch.where(torch.rand(label.shape, generator=random) < mixing, anywhere, label)

    return linked_classes(seed, nodes, width, 4, target_class, degree, new_share, noise)


@functools.cache
def two_towers(seed=0, nodes=640):
    """Users (even classes) link to the items of the next class, whose rows are unrelated to theirs."""
    return linked_classes(seed, nodes, 11, 8, lambda label, _: label ^ 1, 2, 0.25, 0.3)


@functools.cache
def stars(hubs=101, leaves=9, apart=2):
    """An odd ring of hubs with leaves, the last of each hub new. The hubs' rows lie apart in column 0."""
    nodes = torch.arange(hubs * (1 + leaves))
    edges = torch.stack([nodes, torch.where(nodes < hubs, nodes + 1, nodes) % hubs])
    random = torch.Generator().manual_seed(0)
    truth = torch.randn(hubs, 6, generator=random)[nodes % hubs]
    truth = truth + 0.1 * torch.randn(truth.shape, generator=random)
    truth[:hubs, 0] += apart
    return Case(truth, edges, nodes >= hubs * leaves, nodes % hubs, truth)


@functools.cache
def fitted(kind, with_features=False):
    case = communities()
    return case.fit(MODELS[kind](), features=case.features if with_features else None)
