"""What the threads of a warp do together. Each bit of `mask` names a lane that takes part."""

from typing import Any

from ferrule.kernels._language.base import intrinsic


@intrinsic
def syncwarp(mask: int = 0xFFFFFFFF) -> Any:
    """Waits for the lanes in the mask."""


@intrinsic
def shfl_sync(mask: int, value: Any, src_lane: int) -> Any:
    """Returns the `value` of the lane `src_lane`."""


@intrinsic
def shfl_up_sync(mask: int, value: Any, delta: int) -> Any:
    """Returns the `value` of the lane `delta` below, or this lane's if there is none."""


@intrinsic
def shfl_down_sync(mask: int, value: Any, delta: int) -> Any:
    """Returns the `value` of the lane `delta` above, or this lane's if there is none."""


@intrinsic
def shfl_xor_sync(mask: int, value: Any, lane_mask: int) -> Any:
    """Returns the `value` of the lane `laneid ^ lane_mask`."""


@intrinsic
def all_sync(mask: int, predicate: Any) -> Any:
    """Tells whether the predicate is true in all the lanes."""


@intrinsic
def any_sync(mask: int, predicate: Any) -> Any:
    """Tells whether the predicate is true in any of the lanes."""


@intrinsic
def eq_sync(mask: int, predicate: Any) -> Any:
    """Tells whether the predicate is the same in all the lanes."""


@intrinsic
def ballot_sync(mask: int, predicate: Any) -> Any:
    """Returns the mask of the lanes in which the predicate is true."""


@intrinsic
def match_any_sync(mask: int, value: Any) -> Any:
    """Returns the mask of the lanes that have this lane's `value`."""


@intrinsic
def match_all_sync(mask: int, value: Any) -> Any:
    """Returns `(mask, True)` if all the lanes have the same `value`, else `(0, False)`."""


@intrinsic
def activemask() -> Any:
    """Returns the mask of the lanes that are running this line together."""


@intrinsic
def lanemask_lt() -> Any:
    """Returns the mask of the lanes below this one."""
