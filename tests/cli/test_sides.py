from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from depthlap_pyg import DepthLap, embed
from depthlap_pyg.io.write import write_vectors
from tests.cli.test_cli import all_scores, run
from tests.support.lines import write_lines
from tests.support.shop import ITEMS, LIKED, USERS, share_in_taste

BOTH = "--vectors users.csv --target-vectors items.csv --edges ratings.csv"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, x in (("users.csv", USERS), ("items.csv", ITEMS)):
        write_vectors(Path(name), list(map(str, range(len(x)))), x)
    pd.DataFrame(np.transpose(LIKED.nonzero()), columns=["user", "item"]).to_csv("ratings.csv", index=False)


def table(name):
    return pd.read_csv(name, index_col=0).sort_index().to_numpy(np.float32)


def test_two_tables_with_ids_that_coincide():
    summary = run(f"embed {BOTH} --out u.csv --target-out i.csv --report new.csv").stderr
    assert "150 sources, 80 targets" in summary and "10 new targets: 0 unreached" in summary
    assert "warning" not in summary
    assert np.array_equal(table("i.csv")[:70], ITEMS)
    for found, expected in zip(map(table, ["u.csv", "i.csv"]), embed((USERS, ITEMS), LIKED), strict=True):
        assert np.allclose(found, expected, atol=0.02)
    assert pd.read_csv("new.csv").groupby("side").id.min().to_dict() == {"source": 130, "target": 70}
    run(f"fit {BOTH} --out model.safetensors")
    summary = run(f"embed {BOTH} --model model.safetensors --target-out again.csv --only-new").stderr
    assert np.allclose(table("again.csv"), table("i.csv")[70:], atol=1e-3)
    assert "not written; pass --out" in summary


def test_each_side_may_have_its_names_in_a_second_file():
    np.save("items.npy", ITEMS)
    write_lines("item_list.txt", [(f"isbn{item:02}", item) for item in range(80)])
    run(f"embed {BOTH} --target-vectors items.npy --target-ids item_list.txt --out u.csv --target-out i.csv")
    assert "isbn79" in Path("i.csv").read_text() and share_in_taste(table("u.csv"), table("i.csv")) > 0.9


@pytest.mark.parametrize("flags", ["--target-vectors items.csv", "--vectors items.csv --two-sided"])
def test_the_items_alone(flags):
    run(f"fit {flags} --edges ratings.csv --out model.safetensors")
    run(f"embed {flags} --edges ratings.csv --model model.safetensors --out u.npy --target-out i.csv")
    assert np.array_equal(table("i.csv")[:70], ITEMS)
    assert share_in_taste(np.load("u.npy"), table("i.csv")) > 0.9


def test_two_sided_finds_the_column_that_has_the_tables_names():
    np.save("items.npy", ITEMS)
    write_lines("names.txt", [[f"isbn{item:02}"] for item in range(70)])
    write_lines("few.txt", [(u, f"isbn{i:02}") for u, i in zip(*LIKED[:60, :70].nonzero(), strict=True)])
    summary = run("embed --vectors items.npy --ids names.txt --two-sided --edges few.txt --out u.csv").stderr
    assert "Took it for --target-vectors" in summary and table("u.csv").shape == (60, 4)


@pytest.mark.parametrize("flags", [BOTH, "--target-vectors items.csv --edges ratings.csv"])
def test_evaluate_scores_two_sides(flags):
    run(f"evaluate {flags} --json scores.json")
    assert all_scores("scores.json")["ndcg"] > 55  # Chance gives 19.


def test_one_table_and_two_kinds_of_column_get_an_error_that_names_the_flag():
    command = "embed --vectors users.csv --edges ratings.csv --out all.csv"
    assert "ratings.csv has 80 ids" in (summary := run(command, 2).stderr) and "--two-sided" in summary
    assert "warning" not in run(f"{command} --no-two-sided").stderr


def test_two_tables_in_one_file():
    np.savez("both.npz", people=USERS, things=ITEMS)
    tables = "--vectors both.npz --target-vectors ./both.npz --vector-columns people"
    command = f"embed {tables} --edges ratings.csv --target-out i.npy"
    assert "Name it with --target-vector-columns" in run(command, 2).stderr
    assert "warning" not in run(f"{command} --target-vector-columns things").stderr
    assert np.array_equal(np.load("i.npy")[:70], ITEMS)
    assert "both sides have the same table" in run(f"{command} --target-vector-columns people", 2).stderr


def test_a_flag_holds_for_both_sides_unless_the_second_has_its_own():
    run(f"embed {BOTH} --vector-columns x_0..x_2 --target-out i.csv")
    assert np.array_equal(table("i.csv")[:70], ITEMS[:, :3])
    np.save("users.npy", USERS), np.save("items.npy", ITEMS)
    write_lines("pairs.txt", np.transpose(LIKED.nonzero()) + np.array([1, 0]))
    files = "--vectors users.npy --target-vectors items.npy --edges pairs.txt --out u.npy --target-out i.npy"
    assert "warning" not in run(f"embed {files} --first-id 1 --target-first-id 0").stderr
    assert share_in_taste(np.load("u.npy"), np.load("i.npy")) > 0.9


def test_set_reaches_the_model():
    settings = "--set stretch=0 --set variant=linear --set unit-length=false"
    run(f"fit {BOTH} --out m.safetensors {settings} --seed 3")
    expected = DepthLap(stretch=0, variant="linear", unit_length=False, seed=3)
    assert repr(DepthLap.load("m.safetensors")) == repr(expected)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--edges ratings.csv --out u.csv", "Pass --vectors"),
        (BOTH, "Pass --out"),
        ("--vectors users.csv --edges ratings.csv --out u.csv --target-out i.csv", "With --target-vectors"),
        (f"{BOTH} --out u.csv --target-out u.csv", "is also another output"),
        (f"{BOTH} --target-out items.csv", "is also an input"),
        (f"{BOTH} --out u.csv --target-ids-out i.txt", "--target-ids-out needs --target-out"),
        (f"{BOTH} --out u.csv --set stretch", "such as stretch=0"),
        (f"{BOTH} --out u.csv --set strech=0", "--set: DepthLap has no option 'strech'"),
        (f"{BOTH} --out u.csv --set stretch=2", "--set: stretch must be"),
        (f"{BOTH} --out u.csv --set stretch=0 --model users.csv", "is fitted. Drop one"),
    ],
)
def test_bad_flags(flags, message):
    assert message in run(f"embed {flags}", 2).stderr
