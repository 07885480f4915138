import doctest
import re
from pathlib import Path

import pytest
import torch

import depthlap_pyg
from depthlap_pyg.models import depthlap as model
from depthlap_pyg.nn import conv

ROOT = Path(__file__).parents[1]


def run_examples(page):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)
    names = {}
    exec(compile("\n".join(blocks), page, "exec"), names)
    return names


def test_the_readme_example():
    names = run_examples("README.md")
    x, new, data = names["x"], names["new"], names["data"]
    rows = names["model"].predict(x, data.edge_index, new_mask=new).x
    assert torch.equal(rows[~new], x[~new]) and rows[new].norm(dim=1).min() > 0


def test_the_api_page_runs_and_names_every_export(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_examples("docs/api.md")
    text = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    assert [name for name in depthlap_pyg.__all__ if f"`{name}`" not in text] == []
    assert all(getattr(depthlap_pyg, name).__name__ == name for name in depthlap_pyg.__all__)


@pytest.mark.parametrize("module", [conv, model])
def test_docstring_examples(module):
    failed, attempted = doctest.testmod(module)
    assert attempted and not failed


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda p: p.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]+)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        assert (page.parent / target).exists(), target
        if anchor:
            headings = re.findall(
                r"^#+ (.*)", (page.parent / target).read_text(encoding="utf-8"), re.MULTILINE
            )
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings], anchor
