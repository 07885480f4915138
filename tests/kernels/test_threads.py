import pytest
import torch

from depthlap_pyg.kernels import threads


@pytest.fixture(autouse=True, params=["torch's threads", "a plain pool"])
def three_threads(request, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    if request.param == "a plain pool":
        monkeypatch.setattr(threads, "_on_torchs_threads", None)


def test_the_shares_cover_the_rows_and_answer_in_order():
    assert threads.over_rows(range, rows=10, work=10**9) == [range(3), range(3, 6), range(6, 10)]


def test_an_error_in_any_share_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        threads.over_rows(lambda first, last: 1 / (first - 6), rows=10, work=10**9)
