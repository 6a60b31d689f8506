"""Pickles of device arrays. They hold the values, and load onto the current device."""

from __future__ import annotations

import pickle
from typing import Any

from ferrule.kernels._arrays.base import DeviceNDArrayBase
from ferrule.kernels._arrays.create import to_device
from ferrule.kernels._arrays.record import DeviceRecord, as_record

_VERSION = 1


def reduce(array: DeviceNDArrayBase) -> tuple[Any, ...]:
    """Returns what `pickle` stores for an array."""
    return load_array, (_VERSION, array.copy_to_host(), isinstance(array, DeviceRecord))


def load_array(version: int, *contents: Any) -> Any:
    """Rebuilds a device array from the contents of its pickle."""
    if version != _VERSION:
        raise pickle.UnpicklingError(
            f"this pickle of a device array has version {version!r}, and this Ferrule reads "
            f"version {_VERSION}; upgrade it"
        )
    values, is_record = contents
    return as_record(to_device(values)) if is_record else to_device(values)


# Pickles name their loader by module, and only this module's name is promised.
load_array.__module__ = "ferrule.cuda.cudadrv.devicearray"
