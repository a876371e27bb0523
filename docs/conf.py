"""The settings of Sphinx, for `make docs`.

The source is the whole repository, so that one relative link serves both the site and GitHub.
"""

import importlib.metadata
from pathlib import Path

project = "sajax"
release = importlib.metadata.version("sajax-optim")

extensions = [
    "myst_nb",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx.ext.napoleon",
]

root_doc = "docs/index"
include_patterns = ["README.md", "CHANGELOG.md", "docs/**", "notebooks/*"]
exclude_patterns = [".*", "build", "docs/site", "**/.ipynb_checkpoints"]
templates_path = [str(Path(__file__).with_name("site"))]

myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 4

# A cache would miss a change to sajax itself, and this build is the notebooks' test.
nb_execution_mode = "force"
nb_execution_timeout = 600
nb_execution_raise_on_error = True
nb_output_stderr = "remove"  # Progress bars.

default_role = "literal"  # Docstrings put code between single backticks.
autodoc_typehints = "none"
autodoc_preserve_defaults = True
autodoc_member_order = "bysource"
napoleon_numpy_docstring = False
napoleon_use_ivar = True
napoleon_attr_annotations = False

html_theme = "furo"
html_title = "sajax"
html_extra_path = ["site/index.html"]
html_show_copyright = False


def keep_first_line_whole(app, what, name, obj, options, lines):
    """Napoleon takes all before a property's first colon for its type, so give it an empty one."""
    if what == "property" and lines and ":" in lines[0]:
        lines[0] = f": {lines[0]}"


def setup(app):
    app.connect("autodoc-process-docstring", keep_first_line_whole, priority=0)
