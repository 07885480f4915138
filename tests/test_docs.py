import doctest
import re
from importlib import import_module
from pathlib import Path

import pytest

import depthlap_pyg

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("benchmarks/*/*.md"))]
WITH_EXAMPLES = [path for path in sorted(ROOT.glob("depthlap_pyg/**/*.py")) if b">>> " in path.read_bytes()]

pytestmark = pytest.mark.usefixtures("as_users_run_it")


def code_of(page):
    """The page's Python blocks, on their own lines so that a traceback points into the page."""
    parts = re.split(
        r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), flags=re.DOTALL | re.MULTILINE
    )
    return "".join(part if i % 2 else "\n" * (part.count("\n") + 1) for i, part in enumerate(parts))


@pytest.mark.parametrize(
    "page",
    [p for p in PAGES if code_of(p).strip()],
    ids=lambda p: p.name,
)
def test_the_code_of_a_page_runs_from_top_to_bottom(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(compile(code_of(page), page, "exec"), {"__name__": "__main__"})


def test_every_export_is_named():
    text = (ROOT / "docs" / "reference.rst").read_text(encoding="utf-8")
    assert [name for name in depthlap_pyg.__all__ if f":: {name}\n" not in text] == []
    assert all(getattr(depthlap_pyg, name).__name__ == name for name in depthlap_pyg.__all__)


@pytest.mark.parametrize("path", WITH_EXAMPLES, ids=lambda p: p.stem)
def test_docstring_examples(path):
    failed, attempted = doctest.testmod(import_module(".".join(path.relative_to(ROOT).with_suffix("").parts)))
    assert attempted and not failed


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]+)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        assert (page.parent / target).exists(), target
        if anchor:
            headings = re.findall(
                r"^#+ (.*)", (page.parent / target).read_text(encoding="utf-8"), re.MULTILINE
            )
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings], anchor
