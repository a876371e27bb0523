"""The settings of Sphinx, for `make docs`.

The source is the whole repository, so that one relative link serves both the site and GitHub.
"""

import importlib.metadata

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
templates_path = ["site"]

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
napoleon_use_ivar = True

html_theme = "furo"
html_title = "sajax"
html_extra_path = ["site/index.html"]
html_show_copyright = False
