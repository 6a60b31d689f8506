"""Threads that work together. These run on a GPU too."""

import numpy as np
import pytest

LANES = np.arange(32, dtype="i4")
SHARED = "@cells = internal addrspace(3) global [1024 x i32] undef"
CELLS = "%cells = addrspacecast [1024 x i32] addrspace(3)* @cells to i32*"


def test_indices_in_three_dimensions(run_ir):
    lines, flat = [], "0"
    for n, (register, axis) in enumerate((r, a) for r in ("ctaid", "tid") for a in "zyx"):
        lines.append(f"%v{n} = call i32 @llvm.nvvm.read.ptx.sreg.{register}.{axis}()")
        lines.append(f"%n{n} = call i32 @llvm.nvvm.read.ptx.sreg.n{register}.{axis}()")
        lines.append(f"%m{n} = mul i32 {flat}, %n{n}\n%f{n} = add i32 %m{n}, %v{n}")
        flat = f"%f{n}"
    lines.append("%lane = call i32 @llvm.nvvm.read.ptx.sreg.laneid()")
    lines.append(f"%at = getelementptr i32, i32* %p0, i32 {flat}\nstore i32 %lane, i32* %at")
    (out,) = run_ir("\n".join(lines), np.full((24, 105), -1, "i4"), grid=(2, 3, 4), block=(7, 5, 3))
    np.testing.assert_array_equal(out, np.tile(np.arange(105) % 32, (24, 1)))


def test_barrier_in_a_function_that_is_not_inlined(evaluate):
    reverse = f"""{SHARED}
    define internal i32 @sin(i32 %tid, i32 %value) noinline {{
      {CELLS}
      %mine = getelementptr i32, i32* %cells, i32 %tid
      store i32 %value, i32* %mine
      call void @llvm.nvvm.barrier0()
      %other = sub i32 255, %tid
      %theirs = getelementptr i32, i32* %cells, i32 %other
      %result = load i32, i32* %theirs
      ret i32 %result
    }}"""
    x = np.arange(1024, dtype="i4")
    got = evaluate("%r = call i32 @sin(i32 %tid, i32 %x0)", "i4", x, extra=reverse)
    np.testing.assert_array_equal(got, x.reshape(4, 256)[:, ::-1].ravel())


def test_exited_threads_count_as_arrived(run_ir):
    body = """
      %stays = icmp ult i32 %tid, 64
      br i1 %stays, label %wait, label %leave
    wait:
      %odd = and i32 %tid, 1
      %count = call i32 @llvm.nvvm.barrier0.popc(i32 %odd)
      store i32 %count, i32* %p0
      br label %leave
    leave:"""
    assert run_ir(body, np.zeros(1, "i4"), block=128)[0] == 32


@pytest.mark.parametrize(("name", "expected"), [("and", [1, 0]), ("or", [1, 1])])
def test_voting_barriers(evaluate, name, expected):
    x = np.ones(512, "i4")
    x[300] = 0
    got = evaluate(f"%r = call i32 @llvm.nvvm.barrier0.{name}(i32 %x0)", "i4", x)
    np.testing.assert_array_equal(got, np.repeat(expected, 256))


@pytest.mark.parametrize(
    ("mode", "offset", "clamp", "expected"),
    [
        (0, 37, 31, np.full(32, 5)),
        (0, 1, 24 << 8 | 31, LANES // 8 * 8 + 1),
        (1, 3, 0, np.where(LANES < 3, LANES, LANES - 3)),
        (1, 3, 16 << 8, np.where(LANES % 16 < 3, LANES, LANES - 3)),
        (2, 3, 31, np.where(LANES > 28, LANES, LANES + 3)),
        (3, 5, 31, LANES ^ 5),
    ],
)
def test_shuffles(evaluate, mode, offset, clamp, expected):
    args = f"i32 -1, i32 {mode}, i32 %x0, i32 {offset}, i32 {clamp}"
    code = f"%s = call {{i32, i1}} @llvm.nvvm.shfl.sync.i32({args})\n"
    got = evaluate(code + "%r = extractvalue {i32, i1} %s, 0", "i4", np.arange(64, dtype="i4"))
    np.testing.assert_array_equal(got, [*expected, *expected + 32])


def test_votes_and_matches_within_parts_of_a_warp(evaluate):
    masks = np.where(LANES % 2, 0xAAAAAAAA, 0x55555555).astype("u4")
    ballot = """
      %low = icmp ult i32 %tid, 8
      %v = call {i32, i1} @llvm.nvvm.vote.sync(i32 %x0, i32 3, i1 %low)
      %r = extractvalue {i32, i1} %v, 0"""
    np.testing.assert_array_equal(evaluate(ballot, "u4", masks), masks & 0xFF)
    match = "%r = call i32 @llvm.nvvm.match.any.sync.i64(i32 -1, i64 %x0)"
    np.testing.assert_array_equal(evaluate(match, "u4", (LANES % 2).astype("i8") << 40), masks)


def test_activemask_follows_branches(evaluate):
    code = """
      %odd = trunc i32 %x0 to i1
      br i1 %odd, label %a, label %b
    a:
      %m = call i32 asm sideeffect "activemask.b32 $0;", "=r"()
      br label %b
    b:
      %r = phi i32 [%m, %a], [0, %entry]"""
    np.testing.assert_array_equal(evaluate(code, "u4", LANES[:20]), LANES[:20] % 2 * 0xAAAAA)


def test_lock_held_across_a_sleep(run_ir):
    body = """
      br label %take
    take:
      %pair = cmpxchg i32* %p0, i32 0, i32 1 monotonic monotonic
      %won = extractvalue {i32, i1} %pair, 1
      br i1 %won, label %hold, label %take
    hold:
      call void @llvm.nvvm.membar.gl()
      %old = load volatile i32, i32* %p1
      call void asm sideeffect "nanosleep.u32 100;", ""()
      %new = add i32 %old, 1
      store volatile i32 %new, i32* %p1
      call void @llvm.nvvm.membar.gl()
      %unused = atomicrmw xchg i32* %p0, i32 0 monotonic"""
    assert run_ir(body, np.zeros(1, "i4"), np.zeros(1, "i4"), grid=3, block=40)[1] == 120


def test_first_thread_waits_for_the_last(run_ir):
    body = """
      br label %spin
    spin:
      %turn = atomicrmw add i32* %p0, i32 0 monotonic
      %mine = icmp eq i32 %turn, %tid
      br i1 %mine, label %pass, label %spin
    pass:
      %unused = atomicrmw sub i32* %p0, i32 1 monotonic"""
    assert run_ir(body, np.array([63], "i4"), block=64)[0] == -1


def test_grid_barrier_keeps_each_blocks_shared_memory(run_ir):
    body = f"""
      {CELLS}
      %mine = getelementptr i32, i32* %cells, i32 %tid
      store volatile i32 %i, i32* %mine
      %leads = icmp eq i32 %tid, 0
      br i1 %leads, label %arrive, label %rest
    arrive:
      %unused = atomicrmw add i32* %p0, i32 1 monotonic
      br label %spin
    spin:
      %count = load volatile i32, i32* %p0
      %all = icmp eq i32 %count, 48
      br i1 %all, label %rest, label %spin
    rest:
      call void @llvm.nvvm.barrier0()
      %kept = load volatile i32, i32* %mine
      %at = getelementptr i32, i32* %p1, i32 %i
      store i32 %kept, i32* %at"""
    arrays = np.zeros(1, "i4"), np.zeros(48 * 64, "i4")
    _, out = run_ir(body, *arrays, grid=48, block=64, extra=SHARED, cooperative=True)
    np.testing.assert_array_equal(out, np.arange(48 * 64))


def test_dynamic_shared_memory_is_apart_from_static(evaluate):
    code = f"""
      {CELLS}
      %more = addrspacecast [0 x i32] addrspace(3)* @more to i32*
      %a = getelementptr i32, i32* %cells, i32 %tid
      %b = getelementptr i32, i32* %more, i32 %tid
      store volatile i32 %x0, i32* %a
      store volatile i32 1000, i32* %b
      %r = load volatile i32, i32* %a"""
    extra = SHARED + "\n@more = external addrspace(3) global [0 x i32]"
    np.testing.assert_array_equal(evaluate(code, "i4", LANES, extra=extra, shared_bytes=128), LANES)


def test_wrapping_and_float_atomics(run_ir):
    body = """
      call i32 @llvm.nvvm.atomic.load.inc.32.p0i32(i32* %p0, i32 9)
      call i32 @llvm.nvvm.atomic.load.dec.32.p0i32(i32* %p1, i32 9)
      call double @llvm.nvvm.atomic.load.add.f64.p0f64(double* %p2, double 0.5)"""
    results = run_ir(body, np.zeros(1, "i4"), np.zeros(1, "i4"), np.zeros(1), grid=2)
    assert [each[0] for each in results] == [4, 6, 32]


def test_heap_is_bounded_and_reused(run_ir):
    body = """
      br label %again
    again:
      %n = phi i32 [0, %entry], [%next, %again]
      %small = call i8* @malloc(i64 1000000)
      %got = icmp ne i8* %small, null
      %one = zext i1 %got to i32
      %unused = atomicrmw add i32* %p0, i32 %one monotonic
      store volatile i8 1, i8* %small
      call void @free(i8* %small)
      %next = add i32 %n, 1
      %more = icmp ult i32 %next, 50
      br i1 %more, label %again, label %done
    done:
      %huge = call i8* @malloc(i64 100000000000)
      %address = ptrtoint i8* %huge to i64
      store i64 %address, i64* %p1"""
    counts, huge = run_ir(body, np.zeros(1, "i4"), np.ones(1, "i8"), block=1)
    assert (counts[0], huge[0]) == (50, 0)


def test_variables_survive_recompilation(run_ir):
    # Long enough that the emulator optimises the kernel in the middle of the launch.
    body = """
      %counter = addrspacecast i32 addrspace(1)* @counter to i32*
      %before = atomicrmw add i32* %counter, i32 1 monotonic
      %unused = atomicrmw max i32* %p0, i32 %before monotonic"""
    extra = "@counter = addrspace(1) global i32 5"
    (most,) = run_ir(body, np.zeros(1, "i4"), grid=4096, block=512, extra=extra)
    assert most == 4096 * 512 + 4
