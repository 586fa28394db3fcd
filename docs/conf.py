"""Sphinx's settings. `make docs` builds the manual and the reference into build/site."""

import posixpath
import re
import sys
from pathlib import Path

from pygments.lexers import TextLexer

DOCS = Path(__file__).parent
sys.path.insert(0, str(DOCS.parent))

project = "patchmill"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "sphinx.ext.napoleon"]
html_theme = "furo"
html_title = project
html_show_copyright = False
html_copy_source = False
myst_heading_anchors = 3

default_role = "literal"
add_module_names = False
maximum_signature_line_length = 100
toc_object_entries_show_parents = "hide"
autodoc_default_options = {"members": True, "exclude-members": "model_config"}
autodoc_inherit_docstrings = False
autodoc_member_order = "bysource"
autodoc_mock_imports = ["batchgeneratorsv2", "blosc2", "lightning", "nnunetv2", "ray", "torch"]
autodoc_typehints = "none"
autosummary_generate = False
napoleon_use_ivar = True


def write_reference(app):
    from sphinx.ext.autodoc.mock import mock

    from docs.public_api import write_pages

    with mock(autodoc_mock_imports):
        write_pages(DOCS / "reference")


def fill_front_page(app, name, source):
    """The README, with links that count from this folder, and the pages in the order of those."""
    if name != "index":
        return
    readme = (DOCS.parent / "README.md").read_text(encoding="utf-8")
    readme = re.sub(r"(?<=\]\()(?!http|#)[^)]+", lambda link: from_docs(link[0]), readme)
    pages = re.findall(r"\]\((\w[\w/-]*)\.md", readme)
    # A page's last link counts, which is the one in the README's table of contents.
    pages = [*dict.fromkeys(reversed(pages))][::-1]
    pages += sorted(page for page in app.env.found_docs if not page.startswith("reference/"))
    listed = [page for page in dict.fromkeys(pages) if page != "index"]
    source[0] = "\n".join([readme, "```{toctree}", ":hidden:", *listed, "reference/index", "```"])


def from_docs(link):
    return posixpath.relpath(link, "docs")


def skip_tuple_fields(app, what, name, member, skip, options):
    """The fields of a `NamedTuple` are described under its Parameters."""
    return True if str(member.__doc__).startswith("Alias for field number") else None


def setup(app):
    app.connect("autodoc-skip-member", skip_tuple_fields)
    app.add_lexer("csv", TextLexer)
    app.connect("source-read", fill_front_page)
    app.connect("builder-inited", write_reference)
