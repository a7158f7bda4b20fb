project = "pymc-decide"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
autodoc_typehints = "none"
autodoc_default_options = {"exclude-members": "set_partial_fit_request, set_score_request"}
napoleon_use_ivar = True
myst_heading_anchors = 2
exclude_patterns = ["_build"]
