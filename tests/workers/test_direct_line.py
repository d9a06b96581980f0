import asyncio
import sys
import threading

import numpy as np
import pytest

from oarlock_workers.exchange.direct_line import DirectLine, listen

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="elsewhere, workers call the kvstore through Ray")


@pytest.fixture
def line():
    """The address of a line that doubles what it is sent, and the calls that have reached it."""
    calls = []

    async def double(value, seconds=0):
        calls.append(value)
        await asyncio.sleep(seconds)
        return value * 2

    async def serve():
        await asyncio.to_thread(ended.wait, 60)

    ended = threading.Event()
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        address = runner.run(listen(double))
        thread = threading.Thread(target=runner.run, args=(serve(),))
        thread.start()
        yield address, calls
        ended.set()
        thread.join()


def test_large_values_and_errors_come_back_and_the_line_goes_on(line):
    caller, large = DirectLine(line[0], 60), np.arange(2**21)
    with pytest.raises(TypeError, match="NoneType"):
        caller.call(None)
    np.testing.assert_array_equal(caller.call(large), 2 * large)


def test_a_caller_without_the_key_is_not_heard(line):
    address, calls = line
    with pytest.raises(ConnectionError):
        DirectLine(address._replace(key=bytes(len(address.key))), 60).call(1)
    assert calls == []


def test_a_call_that_timed_out_never_answers_the_next(line):
    caller = DirectLine(line[0], 0.05)
    with pytest.raises(TimeoutError):
        caller.call(1, 60)
    with pytest.raises(OSError, match="Bad file descriptor"):
        caller.call(2)
