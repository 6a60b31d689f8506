"""Barriers and fences."""

from ..table import Body, intrinsic


def _wait(f: Body, vote: str) -> None:
    if f.checking:
        f.do("call void @ferrule.check_barrier()")
    f.do(f"call void @ferrule.barrier(i64 {vote})")


@intrinsic(r"llvm\.nvvm\.(?:barrier0|bar\.sync|barrier\.sync|barrier\.n)")
def _barrier(f: Body) -> None:
    _wait(f, "0")


@intrinsic(r"llvm\.nvvm\.barrier0\.(popc|and|or)")
def _counting_barrier(f: Body, operation: str) -> str:
    _wait(f, f.to_bits(f("icmp ne i32 %a0, 0"), "i1"))
    votes = f.field("Block.last_votes")
    if operation == "popc":
        return f.from_bits(votes, "i32")
    needed = f.field("Block.last_arrived") if operation == "and" else "1"
    return f.resize(f(f"icmp uge i64 {votes}, {needed}"), "i1", "i32")


@intrinsic(r"llvm\.nvvm\.membar\.(cta|gl|sys)")
def _fence(f: Body, level: str) -> None:
    # Kernels run on one host thread at a time, so only the host and other processes can tell.
    f.do("fence seq_cst" if level == "sys" else 'fence syncscope("singlethread") seq_cst')
    if f.checking:
        f.do("call void @ferrule.check_release()")
    # A fence makes a loop read memory again, so such a loop may be waiting.
    f.do("call void @ferrule.poll()")


@intrinsic(r"ferrule\.observed")
def _observed(f: Body) -> None:
    """Follows each atomic or volatile read whose value is used."""
    if f.checking:
        f.do("call void @ferrule.check_acquire()")
    f.do("call void @ferrule.poll()")
