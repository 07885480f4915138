import pytest
import torch

from depthlap_pyg import DepthLap, InputError, NotFittedError
from tests.support.model_cases import communities, fitted, two_towers

CASE = communities()
OLD = int((~CASE.new).nonzero()[0])
GOOD = {"x": CASE.x, "edge_index": CASE.edges, "new_mask": CASE.new, "features": CASE.features}


def with_edge(*pair):
    return torch.cat([CASE.edges, torch.tensor(pair)[:, None]], 1)


def weights(value):
    return torch.ones(CASE.edges.size(1)).index_fill(0, torch.tensor(17), value)


@pytest.mark.parametrize("method", ["fit", "predict"])
@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ({"edge_index": with_edge(0, 240)}, "edge_index must be below the number of nodes, 240"),
        ({"edge_index": with_edge(0, -1)}, "edge_index must be >= 0"),
        ({"edge_index": with_edge(0, 10**12), "new_mask": None, "features": None}, "num_nodes"),
        ({"edge_index": CASE.edges.T}, r"edge_index .* shape \[2, E\]"),
        ({"edge_index": CASE.edges.float()}, "edge_index must be an integer"),
        ({"edge_index": CASE.edges.to("meta")}, "edge_index is on meta"),
        ({"edge_weight": weights(-1)}, "edge_weight .* entry 17 is -1"),
        ({"edge_weight": weights(torch.inf)}, "edge_weight must be finite"),
        ({"edge_weight": torch.ones(3)}, "edge_weight must hold one"),
        ({"x": CASE.truth.long()}, "x must be a floating-point"),
        ({"x": CASE.truth[0]}, "x must be .* shape"),
        ({"x": CASE.truth.tolist()}, "x must be a tensor"),
        ({"x": CASE.x.index_fill(0, torch.tensor(OLD), torch.nan)}, f"x has NaN .* row {OLD}.*new_mask"),
        ({"x": CASE.x.index_fill(0, torch.tensor(OLD), torch.inf)}, "x has NaN or infinity"),
        ({"new_mask": torch.ones(240, dtype=torch.bool)}, "no old nodes"),
        ({"new_mask": CASE.new.long()}, "new_mask must be a bool"),
        ({"new_mask": CASE.new[:100], "features": None}, "new_mask must cover 240 nodes, but covers 100"),
        ({"features": CASE.features[:100]}, "features must cover 240"),
        ({"features": CASE.features.index_fill(0, torch.tensor(5), torch.nan)}, "features has NaN .* row 5"),
        (
            {"features": CASE.features.index_fill(0, torch.tensor(5), torch.nan).to_sparse()},
            "features has NaN",
        ),
        ({"trusted": "some"}, "trusted must be"),
        ({"trusted": CASE.new[:3]}, "trusted must cover 240"),
        ({"trusted": CASE.new}, "No old row of x is evidence"),
    ],
)
def test_bad_arguments(method, bad, message):
    model = fitted("plain", True)
    before = model.predictor
    with pytest.raises(InputError, match=message):
        getattr(model, method)(**GOOD | bad)
    assert model.predictor is before


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ({"x": torch.randn(240, 11)}, "not the table .* Refit"),
        ({"x": CASE.truth.flip(0)}, "not the table .* n_id"),
        ({"x": CASE.x[:, :5]}, "x must have 11 columns"),
        ({"features": CASE.features[:, :5]}, "features must have the 80 columns"),
        ({"num_nodes": 10**12}, "num_nodes"),
        ({"n_id": torch.zeros(240, dtype=torch.long)}, "not the table"),
        ({"num_nodes": 2**31 - 1}, "num_nodes gives 2,147,483,647 nodes"),
        ({"node_type": CASE.labels}, "node_type must be given to both"),
        ({"memory_budget": 0}, "memory_budget"),
        ({"smooth_old": True, "only_new": True}, "smooth_old"),
    ],
)
def test_bad_arguments_of_predict(bad, message):
    with pytest.raises(InputError, match=message):
        fitted("plain", True).predict(**GOOD | bad)


@pytest.mark.parametrize(
    "options",
    [{"variant": "best"}, {"eta": -1}, {"tol": 0}, {"latent_dim": 4}, {"stretch": 2}, {"seed": 0.5},
     {"backend": "gpu"}, {"bipartite": "yes"}, {"linear_share": 1, "variant": "plain"}],
)  # fmt: skip
def test_bad_options_are_named(options):
    with pytest.raises(InputError, match=next(iter(options))):
        DepthLap(**options)


def test_other_misuse(tmp_path):
    with pytest.raises(TypeError, match="no option 'epochs'"):
        DepthLap(epochs=3)
    with pytest.raises(NotFittedError, match="fit"):
        CASE.predict(DepthLap())
    with pytest.raises(NotFittedError):
        DepthLap().save(tmp_path / "model")
    with pytest.raises(InputError, match="fitted without"):
        CASE.predict(fitted("plain"), features=CASE.features)
    with pytest.raises(InputError, match="odd cycle"):
        CASE.fit(DepthLap(bipartite=True))
    with pytest.raises(InputError, match="look alike"):
        two_towers().predict(two_towers().fit(DepthLap()), smooth_old=True)


def test_fit_survives_the_unfinished_solves_of_its_trials_and_predict_does_not():
    noisy = communities(nodes=800, mixing=0.6, noise=1.0)
    model = noisy.fit(DepthLap(max_iter=1, tol=1e-6))
    assert "linear" in model.scores and "full" not in model.scores
    with pytest.raises(InputError, match="did not converge"):
        noisy.predict(model)


def test_the_stretch_is_a_number():
    with pytest.raises(InputError, match="Pass 0 for none"):
        DepthLap(stretch=False)
