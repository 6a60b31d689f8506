"""Cooperative groups."""

from typing import Any

from ferrule.kernels._language.base import Namespace

cg = Namespace("cg", "Cooperative groups.")


@cg._intrinsic
def this_grid() -> Any:
    """Returns the group of all threads of the launch, whose `sync()` waits for all of them.

    The kernel is launched cooperatively, so all of its blocks must fit the device at once.
    """
