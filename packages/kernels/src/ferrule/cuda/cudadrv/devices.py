"""The current device and context, under the names of Numba's module."""

from ferrule.driver import close as reset
from ferrule.driver import current_context as get_context
from ferrule.driver import gpus, require_context

__all__ = ["get_context", "gpus", "require_context", "reset"]
