"""The manual's tables are the stored results."""

import pytest

from benchmarks.common import output, tables
from benchmarks.pyg import embedding, missing_features, propagation
from tests.support.pages import assert_shown


@pytest.mark.parametrize("path", sorted(output.RESULTS.glob("*/*.json")), ids=lambda path: path.stem)
def test_a_printed_table_stands_in_its_page_as_stored(path):
    assert_shown(path.parent.name, {path.stem: tables.as_printed(output.load(path))})


@pytest.mark.parametrize("module", [propagation, missing_features, embedding])
def test_the_tables_of_trained_models_are_made_from_every_seed(module):
    name = module.__name__.rpartition(".")[2]
    assert_shown("pyg", {name: module.table(output.load(output.RESULTS / f"{name}.json"))})


@pytest.mark.parametrize("write", [False, True])
def test_only_write_stores_what_a_block_prints(write, tmp_path, monkeypatch):
    pages = {}
    monkeypatch.setattr(output, "RESULTS", tmp_path)
    monkeypatch.setattr(output, "update_pages", pages.__setitem__)
    tables.header("Earlier")
    with output.published("speed", "floor", write):
        tables.header("Nodes")
        tables.row(3)
    assert pages == ({"speed": {"floor": "| Nodes |\n| --- |\n| 3 |"}} if write else {})
    assert [output.load(path) for path in tmp_path.glob("speed/*")] == [[[["Nodes"], ["3"]]]] * write
