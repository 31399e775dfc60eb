"""Libraries that only some users need, which come with an extra."""

from importlib import import_module
from types import ModuleType

from hpcperf.model.errors import HpcperfError


def require(module: str, extra: str) -> ModuleType:
    """Import an optional module, or say which extra brings it and how to install that."""
    try:
        return import_module(module)
    except ImportError as problem:
        raise HpcperfError(
            f"This needs {module}, of the extra `{extra}` ({problem}). "
            f"In hpcperf's source directory: pip install '.[{extra}]'"
        ) from None
