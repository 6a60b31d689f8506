"""From a code object to a graph of blocks in SSA form."""

from functools import lru_cache
from types import CodeType

from ferrule.kernels._frontend import bytecode, ssa, unrolling
from ferrule.kernels._frontend.ir import Block
from ferrule.kernels.errors import Location

#: Loops to unroll, one after the other: the position among the loops, and the number of rounds.
Unrolled = tuple[tuple[int, int], ...]


def read(code: CodeType, unrolled: Unrolled = ()) -> list[Block]:
    """Returns the function's blocks, each after all blocks that dominate it."""
    return _read(code, code.co_filename, id(code), unrolled)


@lru_cache(maxsize=512)
def _read(code: CodeType, file: str, identity: int, unrolled: Unrolled) -> list[Block]:
    # Equal code objects can differ in their file, and in the sign of a zero.
    entry = bytecode.translate(code)
    for loop, count in unrolled:
        unrolling.unroll(entry, loop, count)
    blocks = ssa.construct(entry)
    for block in blocks:
        if (last := block.body[-1]).kind == "branch":
            for edge in block.targets:
                edge.fails_assert = _fails_assert(edge, last.where)
    return blocks


def _fails_assert(edge: Block, test: Location) -> bool:
    """The test of an `if` can lead to `assert False` as well, but it stands before that."""
    block = edge.targets[0]
    if len(block.body) == 1 and block.body[0].kind == "jump":  # A chained comparison tidies up.
        block = block.targets[0]
    at = block.assertion
    return at is not None and (at.line, at.column or 0) <= (test.line, test.column or 0)
