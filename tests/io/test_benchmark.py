from benchmarks.common import output, tables
from benchmarks.files.__main__ import RESULTS
from benchmarks.files.formats import FORMATS
from tests.support.pages import assert_shown


def test_the_pages_show_the_stored_results():
    stored = output.load(RESULTS)
    assert_shown("files", {"speed": tables.as_printed(stored)})
    _header, ours, gensim, *_ = stored[0]
    manual = " ".join((output.DOCS / "files.md").read_text(encoding="utf-8").split())
    for _name, _size, seconds, megabytes, *_ in (ours, gensim):
        assert f"{seconds} s and {megabytes} MB" in manual


def test_each_generated_file_is_read_in_full(tmp_path):
    for number, kind in enumerate(FORMATS):
        kind.write(path := tmp_path / f"{number}{kind.suffix}", 1600)
        found = kind.read(path)
        if kind.unit == "rows":
            assert len(found.x if hasattr(found, "x") else found[0]) == 1600, kind.name
        elif kind.unit == "edges":
            assert found.index.shape[1] > 1560, kind.name  # A matrix merges repeats.
        else:
            assert len(found.ids) == 40, kind.name
