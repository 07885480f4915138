import numpy as np
import pandas as pd
import pytest

from tests.cli.test_cli import all_scores, run
from tests.support.rated import ITEMS, RATED, USERS, miss

FILES = "--vectors users.npy --target-vectors items.npy --edges"
EMBED = f"embed --out all.npy {FILES}"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("users.npy", USERS), np.save("items.npy", ITEMS)
    frame = pd.DataFrame(RATED, columns=["user", "item", "rating"])
    frame.to_csv("signed.csv", index=False)
    frame.assign(rating=frame.rating + 20).to_csv("raised.csv", index=False)
    frame[:40].assign(rating=np.arange(40) - 1).to_csv("noise.csv", index=False)


@pytest.mark.parametrize(("edges", "offset"), [("signed.csv", ""), ("raised.csv", " plus 20")])
def test_ratings_are_found_and_said(edges, offset):
    assert f"for ratings, each an inner product{offset}" in run(f"fit {FILES} {edges} --out m").stderr
    assert (
        "for ratings" in run(f"{EMBED} {edges} --model m").stderr and miss(np.load("all.npy"), ITEMS) < 0.35
    )
    assert "is fitted. Drop one" in run(f"{EMBED} {edges} --model m --no-ratings", 2).stderr


def test_the_flags_overrule():
    assert "pass --no-ratings" in run(f"{EMBED} raised.csv --set stretch=0.5", 2).stderr
    assert "for weights" in run(f"{EMBED} raised.csv --set strict=false --no-ratings").stderr
    assert miss(np.load("all.npy"), ITEMS) > 1
    advice = run(f"{EMBED} noise.csv", 2).stderr
    assert "noise.csv, line 2: the weight -1 is negative" in advice and "--ratings" in advice
    assert "for ratings" in run(f"{EMBED} noise.csv --ratings").stderr
    assert "signed.csv has none" in run(f"{EMBED} signed.csv --ratings --weights none", 2).stderr


def test_evaluate_reports_the_rmse():
    assert "RMSE of ratings" in run(f"evaluate {FILES} signed.csv --json scores.json").stdout
    assert all_scores("scores.json")["rmse"] < 0.45
