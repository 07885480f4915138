import pytest
import scipy.sparse as sp
import torch
from torch.testing import assert_close
from torch_geometric.data import Data, HeteroData

from depthlap_pyg import DepthLap, DepthLapWarning, EmbedNewNodes, UnreachedWarning, grow
from tests.support.model_cases import allow_unreached, communities, fitted, on_every_model


def rows_with(case, features, **options):
    model = case.fit(DepthLap(variant="plain", **options), features=features)
    return case.predict(model, features=features).x, model


@on_every_model
def test_a_node_without_edges_gets_its_row_from_its_features(kind):
    case = communities()
    edges = case.edges[:, ~case.new[case.edges].any(0)]
    with pytest.warns(UnreachedWarning, match="features"):
        result = fitted(kind, True).predict(case.x, edges, new_mask=case.new, features=case.features)
    assert case.accuracy(result.x) > (0.5 if kind == "published" else 0.85)


@allow_unreached
def test_a_row_of_zeros_means_no_features():
    case, model = communities(), fitted("plain", True)
    rows = case.predict(model, features=torch.zeros_like(case.features)).x
    assert_close(rows, case.predict(fitted("plain")).x)


def test_useless_features_are_dropped():
    case = communities()
    shuffled = case.features[torch.randperm(240, generator=torch.Generator().manual_seed(0))]
    rows, model = rows_with(case, shuffled)
    assert model.choices["feature_weight"] == 0
    assert torch.equal(rows, case.predict(fitted("plain")).x)
    assert rows_with(case, shuffled, feature_weight=2)[1].choices["feature_weight"] == 2


def test_features_outweigh_a_graph_that_says_nothing():
    case = communities(nodes=800, mixing=1.0, degree=6)
    rows, model = rows_with(case, case.features)
    assert model.choices["feature_weight"] > 1 and case.accuracy(rows) > 0.9


@pytest.mark.parametrize(
    "convert",
    [torch.Tensor.to_sparse, torch.Tensor.to_sparse_csr, torch.Tensor.bool, torch.Tensor.long,
     torch.Tensor.numpy, lambda f: sp.csr_matrix(f.numpy()), lambda f: f * torch.logspace(-20, 20, 80)],
)  # fmt: skip
@pytest.mark.filterwarnings("ignore:Sparse CSR")
def test_storage_and_scale_of_counts_do_not_matter(convert):
    case = communities()
    assert_close(
        rows_with(case, convert(case.features))[0], rows_with(case, case.features)[0], atol=1e-2, rtol=0
    )


@pytest.mark.parametrize(
    "convert",
    [torch.Tensor.bool, torch.Tensor.byte, lambda f: f.bool().numpy(), lambda f: f.numpy().astype("u2"),
     lambda f: sp.csc_array(f.bool().numpy()), lambda f: sp.lil_matrix(f.numpy().astype("u4"))],
)  # fmt: skip
@allow_unreached
def test_dense_signs_may_be_of_any_type_at_every_entry_point(convert):
    case = communities()
    signs = (case.truth > 2).float()
    expected, model = rows_with(case, signs)
    assert model.choices["feature_weight"] > 0
    assert_close(rows_with(case, convert(signs))[0], expected, atol=1e-3, rtol=0)

    data = Data(case.x, case.edges, new_mask=case.new, words=convert(signs))
    assert_close(EmbedNewNodes(model, features_attr="words")(data).x, expected, atol=1e-3, rtol=0)

    def typed(features):
        data = HeteroData()
        data["a"].x, data["a"].new_mask, data["a"].words = case.x, case.new, features
        data["b"].x = case.truth
        data["a", "to", "b"].edge_index = case.edges
        return EmbedNewNodes(features_attr="words")(data)["a"].x

    def grown(features):
        table = torch.nn.Embedding.from_pretrained(case.truth[~case.new])
        grow(table, case.edges, new_mask=case.new, features=features)
        return table.weight

    for rows in (typed, grown):
        assert_close(rows(convert(signs)), rows(signs), atol=1e-2, rtol=0)


def test_scale_and_offset_of_real_values_do_not_matter():
    case = communities(mixing=0.6)
    real = (case.truth + torch.randn(240, 11, generator=torch.Generator().manual_seed(0))).double()
    rows, model = rows_with(case, real)
    assert model.choices["feature_weight"] >= 1
    assert_close(rows_with(case, (real + 1000) * torch.logspace(-8, 8, 11))[0], rows, atol=1e-2, rtol=0)
    assert_close(rows_with(case, real.to_sparse())[0], rows)


def test_without_its_features_a_model_falls_back_to_the_graph():
    case = communities()
    with pytest.warns(DepthLapWarning, match="graph alone"):
        result = case.predict(fitted("plain", True))
    expected = case.predict(fitted("plain"))
    assert torch.equal(result.x, expected.x) and torch.equal(result.variance, expected.variance)
