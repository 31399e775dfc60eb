"""Builds the manual. Its pages are plain Markdown that also reads in the repository, and the hooks here adapt that."""

import re
import shutil
from importlib.metadata import version as installed_version
from pathlib import Path

DOCS = Path(__file__).parent

project = "hpcperf"
release = installed_version(project)
extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "sphinx_click"]

html_theme = "furo"
html_title = f"hpcperf {release}"
html_show_copyright = False
html_show_sourcelink = False
html_static_path = ["static"]
html_css_files = ["manual.css"]
highlight_language = "text"
smartquotes = False  # it would turn the two hyphens of a flag into a dash

myst_heading_anchors = 3
nb_execution_mode = "off"  # the tests run the tutorials

default_role = "code"
autodoc_member_order = "bysource"
autodoc_typehints = "none"  # they name internal aliases
autodoc_preserve_defaults = True


def copy_tutorials(app):
    """Sphinx reads only what is below this folder."""
    source, copy = DOCS.parent / "tutorials", DOCS / "tutorials"
    shutil.rmtree(copy, ignore_errors=True)
    shutil.copytree(source, copy, ignore=shutil.ignore_patterns(".*", "*.md"))
    for notebook in copy.glob("*.ipynb"):
        notebook.write_bytes(notebook.read_bytes().replace(b"](../docs/", b"](../"))


def adapt_page(app, name, source):
    source[0] = source[0].replace("](../tutorials/", "](tutorials/")
    if name == "index":
        source[0] += sidebar(source[0])


def sidebar(index):
    """A hidden table of contents for each section of the index, of the pages that begin its rows."""
    trees = ""
    for section in index.split("\n## ")[1:]:
        pages = "\n".join(re.findall(r"^\| \[.+?\]\((.+?)\.(?:md|ipynb)\)", section, re.MULTILINE))
        trees += f"\n```{{toctree}}\n:hidden:\n:caption: {section.splitlines()[0]}\n\n{pages}\n```\n"
    return trees


def examples_as_code(app, context, lines):
    """sphinx-click makes the examples of a command's help a block of prose lines, in which `*` would be markup."""
    text = re.sub(
        r"(?:^\| .*\n?)+",
        lambda block: ".. code-block:: sh\n\n" + re.sub(r"^\| ", "   ", block[0], flags=re.MULTILINE),
        "\n".join(lines),
        flags=re.MULTILINE,
    )
    lines[:] = text.split("\n")


def setup(app):
    app.connect("builder-inited", copy_tutorials)
    app.connect("source-read", adapt_page)
    app.connect("sphinx-click-process-description", examples_as_code)
    app.connect("sphinx-click-process-arguments", lambda app, context, lines: lines.clear())  # the usage has them
