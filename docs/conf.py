"""Sphinx settings. The API reference is made from each public module's `__all__`."""

project = "Ferrule"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
myst_heading_anchors = 3
default_role = "code"
autodoc_default_options = {"members": True, "imported-members": True}
autodoc_typehints = "none"
