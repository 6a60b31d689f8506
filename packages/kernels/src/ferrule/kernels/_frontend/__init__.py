"""From a code object to a graph of blocks in SSA form."""

from functools import lru_cache
from types import CodeType

from ferrule.kernels._frontend import bytecode, ssa
from ferrule.kernels._frontend.ir import Block


def read(code: CodeType) -> list[Block]:
    """Returns the function's blocks, each after all blocks that dominate it."""
    return _read(code, code.co_filename, id(code))


@lru_cache(maxsize=512)
def _read(code: CodeType, file: str, identity: int) -> list[Block]:
    # Equal code objects can differ in their file, and in the sign of a zero.
    return ssa.construct(bytecode.translate(code))
