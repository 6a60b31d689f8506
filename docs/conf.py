"""Sphinx settings. The API reference is made from each public module's `__all__`."""

import inspect

project = "Ferrule"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
myst_heading_anchors = 3
default_role = "code"
autodoc_default_options = {"members": True, "undoc-members": True, "imported-members": True}
autodoc_typehints = "none"
napoleon_use_ivar = True  # Or an attribute that a docstring lists is described twice.


def _summary(value):
    """The first line of an object's own docstring, or else its type."""
    if inspect.ismodule(value) or value.__doc__ != type(value).__doc__:
        return (inspect.getdoc(value) or "").partition("\n")[0]
    text = repr(value)
    return f"`{type(value).__name__ if text.startswith('<') else text}`"


def _list_other_names(app, what, name, module, options, lines):
    """autodoc passes over objects that a module imports, such as types and kernels' built-ins."""
    if what != "module":
        return
    rows = []
    for each in module.__all__:
        value = getattr(module, each)
        if not (inspect.isclass(value) or inspect.isfunction(value)):
            rows += [f"   * - `{each}`", f"     - {_summary(value)}"]
    if rows:
        lines += ["", ".. list-table::", "", *rows, ""]


def setup(app):
    app.connect("autodoc-process-docstring", _list_other_names)
