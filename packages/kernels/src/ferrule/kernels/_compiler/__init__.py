"""From a Python function and its argument types to NVVM IR.

_frontend -> inference -> lowering (with _rules) -> _passes -> text
"""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ferrule.kernels._job import CompileJob, Lowered


def lower(job: CompileJob) -> Lowered:
    """Compiles a job as far as NVVM IR."""
    # The rules import this package's modules, and the pipeline imports the rules.
    from ferrule.kernels._compiler import pipeline

    return pipeline.lower(job)
