"""Calls over a socket, and who may make them."""

import asyncio
import os
import socket
import threading

import numpy as np
import psutil
import pytest

from oarlock_workers.exchange import links
from oarlock_workers.exchange.direct_line import DirectLine, listen


class Doubler:
    def __init__(self):
        self.calls = []

    async def double(self, value, seconds=0):
        self.calls.append(value)
        await asyncio.sleep(seconds)
        return value * 2


@pytest.fixture(params=["local", "TCP"])
def line(request):
    """The address of a line that doubles what it is sent, and the calls that have reached it."""

    async def start():
        return listen(doubler)

    async def serve():
        await asyncio.to_thread(ended.wait, 60)

    doubler, ended = Doubler(), threading.Event()
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        listener = runner.run(start())
        thread = threading.Thread(target=runner.run, args=(serve(),))
        thread.start()
        yield (
            listener.address if request.param == "local" else listener.address._replace(local_name=None),
            doubler.calls,
        )
        ended.set()
        thread.join()


def test_large_values_and_errors_come_back_and_the_line_goes_on(line):
    caller, large = DirectLine(line[0], 60), np.arange(2**21)
    with pytest.raises(TypeError, match="NoneType"):
        caller.call("double", None)
    np.testing.assert_array_equal(caller.call("double", large), 2 * large)


def test_calls_that_are_not_waited_for_keep_their_order(line):
    caller = DirectLine(line[0], 60)
    caller.tell("double", 1, 0.01)
    assert (caller.call("double", 2), line[1]) == (4, [1, 2])


def test_a_call_that_timed_out_never_answers_the_next(line):
    caller = DirectLine(line[0], 0.5)
    with pytest.raises(TimeoutError):
        caller.call("double", 1, 60)
    with pytest.raises(OSError, match="Bad file descriptor"):
        caller.call("double", 2)


def test_a_local_cluster_listens_on_loopback(line):
    listening = [each.laddr for each in psutil.Process().net_connections() if each.status == psutil.CONN_LISTEN]
    assert [host for host, port in listening if port == line[0].port] == ["127.0.0.1"]


def test_a_caller_needs_both_the_token_and_the_listeners_secret(line, monkeypatch):
    address, calls = line
    with pytest.raises(PermissionError, match="same Ray token"):
        DirectLine(address._replace(secret=bytes(32)), 60)
    monkeypatch.setenv("RAY_AUTH_TOKEN", "another cluster's")
    with pytest.raises(PermissionError, match="same Ray token"):
        DirectLine(address, 60)
    assert calls == []


def test_the_token_may_come_from_a_file(line, monkeypatch, tmp_path):
    (tmp_path / "token").write_text(os.environ["RAY_AUTH_TOKEN"] + "\n")
    monkeypatch.delenv("RAY_AUTH_TOKEN")
    monkeypatch.setattr(links, "_TOKEN_FILE", tmp_path / "token")
    assert DirectLine(line[0], 60).call("double", 1) == 2


def test_a_silent_caller_holds_up_nobody(line):
    with socket.create_connection((line[0].host, line[0].port)):
        assert DirectLine(line[0], 10).call("double", 1) == 2


def test_a_listener_without_the_token_is_refused_and_is_not_sent_it():
    def answer():
        with door.accept()[0] as link:
            link.sendall(bytes(32))
            heard.append(link.recv(64, socket.MSG_WAITALL))
            link.sendall(heard[0][32:])
            heard.append(link.recv(1))

    heard, secret = [], b"s" * 32
    with socket.create_server(("127.0.0.1", 0)) as door:
        thread = threading.Thread(target=answer)
        thread.start()
        with pytest.raises(PermissionError, match="does not have this cluster's Ray token"):
            DirectLine(links.Address(*door.getsockname(), None, secret), 60)
        thread.join()
    assert heard[1] == b""
    assert secret not in heard[0]
    assert os.environ["RAY_AUTH_TOKEN"].encode()[:16] not in heard[0]
