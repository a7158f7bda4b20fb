project = "pymc-decide"
extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
autodoc_typehints = "none"
autodoc_default_options = {"exclude-members": "set_partial_fit_request, set_score_request"}
napoleon_use_ivar = True
myst_heading_anchors = 3
exclude_patterns = ["_build"]

# The pages stay plain Markdown. Their examples run as notebooks, and the output is shown.
nb_custom_formats = {".md": ["jupytext.reads", {"fmt": "md"}]}
nb_execution_excludepatterns = ["pymc.md"]  # it compiles several models; the tests run it
suppress_warnings = ["myst-nb.lexer"]  # a page that is not run has no kernel to name its language
nb_execution_mode = "force"
nb_execution_in_temp = True
nb_execution_raise_on_error = True
nb_execution_timeout = 600
