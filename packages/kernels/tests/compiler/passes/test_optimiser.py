"""Kernels that get wrong values unless some optimisations of libNVVM or ptxas are off."""

import numpy as np
import pytest

from ferrule import cuda

pytestmark = [pytest.mark.usefixtures("optimised"), pytest.mark.parametrize("lto", [None, True])]


def count_down(x, y):
    at, rounds = x, 0
    while at <= x:
        rounds += 1
        if rounds > y:
            break
        at -= 1
    return at, rounds


def count_up(x, y):
    at, rounds = x, 0
    while at >= x:
        rounds += 1
        if rounds > y:
            break
        at += 1
    return at, rounds


@pytest.mark.parametrize("function", [count_down, count_up])
def test_a_loop_that_moves_away_from_its_bound_goes_on(agrees, function, lto):
    agrees(function, lto=lto)


def wrapping_sum(out, a, n):
    total, first = 0, a[0]
    for i in range(n):
        total += np.int32(first + i)
    out[0] = total


def shifted_counter(out, a, n):
    stop, total = a[0], 0
    for i in range(stop - n, stop, 3):
        total ^= i << 3
        total += i * i
        if i == a.size:
            break
    out[0] = total


def last_comparison(out, a, n):
    i, rounds, last = n, 0, 0
    while i != n + 5:
        last = i
        rounds += 1
        if rounds > 6:
            break
        if n < i:
            last += 1
        i += 1
    out[0] = last


def comparison_before_an_equal_bound(out, a, n):
    i, last = n, 0
    while True:
        if n <= 0:
            break
        last = n >= i
        i += 4
        if i == n + 28:
            break
    out[0] = last


def difference_that_only_a_branch_keeps_small(out, a, n):
    first, i, total = a[0], np.int32(0), 0
    while i >= -(n & 7):
        if i >= first:
            total += np.int32(first - i)
        i = np.int32(i - 1)
    out[0] = total


@pytest.mark.parametrize(
    ("kernel", "first", "n", "expected"),
    [
        (comparison_before_an_equal_bound, 0, 2**63 - 2, 1),
        (difference_that_only_a_branch_keeps_small, 2**31 - 1, 5, 0),
        (wrapping_sum, 2**31 - 3, 12, -12884901858),
        (shifted_counter, -(2**31), 12, -25769803826),
        (last_comparison, 0, 2**63 - 2, 2 - 2**63),
    ],
)
def test_a_loop_that_passes_the_end_of_an_integer_type(kernel, first, n, expected, lto):
    cuda.jit(kernel, lto=lto)[1, 1](out := np.zeros(1, np.int64), np.full(8, first, np.int32), n)
    assert out[0] == expected


def count_to_a_distant_end(out, a, n):
    first, end, total = a[0], a[1], 0
    for _ in range(n):
        i, rounds = np.int64(first), 0
        while i != end:
            rounds += 1
            if rounds > 12:
                break
            total = total * 3 + i
            i += 3
    out[0] = total


@pytest.mark.parametrize("dtype", [np.int8, np.int16, np.int32])
def test_a_loop_whose_ends_are_further_apart_than_their_type_holds(dtype, lto):
    first, out = np.iinfo(dtype).max - 5, np.zeros(1, np.int64)
    cuda.jit(count_to_a_distant_end, lto=lto)[1, 1](out, np.array([first, -first], dtype), 1)
    assert out[0] == sum((first + 3 * k) * 3 ** (11 - k) for k in range(12))


def crowded(out, a, flag):
    wide = np.int64(a[0])
    wrapped = np.int64(np.int32(wide + 1000))
    kept = cuda.local.array(16, np.int64)  # The fault needs this many values in registers.
    for i in range(16):
        kept[i] = out[4 + i]
    out[3] = wrapped
    if flag:
        out[1] = wrapped * flag
        if flag > 1:
            wrapped = a[out[1]]
    out[0], out[2] = wrapped, wide
    for i in range(16):
        out[20 + i] = kept[i]


def test_a_sum_that_wraps_around_stays_so_when_widened(lto):
    out = np.zeros(36, np.int64)
    cuda.jit(crowded, lto=lto)[1, 1](out, np.array([2**31 - 1], np.int32), 1)
    assert out[:4].tolist() == [999 - 2**31, 999 - 2**31, 2**31 - 1, 999 - 2**31]


def down_to_a_negation(out, a, n):
    first, last = a[0], 0
    for i in range(0, -(n & 7), -1):
        last = i ^ first
    out[0] = last


def down_to_the_least_integer(out, a, n):
    first = i = np.uint32(a[0])
    rounds = 0
    while i >= np.uint32(first - 5) and rounds < n:
        rounds += 1
        i = np.uint32(i - 1)
    out[0] = rounds


def up_to_a_wrapped_bound(out, a, n):
    first = i = np.uint32(a[0])
    total = 0
    while True:
        total += i
        i = np.uint32(i + 2)
        if not i < np.uint32(first + 5):
            break
    out[0] = total


@pytest.mark.parametrize(
    ("kernel", "first", "n", "expected"),
    [
        (down_to_a_negation, 0, 7, -6),
        (down_to_the_least_integer, 5, 12, 12),
        (up_to_a_wrapped_bound, -5, 0, 2**32 - 5),
    ],
)
def test_a_loop_that_ptxas_would_unroll_wrongly(kernel, first, n, expected, lto):
    jitted = cuda.jit(kernel, lto=lto)
    jitted[1, 1](out := np.zeros(1, np.int64), np.full(8, first, np.int32), n)
    assert out[0] == expected
    assert forbids_unrolling(jitted)  # Only a GPU runs what ptxas makes.


def common_loops(out, a, n):
    i = cuda.grid(1)
    for k in range(i - 2, i + n % 4):
        out[0] += a[k]
    for k in range(a[i], a[i + 1]):
        out[0] += a[k]
    for k in range(a.size - 1, -1, -1):
        out[0] += a[k]
    for k in range(n, a[i], -2):
        out[0] += a[k]


def test_common_loops_may_still_be_unrolled(lto):
    jitted = cuda.jit(common_loops, lto=lto)
    jitted[1, 1](out := np.zeros(1, np.int64), np.ones(8, np.int32), 5)
    assert out[0] == 13
    assert not forbids_unrolling(jitted)


def forbids_unrolling(jitted):
    (ptx,) = jitted.inspect_asm().values()
    return '.pragma "nounroll";' in ptx.partition(".entry")[0]
