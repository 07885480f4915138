"""`grow` on recommenders as people write them. `worth` is 1 for the best possible recommendations."""

import copy

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from depthlap_pyg import DepthLap, grow
from depthlap_pyg.refining import by_score
from depthlap_pyg.utils import pieces
from tests.growth.cases import refused
from tests.support.device_work import DeviceWork
from tests.support.model_cases import allow_unreached
from tests.support.problems import DEVICES
from tests.support.tastes import (
    ITEMS,
    LIKES,
    OLD_ITEMS,
    OLD_USERS,
    PAIRS,
    USERS,
    Biased,
    Products,
    Tower,
    all_scores,
    pairs_of,
    trained,
    worth,
)

pytestmark = allow_unreached

OF_OLD_USERS, OF_NEW_USERS = slice(OLD_USERS), slice(OLD_USERS, USERS)
OF_OLD_ITEMS, OF_NEW_ITEMS = slice(OLD_ITEMS), slice(OLD_ITEMS, ITEMS)
BOTH = {"user": USERS, "item": ITEMS}


def grown(model, graph=None, **options):
    """The model's scores for all pairs after growing, in which no old entry may have changed."""
    before = copy.deepcopy(model.state_dict())
    grow(model.tables(), graph or {LIKES: PAIRS}, **{"num_nodes": BOTH} | options)
    assert all(torch.equal(model.state_dict()[name][: len(old)], old) for name, old in before.items())
    return all_scores(model)


@pytest.mark.parametrize("kind", [Products, Biased])
def test_new_users_and_items_at_once_beat_the_posterior_and_crowd_nothing_out(kind):
    scores, posterior = grown(trained(kind)), grown(trained(kind), refine_steps=0)
    for users, items, of_items, least in [
        (OF_NEW_USERS, OF_OLD_ITEMS, False, 0.75),
        (OF_OLD_USERS, OF_NEW_ITEMS, True, 0.6),
        (OF_NEW_USERS, OF_NEW_ITEMS, False, 0.9),
        (OF_OLD_USERS, slice(None), False, 0.66),
    ]:
        assert worth(scores, users, items, of_items) > max(
            least, worth(posterior, users, items, of_items) + 0.05
        )


def test_new_items_alone():
    graph = {LIKES: pairs_of(users=OLD_USERS)}
    scores = grown(trained(Biased), graph, num_nodes={"item": ITEMS})
    assert worth(scores, OF_OLD_USERS, OF_NEW_ITEMS, of_items=True) > 0.6
    assert worth(scores, OF_OLD_USERS, slice(None)) > 0.66


@pytest.mark.parametrize("device", DEVICES)
def test_a_score_gets_ids_within_each_type_on_the_models_device(device):
    model = trained(Tower).to(device)

    def score(user, item):
        assert user.shape == item.shape and user.device.type == item.device.type == device
        return model(user, item)

    model.eval()
    scores = grown(model, score={LIKES: score})
    assert worth(scores, OF_NEW_USERS, OF_OLD_ITEMS) > 0.85  # The posterior has 0.82,
    assert worth(scores, OF_OLD_USERS, OF_NEW_ITEMS, of_items=True) > 0.58  # and 0.55.


@pytest.mark.parametrize("device", DEVICES)
def test_biases_add_to_the_inner_product_as_the_models_own_score_does(device):
    model = trained(Biased).to(device)
    assert_close(grown(copy.deepcopy(model)), grown(model, score=model), atol=0.1, rtol=0)


def test_a_module_that_scores_drops_nothing_out_and_goes_on_training():
    model, resting = trained(Tower), trained(Tower).eval()
    assert torch.equal(grown(model, score=model.forward), grown(resting, score={LIKES: resting}))
    assert model.training and all(parameter.grad is None for parameter in model.parameters())


def test_reversed_edges_and_another_type_do_not_stop_the_teaching():
    brand = torch.stack([torch.arange(ITEMS), torch.arange(ITEMS) % 7])
    graph = {LIKES: PAIRS, ("item", "rev_likes", "user"): PAIRS.flip(0), ("item", "of", "brand"): brand}
    model = trained(Biased)
    for options in ({}, {"score": {LIKES: model}}):
        scores = grown(model if options else trained(Biased), graph, **options)
        assert worth(scores, OF_NEW_USERS, OF_OLD_ITEMS) > 0.75


def test_a_loss_alone_starts_from_the_taught_rows():
    model = trained(Products)
    scores = grown(model, loss=lambda ids: model.loss(*PAIRS[:, ids[LIKES]]))
    assert worth(scores, OF_NEW_USERS, OF_OLD_ITEMS) > 0.75


@pytest.mark.parametrize("gives_a_score", [False, True])
@pytest.mark.parametrize("both_ways", [False, True])
def test_users_and_items_in_one_table(gives_a_score, both_ways):
    model = trained(Biased)
    table = nn.Embedding.from_pretrained(torch.cat([model.user.weight, model.item.weight]).detach())
    bias = nn.Parameter(torch.cat([model.user_bias, model.item_bias.weight[:, 0]]).detach())
    edges = PAIRS + torch.tensor([[0], [USERS]])
    is_new = torch.cat([torch.arange(USERS) >= OLD_USERS, torch.arange(ITEMS) >= OLD_ITEMS])

    def score(source, target):
        return (table(source) * table(target)).sum(-1) + bias[source] + bias[target]

    graph = torch.cat([edges, edges.flip(0)], 1) if both_ways else edges
    grow([table, bias], graph, new_mask=is_new, score=score if gives_a_score else None)
    scores = score(torch.arange(USERS)[:, None], USERS + torch.arange(ITEMS)).detach()
    assert (
        worth(scores, OF_NEW_USERS, OF_OLD_ITEMS) > 0.75 and worth(scores, OF_OLD_USERS, slice(None)) > 0.66
    )


@pytest.mark.parametrize("gives_a_score", [False, True])
def test_chunks_equal_no_chunks(gives_a_score, monkeypatch):
    def scores():
        model = trained(Biased)
        return grown(model, score=model if gives_a_score else None, depthlap=DepthLap(linear_map="fold_in"))

    whole = scores()
    sizes = []
    loss = by_score._Side._loss
    monkeypatch.setattr(by_score._Side, "_loss", lambda *given: sizes.append(given[1].askers) or loss(*given))
    monkeypatch.setattr(pieces, "_NUMBERS_ON_CPU", 2**15)
    assert_close(scores(), whole, atol=0.02, rtol=0)
    assert max(askers.stop - askers.start for askers in sizes) < 25


def test_the_steps_that_were_chosen_give_the_same_rows_and_none_can_be_asked_for():
    growth = grow((model := trained(Products)).tables(), {LIKES: PAIRS}, num_nodes=BOTH)
    assert growth.choices["refine_steps"] > 0 and growth.choices["stand_back_by"] > 0
    assert torch.equal(
        grown(trained(Products), refine_steps=growth.choices["refine_steps"]), all_scores(model)
    )
    posterior = grown(trained(Products), refine_steps=0)
    assert torch.equal(grown(trained(Products), depthlap=DepthLap(refine=False)), posterior)


def test_a_step_waits_for_the_device_only_to_take_new_rows_and_check_their_scores_and_gradient():
    def waits(steps):
        model = trained(Products)
        with DeviceWork() as work:
            graph = {LIKES: pairs_of(items=OLD_ITEMS)}
            grow(model.tables(), graph, num_nodes={"user": USERS}, score=model, refine_steps=steps)
        return len(work.waits)

    assert (waits(12) - waits(2)) / 10 <= 5


def stars():
    """Tables with biases for the old users, a fifth of all ratings, and all true ones."""
    taste, style = 0.5 * torch.randn(USERS, 3), torch.randn(ITEMS, 3)
    mood, fame = torch.randn(USERS, 1), 0.7 * torch.randn(ITEMS, 1)
    truth = 3 + taste @ style.T + mood + fame.T
    rows = {"user": [taste[:OLD_USERS], mood[:OLD_USERS]], "item": [style, fame]}
    tables = {key: [nn.Parameter(part) for part in parts] for key, parts in rows.items()}
    pairs = (torch.rand(USERS, ITEMS) < 0.1).nonzero().T
    return tables, pairs, truth[pairs[0], pairs[1]] + 0.2 * torch.randn(pairs.size(1)), truth


def test_ratings_give_new_users_their_bias():
    tables, pairs, ratings, truth = stars()
    grow(tables, {LIKES: pairs}, {LIKES: ratings})
    (taste, mood), (style, fame) = tables.values()
    assert (3 + taste @ style.T + mood + fame.T - truth)[OLD_USERS:].square().mean().sqrt() < 0.15


def test_ratings_fit_the_biases_of_users_and_items_that_share_a_table():
    rows, bias = 0.6 * torch.randn(600, 4), 0.5 * torch.randn(600, 1)
    user, item = 2 * torch.randint(300, (2, 12000)) + torch.tensor([[0], [1]])
    ratings = 3 + (rows[user] * rows[item]).sum(1) + bias[user, 0] + bias[item, 0] + 0.1 * torch.randn(12000)
    tables = [nn.Embedding.from_pretrained(part[:540].clone()) for part in (rows, bias)]
    grow(tables, torch.stack([user, item]), ratings)
    for table, true in zip(tables, (rows, bias), strict=True):
        assert (table.weight - true)[540:].std() < 0.06


def test_a_score_that_gives_the_ratings_is_fitted_to_them():
    tables, pairs, ratings, truth = stars()
    (taste, mood), (style, fame) = tables.values()

    def score(user, item):  # No inner product of the tables gives this.
        return (taste[user] * style[item].flip(-1)).sum(-1) + (mood[user] + fame[item])[..., 0]

    style.data = style.data.flip(1)
    grow(tables, {LIKES: pairs}, {LIKES: ratings.clamp_min(0)}, score=score)
    guessed = 3 + score(torch.arange(OLD_USERS, USERS)[:, None], torch.arange(ITEMS))
    assert (guessed - truth[OLD_USERS:]).square().mean().sqrt() < 0.35  # The mean row is off by 1.3.


@pytest.mark.parametrize(
    ("score", "message"),
    [
        (3, "must be a function"),
        ({("user", "buys", "item"): torch.add}, "no edge type of the graph"),
        (lambda user, item: torch.zeros(len(user), 2), "a floating-point number for each"),
        (lambda user, item: torch.rand(len(user)), "no gradient"),
        (lambda user, item: torch.full(user.shape, torch.nan), "score of NaN"),
    ],
)
def test_a_bad_score_is_refused(score, message):
    model = trained(Products)
    with refused(model, message):
        grown(model, score=score)
