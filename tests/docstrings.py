"""Check every public docstring with numpydoc. It needs the extra [dev].

python -m tests.docstrings [part of a module's name ...]
"""

import inspect
import sys

from numpydoc.validate import validate

import pymc_decide
from pymc_decide import plots, priors

#: Our summaries start on the line of the quotes, and need no further paragraph.
NOT_OURS = {"GL01", "GL02", "ES01"}
#: An attribute or a warning takes no arguments, and is shown in the example of what gives it.
NOT_FOR_ATTRIBUTES = {"SA01", "EX01", "RT01", "PR01"}


def public_objects():
    """Give the path of each public name and method, the object, and its module."""
    for module in (pymc_decide, plots, priors):
        for name in module.__all__:
            value = getattr(module, name)
            if inspect.ismodule(value):
                continue
            path = f"{module.__name__}.{name}"
            yield path, value, value.__module__
            for owner in getattr(value, "__mro__", ()):
                for key, member in vars(owner).items():
                    source = getattr(member, "fget", getattr(member, "__func__", member))
                    is_ours = str(getattr(source, "__module__", "")).startswith("pymc_decide")
                    is_shown = inspect.getattr_static(value, key) is member and key[0] != "_"
                    if is_ours and is_shown and inspect.isfunction(source):
                        yield f"{path}.{key}", member, source.__module__


def faults(modules):
    checked = set()
    for path, value, module in public_objects():
        if value in checked or (modules and not any(part in module for part in modules)):
            continue
        checked.add(value)
        is_warning = inspect.isclass(value) and issubclass(value, Warning)
        ignored = NOT_OURS | (
            NOT_FOR_ATTRIBUTES if is_warning or isinstance(value, property) else set()
        )
        for code, message in validate(path)["errors"]:
            if code not in ignored:
                yield f"{path}: {code} {message}"


if __name__ == "__main__":
    found = list(faults(sys.argv[1:]))
    print("\n".join(found) or "Every docstring is in order.")
    sys.exit(bool(found))
