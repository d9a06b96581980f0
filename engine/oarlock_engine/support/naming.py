"""Public classes under their public names, so that no pickle or message depends on the file that defines one."""

import sys


def claim_classes(module: str) -> None:
    """Those in its `__all__` that come from private modules."""
    namespace = vars(sys.modules[module])
    for name in namespace.get("__all__", ()):
        value = namespace.get(name)
        if isinstance(value, type) and value.__name__ == name and "._" in value.__module__:
            value.__module__ = module
