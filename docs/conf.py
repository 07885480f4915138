import re

import depthlap_pyg

project = "depthlap_pyg"
author = "The depthlap_pyg maintainers"
release = depthlap_pyg.__version__

extensions = [
    "myst_parser",
    "sphinx.ext.autodoc",
    "sphinx.ext.napoleon",
    "sphinx.ext.viewcode",
    "sphinx_click",
]
html_theme = "furo"
html_show_copyright = False
smartquotes = False  # They would turn a flag's two hyphens into a dash.

default_role = "code"  # Docstrings put code between single backticks, as Markdown does.
autodoc_default_options = {"members": True}
autodoc_inherit_docstrings = False
autodoc_member_order = "bysource"
autodoc_typehints = "none"
napoleon_use_ivar = True
myst_enable_extensions = ["dollarmath"]
myst_fence_as_directive = ["math"]
myst_heading_anchors = 3


def _as_downloads(text: list[str]) -> None:
    """Turn links to Markdown outside the manual, which Sphinx would look for among its pages, into files."""
    outside = r"\]\((?:\.\./)?(benchmarks/[^)#]*\.md|CHANGELOG\.md)[^)]*\)"
    text[0] = re.sub(outside, r"](path:../\1)", text[0])


def setup(app):
    app.connect("source-read", lambda _app, _page, text: _as_downloads(text))
    app.connect("include-read", lambda _app, _path, _page, text: _as_downloads(text))
