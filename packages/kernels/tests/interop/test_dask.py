"""Kernels and device arrays on a dask.distributed cluster on the loopback interface."""

from pathlib import Path

EXAMPLE = Path(__file__).parents[4] / "docs" / "examples" / "dask_chunks.py"


def test_a_kernel_of_the_main_module_maps_over_chunks(need, python):
    need("distributed")
    assert python(EXAMPLE.read_text()).splitlines() == ["8 chunks, largest error 0.0"]
