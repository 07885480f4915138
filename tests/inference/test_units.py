"""Weights in another unit than those of `fit` are refused, and unusual ones in the same unit are not."""

import pytest
import torch
from torch.testing import assert_close

from depthlap_pyg import DepthLap, InputError
from tests.support.model_cases import allow_unreached, communities

pytestmark = allow_unreached
CASE = communities(new_share=0.15)
ARRIVES = CASE.new[CASE.edges].any(0)


def fitted(weight=None, **keywords):
    return CASE.fit(DepthLap(variant="plain", **keywords), edge_weight=weight)


def counts():
    return (5 + 2.5 * torch.randn(len(ARRIVES))).exp().ceil()


@pytest.mark.parametrize("unit", [1e-3, 1e3])
@pytest.mark.parametrize("only_arrivals", [False, True])
def test_another_unit_is_refused(unit, only_arrivals):
    weight = torch.where(ARRIVES | (not only_arrivals), unit, 1)
    with pytest.raises(InputError, match=r"same unit.*strict=False"):
        CASE.predict(fitted(), edge_weight=weight)
    assert CASE.accuracy(CASE.predict(fitted(strict=False), edge_weight=weight).x) > 0.6  # Chance is 0.25.


def test_weights_that_are_left_out_are_refused():
    with pytest.raises(InputError, match="weighs 1 here"):
        CASE.predict(fitted(torch.full(ARRIVES.shape, 1000.0)))


@pytest.mark.parametrize("unit", [1 / 60, 60])
def test_counts_in_another_unit_are_refused_though_their_ranges_overlap(unit):
    weight = counts()
    with pytest.raises(InputError, match="same unit"):
        CASE.predict(fitted(weight), edge_weight=unit * weight)


def test_arrivals_may_be_as_light_as_the_lightest_old_edges(tmp_path):
    weight = torch.where(ARRIVES, 3, counts())
    fitted(weight).save(tmp_path / "model")
    assert CASE.accuracy(CASE.predict(DepthLap.load(tmp_path / "model"), edge_weight=weight).x) > 0.8


def test_without_old_edges_the_unit_is_that_of_the_arrivals():
    def rows(unit):
        given = CASE.x, CASE.edges[:, ARRIVES], torch.full((int(ARRIVES.sum()),), unit), CASE.new
        return DepthLap().fit(*given).predict(*given).x

    assert_close(rows(1e-4), rows(1.0), atol=0.01, rtol=0)
