"""Ctrl-C, and errors that end the process's use of CUDA."""

import sys

import pytest

from ferrule.testing.conformance._support import run_python


def test_illegal_address_is_reported_as_fatal():
    output = run_python(
        """
        context, stream, statuses = driver.current_context(), driver.stream(), []
        alive = upload([1]), driver.event()
        delay(stream, 0.2)
        add(driver.MemoryPointer(context, 8, 4), 1, stream)
        stream.add_callback(lambda stream, status, arg: statuses.append(status))
        for use in (stream.synchronize, lambda: upload([1])):
            try:
                use()
            except driver.FatalError as error:
                print(error.code, "fatal to the process" in error.msg, "sanitizer" in error.msg)
        print(statuses)
        driver.close()
    """,
        FERRULE_CHECK="0",
    )
    assert output.splitlines() == ["700 True True"] * 2 + ["[700]"]


@pytest.mark.gpu
@pytest.mark.skipif(sys.platform == "win32", reason="uses SIGALRM")
def test_ctrl_c_interrupts_every_kind_of_wait():
    output = run_python("""
        import signal
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        memory, event = upload([1]), driver.event()
        add(memory, 0)
        blocking, free = driver.stream(), driver.stream(non_blocking=True)
        for stream, waits in (
            (blocking, [blocking.synchronize, event.synchronize, driver.synchronize,
                        lambda: download(memory)]),
            (free, [driver.synchronize]),
        ):
            delay(stream, 0.25 * len(waits) + 0.25)
            event.record(stream)
            for wait in waits:
                signal.setitimer(signal.ITIMER_REAL, 0.02)
                try:
                    wait()
                except KeyboardInterrupt:
                    print("early" if not event.query() else "late")
            driver.synchronize()
        print(download(memory))
    """)
    assert output.split() == ["early"] * 5 + ["[1]"]
