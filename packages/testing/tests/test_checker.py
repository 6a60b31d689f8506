"""The checking emulator on planted bugs, in a process of its own."""

import ast
import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

pytest.importorskip("ferrule.kernels")

SCRIPT = Path(__file__).with_name("planted_bugs.py")

# The kind of report, words in it, and the tool of compute-sanitizer that looks for such a bug.
EXPECTED = {
    "far_index": ("out-of-bounds", "index 100000000 is out of bounds for axis 0", "memcheck"),
    "index_into_next_row": ("out-of-bounds", "thread (63, 0, 0) of block (0, 0, 0)", None),
    "shared_index": ("out-of-bounds", "index -65 is out of bounds for axis 0 with size 64", None),
    "unwritten_shared": ("uninitialized", "thread (54, 0, 0) of block (1, 0, 0)", None),
    "unwritten_local": ("uninitialized", "thread (3, 0, 0)", None),
    "read_races_write": ("race", "cells[t] = t + 1", "racecheck"),
    "next_round_races_read": ("race", "of a shared array of 256 bytes", "racecheck"),
    "warp_race": ("race", "thread (32, 0, 0)", "racecheck"),
    "atomic_races_clearing": ("race", "atomic update", None),
    "split_barrier": ("barrier", "different barriers", None),
    "lanes_never_come": ("barrier", "mask 0xffffffff", None),
    "lane_outside_mask": ("barrier", "lane 16 is not in", "synccheck"),
    "use_after_free": ("freed", "that has been freed", None),
    "early_host_read": ("unsynchronized", "32 bytes", None),
}


def marked_lines(name):
    source = SCRIPT.read_text()
    lines = list(enumerate(source.splitlines(), 1))
    if name == "use_after_free":
        return [number for number, line in lines if line.endswith("# freed")]
    node = next(each for each in ast.parse(source).body if getattr(each, "name", "") == name)
    return [n for n, line in lines[node.lineno : node.end_lineno] if line.endswith("# here")]


@pytest.fixture(scope="module")
def verdicts():
    env = {**os.environ, "FERRULE_BINDING": "emulator", "FERRULE_CHECK": "1"}
    done = subprocess.run([sys.executable, SCRIPT], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("name", EXPECTED)
def test_bug_is_found_and_its_cure_accepted(verdicts, name):
    (buggy, sound), (kind, words, _) = verdicts[name], EXPECTED[name]
    assert sound is None
    assert buggy is not None
    assert (buggy["kind"], buggy["lines"]) == (kind, marked_lines(name)), buggy["text"]
    assert words in buggy["text"]


@pytest.mark.gpu
def test_verdicts_agree_with_compute_sanitizer(verdicts):
    sanitizer = shutil.which("compute-sanitizer") or shutil.which(
        "compute-sanitizer",
        path=os.path.join(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin"),
    )
    if sanitizer is None:
        pytest.skip("compute-sanitizer is not installed")

    def finds_a_bug(job):
        name, version = job
        flags = ["--tool", EXPECTED[name][2], "--error-exitcode=77", "--report-api-errors=no"]
        command = [sanitizer, *flags, sys.executable, SCRIPT, version, name]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120)
        assert "SUMMARY" in done.stdout, done.stdout + done.stderr
        return done.returncode != 0 and " 0 errors" not in done.stdout

    jobs = [(name, v) for name in EXPECTED if EXPECTED[name][2] for v in ("buggy", "sound")]
    with ThreadPoolExecutor() as pool:
        theirs = dict(zip(jobs, pool.map(finds_a_bug, jobs), strict=True))
    assert theirs == {(n, v): verdicts[n][v == "sound"] is not None for n, v in jobs}
